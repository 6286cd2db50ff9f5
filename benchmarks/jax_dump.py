"""Times Transformers that JAX compiled for this CPU, and simulates their dumps.

It fails if an estimate is off by more than 20%. Use an idle machine.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from jax_shapes import JAX_SHAPES
from measurements import HERE, Measurements, print_header, print_row, weft

TOLERANCE = 0.2
PEER = "peer"  # The Llama of jax_peer.py, in bfloat16, with JAX's own attention.


def time_and_dump(name: str, dump: Path) -> float:
    os.environ["XLA_FLAGS"] = f"--xla_dump_to={dump} --xla_dump_hlo_module_re=train_step"
    script, shape = ("jax_peer.py", "tiny") if name == PEER else ("jax_step.py", name)
    steps = Measurements()
    steps.add_run([sys.executable, str(HERE / script), shape, "--steps=7"])
    return statistics.median(steps.step_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*JAX_SHAPES, PEER]
    parser.add_argument("shapes", nargs="*", default=known, help=f"of {', '.join(known)}")
    names = parser.parse_args().shapes
    if unknown := set(names) - set(known):
        parser.error(f"there is no shape {min(unknown)}")

    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"WEFT_CACHE_DIR": scratch, "JAX_PLATFORMS": "cpu"}
        weft("calibrate")
        print_header(["shape", "seconds", "estimate", "error"])
        for name in names:
            dump = Path(scratch, name)
            seconds = time_and_dump(name, dump)
            answer = weft("simulate", str(dump), f"base_output_directory={scratch}", "--json")
            estimate = json.loads(answer)["step_time_seconds"]
            error = estimate / seconds - 1
            print_row([f"`{name}`", f"{seconds:.3f}", f"{estimate:.3f}", f"{error:+.0%}"])
            if abs(error) > TOLERANCE:
                missed.append(name)
    if missed:
        sys.exit(f"off by more than {TOLERANCE:.0%}: {', '.join(missed)}")


if __name__ == "__main__":
    main()
