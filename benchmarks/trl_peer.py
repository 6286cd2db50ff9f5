"""Fine-tunes with TRL and PEFT, and prints each step's time as Weft does."""

import argparse
import tempfile
import time

import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import SFTConfig, SFTTrainer


class Clock(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.step, self.start = 0, 0.0

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: object, **__: object) -> None:
        seconds = time.perf_counter() - self.start
        print(f"completed step: {self.step}, seconds: {seconds:.3f}", flush=True)
        self.step += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    for size in ("steps", "rows", "length", "rank"):
        parser.add_argument(f"--{size}", type=int, required=True)
    for switch in ("checkpointing", "bfloat16", "compile"):
        parser.add_argument(f"--{switch}", action="store_true")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        settings = SFTConfig(
            output_dir=folder,
            max_steps=given.steps,
            per_device_train_batch_size=given.rows,
            max_length=given.length,
            gradient_checkpointing=given.checkpointing,
            bf16=given.bfloat16,
            torch_compile=given.compile,
            use_cpu=True,
            save_strategy="no",
            disable_tqdm=True,
        )
        SFTTrainer(
            model=AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32),
            args=settings,
            train_dataset=load_dataset("json", data_files=given.data, cache_dir=folder)["train"],
            peft_config=LoraConfig(
                r=given.rank, lora_alpha=2 * given.rank, target_modules="all-linear"
            ),
            callbacks=[Clock()],
        ).train()


if __name__ == "__main__":
    main()
