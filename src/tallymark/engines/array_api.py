"""The engine in Array API code: for GPUs, tracing, and small jobs that cannot repay compiling.

It implements `base.Engine` for validated blocks, and never reads a value back from the device.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tallymark import ops
from tallymark.array_utils import (
    Array,
    cast,
    compute_row_max_and_argmax,
    count_true,
    get_device,
    get_namespace,
    get_widest_types,
    is_float,
    is_jax,
    is_on_host,
    is_torch,
    promote_half_precision,
    scatter_add,
    to_device,
)
from tallymark.engines import rank_gains
from tallymark.engines.base import CellFunction, CentringRule, Parameters, TermFunction
from tallymark.inputs.batch import Batch, BlockSlice
from tallymark.inputs.block import Block
from tallymark.inputs.predicates import is_missing
from tallymark.inputs.validation import Domain, ValidationRequired

EXACTLY_SUMMED_ROWS = 128
"""Up to here both engines carry every rounding error, so that their sums have the same bits."""

_ROWS_PER_REPLICA = 64
_REPLICATED_CELLS = 1 << 20
_REPLICATED_COUNTS = 1 << 16
_REPLICATED_CELLS_PER_ROW = 64
_PIECE_SCORES, _PIECES = 1 << 22, 64


def split_batch(batch: Batch, is_lean: bool, reads_columns: bool) -> list[BlockSlice]:
    return batch.cuts(False, reads_columns)  # Array code always allocates temporaries.


def accepts_unvalidated(block: Block) -> bool:
    return False


def _to_comparable_dtype(array: Array) -> Array:
    """`array` in a dtype that compares as the compiled loops do."""
    if not is_on_host(array) or array.dtype.kind in "iu":
        return array
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    return array.astype(np.float64, copy=False)


def _mask_flag(flag: Array, block: Block) -> Array:
    return (
        get_namespace(block.keep).zeros_like(block.keep)
        if flag is False
        else ops.both(block.keep, flag)
    )


def _compute_weighted_amount(value: Array, block: Block) -> Array:
    """What each element adds: its value times its weight, and 0 unless it is kept."""
    keep: Array = block.keep
    amount = ops.real(_mask_flag(value, block) if isinstance(value, bool) else value)
    if block.weight is not None:
        amount = amount * ops.real(block.weight)
    return get_namespace(keep).where(keep, amount, 0.0)


def _add_compensation_plane(sums: Array, are_counts: bool) -> Array:
    xp = get_namespace(sums)
    if are_counts and sums.dtype == xp.float64:
        return sums[None, ...]
    return xp.stack([sums, xp.zeros_like(sums)])


def sum_terms(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    size: int, counts: bool,
) -> Array:  # fmt: skip
    xp, is_weighted = get_namespace(block.truth), block.weight is not None
    values = (
        *term(_to_comparable_dtype(block.truth), _to_comparable_dtype(block.pred), parameters),
        True,
    )
    if counts and not is_weighted:
        flags = xp.stack([_mask_flag(v, block) if isinstance(v, bool) else v for v in values])
        flags &= block.keep
        return _add_compensation_plane(
            count_true(xp.reshape(flags, (size, -1)), axis=1), are_counts=True
        )
    amounts = [
        _compute_weighted_amount(value, block) for value in values[: size if is_weighted else -1]
    ]
    totals = [*map(xp.sum, amounts), *([] if is_weighted else [count_true(block.keep)])]
    sums = _add_compensation_plane(xp.stack(totals), are_counts=False)
    if xp is np and block.truth.size <= EXACTLY_SUMMED_ROWS:
        for cell in np.flatnonzero(np.isfinite(sums[0, : len(amounts)])):
            sums[0, cell] = math.fsum(amounts[cell].flat)
            sums[1, cell] = math.fsum([*amounts[cell].flat, -sums[0, cell]])
    return sums


def sum_centred_terms(block: Block, rule: CentringRule) -> None:
    return None


def sum_row_terms(
    truth: Array, pred: Array, term: TermFunction, by_column: Array, size: int
) -> list[Array]:
    xp = get_namespace(pred)
    truth = truth[:, None] if truth.ndim == 1 else truth
    parameter = by_column if xp is np else to_device(by_column, pred)
    values = term(_to_comparable_dtype(truth), _to_comparable_dtype(pred), (parameter,))
    return [xp.sum(ops.real(value), axis=1) for value in values]


def sort_rows(matrix: Array) -> Array:
    return get_namespace(matrix).sort(_to_comparable_dtype(matrix), stable=False)


def _compute_slot_indices(block: Block, by_column: bool) -> Array | None:
    """For each element, the number of its group and column."""
    truth, slots = block.truth, None
    xp, width = get_namespace(truth), truth.shape[1] if by_column and truth.ndim == 2 else 1
    if block.groups is not None:
        slots = xp.reshape(ops.whole(block.groups) * width, (-1, *[1] * (truth.ndim - 1)))
    if by_column:
        columns = xp.arange(width, dtype=get_widest_types(truth)[1], device=get_device(truth))
        slots = columns if slots is None else slots + columns
    return None if slots is None else xp.broadcast_to(slots, truth.shape)


def _clip_cell_index(cell: Array, size: int, block: Block) -> Array:
    """A row that is not kept adds 0, but its cell must exist."""
    cell = get_namespace(cell).where(block.keep, cell, 0)
    if is_on_host(cell) and cell.size and (cell.min() < 0 or cell.max() >= size):
        raise ValidationRequired
    return cell


def scatter_terms(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    cells: tuple[int, ...], counts: bool, by_column: bool = False, is_indexed: bool = True,
) -> Array:  # fmt: skip
    truth, slots = block.truth, _compute_slot_indices(block, by_column)
    xp, width = get_namespace(truth), truth.shape[1] if truth.ndim == 2 else 1
    shape, size = (*block.group_shape, *([width] if by_column else []), *cells), math.prod(cells)
    if parameters and np.ndim(parameters[0]):
        flat = xp.reshape(slots, (-1,))
        parameters = [xp.reshape(xp.take(vector, flat), truth.shape) for vector in parameters]
    given = term(_to_comparable_dtype(truth), _to_comparable_dtype(block.pred), parameters)
    places, values = given if is_indexed else (range(size), (*given, True))
    places = [_clip_cell_index(cell, size, block) if is_indexed else cell for cell in places]
    if slots is not None:
        starts = slots * size
        places = [starts + cell for cell in places]

    # No block has more rows than a float32 counts exactly.
    are_counts = counts and block.weight is None
    amounts = {
        key: cast(_mask_flag(value, block), xp.float32)
        if are_counts
        else _compute_weighted_amount(value, block)
        for key, value in {id(value): value for value in values}.items()
    }
    length, elements = math.prod(shape), math.prod(truth.shape)
    most_cells = _REPLICATED_COUNTS if are_counts else _REPLICATED_CELLS
    most_cells = min(most_cells, _REPLICATED_CELLS_PER_ROW * elements)
    replicas = max(1, min(elements // _ROWS_PER_REPLICA, most_cells // max(length, 1)))
    additions = [
        (xp.reshape(place, (-1,)), xp.reshape(amounts[id(value)], (-1,)))
        for place, value in zip(places, values, strict=True)
    ]
    return _add_compensation_plane(
        xp.reshape(scatter_add(additions, length, replicas), shape), are_counts
    )


def map_term(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    dtype: DTypeLike, fill: int = 0,
) -> Array:  # fmt: skip
    xp = get_namespace(block.truth)
    values = term(_to_comparable_dtype(block.truth), _to_comparable_dtype(block.pred), parameters)
    return xp.where(block.keep, cast(values, _to_device_dtype(dtype, block.truth)), fill)


def _to_device_dtype(dtype: DTypeLike, like: Array) -> Any:
    """A NumPy dtype's counterpart on the device of `like`."""
    name, (real, integer) = np.dtype(dtype).name, get_widest_types(like)
    return {"float64": real, "int64": integer}.get(name) or getattr(get_namespace(like), name)


def _gather_label_scores(scores: Array, labels: Array) -> tuple[Array, Array]:
    """Each label as a column that exists, and its score. The scores are read where they lie."""
    xp = get_namespace(scores)
    columns = xp.clip(ops.whole(labels), 0, scores.shape[-1] - 1)
    own = xp.take_along_axis(scores, xp.reshape(columns, (*scores.shape[:-1], 1)), axis=-1)
    return columns, _to_comparable_dtype(promote_half_precision(xp.reshape(own, (-1,))))


def _iter_score_chunks(scores: Array, limit: int) -> Iterator[Array]:
    """The rows in order, as matrices of at most `limit` scores or of one row."""
    length, inner = scores.shape[0], math.prod(scores.shape[1:])
    if inner > limit and scores.ndim > 2:
        for outer in range(length):
            yield from _iter_score_chunks(scores[outer, ...], limit)
        return
    step = max(1, limit // inner)
    for start in range(0, max(length, 1), step):
        piece = scores[start : min(start + step, length), ...]
        yield get_namespace(scores).reshape(piece, (-1, scores.shape[-1]))


def _iter_indexed_chunks(scores: Array) -> Iterator[tuple[Array, slice]]:
    """Pieces with their row numbers. Scratch is several times a piece, unless XLA fuses it."""
    limit = max(_PIECE_SCORES, math.prod(scores.shape) // (1 if is_jax(scores) else _PIECES))
    start = 0
    for rows in _iter_score_chunks(scores, limit):
        yield rows, slice(start, start := start + rows.shape[0])


def compute_non_max_exp(logit: Array, column: Array, maximum: Array, argmax: Array) -> Array:
    return ops.zero_unless(column != argmax, ops.odds(logit, maximum))


def sum_non_max_exp(logits: Array, argmax: Array) -> Array:
    if not (is_torch(logits) and is_float(logits)):
        return row_sum(logits, argmax, compute_non_max_exp, np.float64)
    # In-place operators take a third of the passes over memory.
    columns, tops = _gather_label_scores(logits, argmax)
    sums = []
    for rows, span in _iter_indexed_chunks(logits):
        # Equal infinities leave NaN, and their odds are 1.
        gaps = (rows - tops[span, None]).nan_to_num_(0.0, neginf=-math.inf)
        sums.append(gaps.exp_().scatter_(1, columns[span, None], 0.0).sum(1))
        del gaps
    return ops.real(get_namespace(logits).concat(sums))


def row_sum(scores: Array, labels: Array, cell: CellFunction, dtype: DTypeLike) -> Array:
    xp, dtype, (label, own) = (
        get_namespace(scores),
        _to_device_dtype(dtype, scores),
        _gather_label_scores(scores, labels),
    )
    columns = xp.arange(scores.shape[-1], dtype=label.dtype, device=get_device(scores))
    sums = []
    for rows, span in _iter_indexed_chunks(scores):
        values = cell(
            _to_comparable_dtype(promote_half_precision(rows)),
            columns,
            own[span, None],
            label[span, None],
        )
        is_flag = values.dtype == xp.bool
        sums.append(count_true(values, 1) if is_flag else xp.sum(values, axis=1, dtype=dtype))
        del values
    return cast(xp.concat(sums), dtype)


def row_argmax(scores: Array, labels: Array | None = None) -> Array:
    return to_argmax_or_nan(*compute_row_max_and_argmax(_to_comparable_dtype(scores)))


def to_argmax_or_nan(peaks: Array, columns: Array) -> Array:
    """`row_argmax`, from what `compute_row_max_and_argmax` gave."""
    xp = get_namespace(peaks)
    return xp.reshape(xp.where(is_missing(peaks), math.nan, ops.real(columns)), (-1,))


def row_pick(scores: Array, labels: Array, bases: Array | None = None) -> Array:
    own = ops.real(_gather_label_scores(scores, labels)[1])
    if bases is None:
        return own
    return subtract_scores(own, row_pick(scores, bases))


def subtract_scores(score: Array, base: Array) -> Array:
    """Equal infinities differ by 0."""
    return ops.where(score == base, 0.0, score - base)


def score_queries(
    rule: rank_gains.GainRule, relevance: Array, scores: Array
) -> rank_gains.QueryGains:
    is_bool = is_on_host(scores) and scores.dtype == bool
    return rank_gains.compute_gains_by_sorting(
        rule, relevance, scores.view(np.uint8) if is_bool else scores
    )


def distinct_rows(words: Array) -> tuple[Array, Array]:
    rows = words.view(f"V{words.strides[0]}")[:, 0]
    _, firsts, codes = np.unique(rows, return_index=True, return_inverse=True)
    return codes, firsts


def factorize(columns: list[Array]) -> tuple[list[Array], Array]:
    joined = np.concatenate(columns, dtype=np.int64, casting="unsafe")
    keys, codes = np.unique(joined, return_inverse=True)
    return np.split(codes, np.cumsum([len(column) for column in columns[:-1]], dtype=int)), keys
