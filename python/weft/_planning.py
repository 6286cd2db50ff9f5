"""Estimates of a run, with no accelerator."""

import json
from collections.abc import Callable
from typing import Any

from . import _native
from ._call import run
from ._keys import Path, arguments, path_text


def printed_json(work: Callable[[_native.Call], None]) -> Any:
    results: list[str] = []
    run(work, on_result=results.append)
    return json.loads(results[-1])


def simulate(
    config: Path | None = None,
    *,
    hardware_file: Path | None = None,
    trace: Path | None = None,
    **keys: object,
) -> dict[str, Any]:
    """Estimates a run's step time and memory, and returns what `weft simulate --json` prints."""
    given = arguments(keys, config), path_text(hardware_file), path_text(trace)
    estimate: dict[str, Any] = printed_json(lambda call: _native.simulate(call, *given))
    return estimate


def plan(
    config: Path | None = None,
    *,
    global_batch_tokens: float | None = None,
    tokens: float | None = None,
    chip_hour_price: float | None = None,
    memory_margin: float = 10,
    count: int = 5,
    verify: bool = False,
    hardware_file: Path | None = None,
    **keys: object,
) -> list[dict[str, Any]]:
    """Searches for the best layouts, and returns what `weft plan --json` prints, best first."""
    amounts = {
        "global_batch_tokens": global_batch_tokens,
        "tokens": tokens,
        "chip_hour_price": chip_hour_price,
        "count": count,
    }
    for name, amount in amounts.items():
        if amount is not None and not 0 < amount < 1e18:
            raise ValueError(f"{name}={amount}: give a positive number")
    if chip_hour_price is not None and tokens is None:
        raise ValueError("chip_hour_price needs tokens")
    if memory_margin != 0 and not 1 <= memory_margin <= 90:
        raise ValueError(f"memory_margin={memory_margin}: give a percentage from 1 to 90, or 0")
    given = arguments(keys, config), path_text(hardware_file)
    sizes = global_batch_tokens or 0, tokens or 0, chip_hour_price or 0
    layouts: list[dict[str, Any]] = printed_json(
        lambda call: _native.plan(call, *given, *sizes, memory_margin, count, verify)
    )
    return layouts
