"""Reads a quantized checkpoint by the description in docs/checkpoints.md alone."""

import json

import numpy as np
from driver import ROOT, weft
from safetensors.numpy import load_file


def matrix_of(row, dtype, depth, columns, transposed):
    scales, rest = row[: 4 * columns].view(np.float32), row[4 * columns :].view(np.int8)
    if dtype == "int8":
        whole = rest.reshape(columns, depth)
    else:
        count = 2 * columns * -(-depth // 16)
        groups = rest[:count].reshape(columns, -1, 2).astype(int).repeat(16, 1)[:, :depth]
        codes = np.stack([rest[count:] << 4, rest[count:]], -1).ravel()[: columns * depth] >> 4
        whole = codes.reshape(columns, depth) * groups[..., 0] + 4 * groups[..., 1]
    weights = whole.astype(np.float32) * scales[:, None]
    return weights if transposed else weights.T


def test_the_description_gives_wefts_floats(tmp_path):
    folder = ROOT / "tests/fixtures/checkpoint-v2"
    weft("convert", folder, tmp_path / "floats", "--to=weft")
    stored, floats = (
        load_file(path / "params.safetensors") for path in (folder, tmp_path / "floats")
    )
    tensors = json.loads((folder / "manifest.json").read_text())["tensors"]
    assert {entry["dtype"] for entry in tensors.values()} == {"float32", "int8", "int4"}
    for name, entry in tensors.items():
        values = stored[name]
        if "matrix" in entry:
            values = np.stack([matrix_of(row, entry["dtype"], **entry["matrix"]) for row in values])
        assert np.array_equal(values.reshape(entry["shape"]), floats[name]), name
