"""What `evaluate` and `compare` give: views of one table of results."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

from tallymark.errors import needs_extra
from tallymark.evaluation.results import EvaluationResult
from tallymark.evaluation.spec import OVERALL
from tallymark.messages import format_message
from tallymark.report import formatting
from tallymark.report.group_results import (
    GroupResult,
    GroupResults,
    as_dict,
    as_records,
    collect_group_results,
    format_verdict,
    split_by_grouping,
)
from tallymark.report.json_keys import to_record
from tallymark.report.legacy import convert_legacy_state
from tallymark.report.tables import list_tables


class View:
    """Shows as text in a terminal and as tables in a notebook."""

    def __init__(self, findings: EvaluationResult) -> None:
        self.findings, self.rows, self.omitted = findings, findings.table[0].rows, findings.omitted
        self.level, self.read, self.units = findings.level, findings.read, findings.units
        self.slices, self.worst = findings.slices, findings.worst
        self.requirements = findings.requirements
        self.notes = list(map(format_message, findings.notes))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "findings" in state:
            vars(self).update(state)
        else:
            type(self).__init__(self, convert_legacy_state(state))

    @cached_property
    def _entries(self) -> GroupResults:
        return collect_group_results(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return as_dict(self.findings, self._entries)

    def records(self, missing: str | None = None) -> list[dict[str, Any]]:
        """One flat record for each value. `missing` stands for the missing group."""
        return as_records(self._entries, missing)

    def sections(self, most: int | None = None) -> list[formatting.TextTable]:
        return list_tables(self.findings, self._entries, most)

    def to_frame(self, library: str = "pandas") -> Any:
        """`records` as a frame of "pandas" or "polars"."""
        if library == "polars":
            import polars as pl

            records = self.records()
            names = dict.fromkeys(name for record in records for name in record)
            columns = {name: [r.get(name) for r in records] for name in names}
            return pl.DataFrame(columns, strict=False)
        with needs_extra("pandas"):
            import pandas as pd
        return pd.DataFrame(self.records())

    def write_html(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """One file with figures, tables and plots, which needs no network."""
        from tallymark.report import html  # It brings in Matplotlib.

        html.write(replace(self.findings, title=title or self.findings.title), path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return formatting.render_terminal(self.sections())

    def _repr_html_(self) -> str:
        from tallymark.report.templating import render

        return render("notebook.html", sections=self.sections(most=50))


class Report(View):
    """One model's `metrics` and their `intervals`, over all its `rows` and in its `groups`."""

    def __init__(self, findings: EvaluationResult) -> None:
        super().__init__(findings)
        overall, self.groups, _ = self._entries
        self.metrics, self.intervals, self.labels = (
            overall.metrics,
            overall.intervals,
            findings.labels,
        )
        self.classes, self.confusions = findings.classes, findings.confusions

    def __getitem__(self, name: str) -> Any:
        return self.metrics[name]


class Comparison(View):
    """Model B against model A on one metric."""

    clusters_needed: int | None = None  # Some stored pickles lack it.

    def __init__(self, findings: EvaluationResult) -> None:
        super().__init__(findings)
        ((self.name, found),) = self._entries.overall.differences.items()
        self.a, self.b, self.difference, self.low, self.high = found[:5]
        self.p_value, self.adjusted_p_value, self.method, self.outcome = found[5:9]
        self.rows_needed, self.clusters_needed = found.rows_needed, found.clusters_needed
        self.higher_is_better = findings.directions.get(self.name, True)
        self.verdict, self._found = format_verdict(findings, self.name, found), found

    @cached_property
    def classes(self) -> dict[Any, Comparison]:
        """The recall of each true class."""
        return {each.by["class"]: self._within(each) for each in self._entries.classes}

    @cached_property
    def groups(self) -> dict[Any, Comparison]:
        """A table's groups are tuples of values, or with several groupings of (column, value)."""
        groups = self._entries.groups
        key = dict.items if len(split_by_grouping(groups)) > 1 else dict.values
        found = {tuple(key(each.by)): self._within(each) for each in groups}
        return found if self.read else {group: each for (group,), each in found.items()}

    def _within(self, entry: GroupResult) -> Comparison:
        table = [row._replace(grouping=OVERALL, group=()) for row in entry.results.values()]
        return Comparison(
            replace(self.findings, table=table, omitted=0, lacking={}, slices=None, worst=None)
        )

    def figures(self) -> dict[str, Any]:
        return to_record(self._found)

    def to_dict(self) -> dict[str, Any]:
        whole = super().to_dict()
        parts = {key: whole[key] for key in ("classes", "groups") if key in whole}
        return {**whole["metrics"][self.name], **parts}


class ComparisonReport(View):
    """A `Comparison` for each of its `metrics`."""

    def __init__(self, findings: EvaluationResult) -> None:
        super().__init__(findings)
        self.lacking, tables = findings.lacking, defaultdict(list)
        for row in findings.table:
            tables[None if row.grouping.recall else row.metric].append(row)
        recalls = tables.pop(None, [])
        self.metrics = {
            name: Comparison(replace(findings, table=rows + recalls))
            for name, rows in tables.items()
        }

    def __getitem__(self, name: str) -> Comparison:
        return self.metrics[name]

    @property
    def classes(self) -> dict[Any, Comparison]:
        return next(iter(self.metrics.values())).classes
