"""Which column plays which role, as far as the options and the columns' names can tell."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

from tallymark.errors import InputError
from tallymark.evaluation.planning.bin_specs import BinSpec, split_bin_spec
from tallymark.evaluation.planning.suggestions import create_choice_error, list_named_pairs
from tallymark.io import column_names
from tallymark.io.dataset import Dataset
from tallymark.io.table_batch import Column
from tallymark.messages import mark_option

type Name = str | int
"""A column's name, or its position from 1."""


@dataclass(frozen=True)
class ColumnOptions:
    """The columns as the user named them. A `Column` is one that was passed as an array."""

    truth: Name | None = None
    pred: Name | None = None
    models: Sequence[Name] = ()
    scores: Sequence[Name] = ()
    confidence: Name | None = None
    by: Sequence[Name | Column] = ()
    weight: Name | Column | None = None
    cluster: Name | Column | None = None
    values: Sequence[Name] = ()
    """Scores that the rows have already: one column in each table, or one for each model."""
    fold: Name | Column | None = None
    unit: Name | Column | None = None
    each: Sequence[Name | Column] = ()
    """Groupings of their own, where those of `by` are crossed."""
    id: Sequence[Name] = ()
    times: Sequence[Name | Column] | None = None
    """None to look for columns of dates."""

    def named(self) -> list[str]:
        single = (self.truth, self.pred, self.confidence, self.weight, self.cluster, self.fold)
        every = (*single, self.unit, *self.models, *self.values, *self.scores, *self.by, *self.each)
        return [str(name) for name in every if isinstance(name, str | Integral)]


class ModelColumns(NamedTuple):
    table: int
    truth: Column
    pred: Column | None
    scores: tuple[Column, ...]
    """Those that the user named, or that are lists where labels were expected."""
    confidence: Column | None
    free: tuple[str, ...]
    """If the user named no predictions, the columns among which scores may be found."""

    @property
    def column(self) -> Column:
        """Where the user named one for each model."""
        return self.pred or self.scores[0]


class ResolvedColumns:
    """The first `sources` tables hold predictions. The truth's comes next, if it has its own."""

    def __init__(self, rows: Dataset, choices: ColumnOptions, sources: int) -> None:
        self._rows, self._choices, self.sources = rows, choices, sources
        self.truth_table = sources if len(rows.ids) > sources else None
        self.states_truth = choices.truth is not None
        self.states_confidence = choices.confidence is not None
        everywhere = range(len(rows.tables))
        self.fold = self._named(choices.fold, everywhere)
        crossed = [(self.fold, None)] if self.fold else self._groups(choices.by, "by")
        self.groupings = [crossed] * bool(crossed) + [
            [x] for x in self._groups(choices.each, "each")
        ]
        self.by = tuple(dict.fromkeys(column for own in self.groupings for column, _ in own))
        self.unbinned_groups = [
            column for grouping in self.groupings for column, bins in grouping if not bins
        ]
        self.weight = self._named(choices.weight, everywhere)
        self.cluster, self.cluster_cut = None, None
        if choices.cluster is not None:
            name, self.cluster_cut = self._split_cut(choices.cluster)
            self.cluster = self._named(name, everywhere)
        self.times = (
            None if choices.times is None else self._all_named(choices.times, everywhere, "time")
        )
        self.unit = self._named(choices.unit, everywhere)
        self.has_values = bool(choices.values)
        if choices.values:
            found = (self._named(name, [k]) for k in range(sources) for name in choices.values)
            self.models = [ModelColumns(c.table, c, c, (), None, ()) for c in filter(None, found)]
            return
        if choices.models:
            preds = [self._named(name, [0]) for name in choices.models]
            truth = self._truth(0, set(filter(None, preds)))
            self.models = [self._model(0, truth, pred, ()) for pred in preds]
            return
        self.models = []
        for number in range(sources):
            pred = self._named(choices.pred, [number])
            scores = self._all_named(choices.scores, [number], "scores")
            truth = self._truth(number, {*filter(None, [pred]), *scores})
            self.models.append(self._model(number, truth, pred, scores))

    def _groups(
        self, wanted: Sequence[Name | Column], option: str
    ) -> list[tuple[Column, BinSpec | None]]:
        everywhere, found = range(len(self._rows.tables)), list[tuple[Column, BinSpec | None]]()
        for given in wanted:
            name, cut = self._split_cut(given)
            found += [(column, cut) for column in self._all_named([name], everywhere, option)]
        self._refuse_repeats([column for column, _ in found], option)
        return found

    def _split_cut(self, given: Name | Column) -> tuple[Name | Column, BinSpec | None]:
        is_column = isinstance(given, str) and any(given in t.columns for t in self._rows.tables)
        return (given, None) if is_column else split_bin_spec(given)

    def named(self, wanted: Sequence[Name], option: str) -> tuple[Column, ...]:
        return self._all_named(wanted, range(len(self._rows.tables)), option)

    def ids(self) -> list[Column]:
        """The columns that tell the last model's rows apart."""
        number = self.models[-1].table
        if stated := self._rows.ids[number]:
            return [Column(number, name) for name in stated]
        likely = filter(column_names.is_id, self._rows.tables[number].columns)
        return list(self._all_named(self._choices.id or list(likely)[:3], [number], "id"))

    def copies(self, column: Column) -> list[Column]:
        """It, and the columns of its name in the other models' tables and the truth's."""
        found = {k: self._rows.tables[k].find(column.name) for k in range(len(self._rows.ids))}
        others = [Column(k, name) for k, name in found.items() if name and k != column.table]
        if self.truth_table:  # A submission may head its predictions with the truth's name.
            others = [other for other in others if other != self.models[0].truth]
        return [column, *others * (column.table < self.sources)]

    def shared(self) -> list[list[Column]]:
        """The sets of columns that say the same of a row in each table."""
        truths = [] if self.has_values else list(dict.fromkeys(m.truth for m in self.models))
        others = filter(
            None, (self.weight, self.cluster, self.fold, self.unit, *(self.times or ()))
        )
        return [truths, *map(self.copies, others)]

    def _named(self, wanted: Name | Column | None, tables: Sequence[int]) -> Column | None:
        if wanted is None or isinstance(wanted, Column):
            return wanted
        for number in tables:
            if (name := self._rows.tables[number].find(wanted)) is not None:
                return Column(number, name)
        first = self._rows.tables[tables[0]]
        raise column_names.create_missing_column_error(wanted, first.columns, first.name)

    def _all_named(
        self, wanted: Sequence[Name | Column], tables: Sequence[int], option: str
    ) -> tuple[Column, ...]:
        listed = column_names.split(wanted, [self._rows.tables[number].find for number in tables])
        found = tuple(filter(None, (self._named(name, tables) for name in listed)))
        self._refuse_repeats(found, option)
        return found

    def _refuse_repeats(self, found: Sequence[Column], option: str) -> None:
        if len(set(found)) < len(found):
            raise InputError(
                f"{mark_option(option)} names a column twice. In Python, values rather than names "
                "go in an array or a series."
            )

    def _free(self, number: int, taken: Set[Column | None]) -> list[str]:
        own = (
            name
            for name in self._rows.tables[number].columns
            if not column_names.is_saved_index(name)
        )
        return [
            x for x in own if Column(number, x) not in taken and x not in self._rows.ids[number]
        ]

    def _usual(self, role: str, number: int, free: list[str]) -> Column | None:
        found = column_names.select_standard_names(role, free)
        if not found and self.truth_table and role != "confidence":
            # The table is there for this role alone, and a submission may copy the key's header.
            found = free if len(free) == 1 else column_names.select_standard_names("truth", free)
        if len(found) > 1:
            where = f"In {self._rows.tables[number].name}, {found} could each be the {role}"
            raise create_choice_error(f"{where}: choose with {mark_option(role)}.", number)
        return Column(number, found[0]) if found else None

    def _truth(self, source: int, taken: Set[Column]) -> Column:
        number = self.truth_table or source
        may_share = source > 0 and not self.truth_table  # B's file need not repeat A's truth.
        truth = self._named(self._choices.truth, [number, 0][: 1 + may_share])
        if truth := truth or self._usual("truth", number, self._free(number, taken)):
            return truth
        if may_share:
            return self.models[0].truth
        shared = set(self._free(number, set())) & set(self._free(0, set()))
        if self.truth_table and len(shared) > 1:
            raise InputError(
                f"Both files have {column_names.format_names(sorted(shared))}. Choose with "
                f"{mark_option('truth')} and {mark_option('pred')}; a truth of several values "
                "must be one column of lists."
            )
        other = "" if self.truth_table else f" or {mark_option('truth_file')}"
        raise self._cannot_tell("truth", number, mark_option("truth") + other, None)

    def _model(
        self, number: int, truth: Column, pred: Column | None, scores: tuple[Column, ...]
    ) -> ModelColumns:
        confidence, width = self._named(self._choices.confidence, [number]), self._rows.width
        taken = {*self.by, self.weight, self.cluster, self.unit, truth, pred, confidence}
        free = self._free(number, taken)
        is_stated = bool(pred or scores)
        has_scores = any(map(column_names.is_score_like, free))
        if not is_stated and (column_names.select_standard_names("pred", free) or not has_scores):
            pred = self._usual("pred", number, free)
        if pred and not scores and not self._choices.models:
            confidence = confidence or self._usual("confidence", number, free)
        if pred and not scores and width(pred) > 1 and width(truth) == 1:
            return ModelColumns(number, truth, None, (pred,), confidence, ())
        rest = [] if is_stated else [x for x in free if Column(number, x) not in (pred, confidence)]
        return ModelColumns(number, truth, pred, scores, confidence, tuple(rest))

    def no_predictions(self, model: ModelColumns) -> InputError:
        options = f"{mark_option('pred')} or {mark_option('scores')}"
        return self._cannot_tell("predictions", model.table, options, model.truth)

    def _cannot_tell(
        self, role: str, table_index: int, options: str, truth: Column | None
    ) -> InputError:
        tables = self._rows.tables
        message = f"Cannot tell which column of {tables[table_index].name} holds the {role}"
        stated = None if self._choices.pred is None else tables[0].find(self._choices.pred)
        pairs = list_named_pairs(
            [truth.name] if truth else tables[self.truth_table or 0].columns,
            [stated] if stated else tables[0].columns,
        )
        suggested = {}
        if len(pairs) == 1 and not (self._choices.scores or self._choices.models):
            suggested = {"truth": pairs[0][0], "pred": pairs[0][1]}
        return create_choice_error(f"{message}: pass {options}.", table_index, suggested)
