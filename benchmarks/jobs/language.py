"""Language-model training with a transformers model built from its configuration."""

import argparse

import torch
import transformers as hf

MODELS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=args.layers or 12)),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(num_hidden_layers=args.layers or 12)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(num_layers=args.layers or 6, decoder_start_token_id=0)
    ),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(
            vocab_size=args.vocabulary,
            hidden_size=args.width,
            intermediate_size=args.width * 11 // 4,
            num_hidden_layers=args.layers or 16,
            num_attention_heads=args.width // 64,
            num_key_value_heads=args.width // 256,
        )
    ),
}

parser = argparse.ArgumentParser()
parser.add_argument("--model", choices=MODELS, default="gpt2")
parser.add_argument("--layers", type=int)
parser.add_argument("--width", type=int, default=1024, help="for Llama: a multiple of 256")
parser.add_argument("--vocabulary", type=int, default=32000, help="for Llama")
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--length", type=int, default=512)
parser.add_argument("--precision", choices=["fp32", "amp", "bf16"], default="fp32")
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = MODELS[args.model]()
if args.precision == "bf16":
    model = model.to(torch.bfloat16)
model.to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

for step in range(args.steps):
    for _ in range(args.accumulate):
        tokens = torch.randint(1, model.config.vocab_size, (args.batch_size, args.length)).to(device)
        with torch.autocast(device, dtype=torch.bfloat16, enabled=args.precision == "amp"):
            loss = model(input_ids=tokens, labels=tokens).loss / args.accumulate
        loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.6f}")
