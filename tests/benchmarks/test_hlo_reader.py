"""Gives the reader of benchmarks/gpu-compile small modules whose figures are worked out here."""

import unittest

from hlo_gathers import trace_gathers
from hlo_module import UnreadableError, parse_module
from hlo_work import Work

X, SHARD, WHOLE, STACK = "bf16[4,8]{1,0}", "bf16[1,8]{1,0}", "bf16[8,8]{1,0}", "bf16[4,8]{1,0}"
MATMUL = 2 * 4 * 8 * 8
STATE = f"({X}, {STACK}, {WHOLE})"
GATHER = f"""
%gather (shard: {SHARD}) -> {WHOLE} {{
  %shard = {SHARD} parameter(0)
  ROOT %whole = {WHOLE} all-gather(%shard), dimensions={{0}}
}}"""


def named(name):
    return f'metadata={{op_name="{name}"}}'


def dot(result, x, weight, name="forward/layers_*/mlp/dot"):
    return f"%{result} = {X} dot(%{x}, %{weight}), lhs_contracting_dims={{1}}, {named(name)}"


def start(name, source):
    return [
        f"%{name}.shard = {SHARD} slice(%{source}), slice={{[0:1], [0:8]}}",
        f"%{name}.start = (({SHARD}), {WHOLE}) async-start(%{name}.shard), calls=%gather",
    ]


def done(name):
    return f"%{name} = {WHOLE} async-done(%{name}.start)"


def computation(name, lines):
    *others, last = lines
    return "\n  ".join([f"{name} () -> () {{", *others, f"ROOT {last}"]) + "\n}"


def body(name, lines, weight="state#2"):
    result = f"%next = {STATE} tuple(%y, %state#1, %{weight})"
    return computation(f"%{name}", [f"%state = {STATE} parameter(0)", *lines, result])


def loop(name, state, steps):
    known = f', backend_config={{"known_trip_count":{{"n":"{steps}"}}}}' if steps else ""
    return f"%{name}.end = {STATE} while(%{state}), condition=%unread, body=%{name}{known}"


def module(lines, *bodies):
    first = [
        f"%x = {X} parameter(0), {named('batch/inputs')}",
        f"%stack = {STACK} parameter(1), {named('params/decoder.layers_*.kernel')}",
        *start("w", "stack"),
        done("w"),
        f"%initial = {STATE} tuple(%x, %stack, %w)",
    ]
    entry = computation("ENTRY %main", first + lines)
    return parse_module("\n".join(["HloModule m, is_scheduled=true", GATHER, *bodies, entry]))


def verdicts(entry, layers):
    gathers = trace_gathers(entry, Work().add(entry), layers, microbatches=1)
    return [(gather.is_ahead, gather.distance) for gather in gathers if gather.is_checked]


class Flops(unittest.TestCase):
    def test_nested_loops_multiply(self):
        inner = body("inner", [dot("y", "state#0", "state#2")])
        outer = body("outer", [loop("inner", "state", 3), dot("y", "inner.end#0", "state#2")])
        work = Work().add(module([loop("outer", "initial", 5)], inner, outer))
        self.assertEqual(work.executed, 5 * (3 + 1) * MATMUL)

    def test_cublas_calls_count(self):
        for target in ("__cublas$gemm", "__cublas$lt$matmul", "__cublas$lt$matmul$f8"):
            call = (
                f"%y = (bf16[8,8]{{1,0}}, s8[4096]{{0}}) custom-call(%x, /*index=1*/%x), "
                f'custom_call_target="{target}", backend_config={{"gemm_backend_config":'
                '{"dot_dimension_numbers":{"lhs_contracting_dimensions":["0"]}}}'
            )
            self.assertEqual(Work().add(module([call])).executed, MATMUL)

    def test_an_unknown_call_is_refused(self):
        entry = module([f'%y = {X} custom-call(%x), custom_call_target="grouped"'])
        self.assertRaisesRegex(UnreadableError, "grouped", Work().add, entry)

    def test_recomputation_is_set_aside_only_once(self):
        again = [dot(f"r{i}", "x", "w", "recomputed/layers_*/mlp/dot") for i in range(3)]
        self.assertEqual(Work().add(module([dot("y", "x", "w"), again[0]])).executed, MATMUL)
        self.assertEqual(Work().add(module([dot("y", "x", "w"), *again])).executed, 3 * MATMUL)

    def test_only_overflow_loops_may_have_no_trip_count(self):
        def work(name):
            rounds = body("rounds", [dot("y", "state#0", "state#2", name)])
            return Work().add(module([loop("rounds", "initial", None)], rounds))

        overflow = work("forward/layers_*/moe_block/overflow/dot")
        self.assertEqual((overflow.executed, overflow.overflow), (0, MATMUL))
        with self.assertRaisesRegex(UnreadableError, "moe_block/dot"):
            work("forward/layers_*/moe_block/dot")


class Gathers(unittest.TestCase):
    def test_one_that_its_own_layer_waits_for_is_late(self):
        layer = body("layer", [*start("v", "state#1"), done("v"), dot("y", "state#0", "v")])
        entry = module([loop("layer", "initial", 4)], layer)
        self.assertEqual(verdicts(entry, 4), [(False, 0)] * 3)
        self.assertEqual(Work().add(entry).overlapped.total(), 0)

    def test_one_for_the_next_iteration_is_ahead(self):
        lines = [*start("v", "state#1"), dot("y", "state#0", "state#2"), done("v")]
        entry = module([loop("layer", "initial", 4)], body("layer", lines, "v"))
        self.assertEqual(verdicts(entry, 4), [(True, 1)] * 3)
        work = Work().add(entry)
        self.assertEqual((work.overlapped.total(), work.collectives.total()), (4 * 128, 5 * 128))

    def test_in_unrolled_code_it_must_start_under_an_earlier_layer(self):
        first = [dot(f"a{i}", "x", "w") for i in range(4)]
        second = [done("v"), *(dot(f"b{i}", "a3", "v") for i in range(4))]
        for at, verdict in ((1, (True, 0.75)), (3, (True, 0.25)), (4, (False, 0))):
            entry = module([*first[:at], *start("v", "stack"), *first[at:], *second])
            self.assertEqual(verdicts(entry, 2), [verdict])

    def test_one_that_starts_with_its_own_layer_is_late(self):
        before = [dot(f"a{i}", "x", "w") for i in range(6)]
        after = [done("v"), dot("b0", "a5", "v"), dot("b1", "b0", "v")]
        entry = module([*before[:4], *start("v", "stack"), *before[4:], *after])
        self.assertEqual(verdicts(entry, 2), [(False, 0.5)])

    def test_one_of_activations_is_not_followed(self):
        lines = [dot("y", "x", "w"), *start("v", "y"), done("v"), dot("z", "y", "v")]
        self.assertEqual(verdicts(module(lines), 2), [])
