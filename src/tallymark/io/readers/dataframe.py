"""Data in memory, and NumPy's files, as a part. A column is converted only if it is used."""

import math
import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import polars as pl

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.columns import DictionaryArray, LazyColumn
from tallymark.inputs.containers import as_array, as_numpy
from tallymark.inputs.decoding import factorize, is_missing
from tallymark.inputs.groups import encode_groups, get_category_order
from tallymark.inputs.keys import as_keys
from tallymark.io.partition import Frames, Partition, add_row_numbers, choose_batch_size
from tallymark.io.readers.arrow import ArrowPartition, scan_stream


def open_frame(source: Any, name: str, scratch: str) -> Partition:
    """A frame of pandas, Polars or Arrow, a dict of columns, an Arrow stream, or one array."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return ArrowPartition(name, source)
    if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
        keys = dict.fromkeys(key for record in source for key in record)
        source = {key: [record.get(key) for record in source] for key in keys}
    if hasattr(source, "column_names") and hasattr(source, "flatten"):
        while (flat := source.flatten()).num_columns != source.num_columns or (
            flat.column_names != source.column_names
        ):
            source = flat
    if isinstance(source, Mapping) or (hasattr(source, "iloc") and hasattr(source, "columns")):
        columns = list(source.items())
    elif hasattr(source, "column_names"):
        columns = [(key, source[key]) for key in source.column_names]
    elif hasattr(source, "__arrow_c_stream__") and not hasattr(source, "__array__"):
        return scan_stream(name, source, scratch)
    elif hasattr(source, "__len__"):
        return InMemoryPartition(name, {"values": source}, is_array=True)
    else:
        raise InputError(
            f"Expected a file, frame or array, and {name} is a {_get_type_name(source)}."
        )
    if len({str(key) for key, _ in columns}) < len(columns):
        raise InputError(f"Two columns of {name} have one name.")
    frame = InMemoryPartition(name, {str(key): values for key, values in columns})
    if hasattr(source, "iloc"):
        levels = map(source.index.get_level_values, range(source.index.nlevels))
        frame.time_levels = {str(x.name or "index"): x for x in levels if x.dtype.kind == "M"}
    return frame


def _get_type_name(value: object) -> str:
    return type(value).__name__


class InMemoryPartition(Partition):
    time_levels: Mapping[str, Array] = MappingProxyType({})
    """Those of a pandas index that hold dates."""

    def __init__(self, name: str, data: Mapping[str, Array], is_array: bool = False) -> None:
        self.name, self.columns, self.is_array, self._data = name, list(data), is_array, data
        self._converted: dict[str, pl.Series] = {}
        for column in (column for column in data if not hasattr(data[column], "__len__")):
            raise InputError(
                f"{column!r} is a {_get_type_name(data[column])}, not a column of values."
            )
        shapes = (getattr(values, "shape", None) or [len(values)] for values in data.values())
        self.size = 8 * sum(map(math.prod, shapes))

    def _series(self, column: str) -> pl.Series:
        if column not in self._converted:
            self._converted[column] = to_polars_series(self._data[column]).alias(column)
        return self._converted[column]

    def add_time_alias(self, column: str, alias: str) -> None:
        """For one of its columns, or of its `time_levels`."""
        values = self._data[column] if column in self._data else self.time_levels[column]
        self._data = {**self._data, alias: strip_pandas_time(values)}

    def read_head(self, column: str, row_count: int) -> pl.Series:
        """Without converting the rest of the column."""
        values = self._data[column]
        head = values.iloc[:row_count] if hasattr(values, "iloc") else values[:row_count]
        return to_polars_series(strip_pandas_time(head))

    def dtype(self, column: str) -> pl.DataType:
        return self._series(column).dtype

    def read(self, columns: Sequence[str]) -> Frames:
        series = list(map(self._series, columns))
        if len(lengths := set(map(len, series))) > 1:
            raise InputError(f"The columns of {self.name} must have one length: {sorted(lengths)}.")
        return add_row_numbers(
            pl.DataFrame(series).iter_slices(choose_batch_size(s.dtype for s in series))
        )

    def category_order(self, column: str) -> list[object]:
        return get_category_order(self._data[column])

    def describe(self, row: int) -> str:
        return f"{self.name}, row {row}"  # As its owner would index it.


class NpzPartition(InMemoryPartition):
    def __init__(self, name: str, path: str) -> None:
        with np.load(path) as archive:
            self.name, self.columns, self._path = name, archive.files, path
        self.size, self._converted = 4 * os.path.getsize(path), {}
        self.is_array = len(self.columns) == 1

    def _series(self, column: str) -> pl.Series:
        if column not in self._converted:
            with np.load(self._path) as archive:
                self._converted[column] = to_polars_series(archive[column]).alias(column)
        return self._converted[column]

    def category_order(self, column: str) -> list[object]:
        return []

    describe = Partition.describe


class NpyPartition(Partition):
    def __init__(self, name: str, path: str) -> None:
        self.name, self.size, self._path = name, os.path.getsize(path), path
        try:
            array = np.load(path, mmap_mode="r")
        except ValueError as error:
            if "objects" not in str(error):
                raise
            raise InputError(f"{name} holds pickled objects, which are never loaded.") from None
        self.columns, self._rows = array.dtype.names or ["values"], len(array)
        self.is_array = not array.dtype.names

    def _series(self, column: str, rows: slice) -> pl.Series:
        # Mapped anew for each batch, or the pages read would count as the process's memory.
        array = np.load(self._path, mmap_mode="r")[rows]
        return to_polars_series(np.array(array if self.is_array else array[column])).alias(column)

    def dtype(self, column: str) -> pl.DataType:
        return self._series(column, slice(1)).dtype

    def read(self, columns: Sequence[str]) -> Frames:
        step = choose_batch_size(map(self.dtype, columns))
        return add_row_numbers(
            pl.DataFrame([self._series(name, slice(start, start + step)) for name in columns])
            for start in range(0, self._rows, step)
        )


def strip_pandas_time(column: Array) -> Array:
    """Pandas' times as NumPy's, in UTC, which `to_polars_series` need not keep as objects."""
    is_pandas = type(column).__module__.partition(".")[0] == "pandas" and column.ndim == 1
    kind = column.dtype.kind if is_pandas else ""
    return column.to_numpy(f"{kind}8[us]") if kind in ("M", "m") else column


def to_polars_series(column: Array) -> pl.Series:
    """Any column that a metric can read. What Polars has no type for stays Python objects."""
    if isinstance(column, pl.Series):
        return column
    if hasattr(column, "iloc") and column.ndim == 1 and column.dtype.kind in "mM":
        codes, names = encode_groups(column, "a column")  # They stay pandas' own timestamps.
        return pl.Series(names, dtype=pl.Object).gather(codes)
    array = as_array(column)
    values = array[()] if isinstance(array, LazyColumn) else as_numpy(array)
    if not isinstance(values, DictionaryArray) and values.shape[1:] == (1,):
        values = values[:, 0]
    if not isinstance(values, DictionaryArray) and values.dtype.kind in "OSU" and values.ndim == 1:
        values = factorize(
            np.ma.filled(values.astype(object), None) if np.ma.is_masked(values) else values,
            "a column",
        )
    if isinstance(values, DictionaryArray):
        return _convert_objects([*values.names, None]).gather(
            values.codes % (len(values.names) + 1)
        )
    if values.dtype.kind == "O":
        return pl.Series(values.tolist(), strict=False)
    if np.ma.is_masked(values) and values.ndim == 1:
        return to_polars_series(values.data).scatter(np.flatnonzero(values.mask), None)
    values = values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind in "fV" and dtype.itemsize == 2:
        dtype = np.dtype(np.float32)
    elif dtype.kind in "mM" and dtype.name not in ("datetime64[D]", "datetime64[ns]"):
        dtype = np.dtype(f"{dtype.kind}8[us]")
    return pl.Series(np.ascontiguousarray(values, dtype))


def _convert_objects(values: list[Any]) -> pl.Series:
    values = [
        None if is_missing(v) else v.item() if isinstance(v, np.generic) else v for v in values
    ]
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    is_plain = kinds in ({str}, {bytes}, set()) or as_keys(present).dtype != object
    return pl.Series(values, dtype=None if is_plain else pl.Object, strict=False)
