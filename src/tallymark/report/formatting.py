"""Tables as terminal text, Markdown and CSV. Users' text stays text in each."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import repeat, zip_longest
from numbers import Integral, Real
from typing import Any, NamedTuple

_FLOAT_STYLE = ".6g"


class TextTable(NamedTuple):
    title: str
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    footnote: str = ""

    def cut(self, most: int | None) -> TextTable:
        if most is None or len(self.rows) <= most:
            return self
        return self._replace(rows=self.rows[:most], footnote=f"and {len(self.rows) - most:,} more")


class FormattedNumber(NamedTuple):
    """A number that is already written out. It lines up as numbers do."""

    value: str
    range: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.range})" if self.range else self.value


def escape_control_characters(text: str) -> str:
    """Control characters spelled out, so that none can move a cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_value(value: Any) -> str:
    if type(value) is int or value is None:
        return "" if value is None else str(value)
    if isinstance(value, bool | str) or not isinstance(value, Real):
        return escape_control_characters(str(value))
    if isinstance(value, Integral):
        return str(value)
    return "undefined" if math.isnan(value) else format(value, _FLOAT_STYLE)


def format_rounded(value: float, signed: bool = False) -> str:
    if not math.isfinite(value):
        return {math.inf: "∞", -math.inf: "-∞"}.get(value, "undefined")
    if 1e-3 <= abs(value) < 10 or not value:
        style = ".4f"
    else:
        style = ",.0f" if 1e3 <= abs(value) < 1e9 else ".4g"
    return format(value, "+" * signed + style)


def format_with_interval(
    value: float, low: float, high: float, signed: bool = False
) -> FormattedNumber:
    ends = f"{format_rounded(low, signed)} to {format_rounded(high, signed)}"
    return FormattedNumber(
        format_rounded(value, signed), ends if value == value and low == low else ""
    )


def format_p_value(chance: float) -> FormattedNumber:
    return FormattedNumber(
        "" if math.isnan(chance) else f"{chance:.2g}" if chance >= 1e-15 else "< 1e-15"
    )


def detect_numeric_columns(section: TextTable) -> list[bool]:
    columns = zip_longest([None] * len(section.header), *section.rows)
    numbers = (float, int, FormattedNumber, type(None), Real)
    kinds = (set(map(type, cells)) for cells in columns)
    return [k > 0 and all(issubclass(t, numbers) for t in own) for k, own in enumerate(kinds)]


def _compute_display_width(text: str) -> int:
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def _compute_padded_lengths(column: list[str]) -> list[int]:
    """The length at which each text is as wide as the widest."""
    if "".join(column).isascii():
        return [max(map(len, column))] * len(column)
    widest = max(map(_compute_display_width, column))
    return [len(text) + widest - _compute_display_width(text) for text in column]


def _format_column(cells: Sequence[Any]) -> list[str]:
    if set(map(type, cells)) != {float}:
        return list(map(format_value, cells))
    texts = map(format, cells, repeat(_FLOAT_STYLE))
    return ["undefined" if text == "nan" else text for text in texts]


def _format_columns(section: TextTable) -> list[list[str]]:
    """Each with its heading, if there are any."""
    found = zip_longest(section.header, zip_longest(*section.rows))
    blank = [None] * len(section.rows)
    return [
        [format_value(name)] * bool(section.header) + _format_column(cells or blank)
        for name, cells in found
    ]


def render_terminal(sections: Sequence[TextTable]) -> str:
    blocks = []
    for section in sections:
        lines = [escape_control_characters(section.title)]
        if section.rows:
            columns = []
            for to_right, column in zip(
                detect_numeric_columns(section), _format_columns(section), strict=True
            ):
                justify = str.rjust if to_right else str.ljust
                columns.append(
                    list(map(justify, column, _compute_padded_lengths(column), strict=True))
                )
            lines += [("  " + "  ".join(row)).rstrip() for row in zip(*columns, strict=True)]
        if section.footnote:
            lines.append(f"  {section.footnote}")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _escape_markdown(text: str) -> str:
    return re.sub(
        r"([\\`*\[\]<>|~&$#!@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//))", r"\\\1", text
    )


def render_markdown(sections: Sequence[TextTable]) -> str:
    blocks = []
    for section in sections:
        blocks.append(f"**{_escape_markdown(escape_control_characters(section.title))}**")
        if section.rows:
            rows = [
                list(map(_escape_markdown, row))
                for row in zip(*_format_columns(section), strict=True)
            ]
            rule = [
                "---:" if is_numeric else "---" for is_numeric in detect_numeric_columns(section)
            ]
            rows = [rows[0], rule, *rows[1:]] if section.header else [[""] * len(rule), rule, *rows]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        if section.footnote:
            blocks.append(section.footnote)
    return "\n\n".join(blocks)


def as_json(whole: dict[str, Any]) -> str:
    """Indented, but with a line for each group: Python indents several times slower."""
    encode = json.JSONEncoder(allow_nan=False).encode

    def written(key: str, value: Any) -> str:
        if key == "groups":
            # In a string those quotes would be escaped.
            return "[\n  " + encode(value)[1:-1].replace(', {"by": ', ',\n  {"by": ') + "\n]"
        return json.dumps(value, indent=2, allow_nan=False)

    items = ",\n".join(f"{encode(key)}: {written(key, value)}" for key, value in whole.items())
    return "{\n  " + items.replace("\n", "\n  ") + "\n}"


def as_csv(records: list[dict[str, Any]]) -> str:
    """`records` hold plain values. Text that a spreadsheet would run gets an apostrophe."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return json.dumps(value) if isinstance(value, (list, dict)) else value
        value = escape_control_characters(value)
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value

    output, header = io.StringIO(), list(dict.fromkeys(key for record in records for key in record))
    rows: list[list[Any]] = [header, *(list(map(record.get, header)) for record in records)]
    csv.writer(output, lineterminator="\n").writerows([map(cell, row) for row in rows])
    return output.getvalue().rstrip("\n")
