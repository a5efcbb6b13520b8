"""Whether a row counts, and whether its values can be used.

The compiled loops ask this of one row as they sum, and `validate_block` of whole arrays.
"""

import math
from typing import Any

from tallymark import ops
from tallymark.array_utils import Array


@ops.jitable
def is_not_ignored(truth: Array, ignore: Any) -> Array:
    if ignore is None:
        return True
    return truth != ignore


@ops.jitable
def has_weight(weight: Array) -> Array:
    return weight != 0


@ops.jitable
def is_missing(value: Array) -> Array:
    return value != value


@ops.jitable
def is_weight(weight: Array) -> Array:
    return (weight >= 0) & (weight < math.inf)


@ops.jitable
def is_class(label: Array, first: int, stop: int) -> Array:
    """Whether it is a whole number in `range(first, stop)`."""
    number = ops.comparable(label)
    is_inside = number >= first
    is_inside &= number < stop
    return ops.both(is_inside, ops.is_whole(number))


def is_whole_probability(total: Array, classes: int, strictness: float = 1.0) -> Array:
    """Whether a row's total is as near 1 as rounding to one decimal could leave it."""
    return abs(total - 1) <= min(0.05 * classes + 1e-6, 0.5) / strictness


@ops.jitable
def is_zero_or_one(label: Array) -> Array:
    return (label == 0) | (label == 1)
