"""The columns that describe each row, as numbers, dates or categories, and as a few levels."""

import datetime
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from tallymark.analysis.slices.sampling import sample_values
from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.planning.bin_specs import round_between
from tallymark.evaluation.slice_results import Condition, Range
from tallymark.fork import require_polars_threads
from tallymark.inputs.columns import DictionaryArray
from tallymark.inputs.groups import encode_groups
from tallymark.io import column_names, date_parsing, parsing
from tallymark.io.parsing import LabelFormat, NumberFormat
from tallymark.io.readers.dataframe import to_polars_series
from tallymark.statistics.slice_scan import MOST_EDGES, bin_numbers, encode_hashes

type Values = Array | DictionaryArray

_MOST_CATEGORIES, _GLANCED_ROWS = 250, 8192
_MAX_EXACT_INTEGER = 2**53
_EPOCH = datetime.date(1970, 1, 1)


def extract_columns(features: Any) -> dict[str, Any]:
    if isinstance(features, np.ndarray) and features.ndim == 2:
        return {str(number): column for number, column in enumerate(features.T)}
    known = getattr(features, "column_names", None) if not hasattr(features, "iloc") else None
    known = known or (
        features if isinstance(features, Mapping) else getattr(features, "columns", None)
    )
    if known is None:
        raise InputError("features must be a frame, a dict of columns or a matrix.")
    found = {str(name): features[name] for name in known}
    if len(found) < len(known):
        raise InputError("Two columns of the features have one name.")
    return found


def _is_pandas_text(column: Any) -> bool:
    return hasattr(column, "iloc") and column.dtype.name in ("str", "string", "category")


def _to_series(column: Any) -> pl.Series:
    if hasattr(column, "iloc") and column.dtype.kind == "M":
        return pl.Series(column.dt.tz_localize(None).to_numpy("datetime64[us]"))
    return to_polars_series(column)


class Feature(NamedTuple):
    name: str
    kind: Literal["number", "date", "category"]
    notation: NumberFormat | None = None
    """How its cells are written, if it is from a text file."""
    order: date_parsing.Order | None = None
    in_utc: bool = False

    def read(self, column: Any) -> Values:
        """A number or a day is a float, which is NaN if it is missing."""
        is_text = isinstance(column, pl.Series) and column.dtype == pl.String
        if self.kind == "category" and not (is_text or self.notation):
            return encode_groups(column, self.name)
        values = _to_series(column)
        if self.kind != "number" or not values.dtype.is_numeric():
            require_polars_threads()
        if self.kind == "category":
            codes, examples = encode_hashes((values := parsing.as_cells(values)).hash().to_numpy())
            named = values.gather(examples)
            if not self.notation:
                return DictionaryArray(codes, named.to_list())
            alike = encode_groups(
                parsing.parse_labels(named, LabelFormat(None, True, True, True)), self.name
            )
            return DictionaryArray(alike.codes.take(codes), alike.names)
        if self.kind == "date":
            values = date_parsing.parse_dates(values, self.order, self.in_utc).to_physical()
        elif not values.dtype.is_numeric():
            values = parsing.try_parse_floats(
                parsing.as_cells(values), self.notation or NumberFormat()
            )
        return values.cast(pl.Float64).to_numpy()

    def rows_with(self, wanted: Any, features: Any) -> Array:
        if (column := extract_columns(features).get(self.name)) is None:
            raise InputError(f"The features have no column {self.name!r}.")
        values = self.read(column)
        if isinstance(values, DictionaryArray):
            return np.array([name == wanted for name in values.names])[values.codes]
        if not isinstance(wanted, Range):
            return np.isnan(values) if wanted is None else values == self._number(wanted)
        is_inside = values >= (-math.inf if wanted.low is None else self._number(wanted.low))
        return (
            is_inside if wanted.high is None else is_inside & (values < self._number(wanted.high))
        )

    def _number(self, shown: Any) -> float:
        return float((shown - _EPOCH).days if self.kind == "date" else shown)

    def shown(self, number: float) -> Any:
        if self.kind == "date":
            return _EPOCH + datetime.timedelta(number)
        return int(number) if number % 1 == 0 and abs(number) < 1e15 else number


def infer_feature(name: str, column: Any, notation: NumberFormat | None) -> Feature | None:
    """None for lists and the like."""
    head = column.iloc[:_GLANCED_ROWS] if _is_pandas_text(column) else column
    values = _to_series(head)
    if values.dtype.is_nested():
        return None
    if values.dtype.is_numeric() and _has_large_codes(values):
        return Feature(name, "category")
    if values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime):
        return Feature(name, "number" if values.dtype.is_numeric() else "date")
    if values.dtype not in (pl.String, pl.Object):
        return Feature(name, "category")
    # A few cells rule out most columns, and all of them must bear out the rest.
    written = parsing.as_cells(values.head(_GLANCED_ROWS)).drop_nulls().head(50)
    has_digits = any(map(str.isdigit, "".join(written))) or (notation and _are_missing(written))
    is_number = has_digits and notation and _are_numbers(written, notation)
    is_date = has_digits and not is_number and _are_dates(written, None)
    if is_number or is_date:
        written = parsing.as_cells(_to_series(column))
        if is_number and notation and _are_numbers(written, notation):
            return Feature(name, "category" if _has_large_codes(written) else "number", notation)
        profile = date_parsing.profile_dates(written)
        if len(orders := profile.list_orders()) == 1 and _are_dates(written, orders[0]):
            return Feature(name, "date", notation, orders[0], profile.has_mixed_zones)
    return Feature(name, "category", notation)


def _are_missing(written: pl.Series) -> bool:
    return not parsing.interpret_cells(written.drop_nulls().unique(), LabelFormat())[
        "label"
    ].count()


def _has_large_codes(values: pl.Series) -> bool:
    """Whether it has few distinct integers, of which float64 cannot keep all apart."""
    if values.dtype.is_float():
        return False
    numbers = values.cast(pl.Float64, strict=False)
    is_large = numbers.is_finite() & (numbers.abs() >= _MAX_EXACT_INTEGER)
    return bool(is_large.any()) and numbers.n_unique() < values.n_unique() <= _MOST_CATEGORIES


def _are_numbers(written: pl.Series, notation: NumberFormat) -> bool:
    is_code = written.str.contains(r"(?i)^\s*(0\d|true|false)").any()
    return not is_code and _are_missing(
        written.filter(parsing.try_parse_floats(written, notation).is_null())
    )


def _are_dates(written: pl.Series, order: date_parsing.Order | None) -> bool:
    if not written.str.contains(r"\d\D*\d\D*\d").any():
        return False
    orders = [order] if order else date_parsing.ORDERS
    return any(
        _are_missing(written.filter(date_parsing.parse_dates(written, x).is_null())) for x in orders
    )


class EncodedFeature(NamedTuple):
    """A column as a byte for each row. The last level is the missing value, or rare categories."""

    feature: Feature
    codes: Array
    marks: list[Any]
    """Each category, or the lowest value of each band."""
    is_ordered: bool
    is_exact: bool = True
    """Whether each level is one value."""

    @property
    def size(self) -> int:
        return len(self.marks) + 1

    def condition(self, start: int, stop: int) -> Condition:
        if start == len(self.marks):
            return Condition(self.feature, None)
        if not self.is_ordered or (self.is_exact and stop == start + 1):
            return Condition(self.feature, self.marks[start])
        high = self.marks[stop] if stop < len(self.marks) else None
        return Condition(self.feature, Range(self.marks[start] if start else None, high))


def encode_feature(feature: Feature, values: Values) -> EncodedFeature | str:
    """Or why the column is not searched."""
    if isinstance(values, DictionaryArray):
        counts = np.bincount(values.codes)
        if len(counts) < 2:
            return "constant"
        if (
            len(counts) > 20
            and (counts == 1).sum() > counts[[x is not None for x in values.names]].sum() / 2
        ):
            return "ids or free text"
        kept = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        table = np.full(len(counts), len(kept), np.uint8)
        table[kept] = np.arange(len(kept))
        return EncodedFeature(
            feature, table.take(values.codes), [values.names[k] for k in kept], False
        )
    sample = np.sort(sample_values(values, _GLANCED_ROWS))
    sample = sample[~np.isnan(sample)]
    distinct_values = np.unique(sample)
    if len(distinct_values) <= MOST_EDGES:
        codes = bin_numbers(values, distinct_values[1:])
        lowest = np.array([*distinct_values, np.nan, np.nan])
        if len(unsampled := values[(lowest.take(codes) != values) & ~np.isnan(values)]):
            distinct_values = np.union1d(distinct_values, unsampled)
            codes, sample = bin_numbers(values, distinct_values[1:][:MOST_EDGES]), None
        if len(distinct_values) + bool(np.isnan(values).any()) < 2:
            return "constant"
    is_id = column_names.is_id(feature.name) or column_names.is_saved_index(feature.name)
    if len(distinct_values) <= MOST_EDGES:
        return EncodedFeature(
            feature, codes, list(map(feature.shown, distinct_values.tolist())), not is_id
        )
    if feature.kind == "number" and (is_id or _is_row_counter(values, distinct_values)):
        return "ids or free text"
    # With rare values, the sample's quantiles would all be the common ones.
    edges = _compute_quantile_edges(distinct_values if sample is None else sample)
    marks = list(map(feature.shown, [float(distinct_values[0]), *edges.tolist()]))
    return EncodedFeature(feature, bin_numbers(values, edges), marks, True, False)


def _compute_quantile_edges(sorted_values: Array) -> Array:
    finite = sorted_values[np.isfinite(sorted_values)]
    indices = np.arange(1, MOST_EDGES + 1) * len(finite) // (MOST_EDGES + 1)
    reach = max(len(finite) // (3 * MOST_EDGES), 1)
    edges = np.unique(round_between(finite[indices - reach], finite[indices]))
    return edges[edges > sorted_values[0]]


def _is_row_counter(values: Array, distinct_values: Array) -> bool:
    """Whether they are whole, distinct, and hardly leave a number out."""
    is_dense = np.ptp(values) < 1.05 * len(values) and (distinct_values % 1 == 0).all()
    return bool(is_dense and pl.Series(values).n_unique() == len(values))
