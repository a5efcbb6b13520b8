"""Regression metrics that are the mean of an error in each element."""

import math
from typing import Any, ClassVar

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.inputs.validation import Domain
from tallymark.messages import mark_option
from tallymark.metrics.families import Multioutput
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.statistics.sums import Sums, Term


class MeanError(Multioutput):
    """The weighted mean of `term()`, over all elements or for each output."""

    is_linear: ClassVar[bool] = True
    """Whether the value of all the elements pooled is the mean of the outputs' values."""

    def term(self) -> Term:
        raise NotImplementedError

    def statistic(self) -> Sums:
        self._has_columns = not self.is_linear or self.multioutput != "uniform_average"
        return Sums(self.reading(self._has_columns), self.term(), by_column=self._has_columns)

    def from_sums(self, view: list[Array]) -> Array:
        return view[0] / view[-1]

    def formula(self, view: list[Array]) -> Array:
        values = self.from_sums(view)
        return self.over_outputs(values) if self._has_columns else values


def _compute_squared_error(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    error = ops.difference(truth, pred)
    return (error * error,)


SQUARED_ERROR = Term(_compute_squared_error, is_arithmetic=True)


@register
class MeanSquaredError(MeanError):
    """The mean of `(y_true - y_pred) ** 2`.

    >>> tm.mean_squared_error([3, 4, 5], [2, 4, 6])
    0.6666666666666666
    """

    def term(self) -> Term:
        return SQUARED_ERROR


class RootMeanError(MeanError):
    is_linear: ClassVar[bool] = False

    def from_sums(self, view: list[Array]) -> Array:
        return ops.sqrt(view[0] / view[-1])

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("mean", "square")


@register
class RootMeanSquaredError(RootMeanError):
    """The square root of the mean squared error, taken for each output.

    >>> tm.root_mean_squared_error([0, 0], [1, 7])
    5.0
    """

    def term(self) -> Term:
        return SQUARED_ERROR


def _compute_absolute_error(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    return (abs(ops.difference(truth, pred)),)


@register
class MeanAbsoluteError(MeanError):
    """The mean of `abs(y_true - y_pred)`.

    >>> tm.mean_absolute_error([0, 0], [1, -7])
    4.0
    """

    def term(self) -> Term:
        return Term(_compute_absolute_error, is_arithmetic=True)


def _compute_signed_error(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    return (ops.difference(pred, truth),)


@register
class MeanSignedError(MeanError):
    """The mean of `y_pred - y_true`: the bias, above 0 if the predictions run high.

    Neither direction is better, so to compare models pass `absolute=True` for its size.

    >>> tm.mean_signed_error([10, 10], [13, 9])
    1.0
    """

    absolute: bool = False

    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    direction_advice: ClassVar[str] = f"pass {mark_option('absolute', True)} for its size"

    @property
    def has_direction(self) -> bool:
        return self.absolute

    def term(self) -> Term:
        return Term(_compute_signed_error, is_arithmetic=True)

    def formula(self, view: list[Array]) -> Array:
        bias = super().formula(view)
        return abs(bias) if self.absolute else bias


def _compute_relative_error(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    return (ops.where(truth == 0, math.nan, abs(ops.difference(truth, pred) / ops.real(truth))),)


@register
class MeanAbsolutePercentageError(MeanError):
    """The mean of `abs(y_true - y_pred) / abs(y_true)`, as a fraction.

    >>> tm.mean_absolute_percentage_error([100, 200], [150, 200])
    0.25
    """

    undefined: ClassVar[str] = "y_true has a 0 (or the input is infinite)"

    def term(self) -> Term:
        return Term(_compute_relative_error, is_arithmetic=True)


def _compute_symmetric_error(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    return (2 * abs(ops.difference(truth, pred)) / (abs(ops.real(truth)) + abs(ops.real(pred))),)


@register
class SymmetricMeanAbsolutePercentageError(MeanError):
    """The mean of `2 * abs(y_true - y_pred) / (abs(y_true) + abs(y_pred))`, from 0 to 2.

    >>> tm.symmetric_mean_absolute_percentage_error([100, 200], [300, 200])
    0.5
    """

    bounds: ClassVar[tuple[float, float]] = (0.0, 2.0)
    undefined: ClassVar[str] = "y_true and y_pred are both 0 in a row (or the input is infinite)"

    def term(self) -> Term:
        return Term(_compute_symmetric_error, is_arithmetic=True)


def _compute_error_and_magnitude(truth: Array, pred: Array, parameters: Any) -> tuple[Array, Array]:
    return abs(ops.difference(truth, pred)), abs(ops.real(truth))


@register
class WeightedMeanAbsolutePercentageError(MeanError):
    """`sum(abs(y_true - y_pred)) / sum(abs(y_true))`, which single zeros in the truth allow.

    >>> tm.weighted_mean_absolute_percentage_error([0, 200], [50, 200])
    0.25
    """

    undefined: ClassVar[str] = "y_true is all 0 (or the input is infinite)"

    def term(self) -> Term:
        return Term(_compute_error_and_magnitude, size=2, is_arithmetic=True)

    def from_sums(self, view: list[Array]) -> Array:
        return ops.where(view[1] > 0, view[0] / view[1], math.nan)


def _compute_squared_log_error(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    error = ops.log_ratio(1 + ops.real(truth), 1 + ops.real(pred), ops.difference(truth, pred))
    return (error * error,)


def _are_above_minus_one(truth: Array, pred: Array) -> Array:
    return (ops.real(truth) > -1) & (ops.real(pred) > -1)


_SQUARED_LOG_ERROR = Term(
    _compute_squared_log_error,
    domain=Domain(_are_above_minus_one, "A log error needs values above -1."),
)


@register
class MeanSquaredLogError(MeanError):
    """The mean of `(log(1 + y_true) - log(1 + y_pred)) ** 2`.

    >>> round(tm.mean_squared_log_error([0, 3], [1, 3]), 4)
    0.2402
    """

    def term(self) -> Term:
        return _SQUARED_LOG_ERROR


@register
class RootMeanSquaredLogError(RootMeanError):
    """The square root of the mean squared log error, taken for each output.

    >>> round(tm.root_mean_squared_log_error([0, 3], [1, 3]), 4)
    0.4901
    """

    def term(self) -> Term:
        return _SQUARED_LOG_ERROR


def compute_pinball_loss(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    error, alpha = ops.difference(truth, pred), parameters[0]
    return (ops.where(error > 0, alpha * error, (alpha - 1) * error),)


@register
class MeanPinballLoss(MeanError):
    """The loss that the `alpha` quantile minimises: too low costs `alpha`, too high the rest.

    >>> tm.mean_pinball_loss([4, 4], [0, 4], alpha=0.75)
    1.5
    """

    alpha: float = 0.5

    def term(self) -> Term:
        require(0 <= self.alpha <= 1, f"alpha must lie between 0 and 1, not {self.alpha}.")
        return Term(compute_pinball_loss, (self.alpha,), is_arithmetic=True)


def _compute_huber_loss(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    error = abs(ops.difference(truth, pred))
    inner = ops.minimum(error, parameters[0])
    return (inner * (error - inner / 2),)


@register
class HuberLoss(MeanError):
    """Half the squared error up to `delta`, and linear beyond it.

    >>> tm.huber_loss([0, 0], [1, 3], delta=1)
    1.5
    """

    delta: float = 1.0

    def term(self) -> Term:
        require(self.delta > 0, f"delta must be above 0, not {self.delta}.")
        return Term(_compute_huber_loss, (self.delta,), is_arithmetic=True)


@ops.fused
def _log_cosh(truth: Array, pred: Array, parameters: Any) -> tuple[Array]:
    error = abs(ops.difference(truth, pred))
    square = error * error
    # Near 0 the closed form cancels, and the series does not.
    series = 1 / 45 - square * (17 / 2520 - square * (31 / 14175))
    near = square * (1 / 2 - square * (1 / 12 - square * series))
    return (ops.where(error < 0.06, near, error + ops.log((1 + ops.exp(-2 * error)) / 2)),)


@register
class LogCoshError(MeanError):
    """The mean of `log(cosh(y_true - y_pred))`, which does not overflow.

    >>> round(tm.log_cosh_error([0], [1000]), 4)
    999.3069
    """

    def term(self) -> Term:
        return Term(_log_cosh)
