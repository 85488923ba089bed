"""Translation with nn.Transformer, padding masks and a validation batch."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=48)
parser.add_argument("--length", type=int, default=96)
parser.add_argument("--width", type=int, default=512)
parser.add_argument("--layers", type=int, default=6)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
VOCABULARY = 16_000


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, args.width, padding_idx=0)
        self.positions = nn.Parameter(torch.zeros(args.length, args.width))
        self.transformer = nn.Transformer(args.width, 8, args.layers, args.layers, batch_first=True)
        self.head = nn.Linear(args.width, VOCABULARY)

    def forward(self, source, target):
        states = self.transformer(
            self.embedding(source) + self.positions,
            self.embedding(target) + self.positions,
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(args.length, device=target.device),
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )
        scores = self.head(states).flatten(0, 1)
        return nn.functional.cross_entropy(
            scores, target.roll(-1, 1).flatten(), ignore_index=0, label_smoothing=0.1
        )


def sentences():
    tokens = torch.randint(1, VOCABULARY, (args.batch_size, args.length))
    lengths = torch.randint(args.length // 2, args.length + 1, (args.batch_size, 1))
    lengths[0] = args.length
    return (tokens * (torch.arange(args.length) < lengths)).to(device)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = Translator().to(device)
optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98))
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=4000)

for step in range(args.steps):
    with torch.autocast(device, dtype=torch.bfloat16, enabled=args.amp):
        loss = model(sentences(), sentences())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    print(f"step {step} loss {loss.item():.6f}")

with torch.no_grad():
    print(f"validation loss {model.eval()(sentences(), sentences()).item():.6f}")
