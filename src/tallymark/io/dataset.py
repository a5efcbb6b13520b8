"""One or more tables, paired into one stream of batches that can be gone over many times."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from operator import or_
from typing import Literal

import polars as pl

from tallymark.errors import InputError
from tallymark.io import join, parsing
from tallymark.io.join import JoinInput
from tallymark.io.parsing import NumberFormat
from tallymark.io.partition import TIMES, Frames, concatenate_small_frames, count_distinct_rows
from tallymark.io.readers.dataframe import InMemoryPartition
from tallymark.io.table import Table, get_item_type
from tallymark.io.table_batch import Column, TableBatch, get_row_id_key

BAR_DELAY_SECONDS = 1
_REMEMBERED_CELLS = 1 << 21
_POOLED_BYTES = 1 << 19
_READ_AHEAD_BYTES = 8 << 20


@dataclass
class Dataset:
    tables: Sequence[Table]
    scratch: str
    ids: Sequence[Sequence[str]] = ((),)
    """The id columns of each model's table and the truth's. Any others follow the first's rows."""
    pairing: Literal["id", "position", "position alone"] = "position"
    """Rows that pair by position must have equal ids, unless by that alone."""
    decimal: str | None = None
    """The mark that the user stated."""
    shows_progress: bool = False
    sources: int = 1
    """How many of the tables, from the first, hold predictions."""
    is_trec: bool = False
    shared: Sequence[Sequence[Column]] | None = field(default=None, init=False)
    """If a model may lack some ids: the sets of columns that say the same of a row."""
    _remembered: tuple[set[Column], list[pl.DataFrame]] | None = field(default=None, init=False)
    _has_points: set[Column] = field(default_factory=set, init=False)
    _widths: dict[Column, int] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        return sum(table.size for table in self.tables)

    def dtypes(self, column: Column) -> set[pl.DataType]:
        return self.tables[column.table].dtypes(column.name)

    def item_types(self, column: Column) -> set[pl.DataType]:
        """Its types, with those of the items in place of lists."""
        return set(map(get_item_type, self.dtypes(column))) - {pl.Null()}

    def holds_cells(self, column: Column) -> bool:
        return self.tables[column.table].holds_cells(column.name)

    def holds_arrays(self, column: Column) -> bool:
        """Whether it is numbers that the caller has in memory."""
        are_numbers = all(dtype.is_numeric() for dtype in self.dtypes(column))
        return are_numbers and all(
            type(p) is InMemoryPartition for p in self.tables[column.table].parts
        )

    def width(self, column: Column) -> int:
        """The values in each row of a column. Reading it checks this against every row."""
        if column not in self._widths:
            dtypes, self._widths[column] = self.dtypes(column), 1
            if not dtypes or any(isinstance(dtype, pl.List | pl.Array) for dtype in dtypes):
                width = self.fold([column], lambda batch: batch.width(column), max, until=bool)
                self._widths[column] = width or 1
        return self._widths[column]

    def notation(self, columns: Sequence[Column]) -> NumberFormat:
        """The decimal mark is a point, unless nothing shows one and commas or semicolons do."""
        separators = {part.separator for c in columns for part in self.tables[c.table].parts}
        written = [column for column in columns if self.tables[column.table].parts[0].separator]
        if self.decimal or not written or self._has_points & {*written}:
            return NumberFormat(self.decimal or ".", bool(self.decimal))

        def marks_in(batch: TableBatch) -> set[str]:
            for sample in (batch.slice(0, 1), batch):
                marks = parsing.detect_decimal_marks(pl.concat(map(sample.cells, written)))
                if "." in marks:
                    break
            return marks

        marks: set[str] = self.fold(written, marks_in, or_, lambda found: "." in found, None)
        self._has_points |= {*written} if "." in marks else set()
        return NumberFormat("," if "." not in marks and (marks or ";" in separators) else ".")

    def fold[Found](
        self,
        columns: Sequence[Column],
        work: Callable[[TableBatch], Found],
        merge: Callable[[Found, Found], Found],
        until: Callable[[Found], bool] | None = None,
        counts_repeats: bool | None = False,
    ) -> Found:
        """`work` on each batch of these columns, merged, until no more rows could matter.

        With `counts_repeats`, equal rows come as one. With None they do if that has been done.
        """
        found = self.fold_if_any(list(dict.fromkeys(columns)), work, merge, until, counts_repeats)
        if found is None:
            raise InputError(f"{self.tables[columns[0].table].name} has no rows.")
        return found

    def fold_if_any[Found](
        self,
        columns: Sequence[Column],
        work: Callable[[TableBatch], Found],
        merge: Callable[[Found, Found], Found],
        until: Callable[[Found], bool] | None,
        counts_repeats: bool | None,
    ) -> Found | None:
        found = None
        for frame in self._frames(columns, counts_repeats, reads_ahead=not until):
            more = work(TableBatch(frame, self.tables))
            found = more if found is None else merge(found, more)
            if until and until(found):
                break
        return found

    def _frames(
        self, columns: Sequence[Column], counts_repeats: bool | None, reads_ahead: bool
    ) -> Frames:
        if counts_repeats is not False and self._remembered and self._remembered[0] >= {*columns}:
            yield from self._remembered[1]
            return
        dtypes = (self.dtypes(column) for column in columns)
        if not counts_repeats or any(
            not d or any(t.is_nested() or t.is_object() for t in d) for d in dtypes
        ):
            frames = self._paired(columns, False)
            is_worth_it = reads_ahead and len(self.tables) == 1 and self.size > _READ_AHEAD_BYTES
            yield from self._watched(_prefetch_frames(frames) if is_worth_it else frames)
            return
        # Labels repeat so much that their counts usually fit here, and one reading serves all.
        kept, size = list[pl.DataFrame](), 0
        for frame in concatenate_small_frames(
            self._watched(self._paired(columns, True)), _POOLED_BYTES
        ):
            size += frame.height * frame.width
            kept = [*kept, frame] if size <= _REMEMBERED_CELLS else []
            yield frame
        self._remembered = ({*columns}, kept) if kept else self._remembered

    def _watched(self, frames: Frames) -> Frames:
        return _show_progress(frames) if self.shows_progress else frames

    def _paired(self, columns: Sequence[Column], counts_repeats: bool) -> Frames:
        shared = [
            each for each in self.shared or () if {*each} & {*columns} and self.pairing == "id"
        ]
        if len({column.table for column in columns}) > 1:
            columns = list(dict.fromkeys([*columns, *(column for own in shared for column in own)]))

        def side(number: int, ids: Sequence[str], counts_repeats: bool = False) -> JoinInput:
            names = [*(column.name for column in columns if column.table == number), *ids]
            keys = {name: Column(number, name).key for name in names}
            frames = self.tables[number].read(keys, get_row_id_key(number), counts_repeats)
            return JoinInput(self.tables[number].name, frames, [keys[name] for name in ids])

        numbers = {column.table for column in columns}
        if len(numbers) == 1:
            return side(min(numbers), (), counts_repeats).frames
        has_ids = self.pairing != "position alone"
        paired = [side(number, ids if has_ids else ()) for number, ids in enumerate(self.ids)]
        for number in sorted(numbers - set(range(len(paired)))):
            frames = join.join_by_position(paired[0], side(number, ()), can_use_ids=False)
            paired[0] = paired[0]._replace(frames=frames)
        if self.pairing == "id":
            frames = self._by_id(paired, shared)
        else:
            frames = join.join_all_by_position(paired).frames
        if not counts_repeats:
            return frames
        places = [get_row_id_key(number) for number in sorted(numbers)]
        keys = [*(column.key for column in columns), *places]
        return (count_distinct_rows(frame[keys].lazy(), places) for frame in frames)

    def _by_id(self, sides: Sequence[JoinInput], shared: Sequence[Sequence[Column]]) -> Frames:
        ids = [Column(number, name) for number, own in enumerate(self.ids) for name in own]
        dtypes = {dtype for column in ids for dtype in self.dtypes(column)}
        are_integers = len(sides[0].ids) == 1 and all(
            dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128)
            for dtype in dtypes
        )
        if self.shared is None:
            return join.join_by_id(sides, are_integers, self.size, self.scratch)
        sides = [side._replace(may_lack_rows=k < self.sources) for k, side in enumerate(sides)]
        return join.fill_missing_rows(
            join.join_by_id(sides, are_integers, self.size, self.scratch),
            list(map(get_row_id_key, range(self.sources))),
            [[(column.table, column.key) for column in own] for own in shared],
        )


def _prefetch_frames(frames: Frames) -> Frames:
    """The next frame is read while this one is worked on."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, frames, None)
        while (frame := pending.result()) is not None:
            pending = pool.submit(next, frames, None)
            yield frame


def _show_progress(frames: Frames) -> Iterator[pl.DataFrame]:
    from tqdm import tqdm

    options = {"unit_scale": True, "delay": BAR_DELAY_SECONDS, "leave": False, "file": sys.stderr}
    with tqdm(unit=" rows", **options) as bar:
        for frame in frames:
            yield frame
            bar.update(frame[TIMES].sum() if TIMES in frame.columns else frame.height)
