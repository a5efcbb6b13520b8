"""Searching half of the rows, and testing each candidate on the other half.

The first test is at the usual level, and each failure halves that for the next, so the chance of
any false finding stays within it. What a finding explains is taken out before the next search.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tallymark.analysis.slices.dependence import SplitHalf, estimate_shared_variance, find_copies
from tallymark.analysis.slices.effects import compute_row_effects
from tallymark.analysis.slices.features import EncodedFeature, Values, encode_feature, infer_feature
from tallymark.analysis.slices.leaks import LeakDetector, is_named_as_an_outcome
from tallymark.analysis.slices.search import Box, ConditionSearch
from tallymark.analysis.slices.slice_metrics import (
    INSIDE,
    REST,
    accumulate_slices,
    create_slice,
    estimate_slice_value,
)
from tallymark.array_utils import Array
from tallymark.evaluation.accumulator import Accumulator, StateKey
from tallymark.evaluation.batch_accumulator import accumulate, fill_time_codes
from tallymark.evaluation.slice_results import Condition, Slice, Slices, SliceSearchOptions
from tallymark.evaluation.spec import EvaluationSpec, Predictions
from tallymark.inputs.batch import gather
from tallymark.inputs.columns import DictionaryArray
from tallymark.inputs.containers import as_array, as_numpy
from tallymark.io.parsing import NumberFormat
from tallymark.metrics.options import require
from tallymark.statistics.slice_scan import compute_dot, compute_residuals
from tallymark.threads import map_in_threads
from tallymark.uncertainty import buckets
from tallymark.uncertainty.group_gaps import compute_gap_from_intervals
from tallymark.uncertainty.intervals import UNDEFINED
from tallymark.uncertainty.results import Interval, IntervalOptions

MOST_COLUMNS = 500
_MOST_ROWS, _MOST_CELLS = 500_000, 1 << 24
_MOST_FINDINGS, _MOST_FAILURES, _MOST_OPENED = 10, 3, 3
_SAME_ROWS = 0.7
"""Two slices that share so much of their rows are one."""
_NEGLIGIBLE_FRACTION = 0.05
"""Of all the rows. If fewer were searched, the choice of a slice hardly biases its value."""


def sample_size(columns: int) -> int:
    require(
        columns <= MOST_COLUMNS,
        f"Slices take at most {MOST_COLUMNS} columns, not {columns:,}: name some.",
    )
    return min(_MOST_ROWS, _MOST_CELLS // max(columns, 1))


class FeatureColumn(NamedTuple):
    """A column to search, of the sampled rows."""

    column: Any
    notation: NumberFormat | None = None
    is_named: bool = False
    """Whether the user asked for it, so that its name cannot rule it out."""


class SliceCandidate(NamedTuple):
    parts: tuple[Condition, ...]
    p_value: float
    rows: Array
    """Which of the sampled rows are in it."""
    box: Box
    held_out: Interval
    """Of the metric in its tested rows."""


class _CandidateTest(NamedTuple):
    p_value: float
    held_out: Interval


def _are_alike(first: Array, second: Array) -> bool:
    return bool(np.count_nonzero(first & second) > _SAME_ROWS * np.count_nonzero(first | second))


def _is_among(box: Box, rows: Array, findings: Sequence[SliceCandidate]) -> bool:
    """Whether one has much the same rows, or only other ends to the same conditions."""

    def overlaps(other: Box) -> bool:
        return box.keys() == other.keys() and all(
            max(start, other[k][0]) < min(stop, other[k][1]) for k, (start, stop) in box.items()
        )

    return any(_are_alike(rows, each.rows) or overlaps(each.box) for each in findings)


class SliceFinder:
    """`spec` has one measure, and one model or else A and B. `rows` are a sample of `total`."""

    def __init__(
        self, spec: EvaluationSpec, rows: Predictions, total: int, limits: SliceSearchOptions
    ) -> None:
        self._spec, self._rows, self._total, self._limits = spec, rows, total, limits
        self._settings = spec.uncertainty or IntervalOptions()
        (each,) = spec.measures
        self._sign = -1 if each.metric.higher_is_better else 1
        found, effects, values = accumulate(replace(spec, uncertainty=None), rows), [], []
        for model, pairs in enumerate(rows.pairs):
            whole = found.state(StateKey(model, 0, 0))
            assert whole is not None
            values.append(each.metric.finish([whole]))
            effects.append(compute_row_effects(each, gather(*pairs[each.feed], rows.weight), whole))
        require(
            all(map(math.isfinite, values)),
            f"{each.name} is undefined or infinite, so no slice can be worse.",
        )
        self._own_effects = effects
        is_by_row = rows.weight is not None and len(rows.weight.shape) == 1
        weight = as_numpy(as_array(rows.weight)).astype(float) if is_by_row else 1.0
        self._mass = np.any(effects, axis=0) * np.float64(weight)
        if len(effects) == 2:  # The whole difference is shared out, so that 0 is no difference.
            shares = self._mass / max(self._mass.sum(), 1e-300)
            effects = [effects[1] - effects[0] + (values[1] - values[0]) * shares]
        self._effects = self._sign * effects[0]
        self._time_codes = fill_time_codes(rows, self._settings.seed)
        self.left_out: dict[str, str] = {}

    def _split_rows(self, features: Sequence[Values]) -> None:
        """A cluster lies in one half, and so do the copies of a row."""
        rows, finest = self._rows, max(self._columns, key=lambda levels: levels.size)
        places = np.arange(len(self._mass)) if isinstance(rows.places, range) else rows.places
        identities = places if rows.clusters is None else buckets.compute_cluster_ids(rows.clusters)
        copies = None if rows.clusters else find_copies(features, self._effects, finest.codes)
        if copies is not None:
            identities = copies
            self._rows = rows._replace(
                clusters=DictionaryArray(copies, list(range(copies.max() + 1)))
            )
            self._spec = replace(self._spec, identities=None)
        self._is_held_out = (
            buckets.hash_integers(identities, self._settings.seed + 1) >> np.uint64(63) > 0
        )
        self._searched, self._tested = (
            np.flatnonzero((self._mass > 0) & (self._is_held_out == x)) for x in (False, True)
        )

    def _levels(self, offered: Mapping[str, FeatureColumn]) -> list[tuple[EncodedFeature, Values]]:
        pairs = [own[self._spec.measures[0].feed] for own in self._rows.pairs]
        leaks = LeakDetector(pairs, self._own_effects)

        def levels(name: str) -> tuple[EncodedFeature, Values] | str:
            column, notation, is_named = offered[name]
            if not is_named and is_named_as_an_outcome(name):
                return "the truth or a prediction"
            if (feature := infer_feature(name, column, notation)) is None:
                return "lists"
            found = encode_feature(feature, values := feature.read(column))
            if isinstance(found, str):
                return found
            is_leak = leaks.include(values, is_named)
            return "the truth or a prediction" if is_leak else (found, values)

        found = dict(zip(offered, map_in_threads(levels, list(offered)), strict=True))
        self.left_out |= {name: why for name, why in found.items() if isinstance(why, str)}
        return [each for each in found.values() if not isinstance(each, str)]

    def find(self, offered: Mapping[str, FeatureColumn]) -> list[SliceCandidate]:
        if not (columns := self._levels(offered)):
            return []
        self._columns = [levels for levels, _ in columns]
        self._split_rows([values for _, values in columns])
        if not (len(self._searched) and len(self._tested)):
            return []
        findings = self._apart()
        opened = findings[:_MOST_OPENED]
        for cores in [self._core(each, len(opened)) for each in opened]:
            findings += [core for core in cores if not _is_among(core.box, core.rows, findings)]
        return findings

    def _search(self, rows: Array) -> ConditionSearch:
        return ConditionSearch(
            self._columns, rows, self._limits.depth, self._limits.least_rows / self._total
        )

    def _finding(self, box: Box, test: _CandidateTest, inside: Array) -> SliceCandidate:
        parts = tuple(self._columns[k].condition(*span) for k, span in sorted(box.items()))
        return SliceCandidate(parts, test.p_value, inside, box, test.held_out)

    def _apart(self) -> list[SliceCandidate]:
        """Slices that each explain something that the earlier ones do not."""
        search, findings, failures = self._search(self._searched), list[SliceCandidate](), 0
        tried = explained = np.zeros(len(self._mass), np.int16)
        for _ in range(_MOST_FINDINGS + _MOST_FAILURES):
            if failures == _MOST_FAILURES or len(findings) == _MOST_FINDINGS:
                break
            box, is_striking = search.best(self._residuals(self._searched, tried)[0])
            if not box:
                break
            inside = search.rows_in(box)
            if _is_among(box, inside, findings):
                explained = 2 * explained + inside
            elif test := self._test(explained, inside, self._searched, self._tested, 2**failures):
                box = self._with_better_ends(box, explained)
                findings.append(self._finding(box, test, inside := search.rows_in(box)))
                explained = 2 * explained + inside
            else:  # If the best that is left looked like noise, so will the rest.
                failures = failures + 1 if is_striking else _MOST_FAILURES
            tried = 2 * tried + inside
        return findings

    def _with_better_ends(self, box: Box, explained: Array) -> Box:
        """Once a slice has passed, all the rows may place its ends, if it stays much the same."""
        if not any(self._columns[k].is_ordered for k in box):
            return box
        search = self._search(rows := np.flatnonzero(self._mass > 0))
        moved = search.with_better_ends(box, self._residuals(rows, explained)[0])
        return moved if _are_alike(search.rows_in(moved), search.rows_in(box)) else box

    def _core(self, finding: SliceCandidate, tests: int) -> list[SliceCandidate]:
        """A part of it, if any, to which each further condition was a step for the worse."""
        core, cells = finding, np.zeros(len(self._mass), np.int16)
        while len(core.box) < self._limits.depth:
            searched, tested = (rows[core.rows[rows]] for rows in (self._searched, self._tested))
            search = self._search(searched)
            if not (box := search.best_within(core.box, self._residuals(searched, cells)[0])):
                break
            inside = search.rows_in(box)
            if not (test := self._test(cells, inside, searched, tested, tests)):
                break
            test = test._replace(p_value=max(test.p_value, core.p_value))
            core = self._finding(box, test, inside)
        return [] if core is finding else [core]

    def _test(
        self, cells: Array, inside: Array, searched: Array, tested: Array, factor: int
    ) -> _CandidateTest | None:
        """None if the p-value, times a correction for other tests, is too high."""
        alarm = 1 - self._settings.level
        if (p_value := factor * self._p_beyond(cells, inside, searched, tested)) >= alarm:
            return None
        test = self._test_metric(inside)
        p_value = max(p_value, factor * test.p_value, sys.float_info.min)
        return test._replace(p_value=p_value) if p_value < alarm else None

    def _residuals(self, rows: Array, cells: Array) -> tuple[Array, Array]:
        """The effects less their cell's mean, and in which cells that was taken out.

        Where B is better than A it is not, since only being worse than A counts.
        """
        least = -math.inf if len(self._spec.models) == 1 else 0.0
        effects, means = compute_residuals(self._effects, self._mass, cells, rows, least)
        return effects, means > least

    def _compute_contrast(self, cells: Array, inside: Array, rows: Array) -> tuple[Array, Array]:
        """The residuals of some rows, and the weight of each in the test of a slice."""
        effects, is_centred = self._residuals(rows, cells)
        mass, inside, cells = self._mass[rows], inside[rows], cells[rows]
        part, whole = (np.bincount(cells, each, len(is_centred)) for each in (mass * inside, mass))
        return effects, inside - (part / np.maximum(whole, 1e-300) * is_centred).take(cells)

    def _estimate_time_variance(self, cells: Array, inside: Array, *halves: Array) -> float:
        def describe_half(rows: Array) -> SplitHalf:
            unexplained = compute_residuals(
                self._effects, self._mass, 2 * cells + inside, rows, -math.inf
            )
            mass, (effects, contrast) = (
                self._mass[rows],
                self._compute_contrast(cells, inside, rows),
            )
            return SplitHalf(rows, unexplained[0], effects, mass, contrast * mass)

        if not self._spec.time_axes:
            return 0.0
        described, alpha = list(map(describe_half, halves)), 1 - self._settings.level
        return max(
            estimate_shared_variance(axis, codes, described, alpha)
            for axis, codes in zip(self._spec.time_axes, self._time_codes, strict=True)
        )

    def _p_beyond(self, cells: Array, inside: Array, searched: Array, rows: Array) -> float:
        """That the slice is worse than the earlier findings explain, in the tested `rows`."""
        (effects, contrast), mass = self._compute_contrast(cells, inside, rows), self._mass[rows]
        terms = effects * contrast
        if self._rows.clusters is not None:
            terms = np.bincount(self._rows.clusters.codes[rows], terms)
        # Skewed effects fool the slice's own variance one way, and the pooled the other.
        pooled = (
            compute_dot(effects, effects) / compute_dot(mass, mass) * np.sum((contrast * mass) ** 2)
        )
        variance = max(compute_dot(terms, terms), pooled)
        variance += self._estimate_time_variance(cells, inside, searched, rows)
        return float(2 * special.ndtr(-terms.sum() / math.sqrt(variance))) if variance > 0 else 1.0

    def _test_metric(self, inside: Array) -> _CandidateTest:
        """That the metric itself is worse there: effects are only its first approximation."""
        if self._spec.measures[0].metric.certainty(False).kind == "maximum":
            return _CandidateTest(0.0, UNDEFINED)
        # Shocks in time that a slice shares with the rest would widen both intervals.
        spec, rows = replace(self._spec, time_axes=()), self._rows._replace(times=())
        found = accumulate_slices(spec, rows, [np.where(self._is_held_out, inside, 2)])
        (own, p_value), (rest, _) = (
            estimate_slice_value(found, 1, side) for side in (INSIDE, REST)
        )
        if len(self._spec.models) == 1:
            gap = compute_gap_from_intervals(own, rest, self._settings.level)
            is_worse = self._sign * gap.difference > 0
            return _CandidateTest(
                gap.p_value if is_worse and not math.isnan(gap.p_value) else 1.0, own
            )
        return _CandidateTest(p_value if self._sign * own.value > 0 else 1.0, own)

    def _widen(self, measured: Slice, finding: SliceCandidate) -> Slice:
        """The searched rows chose the slice, so its interval must hold that of the others."""
        if len(self._mass) / 2 < _NEGLIGIBLE_FRACTION * self._total:
            return measured
        low, high = (
            np.fmin(measured.low, finding.held_out.low),
            np.fmax(measured.high, finding.held_out.high),
        )
        return replace(measured, low=float(low), high=float(high))

    def ranked(self, findings: Sequence[SliceCandidate], found: Accumulator | None) -> Slices:
        """`found` has a grouping for each finding, over all the rows."""
        slices = [
            self._widen(create_slice(found, k, *each[:2]), each)
            for k, each in enumerate(findings, 1)
            if found
        ]
        kept: list[tuple[Slice, Array]] = []
        for each, finding in sorted(
            zip(slices, findings, strict=True), key=lambda x: -self._sign * x[0].value
        ):
            # A part of a worse slice tells nothing more.
            is_part = any(rows[finding.rows].mean() > _SAME_ROWS for _, rows in kept)
            if each.rows >= self._limits.least_rows and not is_part:
                kept.append((each, finding.rows))
        return Slices((each for each, _ in kept), self._spec.measures[0].name, self.left_out)
