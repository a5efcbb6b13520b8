"""What `tallymark.ops` means for one number inside a compiled loop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from tallymark import ops
from tallymark.engines.numba.intrinsics import bits_of, select

INLINED = {"error_model": "numpy", "forceinline": True}


def in_loops[Picker](function: Any, **options: Any) -> Callable[[Picker], Picker]:
    """Decorate what picks the compiled body of `function`, given the types of its arguments."""
    return overload(function, jit_options=INLINED | options, strict=False)  # type: ignore[no-any-return]


def _is_wide(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and kind.bitwidth == 64


@in_loops(ops.where)
def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return lambda condition, if_true, if_false: select(condition, if_true, if_false)


@in_loops(ops.zero_unless)
def _zero_unless(condition: Any, x: Any) -> Any:
    return lambda condition, x: select(condition, x, type(x)(0))


@in_loops(ops.real)
def _real(x: Any) -> Any:
    return lambda x: np.float64(x)


@in_loops(ops.whole)
def _whole(x: Any) -> Any:
    if isinstance(x, types.Float):
        # Converting a float that is out of range is undefined in LLVM, not merely arbitrary.
        return lambda x: np.int64(select(abs(x) < 2.0**63, x, 0.0))
    return lambda x: np.int64(x)


@in_loops(ops.floor)
def _floor(x: Any) -> Any:
    return (lambda x: np.floor(x)) if isinstance(x, types.Float) else lambda x: x


@in_loops(ops.both)
def _both(first: Any, second: Any) -> Any:
    return lambda first, second: first & second


@in_loops(ops.is_whole)
def _is_whole(x: Any) -> Any:
    return (lambda x: np.floor(x) == x) if isinstance(x, types.Float) else lambda x: True


@in_loops(ops.comparable)
def _comparable(x: Any) -> Any:
    return lambda x: x


@in_loops(ops.position)
def _position(label: Any, first: Any, classes: Any) -> Any:
    def position(label: Any, first: Any, classes: Any) -> Any:
        index = ops.whole(label) - first
        return select(np.uint64(index) < np.uint64(classes), index, ops.NO_POSITION)

    return position


@in_loops(ops.scale_step)
def _scale_step(x: Any) -> Any:
    return lambda x: bits_of(abs(x)) >> 45


@in_loops(ops.above)
def _above(x: Any, threshold: Any) -> Any:
    return lambda x, threshold: np.float64(x) > threshold


@in_loops(ops.above_edge)
def _above_edge(x: Any, edge: Any, bins: Any) -> Any:
    return lambda x, edge, bins: x > edge * (1 / bins)


@in_loops(ops.sqrt)
def _sqrt(x: Any) -> Any:
    return lambda x: math.sqrt(x)


@in_loops(ops.clear_low_bits)
def _clear_low_bits(x: Any) -> Any:
    return lambda x: (x >> np.uint8(11)) << np.uint8(11)


@in_loops(ops.residue)
def _residue(x: Any) -> Any:
    return (lambda x: ops.integer_residue(x)) if _is_wide(x) else lambda x: 0.0


@in_loops(ops.difference)
def _difference(a: Any, b: Any) -> Any:
    if _is_wide(a) or _is_wide(b):
        return lambda a, b: ops.wide_difference(a, b)
    return lambda a, b: np.float64(a) - np.float64(b)


@in_loops(ops.equal)
def _equal(a: Any, b: Any) -> Any:
    both_integers = isinstance(a, types.Integer) and isinstance(b, types.Integer)
    if a == b or not (_is_wide(a) or _is_wide(b)) or (both_integers and types.uint64 not in (a, b)):
        return lambda a, b: a == b
    return lambda a, b: ops.mixed_equal(a, b)
