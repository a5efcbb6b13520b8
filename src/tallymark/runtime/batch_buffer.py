"""Small batches that wait to be measured together.

However few its rows, a batch costs microseconds of Python, or dozens of kernels on a device. One
that cannot fail is only copied. It is of the kind that the states have just taken, so on a device,
where faults are counted, nothing can raise. On the host the copy is checked as it is made.
"""

import math
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tallymark.array_utils import Array, compute_row_max_and_argmax, get_namespace
from tallymark.engines import array_api
from tallymark.engines.numba import engine as numba_engine
from tallymark.inputs.batch import Arrays
from tallymark.inputs.keys import compute_key_span
from tallymark.inputs.predicates import is_weight, is_whole_probability
from tallymark.inputs.spec import InputFormat
from tallymark.ops import jitable
from tallymark.runtime.fast_path import FastPath, Given
from tallymark.runtime.merge_stack import MergeStack
from tallymark.statistics.base import MAX_CELLS
from tallymark.threads import register_fork_lock

# The predictions in one batch, and in all. Copying a larger batch would cost what waiting saves.
_HOST_BATCH, _HOST_ROOM = 1 << 14, 1 << 17
# On a device the copy is nearly free, so only memory sets the limit. Whole score rows get more
# room, since measuring them takes scratch for each row and not for each score.
_DEVICE_ROOM, _DEVICE_SCORE_ROOM = 1 << 20, 1 << 22
_LEAST_BATCHES = 4
_DEVICE_BATCHES = 512

_lock = register_fork_lock(threading.Lock())


class BatchBuffer:
    """It only grows, until it is sealed."""

    truths = 0
    _room: float = math.inf

    def __init__(self, reader: FastPath) -> None:
        self.reader = reader

    def hold(self, piles: tuple[MergeStack, ...], given: Given, truths: int) -> bool:
        """Whether a copy of the batch now waits here. `piles` hold the rows before the backlog."""
        raise NotImplementedError

    def seal(self) -> Arrays | None:
        """Take no more, and give what waits as vectors."""
        with _lock:
            self._room = 0
        return self._joined() if self.truths else None

    def _joined(self) -> Arrays:
        raise NotImplementedError


class DeviceBatchBuffer(BatchBuffer):
    """Each batch costs a kernel or two."""

    _largest = 0

    def __init__(self, reader: FastPath) -> None:
        super().__init__(reader)
        self._batches: list[list[Array]] = []
        truth, pred, *_ = reader.kind.dtypes
        self._stacks = reader.class_axis < 0 and truth == pred
        """Whether one kernel copies the truth and the predictions together."""

    def hold(self, piles: tuple[MergeStack, ...], given: Given, truths: int) -> bool:
        reader = self.reader
        if self._room == math.inf:
            self._open(piles)
        if truths > self._largest:
            return False
        truth, pred, weight, groups = given
        copies = [
            None if weight is None else _copy(weight),
            None if groups is None else _copy(groups),
        ]
        if self._stacks:
            copies.append(
                sys.modules["torch"].stack((_flatten_tensor(truth), _flatten_tensor(pred)))
            )
        else:
            pred = pred if reader.class_axis < 0 else reader.scores(pred)
            preds = (
                map(_flatten_tensor, compute_row_max_and_argmax(pred))
                if reader.keeps_winners
                else [_copy(pred)]
            )
            copies += [_copy(truth), *preds]
        with _lock:
            if self.truths + truths > self._room or len(self._batches) == _DEVICE_BATCHES:
                return False
            self._batches.append(copies)
            self.truths += truths
        return True

    def _open(self, piles: tuple[MergeStack, ...]) -> None:
        width = self.reader.held_width
        # A large state, such as a matrix, is not worth adding to for fewer rows than it has cells.
        cells = max(math.prod(pile[-1].sums.shape) for pile in piles)
        room = _DEVICE_ROOM if width == 1 else _DEVICE_SCORE_ROOM
        with _lock:
            self._largest = max(room // _LEAST_BATCHES, cells) // width
            self._room = min(self._room, max(room, cells) // width)

    def _joined(self) -> Arrays:
        concat = get_namespace(self._batches[0][-1]).concat
        joined: list[Array] = [
            None if parts[0] is None else concat(parts, axis=-1)
            for parts in zip(*self._batches, strict=True)
        ]
        weight, groups, *pairs = joined
        truth, *preds = pairs[0] if self._stacks else pairs
        pred = array_api.to_argmax_or_nan(*preds) if self.reader.keeps_winners else preds[0]
        return Arrays(truth, pred, weight, groups)


def _flatten_tensor(tensor: Array) -> Array:
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return tensor if tensor.ndim == 1 else tensor.reshape(-1)


def _copy(tensor: Array) -> Array:
    tensor = tensor.detach() if tensor.requires_grad else tensor
    if tensor.is_contiguous():
        return _flatten_tensor(tensor.clone())
    return _flatten_tensor(tensor.contiguous())


class _Check(NamedTuple):
    """What two of a batch's arrays, named by their positions, must pass together."""

    first: int
    second: int
    holds: Callable[[Array, Array], Array] | None = None
    first_labels: range | None = None
    second_labels: range | None = None
    ignore: Any = None


class HostBatchBuffer(BatchBuffer):
    _copiers: list[tuple[Any, ...]] | None = None
    """Made when a batch first asks to wait. With none, no batch may."""
    _buffers: list[Array]
    _find_winners: Callable[[Array], Array] | None = None

    def hold(self, piles: tuple[MergeStack, ...], given: Given, truths: int) -> bool:
        reader = self.reader
        if truths * reader.held_width > _HOST_BATCH:
            return False
        truth, pred, weight, groups = given
        copies: list[Any] = []
        try:
            if reader.class_axis < 0:
                sources = [_get_copy_source(truth, copies), _get_copy_source(pred, copies)]
            elif (scores := reader.scores(pred)).dtype == reader.kind.dtypes[1]:
                sources = [_get_copy_source(truth, copies), scores.ravel()]
                if reader.rows_sum_to_one and not _sum_to_one(sources[1], reader.held_width):
                    return False
            else:  # A sparse tensor has been widened.
                return False
            if weight is not None or groups is not None:
                sources += [
                    None if x is None else _get_copy_source(x, copies) for x in (weight, groups)
                ]
        except RuntimeError:  # A tensor with no memory of its own.
            return False
        if (copiers := self._copiers) is None:
            copiers = self._open(piles, sources)
        with _lock:
            start = self.truths
            if not copiers or start + truths > self._room:
                return False
            if self._find_winners:
                sources[1] = self._find_winners(sources[1])
            for a, b, loop, values, per, runs, ignore, out_a, out_b in copiers:
                length, at = truths * values // per, start * values // per
                if not loop(sources[a], sources[b], length, runs, ignore, at, out_a, out_b):
                    return False
            self.truths = start + truths
        return True

    def _open(self, piles: tuple[MergeStack, ...], sources: list[Any]) -> list[tuple[Any, ...]]:
        reader, sources, find_winners = self.reader, sources.copy(), None
        dtypes, room = list(reader.kind.dtypes), _HOST_ROOM // reader.held_width
        if reader.keeps_winners:
            find_winners = numba_engine.winner_finder(
                dtypes[1], reader.kind.layouts[0].width, _HOST_BATCH
            )
            sources[1] = find_winners(sources[1][:0])
            dtypes[1] = sources[1].dtype
        are_native = all(dtype is None or dtype in numba_engine.NATIVE_DTYPES for dtype in dtypes)
        checks, rates = _list_checks(reader, piles) if are_native else [], self._rates()
        buffers = [
            None if dtype is None or not checks else np.empty(room * values // per, dtype)
            for dtype, (values, per) in zip(dtypes, rates, strict=True)
        ]
        copiers = []
        for a, b, holds, *labels, ignore in checks:
            outs = buffers[a], buffers[b]
            runs = np.ravel([(run.start, run.stop) if run else (0, 0) for run in labels])
            loop = numba_engine.copier((sources[a], sources[b]), outs, holds, ignore)
            copiers.append((a, b, loop, *rates[a], runs, ignore, *outs))
        with _lock:
            if self._copiers is None:
                self._buffers, self._find_winners = buffers, find_winners
                self._copiers, self._room = copiers, min(self._room, room)
            return self._copiers

    def _rates(self) -> tuple[tuple[int, int], ...]:
        """For each array, how many values it has for how many truths."""
        weights, groups = self.reader.kind.shared_by
        return (1, 1), (self.reader.held_width, 1), (1, weights or 1), (1, groups or 1)

    def _joined(self) -> Arrays:
        pairs = zip(self._buffers, self._rates(), strict=True)
        return Arrays(
            *(a if a is None else a[: self.truths * values // per] for a, (values, per) in pairs)
        )


def _get_copy_source(array: Any, copies: list[Any]) -> Any:
    """A vector or, for a tensor, its address: a NumPy view would take a third of the update.

    `copies` keeps alive what had to be packed.
    """
    if type(array) is np.ndarray:
        return array.ravel()
    if array.is_neg() or not array.is_contiguous():
        copies.append(array := array.resolve_neg().contiguous())
    if not (address := array.data_ptr()):
        raise RuntimeError
    return address


def _sum_to_one(scores: Array, width: int) -> bool:
    """Stricter than the rule, so that no rounding lets in a row that is refused later."""
    totals = scores.reshape(-1, width) @ np.ones(width)
    return bool(is_whole_probability(totals, width, strictness=2).all())


@jitable
def _is_weight(weight: Array, _: Array) -> Array:
    return is_weight(weight)


def _list_checks(reader: FastPath, piles: tuple[MergeStack, ...]) -> list[_Check]:
    """What makes a batch safe for these states, and for their limits. Empty if nothing does."""
    checks = [] if reader.kind.dtypes[2] is None else [_Check(2, 2, _is_weight)]
    each = zip(reader.statistics, piles, reader.kind.layouts, reader.ignores, strict=True)
    for statistic, pile, layout, ignore in each:
        if any(type(state.sums) is not np.ndarray for state in pile):
            return []
        labels, is_grouped = statistic.safe_labels(pile, layout), statistic.reading.grouped
        groups = compute_key_span([state.groups for state in pile]) if is_grouped else range(1)
        if (
            not (labels and groups)
            or len(groups) * statistic.most_cells(pile, labels[0]) > MAX_CELLS
        ):
            return []
        domain = statistic.domain(layout.form, is_on_host=True)
        holds = domain.holds if domain else None
        if layout.form is InputFormat.SCORES and not reader.keeps_winners:
            checks += [_Check(0, 0, None, labels[0], None, ignore), _Check(1, 1, holds)]
        else:
            checks.append(_Check(0, 1, holds, *labels, ignore))
        if is_grouped:
            checks.append(_Check(3, 3, None, groups))
    return list(dict.fromkeys(checks))
