"""How far each row moves a metric, so that any metric can be searched as if it were a mean."""

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError, capture_warnings
from tallymark.evaluation.spec import MetricSpec
from tallymark.inputs.batch import Arrays
from tallymark.inputs.columns import take_rows
from tallymark.inputs.containers import as_numpy
from tallymark.inputs.groups import combine_groups, encode_groups
from tallymark.inputs.spec import InputFormat, infer_layout
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.auc import BinnedRocAuc, RocAucScore
from tallymark.metrics.regression.mean_errors import MeanAbsoluteError
from tallymark.runtime.dispatch import measure
from tallymark.statistics.state import State

_CELLS_AT_ONCE = 1 << 21


def require_searchable(metric: Metric) -> None:
    is_area = metric.certainty(False).kind == "area"
    if not (metric.is_scalar and (metric.statistics[0].has_fixed_size or is_area)):
        raise InputError(
            f"Slices take one number from a state of fixed size, or an AUC, and {metric.name} is "
            "neither."
        )


def _select_surrogate_metric(each: MetricSpec) -> MetricSpec:
    """For a metric that most single rows do not move, or whose state is large."""
    metric = each.metric
    if metric.certainty(False).kind == "maximum":
        return each._replace(metric=MeanAbsoluteError(**metric.settings()))
    return (
        each._replace(metric=RocAucScore(**metric.settings()))
        if isinstance(metric, BinnedRocAuc)
        else each
    )


@np.errstate(all="ignore")
def compute_row_effects(each: MetricSpec, arrays: Arrays, whole: State) -> Array:
    """Each row's, and 0 if it does not count. `whole` is the state of them all."""
    stand_in, count = _select_surrogate_metric(each), arrays.truth.shape[0]
    metric, found = stand_in.metric, np.zeros(count)
    if stand_in is not each:
        whole = measure((stand_in.statistic(False),), arrays)[0] or whole
    with capture_warnings():
        if not metric.statistics[0].has_fixed_size:
            state = _compute_row_states(stand_in, arrays)
            view = metric.statistics[0].view(state)
            found[state.groups] = metric.influence(view, view.groups.codes)
        elif (kinds := _encode_label_pairs(stand_in, arrays)) is None:
            found = _compute_duplication_effects(stand_in, arrays, whole)
        else:
            examples = np.empty(kinds.max() + 1, np.intp)
            weight = 1.0 if arrays.weight is None else as_numpy(arrays.weight).astype(float)
            examples[kinds] = np.arange(count)
            # A row that was skipped for its weight may hold anything.
            counted = np.flatnonzero(np.broadcast_to(weight, count))
            examples[kinds[counted]] = counted
            typical = (
                np.mean(weight) * np.isin(np.arange(len(examples)), kinds[counted])
                if arrays.weight is not None
                else None
            )
            few = Arrays(
                take_rows(arrays.truth, examples), take_rows(arrays.pred, examples), typical
            )
            found = _compute_duplication_effects(stand_in, few, whole).take(kinds) * (
                weight / np.mean(weight)
            )
    found = np.nan_to_num(found, posinf=0, neginf=0)
    return np.where(abs(found) > 1e-7 * abs(found).mean(), found, 0.0)


def _encode_label_pairs(each: MetricSpec, arrays: Arrays) -> Array | None:
    """Where a row is only two labels, a number that equal rows share."""
    truth, pred, reading = arrays.truth, arrays.pred, each.reading
    layout = infer_layout(tuple(truth.shape), tuple(pred.shape), reading)
    if reading.predictions != "labels" or reading.is_binary or len(truth.shape) > 1:
        return None
    if layout.form is InputFormat.SCORES and each.metric.statistics[0].reads_winners:
        scores = np.ma.filled(as_numpy(pred).astype(float, copy=False), np.nan)
        pred = np.where(
            np.isnan(scores).any(axis=reading.class_axis), -1, scores.argmax(reading.class_axis)
        )
    if len(pred.shape) > 1:
        return None
    return combine_groups([encode_groups(truth, "y_true"), encode_groups(pred, "y_pred")]).codes


def _compute_row_states(each: MetricSpec, arrays: Arrays) -> State:
    numbers = np.arange(arrays.truth.shape[0], dtype=np.int32)
    (state,) = measure((each.statistic(True),), arrays._replace(groups=numbers))
    assert state is not None
    return state


def _compute_duplication_effects(each: MetricSpec, arrays: Arrays, whole: State) -> Array:
    """The metric with a second copy of each row, less the metric."""
    statistic, count = each.statistic(True), arrays.truth.shape[0]
    found, step = np.zeros(count), max(_CELLS_AT_ONCE // whole.sums[0].size, 1)
    value = each.metric.formula(statistic.view(whole))
    for start in range(0, count, step):
        rows = slice(start, start + step)
        own = arrays if count <= step else Arrays(*(take_rows(x, rows) for x in arrays))
        if not len((state := _compute_row_states(each, own)).groups):
            continue
        copies = whole.map_groups(lambda x: x[:, None].repeat(len(state.groups), 1), state.groups)
        found[start + state.groups] = (
            each.metric.formula(statistic.view(statistic.combine(copies, state))) - value
        )
    return found
