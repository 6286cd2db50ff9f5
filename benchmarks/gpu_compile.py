"""Compiles MoE and long-context runs for H100s with no card, and checks the optimized HLO."""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hlo_gathers import Gather, trace_gathers
from hlo_module import UnreadableError, parse_module
from hlo_work import Work
from measurements import BUILD, print_header, print_row

MOST_FLOPS = 1.25
# Below this, the reader has missed matmuls, or useful work is in a loop that it takes for overflow.
LEAST_FLOPS = 0.98
COMPILED = "compile.json"


@dataclass(frozen=True)
class Run:
    model: str
    topology: str
    rows: float
    length: int
    others: str = ""
    target_mfu: float | None = None

    @property
    def keys(self) -> list[str]:
        return [
            f"model_name={self.model}",
            f"compile_topology={self.topology}",
            f"per_device_batch_size={self.rows}",
            f"max_target_length={self.length}",
            *self.others.split(),
        ]


FULL = "remat_policy=full"
OFFLOAD = "remat_policy=custom decoder_layer_input=offload"
OFFLOAD_MORE = f"{OFFLOAD} out_proj=offload query_proj=offload key_proj=offload value_proj=offload"
DROPPING = "attention=flash sa_block_q=2048 sparse_matmul=false capacity_factor"
RUNS = {
    "qwen": Run("qwen3-30b-a3b", "h100-16", 2, 4096, "ici_expert_parallelism=8", 0.20),
    "mixtral": Run("mixtral-8x7b", "h100-32", 2, 4096, "ici_expert_parallelism=8", 0.40),
    "oss": Run("gpt-oss-20b", "h100-16", 2, 4096, "ici_expert_parallelism=4", 0.25),
    "ds": Run("deepseek3-671b", "v5p-1024", 4, 4096, f"ici_expert_parallelism=64 {FULL}", 0.30),
    "long": Run("llama3.1-8b", "h100-8", 0.25, 131072, f"ici_context_parallelism=4 {FULL}", 0.30),
    "gemma": Run("gemma2-9b", "h100-8", 1, 8192, "", 0.45),
    # MaxText's benchmarks with expert parallelism, less their keys for data and profiles.
    "mixtral_8x22b_dropped": Run(
        "mixtral-8x22b",
        "v6e-256",
        8,
        4096,
        f"ici_fsdp_parallelism=64 ici_expert_parallelism=4 {OFFLOAD_MORE} {DROPPING}=1.25 "
        "weight_dtype=bfloat16 allow_split_physical_axes=true custom_mesh=hybrid_ring_64x4",
    ),
    "deepseek_v3_ep16": Run(
        "deepseek3-671b",
        "v6e-256",
        1,
        8192,
        "compile_topology_num_slices=2 dcn_fsdp_parallelism=2 ici_fsdp_parallelism=16 "
        f"ici_expert_parallelism=16 {OFFLOAD} {DROPPING}=1.0 weight_dtype=bfloat16 opt_type=sgd",
    ),
    "custom_moe_700b": Run(
        "default",
        "v6e-256",
        1,
        8192,
        "decoder_block=mixtral base_emb_dim=8192 base_mlp_dim=32768 base_num_decoder_layers=56 "
        "head_dim=256 base_num_kv_heads=8 base_num_query_heads=128 vocab_size=32000 num_experts=16 "
        "num_experts_per_tok=2 enable_dropout=false logits_via_embedding=false sa_block_kv=2048 "
        f"ici_fsdp_parallelism=16 ici_expert_parallelism=16 {OFFLOAD_MORE} {DROPPING}=1.5 "
        "weight_dtype=bfloat16 opt_type=sgd",
    ),
    "deepseek_v3_ep_256_v5p_512": Run(
        "deepseek3-671b",
        "v5p-512",
        4,
        8192,
        f"ici_fsdp_parallelism=1 ici_expert_parallelism=-1 {OFFLOAD} {DROPPING}=1.0 "
        "opt_type=adam_pax",
    ),
}


class WeftError(Exception):
    pass


@dataclass
class Weft:
    program: Path
    scratch: Path

    def __call__(self, command: str, keys: list[str]) -> dict[str, Any]:
        given = dict(key.split("=", 1) for key in [f"base_output_directory={self.scratch}", *keys])
        done = subprocess.run(
            [str(self.program), command, "--json", *(f"{k}={v}" for k, v in given.items())],
            capture_output=True,
            text=True,
        )
        # A run that does not fit has a result too.
        if not done.stdout:
            raise WeftError(f"weft {command} ended with {done.returncode}:\n{done.stderr[-3000:]}")
        return dict(json.loads(done.stdout))

    def useful_flops(self, keys: list[str]) -> tuple[float, float]:
        """Splits MaxText's count into that of the weights' matmuls and that of attention."""

        def total(*more: str) -> float:
            return float(self("config", [*keys, *more])["per_device_tflops"]) * 1e12

        # Within the shortest window, the first is linear in the length and the second quadratic.
        per_token = (4 * total("max_target_length=64") - total("max_target_length=128")) / 128
        weights = per_token * self("config", keys)["max_target_length"]
        return weights, total() - weights


def memory(result: dict[str, Any]) -> str:
    peak, capacity = (result[key] / 2**30 for key in ("peak_memory_bytes", "capacity_bytes"))
    return f"{peak:.1f} of {capacity:.1f}" + ("" if result["fits"] else ": does not fit")


def simulate(weft: Weft, name: str, keys: list[str]) -> None:
    result, target = weft("simulate", keys), RUNS[name].target_mfu
    verdict = f"{target:.0%}{'' if result['mfu'] >= target else ': missed'}" if target else ""
    print_row([name, f"{result['mfu']:.1%}", verdict, memory(result), result["remat_policy"]])


def share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "none"


def first_pass(flops: Counter[str]) -> int:
    return flops.total() - flops["recomputed"]


def describe_attention(work: Work, useful: float) -> str:
    forms = {"cuDNN": work.cudnn_attention, "THE PLAIN FORM": work.plain_attention}
    parts = [f"{form} {first_pass(flops) / useful:.2f}x" for form, flops in forms.items() if flops]
    return " and ".join(parts) + (" or more" if work.uncounted_attention_loops else "")


def print_details(work: Work, gathers: list[Gather]) -> None:
    lines = [f"{flops / 1e12:10.2f} TFLOP  {name}" for name, flops in work.by_name.most_common()]
    for opcode, size in work.collectives.most_common():
        overlapped = share(work.overlapped[opcode], size)
        lines.append(f"{size / 2**30:10.2f} GiB    {opcode}, {overlapped} overlapped")
    alike: dict[str, list[Gather]] = {}
    for gather in gathers:
        verdict = "not checked" if not gather.is_checked else "ahead" if gather.is_ahead else "LATE"
        verdict = "never used" if gather.distance is None else verdict
        label = f"{verdict}: {gather.op_name.partition('/')[0]} {', '.join(sorted(gather.weights))}"
        alike.setdefault(label, []).append(gather)
    for label, group in sorted(alike.items()):
        size, least = sum(g.bytes for g in group), min(g.distance or 0 for g in group)
        lines.append(f"{size / 2**30:10.2f} GiB    {len(group)} x {label}, {least:.2f} layers")
    print("\n".join(lines), file=sys.stderr)


def check(weft: Weft, name: str, keys: list[str], dump: Path, verbose: bool) -> list[str]:
    """Prints a row for the newest module in `dump`, and gives what it missed."""
    modules = list(dump.glob("*train_step*after_optimizations.txt"))
    if not modules:
        raise UnreadableError(f"{dump} has no optimized HLO of a train step")
    entry = parse_module(max(modules, key=lambda path: path.stat().st_mtime_ns).read_text())
    work = Work().add(entry)
    if not 0 < work.layer_matmuls["forward"] < work.layer_matmuls.total():
        raise UnreadableError("the matmuls' names do not show the layers' two passes")
    useful, attention = weft.useful_flops(keys)
    if work.plain_attention:  # Its matmuls are held to whatever cuDNN leaves of the useful work.
        useful += max(attention - first_pass(work.cudnn_attention), 0)
    ratio = work.executed / useful
    config = weft("config", keys)
    # MaxText counts Gemma 2's layers in pairs.
    layers = config["num_decoder_layers"] * (2 if config["decoder_block"] == "gemma2" else 1)
    gathers = trace_gathers(entry, work, layers, config["gradient_accumulation_steps"])
    checked = [gather for gather in gathers if gather.is_checked]
    late = sum(not gather.is_ahead for gather in checked)
    compiled = json.loads((dump / COMPILED).read_text()) if (dump / COMPILED).exists() else None
    print_row(
        [
            name,
            f"{memory(compiled)}, {compiled['remat_policy']}" if compiled else "not known",
            f"{ratio:.3f}x",
            f"{work.matmuls['recomputed'] / useful:.2f}x",
            f"{work.overflow / useful:.2f}x",
            describe_attention(work, attention),
            f"{len(checked) - late} of {len(checked)}",
            f"{statistics.median(g.distance or 0 for g in checked):.2f}" if checked else "",
            share(work.overlapped.total(), work.collectives.total()),
        ]
    )
    if verbose:
        print_details(work, gathers)
    misses = {
        "it does not fit": compiled is not None and not compiled["fits"],
        f"its matmuls are {ratio:.2f}x the useful FLOPs, over {MOST_FLOPS}x": ratio > MOST_FLOPS,
        f"only {ratio:.2f}x the useful FLOPs were found in its HLO": ratio < LEAST_FLOPS,
        f"{late} all-gathers of weights do not start a layer ahead": late > 0,
        "no all-gather of a layer's weights was found to check": not checked,
    }
    return [miss for miss, happened in misses.items() if happened]


def compile_into(weft: Weft, keys: list[str], dump: Path) -> None:
    dump.mkdir(parents=True, exist_ok=True)
    (dump / COMPILED).unlink(missing_ok=True)
    # A program from the cache would leave no dump.
    dumping = ["dump_hlo=true", "jax_cache_dir=", f"dump_hlo_gcs_dir={dump}"]
    result = weft("compile", [*keys, *dumping, f"dump_hlo_local_dir={dump}"])
    (dump / COMPILED).write_text(json.dumps(result))


def require_cuda_libraries() -> None:
    remedies = {
        "libcuda.so.1": "With no NVIDIA driver, run `micromamba create -p DIR -c conda-forge "
        "cuda-compat`, and add DIR/cuda-compat to LD_LIBRARY_PATH.",
        "libcudnn.so.9": "Install cuDNN 9 for CUDA 13, and add its folder to LD_LIBRARY_PATH.",
    }
    for library, remedy in remedies.items():
        try:
            ctypes.CDLL(library)
        except OSError as error:
            sys.exit(f"Compiling cuDNN's attention needs {library} ({error}). {remedy}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"runs: {', '.join(RUNS)}")
    parser.add_argument("words", nargs="*", metavar="RUN|KEY=VALUE", help="by default, every run")
    parser.add_argument("--weft", type=Path, default=BUILD / "weft", help="the program to run")
    parser.add_argument("--verbose", action="store_true", help="list matmuls and all-gathers")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--simulate", action="store_true", help="compile nothing")
    mode.add_argument("--keep", type=Path, metavar="DIR", help="keep each dump in DIR/RUN")
    mode.add_argument("--read", type=Path, metavar="DIR", help="check one run's saved dump")
    arguments = parser.parse_intermixed_args()
    arguments.keys = [word for word in arguments.words if "=" in word]
    arguments.names = [word for word in arguments.words if "=" not in word] or list(RUNS)
    if unknown := [name for name in arguments.names if name not in RUNS]:
        parser.error(f"no run is called {unknown[0]}; there are {', '.join(RUNS)}")
    on_gpus = [name for name in arguments.names if RUNS[name].topology.startswith("h100")]
    if arguments.read and (len(on_gpus) != 1 or on_gpus != arguments.names):
        parser.error("--read takes the one GPU run, and the keys, that the dump was made with")
    if not arguments.weft.is_file():
        parser.error(f"{arguments.weft} does not exist; run scripts/build")
    arguments.compiled = [] if arguments.simulate else on_gpus
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.compiled and not arguments.read:
        require_cuda_libraries()
    misses = []
    with tempfile.TemporaryDirectory() as scratch:
        weft = Weft(arguments.weft.resolve(), Path(scratch))
        print_header(["run", "simulated MFU", "target", "simulated GiB", "remat_policy"])
        for name in arguments.names:
            try:
                simulate(weft, name, RUNS[name].keys + arguments.keys)
            except WeftError as error:
                misses.append(f"{name}: {error}")
        if arguments.compiled:
            print()
            columns = [
                "run",
                "compiled GiB",
                "matmuls",
                "recomputed",
                "overflow round",
                "attention",
            ]
            print_header(
                [
                    *columns,
                    "gathers ahead",
                    "by layers",
                    "collectives overlapped",
                ]
            )
        for name in arguments.compiled:
            keys = RUNS[name].keys + arguments.keys
            dump = arguments.read or (arguments.keep or weft.scratch).resolve() / name
            try:
                if not arguments.read:
                    compile_into(weft, keys, dump)
                misses += [f"{name}: {m}" for m in check(weft, name, keys, dump, arguments.verbose)]
            except (WeftError, UnreadableError) as error:
                misses.append(f"{name}: {error}")
    if misses:
        sys.exit("\n".join(["", "Missed:", *misses]))


if __name__ == "__main__":
    main()
