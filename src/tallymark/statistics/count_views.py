"""Class counts as formulas see them."""

from typing import Any, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host, sum_last, to_device
from tallymark.inputs.keys import find_key_positions
from tallymark.statistics.state import take


class Counts(NamedTuple):
    """Arrays whose last axis is the classes, or the columns of multilabel input."""

    labels: Array
    hits: Array
    misses: Array
    """Rows of the class that were predicted as another."""
    false_alarms: Array
    rejections: Array | None = None
    """True negatives, which for single labels follow from the rest."""
    row_scores: Array | None = None
    """For multilabel input, the sums that `multilabel.count` describes."""
    weighted: bool = False
    is_compact: bool = False
    """Whether every class has some row. With groups, resamples or on a device it need not."""
    has_unanswered: bool = False
    """Whether a miss may be no class's false alarm, as under `nan_policy="miss"`."""

    @property
    def support(self) -> Array:
        return self.hits + self.misses

    @property
    def predicted(self) -> Array:
        return self.hits + self.false_alarms

    @property
    def unanswered(self) -> Array:
        if not self.has_unanswered:
            return 0.0
        return ops.maximum(sum_last(self.misses - self.false_alarms), 0.0)

    def seen_from_the_rest(self) -> Counts:
        """Each class's negatives as they are counted for the other classes, where no answer is no
        true negative."""
        hits, misses, false_alarms = (sum_last(cells)[..., None] - cells for cells in self[1:4])
        return self._replace(misses=false_alarms, false_alarms=misses, rejections=hits)

    def with_rejections(self) -> Counts:
        if self.rejections is not None:
            return self
        support = self.support
        by_truth = sum_last(support)[..., None] - support - self.false_alarms
        if self.is_compact and not self.weighted:
            return self._replace(rejections=by_truth)
        if self.has_unanswered:
            return self._replace(rejections=ops.maximum(by_truth, 0.0))
        # Both are the true negatives; taking the less makes a zero exact in spite of rounding.
        predicted = self.predicted
        by_prediction = sum_last(predicted)[..., None] - predicted - self.misses
        return self._replace(rejections=ops.maximum(ops.minimum(by_truth, by_prediction), 0.0))

    def at(self, positions: Array, labels: Array) -> Counts:
        """The classes at `positions`, where -1 is one that no row has."""
        picked = [
            None if array is None else take_or_zero(array, positions, -1) for array in self[1:5]
        ]
        return Counts._make((labels, *picked, *self[5:]))

    def of(self, labels: Array) -> Counts:
        """Only `labels`, in their order."""
        positions = find_key_positions(self.labels, labels)
        counts = self.at(positions, labels)
        if self.rejections is None or positions.min() >= 0:
            return counts
        every_row = sum_last(self.support)[..., None]
        is_absent = positions < 0 if is_on_host(every_row) else to_device(positions < 0, every_row)
        return counts._replace(rejections=ops.where(is_absent, every_row, counts.rejections))


def take_or_zero(array: Array, positions: Array, axis: int) -> Array:
    """`take`, with zeros where a position is -1."""
    if positions.min(initial=0) >= 0:
        return take(array, positions, axis)
    xp = get_namespace(array)
    zeros = xp.zeros_like(xp.sum(array, axis=axis, keepdims=True))
    return take(xp.concat([array, zeros], axis=axis), positions % (array.shape[axis] + 1), axis)


class Matrix(NamedTuple):
    labels: Array
    cells: Array
    """Truth along axis -2, predictions along axis -1."""
    weighted: bool

    def of(self, labels: Array, dtype: Any = np.float64) -> Matrix:
        """Only the rows and columns of `labels`, in their order. On the host they are a copy."""
        positions = find_key_positions(self.labels, labels)
        if not is_on_host(self.cells):
            return Matrix(
                labels,
                take_or_zero(take_or_zero(self.cells, positions, -1), positions, -2),
                self.weighted,
            )
        if len(labels) == len(self.labels) and (positions == np.arange(len(labels))).all():
            return Matrix(labels, self.cells.astype(dtype), self.weighted)
        # Only cells that hold something are moved: of many classes, few do.
        places = np.full(len(self.labels) + 1, -1)
        places[positions] = np.arange(len(labels))
        filled = np.flatnonzero(self.cells != 0)
        *groups, rows, columns = np.unravel_index(filled, self.cells.shape)
        index, amounts = (*groups, places[rows], places[columns]), self.cells.take(filled)
        is_named = (index[-2] >= 0) & (index[-1] >= 0)
        cells = np.zeros((*self.cells.shape[:-2], len(labels), len(labels)), dtype)
        cells[tuple(axis[is_named] for axis in index)] = amounts[is_named]
        return Matrix(labels, cells, self.weighted)
