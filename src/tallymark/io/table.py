"""What the user named, as a table of one or more parts."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from tallymark.errors import InputError
from tallymark.io import column_names
from tallymark.io.discovery import find_files
from tallymark.io.file_types import open_file
from tallymark.io.partition import TIMES, Frames, Partition, ReadOptions, wrap_read_errors
from tallymark.io.readers.dataframe import open_frame

PART_ROWS = 1 << 40
"""A row's place is its number in its part, plus this for each part before."""


class TableMember(NamedTuple):
    """A part, and how it stands in its table."""

    part: Partition
    own_names: dict[str, str]
    """For each column of the table that it has, what it calls it."""
    constants: Mapping[str, str]


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    """Those of all its parts."""
    members: dict[int, TableMember]
    paths: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def parts(self) -> list[Partition]:
        return [member.part for member in self.members.values()]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def whole_name(self) -> str:
        """That of what the user named, if this is only some of its rows."""
        return self.name

    @cached_property
    def _finder(self) -> column_names.ColumnFinder:
        return column_names.ColumnFinder(self.columns)

    def find(self, wanted: str | int) -> str | None:
        found = self._finder(wanted)
        if found is not None and str(wanted).isdecimal() and found != str(wanted):
            orders = [list(member.own_names) for member in self.members.values()]
            if any(order[int(wanted) - 1 : int(wanted)] not in ([found], []) for order in orders):
                raise InputError(f"The parts of {self.name} differ in column {wanted}: name it.")
        return found

    def dtypes(self, column: str) -> set[pl.DataType]:
        """Its types in the parts where it has any value."""
        found = set()
        for part, own_names, constants in self.members.values():
            with wrap_read_errors(part.name):
                if column in own_names:
                    found.add(part.dtype(own_names[column]))
                elif column in constants:
                    found.add(pl.String())
        return found - {pl.Null()}

    def holds_cells(self, column: str) -> bool:
        """Whether it is text to interpret. So is a column that is text in only some parts."""
        if any(m.part.is_text or column in m.constants for m in self.members.values()):
            return True
        return len({is_text_type(get_item_type(dtype)) for dtype in self.dtypes(column)}) > 1

    def category_order(self, column: str) -> list[object]:
        members = [member for member in self.members.values() if column in member.own_names]
        orders = (member.part.category_order(member.own_names[column]) for member in members)
        return list(dict.fromkeys(value for order in orders for value in order))

    def read(self, keys: Mapping[str, str], place: str, counts_repeats: bool = False) -> Frames:
        """The columns that `keys` rename, and `place`, from which `describe` tells a row."""
        for number, (part, own_names, constants) in self.members.items():
            own = [column for column in keys if column in own_names]
            added = [column for column in keys if column not in own_names]
            for column in added:
                if column not in constants and not part.may_lack_columns:
                    raise InputError(
                        f"{part.name} has no column {column!r}, which another part of {self.name} "
                        f"has. {column_names.describe_columns(part.columns)}"
                    )
            asked = [own_names[column] for column in own] or part.columns[:1]
            fixed = [
                pl.lit(constants.get(column), pl.String).alias(keys[column]) for column in added
            ]
            renamed = [keys[column] for column in own] or [f"{place} unused"]
            with wrap_read_errors(part.name):
                for frame in part.count(asked) if counts_repeats else part.read(asked):
                    frame.columns = [*renamed, place, TIMES][: frame.width]
                    if fixed or number:
                        frame = frame.with_columns(*fixed, frame[place] + number * PART_ROWS)
                    if frame.height:
                        yield frame

    def describe(self, place: int) -> str:
        return self.describe_all([place])[0]

    def describe_all(self, places: Sequence[int]) -> list[str]:
        told: dict[int, str] = {}
        for number in {place // PART_ROWS for place in places if place >= 0}:
            rows = [place % PART_ROWS for place in places if place // PART_ROWS == number]
            in_part = self.members[number].part.describe_all(rows)
            told |= {number * PART_ROWS + row: text for row, text in in_part.items()}
        return [told.get(place, f"A row that {self.name} lacks") for place in places]

    def only(self, number: int, part: Partition) -> Table:
        """This table with nothing but `part`, which stands for all or a piece of part `number`."""
        return replace(self, members={number: self.members[number]._replace(part=part)}, paths=())


def get_item_type(dtype: Any) -> pl.DataType:
    while isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner
    return dtype  # type: ignore[no-any-return]


def is_text_type(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_path(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(item, str | os.PathLike) for item in source)
    return isinstance(source, str | os.PathLike)


def open_table(source: Any, options: ReadOptions, name: str) -> Table:
    """`name` is for a source that is in memory."""
    if isinstance(source, Table):
        return source
    if not is_path(source):
        with wrap_read_errors(name):
            return create_table(name, [open_frame(source, name, options.scratch)])
    patterns = list(map(os.fspath, source if isinstance(source, list | tuple) else [source]))
    files, notes = find_files(patterns)
    parts = [open_file(file.path, options) for file in files]
    if len({part.is_text for part in parts}) > 1:
        text, typed = (next(p.name for p in parts if p.is_text == kind) for kind in (True, False))
        raise InputError(f"{text} is text and {typed} is not, so they are not parts of one table.")
    name = parts[0].name if len(parts) == 1 else ", ".join(patterns[:3])
    table = create_table(name, parts, [file.constants for file in files])
    notes += [note for part in parts for note in part.notes][:2]
    return replace(table, paths=[file.path for file in files], notes=notes)


def create_table(
    name: str, parts: Sequence[Partition], constants: Sequence[Mapping[str, str]] | None = None
) -> Table:
    """Parts may spell a column's name differently, and have their columns in any order."""
    by_key: dict[str, str] = {}
    known: dict[tuple[str, ...], dict[str, str]] = {}
    for columns in dict.fromkeys(tuple(part.columns) for part in parts):
        keys = [column.casefold().replace(" ", "_") for column in columns]
        counts = Counter(keys)
        keys = [key if counts[key] == 1 else c for key, c in zip(keys, columns, strict=True)]
        known[columns] = {by_key.setdefault(k, c): c for k, c in zip(keys, columns, strict=True)}
    constants = constants or [{}] * len(parts)
    members = [
        TableMember(p, known[tuple(p.columns)], c) for p, c in zip(parts, constants, strict=True)
    ]
    every = dict.fromkeys([*by_key.values(), *(key for each in constants for key in each)])
    return Table(name, list(every), dict(enumerate(members)))
