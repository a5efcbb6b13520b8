"""Every dependency on Keras's private names. Importing this does not import Keras."""

from collections.abc import Callable
from typing import Any, NamedTuple

WRAPPER_MODULES = ("keras.src.metrics.reduction_metrics", "tensorflow.python.autograph")
"""Prefixes of the modules that call a function given to `compile(metrics=...)`."""


class BackendHelpers(NamedTuple):
    get_keras_mask: Callable[[Any], Any]
    in_stateless_scope: Callable[[], bool]
    in_symbolic_scope: Callable[[], bool]


def import_backend_helpers() -> BackendHelpers:
    from keras.src.backend.common.masking import get_keras_mask
    from keras.src.backend.common.stateless_scope import in_stateless_scope
    from keras.src.backend.common.symbolic_scope import in_symbolic_scope

    return BackendHelpers(get_keras_mask, in_stateless_scope, in_symbolic_scope)


def untrack_variable(metric: Any, variable: Any) -> None:
    """Remove `variable` from `metric.variables`."""
    metric._tracker.untrack(variable)


def set_direction(metric: Any, higher_is_better: bool) -> None:
    """Let `EarlyStopping` and `ModelCheckpoint` resolve `mode="auto"` for `metric`."""
    metric._direction = "up" if higher_is_better else "down"
