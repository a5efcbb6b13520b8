"""What is made from a column: bands of a number, periods, and bins of time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from tallymark.array_utils import Array
from tallymark.evaluation.time_bins import TimeBins
from tallymark.inputs.columns import DictionaryArray, LazyColumn, as_lazy
from tallymark.io import date_parsing
from tallymark.io.parsing import NumberFormat
from tallymark.io.table_batch import Column, TableBatch


def read_floats(batch: TableBatch, column: Column, notation: NumberFormat) -> pl.Series:
    values = batch.numbers([column], 1, notation)
    return pl.Series(values).cast(pl.Float64).fill_nan(None)


class NumericBins(NamedTuple):
    column: Column
    edges: tuple[float, ...]
    notation: NumberFormat

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.column,)

    @property
    def names(self) -> list[str]:
        if not self.edges:
            return ["all"]
        digits = next(k for k in range(7, 18) if all(float(f"{x:.{k}g}") == x for x in self.edges))
        edges = [f"{edge:.{digits}g}" for edge in self.edges]
        return [f"< {edges[0]}", *(f"[{a}, {b})" for a, b in pairwise(edges)), f">= {edges[-1]}"]

    def read(self, batch: TableBatch) -> LazyColumn:
        values = read_floats(batch, self.column, self.notation).to_numpy()
        # A float32 of 0.7 lies on an edge of 0.7, as it would lie on such a threshold.
        is_single = batch.values(self.column).dtype == pl.Float32
        codes = np.array(self.edges, np.float32 if is_single else float).searchsorted(
            values, "right"
        )
        return as_lazy(DictionaryArray(np.where(np.isnan(values), -1, codes), self.names))


class DateBins(NamedTuple):
    column: Column
    every: str
    """As Polars writes a length of time."""
    order: date_parsing.Order | None
    in_utc: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.column,)

    def read(self, batch: TableBatch) -> pl.Series:
        """The day on which each row's period starts."""
        values = batch.values(self.column)
        days = date_parsing.parse_dates(values, self.order, self.in_utc)
        _check_parsed(batch, self.column, days, "a date, such as 2026-03-31")
        return days.dt.truncate(self.every)


class TimeColumn(NamedTuple):
    column: Column
    order: date_parsing.Order
    notation: NumberFormat | None
    is_stated: bool
    """Whether the user named it, so that a cell that is no time is an error."""
    bins: TimeBins = TimeBins(())

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.column,)

    def read_ticks(self, batch: TableBatch) -> pl.Series:
        values = batch.values(self.column)
        ticks = date_parsing.convert_to_ticks(values, self.order, self.notation or NumberFormat())
        if self.is_stated:
            _check_parsed(batch, self.column, ticks, "a time, such as 2026-03-31 14:00 or a number")
        return ticks

    def read(self, batch: TableBatch) -> Array:
        return self.bins.encode(self.read_ticks(batch).to_numpy())


def _check_parsed(batch: TableBatch, column: Column, parsed: pl.Series, expected: str) -> None:
    values = batch.values(column)
    for row in date_parsing.find_unparsed(values, parsed):
        raise batch.fault(row, column, f"{values[row]!r} is not {expected}.")
