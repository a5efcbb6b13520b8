"""A part is one file or frame, read a batch at a time."""

import errno
import os
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from lzma import LZMAError
from zipfile import BadZipFile

import numpy as np
import polars as pl

from tallymark.errors import InputError
from tallymark.messages import mark_option

ROW = "\0row"
"""The column that says where each row came from. No file's column can have this name."""
TIMES = "\0times"
"""The column, if there is one, that says how many equal rows each stands for."""

type Frames = Iterator[pl.DataFrame]

BATCH_ROWS = 1 << 18
_BATCH_CELLS = 1 << 21
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_READING_ERRORS = (
    pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError, ValueError,
    TypeError, RecursionError, zlib.error, LZMAError, BadZipFile,
)  # fmt: skip


@dataclass(frozen=True)
class ReadOptions:
    scratch: str
    """A folder for copies, which the caller removes."""
    wanted: tuple[str, ...] = ()
    """The columns that the user named."""
    header: bool | None = None
    separator: str | None = None
    quoting: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    only_in_doubt: bool = False
    """Whether `header` and `separator` were said of another file, so that this one may differ."""
    are_judgments: bool = False
    """Whether it goes with a TREC run."""


class Partition(ABC):
    """It holds no open file, so that it can be sent to a worker."""

    name: str
    columns: Sequence[str]
    size: int
    """In bytes, roughly."""
    notes: Sequence[str] = ()

    is_text = False
    """Whether its strings are cells to interpret, rather than values of type text."""
    has_header = True
    is_array = False
    """Whether its columns are bare arrays, whose names are ours."""
    is_keyed = False
    """Whether its rows have ids and no order."""
    may_lack_columns = False
    """Whether a column with no value in it leaves no trace."""
    separator: str | None = None

    @abstractmethod
    def dtype(self, column: str) -> pl.DataType: ...

    @abstractmethod
    def read(self, columns: Sequence[str]) -> Frames:
        """`columns` and then `ROW`, in batches."""

    def count(self, columns: Sequence[str]) -> Frames:
        """As `read`, with equal rows of a batch as one, and then `TIMES`."""
        return (count_distinct_rows(frame.lazy(), [ROW]) for frame in self.read(columns))

    def category_order(self, column: str) -> list[object]:
        return []

    def describe(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"

    def describe_all(self, rows: Sequence[int]) -> dict[int, str]:
        return {row: self.describe(row) for row in rows}

    def pieces(self) -> Sequence[Partition]:
        """Itself, cut up for a cluster if it can be."""
        return [self]


def count_distinct_rows(query: pl.LazyFrame, places: Sequence[str]) -> pl.DataFrame:
    """Each distinct row once, with the `places` of its first copy and then `TIMES`."""
    distinct = query.group_by(pl.exclude(places)).agg(pl.col(places).first(), pl.len().alias(TIMES))
    return distinct.collect(engine="streaming").sort(places[0])


def add_row_numbers(frames: Iterable[pl.DataFrame], start: int = 0) -> Frames:
    for frame in frames:
        frame.columns = list(map(str, range(frame.width)))  # Polars takes ^a$ for a pattern.
        yield frame.hstack([pl.Series(ROW, np.arange(start, start + frame.height))])
        start += frame.height


def concatenate_small_frames(frames: Frames, size: int) -> Frames:
    """Frames joined until they have `size` bytes, since each costs some Python however short."""
    held: list[pl.DataFrame] = []
    for frame in frames:
        if held and held[0].schema != frame.schema:
            yield pl.concat(held)
            held = []
        held.append(frame)
        if sum(each.estimated_size() for each in held) >= size:
            yield pl.concat(held)
            held = []
    if held:
        yield pl.concat(held)


def choose_batch_size(dtypes: Iterable[pl.DataType]) -> int:
    cells = sum(
        int(np.prod(dtype.shape)) if isinstance(dtype, pl.Array) else 256 ** dtype.is_nested()
        for dtype in dtypes
    )
    return min(BATCH_ROWS, max(128, _BATCH_CELLS // max(cells, 1)))


@contextmanager
def wrap_read_errors(name: str) -> Iterator[None]:
    """Turn whatever a reader raises into one line that names the file."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise create_encoding_error(name) from None
    except JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{name} is not valid JSON at {place}: {error.msg}.") from None
    except _READING_ERRORS as error:
        cause = str(error).strip().partition("\n")[0][:200]
        is_damage = not isinstance(error, OSError) or error.errno is None
        doubt = ", which may be damaged or cut short" * is_damage
        raise InputError(f"Cannot read {name}{doubt}: {cause}") from None


def create_encoding_error(name: str) -> InputError:
    return InputError(
        f"{name} is not text in UTF-8, or in the encoding given: pass {mark_option('encoding')} "
        "with its own, such as cp1252 or utf-16."
    )


@contextmanager
def create_temp_file(folder: str) -> Iterator[str]:
    """The path of a new file, for a block that writes it."""
    try:
        handle, path = tempfile.mkstemp(dir=folder)
        os.close(handle)
        yield path
    except (OSError, pl.exceptions.PolarsError) as error:
        if not any(os.strerror(code) in str(error) for code in _NO_SPACE):
            raise
        raise InputError(
            f"The temporary folder {os.path.dirname(folder)} has no space for a copy of the input: "
            "free some, or set TMPDIR to another folder."
        ) from None
