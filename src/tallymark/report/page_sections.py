"""The titled parts of a page: what each draws and lists."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tallymark.evaluation.results import MISSING, EvaluationResult, Plot
from tallymark.report import charts, failure_tables, tables
from tallymark.report.charts import render_svg
from tallymark.report.formatting import TextTable
from tallymark.report.group_results import (
    GroupResult,
    GroupResults,
    from_the_worst,
    split_by_grouping,
)

_MOST_ROWS, _FEW_CLASSES = 25, 4


class Chart(NamedTuple):
    svg: str
    caption: str = ""


class PageSection(NamedTuple):
    title: str
    charts: Sequence[Chart] = ()
    tables: Sequence[TextTable] = ()
    style: str = ""


def compute_chart_height(rows: int) -> float:
    return 1.3 + 0.2 * min(max(rows, 4), charts.MOST_NAMES)


def _create_slice_section(findings: EvaluationResult) -> PageSection:
    return PageSection(
        "Where it fails", (), list(failure_tables.iter_slice_tables(findings)), "wide wrap"
    )


def _create_worst_row_section(findings: EvaluationResult) -> PageSection:
    return PageSection(
        "Single rows",
        (),
        [x.cut(8 * _MOST_ROWS) for x in failure_tables.iter_worst_row_tables(findings)],
        "wide",
    )


def iter_model_sections(findings: EvaluationResult, found: GroupResults) -> Iterator[PageSection]:
    overall, groups = found.overall, found.groups
    yield _create_slice_section(findings)
    if names := tables.list_scalar_metrics(overall):
        for own in sorted(
            split_by_grouping(groups), key=lambda own: own[0].grouping.cut != "periods"
        ):
            yield _create_grouping_section(findings, overall, own, names)
    yield PageSection(
        "Gaps between groups",
        (),
        list(failure_tables.iter_gap_tables(findings, _MOST_ROWS)),
        "wide",
    )
    yield _create_worst_row_section(findings)
    if findings.classes:
        yield _create_class_section(findings)
    charts = [_create_curve_chart(plot, overall.rows) for plot in findings.plots]
    bins = [
        _create_calibration_table(plot) for plot in findings.plots if plot.name == "reliability"
    ]
    yield PageSection(
        "Errors" if any(p.name == "residuals" for p in findings.plots) else "Scores",
        charts,
        bins,
        "beside",
    )
    yield PageSection(
        "Other results",
        (),
        tables.list_nonscalar_tables(findings, overall, groups[:_MOST_ROWS]),
        "wide",
    )


def _create_curve_chart(plot: Plot, rows: int) -> Chart:
    return Chart(
        render_svg(getattr(charts, f"draw_{plot.name}"), *plot.points),
        f"From a random sample of {plot.rows:,} rows. " * (plot.rows < rows)
        + "Each row is judged by its top class." * plot.is_of_top_class,
    )


def _create_calibration_table(plot: Plot) -> TextTable:
    columns = (np.atleast_1d(each).tolist() for each in plot.points)
    rows = [
        [f"{p:.3f}", share, round(n) if n == round(n) else n]
        for share, p, n in zip(*columns, strict=True)
        if n == n
    ]
    return TextTable("Calibration", ["mean probability", "observed frequency", "rows"], rows)


def _create_grouping_section(
    findings: EvaluationResult,
    overall: GroupResult,
    groups: Sequence[GroupResult],
    names: Sequence[str],
) -> PageSection:
    cut, by = groups[0].grouping.cut, ", ".join(groups[0].by)

    def in_order(name: str) -> Sequence[GroupResult]:
        return groups if cut else from_the_worst(groups, name, findings.directions[name])

    def chart(name: str) -> Chart:
        ends = {
            tables.group_of(g): g.intervals.get(name) or [g.metrics[name]] * 3
            for g in in_order(name)
        }
        dated = {day: each for (day, *_), each in ends.items() if day != MISSING}
        if cut == "periods" and dated:
            drawn = render_svg(
                charts.draw_trend, dated, name, "", overall.metrics[name], height=2.8
            )
        else:
            drawn = render_svg(
                charts.draw_intervals,
                ends,
                name,
                "",
                overall.metrics[name],
                height=compute_chart_height(len(ends)) - 0.3,
            )
        return Chart(drawn, "The dashed line is the value over all rows.")

    title = "" if cut else f"From the most surely weak on {names[0]}"
    table = tables.create_group_table(title, in_order(names[0]), names)
    if cut == "periods" and len(groups) > _MOST_ROWS // 2:
        table = table._replace(
            title=f"The last {_MOST_ROWS // 2} of {len(groups):,} periods",
            rows=table.rows[-(_MOST_ROWS // 2) :],
        )
    return PageSection(f"By {by}", list(map(chart, names[:2])), [table.cut(_MOST_ROWS)], "wide")


def _create_class_section(findings: EvaluationResult) -> PageSection:
    places: dict[object, int] = {
        x: k for k, x in enumerate(sorted(c.label for c in findings.classes))
    }
    cells = [(places[t], places.setdefault(p, len(places)), n) for t, p, n in findings.confusions]
    cells += [
        (places[c.label],) * 2 + (c.recall * c.support,) for c in findings.classes if c.support
    ]
    matrix = [MISSING if x is None else x for x in places], *map(np.array, zip(*cells, strict=True))
    sections = tables.list_class_tables(findings, 8)
    if len(places) <= _FEW_CLASSES:
        return PageSection(
            "Classes",
            [
                Chart(
                    render_svg(
                        charts.draw_confusion_matrix, *matrix, height=1.2 + 0.45 * len(places)
                    )
                )
            ],
            sections[:1],
            "beside",
        )
    names, *scores, _ = zip(*findings.classes, strict=True)
    figures = [
        Chart(render_svg(charts.draw_confusion_matrix, *matrix, height=4.6)),
        Chart(render_svg(charts.draw_class_scores, names, *map(np.array, scores), height=4.6)),
    ]
    return PageSection("Classes", figures, sections)


def iter_comparison_sections(
    findings: EvaluationResult, found: GroupResults
) -> Iterator[PageSection]:
    _, figures, *changes = tables.list_comparison_tables(findings, _MOST_ROWS)
    yield _create_slice_section(findings)
    yield PageSection("Figures", (), [figures._replace(title="")])
    drawn = [
        (name, own)
        for own in split_by_grouping(found.groups)
        for name in [*found.overall.results][:3]
    ]
    charts = (
        _create_difference_chart(findings, *each) for each in [("recall", found.classes), *drawn]
    )
    yield PageSection("Where they differ", list(filter(None, charts)), changes)
    yield _create_worst_row_section(findings)


def _create_difference_chart(
    findings: EvaluationResult, name: str, groups: Sequence[GroupResult]
) -> Chart | None:
    if not (
        tested := {tables.group_of(g): g.differences[name] for g in groups if name in g.results}
    ):
        return None
    cut, is_higher = groups[0].grouping.cut, findings.directions.get(name, True)
    order = (
        list(tested)
        if cut
        else sorted(tested, key=lambda g: tested[g].high if is_higher else -tested[g].low)
    )
    ends, title = {group: tested[group][2:5] for group in order}, "By " + ", ".join(groups[0].by)
    if cut == "periods" and (dated := {day: x for (day,), x in ends.items() if day != MISSING}):
        return Chart(render_svg(charts.draw_trend, dated, title, f"{name}, B - A", 0.0, height=2.8))
    changed = [group for group, each in tested.items() if each.outcome != "unclear"]
    drawn = render_svg(
        charts.draw_intervals,
        ends,
        title,
        f"{name}, B - A",
        0.0,
        changed,
        height=compute_chart_height(len(ends)),
    )
    return Chart(drawn, "Orange marks a change beyond noise, allowing for how many were tested.")
