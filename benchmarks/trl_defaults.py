"""Fine-tunes on a CSV file with TRL's default settings, and saves the model."""

import argparse

from datasets import load_dataset
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer


def as_conversation(row: dict[str, str]) -> dict[str, list[dict[str, str]]]:
    """With the prompt apart, TRL scores the answer alone, as Weft does."""
    prompt, *answers = row.values()
    names = ["completion"] if len(answers) == 1 else ["chosen", "rejected"]
    return {
        "prompt": [{"role": "user", "content": prompt}],
        **{
            name: [{"role": "assistant", "content": answer}]
            for name, answer in zip(names, answers, strict=True)
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "output"):
        parser.add_argument(name)
    given = parser.parse_args()

    table = load_dataset("csv", data_files=given.data, cache_dir=f"{given.output}-cache")["train"]
    is_pairs = "chosen" in table.column_names
    trainer, settings = (DPOTrainer, DPOConfig) if is_pairs else (SFTTrainer, SFTConfig)
    run = trainer(
        model=given.model,
        # Without use_cpu, it refuses its default of bfloat16.
        args=settings(output_dir=given.output, use_cpu=True),
        train_dataset=table.map(as_conversation, remove_columns=table.column_names),
    )
    run.train()
    run.save_model()


if __name__ == "__main__":
    main()
