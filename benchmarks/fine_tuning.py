"""LoRA and QLoRA on SmolLM2-135M, beside TRL with PEFT."""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from measurements import BUILD, HERE, Measurements, print_header, print_row
from weft_server import MODEL

ROWS, LENGTH, RANK = 4, 512, 16
FORMATS = ["int8", "int4"]
WORDS = ["the", "a", "loom", "thread", "river", "sees", "follows", "red", "old", "song"]


def write_conversations(path: Path, count: int) -> None:
    """Each overfills a row, so that neither trainer pads, and both score every token."""
    rng = random.Random(0)
    with path.open("w") as file:
        for _ in range(count):
            messages = [
                {"role": role, "content": " ".join(rng.choices(WORDS, k=LENGTH // 4))}
                for role in ["user", "assistant"] * 2
            ]
            print(json.dumps({"messages": messages}), file=file)


def commands(data: Path, steps: int, switches: list[str] | None) -> dict[str, list[str]]:
    """The ratios are to the first. With no `switches`, only Weft's default `dtype` runs."""
    keys = f"load_parameters_path=hf://{MODEL} grain_train_files={data} use_sft=true steps={steps}"
    keys += " sft_train_on_completion_only=false"
    keys += f" lora.enable_lora=true lora.lora_rank={RANK} lora.lora_alpha={2 * RANK}"
    keys += f" per_device_batch_size={ROWS} max_target_length={LENGTH} enable_checkpointing=false"
    weft = [str(BUILD / "weft"), "train", *keys.split(), f"base_output_directory={data.parent}"]
    own = {
        "Weft": weft,
        **{f"Weft, QLoRA in {name}": [*weft, f"lora.lora_weight_qtype={name}"] for name in FORMATS},
    }
    if switches is None:
        return own
    sizes = [f"--steps={steps}", f"--rows={ROWS}", f"--length={LENGTH}", f"--rank={RANK}"]
    trl = [sys.executable, str(HERE / "trl_peer.py"), MODEL, str(data), *sizes]
    return {
        "TRL": trl,
        **{f"TRL, {switch}": [*trl, f"--{switch}"] for switch in switches},
        **own,
        "Weft, remat_policy=full": [*weft, "remat_policy=full"],
        "Weft, dtype=float32": [*weft, "dtype=float32"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument(
        "--trl-with",
        nargs="*",
        choices=["checkpointing", "bfloat16", "compile"],
        default=["checkpointing"],
        help="further runs of TRL; bfloat16 is slow unless the processor has it",
    )
    parser.add_argument("--no-trl", action="store_true", help="compare only QLoRA with LoRA")
    arguments = parser.parse_args()
    switches = None if arguments.no_trl else arguments.trl_with

    found: dict[str, Measurements] = {}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "conversations.jsonl")
        write_conversations(data, ROWS * arguments.steps)
        for _ in range(arguments.rounds):
            for name, command in commands(data, arguments.steps, switches).items():
                found.setdefault(name, Measurements()).add_run(command)

    def figures(name: str) -> tuple[float, float]:
        seconds = statistics.median(found[name].step_seconds)
        return ROWS * LENGTH / seconds, max(found[name].peak_bytes) / 1e9

    their_speed, their_peak = figures(next(iter(found)))
    print_header(["trainer", "tokens/s", "ratio", "peak memory", "ratio"])
    for name in found:
        speed, peak = figures(name)
        speeds = [f"{speed:.0f}", f"{speed / their_speed:.2f}x"]
        print_row([name, *speeds, f"{peak:.2f} GB", f"{peak / their_peak:.2f}x"])


if __name__ == "__main__":
    main()
