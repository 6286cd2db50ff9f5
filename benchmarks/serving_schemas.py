"""Measures what a JSON schema costs, against free answers of as many tokens on the same server."""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from measurements import print_header, print_row
from weft_server import Server, serving

TOKENS = 128
PERSON = {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["weaver", "dyer", "spinner"]},
    "born": {"type": "string", "format": "date"},
    "skills": {"type": "array", "items": {"type": "string"}, "maxItems": 3},
    "story": {"type": "string"},
}
# So many people that no answer ends before its limit.
SCHEMA = {
    "type": "array",
    "minItems": 50,
    "items": {
        "type": "object",
        "properties": PERSON,
        "required": list(PERSON),
        "additionalProperties": False,
    },
}
FORMAT = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
}


def speed(server: Server, requests: int, fields: dict[str, Any]) -> float:
    """Tokens a second by the clock, so that each request's compiling counts."""

    def ask(seed: int) -> None:
        prompt = f"List the {50 + seed} people of a mill as JSON: {', '.join(PERSON)}."
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": TOKENS}
        body |= {"seed": seed, "ignore_eos": True} | fields
        status, reply = server.post("/v1/chat/completions", json.dumps(body).encode())
        if status != 200 or json.loads(reply)["usage"]["completion_tokens"] != TOKENS:
            sys.exit(f"the server answered {status}: {reply.decode()}")

    start = time.perf_counter()
    with ThreadPoolExecutor(requests) as pool:
        list(pool.map(ask, range(requests)))
    return requests * TOKENS / (time.perf_counter() - start)


def report_schemas(rounds: int) -> None:
    print_header(["weights", "requests", "temperature", "tokens/s", "with a schema", "ratio"])
    for weights, keys in (("bfloat16", []), ("int4", ["quantization=int4"])):
        with serving(*keys, "per_device_batch_size=16", "max_target_length=512") as server:
            for requests, temperature in ((1, 0), (1, 1), (16, 0), (16, 1)):
                free = {"temperature": temperature}
                # The first turn only warms it up. One request is brief, so it takes more turns.
                turns = [
                    (speed(server, requests, free), speed(server, requests, free | FORMAT))
                    for _ in range(1 + rounds * (3 if requests == 1 else 1))
                ][1:]
                medians = [f"{statistics.median(side):.0f}" for side in zip(*turns, strict=True)]
                ratio = statistics.median(b / a for a, b in turns)
                print_row([weights, str(requests), str(temperature), *medians, f"{ratio:.2f}x"])
