"""Which columns of a table hold times, and their bins."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from operator import or_

import polars as pl

from tallymark.evaluation.bindings import BatchConverter
from tallymark.evaluation.binning import TimeColumn
from tallymark.evaluation.planning.columns import ResolvedColumns
from tallymark.evaluation.time_bins import TimeBins, TimeCounts
from tallymark.io import column_names, date_parsing, parsing
from tallymark.io.dataset import Dataset
from tallymark.io.parsing import NumberFormat
from tallymark.io.readers.dataframe import InMemoryPartition
from tallymark.io.table import Table, is_text_type
from tallymark.io.table_batch import Column, TableBatch
from tallymark.messages import mark_option
from tallymark.metrics.options import require
from tallymark.uncertainty.results import TimeAxis

_TIME_TOLERANCE = 2e-3
"""Some formats keep only milliseconds."""
_MIN_DATE_NUMBER = 20_000
"""Spreadsheets number the days since 1954 from here, and 20260331 or 202603 is larger still."""
_ALIAS_SUFFIX = "\0time"
_HEAD_SIZE, _PROBED_CELL_COUNT = 1024, 64
_VERSION = r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$"
"""As in 1.3.15, which could also be a date."""
_DATE_SEPARATOR = r"\d[-/. ]|[-/. ]\d"
"""A quick test that rules out most other text."""


def add_times(feeder: BatchConverter, rows: Dataset, roles: ResolvedColumns) -> BatchConverter:
    """With the time columns that the user named, or else those that the tables have."""
    columns, is_stated, unchecked = list(roles.times or ()), roles.times is not None, []
    for column in columns:
        require(
            _have_equal_times(rows, roles.copies(column)),
            f"The tables differ in the times of {column.name!r}. If only the order differs, pass "
            f"{mark_option('id')}. To use one's times for all, rename its column.",
        )
    if not (is_stated or roles.fold or rows.is_trec):
        reads = (read for feeds in feeder.feeds for feed in feeds for read in feed[:3] if read)
        excluded = {column for read in reads for column in read.columns}
        if roles.cluster and roles.cluster_cut:  # The user has chosen the blocks.
            excluded |= {*roles.copies(roles.cluster)}
        for copies in _detect_time_columns(rows, excluded):
            is_complete = all(_is_in_every_part(rows, column) for column in copies)
            # Where the tables differ, it is when each model ran, and no property of the rows.
            if is_complete and _have_equal_times(rows, copies):
                columns.append(copies[0])
            else:
                unchecked.append(copies[0].name)
        if frame := _get_frame(rows.tables[0]):
            columns += [Column(0, name) for name in frame.time_levels if name not in frame.columns]
    times = [read for column in columns for read in _plan_times(rows, column, is_stated)]
    axes = tuple(TimeAxis(x.column.name.removesuffix(_ALIAS_SUFFIX), is_stated) for x in times)
    spec = replace(feeder.spec, time_axes=axes)
    return replace(feeder, times=times, unchecked_times=unchecked, spec=spec)


def _detect_time_columns(rows: Dataset, excluded: Collection[Column]) -> list[list[Column]]:
    """Those of dates, and those of numbers that are named like one, each with its namesakes."""
    copies: dict[str, list[Column]] = {}
    for index, table in enumerate(rows.tables[: len(rows.ids)]):
        for name in table.columns:
            if (column := Column(index, name)) not in excluded:
                copies.setdefault(column_names.normalize_name(name), []).append(column)
    holding = set[Column]()
    for index in {first.table for first, *_ in copies.values()}:
        firsts = [first for first, *_ in copies.values() if first.table == index]
        holding |= _select_times(rows, firsts)
    return [columns for columns in copies.values() if columns[0] in holding]


def _is_in_every_part(rows: Dataset, column: Column) -> bool:
    members = rows.tables[column.table].members.values()
    return all(column.name in x.own_names or column.name in x.constants for x in members)


def _select_times(rows: Dataset, columns: Sequence[Column]) -> set[Column]:
    """Of one table's columns, by their first rows."""
    if frame := _get_frame(rows.tables[columns[0].table]):
        return {x for x in columns if _is_time_column(frame.read_head(x.name, _HEAD_SIZE), x.name)}

    def is_plausible(column: Column) -> bool:
        dtypes = rows.dtypes(column)
        is_numeric = all(dtype.is_numeric() for dtype in dtypes)
        is_flat = not any(dtype.is_nested() for dtype in dtypes)
        return is_flat and (
            not is_numeric or column_names.is_time_like(column.name) or _is_period(column.name)
        )

    def select_in_batch(batch: TableBatch) -> set[Column]:
        return {x for x in candidates if _is_time_column(batch.values(x), x.name)}

    plausible = list(filter(is_plausible, columns))
    candidates = [column for column in plausible if _is_in_every_part(rows, column)]
    partial_times = {
        x for x in plausible if x not in candidates and column_names.is_time_like(x.name)
    }
    probed = rows.fold(candidates, select_in_batch, or_, lambda _: True) if candidates else set()
    return probed | partial_times


def _is_period(name: str) -> bool:
    return column_names.normalize_name(name) in ("day", "week", "month", "period", "dt")


def _is_time_column(values: pl.Series, name: str) -> bool:
    """Whether most of the first cells that are not empty do."""
    if values.dtype.is_temporal():
        return values.dtype != pl.Duration
    if values.dtype.is_nested() or (values.dtype.is_numeric() and not _is_period(name)):
        return values.dtype.is_numeric() and column_names.is_time_like(name)
    texts = parsing.as_cells(values.drop_nulls().head(_PROBED_CELL_COUNT)).str.strip_chars()
    numbers = texts.cast(pl.Float64, strict=False)
    if (is_number := numbers.is_not_null()).any() and _is_period(name):
        return bool((numbers >= _MIN_DATE_NUMBER).all())
    if column_names.is_time_like(name) and (is_number.any() or texts.is_empty()):
        return True
    texts = texts.filter(~is_number & texts.str.contains(_DATE_SEPARATOR))
    texts = (
        texts if column_names.is_time_like(name) else texts.filter(~texts.str.contains(_VERSION))
    )
    return not texts.is_empty() and any(
        2 * date_parsing.parse_dates(texts, order).count() > len(is_number)
        for order in date_parsing.ORDERS
    )


def _have_equal_times(rows: Dataset, columns: Sequence[Column]) -> bool:
    """Whether the first batch has the same times in each, however they are written."""

    def compare_batch(batch: TableBatch) -> bool:
        first, *others = (
            [
                date_parsing.convert_to_ticks(batch.values(x), order, NumberFormat())
                for order in date_parsing.ORDERS
            ]
            for x in columns
        )
        return all(
            any(
                (a - b).abs().lt(_TIME_TOLERANCE).all() and a.count() * b.count()
                for a, b in product(first, other)
            )
            for other in others
        )

    is_flat = not any(dtype.is_nested() for column in columns for dtype in rows.dtypes(column))
    return not columns[1:] or (is_flat and rows.fold(columns, compare_batch, or_, lambda _: True))


def _plan_times(rows: Dataset, column: Column, is_stated: bool) -> Iterator[TimeColumn]:
    """One reader, or one for each order of day, month and year that fits all the dates."""
    table, name = rows.tables[column.table], column.name
    if frame := _get_frame(table):  # As a group, the same column keeps pandas' slow objects.
        (member,), alias = table.members.values(), column.name + _ALIAS_SUFFIX
        if name not in frame.columns or frame.read_head(name, 1).dtype.is_temporal():
            frame.add_time_alias(name, alias)
            member.own_names[alias], column = alias, column._replace(name=alias)
    for order in _detect_orders(rows, column):
        read = TimeColumn(column, order, rows.notation([column]) if is_stated else None, is_stated)
        counts = rows.fold([column], partial(_count_times, read), TimeCounts.merge)
        require(bool(len(counts.times)) or not is_stated, f"Column {name!r} has no times.")
        if len(counts.times) > 1:
            yield read._replace(bins=TimeBins.fit(counts))


def _count_times(read: TimeColumn, batch: TableBatch) -> TimeCounts:
    return TimeCounts.from_times(read.read_ticks(batch).to_numpy())


def _get_frame(table: Table) -> InMemoryPartition | None:
    first, *others = table.parts
    return first if type(first) is InMemoryPartition and not others else None


def _detect_orders(rows: Dataset, column: Column) -> Sequence[date_parsing.Order]:
    """The rows are read until they show the order, or that the year is first."""

    def profile_batch(batch: TableBatch) -> date_parsing.DateProfile:
        values = batch.values(column)
        is_year_first = (
            parsing.as_cells(values.drop_nulls().head(1)).str.contains(r"^\s*\d{4}").any()
        )
        return date_parsing.profile_dates(values.clear() if is_year_first else values)

    def is_decided(profile: date_parsing.DateProfile) -> bool:
        is_short = profile.allows_year_first and profile.first_fields
        return not is_short and len(profile.list_orders()) < 2

    if not any(map(is_text_type, rows.dtypes(column))):
        return date_parsing.ORDERS[:1]
    profile = rows.fold([column], profile_batch, date_parsing.DateProfile.merge, is_decided)
    return profile.list_orders() or date_parsing.ORDERS[:1]
