"""Writes tests/fixtures/formats with each format's own library, and what it reads back."""

import io
import json
import shutil
import sys

import numpy as np
import sentencepiece
import tensorstore
import torch
import writers
from driver import ROOT
from families import FAMILIES, family_model
from safetensors.torch import save_file
from samples import random_texts, recipes, sentences, small_tokenizer, their_logits, tiny_model
from tokenizers import normalizers

OUT = ROOT / "tests/fixtures/formats"


def dump(path, value):
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def write_records(folder):
    texts = [*sentences(18), *random_texts(2)]
    ids = [[i, *range(i, 2 * i + 1)] for i in range(20)]
    dump(folder / "expected.json", {"texts": texts, "ids": ids})
    for name, write in writers.WRITERS.items():
        write(folder / name, texts)
    for name in ("a.tfrecord", "a.parquet"):
        writers.WRITERS[name](folder / f"ids-{name}", ids)
    writers.megatron(folder / "ids-sentences", ids, np.uint16, 2)
    blocks = [f"{i} " + "loom " * 4000 for i in range(12)]
    writers.array_record(folder / "blocks.array_record", blocks, "group_size:1,uncompressed")


def character_map(folder):
    from sentencepiece import sentencepiece_model_pb2

    rules = folder / "rules.tsv"
    rules.write_text("65 301\tE9\nFB01\t66 69\n3000\t20\n")
    model = io.BytesIO()
    options = {"normalization_rule_tsv": str(rules), "vocab_size": 40, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(100)), model_writer=model, **options
    )
    rules.unlink()
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    return normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)


def write_tokenizers(folder):
    texts = [*sentences(3, 1), *random_texts(12, 2), "a\U000105c0b \u180e\u180e x weft wefts"]
    corpus = [*sentences(100), *random_texts(10, 1)]
    expected = {"texts": texts, "tokenizers": {}}
    for name in [*(name for name in recipes() if "True" not in name), "precompiled"]:
        tokenizer = small_tokenizer(name.replace("precompiled", "unigram"), corpus, 320)
        if name == "precompiled":
            tokenizer.normalizer = character_map(folder)
        tokenizer.save(str(folder / f"{name}.json"), pretty=False)
        rows = [tokenizer.encode(text).ids for text in texts]
        expected["tokenizers"][name] = [[ids, tokenizer.decode(ids, False)] for ids in rows]
    dump(folder / "expected.json", expected)


def write_models(folder):
    ids = [i * 7 % 40 for i in range(48)]
    for name in ("llama3", "tied", "mistral"):
        model = tiny_model(name)
        for weights in model.parameters():
            weights.data = weights.data.bfloat16().float()
        logits = torch.tensor(their_logits(model, ids))
        model.bfloat16().save_pretrained(folder / name, max_shard_size="6KB")
        save_file({"logits": logits}, folder / f"{name}.logits")


def write_families(folder):
    ids = [i * 7 % 40 for i in range(48)]
    for kind in FAMILIES:
        model = family_model(kind)
        logits = torch.tensor(their_logits(model, ids)[::4].copy())
        model.bfloat16().save_pretrained(folder / kind)
        (folder / kind / "generation_config.json").unlink()
        save_file({"logits": logits}, folder / f"{kind}.logits")


def write_orbax(folder):
    """Arrays of many chunks, in a tree of several levels. Each element is its own index."""
    store = {"driver": "ocdbt", "base": f"file://{folder}/"}
    store["config"] = {"max_decoded_node_bytes": 300, "max_inline_value_bytes": 50}
    zstd = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "zstd"}]
    inner = {"chunk_shape": [2, 3, 2], "codecs": zstd}
    sharded = {"codecs": [{"name": "sharding_indexed", "configuration": inner}]}
    sharded["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": [4, 3, 4]}}
    plain = {"chunks": [4, 3], "compressor": {"id": "zstd"}}
    arrays = {
        "params.params.decoder.layers.mlp.wo.kernel": ("zarr3", "float32", [7, 3, 6], sharded),
        "params.params.token_embedder.embedding": ("zarr", "bfloat16", [10, 6], plain),
    }
    with tensorstore.Transaction(atomic=True) as transaction:
        context = tensorstore.Context()
        for name, (driver, dtype, shape, metadata) in arrays.items():
            spec = {"driver": driver, "kvstore": {**store, "path": name}, "metadata": metadata}
            options = {"dtype": dtype, "shape": shape, "transaction": transaction}
            array = tensorstore.open(spec, create=True, context=context, **options).result()
            values = np.arange(np.prod(shape)).reshape(shape).astype(array.dtype.numpy_dtype)
            array.write(values).result()


if __name__ == "__main__":
    for write in (write_records, write_tokenizers, write_models, write_families, write_orbax):
        place = OUT / write.__name__.removeprefix("write_")
        if place.name in (sys.argv[1:] or [place.name]):
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir(parents=True)
            write(place)
