"""Reading the classes from the names of score columns, such as `prob_class_cat` or `P(dog)`."""

import re
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import polars as pl

from tallymark.io import column_names, parsing

_WORD = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)


class ColumnClasses(NamedTuple):
    labels: tuple[str, ...]
    is_plain: bool
    """Whether the names are the labels themselves, or follow a prefix such as `prob_`."""


class ClassNameParser:
    def __init__(self, labels: Set[str], are_raw: bool) -> None:
        """`are_raw` says that the labels are text as it stands, and not cells in one spelling."""
        self.labels, self._are_raw = labels, are_raw

    @cached_property
    def _alike(self) -> dict[str, str]:
        return {column_names.normalize_name(label): label for label in sorted(self.labels)}

    @cached_property
    def _are_numbers(self) -> bool:
        labels = pl.Series(list(self.labels), dtype=pl.String)
        return not (self._are_raw or labels.cast(pl.Float64, strict=False).has_nulls())

    def classes(self, columns: Sequence[str]) -> ColumnClasses | None:
        """Of all the ways to cut what the names share, the one that leaves the most labels."""
        plain = [list(columns), list(map(column_names.strip_score_prefix, columns))]
        best, most = None, 0
        for position, cut in enumerate([*plain, *_strip_common_affixes(columns)]):
            found = self._as_labels(cut)
            counts_from_one = len(cut) > 1 and set(found) == {str(k + 1) for k in range(len(cut))}
            if counts_from_one and "0" in self.labels and str(len(cut)) not in self.labels:
                return ColumnClasses(tuple(str(int(label) - 1) for label in found), False)
            if len(set(found)) == len(cut) and (count := len(self.labels & set(found))) > most:
                best, most = ColumnClasses(tuple(found), position < len(plain)), count
            if most == len(cut):
                break
        return best

    def _as_labels(self, cut: list[str]) -> list[str]:
        meant, is_number = parsing.interpret_cells(
            pl.Series(cut), parsing.LabelFormat(has_text=True)
        )
        if self._are_numbers:
            return meant.to_list() if is_number.all() else []
        spelled = cut if self._are_raw else meant.fill_null("").to_list()
        return [
            x if x in self.labels else self._alike.get(column_names.normalize_name(x), x)
            for x in spelled
        ]

    def families(self, columns: Sequence[str]) -> Iterator[list[str]]:
        """Each set of columns whose names are every label, with the same text around it."""
        least = min(self.labels, default="").casefold()
        for name in columns if len(self.labels) > 1 else ():
            first = "false" if least == "0" and "false" in name.casefold() else least
            at, edges = name.casefold().rfind(first), _list_word_boundaries(name)
            if at in edges and at + len(first) in edges:
                before, after = name[:at], name[at + len(first) :]
                family = [c for c in columns if c.startswith(before) and c.endswith(after)]
                if not (before or after):
                    family = [c for c in columns if column_names.normalize_name(c) in self._alike]
                if (found := self.classes(family)) and self.labels <= set(found.labels):
                    yield family


def _list_word_boundaries(name: str) -> list[int]:
    """Where a word, a number or a sign starts or ends."""
    return [0, *(word.end() for word in _WORD.finditer(name))]


def _strip_common_affixes(columns: Sequence[str]) -> Iterator[list[str]]:
    """The names without each run of words that they all start with, and all end with."""
    if len(columns) < 2:
        return
    words = [_WORD.findall(name) for name in columns]
    starts, ends = (
        len(list(takewhile(lambda same: len(set(same)) == 1, zip(*lists, strict=False))))
        for lists in (words, map(reversed, words))
    )
    for start in range(starts + 1):
        for end in range(ends + 1):
            yield ["".join(own[start : len(own) - end]) for own in words]
