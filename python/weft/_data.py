"""Data in memory as a file that Weft reads. It is named by its contents, so a run can resume."""

import hashlib
import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, Protocol

from . import _native
from ._keys import Path, to_json

BATCH_ROWS = 1000


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


# A datasets.Dataset is an iterable of dicts. The tables of PyArrow, pandas and Polars are streams.
Data = Path | Iterable[Mapping[str, Any]] | ArrowStream


def is_a(data: object, package: str, name: str) -> bool:
    """Without importing the package."""
    return any(
        (kind.__module__.partition(".")[0], kind.__name__) == (package, name)
        for kind in type(data).__mro__
    )


def write_rows(rows: Iterable[object], file: BinaryIO) -> int:
    count = 0
    for count, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise TypeError(
                f"row {count} of the data is a {type(row).__name__}; give dicts, such as "
                "{'text': ...}, or name several files with one glob"
            )
        # pandas has NaN for an empty cell.
        cells = {
            name: None if isinstance(cell, float) and math.isnan(cell) else cell
            for name, cell in row.items()
        }
        try:
            file.write(to_json(cells).encode() + b"\n")
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"row {count} of the data: {error}") from None
    return count


def write_frame(frame: Any, file: BinaryIO) -> int:
    """Without its index. Its columns may hold any object, which Arrow's cannot."""
    for start in range(0, len(frame), BATCH_ROWS):
        lines = frame.iloc[start : start + BATCH_ROWS].to_json(
            orient="records", lines=True, force_ascii=False, date_format="iso", double_precision=15
        )
        file.write(lines.encode())
    return len(frame)


def write_tables(tables: Iterable[Any], file: BinaryIO) -> int:
    from pyarrow.parquet import ParquetWriter

    writer, count = None, 0
    try:
        for table in tables:
            # Without Arrow's own schema, views and dictionaries read back as plain strings.
            writer = writer or ParquetWriter(file, table.schema, store_schema=False)
            writer.write(table, row_group_size=BATCH_ROWS)
            count += len(table)
    finally:
        if writer:
            writer.close()
    return count


def write_data(data: Any, file: BinaryIO) -> tuple[int, str]:
    """Gives the count of rows, and the suffix of the format."""
    if is_a(data, "datasets", "Dataset"):
        columns = None if data.format["output_all_columns"] else data.format["columns"]
        # What a transform gives, or a column of free-form JSON holds, is not what the table has.
        if data.format["type"] == "custom":
            return write_rows(data, file), "jsonl"
        if "Json(" in repr(data.features):
            return write_rows(data.with_format(None, columns), file), "jsonl"
        return write_tables(data.with_format("arrow", columns).iter(BATCH_ROWS), file), "parquet"
    if is_a(data, "pandas", "DataFrame"):
        return write_frame(data, file), "jsonl"
    if hasattr(data, "__arrow_c_stream__"):
        from pyarrow import RecordBatchReader

        return write_tables(RecordBatchReader.from_stream(data), file), "parquet"
    if isinstance(data, Mapping):
        raise TypeError(
            f"the data is a {type(data).__name__} of {list(data)[:5]}; give a list of rows, "
            "or one split, such as data['train']"
        )
    if isinstance(data, Iterable):
        return write_rows(data, file), "jsonl"
    raise TypeError(f"the data is a {type(data).__name__}; give a path, a list of dicts or a table")


def data_path(data: Data) -> str:
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    folder = os.path.join(os.path.abspath(_native.cache_directory()), "data")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial, digest = os.path.join(scratch, "data"), hashlib.sha256()
        with open(partial, "wb") as file:
            count, suffix = write_data(data, file)
        if count == 0:
            raise ValueError("the data has no rows")
        with open(partial, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
            os.fsync(file.fileno())
        path = os.path.join(folder, f"data-{digest.hexdigest()[:16]}.{suffix}")
        if not os.path.exists(path):  # A run may be reading it.
            os.replace(partial, path)
    return path
