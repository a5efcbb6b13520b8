"""A metric's result as one vector of a fixed length, with a key for each value."""

import math
from typing import Any, NamedTuple

import numpy as np

from tallymark.adapter_utils.log_keys import LogKeys
from tallymark.array_utils import Array, get_namespace
from tallymark.errors import capture_warnings
from tallymark.metrics.base import Metric
from tallymark.metrics.composite import Suite
from tallymark.metrics.options import require
from tallymark.statistics.state import State


class _Member(NamedTuple):
    name: str
    metric: Metric
    """It reports the same classes whichever have occurred."""
    classes: list[Any] | None


class ResultVector:
    def __init__(self, members: dict[str, Metric], blanks: list[State]) -> None:
        self._suite, self._groups = Suite(members), blanks[0].groups
        self._members = [
            _fixed(name, metric, own[0]) for name, metric, own in self._suite.members(list(blanks))
        ]
        groups = 1 if self._groups is None else len(self._groups)
        self.size = groups * sum(len(member.classes or [0]) for member in self._members)

    def keys(self, names: LogKeys) -> list[str]:
        return [
            names.key(name, group, label)
            for name, _, classes in self._members
            for group in ([None] if self._groups is None else self._groups.tolist())
            for label in classes or [None]
        ]

    def on_host(self, states: list[State | None]) -> Array:
        values: list[Any] = []
        with capture_warnings():  # Keras asks after every batch, and early ones often lack a class.
            for (_, metric, classes), (*_, own) in zip(
                self._members, self._suite.members(states), strict=True
            ):
                if self._groups is None:
                    results = [metric.finish(own)]
                else:
                    by_group = metric.finish_groups(own)
                    results = [by_group.get(group, math.nan) for group in self._groups.tolist()]
                values += (
                    [x for result in results for x in np.broadcast_to(result, len(classes))]
                    if classes
                    else results
                )
        return np.array(values, np.float64)

    def traced(self, states: list[State]) -> Array:
        xp = get_namespace(states[0].sums)
        return xp.concat(
            [xp.reshape(each, (-1,)) for each in self._suite.finish_traced(states).values()]
        )


@np.errstate(all="ignore")
def _fixed(name: str, metric: Metric, blank: Any) -> _Member:
    if metric.is_scalar:
        return _Member(name, metric, None)
    view = metric.statistics[0].view(blank._replace(negative=None))
    classes = metric.classes_in(view)
    if classes is None:
        with capture_warnings():
            return _Member(name, metric, list(range(np.shape(metric.formula(view))[-1])))
    is_named = "labels" in metric.settings()
    require(
        is_named or -1 not in classes,
        f"To log each class of predicted labels, {name} needs labels=range(n).",
    )
    return _Member(name, metric if is_named else metric.with_options(labels=classes), classes)
