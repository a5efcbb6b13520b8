"""Arrays as the spec and the rows that an evaluation takes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.simplify import create_proportion_metric, has_other_values, needs_weights
from tallymark.evaluation.spec import (
    OVERALL,
    EvaluationSpec,
    Grouping,
    MetricSpec,
    Pair,
    Predictions,
    create_class_grouping,
)
from tallymark.evaluation.time_bins import TimeBins, TimeCounts
from tallymark.fork import require_polars_threads
from tallymark.inputs.columns import DictionaryArray
from tallymark.inputs.containers import as_array, as_numpy, check_column_order, check_pandas_order
from tallymark.inputs.groups import combine_groups, encode_groups, get_category_order
from tallymark.inputs.ordinal import attach_category_order
from tallymark.inputs.spec import InputFormat, infer_layout
from tallymark.metrics.base import Metric
from tallymark.metrics.composite import Grouped, get_member_metrics
from tallymark.metrics.mean import Mean
from tallymark.metrics.options import require
from tallymark.uncertainty.results import IntervalOptions, TimeAxis


def plan_arrays(
    metric: Metric, y_true: Any, preds: Mapping[str, Any], weight: Any, groups: Any, units: Any,
    clusters: Any, time: Any, settings: IntervalOptions,
    recipes: Mapping[str, Sequence[int]] | None = None,
) -> tuple[EvaluationSpec, Predictions]:  # fmt: skip
    given = {"y_true": y_true, "sample_weight": weight, "groups": groups, "clusters": clusters}
    given |= {"units": units, "time": time}
    check_pandas_order([*given, *preds], [*given.values(), *preds.values()])
    if isinstance(metric, Grouped):
        require(groups is not None, "A grouped metric needs groups=.")
        metric = metric.metric
    measures = tuple(
        MetricSpec(*x, has_units=units is not None) for x in get_member_metrics(metric).items()
    )
    for each in (each for each in measures if each.has_units and not each.metric.takes_units):
        raise InputError(f"{each.name} takes no units: wrap it in PerUnit, or pass clusters=.")
    for pred in () if metric.is_unary else preds.values():
        check_column_order(y_true, pred, [each.reading for each in measures])
    scale = next(filter(None, map(get_category_order, (y_true, *preds.values()))), ())
    arrays = list(map(as_numpy, preds.values()))
    if metric.is_unary:
        require(y_true is None or len(preds) == 1, f"{metric.name} has no truth: pass None for it.")
        measures, truth = _add_constant_truth(measures, arrays)
    else:
        require(y_true is not None, f"{metric.name} needs y_true.")
        truth = as_numpy(y_true)
    require(bool(truth.shape) and truth.size > 0, "There are no rows to score.")
    groupings = [OVERALL] + [Grouping(("group",), (get_category_order(groups),))] * (
        groups is not None
    )
    if len(arrays) > 1 and truth.ndim == 1 and not (recipes or metric.is_unary):
        forms = [
            {infer_layout(truth.shape, a.shape, m.reading).form for a in arrays} for m in measures
        ]
        groupings += create_class_grouping(
            measures, [each == {InputFormat.SCORES} for each in forms]
        )
    models = tuple(preds if recipes else "AB"[: len(arrays)])
    times = [] if time is None else list(_encode_times(time, len(truth)))
    time_axes = (TimeAxis("time", is_stated=True),) * len(times)
    spec = EvaluationSpec(
        models, measures, tuple(groupings), settings, recipes=recipes, time_axes=time_axes
    )
    is_own_truth = metric.is_unary and any(each.metric.takes_units for each in measures)
    return spec, Predictions(
        [
            [Pair(*attach_category_order(pred if is_own_truth else truth, pred, scale))]
            for pred in arrays
        ],
        range(len(truth)),
        None if weight is None else _drop_uniform_weights(as_numpy(weight), truth, spec),
        []
        if groups is None
        else [combine_groups([_encode_column(groups, "folds" if recipes else "groups", truth)])],
        None
        if clusters is None
        else _drop_singleton_clusters(_encode_column(clusters, "clusters", truth)),
        units=None if units is None else as_array(units),
        times=times,
    )


def _encode_times(time: Any, row_count: int) -> Iterator[Array]:
    """Twice if no date shows whether the day or the month is first."""
    ticks = [time.astype(float)] if _are_numbers(time) else _parse_times(time)
    for values in ticks:
        require(
            values.shape == (row_count,),
            f"time has shape {values.shape}: it must be ({row_count},).",
        )
        counts = TimeCounts.from_times(values)
        require(bool(len(counts.times)), "Every value of time is missing.")
        if len(counts.times) > 1:
            yield TimeBins.fit(counts).encode(values)


def _parse_times(time: Any) -> Iterator[Array]:
    from tallymark.io import (
        date_parsing,  # They bring in Polars.
        parsing,
    )
    from tallymark.io.readers.dataframe import strip_pandas_time, to_polars_series

    require(
        not isinstance(time, str) and np.ndim(time) == 1,
        "time needs a date or number for each row.",
    )
    require_polars_threads()
    values = to_polars_series(strip_pandas_time(time))
    for order in date_parsing.profile_dates(values).list_orders() or date_parsing.ORDERS[:1]:
        ticks = date_parsing.convert_to_ticks(values, order, parsing.NumberFormat())
        for row in date_parsing.find_unparsed(values, ticks):
            raise InputError(f"time[{row}] is {values[row]!r}, which is not a date or a number.")
        yield ticks.to_numpy()


def _add_constant_truth(
    measures: tuple[MetricSpec, ...], values: Sequence[Array]
) -> tuple[tuple[MetricSpec, ...], Array]:
    """Values that are scores already have no truth, so they get a constant one."""
    first, policy, truth = measures[0], measures[0].reading.nan_policy, 0
    is_mean = [isinstance(getattr(x.metric, "metric", x.metric), Mean) for x in measures]
    if (
        len(measures) == 1
        and not first.metric.takes_units
        and all(
            _are_numbers(x)
            and x.ndim == 1
            and not has_other_values(x)
            and (policy == "omit" or (x == x).all())
            for x in values
        )
    ):
        metric, truth = create_proportion_metric(
            first.name, bool(first.metric.higher_is_better), policy
        )
        measures = (MetricSpec(first.name, metric),)
    measures = tuple(x._replace(is_value_mean=y) for x, y in zip(measures, is_mean, strict=True))
    return measures, np.full(values[0].shape, truth, np.int8)


def _are_numbers(array: Array) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "biuf"


def _drop_uniform_weights(weight: Array, truth: Array, spec: EvaluationSpec) -> Array | None:
    is_plain = _are_numbers(weight) and weight.shape in ((), truth.shape[:1])
    return None if is_plain and not needs_weights(weight.min(), weight.max(), spec) else weight


def _drop_singleton_clusters(clusters: DictionaryArray) -> DictionaryArray | None:
    """Unless each has one row."""
    is_each_alone = None not in clusters.names and np.bincount(clusters.codes).max() == 1
    return None if is_each_alone else clusters


def _encode_column(column: Any, name: str, truth: Array) -> DictionaryArray:
    codes, names = encode_groups(column, name)
    if codes.shape not in ((len(truth),), (len(truth), 1)):
        raise InputError(f"{name} has shape {codes.shape}: it must be ({len(truth)},).")
    return DictionaryArray(np.ravel(codes), names)
