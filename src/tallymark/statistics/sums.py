"""Weighted sums of a row term: the statistic behind accuracy, squared error and log loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host, unstack_last
from tallymark.engines import array_api
from tallymark.inputs.batch import Batch
from tallymark.inputs.block import Block
from tallymark.inputs.spec import FROM_SCORES, InputFormat
from tallymark.inputs.threshold_rounding import get_thresholds
from tallymark.inputs.validation import Domain
from tallymark.statistics.base import Statistic
from tallymark.statistics.reductions import as_winners
from tallymark.statistics.state import State, sum_planes

_LONG_COLUMN = 1024
_FEW_COLUMNS = 64


class Term(NamedTuple):
    function: Callable[[Array, Array, Any], tuple[Array, ...]]
    """Truth, prediction and parameters to the values that are summed."""
    parameters: tuple[float, ...] = ()
    size: int = 1
    """How many values it gives."""
    counts: bool = False
    """Whether they are all true or false."""
    domain: Domain | None = None
    is_arithmetic: bool = False
    """Whether it avoids exp and log, whose last bit differs between the engines."""


class RowTerm(NamedTuple):
    """How a row of scores becomes one pair, and the term for that pair."""

    reduce: Callable[[Block], Block]
    term: Term
    domain: Domain | None = None
    """What `reduce` needs of each value in the row."""


def sum_term(block: Block, term: Term, parameters: Any, by_column: bool) -> Array:
    """The sums of the term's values, then of the weights, on the last axis."""
    function, _, size, counts, domain, _ = term
    if by_column and _has_long_columns(block):
        width = block.truth.shape[1]
        by_slot = [p.tolist() if type(p) is np.ndarray else [p] * width for p in parameters]
        parts = [
            sum_term(
                _select_column(block, k), term, tuple(each[k] for each in by_slot), by_column=False
            )
            for k in range(width)
        ]
        return np.stack(parts, axis=1)
    if block.groups is not None or (by_column and block.form is InputFormat.COLUMNS):
        cells = (size + 1,)
        return block.engine.scatter_terms(
            block, function, parameters, domain, cells, counts, by_column, is_indexed=False
        )
    sums = block.engine.sum_terms(block, function, parameters, domain, size + 1, counts)
    return sums[:, None, :] if by_column else sums


def is_one_sum(batch: Batch) -> bool:
    """Whether a term can be summed over the batch with nothing converted first."""
    reading, weight = batch.reading, batch.arrays.weight
    converts = reading.is_binary or reading.one_hot or reading.labels or reading.grouped
    has_plain_weights = weight is None or getattr(weight, "dtype", None) in ("f4", "f8")
    return has_plain_weights and not converts and reading.nan_policy == "raise"


def can_sum_columns_in_place(batch: Batch) -> bool:
    """Whether `sum_term`, by column, will find long columns in each block of Fortran order."""
    reading = batch.reading
    return (
        batch.layout.width <= _FEW_COLUMNS and not reading.grouped and reading.nan_policy != "omit"
    )


def _has_long_columns(block: Block) -> bool:
    """Whether each column lies in one run of memory that repays a call of its own."""
    truth = block.truth
    is_plain = block.form is InputFormat.COLUMNS and block.groups is None and is_on_host(truth)
    return is_plain and len(truth) >= _LONG_COLUMN and truth.strides[0] == truth.itemsize


def _select_column(block: Block, k: int) -> Block:
    column = block.paired(block.truth[:, k], np.ascontiguousarray(block.pred[:, k]))
    if block.weight is not None:
        column.weight = np.ascontiguousarray(block.weight[:, k])
    if block.keep is not None:
        column.keep = block.keep[:, k]
    return column


def list_totals(state: State) -> list[Array]:
    """Each of a term's sums. With one output and no groups they are numbers, which are quicker."""
    sums = state.sums
    if type(sums) is not np.ndarray or state.groups is not None or sums.shape[1:-1] > (1,):
        return unstack_last(sum_planes(sums))
    planes = (sums if sums.ndim == 2 else sums[:, 0]).tolist()
    return list(map(np.float64, planes[0] if len(planes) == 1 else map(add, *planes, strict=True)))


def _get_empty_term(truth: Array, pred: Array, parameters: Any) -> tuple[()]:
    return ()


def sum_weights(block: Block) -> Array:
    """The weight of what counts in a block whose faults have been looked for."""
    if block.weight is block.ignore is block.groups is None and is_on_host(block.truth):
        return np.array([[float(block.truth.size)]])
    pairs = block.having(pred=block.truth)
    return sum_term(pairs, Term(_get_empty_term, size=0, counts=True), (), by_column=False)


@dataclass(frozen=True)
class Sums(Statistic):
    term: Term
    rows: RowTerm | None = None
    by_column: bool = False

    def accumulate(self, block: Block) -> State:
        pairs, term = self.reduced(block)
        return State(sum_term(pairs, term, term.parameters, self.by_column))

    def reduced(self, block: Block) -> tuple[Block, Term]:
        if self.rows is not None and block.form in FROM_SCORES:
            return self.rows.reduce(block), self.rows.term
        if self.reading.threshold is not None:
            return block, self.term._replace(parameters=get_thresholds(block))
        return block, self.term

    @property
    def reads_winners(self) -> bool:
        return self.rows is not None and self.rows.reduce is as_winners

    @property
    def is_built_in(self) -> bool:
        return ops.is_built_in(self.term.function)

    def view(self, state: State) -> list[Array]:
        """The sum of each of the term's values, then the sum of the weights."""
        return list_totals(state)

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain | None:
        return self.rows.domain if self.rows and form in FROM_SCORES else self.term.domain

    def rules(self) -> str:
        return self.term.domain.rule if self.term.domain else ""

    def is_lean(self, batch: Batch) -> bool:
        is_light = self.term.counts or (self.term.is_arithmetic and self.rows is None)
        return is_light and is_one_sum(batch)

    def reads_columns(self, batch: Batch) -> bool:
        return self.by_column and can_sum_columns_in_place(batch)

    def engines_agree(self, elements: int) -> bool:
        is_one_sum = not (self.by_column or self.reading.grouped or self.rows)
        is_short = is_one_sum and elements <= array_api.EXACTLY_SUMMED_ROWS
        return self.term.counts or (self.term.is_arithmetic and is_short)


@dataclass(frozen=True)
class SumsByClass(Sums):
    """The same sums for each true class: that of each score column, or negative and positive."""

    def accumulate(self, block: Block) -> State:
        pairs, term = self.reduced(block)
        classes = block.classes if block.form in FROM_SCORES else 2
        with np.errstate(invalid="ignore"):  # A label that is no class is found by the sum.
            cells = get_namespace(block.truth).clip(ops.whole(block.truth), 0, classes - 1)
        cells = cells if block.groups is None else ops.whole(block.groups) * classes + cells
        count = math.prod(block.group_shape) * classes
        sums = sum_term(
            pairs.having(groups=cells, group_names=range(count)), term, term.parameters, False
        )
        shape = (sums.shape[0], *block.group_shape, classes, sums.shape[-1])
        return State(get_namespace(sums).reshape(sums, shape))

    def view(self, state: State) -> list[Array]:
        return unstack_last(sum_planes(state.sums))

    def is_lean(self, batch: Batch) -> bool:
        return False

    def engines_agree(self, elements: int) -> bool:
        return False
