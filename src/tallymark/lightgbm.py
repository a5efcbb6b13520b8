"""Any metric for LightGBM's early stopping."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from tallymark.adapter_utils.boosting import BoosterMetric, OutputKind
from tallymark.adapter_utils.class_scores import format_class_options
from tallymark.array_utils import Array
from tallymark.errors import needs_extra
from tallymark.metrics.families import Classification
from tallymark.metrics.options import require

with needs_extra("lightgbm"):
    import lightgbm

__all__ = ["early_stopping"]

_PROBABILITY_OBJECTIVES = frozenset({
    "binary", "cross_entropy", "xentropy", "multiclass", "softmax", "multiclassova",
    "multiclass_ova", "ova", "ovr",
})  # fmt: skip
_MARGIN_OBJECTIVES = frozenset({
    "none", "null", "custom", "na", "cross_entropy_lambda", "xentlambda", "lambdarank",
    "rank_xendcg", "xendcg", "xe_ndcg", "xe_ndcg_mart", "xendcg_mart",
})  # fmt: skip
"""LightGBM reports a custom objective as "none"."""

_PASS_CLASSES = "Pass classes=np.unique(y) to early_stopping, where y is the training labels."

type _EvalResult = tuple[str, float, bool]


class _EvalFunction(BoosterMetric):
    """`feval` for `lightgbm.train` and `lightgbm.cv`."""

    output_kind: OutputKind = "values"
    _classes: list[Any] | None = None  # Some stored pickles lack it.

    def __init__(self, metric: Any, classes: Any) -> None:
        super().__init__(metric)
        self._classes = None if classes is None else np.unique(np.asarray(classes)).tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """An estimator copies its `eval_metric`, and `_ObjectiveReader` must reach that copy."""
        return self

    def __call__(self, predictions: Any, data: Any) -> _EvalResult:
        y_true, weight, group = data.get_label(), data.get_weight(), data.get_group()
        return self.evaluate_rows(np.asarray(y_true), predictions, weight, group, self._classes)

    def evaluate_rows(
        self, y_true: Array, y_pred: Array, weight: Any, group: Any, classes: list[Any] | None
    ) -> _EvalResult:
        reading = self.row_metric.statistics[0].reading
        if classes is not None and reading.predictions != "values":
            class_count = _count_classes(y_pred)
            require(
                len(classes) == class_count,
                f"classes has {len(classes)} labels, and the model predicts {class_count} classes.",
            )
            y_true = _decode_labels(y_true, classes, reading.ignore_index)
        value = self.compute_value(
            y_true,
            y_pred,
            self.output_kind,
            sample_weight=weight,
            group_sizes=group,
            classes=classes,
        )
        return self.__name__, value, self.higher_is_better


class _EstimatorEvalFunction(_EvalFunction):
    """`eval_metric` for `fit`. `LGBMClassifier` replaces each label by its index in `classes_`."""

    def __call__(self, y_true: Any, y_pred: Any, weight: Any, group: Any = None) -> _EvalResult:  # type: ignore[override]
        classes = self._classes
        if classes is None and group is None:  # A ranker keeps its labels.
            classes = self._infer_classes(y_pred)
        return self.evaluate_rows(y_true, y_pred, weight, group, classes)

    def _infer_classes(self, y_pred: Array) -> list[Any] | None:
        metric = self.row_metric
        if not isinstance(metric, Classification):
            return None
        if metric.labels is not None and len(metric.labels) == _count_classes(y_pred):
            return sorted(metric.labels)
        if isinstance(metric.settings().get("pos_label"), bool) and y_pred.ndim == 1:
            return [False, True]
        class_options = format_class_options(metric)
        require(
            not class_options,
            f"The metric has {class_options}, and LGBMClassifier replaces each label by its index "
            f"among the sorted classes. {_PASS_CLASSES}",
        )
        return list(range(y_pred.shape[1])) if y_pred.ndim > 1 else None


def _count_classes(y_pred: Array) -> int:
    return int(y_pred.shape[1]) if y_pred.ndim > 1 else 2


def _decode_labels(y_true: Array, classes: list[Any], ignore_index: Any) -> Array:
    """`LGBMClassifier` encodes the labels of `eval_set`, and passes those of `eval_y` unchanged."""
    values = np.unique(y_true).tolist()
    are_labels = set(values) <= {*classes, ignore_index}
    if not set(values) <= set(range(len(classes))):
        require(
            are_labels,
            f"The evaluation set has labels {values[:5]}, not all of which are among the classes "
            f"{classes[:5]}. {_PASS_CLASSES}",
        )
        return y_true
    require(
        not are_labels or all(classes[int(value)] == value for value in values),
        f"The evaluation set's labels {values[:5]} could be classes or LightGBM's indices of the "
        f"classes {classes[:5]}. Include a row of every class in the evaluation set.",
    )
    return np.array(classes)[y_true.astype(int)]


class _ObjectiveReader:
    """A callback that tells the evaluation function what the objective predicts."""

    before_iteration = True

    def __init__(self, function: _EvalFunction) -> None:
        self._function = function

    def __call__(self, env: Any) -> None:
        objective = str(env.params.get("objective") or "regression").lower()
        if objective in _PROBABILITY_OBJECTIVES:
            self._function.output_kind = "probabilities"
        else:
            self._function.output_kind = "margins" if objective in _MARGIN_OBJECTIVES else "values"


class _SingleMetricEarlyStopping:
    """LightGBM's own callback would stop as soon as the objective's default metric stalled."""

    def __init__(self, metric_name: str, rounds: int, verbose: bool) -> None:
        self._metric_name = metric_name
        self._callback = lightgbm.early_stopping(rounds, verbose=verbose)
        self.order, self.before_iteration = self._callback.order, False

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"_name": "_metric_name", "_stopper": "_callback"}
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def __call__(self, env: Any) -> None:
        # A built-in metric can have the same name, and ours comes after it.
        results = {
            result.dataset_name: result
            for result in env.evaluation_result_list
            if result.metric_name == self._metric_name
        }
        self._callback(replace(env, evaluation_result_list=list(results.values())))


def early_stopping(
    metric: Any, rounds: int, *, native: bool = False, verbose: bool = False, classes: Any = None
) -> dict[str, Any]:
    """Keywords for an estimator's `fit` or, if `native`, for `lightgbm.train` and `lightgbm.cv`.

    Training stops when an evaluation set has not improved for `rounds`, and keeps the best.
    `classes` are the training labels, which `LGBMClassifier` needs if the metric names a class.
    """
    function = (_EvalFunction if native else _EstimatorEvalFunction)(metric, classes)
    stopper = _SingleMetricEarlyStopping(function.__name__, rounds, verbose)
    callbacks = [_ObjectiveReader(function), stopper]
    return {"feval" if native else "eval_metric": function, "callbacks": callbacks}
