"""What the rows show about a score column, such as that it is a predicted label's confidence."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property

from tallymark.errors import InputError
from tallymark.evaluation.planning.class_names import ClassNameParser
from tallymark.evaluation.planning.columns import ModelColumns
from tallymark.evaluation.planning.profile import ColumnProfiler
from tallymark.evaluation.planning.score_ranges import MIN_CONFIDENCE, ScoreRanges, score_ranges
from tallymark.evaluation.planning.suggestions import create_choice_error
from tallymark.io import column_names
from tallymark.io.table_batch import Column
from tallymark.messages import mark_option


class ScoreChecker:
    def __init__(
        self,
        survey: ColumnProfiler,
        model: ModelColumns,
        ignored: Set[str | None],
        positive: str | None,
        has_labels: bool,
        is_truth_stated: bool,
    ) -> None:
        """`has_labels` says that the metrics name the score columns themselves."""
        self._survey, self._rows, self._model = survey, survey.rows, model
        self._ignored, self._positive, self._has_labels = ignored, positive, has_labels
        self._is_truth_stated = is_truth_stated

    @cached_property
    def _namer(self) -> ClassNameParser:
        truth = self._model.truth
        if (width := self._rows.width(truth)) > 1:
            return ClassNameParser(set(map(str, range(width))), False)
        labels = self._survey.whole(truth).labels - self._ignored
        return ClassNameParser(
            {"0", "1"} if labels <= {"0", "1"} else labels, self._survey.is_typed_text(truth)
        )

    def _columns(self, listed: Sequence[str]) -> tuple[Column, ...]:
        return tuple(Column(self._model.table, name) for name in listed)

    def _doubt(
        self, problem: str, advice: str = "", options: Mapping[str, str | None] | None = None
    ) -> InputError:
        table_index, advice = self._model.table, advice or f"choose with {mark_option('scores')}"
        message = f"In {self._rows.tables[table_index].name}, {problem}: {advice}."
        return create_choice_error(message, table_index, options)

    def _ranges(
        self, columns: Sequence[Column], pred: Column | None, until: Callable[[ScoreRanges], bool]
    ) -> ScoreRanges:
        return score_ranges(self._survey, columns, pred, until)

    def _holds_labels(self, pred: Column) -> bool:
        if self._rows.width(pred) > 1 or self._rows.tables[pred.table].parts[0].is_array:
            return False
        seen = self._survey.glance(pred)
        return not seen.fractions and (seen.words or seen.labels <= self._namer.labels)

    def _list_labels(self, pred: Column) -> Set[str]:
        return self._namer.labels | self._survey.whole(pred).labels

    def _get_positive_label(self, pred: Column) -> str | None:
        has_default = self._list_labels(pred) in ({"0", "1"}, {"-1", "1"})
        return self._positive or ("1" if has_default else None)

    def _compute_trend(self, column_name: str, pred: Column) -> str | None:
        """None unless the column is one number in each row, and the labels are binary."""
        if len(self._list_labels(pred)) > 2 or column_name == pred.name:
            return None
        positive = self._get_positive_label(pred)
        try:
            ranges = self._ranges(
                self._columns([column_name]), pred, lambda x: x.trend(positive) == "overlaps"
            )
        except InputError:
            return None
        return ranges.trend(positive)

    def _is_at_least(self, column: Column, minimum: float) -> bool:
        """Whether it lies in [minimum, 1]."""
        return self._ranges([column], None, lambda x: not x.are_shares(minimum)).are_shares(minimum)

    def _may_be_confidence(self, column: Column, pred: Column) -> bool:
        if len(self._list_labels(pred)) > 2:
            return False
        return self._ranges([column], pred, ScoreRanges.rules_out_confidence).may_be_confidence()

    def _check_truth_is_no_prediction(self, column: Column) -> None:
        """PyCaret 2 and Transformers predict a `label` with the confidence `score`."""
        truth = self._model.truth
        simplified = (
            column_names.normalize_name(truth.name),
            column_names.normalize_name(column.name),
        )
        if self._is_truth_stated or simplified != ("label", "score") or truth.table != column.table:
            return
        is_confidence = self._is_at_least(column, 0.5)
        if is_confidence and self._compute_trend(column.name, truth) in ("overlaps", "falls"):
            raise self._doubt(
                f"{column.name!r} is never below 0.5, so {truth.name!r} could be the prediction",
                f"name the truth with {mark_option('truth')}",
            )

    def _check_for_predicted_labels(self, column: Column) -> None:
        """Some tools call their prediction `label`, and its confidence `score`."""
        normalize = column_names.normalize_name
        name = next((x for x in self._model.free if normalize(x) in ("label", "labels")), None)
        if name and self._is_at_least(column, 0.5 if len(self._namer.labels) <= 2 else 0):
            is_pycaret = normalize(column.name) == "score"
            raise self._doubt(
                f"{name!r} could be the prediction, and {column.name!r} its confidence",
                f"pass {mark_option('pred')} and {mark_option('confidence')}",
                {"pred": name, "confidence": column.name} if is_pycaret else None,
            )

    def reject_confidence_as_score(self, column: Column) -> None:
        """Raise if `column` is never low, whichever of two labels is predicted."""
        model, table = self._model, self._rows.tables[self._model.table]
        candidates = [
            model.pred,
            *self._columns([*filter(column_names.is_prediction_like, table.columns)]),
        ]
        preds = [x for x in dict.fromkeys(candidates) if x and x not in (model.truth, column)]
        is_named_so = bool(column_names.select_standard_names("confidence", [column.name]))
        if not (preds or is_named_so) or not self._is_at_least(column, MIN_CONFIDENCE):
            return
        trends = {}
        for candidate in preds:
            with suppress(InputError):  # A column that is not scored may be unreadable.
                if self._holds_labels(candidate):
                    trends[candidate] = self._compute_trend(column.name, candidate)
        if "rises" in trends.values():
            return
        unordered = (x for x, trend in trends.items() if trend in ("falls", "overlaps"))
        pred = next((x for x in unordered if self._may_be_confidence(column, x)), None)
        advice = (
            f"pass the label as {mark_option('pred')} and this column as "
            f"{mark_option('confidence')}"
        )
        if pred:
            raise self._doubt(
                f"{column.name!r} is never low, whatever {pred.name!r} is, so it is that label's "
                "confidence",
                f"{advice}. If it is the positive class's score, drop column {pred.name!r}",
                {"scores": None, "pred": pred.name, "confidence": column.name},
            )
        if is_named_so and not trends and self._is_at_least(column, 0.5):
            raise self._doubt(
                f"{column.name!r} is never below 0.5, so it is a predicted label's confidence",
                f"{advice}. If it is the positive class's score, rename it 'score'",
            )
