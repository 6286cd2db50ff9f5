"""Measures the decoding engine against itself: speculation, screening, and a server's size."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from measurements import print_header, print_row
from weft_server import Server, serving

PASSAGE = (
    "The lighthouse stood at the end of a narrow spit of land, where the river meets the sea. For "
    "more than a century its keepers climbed the stairs every evening to light the lamp, and evry "
    "morning they climbed them again to put it out. They kept a careful log of the weather, the "
    "passing ships and the oil that they had burned. In winter the road was often flooded, and "
    "supplies had to be brougt by boat from the village on the other side of the bay. When the "
    "light was finally automated, the last keeper moved inland and opened a small shop that sold "
    "maps and charts. The building is now a museum, and visitors can still read the old logs in "
    "the room where they were writen."
)
CODE = '''def summarize(data, threshold):
    """Returns the count, the mean and the largest of the values above a threshold."""
    if not data:
        raise ValueError("there is nothing to summarize")
    kept = []
    for value in data:
        if value is not None and value > threshold:
            kept.append(value)
    if not kept:
        return {"count": 0, "mean": None, "largest": None}
    mean = sum(kept) / len(kept)
    print(f"kept {len(kept)} of {len(data)} values")
    return {"count": len(kept), "mean": mean, "largest": max(kept)}
'''
ONE_REQUEST = ("per_device_batch_size=1", "max_target_length=1024")
TASKS = {
    "fixing typos": f"Fix the spelling mistakes in this text. Change nothing else.\n\n{PASSAGE}",
    "renaming a variable": f"Rename the variable `data` to `values` in this code.\n\n{CODE}",
    "free text: a story": "Write a short story about a fox who learns to sail.",
    "free text: an explanation": "Explain why the sky is blue, and why sunsets are red.",
}


def chat(server: Server, prompt: str) -> tuple[str, dict[str, float]]:
    """Returns the greedy answer, and what it added to each of the server's metrics."""
    messages = [{"role": "user", "content": prompt}]
    request = {"messages": messages, "temperature": 0, "max_tokens": 160}
    before = server.metrics()
    status, body = server.post("/v1/chat/completions", json.dumps(request).encode())
    if status != 200:
        sys.exit(f"the server answered {status}: {body.decode()}")
    added = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    return json.loads(body)["choices"][0]["message"]["content"], added


def compare_answers(
    plain: Server, changed: Server, prompt: str, rounds: int
) -> tuple[list[str], dict[str, float]]:
    """The tokens, each side's tokens/s and their ratio; and the second side's last metrics."""
    # Each side's first turn only warms it up.
    turns = [(chat(plain, prompt), chat(changed, prompt)) for _ in range(1 + rounds)][1:]
    if any(one[0] != other[0] for one, other in turns):
        sys.exit(f"the answers differ for: {prompt}")
    last = turns[-1][1][1]
    tokens = last["weft_generated_tokens_total"]
    speeds = [
        [(tokens - 1) / turn[side][1]["weft_generating_seconds_total"] for turn in turns]
        for side in (0, 1)
    ]
    ratio = statistics.median(b / a for a, b in zip(*speeds, strict=True))
    medians = [f"{statistics.median(side):.0f}" for side in speeds]
    return [f"{tokens:.0f}", *medians, f"{ratio:.2f}x"], last


def report_speculation(rounds: int) -> None:
    keys = ["weight_dtype=bfloat16", *ONE_REQUEST]
    with serving(*keys) as plain, serving(*keys, "speculative_method=ngram") as drafting:
        print_header(["task", "tokens", "tokens/s", "with n-grams", "ratio", "accepted / drafted"])
        for task, prompt in TASKS.items():
            cells, last = compare_answers(plain, drafting, prompt, rounds)
            drafts = "{weft_accepted_tokens_total:.0f} / {weft_drafted_tokens_total:.0f}"
            print_row([task, *cells, drafts.format(**last)])


def report_screening(rounds: int) -> None:
    print_header(["weights", "tokens", "tokens/s", "screened", "ratio"])
    for key in ("weight_dtype=bfloat16", "quantization=int8", "quantization=int4"):
        keys = [key, *ONE_REQUEST]
        with serving(*keys, "screen_lm_head=false") as plain, serving(*keys) as screened:
            cells, _ = compare_answers(plain, screened, TASKS["free text: a story"], rounds)
        print_row([f"`{key}`", *cells])


def seconds_for(server: Server, request: dict[str, Any]) -> float:
    start = time.perf_counter()
    server.complete(request)
    return time.perf_counter() - start


def report_xla(rounds: int) -> None:
    """One short request through XLA's CPU plugin. Each side's first turn compiles."""
    # The plugin converts bfloat16 weights at every step, which would hide the server's own cost.
    keys = ["backend=xla", "hardware=cpu", "weight_dtype=float32"]
    request = {"prompt": PASSAGE[:60], "max_tokens": 12, "temperature": 0, "ignore_eos": True}
    with (
        serving(*keys, "per_device_batch_size=1", "max_target_length=32") as small,
        serving(*keys, "per_device_batch_size=32", "max_target_length=8192") as large,
    ):
        pages = large.metrics()["weft_cache_pages"]
        turns = [
            (seconds_for(small, request), seconds_for(large, request)) for _ in range(1 + rounds)
        ][1:]
    print_header(["sized for it, s", "sized for 32 x 8,192, s", "ratio", "pages of the larger"])
    medians = [f"{statistics.median(side):.3f}" for side in zip(*turns, strict=True)]
    print_row([*medians, f"{statistics.median(b / a for a, b in turns):.2f}x", f"{pages:.0f}"])


PARTS: dict[str, Callable[[int], None]] = {
    "speculation": report_speculation,
    "screening": report_screening,
    "xla": report_xla,
}
