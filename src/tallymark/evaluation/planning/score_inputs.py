"""Which of the score columns a metric gets, in which order, and what it is told of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tallymark.errors import InputError
from tallymark.evaluation.bindings import NumberColumns
from tallymark.evaluation.planning.metric_request import MetricRequest
from tallymark.evaluation.planning.score_columns import ScoreColumns
from tallymark.inputs.spec import Label
from tallymark.io import column_names
from tallymark.messages import mark_option
from tallymark.metrics.classification.auc import AveragePrecisionScore, OfScores
from tallymark.metrics.classification.calibration import Calibration


class ScoreInputs(NamedTuple):
    by_model: list[NumberColumns]
    options: dict[str, Any]
    """The metric's options that name labels."""
    score_labels: tuple[Label, ...] | None = None


def score_inputs(
    each: MetricRequest,
    options: dict[str, Any],
    scores: Sequence[ScoreColumns],
    named: list[Label],
    is_flat: bool,
) -> ScoreInputs:
    """`named` are the first model's classes as labels. `is_flat` says that each truth is one."""
    first, stated, positive = scores[0], options.get("labels"), options.get("pos_label")
    as_they_are = [NumberColumns(own.columns, own.width // len(own.columns)) for own in scores]

    def arranged(order: Sequence[Label]) -> list[NumberColumns]:
        spelling = dict(zip(named, first.classes or (), strict=True))
        by_class = [dict(zip(own.classes or (), own.columns, strict=True)) for own in scores]
        return [NumberColumns(tuple(own[spelling[label]] for label in order)) for own in by_class]

    if first.width == 1:
        if named and positive not in (None, named[0]):
            raise InputError(
                f"Column {first.columns[0].name!r} holds the score of {named[0]!r}, not of "
                f"{positive!r}. Make {named[0]!r} the positive class, or subtract the column from "
                "1 and call it 'score'. If only its name is wrong, rename it so."
            )
        return ScoreInputs(as_they_are, options | ({"pos_label": named[0]} if named else {}))
    if not is_flat:
        return ScoreInputs(arranged(sorted(named)) if named else as_they_are, options)
    if stated and len(stated) == first.width and not set(stated) <= set(named):
        named = []  # The user's labels overrule the names, as for `prob_0` of label 1.
    classes = named or stated or list(range(first.width))
    if positive is not None and positive not in classes:
        raise InputError(
            f"The positive class is {positive!r}, but the scores are for "
            f"{column_names.format_names(classes)}."
        )
    positive = 1 if positive is None and set(classes) in ({0, 1}, {-1, 1}) else positive
    if first.width == 2 and positive is None and _needs_positive_class(each):
        raise InputError(
            f"{each.name} differs between the classes {column_names.format_names(classes)}: pass "
            f"{mark_option('pos_label')}, or {mark_option('average', 'macro')} for their mean."
        )
    if first.width == 2 and positive is not None and _needs_positive_column_only(each, options):
        if stated:
            options = options | {"labels": None, "pos_label": positive}
        if named:
            return ScoreInputs(arranged([positive]), options)
        return ScoreInputs(
            [_select_score_column(own, classes.index(positive)) for own in as_they_are], options
        )
    if not named:
        return ScoreInputs(as_they_are, options)
    if stated and set(stated) == set(named):
        return ScoreInputs(arranged(stated), options)
    if each.reading.predictions == "labels":
        # With `labels`, a class that no row has would count in a macro average.
        return ScoreInputs(arranged(named), options, tuple(named))
    if stated:
        raise InputError(
            f"The score columns are for {column_names.format_names(named)}, and "
            f"{mark_option('labels')} names others."
        )
    order = named if each.metric.is_scalar else sorted(named)
    return ScoreInputs(arranged(order), options | {"labels": order})


def _needs_positive_column_only(each: MetricRequest, options: dict[str, Any]) -> bool:
    """A metric that ranks or thresholds takes the positive class's column alone.

    So does calibration, if that class is named.
    """
    own = {*each.metric.settings(), *each.stated_options}
    ranks = isinstance(each.metric, OfScores) and "average" not in own
    if isinstance(each.metric, Calibration) and options.get("pos_label") is not None:
        return "from_logits" not in own
    return (ranks or each.reading.threshold is not None) and "from_logits" not in own


def _needs_positive_class(request: MetricRequest) -> bool:
    is_averaged = "average" in {*request.stated_options, *request.metric.settings()}
    return isinstance(request.metric, AveragePrecisionScore) and not is_averaged


def _select_score_column(scores: NumberColumns, position: int) -> NumberColumns:
    is_list = scores.width > 1
    return scores._replace(pick=position) if is_list else NumberColumns((scores.columns[position],))
