"""What the metrics of queries share: a row for each query, or flat rows with `units=`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.block import Block
from tallymark.inputs.predicates import is_zero_or_one
from tallymark.inputs.spec import ONLY_LABELS_MISS, InputFormat, InputSpec, NanPolicy
from tallymark.inputs.validation import Domain
from tallymark.messages import TRUTH, WEIGHT, mark_option
from tallymark.metrics.options import require
from tallymark.metrics.unit_mean import OfUnits
from tallymark.runtime.unit_means import UNIT_TERM, QueryMeans
from tallymark.statistics import query_gains
from tallymark.statistics.base import Statistic
from tallymark.statistics.query_gains import GainRule, QueryGains
from tallymark.statistics.retained_rows import RetainedRows, copy_validated_predictions
from tallymark.statistics.segments import partition_by_group
from tallymark.statistics.state import State

_ROW_EACH = f"this metric needs a row for each query, or {mark_option('units')} to name each row's"
_FLAT = f"with {mark_option('units')} each row is one item"


def _is_graded(truth: Array, pred: Array) -> Array:
    return (truth >= 0) & (truth - truth == 0)


def _is_finite(truth: Array, pred: Array) -> Array:
    return truth - truth == 0


def _is_binary(truth: Array, pred: Array) -> Array:
    return is_zero_or_one(truth)


_DOMAINS = {
    "graded": Domain(
        _is_graded,
        f"A relevance is finite and not negative. For padding, pass {mark_option('ignore_index')}.",
    ),
    "signed": Domain(_is_finite, "A relevance is finite."),
    "binary": Domain(_is_binary, f"{TRUTH} must hold only 0 and 1."),
}


@dataclass(frozen=True)
class _Items:
    """How flat rows are checked and kept."""

    domain: Domain

    def __call__(self, block: Block) -> tuple[Array, Array]:
        return block.truth.copy(), copy_validated_predictions(block, self.domain)


@dataclass(frozen=True)
class _Always:
    domain: Domain

    def __call__(self, form: InputFormat) -> Domain:
        return self.domain


@dataclass(frozen=True)
class _Scoring:
    rule: GainRule
    value: Callable[[QueryGains, Any], Array]
    parameter: float
    least_items: int

    def of_block(self, block: Block) -> Array:
        self._require_items(block.classes, "Each row")
        found = query_gains.compute_block_gains(self.rule, block)
        return self.value(found, self.parameter) + 0 * found.earned  # A NaN tells of a fault.

    def of_units(self, statistic: Statistic, state: State) -> tuple[Array, Array | None]:
        rows = statistic.view(state)
        runs, (relevance, scores, weight) = partition_by_group(rows.groups, rows[:3], by_size=False)
        sizes = np.where(runs.sizes > 0, runs.sizes, math.inf)
        self._require_items(sizes.min(), f"Unit {state.groups.item(sizes.argmin())!r}")
        values = self.value(
            query_gains.compute_segment_gains(self.rule, relevance, scores, runs), self.parameter
        )
        if weight is None:
            return values, None
        least, most = (runs.reduce(extreme, weight, 0) for extreme in (np.minimum, np.maximum))
        for uneven in np.flatnonzero(least != most)[:1]:
            raise InputError(
                f"{WEIGHT} weighs whole queries, and the rows of {state.groups.item(uneven)!r} "
                f"have both {least[uneven]:g} and {most[uneven]:g}."
            )
        return values, most

    def _require_items(self, items: float, whose: str) -> None:
        if items < self.least_items:
            raise InputError(f"{whose} has {items:g} samples, fewer than k={self.least_items}.")


class OfQueries(OfUnits):
    nan_policy: NanPolicy = "raise"

    higher_is_better: ClassVar[bool | None] = True
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)
    arguments: ClassVar[tuple[str, ...]] = ("y_true", "y_score")

    def means_of(
        self, rule: GainRule, value: Callable[[QueryGains, Any], Array], parameter: float = 0,
        least_items: int = 0,
    ) -> QueryMeans:  # fmt: skip
        """`value` gives each query's, from what it earned and from `parameter`."""
        require(self.nan_policy != "miss", ONLY_LABELS_MISS)
        reading = InputSpec("values", "columns", self.nan_policy, self._options.get("ignore_index"))
        reading = reading._replace(is_unary=len(self.arguments) == 1, wider="classes")
        domain, scoring = _DOMAINS[rule.relevance], _Scoring(rule, value, parameter, least_items)
        flat = RetainedRows(
            reading._replace(needs=((InputFormat.PAIRS,), _FLAT)), _Items(domain), _Always(domain)
        )
        return QueryMeans(
            reading._replace(needs=((InputFormat.COLUMNS, InputFormat.SCORES), _ROW_EACH)),
            UNIT_TERM,
            values=scoring.of_block,
            needs=domain,
            inner=flat,
            scorer=scoring.of_units,
        )
