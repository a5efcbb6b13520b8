"""What each threshold on binary scores would give."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.spec import POOLING_ADVICE
from tallymark.metrics.classification.auc import ONE_SCORE_EACH, OfScores
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.registry import register
from tallymark.statistics.retained_rows import Rows
from tallymark.statistics.segments import Segments, sum_by
from tallymark.statistics.sorting import Sorted, sort_by_class
from tallymark.threads import run_in_parallel


class Points(NamedTuple):
    """Each group's distinct scores, ascending, and the rows of each class at or above them."""

    scores: Array
    false: Array
    true: Array
    runs: Segments

    def corners(self, turns: Array) -> Points:
        """The two ends of each run, and the points between at which the curve `turns`."""
        is_kept = np.ones(len(self.scores) + 1, bool)
        is_kept[1:-2] = turns
        is_kept[self.runs.starts] = is_kept[self.runs.stops - 1] = True
        at = is_kept[:-1].nonzero()[0]
        return Points(self.scores[at], self.false[at], self.true[at], self.runs.kept(is_kept[:-1]))

    def where_recall_turns(self) -> Points:
        falls = self.true[1:] != self.true[:-1]
        return self.corners(falls[1:] | falls[:-1])

    def with_none_flagged(self) -> Points:
        """With a point above each run's highest score."""
        longer = map(self.runs.extended, self[:3], (math.inf, 0, 0), strict=True)
        return Points(*longer, self.runs.resized(self.runs.sizes + 1))  # type: ignore[call-arg]

    def all_of(self, counts: Array) -> Array:
        """For each group: `false` or `true` at its lowest score."""
        return self.runs.at(counts, 0)

    def shares(self, counts: Array) -> Array:
        return counts / self.runs.spread(self.all_of(counts))


class Curve(OfScores):
    higher_is_better: ClassVar[bool | None] = None
    undefined: ClassVar[str] = "y_true lacks positives or negatives"

    def formula(self, view: Rows) -> Any:
        if view.pred.ndim > 1:
            rule = ONE_SCORE_EACH[1] + POOLING_ADVICE * (view.truth.ndim == 2)
            raise InputError(f"y_score has {view.pred.shape[1]} columns, but {rule}.")
        negatives, positives = sort_by_class(*view)
        scores = Sorted.of(view.pred.copy(), None, view.groups).distinct()
        false, true = run_in_parallel(
            len(scores.values),
            lambda: negatives.above(scores, inclusive=True),
            lambda: positives.above(scores, inclusive=True),
        )
        return self.from_points(Points(scores.values, false, true, scores.runs))

    def from_points(self, points: Points) -> Any:
        raise NotImplementedError


class Roc(NamedTuple):
    fpr: Any
    tpr: Any
    thresholds: Any


@register
class RocCurve(Curve):
    """False and true positive rates for scores at or above each threshold, highest first.

    >>> tm.roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).tpr
    array([0. , 0.5, 0.5, 1. , 1. ])
    """

    drop_intermediate: bool = True

    def from_points(self, points: Points) -> Roc:
        if self.drop_intermediate:
            steps = [counts[1:] - counts[:-1] for counts in (points.false, points.true)]
            points = points.corners(
                (steps[0][1:] != steps[0][:-1]) | (steps[1][1:] != steps[1][:-1])
            )
        scores, false, true, runs = points
        # The origin is undefined with the rest.
        fpr, tpr = (runs.appended(points.shares(c), 0 / points.all_of(c)) for c in (false, true))
        return Roc(fpr[::-1], tpr[::-1], runs.appended(scores, math.inf)[::-1])

    def empty_result(self) -> Roc:
        return Roc(math.nan, math.nan, math.nan)


class PrecisionRecall(NamedTuple):
    precision: Any
    recall: Any
    thresholds: Any


@register
class PrecisionRecallCurve(Curve):
    """Precision and recall for scores at or above each threshold, lowest first, then (1, 0).

    >>> tm.precision_recall_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).recall
    array([1. , 1. , 0.5, 0.5, 0. ])
    """

    drop_intermediate: bool = False

    undefined: ClassVar[str] = "y_true has no positives"

    def from_points(self, points: Points) -> PrecisionRecall:
        points = points.where_recall_turns() if self.drop_intermediate else points
        scores, false, true, runs = points
        precision, recall = (
            runs.appended(true / (true + false), 1),
            runs.appended(points.shares(true), 0),
        )
        return PrecisionRecall(precision, recall, runs.apart(scores))

    def empty_result(self) -> PrecisionRecall:
        return PrecisionRecall(math.nan, math.nan, math.nan)


class Det(NamedTuple):
    fpr: Any
    fnr: Any
    thresholds: Any


@register
class DetCurve(Curve):
    """False positive and false negative rates at each threshold, lowest first.

    It runs from the last threshold that misses no positive to the first that flags no negative.

    >>> tm.det_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).fnr
    array([0. , 0.5, 0.5])
    """

    drop_intermediate: bool = False

    def from_points(self, points: Points) -> Det:
        points = points.with_none_flagged()
        points = points.where_recall_turns() if self.drop_intermediate else points
        scores, false, true, runs = points
        fpr, fnr = points.shares(false), 1 - points.shares(true)
        misses_none, flags_some = (runs.kept(x).sizes for x in (fnr == 0, false > 0))
        places = np.arange(len(scores)) - runs.spread(runs.starts)
        is_kept = (places >= runs.spread(misses_none - 1)) & (places <= runs.spread(flags_some))
        return Det(*(runs.kept(is_kept).apart(x[is_kept]) for x in (fpr, fnr, scores)))

    def empty_result(self) -> Det:
        return Det(math.nan, math.nan, math.nan)


class CountsAtThresholds(NamedTuple):
    tns: Any
    fps: Any
    fns: Any
    tps: Any
    thresholds: Any


@register
class ConfusionMatrixAtThresholds(Curve):
    """The four counts for scores at or above each threshold, highest first.

    >>> tm.confusion_matrix_at_thresholds([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).tps
    array([1., 1., 2., 2.])
    """

    def from_points(self, points: Points) -> CountsAtThresholds:
        scores, false, true, runs = points
        negatives, positives = (runs.spread(points.all_of(counts)) for counts in (false, true))
        cells = negatives - false, false * 1.0, positives - true, true * 1.0, scores
        return CountsAtThresholds(*(runs.apart(each)[::-1] for each in cells))

    def empty_result(self) -> CountsAtThresholds:
        return CountsAtThresholds(*[math.nan] * 5)


class OneNumber(Curve):
    def evidence(self, view: Rows) -> Array:
        weight = 1.0 if view.weight is None else view.weight
        return np.stack([sum_by(view.groups, x * weight) for x in (view.truth, ~view.truth)], -1)


@register
class EqualErrorRate(OneNumber):
    """The false positive rate at which the ROC curve, drawn straight, has as many false negatives.

    >>> tm.equal_error_rate([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.5
    """

    higher_is_better: ClassVar[bool | None] = False

    def from_points(self, points: Points) -> Array:
        _, false, true, runs = points
        negatives, positives = points.all_of(false), points.all_of(true)
        is_lenient = false / runs.spread(negatives) + true / runs.spread(positives) >= 1
        last = runs.kept(is_lenient).sizes - 1
        (fpr, next_fpr), (tpr, next_tpr) = (
            [np.nan_to_num(runs.at(counts, last + k)) / total for k in (0, 1)]
            for counts, total in ((false, negatives), (true, positives))
        )
        return fpr + (next_fpr - fpr) * (fpr + tpr - 1) / (fpr + tpr - next_fpr - next_tpr)

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("rough", is_rate=True)
