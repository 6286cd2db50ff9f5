"""`weft finetune` with no keys beside TRL with its defaults, from launch to exit."""

import argparse
import csv
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from held_out import Scorer, answer_figures, preference_figures
from measurements import BUILD, HERE, print_header, print_row, run_quietly, weft
from tuning_tasks import TASKS, Row, draw
from weft_server import MODEL


def write_table(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def seconds_of(*command: object) -> float:
    start = time.perf_counter()
    run_quietly(*command)
    return time.perf_counter() - start


def compare(task: str, trained: int, held_out: int, folder: Path) -> None:
    rows = draw(task, trained + held_out)
    data, unseen = folder / f"{task}.csv", rows[trained:]
    write_table(data, rows[:trained])
    theirs, run, ours = (folder / f"{task}-{name}" for name in ("trl", "run", "weft"))
    seconds = {
        theirs: seconds_of(sys.executable, HERE / "trl_defaults.py", MODEL, data, theirs),
        ours: seconds_of(BUILD / "weft", "finetune", MODEL, data, "-o", run),
    }
    weft("convert", run, ours, "--to", "hf", "--dtype", "float32")
    reference = Scorer(MODEL).log_odds(unseen) if "chosen" in unseen[0] else None
    for name, model in (("TRL", theirs), ("Weft", ours)):
        share, loss = (
            answer_figures(model, unseen)
            if reference is None
            else preference_figures(Scorer(model).log_odds(unseen), reference)
        )
        times = [f"{seconds[model]:.0f}", f"{seconds[model] / seconds[theirs]:.2f}x"]
        print_row([task, name, f"{share:.1%}", f"{loss:.4f}", *times])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--rows", type=int, default=240, help="that each trainer is given")
    parser.add_argument("--held-out", type=int, default=200, help="that neither sees")
    arguments = parser.parse_args()

    # Neither is timed while it downloads.
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    print_header(["task", "trainer", "exact match or reward accuracy", "loss", "seconds", "time"])
    for task in arguments.tasks:
        with tempfile.TemporaryDirectory() as folder:
            compare(task, arguments.rows, arguments.held_out, Path(folder))


if __name__ == "__main__":
    main()
