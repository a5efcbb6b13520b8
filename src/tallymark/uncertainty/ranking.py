"""Many models at once: tests corrected over every pair, and the ranks that they leave open."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from tallymark.array_utils import Array
from tallymark.uncertainty import comparisons, resampling
from tallymark.uncertainty.comparisons import Student, Tests
from tallymark.uncertainty.model_runs import ModelRuns
from tallymark.uncertainty.outcomes import SampleSize, decide_outcome
from tallymark.uncertainty.results import Difference, IntervalOptions, Standing
from tallymark.uncertainty.row_products import RowProducts

_CELLS_PER_STEP = 1 << 16


class Ranking:
    """The `standings` of some recipes on one metric, and the `difference` of any two."""

    def __init__(
        self, recipes: Sequence[ModelRuns], products: RowProducts | None, size: SampleSize
    ) -> None:
        sample = recipes[0].runs[0][0]
        self._metric, self._level = sample.metric, sample.settings.level
        self._values = {each.name: each.value for each in recipes}
        self.names = list(self._values)
        defined = [k for k, value in enumerate(self._values.values()) if math.isfinite(value)]
        self._places = {recipes[k].name: place for place, k in enumerate(defined)}
        is_plain = all(len(each.runs) == 1 and not each.has_folds for each in recipes)
        self._size = size if is_plain else SampleSize(0)
        beats = np.zeros((len(defined), len(defined)), bool)
        if len(defined) > 1:
            products = products.select(0, defined) if products and is_plain else None
            self._tests = tests = _create_pair_tests([recipes[k] for k in defined], products)
            self._adjusted, self._pair_level = _adjust_p_values(tests, sample.settings)
            gains = self._sign * tests.differences * (self._adjusted < 1 - self._level)
            beats[tests.second, tests.first], beats[tests.first, tests.second] = (
                gains > 0,
                gains < 0,
            )
        self.standings = sorted(self._standings(recipes, beats), key=lambda each: each.rank)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Leaderboards pickled with `_rows` hold the errors of the rows and of the runs apart."""
        vars(self).update(state)
        if "_rows" not in state:
            return
        self._size = SampleSize(vars(self).pop("_rows") or 0)
        if isinstance(tests := state.get("_tests"), Student):
            quantiles = special.stdtrit(tests.freedoms, (1 + self._pair_level) / 2)
            tests.errors = np.hypot.reduce(quantiles * tests.errors) / quantiles[0]
            tests.freedoms = tests.freedoms[0]

    @property
    def _sign(self) -> int:
        return 1 if self._metric.higher_is_better else -1

    def _standings(self, recipes: Sequence[ModelRuns], beats: Array) -> list[Standing]:
        merits = self._sign * np.array([self._values[name] for name in self._places])
        found, defined = [], len(merits)
        # An infinitely good value leads. It has no test, so it neither beats nor is beaten.
        infinite = [name for name, value in self._values.items() if self._sign * value == math.inf]
        ranked = defined + len(infinite)
        for recipe in recipes:
            if recipe.name in infinite:
                rank, low, high = 1, 1, ranked
            elif (place := self._places.get(recipe.name)) is None:
                rank, low, high = ranked + 1, ranked + 1, len(recipes)
            else:
                # Equal values may have been summed in different orders.
                is_ahead = merits - merits[place] > 1e-14 * abs(merits[place])
                rank = 1 + len(infinite) + int(is_ahead.sum())
                low, high = 1 + int(beats[:, place].sum()), ranked - int(beats[place].sum())
            found.append(
                Standing(
                    recipe.name, self._values[recipe.name], *recipe.ends(), rank, low, high,
                    low == 1 and rank <= ranked, len(recipe.runs), recipe.standard_deviation(),
                )
            )  # fmt: skip
        return found

    def list_methods(self) -> set[str]:
        """Of the leader's pairs."""
        leader, *others = (standing.model for standing in self.standings)
        return {self.difference(leader, other).method for other in others}

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        return self._tests.ends(self._pair_level)

    def difference(self, a: str, b: str) -> Difference:
        """Of `b` from `a`. Its interval holds together with those of all the other pairs."""
        if a not in self._places or b not in self._places:
            return comparisons.create_undefined_difference(self._values[a], self._values[b])
        first, second = sorted((self._places[a], self._places[b]))
        pair = first * len(self._places) - first * (first + 1) // 2 + second - first - 1
        found = self._tests.difference(pair, self._ends)
        if first != self._places[a]:
            found = found._replace(
                a=found.b, b=found.a, difference=found.a - found.b, low=-found.high, high=-found.low
            )
        adjusted = float(self._adjusted[pair])
        return decide_outcome(found, adjusted, self._metric, self._level, self._size)


def _create_pair_tests(recipes: Sequence[ModelRuns], products: RowProducts | None) -> Tests:
    if products is not None:
        return comparisons.create_paired_tests([each.runs[0][0] for each in recipes], products)
    spreads, sample = [each.spread() for each in recipes], recipes[0].runs[0][0]
    tests = Student.of(spreads, sample, recipes[0].has_folds)
    if any(len(each.runs) > 1 for each in recipes):
        tests = replace(tests, method=f"{tests.method}, over runs")
    return comparisons.adjust_for_time(tests, [x.average_time_series() for x in recipes], sample)


def _adjust_p_values(tests: Tests, settings: IntervalOptions) -> tuple[Array, float]:
    """The p-values corrected over all the pairs, and the level for simultaneous intervals.

    This is Westfall and Young's step-down max-t: a pair is judged against the largest standardised
    noise among itself and the pairs with larger p-values. Holm's bound serves for p-values too
    small for the draws.
    """
    p_values, alpha, draw_count = tests.p_values, 1 - settings.level, settings.n_resamples
    if len(p_values) == 1:
        return p_values, settings.level
    order = np.argsort(-p_values)
    descending = p_values[order]
    exceeding_counts, maxima = _simulate_maxima(tests, order, settings)
    by_draws = (1 + exceeding_counts) / (1 + draw_count)
    stepwise = np.maximum(
        descending, np.minimum(by_draws, descending * np.arange(1, len(order) + 1))
    )
    adjusted = np.empty_like(stepwise)
    adjusted[order[::-1]] = np.maximum.accumulate(stepwise[::-1])
    smallest = np.sort(2 * special.ndtr(-maxima))
    allowed = math.ceil(alpha * (1 + draw_count) - 1e-9) - 2
    cut = max(alpha / len(order), smallest[allowed] if allowed >= 0 else 0.0)
    return adjusted, 1 - min(cut, alpha)


def _simulate_maxima(tests: Tests, order: Array, settings: IntervalOptions) -> tuple[Array, Array]:
    """Running maxima of the pairs' standardised differences in `order`, under normal noise.

    For each pair, the count of draws whose maximum so far reaches the pair's own statistic. And
    for each draw, the maximum over all the pairs.
    """
    covariance, first, second = np.nan_to_num(tests.covariance), tests.first, tests.second
    # The draws are float32, so the variation that all models share is removed first.
    covariance = covariance - covariance.mean(axis=0)
    covariance = covariance - covariance.mean(axis=1, keepdims=True)
    variances = covariance.diagonal()
    pair_variances = (variances[first] + variances[second] - 2 * covariance[first, second])[order]
    # Identical models differ by rounding alone.
    is_distinct = pair_variances > 1e-12 * np.nan_to_num(tests.covariance).diagonal().max()
    unit = variances.max() if variances.max() > 0 else 1.0
    scales = (np.where(is_distinct, pair_variances / unit, np.inf) ** -0.5).astype(np.float32)
    eigenvalues, axes = np.linalg.eigh(covariance / unit)
    factor, rng = axes * np.sqrt(np.maximum(eigenvalues, 0)), settings.rng()
    statistics = -special.ndtri(tests.p_values[order] / 2).astype(np.float32)
    first, second, exceeding_counts = first[order], second[order], np.zeros(len(order), np.int64)

    def simulate_draws(draw_slice: slice) -> Array:
        draw_count = draw_slice.stop - draw_slice.start
        draws = (factor @ rng.standard_normal((len(factor), draw_count))).astype(np.float32)
        maxima, step = np.zeros(draw_count, np.float32), max(1, _CELLS_PER_STEP // draw_count)
        for pairs in (slice(start, start + step) for start in range(0, len(order), step)):
            noise = draws[first[pairs]]
            noise -= draws[second[pairs]]
            np.abs(noise, out=noise)
            noise *= scales[pairs, None]
            latest = np.maximum(maxima, noise.max(axis=0))
            # Only a draw that crosses a statistic within these pairs needs its running maximum.
            is_above = maxima >= statistics[pairs][-1]
            crossing = np.flatnonzero(~is_above & (latest >= statistics[pairs][0]))
            running = np.maximum(np.maximum.accumulate(noise[:, crossing]), maxima[crossing])
            exceeding_counts[pairs] += is_above.sum() + (running >= statistics[pairs, None]).sum(1)
            maxima = latest
        return maxima

    maxima = resampling.compute_in_chunks(settings.n_resamples, 2 * len(factor), simulate_draws)
    return exceeding_counts, maxima.astype(float)
