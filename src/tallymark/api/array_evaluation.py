"""`interval`, `compare` and `leaderboard`, for arrays."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tallymark.api.array_plan import plan_arrays
from tallymark.errors import InputError
from tallymark.evaluation.batch_accumulator import accumulate
from tallymark.evaluation.finalize import finalize_accumulator
from tallymark.evaluation.results import EvaluationResult
from tallymark.evaluation.spec import (
    list_model_names,
)
from tallymark.inputs.keys import as_keys
from tallymark.metrics.base import Metric
from tallymark.metrics.composite import (
    Grouped,
    Suite,
    get_member_metrics,
    require_scalars,
    unwrap_grouped,
)
from tallymark.metrics.options import require
from tallymark.metrics.resolve import as_metric, require_directions
from tallymark.metrics.unit_mean import OfUnits, OfUnitValues
from tallymark.report.leaderboard_view import Leaderboard
from tallymark.report.result_views import ComparisonReport
from tallymark.statistics.state import State
from tallymark.uncertainty.intervals import UNDEFINED, compute_interval
from tallymark.uncertainty.results import Interval, IntervalOptions, Method, require_few_models
from tallymark.uncertainty.variance import Sample


def interval(
    metric: Any,
    y_true: Any = None,
    y_pred: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    units: Any = None,
    clusters: Any = None,
    time: Any = None,
    level: float = 0.95,
    n_resamples: int = 1000,
    seed: int = 0,
    method: Method = "auto",
) -> Any:
    """A metric's value with a confidence interval: `.value`, `.low`, `.high` and `.method`.

    `metric` is an object, a function such as `tm.f1_score`, or a name such as "f1:average=macro".
    Without `y_true` and `y_pred` it is for the rows that `metric` has taken in. Rows with the same
    value in `clusters` are resampled together, and so are those of one of `units`. Rows that are
    close in `time` may be dependent. A suite gives a dict by name, and `groups` a dict by group.

    >>> found = tm.interval(tm.Accuracy(), [1] * 50, [1] * 45 + [0] * 5)
    >>> found.value, round(found.low, 3), round(found.high, 3), found.method
    (0.9, 0.786, 0.957, 'Wilson')
    """
    settings = IntervalOptions(level, n_resamples, seed, method)
    inner = unwrap_grouped(metric := as_metric(metric))
    require_scalars(inner, "An interval")
    if y_true is not None:
        y_true, y_pred, sample_weight = metric.in_order(y_true, y_pred, sample_weight)
    is_grouped, found = groups is not None or inner is not metric, dict[Any, dict[str, Interval]]()
    if y_true is None and y_pred is None:
        require(
            all(each is None for each in (sample_weight, groups, units, clusters, time)),
            "Weights, groups, units, clusters and times need y_true and y_pred.",
        )
        found = _compute_state_intervals(metric, inner, settings)
    else:
        findings = _evaluate_arrays(
            metric,
            y_true,
            {"y_pred": y_pred},
            sample_weight,
            groups,
            units,
            clusters,
            time,
            settings,
        )
        for row in findings.table:
            if row.interval and bool(row.group) == is_grouped:
                found.setdefault(row.group[0] if is_grouped else (), {})[row.metric] = row.interval

    def shaped(known: Mapping[str, Interval]) -> Any:
        by_name = {name: known.get(name, UNDEFINED) for name in get_member_metrics(inner)}
        return by_name if isinstance(inner, Suite) else by_name[str(inner.name)]

    return (
        {g: shaped(each) for g, each in found.items()} if is_grouped else shaped(found.get((), {}))
    )


def _compute_state_intervals(
    metric: Metric, inner: Metric, settings: IntervalOptions
) -> dict[Any, dict[str, Interval]]:
    states, suite = metric.states(), inner if isinstance(inner, Suite) else Suite([inner])
    values = metric.finish(states)
    found: dict[Any, dict[str, Interval]] = {g: {} for g in ([()] if inner is metric else values)}
    for name, member, (state,) in suite.members(states):
        parts = [((), state)] if inner is metric else []
        if state is not None and state.groups is not None:
            parts = list(zip(state.groups.tolist(), member.statistics[0].split(state), strict=True))
        if isinstance(member, OfUnits) and state and state.units and not state.sums.any():
            for group, each in _compute_unit_intervals(
                member, state.units, inner is not metric, settings
            ):
                found[group][name] = each
            continue
        if state is not None and state.is_nested:
            raise InputError(
                f"{name} has taken rows along several axes, such as pixels or tokens, and its "
                "state does not say which belong together: pass y_true and y_pred."
            )
        for group, part in parts:
            found[group][name] = compute_interval(Sample(member, part, settings))
    return found


def _compute_unit_intervals(
    metric: OfUnits, state: State, is_grouped: bool, settings: IntervalOptions
) -> Iterable[tuple[Any, Interval]]:
    if not len(state.groups):
        return []
    values = metric.means.unit_values(metric.means.of_units, state)
    groups = as_keys(group for group, _ in state.groups) if is_grouped else None
    found = interval(OfUnitValues(metric=metric), *values, groups=groups, **vars(settings))
    return found.items() if is_grouped else [((), found)]


def compare(
    metric: Any,
    y_true: Any,
    pred_a: Any,
    pred_b: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    units: Any = None,
    clusters: Any = None,
    time: Any = None,
    level: float = 0.95,
    n_resamples: int = 1000,
    seed: int = 0,
    method: Method = "auto",
) -> Any:
    """Whether model B differs from model A on the same rows, beyond noise.

    The result has `.a`, `.b`, `.difference` (b - a) with its `.low` and `.high`, `.p_value`,
    `.method`, a `.verdict`, and the same for each of `.classes` and `.groups`. A suite gives a
    report with one such result for each name.

    >>> found = tm.compare(tm.Accuracy(), [1] * 50, [1] * 40 + [0] * 10, [1] * 48 + [0] * 2)
    >>> round(found.difference, 2), found.p_value, found.outcome
    (0.16, 0.0078125, 'better')
    """
    settings = IntervalOptions(level, n_resamples, seed, method)
    inner = unwrap_grouped(metric := as_metric(metric))
    require_scalars(inner, "A comparison")
    require_directions(inner, "A comparison")
    preds = {"pred_a": pred_a, "pred_b": pred_b}
    report = ComparisonReport(
        _evaluate_arrays(
            metric, y_true, preds, sample_weight, groups, units, clusters, time, settings
        )
    )
    return report if isinstance(inner, Suite) else report[str(inner.name)]


def leaderboard(
    metric: Any,
    y_true: Any,
    models: Mapping[str, Any],
    *,
    sample_weight: Any = None,
    units: Any = None,
    clusters: Any = None,
    time: Any = None,
    folds: Any = None,
    level: float = 0.95,
    n_resamples: int = 1000,
    seed: int = 0,
) -> Leaderboard:
    """Which of many models of the same rows is best, and which differences are beyond noise.

    `models` gives each name its predictions, or a list with those of each run. `folds` says in
    which fold of a cross-validation each row was predicted. For `Mean`, `y_true` is None. The
    result has `.standings` from the best, `.pairs` of comparisons, and a `.verdict`.

    >>> right = {"old": 30, "new": 48, "newer": 47}
    >>> models = {name: [1] * rows + [0] * (50 - rows) for name, rows in right.items()}
    >>> board = tm.leaderboard(tm.Accuracy(), [1] * 50, models)
    >>> [(each.model, each.rank_low, each.rank_high) for each in board.standings]
    [('new', 1, 2), ('newer', 1, 2), ('old', 3, 3)]
    """
    settings, metric = IntervalOptions(level, n_resamples, seed), as_metric(metric)
    require(not isinstance(metric, Grouped), "A leaderboard ranks its models on all the rows.")
    require_scalars(metric, "A leaderboard")
    require_directions(metric, "A leaderboard")
    require(
        folds is None or (clusters is None and time is None),
        "Whole folds are the units, so pass no clusters or time.",
    )
    if not isinstance(models, Mapping):
        require(hasattr(models, "columns"), "models must be a dict from names to predictions.")
        models = {name: models[name] for name in models.columns}
    require_few_models(len(models))
    require(y_true is None or hasattr(y_true, "__len__"), "y_true must have an entry for each row.")
    rows = None if y_true is None else len(y_true)
    runs = {str(name): _list_runs(given, rows) for name, given in models.items()}
    require(len(runs) == len(models), "Two models have the same name.")
    names, recipes = list_model_names(
        {k: [str(n + 1) for n in range(len(own))] for k, own in runs.items()}
    )
    require(len(names) > (folds is None), "A leaderboard needs two models or more.")
    preds = dict(zip(names, chain.from_iterable(runs.values()), strict=True))
    rows = max(map(len, preds.values())) if rows is None else rows
    for name, pred in preds.items():
        require(len(pred) == rows, f"Model {name!r} has {len(pred):,} rows, not {rows:,}.")
    return Leaderboard(
        _evaluate_arrays(
            metric, y_true, preds, sample_weight, folds, units, clusters, time, settings, recipes
        )
    )


def _list_runs(given: Any, rows: int | None) -> Sequence[Any]:
    """A list is of runs if its items have an entry for each row, and it has not."""
    if not hasattr(given, "__len__"):
        raise InputError(f"A model's predictions must be an array, not {given!r}.")
    if not isinstance(given, list | tuple) or not given or np.ndim(given[0]) == 0:
        return [given]
    if len(given) != rows:
        return given if rows is None or any(len(each) == rows for each in given) else [given]
    require(
        len(given[0]) != rows,
        f"A list of {rows} lists of {rows} could be runs or score rows. For rows, pass an array.",
    )
    return [given]


def _evaluate_arrays(metric: Metric, *arguments: Any) -> EvaluationResult:
    try:
        return finalize_accumulator(accumulate(*plan_arrays(metric, *arguments)))
    except InputError as error:
        error.role_names = {"y_pred": "values"} if metric.is_unary else error.role_names
        raise
