"""The one place that chooses how a batch is measured: its route, and its engine.

CUDA tensors go to a fused kernel if one can be traced. Otherwise a small batch of plain arrays gets
a `FastPath`. In a stream it then waits in a `BatchBuffer` if it can, and on the host it is
otherwise measured as one block. All else is cut into blocks.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tallymark.array_utils import get_widest_types, is_torch
from tallymark.engines import array_api
from tallymark.engines.base import Engine
from tallymark.engines.numba import engine as numba_engine
from tallymark.inputs.batch import Arrays, Batch, gather, match
from tallymark.inputs.containers import check_column_order
from tallymark.inputs.spec import InputSpec
from tallymark.runtime.batch_buffer import BatchBuffer, DeviceBatchBuffer, HostBatchBuffer
from tallymark.runtime.executor import measure_batch
from tallymark.runtime.fast_path import BatchSignature, FastPath, Given, get_batch_signature
from tallymark.runtime.merge_stack import MergeStack
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State

if TYPE_CHECKING:
    from tallymark.runtime.fused_launch import FusedDispatcher

States = list[State | None]

# Loading Numba takes over half a second. A script that makes a few small calls never needs to:
# NumPy takes the first 400,000 elements, in jobs on which both engines give the same bits.
_cold_budget = 400_000
_COLD_CALL_COST = 20_000
_REMEMBERED_SIGNATURES = 1024
_UNREAD = (None, 0)

_is_small_job: ContextVar[bool] = ContextVar("is_small_job", default=False)


@contextmanager
def mark_small_job(is_small: bool = True) -> Iterator[None]:
    """For a caller that knows all its work to be small, so that little setting up can be repaid."""
    token = _is_small_job.set(is_small)
    try:
        yield
    finally:
        _is_small_job.reset(token)


def _select_engine(statistics: tuple[Statistic, ...], batch: Batch) -> Engine:
    global _cold_budget
    if batch.device is not None:
        return array_api
    is_small = _is_small_job.get() and all(statistic.is_built_in for statistic in statistics)
    if numba_engine.is_warm() and not is_small:
        return numba_engine
    elements = math.prod(batch.layout.rows) * batch.layout.width
    is_exact = batch.arrays.weight is None and all(s.engines_agree(elements) for s in statistics)
    if numba_engine.is_warm():
        return numba_engine if is_exact else array_api
    _cold_budget -= _COLD_CALL_COST + elements
    return array_api if is_small or (is_exact and _cold_budget > 0) else numba_engine


def measure(statistics: tuple[Statistic, ...], arrays: Arrays) -> States:
    """The state of each statistic over `arrays`, or None where there are no rows."""
    if any(statistic.reads_batches for statistic in statistics):
        others = tuple(statistic for statistic in statistics if not statistic.reads_batches)
        states = iter(measure(others, arrays))
        return [s.measure_whole(arrays) if s.reads_batches else next(states) for s in statistics]
    readings = dict.fromkeys(statistic.reading for statistic in statistics)
    return _measure(statistics, {reading: match(arrays, reading) for reading in readings})


def measure_example(statistic: Statistic, arrays: Arrays) -> State:
    """`measure` as a device would do it, for the shapes of a state."""
    batch = match(arrays, statistic.reading)
    assert batch is not None
    return measure_batch((statistic,), batch, array_api)[0]


def _measure(statistics: tuple[Statistic, ...], batches: dict[InputSpec, Batch | None]) -> States:
    states: States = [None] * len(statistics)
    for reading, batch in batches.items():
        places = [k for k, statistic in enumerate(statistics) if statistic.reading == reading]
        alike = tuple(statistics[k] for k in places)
        if batch is not None:
            for k, state in zip(
                places, measure_batch(alike, batch, _select_engine(alike, batch)), strict=True
            ):
                states[k] = state._replace(is_nested=True) if batch.layout.is_nested else state
    return states


class Dispatcher:
    """For one set of statistics. It remembers the reader for each signature of types and shapes."""

    def __init__(self, statistics: tuple[Statistic, ...]) -> None:
        self._statistics = statistics
        self._readings = {statistic.reading for statistic in statistics}
        self._may_wait = all(statistic.is_built_in for statistic in statistics)
        self._by_signature: dict[Any, tuple[FastPath | None, int]] = {}
        self._by_kind: dict[BatchSignature, FastPath] = {}

    @cached_property
    def fused(self) -> FusedDispatcher:
        from tallymark.runtime.fused_launch import FusedDispatcher

        return FusedDispatcher(self._statistics)

    def measure(self, given: Given, prefers_host: bool = False) -> States:
        if getattr(given[1], "is_cuda", False):
            from tallymark.runtime.fused_accumulators import measure_fused

            update, arguments = self.fused.route(given)
            if update is not None:
                return measure_fused(update, arguments, given[3] is not None, prefers_host)
        reader = self._reader_for(given)[0]
        if reader is None:
            reader = self._reader_for(given := self._gathered(given))[0]
        return self._at_once(reader, given)[0]

    def update(
        self, given: Given, piles: tuple[MergeStack, ...], backlog: BatchBuffer | None
    ) -> tuple[States, BatchBuffer | None] | None:
        """None if the batch now waits in `backlog`. Else its states, and a backlog for its kind."""
        reader, truths = self._reader_for(given)
        if reader is None:
            reader, truths = self._reader_for(given := self._gathered(given))
        if backlog is not None and backlog.reader is reader and backlog.hold(piles, given, truths):
            return None
        states, is_usual = self._at_once(reader, given)
        if reader is None or not (is_usual and self._may_wait):
            return states, None
        return states, (HostBatchBuffer if reader.kind.device is None else DeviceBatchBuffer)(
            reader
        )

    def measure_held(self, backlog: BatchBuffer) -> States | None:
        if (held := backlog.seal()) is None:
            return None
        return _measure(self._statistics, {b.reading: b for b in backlog.reader.batches(held)})

    def _at_once(self, reader: FastPath | None, given: Given) -> tuple[States, bool]:
        """The states, and whether the reader can expect to take more such batches."""
        is_on_host = reader is not None and reader.kind.device is None
        if reader is not None and is_on_host and (states := reader.measure(given)):
            return states, True
        return measure(self._statistics, gather(*given)), not is_on_host

    def _gathered(self, given: Given) -> Arrays:
        truth, pred, weight, groups = given
        check_column_order(truth, pred, self._readings)
        if type(weight) in (int, float):  # Such as a batch's size. As an array, it can wait.
            is_on_device = is_torch(pred) and not pred.is_cpu
            weight = (
                pred.new_full((), weight, dtype=get_widest_types(pred)[0])
                if is_on_device
                else float(weight)
            )
        return gather(truth, pred, weight, groups)

    def _reader_for(self, given: Given) -> tuple[FastPath | None, int]:
        """Also the number of truths."""
        truth, pred, weight, groups = given
        try:
            signature: Any = (
                type(truth), truth.dtype, truth.shape, truth.device,
                type(pred), pred.dtype, pred.shape, pred.device,
            )  # fmt: skip
            if weight is not None or groups is not None:
                signature += tuple(
                    x is None or (type(x), x.dtype, x.shape, x.device) for x in given[2:]
                )
            return self._by_signature[signature]
        except AttributeError, TypeError, RuntimeError:  # Lists, frames and nested tensors.
            return _UNREAD
        except KeyError:
            pass
        kind = get_batch_signature(self._statistics, given)
        if kind and kind.device is None and (_is_small_job.get() or not numba_engine.is_warm()):
            return _UNREAD
        if len(self._by_signature) >= _REMEMBERED_SIGNATURES:
            self._by_signature, self._by_kind = {}, {}
        reader = kind and self._by_kind.setdefault(kind, FastPath.prepare(self._statistics, kind))
        found = self._by_signature[signature] = reader, math.prod(truth.shape)
        return found
