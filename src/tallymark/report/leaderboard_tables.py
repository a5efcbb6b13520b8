"""A leaderboard as sentences, tables and plain data."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

from tallymark.evaluation.results import EvaluationResult
from tallymark.report import failure_tables
from tallymark.report.formatting import FormattedNumber, TextTable
from tallymark.report.group_results import JSON_FORMAT, describe_required_sample_size, to_jsonable
from tallymark.report.json_keys import to_record
from tallymark.report.tables import format_row_count

if TYPE_CHECKING:
    from tallymark.uncertainty.ranking import Ranking

_MOST_NAMED = 5
_MOST_PAIRS = 15


def _join_names(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def format_leaderboard_verdict(findings: EvaluationResult, metric: str) -> str:
    name, ranking = findings.describe_metric(metric), findings.rankings[metric]
    best, *others = standings = ranking.standings
    if not best.could_be_best:
        return f"No model can be ranked on {name}, which is undefined or infinite for all."
    if not others:
        return f"{best.model} has {name} {best.value:.4g}."
    if math.isfinite(best.value) and not math.isfinite(others[0].value):
        undefined = _join_names([each.model for each in others])
        state = "undefined" if all(math.isnan(x.value) for x in others) else "not finite"
        return f"{best.model} has {name} {best.value:.4g}, which is {state} for {undefined}."
    leaders = [each.model for each in standings if each.rank == 1]
    rivals = [each.model for each in standings if each.could_be_best and each.rank > 1]
    if len(leaders) == 1 and not rivals:
        figures = f"{best.value:.4g} against {others[0].value:.4g} for {others[0].model}"
        return f"{best.model} is the best on {name} beyond noise ({figures})."
    verb = "tie for first" if leaders[1:] else "leads"
    lead = f"{_join_names(leaders)} {verb} on {name} ({best.value:.4g})"
    if not rivals:
        return f"{lead}."
    rows = (
        ""
        if leaders[1:]
        else describe_required_sample_size(
            ranking.difference(rivals[0], best.model), f"its lead over {rivals[0]}"
        )
    )
    return f"{lead}, but {_join_names(rivals)} could be the best.{rows}"


def list_notes(findings: EvaluationResult) -> list[str]:
    return [
        f"{model} lacks {format_row_count(rows, 0)}, left out for every model."
        for model, rows in findings.lacking.items()
    ]


def create_ranking_table(name: str, ranking: Ranking) -> TextTable:
    standings = ranking.standings
    has_runs = any(each.runs > 1 for each in standings)
    has_spread = any(each.spread is not None for each in standings)
    header = ["model", "rank", "could rank", "value", "low", "high"]
    rows = [
        [
            each.model, each.rank, FormattedNumber(" to ".join(dict.fromkeys(map(str, each[5:7])))),
            each.value, each.low, each.high, *[each.runs] * has_runs, *[each.spread] * has_spread,
            "yes" if each.could_be_best else "no",
        ]
        for each in standings
    ]  # fmt: skip
    return TextTable(
        name, [*header, *["runs"] * has_runs, *["spread"] * has_spread, "could be best"], rows
    )


def create_pair_table(name: str, ranking: Ranking) -> TextTable:
    """Every pair if they are few, or else the leader against the next."""
    models = [each.model for each in ranking.standings]
    pairs, title = list(combinations(models[: _MOST_PAIRS + 1], 2)), f"{name}, each pair"
    if len(pairs) > _MOST_PAIRS:
        pairs, title = (
            pairs[: min(len(models) - 1, _MOST_PAIRS)],
            f"{name}, the leader against the next",
        )
    rows = [
        [a, b, *found[2:5], FormattedNumber(f"{found.adjusted_p_value:.2g}"), found.outcome]
        for a, b in pairs
        for found in [ranking.difference(b, a)]
    ]
    return TextTable(
        title, ["model", "against", "difference", "low", "high", "adjusted p", "it is"], rows
    )


def list_tables(findings: EvaluationResult, most: int | None) -> list[TextTable]:
    rankings, size = findings.rankings, format_row_count(findings.table[0].rows, findings.omitted)
    sentences = [
        *(format_leaderboard_verdict(findings, name) for name in rankings),
        *list_notes(findings),
    ]
    title = f"Verdict: {size}, {findings.level * 100:g}% intervals"
    first = next(iter(rankings.items()))
    found = [
        *(create_ranking_table(*each).cut(most) for each in rankings.items()),
        create_pair_table(*first),
    ]
    return [TextTable(title, [], [[each] for each in sentences]), *(x for x in found if x.rows)]


def list_records(findings: EvaluationResult) -> list[dict[str, Any]]:
    return [
        {"metric": name, **to_record(each)}
        for name, ranking in findings.rankings.items()
        for each in ranking.standings
    ]


def as_dict(findings: EvaluationResult) -> dict[str, Any]:
    """What `--format json` prints."""

    def pairs(ranking: Ranking) -> Iterator[dict[str, Any]]:
        for a, b in combinations([each.model for each in ranking.standings], 2):
            yield {"model_a": a, "model_b": b, **to_record(ranking.difference(a, b))}

    rankings = findings.rankings
    found: dict[str, Any] = to_jsonable(
        {
            "format": JSON_FORMAT,
            "rows": findings.table[0].rows,
            "omitted": findings.omitted,
            "lacking": findings.lacking,
            "metrics": {name: each.standings for name, each in rankings.items()},
            "verdicts": {name: format_leaderboard_verdict(findings, name) for name in rankings},
            "pairs": {name: list(pairs(each)) for name, each in rankings.items()},
            **failure_tables.as_dict(findings),
        }
    )
    return found
