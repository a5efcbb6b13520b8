"""The states of some statistics, as batches come. Threads may share a stream."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tallymark.engines.triton.cuda import reject_capture
from tallymark.runtime.batch_buffer import BatchBuffer
from tallymark.runtime.dispatch import Dispatcher, States
from tallymark.runtime.fast_path import Given
from tallymark.runtime.merge_stack import MergeStack, push
from tallymark.statistics.base import Statistic
from tallymark.threads import register_fork_lock

if TYPE_CHECKING:
    import torch

    from tallymark.runtime.cuda_state import CudaState

type _Contents = tuple[tuple[MergeStack, ...], BatchBuffer | None]

# New contents are made outside this lock, which only guards swapping them in.
_swap_lock = register_fork_lock(threading.Lock())

_NOT_FUSED = (
    "An update that does not run as a Triton kernel",
    "Pass only CUDA tensors, to a metric that has a kernel, or update it outside the graph.",
)


def to_merge_stacks(states: States) -> list[MergeStack]:
    return [() if state is None else (state,) for state in states]


class StreamingState:
    """A batch is added whole or not at all, so a failure leaves the rows as they were."""

    __slots__ = ("_contents", "_cuda", "_router", "statistics")

    def __init__(self, statistics: tuple[Statistic, ...], router: Dispatcher | None = None) -> None:
        self.statistics, self._router = statistics, router or Dispatcher(statistics)
        self._contents: _Contents = ((),) * len(statistics), None
        self._cuda: CudaState | None = None

    def copy(self) -> StreamingState:
        twin = StreamingState(self.statistics, self._router)
        twin._contents = self.piles(), None
        if devices := _list_cuda_devices(twin._contents[0]):
            twin._create_cuda_state().order_streams(twin._flush_backlog, devices)
        return twin

    def measure(self, given: Given) -> States:
        """The states of one batch, which is not added."""
        return self._router.measure(given)

    def measure_for_result(self, given: Given) -> States:
        """As `measure`, for a caller that is about to wait for the device."""
        return self._router.measure(given, True)

    def add(self, given: Given) -> None:
        if getattr(given[1], "is_cuda", False):
            self._add_on_cuda(given)
            return
        piles, backlog = self._contents
        if measured := self._router.update(given, piles, backlog):
            self.absorb(to_merge_stacks(measured[0]), measured[1])

    def _add_on_cuda(self, given: Given) -> None:
        update, arguments = self._router.fused.route(given)
        cuda = self._cuda or self._create_cuda_state()
        with cuda.lock:
            if update is None:
                reject_capture(*_NOT_FUSED)
                cuda.order_streams(self._flush_backlog, [given[1].device])
                if measured := self._router.update(given, *self._contents):
                    self.absorb(to_merge_stacks(measured[0]), measured[1])
                return
            accumulators = cuda.accumulators
            accumulators.add_batch(update, arguments, given[3] is not None, self._contents[0])
            if accumulators.is_full:
                self.absorb(accumulators.read_piles(skips_captured=True))
                accumulators.drop_eager()

    def _create_cuda_state(self) -> CudaState:
        from tallymark.runtime.cuda_state import CudaState

        with _swap_lock:
            self._cuda = self._cuda or CudaState(self.statistics)
            return self._cuda

    def absorb(self, additions: list[MergeStack], backlog: BatchBuffer | None = None) -> None:
        """Add states to each statistic: all of them, or on an error none."""
        devices = _list_cuda_devices(additions)
        if not devices and self._cuda is None:
            self._swap_in(additions, backlog)
            return
        reject_capture(*_NOT_FUSED)
        cuda = self._cuda or self._create_cuda_state()
        with cuda.lock:
            for index, states in enumerate(additions):
                cuda.accumulators.check_states(index, states)
            cuda.order_streams(self._flush_backlog, devices)
            self._swap_in(additions, backlog)

    def _swap_in(self, additions: list[MergeStack], backlog: BatchBuffer | None) -> None:
        while True:
            contents = self._contents
            if self._swap(contents, (self._pushed(self._all(contents), additions), backlog)):
                return

    def piles(self, prefers_host: bool = False) -> tuple[MergeStack, ...]:
        """Every row so far, with none waiting. Only `prefers_host` lets it wait for the device."""
        if (cuda := self._cuda) is None:
            return self._flush_backlog()
        reject_capture("Reading a metric")
        with cuda.lock:
            cuda.order_streams(self._flush_backlog)
            piles = self._flush_backlog()
            return self._pushed(
                piles, cuda.accumulators.read_piles(prefers_host and not any(piles))
            )

    def _flush_backlog(self) -> tuple[MergeStack, ...]:
        contents = self._contents
        if contents[1] is None:
            return contents[0]
        piles = self._all(contents)
        self._swap(contents, (piles, None))
        return piles

    def restore(self, states: States) -> None:
        """Replace every row by host states."""
        if (cuda := self._cuda) is not None:
            reject_capture("Resetting or loading a metric")
            with cuda.lock:
                cuda.accumulators.clear()
        with _swap_lock:
            self._contents = tuple(to_merge_stacks(states)), None

    def _all(self, contents: _Contents) -> tuple[MergeStack, ...]:
        piles, backlog = contents
        states = backlog and self._router.measure_held(backlog)
        return self._pushed(piles, to_merge_stacks(states)) if states else piles

    def _pushed(
        self, piles: tuple[MergeStack, ...], additions: list[MergeStack]
    ) -> tuple[MergeStack, ...]:
        grown = []
        for statistic, pile, addition in zip(self.statistics, piles, additions, strict=True):
            for state in addition:
                pile = push(statistic, pile, state)
            grown.append(pile)
        return tuple(grown)

    def _swap(self, expected: _Contents, new: _Contents) -> bool:
        with _swap_lock:
            if self._contents is not expected:
                return False
            self._contents = new
            return True


def _list_cuda_devices(piles: Iterable[MergeStack]) -> list[torch.device]:
    return [x.sums.device for pile in piles for x in pile if getattr(x.sums, "is_cuda", False)]
