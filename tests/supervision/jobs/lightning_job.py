"""Lightning runs this script again for the second rank, from the process that is the first."""

import faults
import lightning
import torch
from data import Samples
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 3)

    def training_step(self, batch, step):
        faults.RANK = self.global_rank
        faults.strike(step)
        x, y = batch
        return torch.nn.functional.cross_entropy(
            self.layer(x[:, :5] if faults.has("bad-shape", step) else x), y
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary"), False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
    trainer.fit(Model(), DataLoader(Samples(), batch_size=2))
