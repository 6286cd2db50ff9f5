"""The kinds of request in the soak, each with a check of its answer."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator

Json = dict[str, Any]
Answer = Json | list[Json]  # Whole, or a stream's events.
TEXT, CHAT, RESPONSES = "/v1/completions", "/v1/chat/completions", "/v1/responses"
PROMPTS = 16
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
BAD_SCHEMAS: list[Json] = [
    {"type": "thread"},
    {"type": "string", "pattern": "(["},
    {"type": "integer", "minimum": 2, "maximum": 1},
    {"type": "array", "uniqueItems": True},
    {"$ref": "#/$defs/absent"},
]


@dataclass
class Request:
    route: str
    body: Json | bytes
    # A request without one must be refused.
    is_right: Callable[[Any], bool] | None = None

    def encoded(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()


def greedy(model: str, number: int) -> Json:
    """Half have log-probabilities, whose last bits show what a token might not."""
    story = "The weaver sat at her loom and counted the threads. " * (number % 4) ** 2
    scores = {"logprobs": 0} if number >= PROMPTS // 2 else {}
    fields = {"temperature": 0, "max_tokens": 8 + number, "ignore_eos": True, **scores}
    return {"model": model, "prompt": f"{story}Thread {number} was", **fields}


def conforms(text: str, schema: Json) -> bool:
    try:
        return bool(Draft202012Validator(schema).is_valid(json.loads(text)))
    except json.JSONDecodeError:
        return False


def streamed_choice(events: list[Json]) -> tuple[str, list[Json], str]:
    """Its content, its calls and why it ended."""
    pieces = [event["choices"][0] for event in events]
    calls: dict[int, Json] = {}
    for piece in pieces:
        for part in piece["delta"].get("tool_calls", []):
            call = calls.setdefault(part["index"], {"name": "", "arguments": ""})
            for field, text in part["function"].items():
                call[field] += text
    content = "".join(piece["delta"].get("content") or "" for piece in pieces)
    return content, list(calls.values()), pieces[-1]["finish_reason"]


def chat_choice(answer: Answer) -> tuple[str, list[Json], str]:
    if isinstance(answer, list):
        return streamed_choice(answer)
    [choice] = answer["choices"]
    calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
    return choice["message"]["content"], calls, choice["finish_reason"]


class Requests:
    """Makes the request of a seed. `alone` has each model's `choices` for each greedy prompt."""

    def __init__(self, alone: dict[str, list[Json]], seed: int) -> None:
        self.alone = alone
        self.seed = seed
        self.chance = random.Random(seed)
        self.model = self.chance.choice(list(alone))
        self.number = self.chance.randrange(PROMPTS)

    def greedy(self) -> Request:
        body = greedy(self.model, self.number)
        if salt := self.chance.choice([None, "warp", "weft"]):
            body["cache_salt"] = salt
        return Request(TEXT, body, self._is_as_alone)

    def salted(self) -> Request:
        def is_right(answer: Json) -> bool:
            cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
            return cached == 0 and self._is_as_alone(answer)

        salt = f"{self.seed:0500}"
        return Request(TEXT, greedy(self.model, self.number) | {"cache_salt": salt}, is_right)

    def scored(self) -> Request:
        def is_right(answer: Json) -> bool:
            scores = answer["choices"][0]["logprobs"]["token_logprobs"]
            return bool(len(scores) == answer["usage"]["total_tokens"])

        scoring = {"echo": True, "logprobs": 2, "max_tokens": 1}
        return Request(TEXT, greedy(self.model, self.number) | scoring, is_right)

    def chat(self) -> Request:
        body = self._chat(max_tokens=6, min_tokens=6)
        return Request(CHAT, body, lambda answer: chat_choice(answer)[2] == "length")

    def schema(self) -> Request:
        schema = self._new_schema()

        def is_right(answer: Answer) -> bool:
            content, _, ending = chat_choice(answer)
            return ending == "stop" and conforms(content, schema)

        return Request(CHAT, self._chat_with(schema), is_right)

    def bad_schema(self) -> Request:
        schema = self._new_schema()
        schema["properties"][schema["required"][0]] = self.chance.choice(BAD_SCHEMAS)
        return Request(CHAT, self._chat_with(schema))

    def json_object(self) -> Request:
        def is_right(answer: Answer) -> bool:
            content, _, ending = chat_choice(answer)
            is_cut = ending == "length" and content.lstrip().startswith("{")
            return is_cut or conforms(content, {"type": "object"})

        body = self._chat(max_tokens=16, response_format={"type": "json_object"})
        return Request(CHAT, body, is_right)

    def choice(self) -> Request:
        choices = ["yes", "no", f"row {self.seed}"]
        body = self._chat(structured_outputs={"choice": choices})
        return Request(CHAT, body, lambda answer: chat_choice(answer)[0] in choices)

    def auto_tool(self) -> Request:
        return self._tools("auto", may_call=["dye", "knot"])

    def required_tool(self) -> Request:
        return self._tools("required", may_call=["dye", "knot"])

    def named_tool(self) -> Request:
        return self._tools({"type": "function", "function": {"name": "knot"}}, may_call=["knot"])

    def response(self) -> Request:
        schema = self._new_schema()

        def is_right(answer: Answer) -> bool:
            whole = answer[-1]["response"] if isinstance(answer, list) else answer
            return conforms(whole["output"][-1]["content"][0]["text"], schema)

        form = {"type": "json_schema", "name": "yarn", "schema": schema}
        body = self._chat(text={"format": form})
        body["input"] = body.pop("messages")
        del body["seed"]
        return Request(RESPONSES, body, is_right)

    def tokenize(self) -> Request:
        body = {"model": self.model, "prompt": greedy(self.model, self.number)["prompt"]}
        count = self.alone[self.model][self.number]["usage"]["prompt_tokens"]
        return Request("/tokenize", body, lambda answer: len(answer["tokens"]) == count)

    def bad_body(self) -> Request:
        route = self.chance.choice([TEXT, CHAT, RESPONSES])
        return Request(route, self.chance.choice(BAD_BODIES))

    def _is_as_alone(self, answer: Json) -> bool:
        return bool(answer["choices"] == self.alone[self.model][self.number]["choices"])

    def _chat(self, **fields: object) -> Json:
        messages = [{"role": "user", "content": f"Name {self.number} colours."}]
        usual = {"model": self.model, "seed": self.seed, "stream": self.chance.random() < 0.5}
        return {"messages": messages, **usual, **fields}

    def _chat_with(self, schema: Json) -> Json:
        form = {"type": "json_schema", "json_schema": {"name": "yarn", "schema": schema}}
        return self._chat(response_format=form)

    def _new_schema(self) -> Json:
        """No other seed has it, so any cache turns over. Its instances are short, and so end."""
        values = [
            {"type": "boolean"},
            {"type": "integer", "minimum": -self.number, "maximum": self.seed},
            {"type": "string", "pattern": "^[a-f]{2,4}$"},
            {"enum": ["silk", "wool", None]},
            {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 2},
        ]
        name = f"n{self.seed}"
        properties = dict(zip([name, "note"], self.chance.sample(values, 2), strict=True))
        closed = {"required": [name], "additionalProperties": False}
        return {"type": "object", "properties": properties, **closed}

    def _tools(self, choice: str | Json, may_call: list[str]) -> Request:
        schemas = {"dye": self._new_schema(), "knot": {"type": "object", "maxProperties": 0}}
        if "dye" not in may_call:
            schemas = {"dye": schemas["knot"], "knot": schemas["dye"]}

        def is_right(answer: Answer) -> bool:
            _, calls, ending = chat_choice(answer)
            if choice == "auto":
                return bool(calls) == (ending == "tool_calls")
            return len(calls) == 1 and all(
                call["name"] in may_call and conforms(call["arguments"], schemas[call["name"]])
                for call in calls
            )

        functions = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
        tools = [{"type": "function", "function": function} for function in functions]
        limit = {"max_tokens": 16} if choice == "auto" else {}
        body = self._chat(tools=tools, tool_choice=choice, parallel_tool_calls=False, **limit)
        return Request(CHAT, body, is_right)


KINDS: list[Callable[[Requests], Request]] = [
    *3 * [Requests.greedy],
    *2 * [Requests.schema],
    Requests.salted,
    Requests.scored,
    Requests.chat,
    Requests.bad_schema,
    Requests.json_object,
    Requests.choice,
    Requests.auto_tool,
    Requests.required_tool,
    Requests.named_tool,
    Requests.response,
    Requests.tokenize,
    Requests.bad_body,
]
