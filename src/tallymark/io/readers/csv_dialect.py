"""How a delimited file is laid out: its separator, title and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tallymark.errors import InputError
from tallymark.io import column_names
from tallymark.io.parsing import PLACEHOLDERS
from tallymark.io.partition import ReadOptions
from tallymark.messages import mark_option

# Of equally good separators the first wins, since a comma may be a decimal mark.
_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"
_HEAD_LINES = 400
_TITLE_RECORDS = 30
_LONGEST_CELL = 1 << 26
_NUMBER = re.compile(r"(?i)[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|true|false")


class CsvDialect(NamedTuple):
    separator: str
    lines_before_rows: int
    header: tuple[str, ...] | None
    columns: tuple[str, ...]
    width: int
    """The cells in a row. It is more than the columns if every row ends in a separator."""
    title_lines: int


class Record(NamedTuple):
    start: int
    end: int
    """Its lines, as a slice of them all."""
    cells: list[str]


def iter_records(lines: Iterable[str], separator: str, quoting: bool | None) -> Iterator[Record]:
    """A space as the separator stands for any run of spaces and tabs."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    quotes = None if quoting is False else '"'
    reader, start = (
        csv.reader(lines, delimiter=separator, quotechar=quotes, skipinitialspace=True),
        0,
    )
    for cells in reader:
        yield Record(start, reader.line_num, cells)
        start = reader.line_num


def sniff(head: str, name: str, options: ReadOptions) -> CsvDialect:
    """The layout of a file that begins with `head`."""
    lines = list(islice(io.StringIO(head), _HEAD_LINES))
    asked = {
        column_names.normalize_name(column) for column in options.wanted if not column.isdecimal()
    }
    separator = _detect_separator(lines, asked, options)
    found = _list_nonempty_records(lines, separator, options.quoting)
    if not found or not head.strip(_SEPARATORS + " \n"):
        raise InputError(f"{name} is empty.")
    width = Counter(len(record.cells) for record in reversed(found)).most_common(1)[0][0]
    stated = None if options.only_in_doubt else options.header
    first = _find_header_by_names(found, asked, width) if stated is not False else None
    has_header = first is not None or stated
    if first is None:
        first = _find_first_table_row(found, width, stated is False)
    if has_header is None:
        has_header = _is_header(found[first:], options.header)
    if has_header is None:
        raise InputError(
            f"Cannot tell whether line {found[first].start + 1} of {name} is a header or a row: "
            f"pass {mark_option('header', True)} or {mark_option('header', False)}."
        )
    top, rows = found[first], found[first + has_header :]
    if not has_header:
        columns = tuple(str(k + 1) for k in range(len(top.cells)))
        return CsvDialect(separator, top.start, None, columns, len(columns), first)
    cells, rows = top.cells, [row for row in rows if row.cells != top.cells]
    is_wider = bool(rows) and all(len(row.cells) == width > len(cells) for row in rows)
    if is_wider and len(cells) == width - 1 and all(row.cells[-1] for row in rows):
        cells = ["", *cells]  # R's write.table has no name over the row names.
    width = width if is_wider else len(cells)
    return CsvDialect(separator, top.end, tuple(top.cells), _deduplicate_names(cells), width, first)


def _list_nonempty_records(lines: list[str], separator: str, quoting: bool | None) -> list[Record]:
    stripped = (
        record._replace(cells=[cell.strip() for cell in record.cells])
        for record in iter_records(lines, separator, quoting)
    )
    found = [record for record in stripped if any(record.cells)]
    if found and separator == " " and found[0].cells[0] == "#":  # As NumPy writes a header.
        del found[0].cells[0]
    return found


def _detect_separator(lines: list[str], asked: set[str], options: ReadOptions) -> str:
    def regular_lines(separator: str, quoting: bool | None = options.quoting) -> int:
        """Lines, not records: under a wrong separator a quoted cell falls into many records."""
        by_width = Counter[int]()
        for start, end, cells in _list_nonempty_records(lines, separator, quoting):
            by_width[len(cells)] += end - start
        total, count = by_width.total(), max((n for w, n in by_width.items() if w > 1), default=0)
        return count if 2 * count >= total or (count > 1 and total < _TITLE_RECORDS) else 0

    if options.separator and (not options.only_in_doubt or regular_lines(options.separator)):
        return options.separator
    counts = {each: regular_lines(each) for each in _SEPARATORS if any(each in x for x in lines)}
    if not any(counts.values()):  # A stray quotation mark may have swallowed the rows.
        counts = {each: regular_lines(each, False) for each in counts if each in lines[0]}
    best = max(counts, key=counts.__getitem__, default="")
    spaced = (
        _list_nonempty_records(lines, " ", options.quoting)
        if any(" " in line for line in lines)
        else []
    )
    if _are_split_by_spaces(spaced, asked, options.wanted, counts.get(best, 0)):
        return " "
    return best if counts.get(best) else _NO_SEPARATOR


def _are_split_by_spaces(
    spaced: list[Record], asked: set[str], wanted: tuple[str, ...], rival_lines: int
) -> bool:
    """Labels hold spaces far more often than spaces separate them, so this needs a sign."""
    width = len(spaced[-1].cells) if spaced else 0
    table = [record.cells for record in spaced if len(record.cells) == width]
    if width < 2 or len(table) <= rival_lines or 2 * len(table) < len(spaced):
        return False
    headers = [record.cells for record in spaced[:_TITLE_RECORDS]]
    if any(sum(column_names.is_known(cell, asked) for cell in cells) > 1 for cells in headers):
        return True
    has_positions = any(name.isdecimal() and int(name) > 1 for name in wanted)
    is_numeric = len(table) > 1 and all(_NUMBER.fullmatch(c) for row in table[1:] for c in row)
    return is_numeric or (has_positions and not rival_lines and len(table) == len(spaced))


def _is_first_cell_repeated(found: list[Record], column: int) -> bool:
    top = found[0].cells
    others = (row.cells for row in found[1:] if row.cells != top)
    return any(cells[column : column + 1] == [top[column]] for cells in others)


def _find_header_by_names(found: list[Record], asked: set[str], width: int) -> int | None:
    """The record with the most names that were asked for or are usual."""

    def known(position: int) -> int:
        cells = found[position].cells
        if len(cells) < width - 1 or sum(map(bool, cells)) < min(2, width - 1):
            return 0
        named = [k for k, c in enumerate(cells) if column_names.is_known(c, asked)]
        named = [k for k in named[:_TITLE_RECORDS] if not _NUMBER.fullmatch(cells[k])]
        return sum(not _is_first_cell_repeated(found[position:], k) for k in named)

    def is_row(position: int) -> bool:
        cells = found[position].cells
        if len(cells) != width or not all(cells):
            return False
        recurring = (
            _is_first_cell_repeated(found[position:], k) for k in range(min(width, _TITLE_RECORDS))
        )
        return bool(_NUMBER.fullmatch(cells[0])) or any(recurring)

    # A header comes before anything that looks like a row, or rows would be lost above it.
    candidates = range(min(len(found), _TITLE_RECORDS))
    best = max(candidates[: next(filter(is_row, candidates), candidates[-1]) + 1], key=known)
    is_sure = known(best) >= 2 or best == _find_first_table_row(found, width, False) or width == 1
    return best if known(best) and is_sure else None


def _find_first_table_row(found: list[Record], width: int, is_data: bool) -> int:
    """The first record that is not a title, which may have been padded with separators."""
    for position, record in enumerate(found):
        filled = [cell for cell in record.cells if cell]
        is_padded_title = not is_data and width > 1 and filled == record.cells[:1]
        is_short = len(record.cells) < max(min(2, width), width - 1)
        if not (is_padded_title or is_short) or _NUMBER.fullmatch(filled[0]):
            return position
    return 0


def _is_header(found: list[Record], if_unsure: bool | None) -> bool | None:
    top, rows = found[0].cells, found[1:]
    filled = [cell for cell in top if cell]
    if filled == [str(k) for k in range(len(filled))]:
        return if_unsure  # As pandas names columns that have no names.
    if any(map(_NUMBER.fullmatch, top)) or any(
        c and _is_first_cell_repeated(found, k) for k, c in enumerate(top)
    ):
        return False if rows else if_unsure
    for k, name in enumerate(top):
        below = [row.cells[k] for row in rows if k < len(row.cells) and row.cells[k]]
        is_name = name and name.lower() not in PLACEHOLDERS
        if is_name and below and all(map(_NUMBER.fullmatch, below)):
            return True
    return if_unsure


def _deduplicate_names(cells: list[str]) -> tuple[str, ...]:
    """Unnamed columns go by their position, and repeated names get theirs."""
    counts = Counter(cells)
    return tuple(
        cell if cell and counts[cell] == 1 else f"{cell or 'column'} {position}"
        for position, cell in enumerate(cells, 1)
    )
