"""Dates and times as people write them."""

import calendar
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, timedelta
from typing import Any, Literal, NamedTuple

import polars as pl

from tallymark.host_internals.polars import split_fixed_offset
from tallymark.io import parsing

type Order = Literal["dmy", "mdy", "ymd"]

ORDERS: tuple[Order, ...] = ("dmy", "mdy", "ymd")

_MONTHS = {month.name[:3].lower(): str(month.value) for month in calendar.Month}
_DAY, _YEAR = r"(?<day>\d\d?)(?:st|nd|rd|th)?", r"(?<year>\d{4}|\d\d)"
_NAME, _END = r"(?<month>[a-z]{3})[a-z]*\.?", r"(?:$|[t ,])"
_WEEKDAY = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_PLAIN = (
    rf"^(?<year>\d{{4}})[-/.](?<month>\d\d?)(?:[-/.](?<day>\d\d?){_END}|$)",
    rf"^(?<year>(?:19|20)\d\d)(?<month>\d\d)(?<day>\d\d){_END}",
    rf"{_WEEKDAY}{_DAY}[-/. ]+{_NAME}[-/, ]+{_YEAR}{_END}",
    rf"{_WEEKDAY}{_NAME} +{_DAY},? +{_YEAR}{_END}",
    rf"^{_NAME}[- ]+(?<year>\d{{4}})(?<day>)$",
)
_ANY_ORDER = r"^(?<{}>\d\d?)[-/.](?<{}>\d\d?)[-/.](?<{}>\d{{4}}|\d\d)" + _END
_FIELD_NAMES = {"d": "day", "m": "month", "y": "year"}
_UTC_OFFSET = r"(?i)\d:\d\d[\d:.]* *(?:[ap]\.?m\.? *)?(?:utc|gmt)?(z|utc|gmt|[+-][\d:]+)\s*$"
_TIME = r"[t ,]+\d\d?:.*$"
_CLOCK = (
    r"(?i)(?:^|[t ,])(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? *(?<half>[ap])?"
    r"(?:\.?m\.?)? *(?:utc|gmt)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?"
)
_CLOCK_ALONE = r"(?i)^\s*\d\d?:[\d:.]+ *([ap]\.?m\.?)?\s*$"
_ISO_START = r"^\d{4}-\d\d-\d\d($|[T ]\d)"
_PROBED_ROW_COUNT = 4096
_SECONDS_PER_DAY, _MONTH_COUNT, _MAX_DAY = 86_400, 12, 31


def _strip_time_of_day(values: pl.Series) -> pl.Series:
    return parsing.as_cells(values).str.strip_chars().str.to_lowercase().str.replace(_TIME, "")


class DateProfile(NamedTuple):
    """What the cells of a column show about how its dates are written."""

    first_fields: frozenset[int] = frozenset()
    """This and the next four describe the dates that start with one or two digits."""
    second_fields: frozenset[int] = frozenset()
    last_fields: frozenset[int] = frozenset()
    has_unequal_fields: bool = False
    allows_year_first: bool = True
    zones: frozenset[str] = frozenset()

    def merge(self, other: DateProfile) -> DateProfile:
        return DateProfile(
            self.first_fields | other.first_fields,
            self.second_fields | other.second_fields,
            self.last_fields | other.last_fields,
            self.has_unequal_fields or other.has_unequal_fields,
            self.allows_year_first and other.allows_year_first,
            self.zones | other.zones,
        )

    def list_orders(self) -> list[Order]:
        """Those that fit all the dates and give different days."""
        if not self.first_fields:
            return ["dmy"]
        orders: list[Order] = []
        if max(self.second_fields) <= _MONTH_COUNT:
            orders.append("dmy")
        if max(self.first_fields) <= _MONTH_COUNT and (self.has_unequal_fields or not orders):
            orders.append("mdy")
        # Data have fewer distinct years than days of the month.
        if self.allows_year_first and len(self.first_fields) <= len(self.last_fields):
            return ["ymd"] if max(self.first_fields) > _MAX_DAY else [*orders, "ymd"]
        return orders

    @property
    def has_mixed_zones(self) -> bool:
        return len(self.zones) > 1


def profile_dates(values: pl.Series) -> DateProfile:
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        return DateProfile(zones=frozenset([values.dtype.time_zone]))
    if values.dtype.is_temporal() or values.dtype.is_numeric():
        return DateProfile()
    texts = parsing.as_cells(values).unique()
    offsets = texts.str.extract(_UTC_OFFSET).drop_nulls().unique()
    zones = frozenset(map(str, _parse_clock("0:00" + offsets)))
    fields = _strip_time_of_day(texts).unique().str.extract_groups(_ANY_ORDER.format("a", "b", "c"))
    first, second, last = (written := fields.struct.unnest().drop_nulls()).cast(pl.Int32)
    are_short = all((field.str.len_bytes() == 2).all() for field in written)
    return DateProfile(
        frozenset(first.unique()),
        frozenset(second.unique()),
        frozenset(last.unique()),
        bool((first != second).any()),
        are_short and bool((last.is_between(1, _MAX_DAY) & (second <= _MONTH_COUNT)).all()),
        zones,
    )


def find_unparsed(values: pl.Series, results: pl.Series) -> pl.Series:
    """The index of the first value, if any, that is not missing although its result is."""
    unread = (results.is_null() & values.is_not_null()).arg_true()
    texts = parsing.interpret_cells(parsing.as_cells(values.gather(unread)), parsing.LabelFormat())[
        "label"
    ]
    return unread.filter(texts.is_not_null() & (texts != "NaT")).head(1)


def parse_dates(values: pl.Series, order: Order | None, in_utc: bool = False) -> pl.Series:
    """Dates, and null for anything else. Without `in_utc`, each is the day in its own zone."""
    if in_utc:
        ticks = convert_to_ticks(values, order or "dmy", parsing.NumberFormat())
        utc_days = (ticks // _SECONDS_PER_DAY).cast(pl.Int32, strict=False).cast(pl.Date)
        is_number = parsing.as_cells(values).cast(pl.Float64, strict=False).is_not_null()
        days = parse_dates(values, order)
        return _drop_invalid_years(days.zip_with(is_number | days.is_null(), utc_days))
    if values.dtype in (pl.Date, pl.Datetime):
        return _drop_invalid_years(split_fixed_offset(values)[0].dt.date())
    texts = _strip_time_of_day(values)
    distinct = texts.drop_nulls().unique()
    either = _ANY_ORDER.format(*(_FIELD_NAMES[letter] for letter in order or "dmy"))
    found = pl.Series([None] * len(distinct), dtype=pl.Date)
    for pattern in (*_PLAIN, either):
        if found.has_nulls():
            found = found.fill_null(
                _build_dates(distinct.str.extract_groups(pattern).struct.unnest())
            )
    return texts.replace_strict(distinct, found, return_dtype=pl.Date).cast(pl.Date)


def convert_to_ticks(values: pl.Series, order: Order, notation: parsing.NumberFormat) -> pl.Series:
    """Seconds, or numbers as they are. What is no date, time or number is null."""
    if values.dtype.is_temporal() or values.dtype.is_numeric():
        is_date = values.dtype in (pl.Date, pl.Datetime)
        ticks = values.dt.epoch("us") / 1e6 if is_date else values.to_physical()
        return ticks.cast(pl.Float64).fill_nan(None)
    objects: list[Any] = values.to_list() if values.dtype == pl.Object else [""]
    if all(x is None or isinstance(x, timedelta) for x in objects):
        return pl.Series([x if x is None else x.total_seconds() for x in objects], dtype=pl.Float64)
    texts = parsing.as_cells(values)
    head = texts.drop_nulls().head(_PROBED_ROW_COUNT)
    if head.n_unique() < 0.9 * len(head):
        ticks = convert_to_ticks(distinct := texts.drop_nulls().unique(), order, notation)
        return texts.replace_strict(distinct, ticks, return_dtype=pl.Float64).cast(pl.Float64)
    if head.head(1).str.contains(_ISO_START).any():
        with suppress(pl.exceptions.PolarsError):  # Unless all have one layout, they go on below.
            return convert_to_ticks(texts.str.to_datetime(time_zone="UTC"), order, notation)
    # A number such as 20260331 or 2026.5 is in order as it is.
    numbers = parsing.try_parse_floats(texts, notation).fill_nan(None)
    if numbers.null_count() == texts.null_count():
        return numbers
    days = parse_dates(texts, order).to_physical().cast(pl.Float64) * _SECONDS_PER_DAY
    clock = _parse_clock(texts) if texts.str.contains(":", literal=True).any() else days * 0
    alone = pl.select(pl.when(texts.str.contains(_CLOCK_ALONE)).then(clock)).to_series()
    return numbers.fill_null((days + clock.fill_null(0)).fill_null(alone))


def _parse_clock(texts: pl.Series) -> pl.Series:
    """Seconds from midnight in UTC, if a zone is given."""
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Float64)
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    is_afternoon = pl.col("half").str.to_lowercase() == "p"
    hour = (hour % 12 + 12 * is_afternoon).fill_null(hour)
    zone = (60 * zone_hour + zone_minute.fill_null(0)) * (1 - 2 * (pl.col("sign") == "-"))
    seconds = 60 * (60 * hour + minute - zone.fill_null(0)) + second.fill_null(0)
    return texts.str.extract_groups(_CLOCK).struct.unnest().select(seconds).to_series()


def _build_dates(parts: pl.DataFrame) -> pl.Series:
    year, month, day = (pl.col(name) for name in ("year", "month", "day"))
    century = (
        pl.when(year.str.len_bytes() == 4).then(pl.lit("")).when(year < "69").then(pl.lit("20"))
    )
    text = pl.format(
        "{}{}-{}-{}", century.otherwise(pl.lit("19")), year, month.replace(_MONTHS),
        day.replace("", None).fill_null("1"),
    )  # fmt: skip
    return _drop_invalid_years(parts.select(text.str.to_date("%Y-%m-%d", strict=False)).to_series())


def _drop_invalid_years(days: pl.Series) -> pl.Series:
    """Polars takes years that Python's dates cannot hold, such as the placeholder 0000."""
    return pl.select(pl.when(days.dt.year().is_between(MINYEAR, MAXYEAR)).then(days)).to_series()
