"""Writes documents with each format's own library. A document is text, or a list of token ids."""

import gzip
import importlib.util
import json
import sys
import types
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard


def example(document):
    import tensorflow as tf

    features = tf.train.Features()
    features.feature["id"].int64_list.value.append(7)
    if isinstance(document, str):
        features.feature["text"].bytes_list.value.append(document.encode())
    else:
        features.feature["text"].int64_list.value.extend(document)
    return tf.train.Example(features=features).SerializeToString()


def tfrecord(path, documents, compression=""):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for document in documents:
            writer.write(example(document))


def array_record(path, documents, options):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), options)
    for document in documents:
        writer.write(example(document))
    writer.close()


def table(documents, kind=None):
    nested = [{"a": 1, "b": "x"}] * len(documents)
    return pa.table({"meta": nested, "text": pa.array(documents, kind)})


def parquet(path, documents, kind=None, **options):
    pq.write_table(table(documents, kind), path, **options)


def arrow(path, documents, opener=pa.ipc.new_stream):
    rows = table(documents)
    with opener(str(path), rows.schema) as writer:
        writer.write_table(rows, max_chunksize=7)


def json_lines(path, documents, compress):
    """In two members, as `cat` of two files leaves them."""
    lines = "".join(json.dumps({"text": document}) + "\n" for document in documents).encode()
    path.write_bytes(compress(lines[:100]) + compress(lines[100:]))


def megatron_library():
    """Its package's own start-up imports the trainer, which needs an older PyTorch."""
    folder = Path(importlib.util.find_spec("megatron").submodule_search_locations[0], "core")
    for name, path in (("megatron.core", folder), ("megatron.core.datasets", folder / "datasets")):
        sys.modules.setdefault(name, types.ModuleType(name)).__path__ = [str(path)]
    sys.modules.setdefault("megatron.core.utils", types.SimpleNamespace(log_single_rank=print))
    return importlib.import_module("megatron.core.datasets.indexed_dataset")


def megatron(prefix, documents, dtype, sentences=1):
    builder = megatron_library().IndexedDatasetBuilder(f"{prefix}.bin", dtype=dtype)
    for ids in documents:
        builder.add_document(ids, [len(part) for part in np.array_split(ids, sentences)])
    builder.finalize(f"{prefix}.idx")


WRITERS = {
    "a.tfrecord": tfrecord,
    "a.tfrecord.gz": lambda *a: tfrecord(*a, "GZIP"),
    "zlib.tfrecord": lambda *a: tfrecord(*a, "ZLIB"),
    "zstd.array_record": lambda *a: array_record(*a, "group_size:1"),
    "brotli.array_record": lambda *a: array_record(*a, "group_size:7,brotli:5"),
    "snappy.array_record": lambda *a: array_record(*a, "group_size:300,snappy"),
    "plain.array_record": lambda *a: array_record(*a, "group_size:3,uncompressed"),
    "a.parquet": lambda *a: parquet(*a, row_group_size=9, write_page_checksum=True),
    "zstd.parquet": lambda *a: parquet(*a, compression="zstd", data_page_version="2.0"),
    "stream.arrow": arrow,
    "file.arrow": lambda *a: arrow(*a, pa.ipc.new_file),
    "a.jsonl.gz": lambda *a: json_lines(*a, lambda data: gzip.compress(data, mtime=0)),
    "a.jsonl.zst": lambda *a: json_lines(*a, zstandard.compress),
}
