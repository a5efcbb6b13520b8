"""Which columns hold a model's scores, and which class each belongs to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tallymark.errors import InputError
from tallymark.evaluation.planning.class_names import ColumnClasses
from tallymark.evaluation.planning.score_checks import ScoreChecker
from tallymark.evaluation.planning.score_ranges import ScoreRanges
from tallymark.io import column_names
from tallymark.io.table_batch import Column
from tallymark.messages import mark_option


class ScoreColumns(NamedTuple):
    columns: tuple[Column, ...] = ()
    width: int = 0
    """How many scores a row has."""
    classes: tuple[str, ...] | None = None
    """Whose they are, spelled as the truth's labels. None if the labels are their positions."""
    confidence: Column | None = None
    """A lone probability that turned out to be the predicted label's."""


class ScoreFinder(ScoreChecker):
    def find(self, are_needed: bool) -> ScoreColumns:
        """Scores that no metric asked for are taken only if it is plain which they are."""
        model = self._model
        if model.scores:
            return self._checked(model.scores, is_stated=True)
        families = column_names.score_families(model.free)
        several = [each for each in families if len(each) > 1]
        candidates = (
            [each for each in several if len(several) == 1 or self._namer.classes(each)]
            or several
            or [[name] for name in column_names.select_standard_names("scores", model.free)]
            or [each for each in families if self._namer.classes(each)]
        )
        if not candidates and are_needed and len(model.free) > 1:
            named = self._namer.families(model.free)
            candidates = list(filter(self._are_probabilities, named))
        if len(candidates) > 1 and are_needed:
            listed = " and ".join(f"[{column_names.format_names(each)}]" for each in candidates[:6])
            raise self._doubt(f"{listed} could each be the scores")
        if len(candidates) != 1:
            return ScoreColumns()
        scores = self._checked(self._columns(candidates[0]), is_stated=False)
        may_be_confidence = scores.width == 1 and not (scores.classes or model.confidence)
        if model.pred and may_be_confidence and not self._survey.glance(model.pred).fractions:
            return self._lone_probability(scores, model.pred)
        if may_be_confidence and not model.pred:
            self._check_truth_is_no_prediction(scores.columns[0])
            self._check_for_predicted_labels(scores.columns[0])
        return scores

    def _suggest_scores(self, score_names: Sequence[str]) -> dict[str, str]:
        pred = self._model.pred
        kept = {"pred": pred.name} if pred and self._holds_labels(pred) else {}
        return {"scores": ",".join(score_names), **kept}

    def or_predictions(self, scores: ScoreColumns) -> ScoreColumns:
        """What a metric of scores reads: a column of predictions too, unless it holds labels."""
        model, pred = self._model, self._model.pred
        if pred is None or model.scores:
            return scores
        if not self._holds_labels(pred):
            if scores.columns:
                listed = column_names.format_names([column.name for column in scores.columns])
                raise self._doubt(f"{pred.name!r} and {listed} could each be the scores")
            return ScoreColumns((pred,), self._rows.width(pred))
        if scores.columns:
            return scores
        others = list(filter(column_names.is_score_like, self._rows.tables[model.table].columns))
        is_evident = len(others) == 1 and self._compute_trend(others[0], pred) == "rises"
        raise self._doubt(
            f"{pred.name!r} holds labels, and a metric needs scores",
            f"name their column with {mark_option('scores')}",
            self._suggest_scores(others) if is_evident else None,
        )

    def reject_competing_scores(self) -> None:
        """For a ranking metric, which reads the prediction as scores whatever it holds."""
        pred, others = (
            self._model.pred,
            column_names.select_standard_names("scores", self._model.free),
        )
        if pred and others:
            raise self._doubt(
                f"{column_names.format_names([pred.name, *others])} could each be the scores"
            )

    def find_binary_confidence(self, scores: ScoreColumns) -> Column | None:
        """With two classes, the predicted label and this column determine the positive's score."""
        pred, confidence = self._model.pred, self._model.confidence or scores.confidence
        if scores.columns or not (pred and confidence and self._holds_labels(pred)):
            return None
        is_evident = self._may_be_confidence(confidence, pred) and (
            self._is_at_least(confidence, 0.5)
            or self._compute_trend(confidence.name, pred) != "rises"
        )
        return confidence if is_evident else None

    def _checked(self, columns: tuple[Column, ...], is_stated: bool) -> ScoreColumns:
        if len(columns) == 1 and (width := self._rows.width(columns[0])) > 1:
            return ScoreColumns(columns, width)
        named = self._classes([column.name for column in columns])
        if len(columns) > 1 and not self._has_labels and self._rows.width(self._model.truth) == 1:
            self._check_for_models(columns, named, is_stated)
            if not named and self._model.pred:
                self._check_positions(columns, self._model.pred)
        return ScoreColumns(columns, len(columns), named and named.labels)

    def _classes(self, listed: list[str]) -> ColumnClasses | None:
        table = self._rows.tables[self._model.table]
        is_pandas_default = listed == ["0"] and "1" not in table.columns
        is_unnamed = not table.parts[0].has_header or table.parts[0].is_array or is_pandas_default
        if is_unnamed or column_names.select_standard_names("scores", listed) == listed:
            return None
        return self._namer.classes(listed)

    def _check_for_models(
        self, columns: Sequence[Column], named: ColumnClasses | None, is_stated: bool
    ) -> None:
        """Several models' scores for one class look much like one model's for several."""
        labels, listed = self._namer.labels, [column.name for column in columns]
        is_plain, is_binary = bool(named and named.is_plain), len(labels) <= 2
        claimed = set(named.labels if named and is_plain else ())
        # A number that no row has as its label is a rare class. A word may be `prob_max`.
        are_numbered = not is_binary and claimed >= labels and all(map(str.isdecimal, claimed))
        if (claimed and claimed <= labels) or are_numbered or (is_stated and not is_binary):
            return
        ranges = self._ranges(columns, None, lambda found: not found.are_shares())
        are_classes = ranges.sum_to_one(len(columns))
        may_be_logits = not ranges.are_shares() and (is_stated or (is_plain and not is_binary))
        if (named or is_stated) and (are_classes or may_be_logits):
            return
        by_name = zip(listed, named.labels if named else (), strict=False)
        of_labels = [name for name, label in by_name if label in labels]
        is_evident = is_plain and len(labels) == len(of_labels) < len(listed)
        problem = "do not sum to 1, so may be models" if named or is_stated else "name no classes"
        raise self._doubt(
            f"{column_names.format_names(listed)} {problem}",
            f"pass one model's column as {mark_option('scores')}, or if they are classes list them "
            f"there in the labels' order, which {mark_option('labels')} can state",
            self._suggest_scores(of_labels)
            if is_evident and self._are_probabilities(of_labels)
            else None,
        )

    def _are_probabilities(self, listed: Sequence[str]) -> bool:
        columns = self._columns(listed)
        try:
            ranges = self._ranges(columns, None, lambda found: not found.sum_to_one(len(columns)))
        except InputError:
            return False  # They hold no numbers.
        return ranges.sum_to_one(len(columns))

    def _check_positions(self, columns: Sequence[Column], pred: Column) -> None:
        """Only their order says whose scores these are. The predictions can show it wrong."""
        winners = self._ranges(columns, pred, lambda found: not found.winners()).winners()
        if any(label.isdecimal() and int(label) != winner for label, winner in winners.items()):
            raise InputError(
                f"The highest of {column_names.format_names([column.name for column in columns])} "
                f"is not at the position that {pred.name!r} names. List them in the labels' order "
                f"with {mark_option('scores')}."
            )

    def _lone_probability(self, scores: ScoreColumns, pred: Column) -> ScoreColumns:
        """The positive class's rises with the prediction. The top class's is never low."""
        (column,), labels = scores.columns, self._list_labels(pred)
        positive = self._get_positive_label(pred)
        is_binary = len(labels) <= 2

        def is_settled(found: ScoreRanges) -> bool:
            if not is_binary:
                return not found.are_shares()
            return found.trend(positive) in ("rises", "overlaps") and found.rules_out_confidence()

        ranges = self._ranges([column], pred, is_settled)
        trend = ranges.trend(positive)
        # The other class's score falls too, and is low for one label.
        may_be_top = ranges.may_be_confidence() if trend == "overlaps" else ranges.are_shares(0.5)
        may_be_top = may_be_top if is_binary else ranges.are_shares()
        if may_be_top and (not is_binary or trend in ("falls", "overlaps")):
            return ScoreColumns(confidence=column)
        is_unproved = trend == "negative" or (trend == "rises" and ranges.may_part_by_chance())
        is_either = is_unproved and ranges.are_shares(math.nextafter(0.5, 1))
        if is_binary and positive and (trend == "falls" or is_either):
            raise self._doubt(
                f"{column.name!r} is high where {pred.name!r} is negative",
                f"pass it as {mark_option('confidence')} if it is the predicted label's "
                f"probability, or as {mark_option('scores')} with its class as "
                f"{mark_option('pos_label')}",
            )
        return scores
