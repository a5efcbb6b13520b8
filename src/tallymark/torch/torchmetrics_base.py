"""The only module that uses private names of torchmetrics. None of them has a public equivalent."""

from typing import Any

import torchmetrics


class ExternalStateMetric(torchmetrics.Metric):
    """A metric without registered states, so torchmetrics' wrappers have nothing to manage."""

    is_differentiable = False
    # Makes `Running` reject the metric: it can only copy registered states.
    full_state_update = True

    def _wrap_update(self, update: Any) -> Any:
        return update

    def _wrap_compute(self, compute: Any) -> Any:
        return compute

    # Both write to vars(), since Module.__setattr__ takes longer than scoring a small batch.

    def _record_update(self) -> None:
        """Increment `update_count`, and invalidate the cached epoch values."""
        attributes = vars(self)
        attributes.update(_update_count=attributes["_update_count"] + 1, _epoch=None)

    def set_step_value(self, value: Any) -> None:
        """Set the value that Lightning logs under `on_step=True`."""
        vars(self)["_forward_cache"] = value
