"""A variational autoencoder trained by Lightning, with its validation loop and checkpoint."""

import argparse
import tempfile
from itertools import pairwise

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--size", type=int, default=128)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--precision", default="16-mixed")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()


class Autoencoder(lightning.LightningModule):
    def __init__(self, widths):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, widths[0], 3, padding=1))
        for a, b in pairwise(widths):
            self.encoder.extend([nn.BatchNorm2d(a), nn.GELU(), nn.Conv2d(a, b, 4, 2, 1)])
        self.decoder = nn.Sequential(nn.Conv2d(widths[-1] // 2, widths[-1], 1))
        for a, b in pairwise(reversed(widths)):
            self.decoder.extend([nn.Conv2d(a, 4 * b, 3, padding=1), nn.PixelShuffle(2), nn.PReLU()])
        self.decoder.extend([nn.ReflectionPad2d(1), nn.Conv2d(widths[0], 3, 3)])

    def forward(self, images):
        mean, spread = self.encoder(images).chunk(2, dim=1)
        decoded = self.decoder(mean + torch.randn_like(mean) * (spread / 2).exp())
        return nn.functional.l1_loss(decoded, images) + (mean**2 + spread.exp() - spread - 1).mean() / 2

    def training_step(self, images):
        loss = self(images)
        self.log("loss", loss)
        return loss

    def validation_step(self, images):
        self.log("validation_loss", self(images))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-4)


def loader(batches):
    return DataLoader(torch.rand(batches * args.batch_size, 3, args.size, args.size), args.batch_size)


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        default_root_dir=folder,
        max_epochs=1,
        precision=args.precision,
        gradient_clip_val=1.0,
        enable_progress_bar=False,
    )
    trainer.fit(Autoencoder([args.width * 2**level for level in range(4)]), loader(args.steps), loader(2))
