"""Regression metrics that depend on the order of values: maximum, median and ranks."""

import math
from collections.abc import Iterator

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.inputs.block import Block
from tallymark.metrics.families import Multioutput, Regression
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.registry import register
from tallymark.metrics.regression.explained_variance import Correlation, compute_correlation
from tallymark.statistics import reductions
from tallymark.statistics.maximum import MaxAbsoluteError, compute_absolute_error
from tallymark.statistics.retained_rows import (
    RetainedRows,
    Rows,
    copy_of,
    copy_validated_predictions,
)
from tallymark.statistics.segments import Groups, partition_by_group
from tallymark.statistics.sorting import Sorted, count_ordered_pairs, sum_exactly
from tallymark.threads import run_in_parallel

_SAMPLE = 4096


@register
class MaxError(Regression):
    """The largest absolute error. A weight matters only if it is 0.

    >>> tm.max_error([0, 0], [1, -7])
    7.0
    """

    def statistic(self) -> MaxAbsoluteError:
        return MaxAbsoluteError(self.reading(by_column=False))

    def formula(self, view: Array) -> Array:
        return view

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("maximum")


def iter_outputs(rows: Rows) -> Iterator[Rows]:
    """Each output, without the elements of weight 0."""
    for column in range(rows.pred.shape[1]) if rows.pred.ndim == 2 else [...]:
        truth, pred, weight = (x if x is None or x.ndim == 1 else x[:, column] for x in rows[:3])
        if weight is None or weight.all():
            yield Rows(truth, pred, weight, rows.groups)
        else:
            kept = weight != 0
            truth = None if truth is None else truth[kept]
            yield Rows(truth, pred[kept], weight[kept], rows.groups and rows.groups.at(kept))


def _copy_absolute_errors(block: Block) -> tuple[None, Array]:
    return None, reductions.map_pairs(block, compute_absolute_error, np.float64)


def compute_weighted_median(values: Array, weights: Array, groups: Groups | None) -> Array:
    """Where exactly half the weight lies on each side, the mean of the two middle values."""
    if groups is None and len(values) > 8 * _SAMPLE:
        values, weights = _select_median_candidates(values, weights)
    ordered = Sorted.of(values.copy() if groups is None else values, weights, groups)
    runs = ordered.runs
    if weights is None:
        lower, upper = (runs.at(ordered.values, (runs.sizes - k) // 2) for k in (1, 0))
    else:
        # Rounding must not decide whether the halves are equal: scaling weights changes nothing.
        lower, upper = ordered.quantiles([0.5 * (1 - 1e-15), 0.5 * (1 + 1e-15)])
    last = runs.at(ordered.values, runs.sizes - 1)  # A NaN sorts last.
    return ops.where(last == last, lower / 2 + upper / 2, math.nan)


def _select_median_candidates(values: Array, weights: Array) -> tuple[Array, Array]:
    """Fewer values with the same median, unless a sample of them misleads."""
    if weights is None:
        parted = np.partition(values, middle := len(values) // 2)
        lower = parted[middle] if len(values) % 2 else parted[:middle].max()
        return np.array(
            [lower, np.nan if np.isnan(parted[middle:].max()) else parted[middle]]
        ), None
    step = len(values) // _SAMPLE
    low, high = Sorted.of(values[::step], weights[::step], None).quantiles([0.46, 0.54])
    is_below, is_above = values < low, values > high
    near = np.flatnonzero(~(is_below | is_above))
    outer = [sum_exactly(weights * side) for side in (is_below, is_above)]
    if max(outer) > 0.499 * (sum(outer) + weights[near].sum(dtype=float)):
        return values, weights
    return np.append(values[near], [-np.inf, np.inf]), np.append(weights[near], outer)


@register
class MedianAbsoluteError(Multioutput):
    """The median of `abs(y_true - y_pred)`. It is exact, so the errors are retained.

    >>> tm.median_absolute_error([0, 0, 0], [1, -2, 70])
    2.0
    """

    def statistic(self) -> RetainedRows:
        return RetainedRows(self.reading(by_column=True), _copy_absolute_errors)

    def formula(self, view: Rows) -> Array:
        return self.over_outputs(
            np.array([compute_weighted_median(*column[1:]) for column in iter_outputs(view)]).T
        )


def copy_pairs(block: Block) -> tuple[Array, Array]:
    return copy_of(block.truth), copy_validated_predictions(block)


def _rank_correlation(rows: Rows) -> Array:
    runs, (truth, pred, weight) = partition_by_group(rows.groups, rows[:3])

    def centred_ranks(values: Array) -> Array:
        ordered, order = Sorted.with_order(values, weight, runs)
        ranks = np.empty(len(values))
        # The weight below less the weight above, which is exactly 0 for a constant.
        ranks[order] = ordered.below(ordered, inclusive=False) - ordered.above(
            ordered, inclusive=False
        )
        return ranks

    first, second = run_in_parallel(
        len(truth), lambda: centred_ranks(truth), lambda: centred_ranks(pred)
    )
    scaled = (first, second) if weight is None else (first * weight, second * weight)
    return compute_correlation(
        runs.dot(scaled[0], second), runs.dot(scaled[0], first), runs.dot(scaled[1], second)
    )


@register
class SpearmanCorrelation(Correlation):
    """The correlation of the ranks, with tied values sharing theirs. The rows are retained.

    >>> tm.spearman_correlation([1, 2, 3], [1, 10, 1000])
    1.0
    """

    def statistic(self) -> RetainedRows:
        return RetainedRows(self.reading(by_column=True), copy_pairs)

    def formula(self, view: Rows) -> Array:
        return self.over_outputs(np.array([*map(_rank_correlation, iter_outputs(view))]).T)


def _compute_kendall_tau(rows: Rows) -> Array:
    runs, (truth, pred, weight) = partition_by_group(rows.groups, rows[:3])
    return compute_correlation(*count_ordered_pairs(truth, pred, weight, runs))


@register
class KendallTau(Correlation):
    """Pairs of rows in the same order less those in opposite orders, as a share: tau-b.

    It allows for ties. The rows are retained.

    >>> tm.kendall_tau([1, 2, 3], [1, 3, 2])
    0.3333333333333333
    """

    def statistic(self) -> RetainedRows:
        return RetainedRows(self.reading(by_column=True), copy_pairs)

    def formula(self, view: Rows) -> Array:
        return self.over_outputs(np.array([*map(_compute_kendall_tau, iter_outputs(view))]).T)
