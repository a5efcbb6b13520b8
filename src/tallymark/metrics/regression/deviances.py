"""Deviances of the Tweedie family, for counts, amounts and durations."""

import math
from itertools import accumulate
from typing import Any

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.inputs.validation import Domain
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.metrics.regression.mean_errors import SQUARED_ERROR, MeanError
from tallymark.statistics.sums import Term


def _is_prediction_positive(truth: Array, pred: Array) -> Array:
    return pred > 0


def _is_in_poisson_domain(truth: Array, pred: Array) -> Array:
    return (truth >= 0) & (pred > 0)


def _are_both_positive(truth: Array, pred: Array) -> Array:
    return (truth > 0) & (pred > 0)


_ANY_TRUTH = Domain(_is_prediction_positive, "This deviance needs y_pred above 0.")
_COUNTS = Domain(_is_in_poisson_domain, "This deviance needs y_pred above 0, y_true not below.")
_AMOUNTS = Domain(_are_both_positive, "This deviance needs y_true and y_pred above 0.")


# The closed forms cancel as `excess = y_true / y_pred - 1` nears 0. A series in it does not.
_NEAR = 0.04


def _compute_series_coefficients(power: float) -> tuple[float, ...]:
    """The coefficients of the deviance over `y_pred ** (2 - power) * excess ** 2`."""
    return tuple(accumulate(range(9), lambda c, k: -c * (power + k) / (k + 3), initial=1.0))


@ops.fused
def _evaluate_series(x: Array, c: Any) -> Array:
    x2 = x * x
    high = (c[4] + c[5] * x) + x2 * ((c[6] + c[7] * x) + x2 * (c[8] + c[9] * x))
    return x2 * ((c[0] + c[1] * x) + x2 * (c[2] + c[3] * x) + x2 * x2 * high)


@ops.jitable
def _compute_relative_error(gap: Array, pred: Array) -> Array:
    return ops.where(pred == math.inf, -1.0, gap / pred)


@ops.fused
def compute_poisson_deviance(truth: Array, pred: Array, series: Any) -> tuple[Array]:
    t, p, gap = ops.real(truth), ops.real(pred), ops.difference(truth, pred)
    # No ratio of floats has a lower logarithm, except one that is 0 or has underflowed to it.
    far = 2 * (t * ops.maximum(ops.log_ratio(t, p, gap), -1500.0) - gap)
    return (ops.where(abs(gap) < _NEAR * p, p * _evaluate_series(gap / p, series), far),)


@ops.fused
def compute_gamma_deviance(truth: Array, pred: Array, series: Any) -> tuple[Array]:
    p, gap = ops.real(pred), ops.difference(truth, pred)
    excess = _compute_relative_error(gap, p)
    far = 2 * (excess - ops.log_ratio(ops.real(truth), p, gap))
    return (ops.where(abs(excess) < _NEAR, _evaluate_series(excess, series), far),)


def _compute_deviance_of_power_1_5(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    """The usual power for insurance claims. Square roots serve, in a form that cannot cancel."""
    own, root = ops.sqrt(ops.real(truth)), ops.sqrt(ops.real(pred))
    gap = ops.difference(truth, pred) / (own + root)
    return (ops.where(root == math.inf, root - own, 4 * gap * (gap / root)),)


@ops.fused
def compute_tweedie_deviance(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    p, gap, power = ops.real(pred), ops.difference(truth, pred), parameters[10]
    excess = _compute_relative_error(gap, p)
    logarithm = ops.log_ratio(ops.maximum(ops.real(truth), 0.0), p, ops.maximum(gap, -p))
    raised = ops.exp((2 - power) * logarithm)
    far = (raised - 1 - (2 - power) * excess) * (2 / ((1 - power) * (2 - power)))
    is_near = abs(excess) < _NEAR / max(1.0, abs(power) / 3)
    shape = ops.where(is_near, _evaluate_series(excess, parameters), far)
    return (ops.exp((2 - power) * ops.log(p)) * shape,)


_NAMED = {
    0.0: SQUARED_ERROR,
    1.0: Term(compute_poisson_deviance, _compute_series_coefficients(1), domain=_COUNTS),
    1.5: Term(_compute_deviance_of_power_1_5, domain=_COUNTS),
    2.0: Term(compute_gamma_deviance, _compute_series_coefficients(2), domain=_AMOUNTS),
}


def compute_deviance_parameters(power: float) -> tuple[float, ...]:
    return (*_compute_series_coefficients(power), power)


def create_deviance_term(power: float) -> Term:
    require(power <= 0 or power >= 1, f"power must be at most 0 or at least 1, not {power}.")
    domain = _ANY_TRUTH if power < 0 else _COUNTS if power < 2 else _AMOUNTS
    return _NAMED.get(power) or Term(
        compute_tweedie_deviance, compute_deviance_parameters(power), domain=domain
    )


@register
class MeanTweedieDeviance(MeanError):
    """The deviance for a variance of `mean ** power`: 0 is normal, 1 Poisson and 2 gamma.

    >>> round(tm.mean_tweedie_deviance([0, 4], [1, 4], power=1.5), 6)
    2.0
    """

    power: float = 0.0

    def term(self) -> Term:
        return create_deviance_term(self.power)


@register
class MeanPoissonDeviance(MeanError):
    """The mean of `2 * (y_true * log(y_true / y_pred) - y_true + y_pred)`.

    >>> tm.mean_poisson_deviance([0, 4], [1, 4])
    1.0
    """

    def term(self) -> Term:
        return _NAMED[1]


@register
class MeanGammaDeviance(MeanError):
    """The mean of `2 * (log(y_pred / y_true) + y_true / y_pred - 1)`.

    >>> round(tm.mean_gamma_deviance([2, 4], [1, 4]), 4)
    0.3069
    """

    def term(self) -> Term:
        return _NAMED[2]
