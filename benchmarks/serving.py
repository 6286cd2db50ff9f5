"""Decoding beside llama.cpp, the quality of narrow formats, and a server under a mixed load."""

import argparse
import json
import tempfile
from pathlib import Path

import engine
from llama_peer import ATTENTIONS, IK_SETTINGS, Peer, as_floats, gguf_file
from measurements import REFERENCE, print_header, print_row, weft
from served_models import ServedModel
from serving_adapters import report_adapters
from serving_schemas import report_schemas
from serving_speed import ROWS, WIDTHS, report_speed
from shapes import SHAPES
from soak import soak

C4 = REFERENCE.parent / "data/c4"
FLOAT32 = ("dtype=float32", "weight_dtype=float32")


def perplexity(path: object, rows: int, *keys: str) -> float:
    data = f"grain_eval_files={C4}/c4-validation-*.parquet"
    sizes = ["max_target_length=512", "add_bos=false", f"--rows={rows}"]
    return float(
        json.loads(weft("eval", "--json", f"load_parameters_path={path}", data, *sizes, *keys))[
            "perplexity"
        ]
    )


def report_quality(llama_cpp: Path, model: ServedModel, folder: Path, rows: int) -> None:
    """Weft's formats run in the default `dtype`, so the rounding of activations counts too."""
    original = model.original()
    exact = perplexity(original, rows, *FLOAT32)

    def row(name: str, path: object, file: Path | None, *keys: str) -> None:
        found = perplexity(path, rows, *keys)
        size = f"{file.stat().st_size / 1e6:.1f} MB" if file else ""
        print_row([name, size, f"{found:.3f}", f"{found / exact - 1:+.2%}"])

    print_header(["format", "weights' file", "perplexity", "rise"])
    print_row(["float32", "", f"{exact:.3f}", ""])
    row("`weight_dtype=bfloat16`", original, None, "weight_dtype=bfloat16")
    for index, flags in enumerate(["int8", "int4", "int4 --calibration-tokens 0"]):
        written = folder / str(index)
        weft("convert", original, written, "--quantize", *flags.split())
        row(f"`--quantize {flags}`", written, written / "params.safetensors")
    theirs = gguf_file(llama_cpp, model, "Q4_K_M")
    row("llama.cpp's Q4_K_M", as_floats(model, theirs), theirs, *FLOAT32)
    for keys in ("int8", "int8 kv_quant_axis=dkv", "fp8", "int4 kv_quant_axis=dkv"):
        row(
            f"cache: `{keys}`",
            original,
            None,
            *FLOAT32,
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
    weft("tokenizer", "train", *data, "vocab_size=8192")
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
        weft(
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
    parts = ["speed", "quality", "training", "soak", "adapters", "schemas", *engine.PARTS]
    parser.add_argument("part", choices=parts)
    parser.add_argument("--llama-cpp", type=Path, help="its source tree, built in `build`")
    parser.add_argument("--ik-llama-cpp", type=Path, help="likewise, for a further peer in `speed`")
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="DIR",
        help="keeps the converted models and each peer's best settings for later runs",
    )
    parser.add_argument("--models", nargs="+", choices=ROWS, default=list(ROWS), help="to time")
    parser.add_argument(
        "--bits", nargs="+", type=int, choices=WIDTHS, default=list(WIDTHS), help="to time"
    )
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
        models = {name: ServedModel(name, (arguments.keep or folder) / name) for name in ROWS}
        if arguments.part == "speed":
            peers = [Peer("llama.cpp", arguments.llama_cpp, ATTENTIONS)]
            if arguments.ik_llama_cpp:
                peers.append(Peer("ik_llama.cpp", arguments.ik_llama_cpp, IK_SETTINGS))
            chosen = [models[name] for name in arguments.models]
            report_speed(chosen, arguments.bits, arguments.llama_cpp, peers, arguments.rounds)
        elif arguments.part == "quality":
            report_quality(arguments.llama_cpp, models["135m"], folder, arguments.rows)
        elif arguments.part in engine.PARTS:
            engine.PARTS[arguments.part](arguments.rounds)
        elif arguments.part == "adapters":
            report_adapters(arguments.rounds, arguments.bits)
        elif arguments.part == "schemas":
            report_schemas(arguments.rounds)
        elif arguments.part == "training":
            report_training(folder, arguments.formats)
        else:
            soak(folder, arguments.requests)


if __name__ == "__main__":
    main()
