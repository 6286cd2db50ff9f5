"""Checks, profiles and compares Weft on one NVIDIA GPU, in stages of under nine minutes each."""

import argparse
import dataclasses
import fnmatch
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

from gpu_stages import check, peers, profile
from gpu_stages.machine import Machine
from gpu_stages.runner import run_stage
from measurements import BUILD

STAGES = {"check": check.stage, "profile": profile.stage, "peers": peers.stage}
MINUTES = 8.5


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="benchmarks/gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(STAGES)} (default: all)")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=BUILD / "gpu" / time.strftime("%Y%m%d-%H%M%S"),
        metavar="FOLDER",
        help="gets a folder for each stage (default: a new one in build/gpu)",
    )
    parser.add_argument(
        "--only", action="append", metavar="PATTERN", help="runs the jobs with such names"
    )
    parser.add_argument("--list", action="store_true", help="prints the jobs' names")
    parser.add_argument(
        "--minutes",
        type=float,
        default=MINUTES,
        help=f"a stage's deadline; a longer one stretches its jobs' too (default: {MINUTES})",
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="uses XLA's CPU plugin and tiny shapes"
    )
    return parser


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_args()
    names = list(dict.fromkeys(arguments.stages or STAGES))
    if unknown := set(names) - set(STAGES):
        parser.error(f"there is no stage {', '.join(sorted(unknown))}; use {', '.join(STAGES)}")
    if not 0 < arguments.minutes < float("inf"):
        parser.error("--minutes must be positive")

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())

    with tempfile.TemporaryDirectory(prefix="weft-gpu-") as scratch:
        machine = Machine(arguments.rehearse, Path(scratch))
        stages = [STAGES[name](machine) for name in names]
        known = [job.name for stage in stages for job in stage.jobs]
        for pattern in arguments.only or []:
            if not fnmatch.filter(known, pattern):
                parser.error(f"no job matches --only {pattern}; --list prints their names")
        chosen = {name for only in arguments.only or ["*"] for name in fnmatch.filter(known, only)}
        stages = [
            dataclasses.replace(stage, jobs=jobs)
            for stage in stages
            if (jobs := [job for job in stage.jobs if job.name in chosen])
        ]
        if arguments.list:
            for stage in stages:
                print(f"{stage.name}: {' '.join(job.name for job in stage.jobs)}")
            return 0

        for folder in (arguments.output / stage.name for stage in stages):
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                parser.error(f"cannot make {folder}: {error.strerror}; give another --output")
            if any(folder.iterdir()):
                parser.error(f"{folder} is not empty; move it, or give another --output")

        patience = max(1, arguments.minutes / MINUTES)
        passed = [
            run_stage(stage, arguments.output / stage.name, 60 * arguments.minutes, patience, stop)
            for stage in stages
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
