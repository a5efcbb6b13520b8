"""A grouping as it is typed: `region`, `age:edges=25,45`, `age:bins=4` or `time:every=1w`."""

import math
import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.binning import DateBins, NumericBins, read_floats
from tallymark.io import date_parsing
from tallymark.io.dataset import Dataset
from tallymark.io.parsing import NumberFormat
from tallymark.io.table_batch import Column, TableBatch
from tallymark.metrics.options import require

_CUT = re.compile(r"(?is)(.+?)\s*:\s*(edges|bins|every)\s*=\s*(.*?)\s*")
_EVERY = re.compile(
    r"([1-9]\d{0,3})? *"
    r"(?:(d)(?:ays?)?|(w)(?:eeks?)?|(mo)(?:nths?)?|(q)(?:uarters?)?|(y)(?:ears?)?)"
    r"(?: *[,:] *order *= *(dmy|mdy|ymd))?"
)
_MOST_BINS, _MOST_DISTINCT = 1000, 1 << 20


class BinSpec(NamedTuple):
    kind: str
    setting: str


def split_bin_spec[Given](given: Given) -> tuple[Given | str, BinSpec | None]:
    match = _CUT.fullmatch(given) if isinstance(given, str) else None
    return (match[1], BinSpec(match[2].lower(), match[3].lower())) if match else (given, None)


def create_bins(rows: Dataset, column: Column, cut: BinSpec) -> NumericBins | DateBins:
    if cut.kind == "every":
        return _create_date_bins(rows, column, cut.setting)
    require(
        not any(dtype.is_temporal() for dtype in rows.dtypes(column)),
        f"{column.name!r} holds dates: group it as {column.name}:every=1w.",
    )
    notation = rows.notation([column])
    if cut.kind == "bins":
        is_count = cut.setting.isdecimal() and 1 <= int(cut.setting) <= _MOST_BINS
        require(is_count, f"bins= takes a count from 1 to {_MOST_BINS:,}, not {cut.setting!r}.")
        return NumericBins(
            column, _compute_equal_count_edges(rows, column, notation, int(cut.setting)), notation
        )
    try:
        edges = tuple(map(float, cut.setting.strip("[]").split(",")))
    except ValueError:
        edges = (math.nan,)
    are_rising = all(a < b for a, b in pairwise((-math.inf, *edges, math.inf)))
    require(are_rising, f"edges= takes rising numbers, such as 25,45, not {cut.setting!r}.")
    return NumericBins(column, edges, notation)


def profile_date_column(rows: Dataset, column: Column) -> date_parsing.DateProfile:
    def profile_batch(batch: TableBatch) -> date_parsing.DateProfile:
        return date_parsing.profile_dates(batch.values(column))

    return rows.fold([column], profile_batch, date_parsing.DateProfile.merge)


def _create_date_bins(rows: Dataset, column: Column, setting: str) -> DateBins:
    if not (match := _EVERY.fullmatch(setting)):
        raise InputError(
            f"every= takes a day or more, such as 1d, 2w, 1mo, 1q or 1y, not {setting!r}."
        )
    every = f"{match[1] or 1}{next(filter(None, match.groups()[1:6]))}"
    profile = profile_date_column(rows, column)
    orders = [order for order in date_parsing.ORDERS if order == match[7]] or profile.list_orders()
    if not orders:
        raise InputError(f"Some dates in {column.name!r} have the day first, and others the month.")
    if len(orders) > 1:
        raise InputError(
            f"The dates in {column.name!r} are ambiguous: no row shows the order of day, month and "
            f"year. Write {column.name}:every={every},order={' or order='.join(orders)}."
        )
    return DateBins(column, every, orders[0], profile.has_mixed_zones)


class _ValueCounts(NamedTuple):
    frame: pl.DataFrame
    """Each distinct `value`, with its `count`."""
    dropped_bits: int = 0

    def merged(self, other: _ValueCounts) -> _ValueCounts:
        """Past a limit values lose their last bits: as many, in the end, in any order of parts."""
        frame, bits = (
            pl.concat([self.frame, other.frame]),
            max(self.dropped_bits, other.dropped_bits),
        )
        while True:
            shorter = (frame["value"].to_numpy().view(np.int64) >> bits << bits).view(float)
            frame = frame.with_columns(value=shorter).group_by("value").sum()
            if frame.height <= _MOST_DISTINCT:
                return _ValueCounts(frame, bits)
            bits = max(bits + 2, 30)


def _compute_equal_count_edges(
    rows: Dataset, column: Column, notation: NumberFormat, bins: int
) -> tuple[float, ...]:
    """Equal values share a bin, so each edge is the value that comes nearest to an even split."""

    def counted(batch: TableBatch) -> _ValueCounts:
        values = read_floats(batch, column, notation).drop_nulls().alias("value")
        return _ValueCounts(values.value_counts().cast({"count": pl.Int64}))

    values, counts = rows.fold([column], counted, _ValueCounts.merged).frame.sort("value")
    if len(values) < 2:
        return ()
    below, goals = counts.cum_sum().to_numpy()[:-1], int(counts.sum()) * np.arange(1, bins) / bins
    places = np.unique(np.interp(goals, below, np.arange(1, len(values))).round().astype(int))
    edges = round_between(values.to_numpy()[places - 1], values.to_numpy()[places])
    return tuple(edges[np.isfinite(edges)].tolist())


@np.errstate(all="ignore")
def round_between(above: Array, at_most: Array) -> Array:
    """Numbers between the two that have few digits, or `at_most` where none is found."""
    places = np.floor(np.log10(at_most - above))
    up, down = 10.0 ** np.maximum(-places, 0), 10.0 ** np.maximum(places, 0)
    short = np.floor(at_most * up / down + 1e-9) * down / up
    return np.where((above < short) & (short <= at_most), short, at_most)
