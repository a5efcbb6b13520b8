"""A metric as a member of a module, which is saved and loaded with it."""

import warnings
from typing import Any

import torch
import torch.distributed as dist

from tallymark.errors import InputError
from tallymark.metrics.base import Metric
from tallymark.metrics.resolve import as_metric
from tallymark.torch.distributed import all_ranks, is_distributed
from tallymark.torch.state_tensor import REDUNDANT_KEY, pack_arrays, unpack_arrays


class Checkpointed:
    """The rows of `metric` as one tensor of bytes, which every format of checkpoint can hold."""

    metric: Metric
    _gathered_rows: int | None = None

    def gather(self) -> None:
        """Move all rows to rank 0, whose checkpoint is then whole. Every rank must call it."""
        everyone = all_ranks(self.metric)
        self.metric.reset_state()
        if _rank() == 0:
            self.metric.merge_state(everyone)
        self._gathered_rows = self.metric.rows_seen

    def _packed(self, metric: Metric) -> torch.Tensor:
        is_shared = is_distributed() and dist.get_world_size() > 1
        is_part = is_shared and self._gathered_rows != metric.rows_seen
        is_redundant = is_shared and not is_part and _rank() > 0
        return pack_arrays(
            {"rank": _rank(), "is_part": is_part and metric.rows_seen > 0}
            | ({REDUNDANT_KEY: True} if is_redundant else {})
            | metric.state_dict()
        )

    def _unpack(self, packed: torch.Tensor) -> None:
        """Only the rank that saved the rows takes them, or each would count them again."""
        if not isinstance(packed, torch.Tensor) or packed.dtype != torch.uint8:
            raise InputError("A metric's state is a tensor of bytes, and this has been converted.")
        state = unpack_arrays(packed)
        state.pop(REDUNDANT_KEY, None)
        rank, is_part = int(state.pop("rank")), bool(state.pop("is_part"))
        self.metric.load_state_dict(state)
        is_another = is_distributed() and rank != _rank()
        if is_another:
            self.metric.reset_state()
        if is_part and (is_another or not is_distributed()):
            warnings.warn(
                f"The checkpoint has only rank {rank}'s rows of {self.metric.name}. To keep every "
                "rank's, call gather() on all of them before saving.",
                stacklevel=2,
            )


def _rank() -> int:
    return dist.get_rank() if is_distributed() else 0


class MetricModule(Checkpointed, torch.nn.Module):
    """`self.f1 = MetricModule(tm.F1Score(...))` puts the metric's rows in the `state_dict`."""

    def __init__(self, metric: Any) -> None:
        super().__init__()
        self.metric = as_metric(metric).fresh()

    def update_state(
        self, y_true: Any, y_pred: Any = None, sample_weight: Any = None, *, groups: Any = None
    ) -> None:
        self.metric.update_state(y_true, y_pred, sample_weight, groups=groups)

    def result(self) -> Any:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def forward(self, *batch: Any, **named: Any) -> Any:
        return self.metric(*batch, **named)

    def get_extra_state(self) -> torch.Tensor:
        return self._packed(self.metric)

    def set_extra_state(self, state: Any) -> None:
        self._unpack(state)

    def extra_repr(self) -> str:
        return str(self.metric.name)
