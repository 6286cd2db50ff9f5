"""Compares Weft with torch.compile and JAX on one GPU, in bfloat16 with float32 master weights."""

import argparse
import statistics
import sys

from measurements import HERE, Measurements, peer_command, print_header, print_row, weft_command
from shapes import ALL_SHAPES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=ALL_SHAPES, default="1b")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--hardware", choices=["gpu", "cpu"], default="gpu")
    arguments = parser.parse_args()

    shape, steps = arguments.shape, arguments.steps
    device = "cuda" if arguments.hardware == "gpu" else "cpu"
    commands = {
        "Weft": [
            *weft_command(shape, steps),
            "dtype=bfloat16",
            "backend=xla",
            f"hardware={arguments.hardware}",
            "jax_cache_dir=",
        ],
        "torch.compile": peer_command(
            shape, steps, "--compile", "--bfloat16", f"--device={device}"
        ),
        "JAX": [sys.executable, str(HERE / "jax_peer.py"), shape, f"--steps={steps}"],
    }
    print_header(["trainer", "seconds a step", "tokens/s"])
    speeds = {}
    for name, command in commands.items():
        measured = Measurements()
        measured.add_run(command)
        seconds = statistics.median(measured.step_seconds)
        speeds[name] = ALL_SHAPES[shape].tokens / seconds
        print_row([name, f"{seconds:.3f}", f"{speeds[name]:,.0f}"])
    own = speeds.pop("Weft")
    print(f"\nWeft is at {own / max(speeds.values()):.2f}x the faster peer.")


if __name__ == "__main__":
    main()
