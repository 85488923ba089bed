"""Speech recognition from waveforms: a spectrogram, separable 1-D convolutions and the CTC loss."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--seconds", type=int, default=16)
parser.add_argument("--width", type=int, default=512)
parser.add_argument("--layers", type=int, default=15)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
TOKENS = 1024


class Block(nn.Sequential):
    def __init__(self, width, kernel):
        super().__init__(
            nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width, bias=False),
            nn.Conv1d(width, width, 1, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Dropout(0.1),
        )

    def forward(self, x):
        return x + super().forward(x)


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(
    nn.Conv1d(201, args.width, 11, stride=2, padding=5),
    *(Block(args.width, 11 + 2 * i) for i in range(args.layers)),
    nn.Conv1d(args.width, TOKENS, 1),
).to(device)
optimizer = torch.optim.NAdam(model.parameters(), lr=1e-4)
window = torch.hann_window(400, device=device)

for step in range(args.steps):
    audio = torch.randn(args.batch_size, 16_000 * args.seconds).to(device)
    text = torch.randint(1, TOKENS, (args.batch_size, 6 * args.seconds)).to(device)
    text_lengths = torch.randint(args.seconds, 6 * args.seconds, (args.batch_size,))
    features = torch.stft(audio, 400, 160, window=window, return_complex=True).abs().log1p()
    with torch.autocast(device, dtype=torch.bfloat16, enabled=args.amp):
        scores = model(features).permute(2, 0, 1).log_softmax(2)
        loss = nn.functional.ctc_loss(scores, text, torch.full_like(text_lengths, len(scores)), text_lengths)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")
