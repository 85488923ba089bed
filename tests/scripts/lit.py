"""Lightning trains a classifier. It runs each pass in the optimizer's closure, and validates first."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        blocks = [
            nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.1)) for _ in range(8)
        ]
        self.body = nn.Sequential(nn.Linear(4, 32), *blocks)
        self.head = nn.Linear(32, 4)
        self.losses = []

    def training_step(self, batch):
        features, labels = batch
        logits = self.head(self.body(features.flatten(0, 1)))
        loss = nn.functional.cross_entropy(logits, labels.flatten())
        self.losses.append(loss.detach())
        return loss

    def validation_step(self, batch):
        self.log("validation", self.training_step(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


def train(points=8, **options):
    data = TensorDataset(torch.randn(8, points, 4), torch.randint(4, (8, points)))
    model = Classifier()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        gradient_clip_val=0.1,
        limit_val_batches=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(model, DataLoader(data, 4, shuffle=True), DataLoader(data, 4))
    return [*model.losses, *model.state_dict().values()]
