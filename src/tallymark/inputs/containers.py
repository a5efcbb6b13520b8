"""Any container as an array: a view of host memory, a device array or a lazily read column."""

import math
import struct
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np

from tallymark.array_utils import Array, is_jax, is_on_host, is_torch, is_traced, to_host
from tallymark.errors import InputError
from tallymark.inputs import columns
from tallymark.inputs.spec import InputSpec

_converters: dict[type, Callable[[Any], Array]] = {}


def as_array(value: Any) -> Array:
    """`value` as a NumPy array, a `LazyColumn` or, off the host, an array of its own library."""
    kind = type(value)
    if kind is np.ndarray:
        return value
    if kind not in _converters:
        _converters[kind] = _select_converter(value)
    return _converters[kind](value)


def as_numpy(value: Any) -> Array:
    """All of `value` in host memory, copied only if it must be."""
    array = as_array(value)
    if isinstance(array, columns.LazyColumn):
        return array.whole()
    return array if is_on_host(array) else to_host([array])[0]


def remove_mask(value: Any) -> Array:
    """`value` as a NumPy array on its way into a framework, whose tensors have no mask."""
    if np.ma.isMaskedArray(value) and value.mask.any():
        raise InputError(
            "An array has masked or null values, which a tensor cannot hold: fill them in, and "
            "give their rows weight 0."
        )
    return np.asarray(value)


def _select_converter(value: Any) -> Callable[[Any], Array]:
    if is_torch(value):
        from tallymark.inputs import tensors

        is_subclass = tensors.has_custom_dispatch(value)
        return tensors.convert_dispatch_subclass if is_subclass else tensors.convert_tensor
    if is_jax(value):
        return _unchanged if is_traced(value) else _from_jax
    if isinstance(value, np.ma.MaskedArray | columns.LazyColumn):
        return _unchanged
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray
    if converter := columns.find_column_converter(value):
        return converter
    if hasattr(value, "__array_namespace__"):
        return _unchanged
    if hasattr(value, "__array__"):
        return np.asarray
    if hasattr(value, "toarray"):
        return _from_sparse
    if isinstance(value, Mapping | Set) or value is None:
        raise InputError(f"Cannot score a {type(value).__name__}: pass an array, list or column.")
    return _from_python


def _unchanged(value: Any) -> Array:
    return value


def _from_jax(array: Any) -> Array:
    is_local = array.is_fully_addressable and next(iter(array.devices())).platform == "cpu"
    return np.asarray(array) if is_local else array


def _from_sparse(matrix: Any) -> Array:
    rows = matrix.tocsr()
    return columns.LazyColumn(rows.shape, lambda start, stop: rows[start:stop].toarray())


def _from_python(value: Any) -> Array:
    if isinstance(value, Iterable) and not isinstance(value, list | tuple | str | bytes):
        value = list(value)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if is_torch(first) or is_jax(first):
        value = [item.tolist() if hasattr(item, "tolist") else item for item in value]
    if isinstance(first, str | bytes):
        return np.array(value, dtype=object)
    try:
        array = _pack_list(value, type(first))
        array = np.asarray(value) if array is None else array
    except ValueError as error:
        raise InputError(f"The rows of a list must all have one length: {error}") from None
    # NumPy turns [1, "a"] into text, and rounds the integer in [2**53 + 1, 0.5].
    kind = array.dtype.kind
    if kind in "US" or (kind == "f" and np.count_nonzero(np.abs(array) >= 2.0**53)):
        return np.array(value, dtype=object)
    return array


def _pack_list(values: Any, kind: type) -> Array | None:
    """A list, or a list of rows, if all of it fits the type `kind`. NumPy is far slower."""
    if kind not in (int, float) or type(values) is not list:
        return None
    shape: tuple[int, ...] = (len(values),)
    if type(values[0]) is list and set(map(type, values)) == {list}:
        shape, values = (len(values), *set(map(len, values))), list(chain.from_iterable(values))
        if len(shape) > 2:
            return None
    code = "q" if kind is int else "d"
    try:
        # Packing would take anything that has __float__, such as a complex NumPy number.
        if kind is float and type(sum(values)) is not float:
            return None
        return np.ndarray(shape, kind, struct.Struct(f"{math.prod(shape)}{code}").pack(*values))
    except struct.error, TypeError, ValueError, OverflowError:
        return None


def check_pandas_order(names: Sequence[str], values: Sequence[Any]) -> None:
    """Refuse pandas objects that pairing by position and by index would pair differently."""
    if (pandas := sys.modules.get("pandas")) is None:
        return
    kinds, indexed = (pandas.Series, pandas.DataFrame), []
    for position, value in enumerate(values):
        if isinstance(value, kinds):
            indexed.append((names[position], value.index))
    for position, (name, index) in enumerate(indexed):
        for other_name, other in indexed[:position]:
            if (
                len(index) == len(other)
                and not index.equals(other)
                and _has_same_labels(index, other)
            ):
                raise create_index_order_error(other_name, name)


def create_index_order_error(first: str, second: str) -> InputError:
    return InputError(
        f"{first} and {second} have the same index labels in a different order. "
        f"Pass {second}.loc[{first}.index] to pair rows by index, "
        f"or {second}.to_numpy() to pair them by position."
    )


def check_column_order(truth: Any, pred: Any, readings: Iterable[InputSpec]) -> None:
    """Refuse a frame whose columns have the names that they pair with, but in another order."""
    if not (given := _list_column_names(pred)):
        return
    beside = _list_column_names(truth)
    for reading in readings:
        if beside and len(beside) == len(given):
            wanted, whose = beside, "y_true has them"
        elif reading.predictions == "values":
            continue
        elif reading.labels and len(reading.labels) == len(given):
            wanted, whose = list(map(str, reading.labels)), "labels= lists them"
        else:
            wanted, whose = list(map(str, range(len(given)))), "without labels= the classes come"
        if given != wanted and sorted(given) == sorted(wanted):
            raise InputError(
                f"The columns of y_pred are {given}, and {whose} in another order. "
                "Reorder one of the two, or pass the columns as an array."
            )


def _list_column_names(frame: Any) -> list[str]:
    if is_torch(frame) or len(getattr(frame, "shape", ())) != 2:
        return []
    names = getattr(frame, "column_names", None) if not hasattr(frame, "iloc") else None
    return list(map(str, names or getattr(frame, "columns", ())))


def _has_same_labels(index: Any, other: Any) -> bool:
    if index.dtype.kind == other.dtype.kind == "i" and (
        index.min() != other.min() or index.max() != other.max()
    ):
        return False
    return bool(index.isin(other).all() and other.isin(index).all())
