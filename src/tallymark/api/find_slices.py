"""`find_slices`, for arrays beside a frame."""

from dataclasses import replace
from typing import Any

import numpy as np

from tallymark.analysis.slices.effects import require_searchable
from tallymark.analysis.slices.features import extract_columns
from tallymark.analysis.slices.finder import FeatureColumn, SliceFinder, sample_size
from tallymark.analysis.slices.slice_metrics import accumulate_slices
from tallymark.api.array_plan import plan_arrays
from tallymark.array_utils import Array
from tallymark.evaluation.batch_accumulator import accumulate
from tallymark.evaluation.slice_results import Slices, SliceSearchOptions, mask_matching_rows
from tallymark.evaluation.spec import OVERALL, Pair, Predictions
from tallymark.fork import require_polars_threads
from tallymark.inputs.columns import take_rows
from tallymark.inputs.containers import check_pandas_order
from tallymark.io.readers.dataframe import to_polars_series
from tallymark.metrics.options import require
from tallymark.metrics.resolve import as_metric, require_directions
from tallymark.uncertainty.results import IntervalOptions


def find_slices(
    metric: Any,
    y_true: Any,
    y_pred: Any,
    features: Any,
    *,
    depth: int = 3,
    min_rows: int | None = None,
    seed: int = 0,
    baseline: Any = None,
    sample_weight: Any = None,
    clusters: Any = None,
    time: Any = None,
    level: float = 0.95,
) -> Slices:
    """The parts of the data in which a metric is worse beyond noise, as a list from the worst.

    `features` is a frame or a dict of columns. A slice has at most `depth` `.conditions` and at
    least `min_rows` `.rows`, by default 30. It has its `.value` with `.low` and `.high`, the
    `.rest`'s, its `.error_share`, a `.p_value`, and `.mask(features)`. With the predictions of a
    `baseline`, it finds where `y_pred` is worse than those. The list's `.left_out` names the
    columns that were not searched.

    >>> ages = list(range(20, 80)) * 20
    >>> pred = [int(age < 61) for age in ages]
    >>> tm.find_slices(tm.Accuracy(), [1] * 1200, pred, {"age": ages})
    [<age >= 61: 0 on 380 rows, 1 on the rest>]
    """
    require_polars_threads()
    settings, limits = IntervalOptions(level, seed=seed), SliceSearchOptions(depth, min_rows)
    require_searchable(metric := as_metric(metric))
    require_directions(metric, "A search for slices")
    columns = extract_columns(features)
    check_pandas_order(("y_true", "y_pred", "features"), (y_true, y_pred, features))
    preds = {"y_pred": y_pred} if baseline is None else {"baseline": baseline, "y_pred": y_pred}
    spec, rows = plan_arrays(
        metric, y_true, preds, sample_weight, None, None, clusters, time, settings
    )
    spec, total, size = (
        replace(spec, groupings=(OVERALL,)),
        len(rows.places),
        sample_size(len(columns)),
    )
    for name, column in columns.items():
        require(len(column) == total, f"Feature {name!r} has {len(column):,} rows, not {total:,}.")
    sample, sampled = rows, columns
    if total > size:
        accumulate(replace(spec, uncertainty=None), rows)  # Every row is checked.
        chosen = np.sort(settings.rng().choice(total, size, replace=False))
        sample = _select_rows(rows, chosen)
        sampled = {
            k: x.iloc[chosen] if hasattr(x, "iloc") else to_polars_series(x).gather(chosen)
            for k, x in columns.items()
        }
    finder = SliceFinder(spec, sample, total, limits)
    findings = finder.find({name: FeatureColumn(column) for name, column in sampled.items()})
    marks = [
        mask_matching_rows(each.parts, columns) if total > size else each.rows for each in findings
    ]
    return finder.ranked(findings, accumulate_slices(spec, rows, marks) if findings else None)


def _select_rows(rows: Predictions, chosen: Array) -> Predictions:
    pairs = [
        [Pair(take_rows(truth, chosen), take_rows(pred, chosen))] for ((truth, pred),) in rows.pairs
    ]
    clusters = rows.clusters and rows.clusters._replace(codes=rows.clusters.codes[chosen])
    times = [codes[chosen] for codes in rows.times]
    return Predictions(pairs, chosen, take_rows(rows.weight, chosen), (), clusters, times=times)
