"""What the searched and the tested half of the rows can share: copies, and shocks in time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tallymark.analysis.slices.features import Values
from tallymark.analysis.slices.sampling import sample_values
from tallymark.array_utils import Array
from tallymark.inputs.columns import DictionaryArray
from tallymark.statistics.slice_scan import compute_dot, encode_hashes
from tallymark.uncertainty.buckets import UNITS, hash_integers
from tallymark.uncertainty.results import TimeAxis
from tallymark.uncertainty.time_blocks import TimeSeries, estimate_model_errors

_MIN_PATTERN_COUNT = 100
"""Rows with fewer distinct sets of features agree because the features decide the outcome."""
_MIN_REPEAT_COUNT = 20
_MAX_WITHIN_FRACTION = 0.1
_CLEAR_ERROR_RATIO = 1.3
"""Blocks of independent rows seldom raise the standard error by so much."""
_PROBED_ROW_COUNT = 4096


def _hash_values(values: Values, rows: Array | slice) -> Array:
    return (
        values.codes[rows] if isinstance(values, DictionaryArray) else values[rows].view(np.int64)
    )


def _encode_copies(features: Sequence[Values], effects: Array, rows: Array | slice) -> Array | None:
    hashes, effects = np.zeros(1, np.uint64), effects[rows]
    for values in features:
        hashes = hash_integers(hashes + _hash_values(values, rows).astype(np.uint64), 0)
    patterns = encode_hashes(hashes)[0]
    sizes = np.bincount(patterns)
    repeat_count = len(patterns) - len(sizes)
    if repeat_count < _MIN_REPEAT_COUNT:
        return None
    within = effects - (np.bincount(patterns, effects) / sizes)[patterns]
    is_constant = compute_dot(within, within) / repeat_count <= _MAX_WITHIN_FRACTION * effects.var()
    if is_constant and len(sizes) > _MIN_PATTERN_COUNT:
        return patterns
    # Where many rows share their features anyway, copying shows as a common factor of the counts.
    cells = encode_hashes(hashes + effects.astype(np.float32).view(np.uint32))[0]
    sizes = np.bincount(cells)
    if len(sizes) <= _MIN_PATTERN_COUNT or (factor := np.gcd.reduce(sizes)) == 1:
        return None
    return cells.argsort(kind="stable").argsort() // factor


def find_copies(features: Sequence[Values], effects: Array, levels: Array) -> Array | None:
    """If the rows were upsampled, a number that the copies of each share.

    `levels` are those of a feature. Copies share one, so the rows of a few show if there are any.
    """
    if (stride := len(effects) // _PROBED_ROW_COUNT) > 1:
        sample = sample_values(levels, 2 * _PROBED_ROW_COUNT)
        rows = np.flatnonzero(levels <= np.quantile(sample, 1 / stride))
        if _encode_copies(features, effects, rows) is None:
            return None
    return _encode_copies(features, effects, slice(None))


class SplitHalf(NamedTuple):
    """For each searched row, or each tested one."""

    rows: Array
    residuals: Array
    """What a candidate slice leaves unexplained."""
    effects: Array
    """The same, if that slice is no worse than the rest."""
    mass: Array
    contrasts: Array
    """The weight of its effect in the test of that slice."""


def _sum_lag_products(halves: Array) -> Array:
    """For each lag up to a quarter of the bins, the products of the two halves at that lag."""
    products = np.correlate(halves[0], halves[1], "full")
    by_lag = (products + products[::-1])[UNITS - 1 :][: UNITS // 4]
    by_lag[0] /= 2
    return by_lag


def estimate_shared_variance(
    axis: TimeAxis, codes: Array, halves: Sequence[SplitHalf], alpha: float
) -> float:
    """What shocks in time add to the variance of a slice's test statistic.

    It is the covariance of the two halves' statistics, summed up to the lag that gives most.
    The search chose among such shocks, so Bonferroni's bound over all ranges of bins enlarges it.
    """
    residuals, effects, mass, contrasts = np.swapaxes(
        [[np.bincount(codes[rows], x, UNITS) for x in values] for rows, *values in halves], 0, 1
    )
    series = TimeSeries(axis, residuals.sum(axis=0), mass.sum(axis=0))
    error = sum(compute_dot(half.residuals, half.residuals) for half in halves) ** 0.5
    time_error = max((x.errors[0] for x in estimate_model_errors([series], error)), default=0)
    if time_error <= error:
        return 0.0
    if time_error > _CLEAR_ERROR_RATIO * error:  # The slice may be just the largest of the shocks.
        residuals = effects
    shocks, weights, overlaps = (_sum_lag_products(x) for x in (residuals, mass, contrasts))
    covariance = max((shocks / np.where(weights > 0, weights, np.inf) * overlaps).cumsum().max(), 0)
    range_count = np.count_nonzero(series.weights) ** 2 / 2
    return (
        float(covariance)
        * float(special.ndtri(alpha / range_count) / special.ndtri(alpha / 2)) ** 2
    )
