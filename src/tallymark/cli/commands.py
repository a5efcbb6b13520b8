"""What each command does."""

import inspect
import math
import sys
from argparse import Namespace
from typing import Any

from tallymark.analysis.requirements import Requirement, list_sparse_means
from tallymark.cli.diagnostics import format_cli_message, print_stderr
from tallymark.errors import InputError
from tallymark.evaluation.results import MISSING
from tallymark.metrics import resolve
from tallymark.metrics.catalog import METRICS
from tallymark.metrics.options import REQUIRED, describe
from tallymark.report import formatting, leaderboard_tables, summary
from tallymark.report.formatting import TextTable
from tallymark.report.group_results import to_jsonable
from tallymark.report.result_views import View
from tallymark.report.tables import describe_missing_predictions

_OWN_OPTIONS = {
    "command",
    "files",
    "given",
    "metric",
    "report",
    "format",
    "fail_if_worse",
}
"""All others go to `evaluate` as they are."""


def _show(result: View, arguments: Namespace) -> None:
    findings, form = result.findings, arguments.format
    for note in findings.notes:
        print_stderr(format_cli_message(note, arguments))
    print_stderr("; ".join(f"{role}: {value}" for role, value in result.read.items()))
    if result.omitted and form in ("json", "csv"):
        every = result.rows + result.omitted
        print_stderr(f"omitted for missing values: {result.omitted:,} of {every:,} rows")
    if form == "csv" and findings.rankings:
        for sentence in leaderboard_tables.list_notes(findings):
            print_stderr(sentence)
    if form == "csv" and (findings.slices is not None or findings.worst is not None):
        print_stderr(
            "CSV has one table, so slices and the worst rows are left out: use --format json."
        )
    if form == "json":
        print(formatting.as_json(result.to_dict()))
    elif form == "csv":
        print(formatting.as_csv(to_jsonable(result.records(MISSING))))
    else:
        sections = result.sections()
        if form == "markdown" and findings.requirements:  # It is read without stderr.
            sentences = [[sentence.text] for sentence in summary.describe_requirements(findings)]
            sections = [TextTable("Requirements", [], sentences), *sections]
        print(
            (formatting.render_markdown if form == "markdown" else formatting.render_terminal)(
                sections
            )
        )


def _evaluate(arguments: Namespace, *files: Any) -> tuple[Any, bool]:
    """The result, shown, and whether it meets the requirements."""
    required = [Requirement.parse(each).metric for each in arguments.require]
    for spec in (*arguments.metric, *filter(None, required)):
        if spec != "mean" or arguments.value is None:
            resolve.parse(spec)  # A typing mistake should not wait for a large file to open.
    if has_report := arguments.report is not None:
        from tallymark.report import html  # This says now if Matplotlib is missing.

        html.check_report_path(arguments.report)
    from tallymark.api.evaluate import evaluate

    options = {name: value for name, value in vars(arguments).items() if name not in _OWN_OPTIONS}
    options |= {"intervals": arguments.intervals or has_report, "details": has_report}
    result = evaluate(
        files[0], against=files[1] if files[1:] else None, metrics=arguments.metric,
        progress=sys.stderr.isatty(), **options,
    )  # fmt: skip
    if has_report:
        result.write_html(arguments.report)
    _show(result, arguments)
    if has_report:
        print_stderr(f"report: {arguments.report}")
    failed = [each for each in result.requirements if not each.is_met]
    for each in failed:
        print_stderr(
            f"requirement failed: {each.requirement}, but "
            f"{summary.describe_requirement_value(each, exact=True)}"
        )
    return result, not failed


def score(arguments: Namespace) -> int:
    return 0 if _evaluate(arguments, arguments.files)[1] else 1


def compare(arguments: Namespace) -> int:
    has_columns = arguments.models is not None or "," in (arguments.value or "")
    if len(arguments.files) != (1 if has_columns else 2):
        raise InputError("compare takes two files, or one file and --models A,B.")
    result, is_met = _evaluate(arguments, *arguments.files)
    # A model must not pass for no worse by a value that is undefined, or by leaving rows out.
    failures = [
        each.verdict
        for each in result.metrics.values()
        if each.outcome == "worse" or math.isnan(each.a) or not math.isfinite(each.b)
    ]
    failures += list_sparse_means(list(map(Requirement.parse, arguments.require)), result.findings)
    failures += (
        [describe_missing_predictions("B", result.lacking["B"])] if "B" in result.lacking else []
    )
    for failure in failures if arguments.fail_if_worse else ():
        print_stderr(f"failed: {failure}")
        is_met = False
    return 0 if is_met else 1


def leaderboard(arguments: Namespace) -> int:
    arguments.leaderboard = True
    return 0 if _evaluate(arguments, arguments.files)[1] else 1


def metrics(arguments: Namespace) -> int:
    short = {name: alias for alias, name in resolve.SHORT_NAMES.items()}
    chosen = [resolve.parse(arguments.name)[0]] if arguments.name else list(METRICS.values())
    for metric in sorted(chosen, key=lambda metric: metric.function_name()):
        name, words = (
            metric.function_name(),
            (inspect.getdoc(metric) or "").partition("\n\n>>>")[0],
        )
        options = {
            key: option for key, option in metric.declared.items() if key not in ("name", "dtype")
        }
        print(f"{name} ({short[name]})" if name in short else name)
        if not arguments.name:
            print(f"  {words.splitlines()[0]}\n  options: {', '.join(options)}")
            continue
        rows = [
            [
                key,
                "(required)" if option.default is REQUIRED else str(option.default),
                describe(option.annotation),
            ]
            for key, option in options.items()
        ]
        table = formatting.render_terminal(
            [TextTable("Options", ["option", "default", "takes"], rows)]
        )
        print(f"\n{words}\n\n{table}")
    return 0
