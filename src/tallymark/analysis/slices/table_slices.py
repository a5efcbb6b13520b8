"""Slices of a long table: a sample is searched, and a second pass measures the findings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tallymark.analysis.slices.effects import require_searchable
from tallymark.analysis.slices.finder import FeatureColumn, SliceFinder, sample_size
from tallymark.analysis.slices.slice_metrics import accumulate_slices
from tallymark.evaluation.accumulator import Accumulator
from tallymark.evaluation.bindings import BatchConverter
from tallymark.evaluation.planning.columns import Name, ResolvedColumns
from tallymark.evaluation.slice_results import Slices, SliceSearchOptions, mask_matching_rows
from tallymark.evaluation.spec import OVERALL
from tallymark.io.dataset import Dataset
from tallymark.io.table_batch import Column, TableBatch
from tallymark.uncertainty.buckets import hash_integers
from tallymark.uncertainty.results import IntervalOptions

_RANK = "\0rank"


def _select_feature_columns(
    rows: Dataset, roles: ResolvedColumns, feeder: BatchConverter, named: Sequence[Name]
) -> tuple[list[Column], dict[str, str]]:
    """Those to offer, and why the others are not."""
    reads = (each for own in feeder.feeds for feed in own for each in feed[:3] if each)
    outcomes = [column for each in reads for column in each.columns]
    outcomes += [c for m in roles.models for c in (m.truth, m.pred, m.confidence, *m.scores) if c]
    reasons = {column.name: "the truth or a prediction" for column in outcomes}
    reasons |= {
        name: "ids or free text" for own in rows.ids for name in own if rows.pairing == "id"
    }
    reasons |= {
        c.name: why
        for c, why in ((roles.weight, "the weight"), (roles.cluster, "the clusters"))
        if c
    }
    every = (
        roles.named(named, "slices")
        if named
        else (
            Column(number, name)
            for number in reversed(range(len(rows.tables)))
            for name in rows.tables[number].columns
        )
    )
    by_name = {column.name: column for column in every}
    by_name = {name: by_name[name] for t in rows.tables for name in t.columns if name in by_name}
    return [c for name, c in by_name.items() if name not in reasons], {
        x: reasons[x] for x in by_name if x in reasons
    }


def _sample(
    rows: Dataset, columns: Sequence[Column], size: int, table: int, seed: int
) -> tuple[TableBatch, int]:
    """The same rows are chosen however they come in batches. It also gives how many there were."""

    def fewest(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        frame = pl.concat(frames, how="vertical_relaxed")
        if frame.height <= size:
            return frame
        ranks = frame[_RANK].to_numpy()
        return frame.filter(ranks <= np.partition(ranks, size - 1)[size - 1])

    def ranked(batch: TableBatch) -> tuple[list[pl.DataFrame], int]:
        ranks = pl.Series(_RANK, hash_integers(batch.places(table), seed + 2))
        return [batch.frame.with_columns(ranks)], len(ranks)

    def merged(*both: tuple[list[pl.DataFrame], int]) -> tuple[list[pl.DataFrame], int]:
        frames = both[0][0] + both[1][0]
        is_full = sum(frame.height for frame in frames) > 1.5 * size
        return [fewest(frames)] if is_full else frames, both[0][1] + both[1][1]

    frames, total = rows.fold(columns, ranked, merged)
    return TableBatch(fewest(frames), rows.tables), total


def find_table_slices(
    rows: Dataset,
    roles: ResolvedColumns,
    feeder: BatchConverter,
    limits: SliceSearchOptions,
    named: Sequence[Name],
    settings: IntervalOptions,
) -> Slices:
    """For the first metric."""
    require_searchable(feeder.spec.measures[0].metric)
    spec = replace(
        feeder.spec, measures=feeder.spec.measures[:1], groupings=(OVERALL,), uncertainty=settings,
        pairs_from=None, has_plots=False, is_small=False, gaps=False,
    )  # fmt: skip
    feeder = replace(feeder, spec=spec, groupings=[])
    columns, left_out = _select_feature_columns(rows, roles, feeder, named)
    written = [column for column in columns if rows.holds_cells(column)]
    size = sample_size(len(columns) + sum(map(rows.width, feeder.columns)) // 2)
    table = feeder.feeds[0][0].pred.columns[0].table
    sample, total = _sample(rows, [*feeder.columns, *columns], size, table, settings.seed)
    notation = feeder.notation if not written else rows.notation([*feeder.columns, *written])
    offered = {
        c.name: FeatureColumn(sample.frame[c.key], notation if c in written else None, bool(named))
        for c in columns
    }
    finder = SliceFinder(spec, predictions := feeder.predictions(sample), total, limits)
    finder.left_out |= left_out
    if not (findings := finder.find(offered)):
        return finder.ranked([], None)
    if total == sample.frame.height:
        return finder.ranked(
            findings, accumulate_slices(spec, predictions, [x.rows for x in findings])
        )
    by_name, conditions = {c.name: c for c in columns}, [each.parts for each in findings]

    def measured(batch: TableBatch) -> Accumulator:
        features = {column.name: batch.frame[column.key] for column in used}
        marks = [mask_matching_rows(own, features) for own in conditions]
        return accumulate_slices(spec, feeder.predictions(batch), marks)

    used = [by_name[part.feature.name] for own in conditions for part in own]
    return finder.ranked(
        findings, rows.fold([*feeder.columns, *used], measured, Accumulator.merged)
    )
