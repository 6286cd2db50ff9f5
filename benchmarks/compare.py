"""Runs Weft, eager PyTorch and torch.compile in turn, and prints a table for the docs."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from shapes import SHAPES

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
PEER = "torch.compile"
WARM_UP_STEPS = 2


@dataclass
class Measurements:
    step_seconds: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    launch_seconds: list[float] = field(default_factory=list)

    def add_run(self, command: list[str]) -> None:
        launched = time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
            for line in process.stdout or []:
                if match := re.match(r"completed step: (\d+), seconds: ([\d.]+)", line):
                    self._add_step(int(match[1]), float(match[2]), time.perf_counter() - launched)
            _, status, usage = os.wait4(process.pid, 0)
            if status != 0:
                log.seek(0)
                sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        self.peak_bytes.append(usage.ru_maxrss * 1024)

    def _add_step(self, step: int, seconds: float, since_launch: float) -> None:
        if step == 0:
            self.launch_seconds.append(since_launch - seconds)
        if step >= WARM_UP_STEPS:
            self.step_seconds.append(seconds)


def commands(name: str, steps: int) -> dict[str, list[str]]:
    peer = [sys.executable, str(HERE / "torch_peer.py"), name, f"--steps={steps}"]
    return {
        "Weft": [str(BUILD / "weft"), "train", *SHAPES[name].weft_arguments(), f"steps={steps}"],
        PEER: [*peer, "--compile"],
        "eager PyTorch": peer,
    }


def peak_gigaflops() -> float:
    return float(subprocess.check_output([BUILD / "weft_peak"]))


def step_gigaflops(name: str) -> float:
    command = [str(BUILD / "weft"), "config", "--json", *SHAPES[name].weft_arguments()]
    return float(json.loads(subprocess.check_output(command))["per_device_tflops"]) * 1000


def report(name: str, rounds: int, steps: int) -> None:
    # Fills the compiler's cache, so that neither its time nor its memory counts against the peer.
    Measurements().add_run(commands(name, 1)[PEER])
    results: dict[str, Measurements] = {}
    peak = 0.0
    for _ in range(rounds):
        peak = max(peak, peak_gigaflops())
        for trainer, command in commands(name, WARM_UP_STEPS + steps).items():
            results.setdefault(trainer, Measurements()).add_run(command)

    for trainer, result in results.items():
        seconds = statistics.median(result.step_seconds)
        memory = statistics.median(result.peak_bytes)
        cells = [
            f"`{name}`",
            trainer,
            f"{SHAPES[name].tokens / seconds:.0f}",
            f"{statistics.median(results[PEER].step_seconds) / seconds:.2f}x",
            f"{step_gigaflops(name) / seconds / peak:.0%} of {peak:.0f}",
            f"{memory / 1e9:.2f} GB",
            f"{memory / statistics.median(results[PEER].peak_bytes):.2f}x",
            f"{statistics.median(result.launch_seconds):.2f} s",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each trainer gets")
    parser.add_argument("--steps", type=int, default=4, help="timed steps in a turn")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"there is no shape {', '.join(sorted(unknown))}")
    if min(arguments.rounds, arguments.steps) < 1:
        parser.error("--rounds and --steps must be positive")

    columns = ["shape", "trainer", "tokens/s", "ratio", "share of peak GFLOP/s"]
    columns += ["peak memory", "ratio", "launch to first step"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}", flush=True)
    for name in arguments.shapes or SHAPES:
        report(name, arguments.rounds, arguments.steps)


if __name__ == "__main__":
    main()
