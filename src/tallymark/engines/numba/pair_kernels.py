"""The compiled loops over pairs. Each is made for one term and one domain.

A loop returns how many kept rows it could not use, and leaves the diagnosis to its caller.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.engines.array_api import EXACTLY_SUMMED_ROWS
from tallymark.engines.numba.intrinsics import (
    RUN,
    add_kept,
    as_counts,
    as_reals,
    as_vector,
    bits_of,
    empty_totals,
    from_bits,
    number,
    parameters_of,
    prefetch_run,
    scratch,
)
from tallymark.inputs.predicates import has_weight, is_class, is_missing, is_not_ignored, is_weight
from tallymark.ops import add_pairs, jitable, where

Loop = Callable[..., Any]

# Short enough that plain sums lose under 1e-13, and that a 16-bit counter cannot overflow.
_CHUNK = 4096
_TILE = 256
_LANES = 256
_MOST_PLACED = 2


@jitable
def _read_row(truth: Array, pred: Array, weight: Array, ignore: Any, i: Any) -> Any:
    """Truth, prediction, weight, whether the row counts, and whether its values are usable."""
    t, p, w, kept = number(truth[i]), number(pred[i]), 1.0, True
    if weight is not None:
        w = np.float64(weight[i])
        kept = has_weight(w)
    kept &= is_not_ignored(t, ignore)
    return t, p, w, kept, is_weight(w) & (not (is_missing(t) | is_missing(p)))


@jitable
def _add_to(sums: Array, cell: Any, value: float) -> None:
    if sums.shape[0] == 1:
        sums[0, cell] += value
    else:
        sums[0, cell], sums[1, cell] = add_pairs(sums[0, cell], sums[1, cell], value, 0.0)


def total(term: Loop, holds: Loop) -> Loop:
    def loop(truth: Any, pred: Any, weight: Any, ignore: Any, parameters: Any, out: Any) -> int:
        if len(pred) != len(truth):
            return 1
        faults = 0
        chunk = 1 if out.shape[0] == 2 and len(truth) <= EXACTLY_SUMMED_ROWS else _CHUNK
        for start in range(0, len(truth), chunk):
            t, p, w, kept, usable = _read_row(truth, pred, weight, ignore, np.uint64(start))
            totals = empty_totals(term(t, p, parameters) + (True,), weight, t)  # noqa: RUF005
            flawed = empty_totals((True,), None, t)
            for i in range(np.uint64(start), np.uint64(min(start + chunk, len(truth)))):
                t, p, w, kept, usable = _read_row(truth, pred, weight, ignore, i)
                totals = add_kept(totals, term(t, p, parameters) + (True,), w, kept)  # noqa: RUF005
                flawed = add_kept(flawed, (not (usable & holds(t, p)),), w, kept)
            faults += flawed[0]
            if out.shape[1] != len(totals):
                return 1
            for cell, value in enumerate(as_reals(totals)):
                _add_to(out, cell, value)
        return faults

    return loop


def column_totals(term: Loop, holds: Loop) -> Loop:
    """Rows of `width` columns, end to end, `step` elements at a time: a whole number of rows.

    Each place in a step has its own parameters, and adds into its own lane, so steps vectorise.
    """

    def loop(
        truth: Any, pred: Any, weight: Any, ignore: Any, parameters: Any,
        width: int, step: int, out: Any,
    ) -> int:  # fmt: skip
        size, flawed = out.shape[1] // width, False
        lanes = scratch(size * _LANES, 0.0)
        for first in range(0, step, _LANES):
            used = min(_LANES, step - first)
            for begin in range(first, len(truth), step * _CHUNK):
                for start in range(begin, min(begin + step * _CHUNK, len(truth)), step):
                    for j in range(np.uint64(min(used, len(truth) - start))):
                        i = np.uint64(start) + j
                        t, p, w, kept, usable = _read_row(truth, pred, weight, ignore, i)
                        own = parameters_of(parameters, first + np.int64(j))
                        values = term(t, p, own) + (True,)  # noqa: RUF005
                        amounts = add_kept(empty_totals(values, w, t), values, w, kept)
                        for k in range(len(amounts)):
                            lanes[np.uint64(k * _LANES) + j] += amounts[k]
                        flawed |= kept & (not (usable & holds(t, p)))
                for k in range(size):
                    for lane in range(used):
                        _add_to(out, (first + lane) % width * size + k, lanes[k * _LANES + lane])
                        lanes[k * _LANES + lane] = 0
        return int(flawed)

    return loop


@jitable
def _add_exactly(sums: Array, cell: Any, amount: float) -> None:
    """Quicker than `_add_to`, but an infinite sum leaves NaN for its error."""
    before = sums[0, cell]
    after = sums[0, cell] = before + amount
    taken = after - before
    sums[1, cell] += (before - (after - taken)) + (amount - taken)


@jitable
def _fill_slots(
    groups: Any, width: int, by_column: bool, start: int, length: int, slots: Array
) -> None:
    """For each element from `start`, the number of its group and column."""
    if groups is not None and width == 1:
        for j in range(np.uint64(length)):
            slots[j] = groups[np.uint64(start) + j]
        return
    row, column = start // width, start % width
    for j in range(np.uint64(length)):
        slots[j] = column if by_column else 0
        if groups is not None:
            slots[j] += groups[np.uint64(row)] * (width if by_column else 1)
        is_last = column + 1 == width
        row, column = row + is_last, where(is_last, 0, column + 1)


def scatter(term: Loop, holds: Loop, placed: bool, compensated: bool, by_column: bool) -> Loop:
    """A tile's cells and amounts are worked out first, which vectorises, and then added."""
    no_amount = 0.0 if compensated else 0

    def loop(
        truth: Any, pred: Any, weight: Any, ignore: Any, parameters: Any,
        groups: Any, width: int, size: int, out: Any,
    ) -> int:  # fmt: skip
        slots, places = scratch(_TILE, np.int32(0)), scratch(_MOST_PLACED * _TILE, np.uint32(0))
        amounts = scratch((_MOST_PLACED if placed else size) * _TILE, no_amount)
        # A few cells take a chunk's rows by plain addition, and are then added up exactly.
        recent = scratch(out.shape[1] if compensated and out.shape[1] <= _CHUNK else 0, 0.0)
        for start in range(0, len(truth), _TILE):
            length, flawed = min(_TILE, len(truth) - start), False
            if by_column or groups is not None:
                _fill_slots(groups, width, by_column, start, length, slots)
            for j in range(np.uint64(length)):
                t, p, w, kept, usable = _read_row(truth, pred, weight, ignore, np.uint64(start) + j)
                slot, usable = slots[j], usable & holds(t, p)
                if placed:
                    cells, values = term(t, p, parameters_of(parameters, slot))
                    for k in range(len(cells)):
                        usable &= np.uint64(cells[k]) < np.uint64(size)
                        places[np.uint64(k * _TILE) + j] = where(kept, slot * size + cells[k], 0)
                else:
                    values = term(t, p, parameters_of(parameters, slot)) + (True,)  # noqa: RUF005
                if compensated:
                    own = add_kept(empty_totals(values, w, t), values, w, kept)
                else:
                    own = as_counts(add_kept(empty_totals(values, None, t), values, w, kept))
                for k in range(len(own)):
                    amounts[np.uint64(k * _TILE) + j] = own[k]
                flawed |= kept & (not usable)
            if flawed:
                return 1
            is_exact = compensated and not len(recent)
            for run in range(0, length, RUN):
                # Adding reads no input, so the memory would idle meanwhile.
                prefetch_run(truth, start + run + 2 * _TILE)
                prefetch_run(pred, start + run + 2 * _TILE)
                for j in range(np.uint64(run), np.uint64(min(run + RUN, length))):
                    for k in range(len(own)):
                        at = np.uint64(k * _TILE) + j
                        cell = np.uint64(places[at] if placed else slots[j] * size + k)
                        if not compensated:
                            # Integers add quicker, so until the end each float's bits hold one.
                            out[0, cell] = from_bits(bits_of(out[0, cell]) + amounts[at])
                        elif is_exact:
                            _add_exactly(out, cell, amounts[at])
                        else:
                            recent[cell] += amounts[at]
            if compensated and ((start + length) % _CHUNK == 0 or start + length == len(truth)):
                for k in range(len(recent)):
                    _add_exactly(out, np.uint64(k), recent[np.uint64(k)])
                    recent[np.uint64(k)] = 0
        for k in range(out.shape[1]):
            if compensated:
                out[1, k] = where(out[1, k] == out[1, k], out[1, k], 0.0)
            elif bits_of(out[0, k]):
                out[0, k] = bits_of(out[0, k])
        return 0

    return loop


def apply(term: Loop, holds: Loop) -> Loop:
    def loop(
        truth: Any, pred: Any, weight: Any, ignore: Any, parameters: Any, fill: Any, out: Any
    ) -> int:
        flawed = False
        for i in range(np.uint64(len(truth))):
            t, p, _, kept, usable = _read_row(truth, pred, weight, ignore, i)
            out[i] = where(kept, out.dtype.type(term(t, p, parameters)), out.dtype.type(fill))
            flawed |= kept & (not (usable & holds(t, p)))
        return int(flawed)

    return loop


@jitable
def _fits(value: Any, first: int, stop: int) -> Any:
    """Whether it is one of a run of labels. An empty run allows any number."""
    return where(first < stop, is_class(value, first, stop), not is_missing(value))


def checked_copy(holds: Loop) -> Loop:
    """Each source is a vector or its address. `runs` are the labels that each may have."""

    def loop(
        first_source: Any, second_source: Any, length: int, runs: Any, ignore: Any,
        start: int, out_first: Any, out_second: Any,
    ) -> bool:  # fmt: skip
        first, second = as_vector(first_source, out_first), as_vector(second_source, out_second)
        flawed = False
        for i in range(np.uint64(length)):
            out_first[np.uint64(start) + i] = first[i]
        for i in range(np.uint64(length)):
            out_second[np.uint64(start) + i] = second[i]
        for i in range(np.uint64(start), np.uint64(start + length)):
            a, b, _, kept, _ = _read_row(out_first, out_second, None, ignore, i)
            is_sound = (_fits(a, runs[0], runs[1]) & holds(a, b)) | (not kept)
            flawed |= not (is_sound & _fits(b, runs[2], runs[3]))
        return not flawed

    return loop


def add_sums() -> Loop:
    def loop(first: Any, second: Any, out: Any) -> None:
        size = len(out) // 2
        for i in range(size):
            first_low = first[size + i] if len(first) > size else 0.0
            second_low = second[size + i] if len(second) > size else 0.0
            out[i], out[size + i] = add_pairs(first[i], first_low, second[i], second_low)

    return loop


def row_totals(term: Loop) -> Loop:
    def loop(truth: Any, pred: Any, by_column: Any, out: Any) -> None:
        """`truth` has one value for each row or one for each prediction."""
        width = np.uint64(len(by_column))
        rows = len(pred) // len(by_column)
        for row in range(rows):
            start = np.uint64(row) * width
            t, p = number(truth[row]), number(pred[start])
            totals = empty_totals(term(t, p, (by_column[0],)), 1.0, t)
            if len(truth) == rows:
                for k in range(width):
                    values = term(t, number(pred[start + k]), (by_column[k],))
                    totals = add_kept(totals, values, 1.0, True)
            else:
                for k in range(width):
                    t, p = number(truth[start + k]), number(pred[start + k])
                    totals = add_kept(totals, term(t, p, (by_column[k],)), 1.0, True)
            for cell, value in enumerate(as_reals(totals)):
                out[cell * rows + row] = value

    return loop
