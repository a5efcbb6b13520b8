"""Regression metrics that compare errors with the spread of the truth."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, sum_last
from tallymark.metrics.families import Multioutput, compute_weighted_mean
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.registry import register
from tallymark.statistics.moments import Centred, Moments

_Outputs = Literal["uniform_average", "raw_values", "variance_weighted"] | Sequence[float]


class OfMoments(Multioutput):
    def statistic(self) -> Any:
        return Moments(self.reading(by_column=True))

    def total_error(self, view: Centred, weight: float) -> float:
        return float(np.sum(view.error + view.weight * view.mean_error**2))


class ShareExplained(OfMoments):
    multioutput: _Outputs = "uniform_average"  # type: ignore[assignment]
    force_finite: bool = False

    higher_is_better: ClassVar[bool | None] = True
    bounds: ClassVar[tuple[float, float]] = (-math.inf, 1.0)
    undefined: ClassVar[str] = "y_true is constant (or the input is infinite)"

    def unexplained(self, centred: Centred) -> Array:
        raise NotImplementedError

    def formula(self, view: Centred) -> Array:
        unexplained = self.unexplained(view)
        if_constant = ops.real(unexplained == 0) if self.force_finite else math.nan
        scores = ops.where(view.truth <= 0, if_constant, 1 - unexplained / view.truth)
        if self.multioutput != "variance_weighted" or not view.truth.ndim:
            return self.over_outputs(scores)
        varies = sum_last(view.truth)[..., None] > 0
        return compute_weighted_mean(
            scores, ops.where(varies, view.truth, get_namespace(scores).ones_like(scores))
        )

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("mean", "log of the rest")


@register
class R2Score(ShareExplained):
    """1 less the squared error as a share of the truth's variance.

    For a constant truth it is NaN, or with `force_finite` 1 if the predictions match and else 0.

    >>> tm.r2_score([1, 2, 3], [1, 2, 4])
    0.5
    """

    def unexplained(self, centred: Centred) -> Array:
        return centred.error + centred.weight * centred.mean_error * centred.mean_error


@register
class ExplainedVarianceScore(ShareExplained):
    """1 less the errors' variance as a share of the truth's. Unlike R², it forgives a bias.

    >>> tm.explained_variance_score([1, 2, 3], [11, 12, 13])
    1.0
    """

    def unexplained(self, centred: Centred) -> Array:
        return centred.error


class Correlation(Multioutput):
    higher_is_better: ClassVar[bool | None] = True
    bounds: ClassVar[tuple[float, float]] = (-1.0, 1.0)
    undefined: ClassVar[str] = "y_true or y_pred is constant (or the input is infinite)"

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("bounded")


def compute_correlation(cross: Array, first: Array, second: Array) -> Array:
    """From centred sums of products, in a way that cannot overflow."""
    value = cross / first / ops.sqrt(second / first)
    return ops.where(
        (first > 0) & (second > 0), ops.minimum(ops.maximum(value, -1.0), 1.0), math.nan
    )


@register
class PearsonCorrelation(OfMoments, Correlation):
    """The linear correlation of the truth and the predictions.

    >>> tm.pearson_correlation([1, 2, 3], [1, 3, 2])
    0.5
    """

    def formula(self, view: Centred) -> Array:
        return self.over_outputs(compute_correlation(view.cross, view.truth, view.pred))


@register
class ConcordanceCorrelation(OfMoments, Correlation):
    """Lin's coefficient: Pearson's, lowered by any difference in mean or in scale.

    >>> tm.concordance_correlation([1, 2, 3], [2, 3, 4])
    0.5714285714285714
    """

    undefined: ClassVar[str] = "y_true and y_pred are one constant (or the input is infinite)"

    def formula(self, view: Centred) -> Array:
        apart = view.truth + view.pred + view.weight * view.mean_error * view.mean_error
        value = ops.minimum(ops.maximum(2 * view.cross / apart, -1.0), 1.0)
        return self.over_outputs(ops.where(apart > 0, value, math.nan))
