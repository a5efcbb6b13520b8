"""Forecasts with uncertainty: an ensemble's members, quantiles, or the two ends of an interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat
from tallymark.inputs.validation import Domain
from tallymark.messages import PREDICTION
from tallymark.metrics.families import OfWholeRows
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.metrics.regression.mean_errors import compute_pinball_loss
from tallymark.statistics import reductions
from tallymark.statistics.row_means import RowValues, get_value_term
from tallymark.statistics.sums import Term


class Forecast(OfWholeRows):
    def mean_of(
        self, values: Callable[[Block], Array], width: int | None, needs: Domain | None = None
    ) -> RowValues:
        shape = f"{PREDICTION} needs one more axis, the last, for the values of each forecast"
        reading = self.row_reading("members", (InputFormat.SCORES, InputFormat.PAIRS), shape)
        return RowValues(
            reading._replace(width=width), Term(get_value_term), values=values, needs=needs
        )


@dataclass(frozen=True)
class _EnsembleScores:
    """Sorted members are quantiles, and the score is twice their mean pinball loss."""

    is_fair: bool

    def __call__(self, block: Block) -> Array:
        count = block.classes
        require(count > 1 or not self.is_fair, "The fair CRPS needs two members or more.")
        levels = np.linspace(0, 1, count) if self.is_fair else (np.arange(count) + 0.5) / count
        return reductions.sum_member_terms(block, compute_pinball_loss, levels, in_order=True) * (
            2 / count
        )


@register
class Crps(Forecast):
    """The continuous ranked probability score of an ensemble, with a row of members for each truth.

    It is the members' mean distance from the truth, less half their mean distance from each other.
    `fair` leaves out each member's distance from itself, so that a small ensemble is not penalised.

    >>> tm.crps([2], [[1, 3]]), tm.crps([2], [[1, 3]], fair=True)
    (0.5, 0.0)
    """

    fair: bool = False

    arguments: ClassVar[tuple[str, ...]] = ("y_true", "members")

    def statistic(self) -> RowValues:
        return self.mean_of(_EnsembleScores(self.fair), None)


@dataclass(frozen=True)
class _QuantileScores:
    levels: tuple[float, ...]

    def __call__(self, block: Block) -> Array:
        total = reductions.sum_member_terms(block, compute_pinball_loss, np.array(self.levels))
        return total * (2 / len(self.levels))


@register
class WeightedIntervalScore(Forecast):
    """Twice the mean pinball loss of a row of quantiles, whose levels are `quantiles`.

    For a median and central intervals, that is the weighted interval score of Bracher and others.
    Quantiles that cross are scored as they stand.

    >>> tm.weighted_interval_score([4], [[1, 2, 3]], quantiles=[0.25, 0.5, 0.75])
    1.6666666666666665
    """

    quantiles: Sequence[float]

    def statistic(self) -> RowValues:
        levels = tuple(self.quantiles)
        require(
            all(0 < level < 1 for level in levels) and len(set(levels)) == len(levels),
            f"quantiles must be distinct levels between 0 and 1, not {list(levels)}.",
        )
        return self.mean_of(_QuantileScores(levels), len(levels))


def _is_low_then_high(truth: Array, ends: Array) -> Array:
    return ends[:, 0] <= ends[:, 1]


_INTERVAL = Domain(_is_low_then_high, "An interval is its low end, then its high.", is_of_rows=True)


def _mask_invalid_intervals(block: Block, ends: Array, values: Array) -> Array:
    is_sound = _is_low_then_high(block.truth, ends) & (block.truth == block.truth)
    return ops.where(is_sound, ops.real(values), math.nan)


def _is_covered(block: Block) -> Array:
    truth, ends = ops.real(block.truth), reductions.get_member_matrix(block)
    return _mask_invalid_intervals(
        block, ends, (ops.real(ends[:, 0]) <= truth) & (truth <= ops.real(ends[:, 1]))
    )


def _compute_interval_widths(block: Block) -> Array:
    ends = reductions.get_member_matrix(block)
    return _mask_invalid_intervals(block, ends, ops.difference(ends[:, 1], ends[:, 0]))


@register
class IntervalCoverage(Forecast):
    """The share of truths that lie in their `[low, high]`, ends included.

    Wider intervals always cover more, so read it beside `mean_interval_width`.

    >>> tm.interval_coverage([1, 5], [[0, 2], [6, 9]])
    0.5
    """

    higher_is_better: ClassVar[bool | None] = True
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def statistic(self) -> RowValues:
        return self.mean_of(_is_covered, 2, _INTERVAL)

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("share")


@register
class MeanIntervalWidth(Forecast):
    """The mean of `high - low`, for a `[low, high]` beside each truth.

    >>> tm.mean_interval_width([1, 5], [[0, 2], [6, 9]])
    2.5
    """

    def statistic(self) -> RowValues:
        return self.mean_of(_compute_interval_widths, 2, _INTERVAL)
