"""The table of results laid out for people: titled tables that any kind of text can show."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tallymark.evaluation.results import MISSING, ClassScore, EvaluationResult, ResultRow
from tallymark.metrics.per_class import get_result_classes
from tallymark.report import failure_tables
from tallymark.report.formatting import TextTable, format_with_interval
from tallymark.report.group_results import (
    GroupResult,
    GroupResults,
    collect_group_results,
    format_verdict,
    split_by_grouping,
)
from tallymark.uncertainty.results import Interval

_DIFFERENCE = ["A", "B", "B - A", "low", "high"]


def format_row_count(rows: int | None, omitted: int) -> str:
    if rows is None:  # The first release pickled comparisons without it.
        return "Differences"
    more = f", {omitted:,} more omitted for missing values" if omitted else ""
    return f"{rows:,} row{'s' * (rows != 1)}{more}"


def list_scalar_metrics(entry: GroupResult) -> list[str]:
    return [name for name, value in entry.metrics.items() if isinstance(value, float | np.floating)]


def group_of(entry: GroupResult) -> tuple[object, ...]:
    return tuple(MISSING if value is None else value for value in entry.by.values())


def list_tables(
    findings: EvaluationResult, found: GroupResults, most: int | None = None
) -> list[TextTable]:
    if len(findings.models) > 1:
        return [
            *list_comparison_tables(findings, most),
            *failure_tables.list_tables(findings, most),
        ]
    overall, groups, _ = found
    title, header = format_row_count(overall.rows, findings.omitted), ["metric", "value"]
    if overall.intervals:
        title, header = (
            f"{title}, {findings.level * 100:g}% intervals",
            ["metric", *Interval._fields],
        )
    rows = [
        [name, *overall.intervals.get(name, [overall.metrics[name]])]
        for name in list_scalar_metrics(overall)
    ]
    return [
        TextTable(title, header, rows),
        *(
            create_group_table(
                _format_grouping_title("By", own, groups), own, list_scalar_metrics(overall)
            ).cut(most)
            for own in split_by_grouping(groups)
        ),
        *list_nonscalar_tables(findings, overall, groups[:most]),
        *list_class_tables(findings, 5),
        *failure_tables.list_tables(findings, most),
    ]


def _format_grouping_title(
    opening: str, own: Sequence[GroupResult], every: Sequence[GroupResult]
) -> str:
    return f"{opening} {'group' if len(own) == len(every) else ', '.join(own[0].by)}"


def create_group_table(
    title: str, groups: Sequence[GroupResult], names: Sequence[str]
) -> TextTable:
    def cell(result: ResultRow) -> object:
        value, found = result.value, result.interval
        if found is None or value != value:
            return value
        return format_with_interval(*found[:3])

    rows = [[*group_of(g), g.rows, *[cell(g.results[name]) for name in names]] for g in groups]
    return TextTable(title, [*groups[0].by, "rows", *names], rows)


def list_nonscalar_tables(
    findings: EvaluationResult, overall: GroupResult, groups: Sequence[GroupResult]
) -> list[TextTable]:
    """The results that are more than one number."""
    others = [name for name in overall.results if name not in list_scalar_metrics(overall)]
    found = [
        _create_array_table(name, overall.metrics[name], findings.labels.get(name))
        for name in others
    ]
    for group in groups if others else ():
        where = ", ".join(
            f"{by} {value}" for by, value in zip(group.by, group_of(group), strict=True)
        )
        found += [
            _create_array_table(f"{name} for {where}", value, get_result_classes(value))
            for name in others
            for value in [group.metrics[name]]
        ]
    return found


def _create_array_table(title: str, value: Any, labels: Sequence[object] | None) -> TextTable:
    if isinstance(value, str):
        return TextTable(title, [], [[line] for line in value.splitlines()])
    if isinstance(value, dict):
        rows = [[key, *(v.values() if isinstance(v, dict) else [v])] for key, v in value.items()]
        return TextTable(title, [], rows)
    header: list[object]
    if hasattr(value, "_fields"):
        columns = [np.atleast_1d(item).tolist() for item in value]
        header, rows = list(value._fields), [list(row) for row in zip_longest(*columns)]
    else:
        array = np.atleast_1d(value)
        rows = array.reshape(len(array), -1).tolist()
        header = list([["value"], labels or (), ["tn", "fp", "fn", "tp"]][array.ndim - 1])
    if labels and len(labels) == len(rows):
        header = ["class", *header]
        rows = [[label, *row] for label, row in zip(labels, rows, strict=True)]
    return TextTable(title, header, rows).cut(200)


def list_class_tables(findings: EvaluationResult, most: int) -> list[TextTable]:
    title = "Worst classes" if len(findings.classes) > most else "Classes, from the worst"
    amount = "weight" if "weight" in findings.read else "rows"
    confusions = [[t, MISSING if p is None else p, n] for t, p, n in findings.confusions[:most]]
    found = [
        TextTable(title, ["class", *ClassScore._fields[1:]], findings.classes[:most]),
        TextTable("Commonest confusions", ["true", "predicted", amount], confusions),
    ]
    return [section for section in found if section.rows]


def list_comparison_tables(findings: EvaluationResult, most: int | None) -> list[TextTable]:
    overall, groups, classes = collect_group_results(findings)
    title = (
        f"{format_row_count(overall.rows, findings.omitted)}, {findings.level * 100:g}% intervals"
    )
    verdicts = [[format_verdict(findings, *each)] for each in overall.differences.items()]
    verdicts += [[describe_missing_predictions(*each)] for each in findings.lacking.items()]
    rows = [[name, *d[:5], d.p_value, d.method] for name, d in overall.differences.items()]
    found = [
        TextTable("Verdict", [], verdicts),
        TextTable(title, ["metric", *_DIFFERENCE, "p", "method"], rows),
        _create_difference_table("Recall by class", classes, "recall"),
        *(
            _create_difference_table(_format_grouping_title(f"{name} by", own, groups), own, name)
            for own in split_by_grouping(groups)
            for name in overall.results
        ),
    ]
    return found[:2] + [section.cut(most or 20) for section in found[2:] if section.header]


def describe_missing_predictions(model: str, rows: int) -> str:
    return (
        f"{model} lacks a prediction in {format_row_count(rows, 0)} where the other model has one."
    )


def _create_difference_table(title: str, groups: Sequence[GroupResult], name: str) -> TextTable:
    tested = [(group_of(g), found) for g in groups if (found := g.differences.get(name))]
    changed = [(group, found) for group, found in tested if found.outcome != "unclear"]
    changed.sort(key=lambda each: (each[1].outcome == "better", each[1].adjusted_p_value))
    better = sum(found.outcome == "better" for _, found in changed)
    counts = (
        f"{len(changed) - better} worse, {better} better, {len(tested) - len(changed)} within noise"
    )
    rows = [[*group, *d[:5], d.adjusted_p_value, d.outcome] for group, d in changed]
    header = [*groups[0].by, *_DIFFERENCE, "adjusted p", "B is"] if tested else []
    return TextTable(f"{title}: {counts}", header, rows)
