"""The sentences with which a report opens: how good the model is, and where it fails."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tallymark.evaluation.results import MISSING, EvaluationResult, RequirementResult
from tallymark.report import failure_tables
from tallymark.report.formatting import format_rounded, format_with_interval
from tallymark.report.group_results import GroupResult, GroupResults, from_the_worst
from tallymark.report.tables import format_row_count, list_scalar_metrics


class Sentence(NamedTuple):
    tone: Literal["better", "worse", "unclear", "plain"]
    text: str


def _format_group_condition(group: dict[str, object]) -> str:
    return " and ".join(f"{k} is {MISSING if v is None else v}" for k, v in group.items())


def describe_requirement_value(outcome: RequirementResult, exact: bool = False) -> str:
    value = outcome.value
    is_count = isinstance(value, int)
    shown = (
        f"{value:,}"
        if is_count
        else str(value)
        if exact and value == value
        else format_rounded(value)
    )
    fact = outcome.reason or f"it is {shown}"
    return fact + (
        f" where {_format_group_condition(dict(outcome.group))}" if outcome.group else ""
    )


def describe_requirements(findings: EvaluationResult) -> Iterator[Sentence]:
    for each in sorted(findings.requirements, key=lambda each: each.is_met):
        verb = "passed" if each.is_met else "failed"
        text = (
            f"The requirement {each.requirement.strip()} {verb}: "
            f"{describe_requirement_value(each)}."
        )
        yield Sentence("better" if each.is_met else "worse", text)


def describe_quality(findings: EvaluationResult, overall: GroupResult) -> Iterator[Sentence]:
    if not (names := list_scalar_metrics(overall)):
        return
    name, classes = names[0], findings.classes
    figure = format_with_interval(
        *(overall.intervals.get(name) or [overall.metrics[name], *[float("nan")] * 2])[:3]
    )
    ends = f" ({findings.level * 100:g}% interval {figure.range})" if figure.range else ""
    text = f"On {format_row_count(overall.rows, 0)}, {name} is {figure.value}{ends}."
    if name == "accuracy" and classes:
        commonest = max(classes, key=lambda each: each.support)
        share = commonest.support / sum(each.support for each in classes)
        text += f" Always predicting {commonest.label} would give {format_rounded(share)}."
    elif overall.metrics.get("r2", 0) > 0:
        text += f" The model explains {overall.metrics['r2']:.1%} of the truth's variance."
    yield Sentence("plain", text)


def describe_slices(findings: EvaluationResult) -> Iterator[Sentence]:
    if (found := findings.slices) is None:
        return
    if not found:
        yield Sentence("plain", f"No slice of the data has a worse {found.metric} beyond noise.")
        return
    worst, is_change = found[0], len(findings.models) > 1
    opening = "B loses most to A" if is_change else "It fails most"
    verb = "changes by" if is_change else "is"
    share = failure_tables.format_percentage(worst.error_share).value
    more = f" {len(found) - 1} more slice{'s are' if found[2:] else ' is'} worse beyond noise."
    yield Sentence(
        "worse",
        f"{opening} where {worst}: {found.metric} {verb} {format_rounded(worst.value, is_change)} "
        f"on those {worst.describe_rows()}, against {format_rounded(worst.rest, is_change)} on "
        "the rest."
        + f" They hold {share} of the {worst.error_kind}." * bool(share)
        + more * bool(found[1:]),
    )


def describe_weaknesses(findings: EvaluationResult, found: GroupResults) -> Iterator[Sentence]:
    if any(row.gap for row in findings.table):
        yield _describe_gaps(findings)
    elif found.groups and (names := list_scalar_metrics(found.overall)):
        worst = from_the_worst(found.groups, names[0], findings.directions[names[0]])[0]
        value = f"{format_rounded(worst.metrics[names[0]])} on {format_row_count(worst.rows, 0)}"
        yield Sentence(
            "plain",
            f"Of the groups, {names[0]} is weakest where {_format_group_condition(worst.by)}: "
            f"{value}.",
        )
    if findings.confusions and not findings.slices:
        truth, pred, rows = findings.confusions[0]
        taken = "unanswered" if pred is None else f"taken for {pred}"
        share = rows / sum(each.rows for each in findings.confusions)
        yield Sentence(
            "plain",
            f"The commonest mistake is {truth} {taken}: {failure_tables.format_percentage(share)} "
            "of all.",
        )


def _describe_gaps(findings: EvaluationResult) -> Sentence:
    gaps = [
        (row.gap, row)
        for row in findings.table
        if row.gap and failure_tables.is_gap(row, findings.level)
    ]
    if not gaps:
        return Sentence("plain", "No group differs from its reference beyond noise.")
    gap, row = min(gaps, key=lambda each: each[0].p_value)
    reference = next(x for x in findings.table if x.is_reference and x.grouping is row.grouping)
    where = _format_group_condition(dict(zip(row.grouping.columns, row.group, strict=True)))
    count = f"{len(gaps)} gaps between groups are" if gaps[1:] else "One gap between groups is"
    side = "higher" if gap.difference > 0 else "lower"
    return Sentence(
        "worse",
        f"{count} beyond noise. Where {where}, {row.metric} is "
        f"{format_rounded(abs(gap.difference))} {side} than for "
        f"{failure_tables.format_group_name(reference)}.",
    )
