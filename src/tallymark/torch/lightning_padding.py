"""Drops the row that `DistributedSampler` appends to a rank's evaluation set to even the ranks."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import DistributedSampler

REPEATED_ROW_WARNING = (
    "DistributedSampler repeated rows to even out the ranks, and {name} may count them twice: its "
    "arrays did not have one entry for each row of the batch or of the rank. Give the DataLoader "
    "sampler=tallymark.torch.EvaluationSampler(dataset)."
)


class SamplerPadding:
    """The position of this rank's repeated row in one evaluation epoch."""

    def __init__(self, loaders: Any, is_batch_running: Callable[[], bool]) -> None:
        self._loaders, self._is_batch_running = _flatten_loaders(loaders), is_batch_running
        self._loader: Any = None
        self._padded_batch_size, self._has_seen_repeat = 0, False
        self._update_lengths: defaultdict[int, set[int]] = defaultdict(set)
        """By `id` of the metric, the array lengths in the loader's earlier batches."""

    def start_batch(self, batch_index: int, dataloader_index: int) -> None:
        if batch_index == 0:
            self._update_lengths.clear()
        self._loader = self._loaders[dataloader_index]
        self._padded_batch_size = _get_padded_batch_size(self._loader, batch_index)
        self._has_seen_repeat |= self._padded_batch_size > 0

    def drop_repeated_row(self, metric_id: int, arrays: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The arguments of an update without the repeated row, or None if it cannot be located."""
        length, is_batch_running = _get_length(arrays[0]), self._is_batch_running()
        if not (self._padded_batch_size if is_batch_running else self._has_seen_repeat):
            if length is not None:
                self._update_lengths[metric_id].add(length)
            return arrays
        if length is None or (arrays[1] is not None and _get_length(arrays[1]) != length):
            return None
        is_whole_rank = len(self._loaders) == 1 and length == self._loader.sampler.num_samples
        # A metric with earlier updates gets single batches, whatever their length.
        if (is_whole_rank and metric_id not in self._update_lengths) or (
            is_batch_running and self._is_padded_batch(length, self._update_lengths[metric_id])
        ):
            return tuple(x[:-1] if _get_length(x) == length else x for x in arrays)
        return None

    def _is_padded_batch(self, length: int, earlier_lengths: set[int]) -> bool:
        """Earlier batches show when the first axis has the batch's length only by coincidence."""
        batch_size = self._loader.batch_size
        is_constant = earlier_lengths == {length} and length != batch_size
        is_other_axis = is_constant or max(earlier_lengths, default=0) > batch_size
        # In a batch of one row, even a batch-level value comes from the repeated row alone.
        return length == self._padded_batch_size and (length == 1 or not is_other_axis)


def _get_length(array: Any) -> int | None:
    return len(array) if hasattr(array, "__len__") and getattr(array, "ndim", 1) > 0 else None


def _flatten_loaders(loaders: Any) -> list[Any]:
    """In the order of `dataloader_idx`."""
    if hasattr(loaders, "flattened"):  # A CombinedLoader.
        return list(loaders.flattened)
    if not isinstance(loaders, Mapping | list | tuple):
        return [loaders]
    children = loaders.values() if isinstance(loaders, Mapping) else loaders
    return [loader for child in children for loader in _flatten_loaders(child)] or [None]


def _get_padded_batch_size(loader: Any, batch_index: int) -> int:
    """`DistributedSampler` evens out the ranks by appending at most one repeated row to each."""
    sampler = getattr(loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler) or not loader.batch_size:
        return 0
    padding_count = sampler.total_size - len(sampler.dataset)  # type: ignore[arg-type]
    is_padded = 0 < sampler.num_replicas - sampler.rank <= padding_count < sampler.num_replicas
    remaining_count = sampler.num_samples - batch_index * loader.batch_size
    return remaining_count if is_padded and remaining_count <= loader.batch_size else 0
