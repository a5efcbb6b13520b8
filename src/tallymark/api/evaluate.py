"""`evaluate`: from a file or frame to a report."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, get_args

from tallymark.analysis.requirements import Requirement, evaluate_requirements
from tallymark.api import model_sources, option_checks
from tallymark.api.open_dataset import open_rows
from tallymark.api.table_pipeline import evaluate_rows
from tallymark.errors import InputError
from tallymark.evaluation.planning.bin_specs import split_bin_spec
from tallymark.evaluation.planning.columns import ColumnOptions, Name
from tallymark.evaluation.planning.planner import EvaluationOptions
from tallymark.evaluation.planning.tasks import Task
from tallymark.evaluation.slice_results import SliceSearchOptions
from tallymark.evaluation.spec import list_model_names
from tallymark.host_internals.polars import accept_all_arrow_types
from tallymark.inputs.spec import Label, NanPolicy
from tallymark.io.partition import ReadOptions
from tallymark.io.table_batch import Column
from tallymark.messages import mark_option
from tallymark.metrics import options as checks
from tallymark.metrics.base import Metric
from tallymark.report.leaderboard_view import Leaderboard
from tallymark.report.result_views import ComparisonReport, Report
from tallymark.uncertainty.results import IntervalOptions

_ROLES = {"y_true": "the truth", "y_pred": "the prediction", "sample_weight": "the weight"}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


def evaluate(
    source: Any,
    truth: Any = None,
    pred: Name | None = None,
    metrics: Sequence[str | Metric] | str | Metric | None = None,
    by: Any = None,
    *,
    scores: Sequence[Name] | Name | None = None,
    confidence: Name | None = None,
    weight: Any = None,
    pos_label: Label | None = None,
    truth_file: Any = None,
    id: Sequence[Name] | Name | None = None,
    by_position: bool = False,
    task: Task | None = None,
    nan_policy: NanPolicy = "raise",
    header: bool | None = None,
    separator: str | None = None,
    quoting: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    intervals: bool = False,
    cluster: Any = None,
    level: float = 0.95,
    n_resamples: int = 1000,
    seed: int = 0,
    scheduler: Any = None,
    details: bool = False,
    also: Sequence[str] = (),
    progress: bool = False,
    against: Any = None,
    models: Sequence[Name] | str | None = None,
    value: Sequence[Name] | Name | None = None,
    lower_is_better: bool = False,
    leaderboard: bool = False,
    model_column: Name | None = None,
    run: Name | None = None,
    fold: Any = None,
    unit: Any = None,
    each: Any = None,
    gaps: bool = False,
    reference: Any = None,
    slices: Sequence[Name] | Name | bool | None = None,
    depth: int | None = None,
    min_rows: int | None = None,
    worst: int | None = None,
    require: Sequence[str] | str = (),
    title: str | None = None,
    higher_is_better: bool = False,
    time: Any = None,
) -> Any:
    """Score a file, glob, folder, frame, stream or Dask collection, in batches of bounded size.

    It gives a `Report`. Columns go by name, or by position from 1. Those with usual names are found
    unaided, and without `metrics` the task's usual ones are taken. `truth`, `by`, `weight`, `unit`,
    `cluster` and `time` may also be arrays or series, with a value for each row. The others are
    those of `tallymark score`, and four more: `details` gathers what `write_html` shows, and `also`
    adds metrics to the usual ones. `against` names a second model's source, or `models` two columns
    of this one, for the result of `tallymark compare`. With `leaderboard`, `model_column` or `fold`
    it gives that of `tallymark leaderboard`; `source` may then be a list with a path for each
    model, or a dict from each name to a source or a list of its runs.

    >>> frame = {"label": [0, 1, 1, 0], "pred": [0, 1, 0, 0], "site": ["a", "a", "b", "b"]}
    >>> report = tm.evaluate(frame, metrics=["accuracy"], by="site")
    >>> report.metrics, [group.metrics for group in report.groups]
    ({'accuracy': 0.75}, [{'accuracy': 1.0}, {'accuracy': 0.5}])
    """
    for option, chosen, allowed in (
        ("nan_policy", nan_policy, get_args(NanPolicy.__value__)),
        ("task", task, (None, *get_args(Task.__value__))),
        ("decimal", decimal, (None, ".", ",")),
    ):
        checks.require(
            chosen in allowed, f"{mark_option(option)} must be one of {allowed}, not {chosen!r}."
        )
    separator = _SEPARATORS.get(separator or "", separator)
    is_character = separator is None or (len(separator.encode()) == 1 and separator not in '"\r\n')
    checks.require(
        is_character, f"{mark_option('separator')} takes one ASCII character, tab or space."
    )
    for option, names in (
        ("pred", [pred]),
        ("confidence", [confidence]),
        ("scores", _to_list(scores)),
        ("value", _to_list(value)),
        ("model_column", [model_column, run]),
    ):
        are_names = all(name is None or _is_name(name) for name in names)
        checks.require(are_names, f"{mark_option(option)} takes names of columns, not values.")
    if truth is not None and not _is_name(truth):
        checks.require(
            truth_file is None, f"The truth is given twice: leave out {mark_option('truth_file')}."
        )
        truth, truth_file = None, truth
    compared, values = (
        _to_list(x.split(",") if isinstance(x, str) else x) for x in (models, value)
    )
    is_ranked = leaderboard or model_column is not None or fold is not None
    requirements = list(map(Requirement.parse, _to_list(require)))
    also = [*_to_list(also), *(x.metric for x in requirements if x.metric)]
    gaps = gaps or any(x.needs_gaps for x in requirements)
    intervals = intervals or any(x.field for x in requirements)
    if values:  # Their mean is always taken.
        metrics, also = [m for m in (*_to_list(metrics), *_to_list(also)) if m != "mean"], ()
    ignores_time = isinstance(time, str) and time.strip().lower() == "none"
    time = None if ignores_time else time
    option_checks.check(
        truth=truth, truth_file=truth_file, pred=pred, scores=scores, confidence=confidence,
        task=task, pos_label=pos_label, against=against, models=models, model_column=model_column,
        run=run, fold=fold, cluster=cluster, time=time, value=value, by=by,
        leaderboard=is_ranked, lower_is_better=lower_is_better,
        higher_is_better=higher_is_better, each=each, gaps=gaps,
        reference=reference, slices=slices, depth=depth, min_rows=min_rows, worst=worst, unit=unit,
    )  # fmt: skip
    in_columns = compared if models is not None else values if values[1:] else None
    if in_columns is not None and not is_ranked:
        option_checks.check_compared(
            "value" if values else "models", in_columns, against is not None
        )
    is_comparison = against is not None or bool(in_columns)
    option_checks.check_diagnosis(
        requirements, gaps, worst, is_comparison and not is_ranked, by, each
    )
    settings = IntervalOptions(level, n_resamples, seed)
    limits = (
        None
        if slices in (None, False)
        else SliceSearchOptions(3 if depth is None else depth, min_rows)
    )
    searched = [] if isinstance(slices, bool) else _to_list(slices)
    has_uncertainty = intervals or gaps or is_comparison or is_ranked
    has_uncertainty = has_uncertainty or cluster is not None or time is not None
    beside: dict[str, Any] = {}

    def column(given: Any, role: str) -> Name | Column | None:
        if given is None or _is_name(given):
            return given if isinstance(given, str | None) else int(given)
        name = str(getattr(given, "name", None) or role)
        beside[name := name if name not in beside else f"{name} {len(beside) + 1}"] = given
        return Column(len(sources) + (truth_file is not None), name)

    def columns(given: Sequence[Any], role: str = "group") -> list[Name | Column]:
        return [found for own in given if (found := column(own, role)) is not None]

    groups, apart, times = (_to_list(x) if _are_names(x, source) else [x] for x in (by, each, time))
    named = truth, pred, confidence, weight, cluster, fold, unit, model_column, run
    every = [
        *named,
        *compared,
        *values,
        *_to_list(scores),
        *groups,
        *apart,
        *searched,
        *_to_list(id),
        *times,
    ]
    asked = [str(split_bin_spec(name)[0]) for name in every if _is_name(name)]
    asked += [part for name in asked for part in name.split(",")]
    try:
        with tempfile.TemporaryDirectory(prefix="tallymark-") as scratch, accept_all_arrow_types():
            options = ReadOptions(
                scratch, tuple(asked), header, separator, quoting, decimal, encoding, sheet
            )
            sources: Sequence[Any] = [source] if against is None else [source, against]
            runs = None
            if is_ranked:
                splitting = [name for name in (model_column, run) if name is not None]
                sources, runs = model_sources.find(
                    source, in_columns, splitting, options, fold is not None
                )
            choices = ColumnOptions(
                truth, pred, compared, _to_list(scores), confidence,
                columns(groups),
                column(weight, "weight"), column(cluster, "cluster"), values, column(fold, "fold"),
                column(unit, "unit"), columns(apart), _to_list(id),
                None if time is None and not ignores_time else columns(times, "time"),
            )  # fmt: skip
            request = EvaluationOptions(
                _to_list(metrics), _to_list(also), task, pos_label,
                nan_policy, details, settings if has_uncertainty else None, runs,
                higher_is_better if higher_is_better or lower_is_better else None,
                None, gaps, _format_reference_group(reference), worst or 0, settings, limits,
                searched, bool(requirements),
            )  # fmt: skip
            titles = list_model_names(runs)[0] if runs and len(sources) > 1 else ()
            rows = open_rows(
                sources, truth_file, beside, options, _to_list(id), by_position, scheduler,
                progress, titles,
            )  # fmt: skip
            findings = evaluate_rows(rows, choices, request, len(sources))
            outcomes = evaluate_requirements(requirements, findings)
            findings = replace(findings, requirements=outcomes, title=title)
    except InputError as error:
        of_models = {"pred": "models", "scores": "models"} if models is not None else {}
        error.role_names, error.option_names = _ROLES, {"units": "unit", **of_models}
        raise
    return (Leaderboard if is_ranked else ComparisonReport if is_comparison else Report)(findings)


def _format_reference_group(group: object) -> str | None:
    return None if group is None else ",".join(map(str, _to_list(group)))


def _is_name(value: object) -> bool:
    return isinstance(value, str | Integral)


def _are_names(by: Any, source: Any) -> bool:
    """A list is of names. An array is of values, unless it is a choice of the source's columns."""
    if not (hasattr(by, "dtype") or hasattr(by, "type")) or _is_name(by):
        return True
    columns: Any = getattr(source, "columns", None)
    is_index = type(by).__name__ == type(columns).__name__ == "Index"
    return is_index and by.dtype.kind == "O" and bool(by.isin(columns).all())


def _to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return (
        list(value)
        if isinstance(value, Iterable) and not isinstance(value, str | Metric)
        else [value]
    )
