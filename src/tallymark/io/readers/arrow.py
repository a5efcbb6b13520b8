"""What Polars can scan: Parquet, Arrow files and streams, and its own frames."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import polars as pl

from tallymark.errors import needs_extra
from tallymark.host_internals.polars import (
    collect_batches,
    scan_arrow_dataset,
    scan_arrow_stream,
    unwrap_extension,
)
from tallymark.inputs.groups import get_category_order
from tallymark.io.partition import (
    BATCH_ROWS,
    ROW,
    Frames,
    Partition,
    add_row_numbers,
    choose_batch_size,
    count_distinct_rows,
    create_temp_file,
)

_PIECE_ROWS = 32 * BATCH_ROWS
_SPARK_VECTOR = {"type", "size", "indices", "values"}
_PERIOD = "pandas.period"


class ArrowPartition(Partition):
    def __init__(self, name: str, source: pl.DataFrame | pl.LazyFrame, path: str | None = None):
        """A query with no `path` is the user's own, and runs only when its rows are read."""
        self.name, self._query, self._path, self._start = name, source.lazy(), path, 0
        self._rows: int | None = None
        self.size = 1 << 30
        if isinstance(source, pl.DataFrame):
            self._rows, self.size = source.height, int(source.estimated_size())
        elif path:
            self._rows = source.select(pl.len()).collect().item()
            self.size = max(os.path.getsize(path), 16 * (self._rows or 0))
        self._fields: dict[str, tuple[pl.Expr, pl.DataType]] = {}
        for position, (column, dtype) in enumerate(source.collect_schema().items()):
            self._add_field(column, pl.nth(position), dtype)
        self.columns = list(self._fields)

    def _add_field(self, name: str, values: pl.Expr, dtype: pl.DataType) -> None:
        values, storage_dtype, extension_name, metadata = unwrap_extension(values, dtype)
        dtype = _to_dtype_instance(storage_dtype)
        if extension_name == _PERIOD:
            to_periods = partial(_decode_pandas_periods, json.loads(metadata)["freq"])
            values, dtype = (
                values.map_batches(to_periods, pl.Object, is_elementwise=True),
                pl.Object(),
            )
        if isinstance(dtype, pl.Struct) and {f.name for f in dtype.fields} == _SPARK_VECTOR:
            is_dense = values.struct["type"] == 1
            values, dtype = pl.when(is_dense).then(values.struct["values"]), pl.List(pl.Float64)
            values = values.cast(dtype)
        self._fields[name] = values, dtype
        for position, field in enumerate(dtype.fields if isinstance(dtype, pl.Struct) else ()):
            self._add_field(
                f"{name}.{field.name}", values.struct[position], _to_dtype_instance(field.dtype)
            )

    def dtype(self, column: str) -> pl.DataType:
        return self._fields[column][1]

    def _select(self, columns: Sequence[str]) -> pl.LazyFrame:
        return self._query.select(self._fields[c][0].alias(str(k)) for k, c in enumerate(columns))

    def read(self, columns: Sequence[str]) -> Frames:
        query, rows = self._select(columns), choose_batch_size(map(self.dtype, columns))
        is_short = self._rows is not None and self._rows <= rows
        frames = [query.collect()] if is_short else collect_batches(query, rows)
        return add_row_numbers(frames, self._start)

    def count(self, columns: Sequence[str]) -> Frames:
        if self._rows is None:
            yield from super().count(columns)
            return
        query, start, step = self._select(columns), 0, BATCH_ROWS
        while start < self._rows:
            frame = count_distinct_rows(query.slice(start, step).with_row_index(ROW), [ROW])
            yield frame.with_columns(frame[ROW].cast(pl.Int64) + (self._start + start))
            # The more the rows repeat, the longer a slice can be in the same memory.
            growth = min(16, max(1, BATCH_ROWS // max(frame.height, 1)))
            start, step = start + step, min(step * growth, 1 << 30)

    def category_order(self, column: str) -> list[object]:
        dtype = self.dtype(column)
        if self._path and isinstance(dtype, pl.Categorical):
            # Polars drops the order that Arrow's own writers record.
            with suppress(ImportError):
                return get_category_order(
                    _open_pyarrow_dataset(self._path).head(1, [column]).column(0)
                )
        return list(dtype.categories) if isinstance(dtype, pl.Enum) else []

    def describe(self, row: int) -> str:
        return super().describe(row) if self._path else f"{self.name}, row {row}"

    def pieces(self) -> Sequence[Partition]:
        found = []
        for start in range(0, self._rows or 0, _PIECE_ROWS):
            found.append(piece := copy(self))
            piece._query, piece._start = self._query.slice(start, _PIECE_ROWS), start
            piece._rows = min(_PIECE_ROWS, (self._rows or 0) - start)
        return found or [self]


def _to_dtype_instance(dtype: Any) -> pl.DataType:
    return dtype if isinstance(dtype, pl.DataType) else dtype()


def _decode_pandas_periods(frequency: str, ordinals: pl.Series) -> pl.Series:
    with needs_extra("pandas"):
        from pandas import Period
    periods = {k: Period(ordinal=k, freq=frequency) for k in ordinals.drop_nulls().unique()}
    return pl.Series(list(map(periods.get, ordinals.to_list())), dtype=pl.Object)


def _is_parquet(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def scan_file(name: str, path: str) -> Partition:
    scan = pl.scan_parquet if _is_parquet(path) else pl.scan_ipc
    query = scan(path, glob=False, hive_partitioning=False)
    if scan is pl.scan_ipc and pl.Categorical in query.collect_schema().dtypes():
        with suppress(ImportError):  # Polars cannot read the missing categories that pandas writes.
            query = scan_arrow_dataset(_open_pyarrow_dataset(path))
    return ArrowPartition(name, query, path)


def _open_pyarrow_dataset(path: str) -> Any:
    from pyarrow import dataset

    return dataset.dataset(path, format="parquet" if _is_parquet(path) else "ipc")


def scan_stream(name: str, stream: Any, scratch: str) -> Partition:
    """An Arrow stream may give its rows only once, so they are copied to a file as they come."""
    with create_temp_file(scratch) as path:
        scan_arrow_stream(stream).sink_parquet(path, compression="lz4")
    return scan_file(name, path)


def scan_stream_file(name: str, path: str, scratch: str) -> Partition:
    try:
        from pyarrow import ipc
    except ImportError:
        return ArrowPartition(name, pl.read_ipc_stream(path).lazy(), path)
    with open(path, "rb") as file:
        return scan_stream(name, ipc.open_stream(file), scratch)
