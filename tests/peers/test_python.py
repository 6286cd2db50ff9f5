"""The Python module on the data of other libraries, and in one process with them."""

import json
import subprocess
import sys

import datasets
import numpy as np
import pandas
import pyarrow
import pytest
from driver import ROOT

PACKAGE = str(ROOT / "build" / "python")
BASE = str(ROOT / "tests/fixtures/formats/tuning/base")
RECORDS = str(ROOT / "tests/fixtures/formats/records/a.parquet")
KEYS = {
    "load_parameters_path": BASE,
    "per_device_batch_size": 1,
    "max_target_length": 64,
    "enable_data_shuffling": False,
    "enable_checkpointing": False,
    "packing": False,
    "steps": 5,
}
ROWS = [
    {"prompt": f"river {i} ü", "completion": "Song. " * (1 + i % 4) + str(i)} for i in range(12)
]
CHATS = [
    {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]}
    for q, a in (row.values() for row in ROWS)
]


@pytest.fixture
def losses(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(PACKAGE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path))
    import weft

    def train(data):
        records = []
        weft.train(data=data, on_metrics=records.append, use_sft=np.True_, **KEYS)
        assert len(records) == KEYS["steps"]
        return [record["learning/loss"] for record in records]

    return train


def shouted(batch):
    return {name: [cell.upper() for cell in cells] for name, cells in batch.items()}


@pytest.mark.parametrize(
    "make",
    [
        lambda: datasets.Dataset.from_list(ROWS).shuffle(seed=1).select(range(2, 9)),
        lambda: datasets.Dataset.from_list(CHATS).filter(lambda _, i: i % 2, with_indices=True),
        lambda: datasets.Dataset.from_list(ROWS).with_transform(shouted),
        lambda: datasets.Dataset.from_list(ROWS).to_iterable_dataset().skip(3),
        lambda: datasets.Dataset.from_list(
            [{**row, "system": "Hidden."} for row in ROWS]
        ).with_format(None, ["prompt", "completion"]),
        lambda: datasets.Dataset.from_list(
            CHATS, datasets.Features(messages=datasets.List(datasets.Json()))
        ),
    ],
    ids=["selected", "filtered", "transformed", "streamed", "columns", "json"],
)
def test_a_dataset_gives_the_rows_that_it_shows(losses, make):
    assert losses(make()) == losses(list(make()))


@pytest.mark.parametrize("rows", [ROWS, CHATS], ids=["pairs", "chats"])
def test_tables(losses, rows):
    table = pyarrow.Table.from_pylist(rows)
    expected = losses(rows[3:])
    assert losses(table.slice(3)) == expected
    assert losses(table.slice(3).to_reader(max_chunksize=2)) == expected
    assert losses(table.to_pandas().iloc[list(range(3, 12))]) == expected
    assert losses(pandas.DataFrame(rows[3:])) == expected


def test_views_and_dictionaries(losses):
    columns = pyarrow.Table.from_pylist(ROWS)
    table = pyarrow.table(
        {
            "prompt": columns["prompt"].cast(pyarrow.string_view()),
            "completion": columns["completion"].dictionary_encode(),
        }
    )
    assert losses(table) == losses(ROWS)


def test_splits_are_refused(losses):
    with pytest.raises(TypeError, match="one split"):
        losses(datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)))


@pytest.mark.parametrize("first", ["torch, pyarrow.parquet", "weft"])
def test_beside_pytorch_and_pyarrow(tmp_path, first):
    script = f"""
import sys; sys.path.insert(0, {PACKAGE!r})
import {first}, json, weft
def train():
    records = []
    weft.train(data={RECORDS!r}, on_metrics=records.append, **{KEYS!r})
    return [record["learning/loss"] for record in records]
before = train()
import torch, pyarrow.parquet
torch.set_num_threads(2)
assert pyarrow.parquet.read_table({RECORDS!r}).num_rows > 0
after = train()
print(json.dumps([before == after, torch.get_num_threads(), (torch.tensor(1e-40) * 2).item() > 0]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert json.loads(printed.splitlines()[-1]) == [True, 2, True]
