"""A class in place of one of Keras's, made from a recipe whose signature is the class's."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.spec import Shape
from tallymark.keras.adapter import KerasMetric, serializable
from tallymark.metrics.base import Metric

Triple = tuple[Array, Array, Array]


class MetricDefinition(NamedTuple):
    metric: Metric
    prepare: Callable[[Array, Array, Array], Triple] | None = None
    """From the truth, predictions and weights that Keras passes to those that `metric` reads."""


class _GeneratedMetric(KerasMetric):
    recipe: ClassVar[Callable[..., MetricDefinition]]
    gives_vectors = True

    def __init__(self, *arguments: Any, **named: Any) -> None:
        bound = inspect.signature(type(self).recipe).bind(*arguments, **named)
        bound.apply_defaults()
        given = {
            key: _plain(value)
            for key, value in (bound.arguments | bound.arguments["options"]).items()
        }
        del given["options"]
        metric, prepare = type(self).recipe(**given)
        name, dtype = given.pop("name"), given.pop("dtype")
        # Keras counts an IoU in integers, and says so in its config.
        self._set_up(metric, name, None if "int" in str(dtype) else dtype, None, None)
        self._prepare, self._arguments = prepare, tuple(given.items())
        self._needs_one_hot = metric.statistics[0].reading.one_hot
        for key, value in given.items():
            object.__setattr__(self, key, value)

    def prepared(self, truth: Array, pred: Array, weight: Array) -> Triple:
        if self._needs_one_hot and _holds_labels(tuple(truth.shape), tuple(pred.shape)):
            raise InputError(
                f"{type(self).__name__} needs one-hot y_true of y_pred's shape "
                f"{tuple(pred.shape)}, not {tuple(truth.shape)}. For integer labels, use the "
                "class whose name starts with Sparse, or MeanIoU or IoU with "
                "sparse_y_pred=False."
            )
        if self._prepare is None:
            return truth, pred, weight
        return self._prepare(
            *(x if x is None else ops.convert_to_tensor(x) for x in (truth, pred, weight))
        )

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype, **dict(self._arguments)}


def _holds_labels(true_shape: Shape, pred_shape: Shape) -> bool:
    """Whether `y_true` lacks the class axis of `y_pred`, or has a last axis of length 1 for it."""
    has_label_column = true_shape[-1:] == (1,) and pred_shape[-1:] not in ((1,), (None,))
    return len(true_shape) < len(pred_shape) or has_label_column


def _plain(value: Any) -> Any:
    if isinstance(value, range | tuple | np.ndarray) or ops.is_tensor(value):
        return np.asarray(value).tolist()
    return getattr(value, "value", value)


def stand_in(name: str, recipe: Callable[..., MetricDefinition]) -> Any:
    fields = {
        "__module__": recipe.__module__,
        "__doc__": recipe.__doc__,
        "__signature__": inspect.signature(recipe),
    }
    return serializable(type(name, (_GeneratedMetric,), fields | {"recipe": staticmethod(recipe)}))
