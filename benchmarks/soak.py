"""Sends a server with too few pages a long mixed load, and looks for wrong answers and leaks."""

import json
import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

from measurements import weft
from soak_requests import KINDS, PROMPTS, TEXT, Json, Requests, greedy
from weft_server import MODEL, Server, serving

ROUNDS = 30  # So many that some meet no new shape of step.
BATCH_SLOTS = 16
CLIENTS = 24
ADAPTER_RANKS = [4, 8, 16]
KEYS = [
    f"per_device_batch_size={BATCH_SLOTS}",
    "max_target_length=512",
    "pagedattn_num_pages=48",
    "pagedattn_tokens_per_page=16",
    "enable_prefix_caching=true",
    "use_chunked_prefill=true",
    "prefill_chunk_size=16",  # Each shape of step keeps a program, so keep the shapes few.
    "--queue=4",
]
# Its requests outgrow its windows. Being tiny, it takes more of them, and hides a leak less well.
WINDOWED = (
    "decoder_block=gemma3 sliding_window_size=20 global_attention_interval=2 base_emb_dim=32 "
    "base_num_decoder_layers=4 base_num_query_heads=4 base_num_kv_heads=2 head_dim=16 "
    f"base_mlp_dim=64 logits_via_embedding=true vocab_size=49152 tokenizer_path=hf://{MODEL}"
).split()


class Held(NamedTuple):
    """By a server that has no client."""

    resident_mb: float
    heap_mb: float
    threads: int
    files: int
    programs: int


def briefly_trained(folder: Path, name: str, *keys: str) -> str:
    sizes = ["steps=2", "per_device_batch_size=1", "max_target_length=16", "learning_rate=1e-2"]
    places = [f"base_output_directory={folder}", f"run_name={name}"]
    weft("train", "dataset_type=synthetic", "warmup_steps_fraction=0", *sizes, *places, *keys)
    return str(folder / name)


def one_request(server: Server, alone: dict[str, list[Json]], seed: int) -> str:
    """Gives what became of it."""
    maker = Requests(alone, seed)
    chance = maker.chance
    kind = chance.choice(KINDS)
    request = kind(maker)
    if chance.random() < 0.2:
        if request.route == TEXT and isinstance(request.body, dict):
            request.body |= {"max_tokens": 200, "stream": chance.random() < 0.5}
        with server.start(request.route, request.encoded(), unsent=int(chance.random() < 0.1)):
            time.sleep(chance.random() ** 3)
        return "hung up"
    status, body = server.post(request.route, request.encoded())
    if status == 429:
        time.sleep(1)
        return "busy"
    if request.is_right is None:
        is_right = status in (400, 413)
    else:
        events = [json.loads(line[6:]) for line in body.splitlines() if line[:7] == b"data: {"]
        try:
            is_right = status == 200 and request.is_right(events or json.loads(body))
        except LookupError:
            is_right = False
    if not is_right:
        print(f"{request.encoded()[:1000]!r}\n  got {status}: {body[-1000:]!r}", file=sys.stderr)
    return kind.__name__ if is_right else f"wrong {kind.__name__}"


def held_at_rest(server: Server) -> Held:
    time.sleep(3)
    threads, files = (len(os.listdir(f"/proc/{server.pid}/{part}")) for part in ("task", "fd"))
    metrics = server.metrics()
    for name, value in metrics.items():
        if name.endswith(("_running", "_waiting", "_in_use")) and value != 0:
            sys.exit(f"{name} is {value} with no client")
    resident, heap = (
        round(metrics[f"process_{part}_bytes"] / 1e6, 2) for part in ("resident_memory", "heap")
    )
    return Held(resident, heap, threads, files, int(metrics["weft_compiled_programs"]))


def answers_alone(server: Server) -> dict[str, list[Json]]:
    """Each has a salt of its own, so that none comes from another's pages."""

    def answer(model: str, number: int) -> Json:
        return server.ask(TEXT, greedy(model, number) | {"cache_salt": f"{model} {number}"})

    names = [model["id"] for model in json.loads(server.get("/v1/models"))["data"]]
    alone = {name: [answer(name, number) for number in range(PROMPTS)] for name in names}
    if len({json.dumps(answers[-1]["choices"]) for answers in alone.values()}) <= len(
        ADAPTER_RANKS
    ):
        sys.exit("two models answer alike, so a mix-up would not show")
    return alone


def fill_batches(server: Server, models: list[str]) -> None:
    """Each size of batch keeps a buffer of logits, and a rare one would pass for a late leak."""
    for model, size in product(models, range(1, BATCH_SLOTS + 1)):
        server.ask(TEXT, {"model": model, "prompt": "a", "n": size, "max_tokens": 3})


def leaks(held: list[Held]) -> list[str]:
    """A new shape of step keeps a program and its buffers, so memory is judged where none came."""

    def growth(rounds: list[Held], field: str) -> list[float]:
        steady = [pair for pair in pairwise(rounds) if pair[0].programs == pair[1].programs]
        return [getattr(after, field) - getattr(before, field) for before, after in steady]

    half = held[ROUNDS // 2 - 1 :]
    heap, resident = growth(held, "heap_mb"), growth(half, "resident_mb")
    print(f"  the heap grew by {sum(heap):.2f} MB in the {len(heap)} rounds that compiled nothing")
    checks = {
        "every round compiled a program, so ask for more --requests": not heap,
        "the heap grew": sum(heap) > 0.2,
        "resident memory grew over the second half": sum(resident) > 0.03 * half[0].resident_mb,
        "threads were left": held[-1].threads > held[0].threads,
        "files were left open": held[-1].files > held[0].files,
    }
    return [fault for fault, is_found in checks.items() if is_found]


def soak_model(folder: Path, model: str, requests: int, *keys: str) -> list[str]:
    """Gives the faults."""
    adapters = [
        briefly_trained(
            folder, f"rank-{rank}", f"load_parameters_path={model}", f"lora.lora_rank={rank}"
        )
        for rank in ADAPTER_RANKS
    ]
    flags = [f"--adapter={Path(path).name}={path}" for path in adapters]
    outcomes: Counter[str] = Counter()
    with serving(*KEYS, *keys, *flags, model=model) as server, ThreadPoolExecutor(CLIENTS) as pool:
        alone = answers_alone(server)
        fill_batches(server, list(alone)[:2])  # The base, and an adapter.
        send = partial(one_request, server, alone)
        held = []
        for part in range(ROUNDS):
            outcomes.update(pool.map(send, range(part, requests, ROUNDS)))
            held.append(held_at_rest(server))
        preemptions = server.metrics()["weft_preemptions_total"]
    print(f"  {dict(sorted(outcomes.items()))}\n  {preemptions:.0f} preemptions; no page in use")
    for name, series in zip(Held._fields, zip(*held, strict=True), strict=True):
        print(f"  {name} after each round: {list(series)}", flush=True)
    is_wrong = any(outcome.startswith("wrong") for outcome in outcomes)
    return (["some answers were wrong"] if is_wrong else []) + leaks(held)


def soak(folder: Path, requests: int) -> None:
    print(f"{MODEL}, {requests} requests:", flush=True)
    faults = soak_model(folder / "real", f"hf://{MODEL}", requests, "quantization=int8")
    print(f"a tiny model with sliding windows, {3 * requests} requests:", flush=True)
    windowed = briefly_trained(folder, "windowed", *WINDOWED)
    faults += soak_model(folder / "tiny", windowed, 3 * requests)
    if faults:
        sys.exit("; ".join(faults))
