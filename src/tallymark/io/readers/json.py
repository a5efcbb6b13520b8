"""JSON Lines and JSON documents. Values are read as cells, so a field may change its type."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from tallymark.errors import InputError
from tallymark.io import column_names
from tallymark.io.partition import BATCH_ROWS, Frames, Partition, add_row_numbers
from tallymark.io.text_file import TextFile, iter_line_blocks

type Row = dict[str, Any]

_DTYPES = (pl.String(), pl.List(pl.Float64), pl.List(pl.String))
"""A field has the last of these that any of its values needs."""
_LOG_LIKELIHOOD = re.compile(r"-?(\d+\.?\d*(e[+-]?\d+)?|inf)")
_MOST_NESTED_FIELDS = 1000
_MOST_FIELDS_OF_A_LONE_ROW = 64


class _Field(NamedTuple):
    path: tuple[str, ...]
    kind: int
    is_flat: bool
    """Whether each value lies in the row itself, as it is to be read."""


class JsonPartition(Partition):
    is_text = may_lack_columns = True

    def __init__(self, name: str, file: TextFile, head: str, size: int, wanted: Sequence[str]):
        self.name, self.size, self._file = name, size, file
        self._document: list[Row] | None = None
        first, _, rest = head.strip().partition("\n")
        is_named_so = name.lower().endswith((".jsonl", ".ndjson"))
        if not (first[:1] == "{" and first.rstrip()[-1] == "}" and (rest or is_named_so)):
            with file.open() as text:
                hook = _reject_duplicate_keys if first[:1] == "{" else None
                document = json.loads(text.read().removeprefix("\ufeff"), object_pairs_hook=hook)
            self._document, self.is_keyed = _extract_rows(document, wanted)
        # Any row may bring a field that the rows before it lack, so all are looked at.
        self._fields: dict[str, _Field] = {}
        for block in self._blocks():
            if not (isinstance(block, str) and self._has_only_known_fields(block)):
                self._note_fields(self._rows(block), (), True)
        self.columns = list(self._fields)
        if not self.columns:
            raise InputError(f"{name} is empty.")

    def dtype(self, column: str) -> pl.DataType:
        return _DTYPES[self._fields[column].kind]

    def read(self, columns: Sequence[str]) -> Frames:
        def frame_of(block: str | list[Row]) -> pl.DataFrame:
            if isinstance(block, str) and (frame := self._by_polars(block, columns)) is not None:
                return frame
            rows = self._rows(block)
            return pl.DataFrame([self._series(rows, name) for name in columns])

        return add_row_numbers(map(frame_of, self._blocks()))

    def _blocks(self) -> Iterator[str | list[Row]]:
        if (rows := self._document) is not None:
            yield from (rows[k : k + BATCH_ROWS] for k in range(0, len(rows), BATCH_ROWS))
            return
        with self._file.open() as text:
            yield from (block.removeprefix("\ufeff") for block in iter_line_blocks(text))

    def _rows(self, block: str | list[Row]) -> list[Row]:
        if not isinstance(block, str):
            return block
        lines = list(filter(str.strip, block.split("\n")))
        try:
            rows: list[Row] = json.loads(f"[{','.join(lines)}]")
        except json.JSONDecodeError:
            rows = []
        if len(rows) == len(lines) and set(map(type, rows)) <= {dict}:
            return rows
        with self._file.open() as text:
            number = next(k for k, line in enumerate(text, 1) if not _is_object(line))
        raise InputError(f"{self.name}, line {number}, is not valid JSON of one whole object.")

    def _by_polars(self, block: str, columns: Sequence[str]) -> pl.DataFrame | None:
        if not all(self._fields[name].is_flat for name in columns):
            return None
        try:
            return pl.read_ndjson(block.encode(), schema={c: self.dtype(c) for c in columns})
        except pl.exceptions.PolarsError:
            return None  # It takes no NaN, for one.

    def _has_only_known_fields(self, block: str) -> bool:
        """Proved without Python's parser, if the known fields account for every colon."""
        colons = block.count(":")
        is_likely = colons and colons == block.count("\n") * len(self._fields)
        frame = self._by_polars(block, list(self._fields)) if is_likely else None
        return frame is not None and colons == sum(
            (cells.list.len() > 1 if cells.dtype.is_nested() else ~cells.str.starts_with("[")).sum()
            for cells in frame
        )

    def _note_fields(self, rows: list[Row], parent: tuple[str, ...], is_flat: bool) -> None:
        by_key = defaultdict(list)
        for row in rows:
            for key, value in row.items():
                by_key[key].append(value)
        if parent and len(by_key) > _MOST_NESTED_FIELDS:
            return
        for key, given in by_key.items():
            values = list(map(_unwrap_value, given)) if list in set(map(type, given)) else given
            kinds, path = set(map(type, values)), (*parent, key)
            if dict in kinds:
                self._note_fields([value for value in values if type(value) is dict], path, False)
            items = chain.from_iterable(v for v in values if type(v) is list)
            kind = 1 + (str in set(map(type, items))) if list in kinds else 0
            is_own_flat = is_flat and dict not in kinds and values == given
            known = self._fields.get(name := ".".join(path), _Field(path, 0, True))
            self._fields[name] = _Field(path, max(known.kind, kind), known.is_flat and is_own_flat)

    def _series(self, rows: list[Row], name: str) -> pl.Series:
        values: list[Any] = rows
        for key in self._fields[name].path:
            values = [value.get(key) if type(value) is dict else None for value in values]
            values = list(map(_unwrap_value, values)) if list in set(map(type, values)) else values
        is_list = self._fields[name].kind > 0
        if is_list:
            values = [v if v is None or type(v) is list else [v] for v in values]
        kinds = set(map(type, chain.from_iterable(filter(None, values)) if is_list else values))
        if kinds & {dict, list}:
            inner = [column for column in self.columns if column.startswith(f"{name}.")]
            advice = f" Name one of its fields, such as {inner[0]!r}." if inner else ""
            raise InputError(f"In {self.name}, {name!r} holds nested lists or objects.{advice}")
        if float in kinds and not is_list:
            values = [_format_number(value) if type(value) is float else value for value in values]
        return pl.Series(name, values, self.dtype(name), strict=False)


def _unwrap_value(value: Any) -> Any:
    while type(value) is list and len(value) < 2:
        value = value[0] if value else None
    if type(value) is list and type(value[0]) is list:
        choices = list(map(_unwrap_value, value))
        if all(map(_is_scored_choice, choices)):
            return [float(likelihood) for likelihood, _ in choices]
    return value


def _is_scored_choice(item: Any) -> bool:
    """A log-likelihood and whether it is the greedy answer, as language-model harnesses log."""
    is_pair = type(item) is list and len(item) == 2 and str(item[1]) in ("True", "False")
    return is_pair and _LOG_LIKELIHOOD.fullmatch(str(item[0])) is not None


def _format_number(number: float) -> str | None:
    text = repr(number)
    return None if number != number else f"{Decimal(text):f}" if "e" in text else text


def _is_object(line: str) -> bool:
    try:
        return type(json.loads(line.strip().removeprefix("\ufeff") or "{}")) is dict
    except json.JSONDecodeError:
        return False


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Row:
    found: Row = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"A JSON object has the key {key!r} twice.")
        found[key] = value
    return found


def _extract_rows(document: Any, wanted: Sequence[str]) -> tuple[list[Row], bool]:
    """A document's rows, and whether they are keyed by id."""
    if not isinstance(document, dict):
        return [row if type(row) is dict else {"values": row} for row in document], False
    if {"columns", "data"} <= document.keys() and isinstance(document["columns"], list):
        header = list(map(str, document["columns"]))  # pandas' orient="split".
        return [dict(zip(header, row, strict=True)) for row in document["data"]], False
    asked, values = {column_names.normalize_name(name) for name in wanted}, list(document.values())
    tables = [v for v in values if type(v) is list and v and type(v[0]) is dict]
    if len(tables) == 1:
        return tables[0], False
    is_named = any(column_names.is_known(key, asked) for key in document)
    is_lone_row = is_named and len(document) <= _MOST_FIELDS_OF_A_LONE_ROW
    kinds = set(map(type, values))
    if any("." in name and name.partition(".")[0] in document for name in wanted):
        return [document], False
    if kinds == {list} and (is_named or len(values[0]) > len(values)):
        if len(lengths := set(map(len, values))) > 1:
            raise ValueError(f"its columns have the lengths {sorted(lengths)}")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)], False
    has_named_fields = kinds == {dict} and any(
        column_names.is_known(key, asked) for key in values[0]
    )
    if kinds == {dict} and not has_named_fields and (is_named or len(values[0]) > len(values)):
        index = dict.fromkeys(chain.from_iterable(values))  # pandas' default.
        rows = [{name: column.get(key) for name, column in document.items()} for key in index]
        return [row | {"column 1": key} for row, key in zip(rows, index, strict=True)], False
    if is_lone_row and not has_named_fields:
        return [document], False
    return [{"id": k} | (v if type(v) is dict else {"value": v}) for k, v in document.items()], True
