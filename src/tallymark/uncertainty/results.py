"""What is asked of an interval or a comparison, and what it gives."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tallymark.messages import mark_option
from tallymark.metrics.options import require

MAX_RESAMPLES = 100_000
MAX_MODELS = 500
NO_VARIATION = ", no variation seen"
"""What follows the name of a method that had nothing to go on."""

TIME_BLOCKS = "time blocks"
"""Part of the name of each method that allows for dependence in time."""

type Method = Literal["auto", "bootstrap"]


@dataclass(frozen=True)
class IntervalOptions:
    level: float = 0.95
    n_resamples: int = 1000
    seed: int = 0
    method: Method = "auto"

    def __post_init__(self) -> None:
        level, count, seed = map(mark_option, ("level", "n_resamples", "seed"))
        require(0 < self.level < 1, f"{level} must lie between 0 and 1, not {self.level}.")
        is_count = isinstance(self.n_resamples, int) and 20 <= self.n_resamples <= MAX_RESAMPLES
        require(is_count, f"{count} must be from 20 to {MAX_RESAMPLES:,}, not {self.n_resamples}.")
        require(isinstance(self.seed, int) and self.seed >= 0, f"{seed} must be an integer from 0.")
        require(self.method in ("auto", "bootstrap"), "method must be 'auto' or 'bootstrap'.")

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def require_few_models(count: int) -> None:
    require(
        count <= MAX_MODELS,
        f"A leaderboard takes at most {MAX_MODELS} models, counting each run, and there are more.",
    )


class TimeAxis(NamedTuple):
    name: str
    is_stated: bool
    """Whether the user named it, so that dependence needs no test."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float
    method: str


class Difference(NamedTuple):
    a: float
    b: float
    difference: float
    """`b - a`."""
    low: float
    high: float
    p_value: float
    adjusted_p_value: float
    """By Holm's method, over the metrics, classes or groups that were tested with this one."""
    method: str
    outcome: Literal["better", "worse", "unclear"] = "unclear"
    """Whether B is better or worse beyond noise."""
    rows_needed: int | None = None
    """If unclear, about how many rows in all would show a difference of this size."""
    clusters_needed: int | None = None
    """With clusters, the same count of those, in place of `rows_needed`."""


class Standing(NamedTuple):
    model: str
    value: float
    low: float
    high: float
    rank: int
    """From 1. Models of equal value share the better rank."""
    rank_low: int
    rank_high: int
    """The ends of an interval for the true rank, which holds for all the models at once."""
    could_be_best: bool
    runs: int = 1
    spread: float | None = None
    """The standard deviation over the folds, or else over the runs."""


class Gap(NamedTuple):
    """Of a group from the reference group. Its ends and p-value allow for all the gaps tested."""

    difference: float
    low: float
    high: float
    ratio: float
    ratio_low: float
    ratio_high: float
    p_value: float
