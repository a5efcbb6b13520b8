"""Keras's own metric classes, with their arguments and default names.

Other keywords are Tallymark's options.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from tallymark.array_utils import Array
from tallymark.keras import formulas
from tallymark.keras.class_factory import MetricDefinition, Triple, stand_in
from tallymark.metrics.classification import accuracy
from tallymark.metrics.classification.precision_recall import JaccardScore
from tallymark.metrics.classification.probabilities import LogLoss
from tallymark.metrics.options import require
from tallymark.metrics.regression import mean_errors

_EPSILON = 1e-7


def _single(scores: Array) -> Array:
    return ops.cast(scores, "float32")


def _only_highest(scores: Array, count: int, others: float, marked: Array) -> Array:
    """`marked` in the columns of each row's highest scores, and `others` elsewhere. NaN stays."""
    require(
        scores.shape[-1] > 1,
        "The highest of one score is always that score: pass a threshold, and no top_k.",
    )
    columns = ops.argsort(-scores, axis=-1)[..., :count]
    is_high = ops.any(
        ops.equal(ops.expand_dims(columns, -1), ops.arange(scores.shape[-1])), axis=-2
    )
    return ops.where(ops.isnan(scores), scores, ops.where(is_high, marked, others))


def _accuracy(name: Any = "accuracy", dtype: Any = None, **options: Any) -> MetricDefinition:
    """How often predictions equal the labels."""
    return MetricDefinition(accuracy.Accuracy(**options))


def _binary_accuracy(
    name: Any = "binary_accuracy", dtype: Any = None, threshold: float = 0.5, **options: Any
) -> MetricDefinition:
    """How often a score is above `threshold` just when its label is 1."""
    return MetricDefinition(accuracy.Accuracy(threshold=threshold, **options))


def _categorical(
    name: Any = "categorical_accuracy", dtype: Any = None, **options: Any
) -> MetricDefinition:
    """How often the highest score is in the column that one-hot truth marks."""
    return MetricDefinition(accuracy.Accuracy(one_hot=True, **options))


def _sparse(
    name: Any = "sparse_categorical_accuracy", dtype: Any = None, **options: Any
) -> MetricDefinition:
    """How often the highest score is in the label's column."""
    return MetricDefinition(accuracy.Accuracy(**options))


def _top_k(
    k: int = 5, name: Any = "top_k_categorical_accuracy", dtype: Any = None, **options: Any
) -> MetricDefinition:
    """How often the class that one-hot truth marks is among the `k` highest scores."""
    return MetricDefinition(accuracy.Accuracy(top_k=k, one_hot=True, **options))


def _sparse_top_k(
    k: int = 5, name: Any = "sparse_top_k_categorical_accuracy", dtype: Any = None,
    from_sorted_ids: bool = False, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """How often the label is among the `k` highest scores, or the first `k` of sorted ids."""

    def best_id(truth: Array, ids: Array, weight: Array) -> Triple:
        labels = truth if len(truth.shape) == len(ids.shape) else ops.expand_dims(truth, -1)
        match = ops.argmax(
            ops.cast(ops.equal(ids[..., :k], labels), "int32"), axis=-1, keepdims=True
        )
        return truth, ops.take_along_axis(ids, match, axis=-1), weight

    if from_sorted_ids:
        return MetricDefinition(accuracy.Accuracy(**options), best_id)
    return MetricDefinition(accuracy.Accuracy(top_k=k, **options))


def _share(of: Any, doc: str) -> Callable[..., MetricDefinition]:
    def recipe(
        thresholds: Any = None, top_k: int | None = None, class_id: int | None = None,
        name: Any = None, dtype: Any = None, **options: Any,
    ) -> MetricDefinition:  # fmt: skip
        def chosen(truth: Array, scores: Array, weight: Array) -> Triple:
            scores = _single(scores)
            if top_k is not None:
                scores = _only_highest(scores, top_k, -math.inf, scores)
            if class_id is None:
                return truth, scores, weight
            require(
                len(scores.shape) > 1 and 0 <= class_id < scores.shape[-1],
                f"y_pred has no column {class_id}.",
            )
            if weight is not None and tuple(weight.shape[1:]) == tuple(scores.shape[1:]):
                weight = weight[..., class_id]
            return truth[..., class_id], scores[..., class_id], weight

        default = 0.5 if top_k is None else -math.inf
        listed = np.ravel(default if thresholds is None else thresholds)
        return MetricDefinition(formulas.Share(of=of, thresholds=listed, **options), chosen)  # type: ignore[arg-type]

    recipe.__doc__ = doc
    return recipe


def _auc(
    num_thresholds: int | None = 200, curve: str = "ROC", summation_method: str = "interpolation",
    name: Any = None, dtype: Any = None, thresholds: Any = None, multi_label: bool = False,
    num_labels: int | None = None, label_weights: Any = None, from_logits: bool = False,
    **options: Any,
) -> MetricDefinition:  # fmt: skip
    """The area under a curve through Keras's thresholds."""

    def probabilities(truth: Array, scores: Array, weight: Array) -> Triple:
        return truth, _single(ops.sigmoid(scores) if from_logits else scores), weight

    options |= {"curve": curve.lower(), "summation_method": summation_method.lower()}
    # As in Keras, `thresholds` replaces `num_thresholds`, which counts the two end points.
    options["num_thresholds"] = num_thresholds if thresholds is None else np.size(thresholds) + 2
    metric = formulas.Area(
        thresholds=thresholds if np.size(thresholds) else None, multi_label=multi_label,
        num_labels=num_labels, label_weights=label_weights, **options,
    )  # fmt: skip
    return MetricDefinition(metric, probabilities)


def _f_beta(
    average: Any = None, beta: float = 1.0, threshold: float | None = None,
    name: Any = "fbeta_score", dtype: Any = None, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """The F-score of 0/1 columns. Without `threshold`, a row's highest score is predicted."""

    def predicted(truth: Array, scores: Array, weight: Array) -> Triple:
        require(
            len(truth.shape) == len(scores.shape) > 1 or threshold is not None,
            "y_true needs a column for each class. For labels, use KerasMetric(tm.F1Score(...)).",
        )
        scores = _single(scores)
        return truth, _only_highest(scores, 1, 0.0, 1.0) if threshold is None else scores, weight

    edges = [0.5 if threshold is None else threshold]
    return MetricDefinition(
        formulas.FScore(average=average, beta=beta, thresholds=edges, **options), predicted
    )


def _f1(
    average: Any = None,
    threshold: float | None = None,
    name: Any = "f1_score",
    dtype: Any = None,
    **options: Any,
) -> MetricDefinition:
    """`FBetaScore` with precision and recall weighted alike."""
    return _f_beta(average, 1.0, threshold, **options)


def _add_ignore_index(options: dict[str, Any], ignore_class: int | None) -> dict[str, Any]:
    """`ignore_class` is Keras's name for `ignore_index`."""
    ignore_index = options.get("ignore_index", ignore_class)
    require(
        ignore_class in (None, ignore_index),
        f"ignore_class={ignore_class} and ignore_index={ignore_index} are one option: pass one. "
        "To skip a second label, give its rows a sample_weight of 0.",
    )
    return options | {"ignore_index": ignore_index}


def _iou(
    num_classes: int, target_class_ids: Any, name: Any = None, dtype: Any = None,
    ignore_class: int | None = None, sparse_y_true: bool = True, sparse_y_pred: bool = True,
    axis: int = -1, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """The mean intersection over union of the target classes that occur."""

    def with_labels(truth: Array, pred: Array, weight: Array) -> Triple:
        return ops.argmax(truth, axis=axis), pred, weight

    classes, axis = options.get("labels", range(num_classes)), options.get("class_axis", axis)
    require(
        set(target_class_ids) <= set(classes), f"target_class_ids must lie below {num_classes}."
    )
    excluded = set(classes) - set(target_class_ids)
    excluded |= set(np.ravel(options.pop("exclude", ())).tolist()) - {None}
    defaults: dict[str, Any] = {
        "average": "macro", "labels": classes, "exclude": sorted(excluded) or None,
        "zero_division": math.nan, "multilabel": False, "class_axis": axis,
        "one_hot": not (sparse_y_true or sparse_y_pred),
    }  # fmt: skip
    metric = JaccardScore(**defaults | _add_ignore_index(options, ignore_class))
    return MetricDefinition(metric, with_labels if sparse_y_pred and not sparse_y_true else None)


def _mean_iou(
    num_classes: int, name: Any = None, dtype: Any = None, ignore_class: int | None = None,
    sparse_y_true: bool = True, sparse_y_pred: bool = True, axis: int = -1, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """The mean intersection over union of the classes that occur."""
    reading = ignore_class, sparse_y_true, sparse_y_pred, axis
    classes = options.get("labels", range(num_classes))
    return _iou(num_classes, classes, name, dtype, *reading, **options)


def _one_hot_iou(
    num_classes: int, target_class_ids: Any, name: Any = None, dtype: Any = None,
    ignore_class: int | None = None, sparse_y_pred: bool = False, axis: int = -1, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """`IoU` for one-hot truth."""
    reading = ignore_class, False, sparse_y_pred, axis
    return _iou(num_classes, target_class_ids, name, dtype, *reading, **options)


def _one_hot_mean_iou(
    num_classes: int, name: Any = None, dtype: Any = None, ignore_class: int | None = None,
    sparse_y_pred: bool = False, axis: int = -1, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """`MeanIoU` for one-hot truth."""
    return _mean_iou(num_classes, name, dtype, ignore_class, False, sparse_y_pred, axis, **options)


def _binary_iou(
    target_class_ids: Any = (0, 1), threshold: float = 0.5, name: Any = None, dtype: Any = None,
    **options: Any,
) -> MetricDefinition:  # fmt: skip
    """`IoU` for binary scores. As in Keras, one that equals `threshold` is positive."""

    def predicted(truth: Array, scores: Array, weight: Array) -> Triple:
        scores = _single(scores)
        return truth, ops.where(ops.isnan(scores), scores, _single(scores >= threshold)), weight

    return MetricDefinition(_iou(2, target_class_ids, **options).metric, predicted)


def _squared(
    name: Any = "mean_squared_error", dtype: Any = None, **options: Any
) -> MetricDefinition:
    """The mean of `(y_true - y_pred) ** 2` over all elements."""
    return MetricDefinition(mean_errors.MeanSquaredError(**options))


def _root(
    name: Any = "root_mean_squared_error", dtype: Any = None, **options: Any
) -> MetricDefinition:
    """The root of the mean squared error of all elements."""
    return MetricDefinition(formulas.PooledRootMeanSquaredError(**options))


def _absolute(
    name: Any = "mean_absolute_error", dtype: Any = None, **options: Any
) -> MetricDefinition:
    """The mean of `abs(y_true - y_pred)` over all elements."""
    return MetricDefinition(mean_errors.MeanAbsoluteError(**options))


def _r2(
    class_aggregation: str | None = "uniform_average", num_regressors: int = 0,
    name: Any = "r2_score", dtype: Any = None, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """R², adjusted if there are `num_regressors`."""

    def unweighted(truth: Array, pred: Array, weight: Array) -> Triple:
        require(weight is None, "num_regressors counts rows, so it cannot be used with weights.")
        return truth, pred, weight

    require(num_regressors >= 0, f"num_regressors must be at least 0, not {num_regressors}.")
    names = {None: "raw_values", "variance_weighted_average": "variance_weighted"}
    options = {
        "multioutput": names.get(class_aggregation, class_aggregation),
        "force_finite": True,
    } | options
    return MetricDefinition(
        formulas.AdjustedR2(regressors=num_regressors, **options),
        unweighted if num_regressors else None,
    )


def _smoothing(share: float, axis: int | None) -> Any:
    """Along `axis`, or for None between the two sides of a binary truth."""

    def smoothed(truth: Array, pred: Array, weight: Array) -> Triple:
        classes = 2 if axis is None else pred.shape[axis]
        return _single(truth) * (1 - share) + share / classes, pred, weight

    return smoothed if share else None


def _add_eps(options: dict[str, Any], from_logits: bool) -> dict[str, Any]:
    return options if from_logits else {"eps": _EPSILON} | options


def _binary_entropy(
    name: Any = "binary_crossentropy", dtype: Any = None, from_logits: bool = False,
    label_smoothing: float = 0, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """The mean cross-entropy of every element."""
    options = {"soft": True, "multilabel": False} | options
    if from_logits or "eps" in options or not options["soft"]:
        metric = LogLoss(from_logits=from_logits, **_add_eps(options, from_logits))
    else:
        metric = formulas.Float32ClippedLogLoss(eps=_EPSILON, **options)
    return MetricDefinition(metric, _smoothing(label_smoothing, None))


def _entropy(
    name: Any = "categorical_crossentropy", dtype: Any = None, from_logits: bool = False,
    label_smoothing: float = 0, axis: int = -1, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """The mean cross-entropy of rows, against one-hot or soft truth."""
    options = {"one_hot": True, "class_axis": axis} | options
    metric = _sparse_entropy(from_logits=from_logits, **options).metric
    return MetricDefinition(metric, _smoothing(label_smoothing, options["class_axis"]))


def _sparse_entropy(
    name: Any = "sparse_categorical_crossentropy", dtype: Any = None, from_logits: bool = False,
    ignore_class: int | None = None, axis: int = -1, **options: Any,
) -> MetricDefinition:  # fmt: skip
    """The mean cross-entropy of rows, against labels."""
    options = {"class_axis": axis} | _add_ignore_index(options, ignore_class)
    return MetricDefinition(LogLoss(from_logits=from_logits, **_add_eps(options, from_logits)))


Accuracy = stand_in("Accuracy", _accuracy)
BinaryAccuracy = stand_in("BinaryAccuracy", _binary_accuracy)
CategoricalAccuracy = stand_in("CategoricalAccuracy", _categorical)
SparseCategoricalAccuracy = stand_in("SparseCategoricalAccuracy", _sparse)
TopKCategoricalAccuracy = stand_in("TopKCategoricalAccuracy", _top_k)
SparseTopKCategoricalAccuracy = stand_in("SparseTopKCategoricalAccuracy", _sparse_top_k)
Precision = stand_in(
    "Precision",
    _share("predicted", "Of the scores above a threshold, the share that are positive."),
)
Recall = stand_in(
    "Recall", _share("true", "Of the positives, the share whose score is above a threshold.")
)
AUC = stand_in("AUC", _auc)
FBetaScore = stand_in("FBetaScore", _f_beta)
F1Score = stand_in("F1Score", _f1)
IoU = stand_in("IoU", _iou)
MeanIoU = stand_in("MeanIoU", _mean_iou)
BinaryIoU = stand_in("BinaryIoU", _binary_iou)
OneHotIoU = stand_in("OneHotIoU", _one_hot_iou)
OneHotMeanIoU = stand_in("OneHotMeanIoU", _one_hot_mean_iou)
MeanSquaredError = stand_in("MeanSquaredError", _squared)
RootMeanSquaredError = stand_in("RootMeanSquaredError", _root)
MeanAbsoluteError = stand_in("MeanAbsoluteError", _absolute)
R2Score = stand_in("R2Score", _r2)
BinaryCrossentropy = stand_in("BinaryCrossentropy", _binary_entropy)
CategoricalCrossentropy = stand_in("CategoricalCrossentropy", _entropy)
SparseCategoricalCrossentropy = stand_in("SparseCategoricalCrossentropy", _sparse_entropy)
