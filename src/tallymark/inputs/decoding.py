"""A slice of any host array as plain numbers, with its text and missing values set apart."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.columns import DictionaryArray
from tallymark.messages import mark_argument

PLAIN_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefd")
_NONE = np.array(None)


class Decoded(NamedTuple):
    values: Array
    missing: Array | None = None
    names: list[Any] | None = None
    """If the values are not plain numbers: what each of them stands for."""


def is_plain(array: Array) -> bool:
    """Whether the compiled loops can read `array` as it is."""
    return type(array) is np.ndarray and (
        array.dtype in PLAIN_DTYPES or (array.dtype.type.__name__ == "bfloat16")
    )


def decode(piece: Array | DictionaryArray, name: str) -> Decoded:
    if is_plain(piece):
        return Decoded(np.asarray(piece))
    if isinstance(piece, DictionaryArray):
        return _decode_names(piece.codes, piece.names)
    if isinstance(piece, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(piece)
        data = np.where(mask, _NONE, piece.data) if piece.dtype.kind == "O" else piece.data
        values, missing, names = decode(np.asarray(data), name)
        return Decoded(values, merge_masks(mask if mask.any() else None, missing), names)
    kind = piece.dtype.kind
    if kind in "biu":
        return Decoded(piece.astype(piece.dtype.newbyteorder("=")))
    if kind == "f" or piece.dtype.name.startswith("float"):
        return Decoded(piece.astype(np.float64))
    if kind == "M":
        piece = np.where(np.isnat(piece), _NONE, np.datetime_as_string(piece, unit="auto"))
    elif kind not in "OUST":
        raise InputError(
            f"{mark_argument(name)} has dtype {piece.dtype}: it must hold real numbers or text."
        )
    return _decode_names(*factorize(piece, name))


def merge_masks(first: Array | None, second: Array | None) -> Array | None:
    """The union of two masks, where None marks nothing."""
    if first is None or second is None:
        return second if first is None else first
    return first | second


def factorize(piece: Array, name: str) -> DictionaryArray:
    positions: dict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        codes = np.fromiter(map(positions.__getitem__, piece.ravel().tolist()), np.int32)
    except TypeError as error:
        raise InputError(
            f"{mark_argument(name)} must hold numbers or text, in rows of one length: {error}."
        ) from None
    return DictionaryArray(codes.reshape(piece.shape), list(positions))


def _decode_names(codes: Array, names: Sequence[Any]) -> Decoded:
    missing = codes < 0 if codes.size and codes.min() < 0 else None
    if set(map(type, names)) == {str}:
        return Decoded(codes if missing is None else np.maximum(codes, 0), missing, list(names))
    cleaned = [_clean(value) for value in names]
    if None in cleaned:
        missing = merge_masks(missing, np.array([value is None for value in cleaned])[codes])
    present = [value for value in cleaned if value is not None] or [0]
    cleaned = [present[0] if value is None else value for value in cleaned] or present
    if missing is not None:
        codes = np.maximum(codes, 0)
        missing = missing if missing.any() else None
    if all(isinstance(value, Real) for value in cleaned):
        numbers = np.array(cleaned)
        if numbers.dtype.kind != "O" and numbers.tolist() == cleaned:
            return Decoded(numbers[codes], missing)
    return Decoded(codes, missing, cleaned)


def is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    is_marked = value is None or value is np.ma.masked or (pandas and value is pandas.NA)
    return bool(is_marked or value != value)


def _clean(value: Any) -> Any:
    """`value` as a Python number or string, and None if it marks a missing value."""
    if isinstance(value, np.generic):
        value = value.item()
    if is_missing(value):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return value


def is_text(names: Sequence[Any] | None, name: str) -> bool:
    """Whether decoded labels are text. Those that are not are numbers, or an error."""
    if names is None:
        return False
    kinds = set(map(type, names))
    if all(issubclass(kind, str) for kind in kinds):
        return True
    if all(issubclass(kind, Real) for kind in kinds):
        return False
    for value in names:
        if not isinstance(value, str | Real):
            raise InputError(
                f"{mark_argument(name)} holds {value!r}: it must hold numbers, booleans or text."
            )
    text = next(value for value in names if isinstance(value, str))
    number = next(value for value in names if not isinstance(value, str))
    raise InputError(f"{mark_argument(name)} mixes text ({text!r}) and numbers ({number!r}).")


def as_numbers(decoded: Decoded, name: str) -> Array:
    """The values of something that must be numeric: scores, targets or weights."""
    if decoded.names is None:
        return decoded.values
    if is_text(decoded.names, name):
        raise InputError(
            f"{mark_argument(name)} holds text ({decoded.names[0]!r}): it must hold numbers."
        )
    return np.array(decoded.names, np.float64)[decoded.values]


def as_named(decoded: Decoded) -> tuple[Array, list[Any]]:
    """Codes and what they stand for, also for plain numbers."""
    if decoded.names is not None:
        return decoded.values, decoded.names
    distinct, codes = np.unique(decoded.values, return_inverse=True)
    return codes.reshape(decoded.values.shape), distinct.tolist()
