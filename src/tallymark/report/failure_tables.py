"""Where a model fails, as tables and as plain data: its slices, its gaps and its worst rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tallymark.evaluation.results import MISSING, EvaluationResult, ResultRow
from tallymark.report.formatting import (
    FormattedNumber,
    TextTable,
    format_p_value,
    format_rounded,
    format_with_interval,
)
from tallymark.report.json_keys import slice_to_record


def as_dict(findings: EvaluationResult) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if (slices := findings.slices) is not None:
        found["slices"] = [slice_to_record(each, slices.metric) for each in slices]
        found["not_searched"] = dict(slices.left_out)
    found |= {} if findings.worst is None else {"worst": findings.worst}
    return found | ({"requirements": findings.requirements} if findings.requirements else {})


def iter_slice_tables(findings: EvaluationResult) -> Iterator[TextTable]:
    if (slices := findings.slices) is None:
        return
    is_change = len(findings.models) > 1
    name = f"{slices.metric}, B - A" if is_change else slices.metric
    support_names = [each.support_of for each in slices[:1] if each.support_of]
    error_kind = slices[0].error_kind if slices else "errors"
    rows = [
        [
            str(each), each.rows,
            *[FormattedNumber(f"{each.support or 0:.7g}")][: len(support_names)],
            format_with_interval(each.value, each.low, each.high),
            format_with_interval(each.rest, each.rest_low, each.rest_high),
            format_percentage(each.error_share), format_p_value(each.p_value),
        ]
        for each in slices
    ]  # fmt: skip
    title = "Slices where B is worse than A" if is_change else "Slices, from the worst"
    header = ["slice", "rows", *support_names, name, "the rest", f"of all {error_kind}", "p"]
    yield TextTable(title, header, rows, "" if rows else "None is worse beyond noise.")


def format_percentage(part: float) -> FormattedNumber:
    return FormattedNumber(
        "" if math.isnan(part) else f"{part:.0%}" if part >= 0.01 else f"{part:.2%}"
    )


def format_group_name(row: ResultRow) -> str:
    return ", ".join(MISSING if value is None else str(value) for value in row.group)


def is_gap(row: ResultRow, level: float) -> bool:
    return bool(row.gap and row.gap.p_value < 1 - level)


def iter_gap_tables(findings: EvaluationResult, most: int) -> Iterator[TextTable]:
    """For each grouping, with the gaps beyond noise first."""
    references = {id(row.grouping): row for row in findings.table if row.is_reference}
    for reference in references.values():
        own = [r for r in findings.table if r.grouping is reference.grouping and not r.is_reference]
        own.sort(key=lambda row: not is_gap(row, findings.level))
        rows = [
            [
                format_group_name(row), row.metric, format_with_interval(*gap[:3], signed=True),
                format_with_interval(*gap[3:6]), format_p_value(gap.p_value),
                "yes" if is_gap(row, findings.level) else "no",
            ]
            for row in own
            if (gap := row.gap)
        ]  # fmt: skip
        by = ", ".join(reference.grouping.columns)
        header = [by, "metric", "difference", "ratio", "adjusted p", "beyond noise"]
        real = sum(is_gap(row, findings.level) for row in own)
        section = TextTable(f"Gaps by {by}, from {format_group_name(reference)}", header, rows)
        yield section if len(rows) <= most else section.cut(min(max(real, 5), most))


def iter_worst_row_tables(findings: EvaluationResult) -> Iterator[TextTable]:
    if (records := findings.worst) is None:
        return
    header: Sequence[str] = [name for name in (records[0] if records else ()) if name != "row"]
    rows = [[_format_cell(record[name]) for name in header] for record in records]
    is_ranked = {"error", "confidence", "score", "value"} & set(header) or not records
    whose = " of B" * (len(findings.models) > 1)
    title = (
        f"The worst rows{whose}"
        if is_ranked
        else f"The first mistakes{whose}, with no scores to rank them by"
    )
    yield TextTable(title, header, rows, "" if rows else "No row is wrong.")


def _format_cell(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(map(str, value.values()))
    if isinstance(value, float) and abs(value) >= 1e4:
        return FormattedNumber(format_rounded(value))
    return MISSING if value is None else value


def list_tables(findings: EvaluationResult, most: int | None) -> list[TextTable]:
    return [
        *iter_gap_tables(findings, most or 200),
        *iter_slice_tables(findings),
        *iter_worst_row_tables(findings),
    ]
