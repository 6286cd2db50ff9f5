"""A loaded model."""

from __future__ import annotations

import json
import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, overload

from . import _native
from ._call import run
from ._keys import Path, arguments, to_json

if TYPE_CHECKING:
    from typing_extensions import Unpack

Messages = Sequence[Mapping[str, Any]]


class Options(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop: str | Sequence[str] | None


def request_options(
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: str | Sequence[str] | None = None,
    **unknown: object,
) -> dict[str, object]:
    for name in unknown:
        raise TypeError(f"{name} is not one of {', '.join(Options.__annotations__)}")
    options: dict[str, object] = {}
    for name, count, least in ("max_tokens", max_tokens, 1), ("top_k", top_k, 0), ("seed", seed, 0):
        if count is not None:
            if not least <= operator.index(count) < 2**63:
                raise ValueError(f"{name}={count}: give a whole number, from {least} up")
            options[name] = operator.index(count)
    if temperature is not None:
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature={temperature}: give a number, from 0 up")
        options["temperature"] = float(temperature)
    if top_p is not None:
        if not 0 < top_p <= 1:
            raise ValueError(f"top_p={top_p}: give a number above 0, and at most 1")
        options["top_p"] = float(top_p)
    if stop is not None:
        options["stop"] = stops = [stop] if isinstance(stop, str) else list(stop)
        if not all(isinstance(one, str) and one for one in stops):
            raise ValueError(f"stop={stop!r}: give texts that are not empty")
    return options


class Model:
    """A run, a folder or a model on the Hub, which stays in memory until it is closed."""

    def __init__(self, path: Path, **keys: object) -> None:
        self.path = os.fspath(path)
        words = arguments(keys)
        self._loaded: _native.Model | None = run(lambda call: _native.load(call, self.path, words))

    @overload
    def generate(self, prompts: str, **options: Unpack[Options]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Iterable[str], **options: Unpack[Options]) -> list[str]: ...
    def generate(self, prompts: Iterable[str], **options: Unpack[Options]) -> str | list[str]:
        """Gives what `weft decode` would for a prompt, or a list of that for several, in batches.

        The options are max_tokens, temperature, top_k, top_p, seed and stop.
        """
        given = [prompts] if isinstance(prompts, str) else list(prompts)
        if isinstance(prompts, Mapping) or not all(isinstance(prompt, str) for prompt in given):
            raise TypeError("generate() takes a text or a list of texts; give messages to chat()")
        answers = self._answer(given, False, request_options(**options))
        return answers[0] if isinstance(prompts, str) else answers

    @overload
    def chat(self, messages: str | Messages, **options: Unpack[Options]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def chat(self, messages: Iterable[str | Messages], **options: Unpack[Options]) -> list[str]: ...
    def chat(self, messages: Iterable[Any], **options: Unpack[Options]) -> str | list[str]:
        """Answers a question or a list of messages under the chat template, or a list of either.

        It keeps no history. The options are those of generate().
        """
        if isinstance(messages, Mapping):
            raise TypeError("chat() takes a list of messages; put this one in a list")
        given = messages if isinstance(messages, str) else list(messages)
        is_one = isinstance(given, str) or any(isinstance(one, Mapping) for one in given)
        answers = self._answer([given] if is_one else list(given), True, request_options(**options))
        return answers[0] if is_one else answers

    def close(self) -> None:
        """Frees the model's memory."""
        self._loaded = None
        _native.release_free_memory()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"weft.Model({self.path!r})"

    def _answer(self, prompts: list[Any], is_chat: bool, options: dict[str, object]) -> list[str]:
        if (loaded := self._loaded) is None:
            raise ValueError("the model is closed")
        request = to_json({"prompts": prompts, "is_chat": is_chat, **options})
        answers: list[str] = json.loads(run(lambda call: loaded.answer(call, request)))
        return answers
