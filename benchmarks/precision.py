"""Trains one model on C4 in float32 and in bfloat16, and fails if their last losses differ."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from measurements import BUILD, REFERENCE, print_header, print_row, run_quietly, weft
from shapes import Shape

SHAPE = Shape(256, 3, 4, 2, 64, 512, 4096, 4, 256)
C4 = REFERENCE.parent / "data/c4/tfds/c4/en/3.1.0"
LAST_STEPS = 20  # Whose losses are averaged.
TOLERANCE = 0.005


def last_loss(folder: Path, keys: list[str], dtype: str, steps: int) -> float:
    metrics = folder / f"{dtype}.jsonl"
    own = [f"dtype={dtype}", f"run_name={dtype}", f"metrics_file={metrics}"]
    log = run_quietly(BUILD / "weft", "train", *keys, *own).stderr
    if dtype == "bfloat16" and "activations and matmuls are in bfloat16" not in log:
        raise SystemExit("this processor does not train in bfloat16")
    losses = [json.loads(line)["learning/loss"] for line in metrics.read_text().splitlines()]
    if len(losses) != steps:
        raise SystemExit(f"the data ended after {len(losses)} steps")
    return statistics.fmean(losses[-LAST_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = [
            f"grain_train_files={C4}/c4-train.array_record-*",
            f"tokenizer_path={folder}/tokenizer.model",
        ]
        weft("tokenizer", "train", *data, f"vocab_size={SHAPE.vocab}")
        keys = [key for key in SHAPE.weft_arguments() if not key.startswith(("dtype", "dataset"))]
        keys += [*data, "dataset_type=grain", f"steps={steps}", "num_epoch=2"]
        keys += ["learning_rate=1e-3", f"base_output_directory={folder}"]
        wide, narrow = (last_loss(folder, keys, dtype, steps) for dtype in ("float32", "bfloat16"))
    print_header(["float32's last loss", "bfloat16's", "difference"])
    print_row([f"{wide:.4f}", f"{narrow:.4f}", f"{narrow / wide - 1:+.3%}"])
    if not abs(narrow / wide - 1) <= TOLERANCE:
        raise SystemExit(f"they differ by over {TOLERANCE:.1%}")


if __name__ == "__main__":
    main()
