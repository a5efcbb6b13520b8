"""What the cells of a text file mean: labels by one rule, numbers by another."""

import re
from typing import NamedTuple

import polars as pl

from tallymark.host_internals.polars import split_fixed_offset
from tallymark.messages import mark_option

PLACEHOLDERS = (
    "na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "?", ".", "-", "--", "\u2013",
    "\u2014",
)  # fmt: skip
"""In any letter case, missing among numbers, and text among text."""
_MISSING = (
    "", "\\N", "__HIVE_DEFAULT_PARTITION__", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?",
    "#NUM!", "#NULL!", "#SPILL!", "#CALC!",
)  # fmt: skip
_PLAIN_DECIMAL = r"^[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)$"
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DATETIME = r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.0*|(\.\d*[1-9])0*)?(Z|[+-]\d\d:\d\d)?$"
_BOOLEANS = {"true": "1", "false": "0"}


class CellError(Exception):
    """A cell that cannot be read. The caller knows its file and row."""

    def __init__(self, position: int, problem: str) -> None:
        self.position, self.problem = position, problem


class NumberFormat(NamedTuple):
    """How the numbers of a table are written."""

    decimal: str = "."
    is_stated: bool = False
    """Whether the user said so, which leaves the other mark to group thousands."""


class LabelFormat(NamedTuple):
    """How the labels of a column are written, which only all of its cells can tell."""

    decimal: str | None = "."
    has_text: bool = False
    """If so, NA is a label like any other."""
    as_text: bool = False
    """Whether to give numbers as text too, each in one spelling."""
    keeps_zeros: bool = False
    """Whether 3.1 and 3.10 are two labels."""
    is_plain: bool = False
    """Whether every cell is an integer in its one spelling, which spares looking at them."""


def _trim_cells(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().str.strip_chars_start("\ufeff")


def are_plain_integers(cells: pl.Series) -> bool:
    return cells.cast(pl.Int64, strict=False).cast(pl.String).equals(cells)


def interpret_cells(cells: pl.Series, spelling: LabelFormat) -> pl.DataFrame:
    """For each cell its `label`, in one spelling and null if missing, and whether it `is_number`.

    A plain decimal with no leading zero is a number, and true and false are 1 and 0.
    """
    if are_plain_integers(cells):
        return pl.DataFrame({"label": cells, "is_number": cells.is_not_null()})
    text, digits = pl.col("text"), pl.col("digits")
    fraction = r"\.0*$" if spelling.keeps_zeros else r"\.0*$|(\.[0-9]*[1-9])0+$"
    number = digits.str.replace(r"^\+?(-?)\.", "${1}0.").str.replace(r"^\+", "")
    number = number.str.replace(fraction, "${1}").str.replace("^-0$", "0")
    is_missing = text.is_in(_MISSING)
    if not spelling.has_text:
        is_missing |= text.str.to_lowercase().is_in(PLACEHOLDERS)
    dotted = text.str.replace(",", ".", literal=True) if spelling.decimal == "," else text
    is_number = digits.str.contains(_PLAIN_DECIMAL)
    return (
        cells.to_frame("text")
        .lazy()
        .select(_trim_cells(text).str.normalize("NFC"))
        .with_columns(digits=dotted.str.to_lowercase().replace(_BOOLEANS))
        .select(
            label=pl.when(is_number).then(number).when(~is_missing).then(text),
            is_number=is_number.fill_null(False),
        )
        .collect()
    )


def has_word_ids(cells: pl.Series) -> bool:
    """Whether some id has no digit, as country codes do. Only beside those can `NA` be an id."""
    words = cells.filter(cells.str.contains(r"^\D+$")).unique()
    labels, is_number = interpret_cells(words, LabelFormat())
    return bool((labels.is_not_null() & ~is_number).any())


def parse_labels(cells: pl.Series, spelling: LabelFormat) -> pl.Series:
    """Cells as numbers, or as text in one spelling. Missing values are null."""
    if spelling.is_plain and not spelling.as_text:
        return cells.cast(pl.Int64, strict=False)
    distinct = cells.drop_nulls().unique()
    values, is_number = interpret_cells(distinct, spelling)
    if not spelling.as_text:
        values = pl.select(pl.when(is_number).then(values)).to_series()
        has_fractions = values.str.contains(".", literal=True).any()
        values = values.cast(pl.Float64 if has_fractions else pl.Int64, strict=False)
    if not values.has_nulls() and (values.cast(pl.String) == distinct).all():
        return cells.cast(values.dtype)
    return cells.replace_strict(distinct, values, return_dtype=values.dtype)


def detect_decimal_marks(cells: pl.Series) -> set[str]:
    """The marks that some cell uses as nothing but a decimal mark can be."""
    marked = cells.filter(cells.str.contains_any([".", ","])).str.strip_chars()
    marked = marked.filter(marked.str.contains(r"(?i)^[+-]?(\d+[.,]\d*|[.,]\d+)(e[+-]?\d+)?$"))
    proofs = marked.filter(~marked.str.contains(_EITHER_MARK))
    return {mark for mark in ".," if proofs.str.contains(mark, literal=True).any()}


def parse_numbers(cells: pl.Series, notation: NumberFormat) -> pl.Series:
    """Cells as floats, or as integers if all are. Missing values are null or NaN."""
    is_whole = not cells.head(20).drop_nulls().cast(pl.Int64, strict=False).has_nulls()
    for dtype in [pl.Int64] * is_whole + [pl.Float64] * (notation.decimal == "."):
        values = cells.cast(dtype, strict=False)
        if values.null_count() == cells.null_count():
            return values
    values = try_parse_floats(cells, notation)
    unread = (values.is_null() & cells.is_not_null()).arg_true()
    faulty = unread.filter(
        interpret_cells(cells.gather(unread), LabelFormat())["label"].is_not_null()
    )
    if len(faulty):
        cell, (dot, comma) = (
            cells[faulty[0]].strip(),
            (mark_option("decimal", mark) for mark in ".,"),
        )
        doubt = f"could be a decimal or thousands: pass {dot} or {comma}"
        problem = doubt if re.match(_EITHER_MARK, cell) else "is not a number"
        if cell.startswith("["):
            problem += (
                ". Lists need Parquet, JSON or a column for each class; to leave this one out, "
                f"pass {mark_option('pred')}"
            )
        raise CellError(faulty[0], f"{cell!r} {problem}")
    return values


def try_parse_floats(cells: pl.Series, notation: NumberFormat) -> pl.Series:
    """Cells in any usual notation as floats, and null where that fails or is in doubt."""
    (decimal, is_stated), values = notation, cells.cast(pl.Float64, strict=False)
    is_odd = (
        values.is_null()
        if decimal == "."
        else values.is_null() | cells.str.contains(".", literal=True)
    )
    odd = (is_odd & cells.is_not_null()).arg_true()
    if not len(odd):
        return values
    cell = _trim_cells(pl.first()).str.to_lowercase().str.replace("\u2212", "-").replace(_BOOLEANS)
    cell = (
        pl.when(cell.str.contains(r"^[+-]?\d{1,3}([\s'\u2019]\d{3})+([.,]\d*)?$"))
        .then(cell.str.replace_all(r"[\s'\u2019]", ""))
        .otherwise(cell)
    )
    frame = cells.gather(odd).to_frame().select(cell.alias("cell"))
    cell, value = pl.col("cell"), pl.col("cell").str.replace(",", ".", literal=True)
    for mark, other in (".,", ",."):
        group, start = re.escape(other), r"^[+-]?[1-9]\d{0,2}"
        bare = cell.str.replace_all(other, "", literal=True).str.replace(",", ".", literal=True)
        grouped = rf"{start}(({group}\d{{3}})+{re.escape(mark)}\d*|({group}\d{{3}}){{2,}})$"
        value = pl.when(cell.str.contains(grouped)).then(bare).otherwise(value)
        if decimal != other:
            is_either = cell.str.contains(rf"{start}{group}\d{{3}}$")
            value = pl.when(is_either).then(bare if is_stated else None).otherwise(value)
    return values.scatter(odd, frame.select(value.cast(pl.Float64, strict=False)).to_series())


def as_cells(column: pl.Series) -> pl.Series:
    """Values of any type as they would be written."""
    if isinstance(column.dtype, pl.String):
        return column
    if column.dtype.is_float():
        column = column.cast(pl.Float64).fill_nan(None)
    elif column.dtype == pl.Binary:
        texts = [x and x.decode(errors="backslashreplace") for x in column.to_list()]
        return pl.Series(column.name, texts, pl.String, strict=False)
    elif isinstance(column.dtype, pl.Object | pl.Duration | pl.Struct | pl.List | pl.Array):
        return pl.Series(
            column.name, [x if x is None else str(x) for x in column.to_list()], pl.String
        )
    column, time_zone = split_fixed_offset(column)
    return column.cast(pl.String) + time_zone if time_zone else column.cast(pl.String)


def normalize_keys(column: pl.Series) -> pl.Series:
    """Text in which 7, 7.0 and "7" are equal, as are a date and its midnight. 007 stays apart."""
    text = as_cells(column)
    if text.str.contains(r"[\s.:\x{feff}]|^$").any():
        text = text.str.strip_chars().str.strip_chars("\ufeff").replace("", None)
        text = text.str.replace(r"^(-?\d+)\.0*$", "$1")
        if text.str.contains(":", literal=True).any():
            text = text.str.replace(_DATETIME, "$1 $2$3$4")
            text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    return text


def as_number(label: str) -> int | float | str:
    """A label in its one spelling, as a number if it is one."""
    if not re.match(_PLAIN_DECIMAL, label):
        return label
    return float(label) if "." in label else int(label)
