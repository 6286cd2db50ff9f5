"""Runs Weft, eager PyTorch and torch.compile in turn, and prints tables for the docs."""

import argparse
import statistics

from busy import report_busy
from measurements import (
    WARM_UP_STEPS,
    Measurements,
    peak_gigaflops,
    peer_command,
    print_header,
    print_row,
    step_gigaflops,
    weft_command,
)
from scaling import report_scaling
from settings import report_maxtext, report_peak, report_settings
from shapes import SHAPES

PEER = "torch.compile"
OTHER_PARTS = {
    "peak": report_peak,
    "busy": report_busy,
    "scaling": report_scaling,
    "settings": report_settings,
    "maxtext": report_maxtext,
}


def commands(name: str, steps: int, arguments: argparse.Namespace) -> dict[str, list[str]]:
    dtype, flags = ("float32", []) if arguments.float32 else (None, ["--bfloat16"])
    trainers = {
        "Weft": weft_command(name, steps, dtype),
        PEER: peer_command(name, steps, "--compile", *flags),
    }
    if not arguments.no_eager:
        trainers["eager PyTorch"] = peer_command(name, steps, *flags)
    return trainers


def report(name: str, arguments: argparse.Namespace) -> None:
    # Fills the compiler's cache, so that neither its time nor its memory counts against the peer.
    Measurements().add_run(commands(name, 1, arguments)[PEER])
    results: dict[str, Measurements] = {}
    peak = 0.0
    for _ in range(arguments.rounds):
        peak = max(peak, peak_gigaflops())
        for trainer, command in commands(name, WARM_UP_STEPS + arguments.steps, arguments).items():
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
        print_row(cells)


def main() -> None:
    known = [*SHAPES, *OTHER_PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each trainer gets")
    parser.add_argument("--steps", type=int, default=4, help="timed steps in a turn")
    parser.add_argument(
        "--float32",
        action="store_true",
        help="run the shapes in float32, and not in Weft's default against bfloat16 autocast",
    )
    parser.add_argument("--no-eager", action="store_true", help="leave eager PyTorch out")
    arguments = parser.parse_args()
    parts = arguments.parts or known
    if unknown := set(parts) - set(known):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    if min(arguments.rounds, arguments.steps) < 1:
        parser.error("--rounds and --steps must be positive")

    if shapes := [part for part in parts if part in SHAPES]:
        speed = ["tokens/s", "ratio", "share of float32's peak GFLOP/s"]
        print_header(["shape", "trainer", *speed, "peak memory", "ratio", "launch to first step"])
        for name in shapes:
            report(name, arguments)
        print()
    for part, report_part in OTHER_PARTS.items():
        if part in parts:
            report_part(arguments.rounds, arguments.steps)


if __name__ == "__main__":
    main()
