"""Walking a result, which is a number, an array, or a tuple or dict of those."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError, capture_warnings
from tallymark.metrics.per_class import create_per_class, create_per_class_rows
from tallymark.statistics.segments import RaggedSegments


def create_nan_result(empty: Any, compute: Any) -> Any:
    """NaN in the shape that the result would have had."""
    try:
        with capture_warnings():
            return _fill_with_nan(compute())
    except InputError:
        return empty


def map_result(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    items = map(change, value)
    return value._make(items) if hasattr(value, "_make") else tuple(items)


def _fill_with_nan(value: Any) -> Any:
    if isinstance(value, dict | tuple):
        return map_result(_fill_with_nan, value)
    return np.full(value.shape, np.nan) if isinstance(value, np.ndarray) else math.nan


def attach_classes(value: Any, classes: list[Any] | None) -> Any:
    if classes is not None and isinstance(value, tuple):
        return map_result(lambda part: attach_classes(part, classes), value)
    return (
        create_per_class(value, classes)
        if classes is not None and isinstance(value, np.ndarray)
        else value
    )


def has_nan(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(has_nan, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and bool(np.count_nonzero(value != value))
    return isinstance(value, (float, np.generic)) and bool(value != value)


# The rest take the results of many groups at once, along the first axis of each array.


def detect_nan_groups(value: Any) -> Array:
    if isinstance(value, tuple):
        return np.any([*map(detect_nan_groups, value)], axis=0)
    if isinstance(value, RaggedSegments):
        return value.runs.kept(value.values != value.values).sizes > 0
    return (value != value).any(axis=tuple(range(1, value.ndim)))


def mask_invalid_groups(value: Any, is_spoiled: Array) -> Any:
    if isinstance(value, tuple):
        return map_result(lambda part: mask_invalid_groups(part, is_spoiled), value)
    if isinstance(value, RaggedSegments):
        return value.spoiled(is_spoiled)
    return np.where(is_spoiled, np.nan, value.T).T


def iter_group_values(value: Any, dtype: Any, classes: list[Any] | None) -> Iterable[Any]:
    if isinstance(value, tuple):
        parts = zip(*(iter_group_values(part, dtype, classes) for part in value), strict=True)
        return map(partial(tuple.__new__, type(value)), parts)
    if isinstance(value, RaggedSegments):
        return value.vectors(dtype)
    if classes is not None:
        return create_per_class_rows(value.astype(dtype or value.dtype), classes)
    is_float = dtype is None and value.ndim == 1
    return value.tolist() if is_float else value.astype(dtype or value.dtype)  # type: ignore[no-any-return]
