"""The compiled loops over score rows. A row with a NaN, or a label outside it, gives NaN.

Scores come as flat memory and a geometry: the lengths of three axes (outer, inner, classes),
then their steps. Each reduction has a loop for each direction in which it can vectorise:

- wide: along a row, whose classes lie side by side;
- narrow: across short rows, of which sixteen at a time are turned into columns;
- planar: across rows that lie side by side, as in images and Fortran order.
"""

from typing import Any

import numpy as np

from tallymark.engines.numba.intrinsics import (
    add_in_any_order,
    number,
    prefetch,
    prefetch_run,
    scratch,
    zero_for,
)
from tallymark.engines.numba.pair_kernels import Loop
from tallymark.engines.numba.simd import (
    LANES,
    QUAD,
    begin_contest,
    challenge,
    lane_winners,
    load_columns,
    load_lanes,
    overall_winner,
    store_lanes,
)
from tallymark.inputs import predicates
from tallymark.ops import jitable, where, whole

_PLANAR_TILE, _NARROW_TILE = 2048, 128
_AHEAD = 2048
"""How many scores before their use to ask for them."""


@jitable
def _at(scores: Any, index: Any) -> Any:
    return number(scores[np.uint64(index)])


@jitable
def _column_of(labels: Any, row: Any, classes: int) -> Any:
    """A row's label as a column, and whether it names one. If not, the column is 0."""
    if labels is None:
        return np.int32(0), True
    label = _at(labels, row)
    is_class = predicates.is_class(label, 0, classes)
    return np.int32(where(is_class, whole(label), 0)), is_class


@jitable
def _has_nan(scores: Any, start: int, classes: int) -> bool:
    for j in range(start, start + classes):  # noqa: SIM110
        if _at(scores, j) != _at(scores, j):
            return True
    return False


@jitable
def _challenge(best: Any, winner: Any, score: Any, column: int) -> Any:
    # Once a NaN is the best, nothing is above it.
    wins = (score > best) | (score != score)
    return where(wins, score, best), where(wins, np.int32(column), winner)


def wide_sum(cell: Loop) -> Loop:
    def loop(scores: Any, geometry: Any, labels: Any, out: Any) -> None:
        outer, inner, classes, outer_step, inner_step, _ = geometry
        half = (inner + 1) // 2
        for image in range(outer):
            first, start = image * inner, image * outer_step
            # Two distant rows at a time: one stream of reads cannot keep the memory busy.
            for i in range(half):
                k = min(i + half, inner - 1)
                if k + 2 < inner:
                    for ahead in (i + 2, k + 2):
                        column = _column_of(labels, first + ahead, classes)[0]
                        prefetch(scores, start + ahead * inner_step + column)
                label_i, valid_i = _column_of(labels, first + i, classes)
                label_k, valid_k = _column_of(labels, first + k, classes)
                start_i, start_k = start + i * inner_step, start + k * inner_step
                own_i, own_k = _at(scores, start_i + label_i), _at(scores, start_k + label_k)
                zero = zero_for(cell(own_i, label_i, own_i, label_i))
                # Single precision can only be trusted with a short run of additions.
                run = 256 if isinstance(zero, np.float32) else classes
                sum_i, sum_k, nans = 0.0, 0.0, np.int32(0)
                for begin in range(0, classes if valid_i | valid_k else 0, run):
                    part_i = part_k = zero
                    for j in range(begin, min(begin + run, classes)):
                        x_i, x_k = _at(scores, start_i + j), _at(scores, start_k + j)
                        part_i = add_in_any_order(part_i, cell(x_i, np.int32(j), own_i, label_i))
                        part_k = add_in_any_order(part_k, cell(x_k, np.int32(j), own_k, label_k))
                        nans = add_in_any_order(nans, (x_i != x_i) | (x_k != x_k))
                    sum_i, sum_k = sum_i + part_i, sum_k + part_k
                if nans:
                    valid_i &= not _has_nan(scores, start_i, classes)
                    valid_k &= not _has_nan(scores, start_k, classes)
                out[np.uint64(first + i)] = where(valid_i, sum_i, np.nan)
                out[np.uint64(first + k)] = where(valid_k, sum_k, np.nan)

    return loop


@jitable
def _whole_vectors(scores: Any, start: int, rows: int, step: int, classes: int) -> int:
    """How many of these rows `load_columns` can take. It reads a little past the end of each."""
    vectors = rows // LANES
    while vectors and start + (vectors * LANES - 1) * step + classes + QUAD - 1 > len(scores):
        vectors -= 1
    return vectors * LANES


def narrow_sum(cell: Loop) -> Loop:
    return _sum_across_rows(cell, is_narrow=True)


def planar_sum(cell: Loop) -> Loop:
    return _sum_across_rows(cell, is_narrow=False)


def _sum_across_rows(cell: Loop, is_narrow: bool) -> Loop:
    size = _NARROW_TILE if is_narrow else _PLANAR_TILE

    def loop(scores: Any, geometry: Any, labels: Any, out: Any) -> None:
        outer, inner, classes, outer_step, inner_step, class_step = geometry
        columns, own = scratch(size, np.int32(0)), scratch(size, _at(scores, 0))
        planes, nan = scratch(QUAD * size * is_narrow, own[0]), out.dtype.type(np.nan)
        for image in range(outer):
            for first in range(0, inner, size):
                length = min(size, inner - first)
                row, start = image * inner + first, image * outer_step + first * inner_step
                totals = out[row : row + length]
                for i in range(np.uint64(length)):
                    columns[i], is_class = _column_of(labels, row + np.int64(i), classes)
                    totals[i] = where(is_class, 0.0, nan)
                for i in range(length):
                    at = start + i * inner_step + columns[np.uint64(i)] * class_step
                    own[np.uint64(i)] = _at(scores, at)
                for group in range(0, classes, QUAD):
                    if is_narrow:
                        _fill_planes(scores, start, length, inner_step, group, classes, planes)
                    for i in range(length):
                        mine, label, has_nan = own[np.uint64(i)], columns[np.uint64(i)], False
                        total = zero_for(cell(mine, label, mine, label))
                        for k in range(QUAD):
                            j = min(group + k, classes - 1)
                            if is_narrow:
                                score = _at(planes, (j - group) * size + i)
                            else:
                                score = _at(scores, start + j * class_step + i)
                            value = add_in_any_order(total, cell(score, np.int32(j), mine, label))
                            total = where(group + k < classes, value, total)
                            has_nan |= score != score
                        totals[np.uint64(i)] += where(has_nan, nan, out.dtype.type(total))

    return loop


@jitable
def _fill_planes(
    scores: Any, start: int, rows: int, step: int, first: int, classes: int, planes: Any
) -> None:
    """Four columns of a tile's rows, from the `first`, each as one run of memory."""
    whole_rows = _whole_vectors(scores, start, rows, step, classes)
    for i in range(0, whole_rows, LANES):
        prefetch_run(scores, start + _NARROW_TILE * (step + first) + i * QUAD)
        quad = load_columns(scores, start + i * step + first, step)
        for k in range(QUAD):
            store_lanes(planes, k * _NARROW_TILE + i, quad[k])
    for i in range(whole_rows, rows):
        for k in range(min(QUAD, classes - first)):
            planes[np.uint64(k * _NARROW_TILE + i)] = _at(scores, start + i * step + first + k)


def wide_argmax() -> Loop:
    def loop(scores: Any, geometry: Any, labels: Any, out: Any) -> None:
        outer, inner, classes, outer_step, inner_step, _ = geometry
        half = (inner + 1) // 2
        for image in range(outer):
            first, start = image * inner, image * outer_step
            for i in range(half):
                k = min(i + half, inner - 1)
                valid_i = _column_of(labels, first + i, classes)[1]
                valid_k = _column_of(labels, first + k, classes)[1]
                start_i, start_k = start + i * inner_step, start + k * inner_step
                of_i = begin_contest(load_lanes(scores, start_i))
                of_k = begin_contest(load_lanes(scores, start_k))
                for next_column in range(LANES, classes if valid_i | valid_k else 0, LANES):
                    j = min(next_column, classes - LANES)  # The last vector overlaps.
                    of_i = challenge(of_i, load_lanes(scores, start_i + j), j)
                    of_k = challenge(of_k, load_lanes(scores, start_k + j), j)
                out[np.uint64(first + i)] = where(valid_i, overall_winner(of_i), np.nan)
                out[np.uint64(first + k)] = where(valid_k, overall_winner(of_k), np.nan)

    return loop


def narrow_argmax() -> Loop:
    def loop(scores: Any, geometry: Any, labels: Any, out: Any) -> None:
        outer, inner, classes, outer_step, step, _ = geometry
        for image in range(outer):
            for first in range(0, inner, _NARROW_TILE):
                length = min(_NARROW_TILE, inner - first)
                row, start = image * inner + first, image * outer_step + first * step
                whole_rows = _whole_vectors(scores, start, length, step, classes)
                for i in range(0, whole_rows, LANES):
                    at = start + i * step
                    if labels is not None:
                        prefetch(labels, row + i + 2 * _NARROW_TILE)
                        prefetch(labels, row + i + 2 * _NARROW_TILE + LANES // 2)
                    contest = begin_contest(load_columns(scores, at, step)[0])
                    for j in range(0, classes, QUAD):
                        prefetch_run(scores, at + _AHEAD + j * LANES)
                        quad = load_columns(scores, at + j, step)
                        for k in range(QUAD):
                            if j + k < classes:
                                contest = challenge(contest, quad[k], j + k)
                    store_lanes(out, row + i, lane_winners(contest))
                for i in range(whole_rows, length):
                    best, winner = _at(scores, start + i * step), np.int32(0)
                    for j in range(1, classes):
                        best, winner = _challenge(
                            best, winner, _at(scores, start + i * step + j), j
                        )
                    out[np.uint64(row + i)] = where(best == best, winner, np.nan)
                for i in range(np.uint64(row), np.uint64(row + length)):
                    out[i] = where(_column_of(labels, i, classes)[1], out[i], np.float32(np.nan))

    return loop


def planar_argmax() -> Loop:
    def loop(scores: Any, geometry: Any, labels: Any, out: Any) -> None:
        outer, inner, classes, outer_step, _, class_step = geometry
        winners, best = np.empty(_PLANAR_TILE, np.int32), np.full(_PLANAR_TILE, _at(scores, 0))
        for image in range(outer):
            for first in range(0, inner, _PLANAR_TILE):
                length = min(_PLANAR_TILE, inner - first)
                row, start = image * inner + first, image * outer_step + first
                for i in range(length):
                    best[i], winners[i] = _at(scores, start + i), 0
                for j in range(1, classes):
                    for i in range(length):
                        score = _at(scores, start + j * class_step + i)
                        best[i], winners[i] = _challenge(best[i], winners[i], score, j)
                for i in range(length):
                    is_valid = (best[i] == best[i]) & _column_of(labels, row + i, classes)[1]
                    out[np.uint64(row + i)] = where(is_valid, winners[i], np.nan)

    return loop


def pick() -> Loop:
    def loop(scores: Any, geometry: Any, labels: Any, bases: Any, out: Any) -> None:
        outer, inner, classes, outer_step, inner_step, class_step = geometry
        for image in range(outer):
            for i in range(inner):
                row, start = np.uint64(image * inner + i), image * outer_step + i * inner_step
                label, is_class = _column_of(labels, row, classes)
                score = np.float64(_at(scores, start + label * class_step))
                if bases is not None:
                    column, is_base = _column_of(bases, row, classes)
                    base = np.float64(_at(scores, start + column * class_step))
                    # Not `score == base`, which would become a branch that mispredicts.
                    gap, total = score - base, score + base
                    score = where((gap != gap) & (total == total), 0.0, gap)
                    is_class &= is_base
                out[row] = where(is_class, score, np.nan)

    return loop
