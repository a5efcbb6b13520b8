"""A sheet of an .xlsx workbook, copied to a CSV file."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain, compress, islice, repeat, zip_longest
from typing import IO, Any
from zipfile import ZipFile

import openpyxl

from tallymark.errors import InputError
from tallymark.io import column_names
from tallymark.io.partition import Frames, ReadOptions, create_temp_file
from tallymark.io.readers.csv import CsvPartition
from tallymark.messages import mark_option

_NO_VALUE = "#N/A"
_UNCOMPUTED = "#UNCOMPUTED!"
"""In the copy, a formula whose result the workbook does not hold."""


class WorksheetPartition(CsvPartition):
    def read(self, columns: Sequence[str]) -> Frames:
        for frame in super().read(columns):
            for name, values in zip(columns, frame, strict=False):
                if (values == _UNCOMPUTED).any():
                    raise InputError(
                        f"Column {name!r} of {self.name} has formulas that were never computed. "
                        "Open the workbook in a spreadsheet program, recalculate it and save it."
                    )
            yield frame


def convert_sheet_to_csv(name: str, path: str, options: ReadOptions) -> str:
    with open(path, "rb") as file:
        try:
            saved = openpyxl.load_workbook(
                file, read_only=not _has_merged_cells(file), data_only=True
            )
            typed = openpyxl.load_workbook(file, read_only=True)
            has_placeholders = _needs_recalculation(file)
        except Exception as error:  # Each kind of damage has an exception of its own.
            raise InputError(f"Cannot read {name} as an .xlsx workbook: {error}") from None
        for sheet in (*typed.worksheets, *(saved.worksheets if saved.read_only else ())):
            sheet.reset_dimensions()  # Some writers record a size that is too small.
        title = _choose(name, {sheet.title: sheet for sheet in saved.worksheets}, options)
        rows = _read_rows(saved[title], typed[title], options.decimal or ".", has_placeholders)
    width = max(map(len, rows), default=0)
    with (
        create_temp_file(options.scratch) as copy,
        open(copy, "w", encoding="utf-8", newline="") as text,
    ):
        csv.writer(text).writerows([*row, *[None] * (width - len(row))] for row in rows)
    return copy


def _has_merged_cells(file: IO[bytes]) -> bool:
    """Whether any cells are merged, which only the slower way of loading shows."""
    archive = ZipFile(file)
    sheets = (member for member in archive.namelist() if "worksheets/" in member)
    return any(b"mergeCell " in archive.read(member) for member in sheets)


def _needs_recalculation(file: IO[bytes]) -> bool:
    """openpyxl reports `fullCalcOnLoad` as set where it is absent, so this reads the XML."""
    archive = ZipFile(file)
    books = (member for member in archive.namelist() if member.endswith("/workbook.xml"))
    return any(re.search(rb"fullCalcOnLoad=.(1|true)", archive.read(member)) for member in books)


def _choose(name: str, sheets: dict[str, Any], options: ReadOptions) -> str:
    def has_header(title: str) -> bool:
        cells = [c for row in islice(sheets[title].values, 30) for c in row if isinstance(c, str)]
        return any(column_names.is_known(cell, asked) for cell in cells)

    asked = set(map(column_names.normalize_name, options.wanted))
    visible = {title: sheet for title, sheet in sheets.items() if sheet.sheet_state == "visible"}
    filled = [t for t, s in visible.items() if any(c is not None for row in s.values for c in row)]
    likely = list(filter(has_header, filled)) or filled
    title = (
        column_names.ColumnFinder(list(sheets))(options.sheet)
        if options.sheet
        else "".join(likely[:1])
    )
    if not title or (options.sheet is None and len(likely) > 1):
        problem = f"has the sheets {likely}: choose one with {mark_option('sheet')}"
        raise InputError(f"{name} {problem if filled else 'has no visible sheet with data'}.")
    return title


def _read_rows(saved: Any, typed: Any, decimal: str, has_placeholders: bool) -> list[list[object]]:
    """With `has_placeholders`, a writer such as XlsxWriter may have stored 0 for each formula."""

    def format_cell(cell: Any, formula: object) -> object:
        if cell.data_type == "e" or (cell.value is None and formula and cell.data_type == "n"):
            return _NO_VALUE  # An error, or a formula with no saved value. Its row is not empty.
        if isinstance(cell.value, float):
            return f"{Decimal(repr(cell.value)):f}".replace(".", decimal)
        return cell.value

    # A cell that is merged down several rows, as pandas writes an index, belongs to each.
    merged = getattr(saved, "merged_cells", ())
    tops = {place: saved.cell(*span.left[0]) for span in merged for place in span.left[1:]}
    rows: list[list[object]] = []
    formula_rows: defaultdict[int, list[list[object]]] = defaultdict(list)
    for row, (cells, sources) in enumerate(zip_longest(saved.rows, typed.rows, fillvalue=()), 1):
        own = (tops.get((row, column), cell) for column, cell in enumerate(cells, 1))
        are_formulas = [source.data_type == "f" for source in sources]
        rows.append(list(map(format_cell, own, chain(are_formulas, repeat(False)), strict=False)))
        for index in compress(range(len(cells)), are_formulas):
            formula_rows[index].append(rows[-1])
    for index, column_rows in formula_rows.items():
        results = {row[index] for row in column_rows}
        is_unsaved = results == {_NO_VALUE} and 2 * len(column_rows) > len(rows)
        if is_unsaved or (has_placeholders and results == {0}):
            for row_values in column_rows:
                row_values[index] = _UNCOMPUTED
    return rows
