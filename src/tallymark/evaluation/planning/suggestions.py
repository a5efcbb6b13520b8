"""Help for an error about the choice of columns: options that their names justify, or a table."""

from collections.abc import Mapping, Sequence

import polars as pl

from tallymark.errors import InputError
from tallymark.io import column_names, date_parsing, parsing
from tallymark.io.dataset import Dataset
from tallymark.io.table_batch import Column, TableBatch

_TRUTH_WORDS = frozenset(["true", "truth", "actual", "observed", "gold", "gt"])
_PREDICTION_WORDS = frozenset(["pred", "predicted", "hat"])
# Beside an unmarked name, as in `temperature` and `temperature_forecast`, these are often features.
_WEAK_PREDICTION_WORDS = frozenset(["prediction", "forecast", "estimated", "fitted"])
_METADATA_WORDS = frozenset(["id", "date", "time", "score", "rank", "prob", "probability"])
_FIRST_COLUMN_COUNT, _LAST_COLUMN_COUNT, _MAX_KNOWN_COLUMN_COUNT = 14, 8, 8
_SAMPLE_ROW_COUNT, _MAX_SAMPLE_LENGTH = 200, 40


class ColumnChoiceError(InputError):
    """The user must say which columns of table `table_index` to read."""

    table_index = 0


def create_choice_error(
    message: str, table_index: int, suggested_options: Mapping[str, str | None] | None = None
) -> ColumnChoiceError:
    error = ColumnChoiceError(message)
    error.table_index, error.suggested_options = table_index, suggested_options or {}
    return error


def list_named_pairs(
    truth_names: Sequence[str], prediction_names: Sequence[str]
) -> list[tuple[str, str]]:
    """Truths and predictions whose names differ only by a role, as in `price` and `price_pred`."""
    by_stem: dict[tuple[str, ...], list[tuple[str, bool]]] = {}
    for name in truth_names:
        words = column_names.split_words(name)
        stem = tuple(word for word in words if word not in _TRUTH_WORDS)
        by_stem.setdefault(stem, []).append((name, len(stem) < len(words)))
    pairs = []
    for name in prediction_names:
        words = column_names.split_words(name)
        stem = tuple(x for x in words if x not in _PREDICTION_WORDS | _WEAK_PREDICTION_WORDS)
        if 0 < len(stem) < len(words) and _METADATA_WORDS.isdisjoint(stem):
            is_strong = not _PREDICTION_WORDS.isdisjoint(words)
            pairs += [(x, name) for x, is_marked in by_stem.get(stem, ()) if is_marked or is_strong]
    return pairs


def format_column_table(rows: Dataset, table_index: int) -> list[str]:
    """A line for each column. A wide table shows both ends, and the usual names between them."""
    all_names = rows.tables[table_index].columns
    indices = range(len(all_names))
    known = [index for index in indices if column_names.is_known(all_names[index], ())]
    shown = {*indices[:_FIRST_COLUMN_COUNT], *indices[-_LAST_COLUMN_COUNT:]}
    shown.update(known[:_MAX_KNOWN_COLUMN_COUNT])
    summaries, read_errors = {}, []
    for index in sorted(shown):
        try:
            summaries[index] = _summarize_column(rows, Column(table_index, all_names[index]))
        except InputError as error:
            summaries[index] = "unreadable", ""
            read_errors.append(error)
    if len(read_errors) == len(shown):  # Naming a column would only lead to this.
        raise read_errors[0] from None
    records = [("#", "column", "type", "example")]
    records += [(str(k + 1), repr(all_names[k]), *summary) for k, summary in summaries.items()]
    widths = [max(map(len, fields)) for fields in zip(*records, strict=True)]
    lines = [
        "  " + "  ".join(map(str.ljust, record, widths, strict=True)).rstrip() for record in records
    ]
    hidden_count = len(all_names) - len(shown)
    return [*lines, f"  and {hidden_count:,} more columns"] if hidden_count else lines


def _summarize_column(rows: Dataset, column: Column) -> tuple[str, str]:
    """Its type and one value, from the first rows."""

    def read_head(batch: TableBatch) -> pl.Series:
        return batch.frame[column.key].head(_SAMPLE_ROW_COUNT).drop_nulls()

    values = rows.fold([column], read_head, lambda first, _: first, until=lambda _: True)
    texts = parsing.as_cells(values)
    texts = texts.filter(
        parsing.interpret_cells(texts, parsing.LabelFormat())["label"].is_not_null()
    )
    if texts.is_empty():
        return "missing", ""
    numbers = parsing.try_parse_floats(
        texts, parsing.NumberFormat(rows.decimal or ",", is_stated=True)
    )
    if values.dtype.is_nested():
        type_name = "object" if values.dtype == pl.Struct else "list"
    elif texts.str.strip_chars().str.to_lowercase().is_in(["true", "false"]).all():
        type_name = "boolean"
    elif not numbers.has_nulls():
        type_name = "integer" if texts.str.contains(r"^\s*[+-]?\d+\s*$").all() else "number"
    else:
        type_name = "text" if date_parsing.parse_dates(texts, None).has_nulls() else "date"
    sample = texts[0][:_MAX_SAMPLE_LENGTH] + "..." * (len(texts[0]) > _MAX_SAMPLE_LENGTH)
    return type_name, repr(sample) if type_name == "text" or not sample.isprintable() else sample
