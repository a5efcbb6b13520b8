"""Evaluation over the ranks of `torch.distributed`."""

from collections.abc import Iterator, Sized
from typing import Any

import torch.distributed as dist
from torch.nn import Module
from torch.utils.data import DistributedSampler

from tallymark.errors import InputError
from tallymark.metrics.base import Metric


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def all_ranks[AnyMetric: Metric](metric: AnyMetric, group: Any = None) -> AnyMetric:
    """A new metric with the rows of every rank. Every rank must call this.

    `metric` keeps its own rows, so it can go on and be gathered again. Passing the gathered metric
    back in counts nothing twice. Outside a process group the result is a copy.
    """
    if isinstance(metric, Module):
        metric = metric.metric
    return gather_with_flag(metric, False, group)[0]


def gather_with_flag[AnyMetric: Metric](
    metric: AnyMetric, flag: bool, group: Any
) -> tuple[AnyMetric, bool]:
    """`all_ranks(metric)`, and from the same collective whether `flag` is true on any rank."""
    if not is_distributed():
        return metric.__copy__(), flag
    # An error is sent rather than raised, or the other ranks would wait for this one for ever.
    share: Any
    try:
        if metric.rows_from_all_ranks not in (None, metric.rows_seen):
            raise InputError("A gathered metric was updated. Update and gather the rank's own.")
        is_repeat = metric.rows_from_all_ranks is not None and dist.get_rank(group) > 0
        share = (metric.fresh() if is_repeat else metric).state_dict()
    except InputError as error:
        share = str(error)
    shares: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(shares, (share, flag), group)

    gathered, part = metric.fresh(), metric.fresh()
    for rank, (share, _) in enumerate(shares):
        if isinstance(share, str):
            raise InputError(f"On rank {rank}: {share}")
        part.load_state_dict(share)
        gathered.merge_state(part)
    gathered.rows_from_all_ranks = gathered.rows_seen
    return gathered, any(rank_flag for _, rank_flag in shares)


class EvaluationSampler(DistributedSampler[int]):
    """Gives each row to exactly one rank, in order. `DistributedSampler` repeats rows to pad.

    Ranks can then differ by one batch, so the loop must not wait for other ranks in each step.
    """

    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None
    ) -> None:
        self._given = num_replicas, rank
        super().__init__(dataset, *self._place(), shuffle=False)  # type: ignore[arg-type]
        self._size = self.total_size = len(dataset)
        self.num_samples = len(self)

    def _place(self) -> tuple[int, int]:
        """Asked each time, since Lightning starts its processes after the loaders are made."""
        count, rank = self._given
        found = (dist.get_world_size(), dist.get_rank()) if is_distributed() else (1, 0)
        if count is not None and rank is None and not is_distributed():
            raise InputError("Outside a process group, num_replicas needs a rank.")
        return found[0] if count is None else count, found[1] if rank is None else rank

    def _rows(self) -> range:
        self.num_replicas, self.rank = self._place()
        return range(self.rank, self._size, self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows())

    def __len__(self) -> int:
        return len(self._rows())
