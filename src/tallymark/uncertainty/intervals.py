"""A metric's interval, by the method that it declares."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.spec import InputFormat
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.influence import group_tied_scores
from tallymark.metrics.interval_method import Scale
from tallymark.metrics.unit_mean import MeanOverUnits
from tallymark.uncertainty import (
    buckets,
    calibration_interval,
    closed_form,
    count_resampling,
    resampling,
)
from tallymark.uncertainty.results import NO_VARIATION, Interval, IntervalOptions
from tallymark.uncertainty.time_blocks import estimate_model_errors
from tallymark.uncertainty.variance import (
    ROUNDING,
    Sample,
    compute_error_and_effective_count,
    compute_jackknife_deviations,
)

UNDEFINED = Interval(math.nan, math.nan, math.nan, "undefined")

type Found = tuple[closed_form.Ends, str]
"""The ends, and the name of the method."""

_SCALES: dict[Scale, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "plain": (np.asarray, np.asarray),
    "square": (np.square, lambda x: np.sqrt(np.maximum(x, 0))),
    "log": (np.log, np.exp),
    "log of the rest": (lambda x: -np.log1p(-x), lambda x: -np.expm1(-x)),
}
_FEW_UNITS = 10
"""Fewer have too few distinct resamples, so Student's interval is the narrowest allowed.

The sums of so few clusters are nearly normal, and get that interval alone.
"""
_FEW_EVENTS = 5
"""Cochran's (1952) least count for a normal approximation."""

# `python -m benchmarks.constants` shows what each of these adds to the coverage.
_UNSEEN_BIAS = 0.15
"""What a class of one row or none can add to the jackknife's bias, which no resample shows."""
_MIN_RESAMPLE_VARIANCE = 0.25
"""In units of one unit's average part of the variance."""
_MIN_EXPANSION_FREEDOM = 4.0
"""The degrees of freedom below which the level of a studentized bootstrap expands no further."""


def needs_units(
    metric: Metric, form: InputFormat, is_mixed: bool, settings: IntervalOptions
) -> bool:
    """Whether the state of independent rows may be too little for an interval.

    It `is_mixed` if the rows have weights, or several runs are averaged.
    """
    certainty = metric.certainty(form is InputFormat.COLUMNS)
    is_auto, kind = settings.method == "auto", certainty.kind
    if kind == "maximum" or (is_auto and kind == "area"):
        return False
    has_two_classes = (
        getattr(metric, "average", None) == "binary" and form is not InputFormat.COLUMNS
    )
    has_cells = has_two_classes and count_resampling.has_paired_errors(metric)
    is_binned = certainty.is_chance_of_order and metric.statistics[0].has_fixed_size
    return is_mixed or not (has_cells or (is_auto and (kind == "share" or is_binned)))


@np.errstate(all="ignore")
def compute_interval(sample: Sample) -> Interval:
    """Inside the metric's range, around its value, and never of zero width."""
    value = sample.value
    if sample.state is None or value != value:
        return UNDEFINED
    if sample.certainty.kind == "maximum":
        return Interval(value, value, math.inf, "lower bound")
    if math.isinf(value):
        return UNDEFINED._replace(value=value)
    if not (found := _from_totals(sample)):
        sample = _ensure_buckets(sample)
        found = _from_units(sample)
    ((low, high), method), (least, most) = found, sample.bounds
    if low != low or high != high:
        return UNDEFINED._replace(value=value)
    if not high - low > ROUNDING * abs(value):
        # Some share of unseen rows could still be at either extreme.
        share = float(closed_form.compute_zero_count_bound(sample.count, sample.settings.level))
        low, high = value + share * (least - value), value + share * (most - value)
        method += NO_VARIATION
    low, high = min(max(low, least), value), max(min(high, most), value)
    return _widen_over_time(sample, Interval(value, low, high, method))


def _widen_over_time(sample: Sample, interval: Interval) -> Interval:
    """To hold the interval of each time axis on which the rows are dependent."""
    (value, low, high, method), level = interval, sample.settings.level
    if not sample.time_series or not math.isfinite(width := high - low):
        return interval
    error = width / 2 / closed_form.compute_normal_quantile(level)
    for blocks in estimate_model_errors(sample.time_series, error):
        ends = closed_form.compute_bounded_interval(
            value, float(blocks.compute_margins(level)[0]), sample.bounds
        )
        if ends[1] - ends[0] > width:
            low, high = min(low, ends[0]), max(high, ends[1])
            width, method = ends[1] - ends[0], blocks.describe(0)
    return Interval(value, low, high, method)


def _from_totals(sample: Sample) -> Found | None:
    """For independent, unweighted rows, where their totals say all."""
    metric, state, settings, certainty = (
        sample.metric,
        sample.state,
        sample.settings,
        sample.certainty,
    )
    assert state is not None
    if state.weighted or not sample.are_independent:
        return None
    if settings.method == "auto" and certainty.kind == "share":
        return closed_form.compute_wilson_interval(
            sample.value, count_effective_trials(sample), settings.level
        ), "Wilson"
    is_binary = not state.chunks or state.chunks[0].pred.ndim == 1
    if settings.method == "auto" and certainty.is_chance_of_order and is_binary:
        error, freedom = closed_form.compute_delong_error(
            *(group_tied_scores(sample.view)[-2:] if state.chunks else sample.view)
        )
        half = closed_form.compute_t_quantile(settings.level, freedom) * error
        return closed_form.compute_logit_interval(sample.value, half, sample.bounds), "DeLong"
    if (
        state.labels is None
        or len(state.labels) > 2
        or not count_resampling.has_paired_errors(metric)
    ):
        return None
    values = (
        count_resampling.sample_posterior(metric, state, settings) if len(state.labels) == 2 else []
    )
    return _compute_percentile_bounds(
        sample, np.asarray(values), settings.level
    ), "Bayesian bootstrap"


def _ensure_buckets(sample: Sample) -> Sample:
    metric, state, settings = sample.metric, sample.state, sample.settings
    assert state is not None
    if sample.by_unit is not None or (sample.certainty.kind, settings.method) == ("area", "auto"):
        return sample
    if state.chunks:
        by_unit, probability = buckets.group_retained_rows(
            metric.statistics[0], state, settings.seed
        )
    elif (
        count_resampling.has_paired_errors(metric)
        and state.labels is not None
        and not state.weighted
    ):
        by_unit = count_resampling.partition_counts_randomly(metric, state, settings)
        probability = 1 / len(by_unit.groups)
    else:
        why = "has weighted rows" if state.weighted else "keeps only totals"
        raise InputError(
            f"{metric.name} {why}, which cannot give an interval: pass y_true and y_pred."
        )
    return replace(sample, by_unit=by_unit, collision_probability=probability)


def _from_units(sample: Sample) -> Found:
    kind, level = sample.certainty.kind, sample.settings.level
    if sample.count < 1.5:
        return (sample.value, sample.value), "one unit"
    if kind == "gaps":
        return calibration_interval.compute_bounds(sample), "noise taken off"
    if kind == "rough":
        return _bootstrap_percentiles(sample), "percentile bootstrap"
    if (
        kind == "mean"
        or sample.metric.is_total
        or (sample.settings.method == "bootstrap" and kind != "counts")
    ):
        return _compute_bootstrap_t_bounds(sample), "studentized bootstrap"
    if kind == "share":
        return closed_form.compute_wilson_interval(
            sample.value, count_effective_trials(sample), level
        ), "Wilson, effective rows"
    if _has_binary_units(sample):
        return closed_form.compute_wilson_interval(sample.value, sample.count, level), "Wilson"
    return _compute_logit_bounds(sample), "influence" if kind == "area" else "jackknife"


def _has_binary_units(sample: Sample) -> bool:
    """Whether it is a mean of 0s and 1s, such as a hit rate. No other has so large a variance."""
    if not isinstance(sample.metric, MeanOverUnits) or sample.bounds != (0, 1):
        return False
    variance = sample.value * (1 - sample.value) / (sample.count - 1)
    return math.isclose(compute_error_and_effective_count(sample.deviations)[0] ** 2, variance)


def _bootstrap_percentiles(sample: Sample) -> closed_form.Ends:
    certainty, level, value = sample.certainty, sample.settings.level, sample.value
    bias = np.nanmean(sample.replicates) - value if certainty.is_best_of_many else 0
    expanded = _adjust_level(sample.count - 1, level)
    low, high = _compute_percentile_bounds(sample, sample.replicates - 2 * bias, expanded)
    if certainty.is_best_of_many:
        # No resample shows how high noise takes a maximum. Smirnov's (1939) band does, scaled
        # to the binomial variance of two distributions that lie `value` apart.
        critical = math.sqrt(-math.log((1 - level) / 2) / 2 * (1 / sample.counts).sum())
        low = min(low, value - critical * math.sqrt(max(1 - value**2, 0)))
    if certainty.is_rate and min(value, 1 - value) * sample.count < _FEW_EVENTS:
        bounds = closed_form.compute_wilson_interval(value, sample.count, level)
        low, high = min(low, bounds[0]), max(high, bounds[1])
    return low, high


def _adjust_level(freedom: float, level: float) -> float:
    """With few units a bootstrap is too narrow, by about what Student's t makes up.

    This is Hesterberg's (2015) expanded percentile interval.
    """
    return float(2 * special.ndtr(closed_form.compute_t_quantile(level, max(freedom, 1))) - 1)


def _compute_percentile_bounds(sample: Sample, values: Array, level: float) -> closed_form.Ends:
    values = values[np.isfinite(values)]
    return (
        resampling.compute_percentiles(values, level)
        if len(values)
        else (sample.value, sample.value)
    )


def _compute_error_and_quantile(sample: Sample) -> tuple[float, float]:
    """Satterthwaite's degrees of freedom fall where a few units make up most of the error."""
    error, spread_over = compute_error_and_effective_count(sample.deviations)
    count = len(sample.deviations)
    freedom = min(2 / max(1 / spread_over - 1 / count, 1e-12), count - 1, sample.count - 1)
    return float(error), closed_form.compute_t_quantile(sample.settings.level, max(freedom, 1))


def count_effective_trials(sample: Sample) -> float:
    """How many independent, unweighted rows would give a share so certain."""
    if sample.are_independent and not sample.is_weighted:
        return replace(sample, by_unit=None).count
    error, quantile = _compute_error_and_quantile(sample)
    if not error > ROUNDING:
        return sample.count
    by_variance = sample.value * (1 - sample.value) / error**2
    trials = min(by_variance, sample.count)
    if sample.are_independent:
        return trials
    # A cluster's rows count for more than one, as far as the clusters are seen to agree.
    shown = (
        by_variance * (closed_form.compute_normal_quantile(sample.settings.level) / quantile) ** 2
    )
    assert sample.state is not None
    rows = math.inf if sample.state.weighted else replace(sample, by_unit=None).count
    return min(max(trials, shown), rows)


def _compute_logit_bounds(sample: Sample) -> closed_form.Ends:
    (error, quantile), value = _compute_error_and_quantile(sample), sample.value
    if sample.certainty.kind != "counts" or len(sample.counts) <= 2 or not error:
        return closed_form.compute_logit_interval(value, quantile * error, sample.bounds)
    # Over many classes the small biases of their ratios add up, while their noise averages out.
    left_out, (least, most) = sample.left_out[np.isfinite(sample.left_out)], sample.bounds
    bias = (len(left_out) - 1) * (left_out.mean() - value)
    centre = min(max(value - bias, (value + least) / 2), (value + most) / 2)
    unseen = _UNSEEN_BIAS * float(np.mean(sample.counts < 1.5))
    low, high = closed_form.compute_logit_interval(centre, quantile * error, sample.bounds)
    return low - unseen, high + unseen


def _compute_bootstrap_t_bounds(sample: Sample) -> closed_form.Ends:
    """Efron's (1982) bootstrap-t, which allows for skew."""
    forward, back = _SCALES[sample.certainty.scale]
    is_plain = sample.certainty.scale == "plain"
    deviations = (
        sample.deviations if is_plain else compute_jackknife_deviations(forward(sample.left_out))
    )
    error, spread_over = compute_error_and_effective_count(deviations)
    count, centre = len(deviations), forward(sample.value)
    if not error > ROUNDING * abs(centre):
        return sample.value, sample.value
    standard = ((deviations - deviations.mean()) / error).astype(np.float32)

    def t_values(counts: Array) -> Array:
        shift = counts @ standard
        variance = counts @ standard**2 - shift**2 / count
        # A resample of a few equal units has no variance of its own.
        variance = np.maximum(variance, _MIN_RESAMPLE_VARIANCE / count)
        return shift / np.sqrt(variance * count / (count - 1))

    level, units_seen = sample.settings.level, min(count, sample.count)
    student = closed_form.compute_t_quantile(level, max(units_seen - 1, 1))
    low, high = (-student, student) if count < _FEW_UNITS else (0.0, 0.0)
    if sample.are_independent or count >= _FEW_UNITS:
        # Resamples lack the tail that the sample lacks, so the level is expanded, with
        # Satterthwaite's degrees of freedom for unequal weights or for excess kurtosis.
        excess = max(1 / sample.weighty_units - 1 / count, (1 / spread_over - 3 / count) / 2, 1e-12)
        expanded = _adjust_level(max(1 / excess, _MIN_EXPANSION_FREEDOM), level)
        ends = resampling.compute_percentiles(
            resampling.bootstrap(count, sample.settings, t_values), expanded
        )
        low, high = min(low, ends[0]), max(high, ends[1])
    below, above = centre - high * error, centre - low * error
    if sample.bounds[0] == 0:  # Errors that have been seen rule out a mean error of 0.
        below = max(below, centre * math.exp(-student * error / centre))
    return float(back(below)), float(back(above))
