"""Columns that a metric of scores or forecasts would misread, even if the user named them."""

import re
from collections.abc import Sequence
from itertools import pairwise
from operator import add

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.bindings import ColumnBinding, NumberColumns
from tallymark.evaluation.planning.score_columns import ScoreFinder
from tallymark.evaluation.planning.suggestions import create_choice_error
from tallymark.io import column_names
from tallymark.io.dataset import Dataset
from tallymark.io.parsing import NumberFormat
from tallymark.io.table_batch import Column, TableBatch
from tallymark.messages import mark_option
from tallymark.metrics.base import Metric
from tallymark.metrics.forecasting.probabilistic import Crps, WeightedIntervalScore
from tallymark.metrics.retrieval.ranked_lists import Retrieval

_RANK_WORDS = frozenset(["rank", "ranks", "ranking", "position", "positions"])
_ID_WORDS = frozenset(["id", "ids", "docid", "docids", "indices", "items", "documents", "docs"])
_SCORE_WORDS = frozenset(
    [
        "score",
        "scores",
        "logit",
        "logits",
        "votes",
        "counts",
        "pct",
        "percentile",
        "neg",
        "negated",
        "inverse",
        "reciprocal",
    ]
)
_MAX_USUAL_GRADE = 5
_QUANTILE_NAME = re.compile(r"(?i)(?:.*[ _-])?(?:q|p|quantile)?(\d*\.\d+|\d+)%?")
# Real forecasts cross in up to half of their rows.
_MAX_CROSSED_FRACTION = 0.9


def check_scores(
    rows: Dataset, finder: ScoreFinder, truth: Column, columns: Sequence[Column]
) -> None:
    """For a metric in which a higher score ranks first."""
    _reject_rank_as_score(columns)
    if rows.width(truth) == 1:
        scores = NumberColumns(tuple(columns), rows.width(columns[0]))
        _reject_ranked_classes(rows, scores)
        if not scores.is_matrix:
            finder.reject_confidence_as_score(columns[0])


def check_value_feed(
    rows: Dataset, finder: ScoreFinder, metric: Metric, feed: ColumnBinding
) -> ColumnBinding:
    """The feed of a metric that reads numbers, with any quantiles in the order of their levels."""
    truth, pred = feed.truth, feed.pred
    assert isinstance(truth, NumberColumns)
    assert isinstance(pred, NumberColumns)
    if isinstance(metric, WeightedIntervalScore):
        return feed._replace(pred=_match_quantiles(rows, pred, metric.quantiles))
    if isinstance(metric, Crps) and not pred.is_matrix:
        raise create_choice_error(
            f"Column {pred.columns[0].name!r} has one value in each row, which is no ensemble. "
            f"Pass the members' columns as {mark_option('scores')}. The CRPS of a point forecast "
            "is its mae.",
            pred.columns[0].table,
        )
    if isinstance(metric, Retrieval):
        finder.reject_competing_scores()
        if truth.is_matrix:
            _reject_id_lists(rows, truth, pred)
        check_scores(rows, finder, truth.columns[0], pred.columns)
    return feed


def _has_word(column: Column, words: frozenset[str]) -> bool:
    name_words = column_names.split_words(column.name)
    return not words.isdisjoint(name_words) and _SCORE_WORDS.isdisjoint(name_words)


def _reject_rank_as_score(columns: Sequence[Column]) -> None:
    if len(columns) == 1 and _has_word(columns[0], _RANK_WORDS):
        raise create_choice_error(
            f"Column {columns[0].name!r} is named like a rank, in which 1 is best, but the highest "
            "score ranks first. Negate it, in a column called 'score'.",
            columns[0].table,
        )


def _read_matrix(batch: TableBatch, numbers: NumberColumns, notation: NumberFormat) -> Array:
    return np.asarray(batch.numbers(numbers.columns, numbers.width, notation), float)


def _are_distinct_integers(lists: Array) -> bool:
    """In each row, apart from negative numbers, which pad."""
    lists = np.sort(lists)
    return not ((lists % 1 > 0).any() or ((np.diff(lists) == 0) & (lists[:, 1:] >= 0)).any())


def _reject_ranked_classes(rows: Dataset, scores: NumberColumns) -> None:
    """Raise if each list names classes or items from the best, and holds no score for each."""
    column = scores.columns[0]
    has_score_name = not _SCORE_WORDS.isdisjoint(column_names.split_words(column.name))
    if scores.width < 2 or has_score_name or rows.tables[column.table].parts[0].is_array:
        return
    notation = rows.notation([column])

    def summarize_batch(batch: TableBatch) -> tuple[bool, bool]:
        """Whether they are ids, and whether one is above the 1 of a one-hot pair."""
        lists = _read_matrix(batch, scores, notation)
        return _are_distinct_integers(lists) and not (lists < -1).any(), bool((lists > 1).any())

    if all(rows.fold([column], summarize_batch, _merge_summaries, lambda x: not x[0])):
        raise InputError(
            f"The lists in {column.name!r} hold ids of items or classes, not a score for each. "
            f"Pass the first of each list as {mark_option('pred')}, in a column of its own. If "
            "they are scores, rename the column 'scores'."
        )


def _merge_summaries(first: tuple[bool, bool], second: tuple[bool, bool]) -> tuple[bool, bool]:
    return first[0] and second[0], first[1] or second[1]


def _reject_id_lists(rows: Dataset, truth: NumberColumns, scores: NumberColumns) -> None:
    """Raise if the lists hold the ids of items, and not a relevance and a score for each."""
    if scores.width < 2:
        return
    truth_column, score_column = columns = [*truth.columns, *scores.columns]
    is_named_so = any(_has_word(column, _ID_WORDS) for column in columns)
    notation = rows.notation(columns)

    def summarize_batch(batch: TableBatch) -> tuple[bool, bool]:
        """Whether each list has distinct integers, and whether a truth is too high for a grade."""
        truths, predictions = (_read_matrix(batch, x, notation) for x in (truth, scores))
        are_ids = _are_distinct_integers(predictions) and (
            is_named_so or _are_distinct_integers(truths)
        )
        return are_ids, bool((truths > max(_MAX_USUAL_GRADE, truth.width)).any())

    are_ids, has_high_truth = rows.fold(
        columns, summarize_batch, _merge_summaries, lambda x: not x[0]
    )
    if are_ids and (is_named_so or has_high_truth):
        raise InputError(
            f"Columns {truth_column.name!r} and {score_column.name!r} hold ids of items. A ranking "
            "metric needs each item's relevance and score: write a row for each query and item, "
            f"and name the query as {mark_option('unit')}."
        )


def _parse_levels(columns: Sequence[Column]) -> list[float]:
    """The quantile levels that names such as `q10` or `p0.9` give, or none."""
    matches = [_QUANTILE_NAME.fullmatch(column.name) for column in columns]
    numbers = [float(match[1]) for match in matches if match]
    if len(numbers) < len(columns):
        return []
    scale = next((scale for scale in (1, 100) if max(numbers) < scale), 1000)
    return [round(number / scale, 9) for number in numbers]


def _match_quantiles(
    rows: Dataset, forecasts: NumberColumns, levels: Sequence[float]
) -> NumberColumns:
    """The columns in the order of `levels`, by name if their names give those."""
    columns = forecasts.columns
    if len(levels) < 2 or len(columns) * forecasts.width != len(levels):
        return forecasts
    named_levels = _parse_levels(columns) if len(columns) > 1 else []
    if set(named_levels) == set(levels):
        return NumberColumns(tuple(columns[named_levels.index(level)] for level in levels))
    listed = column_names.format_names([column.name for column in columns])
    if not set(named_levels).isdisjoint(levels):
        raise InputError(
            f"{listed} are named for the levels {named_levels}, but {mark_option('quantiles')} is "
            f"{list(levels)}. Make them agree."
        )
    notation, order = rows.notation(columns), np.argsort(levels)

    def count_steps(batch: TableBatch) -> Array:
        steps = np.diff(_read_matrix(batch, forecasts, notation)[:, order])
        return np.stack([(steps < 0).sum(axis=0), (steps > 0).sum(axis=0)], axis=1)

    counts = rows.fold(columns, count_steps, add)
    for (low, high), (fall_count, rise_count) in zip(pairwise(sorted(levels)), counts, strict=True):
        if fall_count > _MAX_CROSSED_FRACTION * (fall_count + rise_count):
            raise InputError(
                f"In {listed}, quantile {high:g} is below quantile {low:g} in {fall_count:,} rows "
                f"and above it in {rise_count:,}. List {mark_option('quantiles')} in the order of "
                "the values."
            )
    return forecasts
