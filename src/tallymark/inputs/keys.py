"""Sorted sets of labels or groups, as NumPy arrays: numbers, or objects for any other kind."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError


def as_keys(values: Iterable[Any]) -> Array:
    """`values` in the order given, as numbers if one dtype holds them all exactly."""
    values = list(values)
    if values and not isinstance(values[0], str | tuple):
        numbers = np.array(values)
        if numbers.dtype.kind in "bif" and numbers.tolist() == values:
            return numbers
    return np.fromiter(values, dtype=object, count=len(values))


def sort_order(keys: Array) -> Array:
    if keys.dtype != object:
        return keys.argsort()
    values = keys.tolist()
    try:
        order = sorted(range(len(values)), key=values.__getitem__)
    except TypeError:
        order = sorted(range(len(values)), key=lambda position: rank_of(values[position]))
    return np.array(order, np.intp)


def rank_of(key: Any) -> tuple[Any, ...]:
    """A sort key that takes any mixture: numbers, then each other kind, then the missing group."""
    if key is None:
        return (2,)
    if isinstance(key, Real):
        return 0, key
    return 1, type(key).__name__, tuple(map(rank_of, key)) if isinstance(key, tuple) else key


def sort_keys(keys: Iterable[Any]) -> list[Any]:
    unsorted = as_keys(keys)
    return unsorted[sort_order(unsorted)].tolist()  # type: ignore[no-any-return]


def check_same_kind(first: Array, second: Array, subjects: tuple[str, str]) -> None:
    kinds = {isinstance(key, str) for key in (*first[:1], *second[:1]) if key is not None}
    if len(kinds) > 1:
        raise InputError(
            f"{subjects[0]} {first[:1].tolist()[0]!r} and {subjects[1]} "
            f"{second[:1].tolist()[0]!r}: text and numbers cannot be mixed."
        )


def merge_keys(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The sorted union of two sorted sets, and where each one's keys lie in it."""
    if not len(first) or not len(second):
        union = first if len(first) else second
        return union, np.arange(len(first)), np.arange(len(second))
    if first.dtype != second.dtype and not (
        _is_exact_as_float(first) and _is_exact_as_float(second)
    ):
        first, second = first.astype(object), second.astype(object)
    joined = np.concatenate([first, second])
    is_object = joined.dtype == object
    # Two sorted runs merge in linear time.
    order = sort_order(joined) if is_object else joined.argsort(kind="stable")
    ordered = joined[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    positions = np.empty(len(joined), np.intp)
    positions[order] = is_new.cumsum() - 1
    union = as_keys(ordered[is_new].tolist()) if is_object else ordered[is_new]
    return union, positions[: len(first)], positions[len(first) :]


def _is_exact_as_float(keys: Array) -> bool:
    return bool(keys.dtype != object and max(-int(keys[0]), int(keys[-1])) <= 2**53)


def find_key_positions(keys: Array, wanted: Array) -> Array:
    """Where each of `wanted` lies among the sorted `keys`, and -1 where it is absent."""
    if keys.dtype == wanted.dtype != object and len(keys):
        nearest = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        return np.where(keys[nearest] == wanted, nearest, -1)
    positions = {key: position for position, key in enumerate(keys.tolist())}
    return np.array([positions.get(key, -1) for key in wanted.tolist()], np.intp)


def compute_key_span(sets: list[Array]) -> range | None:
    """A run of integers that holds these sorted numbers, with room for as many again above."""
    sets = [keys for keys in sets if len(keys)]
    if not sets or any(keys.dtype == object for keys in sets):
        return None
    low, high = min(keys[0].item() for keys in sets), max(keys[-1].item() for keys in sets)
    if not -(2**31) < low <= high < 2**31:
        return None
    return range(math.floor(low) - 1, math.ceil(2 * high - low) + 8)


def are_keys_equal(first: Array, second: Array) -> bool:
    if first is second:
        return True
    if first.dtype != second.dtype or len(first) != len(second):
        return False
    return bool((first == second).all())
