"""Every use of Polars that its documentation marks as unstable, or does not mention.

tests/test_host_internals.py checks each of them by name.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import polars as pl

from tallymark.fork import require_polars_threads
from tallymark.threads import register_fork_lock

LENIENT_VARIABLES = ("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "POLARS_IMPORT_INTERVAL_AS_STRUCT")

_FIXED_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)")

_environment_lock = register_fork_lock(threading.Lock())
_reader_count = 0
_added_variables: set[str] = set()


@contextmanager
def accept_all_arrow_types() -> Iterator[None]:
    """Around any reading of tables, or Polars refuses a table for one unused column's type.

    The variables are process-wide, so the first reader sets them and the last one removes them.
    """
    global _reader_count
    require_polars_threads()
    with _environment_lock:
        if not _reader_count:
            _added_variables.update(set(LENIENT_VARIABLES) - set(os.environ))
            os.environ.update(dict.fromkeys(_added_variables, "1"))
            pl.Config.reload_env_vars()
        _reader_count += 1
    try:
        yield
    finally:
        with _environment_lock:
            _reader_count -= 1
            if not _reader_count:
                while _added_variables:
                    os.environ.pop(_added_variables.pop(), None)
                pl.Config.reload_env_vars()


def split_fixed_offset(values: pl.Series) -> tuple[pl.Series, str]:
    """Times in a zone such as +05:30 as naive local times, and the zone. Else `values` and "".

    `accept_all_arrow_types` lets Polars load such times, but it can neither format them nor take a
    date.
    """
    dtype = values.dtype
    match = (
        _FIXED_OFFSET.fullmatch(dtype.time_zone or "") if isinstance(dtype, pl.Datetime) else None
    )
    if match is None:
        return values, ""
    sign, hours, minutes = match.groups()
    offset = timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
    utc_times = values.dt.epoch("us").cast(pl.Datetime("us"))
    return utc_times + offset, f"{sign}{hours}:{minutes}"


def collect_batches(query: pl.LazyFrame, row_count: int) -> Iterator[pl.DataFrame]:
    return query.collect_batches(chunk_size=row_count)


def scan_arrow_stream(stream: Any) -> pl.LazyFrame:
    return pl.scan_arrow_c_stream(stream)


def scan_arrow_dataset(dataset: Any) -> pl.LazyFrame:
    return pl.scan_pyarrow_dataset(dataset)


def unwrap_extension(values: pl.Expr, dtype: pl.DataType) -> tuple[pl.Expr, Any, str, str]:
    """The storage values and dtype, and the extension's name and metadata, which may be empty."""
    if not isinstance(dtype, pl.BaseExtension):
        return values, dtype, "", ""
    return values.ext.storage(), dtype.ext_storage(), dtype.ext_name(), dtype.ext_metadata() or ""


def to_local_categorical(texts: pl.Series) -> pl.Series:
    """Categories of its own keep the labels out of Polars' process-wide table."""
    return texts.cast(pl.Categorical(pl.Categories.random()))
