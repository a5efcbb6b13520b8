"""CSV and its kin. Python's `csv` says what a file means, and Polars reads the regular blocks."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO

import numpy as np
import polars as pl

from tallymark.errors import InputError
from tallymark.io.partition import ROW, Frames, Partition, ReadOptions, add_row_numbers
from tallymark.io.readers.csv_dialect import Record, iter_records, sniff
from tallymark.io.text_file import TextFile, iter_line_blocks
from tallymark.messages import mark_option

_TOTALS = ("total", "totals", "grand total")
_FINAL_TOTALS = (*_TOTALS, "sum", "mean", "average", "all")
_BLANKS = " \t\x1a\ufeff"
_END = "\0\n"
"""A line after the last, which only a cell that is never closed takes in."""


class CsvPartition(Partition):
    is_text = True
    separator: str

    def __init__(self, name: str, file: TextFile, head: str, size: int, options: ReadOptions):
        self.name, self.size, self._file, self._quoting = name, size, file, options.quoting
        self._layout = layout = sniff(head, name, options)
        self.columns, self.separator = layout.columns, layout.separator
        self.has_header, title = layout.header is not None, layout.title_lines
        self.notes = [
            *[f"{name} has a title of {title} line{'s' * (title > 1)} above its table."][:title],
            *[f"{name} has no header, so its columns go by position, from 1."][self.has_header :],
        ]

    def dtype(self, column: str) -> pl.DataType:
        return pl.String()

    def read(self, columns: Sequence[str]) -> Frames:
        positions = {name: position for position, name in enumerate(self.columns)}
        frames, last = add_row_numbers(frame for frame, _ in self._blocks()), None
        tidy = _drop_trailing_empty_rows if self._layout.width == 1 else self._without_empty_rows
        for frame in tidy(frames):
            if last is None and frame.height:
                self._reject_total_row(frame, 0, _TOTALS, columns)
            last = frame if frame.height else last
            yield frame[[*(str(positions[name]) for name in columns), ROW]]
        if last is not None:
            self._reject_total_row(last, -1, _FINAL_TOTALS, columns)

    def _reject_total_row(
        self, frame: pl.DataFrame, index: int, captions: Sequence[str], columns: Sequence[str]
    ) -> None:
        first = frame.to_series(0)
        if not self.has_header or (first[index] or "").strip(" :").casefold() not in captions:
            return
        # Among labels that are words, "average" or "total" may well be one more.
        is_label = self.columns[0] in columns and not first.cast(float, strict=False).count()
        if not is_label and (first == first[index]).sum() == 1:
            location = self.describe(frame[ROW][index])
            raise InputError(f"{location} looks like a total, not a prediction: remove it.")

    def describe(self, row: int) -> str:
        return self.describe_all([row])[row]

    def describe_all(self, rows: Sequence[int]) -> dict[int, str]:
        """A row's line is known only by reading up to it, so one pass serves them all."""
        told = {row: Partition.describe(self, row) for row in rows}
        waiting, before = sorted(told, reverse=True), 0
        for frame, lines in self._blocks():
            while waiting and waiting[-1] < before + frame.height:
                row = waiting.pop()
                told[row] = self._place(row, lines[row - before])
            if not waiting:
                break
            before += frame.height
        return told

    def _place(self, row: int, line: int) -> str:
        return f"{self.name}, row {row + 1} (line {line + 1})"

    def _blocks(self) -> Iterator[tuple[pl.DataFrame, Sequence[int]]]:
        """Every cell of some records, and the line on which each record starts."""
        row, line = 0, self._layout.lines_before_rows
        spans: list[range] = []
        with self._file.open() as text:
            for _ in range(line):
                text.readline()
            for block in iter_line_blocks(text, 256 * self._layout.width):
                block = block.removeprefix("\ufeff")
                self._check_last_row(block)
                if (frame := self._by_polars(block)) is not None:
                    starts: Sequence[int] = range(line, line + frame.height)
                    line += frame.height
                else:
                    found = list(self._by_csv(block, text, row, line))
                    spans += [range(r.start, r.end) for r in found if r.end - r.start > 1][:1]
                    frame = pl.DataFrame([r.cells for r in found], self._schema(), orient="row")
                    starts, line = [record.start for record in found], found[-1].end
                row += frame.height
                yield frame, starts
        if spans and self._quoting is None:
            self._check_quoting(spans[0])

    def _schema(self) -> dict[str, type[pl.String]]:
        return dict.fromkeys(map(str, range(self._layout.width)), pl.String)

    @property
    def _allows_short_rows(self) -> bool:
        return self.separator != " " and self._layout.width == len(self.columns)

    def _by_polars(self, block: str) -> pl.DataFrame | None:
        # The added first line also keeps Polars from taking a block for compressed data.
        data, width = f"-\n{block}".encode() + b"\n" * (block[-1:] != "\n"), self._layout.width
        is_padded = self.separator == " " and any(x in data for x in (b"  ", b"\n ", b" \n", b"\t"))
        has_quotes = self._quoting is not False and b'"' in data
        if is_padded or (has_quotes and not _are_plainly_quoted(data, self.separator)):
            return None
        try:
            frame = pl.read_csv(
                data, has_header=False, skip_lines=1, separator=self.separator,
                quote_char='"' if has_quotes else None, schema=self._schema(),
                truncate_ragged_lines=False,
            )  # fmt: skip
        except pl.exceptions.PolarsError:
            return None
        is_full = self._allows_short_rows or (
            block.count(self.separator) == frame.height * (width - 1)
            and all(frame[str(k)].is_null().all() for k in range(len(self.columns), width))
        )
        return frame if is_full else None

    def _by_csv(self, block: str, rest: IO[str], row: int, line: int) -> Iterator[Record]:
        """The records that start in `block`, each of the full width. The last may read on."""
        lines, width = io.StringIO(block).readlines(), self._layout.width
        found = iter_records(
            chain(lines, iter(rest.readline, ""), [_END]), self.separator, self._quoting
        )
        end = 0
        while end < len(lines):
            start, problem = end, ""
            try:
                _, end, cells = next(found)
            except csv.Error:
                cells = [_END]
            is_row = any(map(str.strip, cells)) and not self._is_header(cells)
            if cells and cells[-1].endswith(_END):
                advice = f"If it is plain text, pass {mark_option('quoting', False)}."
                problem = f'has a quotation mark (") that is not closed. {advice}'
            elif is_row and (len(cells) > width or any(map(str.strip, cells[len(self.columns) :]))):
                advice = f"A cell that holds {self.separator!r} needs quotation marks."
                problem = f"has more than {len(self.columns)} cells. {advice}"
            elif is_row and len(cells) < width and not self._allows_short_rows:
                problem = f"has {len(cells)} cells where other rows have {width}."
            if problem:
                raise InputError(f"{self._place(row, line + start)} {problem}")
            yield Record(line + start, line + end, (cells + [""] * (width - len(cells)))[:width])
            row += 1

    def _is_header(self, cells: list[str]) -> bool:
        header = self._layout.header or ()
        return len(cells) == len(header) and tuple(c.strip(_BLANKS) for c in cells) == header

    def _check_quoting(self, span: range) -> None:
        """Refuse a cell of several lines if the file reads as well with no quoting."""
        with self._file.open() as text:
            lines = islice(enumerate(text), self._layout.lines_before_rows, None)
            for number, line in lines:
                spare = line.count(self.separator) + 1 - self._layout.width
                if spare > 0 or (spare < 0 and number in span and line.strip()):
                    return
        raise InputError(
            f"In {self.name}, lines {span.start + 1} to {span.stop} are either one row with a "
            f'quoted cell, or {len(span)} rows with quotation marks (") in their text: pass '
            f"{mark_option('quoting', True)} for the first, or {mark_option('quoting', False)}."
        )

    def _check_last_row(self, block: str) -> None:
        if block.endswith("\n"):
            return
        *earlier, last = block.rsplit("\n", 2)
        counts = [len(self.columns) - 1, *(line.count(self.separator) for line in earlier[-1:])]
        is_short = earlier and self.separator != " " and last.count(self.separator) < min(counts)
        if is_short and last.strip(self.separator + _BLANKS) and '"' not in last:
            raise InputError(f"{self.name} is cut short: its last row has too few cells.")

    def _without_empty_rows(self, frames: Frames) -> Frames:
        """Also without the header, which files that were joined end to end repeat."""
        header = self._layout.header or ()
        for frame in frames:
            first = frame.to_series(0)
            is_suspect = (first < "!") | (first >= "\ufeff")
            is_suspect |= first.str.starts_with(header[0]) if header else False
            suspects = is_suspect.fill_null(True).arg_true()
            is_empty, is_header = np.ones((2, len(suspects)), bool) & [[True], [bool(header)]]
            for position in range(self._layout.width):
                if not (is_empty | is_header).any():
                    break
                cells = frame.to_series(position)[suspects].fill_null("").str.strip_chars(_BLANKS)
                is_empty &= (cells == "").to_numpy()
                is_header &= (cells == "".join(header[position : position + 1])).to_numpy()
            is_kept = np.ones(frame.height, bool)
            is_kept[suspects.to_numpy()[is_empty | is_header]] = False
            yield frame if is_kept.all() else frame.filter(is_kept)


def _are_plainly_quoted(data: bytes, separator: str) -> bool:
    """Whether quotation marks only ever enclose whole cells, each on one line."""
    edge = rf"\x{ord(separator):02x}\n"
    cells = rf'^(?:(?:(?:"[^"\n]*")+|[^"{edge}]*)[{edge}])*$'
    return bool(pl.Series([data]).cast(pl.String).str.contains(cells).item())


def _drop_trailing_empty_rows(frames: Frames) -> Frames:
    """In a file of one column an empty line is an empty cell, unless only such lines follow."""
    held: list[pl.DataFrame] = []
    for frame in frames:
        filled = (frame.to_series(0).str.strip_chars(_BLANKS) != "").arg_true()
        end = filled[-1] + 1 if len(filled) else 0
        if end:
            yield pl.concat([*held, frame[:end]])
            held = []
        held.append(frame[end:])
