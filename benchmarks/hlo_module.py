"""Parses the text of an HLO module, as XLA dumps it."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

HEADER = re.compile(r"(ENTRY )?%([\w.\-]+) .*\{")
INSTRUCTION = re.compile(r"\s+(ROOT )?%([\w.\-]+) = (.*?) ([a-z][\w\-]*)\(([^)]*)\)(.*)")
ARRAY = re.compile(r"([a-z]\w*)\[([\d,]*)\]")
# `%x#2` is short for an element of a tuple.
OPERAND = re.compile(r"%([\w.\-]+)((?:#\d+)*)")
COLLECTIVES = {
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-permute",
    "ragged-all-to-all",
    "reduce-scatter",
}


class UnreadableError(Exception):
    """The module holds something that the reader would otherwise miscount."""


@dataclass(frozen=True)
class Array:
    element: str
    sizes: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.element)
        return self.elements * (int(bits[0]) if bits else 8) // 8


@dataclass(eq=False)
class Instruction:
    name: str
    type: str
    opcode: str
    arguments: str
    attributes: str
    operands: list[tuple["Instruction", tuple[int, ...]]]
    # The body of a fusion, call, loop or asynchronous operation, or a conditional's branches.
    bodies: list["Computation"] = field(default_factory=list)

    @cached_property
    def results(self) -> list[Array]:
        return [
            Array(element, tuple(int(size) for size in sizes.split(",") if size))
            for element, sizes in ARRAY.findall(self.type)
        ]

    @cached_property
    def op_name(self) -> str:
        """Weft's name for it: the pass, the layer and the operation, joined by slashes."""
        return self.attribute(r'op_name="([^"]*)"')

    @cached_property
    def target(self) -> str:
        return self.attribute(r'custom_call_target="([^"]*)"')

    @cached_property
    def config(self) -> dict[str, Any]:
        _, found, text = self.attributes.partition("backend_config={")
        return dict(json.JSONDecoder().raw_decode("{" + text)[0]) if found else {}

    @property
    def trip_count(self) -> int | None:
        known = self.config.get("known_trip_count")
        return None if known is None else int(known.get("n", 0))

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    def operand_array(self, index: int) -> Array:
        source, path = self.operands[index]
        if len(path) > 1 or (path and source.type.startswith("((")):
            raise UnreadableError(f"{self.name} reads an array in a nested tuple")
        return source.results[path[0] if path else 0]

    def walk(self) -> Iterator["Instruction"]:
        """Gives itself and all that it holds."""
        yield self
        for body in self.bodies:
            for instruction in body.instructions:
                yield from instruction.walk()


@dataclass(eq=False)
class Computation:
    instructions: list[Instruction]  # In the order in which they run.
    root: Instruction


def parse_module(text: str) -> Computation:
    """Gives the entry computation. XLA prints each computation before those that call it."""
    if "is_scheduled=true" not in text.partition("\n")[0]:
        raise UnreadableError("this is not a scheduled HLO module")
    computations: dict[str, Computation] = {}
    defined: dict[str, Instruction] = {}
    header, root = None, ""
    for line in text.splitlines():
        if header is None:
            header = HEADER.fullmatch(line)
            defined = {}
        elif line.startswith("}"):
            computations[header[2]] = Computation(list(defined.values()), defined[root])
            if header[1]:
                return computations[header[2]]
            header = None
        elif parts := INSTRUCTION.fullmatch(line):
            is_root, name, type_text, opcode, arguments, attributes = parts.groups()
            operands = [
                (defined[operand], tuple(int(index) for index in path.split("#")[1:]))
                for operand, path in OPERAND.findall(arguments)
            ]
            defined[name] = Instruction(name, type_text, opcode, arguments, attributes, operands)
            defined[name].bodies = [computations[body] for body in called_by(opcode, attributes)]
            if is_root:
                root = name
        elif line.strip():
            raise UnreadableError(f"cannot parse {line[:200]}")
    raise UnreadableError("the module has no entry computation")


def called_by(opcode: str, attributes: str) -> list[str]:
    keys = {
        "fusion": "calls",
        "async-start": "calls",
        "call": "to_apply",
        "while": "body",
        "conditional": "true_computation|false_computation|branch_computations",
    }
    if opcode not in keys:
        return []
    lists = re.findall(rf", (?:{keys[opcode]})=(\{{[^}}]*\}}|%[\w.\-]+)", attributes)
    return [name for names in lists for name, _ in OPERAND.findall(names)]
