"""The table of results by group, and as the plain data of JSON, CSV and frames."""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tallymark.evaluation.results import EvaluationResult, ResultRow
from tallymark.evaluation.spec import Grouping
from tallymark.metrics.per_class import get_result_classes
from tallymark.report import failure_tables
from tallymark.report.json_keys import JSON_KEYS, to_record
from tallymark.uncertainty.results import Difference, Gap, Interval

JSON_FORMAT = 1
_FEW_ROWS = 20


class GroupResult(NamedTuple):
    """The last model's results in one group. In a comparison they hold the first's values too."""

    by: dict[str, object]
    rows: int
    results: dict[str, ResultRow]

    @property
    def metrics(self) -> dict[str, Any]:
        return {name: result.value for name, result in self.results.items()}

    @property
    def intervals(self) -> dict[str, Interval]:
        return {name: each.interval for name, each in self.results.items() if each.interval}

    @property
    def differences(self) -> dict[str, Difference]:
        return {name: each.difference for name, each in self.results.items() if each.difference}

    @property
    def gaps(self) -> dict[str, Gap]:
        return {name: each.gap for name, each in self.results.items() if each.gap}

    @property
    def grouping(self) -> Grouping:
        return next(iter(self.results.values())).grouping

    def __repr__(self) -> str:
        return f"Entry(by={self.by!r}, rows={self.rows}, metrics={self.metrics!r})"


class GroupResults(NamedTuple):
    overall: GroupResult
    groups: list[GroupResult]
    classes: list[GroupResult]
    """In a comparison, the recall of each true class."""


def collect_group_results(findings: EvaluationResult) -> GroupResults:
    last, groups, classes = findings.models[-1], list[GroupResult](), list[GroupResult]()
    own = findings.table
    if len(findings.models) > 1:
        own = [row for row in own if row.model == last and row.difference]
    for (grouping, group), rows in groupby(own, attrgetter("grouping", "group")):
        results = {(latest := row).metric: row for row in rows}
        by = dict(zip(grouping.columns, group, strict=True))
        (classes if grouping.recall else groups).append(GroupResult(by, latest.rows, results))
    return GroupResults(groups[0], groups[1:], classes)


def split_by_grouping(groups: Sequence[GroupResult]) -> list[list[GroupResult]]:
    return [list(own) for _, own in groupby(groups, lambda each: id(each.grouping))]


def from_the_worst(
    groups: Sequence[GroupResult], name: str, higher_is_better: bool
) -> list[GroupResult]:
    """By the kinder end of each interval, with tiny groups last, so that bad luck does not lead."""

    def rank(group: GroupResult) -> tuple[bool, bool, float]:
        value, ends = group.metrics[name], group.results[name].interval
        kinder = (ends.high if higher_is_better else ends.low) if ends else value
        kinder = kinder if kinder == kinder else value
        return value != value, group.rows < _FEW_ROWS, kinder if higher_is_better else -kinder

    return sorted(groups, key=rank)


def format_verdict(findings: EvaluationResult, metric: str, found: Difference) -> str:
    name, (a, b) = findings.describe_metric(metric), findings.models
    if found.p_value != found.p_value:
        return f"{a} and {b} cannot be compared on {name}, which is undefined or infinite."
    adjusted = "adjusted " if found.adjusted_p_value != found.p_value else ""
    p_value = f"= {found.adjusted_p_value:.2g}" if found.adjusted_p_value >= 1e-15 else "< 1e-15"
    figures = f"{found.b:.4g} against {found.a:.4g}, {adjusted}p {p_value}"
    if found.outcome == "unclear":
        return (
            f"{b} and {a} do not differ beyond noise on {name} "
            f"({figures}).{describe_required_sample_size(found)}"
        )
    return f"{b} is {found.outcome} than {a} on {name} ({figures})."


def describe_required_sample_size(
    found: Difference, what: str = "a difference of that size"
) -> str:
    count = found.rows_needed or found.clusters_needed
    noun = "rows" if found.rows_needed else "clusters"
    return f" About {count:,} {noun} would settle {what}." if count else ""


def as_dict(findings: EvaluationResult, found: GroupResults) -> dict[str, Any]:
    """What `--format json` prints."""

    def figures(entry: GroupResult) -> dict[str, Any]:
        own: dict[str, Any] = {"metrics": (is_comparison and entry.differences) or entry.metrics}
        if has_intervals and (intervals := entry.intervals):
            own["intervals"] = {name: (each.low, each.high) for name, each in intervals.items()}
            own["methods"] = {name: each.method for name, each in intervals.items()}
        if has_gaps and entry.by:
            own["gaps"] = entry.gaps
            own["is_reference"] = any(each.is_reference for each in entry.results.values())
        if entry.by and findings.labels:
            own["labels"] = {
                name: get_result_classes(entry.results[name].value) for name in findings.labels
            }
        return own

    overall, groups, classes = found
    is_comparison, has_intervals = len(findings.models) > 1, any(r.interval for r in findings.table)
    has_gaps = any(row.gap for row in findings.table)
    recalls = [{"label": e.by["class"], **to_record(e.differences["recall"])} for e in classes]
    optional = {
        "lacking": findings.lacking,
        "units": findings.units,
        "groups": [{"by": each.by, "rows": each.rows, **figures(each)} for each in groups],
        "labels": findings.labels,
        "classes": recalls or findings.classes,
        "confusions": findings.confusions[:100],
    }
    fixed = {"format": JSON_FORMAT, "rows": overall.rows, "omitted": findings.omitted}
    whole: dict[str, Any] = to_jsonable(
        fixed
        | figures(overall)
        | {k: v for k, v in optional.items() if v}
        | failure_tables.as_dict(findings)
    )
    for name, difference in overall.differences.items():
        whole["metrics"][name]["verdict"] = format_verdict(findings, name, difference)
    return whole


def as_records(found: GroupResults, missing: str | None = None) -> list[dict[str, Any]]:
    """One flat record for each value. `missing` stands for the missing group."""
    overall, groups, classes = found
    own = ("rows", "metric", "class", "labels", "overall", *JSON_KEYS[Interval])
    own += JSON_KEYS[Difference]
    is_ambiguous = missing is None and any(None in group.by.values() for group in groups)

    def records(entry: GroupResult) -> Iterator[dict[str, Any]]:
        first = next(iter(entry.results.values()))
        by = blank | {k: missing if value is None else value for k, value in entry.by.items()}
        if not first.grouping.recall:  # A record's own fields must not displace a group's value.
            by = {f"by {name}" if name in own else name: value for name, value in by.items()}
        by |= {"overall": not first.group} if is_ambiguous else {}
        for name, result in entry.results.items():
            if result.difference:
                yield {"metric": name, **to_record(result.difference), **by}
            else:
                ends = to_record(result.interval) if result.interval else {}
                if result.gap:
                    ends |= {f"gap_{key}": value for key, value in to_record(result.gap).items()}
                if labels := get_result_classes(result.value):
                    ends["labels"] = labels
                yield {**by, "rows": result.rows, "metric": name, "value": result.value, **ends}

    columns = (name for own in split_by_grouping(groups) for name in own[0].by)
    blank = dict.fromkeys(() if overall.differences else columns)
    return [record for entry in (overall, *classes, *groups) for record in records(entry)]


def to_jsonable(value: Any) -> Any:
    """`value` as JSON can hold it. What is undefined or infinite becomes None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        # Most are finite floats, and there may be a million.
        return {
            k: v if type(v) is float and v - v == 0 else to_jsonable(v) for k, v in value.items()
        }
    if isinstance(value, (np.ndarray, np.generic)):
        return (
            to_jsonable(value.tolist())
            if value.dtype != np.longdouble
            else to_jsonable(value.astype(float))
        )
    if isinstance(value, (str, int)) or value is None:
        return value
    if hasattr(value, "_fields"):
        return to_jsonable(to_record(value))
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    if isinstance(value, Decimal) and value == int(value):
        return int(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
