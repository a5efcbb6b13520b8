"""Some rows of some columns, typed as labels, numbers or groups. Missing values stay in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.io import parsing
from tallymark.io.parsing import CellError, LabelFormat, NumberFormat
from tallymark.io.partition import ROW, TIMES
from tallymark.io.table import PART_ROWS, Table, is_text_type


class Column(NamedTuple):
    table: int
    name: str

    @property
    def key(self) -> str:
        """Its name in a batch, where the columns of several tables meet."""
        return f"{self.table}:{self.name}"


def get_row_id_key(table: int) -> str:
    return Column(table, ROW).key


def is_plain_type(dtype: pl.DataType) -> bool:
    """Whether metrics take it as labels as it is. Any other type is read as it would be written."""
    is_number = (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)) or dtype.is_float()
    return is_number or is_text_type(dtype) or isinstance(dtype, pl.Boolean | pl.List | pl.Array)


class TableBatch:
    def __init__(self, frame: pl.DataFrame, tables: Sequence[Table]) -> None:
        self.frame, self.tables = frame, tables

    @property
    def repeats(self) -> Array | None:
        """How many equal rows each stands for, if they were counted."""
        times = self.frame.get_column(TIMES, default=None)
        return None if times is None else times.to_numpy()

    def slice(self, start: int, rows: int) -> TableBatch:
        return TableBatch(self.frame.slice(start, rows), self.tables)

    def only(self, is_kept: pl.Series) -> TableBatch:
        return self if is_kept.all() else TableBatch(self.frame.filter(is_kept), self.tables)

    def places(self, table: int) -> Array:
        """A number for each row, which no other row of its table has."""
        return self.frame[get_row_id_key(table)].to_numpy()

    def where(self, row: int, table: int) -> str:
        return self.tables[table].describe(self.frame[get_row_id_key(table)][row])

    def fault(self, row: int, column: Column, problem: str) -> InputError:
        error = InputError(f"{self.where(row, column.table)}, column {column.name!r}: {problem}")
        error.row = self.row_number(row, column.table)
        return error

    def row_number(self, row: int, table: int) -> int:
        return int(self.frame[get_row_id_key(table)][row]) % PART_ROWS

    def width(self, column: Column) -> int:
        """The values in the first row that has any, or 0."""
        values = self.frame[column.key]
        if isinstance(values.dtype, pl.Array):
            return values.dtype.size
        lengths = values.list.len() if values.dtype == pl.List else values.is_not_null().cast(int)
        return int(sum(lengths.filter(lengths > 0).head(1)))

    def values(self, column: Column, width: int = 1) -> pl.Series:
        """A list of one item is that item, and an empty one is missing. Others become arrays."""
        values = self.frame.get_column(column.key)
        if width == 1 and not values.dtype.is_nested():
            return values
        if isinstance(values.dtype, pl.Array) and width == 1:
            values = values.arr.to_list()
        if isinstance(values.dtype, pl.List):
            lengths = values.list.len()
            for row in ((lengths != width) & (lengths != 0)).arg_true().head(1):
                problem = f"the list has {lengths[row]} values, and {width} were expected."
                raise self.fault(row, column, problem)
            if width == 1:
                return self._first_items(values, column)
            inner = pl.Int8() if values.dtype.inner in (pl.Boolean, pl.Null) else values.dtype.inner
            values = pl.select(pl.when(lengths > 0).then(values)).to_series()
            values = values.cast(pl.Array(inner, width))
        if width > 1 and values.null_count() == len(values):
            return pl.Series([None] * len(values), dtype=pl.Array(pl.Float64, width))
        if width > 1 and not isinstance(values.dtype, pl.Array):
            row = values.is_not_null().arg_true()[0]
            raise self.fault(row, column, f"a list of {width} values was expected.")
        return values

    def _first_items(self, lists: pl.Series, column: Column) -> pl.Series:
        items = lists.list.first().alias(column.key)
        return TableBatch(self.frame.with_columns(items), self.tables).values(column)

    def cells(self, column: Column) -> pl.Series:
        return parsing.as_cells(self.values(column))

    def labels(self, column: Column, spelling: LabelFormat | None, width: int = 1) -> pl.Series:
        """With a `spelling` the column is read as cells, and without as its type says."""
        if spelling and width == 1:
            return parsing.parse_labels(self.cells(column), spelling)
        return self.values(column, width)

    def numbers(
        self, columns: Sequence[Column], width: int, notation: NumberFormat
    ) -> pl.Series | Array:
        """One column, or a matrix. `width` is that of each column."""
        found = [self.values(column, width) for column in columns]
        if width > 1:
            return found[0].rechunk().to_numpy() if found[0].dtype.inner.is_numeric() else found[0]  # type: ignore[attr-defined]
        if not all(values.dtype.is_numeric() or values.dtype == pl.Boolean for values in found):
            try:
                flat = parsing.parse_numbers(pl.concat(map(parsing.as_cells, found)), notation)
            except CellError as error:
                position, row = divmod(error.position, self.frame.height)
                raise self.fault(row, columns[position], f"{error.problem}.") from None
            return flat if len(found) == 1 else flat.to_numpy().reshape(len(found), -1).T
        found = [v if is_plain_type(v.dtype) else v.cast(pl.Float64) for v in found]
        if len(found) == 1:
            return found[0]
        return np.stack(
            [(v.cast(pl.Int8) if v.dtype == pl.Boolean else v).to_numpy() for v in found]
        ).T
