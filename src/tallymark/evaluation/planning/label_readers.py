"""How the labels of a table are read, so that those which the user gives and sees agree."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from tallymark.errors import InputError
from tallymark.evaluation.bindings import LabelColumn
from tallymark.evaluation.planning.columns import ModelColumns
from tallymark.evaluation.planning.profile import ColumnProfiler
from tallymark.inputs.spec import Label
from tallymark.io import parsing
from tallymark.io.parsing import LabelFormat
from tallymark.io.table_batch import Column
from tallymark.messages import mark_option

_EXPORTED_MARKERS = ("NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL")


def normalize_user_label(
    given: Label, survey: ColumnProfiler, truth: Column, keeps_zeros: bool = False
) -> str:
    """A label that the user gave, as the survey spells those of the truth."""
    if isinstance(given, str) and survey.is_typed_text(truth):
        return given
    spelling = LabelFormat(has_text=True, keeps_zeros=keeps_zeros)
    return parsing.interpret_cells(pl.Series([str(given)]), spelling)["label"][0] or str(given)


def create_group_reader(survey: ColumnProfiler, column: Column) -> LabelColumn:
    if not survey.rows.holds_cells(column):
        return LabelColumn(column, None)
    seen = survey.whole(column)
    return LabelColumn(column, seen.spelling(seen.needs_text, seen.has_codes))


def create_id_reader(survey: ColumnProfiler, column: Column) -> LabelColumn:
    """They need only be told apart, so their distinct values are not collected."""
    if not survey.rows.holds_cells(column):
        return LabelColumn(column, None)
    has_text = survey.has_word_ids(column)
    return LabelColumn(column, LabelFormat(has_text=has_text, as_text=True, keeps_zeros=True))


def create_fold_reader(survey: ColumnProfiler, column: Column) -> LabelColumn:
    """As for groups, but `NA` beside `Fold1` is missing."""
    reader = create_group_reader(survey, column)
    if reader.spelling and reader.spelling.has_text and not survey.has_word_ids(column):
        return reader._replace(spelling=reader.spelling._replace(has_text=False))
    return reader


class LabelReader:
    """For the truths and, if `reads_predictions`, the predicted labels that meet them."""

    def __init__(
        self, survey: ColumnProfiler, models: Sequence[ModelColumns], reads_predictions: bool
    ) -> None:
        self._survey, self._truth = survey, models[0].truth
        truths = [model.truth for model in models]
        preds = [model.pred for model in models if model.pred and reads_predictions]
        flat = [column for column in (*truths, *preds) if survey.rows.width(column) == 1]
        seen = {column: survey.whole(column) for column in flat if survey.holds_cells(column)}
        for truth, pred in zip(truths, preds, strict=False):
            if truth in flat and pred in flat:
                self._check_comparable(truth, pred)
        self._has_codes = any(seen[truth].has_codes for truth in truths if truth in seen)
        as_text = self._has_codes or any(each.needs_text for each in seen.values())
        self._spellings = dict.fromkeys(flat if as_text else (), LabelFormat(as_text=True))
        self._spellings |= {c: each.spelling(as_text, self._has_codes) for c, each in seen.items()}
        # A model that always answers `none` has no other word to show that this is text.
        if any(each.text for each in seen.values()):
            for column in (column for column, each in seen.items() if not each.numbers):
                self._spellings[column] = self._spellings[column]._replace(has_text=True)
        self._flat_columns = flat
        self._are_text = as_text or survey.is_typed_text(self._truth)

    def column(self, column: Column) -> LabelColumn:
        return LabelColumn(column, self._spellings.get(column), self._survey.rows.width(column))

    def of_user(self, given: Label) -> Label:
        if not (self._are_text or isinstance(given, str)):
            return given
        return self.of_survey(
            normalize_user_label(given, self._survey, self._truth, self._has_codes)
        )

    def of_survey(self, label: str) -> Label:
        return label if self._are_text else parsing.as_number(label)

    @cached_property
    def _text_labels(self) -> pl.Series:
        columns = [x for x in self._flat_columns if self._are_text and self._text_and_numbers(x)[0]]
        spelled_labels = (self._survey.whole(column).spelled() for column in columns)
        return pl.concat([pl.Series("label", [], pl.String), *spelled_labels]).unique()

    def find_placeholder_label(self) -> str | None:
        """A text label that R or pandas would have written for a missing value."""
        labels = self._text_labels
        return next(iter(labels.filter(labels.is_in(_EXPORTED_MARKERS)).sort()), None)

    def find_similar_labels(self) -> tuple[str, str] | None:
        """Two text labels that differ only in case, width, outer spaces or a full stop."""
        labels = self._text_labels
        keys = labels.str.normalize("NFKC").str.to_uppercase().str.strip_chars()
        frame = pl.DataFrame({"key": keys.str.strip_chars_end("."), "label": labels})
        similar = frame.filter(pl.col("key").is_duplicated()).sort("key", "label")["label"]
        return (similar[0], similar[1]) if len(similar) else None

    def _text_and_numbers(self, column: Column) -> tuple[bool, bool]:
        survey = self._survey
        if survey.holds_cells(column) or not survey.rows.item_types(column):
            return survey.whole(column).text, survey.whole(column).numbers
        return survey.is_typed_text(column), not survey.is_typed_text(column)

    def _check_comparable(self, truth: Column, pred: Column) -> None:
        survey, kinds = self._survey, {c: self._text_and_numbers(c) for c in (truth, pred)}
        for text, numbers in ((truth, pred), (pred, truth)):
            if kinds[text] == (True, False) and kinds[numbers] == (False, True):
                advice = (
                    f" For scores, pass {mark_option('threshold')} and {mark_option('pos_label')}."
                )
                raise InputError(
                    f"Column {text.name!r} holds text and column {numbers.name!r} numbers, which "
                    f"never match.{advice * survey.glance(numbers).fractions}"
                )
        has_stray_text = kinds[pred][0] and survey.whole(pred).fractions
        if has_stray_text and survey.whole(truth).labels <= {"0", "1"}:
            raise InputError(
                f"Column {pred.name!r} looks like scores rather than labels: pass "
                f"{mark_option('threshold', 0.5)}."
            )
