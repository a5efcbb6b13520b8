"""What a metric may work out from a block: one value for each pair, or for each row of scores.

A row with a NaN, or whose given column does not exist, is screened out or gives NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat

_SORTED_AT_ONCE = 1 << 18
"""So that the sorted copy is still in the cache when it is read."""


def map_pairs(block: Block, term: Callable[..., Array], dtype: Any, fill: int = 0) -> Array:
    """`term` of each pair that counts, and `fill` for the rest."""
    return block.engine.map_term(block, term, (), None, dtype, fill)


def map_values(
    block: Block, values: Array, term: Callable[..., Array], parameters: Any, others: Array = None
) -> Array:
    """`term(other, value)` for each row. A NaN is left for the sum to notice."""
    pairs = block.paired(values if others is None else others, values)
    pairs.weight, pairs.ignore, pairs.keep = None, None, True if block.keep is None else block.keep
    return block.engine.map_term(pairs, term, parameters, None, np.float64)


def sum_terms_by_row(block: Block, term: Callable[..., Any], size: int) -> list[Array]:
    """For each row of two matrices, the sum of each of the term's values."""
    columns = np.zeros(block.classes)
    return block.engine.sum_row_terms(block.truth, block.pred, term, columns, size)


def get_member_matrix(block: Block) -> Array:
    """The predictions as a matrix, whatever their axes."""
    return get_namespace(block.pred).reshape(block.pred, (-1, block.classes))


def sum_member_terms(
    block: Block, term: Callable[..., Any], by_column: Array, in_order: bool = False
) -> Array:
    """For each row, the sum of a term of the truth, a member, and its column's parameter."""
    truth, members = block.truth, get_member_matrix(block)
    engine = block.engine

    def sum_rows(truth: Array, members: Array) -> Array:
        members = engine.sort_rows(members) if in_order else members
        return engine.sum_row_terms(truth, members, term, by_column, 1)[0]

    if not (in_order and is_on_host(members)):
        return sum_rows(truth, members)
    step = max(1, _SORTED_AT_ONCE // block.classes)
    starts = range(0, max(len(truth), 1), step)
    return np.concatenate([sum_rows(truth[k : k + step], members[k : k + step]) for k in starts])


def compute_argmax(block: Block) -> Array:
    """The first column with each row's highest score, as a float."""
    return block.engine.row_argmax(block.pred, block.truth)


def as_winners(block: Block) -> Block:
    if block.form is InputFormat.WINNERS:
        return block
    return block.having(pred=compute_argmax(block), form=InputFormat.WINNERS)


def sum_row_cells(block: Block, columns: Array, cell: Callable[..., Array], dtype: Any) -> Array:
    """For each row, the sum of `cell(score, its column, the given column's score, that column)`."""
    return block.engine.row_sum(block.pred, columns, cell, dtype)


def sum_non_max_exp(block: Block, winners: Array) -> Array:
    """For each row of logits, the losers' total probability as a multiple of the winner's."""
    return block.engine.sum_non_max_exp(block.pred, winners)


def as_probability(score: Array, column: Array, own: Array, label: Array) -> Array:
    """A cell for `row_sum` that is NaN outside [0, 1]."""
    return ops.where((score >= 0) & (score <= 1), ops.real(score), math.nan)


def gather_row_scores(block: Block, columns: Array, bases: Array | None = None) -> Array:
    """The score in each given column, less that in its column of `bases`."""
    return block.engine.row_pick(block.pred, columns, bases)
