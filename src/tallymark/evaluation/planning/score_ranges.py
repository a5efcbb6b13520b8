"""What all the rows of some score columns hold, beside each predicted label."""

import math
from collections.abc import Callable, Sequence
from operator import add
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from tallymark.evaluation.planning.profile import ColumnProfiler, drop_zero_weight_rows
from tallymark.io.parsing import LabelFormat
from tallymark.io.table_batch import Column, TableBatch

MIN_CONFIDENCE = 0.01
"""The lowest threshold that is considered."""
_ROUNDING, _MOST_ROUNDING = 0.0051, 0.1
"""How far the sum of probabilities may be from 1: for each column, and in all."""


class _Range(NamedTuple):
    low: float
    high: float
    gap: float
    """The farthest that a row's sum is from 1."""
    first_winner: int
    last_winner: int
    rows: int


_MERGES: tuple[Callable[[float, float], float], ...] = (min, max, max, min, max, add)


class ScoreRanges(NamedTuple):
    by_label: dict[str | None, _Range]

    def merged(self, other: ScoreRanges) -> ScoreRanges:
        both = dict(self.by_label)
        for label, theirs in other.by_label.items():
            ends = zip(
                _MERGES,
                both.get(label, theirs._replace(rows=0)),
                theirs,
                strict=True,
            )
            both[label] = _Range._make(pick(a, b) for pick, a, b in ends)
        return ScoreRanges(both)

    def are_shares(self, least: float = 0) -> bool:
        return all(each.low >= least and each.high <= 1 for each in self.by_label.values())

    def rules_out_confidence(self) -> bool:
        """Whether these rows show that it is not the predicted one of two labels' probability.

        With a threshold t, that is at least t for one label and at least 1 - t for the other.
        """
        lows = [each.low for label, each in self.by_label.items() if label is not None]
        return not self.are_shares(MIN_CONFIDENCE) or (len(lows) == 2 and sum(lows) < 1)

    def may_be_confidence(self) -> bool:
        """The same for all the rows, of which one label alone needs the usual threshold."""
        has_both_labels = len(self.by_label.keys() - {None}) == 2
        return not self.rules_out_confidence() and (has_both_labels or self.are_shares(0.5))

    def sum_to_one(self, width: int) -> bool:
        rounding = min(_ROUNDING * width, _MOST_ROUNDING)
        return self.are_shares() and all(each.gap <= rounding for each in self.by_label.values())

    def winners(self) -> dict[str, int]:
        """The highest column for each label, if it is always the same and no other label's."""
        ranges = {label: each for label, each in self.by_label.items() if label is not None}
        found = {x: r.first_winner for x, r in ranges.items() if r.first_winner == r.last_winner}
        return found if len(set(found.values())) == len(ranges) else {}

    def may_part_by_chance(self) -> bool:
        """Whether one order in 1,000, or more, puts all the rows of one label above the rest."""
        rows = [each.rows for each in self.by_label.values()]
        return math.comb(sum(rows), min(*rows, 10)) <= 1000

    def trend(
        self, positive: str | None
    ) -> Literal["rises", "falls", "overlaps", "flat", "negative"]:
        """How one score moves from the negative predictions to the positive, of two labels."""
        both = sorted((x == positive, r) for x, r in self.by_label.items() if x is not None)
        if len(both) != 2:
            return "flat" if positive in self.by_label else "negative"
        (_, first), (_, second) = both
        if first.high <= second.low:
            return "rises" if first.low < second.high else "flat"
        return "falls" if second.high <= first.low else "overlaps"


def score_ranges(
    survey: ColumnProfiler,
    columns: Sequence[Column],
    pred: Column | None,
    until: Callable[[ScoreRanges], bool],
) -> ScoreRanges:
    weight, notation = survey.weight, survey.rows.notation(columns)
    spelling = LabelFormat(
        survey.decimal, as_text=True, has_text=bool(pred and survey.glance(pred).text)
    )

    @np.errstate(all="ignore")
    def in_batch(batch: TableBatch) -> ScoreRanges:
        batch = drop_zero_weight_rows(batch, weight)
        if not batch.frame.height:
            return ScoreRanges({})
        rows = np.asarray(batch.numbers(columns, 1, notation), float).reshape(-1, len(columns))
        if len(columns) == 1:  # One bad cell must not change what the column means.
            rows = np.where(np.isinf(rows), np.nan, rows)
        figures = {"low": rows.min(1), "high": rows.max(1), "gap": abs(rows.sum(1) - 1)}
        frame = pl.DataFrame(figures | {"winner": rows.argmax(1)})
        frame = frame.with_columns(label=batch.labels(pred, spelling) if pred else None)
        ends = (
            pl.min("low"),
            pl.max("high", "gap"),
            pl.min("winner"),
            pl.max("winner").alias("last"),
            pl.len(),
        )
        found = frame.drop_nans("low").group_by("label").agg(ends)
        return ScoreRanges({label: _Range(*figures) for label, *figures in found.rows()})

    read = [*columns, *filter(None, (pred, weight))]
    return survey.rows.fold(read, in_batch, ScoreRanges.merged, until)
