"""How much a metric would vary from sample to sample, as a deviation for each unit.

The squares of the deviations add up to the variance. Two models of the same rows have the same
units, so the deviations of a difference are the differences of theirs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import capture_warnings
from tallymark.metrics.base import Metric
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.statistics.state import State
from tallymark.uncertainty import buckets, resampling
from tallymark.uncertainty.results import IntervalOptions
from tallymark.uncertainty.time_blocks import TimeSeries

ROUNDING = 1e-13
"""A standard error below this share of the value is no variation at all."""
_MAX_POOLED_RATIO = 4
"""To the median spread of runs, so that one diverged run does not hide every difference."""


@dataclass
class Sample:
    """What one model's rows tell of one metric."""

    metric: Metric
    state: State | None
    settings: IntervalOptions
    by_unit: State | None = None
    are_independent: bool = True
    collision_probability: float = 0.0
    """That two rows or clusters share a unit of `by_unit`."""
    time_series: Sequence[TimeSeries] = ()

    @cached_property
    def value(self) -> float:
        with capture_warnings():
            return float(self.metric.finish([self.state]))

    @cached_property
    def view(self) -> Any:
        assert self.state is not None
        return self.metric.statistics[0].view(self.state)

    @property
    def weight(self) -> float:
        assert self.state is not None
        return float(self.metric.statistics[0].weight(self.state))

    @property
    def is_weighted(self) -> bool:
        return self.state is not None and bool(self.state.weighted)

    @property
    def certainty(self) -> IntervalMethod:
        return self.metric.certainty(self.state is not None and self.state.labels is None)

    @property
    def bounds(self) -> tuple[float, float]:
        least, most = self.metric.bounds
        return least, math.inf if self.metric.is_total else most

    @cached_property
    def left_out(self) -> Array:
        assert self.by_unit is not None
        return resampling.compute_leave_one_out(self.metric, self.by_unit)

    @cached_property
    def replicates(self) -> Array:
        by_unit = self.by_unit
        assert by_unit is not None
        return resampling.bootstrap(
            len(by_unit.groups),
            self.settings,
            lambda counts: resampling.replicate(self.metric, by_unit, counts),
        )

    @cached_property
    def _unit_view(self) -> Any:
        assert self.by_unit is not None
        return self.metric.statistics[0].view(self.by_unit)

    @cached_property
    def deviations(self) -> Array:
        kind, metric = self.certainty.kind, self.metric
        with np.errstate(all="ignore"):
            if self.by_unit is None:
                return metric.influence(self.view, None)
            if (count := len(self.by_unit.groups)) < 2:
                return np.zeros(1)
            if kind == "area":
                return metric.influence(self._unit_view, self._unit_view.groups.codes)
            if kind not in ("rough", "maximum"):
                return compute_jackknife_deviations(self.left_out)
            resamples = max(np.isfinite(self.replicates).sum() - 1, 1)
            return subtract_mean(self.replicates) * math.sqrt(count / (count - 1) / resamples)

    @property
    def unbiased_deviations(self) -> Array:
        """The jackknife overstates the variance of heavy units (Bell and McCaffrey, 2002)."""
        statistic, kind = self.metric.statistics[0], self.certainty.kind
        if self.by_unit is None or kind in ("area", "rough", "maximum"):
            return self.deviations
        weights = statistic.weight(self.by_unit)
        if not len(weights) == len(self.deviations) > 1:
            return self.deviations
        return self.deviations * np.sqrt((1 - weights / weights.sum()) / (1 - 1 / len(weights)))

    @np.errstate(all="ignore")
    def compute_bin_deviations(self, by_bin: State) -> tuple[Array, Array]:
        """For a state whose units are bins of time, the `deviations` and `weights` of a series."""
        statistic, bins = self.metric.statistics[0], by_bin.groups % buckets.UNITS
        deviations, weights = np.zeros((2, buckets.UNITS))
        weights[bins] = statistic.weight(by_bin)
        fractions = weights / weights.sum()
        if len(bins) > 1 and self.certainty.kind == "area":
            view = statistic.view(by_bin)
            deviations[bins] = self.metric.influence(view, view.groups.codes)
            deviations *= np.sqrt(1 - fractions)  # The influence has this correction already.
        elif len(bins) > 1:
            deviations[bins] = self.value - resampling.compute_leave_one_out(self.metric, by_bin)
            deviations *= 1 - fractions
        deviations = np.nan_to_num(deviations, posinf=0, neginf=0)
        return deviations - fractions * deviations.sum(), weights

    @cached_property
    def counts(self) -> Array:
        """About how many independent rows or clusters there are of each kind that matters."""
        statistic, state = self.metric.statistics[0], self.state
        assert state is not None
        with np.errstate(all="ignore"):
            if self.by_unit is not None:
                kinds = self.metric.evidence(self._unit_view)
                kinds = statistic.weight(self.by_unit)[:, None] if kinds is None else kinds
                counts = buckets.compute_effective_count(kinds, self.collision_probability)
            elif (counts := self.metric.evidence(self.view)) is None:
                counts = np.array([statistic.weight(state)])
            elif state.weighted:
                squared = self.view._replace(weight=np.square(self.view.weight, dtype=float))
                counts = counts**2 / self.metric.evidence(squared)
        return np.nan_to_num(counts)

    @cached_property
    def count(self) -> float:
        """About how many the value rests on."""
        counts = self.counts[self.counts > 0]
        if len(counts) <= 2:
            return float(counts.min()) if len(counts) else 0.0
        # In a mean over many classes, one rare class does not decide.
        return float(len(counts) ** 2 / (2 * (1 / counts).sum()))

    @property
    def weighty_units(self) -> float:
        """About how many units would make up the error, if it followed their weights."""
        if self.by_unit is None:
            return self.count
        return float(
            compute_error_and_effective_count(self.metric.statistics[0].weight(self.by_unit))[1]
        )


class VarianceEstimate(NamedTuple):
    value: float
    deviations: Array
    unit_count: float
    """The independent units behind them."""
    run_count: int = 1
    run_error: float = 0.0
    """The standard error that the values of its runs show."""
    interaction_error: float = 0.0
    """The part of that which is each run's noise on these rows, and is in `deviations` too."""


@np.errstate(all="ignore")
def subtract_errors(total: Array, part: Array) -> Array:
    """The standard error that is left, or 0."""
    return np.where(total > part, total * np.sqrt(1 - np.divide(part, total) ** 2), 0.0)


@np.errstate(all="ignore")
def pool_run_errors(errors: Array, run_counts: Array) -> Array:
    """A few runs can agree by chance, so no model's are taken to vary less than the average."""
    has_runs = run_counts > 1
    spreads = (errors * np.sqrt(run_counts))[has_runs]
    spreads = np.minimum(spreads, _MAX_POOLED_RATIO * np.median(spreads))
    pooled = compute_error_and_effective_count(spreads)[0] / math.sqrt(len(spreads))
    return np.maximum(errors, has_runs * pooled / np.sqrt(run_counts))


def subtract_mean(values: Array) -> Array:
    """Distances from the mean. A value that is undefined adds none."""
    is_defined = np.isfinite(values)
    return np.where(is_defined, values - (values[is_defined] / is_defined.sum()).sum(), 0.0)


def compute_jackknife_deviations(left_out: Array) -> Array:
    return subtract_mean(left_out) * -math.sqrt(1 - 1 / len(left_out))


@np.errstate(all="ignore")
def compute_error_and_effective_count(deviations: Array) -> tuple[Array, Array]:
    """Along the last axis: the standard error, and about how many units make it up."""
    largest = np.abs(deviations).max(axis=-1, keepdims=True)
    squares = np.square(deviations / np.where(largest > 0, largest, 1.0))  # 1e200 has no square.
    total = squares.sum(axis=-1)
    spread_over = total * total / np.einsum("...i,...i", squares, squares)
    return largest[..., 0] * np.sqrt(total), np.where(total > 0, spread_over, 1.0)
