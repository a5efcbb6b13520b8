"""What a query's relevant items earn by their ranks, on average over the orders of tied scores.

Each item earns a credit at each rank that it could take. This file has what both engines share, and
the array code, which sorts. The compiled loop counts instead.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from tallymark import ops
from tallymark.array_utils import (
    Array,
    accumulate_last_axis,
    get_device,
    get_namespace,
    scatter_add,
)

FLAGS = 32
"""How many items the compiled loop compares at once, as the bits of one word."""


class RankPosition(NamedTuple):
    """One of the ranks that a relevant item could take, and what holds if it does."""

    rank: Array
    """From 1."""
    discount: Array
    relevant_before: Array
    """On average."""
    is_first: Array
    """The chance that no relevant item comes before it."""
    last_rank: Array
    """Of the items that tie with it."""
    relevant_so_far: Array
    """Down to that rank."""
    relevant_tied: Array
    relevant: Array


class GainRule(NamedTuple):
    credit: Callable[[RankPosition], Array] | None
    """None if the counts are enough."""
    k: int | None = None
    gain: Callable[[Array], Array] | None = None
    """What multiplies the credit, from the relevance. By default it is 1."""
    has_ideal: bool = False
    relevance: Literal["binary", "graded", "signed"] = "graded"
    skips_unretrieved: bool = False
    """Whether a score of minus infinity earns nothing."""
    later_first: bool = False
    """Whether ties are broken by position."""


class QueryGains(NamedTuple):
    """For each query."""

    earned: Array
    """NaN if it has a value that the rule cannot take."""
    ideal: Array
    """What the best order would earn."""
    relevant: Array
    items: Array


@ops.jitable
def count_relevant_before(
    step: Array, tied: Array, relevant_above: Array, relevant_tied: Array
) -> Array:
    """For an item that comes `step` places into its ties."""
    return relevant_above + step * (relevant_tied - 1) / ops.maximum(tied - 1, 1.0)


@ops.jitable
def compute_first_relevant_probability(step: Array, tied: Array, relevant_tied: Array) -> Array:
    """The chance that this place goes to no other relevant item, if none before it did."""
    return ops.maximum(1 - (relevant_tied - 1) / ops.maximum(tied - 1 - step, 1.0), 0.0)


def compute_discounts(ranks: Array) -> Array:
    return 1 / get_namespace(ranks).log2(ranks + 1)


def compute_gains_by_sorting(rule: GainRule, relevance: Array, scores: Array) -> QueryGains:
    """For matrices without faults, on any device."""
    xp, relevance = get_namespace(scores), ops.real(relevance)
    marks = ops.real(relevance != 0)
    relevant, items = xp.sum(marks, axis=1), scores.shape[1]
    if rule.credit is None:
        return QueryGains(relevant, relevant, relevant, items)
    gains = rule.gain(relevance) if rule.gain else marks
    ranks = ops.real(xp.arange(1, items + 1, device=get_device(scores)))
    order = xp.flip(xp.argsort(scores, axis=1, stable=rule.later_first), axis=1)
    scores, own_marks, own_gains = (
        xp.take_along_axis(each, order, axis=1) for each in (scores, marks, gains)
    )
    counts = ranks <= (rule.k or items)
    is_new = (scores[:, 1:] != scores[:, :-1]) | rule.later_first
    tied, relevant_tied, gain, last, so_far = _sum_over_ties(is_new, own_marks, own_gains)
    step, above = ranks - 1 - (last - tied), so_far - relevant_tied
    stays = xp.where(
        (above == 0) & (relevant_tied > 0),
        compute_first_relevant_probability(step, tied, relevant_tied),
        1.0,
    )
    is_first = xp.cumulative_prod(stays, axis=1, include_initial=True)[:, :-1] * ops.real(
        above == 0
    )
    before = count_relevant_before(step, tied, above, relevant_tied)
    credit = rule.credit(
        RankPosition(
            ranks,
            compute_discounts(ranks),
            before,
            is_first,
            last,
            so_far,
            relevant_tied,
            relevant[:, None],
        )
    )
    earns = counts & (relevant_tied > 0)
    if rule.skips_unretrieved:
        earns = earns & (ops.real(scores) > -math.inf)
    earned = ideal = xp.sum(xp.where(earns, credit * gain / tied, 0.0), axis=1)
    if rule.has_ideal:
        best = xp.flip(xp.sort(gains, axis=1, stable=False), axis=1)
        ideal = xp.sum(xp.where(counts, best * compute_discounts(ranks), 0.0), axis=1)
    return QueryGains(earned, ideal, relevant, items)


def _sum_over_ties(is_new: Array, marks: Array, gains: Array) -> list[Array]:
    """For each sorted item: the items, marks and gains of its ties, then the first two so far."""
    xp, (queries, items) = get_namespace(marks), marks.shape
    firsts = ops.whole(xp.arange(queries, device=get_device(marks)))[:, None]
    ties = xp.cumulative_sum(ops.whole(is_new), axis=1, include_initial=True)
    cells = xp.reshape(firsts * items + ties, (-1,))
    sums = [
        xp.reshape(scatter_add([(cells, xp.reshape(each, (-1,)))], queries * items), marks.shape)
        for each in (xp.ones_like(marks), marks, gains)
    ]
    sums += map(accumulate_last_axis, sums[:2])
    return [xp.take_along_axis(each, ties, axis=1) for each in sums]
