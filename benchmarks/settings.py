"""Compares Weft with the machine's peak, with itself in other settings, and with MaxText."""

import os
import statistics
import subprocess

from measurements import (
    BUILD,
    HERE,
    WARM_UP_STEPS,
    Measurements,
    peak_gigaflops,
    print_header,
    print_row,
    step_gigaflops,
    weft_command,
)
from shapes import SHAPES

SHAPE = "small"
BASE = "Weft"
ONE_THREAD = ["env", "OMP_NUM_THREADS=1"]
# MaxText would otherwise ask the cloud who it is. Its other keys are its fastest on a CPU.
OFFLINE = "unshare -n env JAX_PLATFORMS=cpu DECOUPLE_GCLOUD=TRUE"
MAXTEXT_KEYS = "hardware=cpu skip_jax_distributed_system=true attention=dot_product"
MAXTEXT_KEYS += " enable_goodput_recording=false monitor_goodput=false remat_policy=none"
MAXTEXT_KEYS += " scan_layers=false run_name=maxtext"


def maxtext_command(steps: int) -> list[str]:
    python = subprocess.check_output([HERE / "maxtext-env"], text=True).strip()
    locate = "import importlib.util as u; print(u.find_spec('maxtext').origin)"
    package = os.path.dirname(subprocess.check_output([python, "-c", locate], text=True))
    train = [python, "-u", "-m", "maxtext.trainers.pre_train.train", f"{package}/configs/base.yml"]
    keys = [*SHAPES[SHAPE].weft_arguments(), *MAXTEXT_KEYS.split(), f"steps={steps}"]
    both_streams = ["sh", "-c", 'exec "$@" 2>&1', "sh"]
    folder = f"base_output_directory={BUILD / 'runs'}"
    return [*both_streams, *OFFLINE.split(), *train, *keys, folder]


def take_turn(command: list[str]) -> tuple[float, float]:
    """Gives a step's seconds, and the peak around it: a shared processor's speed drifts."""
    threads = ONE_THREAD if command[:2] == ONE_THREAD else []
    before = peak_gigaflops(*threads)
    turn = Measurements()
    turn.add_run(command)
    return statistics.median(turn.step_seconds), max(before, peak_gigaflops(*threads))


def report_beside(others: dict[str, list[str]], rounds: int, steps: int) -> None:
    trainers = {BASE: weft_command(SHAPE, steps), **others}
    seconds: dict[str, list[float]] = {name: [] for name in trainers}
    peaks: dict[str, list[float]] = {name: [] for name in trainers}
    for _ in range(rounds):
        for name, command in trainers.items():
            step, peak = take_turn(command)
            seconds[name].append(step)
            peaks[name].append(peak)
    work = step_gigaflops(SHAPE)
    print_header(["trainer", "tokens/s", "Weft's ratio to it", "share of peak GFLOP/s"])
    for name, own in seconds.items():
        ratio = statistics.median(a / b for a, b in zip(own, seconds[BASE], strict=True))
        share = statistics.median(work / a / b for a, b in zip(own, peaks[name], strict=True))
        rate = SHAPES[SHAPE].tokens / statistics.median(own)
        of_peak = f"{share:.0%} of {statistics.median(peaks[name]):.0f}"
        print_row([name, f"{rate:.0f}", f"{ratio:.2f}x", of_peak])
    print()


def report_peak(rounds: int, steps: int) -> None:
    """Gives every turn's share, since other tenants slow a step more than they slow the peak."""
    print_header(["shape", "median share of peak", "of GFLOP/s", "each turn's"])
    for shape in (SHAPE, "wide"):
        work = step_gigaflops(shape)
        turns = [take_turn(weft_command(shape, WARM_UP_STEPS + steps)) for _ in range(rounds)]
        peaks = [peak for _, peak in turns]
        shares = [work / seconds / peak for seconds, peak in turns]
        medians = [f"{statistics.median(shares):.0%}", f"{statistics.median(peaks):.0f}"]
        print_row([f"`{shape}`", *medians, ", ".join(f"{share:.0%}" for share in sorted(shares))])
    print()


def report_settings(rounds: int, steps: int) -> None:
    command = weft_command(SHAPE, WARM_UP_STEPS + steps)
    others = {
        "Weft, one thread": [*ONE_THREAD, *command],
        "Weft, `dtype=bfloat16`": weft_command(SHAPE, WARM_UP_STEPS + steps, "bfloat16"),
    }
    report_beside(others, rounds, WARM_UP_STEPS + steps)


def report_maxtext(rounds: int, steps: int) -> None:
    total = WARM_UP_STEPS + steps
    report_beside({"MaxText": maxtext_command(total)}, rounds, total)
