"""The Array API functions on symbols that validation and the statistics use.

A reduction along the columns is a node. A reduction over the rows is a sink, and its result is
`Deferred`. A missing function raises AttributeError, which ends the trace.
"""

import builtins
import math
from typing import Any

import numpy as np

from tallymark.engines.triton import deferred, sinks
from tallymark.engines.triton.deferred import Deferred, defer_call, defer_total
from tallymark.engines.triton.nodes import (
    BOOL,
    COLUMN,
    COLUMN_MASK,
    FALSE,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    UntraceableError,
    create_constant,
    create_node,
    select_column,
)
from tallymark.engines.triton.symbols import (
    ROW_COUNT,
    Operand,
    Symbol,
    apply_unary,
    select_where,
)

bool, int8, int32, int64 = BOOL, np.dtype(np.int8), INT32, INT64
float32, float64, inf, nan = FLOAT32, FLOAT64, math.inf, math.nan
where, iinfo = select_where, np.iinfo
stack, concat = deferred.NAMESPACE.stack, deferred.NAMESPACE.concat

type Shape = tuple[int, ...]


def isdtype(dtype: DType, kind: str | tuple[str, ...]) -> builtins.bool:
    return np.isdtype(FLOAT32 if dtype.name == "bfloat16" else dtype, kind)


def finfo(dtype: DType) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def astype(array: Any, dtype: DType, copy: builtins.bool = True) -> Any:
    if dtype == array.dtype:
        return array
    if dtype.kind not in "biu" and dtype.itemsize < 4:
        raise UntraceableError(f"Kernels do not round to {dtype}.")
    return array.convert(dtype)


def asarray(values: Any, device: object = None, copy: builtins.bool | None = None) -> Symbol:
    """A host vector becomes a table, with an item for each column."""
    if isinstance(values, Symbol):
        return values
    vector = np.asarray(values)
    vector = vector.astype(FLOAT64 if vector.dtype.kind == "f" else INT64, casting="safe")
    if vector.ndim != 1:
        raise UntraceableError(f"A table must be a vector, not of shape {vector.shape}.")
    if len(vector) == 1:
        return Symbol(create_constant(vector[0], vector.dtype), (1,))
    node = create_node("lookup", vector.dtype, COLUMN, attribute=vector.tobytes())
    return Symbol(node, vector.shape)


def arange(stop: int, device: object = None) -> Symbol:
    return Symbol(COLUMN, (stop,))


def zeros(shape: int | Shape, dtype: DType, device: object = None) -> Symbol | Deferred:
    shape = (shape,) if isinstance(shape, int) else shape
    if ROW_COUNT in shape:
        return Symbol(create_constant(0, dtype), shape)
    return deferred.defer_zeros(shape)


def zeros_like(array: Symbol | Deferred, dtype: DType | None = None) -> Symbol | Deferred:
    return zeros(array.shape, dtype or array.dtype)


def ones_like(array: Symbol, dtype: DType | None = None) -> Symbol:
    return Symbol(create_constant(1, dtype or array.node.dtype), array.shape)


def reshape(array: Symbol, shape: Shape) -> Symbol:
    if -1 in shape:
        length = math.prod(array.shape) // -math.prod(shape)
        shape = tuple(length if size == -1 else size for size in shape)
    if [size for size in shape if size != 1] != [size for size in array.shape if size != 1]:
        raise UntraceableError("Reshaping a symbol cannot mix its rows and columns.")
    return Symbol(array.node, shape, array.dtype)


def broadcast_to(array: Symbol, shape: Shape) -> Symbol:
    return Symbol(array.node, np.broadcast_shapes(array.shape, shape), array.dtype)


def floor(array: Symbol) -> Symbol:
    return apply_unary("floor", array) if array.node.dtype.kind == "f" else array


def sqrt(array: Symbol) -> Symbol:
    return apply_unary("sqrt", array.promote_to_float())


def exp(array: Symbol) -> Symbol:
    return apply_unary("exp", array.promote_to_float())


def log(array: Symbol) -> Symbol:
    return apply_unary("log", array.promote_to_float())


def log1p(array: Symbol) -> Symbol:
    """Goldberg (1991), Theorem 4. Triton has no log1p that its interpreter can run."""
    shifted = 1 + array.promote_to_float()
    is_identity = (shifted == 1) | (shifted == inf)
    return where(is_identity, array, log(shifted) * (array / (shifted - 1)))


def clip(array: Symbol, low: Operand, high: Operand) -> Symbol:
    return where(array < low, low, where(array > high, high, array))


def take(table: Symbol, indices: Symbol) -> Symbol:
    index = clip(indices, 0, table.shape[0] - 1).convert(INT32)
    return Symbol(select_column(table.node, index.node), indices.shape, table.dtype)


def searchsorted(table: Symbol, values: Symbol) -> Symbol:
    """An unrolled binary search for the number of items below each value."""
    length, count = table.shape[0], Symbol(create_constant(0, INT32), values.shape)
    for bit in reversed(range(length.bit_length())):
        candidate = count + (1 << bit)
        is_below = (candidate <= length) & (take(table, candidate - 1) < values)
        count = where(is_below, candidate, count)
    return count


def reduce_columns(operation: str, array: Symbol, dtype: DType | None = None) -> Symbol:
    """The node of `nodes.ROW_REDUCTIONS` called `operation`."""
    values = array.convert(INT32) if array.node.dtype == BOOL else array
    lowest = -inf if values.node.dtype.kind == "f" else np.iinfo(values.node.dtype).min
    masked = where(Symbol(COLUMN_MASK), values, 0 if operation == "row_sum" else lowest)
    return Symbol(create_node(operation, dtype or masked.dtype, masked.node), array.shape[:1])


def _reduce_last_axis(operation: str, array: Symbol, axis: int) -> Symbol:
    if array.ndim != 2 or axis not in (1, -1):
        raise UntraceableError(f"A symbol of shape {array.shape} has no column axis {axis}.")
    return reduce_columns(operation, array) if array.has_column_axis else array[:, 0]


def sum(array: Symbol, axis: int) -> Symbol:
    is_integer = array.node.dtype.kind in "iu"
    return _reduce_last_axis("row_sum", array.convert(INT64) if is_integer else array, axis)


def max(array: Symbol, axis: int | None = None) -> Symbol | Deferred:
    if axis is not None:
        return _reduce_last_axis("row_max", array, axis)
    values = where(array.bounds_mask, array.convert(FLOAT64), -inf)
    return defer_total(sinks.Maximum(values.node))


def min(array: Symbol, axis: int | None = None) -> Symbol | Deferred:
    negated = max(-array.promote_to_float(), axis)
    return -negated if isinstance(negated, Symbol) else defer_call(lambda x: -x, negated)


def any(array: Symbol, axis: int, keepdims: builtins.bool = False) -> Symbol:
    if array.node.has_columns:
        flags = sum(array.convert(BOOL), axis).convert(BOOL)
    else:
        flags = Symbol(array.convert(BOOL).node, array.shape[:1])
    return flags[:, None] if keepdims else flags


def all(array: Symbol, axis: int) -> Symbol:
    return ~any(~array.convert(BOOL), axis)


def count_nonzero(array: Symbol, axis: int | None = None) -> Any:
    flags = array.convert(BOOL)
    if axis is not None:
        return sum(flags, axis)
    if flags.node is FALSE:
        return deferred.defer_zeros(())
    return defer_total(sinks.ScalarSums(((flags & flags.bounds_mask).node,)))[0, 0]


def scatter_count(index: Symbol, mask: Symbol, size: int) -> Deferred:
    if mask.node is FALSE:
        return deferred.defer_zeros((size,))
    return defer_total(sinks.CountTable((sinks.create_placement(index, mask, size),), size))[0]


def scatter_max(index: Symbol, values: Symbol, size: int) -> Deferred:
    placement = sinks.create_placement(index, values != 0, size, abs(values))
    return defer_total(sinks.MaximumTable((placement,), size))[0]
