"""Python's values as the command line's arguments."""

import json
import os
from collections.abc import Mapping
from typing import Any

Path = str | os.PathLike[str]


def path_text(path: Path | None) -> str:
    return "" if path is None else os.fspath(path)


def plain(value: Any) -> object:
    """What JSON has for a path, or for a scalar or an array of NumPy's or PyTorch's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not text, a number, a list or a dict")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=plain)


def arguments(keys: Mapping[str, object], config: Path | None = None) -> list[str]:
    """None leaves a key at its default, and lora={"lora_rank": 8} sets lora.lora_rank."""
    words = [] if config is None else [os.fspath(config)]
    for name, value in keys.items():
        if isinstance(value, str | os.PathLike):
            words.append(f"{name}={os.fspath(value)}")
        elif isinstance(value, Mapping) and "." not in name:
            words += arguments({f"{name}.{inner}": one for inner, one in value.items()})
        elif value is not None:
            try:
                words.append(f"{name}={to_json(value)}")
            except (TypeError, ValueError) as error:
                raise type(error)(f"{name}: {error}") from None
    return words
