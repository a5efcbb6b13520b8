"""The Triton functions that generated kernels call."""

import triton
import triton.language as tl

_LOG2_E = tl.constexpr(1.4426950408889634)
_NO_COLUMN = tl.constexpr(2**31 - 1)


@triton.jit
def take_maximum(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.maximum(first, second, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def reduce_maxima(maxima: tl.tensor, columns: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's maximum, which is NaN if a lane is, and the lowest of `columns` that has it."""
    maximum = tl.max(maxima, 1, keep_dims=True)
    candidates = tl.where(maxima == maximum, tl.maximum(columns, 0), _NO_COLUMN)
    argmax = tl.min(tl.where(maxima != maxima, -1, candidates), 1, keep_dims=True)
    if maxima.dtype.is_floating():
        maximum = tl.where(argmax < 0, float("nan"), maximum)
    return maximum, argmax


@triton.jit
def compute_exp_distance(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """`exp(-abs(first - second))`. Equal infinities give 1, since `minimum` drops their NaN."""
    return tl.exp2(tl.minimum(tl.abs(first - second) * -_LOG2_E, 0.0))


@triton.jit
def update_exp_sums(sums: tl.tensor, maxima: tl.tensor, values: tl.tensor) -> tl.tensor:
    """The online softmax of Milakov and Gimelshein (2018), without the 1 of each lane's maximum.

    Adding that 1 would round away the loss of a confident prediction.
    """
    term = compute_exp_distance(values, maxima)
    return tl.fma(sums, tl.where(values > maxima, term, 1.0), term)


@triton.jit
def reduce_exp_sums(
    sums: tl.tensor, maxima: tl.tensor, is_argmax: tl.tensor, maximum: tl.tensor, width: tl.tensor
) -> tl.tensor:
    rescaled = (sums + 1) * compute_exp_distance(maxima, maximum)
    total = tl.sum(tl.where(is_argmax, sums, rescaled), 1, keep_dims=True)
    # Masked lanes hold -inf, and must not tie with a row that has nothing else.
    return tl.where(maximum == float("-inf"), (width - 1).to(total.dtype), total)


@triton.jit
def gather_column(
    rows: tl.tensor, column: tl.tensor, stride: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    return tl.load(rows + column.to(tl.int64) * stride, mask, 0)


@triton.jit
def add_atomic(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.atomic_add(pointers, values, mask, sem="relaxed")


@triton.jit
def maximize_atomic(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Without a sign, floats order as their bits do, and NaN comes last."""
    bits = values.to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF
    tl.atomic_max(pointers.to(tl.pointer_type(tl.int64)), bits, mask, sem="relaxed")


@triton.jit
def store_maximum(pointer: tl.tensor, lanes: tl.tensor) -> None:
    old = tl.load(pointer)
    has_nan = tl.max((lanes != lanes).to(tl.int32)) > 0
    maximum = tl.where(has_nan, float("nan"), tl.max(lanes))
    tl.debug_barrier()
    tl.store(pointer, take_maximum(old, maximum))


@triton.jit
def add_histogram(counts: tl.tensor, bins: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return counts + tl.histogram(tl.ravel(tl.where(mask, bins, 0)), counts.shape[0], tl.ravel(mask))


@triton.jit
def add_dense(
    sums: tl.tensor, index: tl.tensor, mask: tl.tensor, amounts: tl.tensor, size: tl.constexpr
) -> tl.tensor:
    """Add `amounts` to their cells of `sums`, whose rows are chunks of consecutive cells."""
    chunk_size: tl.constexpr = sums.shape[1]
    index, amounts = tl.ravel(tl.where(mask, index, -1))[None, :], tl.ravel(amounts)[None, :]
    for chunk in range((size + chunk_size - 1) // chunk_size):
        cells = chunk * chunk_size + tl.arange(0, chunk_size)[:, None]
        totals = tl.sum(tl.where(index == cells, amounts, 0.0), 1)[None, :]
        sums += tl.where(tl.arange(0, sums.shape[0])[:, None] == chunk, totals, 0.0)
    return sums
