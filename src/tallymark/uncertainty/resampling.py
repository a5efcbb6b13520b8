"""A metric on other mixtures of the same units.

A unit is a cluster, or a bucket of rows chosen at random. A state grouped by unit is all that
resampling needs: a replicate is a weighted sum of the units' states.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import capture_warnings
from tallymark.metrics.base import Metric
from tallymark.statistics.state import State
from tallymark.threads import map_in_threads
from tallymark.uncertainty.closed_form import Ends
from tallymark.uncertainty.results import IntervalOptions

_CELLS_AT_ONCE = 1 << 20
_SORTED_REPLICATES = 64
_THREADED_ROWS = 10_000


def compute_in_chunks(count: int, cells: int, values: Callable[[slice], Array]) -> Array:
    """`values` of `count` replicates, so few at a time that memory does not follow their number."""
    step = max(1, _CELLS_AT_ONCE // cells)
    with capture_warnings(), np.errstate(all="ignore"):
        return np.concatenate(
            [values(slice(k, min(k + step, count))) for k in range(0, count, step)]
        )


def bootstrap(units: int, settings: IntervalOptions, values: Callable[[Array], Array]) -> Array:
    """`values` of how many times each resample has each unit. Every call draws the same."""
    return compute_in_chunks(
        settings.n_resamples,
        2 * units,
        lambda rows: values(_draw_bootstrap_counts(units, settings.seed, rows.start, rows.stop)),
    )


@lru_cache(2)  # Each model and metric of the same rows asks for the same.
def _draw_bootstrap_counts(units: int, seed: int, start: int, stop: int) -> Array:
    picks = np.random.default_rng([seed, start]).integers(0, units, (stop - start, units), np.int32)
    picks += units * np.arange(stop - start, dtype=np.int32)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(np.float32)


def compute_percentiles(values: Array, level: float) -> Ends:
    """As NumPy's "weibull" quantiles, in a tenth of the time."""
    positions = np.array([1 - level, 1 + level]) / 2 * (len(values) + 1) - 1
    low, high = np.interp(positions, np.arange(len(values)), np.sort(values))
    return float(low), float(high)


def replicate(metric: Metric, units: State, counts: Array) -> Array:
    """The metric for each row of `counts`."""
    statistic = metric.statistics[0]
    if not statistic.has_fixed_size:
        return _replicate_rows(metric, units, counts)
    sizes = statistic.weight(units)

    def values(rows: slice) -> Array:
        weights = counts[rows].astype(float, copy=False)
        if metric.is_total:  # Buckets differ in size, and it must not feel that.
            weights = weights * (sizes.sum() / (weights @ sizes))[:, None]
        return metric.formula(statistic.view(statistic.resampled(units, weights)))

    return compute_in_chunks(len(counts), max(units.sums[0, 0].size, len(sizes)), values)


def _replicate_rows(metric: Metric, units: State, counts: Array) -> Array:
    rows = metric.statistics[0].view(units)
    own = np.ones(len(rows.pred)) if rows.weight is None else rows.weight.astype(float)

    def value(times: Array) -> Array:
        weight = (own.T * times.take(rows.groups.codes)).T
        with capture_warnings(), np.errstate(all="ignore"):
            return metric.formula(rows._replace(weight=weight, groups=None))

    return np.array(list((map_in_threads if len(own) > _THREADED_ROWS else map)(value, counts)))


def compute_leave_one_out(metric: Metric, units: State) -> Array:
    """The metric without each unit in turn, or without each of a few lots if it must sort."""
    count = len(units.groups)
    lots = count if metric.statistics[0].has_fixed_size else min(count, _SORTED_REPLICATES)
    return replicate(metric, units, _create_leave_one_out_weights(count, lots))


@lru_cache(2)
def _create_leave_one_out_weights(count: int, lots: int) -> Array:
    return (np.arange(count) % lots != np.arange(lots)[:, None]).astype(float)
