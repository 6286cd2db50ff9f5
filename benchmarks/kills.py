"""Kills a run of two ranks at random moments, and compares its end with an undisturbed run's."""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measurements import BUILD

MPIRUN = "mpirun -n 2 --allow-run-as-root --oversubscribe --bind-to none"
MPIRUN += " --mca oob_tcp_if_include lo --mca btl self,vader"
MPIRUN += " --mca btl_vader_single_copy_mechanism none --mca odls_base_sigkill_timeout 0"
KEYS = "base_emb_dim=64 base_mlp_dim=128 base_num_query_heads=4 base_num_kv_heads=2 head_dim=16"
KEYS += " base_num_decoder_layers=2 max_target_length=64 per_device_batch_size=2 dtype=float32"
KEYS += " dropout_rate=0.1 learning_rate=1e-3 learning_rate_schedule_steps=100000 num_epoch=100000"
KEYS += " max_num_checkpoints_to_keep=1 base_output_directory=."
DATA = ["grain_train_files=text.txt", "tokenizer_path=tokenizer.model", "vocab_size=400"]
WEFT = str(BUILD / "weft")
SAVED = "saved the checkpoint"


def command(name: str, steps: int, period: int = 3) -> list[str]:
    own = f"run_name={name} metrics_file={name}.jsonl steps={steps} checkpoint_period={period}"
    return [*MPIRUN.split(), WEFT, "train", *DATA, *KEYS.split(), *own.split()]


def ranks_of(launcher: int) -> list[int]:
    found = subprocess.run(["pgrep", "-P", str(launcher)], capture_output=True, text=True)
    return [int(pid) for pid in found.stdout.split()]


def kill_once(rng: random.Random) -> None:
    """One rank or both, within a moment of their start, their first step or their first save."""
    with tempfile.TemporaryFile("w+") as log, contextlib.ExitStack() as at_exit:
        job = subprocess.Popen(command("killed", 10**6), stdout=log, stderr=log)
        at_exit.callback(job.terminate)

        def logged() -> str:
            return os.pread(log.fileno(), 1 << 20, 0).decode()

        while job.poll() is None and len(ranks := ranks_of(job.pid)) < 2:
            time.sleep(0.002)
        cue = rng.choice(["", "completed step", "completed step", SAVED, SAVED])
        while job.poll() is None and cue not in logged():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1 if cue else 0.4))
        if job.poll() is not None or "error:" in logged():
            sys.exit(f"the run did not resume:\n{logged()}")
        for rank in rng.choice([ranks[:1], ranks[1:], ranks]):
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank, signal.SIGKILL)
        job.wait(timeout=60)


def losses(name: str) -> list[float]:
    lines = Path(f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line)["learning/loss"] for line in lines]


def soak(kills: int, rng: random.Random) -> None:
    words = ["".join(rng.choices("weftloomyarn", k=rng.randint(2, 7))) for _ in range(300)]
    documents = (" ".join(rng.choices(words, k=rng.randint(3, 60))) for _ in range(500))
    Path("text.txt").write_text("\n".join(documents))
    subprocess.run([WEFT, "tokenizer", "train", *DATA], check=True, capture_output=True)

    saved, during_saves = Path("killed/checkpoints"), 0
    for _ in range(kills):
        kill_once(rng)
        during_saves += any(saved.glob("*.partial"))
    last = max(int(step.name) for step in saved.iterdir() if step.name.isdigit()) + 5
    for final in (command("killed", last + 1), command("whole", last + 1, last)):
        subprocess.run(final, check=True, capture_output=True)

    files = sorted(Path(f"whole/checkpoints/{last}").glob("*.safetensors"))
    changed = [f.name for f in files if f.read_bytes() != (saved / str(last) / f.name).read_bytes()]
    if not files or changed or losses("killed") != losses("whole"):
        sys.exit(f"the runs differ, in {changed or 'their losses'}")
    print(f"{kills} kills, of which {during_saves} left a save unfinished.")
    print(f"All {last + 1} losses, and the last weights and moments, have the same bits.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the ranks end too.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        soak(arguments.kills, random.Random(arguments.seed))


if __name__ == "__main__":
    main()
