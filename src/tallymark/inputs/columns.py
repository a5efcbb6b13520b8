"""Columns and frames of pandas, Polars and Arrow. None of them is imported here."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.fork import are_polars_threads_lost


class DictionaryArray(NamedTuple):
    """Values as positions in a list of the distinct ones. A negative code is a missing value."""

    codes: Array
    names: Sequence[Any]


class LazyColumn:
    """Rows that cannot be viewed in place, converted a slice at a time."""

    def __init__(
        self, shape: tuple[int, ...], read: Callable[[int, int], Array | DictionaryArray]
    ) -> None:
        self.shape = shape
        self._read = read

    def __getitem__(self, index: tuple[slice, ...]) -> Array | DictionaryArray:
        start, stop, _ = (index[0] if index else slice(None)).indices(self.shape[0])
        return self._read(start, stop)

    def whole(self) -> Array:
        return decode_column(self[()])


def as_lazy(piece: DictionaryArray) -> LazyColumn:
    return LazyColumn(
        piece.codes.shape, lambda a, b: DictionaryArray(piece.codes[a:b], piece.names)
    )


def take_rows(array: Array | None, rows: Array | slice) -> Array:
    """Some rows of a host array or a lazy column. One number for all the rows stays as it is."""
    if array is None or not array.shape:
        return array
    piece = array[()] if isinstance(array, LazyColumn) else array
    return (
        as_lazy(DictionaryArray(piece.codes[rows], piece.names))
        if isinstance(piece, DictionaryArray)
        else piece[rows]
    )


def mask_rows(array: Array, rows: Array) -> Array:
    """A host array or lazy column in which the marked `rows` are missing."""
    piece = array[()] if isinstance(array, LazyColumn) else array
    if isinstance(piece, DictionaryArray):
        return as_lazy(DictionaryArray(np.where(rows, -1, piece.codes), piece.names))
    marks = rows.reshape(-1, *[1] * (piece.ndim - 1))
    return np.ma.MaskedArray(piece, np.ma.getmaskarray(piece) | marks)


def find_column_converter(value: Any) -> Callable[[Any], Array] | None:
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.DataFrame):
            return _from_pandas_frame
        if isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
            return _from_pandas
    if polars := sys.modules.get("polars"):
        if isinstance(value, polars.DataFrame):
            return lambda frame: _stack_columns([_from_polars(c) for c in frame.get_columns()])
        if isinstance(value, polars.Series):
            return _from_polars
    if arrow := sys.modules.get("pyarrow"):
        if isinstance(value, arrow.Table | arrow.RecordBatch):
            return lambda table: _stack_columns([_from_arrow(c) for c in table.columns])
        if isinstance(value, arrow.Array | arrow.ChunkedArray):
            return _from_arrow
    return None


def decode_column(piece: Array | DictionaryArray) -> Array:
    """A piece of a column as a NumPy array, of objects if it was coded."""
    if not isinstance(piece, DictionaryArray):
        return piece
    names = np.fromiter((*piece.names, None), dtype=object)
    return names[np.maximum(piece.codes, -1)]


def _mask_missing(values: Array, missing: Array) -> Array:
    return np.ma.MaskedArray(values, missing) if missing.any() else values


def _stack_columns(columns: list[Array]) -> Array:
    if not columns:
        raise InputError("Cannot score a frame that has no columns.")
    if len(columns) == 1:
        return columns[0]

    def read(start: int, stop: int) -> Array:
        pieces = [decode_column(column[(slice(start, stop),)]) for column in columns]
        is_masked = any(isinstance(piece, np.ma.MaskedArray) for piece in pieces)
        return (np.ma.stack(pieces) if is_masked else np.stack(pieces)).T

    return LazyColumn((columns[0].shape[0], len(columns)), read)


def _list_rows(length: int, width: int, read: Callable[[int, int], tuple[Array, Array]]) -> Array:
    """A column of lists as a matrix. `read` gives the lists' lengths (0 if null) and items."""

    def read_rows(start: int, stop: int) -> Array:
        lengths, items = read(start, stop)
        present = lengths > 0
        uneven = np.flatnonzero(present & (lengths != width))
        if uneven.size:
            raise InputError(
                f"The list at row {start + uneven[0]} has {lengths[uneven[0]]} values, "
                f"and the first has {width}."
            )
        rows = (items.whole() if isinstance(items, LazyColumn) else items).reshape(-1, width)
        if present.all():
            return rows
        padded: Array = np.ma.MaskedArray(np.zeros((len(present), width), rows.dtype), True)
        padded[present] = rows
        return padded

    return LazyColumn((length, width), read_rows)


def _from_pandas_frame(frame: Any) -> Array:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
        head = frame.iloc[:1]
        # A frame that is one block of memory gives a view; one of separate columns would copy.
        if np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy()):
            return frame.to_numpy()
    return _stack_columns([_from_pandas(column) for _, column in frame.items()])


def _from_pandas(column: Any) -> Array:
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, np.dtype):
        values = column.to_numpy()
        present = (
            v for v in values if _get_list_length(v) or not (_is_list(v) or pandas.isna(v) is True)
        )
        if dtype.kind == "O" and (width := _get_list_length(next(present, None))):
            return _list_rows(len(values), width, lambda a, b: _flatten_python_lists(values[a:b]))
        return values
    array = getattr(column, "array", column)
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _from_arrow(array.__arrow_array__())

    def read(start: int, stop: int) -> Array | DictionaryArray:
        piece = array[start:stop]
        if isinstance(dtype, pandas.CategoricalDtype):
            return DictionaryArray(piece.codes, dtype.categories.tolist())
        if hasattr(dtype, "numpy_dtype"):
            zero = dtype.numpy_dtype.type(0)
            return _mask_missing(piece.to_numpy(dtype.numpy_dtype, na_value=zero), piece.isna())
        return np.asarray(piece)

    return LazyColumn((len(array),), read)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | np.ndarray)


def _get_list_length(value: Any) -> int:
    return len(value) if _is_list(value) else 0


def _flatten_python_lists(rows: Array) -> tuple[Array, Array]:
    lengths = np.array(list(map(_get_list_length, rows)))
    return lengths, np.concatenate([np.empty(0, bool), *rows[lengths > 0]])


def _from_polars(column: Any) -> Array:
    polars, dtype = sys.modules["polars"], column.dtype
    is_number = (dtype.is_integer() or dtype.is_float()) and not str(dtype).endswith("128")
    if is_number and column.n_chunks() == 1 and not column.has_nulls():
        return column.to_numpy()
    if isinstance(dtype, polars.List | polars.Array):
        return _from_polars_lists(column)

    def read(start: int, stop: int) -> Array | DictionaryArray:
        piece = column.slice(start, stop - start)
        if is_number or dtype == polars.Boolean:
            if not piece.has_nulls():
                return piece.to_numpy()
            return _mask_missing(
                piece.fill_null(strategy="zero").to_numpy(), piece.is_null().to_numpy()
            )
        if are_polars_threads_lost():  # Any query below would deadlock.
            return np.fromiter(piece.to_list(), dtype=object)
        if dtype == polars.String:
            from tallymark.host_internals.polars import to_local_categorical

            piece = to_local_categorical(piece)
        if isinstance(piece.dtype, polars.Categorical | polars.Enum):
            names = piece.unique().drop_nulls()
            physical = names.to_physical().to_numpy()
            unused = int(physical.max(initial=0)) + 1
            positions = np.full(unused + 1, -1, np.int32)
            positions[physical] = np.arange(len(names))
            codes = piece.to_physical().cast(polars.UInt32).fill_null(unused).to_numpy()
            return DictionaryArray(positions[codes], names.to_list())
        if piece.dtype.is_temporal():
            codes = piece.rank("dense").cast(polars.Int32).fill_null(0).to_numpy() - 1
            return DictionaryArray(codes, piece.drop_nulls().unique().sort().to_list())
        return np.fromiter(piece.to_list(), dtype=object)

    return LazyColumn((len(column),), read)


def _from_polars_lists(column: Any) -> Array:
    def read(start: int, stop: int) -> tuple[Array, Array]:
        piece = column.slice(start, stop - start)
        if are_polars_threads_lost():
            return _flatten_python_lists(np.fromiter(piece.to_list(), dtype=object))
        lengths = (piece.arr if hasattr(piece.dtype, "size") else piece.list).len()
        items = piece.filter(lengths > 0).explode()
        return lengths.cast(int).fill_null(0).to_numpy(), _from_polars(items)

    width = next((len(row) for row in column if row is not None and len(row)), 1)
    return _list_rows(len(column), width, read)


def _from_arrow(column: Any) -> Array:
    arrow, kind = sys.modules["pyarrow"], column.type
    if isinstance(kind, arrow.FixedShapeTensorType) and len(kind.shape) == 1:
        return _from_arrow(column.cast(kind.storage_type))
    if isinstance(column, arrow.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    is_number = arrow.types.is_integer(kind) or arrow.types.is_floating(kind)
    if is_number and isinstance(column, arrow.Array) and not column.null_count:
        return column.to_numpy()

    def piece_of(start: int, stop: int) -> Any:
        piece = column.slice(start, stop - start)
        if isinstance(piece, arrow.Array):
            return piece
        return piece.chunk(0) if piece.num_chunks == 1 else piece.combine_chunks()

    def read_lists(start: int, stop: int) -> tuple[Array, Array]:
        piece = piece_of(start, stop)
        return piece.value_lengths().fill_null(0).to_numpy(), _from_arrow(piece.flatten())

    def read(start: int, stop: int) -> Array | DictionaryArray:
        piece = piece_of(start, stop)
        if is_number or arrow.types.is_boolean(kind):
            if not piece.null_count:
                return piece.to_numpy(zero_copy_only=False)
            filled = piece.fill_null(arrow.scalar(0).cast(kind)).to_numpy(zero_copy_only=False)
            return _mask_missing(filled, piece.is_null().to_numpy(zero_copy_only=False))
        if isinstance(kind, arrow.BaseExtensionType) or arrow.types.is_nested(kind):
            return np.fromiter(piece.to_pylist(), dtype=object)
        coded = piece if arrow.types.is_dictionary(kind) else piece.dictionary_encode()
        codes = coded.indices.cast(arrow.int32())
        codes = codes.fill_null(-1) if codes.null_count else codes
        return DictionaryArray(codes.to_numpy(), coded.dictionary.to_pylist())

    if hasattr(kind, "value_field"):
        width = next((len(row) for row in column if row.is_valid and len(row)), 1)
        return _list_rows(len(column), width, read_lists)
    return LazyColumn((len(column),), read)
