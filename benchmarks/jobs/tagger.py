"""A recurrent tagger over packed sentences of different lengths."""

import argparse

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--cell", choices=["GRU", "LSTM", "RNN"], default="LSTM")
parser.add_argument("--width", type=int, default=512)
parser.add_argument("--layers", type=int, default=3)
parser.add_argument("--length", type=int, default=200)
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
VOCABULARY, TAGS = 50_000, 200


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 300, padding_idx=0)
        self.rnn = getattr(nn, args.cell)(300, args.width, args.layers, dropout=0.3, bidirectional=True)
        self.head = nn.Linear(2 * args.width, TAGS)

    def forward(self, words, lengths):
        states, _ = self.rnn(pack_padded_sequence(self.embedding(words), lengths, enforce_sorted=False))
        return self.head(pad_packed_sequence(states)[0])


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = Tagger().to(device)
optimizer = torch.optim.Adam(model.parameters())

for step in range(args.steps):
    lengths = torch.randint(args.length // 4, args.length + 1, (args.batch_size,))
    words = pad_sequence([torch.randint(1, VOCABULARY, (n,)) for n in lengths.tolist()]).to(device)
    real = words != 0
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(words, lengths)[real], words[real] % TAGS)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")
