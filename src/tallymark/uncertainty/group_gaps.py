"""How two separate sets of rows differ, from the interval of each.

An end's distance from its value stands for the error on that side (Zou and Donner). So every
metric's own method carries over, and for two shares this is Newcombe's interval.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from tallymark.uncertainty import closed_form
from tallymark.uncertainty.intervals import compute_interval, count_effective_trials
from tallymark.uncertainty.results import MAX_RESAMPLES, Gap, Interval
from tallymark.uncertainty.time_blocks import estimate_block_errors
from tallymark.uncertainty.variance import Sample, compute_error_and_effective_count

NO_GAP = Gap(0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0)
UNDEFINED = Gap(*[math.nan] * 7)
_RESAMPLES_BEYOND = 20
"""Enough to place the ends of an interval."""
_MIN_SIZE_RATIO = 2
"""A group that is so many times the other's size knows their shared tail better."""


class Estimate(NamedTuple):
    sample: Sample
    interval: Interval
    """With no allowance for time, since a shock that two groups share is no part of their gap."""


def estimate_among(sample: Sample, tests: int) -> Estimate:
    """At the level that Bonferroni's correction leaves for each of so many tests."""
    own = sample.settings
    alarm = (1 - own.level) / tests
    most = MAX_RESAMPLES if sample.metric.statistics[0].has_fixed_size else own.n_resamples
    resamples = max(own.n_resamples, min(math.ceil(_RESAMPLES_BEYOND / alarm), most))
    settings = replace(own, level=1 - alarm, n_resamples=resamples)
    return Estimate(sample, compute_interval(replace(sample, settings=settings, time_series=())))


def compute_gap(group: Estimate, reference: Estimate, tests: int) -> Gap:
    """Its interval leaves out 0 only if its test is significant."""
    gap = _compute_ordinary_gap(group, reference, tests)
    if not (group.sample.time_series and 0 < gap.high - gap.low < math.inf):
        return gap
    level, half = group.sample.settings.level, (gap.high - gap.low) / 2
    pair_level, pair = 1 - (1 - level) / tests, (np.array([0]), np.array([1]))
    series = [
        (ours._replace(weights=ours.weights + theirs.weights), theirs)
        for ours, theirs in zip(group.sample.time_series, reference.sample.time_series, strict=True)
    ]
    error = np.array([half / closed_form.compute_normal_quantile(pair_level)])
    for blocks in estimate_block_errors(list(zip(*series, strict=True)), *pair, error):
        if (margin := float(blocks.compute_margins(pair_level)[0])) > half:
            first, second = (_scale_interval(x.interval, margin / half) for x in (group, reference))
            wide = compute_gap_from_intervals(first, second, level, tests)
            p_value = min(tests * blocks.compute_p_values(np.array([gap.difference]))[0], 1.0)
            gap = gap._replace(
                low=min(gap.low, gap.difference - margin),
                high=max(gap.high, gap.difference + margin),
                ratio_low=min(gap.ratio_low, wide.ratio_low),
                ratio_high=max(gap.ratio_high, wide.ratio_high),
                p_value=max(gap.p_value, float(p_value)),
            )
    return gap


def _scale_interval(interval: Interval, factor: float) -> Interval:
    value, low, high, method = interval
    return Interval(value, value + factor * (low - value), value + factor * (high - value), method)


def _compute_ordinary_gap(group: Estimate, reference: Estimate, tests: int) -> Gap:
    level, kind = group.sample.settings.level, group.sample.certainty.kind
    intervals = group.interval, reference.interval
    if kind == "mean":
        pair_level = 1 - (1 - level) / tests
        intervals = (
            _widen_small_group_interval(group, reference, pair_level),
            _widen_small_group_interval(reference, group, pair_level),
        )
    gap = compute_gap_from_intervals(*intervals, level, tests)
    if kind != "share" or gap is UNDEFINED:
        return gap
    trials = [round(count_effective_trials(x.sample)) for x in (group, reference)]
    successes = [round(x.value * count) for x, count in zip(intervals, trials, strict=True)]
    p_value = min(closed_form.compute_fisher_p(successes, trials) * tests, 1.0)
    if not group.interval.method == reference.interval.method == "Wilson":
        p_value = max(p_value, gap.p_value)
    if p_value < 1 - level:
        return gap._replace(p_value=p_value)
    return gap._replace(
        low=min(gap.low, 0.0), high=max(gap.high, 0.0), ratio_low=min(gap.ratio_low, 1.0),
        ratio_high=max(gap.ratio_high, 1.0), p_value=p_value,
    )  # fmt: skip


@np.errstate(all="ignore")
def _widen_small_group_interval(small: Estimate, large: Estimate, level: float) -> Interval:
    """A few rows often lack the large errors that would show how uncertain their mean is.

    If the groups are equal, as a score test assumes, the large one tells the small one's error.
    Near a bound that error is taken as relative, so that a group may still be plainly better.
    """
    (value, low, high, method), other = small.interval, large.interval.value
    if not large.sample.count >= _MIN_SIZE_RATIO * small.sample.count > 0:
        return small.interval
    error = compute_error_and_effective_count(large.sample.deviations)[0]
    half = (
        closed_form.compute_normal_quantile(level)
        * error
        * math.sqrt(large.sample.count / small.sample.count)
    )
    bounds = small.sample.bounds
    if finite := [bound for bound in bounds if math.isfinite(bound)]:
        half *= np.divide(value - finite[0], other - finite[0])
    if not math.isfinite(half):
        return small.interval
    ends = closed_form.compute_bounded_interval(value, float(half), bounds)
    return Interval(value, min(low, ends[0]), max(high, ends[1]), method)


@np.errstate(all="ignore")
def compute_gap_from_intervals(own: Interval, other: Interval, level: float, tests: int = 1) -> Gap:
    """Of `own` from `other`, whose intervals allow for `tests`."""
    difference = own.value - other.value
    if not math.isfinite(difference):
        return UNDEFINED
    below = math.hypot(own.value - own.low, other.high - other.value)
    above = math.hypot(own.high - own.value, other.value - other.low)
    margins = np.divide(abs(difference), below if difference > 0 else above) if difference else 0
    p_value = 2 * special.ndtr(
        -margins * closed_form.compute_normal_quantile(1 - (1 - level) / tests)
    )
    ratios = [np.divide(own.value, other.value), _compute_ratio_lower_bound(own, other)]
    ratios.append(np.divide(1, _compute_ratio_lower_bound(other, own)))
    ratios = ratios if min(own.value, other.value) >= 0 else [math.nan] * 3
    ends = difference - below, difference + above
    return Gap(*map(float, (difference, *ends, *ratios, np.minimum(p_value * tests, 1.0))))


def _compute_ratio_lower_bound(own: Interval, other: Interval) -> float:
    if own.low <= 0 or math.isinf(other.high):
        return 0.0
    lowered = own.low * (2 * own.value - own.low)
    raised = other.high * (2 * other.value - other.high)
    product = own.value * other.value
    return float(lowered / (product + np.sqrt(max(product**2 - lowered * raised, 0))))
