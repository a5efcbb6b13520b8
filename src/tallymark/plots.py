"""Plots. Each draws on `ax`, or on a new figure, and returns the Axes.

`options` are those of the metric behind the plot, such as `pos_label`, `threshold` or `labels`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.inputs.batch import gather, match
from tallymark.inputs.containers import as_numpy
from tallymark.inputs.decoding import as_numbers, decode
from tallymark.inputs.spec import InputSpec
from tallymark.metrics import catalog
from tallymark.metrics.options import require
from tallymark.report import charts
from tallymark.report.charts import Axes

__all__ = [
    "class_scores",
    "confusion_matrix",
    "groups",
    "leaderboard",
    "precision_recall",
    "predicted_against_true",
    "reliability",
    "residuals",
    "roc",
]


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(5.6, 4.8), layout="constrained")[1]


def confusion_matrix(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Counts, shaded by their share of the true class. Of many classes, the 20 most confused."""
    metric = catalog.ConfusionMatrix(**options)
    cells = metric(y_true, y_pred, sample_weight)
    truth, pred = cells.nonzero()
    return charts.draw_confusion_matrix(_axes(ax), metric.classes, truth, pred, cells[truth, pred])


def class_scores(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Precision, recall and F1 of the 20 classes with the lowest F1."""
    metric = catalog.PrecisionRecallFscoreSupport(**{"zero_division": np.nan, **options})
    precision, recall, f1, _ = metric(y_true, y_pred, sample_weight)
    return charts.draw_class_scores(_axes(ax), metric.classes, precision, recall, f1)


def roc(
    y_true: Any, y_score: Any, *, label: str | None = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """The ROC curve of binary scores. Draw several on one Axes, each with its `label`."""
    fpr, tpr, _ = catalog.roc_curve(y_true, y_score, **options)
    return charts.draw_roc(_axes(ax), fpr, tpr, label)


def precision_recall(
    y_true: Any, y_score: Any, *, label: str | None = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Precision against recall. The dashed line is the share of positives."""
    precision, recall, _ = catalog.precision_recall_curve(
        y_true, y_score, drop_intermediate=True, **options
    )
    return charts.draw_precision_recall(_axes(ax), precision, recall, label)


def reliability(
    y_true: Any, y_prob: Any, *, label: str | None = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """How often predictions come true, against their probability, in 10 bins by default."""
    bins = catalog.calibration_table(y_true, y_prob, **{"n_bins": 10, **options})
    return charts.draw_reliability(_axes(ax), bins.prob_true, bins.prob_pred, bins.rows, label)


def _values(y_true: Any, y_pred: Any, nan_policy: Any) -> list[Array]:
    catalog.max_error(y_true, y_pred, nan_policy=nan_policy)  # It checks them as any metric would.
    batch = match(gather(y_true, y_pred), InputSpec("values"))
    assert batch is not None
    pair = []
    for array in batch.arrays[:2]:
        decoded = decode(as_numpy(array), "a value")
        values = np.asarray(as_numbers(decoded, "a value"), float)
        pair.append(
            (
                values if decoded.missing is None else np.where(decoded.missing, np.nan, values)
            ).ravel()
        )
    return pair


def predicted_against_true(
    y_true: Any, y_pred: Any, *, nan_policy: str = "raise", ax: Axes | None = None
) -> Axes:
    """A dot for each row, or their density if there are thousands."""
    truth, pred = _values(y_true, y_pred, nan_policy)
    return charts.draw_predicted_against_true(_axes(ax), truth, pred)


def residuals(
    y_true: Any, y_pred: Any, *, nan_policy: str = "raise", ax: Axes | None = None
) -> Axes:
    """`y_true - y_pred` against the prediction."""
    truth, pred = _values(y_true, y_pred, nan_policy)
    return charts.draw_residuals(_axes(ax), truth, pred)


def groups(
    intervals: Mapping[Any, Any],
    *,
    name: str = "",
    higher_is_better: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The 20 most surely weak groups with their intervals, from `tm.interval(..., groups=)`."""
    is_by_group = isinstance(intervals, Mapping) and all(
        hasattr(each, "low") for each in intervals.values()
    )
    require(is_by_group, "Pass the result of tm.interval(metric, ..., groups=) for one metric.")
    # By the kinder end, so that a few unlucky rows do not lead.
    order = sorted(intervals.items(), key=lambda x: x[1].high if higher_is_better else -x[1].low)
    return charts.draw_intervals(_axes(ax), dict(order), "By group", name)


def leaderboard(board: Any, *, ax: Axes | None = None) -> Axes:
    """The 20 best models of a leaderboard with their intervals. Orange ones could be the best."""
    require(hasattr(board, "standings"), "Pass the result of tm.leaderboard.")
    return charts.draw_standings(_axes(ax), board.standings, board.name)
