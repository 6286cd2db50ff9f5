"""Compiles each run of maxtext-tpu-memory.tsv with Weft and with MaxText, on the same libtpu."""

import argparse
import csv
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measurements import BUILD, REFERENCE, print_header, print_row

# MaxText and libtpu would otherwise ask the cloud who they are.
OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "DECOUPLE_GCLOUD": "TRUE",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-256",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}
ASYNCHRONOUS_GATHER = r"all-gather-start|async-collective-start|all-gather[\w.]*call-start"


def timed(command: list[str]) -> tuple[str, str, float]:
    """Gives the output, the log, and the processor seconds of a command run with no network."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    done = subprocess.run(
        ["unshare", "-n", *command], env=os.environ | OFFLINE, capture_output=True, text=True
    )
    return done.stdout, done.stderr, used() - before


def maxtext(keys: list[str]) -> tuple[float | None, float]:
    locate = "import importlib.util as u; print(u.find_spec('maxtext').origin)"
    package = Path(subprocess.check_output([sys.executable, "-c", locate], text=True)).parent
    output, log, seconds = timed(
        [
            sys.executable,
            "-m",
            "maxtext.trainers.pre_train.train_compile",
            str(package / "configs/base.yml"),
            *keys,
            "skip_jax_distributed_system=true",
            "enable_goodput_recording=false",
            "monitor_goodput=false",
            "jax_cache_dir=",
        ]
    )
    if peak := re.search(r"Peak memory: ([\d.]+) GiB", output):
        return float(peak[1]), seconds
    if "RESOURCE_EXHAUSTED" not in log:
        sys.exit(f"MaxText failed:\n{log}")
    return None, seconds


def weft(keys: list[str]) -> tuple[float | None, float]:
    output, log, seconds = timed([str(BUILD / "weft"), "compile", "--json", *keys])
    if not output:
        sys.exit(f"Weft failed:\n{log}")
    result = json.loads(output)
    return result["peak_memory_bytes"] / 2**30 if result["fits"] else None, seconds


def inspect_hlo(keys: list[str]) -> list[str]:
    """Counts asynchronous gathers, bfloat16 products, and arrays with the length twice."""
    resolved = subprocess.check_output([BUILD / "weft", "config", "--json", *keys], text=True)
    length = json.loads(resolved)["max_target_length"]
    with tempfile.TemporaryDirectory() as folder:
        weft([*keys, "dump_hlo=true", f"dump_hlo_gcs_dir={folder}", f"dump_hlo_local_dir={folder}"])
        hlo = next(Path(folder).glob("*after_optimizations.txt")).read_text()
    types = dict(re.findall(r"(%[\w.\-]+) = (\w+)\[", hlo))
    products = re.findall(r" convolution\((%[\w.\-]+), (%[\w.\-]+)\)", hlo)
    narrow = sum(types[left] == types[right] == "bf16" for left, right in products)
    # The kernels take [rows, heads, length, features]. Scores would be like that, but square.
    squares = set(re.findall(rf"\w+\[\d+,\d+,{length},{length}\]", hlo))
    gathers = set(re.findall(rf"%((?:{ASYNCHRONOUS_GATHER})[\w.]*) = ", hlo))
    return [str(len(gathers)), f"{narrow} of {len(products)}", ", ".join(squares) or "none"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topologies", nargs="*", help="only the runs on these")
    parser.add_argument("--rounds", type=int, default=1, help="seconds are medians of this many")
    arguments = parser.parse_args()
    columns = ["topology", "GiB", "MaxText's", "processor seconds", "MaxText's", "ratio"]
    print_header([*columns, "asynchronous gathers", "bfloat16 products", "length x length"])
    with (REFERENCE / "maxtext-tpu-memory.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            keys = row["args"].split()
            topology = keys[0].removeprefix("compile_topology=")
            if arguments.topologies and topology not in arguments.topologies:
                continue
            rounds = [(*weft(keys), *maxtext(keys)) for _ in range(arguments.rounds)]
            print(f"{topology}: {rounds}", file=sys.stderr)
            peak, _, peer_peak, _ = rounds[0]
            seconds = statistics.median(measured[1] for measured in rounds)
            peer_seconds = statistics.median(measured[3] for measured in rounds)
            print_row(
                [
                    topology,
                    *(f"{gib:.2f}" if gib else "does not fit" for gib in (peak, peer_peak)),
                    f"{seconds:.0f}",
                    f"{peer_seconds:.0f}",
                    f"{seconds / peer_seconds:.2f}",
                    *(inspect_hlo(keys) if peak else ["", "", ""]),
                ]
            )


if __name__ == "__main__":
    main()
