"""Fine-tuning with transformers' Trainer and LoRA adapters, with an evaluation and a saved checkpoint."""

import argparse
import tempfile

import peft
import torch
import transformers as hf

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="qwen2")
parser.add_argument("--width", type=int, default=768)
parser.add_argument("--layers", type=int, default=8)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--length", type=int, default=512)
parser.add_argument("--precision", choices=["fp32", "fp16", "bf16"], default="bf16")
parser.add_argument("--checkpoint", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()


def examples(count):
    return [{"input_ids": row, "labels": row} for row in torch.randint(32000, (count, args.length))]


torch.manual_seed(0)
config = hf.AutoConfig.for_model(
    args.model,
    vocab_size=32000,
    hidden_size=args.width,
    intermediate_size=args.width * 4,
    num_hidden_layers=args.layers,
    num_attention_heads=args.width // 64,
    num_key_value_heads=2,
)
adapters = peft.LoraConfig(r=16, lora_dropout=0.05, target_modules="all-linear", task_type="CAUSAL_LM")
model = peft.get_peft_model(hf.AutoModelForCausalLM.from_config(config), adapters)

with tempfile.TemporaryDirectory() as folder:
    settings = hf.TrainingArguments(
        folder,
        per_device_train_batch_size=args.batch_size,
        per_device_eval_batch_size=args.batch_size,
        gradient_accumulation_steps=2,
        gradient_checkpointing=args.checkpoint,
        num_train_epochs=1,
        bf16=args.precision == "bf16",
        fp16=args.precision == "fp16",
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
    )
    training, validation = examples(2 * args.batch_size * args.steps), examples(2 * args.batch_size)
    hf.Trainer(model, settings, train_dataset=training, eval_dataset=validation).train()
