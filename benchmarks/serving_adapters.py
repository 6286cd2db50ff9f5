"""Many adapters in one batch, beside their base with none."""

import json
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from measurements import print_header, print_row
from weft_server import MODEL, Server, serving

ADAPTERS, REQUESTS, RANK = 8, 16, 16
# The tokens of a prompt and of its answer. With short ones, reading weights is most of a step.
Lengths = tuple[int, int]
SHORT, LONG = (32, 64), (256, 128)
LAYERS, EMBED, KV, MLP = 30, 576, 192, 1536
# The inputs and outputs of each of SmolLM2-135M's linear layers.
MODULES = {
    "self_attn.q_proj": (EMBED, EMBED),
    "self_attn.k_proj": (EMBED, KV),
    "self_attn.v_proj": (EMBED, KV),
    "self_attn.o_proj": (EMBED, EMBED),
    "mlp.gate_proj": (EMBED, MLP),
    "mlp.up_proj": (EMBED, MLP),
    "mlp.down_proj": (MLP, EMBED),
}
SIZES = (f"per_device_batch_size={REQUESTS}", "max_target_length=512")


def write_adapter(folder: Path, seed: int) -> Path:
    """A folder as PEFT writes it, with random factors that change the answers."""
    chance = np.random.default_rng(seed)
    factors = {}
    for layer in range(LAYERS):
        for module, (inputs, outputs) in MODULES.items():
            name = f"base_model.model.model.layers.{layer}.{module}"
            for factor, shape in (("A", (RANK, inputs)), ("B", (outputs, RANK))):
                values = chance.standard_normal(shape, np.float32) * np.float32(0.03)
                factors[f"{name}.lora_{factor}.weight"] = values
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK}
    names = {"base_model_name_or_path": MODEL, "target_modules": list(MODULES)}
    (folder / "adapter_config.json").write_text(json.dumps(settings | names))
    return folder


def request_for(model: str, number: int, lengths: Lengths) -> dict[str, Any]:
    prompt = random.Random(number).choices(range(100, 49000), k=lengths[0])
    greedy = {"max_tokens": lengths[1], "temperature": 0, "ignore_eos": True}
    return {"model": model, "prompt": prompt, **greedy}


def answer_together(server: Server, models: list[str], lengths: Lengths) -> tuple[list[str], float]:
    """A client for each model. Gives their texts, and the tokens/s until the last has its own."""
    requests = [request_for(model, number, lengths) for number, model in enumerate(models)]
    start = time.perf_counter()
    with ThreadPoolExecutor(len(requests)) as clients:
        texts = [choices[0] for choices in clients.map(server.complete, requests)]
    return texts, len(requests) * lengths[1] / (time.perf_counter() - start)


def compare_speeds(
    plain: Server,
    changed: Server,
    models: tuple[list[str], list[str]],
    lengths: Lengths,
    rounds: int,
) -> tuple[list[str], list[str], list[str]]:
    """Each side's tokens/s and their ratio, and then each side's texts."""
    # Each side's first turn only warms it up.
    turns = [
        (answer_together(plain, models[0], lengths), answer_together(changed, models[1], lengths))
        for _ in range(1 + rounds)
    ][1:]
    if any(turn[side][0] != turns[0][side][0] for turn in turns for side in (0, 1)):
        sys.exit("the answers differ from round to round")
    ratios = [second[1] / first[1] for first, second in turns]
    cells = [f"{statistics.median(turn[side][1] for turn in turns):.0f}" for side in (0, 1)]
    cells.append(f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
    return cells, turns[0][0][0], turns[0][1][0]


def require_answers_alone(folders: list[Path], texts: list[str], key: str) -> None:
    """Each short request goes by itself to a server that has only its adapter."""
    for index, folder in enumerate(folders):
        with serving(*SIZES, key, f"--adapter=alone={folder}") as alone:
            for number in range(index, REQUESTS, ADAPTERS):
                if alone.complete(request_for("alone", number, SHORT)) != [texts[number]]:
                    sys.exit(f"request {number} has another answer from {folder.name} alone")


def report_mixed(folders: list[Path], key: str, rounds: int) -> None:
    models = [MODEL] * REQUESTS, [folders[number % ADAPTERS].name for number in range(REQUESTS)]
    offered = f"lora_input_adapters_path={folders[0].parent}"
    answers = {}
    with serving(*SIZES, key) as plain, serving(*SIZES, key, offered) as mixed:
        for lengths in (SHORT, LONG):
            cells, of_base, answers[lengths] = compare_speeds(plain, mixed, models, lengths, rounds)
            if of_base == answers[lengths]:
                sys.exit("the adapters gave their base's answers")
            print_row([f"`{key}`", "{} + {}".format(*lengths), *cells])
    require_answers_alone(folders, answers[SHORT], key)


def report_one_adapter(folder: Path, rounds: int) -> None:
    """An adapter as the served model. With float32 weights it is merged, and otherwise not."""
    print_header(["requests to one adapter", "merged, tokens/s", "by default", "ratio"])
    with (
        serving(*SIZES, "weight_dtype=float32", model=str(folder)) as merged,
        serving(*SIZES, model=str(folder)) as apart,
    ):
        for count in (1, REQUESTS):
            names = [folder.name] * count
            print_row(
                [str(count), *compare_speeds(merged, apart, (names, names), SHORT, rounds)[0]]
            )


def report_adapters(rounds: int, bits: list[int]) -> None:
    formats = {16: "weight_dtype=bfloat16", 8: "quantization=int8", 4: "quantization=int4"}
    with tempfile.TemporaryDirectory() as name:
        folders = [write_adapter(Path(name, f"adapter-{seed}"), seed) for seed in range(ADAPTERS)]
        print_header(["weights", "tokens", "base, tokens/s", f"over {ADAPTERS} adapters", "ratio"])
        for width in bits:
            report_mixed(folders, formats[width], rounds)
        print("Each short answer is the one that its adapter gives alone.\n")
        report_one_adapter(folders[0], rounds)
