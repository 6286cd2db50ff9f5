"""Sends a server with too few pages a long mixed load, and checks every answer and its memory."""

import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from weft_server import Server, serving

ROUNDS = 10
CLIENTS = 24
KEYS = [
    "quantization=int8",
    "per_device_batch_size=16",
    "max_target_length=256",
    "pagedattn_num_pages=24",
    "pagedattn_tokens_per_page=16",
    "enable_prefix_caching=true",
    "use_chunked_prefill=true",
    "--queue=4",
]
ROUTE = "/v1/completions"
BAD_BODIES = [
    b"",
    b"{",
    b"[" * 9999,
    b'{"prompt": [-1]}',
    b'{"prompt": "\xff"}',
    b" " * (5 << 20),
    b'{"prompt": "a", "max_tokens": 9999}',
    b'{"prompt": "a", "top_p": "x"}',
]


def greedy(number: int) -> dict[str, Any]:
    story = "The weaver sat at her loom and counted the threads. " * (number % 4)
    prompt = f"{story}Thread {number} was"
    return {"prompt": prompt, "temperature": 0, "max_tokens": 8 + number, "ignore_eos": True}


def one_request(server: Server, alone: list[str], seed: int) -> str:
    """Gives what became of it."""
    chance = random.Random(seed)
    number = chance.randrange(len(alone))
    kind = chance.choice(["greedy", "greedy", "chat", "scored", "dropped", "bad"])
    if kind == "dropped":
        request = greedy(number) | {"max_tokens": 200, "stream": chance.random() < 0.5}
        with server.start(ROUTE, json.dumps(request).encode()):
            time.sleep(chance.random() / 2)
        return "dropped"
    if kind == "bad":
        status, _ = server.post(ROUTE, chance.choice(BAD_BODIES))
        return "refused" if status in (400, 413) else f"wrong: {status} for a bad body"
    route, request = ROUTE, greedy(number)
    if kind == "chat":
        messages = [{"role": "user", "content": f"Name {number} colours."}]
        route, request = (
            "/v1/chat/completions",
            {"messages": messages, "max_tokens": 6, "stream": True},
        )
    elif kind == "scored":
        request |= {"echo": True, "logprobs": 2, "max_tokens": 1}
    status, body = server.post(route, json.dumps(request).encode())
    if status == 429:
        time.sleep(1)
        return "busy"
    if status != 200 or b'"error"' in body:
        return f"wrong: {body.decode()}"
    is_same = kind != "greedy" or json.loads(body)["choices"][0]["text"] == alone[number]
    return "answered" if is_same else "wrong: another text than alone"


def settled_metrics(server: Server) -> dict[str, float]:
    time.sleep(2)
    metrics = server.metrics()
    for name in ("weft_requests_running", "weft_requests_waiting", "weft_cache_pages_in_use"):
        if metrics[name] != 0:
            sys.exit(f"{name} is {metrics[name]} with no client")
    return metrics


def soak(requests: int) -> None:
    with serving(*KEYS) as server, ThreadPoolExecutor(CLIENTS) as clients:
        alone = [server.complete(greedy(number))[0] for number in range(16)]
        if list(clients.map(lambda number: server.complete(greedy(number))[0], range(16))) != alone:
            sys.exit("sixteen requests at once differ from the same alone")
        outcomes: Counter[str] = Counter()
        megabytes = []
        for part in range(ROUNDS):
            seeds = range(part, requests, ROUNDS)
            outcomes.update(clients.map(lambda seed: one_request(server, alone, seed), seeds))
            metrics = settled_metrics(server)
            megabytes.append(round(metrics["process_resident_memory_bytes"] / 1e6))
    print(f"{dict(outcomes)}; {metrics['weft_preemptions_total']:.0f} preemptions; no page in use")
    print(f"resident MB after each tenth: {megabytes}")
    if any(outcome.startswith("wrong") for outcome in outcomes):
        sys.exit("some answers were wrong")
    if megabytes[-1] > 1.03 * megabytes[ROUNDS // 2 - 1]:
        sys.exit("memory grew over the second half")
