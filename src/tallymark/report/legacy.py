"""Converts the reports and comparisons that the first release pickled, which had no result table.

That release stored no row count in a comparison of arrays or of a group, so `rows` is None there.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tallymark.evaluation.results import EvaluationResult, ResultRow
from tallymark.evaluation.spec import OVERALL, Grouping, MetricSpec
from tallymark.metrics.classification.accuracy import Accuracy
from tallymark.metrics.result_utils import attach_classes
from tallymark.uncertainty.results import Difference

_MODELS = ("A", "B")
_UNKNOWN_ROW_COUNT: Any = None
_DIFFERENCE_KEYS = ("a", "b", "difference", "low", "high", "p_value", "adjusted_p_value", "method")


def convert_legacy_state(state: dict[str, Any]) -> EvaluationResult:
    """`state` is the pickled `__dict__`. The comparisons within it have been converted already."""
    if "difference" in state:
        return _convert_comparison(state)
    return _convert_comparison_report(state) if "by" in state else _convert_report(state)


def _convert_report(state: dict[str, Any]) -> EvaluationResult:
    groups = [state | {"by": {}}, *map(vars, state["groups"])]
    groupings = {tuple(group["by"]): Grouping(tuple(group["by"])) for group in groups}
    table = [
        ResultRow(
            _MODELS[0], groupings[tuple(group["by"])], tuple(group["by"].values()), group["rows"],
            name, attach_classes(value, state["labels"].get(name)), group["intervals"].get(name),
        )
        for group in groups
        for name, value in group["metrics"].items()
    ]  # fmt: skip
    return EvaluationResult(
        table, _MODELS[:1], state["directions"], state["level"], omitted=state["omitted"],
        labels=state["labels"], classes=state["classes"], confusions=state["confusions"],
        read=state["read"], notes=state["notes"],
    )  # fmt: skip


def _convert_comparison(state: dict[str, Any]) -> EvaluationResult:
    name, level, higher_is_better = state["name"], state["level"], state["higher_is_better"]
    difference = Difference(*(state[key] for key in _DIFFERENCE_KEYS))
    if difference.adjusted_p_value < 1 - level:
        is_better = (difference.difference > 0) == higher_is_better
        difference = difference._replace(outcome="better" if is_better else "worse")
    by_class = Grouping(("class",), recall=MetricSpec("recall", Accuracy()))
    table = [
        ResultRow(_MODELS[1], OVERALL, (), _UNKNOWN_ROW_COUNT, name, state["b"], None, difference),
        *_list_group_results(by_class, state["classes"]),
        *_list_group_results(Grouping(("group",)), state["groups"]),
    ]
    return EvaluationResult(table, _MODELS, {name: higher_is_better}, level)


def _list_group_results(grouping: Grouping, comparisons: Mapping[Any, Any]) -> Iterator[ResultRow]:
    for group, comparison in comparisons.items():
        yield comparison.findings.table[0]._replace(grouping=grouping, group=(group,))


def _convert_comparison_report(state: dict[str, Any]) -> EvaluationResult:
    comparisons, grouping = list(state["metrics"].values()), Grouping(state["by"])
    first = comparisons[0]
    table = [item.findings.table[0]._replace(rows=state["rows"]) for item in comparisons]
    table += [row for row in first.findings.table if row.grouping.recall]
    for group in first.groups:
        values = group if isinstance(group, tuple) else (group,)
        rows = (item.groups[group].findings.table[0] for item in comparisons)
        table += [row._replace(grouping=grouping, group=values) for row in rows]
    directions = {item.name: item.higher_is_better for item in comparisons}
    return EvaluationResult(
        table, _MODELS, directions, first.level, omitted=state["omitted"], read=state["read"],
        notes=state["notes"],
    )  # fmt: skip
