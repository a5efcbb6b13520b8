"""The mutable states that fused kernels add to.

There is one for each trace, device and CUDA stream, and one more for each captured graph. No two
kernels can then write the same memory at once, so updates never have to be ordered.
"""

from collections.abc import Hashable, Iterable

import numpy as np
import torch

from tallymark.array_utils import Array, to_host
from tallymark.engines.triton import cuda
from tallymark.runtime.fused_launch import FusedUpdate, Launch
from tallymark.runtime.merge_stack import MergeStack, normalize_state
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State, from_fixed, list_device_arrays

MAX_ACCUMULATOR_COUNT = 16
"""Above this, as when every batch has a new width, the eager ones become ordinary states."""

_MAX_COPIED_CELLS = 1 << 15
_is_stream_capturing = torch.cuda.is_current_stream_capturing


class FusedAccumulator:
    def __init__(
        self, launch: Launch, device: torch.device, program_count: int, is_captured: bool = False
    ) -> None:
        self.trace, self.indices, self.is_captured = launch.trace, launch.indices, is_captured
        self._stream = cuda.get_current_stream(device)
        if is_captured:  # A reset outside inference mode could not clear an inference tensor.
            with cuda.bypass_capture(), torch.inference_mode(False):
                self._cells = launch.trace.program.allocate_state(device, program_count)
        else:
            self._cells = launch.trace.program.allocate_state(device, program_count)
        self._pointer, self._row_count, self._used_program_count = self._cells.data_ptr(), 0, 0
        self._outputs: list[list[Array]] = []

    def launch_kernel(self, launch: Launch, arguments: tuple[float, ...], stream: int) -> None:
        if not launch.outputs:
            launch.run(
                launch.program_count, 1, 1, stream, *launch.handles,
                *arguments, self._pointer, *launch.scalars,
            )  # fmt: skip
        else:
            outputs = [self._cells.new_empty(size, dtype=dtype) for size, dtype in launch.outputs]
            launch.run(
                launch.program_count, 1, 1, stream, *launch.handles,
                *arguments, self._pointer, *map(torch.Tensor.data_ptr, outputs), *launch.scalars,
            )  # fmt: skip
            self._outputs.append(outputs)
        self._row_count += launch.row_count
        if launch.program_count > self._used_program_count:
            self._used_program_count = launch.program_count

    def _get_used_cells(self) -> Array:
        return self._cells[: self.trace.program.get_state_size(self._used_program_count)]

    def _read_host_states(self) -> list[State] | None:
        """One copy of the raw cells, if that is quicker than the operators of `read_states`."""
        cells = self._get_used_cells()
        is_ordered = self.is_captured or self._stream == cuda.get_current_stream(cells.device)
        if self._outputs or len(cells) > _MAX_COPIED_CELLS or not is_ordered:
            return None
        cuda.reject_capture("Reading a result")
        (cells,) = to_host([cells])
        if not (row_count := int(cells[0])):
            return []
        with np.errstate(all="ignore"):
            states = self.trace.evaluate_states(
                self.trace.program.read_totals(cells), row_count, []
            )
        pairs = zip(self.trace.statistics, states, strict=True)
        return [
            normalize_state(statistic, from_fixed(state, statistic.reading))
            for statistic, state in pairs
        ]

    def read_states(self, prefers_host: bool) -> list[State]:
        """Immutable states for the current stream, or none if no row has been added."""
        if self.is_captured:  # The graph may have been replayed on any stream.
            torch.cuda.synchronize(self._cells.device)
        if prefers_host and (host_states := self._read_host_states()) is not None:
            return host_states
        if self.is_captured:  # Only the device knows how often.
            states = self._evaluate_states()
            row_count = int(self._cells[0])
            return [state._replace(rows=row_count) for state in states if row_count]
        current = cuda.get_current_stream(self._cells.device)
        if self._stream is None or current is None or current == self._stream:
            return self._evaluate_states()
        with torch.cuda.stream(self._stream):
            states = self._evaluate_states()
        cuda.transfer_tensors(list_device_arrays(states), self._stream, current)
        return states

    def _evaluate_states(self) -> list[State]:
        if len(self._outputs) > 1:
            self._outputs = [[torch.cat(parts) for parts in zip(*self._outputs, strict=True)]]
        totals = self.trace.program.read_totals(self._get_used_cells())
        return self.trace.evaluate_states(totals, self._row_count, *self._outputs or [[]])

    def clear_cells(self) -> None:
        """For a graph, which keeps the address of the cells."""
        torch.cuda.synchronize(self._cells.device)
        self.trace.program.clear_state(self._cells)
        torch.cuda.synchronize(self._cells.device)


def _is_current_device(update: FusedUpdate) -> bool:
    return update.device_index < 0 or update.device_index == torch.cuda.current_device()


def _select_arguments(
    launch: Launch, arguments: tuple[float, ...], has_groups: bool
) -> tuple[float, ...]:
    """In a suite, only some statistics may be grouped."""
    return arguments[:-1] if has_groups and not launch.uses_groups else arguments


def measure_fused(
    update: FusedUpdate, arguments: tuple[float, ...], has_groups: bool, prefers_host: bool
) -> list[State | None]:
    """The states of one batch alone. They stay on the device unless `prefers_host`."""
    if not _is_current_device(update):
        with torch.cuda.device(update.device_index):
            return measure_fused(update, arguments, has_groups, prefers_host)
    states: dict[int, State] = {}
    stream = update.get_stream_handle(update.device_index)
    for launch in update.launches:
        accumulator = FusedAccumulator(launch, update.device, launch.program_count)
        accumulator.launch_kernel(launch, _select_arguments(launch, arguments, has_groups), stream)
        read = accumulator.read_states(prefers_host and len(update.launches) == 1)
        states.update(zip(launch.indices, read, strict=True))
    return [states[index] for index in range(len(states))]


class AccumulatorSet:
    """Those of one metric. The caller holds a lock."""

    def __init__(self, statistics: tuple[Statistic, ...]) -> None:
        self._statistics = statistics
        self._accumulators: dict[Hashable, FusedAccumulator] = {}
        self.is_full = False

    def add_batch(
        self, update: FusedUpdate, arguments: tuple[float, ...], has_groups: bool,
        piles: tuple[MergeStack, ...],
    ) -> None:  # fmt: skip
        """`piles` are the metric's other states, which a new kind of batch must agree with."""
        if not _is_current_device(update):
            with torch.cuda.device(update.device_index):
                return self.add_batch(update, arguments, has_groups, piles)
        stream = update.get_stream_handle(update.device_index)
        # The default stream, whose handle is 0, cannot be captured.
        capture_id = cuda.get_capture_id(stream) if stream and _is_stream_capturing() else None
        location, pairs = (update.device_index, stream, capture_id), []
        for launch in update.launches:  # Whatever can raise comes before the first launch.
            size = None if capture_id is None else launch.program_count
            key = launch.trace.program, launch.indices, location, size
            if (accumulator := self._accumulators.get(key)) is None:
                self._check_launch(launch, piles)
                accumulator = self._create_accumulator(launch, update, capture_id is not None)
            pairs.append((key, accumulator, launch))
        for key, accumulator, launch in pairs:
            selected = _select_arguments(launch, arguments, has_groups) if has_groups else arguments
            accumulator.launch_kernel(launch, selected, stream)
            self._accumulators[key] = accumulator
        return None

    def _create_accumulator(
        self, launch: Launch, update: FusedUpdate, is_captured: bool
    ) -> FusedAccumulator:
        eager_count = sum(not item.is_captured for item in self._accumulators.values())
        self.is_full = eager_count >= MAX_ACCUMULATOR_COUNT and not is_captured
        # A graph's batch never grows.
        count = launch.program_count if is_captured else launch.trace.program.max_program_count
        return FusedAccumulator(launch, update.device, count, is_captured)

    def _check_launch(self, launch: Launch, piles: tuple[MergeStack, ...]) -> None:
        if launch.outputs:
            cuda.reject_capture(
                "The update of a metric that retains its rows",
                "Update it outside the graph. For an AUC, BinnedRocAuc can be captured.",
            )
        for index, state in zip(launch.indices, launch.trace.states, strict=True):
            self.check_states(index, [state])
            for earlier in piles[index]:
                self._statistics[index].check_mergeable(earlier, state)

    def check_states(self, index: int, states: Iterable[State]) -> None:
        """Raise if these states of statistic `index` could not merge with the accumulators'."""
        for accumulator in self._accumulators.values():
            if index in accumulator.indices:
                earlier = accumulator.trace.states[accumulator.indices.index(index)]
                for state in states:
                    self._statistics[index].check_mergeable(earlier, state)

    def read_piles(
        self, prefers_host: bool = False, skips_captured: bool = False
    ) -> list[MergeStack]:
        prefers_host &= len(self._accumulators) == 1  # Each would make its own copy.
        piles: list[MergeStack] = [()] * len(self._statistics)
        for accumulator in self._accumulators.values():
            if not (skips_captured and accumulator.is_captured):
                states = accumulator.read_states(prefers_host)
                for index, state in zip(accumulator.indices, states, strict=False):
                    piles[index] += (state,)
        return piles

    def drop_eager(self) -> None:
        self._accumulators = {key: x for key, x in self._accumulators.items() if x.is_captured}
        self.is_full = False

    def clear(self) -> None:
        self.drop_eager()
        for accumulator in self._accumulators.values():
            accumulator.clear_cells()
