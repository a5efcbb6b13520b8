"""What a search for slices is asked, and what it gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from tallymark.array_utils import Array
from tallymark.messages import mark_option
from tallymark.metrics.options import require

MOST_DEPTH = 6


@dataclass(frozen=True)
class SliceSearchOptions:
    depth: int = 3
    min_rows: int | None = None

    def __post_init__(self) -> None:
        is_depth = isinstance(self.depth, int) and 1 <= self.depth <= MOST_DEPTH
        require(
            is_depth, f"{mark_option('depth')} must be from 1 to {MOST_DEPTH}, not {self.depth}."
        )
        require(self.least_rows >= 1, f"{mark_option('min_rows')} must be at least 1.")

    @property
    def least_rows(self) -> int:
        return 30 if self.min_rows is None else self.min_rows


class Range(NamedTuple):
    """From `low` up to but not including `high`. An open end is None."""

    low: Any
    high: Any


class SliceFeature(Protocol):
    @property
    def name(self) -> str: ...

    def rows_with(self, wanted: Any, features: Any) -> Array: ...


class Condition(NamedTuple):
    feature: SliceFeature
    wanted: Any
    """A value, a `Range`, or None for a missing value."""

    def __str__(self) -> str:
        name, wanted = self.feature.name, self.wanted
        if not isinstance(wanted, Range):
            return f"{name} is missing" if wanted is None else f"{name} = {wanted}"
        if wanted.high is None:
            return f"{name} is not missing" if wanted.low is None else f"{name} >= {wanted.low}"
        return f"{'' if wanted.low is None else f'{wanted.low} <= '}{name} < {wanted.high}"


def mask_matching_rows(parts: Sequence[Condition], features: Any) -> Array:
    return np.all([feature.rows_with(wanted, features) for feature, wanted in parts], axis=0)


@dataclass(frozen=True)
class Slice:
    """With a baseline, `value` and `rest` are the model's less the baseline's."""

    parts: tuple[Condition, ...] = field(repr=False)
    rows: int
    value: float
    low: float
    high: float
    rest: float
    rest_low: float
    rest_high: float
    error_share: float
    p_value: float
    """From rows that the search did not see."""
    support: float | None = None
    """For a binary metric, the weight of its `support_of` rows, on which the value rests."""
    support_of: str | None = None
    """Such as "positives" for recall."""
    error_kind: str = "errors"
    """What `error_share` is a share of, such as "false negatives"."""

    @property
    def conditions(self) -> dict[str, Any]:
        return {each.feature.name: each.wanted for each in self.parts}

    def mask(self, features: Any) -> Array:
        """Which rows of a frame or a dict of columns are in it."""
        return mask_matching_rows(self.parts, features)

    def __str__(self) -> str:
        return " and ".join(map(str, self.parts))

    def describe_rows(self) -> str:
        support = "" if self.support is None else f" ({self.support:,.7g} {self.support_of})"
        return f"{self.rows:,} rows{support}"

    def __repr__(self) -> str:
        return f"<{self}: {self.value:.4g} on {self.describe_rows()}, {self.rest:.4g} on the rest>"


class Slices(list[Slice]):
    """The findings, from the worst."""

    def __init__(self, found: Iterable[Slice], metric: str, left_out: Mapping[str, str]) -> None:
        super().__init__(found)
        self.metric, self.left_out = metric, left_out
        """The columns that were not searched, and why."""
