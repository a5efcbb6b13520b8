"""Operations for row terms. Each works on an array of any library and inside a compiled loop.

A term that uses only these, `abs` and Python's operators is written once and runs everywhere.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tallymark.array_utils import (
    Array,
    cast,
    get_namespace,
    get_widest_types,
    is_float,
    is_on_host,
    to_device,
)

JITABLE: list[Callable[..., Any]] = []
FUSED: set[Callable[..., Any]] = set()
NO_POSITION = 1 << 40
_FLAGS = frozenset({bool, np.bool_})
_NUMBERS = _FLAGS | {int, float, np.int64, np.float64}


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled loops call `function`. Numba is not imported until a loop is needed."""
    JITABLE.append(function)
    return function


def fused[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jitable`, and a product may be added without being rounded first, which is quicker."""
    FUSED.add(function)
    return jitable(function)


def is_built_in(function: Callable[..., Any]) -> bool:
    """Whether `function` is all Tallymark's own, so that it cannot raise and may be cached."""
    return str(function.__module__).startswith("tallymark.") and function.__closure__ is None


def real(x: Array) -> Array:
    """`x` in the widest float type there is."""
    return x if type(x) is float else cast(x, get_widest_types(x)[0])


def whole(x: Array) -> Array:
    """`x` in the widest integer type there is. The value of a NaN is arbitrary."""
    return cast(x, get_widest_types(x)[1])


def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    if type(condition) in _FLAGS and type(if_true) in _NUMBERS and type(if_false) in _NUMBERS:
        return if_true if condition else if_false
    return get_namespace(condition).where(condition, if_true, if_false)


def both(first: Array, second: Array) -> Array:
    """`first & second`, with no work where one is just `True`."""
    return second if first is True else first if second is True else first & second


def is_whole(x: Array) -> Array:
    return floor(x) == x if is_float(x) else True


def comparable(x: Array) -> Array:
    """`x` in a type in which any class number is exact. Narrower ones would wrap or round it."""
    xp = get_namespace(x)
    return x if x.dtype in (xp.int32, get_widest_types(x)[1]) else real(x)


def zero_unless(condition: Array, x: Array) -> Array:
    """`where(condition, x, 0)` in the type of `x`."""
    return where(condition, x, 0.0)


def floor(x: Array) -> Array:
    return get_namespace(x).floor(x) if is_float(x) else x


def sqrt(x: Array) -> Array:
    return get_namespace(x).sqrt(x)


def exp(x: Array) -> Array:
    return get_namespace(x).exp(x)


def odds(logit: Array, top: Array) -> Array:
    """`exp(logit - top)` for `logit <= top`, in the inputs' precision. Equal infinities give 1."""
    gap = logit - top if is_float(logit) else real(logit) - real(top)
    return exp(where(logit == top, 0.0, gap))


def log(x: Array) -> Array:
    return get_namespace(x).log(x)


def log1p(x: Array) -> Array:
    return get_namespace(x).log1p(x)


def log_ratio(a: Array, b: Array, gap: Array) -> Array:
    """`log(a / b)` for `a >= 0` and `b > 0`. `gap` is `a - b`, with any digits that those lack."""
    return where(gap < 0, -log1p(-gap / a), log1p(gap / b))


@jitable
def maximum(a: Array, b: Array) -> Array:
    """The larger of the two, and `a` if either is NaN."""
    return where(a < b, b, a)


@jitable
def minimum(a: Array, b: Array) -> Array:
    """The smaller of the two, and `a` if either is NaN."""
    return where(a > b, b, a)


def is_wide_integer(x: Array) -> bool:
    """Whether the type of `x` has integers that `real` must round."""
    if type(x) is float or is_float(x):
        return False
    if is_on_host(x):
        return bool(np.asarray(x).itemsize == 8)
    xp = get_namespace(x)
    return bool(xp.iinfo(x.dtype).bits >= xp.finfo(get_widest_types(x)[0]).bits)


@jitable
def integer_residue(x: Array) -> Array:
    """What `real` rounds away from a wide integer."""
    low = real(whole(x) & 2047)
    top = real(clear_low_bits(x))
    return low - ((top + low) - top)


def clear_low_bits(x: Array) -> Array:
    return (x >> 11) << 11


def residue(x: Array) -> Array:
    return integer_residue(x) if is_wide_integer(x) else 0.0


@jitable
def wide_difference(a: Array, b: Array) -> Array:
    return (real(a) - real(b)) + (residue(a) - residue(b))


def difference(a: Array, b: Array) -> Array:
    """`a - b` as a float, with no wrap-around, no overflow and no digits of an integer lost."""
    if is_wide_integer(a) or is_wide_integer(b):
        return wide_difference(a, b)
    return real(a) - real(b)


@jitable
def mixed_equal(a: Array, b: Array) -> Array:
    return (real(a) == real(b)) & (residue(a) == residue(b))


def equal(a: Array, b: Array) -> Array:
    """Exact equality, whatever the two dtypes."""
    if a.dtype == b.dtype or (_is_signed(a) and _is_signed(b)):
        return a == b
    return mixed_equal(a, b)


def _is_signed(x: Array) -> bool:
    return not is_float(x) and get_namespace(x).isdtype(x.dtype, "signed integer")


def position(label: Array, first: int, classes: int) -> Array:
    """A label's place among `classes` from `first`, in a new array.

    On the host any other label gives `NO_POSITION`. A device has screened its labels.
    """
    index = whole(label) - first
    return (
        where((index >= 0) & (index < classes), index, NO_POSITION) if is_on_host(index) else index
    )


def scale_step(x: Array) -> Array:
    """The exponent and first 7 mantissa bits of a float's magnitude, as float64 encodes them."""
    xp = get_namespace(x)
    if x.dtype == xp.float64:
        return abs(x).view(xp.int64) >> 45
    return where(x == 0, 0, (abs(x).view(xp.int32) >> 16) + (1023 - 127) * 128)


def above(x: Array, threshold: float) -> Array:
    """Whether `x` is strictly above `threshold`, which is not rounded to the dtype of `x`."""
    x = real(x)
    return x > (
        float(_rounded_down(threshold)) if x.dtype == get_namespace(x).float32 else threshold
    )


def above_edge(x: Array, edge: Array, bins: float) -> Array:
    """Whether `x` is strictly above `numpy.linspace(0, 1, bins + 1)[edge]`."""
    xp = get_namespace(x)
    if x.dtype != xp.float32:
        return x > edge * (1 / bins)
    edges = to_device(_rounded_down(np.linspace(0, 1, int(bins) + 1)), x)
    return x > xp.take(edges, xp.clip(whole(edge), 0, int(bins)))


def _rounded_down(limits: Array) -> Array:
    """The float32 that a float32 is above just when it is above the limit."""
    nearest = np.asarray(limits, np.float32)
    return np.where(nearest.astype(float) <= limits, nearest, np.nextafter(nearest, -np.inf))


@jitable
def add_pairs(high: Array, low: Array, other_high: Array, other_low: Array) -> tuple[Array, Array]:
    """Add two numbers that are each held as a float and the part that the float rounds away."""
    total = high + other_high
    taken = total - high
    error = (high - (total - taken)) + (other_high - taken) + (low + other_low)
    # An infinite total has no rounding error, and its NaN must not spread.
    error = where(error == error, error, 0.0)
    rounded = total + error
    rest = error - (rounded - total)
    return rounded, where(rest == rest, rest, 0.0)
