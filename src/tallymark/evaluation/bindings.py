"""From a batch of a table to the predictions that the accumulator takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.accumulator import Accumulator
from tallymark.evaluation.batch_accumulator import accumulate
from tallymark.evaluation.binning import DateBins, NumericBins, TimeColumn
from tallymark.evaluation.spec import EvaluationSpec, Pair, Predictions
from tallymark.inputs.batch import gather
from tallymark.inputs.columns import DictionaryArray, LazyColumn, as_lazy
from tallymark.inputs.containers import as_array
from tallymark.inputs.decoding import is_missing
from tallymark.inputs.groups import combine_groups, encode_groups
from tallymark.inputs.ordinal import attach_category_order
from tallymark.inputs.spec import InputSpec, Label
from tallymark.inputs.validation import RowError
from tallymark.io.parsing import LabelFormat, NumberFormat, normalize_keys
from tallymark.io.table_batch import Column, TableBatch
from tallymark.messages import mark_option
from tallymark.runtime.row_terms import iter_elements

_WRITTEN_DIGITS = 6
"""Of `%f` and `%g`, with which a copy of a column may have been rounded."""
SKIPPED_HIT = 2
"""What stands for an ignored row, among hits of 0 and 1."""


class LabelColumn(NamedTuple):
    column: Column
    spelling: LabelFormat | None
    width: int = 1

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.column,)


class NumberColumns(NamedTuple):
    columns: tuple[Column, ...]
    width: int = 1
    """Of each column."""
    pick: int | None = None
    """The one item to take from each row's list."""

    @property
    def is_matrix(self) -> bool:
        return self.pick is None and self.width * len(self.columns) > 1


type GroupColumn = LabelColumn | NumericBins | DateBins


class ColumnCopy(NamedTuple):
    """A column of another table that must agree with the first's, which is the one used."""

    role: str
    original: GroupColumn | NumberColumns
    column: Column

    @property
    def read(self) -> GroupColumn | NumberColumns:
        if isinstance(self.original, NumberColumns):
            return self.original._replace(columns=(self.column,))
        return self.original._replace(column=self.column)


class ColumnBinding(NamedTuple):
    """One way to read a model's columns as a truth and predictions."""

    truth: LabelColumn | NumberColumns
    pred: LabelColumn | NumberColumns
    confidence: NumberColumns | None = None
    """It replaces the predictions. Without a `positive_label`, the hits replace the truth."""
    ignore_index: Label | None = None
    scale: tuple[object, ...] = ()
    """The order of the labels, if their column has one."""
    fixed_truth: int | None = None
    """For values that are scores already: the truth of every row. `truth` repeats `pred`."""
    positive_label: Label | None = None
    """Of two classes, the one whose probability is computed from `pred` and `confidence`."""


@dataclass(frozen=True)
class BatchConverter:
    """It holds no rows, so that it can be sent to a worker."""

    spec: EvaluationSpec
    feeds: Sequence[Sequence[ColumnBinding]]
    """For each model."""
    groupings: Sequence[Sequence[GroupColumn]]
    weight: NumberColumns | None
    cluster: GroupColumn | None
    copies: Sequence[ColumnCopy] = ()
    unit: LabelColumn | None = None
    notation: NumberFormat = field(default_factory=NumberFormat)
    is_paired_by_id: bool = False
    shares_truth: bool = True
    """False for TREC runs, which pair by query and hold different documents."""
    times: Sequence[TimeColumn] = ()
    unchecked_times: Sequence[str] = ()
    """Columns of times that differ between the tables, or that some part lacks."""

    def reads(self) -> Iterator[GroupColumn | NumberColumns | TimeColumn]:
        for own in self.feeds:
            yield from (each for feed in own for each in feed[:3] if each)
        yield from (each for grouping in self.groupings for each in grouping)
        yield from filter(None, (self.weight, self.cluster, self.unit))
        yield from self.times
        yield from (read for copy in self.copies for read in (copy.original, copy.read))

    @property
    def columns(self) -> list[Column]:
        return [column for each in self.reads() for column in each.columns]

    def accumulate(self, batch: TableBatch) -> Accumulator:
        try:
            return accumulate(self.spec, self.predictions(batch))
        except RowError as error:
            raise self._located(error, batch) from None

    def predictions(self, batch: TableBatch) -> Predictions:
        read = cache(partial(self.read, batch))
        decoded = cache(lambda what: _encode_text_once(read(what)))

        def pair(feed: ColumnBinding) -> Pair:
            both = Pair(decoded(feed.truth), decoded(feed.pred))
            if feed.fixed_truth is not None:
                return both._replace(truth=np.full(both.pred.shape, feed.fixed_truth, np.int8))
            if feed.confidence is None:
                return Pair(*attach_category_order(*both, feed.scale))
            if feed.positive_label is not None:
                confidences = read(feed.confidence).cast(pl.Float64)
                for row in confidences.is_infinite().arg_true().head(1):
                    raise batch.fault(row, feed.confidence.columns[0], "a confidence is finite.")
                scores = _derive_scores(read(feed.pred), confidences, feed.positive_label)
                return Pair(both.truth, scores)
            return Pair(_compute_correctness(both, feed.ignore_index), decoded(feed.confidence))

        for feeds in zip(*self.feeds, strict=True) if self.shares_truth else ():
            first, *others = dict.fromkeys(
                x.truth for x in feeds if x is feeds[0] or x.truth != x.pred
            )
            for other in others:
                values = [_replace_nan_with_null(pl.Series(read(what))) for what in (first, other)]
                columns = [what.columns[0] for what in (first, other, *others)]
                differs = values[0].ne_missing(values[1])
                self._check_agreement(batch, "truths", columns, values, differs)
        for copy in self.copies:
            self._check_copy(batch, copy)
        return Predictions(
            [list(map(pair, own)) for own in self.feeds],
            batch.places(self.feeds[0][0].pred.columns[0].table),
            self.weight and decoded(self.weight),
            [
                combine_groups([encode_groups(read(each), "a group") for each in by])
                for by in self.groupings
            ],
            self.cluster and encode_groups(read(self.cluster), "a cluster"),
            batch.repeats,
            self.unit and decoded(self.unit),
            [times.read(batch) for times in self.times],
        )

    def read(self, batch: TableBatch, what: GroupColumn | NumberColumns) -> Array:
        if isinstance(what, NumericBins | DateBins):
            return what.read(batch)
        if isinstance(what, LabelColumn):
            return batch.labels(*what)
        values: Array = batch.numbers(what.columns, what.width, self.notation)
        return values if what.pick is None else values[:, what.pick]

    def _check_copy(self, batch: TableBatch, copy: ColumnCopy) -> None:
        """Tables may differ in their types: `1` agrees with `1.0`, and a float32 with its text."""

        def read_values(what: GroupColumn | NumberColumns) -> pl.Series:
            if isinstance(what, DateBins):
                return what.read(batch)
            if isinstance(what, LabelColumn):
                return normalize_keys(batch.values(what.column))
            width = what.width if isinstance(what, NumberColumns) else 1
            return _replace_nan_with_null(
                pl.Series(batch.numbers(what.columns, width, self.notation))
            )

        first, second = values = [read_values(copy.original), read_values(copy.read)]
        if first.dtype.is_numeric() and second.dtype.is_numeric():
            first, second = first.cast(pl.Float64), second.cast(pl.Float64)
            is_close = first.is_close(second, rel_tol=10.0 ** (1 - _WRITTEN_DIGITS) / 2)
            for full, rounded in ((first, second), (second, first)):
                is_close |= full.round(_WRITTEN_DIGITS) == rounded
            differs = ~is_close.fill_null(first.is_null() & second.is_null())
        else:
            differs = first.ne_missing(second)
        others = [x.column for x in self.copies if x.original == copy.original]
        columns = [copy.original.columns[0], copy.column, *others]
        self._check_agreement(batch, copy.role, columns, values, differs)

    def _check_agreement(
        self, batch: TableBatch, role: str, columns: Sequence[Column], values: Sequence[pl.Series],
        differs: pl.Series,
    ) -> None:  # fmt: skip
        """`values` are of the first two `columns`. The rest fill in rows that the first lacks."""
        for row in differs.arg_true().head(1):
            donors = (x for x in (columns[0], *columns[2:]) if batch.places(x.table)[row] >= 0)
            sources = next(donors, columns[0]), columns[1]
            first, second = (
                f"{batch.where(row, source.table)} has "
                f"{own[row] if own.dtype.is_temporal() else repr(own[row])}"
                for source, own in zip(sources, values, strict=True)
            )
            message = f"The {role} differ: {first} and {second}."
            if not self.is_paired_by_id:
                message += f" If only the order differs, pass {mark_option('id')}."
            if role != "truths":
                message += " To use one's values for all, copy them over, or rename its column."
            raise InputError(message)

    def _located(self, error: RowError, batch: TableBatch) -> InputError:
        """The same problem and advice, at the row's place in its file or frame."""
        row = error.position.row
        number = next((each.feed for each in self.spec.measures if each.name == error.metric), 0)
        models = (
            self.feeds if error.model is None else [self.feeds[self.spec.models.index(error.model)]]
        )
        reads: list[GroupColumn | NumberColumns]
        reads = [each for own in models for each in own[number][:3] if each]
        reads = [self.cluster] if self.cluster and error.lacking == "clusters" else reads
        place = batch.where(row, reads[0].columns[0].table)
        found = InputError(f"{place}: {error.problem}. {error.advice}")
        if column := error.lacking and next(self._gaps(batch.slice(row, 1), reads), None):
            cell = batch.frame[column.key][row]
            is_mark = isinstance(cell, str) and cell.strip()
            what = (
                f"{cell.strip()!r} is not a number or a label, and marks" if is_mark else "there is"
            )
            found = batch.fault(row, column, f"{what} a missing value. {error.advice}")
        elif "y_pred" in error.roles and (confidence := self.feeds[0][number].confidence):
            found = InputError(
                f"{place}: {confidence.columns[0].name!r} is a confidence, which lies in [0, 1]."
            )
        found.metric, found.row = error.metric, batch.row_number(row, reads[0].columns[0].table)
        return found

    def _gaps(
        self, row: TableBatch, reads: Sequence[GroupColumn | NumberColumns]
    ) -> Iterator[Column]:
        for what in reads:
            values = np.array(list(self.read(row, what)), object).reshape(len(what.columns), -1)
            yield from compress(what.columns, (any(map(is_missing, own)) for own in values))


def _encode_text_once(column: Array) -> Array:
    """Text becomes codes once, and not for each metric."""
    array = as_array(column)
    piece = array[()] if isinstance(array, LazyColumn) else array
    return as_lazy(piece) if isinstance(piece, DictionaryArray) else piece


def _compute_correctness(labels: Pair, ignore_index: Label | None) -> Array:
    hits, gaps = [], []
    for each in iter_elements(InputSpec("labels", ignore_index=ignore_index), gather(*labels)):
        is_hit = ops.equal(each.block.truth, each.block.pred)
        hits.append(np.where(each.counts, is_hit, np.int8(SKIPPED_HIT)))
        gaps.append(each.lacks_truth | each.lacks_pred)
    return np.ma.MaskedArray(np.concatenate(hits), np.concatenate(gaps))


def _derive_scores(labels: pl.Series, confidences: pl.Series, positive_label: Label) -> Array:
    codes, classes = encode_groups(labels, "the prediction")
    is_negative = np.array([np.nan if x is None else x != positive_label for x in classes], float)
    return np.abs(is_negative[codes] - confidences.to_numpy())


def _replace_nan_with_null(values: pl.Series) -> pl.Series:
    return values.fill_nan(None) if values.dtype.is_float() else values
