"""Evaluates a metric on the output of a gradient booster."""

from typing import Any, Literal

import numpy as np
from scipy.special import logit

from tallymark.adapter_utils.class_scores import align_scores, needs_margins, needs_scores
from tallymark.adapter_utils.log_keys import as_word, get_short_name
from tallymark.array_utils import Array
from tallymark.errors import capture_warnings
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.probabilities import OfProbabilities
from tallymark.metrics.composite import Suite, require_scalars
from tallymark.metrics.families import Classification
from tallymark.metrics.options import require
from tallymark.metrics.per_unit import PerUnit
from tallymark.metrics.resolve import as_metric, require_directions

type OutputKind = Literal["probabilities", "margins", "values"]
"""What the objective predicts. Margins have an unknown link function; values are a regression's."""


class BoosterMetric:
    """One scalar metric with a direction."""

    def __init__(self, metric: Any) -> None:
        self.metric = metric = as_metric(metric).fresh()
        require(
            len(metric.statistics) == 1 and not isinstance(metric, Suite),
            "Early stopping watches one metric.",
        )
        require_scalars(metric, "Early stopping")
        require_directions(metric, "Early stopping")
        self.__name__ = as_word(get_short_name(metric, str(metric.name)))
        self.higher_is_better = bool(metric.higher_is_better)

    @property
    def row_metric(self) -> Metric:
        """The metric that reads the rows: the inner one of a `PerUnit`."""
        return self.metric.metric if isinstance(self.metric, PerUnit) else self.metric

    def compute_value(
        self, y_true: Any, y_pred: Any, output_kind: OutputKind, *, sample_weight: Any = None,
        group_sizes: Any = None, classes: list[Any] | None = None,
    ) -> float:  # fmt: skip
        """An undefined value is the worst, without a warning: early rounds often predict one class.

        `group_sizes` is the row count of each query. `classes` names the score columns.
        """
        metric, y_true, y_pred = self.metric, np.asarray(y_true), np.asarray(y_pred)
        if y_true.size == y_pred.size:
            y_true = y_true.reshape(y_pred.shape)
        if isinstance(row_metric := self.row_metric, Classification):
            metric, y_pred = _convert_output(row_metric, y_true, y_pred, output_kind, classes)
            metric = PerUnit(metric) if isinstance(self.metric, PerUnit) else metric
        units = None
        if metric.takes_units and group_sizes is not None:
            units = np.repeat(np.arange(len(group_sizes)), group_sizes)
        require(
            not metric.takes_units or units is not None or y_pred.ndim > 1,
            f"{self.metric.name} needs queries, and the evaluation set has none. Train a ranker, "
            "or pass group= to the DMatrix or Dataset.",
        )
        with capture_warnings():
            value = float(metric.score(y_true, y_pred, sample_weight, units=units))
        if np.isnan(value):
            return -np.inf if self.higher_is_better else np.inf
        return value

    def __repr__(self) -> str:
        return f"<{self.metric.name}>"


def _convert_output(
    metric: Classification, y_true: Array, y_pred: Array, output_kind: OutputKind,
    classes: list[Any] | None,
) -> tuple[Metric, Array]:  # fmt: skip
    """Return the metric and the predicted labels, probabilities or margins that it reads."""
    is_multiclass = y_pred.ndim > y_true.ndim
    if classes is None:
        classes = list(range(y_pred.shape[1])) if is_multiclass else _infer_classes(metric, y_true)
    if needs_margins(metric):
        if output_kind == "probabilities":
            with np.errstate(divide="ignore"):
                y_pred = np.log(y_pred) if is_multiclass else logit(y_pred)
        output_kind = "margins"
    elif output_kind == "values":
        # A regression on labels 0 and 1 estimates the probability of 1.
        output_kind = "probabilities" if classes == [0, 1] else "margins"

    problem = "the objective predicts raw scores, not probabilities"
    if not needs_scores(metric):
        if is_multiclass:
            return metric, np.array(classes)[y_pred.argmax(axis=1)]
        require(
            output_kind == "probabilities",
            f"{metric.name} needs predicted labels, and {problem}. Set the metric's threshold=, "
            "such as threshold=0 for logits.",
        )
        return metric, np.array(classes)[(y_pred > 0.5).astype(int)]
    require(
        output_kind == "probabilities"
        or needs_margins(metric)
        or not isinstance(metric, OfProbabilities),
        f"{metric.name} needs probabilities, and {problem}. If they are logits, set the metric's "
        "from_logits=True.",
    )
    if y_true.ndim > 1:  # A multilabel matrix has no classes to align.
        return metric, y_pred
    if output_kind == "probabilities" and not is_multiclass:
        y_pred = np.stack([1 - y_pred.astype(float), y_pred], axis=1)
    return align_scores(metric, y_pred, classes)


def _infer_classes(metric: Classification, y_true: Array) -> list[Any]:
    """The negative and the positive class of an output with one score for each label."""
    if y_true.min() >= 0 and y_true.max() <= 1:
        return [0, 1]
    labels = [label for label in np.unique(y_true).tolist() if label != metric.ignore_index]
    require(
        len(labels) <= 2,
        f"{metric.name} is a classification metric, and the booster predicts one score for "
        f"{len(labels)} distinct labels. Use a multiclass objective or a regression metric.",
    )
    for classes in [0, 1], [-1, 1]:
        if set(labels) <= set(classes):
            return list(classes)
    require(len(labels) == 2, f"The evaluation set needs both classes, and has only {labels}.")
    return labels
