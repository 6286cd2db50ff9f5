"""Trains a model of next to nothing for a million steps, whose time is then nearly all metrics."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measurements import BUILD, WARM_UP_STEPS, Measurements, weft_command
from shapes import Shape

STEPS = 1_000_000
SPECK = Shape(embed=4, layers=1, heads=1, kv_heads=1, head_dim=2, mlp=4, vocab=8, batch=1, length=2)


def seconds_of(*arguments: str) -> float:
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    subprocess.run([BUILD / "weft", *arguments], stdout=quiet, stderr=quiet, check=True)
    return time.perf_counter() - start


def main() -> None:
    small = Measurements()
    small.add_run(weft_command("small", WARM_UP_STEPS + 3))
    with tempfile.TemporaryDirectory() as folder:
        places = [f"base_output_directory={folder}", f"metrics_file={folder}/metrics.jsonl"]
        keys = [*SPECK.weft_arguments(), *places, "run_name=long", f"steps={STEPS}"]
        step = seconds_of("train", *keys) / STEPS
        share = step / statistics.median(small.step_seconds)
        print(f"a step with every metric: {step * 1e6:.0f} microseconds, {share:.3%} of `small`'s")
        page = Path(folder, "report.html")
        seconds = seconds_of("report", f"{folder}/long", f"--output={page}")
        print(f"its report: {seconds:.1f} s, {page.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
