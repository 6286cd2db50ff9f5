"""Writes tests/fixtures/formats/sorted/ with pyarrow. A document is its number in three digits of
base 128, as tests/data/numbered_files.h has it."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parent.parent / "fixtures/formats/sorted"
DOCUMENTS = 12000
SHARDS = 16


def numbered(first: int, end: int) -> pa.Table:
    digits = [[i >> 14, i >> 7 & 127, i & 127] for i in range(first, end)]
    return pa.table({"text": pa.array(digits, pa.list_(pa.int32()))})


def write_parquet(name: str, table: pa.Table, rows: int | None = None) -> None:
    options = {"compression_level": 19, "use_dictionary": False}
    pq.write_table(table, FOLDER / name, row_group_size=rows, compression="zstd", **options)


def write_arrow(name: str, table: pa.Table) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(FOLDER / name, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=5000)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    write_parquet("large.parquet", numbered(0, 240000))
    write_parquet("one.parquet", numbered(0, DOCUMENTS))
    write_parquet("groups.parquet", numbered(0, DOCUMENTS), 100)
    write_arrow("one.arrow", numbered(0, DOCUMENTS))
    for shard in range(SHARDS):
        table = numbered(shard * DOCUMENTS // SHARDS, (shard + 1) * DOCUMENTS // SHARDS)
        write_parquet(f"shard-{shard:02}.parquet", table)
        write_arrow(f"shard-{shard:02}.arrow", table)


if __name__ == "__main__":
    main()
