"""Passes over a table that find whether it is of a plainer kind. Each stops once it is not."""

from collections.abc import Sequence
from dataclasses import replace
from operator import add, or_

import numpy as np
import polars as pl

from tallymark.array_utils import Array
from tallymark.evaluation.bindings import BatchConverter, LabelColumn, NumberColumns
from tallymark.evaluation.simplify import has_other_values, needs_weights
from tallymark.inputs.groups import encode_groups
from tallymark.io.dataset import Dataset
from tallymark.io.parsing import NumberFormat, as_cells
from tallymark.io.table_batch import Column, TableBatch
from tallymark.uncertainty.buckets import UNITS, compute_identity

_MAX_SHORT_TABLE_BYTES = 8 << 20
"""A larger table is taken to have over `UNITS` rows."""
_MOST_SINGLE_CLUSTERS = 1 << 23
"""Telling whether any cluster repeats takes 8 bytes a row."""


def simplify_converter(feeder: BatchConverter, rows: Dataset) -> BatchConverter:
    """Without equal weights or clusters of one row, and with the identities if they are few."""
    if not feeder.spec.uncertainty:
        return feeder
    if feeder.weight and not needs_weights(
        *_compute_weight_range(rows, feeder.weight, feeder.notation), feeder.spec
    ):
        feeder = replace(feeder, weight=None)
    if isinstance(feeder.cluster, LabelColumn) and _are_distinct(rows, feeder.cluster):
        feeder = replace(feeder, cluster=None)
    if feeder.spec.has_units or feeder.spec.has_folds:
        return feeder
    return replace(feeder, spec=replace(feeder.spec, identities=_list_identities(feeder, rows)))


def _list_identities(feeder: BatchConverter, rows: Dataset) -> tuple[int, ...] | None:
    cluster, column = feeder.cluster, feeder.feeds[0][0].pred.columns[0]
    if not cluster and rows.tables[column.table].size > _MAX_SHORT_TABLE_BYTES:
        return None

    def read_identities(batch: TableBatch) -> set[int]:
        if not cluster:
            return set(batch.places(column.table)[: UNITS + 1].tolist())
        codes, names = encode_groups(feeder.read(batch, cluster), "a cluster")
        used = np.flatnonzero(np.bincount(codes))[: UNITS + 2]
        return {compute_identity(names[k]) for k in used if names[k] is not None}

    columns = list(cluster.columns) if cluster else [column]
    identities = rows.fold(columns, read_identities, or_, lambda found: len(found) > UNITS)
    if len(identities) <= UNITS and rows.shared is not None:  # Other models may have more rows.
        identities = rows.fold(feeder.columns, read_identities, or_)
    return tuple(sorted(identities)) if 0 < len(identities) <= UNITS else None


def _read_floats(batch: TableBatch, what: NumberColumns, notation: NumberFormat) -> Array:
    found = batch.numbers(what.columns, what.width, notation)
    return found.cast(pl.Float64).to_numpy() if isinstance(found, pl.Series) else found


def _compute_weight_range(
    rows: Dataset, weight: NumberColumns, notation: NumberFormat
) -> tuple[float, float]:
    def ends(batch: TableBatch) -> set[float]:
        weights = _read_floats(batch, weight, notation) if weight.width == 1 else np.arange(2)
        return {float(weights.min()), float(weights.max())}

    found = rows.fold(weight.columns, ends, or_, until=lambda found: len(found) > 1)
    return float(np.min([*found])), float(np.max([*found]))


def _are_distinct(rows: Dataset, cluster: LabelColumn) -> bool:
    def hashes(batch: TableBatch) -> list[pl.Series | None]:
        labels = batch.labels(*cluster)
        if not (labels.dtype.is_numeric() or labels.dtype in (pl.String, pl.Categorical, pl.Enum)):
            return [None]
        labels = as_cells(labels)
        return [labels.hash() if not labels.null_count() and labels.is_unique().all() else None]

    def is_settled(found: list[pl.Series | None]) -> bool:
        return sum(np.inf if x is None else len(x) for x in found) > _MOST_SINGLE_CLUSTERS

    found = rows.fold(cluster.columns, hashes, add, is_settled)
    return not is_settled(found) and bool(
        pl.concat(x for x in found if x is not None).is_unique().all()
    )


def are_zero_or_one(rows: Dataset, columns: Sequence[Column]) -> bool:
    notation = rows.notation(columns)

    def has_others(column: Column) -> bool:
        def in_batch(batch: TableBatch) -> bool:
            return has_other_values(_read_floats(batch, NumberColumns((column,)), notation))

        return rows.width(column) > 1 or rows.fold([column], in_batch, or_, until=bool)

    return not any(map(has_others, columns))
