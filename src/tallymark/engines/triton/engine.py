"""The `base.Engine` for symbols. Its sums are `Deferred`, and name the sinks that compute them."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike

from tallymark import ops
from tallymark.array_utils import Array, get_namespace
from tallymark.engines import array_api
from tallymark.engines.array_api import sum_row_terms as sum_row_terms
from tallymark.engines.base import CellFunction, CentringRule, Parameters, TermFunction
from tallymark.engines.triton import namespace as xp
from tallymark.engines.triton import sinks
from tallymark.engines.triton.deferred import Deferred, defer_call, defer_total, defer_zeros
from tallymark.engines.triton.nodes import (
    BOOL,
    COLUMN,
    FALSE,
    FLOAT64,
    GROUP,
    INT32,
    WIDTH,
    UntraceableError,
    create_node,
    select_column,
)
from tallymark.engines.triton.symbols import Operand, Symbol, convert_to_symbol
from tallymark.inputs.batch import Batch, BlockSlice
from tallymark.inputs.block import Block
from tallymark.inputs.validation import Domain

MAX_DENSE_CELLS = 256
"""The most weighted cells that are summed without atomics. The cost per row grows with them."""
MAX_PROGRAM_SLOTS = 4096
"""The most groups times columns for which each program keeps its own sums."""
MAX_CENTRED_GROUPS = 64
"""Each tile is read once for each group."""

_MAX_HISTOGRAM_BINS = 256
_CORNER_CLASSES = 32
_MAX_COLUMN_CELLS = 8
# The first round finds the mean. The second finds it to the last bit, so a constant has no spread.
_CENTRING_ROUNDS = 2


def split_batch(batch: Batch, is_lean: bool, reads_columns: bool) -> list[BlockSlice]:
    return [BlockSlice((), 0, batch.layout.rows)]


def accepts_unvalidated(block: Block) -> bool:
    return False


def _compute_amount(value: Operand, block: Block, is_count: bool) -> Symbol:
    """What each element adds: a flag or a weighted value, and 0 unless the element is kept."""
    keep: Array = block.keep
    keep, amount = keep & keep.bounds_mask, convert_to_symbol(value)
    if is_count or (amount.dtype == BOOL and block.weight is None):
        return amount.convert(BOOL) & keep  # type: ignore[no-any-return]
    amount = amount.convert(FLOAT64)
    return xp.where(keep, amount if block.weight is None else amount * ops.real(block.weight), 0.0)


def sum_terms(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    size: int, counts: bool,
) -> Deferred:  # fmt: skip
    values = (*term(block.truth, block.pred, parameters), True)
    amounts = [_compute_amount(value, block, counts and block.weight is None) for value in values]
    return defer_total(sinks.ScalarSums(tuple(amount.node for amount in amounts)))


def scatter_terms(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    cells: tuple[int, ...], counts: bool, by_column: bool = False, is_indexed: bool = True,
) -> Deferred:  # fmt: skip
    width, size = block.truth.shape[1] if block.truth.ndim == 2 else 1, math.prod(cells)
    shape = (*block.group_shape, *([width] if by_column else []), *cells)
    slot_count, is_count = math.prod(shape) // size, counts and block.weight is None
    result = term(block.truth, block.pred, parameters)
    indices, values = result if is_indexed else (range(size), (*result, True))
    amounts = [_compute_amount(value, block, is_count) for value in values]
    pairs: list[tuple[Array, Symbol]]
    slot = _compute_slot(block, width if by_column else 1)

    is_by_column_only = block.groups is None and 1 < slot_count <= MAX_PROGRAM_SLOTS
    if is_by_column_only and (not is_indexed or size <= _MAX_COLUMN_CELLS):
        if is_indexed:
            pairs = list(zip(indices, amounts, strict=True))
            amounts = [
                reduce(operator.add, [xp.where(index == cell, x, 0) for index, x in pairs])
                for cell in range(size)
            ]
        sums = _sum_by_column(amounts, width, 1 if is_count else 2)
    elif not is_count and not is_indexed and slot_count <= MAX_DENSE_CELLS:
        columns = [_sum_dense([(slot, amount)], slot_count) for amount in amounts]
        sums = xp.stack(columns, axis=-1)
    else:
        pairs = [(slot * size + index, x) for index, x in zip(indices, amounts, strict=True)]
        if is_count:
            sums = _count_cells(pairs, slot_count * size, cells if slot_count == 1 else ())
        elif slot_count * size <= MAX_DENSE_CELLS:
            sums = _sum_dense(pairs, slot_count * size)
        else:
            placements = _create_placements(pairs, slot_count * size)
            sums = defer_total(sinks.WeightedTable(placements, slot_count * size))
    return defer_call(lambda array: array.reshape(len(array), *shape), sums)


def _compute_slot(block: Block, width: int) -> Symbol:
    """For each element, the index of its group and, if `width` is above 1, its column."""
    slot = convert_to_symbol(0) if block.groups is None else Symbol(block.groups.node) * int(width)
    return slot + Symbol(COLUMN) if width > 1 else slot


def _create_placements(
    pairs: Sequence[tuple[Symbol, Symbol]], size: int
) -> tuple[sinks.Placement, ...]:
    return tuple(
        sinks.create_placement(index, amount.convert(BOOL), size, amount)
        for index, amount in pairs
        if amount.node is not FALSE
    )


def _sum_dense(pairs: Sequence[tuple[Symbol, Symbol]], size: int) -> Deferred:
    placements = _create_placements(pairs, size)
    return defer_total(sinks.DenseSums(placements, size)) if placements else defer_zeros((2, size))


def _count_cells(
    pairs: Sequence[tuple[Symbol, Symbol]], size: int, cells: tuple[int, ...]
) -> Deferred:
    """`cells` is the shape of an ungrouped table, whose lowest classes are the likeliest."""
    row_length, corner = size, (1, size) if size <= _MAX_HISTOGRAM_BINS else (0, 0)
    if size > _MAX_HISTOGRAM_BINS and len(cells) == 2 and cells[1] > _MAX_COLUMN_CELLS:
        side = math.isqrt(_MAX_HISTOGRAM_BINS)
        row_length = cells[1]
        corner = (side, side) if cells[0] == cells[1] else (cells[0], _CORNER_CLASSES)
    return defer_total(sinks.CountTable(_create_placements(pairs, size), size, row_length, corner))


def _load_state(index: Symbol) -> Symbol:
    return Symbol(create_node("state", FLOAT64, index.node))


def _sum_tile(amount: Symbol) -> Symbol:
    if amount.node.is_constant:
        return convert_to_symbol(0.0)
    amount = amount.convert(FLOAT64 if amount.dtype.kind == "f" else INT32)
    return Symbol(create_node("tile_sum", amount.dtype, amount.node)).convert(FLOAT64)


def _sum_by_column(amounts: list[Symbol], width: int, plane_count: int) -> Deferred:
    stores, plane_size = [], int(width) * len(amounts)
    for cell, amount in enumerate(amounts):
        indices = [
            Symbol(COLUMN) * len(amounts) + (cell + k * plane_size) for k in range(plane_count)
        ]
        old, added = [_load_state(index) for index in indices], _sum_tile(amount)
        new = [old[0] + added] if plane_count == 1 else ops.add_pairs(old[0], old[1], added, 0.0)
        stores += [(index.node, value.node) for index, value in zip(indices, new, strict=True)]
    return defer_total(sinks.TileUpdate(tuple(stores), (plane_count, plane_size), 1))


def sum_centred_terms(block: Block, rule: CentringRule) -> tuple[Deferred, Deferred]:
    """Each program moves its shifts to the mean of its rows so far before it adds a tile."""
    width = int(block.truth.shape[1]) if block.truth.ndim == 2 else 1
    group_count, shift_count = math.prod(block.group_shape), rule.shift_count
    if group_count > MAX_CENTRED_GROUPS or group_count * width > MAX_PROGRAM_SLOTS:
        raise UntraceableError(f"{group_count} groups of {width} columns are too many to centre.")
    slot = Symbol(GROUP) * width + (Symbol(COLUMN) if width > 1 else 0)
    if block.groups is not None:
        block = block.having(keep=block.keep & (Symbol(block.groups.node) == Symbol(GROUP)))

    def sum_values(shifts: list[Symbol]) -> list[Symbol]:
        values = (*rule.compute_terms(block.truth, block.pred, shifts), True)
        return [_sum_tile(_compute_amount(value, block, False)) for value in values]

    # A slot holds the sums, their rounding errors and the shifts.
    size = len(sum_values([convert_to_symbol(0.0)] * shift_count))
    slot_size = 2 * size + shift_count
    indices = [slot * slot_size + cell for cell in range(slot_size)]
    old = [_load_state(index) for index in indices]
    old_sums, old_shifts = [old[k] + old[size + k] for k in range(size)], old[2 * size :]

    def compute_additions(shifts: list[Symbol]) -> list[Symbol]:
        offsets = [before - after for before, after in zip(old_shifts, shifts, strict=True)]
        gains = rule.compute_gains(old_sums, [xp.where(old_sums[-1] > 0, x, 0.0) for x in offsets])
        return [*map(operator.add, [*gains[:-1], 0.0], sum_values(shifts), strict=True)]

    shifts = old_shifts
    for _ in range(_CENTRING_ROUNDS):
        sums = [*map(operator.add, old_sums, compute_additions(shifts), strict=True)]
        means = [shift + sums[k] / sums[-1] for k, shift in enumerate(shifts)]
        shifts = [xp.where(abs(mean) < math.inf, mean, 0.0) for mean in means]
    pairs = [
        ops.add_pairs(old[k], old[size + k], addition, 0.0)
        for k, addition in enumerate(compute_additions(shifts))
    ]
    new = [*(high for high, _ in pairs), *(low for _, low in pairs), *shifts]
    stores = tuple((index.node, value.node) for index, value in zip(indices, new, strict=True))

    def merge_programs(cells: Array) -> tuple[Array, Array]:
        stack = get_namespace(cells).stack
        planes = stack([cells[..., :size], cells[..., size : 2 * size]])
        return rule.merge_partials(planes, stack([cells[..., k] for k in range(-shift_count, 0)]))

    sink = sinks.Partials(stores, (*block.group_shape, width, slot_size), group_count)
    merged = defer_call(merge_programs, defer_total(sink))
    return merged[0], merged[1]


def map_term(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    dtype: DTypeLike, fill: int = 0,
) -> Symbol:  # fmt: skip
    values = term(block.truth, block.pred, parameters).convert(np.dtype(dtype))
    return xp.where(block.keep, values, fill)  # type: ignore[arg-type]


def row_argmax(scores: Symbol, labels: Array | None = None) -> Symbol:
    maximum = xp.reduce_columns("row_max", scores)
    columns = xp.reduce_columns("row_argmax", scores, INT32)
    return xp.where(maximum != maximum, math.nan, columns.convert(FLOAT64))


def _pick_scores(scores: Symbol, labels: Symbol) -> tuple[Symbol, Symbol]:
    """Each label as a column that exists, and its score."""
    columns = xp.clip(ops.whole(labels), 0, Symbol(WIDTH) - 1).convert(INT32)
    return columns, Symbol(select_column(scores.node, columns.node), labels.shape)


def row_sum(scores: Symbol, labels: Symbol, cell: CellFunction, dtype: DTypeLike) -> Symbol:
    columns, picked = _pick_scores(scores, labels)
    values = cell(scores, xp.arange(scores.shape[1]), picked[:, None], columns[:, None])
    values = values if values.dtype == BOOL else values.convert(np.dtype(dtype))
    return xp.sum(values, axis=1).convert(np.dtype(dtype))


def row_pick(scores: Symbol, labels: Symbol, bases: Symbol | None = None) -> Symbol:
    picked = _pick_scores(scores, labels)[1].convert(FLOAT64)
    if bases is None:
        return picked
    return array_api.subtract_scores(picked, row_pick(scores, bases))  # type: ignore[no-any-return]


def sum_non_max_exp(logits: Symbol, argmax: Symbol) -> Symbol:
    # The online form finds the same argmax in the same pass.
    return xp.reduce_columns("row_non_max_exp_sum", logits.promote_to_float()).convert(FLOAT64)


def _reject_operation(*arguments: object, **options: object) -> NoReturn:
    raise UntraceableError("Kernels neither sort nor hash.")


sort_rows = score_queries = distinct_rows = factorize = _reject_operation
