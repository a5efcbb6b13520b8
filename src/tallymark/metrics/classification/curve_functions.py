"""Two functions of scikit-learn's that work on curves, and have no streaming class."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.containers import as_numpy, check_pandas_order
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.curves import ConfusionMatrixAtThresholds, CountsAtThresholds
from tallymark.metrics.composite import Grouped
from tallymark.metrics.custom import FromArrays
from tallymark.metrics.options import require
from tallymark.metrics.resolve import as_metric
from tallymark.statistics.class_counts import ClassCounts
from tallymark.statistics.sums import Sums


def auc(x: Any, y: Any) -> float:
    """The area under the straight lines between points, whose `x` only rises or only falls.

    For the area under the ROC curve of scores, use `roc_auc_score`.

    >>> tm.auc([0, 0.5, 1], [0, 1, 1])
    0.75
    """
    x, y = (np.ravel(np.asarray(as_numpy(each), float)) for each in (x, y))
    require(
        len(x) == len(y) > 1,
        f"x has {len(x)} points and y {len(y)}: both need the same, 2 or more.",
    )
    steps = np.diff(x)
    least, most = steps.min(), steps.max()
    if least < 0 < most:
        raise InputError("x must only rise or only fall. For labels and scores, use roc_auc_score.")
    area = float(steps @ y[1:] + steps @ y[:-1]) / 2
    require(not math.isnan(area), "x or y has a value that is missing or infinite.")
    return -area if least < 0 else area


def metric_at_thresholds(
    y_true: Any, y_score: Any, metric_func: Callable[..., Any] | Metric | str, *,
    sample_weight: Any = None, metric_params: Mapping[str, Any] | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    """A metric of the predictions `y_score >= threshold`, for each distinct score from the highest.

    It gives the values and the thresholds. Tallymark's own metrics of class counts take one sort in
    all. Any other function is called for each threshold.

    >>> tm.metric_at_thresholds([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], tm.accuracy_score)[0]
    array([0.75, 0.5 , 0.75, 0.5 ])
    """
    check_pandas_order(("y_true", "y_score", "sample_weight"), (y_true, y_score, sample_weight))
    truth, scores, options = as_numpy(y_true), as_numpy(y_score), dict(metric_params or {})
    counts = ConfusionMatrixAtThresholds().score(truth, scores, sample_weight)
    kind = getattr(metric_func, "metric_class", None)
    metric = kind(**options) if kind else as_metric(metric_func)
    if isinstance(metric, FromArrays) and callable(metric_func) and metric is not metric_func:
        options |= {} if sample_weight is None else {"sample_weight": sample_weight}
        flagged = ((scores >= cut).astype(np.int32) for cut in counts.thresholds)
        values = [metric_func(truth, pred, **options) for pred in flagged]
        return np.asarray(values), counts.thresholds
    metric = metric.with_options(**options) if options else metric
    return _from_counts(metric, counts, -1 if truth.min() < 0 else 0), counts.thresholds


def _from_counts(metric: Metric, counts: CountsAtThresholds, negative: int) -> Array:
    """Each threshold is four weighted rows, and all are scored at once where their sums can be."""
    cells = np.stack(counts[:4], axis=1)
    truth, pred = np.array([negative, negative, 1, 1]), np.array([negative, 1, negative, 1])
    statistic = metric.statistics[0]
    if not (metric.is_scalar and isinstance(statistic, ClassCounts | Sums)):
        return np.asarray([metric.score(truth, pred, own) for own in cells])
    (each_cell,) = Grouped(metric).measure(truth, pred, groups=np.arange(4))
    assert each_cell is not None
    with np.errstate(all="ignore"):
        values = metric.formula(statistic.view(statistic.resampled(each_cell, cells)))
    if np.isnan(values).any():
        metric.warn(f"at some thresholds {metric.undefined}")
    return values
