"""Any of transformers' causal language models, dense or with experts, built directly on the device."""

import argparse

import torch
import transformers as hf

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="llama", help="a model type, such as qwen2 or mixtral")
parser.add_argument("--width", type=int, default=768)
parser.add_argument("--layers", type=int, default=8)
parser.add_argument("--vocabulary", type=int, default=32000)
parser.add_argument("--70b", dest="huge", action="store_true", help="the sizes of Llama 3 70B")
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--length", type=int, default=1024)
parser.add_argument("--precision", choices=["fp32", "amp", "bf16"], default="bf16")
parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa")
parser.add_argument("--checkpoint", action="store_true")
parser.add_argument("--fused", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()
if args.huge:
    args.width, args.layers, args.vocabulary = 8192, 80, 128_256
heads = 64 if args.huge else args.width // 64

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
config = hf.AutoConfig.for_model(
    args.model,
    vocab_size=args.vocabulary,
    hidden_size=args.width,
    intermediate_size=args.width * 7 // 2,
    num_hidden_layers=args.layers,
    num_attention_heads=heads,
    num_key_value_heads=8 if args.huge else heads // 2,
    use_cache=False,
)
dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
with torch.device(device):
    model = hf.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=args.attention)
model.train()
if args.checkpoint:
    model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=args.fused or None)

for step in range(args.steps):
    tokens = torch.randint(args.vocabulary, (args.batch_size, args.length)).to(device)
    with torch.autocast(device, dtype=torch.bfloat16, enabled=args.precision == "amp"):
        loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.6f}")
