"""D² scores: 1 less a loss as a share of that of the best constant prediction."""

import math
from typing import Any, ClassVar

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, sum_last
from tallymark.metrics.classification.probabilities import BrierScoreLoss, LogLoss, OfProbabilities
from tallymark.metrics.families import Multioutput, Regression
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.metrics.regression import deviances
from tallymark.metrics.regression.explained_variance import R2Score
from tallymark.metrics.regression.mean_errors import MeanPinballLoss, compute_pinball_loss
from tallymark.metrics.regression.order_statistics import copy_pairs, iter_outputs
from tallymark.statistics.moments import Moments
from tallymark.statistics.retained_rows import RetainedRows, Rows
from tallymark.statistics.segments import sum_by
from tallymark.statistics.sorting import Sorted
from tallymark.statistics.sums import Sums, SumsByClass, Term


class Skill:
    higher_is_better: ClassVar[bool | None] = True
    bounds: ClassVar[tuple[float, float]] = (-math.inf, 1.0)
    undefined: ClassVar[str] = "y_true is constant (or the input is infinite)"

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("mean", "log of the rest")


def _compute_skill_score(loss: Array, of_a_constant: Array) -> Array:
    return ops.where(of_a_constant > 0, 1 - loss / of_a_constant, math.nan)


class ProbabilitySkill(Skill, OfProbabilities):
    loss: ClassVar[type[LogLoss | BrierScoreLoss]]

    def statistic(self) -> SumsByClass:
        sums = self.loss(**self.settings(), **self.loss_options()).statistic()
        return SumsByClass(sums.reading._replace(soft_rows=False), sums.term, sums.rows)

    def loss_options(self) -> dict[str, Any]:
        return {}

    def formula(self, view: list[Array]) -> Array:
        losses, weights = view
        # A class's share of the rows is the best constant probability for it.
        shares = weights / sum_last(weights)[..., None]
        return _compute_skill_score(sum_last(losses), sum_last(weights * self.loss_of(shares)))

    def loss_of(self, shares: Array) -> Array:
        """That of predicting the shares, on average over the rows when weighted by class."""
        raise NotImplementedError


@register
class D2LogLossScore(ProbabilitySkill):
    """1 less the log loss as a share of that of always predicting the classes' frequencies.

    >>> tm.d2_log_loss_score([0, 1], [0.5, 0.5])
    0.0
    """

    loss: ClassVar[type[LogLoss]] = LogLoss

    def loss_of(self, shares: Array) -> Array:
        return -ops.log(ops.where(shares > 0, shares, 1.0))


@register
class D2BrierScore(ProbabilitySkill):
    """1 less the Brier score as a share of that of always predicting the classes' frequencies.

    >>> tm.d2_brier_score([0, 1], [0.25, 0.75])
    0.75
    """

    loss: ClassVar[type[BrierScoreLoss]] = BrierScoreLoss

    def loss_options(self) -> dict[str, Any]:
        return {"scale_by_half": False}

    def loss_of(self, shares: Array) -> Array:
        return 1 - shares


# A deviance is a convex function of the truth, less a tangent. For a constant prediction at the
# mean the tangent sums to nothing, so the sums of that function and of the truth are enough.


@ops.jitable
def _compute_poisson_potential(truth: Array, power: float) -> Array:
    return ops.where(truth > 0, 2 * truth * ops.log(truth), 0.0)


@ops.jitable
def _compute_gamma_potential(truth: Array, power: float) -> Array:
    return -2 * ops.log(truth)


@ops.jitable
def _compute_tweedie_potential(truth: Array, power: float) -> Array:
    raised = ops.where(truth > 0, ops.exp((2 - power) * ops.log(truth)), 0.0)
    return raised * (2 / ((1 - power) * (2 - power)))


def _compute_poisson_terms(truth: Array, pred: Array, parameters: Any) -> tuple[Array, ...]:
    t = ops.real(truth)
    return (
        deviances.compute_poisson_deviance(truth, pred, parameters)[0],
        _compute_poisson_potential(t, 1.0),
        t,
    )


def _compute_gamma_terms(truth: Array, pred: Array, parameters: Any) -> tuple[Array, ...]:
    t = ops.real(truth)
    return (
        deviances.compute_gamma_deviance(truth, pred, parameters)[0],
        _compute_gamma_potential(t, 2.0),
        t,
    )


def _compute_tweedie_terms(truth: Array, pred: Array, parameters: Any) -> tuple[Array, ...]:
    t = ops.real(truth)
    return (
        deviances.compute_tweedie_deviance(truth, pred, parameters)[0],
        _compute_tweedie_potential(t, parameters[10]),
        t,
    )


_CURVES = {
    1.0: (_compute_poisson_terms, _compute_poisson_potential),
    2.0: (_compute_gamma_terms, _compute_gamma_potential),
}
_NOISE = 4096
"""A difference of two sums that is below so many of their last bits is taken for 0."""


@register
class D2TweedieScore(Skill, Regression):
    """1 less the Tweedie deviance as a share of that of always predicting the mean.

    With `power=0` it is R². With any other it loses two digits each time the truth's spread falls
    tenfold beside its mean, and is NaN at about a millionth.

    >>> round(tm.d2_tweedie_score([1, 2, 3], [1, 2, 4], power=1), 4)
    0.7383
    """

    power: float = 0.0

    def statistic(self) -> Sums | Moments:
        if self.power == 0:
            return Moments(self.reading(by_column=True))
        function, self._curve = _CURVES.get(
            self.power, (_compute_tweedie_terms, _compute_tweedie_potential)
        )
        parameters = deviances.compute_deviance_parameters(self.power)
        domain = deviances.create_deviance_term(self.power).domain
        term = Term(function, parameters, size=3, domain=domain)
        return Sums(self.reading(by_column=True), term, by_column=True)

    def formula(self, view: Any) -> Array:
        if self.power == 0:
            return _R2.formula(view)
        loss, curves, total, weight = view
        constant = curves - weight * self._curve(total / weight, self.power)
        noise = _NOISE * get_namespace(curves).finfo(curves.dtype).eps * abs(curves)
        is_usable = (constant > noise) & (total > 0)
        return _R2.over_outputs(_compute_skill_score(loss, ops.where(is_usable, constant, 0.0)))


_R2 = R2Score()


def _compute_total_pinball_loss(rows: Rows, alpha: float) -> Array:
    """Up to a factor that the predictions do not change."""
    truth, pred, weight, groups = rows
    loss = MeanPinballLoss(alpha=alpha, nan_policy="propagate")
    if groups is None:
        return np.float64(loss.score(truth, pred, weight))
    losses = compute_pinball_loss(truth, pred, (alpha,))[0]
    return sum_by(groups, losses if weight is None else losses * weight)


def _compute_truth_quantile(rows: Rows, share: float) -> Array:
    """Where several values would serve, each gives the same loss."""
    truth, _, weight, groups = rows
    if weight is None and groups is None:
        place = min(int(share * len(truth)), len(truth) - 1)
        return np.partition(truth, place)[place]
    weight = np.ones(len(truth)) if weight is None else weight
    return Sorted.of(truth, weight, groups).quantiles([share])[0]


class QuantileSkill(Skill, Multioutput):
    def statistic(self) -> RetainedRows:
        self._alpha = self._options.get("alpha", 0.5)
        require(0 <= self._alpha <= 1, f"alpha must lie between 0 and 1, not {self._alpha}.")
        return RetainedRows(self.reading(by_column=True), copy_pairs)

    def formula(self, view: Rows) -> Array:
        return self.over_outputs(np.array([*map(self._of_output, iter_outputs(view))]).T)

    def _of_output(self, rows: Rows) -> Array:
        truth, pred, _, groups = rows
        best = _compute_truth_quantile(rows, self._alpha)
        constant = np.full(len(truth), best) if groups is None else best[groups.codes]
        return _compute_skill_score(
            *(
                _compute_total_pinball_loss(rows._replace(pred=x), self._alpha)
                for x in (pred, constant)
            )
        )


@register
class D2PinballScore(QuantileSkill):
    """1 less the pinball loss as a share of that of always predicting the `alpha` quantile.

    The rows are retained.

    >>> tm.d2_pinball_score([1, 2, 3], [1, 3, 3], alpha=0.75)
    0.6666666666666667
    """

    alpha: float = 0.5


@register
class D2AbsoluteErrorScore(QuantileSkill):
    """1 less the absolute error as a share of that of always predicting the median.

    The rows are retained.

    >>> tm.d2_absolute_error_score([1, 2, 3], [1, 3, 3])
    0.5
    """
