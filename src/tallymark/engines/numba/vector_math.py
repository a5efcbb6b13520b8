"""`exp` and `log` for compiled loops, right to a few units in the last place.

A call to the C library would keep a loop from vectorising; these have no calls and no branches.
"""

import math
from typing import Any

import numpy as np
from numba import types

from tallymark import ops
from tallymark.engines.numba.intrinsics import bits_of, from_bits
from tallymark.engines.numba.scalar_ops import in_loops
from tallymark.ops import where

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094172321e-06
# Adding this leaves a small number's nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(1, 13))
_ATANH_SERIES = tuple(2 / power for power in range(3, 27, 2))


@ops.fused
def _polynomial(x: float, c: tuple[float, ...]) -> float:
    """Of twelve coefficients, lowest first, as a tree: Horner's chain would wait on each step."""
    x2 = x * x
    x4 = x2 * x2
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * x2
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * x2
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * x2
    return low + (middle + high * x4) * x4


@in_loops(ops.exp, fastmath={"contract"})
def _exp(x: Any) -> Any:
    def exp(x: Any) -> Any:
        shifted = x * (1 / math.log(2)) + _ROUNDER
        twos = shifted - _ROUNDER
        rest = (x - twos * _LN2_HIGH) - twos * _LN2_LOW
        doubled = 2.0 + (rest + rest) * _polynomial(rest, _EXP_SERIES)
        half_scale = from_bits((bits_of(shifted) + 1022) << 52)
        return where(x < -707.0, 0.0, where(x > 709.8, math.inf, doubled * half_scale))

    return exp


@in_loops(ops.odds, fastmath={"contract"})
def _odds(logit: Any, top: Any) -> Any:
    if logit != types.float32:
        return lambda logit, top: ops.exp(where(logit == top, 0.0, ops.real(logit) - ops.real(top)))
    single = np.float32
    rounder, high, low = single(1.5 * 2**23), single(_LN2_HIGH), single(_LN2_LOW)
    c = tuple(single(1 / math.factorial(power)) for power in range(7))

    def in_single_precision(logit: Any, top: Any) -> Any:
        """Three times as quick as in double precision, and right to 3e-7 down to 1e-37."""
        gap = logit - top
        from_top = gap - logit
        rounded_away = (logit - (gap - from_top)) - (top + from_top)
        shifted = gap * single(1 / math.log(2)) + rounder
        twos = shifted - rounder
        x = (gap - twos * high) + (rounded_away - twos * low)
        x2 = x * x
        series = (c[0] + x) + x2 * ((c[2] + c[3] * x) + x2 * ((c[4] + c[5] * x) + x2 * c[6]))
        value = series * from_bits(np.int32((bits_of(shifted) + 127) << 23))
        return where(logit == top, c[0], where(gap > single(-87), value, single(0)))

    return in_single_precision


@in_loops(ops.log_ratio, fastmath={"contract"})
def _log_ratio(a: Any, b: Any, gap: Any) -> Any:
    def log_ratio(a: Any, b: Any, gap: Any) -> Any:
        # Scaled so that neither is subnormal, and their sum cannot overflow.
        scale = where((a < 2.0**-1000) | (b < 2.0**-1000), 2.0**54, 0.25)
        a, b = a * scale, b * scale
        # `near` is b times the power of 2 that brings it nearest to a.
        doublings = (bits_of(a) - bits_of(b) + (1 << 51)) & -(1 << 52)
        near = from_bits(bits_of(b) + doublings)
        ratio = where(doublings == 0, gap * scale, a - near) / (a + near)
        square = ratio * ratio
        rest = ratio * (_polynomial(square, _ATANH_SERIES) * square + 2.0)
        value = np.float64(np.int32(doublings >> 52)) * math.log(2) + rest
        return where((a > 0) & (a + b < math.inf), value, gap * math.inf)

    return log_ratio


@in_loops(ops.log)
def _log(x: Any) -> Any:
    return lambda x: where(x < 0, math.nan, ops.log_ratio(np.float64(x), 1.0, x - 1.0))


@in_loops(ops.log1p)
def _log1p(x: Any) -> Any:
    return lambda x: where(x < -1, math.nan, ops.log_ratio(1.0 + x, 1.0, np.float64(x)))
