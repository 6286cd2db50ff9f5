"""Decoding beside llama.cpp, the quality of narrow formats, and a server under a mixed load."""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

from llama_peer import LlamaCpp, quietly
from measurements import BUILD, REFERENCE, print_header, print_row
from shapes import SHAPES
from soak import soak
from weft_server import MODEL, Server, serving

PROMPT, OUTPUT, MANY = 512, 128, 16
WIDTHS = {"F16": "weight_dtype=bfloat16", "Q8_0": "quantization=int8"}
C4 = REFERENCE.parent / "data/c4"
WEFT = BUILD / "weft"


def weft_speeds(server: Server, requests: int) -> tuple[float, float]:
    prompts = [random.choices(range(100, 49000), k=PROMPT) for _ in range(requests)]
    before = server.metrics()
    # The first token comes of reading the prompt.
    server.complete(
        {"prompt": prompts, "max_tokens": OUTPUT + 1, "temperature": 0, "ignore_eos": True}
    )
    spent = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    return (
        requests * PROMPT / spent["weft_prompt_seconds_total"],
        requests * OUTPUT / spent["weft_generating_seconds_total"],
    )


def report_speed(peer: LlamaCpp, rounds: int) -> None:
    print_header(["weights", "tokens/s of", "llama.cpp", "Weft", "ratio"])
    for kind, key in WIDTHS.items():
        pairs: dict[str, list[tuple[float, float]]] = {}
        with serving(key, f"per_device_batch_size={MANY}", "max_target_length=1024") as server:
            weft_speeds(server, 1)
            for _ in range(rounds):
                for requests in (1, MANY):
                    theirs = peer.speeds(kind, PROMPT, OUTPUT, requests)
                    ours = weft_speeds(server, requests)
                    for index, name in enumerate(("prompts", "generating")):
                        pairs.setdefault(f"{name}, {requests} at once", []).append(
                            (theirs[index], ours[index])
                        )
        for name, found in pairs.items():
            slower, faster = (statistics.median(side) for side in zip(*found, strict=True))
            print_row([kind, name, f"{slower:.0f}", f"{faster:.0f}", f"{faster / slower:.2f}x"])


def perplexity(path: object, rows: int, *keys: str) -> float:
    data = f"grain_eval_files={C4}/c4-validation-*.parquet"
    sizes = ["max_target_length=512", "dtype=float32", "add_bos=false", f"--rows={rows}"]
    return float(
        json.loads(
            quietly(WEFT, "eval", "--json", f"load_parameters_path={path}", data, *sizes, *keys)
        )["perplexity"]
    )


def report_quality(peer: LlamaCpp, folder: Path, rows: int) -> None:
    original = f"hf://{MODEL}"
    exact = perplexity(original, rows)

    def row(name: str, path: object, file: Path | None, *keys: str) -> None:
        found = perplexity(path, rows, *keys)
        size = f"{file.stat().st_size / 1e6:.1f} MB" if file else ""
        print_row([name, size, f"{found:.3f}", f"{found / exact - 1:+.2%}"])

    print_header(["format", "weights' file", "perplexity", "rise"])
    print_row(["float32", "", f"{exact:.3f}", ""])
    for index, flags in enumerate(["int8", "int4", "int4 --calibration-tokens 0"]):
        written = folder / str(index)
        quietly(WEFT, "convert", original, written, "--quantize", *flags.split())
        row(f"`--quantize {flags}`", written, written / "params.safetensors")
    row("llama.cpp's Q4_K_M", peer.as_floats("Q4_K_M"), peer.model("Q4_K_M"))
    for keys in ("int8", "int8 kv_quant_axis=dkv", "fp8", "int4 kv_quant_axis=dkv"):
        row(
            f"cache: `{keys}`",
            original,
            None,
            "quantize_kvcache=true",
            *f"kv_quant_dtype={keys}".split(),
        )


def report_training(folder: Path, formats: list[str]) -> None:
    """200 steps of the `tiny` shape on C4, and the loss of each on held-out text."""
    # The larger sample, which 200 steps cannot learn by heart.
    data = [
        f"grain_train_files={C4}/tfds/c4/en/3.1.0/c4-train.array_record-*",
        f"tokenizer_path={folder}/tokenizer.model",
    ]
    quietly(WEFT, "tokenizer", "train", *data, "vocab_size=8192")
    keys = [
        *SHAPES["tiny"].weft_arguments(),
        *data,
        "dataset_type=grain",
        "steps=200",
        "use_truncation=false",
        "num_epoch=2",
    ]
    keys += [f"grain_eval_files={C4}/tfds/c4/en/3.1.0/c4-validation.array_record-*"]
    keys += ["eval_interval=199", "eval_steps=10"]
    keys += ["learning_rate=2e-3", f"base_output_directory={folder}"]
    print_header(["quantization", "last loss", "held-out loss"])
    for name in ["", *formats]:
        metrics = folder / f"{name}.jsonl"
        quietly(
            WEFT,
            "train",
            *keys,
            f"quantization={name}",
            f"run_name=run{name}",
            f"metrics_file={metrics}",
        )
        last = {
            key: value
            for line in metrics.read_text().splitlines()
            for key, value in json.loads(line).items()
        }
        if last["step"] != 199:
            raise SystemExit(f"the data ended at step {last['step']}")
        print_row([name or "none", f"{last['learning/loss']:.4f}", f"{last['eval/avg_loss']:.4f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "quality", "training", "soak"])
    parser.add_argument("--llama-cpp", type=Path, help="its source tree, built in `build`")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets")
    parser.add_argument("--rows", type=int, default=64, help="rows of 512 tokens to score")
    parser.add_argument("--requests", type=int, default=2000, help="of the soak")
    parser.add_argument(
        "--formats", nargs="+", default=["int8", "fp8", "fp8_full"], help="to train in"
    )
    arguments = parser.parse_args()
    if arguments.part in ("speed", "quality") and not arguments.llama_cpp:
        parser.error("this part needs --llama-cpp")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.part == "speed":
            report_speed(LlamaCpp(arguments.llama_cpp, folder), arguments.rounds)
        elif arguments.part == "quality":
            report_quality(LlamaCpp(arguments.llama_cpp, folder), folder, arguments.rows)
        elif arguments.part == "training":
            report_training(folder, arguments.formats)
        else:
            soak(arguments.requests)


if __name__ == "__main__":
    main()
