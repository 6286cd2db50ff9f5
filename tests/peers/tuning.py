"""Seeded conversations, and TRL's steps on them."""

import random
import tempfile

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from samples import sentences
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

STEPS, ROWS = 10, 2


def adapted(model, **options):
    torch.manual_seed(0)
    settings = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear"} | options
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **settings))


def examples(*answers, letters=70):
    """Prompts of one or two turns, with a message for each of these fields."""
    texts, rng = (text[:letters].strip() for text in sentences(200)), random.Random(0)

    def said(*roles):
        return [{"role": role, "content": next(texts)} for role in roles]

    return [
        {"prompt": said(*["user", "assistant"] * rng.randrange(2), "user")}
        | {name: said("assistant") for name in answers}
        for _ in range(STEPS * ROWS)
    ]


def their_steps(model, rows, rate, tokenizer=None, **options):
    trainer, settings = (DPOTrainer, DPOConfig) if "chosen" in rows[0] else (SFTTrainer, SFTConfig)
    arguments = settings(
        output_dir=tempfile.gettempdir(),
        max_steps=STEPS,
        per_device_train_batch_size=ROWS,
        learning_rate=rate,
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        **options,
    )
    data = Dataset.from_list(rows)
    run = trainer(model=model, args=arguments, train_dataset=data, processing_class=tokenizer)
    run.train()
    return run.state.log_history[:STEPS]
