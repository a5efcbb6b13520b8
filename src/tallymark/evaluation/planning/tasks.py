"""What to measure when the user has not said: the task that the columns show, and its metrics."""

import re
from collections.abc import Set
from typing import Literal

from tallymark.errors import InputError
from tallymark.evaluation.planning.columns import ResolvedColumns
from tallymark.evaluation.planning.profile import ColumnProfiler
from tallymark.evaluation.planning.score_columns import ScoreColumns
from tallymark.messages import mark_option

type Task = Literal["classification", "regression"]

FROM_SCORES = "classification from scores"
_FEW_VALUES, _MANY_VALUES = 5, 50
_ENTITY_TAG = re.compile(r"O|[BIESLU][-_]\w.*")
_AMOUNT = re.compile(r"[-+(]?[$€£¥₹]?\s?-?\d[\d.,\s]*[%$€£]?\)?")


def _are_entity_tags(labels: Set[str]) -> bool:
    return "O" in labels and len(labels) > 1 and all(map(_ENTITY_TAG.fullmatch, labels))


def find_task(
    survey: ColumnProfiler, roles: ResolvedColumns, stated: Task | None, has_positive: bool
) -> str:
    model, preds = roles.models[0], [model.pred for model in roles.models if model.pred]
    if stated == "regression":
        return stated
    if survey.rows.width(model.truth) > 1:
        advice = f"say what to measure with {mark_option('metrics')}"
        raise InputError(f"The truth has several values in each row: {advice}.")
    truth = survey.glance(model.truth)
    if truth.fractions:
        return stated or "regression"  # Even with a stray word, which will then be pointed out.
    if not stated and truth.words and all(map(_AMOUNT.fullmatch, survey.whole(model.truth).labels)):
        raise InputError(
            f"{model.truth.name!r} holds {min(survey.whole(model.truth).labels)!r} and the like. "
            f"Save amounts without their signs, or pass {mark_option('task', 'classification')}."
        )
    if not stated and truth.words and _are_entity_tags(survey.whole(model.truth).labels):
        raise InputError(
            f"{model.truth.name!r} holds entity tags, which are usually scored by whole entities. "
            "Tallymark has no such metric, and the F1 of single tags is another figure. It scores "
            f"single tags only if {mark_option('metrics')} names a metric."
        )
    if fractional := [pred for pred in preds if survey.glance(pred).fractions]:
        if truth.words and any(map(survey.has_words, fractional)):
            return "classification"
        is_of_classes = has_positive or truth.words or truth.labels <= {"0", "1"}
        return FROM_SCORES if is_of_classes else stated or "regression"
    if not stated and not truth.words and len(truth.labels) > _FEW_VALUES and preds:
        # Amounts rarely repeat and rarely match; classes do one or the other.
        matches, rows = max(survey.matches(model.truth, pred) for pred in preds)
        if len(truth.labels) > min(_MANY_VALUES, rows / 2) and matches < rows / 20:
            raise InputError(
                "These whole numbers could be classes or amounts: pass "
                f"{mark_option('task', 'classification')} or {mark_option('task', 'regression')}."
            )
    return "classification"


def list_default_metrics(
    task: str,
    survey: ColumnProfiler,
    roles: ResolvedColumns,
    scores: ScoreColumns,
    has_positive: bool,
) -> list[str]:
    model, has_rows = roles.models[0], scores.width > 1
    if task == "regression":
        return ["rmse", "mae", "r2", "mse"]
    if task == FROM_SCORES or (model.pred is None and not has_rows):
        return ["auc", "average_precision"]
    seen = map(survey.glance, [model.truth, *(each.pred for each in roles.models if each.pred)])
    has_two_classes = all(not x.fractions and not x.text and x.labels <= {"0", "1"} for x in seen)
    is_of_positive = has_positive or (has_two_classes and scores.width <= 2)
    found = ["accuracy", "balanced_accuracy"]
    found += ["precision", "recall", "f1", "mcc"] if is_of_positive else ["f1:average=macro", "mcc"]
    if scores.columns and (is_of_positive or has_rows):
        return [*found, "auc"]
    # In a comparison it would let --fail-if-worse fail a model that is more often right.
    has_calibration = (model.confidence or scores.confidence) and len(roles.models) == 1
    return [*found, "calibration_error"] if has_calibration else found
