"""Any metric as a scorer for scikit-learn's model selection."""

from typing import Any

import numpy as np

from tallymark.adapter_utils.class_scores import (
    align_scores,
    as_score_rows,
    format_class_options,
    needs_margins,
    needs_scores,
)
from tallymark.adapter_utils.log_keys import LogKeys
from tallymark.array_utils import Array
from tallymark.errors import InputError, needs_extra
from tallymark.host_internals.sklearn import SCORER_ATTRIBUTES, is_label_encoding_proxy
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.auc import OfScores
from tallymark.metrics.composite import Suite, require_scalars
from tallymark.metrics.families import Classification
from tallymark.metrics.options import require
from tallymark.metrics.resolve import as_metric, require_directions
from tallymark.metrics.retrieval.query_metric import OfQueries

with needs_extra("sklearn"):
    from sklearn.metrics import make_scorer
    from sklearn.utils.metadata_routing import MetadataRequest

__all__ = ["Scorer", "scorer"]

_OUTLIER_CLASSES = [-1, 1]
"""An outlier detector has no `classes_`. It labels outliers -1, and scores inliers higher."""


class Scorer:
    """Higher is always better, so an error is negated.

    A function in `make_scorer` never sees `classes_`, so this class selects the score columns
    itself. Tools that take a scorer apart get the parts of an equivalent `make_scorer` object.
    """

    def __init__(self, metric: Metric, response_method: str | None) -> None:
        require_scalars(metric, "A scorer")
        require_directions(metric, "A scorer")
        require(not metric.is_unary, "A scorer needs a metric of a truth and predictions.")
        self.metric, self._response_method = metric.fresh(), response_method
        self._keys, self._weight_request = LogKeys(self.metric, "A scorer"), None

    def __call__(
        self, estimator: Any, features: Any, y_true: Any, sample_weight: Any = None
    ) -> Any:
        responses: dict[str, Any] = {}
        values = {}
        for name, metric in self._keys.members.items():
            _check_label_encoding(metric, estimator)
            method = self._response_method or _select_response_method(metric, estimator)
            if method not in responses:
                responses[method] = getattr(estimator, method)(features)
            if method == "decision_function":
                _check_decision_function_shape(estimator)
            if method == "predict":
                value = metric.score(y_true, responses[method], sample_weight)
            else:
                value = _score_classes(metric, estimator, y_true, responses[method], sample_weight)
            values[self._keys.keys[name]] = float(value if metric.higher_is_better else -value)
        return values if isinstance(self.metric, Suite) else values.popitem()[1]

    def set_score_request(self, *, sample_weight: Any) -> Scorer:
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def __getattr__(self, name: str) -> Any:
        if name not in SCORER_ATTRIBUTES:
            raise AttributeError(f"'Scorer' object has no attribute {name!r}")
        label_scorer = make_scorer(
            self._score_labels,
            greater_is_better=bool(self.metric.higher_is_better),
            pos_label=self.metric.settings().get("pos_label"),
        )
        return getattr(label_scorer, name)

    def _score_labels(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, pos_label: Any = None
    ) -> float:
        """For `TunedThresholdClassifierCV`, which thresholds the scores of class `pos_label`."""
        require(
            not isinstance(self.metric, Suite) and not needs_scores(self.metric),
            f"Tuning a threshold needs one metric of predicted labels, not {self.metric.name}. "
            "Pass one such as 'balanced_accuracy', without threshold=.",
        )
        return float(self.metric.score(y_true, y_pred, sample_weight))

    def __repr__(self) -> str:
        return f"scorer({self.metric.name})"


def _select_response_method(metric: Metric, estimator: Any) -> str:
    if isinstance(metric, OfQueries):
        methods = ["predict_proba", "decision_function", "predict"]
    elif not needs_scores(metric):
        return "predict"
    elif needs_margins(metric):
        methods = ["decision_function"]
    elif isinstance(metric, OfScores) and np.shape(getattr(estimator, "classes_", 0)) == (2,):
        methods = ["decision_function", "predict_proba"]  # Probabilities round to ties near 1.
    elif isinstance(metric, OfScores) or not metric.statistics[0].reading.is_binary:
        methods = ["predict_proba", "decision_function"]
    else:
        methods = ["predict_proba"]
    for method in methods:
        if hasattr(estimator, method):
            return method
    raise InputError(
        f"{metric.name} needs {' or '.join(methods)}, which {type(estimator).__name__} lacks. "
        "Pass response_method= to score something else."
    )


def _check_label_encoding(metric: Metric, estimator: Any) -> None:
    if not (isinstance(metric, Classification) and is_label_encoding_proxy(estimator)):
        return
    class_options = format_class_options(metric)
    require(
        not class_options or metric.labels == tuple(estimator.classes_.tolist()),
        f"The metric has {class_options}, and LogisticRegressionCV and RidgeClassifierCV replace "
        "each label by its index before they call a scorer. Use GridSearchCV over "
        "LogisticRegression or RidgeClassifier.",
    )


def _check_decision_function_shape(estimator: Any) -> None:
    """With three classes there are also three pairs, so the column count cannot tell."""
    if len(getattr(estimator, "classes_", ())) <= 2:
        return
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        estimator = estimator[-1] if hasattr(estimator, "steps") else estimator.best_estimator_
    require(
        getattr(estimator, "decision_function_shape", None) != "ovo",
        "decision_function_shape='ovo' gives a score for each pair of classes, and the metric "
        "needs one for each class. Set decision_function_shape='ovr'.",
    )


def _score_classes(
    metric: Metric, estimator: Any, y_true: Any, scores: Any, sample_weight: Any
) -> Any:
    """The metric's value on `scores`, whose columns follow the estimator's `classes_`."""
    if isinstance(scores, list):  # A matrix for each label.
        pairs = zip(scores, estimator.classes_, strict=True)
        scores = np.stack([matrix[:, labels == 1].sum(axis=1) for matrix, labels in pairs], axis=1)
    elif np.shape(y_true)[1:] <= (1,):  # Otherwise y_true is a multilabel matrix.
        scores = np.asarray(scores)
        default_classes = _OUTLIER_CLASSES if scores.ndim == 1 else range(scores.shape[1])
        classes = np.asarray(getattr(estimator, "classes_", default_classes)).tolist()
        if isinstance(metric, Classification):
            metric, scores = align_scores(metric, scores, classes)
        elif isinstance(metric, OfQueries):
            y_true, scores = _encode_one_hot(y_true, classes), as_score_rows(scores)
    return metric.score(y_true, scores, sample_weight)


def _encode_one_hot(y_true: Any, classes: list[Any]) -> Array:
    """A ranking metric takes each row as a query, whose one relevant item is the true class."""
    return np.reshape(np.asarray(y_true), (-1, 1)) == np.array(classes)


def scorer(metric: Any, *, response_method: str | None = None) -> Scorer:
    """For `scoring=`: a metric, its function or its name, or several for a dict of scores."""
    return Scorer(as_metric(metric), response_method)
