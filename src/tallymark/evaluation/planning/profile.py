"""What all the rows of a column of labels or groups hold. No guess rests on the first rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add, or_

import polars as pl

from tallymark.io import parsing
from tallymark.io.dataset import Dataset
from tallymark.io.parsing import LabelFormat
from tallymark.io.table import is_text_type
from tallymark.io.table_batch import Column, TableBatch, is_plain_type

_MOST_LABELS = 1 << 20
_ANY_NOTATION = parsing.NumberFormat(",", is_stated=True)
"""Under it no number is in doubt, which is enough for a guess."""
_INEXACT_INTEGER = r"^-?[0-9]{16,}$"


@dataclass(frozen=True)
class ColumnProfile:
    distinct: pl.Series
    """The cells, up to a limit."""
    text: bool
    words: bool
    """Text that would not pass as a number, as 1e-05 and 007 would."""
    numbers: bool
    fractions: bool
    large_integers: bool = False
    too_large: bool = False
    """Whole numbers that no 64-bit type holds."""
    decimal: str | None = None
    """The mark that it was read with, or None if it has a type of its own."""

    def merged(self, other: ColumnProfile) -> ColumnProfile:
        flags = "text", "words", "numbers", "fractions", "large_integers", "too_large"
        distinct = pl.concat([self.distinct, other.distinct]).unique().head(_MOST_LABELS)
        merged = {name: getattr(self, name) or getattr(other, name) for name in flags}
        return replace(self, distinct=distinct, **merged)

    def resolve_none_class(self) -> ColumnProfile:
        """Beside grades such as 1, 2 and 3, `none` is one more. Beside 0 and 1 it is no class."""
        if self.text or self.fractions or self.decimal is None:
            return self
        has_none = (self.distinct.str.strip_chars().str.to_lowercase() == "none").any()
        is_class = has_none and not (self.numbers and self.labels <= {"-1", "0", "1"})
        return replace(self, text=True, words=True) if is_class else self

    def spelling(self, as_text: bool, keeps_zeros: bool) -> LabelFormat:
        is_plain = len(self.distinct) < _MOST_LABELS and parsing.are_plain_integers(self.distinct)
        return LabelFormat(self.decimal, self.text, as_text, keeps_zeros, is_plain)

    def spelled(self, keeps_zeros: bool = False) -> pl.Series:
        if self.decimal is None and self.text:
            return self.distinct
        spelling = LabelFormat(self.decimal, self.text, True, keeps_zeros)
        return parsing.interpret_cells(self.distinct, spelling)["label"].drop_nulls().unique()

    @cached_property
    def labels(self) -> frozenset[str]:
        return frozenset(self.spelled())

    @cached_property
    def has_codes(self) -> bool:
        """Whether it has fractions that are written apart and equal as floats, as 3.1 and 3.10."""
        if not self.fractions or self.decimal is None:
            return False
        written = self.spelled(keeps_zeros=True)
        fractions = written.filter(written.str.contains(r"^-?(0|[1-9][0-9]*)\.[0-9]+$"))
        return fractions.cast(pl.Float64).n_unique() < len(fractions)

    @property
    def needs_text(self) -> bool:
        """Whether numbers cannot keep its labels apart."""
        return (
            self.text
            or self.too_large
            or self.has_codes
            or (self.fractions and self.large_integers)
        )


def _profile_values(values: pl.Series, decimal: str | None) -> ColumnProfile:
    distinct = parsing.as_cells(values.unique() if is_plain_type(values.dtype) else values)
    distinct = distinct.drop_nulls().unique().alias("")
    if decimal is None and is_text_type(values.dtype):
        return ColumnProfile(distinct, bool(len(distinct)), bool(len(distinct)), False, False)
    labels, is_number = parsing.interpret_cells(distinct, LabelFormat(decimal)).drop_nulls()
    numbers, texts = labels.filter(is_number), labels.filter(~is_number)
    odd = parsing.try_parse_floats(texts, _ANY_NOTATION)
    large = numbers.filter(numbers.str.contains(_INEXACT_INTEGER))
    return ColumnProfile(
        distinct,
        text=bool(len(texts)) and decimal is not None,
        words=odd.has_nulls(),
        numbers=bool(len(numbers)) or (bool(len(texts)) and decimal is None),
        fractions=bool(numbers.str.contains(".", literal=True).any() or (odd.floor() < odd).any()),
        large_integers=bool(len(large)),
        too_large=large.cast(pl.Int64, strict=False).has_nulls() and decimal is not None,
        decimal=decimal,
    )


def drop_zero_weight_rows(batch: TableBatch, weight: Column | None) -> TableBatch:
    if weight is None:
        return batch
    return batch.only(parsing.try_parse_floats(batch.cells(weight), _ANY_NOTATION).ne_missing(0))


def _profile_batch(
    marks: dict[Column, str | None],
    may_stop: set[Column],
    weights: dict[Column, Column | None],
    batch: TableBatch,
) -> dict[Column, ColumnProfile]:
    found = {}
    for column, mark in marks.items():
        values = drop_zero_weight_rows(batch, weights.get(column)).values(column)
        head = (
            _profile_values(values.head(64), mark)
            if column in may_stop and len(values) > 4096
            else None
        )
        found[column] = head if head and head.fractions else _profile_values(values, mark)
    return found


def _merge_profiles(
    first: dict[Column, ColumnProfile], second: dict[Column, ColumnProfile]
) -> dict[Column, ColumnProfile]:
    return {column: seen.merged(second[column]) for column, seen in first.items()}


class ColumnProfiler:
    """Goes over the rows when a question is first asked, for as many columns as it can at once."""

    def __init__(
        self,
        rows: Dataset,
        labels: Sequence[Column],
        groups: Sequence[Column],
        weight: Column | None,
    ) -> None:
        self.rows, self.weight, self.decimal = rows, weight, rows.decimal or "."
        self._weights = dict.fromkeys(labels, weight) | dict.fromkeys(groups)
        self._known: dict[Column, ColumnProfile] = {}
        self._complete: set[Column] = set()
        self._as_cells = set[Column]()
        if any(map(self.holds_cells, labels)):  # Text that meets cells is read as they are.
            self._as_cells = set(filter(self.is_typed_text, labels))

    def holds_cells(self, column: Column) -> bool:
        """Whether it is read by the rules for text files, as dates and decimals are too."""
        is_odd = not all(map(is_plain_type, self.rows.item_types(column)))
        return is_odd or self.rows.holds_cells(column) or column in self._as_cells

    def is_typed_text(self, column: Column) -> bool:
        dtypes = self.rows.item_types(column)
        is_text = any(map(is_text_type, dtypes)) if dtypes else self.whole(column).text
        return is_text and not self.holds_cells(column)

    def glance(self, column: Column) -> ColumnProfile:
        """As `whole`, unless the column has a fraction: the rest may then be left unread."""
        return self._known.get(column) or self._survey(column, {column})

    def whole(self, column: Column) -> ColumnProfile:
        return self._known[column] if column in self._complete else self._survey(column, set())

    def _survey(self, column: Column, may_stop: set[Column]) -> ColumnProfile:
        others = [c for c in self._weights if c not in self._known and self.rows.width(c) == 1]
        stopping = may_stop | set(others) - {column}
        marks = {c: self.decimal if self.holds_cells(c) else None for c in (column, *others)}

        def has_stopped(found: dict[Column, ColumnProfile]) -> bool:
            return any(found[each].fractions for each in stopping)

        columns, look = (
            [*marks, *filter(None, [self.weight])],
            partial(_profile_batch, marks, stopping, self._weights),
        )
        has_floats = any(dtype.is_float() for each in may_stop for dtype in self.rows.dtypes(each))
        found = self.rows.fold(
            columns, look, _merge_profiles, has_stopped, not (self.weight or has_floats)
        )
        commas = [
            c
            for c, seen in found.items()
            if seen.distinct.str.contains(r"^\s*[+-]?\d*,\d+\s*$").any()
        ]
        if commas and self.decimal == "." and self.rows.notation(commas).decimal == ",":
            self.decimal = ","
        elif has_stopped(found):
            self._known |= {each: found[each] for each in stopping if found[each].fractions}
        else:
            found = {each: seen.resolve_none_class() for each, seen in found.items()}
            self._known, self._complete = self._known | found, self._complete | set(found)
        return self.glance(column) if may_stop else self.whole(column)

    def has_words(self, column: Column) -> bool:
        if not self.holds_cells(column):
            return self.is_typed_text(column)

        def in_batch(batch: TableBatch) -> bool:
            written = batch.cells(column)
            return _profile_values(
                written.filter(written.cast(pl.Float64, strict=False).is_null()), "."
            ).words

        return self.rows.fold([column], in_batch, or_, until=bool, counts_repeats=None)

    def has_word_ids(self, column: Column) -> bool:
        def check_batch(batch: TableBatch) -> bool:
            return parsing.has_word_ids(batch.cells(column))

        return self.rows.fold([column], check_batch, or_, until=bool, counts_repeats=None)

    def matches(self, truth: Column, pred: Column) -> tuple[int, int]:
        """In how many rows two columns of numbers are equal, and the rows."""

        def in_batch(batch: TableBatch) -> pl.Series:
            first, second = (
                parsing.try_parse_floats(batch.cells(c), _ANY_NOTATION) for c in (truth, pred)
            )
            times = pl.Series([1] * len(first) if batch.repeats is None else batch.repeats)
            return pl.Series([times.filter(first == second).sum(), times.sum()])

        equal, rows = self.rows.fold([truth, pred], in_batch, add, counts_repeats=True)
        return equal, rows
