"""Matches an estimator's score columns, which follow its class order, to a metric's options."""

from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.hinge import HingeLoss
from tallymark.metrics.options import require

_CLASS_OPTIONS = ("pos_label", "labels", "exclude", "ignore_index")


def needs_scores(metric: Metric) -> bool:
    """Whether `y_pred` must hold class scores and not predicted labels."""
    reading = metric.statistics[0].reading
    return reading.predictions == "scores" or reading.is_binary or reading.needs_score_rows


def needs_margins(metric: Metric) -> bool:
    """Whether `y_pred` must hold margins (logits or decision values) and not probabilities."""
    settings = metric.settings()
    threshold = settings.get("threshold")
    is_margin_threshold = isinstance(threshold, float) and not 0 < threshold < 1
    return bool(settings.get("from_logits")) or is_margin_threshold or isinstance(metric, HingeLoss)


def format_class_options(metric: Metric) -> str:
    """The options that name a class, as `pos_label=1, exclude=0`. Empty if there are none."""
    settings = metric.settings()
    return ", ".join(f"{name}={settings[name]!r}" for name in _CLASS_OPTIONS if name in settings)


def as_score_rows(scores: Array) -> Array:
    """Expand a vector of margins of the second class to a column for each of the two classes."""
    return np.stack([-scores, scores], axis=1) if scores.ndim == 1 else scores


def align_scores(metric: Metric, scores: Array, classes: list[Any]) -> tuple[Metric, Array]:
    """Return the metric configured for `classes`, and `scores` in the layout that it reads.

    `scores` has a column for each of `classes`, or is a vector of margins of the second class.
    """
    reading, scores = metric.statistics[0].reading, as_score_rows(scores)
    require(
        scores.shape[1] == len(classes),
        f"The estimator gives {scores.shape[1]} score columns for the classes {classes}.",
    )
    if len(classes) == 2 and reading.soft_pairs:
        return metric, scores[:, 1]
    if len(classes) == 2 and reading.is_binary:
        pos_label = classes[1] if reading.pos_label is None else reading.pos_label
        require(pos_label in classes, f"pos_label={pos_label!r} must be one of {classes}.")
        return metric.with_options(pos_label=pos_label), scores[:, classes.index(pos_label)]
    labels = list(reading.labels or classes)
    require(
        set(labels) == set(classes),
        f"labels={labels} must name each of the estimator's classes, {classes}, or be omitted.",
    )
    column_indices = [classes.index(label) for label in labels]
    return metric.with_options(labels=labels), scores[:, column_indices]
