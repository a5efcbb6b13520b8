"""Any metric for each unit, and then the mean."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tallymark.array_utils import Array, is_on_host
from tallymark.metrics.base import Metric
from tallymark.metrics.classification.averaging import disable_zero_fill
from tallymark.metrics.composite import Suite
from tallymark.metrics.options import require
from tallymark.metrics.resolve import as_metric
from tallymark.metrics.unit_mean import OfUnits
from tallymark.runtime.unit_means import (
    UNIT_TERM,
    InnerMeans,
)
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State

_WITHIN_A_UNIT = {
    "columns if 2-D": "elements",
    "one-hot if 2-D": "elements",
    "columns": "columns if 3-D",
}
"""What equal shapes mean once the first axis is the unit."""


@dataclass(frozen=True)
class _EachUnit:
    identity: str
    metric: Metric = field(compare=False)

    def __call__(self, statistic: Statistic, state: State) -> tuple[Array, None]:
        if is_on_host(state.sums):
            self.metric.check(state)
        if self.metric.scores_groups_at_once:
            return self.metric.formula(statistic.view(state)), None
        alone = self.metric.statistics[0]
        return np.array([self.metric.formula(alone.view(x)) for x in statistic.split(state)]), None


class PerUnit(OfUnits):
    """A metric of each unit, then the mean over the units: Dice by image, AUC by user.

    The first axis is the unit, unless `units=` names each row's. Then a unit's rows may come in any
    order and any batch, and `by_unit` has its value. Units with no value are `left_out`.

    >>> error = tm.PerUnit(tm.MeanAbsoluteError())
    >>> error([0, 0, 0, 0], [1, 1, 1, 5], units=["a", "a", "a", "b"])
    3.0
    >>> error.by_unit
    {'a': 1.0, 'b': 5.0}
    """

    metric: Any

    def __init__(self, metric: Any, name: str | None = None, *, dtype: Any = None) -> None:
        metric = as_metric(metric)
        self._configure((), {"metric": metric.fresh(), "name": name, "dtype": dtype})
        self._set_up()

    def statistic(self) -> InnerMeans:
        metric = self.metric
        require(not isinstance(metric, Suite), "Wrap each member of the suite in PerUnit instead.")
        require(not isinstance(metric, PerUnit), "A metric can be taken for each unit once.")
        require(
            metric.is_scalar, f"A mean over units needs one number, and {metric.name} gives more."
        )
        metric = disable_zero_fill(metric)
        least, most = metric.bounds
        vars(self).update(
            higher_is_better=metric.higher_is_better,
            direction_advice=metric.direction_advice,
            arguments=metric.arguments,
            bounds=(least, math.inf if metric.is_total else most),
        )
        (inner,) = metric.statistics
        matrix: Any = _WITHIN_A_UNIT.get(inner.reading.matrix, inner.reading.matrix)
        scorer = _EachUnit(repr(metric.identity()), metric)
        return InnerMeans(
            inner.reading._replace(matrix=matrix), UNIT_TERM, inner=inner, scorer=scorer
        )

    @property
    def is_scalar(self) -> bool:
        return True

    @property
    def has_direction(self) -> bool:
        return bool(self.metric.has_direction)

    def default_name(self) -> str:
        return f"{self.metric.name} per unit"

    def identity(self) -> Any:
        return {"per_unit": self.metric.identity()}

    def describe_options(self) -> str:
        return str(self.metric.name)
