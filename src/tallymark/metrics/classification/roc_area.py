"""Retained scores by class, and the special forms of the area under the ROC curve."""

import math

import numpy as np

from tallymark import ops
from tallymark.array_utils import (
    Array,
    get_device,
    get_namespace,
    is_on_host,
    sum_last,
    to_device,
)
from tallymark.metrics.families import to_constant_like
from tallymark.statistics import query_gains
from tallymark.statistics.retained_rows import Rows
from tallymark.statistics.segments import Groups, partition_by_group, sum_by
from tallymark.statistics.sorting import Sorted, sort_against_all
from tallymark.threads import map_in_threads


def select_columns(view: Rows, columns: Array) -> Rows:
    """Matrices with a column for each of `columns`. Weights of whole rows have just one."""
    truth, scores, weight, groups = view
    columns = columns if is_on_host(scores) else to_device(columns, scores)
    marks = truth[:, columns] if truth.ndim == 2 else truth[:, None] == columns
    if weight is not None:
        weight = weight[:, columns] if weight.ndim == 2 else weight[:, None]
    return Rows(marks, scores[:, columns], weight, groups)


def select_class(view: Rows, column: int) -> Rows:
    truth, scores, weight, groups = view
    marks = truth[:, column] if truth.ndim == 2 else truth == column
    weights = weight[:, column] if weight is not None and weight.ndim == 2 else weight
    return Rows(marks, scores[:, column], weights, groups)


def _count_negatives_before(position: query_gains.RankPosition) -> Array:
    return position.rank - 1 - position.relevant_before


def compute_areas_by_counting(view: Rows) -> Array:
    """For many small groups, such as users, that is several times quicker than sorting each."""
    runs, rows = partition_by_group(view.groups, view[:2], by_size=False)
    credits = query_gains.compute_segment_gains(
        query_gains.GainRule(_count_negatives_before, relevance="binary"), *rows, runs
    )  # type: ignore[call-arg]
    with np.errstate(all="ignore"):
        return 1 - credits.earned / (credits.relevant * (credits.items - credits.relevant))


def compute_one_against_one_area(view: Rows, columns: Array, is_weighted: bool) -> Array:
    truth, scores, weight, groups = view
    xp, width, shape = (
        get_namespace(scores),
        scores.shape[1],
        () if groups is None else (groups.total,),
    )
    # A device retains the rows that do not count, whatever their labels.
    cells = truth if is_on_host(truth) else xp.clip(truth, 0, width - 1)
    cells = cells if groups is None else ops.whole(groups.codes) * width + cells

    def sum_cells(indices: Array, values: Array) -> Array:
        return xp.reshape(
            sum_by(Groups(indices, math.prod(shape) * width), values), (*shape, width)
        )

    support = ops.real(sum_cells(cells, weight if weight is None else ops.real(weight)))
    support = support * to_constant_like(np.isin(np.arange(width), columns), support)
    classes = xp.arange(width, device=get_device(scores))

    def compare_with_other_classes(column: int) -> Array:
        """The sum of the class's areas against the others, and of their shares in the mean."""
        members, all_rows, sorted_cells = sort_against_all(*select_class(view, column), cells)
        wins = ops.real(members.above(all_rows, False)) + members.above(all_rows, True)
        wins_by_class = sum_cells(sorted_cells, wins if weight is None else wins * all_rows.weights)
        class_support = support[..., column, None]
        is_pair = (class_support > 0) & (support > 0) & (classes != column)
        shares = ops.real(is_pair) * (class_support + support if is_weighted else 1.0)
        with np.errstate(all="ignore"):
            areas = wins_by_class / (2 * class_support * support)
        return xp.stack([sum_last(xp.where(is_pair, areas, 0.0) * shares), sum_last(shares)])

    if not is_on_host(scores):
        areas, shares = xp.sum(
            xp.stack([compare_with_other_classes(k) for k in columns.tolist()]), axis=0
        )
    elif present := np.flatnonzero(support.reshape(-1, width).any(axis=0)).tolist():
        areas, shares = np.sum(map_in_threads(compare_with_other_classes, present), axis=0)
    else:
        return np.full(shape, np.nan)
    return areas / shares


def compute_partial_area(negatives: Sorted, positives: Sorted, limit: float) -> Array:
    """McClish's standardisation, under which chance is 0.5 and perfection 1."""
    # Negatives that tie share one straight piece of the curve, from `left` to `right`.
    (left, right), (low, high) = (
        [
            side.above(negatives, inclusive) / negatives.runs.spread(side.total)
            for inclusive in (False, True)
        ]
        for side in (negatives, positives)
    )
    inside = ops.where(
        right <= limit, 1.0, ops.where(left < limit, (limit - left) / (right - left), 0.0)
    )
    area = negatives.sum_of(inside * (low + (high - low) * inside / 2)) / negatives.total
    chance = limit * limit / 2
    return 0.5 * (1 + (area - chance) / (limit - chance))
