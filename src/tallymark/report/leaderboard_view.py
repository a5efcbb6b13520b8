"""What `leaderboard` gives."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from tallymark.evaluation.results import EvaluationResult, ResultRow
from tallymark.evaluation.spec import OVERALL
from tallymark.report import leaderboard_tables
from tallymark.report.formatting import TextTable
from tallymark.report.result_views import Comparison, View


class Leaderboard(View):
    """Models ranked on its `metrics`. `standings`, `pairs` and `verdict` are the first's."""

    def __init__(self, findings: EvaluationResult) -> None:
        super().__init__(findings)
        self.name, ranking = next(iter(findings.rankings.items()))
        self.metrics = {name: each.standings for name, each in findings.rankings.items()}
        self.standings, self.lacking = ranking.standings, findings.lacking
        self.verdict = leaderboard_tables.format_leaderboard_verdict(findings, self.name)
        self.pairs: Mapping[tuple[str, str], Comparison] = _Pairs(findings, self.name)

    def __getitem__(self, name: str) -> Leaderboard:
        """That of one metric."""
        return Leaderboard(replace(self.findings, rankings={name: self.findings.rankings[name]}))

    def to_dict(self) -> dict[str, Any]:
        return leaderboard_tables.as_dict(self.findings)

    def records(self, missing: str | None = None) -> list[dict[str, Any]]:
        return leaderboard_tables.list_records(self.findings)

    def sections(self, most: int | None = None) -> list[TextTable]:
        return leaderboard_tables.list_tables(self.findings, most)


class _Pairs(Mapping[tuple[str, str], Comparison]):
    """It lists each pair once and gives either order. Each is made when it is asked for."""

    def __init__(self, findings: EvaluationResult, name: str) -> None:
        self._findings, self._name, self._ranking = findings, name, findings.rankings[name]

    def __getitem__(self, pair: tuple[str, str]) -> Comparison:
        a, b = map(str, pair)
        if a == b:
            raise KeyError(pair)
        found, rows = self._ranking.difference(a, b), self._findings.table[0].rows
        table = [
            ResultRow(a, OVERALL, (), rows, self._name, found.a),
            ResultRow(b, OVERALL, (), rows, self._name, found.b, difference=found),
        ]
        return Comparison(
            replace(self._findings, table=table, models=(a, b), lacking={}, rankings={})
        )

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return combinations(self._ranking.names, 2)

    def __len__(self) -> int:
        return len(self._ranking.names) * (len(self._ranking.names) - 1) // 2

    def __repr__(self) -> str:
        return f"<{len(self):,} comparisons on {self._name}>"
