"""From a test's p-value to its outcome, and to the sample size that would settle it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy import special

from tallymark.metrics.base import Metric
from tallymark.uncertainty import closed_form
from tallymark.uncertainty.results import NO_VARIATION, TIME_BLOCKS, Difference

_POWER = 0.8
"""How often the rows that a comparison is said to need would show its difference."""


class SampleSize(NamedTuple):
    number: float
    """0 if more rows alone would not settle a comparison."""
    counts_clusters: bool = False


def decide_outcome(
    result: Difference, adjusted_p_value: float, metric: Metric, level: float, size: SampleSize
) -> Difference:
    """With its outcome."""
    result = result._replace(adjusted_p_value=adjusted_p_value)
    if adjusted_p_value < 1 - level:
        is_better = (result.difference > 0) == bool(metric.higher_is_better)
        return result._replace(outcome="better" if is_better else "worse")
    has_error = not result.method.endswith(NO_VARIATION) and math.isfinite(result.high - result.low)
    if not (size.number and result.difference and has_error) or TIME_BLOCKS in result.method:
        return result
    # The interval narrows with the root of the rows, until it would mostly leave out 0.
    margin = 1 + float(special.ndtri(_POWER)) / closed_form.compute_normal_quantile(level)
    ratio = margin * (result.high - result.low) / 2 / abs(result.difference)
    if ratio > 1e6:  # The difference is only rounding.
        return result
    needed = int(float(f"{size.number * max(ratio, margin) ** 2:.2g}"))
    if size.counts_clusters:
        return result._replace(clusters_needed=needed)
    return result._replace(rows_needed=needed)


def decide_outcomes(
    tests: Sequence[tuple[Metric, Difference, SampleSize]], level: float
) -> list[Difference]:
    """Differences that were tested together."""
    adjusted = closed_form.adjust_holm([result.p_value for _, result, _ in tests])
    return [
        decide_outcome(result, p_value, metric, level, size)
        for (metric, result, size), p_value in zip(tests, adjusted, strict=True)
    ]
