"""Tokenizing, the Parquet pipeline and conversion. Weft's times are of its whole commands."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sentencepiece
import tensorstore
import tiktoken
from array_record.python.array_record_data_source import ArrayRecordDataSource
from huggingface_hub import hf_hub_download
from maxtext.input_pipeline.protos.example_pb2 import Example
from maxtext.input_pipeline.tokenizer import TikTokenTokenizer
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from measurements import BUILD, HERE, REFERENCE, print_header, print_row, weft

DATA = REFERENCE.parent / "data"
TIKTOKEN = DATA / "tokenizers/tokenizer_llama3.tiktoken"
SENTENCEPIECE = DATA / "tokenizers/tokenizer.llama2"
THREADS = len(os.sched_getaffinity(0))
COPIES = 32
ROUNDS = 3
TINY = "base_emb_dim=8 base_mlp_dim=8 base_num_decoder_layers=1 head_dim=2 vocab_size=128256"
LAYERS = 8
# 4.05 GB in float32, of which the embedding and the output weights are 1.05 GB each.
LARGE = (
    f"base_emb_dim=2048 base_mlp_dim=8192 base_num_decoder_layers={LAYERS} "
    "base_num_query_heads=32 base_num_kv_heads=8 head_dim=64 vocab_size=128256 rope_type=llama3.1"
)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def save_model(keys: str, run: Path, *more: str) -> None:
    short = "steps=1 opt_type=sgd max_target_length=4 per_device_batch_size=1"
    short += " dataset_type=synthetic"
    place = [f"base_output_directory={run.parent}", f"run_name={run.name}"]
    weft("train", *keys.split(), *short.split(), *place, *more)


def write_corpus(folder: Path) -> list[str]:
    files = sorted(map(str, DATA.glob("c4/tfds/c4/en/3.1.0/*.array_record-*")))
    records = ArrayRecordDataSource(files)
    examples = [Example.FromString(records[i]) for i in range(len(records))]
    texts = [example.features.feature["text"].bytes_list.value[0].decode() for example in examples]
    for copy in range(COPIES):
        pq.write_table(pa.table({"text": texts}), folder / f"{copy:02}.parquet")
    return texts


def exported(tokenizer: Path, folder: Path) -> str:
    save_model(TINY, folder / f"run-{tokenizer.name}", f"tokenizer_path={tokenizer}")
    weft("convert", folder / f"run-{tokenizer.name}", folder / tokenizer.name, "--to", "hf")
    return str(folder / tokenizer.name / "tokenizer.json")


def tokenizing(folder: Path) -> None:
    texts = write_corpus(folder)
    ranks: tiktoken.Encoding = TikTokenTokenizer(str(TIKTOKEN), False, False).model
    pieces = sentencepiece.SentencePieceProcessor(str(SENTENCEPIECE))
    peers: list[tuple[str, object, Callable[[list[str]], object]]] = [
        ("Llama 3, tiktoken", TIKTOKEN, partial(ranks.encode_ordinary_batch, num_threads=THREADS)),
        ("Llama 2, sentencepiece", SENTENCEPIECE, partial(pieces.encode, num_threads=THREADS)),
    ]
    for name, path in (
        ("Llama 3", exported(TIKTOKEN, folder)),
        ("Llama 2", exported(SENTENCEPIECE, folder)),
        ("SmolLM2", hf_hub_download("HuggingFaceTB/SmolLM2-135M", "tokenizer.json")),
        ("T5", hf_hub_download("google-t5/t5-small", "tokenizer.json")),
    ):
        peers.append((f"{name}, tokenizers", path, Tokenizer.from_file(path).encode_batch_fast))
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    print_header(["tokenizer and peer", "MB/s", "the peer's", "ratio"])
    for name, file, encode in peers:
        keys = [f"grain_train_files={folder}/*.parquet", f"tokenizer_path={file}"]
        own = partial(weft, "data", "tokenize", *keys, "vocab_size=128256", "add_eos=false")
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(COPIES * megabytes / seconds(partial(own, "-o", folder / "out", "--force")))
            theirs += [megabytes / seconds(partial(encode, texts)) for _ in range(3)]
        speed, peer = statistics.median(ours), statistics.median(theirs)
        print_row([name, f"{speed:.0f}", f"{peer:.1f}", f"{speed / peer:.1f}"])


def grain_speed(keys: list[str], workers: int) -> float:
    peer = [sys.executable, str(HERE / "grain_peer.py"), *keys, f"grain_worker_count={workers}"]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "DECOUPLE_GCLOUD": "TRUE"}
    done = subprocess.run(["unshare", "-n", *peer], capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        sys.exit(f"MaxText failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def pipeline(folder: Path) -> None:
    write_corpus(folder)
    print_header(["tokenizer", "million tokens/s", "Grain's best", "with workers", "ratio"])
    for kind, path in (("tiktoken", TIKTOKEN), ("sentencepiece", SENTENCEPIECE)):
        shape = "max_target_length=2048 per_device_batch_size=32 vocab_size=128256 num_epoch=100"
        keys = [*shape.split(), "dataset_type=grain", "grain_file_type=parquet"]
        keys += [f"grain_train_files={folder}/*.parquet"]
        keys += [f"tokenizer_path={path}", f"tokenizer_type={kind}"]
        inspect = partial(weft, "data", "inspect", *keys, "--json", "--rows=0", "--count=0")
        tokens = json.loads(inspect())["tokens"]
        speed = tokens / statistics.median(seconds(inspect) for _ in range(ROUNDS))
        peer, workers = max((grain_speed(keys, count), count) for count in {0, 1, THREADS})
        figures = [f"{speed / 1e6:.1f}", f"{peer / 1e6:.2f}", str(workers), f"{speed / peer:.1f}"]
        print_row([kind, *figures])


def save_scanned(weights: Path, folder: Path) -> None:
    """As MaxText saves it: each array holds every layer, in one compressed chunk."""
    tensors = load_file(weights)
    for name in [name for name in tensors if ".layers_0." in name]:
        layers = [tensors.pop(name.replace("_0.", f"_{i}.", 1)) for i in range(LAYERS)]
        tensors[name.replace("_0.", ".", 1)] = np.stack(layers, axis=1)
    for name, values in tensors.items():
        store = {"driver": "ocdbt", "base": f"file://{folder}/", "path": f"params.params.{name}"}
        chunks = {"chunks": values.shape, "compressor": {"id": "zstd", "level": 1}}
        spec = {"driver": "zarr", "kvstore": store, "metadata": chunks}
        array = tensorstore.open(spec, create=True, dtype="float32", shape=values.shape).result()
        array.write(values).result()


def conversion(folder: Path) -> None:
    save_model(LARGE, folder / "Weft", "async_checkpointing=false")
    save_scanned(folder / "Weft/checkpoints/0/params.safetensors", folder / "Orbax")
    print_header(["from", "to", "GB", "seconds", "peak memory, GB"])
    for source, kind in (("Weft", "hf"), ("Weft-hf", "weft"), ("Orbax", "hf")):
        target = folder / f"{source}-{kind}"
        arguments = ["convert", folder / source, target, "--to", kind, *LARGE.split()]
        # Through a small parent, since a child's peak starts from its parent's.
        timed = ["/usr/bin/time", "-f", "%e %M", str(BUILD / "weft"), *map(str, arguments)]
        log = subprocess.run(timed, capture_output=True, text=True, check=True).stderr
        took, kibibytes = map(float, log.split()[-2:])
        size = sum(file.stat().st_size for file in target.iterdir())
        figures = [f"{size / 1e9:.2f}", f"{took:.0f}", f"{kibibytes * 1024 / 1e9:.2f}"]
        print_row([source.split("-")[-1], kind, *figures])


def main() -> None:
    parts = {part.__name__: part for part in (tokenizing, pipeline, conversion)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"only these of: {', '.join(parts)}")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
        print()


if __name__ == "__main__":
    main()
