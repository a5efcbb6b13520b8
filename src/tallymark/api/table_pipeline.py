"""The way from paired tables to the table of results: roles, a plan, one pass, and the finish."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tallymark.analysis.worst_rows import WorstRows
from tallymark.errors import InputError, capture_warnings
from tallymark.evaluation.accumulator import Accumulator
from tallymark.evaluation.bindings import LabelColumn
from tallymark.evaluation.finalize import finalize_accumulator
from tallymark.evaluation.planning.columns import ColumnOptions, ResolvedColumns
from tallymark.evaluation.planning.pairing import check_row_order, check_single_model
from tallymark.evaluation.planning.planner import EvaluationOptions, Plan, Planner
from tallymark.evaluation.planning.stacked_rows import reject_stacked_rows
from tallymark.evaluation.planning.suggestions import ColumnChoiceError, format_column_table
from tallymark.evaluation.planning.trec_defaults import apply_trec_defaults
from tallymark.evaluation.results import EvaluationResult
from tallymark.evaluation.unit_rows import has_weights_within_units
from tallymark.io import column_names
from tallymark.io.dataset import Dataset
from tallymark.io.table_batch import Column
from tallymark.messages import mark_option
from tallymark.metrics.composite import Suite, require_scalars
from tallymark.metrics.options import require
from tallymark.metrics.resolve import require_directions
from tallymark.uncertainty.results import TIME_BLOCKS


def _plan_rows(
    rows: Dataset, choices: ColumnOptions, request: EvaluationOptions, sources: int
) -> tuple[ResolvedColumns, Plan]:
    roles = ResolvedColumns(rows, choices, sources)
    if request.runs and len(roles.models) > sources:
        runs = {model.column.name: [""] for model in roles.models}
        require(len(runs) == len(roles.models), "A model's column is named twice.")
        request = request._replace(runs=runs)
    if request.runs and request.nan_policy in ("omit", "miss"):
        rows.shared = roles.shared()
    reject_stacked_rows(rows, roles, is_leaderboard=bool(request.runs))
    return roles, Planner(rows, roles, request).plan()


def _are_options_accepted(
    rows: Dataset,
    choices: ColumnOptions,
    request: EvaluationOptions,
    sources: int,
    options: Mapping[str, str | None],
) -> bool:
    """Whether the plan and the first batch succeed with these column options."""
    if not options or choices.models:
        return False
    changes: dict[str, Any] = dict(options)
    if "scores" in changes:
        changes["scores"] = list(filter(None, [changes["scores"]]))
    try:
        with capture_warnings():
            feeder = _plan_rows(rows, replace(choices, **changes), request, sources)[1].feeder
            first = rows.fold(feeder.columns, feeder.accumulate, Accumulator.merged, lambda _: True)
            finalize_accumulator(first, len(feeder.spec.models) == 1, request.has_requirements)
    except InputError:
        return False
    return True


def evaluate_rows(
    rows: Dataset, choices: ColumnOptions, request: EvaluationOptions, sources: int
) -> EvaluationResult:
    """The first `sources` tables hold predictions. The truth's comes next, if it has its own."""
    if rows.is_trec:
        choices, request = apply_trec_defaults(choices, request)
    try:
        roles, plan = _plan_rows(rows, choices, request, sources)
    except ColumnChoiceError as error:
        if not _are_options_accepted(rows, choices, request, sources, error.suggested_options):
            error.suggested_options = {}
            error.column_table = format_column_table(rows, error.table_index)
        raise
    feeder, spec = plan.feeder, plan.feeder.spec
    if len(spec.models) > 1 or spec.recipes:
        for measure in spec.measures:
            suite = Suite({measure.name: measure.metric})
            require_scalars(suite, "A comparison")
            require_directions(suite, "A comparison")
    if len(rows.ids) > 1:
        reads = [read for feeds in feeder.feeds for feed in feeds for read in feed[:3] if read]
        weights = roles.copies(roles.weight) if roles.weight else []
        check_row_order(rows, {*weights, *(column for read in reads for column in read.columns)})
    elif roles.fold and len(spec.models) == 1:
        check_single_model(rows, roles.fold, roles.ids() if choices.id else ())
    # Labels repeat, and equal rows can be measured as one with a weight.
    counts_repeats: bool | None = (
        all(isinstance(each, LabelColumn) for each in feeder.reads())
        and all(each.metric.statistics[0].has_fixed_size for each in spec.measures)
        and not (spec.uncertainty or spec.has_units)
    )
    columns = feeder.columns
    if counts_repeats and all(map(rows.holds_arrays, columns)):
        counts_repeats = None  # Measuring these is quicker than counting them.
    found = rows.fold(columns, feeder.accumulate, Accumulator.merged, counts_repeats=counts_repeats)
    if not found.rows[0][0]:
        raise InputError(
            f"Each of the {found.omitted:,} rows has a missing value, so none is left to score."
        )
    findings = finalize_accumulator(found, len(spec.models) == 1, request.has_requirements)
    notes = list(dict.fromkeys(note for table in rows.tables for note in table.notes))
    for each in spec.measures if spec.uncertainty else ():
        notes += [f"{each.name} is not one number, so it has no interval."] * (
            not each.metric.is_scalar
        )
    notes += [
        f"{name} has no value in {left_out:,} of {units:,} units, which its mean leaves out."
        for name, (units, left_out) in findings.units.items()
        if left_out
    ]
    notes += [
        f"{key.model} has no value of {key.metric} in most units."
        for key in sorted(key for key in findings.mostly_undefined if not key.columns)
        if len(spec.models) > 1
    ]
    notes += _describe_time_blocks(findings) if spec.time_axes else ()
    notes += [
        f"Column {name!r} is not checked for dependence in time: it differs between the tables, "
        "or some part lacks it."
        for name in feeder.unchecked_times
    ]
    if spec.has_units and feeder.weight and has_weights_within_units(found):
        notes.append("The weights vary within a unit, so they weigh rows, and units count equally.")
    if plan.similar_labels:
        notes.append("{!r} and {!r} count as different labels.".format(*plan.similar_labels))
    if plan.placeholder_label:
        notes.append(
            f"{plan.placeholder_label!r} counts as a label, since the others are text. If it marks "
            "a missing value, empty those cells."
        )
    slices = worst = None
    if request.slices:
        from tallymark.analysis.slices.table_slices import find_table_slices  # It brings in SciPy.

        slices = find_table_slices(
            rows, roles, feeder, request.slices, request.slice_columns, request.settings
        )
        for why in dict.fromkeys(slices.left_out.values()):
            unsearched = [name for name, own in slices.left_out.items() if own == why]
            notes.append(
                f"Not searched for slices ({why}): {column_names.format_names(unsearched, 30)}."
            )
    if request.worst:
        worst = WorstRows(feeder, plan.of_scores, roles.ids(), request.worst).find(rows)
    return replace(
        findings,
        slices=slices,
        worst=worst,
        read=_summarize_inputs(rows, roles, plan),
        notes=[
            *notes,
            *_describe_unused_columns(roles, {*columns, *plan.columns.get("scores", ())}),
        ],
        paths=[path for table in rows.tables for path in table.paths],
    )


def _describe_time_blocks(findings: EvaluationResult) -> Iterator[str]:
    methods = {
        result.method
        for row in findings.table
        for result in (row.interval, row.difference)
        if result
    }.union(*(ranking.list_methods() for ranking in findings.rankings.values()))
    if by_blocks := sorted(method for method in methods if TIME_BLOCKS in method):
        yield (
            f"Some intervals and tests allow for dependence in time ({'; '.join(by_blocks[:3])}). "
            f"{mark_option('time', 'none')} takes the rows as independent."
        )


def _summarize_inputs(rows: Dataset, roles: ResolvedColumns, plan: Plan) -> dict[str, str]:
    found, sources = {"source": rows.tables[0].name}, roles.sources
    if recipes := plan.feeder.spec.recipes:
        files = list(dict.fromkeys(t.whole_name for t in rows.tables[:sources]))
        found = {
            "source": column_names.format_names(files) if files[1:] else files[0],
            "models": str(len(recipes)),
        }
    elif sources > 1:
        found = {"A": rows.tables[0].name, "B": rows.tables[1].name}
    elif len(roles.models) > 1:
        columns = [model.column for model in roles.models]
        found |= {"A": columns[0].name, "B": columns[1].name}
    found["task"] = plan.task
    if rows.is_trec:
        measures = plan.feeder.spec.measures
        by_id = any(each.metric.settings().get("ties") == "trec" for each in measures)
        return found | ({"ties": "by document id, descending, as in trec_eval"} if by_id else {})
    for role in (
        "truth",
        "prediction",
        "scores",
        "confidence",
        "value",
        "unit",
        "weight",
        "cluster",
        "by",
    ):
        listed = [column.name for column in plan.columns.get(role, ())]
        if listed and not (
            role in ("prediction", "scores", "value") and len(roles.models) > sources
        ):
            role = "fold" if role == "by" and roles.fold else role
            found[role] = ", ".join(listed if len(listed) < 7 else [*listed[:3], "...", listed[-1]])
    if axes := plan.feeder.spec.time_axes:
        found["time"] = ", ".join(dict.fromkeys(axis.name for axis in axes))
    positives = {each.reading.pos_label for each in plan.feeder.spec.measures} - {None, 1}
    if positives:
        found["positive class"] = ", ".join(sorted(map(str, positives)))
    if roles.truth_table:
        found["truth"] += f" in {rows.tables[sources].name}"
    if len(rows.ids) > 1:
        ids = " = ".join(dict.fromkeys(", ".join(each) for each in rows.ids))
        found["paired by"] = ids if rows.pairing == "id" else "position"
    return found


def _describe_unused_columns(roles: ResolvedColumns, used: set[Column]) -> Iterator[str]:
    model = roles.models[0]
    unused = [
        name
        for name in model.free
        if Column(model.table, name) not in used
        and (column_names.is_score_like(name) or column_names.is_prediction_like(name))
    ]
    if unused:
        yield (
            f"Not scored: {column_names.format_names(unused)}. {mark_option('pred')} and "
            f"{mark_option('scores')} choose the columns."
        )
