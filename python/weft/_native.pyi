from collections.abc import Callable
from typing import final

version: str

class Error(RuntimeError):
    """A failure whose message says what went wrong, where, and how to mend it."""

@final
class Call:
    def __init__(self, listener: Callable[[str, str], None], /) -> None: ...
    def stop(self) -> None: ...

@final
class Model:
    def answer(self, call: Call, request: str, /) -> str: ...

def cache_directory() -> str: ...
def close_stores() -> None: ...
def release_free_memory() -> None: ...
def load(call: Call, path: str, arguments: list[str], /) -> Model: ...
def train(call: Call, arguments: list[str], /) -> str: ...
def finetune(
    call: Call, arguments: list[str], model: str, data: str, output: str, verbose: bool, /
) -> str: ...
def simulate(call: Call, arguments: list[str], hardware: str, trace: str, /) -> None: ...
def plan(
    call: Call,
    arguments: list[str],
    hardware: str,
    global_batch_tokens: float,
    tokens: float,
    chip_hour_price: float,
    memory_margin_percent: float,
    count: int,
    verify: bool,
    /,
) -> None: ...
