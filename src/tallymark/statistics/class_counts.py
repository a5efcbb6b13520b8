"""Counts for each class, or for each pair of classes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host, sum_last
from tallymark.errors import InputError
from tallymark.inputs.batch import Batch
from tallymark.inputs.block import Block
from tallymark.inputs.keys import sort_order
from tallymark.inputs.spec import InputFormat
from tallymark.inputs.validation import Domain
from tallymark.statistics import multilabel
from tallymark.statistics.by_class import WHOLE_LABELS, ByClass, count_pairs
from tallymark.statistics.count_views import Counts, Matrix
from tallymark.statistics.state import State, sum_planes, take
from tallymark.statistics.sums import Term, is_one_sum, sum_term

# With this many rows for each pair of classes, one addition into a matrix is quicker than two.
_ROWS_PER_PAIR = 8


def _compute_class_cells(truth: Array, pred: Array, parameters: Any) -> Any:
    """Four tables, of hits, misses, false alarms and, to be thrown away, hits again."""
    first, classes = parameters
    row, column = ops.position(truth, first, classes), ops.position(pred, first, classes)
    offset = ops.whole(row != column) * classes
    row += offset  # In place, so that array code holds fewer arrays at once.
    column += 3 * classes - offset
    return (row, column), (True, True)


def _compute_correctness_flags(truth: Array, pred: Array, parameters: Any) -> tuple[Array, ...]:
    is_hit = ops.equal(truth, pred)
    return is_hit, ~is_hit, False


_HITS_AND_MISSES = Term(_compute_correctness_flags, size=3, counts=True, domain=WHOLE_LABELS)
_POOLED_HOST = np.arange(2), np.array([0, 1, 2, 2, 2, 1])
_POOLED_DEVICE = np.arange(-1, 2), np.array([2, 2, 2, *_POOLED_HOST[1]])


@dataclass(frozen=True)
class ClassCounts(ByClass):
    """Hits, misses and false alarms for each class. Memory follows the classes seen."""

    per_row: tuple[multilabel.Ratio, ...] = ()
    """Scores of each multilabel row to sum as well, for `average="samples"`."""

    pools: bool = False
    """Whether only the totals of hits and misses are needed, which are quicker to count."""

    def cells(self, classes: int) -> tuple[int, int]:
        return classes, 3

    def count(self, block: Block, classes: range, domain: Domain | None) -> Array:
        size, is_plain = len(classes), block.weight is None and block.groups is None
        if (
            is_plain
            and is_on_host(block.truth)
            and _ROWS_PER_PAIR * size * size <= len(block.truth)
        ):
            matrix = count_pairs(block, classes, domain)[0]
            hits = matrix.diagonal()
            return np.array([[hits, matrix.sum(1) - hits, matrix.sum(0) - hits]]).mT
        parameters = classes.start, size
        tables = block.engine.scatter_terms(
            block, _compute_class_cells, parameters, domain, (4, size), True
        )
        return tables[..., :3, :].mT

    def engines_agree(self, elements: int) -> bool:
        return not self.per_row

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain | None:
        if form is InputFormat.COLUMNS:
            return multilabel.get_domain(self.reading)
        return super().domain(form, is_on_host or self.pools)

    def rules(self) -> str:
        own = WHOLE_LABELS.rule if self.pools else super().rules()
        return f"{own} {multilabel.get_domain(self.reading).rule}"

    def fuller(self) -> ClassCounts:
        return replace(self, pools=False)

    def is_lean(self, batch: Batch) -> bool:
        is_light = self.pools or getattr(batch.arrays.pred, "dtype", None) == np.bool_
        form = batch.layout.form
        return (
            form is InputFormat.SCORES or (is_light and form is InputFormat.PAIRS)
        ) and is_one_sum(batch)

    def accumulate(self, block: Block) -> State:
        if block.form is InputFormat.COLUMNS:
            return State(multilabel.count(block, self.per_row))
        if self.pools and block.form is InputFormat.PAIRS and block.names is None:
            return self._pooled(block)
        if block.unanswered is None:
            return super().accumulate(block)
        # A row with no answer is counted apart as a hit, which then becomes a miss.
        weight, gaps = 1.0 if block.weight is None else ops.real(block.weight), block.unanswered
        shares = [ops.real(mask) * weight for mask in (~gaps, gaps)]
        answered = super().accumulate(block.having(weight=shares[0]))
        hits = super().accumulate(block.having(weight=shares[1], pred=block.truth))
        return self.combine(answered, hits._replace(sums=take(hits.sums, np.array([1, 0, 2]), -1)))

    def _pooled(self, block: Block) -> State:
        """The counts there would be if every truth were class 0 and every miss class 1."""
        totals = sum_term(block, _HITS_AND_MISSES, (), by_column=False)
        # A device has the class -1 too.
        is_on_host = type(totals) is np.ndarray
        labels, cells = _POOLED_HOST if is_on_host else _POOLED_DEVICE
        sums = take(totals, cells, -1)
        state = State(get_namespace(sums).reshape(sums, (*sums.shape[:-1], -1, 3)), labels=labels)
        # Rows that do not count must not settle whether the labels are numbers or text.
        return self.tidy(state) if is_on_host and not np.count_nonzero(totals) else state

    def check_agreement(self, first: State, second: State) -> None:
        if (first.labels is None) != (second.labels is None):
            raise InputError("A multilabel matrix cannot be added to single labels.")
        if first.labels is not None and self.pools:
            # Its numeric labels are stand-ins, which a message must not quote.
            if len({isinstance(x, str) for state in (first, second) for x in state.labels[:1]}) > 1:
                raise InputError("Some rows' labels are text: text and numbers cannot be mixed.")
        elif first.labels is not None:
            super().check_agreement(first, second)
        elif first.sums.shape[-2] != second.sums.shape[-2]:
            widths = [state.sums.shape[-2] - 1 - len(self.per_row) for state in (first, second)]
            raise InputError("Earlier rows had {} columns, and these have {}.".format(*widths))

    def weight(self, state: State) -> Array:
        sums = sum_planes(state.sums)
        return sums[..., -1, 2] if state.labels is None else sum_last(sums[..., 0] + sums[..., 1])

    def view(self, state: State) -> Counts:
        sums = sum_planes(state.sums)
        if state.labels is not None:
            labels, cells = self.named(state), (sums[..., 0], sums[..., 1], sums[..., 2])
            is_compact, may_miss = (
                sums.ndim == 2 and is_on_host(sums),
                self.reading.nan_policy == "miss",
            )
            counts = Counts(labels, *cells, None, None, state.weighted, is_compact, may_miss)
            if self.reading.threshold is None:
                return counts
            order = sort_order(labels)
            return counts.at(order, labels[order])
        width = sums.shape[-2] - 1 - len(self.per_row)
        columns = [sums[..., :width, outcome] for outcome in range(4)]
        return Counts._make(
            (np.arange(width), *columns, sums[..., width:, :], state.weighted, False, False)
        )


@dataclass(frozen=True)
class ClassMatrix(ByClass):
    """Rows for each pair of a true and a predicted class."""

    key_axes: ClassVar[tuple[int, ...]] = (-2, -1)
    is_square: ClassVar[bool] = True
    cells_per_row: ClassVar[int] = 16
    default_class_count: ClassVar[int] = 128
    merges_at_once: ClassVar[bool] = True

    def cells(self, classes: int) -> tuple[int, int]:
        return classes, classes

    def count(self, block: Block, classes: range, domain: Domain | None) -> Array:
        return count_pairs(block, classes, domain)

    def weight(self, state: State) -> Array:
        return sum_last(sum_last(sum_planes(state.sums)))

    def view(self, state: State) -> Matrix:
        matrix = Matrix(state.labels, sum_planes(state.sums), state.weighted)
        if self.reading.threshold is None:
            return matrix
        labels = self.named(state)
        order = sort_order(labels)
        return Matrix(labels[order], take(take(matrix.cells, order, -1), order, -2), state.weighted)
