"""Small runs beside one busy program for each core, against the same runs alone."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from measurements import WARM_UP_STEPS, print_header, print_row, weft_command
from weft_server import Server, serving

# Each run takes about half a second alone, which is many time slices.
TRAINING_STEPS = {"mini": 500, "tiny": 4}
PROMPT, OUTPUT = 16, 128


@contextmanager
def busy_programs(are_pinned: bool) -> Iterator[None]:
    cores = sorted(os.sched_getaffinity(0))
    programs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in cores]
    try:
        if are_pinned:
            for program, core in zip(programs, cores, strict=True):
                os.sched_setaffinity(program.pid, {core})
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def step_seconds(shape: str) -> float:
    """The mean, since a median of short steps would miss those that lost their core."""
    steps = TRAINING_STEPS[shape]
    command = weft_command(shape, WARM_UP_STEPS + steps, dtype=None)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or []]
    if process.returncode != 0:
        sys.exit("".join(line for _, line in lines))
    ends = [moment for moment, line in lines if "completed step" in line]
    return (ends[-1] - ends[-1 - steps]) / steps


def token_seconds(server: Server) -> float:
    return 1 / server.speeds(PROMPT, OUTPUT, 1)[1]


def report_work(name: str, seconds: Callable[[], float], rounds: int) -> None:
    turns = []
    for _ in range(rounds):
        turn = [seconds()]
        for are_pinned in (False, True):
            with busy_programs(are_pinned):
                turn.append(seconds())
        turns.append(turn)
    alone, *beside = (statistics.median(column) for column in zip(*turns, strict=True))
    print_row([name, f"{1000 * alone:.2f} ms", *(f"{busy / alone:.2f}x" for busy in beside)])


def report_busy(rounds: int, _steps: int) -> None:
    print_header(["work", "alone", "beside busy programs", "beside pinned ones"])
    for shape in TRAINING_STEPS:
        report_work(f"a step of `{shape}`", partial(step_seconds, shape), rounds)
    with serving("quantization=int8", "per_device_batch_size=1", "max_target_length=256") as server:
        server.speeds(PROMPT, 1, 1)
        report_work("a token of SmolLM2-135M", partial(token_seconds, server), rounds)
    print()
