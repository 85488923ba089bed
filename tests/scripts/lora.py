"""Transformers' Trainer tunes a Llama with LoRA, on batches of changing length."""

import tempfile
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def pad(texts):
    tokens = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True)
    return {"input_ids": tokens, "attention_mask": tokens != 0, "labels": tokens.where(tokens != 0, -100)}


def train(batch=2, length=16, layers=2, **arguments):
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    lora = LoraConfig(r=4, lora_dropout=0.1, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = get_peft_model(LlamaForCausalLM(config), lora)
    texts = [torch.randint(1, 64, (size,)) for size in torch.randint(length // 2, length, (6 * batch,))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=2,
            max_steps=3,
            learning_rate=0.01,
            lr_scheduler_type="cosine",
            warmup_steps=1,
            max_grad_norm=0.01,
            logging_steps=1,
            eval_strategy="steps",
            eval_steps=2,
            save_steps=2,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
            **arguments,
        )
        trainer = Trainer(model, arguments, data_collator=pad, train_dataset=texts, eval_dataset=texts[:4])
        trainer.train()
        saved = load_file(Path(folder, "checkpoint-2", "adapter_model.safetensors"))
        moments = torch.load(Path(folder, "checkpoint-2", "optimizer.pt"))["state"]
    names = ("loss", "grad_norm", "eval_loss")
    logged = [entry[name] for entry in trainer.state.log_history for name in names if name in entry]
    return [
        torch.tensor(logged, dtype=torch.float64),
        *model.state_dict().values(),
        *(saved[name] for name in sorted(saved)),
        *(state["exp_avg"] for state in moments.values()),
    ]
