"""Whether models of the same rows differ beyond noise: one pair, or every pair at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from tallymark.array_utils import Array
from tallymark.inputs.spec import InputFormat
from tallymark.metrics.base import Metric
from tallymark.metrics.unit_mean import OfUnitValues
from tallymark.statistics.sums import Sums
from tallymark.uncertainty import buckets, closed_form
from tallymark.uncertainty.results import NO_VARIATION, Difference, IntervalOptions
from tallymark.uncertainty.row_products import RowProducts, compute_covariance, compute_pair_errors
from tallymark.uncertainty.time_blocks import BlockErrors, TimeSeries, estimate_block_errors
from tallymark.uncertainty.variance import (
    ROUNDING,
    Sample,
    VarianceEstimate,
    compute_error_and_effective_count,
    pool_run_errors,
    subtract_errors,
)

_MOST_PAIRED_UNITS, _LOTS = 1 << 26, 2048
"""Past the first, units are summed into random lots, so that pairs cost the same at any length."""
_MIN_DELONG_COUNT = 5
"""With fewer rows of a class, Student's t takes the place of DeLong's normal distribution."""
_VALUE_ROUNDING = 8 * np.finfo(float).eps
_NEGLIGIBLE = 1e-3
_FROM_MEAN = {"plain": float, "square": math.sqrt, "log": math.exp}


def can_use_mcnemar(metric: Metric, settings: IntervalOptions) -> bool:
    """Whether independent, unweighted rows are compared by how many were gained and lost."""
    return settings.method == "auto" and bool(metric.certainty(False).per_hit)


def is_row_mean(metric: Metric, form: InputFormat, settings: IntervalOptions) -> bool:
    """Whether it is the mean of one term for each row, or its root or exponential."""
    statistic = metric.statistics[0]
    if settings.method != "auto" or type(statistic) is not Sums or form is InputFormat.COLUMNS:
        return False
    if isinstance(metric, OfUnitValues):
        return True
    certainty = metric.certainty(False)
    if statistic.term.size != 1 or certainty.kind != "mean" or certainty.scale not in _FROM_MEAN:
        return False
    # A formula may be a user's, or take an absolute value, so it is tried on two means.
    means = (0.25, -0.5 if certainty.scale == "plain" else 4.0)
    values = (metric.formula([np.float64(3 * mean), np.float64(3)]) for mean in means)
    return all(map(math.isclose, values, map(_FROM_MEAN[certainty.scale], means), strict=True))


def needs_units(metric: Metric, form: InputFormat, settings: IntervalOptions) -> bool:
    """Whether a comparison of independent rows with no `RowProducts` needs more than states."""
    return (metric.certainty(form is InputFormat.COLUMNS).kind, settings.method) != ("area", "auto")


@dataclass
class Tests:
    """Of the second model of each pair against the first."""

    values: Array
    first: Array
    second: Array
    method: str
    covariance: Array
    """Of the values, up to a factor and to what they all share."""

    @cached_property
    def differences(self) -> Array:
        return self.values[self.second] - self.values[self.first]

    @cached_property
    def p_values(self) -> Array:
        raise NotImplementedError

    def ends(self, level: float) -> tuple[Array, Array]:
        raise NotImplementedError

    def method_of(self, pair: int) -> str:
        return self.method

    def difference(self, pair: int, ends: tuple[Array, Array]) -> Difference:
        a, b = (float(self.values[side[pair]]) for side in (self.first, self.second))
        low, high = min(float(ends[0][pair]), b - a), max(float(ends[1][pair]), b - a)
        p_value = float(self.p_values[pair])
        return Difference(a, b, b - a, low, high, p_value, p_value, self.method_of(pair))


@dataclass
class McNemar(Tests):
    rises: Array
    falls: Array
    rows: float

    @classmethod
    def of(cls, values: Array, products: RowProducts, per_hit: int) -> McNemar:
        """`products` counts the rows that both of two models got right."""
        first, second = np.triu_indices(len(values), 1)
        counts = products.sums.astype(np.int64)
        both, right = counts[first, second], counts.diagonal()
        rises, falls = (right[second] - both, right[first] - both)[::per_hit]
        covariance = compute_covariance(products)
        return cls(values, first, second, "exact McNemar", covariance, rises, falls, right[-1])

    @cached_property
    def p_values(self) -> Array:
        return closed_form.compute_mcnemar_p_value(self.rises, self.falls)

    def ends(self, level: float) -> tuple[Array, Array]:
        low, high = closed_form.compute_bonett_price_interval(
            self.rises, self.falls, self.rows, level
        )
        return np.maximum(low, -1.0), np.minimum(high, 1.0)


@dataclass
class Student(Tests):
    errors: Array
    freedoms: Array
    counts: Array
    """The units that each pair rests on."""
    span: float
    """Of the metric's range."""

    @classmethod
    def of(
        cls, spreads: Sequence[VarianceEstimate], sample: Sample, are_folds: bool = False
    ) -> Student:
        """`sample` is any of those that the spreads come from."""
        values, deviations, counts, run_counts, run_errors, interaction_errors = map(
            np.array, zip(*spreads, strict=True)
        )
        if deviations.size * len(values) > _MOST_PAIRED_UNITS and deviations.shape[1] > _LOTS:
            lots = buckets.assign(np.arange(deviations.shape[1]), sample.settings.seed, _LOTS)
            deviations = np.array([np.bincount(lots, own) for own in deviations])
        first, second = np.triu_indices(len(values), 1)
        errors = np.concatenate(
            [
                compute_error_and_effective_count(deviations[k + 1 :] - own)[0]
                for k, own in enumerate(deviations[:-1])
            ]
        )
        counts, (least, most) = np.minimum(counts[first], counts[second]), sample.bounds
        freedoms = np.maximum(np.minimum(counts, deviations.shape[1]) - 1, 1)
        method = "Nadeau and Bengio" if are_folds else _get_method_name(sample)
        if method == "DeLong" and sample.by_unit is None and not sample.is_weighted:
            freedoms[counts.round() >= _MIN_DELONG_COUNT] = math.inf
        seed_errors = 0 * run_errors
        if run_errors.any():  # An analysis of variance, with Satterthwaite's (1946) degrees.
            run_errors = pool_run_errors(run_errors, run_counts)
            seed_errors = subtract_errors(run_errors, interaction_errors)
            run_errors *= seed_errors > 0
            totals = np.hypot(errors, np.hypot(seed_errors[first], seed_errors[second]))
            divisors = np.where(totals > 0, totals, 1.0)
            inverse = (errors / divisors) ** 4 / freedoms + sum(
                (run_errors[side] / divisors) ** 4 / np.maximum(run_counts[side] - 1, 1)
                for side in (first, second)
            )
            errors, freedoms = totals, np.maximum(1 / np.maximum(inverse, 1e-12), 1)
        scale = errors.max() or 1.0
        apart = (deviations - deviations.mean(axis=0)) / scale
        covariance = apart @ apart.T + np.diag((seed_errors / scale) ** 2)
        return cls(
            values, first, second, method, covariance, errors, freedoms, counts, most - least
        )

    @classmethod
    @np.errstate(all="ignore")
    def from_products(cls, values: Array, products: RowProducts, sample: Sample) -> Student:
        """The paired t-test of the rows' terms. A root or exponential keeps its p-value."""
        first, second = np.triu_indices(len(values), 1)
        a, b, errors = values[first], values[second], compute_pair_errors(products, first, second)
        if sample.certainty.scale == "square":
            errors = np.nan_to_num(errors / (a + b))
        elif sample.certainty.scale == "log":
            errors *= a * special.exprel(np.log(b / a))
        counts, (least, most) = np.full(len(first), products.sums[-1, -1]), sample.bounds
        return cls(
            values, first, second, "paired t-test", compute_covariance(products),
            errors, np.maximum(counts - 1, 1), counts, most - least,
        )  # fmt: skip

    @cached_property
    def _sizes(self) -> Array:
        return np.maximum(abs(self.values[self.first]), abs(self.values[self.second]))

    @cached_property
    def _is_beyond_rounding(self) -> Array:
        return abs(self.differences) > _VALUE_ROUNDING * self._sizes

    @cached_property
    def _varies(self) -> Array:
        """A small error still counts beside a difference that is as small, as after an outlier."""
        is_visible = self._is_beyond_rounding & (self.errors > _NEGLIGIBLE * abs(self.differences))
        return ((self.errors > ROUNDING * self._sizes) | is_visible) & (self.counts >= 1.5)

    @cached_property
    def _total_errors(self) -> Array:
        return np.hypot(self.errors, _VALUE_ROUNDING * self._sizes)

    @cached_property
    @np.errstate(all="ignore")
    def p_values(self) -> Array:
        by_t = 2 * special.stdtr(self.freedoms, -abs(self.differences) / self._total_errors)
        # If every unit moved alike, only the sign test can say how surprising that is.
        by_sign = np.minimum(1.0, 2.0 ** (1 - np.round(self.counts))) ** self._is_beyond_rounding
        return np.where(self._varies, by_t, by_sign)

    @np.errstate(all="ignore")
    def ends(self, level: float) -> tuple[Array, Array]:
        half = -special.stdtrit(self.freedoms, (1 - level) / 2) * self._total_errors
        share, found = closed_form.compute_zero_count_bound(self.counts, level), self.differences
        low = found - np.where(self._varies, half, share * (self.span + found))
        high = found + np.where(self._varies, half, share * (self.span - found))
        return np.maximum(low, -self.span), np.minimum(high, self.span)

    def method_of(self, pair: int) -> str:
        return self.method if self._varies[pair] else self.method + NO_VARIATION


@dataclass
class OverTime(Tests):
    """For each pair, the most cautious of some tests and of t-tests on blocks of time."""

    ordinary: Tests
    axes: Sequence[BlockErrors]
    level: float
    span: float

    @cached_property
    def p_values(self) -> Array:
        return self._p_values_by_test.max(axis=0)

    @cached_property
    def _p_values_by_test(self) -> Array:
        by_axis = [blocks.compute_p_values(self.differences) for blocks in self.axes]
        return np.array([self.ordinary.p_values, *by_axis])

    def ends(self, level: float) -> tuple[Array, Array]:
        low, high = self.ordinary.ends(level)
        half = np.max([blocks.compute_margins(level) for blocks in self.axes], axis=0)
        low = np.minimum(low, np.maximum(self.differences - half, -self.span))
        return low, np.maximum(high, np.minimum(self.differences + half, self.span))

    @cached_property
    def _widest_axes(self) -> Array:
        """For each pair, 0 for the ordinary test, or 1 more than the index of an axis."""
        low, high = self.ordinary.ends(self.level)
        margins = [blocks.compute_margins(self.level) for blocks in self.axes]
        return np.argmax([(high - low) / 2, *margins], axis=0)

    def method_of(self, pair: int) -> str:
        index = self._widest_axes[pair] or self._p_values_by_test[:, pair].argmax()
        return self.axes[index - 1].describe(pair) if index else self.ordinary.method_of(pair)


def adjust_for_time(
    tests: Tests, by_model: Sequence[Sequence[TimeSeries]], sample: Sample
) -> Tests:
    if not by_model[0]:
        return tests
    level, (least, most) = sample.settings.level, sample.bounds
    low, high = tests.ends(level)
    errors = (high - low) / 2 / closed_form.compute_normal_quantile(level)
    axes = estimate_block_errors(by_model, tests.first, tests.second, errors)
    if not any(blocks.errors.any() for blocks in axes):
        return tests
    shared = tests.values, tests.first, tests.second, tests.method, tests.covariance
    return OverTime(*shared, tests, axes, level, most - least)


def _get_method_name(sample: Sample) -> str:
    kind, is_auc = sample.certainty.kind, sample.certainty.is_chance_of_order
    if kind == "area":
        return "DeLong" if is_auc else "paired influence"
    return "paired bootstrap" if kind in ("rough", "maximum") else "paired jackknife"


def create_undefined_difference(a: float, b: float) -> Difference:
    return Difference(a, b, b - a, math.nan, math.nan, math.nan, math.nan, "undefined")


def create_paired_tests(samples: Sequence[Sample], products: RowProducts | None) -> Tests:
    sample, values = samples[0], np.array([x.value for x in samples])
    tests: Tests
    if products is None:
        tests = Student.of(
            [VarianceEstimate(x.value, x.unbiased_deviations, x.count) for x in samples], sample
        )
    elif can_use_mcnemar(sample.metric, sample.settings):
        tests = McNemar.of(values, products, sample.certainty.per_hit)
    else:
        tests = Student.from_products(values, products, sample)
    return adjust_for_time(tests, [x.time_series for x in samples], sample)


def compute_difference(first: Sample, second: Sample, products: RowProducts | None) -> Difference:
    if not math.isfinite(second.value - first.value):
        return create_undefined_difference(first.value, second.value)
    tests = create_paired_tests([first, second], products)
    return tests.difference(0, tests.ends(first.settings.level))
