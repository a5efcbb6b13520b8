"""Choosing the smaller state for many classes in many units or groups: counts, or the rows."""

from collections.abc import Sequence

import polars as pl

from tallymark.array_utils import Array
from tallymark.evaluation.planning.columns import ResolvedColumns
from tallymark.evaluation.planning.profile import ColumnProfiler
from tallymark.evaluation.spec import MetricSpec
from tallymark.io.dataset import Dataset
from tallymark.io.table_batch import Column, TableBatch
from tallymark.metrics.classification.averaging import disable_zero_fill
from tallymark.metrics.classification.retained_labels import FromRetainedLabels
from tallymark.statistics.class_counts import ClassCounts
from tallymark.uncertainty import buckets

_MIN_CLASS_COUNT = 32
_MIN_CELL_COUNT = 1 << 20
_MAX_CELLS_PER_ROW = 4


def choose_states(
    measures: list[MetricSpec], survey: ColumnProfiler, roles: ResolvedColumns
) -> list[MetricSpec]:
    """The same measures, of which those with class counts retain their labels if that is less."""
    keys = list(dict.fromkeys(filter(None, [roles.unit, *roles.unbinned_groups])))
    labels = [roles.models[0].truth, *(model.pred for model in roles.models if model.pred)]
    if not (keys and labels[1:] and any(map(_has_class_counts, measures))):
        return measures
    if max(map(survey.rows.width, labels)) > 1 or not _are_counts_sparse(survey, labels, keys):
        return measures
    return [_retain_labels(x, bool(roles.unit)) if _has_class_counts(x) else x for x in measures]


def _has_class_counts(measure: MetricSpec) -> bool:
    statistic = measure.metric.statistics[0]
    has_classes = isinstance(statistic, ClassCounts) and not statistic.pools
    return has_classes and measure.metric.is_scalar and not measure.reading.is_binary


def _are_counts_sparse(
    survey: ColumnProfiler, labels: Sequence[Column], keys: Sequence[Column]
) -> bool:
    """Whether the distinct `keys` times the classes of `labels` far exceed the rows."""
    class_count = max(len(survey.whole(column).distinct) for column in labels)
    if class_count < _MIN_CLASS_COUNT:
        return False
    key_count, row_count = _count_distinct_keys(survey.rows, keys)
    return key_count * class_count > max(_MIN_CELL_COUNT, _MAX_CELLS_PER_ROW * row_count)


def _count_distinct_keys(rows: Dataset, keys: Sequence[Column]) -> tuple[float, int]:
    def sketch_batch(batch: TableBatch) -> tuple[Array, int]:
        hashes = pl.DataFrame([batch.cells(column) for column in keys]).hash_rows()
        return buckets.build_distinct_sketch(hashes.to_numpy()), len(hashes)

    def merge_sketches(first: tuple[Array, int], second: tuple[Array, int]) -> tuple[Array, int]:
        return buckets.build_distinct_sketch(first[0], second[0]), first[1] + second[1]

    sketch, row_count = rows.fold(keys, sketch_batch, merge_sketches)
    return buckets.count_distinct(sketch), row_count


def _retain_labels(measure: MetricSpec, has_units: bool) -> MetricSpec:
    metric = disable_zero_fill(measure.metric) if has_units else measure.metric
    return measure._replace(metric=FromRetainedLabels(measure.name, metric=metric))
