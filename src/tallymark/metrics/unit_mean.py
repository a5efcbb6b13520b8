"""What the means over units share, whether a unit is a query, a user or an image."""

import math
from typing import Any, ClassVar

import numpy as np

from tallymark.array_utils import Array, is_on_host
from tallymark.metrics.base import Metric, as_count
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.runtime.unit_means import (
    UNDEFINED,
    UnitMeans,
    create_value_sums,
)
from tallymark.statistics.state import State
from tallymark.statistics.sums import Sums


class MeanOverUnits(Metric):
    undefined: ClassVar[str] = "no unit has a value"

    def formula(self, view: list[Array]) -> Array:
        return view[0] / view[1]

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("bounded" if math.isfinite(sum(self.bounds)) else "mean")

    def evidence(self, view: list[Array]) -> Array:
        return np.asarray(view[1])[..., None]


class OfUnits(MeanOverUnits):
    takes_units: ClassVar[bool] = True

    @property
    def means(self) -> UnitMeans:
        (statistic,) = self.statistics
        assert isinstance(statistic, UnitMeans)
        return statistic

    def finish(self, states: list[State | None], is_one_group: bool = False) -> Any:
        (state,) = states
        if state and state.units and not state.units.groups.size + state.sums.any():
            state = state._replace(weighted=True)  # So that the warning says every row is skipped.
        return super().finish([state and self.means.closed(state)], is_one_group)

    def finish_groups(self, states: list[State | None]) -> dict[Any, Any]:
        return super().finish_groups([state and self.means.closed(state) for state in states])

    @property
    def by_unit(self) -> dict[Any, float]:
        """The value of each unit that `units=` has named. It is NaN where there is none."""
        state = self.states()[0]
        if state is None or state.units is None:
            return {}
        marks, values, _ = self.means.unit_values(self.means.of_units, state.units)
        values = np.where(marks == UNDEFINED, math.nan, values)
        return dict(zip(state.units.groups.tolist(), values.tolist(), strict=True))

    @property
    def left_out(self) -> int | float:
        """How many units had no defined value, or their total weight."""
        state = self._closed_state()
        _, defined, every = self.means.view(state) if state else (0, 0, 0)
        return as_count(max(every - defined, 0))

    def __repr__(self) -> str:
        left_out = self.left_out if all(is_on_host(s.sums) for s in self._stream.piles()[0]) else 0
        return super().__repr__()[:-1] + f", {left_out:,} left out" * bool(left_out) + ">"


class OfUnitValues(MeanOverUnits):
    """The same mean, from the `UnitValues` of `metric`, in which each unit is one row."""

    metric: Any

    def statistic(self) -> Sums:
        vars(self).update(higher_is_better=self.metric.higher_is_better, bounds=self.metric.bounds)
        return create_value_sums()

    @property
    def is_scalar(self) -> bool:
        return True
