"""Steps through a scheduled HLO module, and follows each all-gather of weights to its first use."""

import math
from dataclasses import dataclass
from functools import cache

from hlo_module import COLLECTIVES, Computation, Instruction
from hlo_work import Work, costliest_body, is_in_layer, is_overflow_loop, matmul_flops, pass_of

MOST_OF_A_LAYER = 0.75
PASSES_ON = {"add-dependency", "bitcast", "copy", "opt-barrier"}


@dataclass(eq=False)
class Gather:
    """One execution of an all-gather, for one of its operands."""

    weights: frozenset[str]
    op_name: str
    bytes: int
    start: float
    layers_done: float  # At its start.
    iterations: tuple[object, ...]  # Of the loops around it.
    # The rest is filled in at its first use.
    distance: float | None = None  # In layers' worth of matmul FLOPs.
    crosses_iterations: bool = False
    starts_in_earlier_layer: bool = False  # Before one of that layer's matmuls.
    is_of_first_layer: bool = False  # Of a pass, so no layer runs before it.

    @property
    def is_checked(self) -> bool:
        is_of_layer = any(is_in_layer(name) for name in self.weights)
        return is_of_layer and self.distance is not None and not self.is_of_first_layer

    @property
    def is_ahead(self) -> bool:
        is_far = (self.distance or 0) >= MOST_OF_A_LAYER
        return self.crosses_iterations or self.starts_in_earlier_layer or is_far


@dataclass(frozen=True)
class Origin:
    """What an array was computed from. One that depends on the batch is no longer a weight."""

    is_data: bool = False
    weights: frozenset[str] = frozenset()
    gathers: frozenset[Gather] = frozenset()


Value = Origin | tuple["Value", ...]
DATA = Origin(is_data=True)


def element(value: Value, path: tuple[int, ...]) -> Value:
    for index in path:
        if isinstance(value, tuple):
            value = value[index]
    return value


def merged(value: Value) -> Origin:
    if isinstance(value, Origin):
        return value
    parts = [merged(part) for part in value]
    return Origin(
        any(part.is_data for part in parts),
        frozenset().union(*(part.weights for part in parts)),
        frozenset().union(*(part.gathers for part in parts)),
    )


@cache
def holds_gather(loop: Instruction) -> bool:
    return any(inner.opcode.startswith("all-gather") for inner in loop.walk())


class Tracer:
    def __init__(self, work: Work, layers: int, microbatches: int) -> None:
        flops = work.layer_matmuls
        self.forward_layer = flops["forward"] / (layers * microbatches)
        self.backward_layer = (flops.total() - flops["forward"]) / (layers * microbatches)
        self.layers = layers
        self.layers_done = 0.0  # In both passes.
        self.outside_layers = 0.0  # Other matmuls, such as the loss's, in the same unit.
        self.iterations: tuple[object, ...] = ()
        self.gathers: list[Gather] = []
        self.first_uses: dict[tuple[float, frozenset[str]], float] = {}  # By pass and weights.

    def run(self, computation: Computation, arguments: tuple[Value, ...]) -> Value:
        values: dict[Instruction, Value] = {}
        for instruction in computation.instructions:
            if instruction.opcode == "parameter":
                values[instruction] = arguments[int(instruction.arguments)]
            else:
                operands = tuple(element(values[at], path) for at, path in instruction.operands)
                values[instruction] = self._execute(instruction, operands)
        return values[computation.root]

    def _execute(self, instruction: Instruction, operands: tuple[Value, ...]) -> Value:
        opcode = instruction.opcode.removesuffix("-start")
        if opcode == "tuple":
            return operands
        if opcode == "get-tuple-element":
            return element(operands[0], (int(instruction.attribute(r"index=(\d+)")),))
        if opcode in PASSES_ON or opcode.endswith("-done"):
            return operands[0]
        if opcode == "while":
            return self._loop(instruction, operands[0])
        if opcode == "conditional":
            branch = costliest_body(instruction)
            return self.run(branch, (operands[1 + instruction.bodies.index(branch)],))
        if instruction.bodies:
            return self.run(instruction.bodies[0], operands)
        if opcode == "all-gather":
            operands = tuple(
                self._gather(instruction, i, merged(x)) for i, x in enumerate(operands)
            )
        if opcode in COLLECTIVES - {"ragged-all-to-all"}:  # XLA combines unrelated ones.
            return operands if len(operands) > 1 else operands[0]
        origin = merged(operands)
        flops = matmul_flops(instruction)
        if not flops and not origin.is_data:
            return origin
        for gather in origin.gathers:
            self._use(gather)
        if flops and is_in_layer(instruction.op_name):
            is_forward = pass_of(instruction) == "forward"
            self.layers_done += flops / (self.forward_layer if is_forward else self.backward_layer)
        elif flops:
            self.outside_layers += flops / self.backward_layer
        return DATA

    def _loop(self, loop: Instruction, state: Value) -> Value:
        steps = loop.trip_count
        if steps is None:
            steps = 0 if is_overflow_loop(loop) else 1
        # Without a gather, the other steps only move the clocks.
        traced = steps if holds_gather(loop) else min(steps, 1)
        outer, layers_done, outside_layers = self.iterations, self.layers_done, self.outside_layers
        for _ in range(traced):
            self.iterations = (*outer, object())
            state = self.run(loop.bodies[0], (state,))
        self.iterations = outer
        self.layers_done += (steps - traced) * (self.layers_done - layers_done)
        self.outside_layers += (steps - traced) * (self.outside_layers - outside_layers)
        return state

    def _gather(self, instruction: Instruction, index: int, origin: Origin) -> Origin:
        if origin.is_data or not origin.weights:
            return origin
        # The results of an all-gather-start follow its operands.
        size = instruction.results[index - len(instruction.operands)].bytes
        now = self.layers_done + self.outside_layers
        name = instruction.op_name
        gather = Gather(origin.weights, name, size, now, self.layers_done, self.iterations)
        self.gathers.append(gather)
        return Origin(False, origin.weights, origin.gathers | {gather})

    def _use(self, gather: Gather) -> None:
        if gather.distance is not None:
            return
        gather.distance = self.layers_done + self.outside_layers - gather.start
        gather.crosses_iterations = self.iterations[: len(gather.iterations)] != gather.iterations
        rounding = 1e-6
        layer = math.floor(self.layers_done + rounding)
        gather.starts_in_earlier_layer = gather.layers_done + rounding < layer
        passes, position = divmod(self.layers_done + rounding, self.layers)
        # XLA may put off some of a layer's matmuls, so the position alone would excuse two layers.
        first_use = self.first_uses.setdefault((passes, gather.weights), position)
        gather.is_of_first_layer = position == first_use and position < 1


def trace_gathers(entry: Computation, work: Work, layers: int, microbatches: int) -> list[Gather]:
    """A weight is used by a matmul, or sooner if something else combines it with the batch."""
    parameters = {
        int(i.arguments): i.op_name for i in entry.instructions if i.opcode == "parameter"
    }
    arguments = tuple(
        Origin(weights=frozenset({name})) if name.startswith("params/") else DATA
        for _, name in sorted(parameters.items())
    )
    tracer = Tracer(work, layers, microbatches)
    tracer.run(entry, arguments)
    return tracer.gathers
