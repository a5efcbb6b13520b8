"""A recipe's value and spread, over its runs and over the folds of a cross-validation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.uncertainty import closed_form
from tallymark.uncertainty.intervals import compute_interval
from tallymark.uncertainty.time_blocks import TimeSeries
from tallymark.uncertainty.variance import (
    Sample,
    VarianceEstimate,
    compute_error_and_effective_count,
    subtract_errors,
)


class ModelRuns(NamedTuple):
    name: str
    runs: Sequence[Sequence[Sample]]
    """For each run, its one sample of all the rows, or one for each fold."""

    @property
    def has_folds(self) -> bool:
        return len(self.runs[0]) > 1

    @property
    def values(self) -> Array:
        return np.array([[sample.value for sample in run] for run in self.runs])

    @property
    @np.errstate(all="ignore")
    def value(self) -> float:
        return float(self.values.mean())

    @np.errstate(all="ignore")
    def standard_deviation(self) -> float | None:
        values = self.values.mean(axis=0) if self.has_folds else self.values[:, 0]
        return float(values.std(ddof=1)) if len(values) > 1 else None

    def spread(self) -> VarianceEstimate:
        values, runs = self.values, len(self.runs)
        if self.has_folds:
            # Nadeau and Bengio: folds share training rows, so their mean is less sure.
            count: float = (folds := values.shape[1])
            factor = math.sqrt((1 / folds + 1 / (folds - 1)) / (folds - 1))
            deviations = (values - values.mean(axis=1, keepdims=True)) * factor
        else:
            deviations = np.array([run[0].unbiased_deviations for run in self.runs])
            count = min(run[0].count for run in self.runs)
        shared = deviations.mean(axis=0)
        if runs == 1:
            return VarianceEstimate(self.value, shared, count)
        scale = math.sqrt(runs * (runs - 1))
        between = (
            float(compute_error_and_effective_count(values.mean(axis=1) - self.value)[0]) / scale
        )
        interaction = (
            float(compute_error_and_effective_count((deviations - shared).ravel())[0]) / scale
        )
        return VarianceEstimate(self.value, shared, count, runs, between, interaction)

    def average_time_series(self) -> list[TimeSeries]:
        def average_runs(runs: Sequence[TimeSeries]) -> TimeSeries:
            shuffled = [run.shuffled for run in runs if run.shuffled is not None]
            return runs[0]._replace(
                deviations=np.mean([run.deviations for run in runs], axis=0),
                shuffled=np.mean(shuffled, axis=0) if shuffled else None,
            )

        return list(map(average_runs, zip(*(run[0].time_series for run in self.runs), strict=True)))

    def ends(self) -> closed_form.Ends:
        first, value = self.runs[0][0], self.value
        if not math.isfinite(value):
            return math.nan, math.nan
        if len(self.runs) == 1 and not self.has_folds:
            return compute_interval(first)[1:3]
        (least, most), level, spread = first.bounds, first.settings.level, self.spread()
        if self.has_folds:
            error = float(compute_error_and_effective_count(spread.deviations)[0])
            below = above = closed_form.compute_t_quantile(level, spread.unit_count - 1) * error
        else:
            low, high = np.mean([compute_interval(run[0])[1:3] for run in self.runs], axis=0)
            below, above = value - low, high - value
        seed_error = float(subtract_errors(spread.run_error, spread.interaction_error))
        own = closed_form.compute_t_quantile(level, max(spread.run_count - 1, 1)) * seed_error
        return max(value - math.hypot(below, own), least), min(value + math.hypot(above, own), most)
