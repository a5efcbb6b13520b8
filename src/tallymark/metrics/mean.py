"""The mean of values that are worked out already, such as a loss."""

import math
from typing import Any, ClassVar

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.inputs.spec import InputSpec
from tallymark.metrics.families import Regression
from tallymark.statistics.sums import Sums, Term


def _value(_: Array, value: Array, parameters: Any) -> tuple[Array]:
    return (ops.real(value),)


class Mean(Regression):
    """The weighted mean of every element. Its methods take the values first, by position.

    The values may be marks or losses, so to compare models pass `higher_is_better`.

    >>> loss = tm.Mean()
    >>> loss.update_state(0.5, sample_weight=30)  # a batch's mean, weighted by its size
    >>> loss.update_state(1.5, sample_weight=10)
    >>> loss.result()
    0.75
    """

    higher_is_better: bool | None = None  # type: ignore[misc]

    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    arguments: ClassVar[tuple[str, ...]] = ("values",)
    direction_advice: ClassVar[str] = "pass Mean(higher_is_better=True), or False for a loss"

    @property
    def is_scalar(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        # Stored states and log keys do not tell False from no direction.
        return {key: value for key, value in super().settings().items() if value is not False}

    def statistic(self) -> Sums:
        reading: InputSpec = self.reading(by_column=False)._replace(
            matrix="elements", is_unary=True
        )
        return Sums(reading, Term(_value, is_arithmetic=True))

    def formula(self, view: list[Array]) -> Array:
        return view[0] / view[1]


def mean(values: Any, *, sample_weight: Any = None, **options: Any) -> Any:
    """The weighted mean of all the elements of `values`.

    >>> tm.mean([1, 0, 1, 1])
    0.75
    """
    return Mean(**options).score(values, sample_weight)


mean.metric_class = Mean  # type: ignore[attr-defined]
