"""Whether predicted probabilities come true as often as they say."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host, sum_last
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat
from tallymark.messages import mark_option
from tallymark.metrics.classification.probabilities import (
    PROBABILITIES,
    OfProbabilities,
    compute_softmax_parts,
    gather_probabilities,
    sigmoid,
)
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.statistics import reductions
from tallymark.statistics.histograms import ProbabilityHistogram
from tallymark.statistics.retained_rows import RetainedRows, Rows, copy_validated_predictions
from tallymark.statistics.segments import create_equal_segments, partition_by_group
from tallymark.statistics.sorting import Sorted

_IGNORED = 2
_ONE_PROBABILITY = (
    (InputFormat.PAIRS,),
    f"score rows are judged by their top class. For {mark_option('pos_label')}, pass its column "
    "alone",
)


def _is_right(truth: Array, winner: Array, parameters: Any) -> Array:
    return ops.real(truth) == winner


def _apply_sigmoid(truth: Array, logit: Array, parameters: Any) -> Array:
    return sigmoid(ops.real(logit))


def _create_top_class_block(block: Block, winners: Array, confidence: Array) -> Block:
    marks = reductions.map_pairs(block.paired(block.truth, winners), _is_right, np.int8, _IGNORED)
    ignore = None if block.ignore is None or not is_on_host(marks) else np.int8(_IGNORED)
    return block.paired(marks, confidence).having(ignore=ignore)


def _from_probabilities(block: Block) -> Block:
    if block.form is not InputFormat.SCORES:
        return block
    winners = reductions.compute_argmax(block)
    return _create_top_class_block(block, winners, gather_probabilities(block, winners))


def _from_logits(block: Block) -> Block:
    if block.form is not InputFormat.SCORES:
        return block.having(pred=reductions.map_pairs(block, _apply_sigmoid, np.float64))
    winners, rivals = compute_softmax_parts(block)
    return _create_top_class_block(block, winners, 1 / (1 + rivals))


class Calibration(OfProbabilities):
    n_bins: int = 15

    arguments: ClassVar[tuple[str, ...]] = ("y_true", "y_prob")

    def statistic(self) -> Any:
        require(self.n_bins >= 1, f"n_bins must be at least 1, not {self.n_bins}.")
        reading = self.create_one_hot_reading()
        if self.pos_label is not None:
            reading = reading._replace(needs=_ONE_PROBABILITY)
        if self.from_logits:
            return ProbabilityHistogram(reading, self.n_bins, _from_logits, None)
        return ProbabilityHistogram(reading, self.n_bins, _from_probabilities, PROBABILITIES)


@register
class CalibrationError(Calibration):
    """The gap between probability and frequency, over `n_bins` even bins closed on the right.

    `norm` takes the gaps' weighted mean ("l1", the expected calibration error), root mean square
    or maximum. Score rows are judged by their top class's confidence. For predicted labels with
    a confidence, pass `y_true == y_pred` and the confidence.

    >>> tm.calibration_error([0, 1, 1, 1], [0.25, 0.25, 1.0, 1.0])
    0.125
    """

    norm: Literal["l1", "l2", "max"] = "l1"

    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def formula(self, view: list[Array]) -> Array:
        negatives, positives, expected = view
        rows, excess = negatives + positives, abs(positives - expected)
        if self.norm == "l1":
            return sum_last(excess) / sum_last(rows)
        gaps = ops.where(rows > 0, excess / rows, 0.0)
        if self.norm == "max":
            return get_namespace(gaps).max(gaps, axis=-1)
        return ops.sqrt(sum_last(gaps * excess) / sum_last(rows))

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("gaps")


def _compute_quantile_edges(ordered: Sorted, shares: Array) -> Array:
    """For each share and group, a quantile: NumPy's, or with weights that of repeated rows."""
    runs, values = ordered.runs, ordered.values
    if ordered.weights is None:
        place = np.multiply.outer(shares * 100 / 100, runs.sizes - 1)
        below, part = np.floor(place).astype(int), place % 1
        low, high = (runs.at(values, np.minimum(below + k, runs.sizes - 1)) for k in (0, 1))
        return np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    ends = Sorted(ordered.running_sums(), None, runs)
    span = runs.at(ends.values, runs.sizes - 1) - runs.reduce(
        np.minimum, np.minimum(ordered.weights, 1), 1
    )
    wanted = np.multiply.outer(span, shares)
    places = ends.below(Sorted(wanted.ravel(), None, create_equal_segments(wanted)), inclusive=True)
    return runs.at(values, np.minimum(places.reshape(wanted.shape).T, runs.sizes - 1))


class Reliability(NamedTuple):
    prob_true: Any
    prob_pred: Any


@register
class CalibrationCurve(Calibration):
    """The share of positives and the mean probability in each bin that has rows.

    `strategy="quantile"` puts equally many rows in each bin, and retains the rows to do so.

    >>> tm.calibration_curve([0, 1, 1, 1], [0.25, 0.25, 1.0, 1.0])
    Reliability(prob_true=array([0.5, 1. ]), prob_pred=array([0.25, 1.  ]))
    """

    n_bins: int = 5
    strategy: Literal["uniform", "quantile"] = "uniform"

    higher_is_better: ClassVar[bool | None] = None

    def statistic(self) -> Any:
        histogram = super().statistic()
        if self.strategy == "uniform":
            return histogram

        def keep(block: Block) -> tuple[Array, Array]:
            block = histogram.reduce(block)
            return block.truth == 1, copy_validated_predictions(block, histogram.needs)

        return RetainedRows(histogram.reading, keep, lambda form: histogram.needs)

    def formula(self, view: Any) -> Any:
        return Reliability(*self.bins(view)[:2])

    def bins(self, view: Any) -> list[Array]:
        negatives, positives, expected = self._by_quantile(view) if isinstance(view, Rows) else view
        rows = negatives + positives
        columns = [positives / rows, expected / rows, rows]
        if not is_on_host(rows):
            return columns
        runs = create_equal_segments(rows).kept((used := rows > 0).ravel())
        return [runs.apart(each[used]) for each in columns]

    def _by_quantile(self, rows: Rows) -> list[Array]:
        runs, (truth, pred, weight) = partition_by_group(rows.groups, rows[:3])
        ordered, order = Sorted.with_order(pred.astype(float), weight, runs)
        edges = _compute_quantile_edges(ordered, np.linspace(0, 1, self.n_bins + 1)[1:-1]).T
        bins = Sorted(edges.ravel(), None, create_equal_segments(edges)).below(
            ordered, inclusive=False
        )
        shape = (*edges.shape[:-1], self.n_bins)
        if rows.groups is not None:
            bins = bins + runs.spread(np.arange(rows.groups.total) * self.n_bins)
        weight, truth = 1.0 if weight is None else ordered.weights, truth[order]
        return [
            np.bincount(bins, weight * x, math.prod(shape)).reshape(shape)
            for x in (~truth, truth, ordered.values)
        ]

    def empty_result(self) -> Any:
        return Reliability(math.nan, math.nan)


class CalibrationBins(NamedTuple):
    prob_true: Any
    prob_pred: Any
    rows: Any


@register
class CalibrationTable(CalibrationCurve):
    """`calibration_curve`, with the count or weight of the rows in each bin.

    >>> tm.calibration_table([0, 1, 1], [0.25, 0.25, 1.0]).rows
    array([2., 1.])
    """

    def formula(self, view: Any) -> CalibrationBins:
        return CalibrationBins(*self.bins(view))

    def empty_result(self) -> CalibrationBins:
        return CalibrationBins(math.nan, math.nan, math.nan)
