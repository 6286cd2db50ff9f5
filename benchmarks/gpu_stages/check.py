"""Is Weft right on the card? Small jobs, side by side, each against MaxText or the CPU back end."""

import dataclasses
import fnmatch
import json
import math
import os
import re
from collections.abc import Iterator
from functools import partial

from gpu_stages.attempt import Attempt, require
from gpu_stages.machine import SMALL_CHECKPOINT, WEFT, Machine, topology_of_card
from gpu_stages.runner import Job, Stage
from gpu_stages.training import (
    DUMP_KEYS,
    Data,
    Run,
    documents,
    profile_keys,
    require_file,
    synthetic,
    train,
)
from measurements import BUILD, HERE, REFERENCE
from shapes import Shape

STEPS = 6
JOB_SECONDS = 240
# With nine others beside it, and room for their CUDA contexts.
MEMORY_SHARE = 0.05
MOST_WORKERS = 10
EXACT = "dtype=float32 matmul_precision=highest"
PACKED = documents(4, is_even=False)
SKEWED = documents(4, is_even=False, repetition=0.9)


@dataclasses.dataclass(frozen=True)
class Tolerance:
    loss: float
    gradient_norm: float


# Several times what XLA's CPU plugin needs. A run that ignores its window or sinks is 5e-3 off.
FLOAT32 = Tolerance(1e-4, 1e-3)
BFLOAT16 = Tolerance(2e-3, 1e-2)
FP8 = Tolerance(5e-3, 5e-2)


@dataclasses.dataclass(frozen=True)
class Form:
    """A run whose steps on the card must be those of the CPU back end in float32."""

    name: str
    keys: str = ""
    card_keys: str = ""  # Those that must change no result, and that the reference does without.
    data: Data = synthetic
    has_experts: bool = False
    tolerance: Tolerance = BFLOAT16
    card_hlo: str = "__cudnn$fmha"  # What shows that the card did not take a slower form.


def attention_forms(length: int) -> Iterator[Form]:
    window = f"sliding_window_size={length // 8}"
    patterns = {
        "causal": "",
        "window": f"attention_type=local_sliding {window}",
        "soft-cap": f"decoder_block=gemma2 attn_logits_soft_cap=1 {window}",
        "sinks": "attention_sink=true",
        "chunks": f"attention_type=chunk chunk_attn_window_size={length // 8}",
    }
    for name, keys in patterns.items():
        yield Form(f"attention/{name}", keys)
        yield Form(f"attention/{name}-packed", keys, data=PACKED)


def other_forms() -> Iterator[Form]:
    experts = partial(Form, has_experts=True, data=PACKED)
    exact = partial(experts, tolerance=FLOAT32, card_hlo="")
    yield experts("experts/bfloat16")
    yield exact("experts/float32", card_keys=EXACT)
    yield exact("experts/skewed", card_keys=EXACT, data=SKEWED)
    yield exact("experts/small-buffer", card_keys=f"{EXACT} ragged_buffer_factor=1", data=SKEWED)
    yield Form("layers/unrolled", card_keys="scan_layers=false remat_policy=full")
    yield Form("layers/scanned", card_keys="scan_layers=true remat_policy=full")
    yield Form("fp8/dense", "quantization=fp8", tolerance=FP8, card_hlo="f8e4m3")
    yield experts("fp8/experts", "quantization=fp8", tolerance=FP8, card_hlo="f8e4m3")
    in_host_memory = partial(Form, card_hlo="S(5)")
    yield in_host_memory("offload/parameters", card_keys="parameter_memory_host_offload=true")
    yield in_host_memory("offload/optimizer", card_keys="optimizer_memory_host_offload=true")
    yield in_host_memory("offload/activations", card_keys="remat_policy=minimal_offloaded")


def shape_of(machine: Machine, has_experts: bool = False) -> Shape:
    if machine.is_rehearsal:
        return machine.shape("moe" if has_experts else "1b")
    dense = Shape(256, 2, 4, 2, 64, 512, 512, 4, 512)
    return dataclasses.replace(dense, experts=8, experts_per_token=2) if has_experts else dense


def run_keys(shape: Shape) -> list[str]:
    schedule = [f"steps={STEPS}", f"learning_rate_schedule_steps={STEPS}", "learning_rate=1e-3"]
    return [*shape.weft_arguments(), *schedule]


def card_keys(machine: Machine) -> list[str]:
    return [*machine.backend_keys, "dtype=bfloat16", "jax_cache_dir=programs"]


def require_close(attempt: Attempt, run: Run, reference: Run, tolerance: Tolerance) -> None:
    require(len(run.steps) == len(reference.steps) == STEPS, "a run lacks some of its steps")
    complaints = []
    for metric, limit in (("loss", tolerance.loss), ("raw_grad_norm", tolerance.gradient_norm)):
        pairs = zip(*(one.series(f"learning/{metric}") for one in (run, reference)), strict=True)
        errors = [abs(value / wanted - 1) for value, wanted in pairs]
        require(all(map(math.isfinite, errors)), f"{metric} is not finite")
        attempt.facts[f"{metric}_error"] = float(f"{max(errors):.2g}")
        if max(errors) > limit:
            complaints.append(f"{metric} is not within {limit} of the reference's")
    require(not complaints, ", and ".join(complaints))


def check_form(machine: Machine, form: Form, attempt: Attempt) -> None:
    shape = shape_of(machine, form.has_experts)
    keys = [*run_keys(shape), *form.data(attempt, shape), *form.keys.split()]
    reference = train(attempt, "cpu", [*keys, "backend=cpu"])
    run = train(attempt, "card", [*keys, *card_keys(machine), *DUMP_KEYS, *form.card_keys.split()])
    require_close(attempt, run, reference, form.tolerance)
    if form.data is SKEWED:
        imbalance, most = run.series("learning/moe_imbalance")[0], shape.experts / 2
        require(imbalance > 0.8 * most, f"the routing is not skewed: {imbalance} of {most}")
    # The last, since remat_policy=auto may have compiled several.
    hlo = max(attempt.folder.rglob("*after_optimizations.txt")).read_text()
    require(machine.is_rehearsal or form.card_hlo in hlo, f"its HLO has no {form.card_hlo}")


def check_resuming(machine: Machine, attempt: Attempt) -> None:
    shape = shape_of(machine)
    keys = [*run_keys(shape), *PACKED(attempt, shape), *card_keys(machine)]
    keys.append("enable_checkpointing=true")
    whole = train(attempt, "whole", keys)
    train(attempt, "resumed", [*keys, "steps=3"])
    resumed = train(attempt, "resumed", keys)
    for line in ("resuming at step 3", "loaded a compiled program"):
        require(line in resumed.output.text, f"the log lacks '{line}'")
    # The same program, but a card does not add in a fixed order.
    require_close(attempt, resumed, whole, BFLOAT16)


def check_compiling_ahead(machine: Machine, attempt: Attempt) -> None:
    keys = run_keys(shape_of(machine))
    ahead = [*keys, *card_keys(machine), "compiled_trainstep_file=step.weft", "jax_cache_dir="]
    topology = [] if machine.is_rehearsal else [f"compile_topology={topology_of_card(attempt)}"]
    attempt.run([WEFT, "compile", *ahead, *topology, "base_output_directory=."])
    run = train(attempt, "card", ahead)
    require_close(attempt, run, train(attempt, "cpu", [*keys, "backend=cpu"]), BFLOAT16)


def check_profiler(machine: Machine, attempt: Attempt) -> None:
    train(attempt, "card", [*run_keys(shape_of(machine)), *card_keys(machine), *profile_keys(2)])
    if not machine.is_rehearsal:
        require_file(attempt, "*.operations.txt", "table of operations")


def check_calibration(machine: Machine, attempt: Attempt) -> None:
    """Only that every probe runs. Other jobs share the card, so `peers` takes the figures."""
    keys = [*machine.backend_keys, "jax_cache_dir="]
    output = attempt.run([WEFT, "calibrate", "--seconds=1", "--output=hardware.yml", *keys])
    require("probe is left out" not in output.text, "a probe could not run")


def check_decoding(machine: Machine, attempt: Attempt) -> None:
    def scores(*keys: str) -> list[tuple[str, str]]:
        request = [f"load_parameters_path={SMALL_CHECKPOINT}", "prompt=the", "return_log_prob=true"]
        output = attempt.run([WEFT, "decode", *request, *EXACT.split(), "jax_cache_dir=", *keys])
        return re.findall(r"token (\d+): log-probability (\S+)", output.text)

    found, wanted = scores(*machine.backend_keys), scores("backend=cpu")
    require(wanted and len(found) == len(wanted), f"{len(found)} tokens, not {len(wanted)}")
    for place, (one, other) in enumerate(zip(found, wanted, strict=True)):
        is_close = one[0] == other[0] and abs(float(one[1]) - float(other[1])) < 1e-4
        require(is_close, f"token {place} and its score are {one}, and on the CPU {other}")


def run_tests(machine: Machine, pattern: str, attempt: Attempt) -> None:
    output = attempt.try_run(
        [BUILD / "weft_tests", f"--gtest_filter={pattern}", "--gtest_output=json:tests.json"],
        WEFT_TEST_KEYS=" ".join(machine.backend_keys),
        WEFT_MESH_CASES="2" if machine.is_rehearsal else "8",
    )
    for outcome, mark in (("passed", "OK"), ("failed", "FAILED"), ("skipped", "SKIPPED")):
        ended = re.findall(rf"\[ +{mark} +\] ([\w/]+\.[\w/]+).* \(\d+ ms\)", output.text)
        attempt.facts[f"tests_{outcome}"] = len(ended) if outcome == "passed" else ended
    output.require_success()
    report = json.loads((attempt.folder / "tests.json").read_text())
    tests = [test for suite in report["testsuites"] for test in suite["testsuite"]]
    if errors := [float(test[key]) for test in tests for key in test if "relative_error" in key]:
        attempt.facts["largest_relative_errors"] = errors
    names = [f"{test['classname']}.{test['name']}" for test in tests]
    for wanted in pattern.split(":-")[0].split(":"):
        require(fnmatch.filter(names, wanted), f"no test matches {wanted}")
    require(attempt.facts["tests_passed"], f"every test of {pattern} was skipped")


def parity_runs(machine: Machine) -> list[str]:
    """MaxText's reference runs, as the tests name them. If they are absent, the first two fail."""
    first = ["llama2", "mixtral"]
    packed = HERE.parent / "reference"
    runs = (packed if packed.is_dir() else REFERENCE).glob("maxtext-runs/*/config.yml")
    others = sorted({run.parent.name.replace("-", "_") for run in runs} - set(first))
    return first if machine.is_rehearsal else first + others


def stage(machine: Machine) -> Stage:
    def tests(name: str, pattern: str) -> Job:
        return Job(name, partial(run_tests, machine, pattern), JOB_SECONDS)

    parity = [
        tests(f"parity/{run}", f"With/Parity.TwentyStepsMatch/{run}:With/Parity.LossesIn*/{run}")
        for run in parity_runs(machine)
    ]
    forms = [
        Job(form.name, partial(check_form, machine, form), JOB_SECONDS)
        for form in (*attention_forms(shape_of(machine).length), *other_forms())
    ]
    whole_runs = {
        "resume": check_resuming,
        "compiled-ahead": check_compiling_ahead,
        "decode": check_decoding,
        "profiler": check_profiler,
        "calibration": check_calibration,
    }
    jobs = [
        machine.versions_job(),
        *parity[:2],
        tests("tests/ops", "Ops.*:-Ops.Products*"),  # That one compiles 120 programs.
        tests("tests/experts", "Experts.*"),
        tests("tests/expert-forms", "*/ExpertForms.*/cuda"),
        tests("tests/gradients", "Gradient.*"),
        *(Job(name, partial(work, machine), JOB_SECONDS) for name, work in whole_runs.items()),
        *forms,
        *parity[2:],
        tests("tests/kv-cache", "Of/Cache.Gives*/llama3:Of/Cache.Gives*/mixtral"),
        tests("tests/quantized", "QuantizedMatmuls.Are*"),
    ]
    workers = min(MOST_WORKERS, max(1, len(os.sched_getaffinity(0)) * 2 // 3))
    few_threads = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    environment = machine.environment(MEMORY_SHARE) | few_threads
    return Stage("check", jobs, workers, environment, is_rehearsal=machine.is_rehearsal)
