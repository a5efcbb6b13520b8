"""Deciding which columns each metric reads, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from tallymark.errors import InputError
from tallymark.evaluation.bindings import (
    SKIPPED_HIT,
    BatchConverter,
    ColumnBinding,
    ColumnCopy,
    GroupColumn,
    NumberColumns,
)
from tallymark.evaluation.binning import DateBins, NumericBins
from tallymark.evaluation.planning import (
    bin_specs,
    contradictions,
    label_readers,
    state_size,
    tasks,
)
from tallymark.evaluation.planning.columns import ModelColumns, Name, ResolvedColumns
from tallymark.evaluation.planning.metric_request import MetricRequest, parse_metric_requests
from tallymark.evaluation.planning.profile import ColumnProfiler
from tallymark.evaluation.planning.score_columns import ScoreColumns, ScoreFinder
from tallymark.evaluation.planning.score_inputs import score_inputs
from tallymark.evaluation.planning.simplify_table import are_zero_or_one, simplify_converter
from tallymark.evaluation.planning.time_columns import add_times
from tallymark.evaluation.simplify import create_proportion_metric
from tallymark.evaluation.slice_results import SliceSearchOptions
from tallymark.evaluation.spec import (
    OVERALL,
    EvaluationSpec,
    Grouping,
    MetricSpec,
    create_class_grouping,
    list_model_names,
)
from tallymark.inputs.spec import Label, NanPolicy
from tallymark.io import column_names
from tallymark.io.dataset import Dataset
from tallymark.io.table_batch import Column
from tallymark.messages import mark_option
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.calibration import Calibration
from tallymark.metrics.mean import Mean
from tallymark.metrics.per_unit import PerUnit
from tallymark.uncertainty.results import IntervalOptions

# Below this NumPy finishes before Numba would have loaded.
_SMALL_BYTES = 8 << 20
_DIFFERENT_KINDS = (
    f"The models have different kinds of prediction: pass {mark_option('pred')} or "
    f"{mark_option('scores')} with a name or position that every table has."
)


class EvaluationOptions(NamedTuple):
    metrics: Sequence[str | Metric]
    also: Sequence[str]
    task: tasks.Task | None
    pos_label: Label | None
    nan_policy: NanPolicy
    has_details: bool
    uncertainty: IntervalOptions | None
    runs: Mapping[str, Sequence[str]] | None = None
    """For a leaderboard, the names of each recipe's runs, in the models' order."""
    higher_is_better: bool | None = None
    """Of values that are scores already. None if the user has not said."""
    ties: str | None = None
    """How the rows' order breaks ties in a ranking, if it means anything."""
    gaps: bool = False
    reference: str | None = None
    worst: int = 0
    settings: IntervalOptions = IntervalOptions()
    slices: SliceSearchOptions | None = None
    slice_columns: Sequence[Name] = ()
    """With none, every column that could describe a row."""
    has_requirements: bool = False

    @property
    def defaults(self) -> dict[str, str]:
        policy = {} if self.nan_policy == "raise" else {"nan_policy": self.nan_policy}
        return {**policy, "ties": self.ties} if self.ties else {**policy}


class Plan(NamedTuple):
    feeder: BatchConverter
    task: str
    columns: dict[str, Sequence[Column]]
    """The first model's that are read, by role."""
    of_scores: MetricSpec | None = None
    """For the worst rows, a measure that reads the scores or the confidence."""
    similar_labels: tuple[str, str] | None = None
    placeholder_label: str | None = None


class Planner:
    def __init__(self, rows: Dataset, roles: ResolvedColumns, request: EvaluationOptions) -> None:
        self._rows, self._roles, self._models, self._request = rows, roles, roles.models, request
        self._truth = self._models[0].truth
        self._preds = [model.pred for model in self._models if model.pred]
        if 0 < len(self._preds) < len(self._models):
            raise InputError(_DIFFERENT_KINDS)
        compared = [*(model.truth for model in self._models), *self._preds]
        self._survey = ColumnProfiler(
            rows, compared * (not roles.has_values), roles.unbinned_groups, roles.weight
        )
        self._wanted = parse_metric_requests([*request.metrics, *request.also], request.defaults)
        self._feeds: dict[tuple[ColumnBinding, ...], int] = {}
        """Each model's, with the number by which a measure names them."""
        self._columns: dict[str, Sequence[Column]] = {"truth": [self._truth], "by": roles.by}

    def plan(self) -> Plan:
        rows, roles, survey = self._rows, self._roles, self._survey
        if roles.has_values:
            task, measures = "values", self._of_given_values()
        else:
            task = "" if self._request.metrics else self._add_usual_metrics()
            measures = list(map(self._measure, self._wanted))
        read_groups = (
            label_readers.create_fold_reader if roles.fold else label_readers.create_group_reader
        )
        groups = [
            [
                bin_specs.create_bins(rows, c, cut) if cut else read_groups(survey, c)
                for c, cut in own
            ]
            for own in roles.groupings
        ]
        request = self._request
        reads_counts = request.uncertainty or request.has_requirements or request.slices
        if roles.unit or not (reads_counts or request.worst):
            measures = state_size.choose_states(measures, survey, roles)
        spec = self._spec(tuple(map(self._over_units, measures)), list(map(self._grouping, groups)))
        of_scores = self._scores_of_mistakes(measures) if self._request.worst else None
        weight = roles.weight and self._numbers([roles.weight])
        cluster: GroupColumn | None = roles.cluster and label_readers.create_id_reader(
            survey, roles.cluster
        )
        if roles.cluster and roles.cluster_cut:
            cluster = bin_specs.create_bins(rows, roles.cluster, roles.cluster_cut)
        unit = roles.unit and label_readers.create_id_reader(survey, roles.unit)
        shared: list[tuple[str, GroupColumn | NumberColumns | None]]
        shared = [("weights", weight), ("clusters", cluster), ("units", unit)]
        shared += [("folds" if roles.fold else "groups", x) for reads in groups for x in reads]
        copies = [
            ColumnCopy(role, read, column)
            for role, read in shared
            if read
            for column in roles.copies(read.columns[0])[1:]
        ]
        feeder = BatchConverter(
            spec, list(zip(*self._feeds, strict=True)), groups, weight, cluster, copies, unit,
            is_paired_by_id=rows.pairing == "id", shares_truth=not rows.is_trec,
        )  # fmt: skip
        numeric = [
            c for each in feeder.reads() if isinstance(each, NumberColumns) for c in each.columns
        ]
        feeder = simplify_converter(replace(feeder, notation=rows.notation(numeric)), rows)
        if spec.uncertainty or self._request.slices:
            feeder = add_times(feeder, rows, roles)
        are_values = all(each.reading.predictions == "values" for each in spec.measures)
        for role in ("weight", "cluster", "unit"):
            self._columns[role] = list(filter(None, [getattr(roles, role)]))
        if any(each.reading.wider == "classes" for each in spec.measures):
            task = task or "ranking"
        task = task or ("regression" if are_values else "classification")
        reads_labels = not roles.has_values and any(map(self._reads_labels, self._wanted))
        similar_labels = self._labels.find_similar_labels() if reads_labels else None
        placeholder = self._labels.find_placeholder_label() if reads_labels else None
        return Plan(feeder, task, self._columns, of_scores, similar_labels, placeholder)

    def _grouping(self, reads: Sequence[GroupColumn]) -> Grouping:
        orders = [
            each.names
            if isinstance(each, NumericBins)
            else self._rows.tables[each.column.table].category_order(each.column.name)
            for each in reads
        ]
        cut: Any = {(NumericBins,): "bands", (DateBins,): "periods"}.get(tuple(map(type, reads)))  # type: ignore[arg-type]
        return Grouping(tuple(each.column.name for each in reads), tuple(orders), cut=cut)

    def _scores_of_mistakes(self, measures: Sequence[MetricSpec]) -> MetricSpec | None:
        """What says how sure the model was of each label, even if no metric reads that."""
        if any(each.reading.predictions == "values" for each in measures):
            return None
        for each in (x for x in measures if x.is_of_confidence or x.reading.is_binary):
            return each
        has_confidence = self._models[0].confidence or self._scores[0].confidence
        if not (self._scores[0].columns or has_confidence):
            return None
        name = "auc" if self._scores[0].columns else "calibration_error"
        return self._measure(parse_metric_requests([name], {})[0])

    def _over_units(self, measure: MetricSpec) -> MetricSpec:
        metric, has_units = measure.metric, bool(self._roles.unit)
        is_wrapped = any(each.is_per_unit and each.name == measure.name for each in self._wanted)
        if is_wrapped or (has_units and not metric.takes_units):
            metric = PerUnit(metric, measure.name)
        if has_units and metric.settings().get("ties") == "trec" and not self._request.ties:
            raise InputError("ties=trec orders equal scores by document, so it needs TREC files.")
        return measure._replace(metric=metric, has_units=has_units)

    def _spec(self, measures: tuple[MetricSpec, ...], asked: Sequence[Grouping]) -> EvaluationSpec:
        rows, request = self._rows, self._request
        is_alone, is_flat, groupings = (
            len(self._models) == 1 and not request.runs,
            rows.width(self._truth) == 1 and not self._roles.has_values,
            [OVERALL, *asked],
        )
        if is_flat and not is_alone and not request.runs:
            preds = [feeds[0].pred for feeds in self._feeds]
            have_rows = [isinstance(pred, NumberColumns) and pred.is_matrix for pred in preds]
            groupings += create_class_grouping(
                measures, [have_rows[each.feed] for each in measures]
            )
        has_classes = is_alone and is_flat and (request.has_details or not request.metrics)
        of_labels = (
            m for m in measures if m.reading.predictions == "labels" and not m.reading.is_binary
        )
        models, recipes = (
            list_model_names(request.runs) if request.runs else ("AB"[: len(self._models)], None)
        )
        return EvaluationSpec(
            tuple(models),
            measures,
            tuple(groupings),
            request.uncertainty,
            pairs_from=next(of_labels, None) if has_classes else None,
            has_plots=is_alone and request.has_details and not self._roles.has_values,
            is_small=rows.size < _SMALL_BYTES,
            recipes=recipes,
            gaps=request.gaps,
            reference=request.reference,
        )

    def _add_usual_metrics(self) -> str:
        request, roles, survey = self._request, self._roles, self._survey
        has_positive = request.pos_label is not None
        task = tasks.find_task(survey, roles, request.task, has_positive)
        only_labels = request.nan_policy == "miss" and bool(self._preds)
        scores = ScoreColumns() if task == "regression" or only_labels else self._scores[0]
        usual = tasks.list_default_metrics(task, survey, roles, scores, has_positive)
        usual = [name for name in usual if not (only_labels and name == "calibration_error")]
        self._wanted = parse_metric_requests([*usual, *request.also], request.defaults)
        return task

    @cached_property
    def _finders(self) -> list[ScoreFinder]:
        def spelled(given: Label | None) -> str | None:
            return (
                None
                if given is None
                else label_readers.normalize_user_label(given, self._survey, self._truth)
            )

        ignored = {spelled(each.labels.get("ignore_index")) for each in self._wanted}
        readers = [each for each in self._wanted if each.needs_scores or not self._preds]
        has_labels = bool(self._request.metrics) and all("labels" in m.labels for m in readers)
        positive = spelled(self._request.pos_label)
        settings = ignored, positive, has_labels, self._roles.states_truth
        return [ScoreFinder(self._survey, model, *settings) for model in self._models]

    @cached_property
    def _scores(self) -> list[ScoreColumns]:
        are_needed = not self._preds or any(each.needs_scores for each in self._wanted)
        found = [finder.find(are_needed) for finder in self._finders]
        for model, scores in zip(self._models, found, strict=True):
            if not (model.pred or scores.columns):
                raise self._roles.no_predictions(model)
        # A lone score that names no class is that of class 1.
        kinds = {(s.width, frozenset(s.classes or ["1"][: s.width == 1])) for s in found}
        if len(kinds) > 1 or len({bool(s.confidence) for s in found}) > 1:
            raise InputError(_DIFFERENT_KINDS)
        return found

    @cached_property
    def _labels(self) -> label_readers.LabelReader:
        reads_predictions = any(map(self._reads_labels, self._wanted))
        return label_readers.LabelReader(self._survey, self._models, reads_predictions)

    def _reads_confidence(self, each: MetricRequest) -> bool:
        model = self._models[0]
        if not isinstance(each.metric, Calibration) or self._roles.states_confidence:
            return isinstance(each.metric, Calibration)
        scores = self._scores[0]
        return bool(model.pred and (model.confidence or scores.confidence)) and not scores.columns

    def _reads_labels(self, each: MetricRequest) -> bool:
        compares = each.reading.predictions == "labels" and not each.needs_scores
        return bool(self._preds) and (
            compares or self._reads_confidence(each) or self._derives_scores(each)
        )

    @cached_property
    def _binary_confidences(self) -> list[Column]:
        """One for each model, or none."""
        pairs = zip(self._finders, self._scores, strict=True)
        columns = [finder.find_binary_confidence(scores) for finder, scores in pairs]
        return list(filter(None, columns)) if all(columns) else []

    def _derives_scores(self, request: MetricRequest) -> bool:
        """Whether its scores are computed from the predicted labels and their confidence."""
        takes_probabilities = (
            request.needs_scores and "from_logits" not in request.metric.settings()
        )
        return takes_probabilities and bool(self._binary_confidences)

    def _measure(self, each: MetricRequest) -> MetricSpec:
        if each.metric.is_unary:
            raise InputError(
                f"A table needs a metric of a truth and predictions, or for {each.name} the "
                f"column of its values as {mark_option('value')}."
            )
        if each.reading.predictions == "values":
            return self._of_values(each)
        reader, declared = self._labels, each.metric.declared
        options = each.typed_labels(reader.of_user)
        if self._request.pos_label is not None and "pos_label" in declared:
            options.setdefault("pos_label", reader.of_user(self._request.pos_label))
        if self._reads_confidence(each):
            return self._of_confidence(each, options.get("ignore_index"))
        if self._derives_scores(each):
            return self._create_derived_score_measure(each, options)
        if not self._reads_labels(each):
            return self._of_scores(each, options)
        if "pos_label" in declared and any(other.needs_scores for other in self._wanted):
            # Text labels have no positive class but the one whose score is in the table.
            classes = self._scores[0].classes or ()
            if len(classes) == 1 and classes[0] not in ("0", "1", "-1"):
                options.setdefault("pos_label", reader.of_survey(classes[0]))
        return MetricSpec(each.name, each.built(options), self._number(self._label_feeds()))

    def _number(self, feeds: Sequence[ColumnBinding]) -> int:
        return self._feeds.setdefault(tuple(feeds), len(self._feeds))

    def _numbers(self, columns: Sequence[Column]) -> NumberColumns:
        return NumberColumns(tuple(columns), self._rows.width(columns[0]))

    def _label_feeds(self) -> list[ColumnBinding]:
        self._columns["prediction"], read = self._preds[:1], self._labels.column
        pairs = [(model.truth, model.pred) for model in self._models if model.pred]
        orders = (self._rows.tables[c.table].category_order(c.name) for pair in pairs for c in pair)
        scale = tuple(next(filter(None, orders), ()))
        return [ColumnBinding(read(truth), read(pred), scale=scale) for truth, pred in pairs]

    def _of_values(self, each: MetricRequest) -> MetricSpec:
        def values(model: ModelColumns) -> NumberColumns:
            likely = [
                Column(model.table, name) for name in model.free if column_names.is_score_like(name)
            ]
            are_members = each.reading.wider == "members" and len(likely) > 1
            if not (model.pred or model.scores or len(likely) == 1 or are_members):
                raise self._roles.no_predictions(model)
            return self._numbers([model.pred] if model.pred else model.scores or likely)

        feeds = [
            ColumnBinding(self._numbers([model.truth]), values(model)) for model in self._models
        ]
        if not self._rows.is_trec:
            feeds = [
                contradictions.check_value_feed(self._rows, finder, each.metric, feed)
                for finder, feed in zip(self._finders, feeds, strict=True)
            ]
        self._columns["prediction" if self._preds else "scores"] = feeds[0].pred.columns
        return MetricSpec(each.name, each.built({}), self._number(feeds))

    def _of_given_values(self) -> list[MetricSpec]:
        """Their mean comes after any other metric of them."""
        for each in (each for each in self._wanted if not each.metric.is_unary):
            raise InputError(
                f"{mark_option('value')} gives each row's score, so it takes no "
                f"{mark_option('metrics')} of a truth and predictions, such as {each.name}."
            )
        request, is_higher = self._request, self._choose_direction()
        if are_zero_or_one(self._rows, self._preds):
            metric, truth = create_proportion_metric("mean", is_higher, request.nan_policy)
        else:
            metric, truth = Mean(higher_is_better=is_higher, nan_policy=request.nan_policy), 0
        reads = [self._numbers([column]) for column in self._preds]
        self._columns |= {"truth": [], "value": self._preds[:1]}
        others = [
            MetricSpec(
                each.name, each.built({}), self._number([ColumnBinding(x, x) for x in reads])
            )
            for each in self._wanted
        ]
        feeds = [ColumnBinding(x, x, fixed_truth=truth) for x in reads]
        return [*others, MetricSpec("mean", metric, self._number(feeds), is_value_mean=True)]

    def _choose_direction(self) -> bool:
        """Higher values are better by default, unless a name says otherwise and it matters."""
        request = self._request
        if request.higher_is_better is not None:
            return request.higher_is_better
        is_judged = len(self._models) > 1 or request.runs or request.slices or request.worst
        losses = [column.name for column in self._preds if column_names.is_loss_like(column.name)]
        if losses and is_judged:
            raise InputError(
                f"Column {losses[0]!r} is named like a loss: pass "
                f"{mark_option('lower_is_better', True)} or "
                f"{mark_option('higher_is_better', True)}."
            )
        return not losses

    def _of_confidence(self, each: MetricRequest, ignored: Label | None) -> MetricSpec:
        if not self._preds:
            raise InputError(
                f"{mark_option('confidence')} goes with the labels in {mark_option('pred')}."
            )
        feeds = self._label_feeds()
        for number, model in enumerate(self._models):
            if not (column := model.confidence or self._scores[number].confidence):
                raise InputError(_DIFFERENT_KINDS)
            feeds[number] = feeds[number]._replace(
                confidence=NumberColumns((column,)), ignore_index=ignored
            )
            self._columns.setdefault("confidence", [column])
        metric = each.built({"labels": None, "pos_label": None, "ignore_index": SKIPPED_HIT})
        return MetricSpec(each.name, metric, self._number(feeds), is_of_confidence=True)

    def _create_derived_score_measure(
        self, request: MetricRequest, options: dict[str, Any]
    ) -> MetricSpec:
        positive = options.get("pos_label", options.get("labels", [self._labels.of_user(1)])[-1])
        feeds = [
            feed._replace(confidence=NumberColumns((column,)), positive_label=positive)
            for feed, column in zip(self._label_feeds(), self._binary_confidences, strict=True)
        ]
        self._columns["confidence"] = self._binary_confidences[:1]
        return MetricSpec(request.name, request.built(options), self._number(feeds))

    @cached_property
    def _checked_scores(self) -> list[ScoreColumns]:
        """What every metric of scores reads, for each model. The checks pass over the rows."""
        by_model = [f.or_predictions(s) for f, s in zip(self._finders, self._scores, strict=True)]
        for finder, scores in zip(self._finders, by_model, strict=True):
            contradictions.check_scores(self._rows, finder, self._truth, scores.columns)
        return by_model

    def _of_scores(self, each: MetricRequest, options: dict[str, object]) -> MetricSpec:
        found = self._checked_scores
        self._columns["scores" if self._scores[0].columns else "prediction"] = found[0].columns
        named = list(map(self._labels.of_survey, found[0].classes or ()))
        inputs = score_inputs(each, options, found, named, self._rows.width(self._truth) == 1)
        truths = (self._labels.column(model.truth) for model in self._models)
        number = self._number(list(map(ColumnBinding, truths, inputs.by_model, strict=True)))
        return MetricSpec(each.name, each.built(inputs.options), number, inputs.score_labels)
