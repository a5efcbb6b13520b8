"""Groups and clusters of any type. A missing group is a group, None, which sorts last."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tallymark.array_utils import Array, is_float, is_on_host
from tallymark.inputs.columns import DictionaryArray, LazyColumn
from tallymark.inputs.containers import as_array, as_numpy
from tallymark.inputs.decoding import Decoded, as_named, factorize, is_missing, merge_masks

_SPARE_CODES = 1 << 16


def add_missing_group(groups: Decoded) -> Decoded:
    values, missing, _ = groups
    if is_on_host(values) and is_float(values):
        missing = merge_masks(missing, values != values)
    if missing is None or not missing.any():
        return groups
    if missing.all():
        return Decoded(np.zeros(missing.shape, np.int32), None, [None])
    codes, names = as_named(groups._replace(values=np.where(missing, 0, values)))
    return Decoded(np.where(missing, len(names), codes), None, [*names, None])


def encode_groups(column: Any, name: str) -> DictionaryArray:
    """A column as codes for the values in it, which keep their own type."""
    codes, names = _encode_column(column, name)
    if not set(map(type, names)) <= {int, str}:
        names = [None if is_missing(name) else name for name in names]
    numbers: dict[Any, int] = {}
    table = [numbers.setdefault(name, len(numbers)) for name in (*names, None)]
    codes, used = _remove_unused_codes(np.array(table).take(codes))
    names = list(numbers)
    return DictionaryArray(codes, [names[k] for k in used.tolist()])


def _encode_column(column: Any, name: str) -> DictionaryArray:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(column, pandas.Series | pandas.Index) and column.dtype != object:
        codes, names = column.factorize()
        return DictionaryArray(codes, names.tolist())
    array = as_array(column)
    piece = array[()] if isinstance(array, LazyColumn) else as_numpy(array)
    if isinstance(piece, DictionaryArray):
        return piece
    values = np.ma.getdata(piece)
    if values.dtype.kind == "O":
        codes, names = factorize(values, name)
    else:
        codes, distinct = _remove_unused_codes(values)
        if distinct.dtype.kind in "mM" and np.datetime_data(distinct.dtype)[0] == "ns":
            distinct = distinct.astype(f"{distinct.dtype.kind}8[us]")  # Or they would be integers.
        names = distinct.tolist()
    return DictionaryArray(
        np.where(piece.mask, -1, codes) if np.ma.is_masked(piece) else codes, names
    )


def _remove_unused_codes(values: Array) -> tuple[Array, Array]:
    """Codes from 0 with none unused, and the value of each."""
    if values.dtype.kind in "iu" and values.size:
        low, high = int(values.min()), int(values.max())
        if low >= 0 and high < values.size + _SPARE_CODES:
            is_used = np.zeros(high + 1, bool)
            is_used[values] = True
            return (is_used.cumsum() - 1).take(values), is_used.nonzero()[0]
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, distinct


def combine_groups(columns: Sequence[DictionaryArray]) -> DictionaryArray:
    """Each row's combination of groups, named by a tuple."""
    codes, names = columns[0].codes, [(name,) for name in columns[0].names]
    for column in columns[1:]:
        width = len(column.names)
        codes, used = _remove_unused_codes(codes * width + column.codes)
        names = [(*names[k // width], column.names[k % width]) for k in used.tolist()]
    return DictionaryArray(codes, names)


def get_category_order(column: Any) -> list[Any]:
    """The categories of an ordered categorical column, and nothing for any other."""
    dtype = getattr(column, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return list(dtype.categories)  # type: ignore[union-attr]
    if not getattr(getattr(column, "type", None), "ordered", False):
        return []
    chunks = getattr(column, "chunks", [column])
    return list(dict.fromkeys(name for chunk in chunks for name in chunk.dictionary.to_pylist()))
