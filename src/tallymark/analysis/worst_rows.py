"""The rows that a model gets most wrong. Only the few that could be among them are held."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.bindings import BatchConverter, ColumnBinding, LabelColumn
from tallymark.evaluation.spec import MetricSpec, Predictions
from tallymark.inputs.batch import gather
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat, Label, infer_layout
from tallymark.io.dataset import Dataset
from tallymark.io.table import PART_ROWS
from tallymark.io.table_batch import Column, TableBatch
from tallymark.messages import mark_option
from tallymark.metrics.classification.accuracy import Accuracy, TopKAccuracyScore
from tallymark.metrics.regression.mean_errors import MeanError
from tallymark.runtime.row_terms import (
    compute_row_correctness,
    compute_row_terms,
    compute_top_classes,
    iter_elements,
)
from tallymark.statistics.sums import Sums

MOST_ROWS = 100_000


class _ScoreSummary(NamedTuple):
    """Of the finite binary scores. The arrays have the negatives' figure, then the positives'."""

    low: float
    high: float
    sums: Array
    counts: Array

    @classmethod
    def from_scores(cls, scores: Array, is_positive: Array) -> _ScoreSummary:
        scores, is_positive = scores[is_finite := np.isfinite(scores)], is_positive[is_finite]
        sums, counts = (np.bincount(is_positive, weights, 2) for weights in (scores, None))
        return cls(scores.min(initial=np.inf), scores.max(initial=-np.inf), sums, counts)

    def merge(self, other: _ScoreSummary) -> _ScoreSummary:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return _ScoreSummary(low, high, self.sums + other.sums, self.counts + other.counts)

    def infer_threshold(self) -> float:
        """That of probabilities, logits or percentages, or else midway between the classes."""
        if self.low >= 0 and self.high <= 1:
            return 0.5
        if self.low < 0 < self.high:
            return 0.0
        if self.low >= 0 and 50 < self.high <= 100:
            return 50.0
        return float(np.mean(self.sums[self.counts > 0] / self.counts[self.counts > 0]))


class _Candidates(NamedTuple):
    frame: pl.DataFrame
    """With each row's `badness` on its `side`, and its `place`."""
    scores: _ScoreSummary


class _RowValues(NamedTuple):
    """One value for each row."""

    truth: Array
    pred: Array
    counts: Array
    top: Array | None
    """For score rows the highest score, of which `pred` is the column."""
    is_positive: Array


def _find_positives(block: Block, pos_label: Label | None) -> Array:
    reading = block.reading
    if block.form is InputFormat.PAIRS and reading.is_binary:
        return block.truth == 1
    labels = reading.labels if block.form is InputFormat.SCORES else block.names
    positive = 1 if pos_label is None else pos_label
    if labels:
        positive = labels.index(positive) if positive in labels else -1
    return block.truth == positive


@dataclass(frozen=True)
class WorstRows:
    """For the last model. `of_scores` reads how sure it was of each label."""

    feeder: BatchConverter
    of_scores: MetricSpec | None
    ids: Sequence[Column]
    count: int

    @property
    def _first(self) -> MetricSpec:
        measures = self.feeder.spec.measures
        of_labels = (m for m in measures if m.reading.predictions != "scores")
        return next(of_labels, self.of_scores or measures[0])

    def _feed(self, each: MetricSpec) -> ColumnBinding:
        return self.feeder.feeds[-1][each.feed]

    def _read(self, each: MetricSpec, rows: Predictions) -> _RowValues:
        arrays = gather(*rows.pairs[-1][each.feed], rows.weight)
        layout = infer_layout(tuple(arrays.truth.shape), tuple(arrays.pred.shape), each.reading)
        if len(layout.elements) > 1 or each.reading.wider:
            raise InputError(f"{mark_option('worst')} needs one label or value in each row.")
        parts, pos_label = [], each.metric.settings().get("pos_label")
        for block, counts, _, lacks_pred in iter_elements(each.reading, arrays):
            pred, top = (
                compute_top_classes(block)
                if layout.form is InputFormat.SCORES
                else (block.pred, None)
            )
            pred = np.where(lacks_pred, np.nan, pred) if lacks_pred.any() else pred
            parts.append((block.truth, pred, counts, top, _find_positives(block, pos_label)))
        return _RowValues(
            *(None if x[0] is None else np.concatenate(x) for x in zip(*parts, strict=True))
        )

    @np.errstate(all="ignore")
    def _judged(self, rows: Predictions) -> tuple[Array, dict[str, Array]]:
        """Which rows may be listed, and their `badness` with what shows it."""
        first, reading = self._read(self._first, rows), self._first.reading
        if self._feed(self._first).fixed_truth is not None:
            is_higher = self.feeder.spec.measures[-1].metric.higher_is_better
            return first.counts, {"badness": ops.real(first.pred) * (-1 if is_higher else 1)}
        if reading.predictions == "values":
            error = ops.difference(first.pred, first.truth)
            losses = self._compute_losses(error, rows)
            return first.counts & (error != 0), {"badness": losses, "error": error}
        scores = self._read(self.of_scores, rows) if self.of_scores else first
        may_count = first.counts & self._select_counted_rows(first, rows)
        is_wrong = may_count & ~ops.equal(first.truth, first.pred)
        if scores.top is not None or (self.of_scores and self.of_scores.is_of_confidence):
            sure = ops.real(scores.pred if scores.top is None else scores.top)
            shown = {"winner": first.pred} if first.top is not None else {}
            return is_wrong, {"badness": sure, "confidence": sure, **shown}
        if not self.of_scores:
            return is_wrong, {"badness": np.zeros(len(is_wrong))}
        score, side = ops.real(scores.pred), np.where(scores.truth == 1, -1, 1)
        may_be_wrong = may_count if reading.is_binary else is_wrong
        score = np.where(scores.counts, score, np.nan)
        return may_be_wrong, {"badness": side * score, "side": side, "score": score}

    def _compute_losses(self, error: Array, rows: Predictions) -> Array:
        """The first metric's own loss on each row, where it is a mean of such."""
        measure = self._first
        if (
            not isinstance(measure.metric, MeanError)
            or measure.metric.higher_is_better is not False
        ):
            return abs(error)
        statistic, arrays = measure.statistic(False), gather(*rows.pairs[-1][measure.feed])
        assert isinstance(statistic, Sums)
        return np.abs(compute_row_terms(statistic, arrays)[0])

    def _select_counted_rows(self, values: _RowValues, rows: Predictions) -> Array:
        """The rows on which the first metric would count a wrong label as a mistake."""
        measure = self._first
        statistic, basis = measure.statistic(False), self.feeder.spec.measures[0].metric.get_basis()
        if isinstance(measure.metric, Accuracy | TopKAccuracyScore) and values.top is not None:
            assert isinstance(statistic, Sums)
            return ~compute_row_correctness(
                statistic, gather(*rows.pairs[-1][measure.feed], rows.weight)
            )[0]
        if basis is None or basis.errors == "errors":
            return values.counts
        return values.is_positive == (basis.errors == "false negatives")

    def _of_batch(self, batch: TableBatch) -> _Candidates:
        rows, feed = self.feeder.predictions(batch), self._feed(self._first)
        is_listed, judged = self._judged(rows)
        frame = pl.DataFrame(
            {"side": np.zeros(len(is_listed), int), **judged, "place": rows.places}
        )
        frame = self._fewest(frame.with_row_index("at").filter(is_listed))
        few = TableBatch(batch.frame[frame["at"]], batch.tables)
        shown = {f"id {column.name}": few.values(column) for column in self.ids}
        if feed.fixed_truth is not None:
            shown["value"] = self.feeder.read(few, feed.pred)
        else:
            shown["truth"] = self.feeder.read(few, feed.truth)
            if "error" in judged or isinstance(feed.pred, LabelColumn):
                shown["pred"] = self.feeder.read(few, feed.pred)
        scores, sides = (judged.get(name, np.zeros(0)) for name in ("score", "side"))
        return _Candidates(
            frame.with_columns(**{name: pl.Series(x) for name, x in shown.items()}),
            _ScoreSummary.from_scores(scores, sides < 0),
        )

    def _fewest(self, frame: pl.DataFrame) -> pl.DataFrame:
        frame = frame.with_columns(pl.col("badness").fill_nan(-np.inf))
        sides = frame.partition_by("side") or [frame]
        return pl.concat(
            x.top_k(self.count, by=["badness", "place"], reverse=[False, True]) for x in sides
        )

    def _merged(self, first: _Candidates, second: _Candidates) -> _Candidates:
        both = pl.concat([first.frame, second.frame], how="vertical_relaxed")
        return _Candidates(self._fewest(both), first.scores.merge(second.scores))

    def find(self, rows: Dataset) -> list[dict[str, object]]:
        columns = [*self.feeder.columns, *self.ids]
        frame, scores = rows.fold(columns, self._of_batch, self._merged)
        reading = self._first.reading
        if "score" in frame.columns:  # Only all the rows can show where the scores are cut.
            cut: Any = scores.infer_threshold() if reading.threshold is None else reading.threshold
            frame = frame.with_columns(badness=pl.col("badness") - pl.col("side") * cut)
            if reading.is_binary:
                frame = frame.filter((pl.col("score") > cut) == (pl.col("side") > 0))
        frame = frame.sort("badness", "place", descending=[True, False]).head(self.count)
        table = rows.tables[self.feeder.feeds[0][0].pred.columns[0].table]
        places = table.describe_all(frame["place"].to_list())
        return list(map(self._record, frame.rows(named=True), places, strict=True))

    def _record(self, row: dict[str, Any], place: str) -> dict[str, object]:
        ids = {column.name: row[f"id {column.name}"] for column in self.ids}
        if (winner := row.get("winner")) is not None:
            labels = self._first.reading.labels
            row["pred"] = labels[int(winner)] if labels else int(winner)
        shown = ("truth", "pred", "value", "error", "confidence", "score")
        return {
            **({"id": ids if len(ids) > 1 else next(iter(ids.values()))} if ids else {}),
            **{name: row[name] for name in shown if name in row},
            "place": place,
            "row": row["place"] % PART_ROWS,
        }
