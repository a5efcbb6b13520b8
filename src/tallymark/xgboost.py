"""Any metric for XGBoost's early stopping."""

import json
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from tallymark.adapter_utils.boosting import BoosterMetric, OutputKind
from tallymark.adapter_utils.class_scores import needs_margins
from tallymark.errors import needs_extra
from tallymark.metrics.families import Classification

with needs_extra("xgboost"):
    from xgboost import Booster, DMatrix
    from xgboost.callback import EarlyStopping

__all__ = ["early_stopping"]

_PROBABILITY_OBJECTIVES = frozenset({
    "binary:logistic", "binary:logitraw", "reg:logistic", "multi:softprob", "multi:softmax",
})  # fmt: skip


class _RestartingEarlyStopping(EarlyStopping):  # type: ignore[misc]
    """Forgets the best score of an earlier fit."""

    def before_training(self, model: Any) -> Any:
        self.stopping_history.clear()
        self.best_scores.clear()
        self.current_rounds = 0
        return super().before_training(model)


class _MetricEarlyStopping(_RestartingEarlyStopping):
    """Adds the metric to each round's evaluation, stops on it, and keeps the best model.

    XGBoost's `eval_metric` hook cannot do the first part. A function there is not told whether it
    gets margins, and `XGBRanker` calls it once for each query, scores a query of one row as 1 and
    weights the queries by their size. So this wraps `Booster.eval_set`, which has each `DMatrix`.
    """

    def __init__(self, metric: BoosterMetric, rounds: int) -> None:
        super().__init__(
            rounds=rounds, metric_name=metric.__name__, maximize=metric.higher_is_better
        )
        self._metric = metric
        self._best_model: Booster | None = None

    def before_training(self, model: Any) -> Any:
        self.save_best = isinstance(model, Booster)  # `xgboost.cv` returns no model.
        self._best_model = None
        return super().before_training(model)

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        for booster in _get_boosters(model):
            self._wrap_eval_set(booster)
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        should_stop: bool = super().after_iteration(model, epoch, evals_log)
        if self.save_best and self.current_rounds == 0 and _rewrites_earlier_rounds(model):
            self._best_model = model.copy()
        return should_stop

    def after_training(self, model: Any) -> Any:
        for booster in _get_boosters(model):
            vars(booster).pop("eval_set", None)
        best_model, self._best_model = self._best_model, None
        return super().after_training(model) if best_model is None else best_model

    def _wrap_eval_set(self, booster: Booster) -> None:
        original_eval_set = booster.eval_set

        def eval_set(evals: Any, iteration: int, feval: Any, output_margin: bool) -> str:
            # Unwrap first, so that a checkpoint that another callback takes has no wrapper.
            vars(booster).pop("eval_set", None)
            fields = original_eval_set(evals, iteration, feval, output_margin).split("\t")
            for data, name in evals:
                value = self._evaluate_matrix(booster, data, has_custom_objective=output_margin)
                # A built-in metric of the same name, such as rmse, would be logged twice a round.
                key = f"{name}-{self.metric_name}:"
                fields = [field for field in fields if not field.startswith(key)]
                fields.append(f"{key}{value!r}")
            return "\t".join(fields)

        booster.eval_set = eval_set

    def _evaluate_matrix(
        self, booster: Booster, data: DMatrix, has_custom_objective: bool
    ) -> float:
        y_pred, output_kind = self._predict_output(booster, data, has_custom_objective)
        weight, group_sizes = data.get_weight(), data.get_group()
        if group_sizes.size and weight.size == group_sizes.size:  # One weight for each query.
            weight = np.repeat(weight, group_sizes)
        return self._metric.compute_value(
            data.get_label(),
            y_pred,
            output_kind,
            sample_weight=weight if weight.size else None,
            group_sizes=group_sizes if group_sizes.size else None,
        )

    def _predict_output(
        self, booster: Booster, data: DMatrix, has_custom_objective: bool
    ) -> tuple[np.ndarray, OutputKind]:
        metric, objective = self._metric.row_metric, _read_config(booster)["objective"]["name"]
        if objective not in _PROBABILITY_OBJECTIVES:
            is_raw = has_custom_objective or objective.startswith("rank:")
            return booster.predict(data), "margins" if is_raw else "values"
        if needs_margins(metric):
            return booster.predict(data, output_margin=True), "margins"
        if isinstance(metric, Classification) and objective == "multi:softmax":
            return softmax(booster.predict(data, output_margin=True), axis=1), "probabilities"
        if isinstance(metric, Classification) and objective == "binary:logitraw":
            return expit(booster.predict(data).astype(float)), "probabilities"
        return booster.predict(data), "probabilities"


class _EstimatorEvalFunction(BoosterMetric):
    """Only for loading: a pickled estimator may hold this class as its `eval_metric`."""

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
        return self.compute_value(y_true, y_pred, "values", sample_weight=sample_weight)


class _TrainEvalFunction(_EstimatorEvalFunction):
    """Only for loading: the `custom_metric` of pickled keywords for `xgboost.train`."""

    def __call__(self, predictions: Any, data: DMatrix) -> tuple[str, float]:  # type: ignore[override]
        weight = data.get_weight()
        value = super().__call__(data.get_label(), predictions, weight if weight.size else None)
        return self.__name__, value


def _get_boosters(model: Any) -> list[Booster]:
    """The model of `xgboost.train`, or that of each fold of `xgboost.cv`."""
    return [model] if isinstance(model, Booster) else [fold.bst for fold in model.cvfolds]


def _read_config(booster: Booster) -> Any:
    return json.loads(booster.save_config())["learner"]


def _rewrites_earlier_rounds(booster: Booster) -> bool:
    """Whether a slice differs from the model of that round, as with `gblinear` and dropout."""
    config = _read_config(booster)["gradient_booster"]
    dropout = config.get("dart_train_param", {})
    has_dropout = any(float(dropout.get(name, 0)) for name in ("rate_drop", "one_drop"))
    return config["name"] == "gblinear" or has_dropout


def early_stopping(metric: Any, rounds: int, *, native: bool = False) -> dict[str, Any]:
    """Keywords for an estimator's constructor, `xgboost.train` or `xgboost.cv`.

    Training stops when the last evaluation set has not improved for `rounds`, and keeps the best.
    All three take the same keywords, so `native` changes nothing.
    """
    return {"callbacks": [_MetricEarlyStopping(BoosterMetric(metric), rounds)]}
