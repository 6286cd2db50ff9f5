"""Runs each job at one size and at ten times that, and compares its time and its memory."""

import gzip
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from measurements import BUILD, print_header, print_row

ROUNDS = 3
FLAT = 1.1
MODEL = "base_emb_dim=64 base_mlp_dim=128 base_num_query_heads=4 base_num_kv_heads=2 head_dim=16"
MODEL += " base_num_decoder_layers=2 max_target_length=128 per_device_batch_size=2 vocab_size=1000"
MODEL += " dtype=float32 base_output_directory={out} run_name=run"
TRAIN = f"train {MODEL} dataset_type=synthetic enable_checkpointing=false"
TEXT = "tokenizer_path=tokenizer.model grain_train_files=text-{}.jsonl"
SORTED = f"train {MODEL} steps=20 tokenizer_path=tokenizer.model grain_train_files=text-{{}}.sorted"
LLAMA = "model_name=llama3.1-8b max_target_length=2048 per_device_batch_size=1"
LLAMA += " compile_topology=v6e-256"
LAYERS = "base_num_decoder_layers={}"
SLICES = "compile_topology_num_slices={}"
FSDP = "ici_fsdp_parallelism=2"


@dataclass(frozen=True)
class Case:
    what: str
    size: int
    command: str
    streams: bool = False
    # For a job with so little fixed cost that the machine's drift would decide its ratio.
    side_by_side: bool = False


CASES = [
    # The allocator's caches fill during the first 150 MB.
    Case("MB of text tokenized", 150, f"data tokenize {TEXT} --output {{out}}", True, True),
    Case("MB of text under 200 steps", 30, f"train {MODEL} steps=200 {TEXT}.gz", True),
    Case("MB of sorted text in one gzip file", 30, SORTED + ".jsonl.gz", True),
    Case("MB of sorted text in one Parquet row group", 30, SORTED + ".parquet", True),
    Case("steps", 300, TRAIN + " steps={}", True),
    Case("layers, trained and saved", 20, f"{TRAIN} steps=20 enable_checkpointing=true {LAYERS}"),
    Case("layers, simulated", 32, f"simulate {LLAMA} override_model_config=true {LAYERS}"),
    Case(
        "devices, trained on",
        2,
        TRAIN + " steps=20 cpu_device_count={} ici_data_parallelism=-1 " + FSDP,
    ),
    Case("slices, simulated", 4, f"simulate {LLAMA} {SLICES}"),
    Case("slices, planned", 4, f"plan {LLAMA} {SLICES}"),
]


def uncache_texts(size: int) -> None:
    """Else a small job, which repeats, would read from memory, and a large one from the disk."""
    for path in Path().glob(f"text-{size}.*"):
        with path.open("rb") as text:
            os.fsync(text.fileno())
            os.posix_fadvise(text.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(command: str, size: int) -> tuple[float, float]:
    """Gives the seconds and the peak megabytes."""
    out, peak = f"out-{size}", Path(f"peak-{size}")
    command = command.format(size, out=out)
    shutil.rmtree(out, ignore_errors=True)
    uncache_texts(size)
    start = time.perf_counter()
    timed = ["/usr/bin/time", "-o", str(peak), "-f", "%M", str(BUILD / "weft"), *command.split()]
    done = subprocess.run(timed, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"weft {command} failed:\n{done.stderr}")
    return time.perf_counter() - start, int(peak.read_text()) / 1000


def write_sorted(documents: list[str], size: int) -> None:
    """Four labels follow one another, and no two documents are equal."""
    texts = [f"{4 * i // size} {i} {text}" for i in range(size) for text in documents]
    with gzip.open(f"text-{size}.sorted.jsonl.gz", "wt", compresslevel=1) as lines:
        lines.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    pq.write_table(pa.table({"text": texts}), f"text-{size}.sorted.parquet")


def write_texts(cases: list[Case]) -> None:
    rng = random.Random(0)
    words = ["".join(rng.choices("weftloomyarn", k=rng.randint(2, 7))) for _ in range(3000)]
    documents = [" ".join(rng.choices(words, k=rng.randint(30, 330))) for _ in range(1000)]
    megabyte = "".join(json.dumps({"text": text}) + "\n" for text in documents).encode()
    Path("text-1.jsonl").write_bytes(megabyte)
    measure(f"tokenizer train vocab_size=1000 {TEXT}", 1)
    if any(TEXT in case.command for case in cases):
        for size in (30, 150, 300, 1500):
            Path(f"text-{size}.jsonl").write_bytes(megabyte * size)
        subprocess.run(["gzip", "-1", "text-30.jsonl", "text-300.jsonl"], check=True)
    if any(SORTED in case.command for case in cases):
        for size in (30, 300):
            write_sorted(documents, size)


def take_turn(case: Case) -> list[float]:
    """Ten small jobs surround the large one or run beside it, so that both see the same drift."""
    before = 0 if case.side_by_side else 5
    small = [measure(case.command, case.size) for _ in range(before)]
    with ThreadPoolExecutor() as pool:
        large = pool.submit(measure, case.command, 10 * case.size)
        if not case.side_by_side:
            large.result()
        small += [measure(case.command, case.size) for _ in range(10 - before)]
    return [*map(statistics.mean, zip(*small, strict=True)), *large.result()]


def report(case: Case) -> bool:
    sizes = [case.size, 10 * case.size]
    turns = [take_turn(case) for _ in range(ROUNDS)]
    seconds, memory, more_seconds, more_memory = map(statistics.mean, zip(*turns, strict=True))
    times = [f"{seconds:.2f}, {more_seconds:.2f}", f"{more_seconds / seconds:.1f}x"]
    print_row([f"{sizes[0]}, {sizes[1]} {case.what}", *times, f"{memory:.0f}, {more_memory:.0f}"])
    return more_seconds <= 10 * seconds and (not case.streams or more_memory <= FLAT * memory)


def main() -> None:
    cases = [case for case in CASES if all(word in case.what for word in sys.argv[1:])]
    if not cases:
        sys.exit(f"no job has those words; there are: {'; '.join(case.what for case in CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_texts(cases)
        print_header(["sizes", "seconds", "ratio", "peak MB"])
        if failed := [case.what for case in cases if not report(case)]:
            sys.exit(f"time or memory grows too fast with: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
