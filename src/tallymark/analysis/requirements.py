"""Tests of the results, as they are typed: `accuracy>=0.9`, `every:recall.low>=0.8`."""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from tallymark.errors import InputError
from tallymark.evaluation.results import EvaluationResult, RequirementResult, ResultKey, ResultRow
from tallymark.messages import mark_option

_COMPARISONS = {
    ">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt,
}  # fmt: skip
_OF_GAPS = {
    "gap": "difference", "gap_low": "low", "gap_high": "high",
    "ratio": "ratio", "ratio_low": "ratio_low", "ratio_high": "ratio_high",
}  # fmt: skip
_FORM = re.compile(
    rf"\s*(every\s*:\s*)?([^<>]+?)(?:\.(low|high|{'|'.join(_OF_GAPS)}))?\s*(>=|<=|==|>|<)\s*"
    r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*"
)


_COUNTS = ("rows", "units")
_FEW_UNITS = "most units have no value (require 'units>=N' to allow that)"
_ZERO_FILLED = "its denominator is 0 (give the metric a zero_division to allow that)"

type _Explain = Callable[[ResultKey], str | None]


class _Evidence(NamedTuple):
    value: float
    group: dict[str, object]
    reason: str | None = None
    """Why it fails whatever its value."""


class Requirement(NamedTuple):
    text: str
    is_of_groups: bool
    metric: str | None
    """None for a count."""
    counted: str | None
    """One of `_COUNTS`."""
    field: str | None
    comparison: str
    limit: float

    @classmethod
    def parse(cls, given: str) -> Requirement:
        match = _FORM.fullmatch(given)
        if not match or (match[2] in _COUNTS and match[3]) or (match[2] == "units" and match[1]):
            raise InputError(
                "A requirement needs a metric, a comparison and a number, in quotes, such as "
                f"'accuracy>=0.9', not {given!r}."
            )
        every, metric, field, comparison, limit = match.groups()
        is_of_groups = bool(every) or field in _OF_GAPS
        return cls(
            given,
            is_of_groups,
            None if metric in _COUNTS else metric,
            metric if metric in _COUNTS else None,
            field,
            comparison,
            float(limit),
        )

    @property
    def needs_gaps(self) -> bool:
        return self.field in _OF_GAPS

    def evaluate(
        self, findings: EvaluationResult, allows_few_units: bool, model: str | None = None
    ) -> RequirementResult:
        """What is undefined or omitted fails. A leaderboard's `model` defaults to its leader."""
        holds, sign = _COMPARISONS[self.comparison], -1 if "<" in self.comparison else 1

        def is_met(evidence: _Evidence) -> bool:
            return evidence.reason is None and bool(holds(evidence.value, self.limit))

        explain = partial(_describe_undefined_cause, findings, allows_few_units)
        if self.counted == "units":
            values = [_Evidence(_count_defined_units(findings), {})]
        elif findings.rankings and self.metric:
            values = [self._read_standing(findings, self.metric, model, explain)]
        else:
            values = list(self._read_table(findings, explain))
        worst = min(
            values,
            key=lambda x: (is_met(x), x.value == x.value, sign * x.value),
            default=_Evidence(math.nan, {}),
        )
        return RequirementResult(self.text, is_met(worst), *worst)

    def _read_standing(
        self, findings: EvaluationResult, metric: str, model: str | None, explain: _Explain
    ) -> _Evidence:
        standing = next(x for x in findings.rankings[metric].standings if model in (None, x.model))
        runs = (findings.runs or {})[standing.model]
        reasons = (explain(ResultKey(run, (), (), metric)) for run in runs)
        return _Evidence(
            getattr(standing, self.field or "value"),
            {} if model is None else {"model": model},
            next(filter(None, reasons), None),
        )

    def _read_table(self, findings: EvaluationResult, explain: _Explain) -> Iterator[_Evidence]:
        metric, model = self.metric or findings.table[0].metric, findings.models[-1]
        rows = [
            row
            for row in findings.table
            if (row.model, row.metric) == (model, metric)
            and not row.grouping.recall
            and bool(row.group) == self.is_of_groups
        ]
        group_counts = Counter(id(row.grouping) for row in rows)
        for row in rows:
            key = ResultKey(model, row.grouping.columns, row.group, metric)
            # A NaN fails by itself.
            reason = explain(key) if self.metric and self._value(row) == self._value(row) else None
            if self.needs_gaps and group_counts[id(row.grouping)] == 1:
                yield _Evidence(math.nan, key.name_group(), "there is no other group")
            elif reason or not (self.needs_gaps and row.is_reference):
                yield _Evidence(self._value(row), key.name_group(), reason)
        if not self.is_of_groups:
            return
        for group in findings.omitted_groups:
            reason = "every row is omitted" if self.metric else None
            yield _Evidence(math.nan if self.metric else 0, dict(group), reason)
        if self.field and self.field.startswith("ratio"):
            # With no reference named, the disparity is that between the two extreme groups.
            for key, is_lowest, gap in findings.extreme_gaps:
                if key.metric == metric and is_lowest == (">" in self.comparison):
                    yield _Evidence(getattr(gap, self.field), key.name_group())

    def _value(self, row: ResultRow) -> float:
        if not self.metric:
            return row.rows
        if not isinstance(row.value, float):
            raise InputError(f"A requirement needs one number, and {self.metric} gives more.")
        if self.field in _OF_GAPS:
            value: float = getattr(row.gap, _OF_GAPS[self.field])
            return abs(value) if self.field == "gap" else value
        return getattr(row.interval, self.field, math.nan) if self.field else row.value


def _describe_undefined_cause(
    findings: EvaluationResult, allows_few_units: bool, key: ResultKey
) -> str | None:
    """Why a value that is a number is still no evidence."""
    if key in findings.zero_filled:
        return _ZERO_FILLED
    return _FEW_UNITS if key in findings.mostly_undefined and not allows_few_units else None


def list_sparse_means(requirements: Sequence[Requirement], findings: EvaluationResult) -> list[str]:
    """A sentence for each mean over too few units for a comparison to be evidence."""
    if any(x.counted == "units" for x in requirements):
        return []
    keys = sorted(key for key in findings.mostly_undefined if not key.columns)
    return [f"In {key.metric} of {key.model}, {_FEW_UNITS}." for key in keys]


def _count_defined_units(findings: EvaluationResult) -> int:
    """For the metric and the model that leave out the most."""
    if not findings.units:
        raise InputError(f"A requirement on the number of units needs {mark_option('unit')}.")
    if "weight" in findings.read and any(x.left_out for x in findings.units.values()):
        raise InputError(
            f"With {mark_option('weight')}, the units that have no value are known only by their "
            "weight, so their number cannot be required. Filter those units out first."
        )
    return int(min(x.units - x.left_out for x in findings.units.values()))


def evaluate_requirements(
    requirements: Sequence[Requirement], findings: EvaluationResult
) -> list[RequirementResult]:
    has_unit_count = any(x.counted == "units" for x in requirements)
    judge = partial(Requirement.evaluate, findings=findings, allows_few_units=has_unit_count)
    outcomes = [judge(requirement) for requirement in requirements]
    metrics = list(dict.fromkeys(x.metric for x in requirements if x.metric))
    if not findings.rankings or len(metrics) < 2 or not all(x.is_met for x in outcomes):
        return outcomes
    # The leader of each metric has passed, but users ship one model.
    models = [standing.model for standing in findings.rankings[metrics[0]].standings]
    by_model = ([judge(x, model=model) for x in requirements] for model in models)
    leader_outcomes = next(by_model)
    passing = (row for row in chain([leader_outcomes], by_model) if all(x.is_met for x in row))
    return next(passing, leader_outcomes)
