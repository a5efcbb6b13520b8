"""Known layouts with several rows for each truth, of which a mean over all rows is meaningless."""

from collections.abc import Iterator, Sequence
from operator import or_

import polars as pl

from tallymark.errors import InputError
from tallymark.evaluation.planning.columns import ModelColumns, ResolvedColumns
from tallymark.io import column_names, parsing
from tallymark.io.dataset import Dataset
from tallymark.io.table_batch import Column, TableBatch
from tallymark.messages import mark_option

_LEVEL_SIGNATURES = ("quantile_level", "predicted"), ("output_type_id", "output_type", "value")
"""Of scoringutils and the hubverse. The first column has the level."""
_INDEX_SIGNATURES = [
    (metric_name, (index, *roles))
    for metric_name, index in (("crps", "sample_id"), ("crps", "sample"), ("wis", "quantile"))
    for roles in (("observed", "predicted"), ("true_value", "prediction"))
]
"""Of scoringutils 2 and 1, whose first column is a common name."""
_SAMPLED_KEY_COUNT = 1000
_PIVOT_ADVICE = (
    "not a prediction of its own. Pivot the table to a row for each forecast, and pass its "
    f"columns as {mark_option('scores')} to the metric"
)


def reject_stacked_rows(rows: Dataset, roles: ResolvedColumns, is_leaderboard: bool) -> None:
    """Unless the user groups by the column that tells those rows apart."""
    grouped = {column.name for column in (*roles.by, roles.unit) if column}
    for model in {model.table: model for model in roles.models}.values():
        truth = None if roles.has_values or model.truth.table != model.table else model.truth
        for column, problem in _find_stacking_columns(rows, model, truth, is_leaderboard):
            if column.name not in grouped:
                raise InputError(f"In {rows.tables[model.table].name}, {problem}.")


def _find_stacking_columns(
    rows: Dataset, model: ModelColumns, truth: Column | None, is_leaderboard: bool
) -> Iterator[tuple[Column, str]]:
    table = rows.tables[model.table]

    def find_signature(*signature: str) -> list[Column]:
        matches = [table.find(name) for name in signature]
        return [Column(model.table, name) for name in matches if name] if all(matches) else []

    # lm-evaluation-harness
    for column in find_signature("filter", "doc_id")[:1]:
        advice = f"pass {mark_option('by', column.name)}, or " * (not is_leaderboard)
        if _has_several_values(rows, column):
            problem = f"each document has a row for each {column.name!r}"
            yield column, f"{problem}: {advice}keep one filter's rows"
    for signature in _LEVEL_SIGNATURES:
        for column in find_signature(*signature)[:1]:
            if _has_several_values(rows, column):
                yield column, f"a row is one {column.name!r} of a forecast, {_PIVOT_ADVICE} wis"
    for metric_name, signature in _INDEX_SIGNATURES:
        if columns := find_signature(*signature):
            keys = [
                Column(model.table, x) for x in table.columns if not column_names.is_saved_index(x)
            ]
            if _has_stacked_rows(
                rows, columns[0], columns[1], [x for x in keys if x not in columns]
            ):
                problem = f"a row is one {columns[0].name!r} of a forecast"
                yield columns[0], f"{problem}, {_PIVOT_ADVICE} {metric_name}"
    # A leaderboard checks this with its folds.
    for column in find_signature("model")[: not is_leaderboard]:
        ids = [Column(model.table, name) for name in table.columns if column_names.is_id(name)]
        if ids and _has_stacked_rows(rows, column, truth, ids):
            problem = f"each id has a row for each {column.name!r}"
            yield column, f"{problem}: pass {mark_option('by', column.name)}, or make a leaderboard"


def _has_several_values(rows: Dataset, column: Column) -> bool:
    def list_values(batch: TableBatch) -> set[str]:
        labels = parsing.interpret_cells(batch.cells(column).unique(), parsing.LabelFormat())[
            "label"
        ]
        return set(labels.drop_nulls().unique().head(2))

    return len(rows.fold([column], list_values, or_, lambda values: len(values) > 1)) > 1


def _has_stacked_rows(
    rows: Dataset, index: Column, truth: Column | None, keys: Sequence[Column]
) -> bool:
    """Whether rows with equal `keys` share their truth, and repeat the values of `index`.

    Its name alone proves nothing: in a laboratory's table, `sample_id` identifies specimens.
    """

    def merge_groups(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        bounds = pl.min("min_index", "min_truth"), pl.max("max_index", "max_truth")
        return pl.concat(frames).group_by("key").agg(*bounds).bottom_k(_SAMPLED_KEY_COUNT, by="key")

    def summarize_batch(batch: TableBatch) -> pl.DataFrame:
        indices = parsing.normalize_keys(batch.frame[index.key])
        zeros = pl.zeros(len(indices), eager=True)
        truths = parsing.normalize_keys(batch.frame[truth.key]) if truth else zeros
        texts = [parsing.as_cells(batch.frame[column.key]) for column in keys]
        bounds = {"min_index": indices, "min_truth": truths}
        bounds |= {"max_index": indices, "max_truth": truths}
        hashes = pl.DataFrame(texts).hash_rows() if texts else zeros
        return merge_groups([pl.DataFrame({"key": hashes, **bounds})])

    columns = [index, *filter(None, [truth]), *keys]
    groups = rows.fold(columns, summarize_batch, lambda *frames: merge_groups(frames))
    return bool(
        groups["min_truth"].equals(groups["max_truth"])
        and (groups["min_index"] != groups["max_index"]).any()
        and groups["min_index"].n_unique() < max(groups.height, 2)
    )
