import faults
import torch
from accelerate import Accelerator
from data import Samples
from torch.utils.data import DataLoader

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(8, 3)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(Samples(), batch_size=2))
for step, (x, y) in enumerate(loader):
    faults.strike(step)
    loss = torch.nn.functional.cross_entropy(model(x[:, :5] if faults.has("bad-shape", step) else x), y)
    accelerator.backward(loss)
    optimizer.step()
accelerator.wait_for_everyone()
accelerator.end_training()
