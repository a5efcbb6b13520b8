"""A long table, with a column that names each row's model, as a table for each model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from tallymark.errors import InputError
from tallymark.io import column_names, parsing, spill
from tallymark.io.partition import ROW, Frames, count_distinct_rows
from tallymark.io.table import Table


@dataclass
class _Splitter:
    """Goes over the table once for each set of columns, however many models read them."""

    table: Table
    by: Sequence[str]
    scratch: str
    _spills: dict[frozenset[str], spill.Spill] = field(default_factory=dict)

    def _read_names(self, frame: pl.DataFrame, name: str) -> pl.Series:
        return parsing.as_cells(frame[name]).str.strip_chars().replace("", None)

    def reject_missing_names(self, name: str, distinct: pl.Series) -> None:
        """`distinct` are the values of column `name`, among which `NA` is no model or run."""
        if not self.table.holds_cells(name):
            return
        spelling = parsing.LabelFormat(has_text=parsing.has_word_ids(distinct))
        markers = distinct.filter(parsing.interpret_cells(distinct, spelling)["label"].is_null())
        for frame in self.table.read({name: name}, ROW) if len(markers) else ():
            is_marker = self._read_names(frame, name).is_in(markers.implode())
            self._raise_if_missing(frame, name, is_marker)

    def _raise_if_missing(self, frame: pl.DataFrame, name: str, is_missing: pl.Series) -> None:
        for row in is_missing.arg_true().head(1):
            place = self.table.describe(frame[ROW][row])
            raise InputError(f"{place}, column {name!r}: there is a missing value.")

    def keyed(self, columns: Sequence[str]) -> Frames:
        for frame in self.table.read({name: name for name in (*columns, *self.by)}, ROW):
            texts = [self._read_names(frame, name) for name in self.by]
            for text in texts:
                self._raise_if_missing(frame, text.name, text.is_null())
            key = pl.select(pl.concat_str(texts, separator="\0")).to_series()
            yield frame[[*columns, ROW]].with_columns(key.alias(spill.KEY))

    def read(self, key: str, columns: Sequence[str]) -> Frames:
        found = next((each for own, each in self._spills.items() if own >= {*columns}), None)
        if found is None:
            is_small = self.table.size < spill.SPILL_BYTES
            found = spill.Spill(self.keyed(columns), self.scratch, is_small)
            self._spills[frozenset(columns)] = found
        return (frame[[*columns, ROW]] for frame in found.read(key))


@dataclass(frozen=True, kw_only=True)
class _ModelTable(Table):
    splitter: _Splitter
    key: str
    shares: int

    @property
    def size(self) -> int:
        return self.splitter.table.size // self.shares

    @property
    def whole_name(self) -> str:
        return self.splitter.table.name

    def find(self, wanted: str | int) -> str | None:
        """Positions count the columns of the whole table."""
        found = self.splitter.table.find(wanted)
        return None if found in self.splitter.by else found

    def read(self, keys: Mapping[str, str], place: str, counts_repeats: bool = False) -> Frames:
        for frame in self.splitter.read(self.key, list(keys)):
            frame = frame.rename({**keys, ROW: place})
            yield count_distinct_rows(frame.lazy(), [place]) if counts_repeats else frame


def split(
    table: Table, wanted: Sequence[str | int], scratch: str, check_count: Callable[[int], None]
) -> dict[str, dict[str, Table]]:
    """By model and by run, as they first appear. `wanted` names the columns of those."""
    by = []
    for each in wanted:
        if (name := table.find(each)) is None:
            raise column_names.create_missing_column_error(each, table.columns, table.name)
        by.append(name)
    splitter, keys = _Splitter(table, by, scratch), dict[str, None]()
    for frame in splitter.keyed(()):
        keys |= dict.fromkeys(frame[spill.KEY].unique(maintain_order=True))
        check_count(len(keys))
    if not keys:
        raise InputError(f"{table.name} has no rows.")
    for index, name in enumerate(by):
        splitter.reject_missing_names(name, pl.Series([key.split("\0")[index] for key in keys]))
    columns, found = (
        [name for name in table.columns if name not in by],
        dict[str, dict[str, Table]](),
    )
    for key in keys:
        model, _, run = key.partition("\0")
        found.setdefault(model, {})[run] = _ModelTable(
            f"model {model!r}" + f", run {run}" * bool(run), columns, table.members, table.paths,
            table.notes, splitter=splitter, key=key, shares=len(keys),
        )  # fmt: skip
    return found
