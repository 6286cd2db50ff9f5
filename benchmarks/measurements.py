"""Runs a trainer, and reads its step times and peak memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from shapes import ALL_SHAPES

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
REFERENCE = Path(os.environ.get("WEFT_REFERENCE_DIR", HERE.parent.parent / "shared/reference"))
WARM_UP_STEPS = 2
# A developer's own runs would change the estimates of every `weft` that a benchmark starts.
os.environ["WEFT_CALIBRATION"] = "none"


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
                if match := re.search(r"completed step: (\d+), seconds: ([\d.]+)", line):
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


def run_quietly(*command: object) -> subprocess.CompletedProcess[str]:
    """Exits with the command's log if it fails."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stderr}")
    return done


def weft(*arguments: object) -> str:
    return run_quietly(BUILD / "weft", *arguments).stdout


def weft_command(shape: str, steps: int, dtype: str | None = "float32") -> list[str]:
    keys = [*ALL_SHAPES[shape].weft_arguments(dtype), f"base_output_directory={BUILD / 'runs'}"]
    return [str(BUILD / "weft"), "train", *keys, f"steps={steps}"]


def peer_command(shape: str, steps: int, *flags: str) -> list[str]:
    return [sys.executable, str(HERE / "torch_peer.py"), shape, f"--steps={steps}", *flags]


def peak_gigaflops(*launcher: str) -> float:
    return float(subprocess.check_output([*launcher, BUILD / "weft_peak"]))


def step_gigaflops(shape: str) -> float:
    command = [str(BUILD / "weft"), "config", "--json", *ALL_SHAPES[shape].weft_arguments()]
    return float(json.loads(subprocess.check_output(command))["per_device_tflops"]) * 1000


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(columns: list[str]) -> None:
    print_row(columns)
    print_row(["---"] * len(columns))
