"""The part of a streaming state that exists once it has seen a CUDA tensor."""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack

import torch

from tallymark.engines.triton import cuda
from tallymark.runtime.fused_accumulators import AccumulatorSet
from tallymark.runtime.merge_stack import MergeStack
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import list_device_arrays


class CudaState:
    def __init__(self, statistics: tuple[Statistic, ...]) -> None:
        self.lock, self.accumulators = threading.RLock(), AccumulatorSet(statistics)
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        """For each device, the stream that last used the immutable states and the backlog."""

    def order_streams(
        self,
        flush_backlog: Callable[[], Iterable[MergeStack]],
        devices: Iterable[torch.device] = (),
    ) -> None:
        """Let the current streams use the immutable states, and new ones on `devices`."""
        current = {
            device: stream
            for device in (*self._streams, *devices)
            if (stream := cuda.get_current_stream(device)) is not None
        }
        if any(current[device] != stream for device, stream in self._streams.items()):
            with ExitStack() as stack:  # The backlog is summed on the streams that filled it.
                for stream in self._streams.values():
                    stack.enter_context(torch.cuda.stream(stream))
                states = [state for pile in flush_backlog() for state in pile]
            for device, stream in self._streams.items():
                cuda.transfer_tensors(list_device_arrays(states), stream, current[device])
        self._streams = current
