"""How a metric class gets its name and its function form."""

import inspect
from collections.abc import Callable
from typing import Any

from tallymark.metrics.base import Metric
from tallymark.metrics.options import REQUIRED, list_parameters
from tallymark.metrics.usage_errors import reject_use_as_callback
from tallymark.runtime.torch_compile import exclude_from_graphs, is_compiling

REGISTERED: dict[str, type[Metric]] = {}
"""The classes imported so far, by the names of their functions. `catalog.METRICS` has them all."""

_ABSENT: Any = object()
_REMEMBERED_CONFIGURATIONS = 64


def register[MetricClass: type[Metric]](metric: MetricClass) -> MetricClass:
    """Give a metric class a function and a name on the command line."""
    REGISTERED[metric.function_name()] = metric
    return metric


def is_registered(metric: Metric) -> bool:
    """Whether its function's name and its options are enough to build it again."""
    return REGISTERED.get(metric.function_name()) is type(metric)


def create_metric_function(metric: type[Metric]) -> Callable[..., Any]:
    name = metric.function_name()
    truth_name, pred_name = metric.arguments[0], metric.arguments[-1]
    is_unary, takes_units = len(metric.arguments) == 1, metric.takes_units
    configured: dict[Any, Metric] = {}

    def function(
        y_true: Any = _ABSENT, y_pred: Any = _ABSENT, *, sample_weight: Any = None, **options: Any
    ) -> Any:
        if is_compiling():
            return untraced(y_true, y_pred, sample_weight=sample_weight, **options)
        reject_use_as_callback(is_stateful=False)
        if y_pred is _ABSENT or y_true is _ABSENT:
            y_true, y_pred = options.pop(truth_name, y_true), options.pop(pred_name, y_pred)
            y_pred = None if is_unary and y_pred is _ABSENT else y_pred
            if y_pred is _ABSENT or y_true is _ABSENT:
                raise TypeError(f"{name}() needs {' and '.join(metric.arguments)}.")
        elif is_unary:
            raise TypeError(f"{name}() takes {truth_name}, then options by keyword.")
        units = options.pop("units", None) if takes_units else None
        key = (*options, *map(_to_cache_key, options.values())) if options else ()
        instance = configured.get(key)
        if instance is None:
            instance = metric(**options)
            if len(configured) >= _REMEMBERED_CONFIGURATIONS:
                configured.clear()
            configured[key] = instance
        return instance.score(y_true, y_pred, sample_weight, units=units)

    untraced = exclude_from_graphs(function)
    function.metric_class = metric  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "tallymark", metric.__doc__
    function.__signature__ = build_function_signature(metric)  # type: ignore[attr-defined]
    return function


def _to_cache_key(value: Any) -> Any:
    """A key that tells 1 from 1.0 and True. What cannot be one gets a key that never matches."""
    if type(value) is str or value is None:
        return value
    if isinstance(value, (int, float, str, range)):
        return type(value), value
    if isinstance(value, list | tuple):
        return tuple(map(_to_cache_key, value))
    return _to_cache_key(value.tolist()) if hasattr(value, "tolist") else object()


def build_function_signature(metric: type[Metric]) -> inspect.Signature:
    parameter = inspect.Parameter
    data = [
        *(
            parameter(name, parameter.POSITIONAL_OR_KEYWORD, annotation=Any)
            for name in metric.arguments
        ),
        *(
            parameter(name, parameter.KEYWORD_ONLY, default=None, annotation=Any)
            for name in ("sample_weight", "units")[: 1 + metric.takes_units]
        ),
    ]
    options = [p for p in list_parameters(metric.declared) if p.name != "name"]
    options.sort(key=lambda p: (p.default is not REQUIRED, p.name == "dtype"))
    return inspect.Signature(data + [p.replace(kind=parameter.KEYWORD_ONLY) for p in options])
