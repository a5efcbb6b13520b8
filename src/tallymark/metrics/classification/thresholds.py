"""Where to cut binary scores, and what a cut would gain."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.inputs.threshold_rounding import NARROW_FLOATS, round_to_dtype
from tallymark.metrics.classification.curves import Curve, OneNumber, Points
from tallymark.metrics.classification.precision_recall import get_f_score_parts
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.metrics.result_utils import iter_group_values
from tallymark.statistics.retained_rows import Rows


class OperatingPoint(NamedTuple):
    threshold: Any
    fscore: Any
    precision: Any
    recall: Any
    specificity: Any


@register
class BestThreshold(Curve):
    """The threshold with the best F-score, or the best one that meets some requirements.

    Under `min_precision` or `min_specificity` the best has the most recall; under `min_recall`
    alone, the most precision. It lies midway between two scores, so passing it back as
    `threshold=` gives the same values. For a multilabel matrix, each field is a vector.

    With `false_positive_cost` or `false_negative_cost` the best has the least total cost, and may
    flag nothing. The other cost is then 1 unless it is given.

    The requirements hold on these rows, and on new ones about half the time. With `confidence`,
    `min_recall` and `min_specificity` each hold on new rows with that probability.

    >>> point = tm.best_threshold([0, 0, 1, 1], [0.1, 0.5, 0.3, 0.9], min_precision=1)
    >>> point.threshold, point.recall
    (0.7, 0.5)
    """

    beta: float = 1.0
    min_precision: float | None = None
    min_recall: float | None = None
    min_specificity: float | None = None
    false_positive_cost: float | None = None
    false_negative_cost: float | None = None
    confidence: float | None = None

    undefined: ClassVar[str] = "no threshold meets the requirements, or y_true has one class"

    def formula(self, view: Rows) -> Any:
        require(
            self.confidence is None or view.weight is None,
            "confidence counts rows, so it takes no sample_weight.",
        )
        if view.truth.ndim == 1:
            return super().formula(view)
        truth, pred, weight, groups = view
        points = [
            Curve.formula(
                self,
                Rows(truth[:, k], pred[:, k], None if weight is None else weight[:, k], groups),
            )
            for k in self.reported(view)[0]
        ]
        return OperatingPoint(*np.moveaxis(np.array(points), 0, -1))

    def classes_in(self, view: Rows) -> list[Any] | None:
        return self.reported(view)[1] if view.truth.ndim == 2 else None

    def statistic(self) -> Any:
        for name in ("min_precision", "min_recall", "min_specificity"):
            require(0 <= (self._options[name] or 0) <= 1, f"{name} must lie between 0 and 1.")
        costs = self.false_positive_cost, self.false_negative_cost
        self._costs = (
            [1.0 if cost is None else cost for cost in costs] if any(costs) or 0 in costs else []
        )
        require(
            all(0 < cost < math.inf for cost in self._costs), "A cost must be finite and above 0."
        )
        require(not self._costs or self.beta == 1, "Pass the costs or beta, not both.")
        if self.confidence is not None:
            require(
                0 < self.confidence < 1,
                f"confidence must lie between 0 and 1, not {self.confidence}.",
            )
            require(
                self.min_precision is None
                and (self.min_recall, self.min_specificity) != (None, None),
                "confidence needs min_recall or min_specificity, and takes no min_precision.",
            )
        return super().statistic()

    def warn(self, cause: str) -> None:
        rate = max(self.min_recall or 0, self.min_specificity or 0)
        if self.confidence is not None and 0 < rate < 1 and cause.endswith(self.undefined):
            count = math.ceil(math.log(1 - self.confidence) / math.log(rate))
            cause += f"; at this confidence a rate of {rate} needs {count:,} rows of its class"
        super().warn(cause)

    def _meets(self, least: float, successes: Array, trials: Array) -> Array:
        """Whether a binomial test shows a rate of `least` or more (Tong, Feng and Li, 2018)."""
        from scipy import special

        assert self.confidence is not None
        p_values = special.betainc(np.maximum(successes, 1), trials - successes + 1, least)
        return np.where(successes > 0, p_values, least > 0) <= 1 - self.confidence

    def from_points(self, points: Points) -> OperatingPoint:
        scores, false, true, runs = points = points.with_none_flagged() if self._costs else points
        negatives, positives = (runs.spread(points.all_of(counts)) for counts in (false, true))
        above, below = get_f_score_parts(true, positives - true, false, None, self.beta)
        values = (
            above / below,
            np.where(true + false > 0, true / (true + false), 1.0),
            true / positives,
            (negatives - false) / negatives,
        )
        fscore, precision, recall, _ = values
        allowed = (scores > -np.inf) & (recall == recall)
        for value, least in zip(
            values[1:], (self.min_precision, self.min_recall, self.min_specificity), strict=True
        ):
            if least is not None:
                allowed &= value >= least
        if self.confidence is not None and self.min_recall is not None:
            allowed &= self._meets(self.min_recall, true, positives)
        if self.confidence is not None and self.min_specificity is not None:
            allowed &= self._meets(self.min_specificity, negatives - false, negatives)
        wants_recall = self.min_precision is not None or self.min_specificity is not None
        wants_precision = self.min_recall is not None and not wants_recall
        goal = precision if wants_precision else fscore
        goal = np.where(allowed, recall if wants_recall else goal, -1)
        if self._costs:
            goal = np.where(
                allowed, -self._costs[0] * false - self._costs[1] * (positives - true), -np.inf
            )
        is_best = allowed & (goal == runs.spread(runs.reduce(np.maximum, goal, -np.inf)))
        # Of equals, the first has the most recall and the last is the most specific.
        pick, none = (np.minimum, len(scores)) if wants_precision else (np.maximum, -1)
        places = np.where(is_best, np.arange(len(scores)), none)
        best = runs.reduce(pick, places, none, np.int64) - runs.starts
        threshold = _choose_threshold_between(runs.at(scores, best - 1), runs.at(scores, best))
        return OperatingPoint(threshold, *(runs.at(value, best) for value in values))

    def empty_result(self) -> OperatingPoint:
        return OperatingPoint(*[math.nan] * 5)

    def present(self, value: Any) -> Any:
        presented = super().present(value)
        if not isinstance(value, OperatingPoint):
            return presented
        # Rounding the threshold to `dtype` could move it past a score.
        return presented._replace(
            threshold=value.threshold if np.ndim(value.threshold) else float(value.threshold)
        )

    def present_groups(self, value: Any, classes: list[Any] | None) -> Iterable[Any]:
        parts = map(iter_group_values, value, [None, *[self.dtype] * 4], repeat(classes))
        return map(partial(tuple.__new__, OperatingPoint), zip(*parts, strict=True))


def _choose_threshold_between(lower: Array, upper: Array) -> Array:
    """A number that `upper` is strictly above and `lower`, which may be NaN, is not.

    That holds too when it is rounded to any type that they may have come in.
    """
    has_lower = np.isfinite(lower)
    below = np.where(upper == np.inf, 0.0, upper - np.maximum(abs(upper) / 64, 2.0**-20))
    middle = np.where(has_lower, lower / 2 + upper / 2, below)
    is_between = middle < upper
    for name in NARROW_FLOATS:
        could_be = (round_to_dtype(lower, name) == lower) & (round_to_dtype(upper, name) == upper)
        is_between &= ~could_be | (round_to_dtype(middle, name) < upper)
    return np.where(is_between | np.isnan(middle), middle, lower)


@register
class KsStatistic(OneNumber):
    """The widest gap between the shares of positives and of negatives above any threshold.

    It is the two-sample statistic of Kolmogorov and Smirnov.

    >>> tm.ks_statistic([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.5
    """

    higher_is_better: ClassVar[bool | None] = True

    def from_points(self, points: Points) -> Array:
        gaps = abs(points.shares(points.true) - points.shares(points.false))
        return points.runs.reduce(np.maximum, gaps, 0.0)

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("rough", is_best_of_many=True)


class Lift(NamedTuple):
    share: Any
    threshold: Any
    gain: Any
    lift: Any
    bin_lift: Any


@register
class LiftTable(Curve):
    """What acting on the highest scores gives, for each of `n_bins` growing shares of the rows.

    `gain` is the share of the positives that they hold, and `lift` that over their `share` of the
    rows. `bin_lift` is for the last bin alone, and `threshold` is its lowest score. Tied scores are
    split evenly.

    >>> table = tm.lift_table([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], n_bins=4)
    >>> table.gain, table.lift.round(2)
    (array([0.5, 0.5, 1. , 1. ]), array([2.  , 1.  , 1.33, 1.  ]))
    """

    n_bins: int = 10

    undefined: ClassVar[str] = "y_true has no positives"

    def statistic(self) -> Any:
        require(1 <= self.n_bins <= 1000, f"n_bins must be from 1 to 1,000, not {self.n_bins}.")
        return super().statistic()

    def from_points(self, points: Points) -> Lift:
        scores, false, true, runs = points = points.with_none_flagged()
        rows, gains = points.shares(false + true), points.shares(true)
        shares = np.arange(1, self.n_bins + 1) / self.n_bins
        places = np.array([runs.kept(rows >= share * (1 - 1e-14)).sizes - 1 for share in shares])
        (reach, before), (gain, earlier) = (
            [runs.at(x, places + k).T for k in (0, 1)] for x in (rows, gains)
        )
        gain = earlier + (gain - earlier) * np.minimum((shares - before) / (reach - before), 1)
        bin_lift = np.diff(gain, prepend=0) * self.n_bins
        return Lift(
            shares + np.zeros_like(gain), runs.at(scores, places).T, gain, gain / shares, bin_lift
        )

    def empty_result(self) -> Lift:
        return Lift(*[math.nan] * 5)
