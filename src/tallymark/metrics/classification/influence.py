"""How far each row moves an area under a curve, from one sort in place of many resamples."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.statistics.retained_rows import Rows
from tallymark.statistics.sorting import argsort


class Slopes(NamedTuple):
    """An area, and its change for each unit of weight that is added at each distinct score."""

    area: float
    negative: Array
    positive: Array


class Ties(NamedTuple):
    """The rows in order of score, and the weight of each class at each distinct score."""

    order: Array
    levels: Array
    is_positive: Array
    negatives: Array
    positives: Array


def group_tied_scores(rows: Rows) -> Ties:
    order = argsort(np.ascontiguousarray(rows.pred))
    scores, marks = rows.pred[order], rows.truth[order]
    levels = np.zeros(len(order), np.intp)
    np.cumsum(scores[1:] != scores[:-1], out=levels[1:])
    weight = 1.0 if rows.weight is None else rows.weight[order]
    return Ties(order, levels, marks, *(np.bincount(levels, m * weight) for m in (~marks, marks)))


def compute_roc_slopes(negatives: Array, positives: Array) -> Slopes:
    totals = negatives.sum(), positives.sum()
    beaten = (negatives.cumsum() - negatives / 2) / totals[0]
    beating = 1 - (positives.cumsum() - positives / 2) / totals[1]
    area = (positives * beaten).sum() / totals[1]
    return Slopes(area, (beating - area) / totals[0], (beaten - area) / totals[1])


def compute_precision_slopes(negatives: Array, positives: Array) -> Slopes:
    true, false = (weights[::-1].cumsum()[::-1] for weights in (positives, negatives))
    flagged = np.maximum(true + false, np.finfo(float).tiny)
    precisions, reach, total = true / flagged, positives / flagged, true[0]
    area = (positives * precisions).sum() / total
    # A row is also flagged at every lower score, and changes the precision there.
    raised, lowered = (reach * (1 - precisions)).cumsum(), (reach * precisions).cumsum()
    return Slopes(area, -lowered / total, (precisions - area + raised) / total)


def compute_mean_area_influence(
    classes: Iterable[Rows], slopes: Callable[[Array, Array], Slopes], units: Array | None,
    is_by_support: bool,
) -> Array:  # fmt: skip
    """For each unit, or each row. The squares add up to the variance of the classes' mean area."""

    def by_unit(values: Array) -> Array:
        return values if units is None else np.bincount(units, values)

    moved, weighted_areas, weights, area_sum, share_sum = 0.0, 0.0, 0.0, 0.0, 0.0
    for rows in classes:
        ties = group_tied_scores(rows)
        area, negative, positive = slopes(ties.negatives, ties.positives)
        if area != area:
            continue
        own = np.empty(len(ties.order))
        own[ties.order] = np.where(ties.is_positive, positive[ties.levels], negative[ties.levels])
        share = ties.positives.sum() if is_by_support else 1.0
        for marks in (~rows.truth, rows.truth):
            weight = marks * (1.0 if rows.weight is None else rows.weight.astype(float))
            sizes = by_unit(weight)
            # A unit pulls its class's mean towards itself, and so seems to lie nearer than it does.
            rest = np.maximum(1 - sizes / sizes.sum(), 1e-6)
            moved = moved + share * by_unit(weight * own) / np.sqrt(rest)
        if is_by_support:
            weighted_areas, weights = weighted_areas + area * sizes, weights + sizes
        area_sum, share_sum = area_sum + share * area, share_sum + share
    return (moved + weighted_areas - weights * area_sum / share_sum) / share_sum
