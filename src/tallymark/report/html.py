"""A report, a comparison or a leaderboard as one HTML file that needs no network."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from tallymark.errors import InputError
from tallymark.evaluation.results import EvaluationResult
from tallymark.messages import format_message
from tallymark.report import charts, leaderboard_tables, summary, tables, templating
from tallymark.report.charts import render_svg
from tallymark.report.formatting import FormattedNumber, TextTable, format_rounded
from tallymark.report.group_results import (
    GroupResult,
    GroupResults,
    collect_group_results,
    format_verdict,
)
from tallymark.report.page_sections import (
    Chart,
    PageSection,
    compute_chart_height,
    iter_comparison_sections,
    iter_model_sections,
)


class Card(NamedTuple):
    name: str
    value: str
    range: str = ""
    method: str = ""
    outcome: str = ""


_DOCTYPE = b"<!doctype html"


def check_report_path(path: str | os.PathLike[str]) -> None:
    target = Path(os.path.realpath(path))
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"Cannot write the report to {path}: name a file in a folder that exists.")
    # An empty file, as `tempfile` makes, has nothing to lose.
    has_content = target.exists() and not (target.is_file() and target.stat().st_size == 0)
    if has_content and not (target.is_file() and _is_html_file(target)):
        raise InputError(
            f"{path} exists and is not an HTML file, so the report will not replace it."
        )


def _is_html_file(path: Path) -> bool:
    if path.suffix.lower() in (".html", ".htm"):
        return True
    with open(path, "rb") as file:
        return file.read(2 * len(_DOCTYPE)).lstrip().lower().startswith(_DOCTYPE)


def write(findings: EvaluationResult, path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all. It keeps its mode, and a symbolic link to it stays."""
    target = Path(os.path.realpath(path))
    if target.exists() and any(os.path.exists(p) and target.samefile(p) for p in findings.paths):
        raise InputError(f"{path} is one of the inputs, so the report will not replace it.")
    check_report_path(path)
    page = (_render_leaderboard if findings.rankings else render)(findings)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tallymark-") as folder:
            draft = Path(folder, "report.html")
            draft.write_text(page, encoding="utf-8")
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}.") from None


def render(findings: EvaluationResult) -> str:
    found, read = collect_group_results(findings), findings.read
    overall, differences = found.overall, found.overall.differences
    sides = {key: os.path.basename(read[key]) for key in ("B", "A") if key in read}
    facts = [
        tables.format_row_count(overall.rows, findings.omitted),
        *(f"{key} is {name}" for key, name in sorted(sides.items())),
        read.get("task"),
        f"{findings.level * 100:g}% intervals",
    ]
    parts = [
        part._replace(tables=list(map(_round_table_numbers, part.tables)))
        for part in (iter_comparison_sections if differences else iter_model_sections)(
            findings, found
        )
    ]
    return templating.render(
        "page.html",
        title=findings.title
        or " against ".join(sides.values())
        or os.path.basename(read.get("source", "Predictions")),
        summary=filter(None, facts),
        verdicts=list(_iter_summary_sentences(findings, found)),
        cards=[_create_card(overall, name) for name in tables.list_scalar_metrics(overall)],
        parts=[*parts, _create_inputs_section(findings)],
    )


def _iter_summary_sentences(
    findings: EvaluationResult, found: GroupResults
) -> Iterator[tuple[str, str]]:
    differences = found.overall.differences
    for name, each in differences.items():
        yield each.outcome, format_verdict(findings, name, each)
    yield from (
        ("unclear", tables.describe_missing_predictions(*each)) for each in findings.lacking.items()
    )
    yield from () if differences else summary.describe_quality(findings, found.overall)
    yield from summary.describe_requirements(findings)
    yield from summary.describe_slices(findings)
    yield from () if differences else summary.describe_weaknesses(findings, found)


def _create_inputs_section(findings: EvaluationResult) -> PageSection:
    facts = [*findings.read.items(), *(("note", format_message(note)) for note in findings.notes)]
    return PageSection("What was read", (), [TextTable("", [], facts)][: len(facts)], "wide read")


def _render_leaderboard(findings: EvaluationResult) -> str:
    parts, verdicts = [], []
    for name, ranking in findings.rankings.items():
        ranked = ranking.standings
        chart = render_svg(
            charts.draw_standings, ranked, name, height=compute_chart_height(len(ranked))
        )
        sections = (
            leaderboard_tables.create_ranking_table(name, ranking)._replace(title=""),
            leaderboard_tables.create_pair_table(name, ranking),
        )
        figures = [Chart(chart, "Orange marks the models that could be the best.")]
        parts.append(
            PageSection(
                name, figures, [_round_table_numbers(x) for x in sections if x.rows], "wide"
            )
        )
        is_clear = sum(each.could_be_best for each in ranked) == 1
        verdicts.append(
            (
                "better" if is_clear else "unclear",
                leaderboard_tables.format_leaderboard_verdict(findings, name),
            )
        )
    size = tables.format_row_count(findings.table[0].rows, findings.omitted)
    return templating.render(
        "page.html",
        title=findings.title or "Leaderboard",
        summary=[f"{len(ranked)} models", size, f"{findings.level * 100:g}% intervals"],
        verdicts=verdicts
        + [("unclear", note) for note in leaderboard_tables.list_notes(findings)]
        + [*summary.describe_requirements(findings)],
        cards=[],
        parts=[*parts, _create_inputs_section(findings)],
    )


def _create_card(overall: GroupResult, name: str) -> Card:
    result = overall.results[name]
    value, interval, difference = result.value, result.interval, result.difference
    if difference:
        change, low, high = (format_rounded(number, signed=True) for number in difference[2:5])
        return Card(
            f"{name}, B - A", change, f"{low} to {high}", difference.method, difference.outcome
        )
    if not interval or interval.low != interval.low:
        return Card(name, format_rounded(value))
    return Card(
        name,
        format_rounded(value),
        f"{format_rounded(interval.low)} to {format_rounded(interval.high)}",
        interval.method,
    )


def _round_table_numbers(section: TextTable) -> TextTable:
    counts = {k for k, name in enumerate(section.header) if name in ("rows", "support")}

    def cell(place: int, value: object) -> object:
        if place in counts and isinstance(value, int):
            return FormattedNumber(f"{value:,}")
        return (
            FormattedNumber(format_rounded(value)) if place and isinstance(value, float) else value
        )

    return section._replace(rows=[list(starmap(cell, enumerate(row))) for row in section.rows])
