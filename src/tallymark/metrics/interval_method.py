"""How a metric says which way its interval is made. `uncertainty/` does the work."""

from typing import Literal, NamedTuple

type Scale = Literal["plain", "square", "log", "log of the rest"]


class IntervalMethod(NamedTuple):
    kind: Literal["share", "counts", "area", "bounded", "mean", "rough", "gaps", "maximum"]
    """
    share: a proportion of the rows that `evidence` counts.
    counts: any other formula of class counts.
    area: a statistic of ranks, whose `influence` gives what each row adds.
    bounded: a smooth formula with two finite bounds.
    mean: a smooth formula of sums, which may be skewed.
    rough: one that a single row may not move at all, such as a median.
    gaps: a norm of each bin's gap, which noise can only enlarge.
    maximum: the largest of the rows' values.
    """
    scale: Scale = "plain"
    """On which a mean is most nearly a plain average."""
    per_hit: int = 0
    """For a share of all the rows, whether a right one raises it (1) or lowers it (-1)."""
    is_chance_of_order: bool = False
    """Whether it is the chance that a positive outscores a negative, as DeLong's method needs."""
    is_best_of_many: bool = False
    """Whether it is the largest of many noisy values, so that it and its resamples run high."""
    is_rate: bool = False
    """Whether it is about as uncertain as a proportion of the rarer class."""


def create_proportion_method(per_hit: int, is_normalized: bool = True) -> IntervalMethod:
    return IntervalMethod("share", per_hit=per_hit) if is_normalized else IntervalMethod("mean")
