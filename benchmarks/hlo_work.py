"""Counts the FLOPs and collectives that one device executes in an optimized HLO module."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

from hlo_module import COLLECTIVES, Computation, Instruction, UnreadableError

CUDNN_ATTENTION = "__cudnn$fmha"
PLAIN_ATTENTION = re.compile(r"attention\w*/dot$")  # A projection has its weight's name.
# Any other call that is not cuBLAS's or cuDNN's attention might hide a matmul.
CALLS_WITHOUT_MATMULS = re.compile(
    r"AllocateBuffer|CreateBuffer|Pin|Unpin|.*(cub[_$]|[Tt]op[Kk]).*"
)


def matmul_flops(instruction: Instruction) -> int:
    """Is 0 for all but a matmul. Triton's and cuDNN's fusions hold plain dots."""
    opcode, target = instruction.opcode, instruction.target
    if opcode in ("dot", "scaled-dot"):
        contracted = re.findall(r"\d+", instruction.attribute(r"lhs_contracting_dims=\{(.*?)\}"))
    elif re.match(r"__cublas\$(gemm|lt\$matmul)", target):
        numbers = instruction.config["gemm_backend_config"]["dot_dimension_numbers"]
        contracted = numbers.get("lhs_contracting_dimensions", [])
    elif opcode in ("ragged-dot", "convolution") or (
        target
        and not target.startswith(CUDNN_ATTENTION)
        and not CALLS_WITHOUT_MATMULS.fullmatch(target)
    ):
        raise UnreadableError(f"cannot count the FLOPs of {target or opcode} {instruction.op_name}")
    else:
        return 0
    sizes = instruction.operand_array(0).sizes
    return 2 * instruction.results[0].elements * math.prod(sizes[int(i)] for i in contracted)


def cudnn_attention_flops(call: Instruction) -> float:
    """Counts as MaxText does: unmasked pairs, with two matmuls forward and four backward."""
    settings = call.config["cudnn_fmha_backend_config"]
    rows, heads, queries, keys = map(int, settings["intermediate_tensor_shape"]["dimensions"])
    pairs = float(queries * keys)
    if "CAUSAL" in settings["mask_type"]:

        def below_diagonal(offset: int) -> float:
            height = max(queries - offset, 0)
            return (height**2 - max(height - keys, 0) ** 2) / 2

        window = int(settings.get("sliding_window_length", 0))
        pairs = below_diagonal(0) - (below_diagonal(window) if window > 0 else 0)
    matmuls = 4 if "Backward" in call.target else 2
    return 2 * matmuls * rows * heads * pairs * call.operand_array(0).sizes[-1]


@cache
def computes(instruction: Instruction) -> bool:
    return any(
        matmul_flops(inner) or inner.target.startswith(CUDNN_ATTENTION)
        for inner in instruction.walk()
    )


def is_overflow_loop(loop: Instruction) -> bool:
    """Goes by the names of its matmuls, since XLA drops those of loops that it rebuilds."""
    names = [inner.op_name for inner in loop.walk() if matmul_flops(inner)] or [loop.op_name]
    return all("overflow" in name.split("/") for name in names)


def pass_of(instruction: Instruction) -> str:
    name = instruction.op_name.partition("/")[0]
    return name if name in ("forward", "recomputed") else "backward"


def is_in_layer(name: str) -> bool:
    return "layers" in name


@dataclass
class Work:
    # FLOPs by pass.
    matmuls: Counter[str] = field(default_factory=Counter)
    layer_matmuls: Counter[str] = field(default_factory=Counter)  # A part of `matmuls`.
    plain_attention: Counter[str] = field(default_factory=Counter)  # Likewise.
    cudnn_attention: Counter[str] = field(default_factory=Counter)
    # FLOPs of matmuls by name, without recomputation.
    by_name: Counter[str] = field(default_factory=Counter)
    # FLOPs if each overflow loop ran one step.
    overflow: int = 0
    # Bytes of results by opcode, and the part with a matmul or attention between start and done.
    collectives: Counter[str] = field(default_factory=Counter)
    overlapped: Counter[str] = field(default_factory=Counter)
    # Loops of unknown length that hold cuDNN's attention and no matmul. Each counts as one step.
    uncounted_attention_loops: int = 0

    @property
    def executed(self) -> int:
        """Sets aside no more recomputation than the layers' forward pass, whatever names say."""
        aside = min(self.matmuls["recomputed"], self.layer_matmuls["forward"])
        return self.matmuls.total() - aside

    def add(self, computation: Computation, times: int = 1, is_clone: bool = False) -> "Work":
        started: dict[Instruction, bool] = {}
        for instruction in computation.instructions:
            if computes(instruction):
                started = dict.fromkeys(started, True)
            if instruction.opcode.endswith("-start"):
                started[instruction] = False
            elif instruction.opcode.endswith("-done"):
                start = instruction.operands[0][0]
                if started.pop(start, False) and (opcode := collective_in(start)):
                    self.overlapped[opcode] += times * result_bytes(instruction)
            # XLA's own rematerialization keeps the op_name, and marks the instruction's name.
            self._add_one(instruction, times, is_clone or ".remat" in instruction.name)
        return self

    def _add_one(self, instruction: Instruction, times: int, is_clone: bool) -> None:
        name = instruction.op_name
        stage = "recomputed" if is_clone else pass_of(instruction)
        if flops := times * matmul_flops(instruction):
            self.matmuls[stage] += flops
            if is_in_layer(name):
                self.layer_matmuls[stage] += flops
            if PLAIN_ATTENTION.search(name):
                self.plain_attention[stage] += flops
            if stage != "recomputed":
                self.by_name[name.partition("/")[2]] += flops
        elif instruction.target.startswith(CUDNN_ATTENTION):
            self.cudnn_attention[stage] += round(times * cudnn_attention_flops(instruction))
        elif (opcode := instruction.opcode.removesuffix("-done")) in COLLECTIVES:
            self.collectives[opcode] += times * result_bytes(instruction)
        elif instruction.opcode == "while":
            self._add_loop(instruction, times)
        elif instruction.bodies:
            self.add(costliest_body(instruction), times, is_clone)

    def _add_loop(self, loop: Instruction, times: int) -> None:
        if loop.trip_count is not None:
            self.add(loop.bodies[0], times * loop.trip_count)
        elif is_overflow_loop(loop):
            step = Work().add(loop.bodies[0], times)
            self.overflow += step.matmuls.total() + step.overflow
        elif names := sorted({inner.op_name for inner in loop.walk() if matmul_flops(inner)}):
            is_plain = any(PLAIN_ATTENTION.search(name) for name in names)
            raise UnreadableError(
                f"the loop {loop.name} has no known trip count, and is not the experts' overflow: "
                f"it holds {', '.join(names)}"
                + (". Attention took its plain form, not cuDNN's" if is_plain else "")
            )
        else:
            self.uncounted_attention_loops += computes(loop)
            self.add(loop.bodies[0], times)


@cache
def costliest_body(instruction: Instruction) -> Computation:
    """Of a conditional's branches, takes the one with the most FLOPs."""

    def flops(body: Computation) -> int:
        work = Work().add(body)
        return work.matmuls.total() + work.cudnn_attention.total()

    bodies = instruction.bodies
    return bodies[0] if len(bodies) == 1 else max(bodies, key=flops)


def collective_in(start: Instruction) -> str:
    opcodes = (inner.opcode.removesuffix("-start") for inner in start.walk())
    return next((opcode for opcode in opcodes if opcode in COLLECTIVES), "")


def result_bytes(instruction: Instruction) -> int:
    return sum(array.bytes for array in instruction.results)
