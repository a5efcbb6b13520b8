"""Standard errors that allow for dependence in time, by the method of batch means.

Rows are summed into bins of consecutive times, and bins into blocks that are long enough to be
nearly independent. The constants were chosen with `python -m benchmarks.designs`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tallymark.array_utils import Array
from tallymark.uncertainty.results import TIME_BLOCKS, TimeAxis
from tallymark.uncertainty.row_products import remove_shared_offset, sum_pair_squares

_MIN_BLOCK_COUNT, _FEW_BLOCKS, _MAX_UNROUNDED_COUNT = 3, 5, 32
_MIN_TESTED_COUNT = 8
_TOLERATED_BIAS, _MAX_CORRECTED_BIAS = 0.15, 0.5
_MAX_CORRELATION = 0.98
_ALPHA_PER_BIN, _ALPHA_RANGE, _STATED_ALPHA_PER_BIN = 1 / 1000, (0.04, 0.15), 1 / 60
_COARSE_ALPHA, _COARSE_ALPHA_IF_DEPENDENT = 0.005, 0.1


class TimeSeries(NamedTuple):
    axis: TimeAxis
    deviations: Array
    """What each bin adds to the value's distance from its mean. They sum to 0."""
    weights: Array
    """0 for an empty bin."""
    shuffled: Array | None = None
    """If its terms can be noisier than the value: their sums in random bins, for the check."""


class BlockErrors(NamedTuple):
    """For each pair of models. An error is 0 where no dependence was found."""

    name: str
    errors: Array
    degrees_of_freedom: Array
    block_counts: Array

    def compute_margins(self, level: float) -> Array:
        margins, is_used = np.zeros(len(self.errors)), self.errors > 0
        quantiles = special.stdtrit(self.degrees_of_freedom[is_used], (1 + level) / 2)
        margins[is_used] = quantiles * self.errors[is_used]
        return margins

    def compute_p_values(self, differences: Array) -> Array:
        p_values, is_used = np.zeros(len(self.errors)), self.errors > 0
        t_values = abs(differences[is_used]) / self.errors[is_used]
        p_values[is_used] = 2 * special.stdtr(self.degrees_of_freedom[is_used], -t_values)
        return p_values

    def describe(self, pair: int) -> str:
        count = int(self.block_counts[pair])
        return f"t on {count} {TIME_BLOCKS} of {self.name!r}" + ", too few" * (count < _FEW_BLOCKS)


def estimate_block_errors(
    by_model: Sequence[Sequence[TimeSeries]], first: Array, second: Array, errors: Array
) -> list[BlockErrors]:
    """For each time axis. `errors` are those of the pairs if time is ignored."""
    axis_count = len(by_model[0])
    return [
        _Estimator(series, first, second).estimate(errors, axis_count)
        for series in zip(*by_model, strict=True)
        if np.count_nonzero(series[0].weights) > 1
    ]


def estimate_model_errors(axes: Sequence[TimeSeries], error: float) -> list[BlockErrors]:
    """The same for one model, as its difference from a constant."""
    zeros = [
        series._replace(
            deviations=0 * series.deviations,
            shuffled=None if series.shuffled is None else 0 * series.shuffled,
        )
        for series in axes
    ]
    return estimate_block_errors([axes, zeros], np.array([0]), np.array([1]), np.array([error]))


class _Estimator:
    def __init__(self, series: Sequence[TimeSeries], first: Array, second: Array) -> None:
        self._series, self._first, self._second = series, first, second
        is_used = series[0].weights > 0
        self._fractions = series[0].weights[is_used] / series[0].weights.sum()
        deviations = remove_shared_offset(np.array([x.deviations[is_used] for x in series]))
        self._scale = float(abs(deviations).max()) or 1.0
        self._deviations = deviations / self._scale

    def _sum_squares(self, vectors: Array) -> Array:
        return sum_pair_squares(vectors @ vectors.T, self._first, self._second)

    def _sum_blocks(self, count: int) -> tuple[Array, Array]:
        """The deviations and weight fractions of at most `count` blocks of about equal weight."""
        fractions = self._fractions
        if count >= len(fractions):
            return self._deviations, fractions
        blocks = ((fractions.cumsum() - fractions / 2) * count).astype(int)
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        return np.add.reduceat(self._deviations, starts, axis=1), np.add.reduceat(fractions, starts)

    def _estimate_variances(self, count: int) -> tuple[Array, float, int]:
        """Bell and McCaffrey's (2002), with the degrees of freedom and the number of blocks."""
        blocks, fractions = self._sum_blocks(count)
        variances = self._sum_squares(blocks / np.sqrt(1 - fractions))
        return variances, max(1 / float(fractions @ fractions) - 1, 1.0), len(fractions)

    def _test_correlations(self) -> Iterator[tuple[int, Array, Array]]:
        """For ever longer blocks: their count, lag-1 correlation and von Neumann's (1941) p."""
        count = len(self._fractions)
        while count >= _MIN_TESTED_COUNT:
            blocks, fractions = self._sum_blocks(count)
            if (count := len(fractions)) >= _MIN_TESTED_COUNT:
                blocks = blocks / np.sqrt(fractions)
                ratio = self._sum_squares(np.diff(blocks)) / self._sum_squares(blocks)
                correlations = np.nan_to_num(1 - ratio / 2, neginf=0)
                z = correlations / math.sqrt((count - 2) / (count**2 - 1))
                yield count, correlations, special.ndtr(-z)
            count //= 2

    @np.errstate(all="ignore")
    def estimate(self, errors: Array, axis_count: int) -> BlockErrors:
        axis, bin_count = self._series[0].axis, len(self._fractions)
        baseline = np.nan_to_num((errors / self._scale) ** 2, nan=np.inf)
        if self._series[0].shuffled is not None:
            shuffled = np.array([x.shuffled for x in self._series]) / self._scale
            baseline = np.maximum(baseline, self._sum_squares(shuffled))

        # A false finding costs the more power the fewer bins there are, so it must then be rarer.
        alpha = float(np.clip(bin_count * _ALPHA_PER_BIN, *_ALPHA_RANGE)) / (
            1 if axis.is_stated else axis_count
        )
        variances, degrees_of_freedom, _ = self._estimate_variances(bin_count)
        excess_p = special.chdtrc(degrees_of_freedom, degrees_of_freedom * variances / baseline)
        is_dependent = (excess_p < alpha / 2) | axis.is_stated
        alphas = np.full(
            len(errors), min(bin_count * _STATED_ALPHA_PER_BIN, 0.5) if axis.is_stated else alpha
        )
        # The variance between b blocks is too low by (b + 1) * biases (Song and Schmeiser, 1995).
        biases = np.zeros(len(errors))
        for count, correlations, p_values in self._test_correlations():
            is_correlated = p_values < alphas
            rho = np.clip(correlations * (1 + 2 / count), 0, _MAX_CORRELATION)
            biases = np.maximum(biases, is_correlated * 2 * rho / (1 - rho**2) / count)
            is_dependent |= is_correlated
            is_clear = p_values < _COARSE_ALPHA_IF_DEPENDENT * alpha
            alphas = np.where(is_clear, _COARSE_ALPHA_IF_DEPENDENT, _COARSE_ALPHA / axis_count)

        counts = np.clip(_TOLERATED_BIAS / biases - 1, _MIN_BLOCK_COUNT, None).clip(max=bin_count)
        is_rounded = (counts > _MAX_UNROUNDED_COUNT) & (counts < bin_count)
        counts = np.where(is_rounded, 2 ** np.floor(np.log2(counts)), counts).astype(int)
        result = BlockErrors(axis.name, np.zeros(len(errors)), np.ones(len(errors)), counts.copy())
        for count in np.unique(counts[is_dependent]).tolist():
            pairs = is_dependent & (counts == count)
            variances, degrees_of_freedom, block_count = self._estimate_variances(count)
            variances /= 1 - np.minimum((block_count + 1) * biases, _MAX_CORRECTED_BIAS)
            result.errors[pairs] = np.sqrt(variances[pairs]) * self._scale
            result.degrees_of_freedom[pairs] = degrees_of_freedom
            result.block_counts[pairs] = block_count
        return result
