"""The conditions whose rows have the most surprising total effect.

Every pair and triple of columns is tried on coarse bands. The best few are then improved one
condition at a time, on the fine levels.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from tallymark.analysis.slices.features import EncodedFeature
from tallymark.analysis.slices.sampling import sample_values
from tallymark.array_utils import Array
from tallymark.statistics.slice_scan import (
    Boxes,
    Spans,
    compute_bennett_score,
    compute_cumulative_sums,
    compute_dot,
)

type Box = dict[int, tuple[int, int]]
"""For each column that has a condition, the start and stop of its levels."""

_COARSE_BANDS, _COLUMNS_IN_TRIPLES, _IMPROVED = 6, 16, 2
_WORTH_A_TEST, _STRIKING = -4.0, 6.0
_LEAST_GAIN = 1.03
"""A further condition must raise the score by so much, so that near-duplicates fold."""


@lru_cache(64)
def _list_spans(is_ordered: bool, is_exact: bool, bands: int, cost: float) -> Spans:
    """`bands` are the levels but the last. Each end of a range that is not open has the cost."""
    if not is_ordered:
        return Spans(np.arange(bands), np.arange(1, bands + 1), np.full(bands, cost))
    starts, stops = np.append(np.triu_indices(bands + 1, 1), [[bands], [bands + 1]], axis=1)
    ends = np.maximum((starts > 0) * 1 + (stops < bands), 1)
    return Spans(starts, stops, cost * np.where(is_exact & (stops == starts + 1), 1, ends))


class ConditionSearch:
    def __init__(
        self, columns: Sequence[EncodedFeature], searched: Array, depth: int, least_share: float
    ) -> None:
        """It sees the effects of the `searched` rows. A box holds `least_share` of all rows."""
        self._columns, self._depth = columns, depth
        self._least = least_share * len(columns[0].codes)
        self._codes = [column.codes[searched] for column in columns]
        self._least_searched = max(math.floor(least_share * len(searched) / 2), 5)
        self._cost = cost = 2 * math.log(10 * len(columns))
        self._spans = [_list_spans(x.is_ordered, x.is_exact, x.size - 1, cost) for x in columns]

    @cached_property
    def _coarse(self) -> tuple[Boxes, list[Array], list[Spans]]:
        """With each column's bounds and spans."""
        bounds = list(map(_compute_coarse_bounds, self._columns, self._codes, strict=True))
        pairs = zip(self._columns, bounds, strict=True)
        spans = [
            _list_spans(column.is_ordered, False, len(x) - 2, self._cost) for column, x in pairs
        ]
        tables = [(x.searchsorted(np.arange(x[-1]), "right") - 1).astype(np.uint8) for x in bounds]
        return Boxes(list(map(np.take, tables, self._codes, strict=True)), spans), bounds, spans

    def rows_in(self, box: Box) -> Array:
        return _mask_box_rows([column.codes for column in self._columns], box)

    def _take(self, effects: Array) -> bool:
        """They are higher where the model is worse. It says whether any is not 0."""
        effects = _clip_outliers(effects)
        scale = math.sqrt(compute_dot(effects, effects) / len(effects))
        self._effects = effects = effects / (scale or 1)
        self._skew = max(compute_dot(effects * effects, effects) / len(effects), 0.05)
        return scale > 0

    def best(self, effects: Array) -> tuple[Box, bool]:
        """It is empty if none is worth a test. Also whether noise would hardly have made it."""
        if not self._take(effects):
            return {}, False
        seeds = [*self._seeds(), *((self._score(box), box) for box in self._with_one_more({}))]
        seeds.sort(key=lambda each: -each[0])
        # One that has all the columns of a better one would end at the same place.
        seeds = [
            x for k, x in enumerate(seeds) if not any(y.keys() <= x[1].keys() for _, y in seeds[:k])
        ]
        promising = [
            box
            for score, box in seeds[:_IMPROVED]
            if score > max(_WORTH_A_TEST, seeds[0][0] / 2 - 10)
        ]
        improved = map(self._improved, promising)
        score, box = max(improved, key=lambda each: each[0], default=(-math.inf, {}))
        return box if score > _WORTH_A_TEST else {}, score > _STRIKING

    def best_within(self, box: Box, effects: Array) -> Box | None:
        """With one more condition. It must search only the rows of `box`."""
        for narrower in self._with_one_more(box) if self._take(effects) else ():
            if self._score(narrower, paid=box) > _WORTH_A_TEST:
                return narrower
        return None

    def with_better_ends(self, box: Box, effects: Array) -> Box:
        self._take(effects)
        for column in [k for k in box if self._columns[k].is_ordered]:
            rest = {k: span for k, span in box.items() if k != column}
            box = next(iter(self._extended(rest, [column])), box)
        return box

    def _seeds(self) -> list[tuple[float, Box]]:
        count, found = len(self._columns), list[tuple[float, Box]]()
        chosen: Sequence[int] = range(count)
        for size in range(2, min(self._depth, 3, count) + 1):
            sets = np.array([(*own, count, count)[:3] for own in combinations(chosen, size)])
            scores, spans = self._coarse[0].best(
                sets, self._effects, self._least_searched, self._skew
            )
            order = np.argsort(-scores, kind="stable")
            chosen = sorted(
                [*dict.fromkeys(sets[order, :2].ravel().tolist())][:_COLUMNS_IN_TRIPLES]
            )
            found += [
                (
                    scores[k],
                    {
                        c: self._fine(c, span)
                        for c, span in zip(sets[k, :size].tolist(), spans[k], strict=False)
                    },
                )
                for k in order[:_IMPROVED]
                if scores[k] > -math.inf
            ]
        return found

    def _fine(self, column: int, span: int) -> tuple[int, int]:
        bounds, spans = self._coarse[1][column], self._coarse[2][column]
        return int(bounds[spans.starts[span]]), int(bounds[spans.stops[span]])

    def _improved(self, box: Box) -> tuple[float, Box]:
        """Each step takes the best of changing, dropping or adding a condition."""
        score = self._score(box)
        for _ in range(4 * self._depth):
            without = {k: {c: span for c, span in box.items() if c != k} for k in box}
            tried = [*without.values()]
            tried += [found for k, rest in without.items() for found in self._extended(rest, [k])]
            best, other = max(
                ((self._score(x), x) for x in tried), key=lambda x: x[0], default=(score, box)
            )
            for added in self._with_one_more(box) if best <= score else ():
                best, other = self._score(added), added
            if best <= score:
                break
            score, box = best, other
        return score, box

    def _with_one_more(self, box: Box) -> list[Box]:
        others = [k for k in range(len(self._columns)) if k not in box]
        return self._extended(box, others) if len(box) < self._depth else []

    def _score(self, box: Box, paid: Collection[int] = ()) -> float:
        inside, rows = _mask_box_rows(self._codes, box), len(self._effects)
        count, total = np.count_nonzero(inside), compute_dot(self._effects, inside)
        is_large = np.count_nonzero(self.rows_in(box)) >= self._least
        if not (box and is_large and self._least_searched <= count < rows and total > 0):
            return -math.inf
        costs = (
            self._spans[k].costs[(self._spans[k].starts == a) & (self._spans[k].stops == b)]
            for k, (a, b) in box.items()
            if k not in paid
        )
        score = compute_bennett_score(total, np.float64(count * (1 - count / rows)), self._skew)
        return float(score / _LEAST_GAIN ** len(box) - sum(own.sum() for own in costs))

    @np.errstate(all="ignore")
    def _extended(self, box: Box, columns: Sequence[int]) -> list[Box]:
        """With the best condition on one of these columns, if any will do."""
        own, rows, found = np.flatnonzero(_mask_box_rows(self._codes, box)), len(self._effects), []
        for k in columns:
            (starts, stops, costs), size = self._spans[k], self._columns[k].size
            total, count = (
                x[stops] - x[starts]
                for x in compute_cumulative_sums(self._codes[k], size, own, self._effects)
            )
            spread = count * (1 - count / rows)
            plain = np.where(
                (total > 0) & (count >= self._least_searched) & (spread > 0),
                total**2 / spread - costs,
                -np.inf,
            )
            if count[plain.argmax()] < 4 * self._least:
                sizes = np.bincount(
                    self._columns[k].codes[self.rows_in(box)], minlength=size
                ).cumsum()
                plain[
                    np.append(0, sizes)[stops] - np.append(0, sizes)[starts] < self._least
                ] = -np.inf
            # The plain score is the higher, so only spans that pass its best's true one can win.
            first = plain.argmax()
            floor = compute_bennett_score(total[first], spread[first], self._skew) - costs[first]
            if (
                len(rivals := np.flatnonzero(plain >= min(floor, plain[first])))
                and plain[first] > -np.inf
            ):
                scores = (
                    compute_bennett_score(total[rivals], spread[rivals], self._skew) - costs[rivals]
                )
                best = rivals[scores.argmax()]
                found.append((scores.max(), k, (int(starts[best]), int(stops[best]))))
        return [box | {k: span} for _, k, span in sorted(found)[-1:]]


def _mask_box_rows(codes: Sequence[Array], box: Box) -> Array:
    marks = np.ones(len(codes[0]), bool)
    for column, (start, stop) in box.items():
        marks &= codes[column] - np.uint8(start) < stop - start
    return marks


def _compute_coarse_bounds(column: EncodedFeature, codes: Array) -> Array:
    """The level at which each coarse band starts, and the end. The last band is the last level."""
    if not column.is_ordered or column.size <= _COARSE_BANDS + 1:
        return np.arange(column.size + 1)
    below = np.bincount(codes, minlength=column.size)[:-1].cumsum()
    cuts = below.searchsorted(below[-1] * np.arange(1, _COARSE_BANDS) / _COARSE_BANDS) + 1
    return np.unique([0, *cuts, column.size - 1, column.size])


def _clip_outliers(effects: Array) -> Array:
    """A few huge errors would draw the search to whatever those rows share by chance."""
    glanced = sample_values(effects, 20_000)
    low, high = (
        np.quantile(side, 0.98) if len(side) >= 50 else np.inf
        for side in (-glanced[glanced < 0], glanced[glanced > 0])
    )
    clipped = effects.clip(-low, high)
    return clipped + (effects.mean() - clipped.mean())
