"""From states to the result that users get, with its errors, warnings and types."""

import math
from collections.abc import Iterable
from dataclasses import field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from tallymark.array_utils import Array, get_namespace
from tallymark.errors import InputError, capture_warnings, warn_undefined
from tallymark.inputs.binary_labels import is_not_binary
from tallymark.inputs.validation import InvalidReason, raise_counted
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import Configured
from tallymark.metrics.result_utils import (
    attach_classes,
    create_nan_result,
    detect_nan_groups,
    has_nan,
    iter_group_values,
    map_result,
    mask_invalid_groups,
)
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import State


class Basis(NamedTuple):
    """Which rows a binary metric rests on, and which mistakes it counts."""

    rows: Literal["positives", "negatives", "predicted positives", "predicted negatives"]
    errors: Literal["errors", "false negatives", "false positives"] = "errors"


class ResultMixin(Configured):
    """The half of `Metric` that holds no rows: its formula, and all that goes around it."""

    name: str | None = field(default=None, kw_only=False)
    dtype: Any = field(default=None, kw_only=False)

    higher_is_better: ClassVar[bool | None] = None
    """None if the result is not a score to improve."""
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    undefined: ClassVar[str] = "its input is infinite"
    """Why the formula can give NaN on rows that count."""
    direction_advice: ClassVar[str] = "pass FromArrays(function, higher_is_better=...)"
    sorts_on_device: ClassVar[bool] = False
    """Whether `formula` also takes retained rows as tensors, and `ReducedRows`."""

    def _set_up_results(self, statistics: tuple[Statistic, ...]) -> None:
        self._set_option("dtype", _validate_result_dtype(self.dtype))
        self.statistics, self._is_float = statistics, self.dtype is None
        reading = statistics[0].reading
        self._skips_rows = reading.ignore_index is not None or reading.nan_policy == "omit"

    def formula(self, view: Any) -> Any:
        """The value, from the statistic's view. It must broadcast over leading axes."""
        raise NotImplementedError

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        """How its interval is made."""
        return IntervalMethod("mean" if self.statistics[0].has_fixed_size else "rough")

    def evidence(self, view: Any) -> Array | None:
        """The weight of each kind of row that the value rests on, along the last axis.

        None stands for all the rows as one kind.
        """
        return None

    def get_basis(self) -> Basis | None:
        """None if it rests on all the rows, and counts every mistake."""
        return None

    def count_basis(self, view: Any) -> float | None:
        """The weight of the rows that `get_basis` names, if this input is binary."""
        return None

    def total_error(self, view: Any, weight: float) -> float:
        """How far all these rows together fall short of perfect, so that parts can be compared."""
        best = self.bounds[1] if self.higher_is_better else self.bounds[0]
        shortfall, certainty = abs(self.formula(view) - best), self.certainty(False)
        if certainty.scale in ("square", "log"):
            shortfall = shortfall**2 if certainty.scale == "square" else math.log1p(shortfall)
        counted = self.evidence(view) if self.statistics[0].has_fixed_size else None
        return float(
            shortfall * (1 if self.is_total else weight if counted is None else counted.sum())
        )

    def influence(self, view: Any, units: Array | None) -> Array:
        """For an area, how far each unit moves it. Without `units` each row is one."""
        raise NotImplementedError

    def classes_in(self, view: Any) -> list[Any] | None:
        """The class of each entry, if the formula gives one for each."""
        return None

    def list_formulas(self) -> list[tuple[int, ResultMixin]]:
        """Each metric whose `formula` makes the result, with the index of its statistic."""
        return [(0, self)]

    def check(self, state: State) -> None:
        """Refuse what only all the rows together can show to be a mistake."""

    @np.errstate(all="ignore")
    def finish(self, states: list[State | None], is_one_group: bool = False) -> Any:
        """The result for host states, with its errors and warnings."""
        statistic, state = self.statistics[0], states[0]
        if state is None:
            return self.present(self.empty_result())
        if state.faults is not None and self.has_missing(state):
            value = self.present(create_nan_result(self.empty_result(), lambda: self._value(state)))
            return attach_classes(value, self.classes_in(statistic.view(state)))
        if (state.weighted or self._skips_rows) and not statistic.weight(state) > 0:
            self.warn("every row is ignored, left out or has weight 0")
            return self.present(self.empty_result())
        value = self.formula(view := statistic.view(state))
        if type(value) is np.float64 and value == value and self._is_float:
            return float(value)
        if not is_one_group:
            self.check(state)
        value = self.present(value)
        if has_nan(value):
            self.warn(self.undefined)
        return attach_classes(value, self.classes_in(view))

    @np.errstate(all="ignore")
    def finish_groups(self, states: list[State | None]) -> dict[Any, Any]:
        """The result of each group, for host states that have groups."""
        statistic, state = self.statistics[0], states[0]
        if state is None or state.groups is None or not len(state.groups):
            return {}
        groups, is_spoiled = state.groups.tolist(), self.has_missing(state)
        if not self.scores_groups_at_once:
            self.check(state)
            with capture_warnings() as messages:
                values = [self.finish([part], True) for part in statistic.split(state)]
            if messages:
                warn_undefined(f"In {len(messages):,} of {len(groups):,} groups, {messages[0]}")
            return dict(zip(groups, values, strict=True))
        value = self.formula(view := statistic.view(state))
        is_undefined = detect_nan_groups(value)
        if state.faults is not None:
            value, is_undefined = mask_invalid_groups(value, is_spoiled), is_undefined & ~is_spoiled
        if count := np.count_nonzero(is_undefined):
            first = groups[is_undefined.argmax()]
            first = first[0] if type(first) is tuple and len(first) == 1 else first
            self.warn(f"in {count:,} of {len(groups):,} groups (first {first!r}), {self.undefined}")
        return dict(zip(groups, self.present_groups(value, self.classes_in(view)), strict=True))

    def present_groups(self, value: Any, classes: list[Any] | None) -> Iterable[Any]:
        """`present`, for a value whose first axis is the groups."""
        return iter_group_values(value, self.dtype, classes)

    def finish_traced(self, states: list[State]) -> Any:
        """The result as arrays on the states' device, without a wait. A fault gives NaN."""
        statistic, state = self.statistics[0], states[0]
        xp = get_namespace(state.sums)
        is_spoiled = xp.any(state.faults[InvalidReason.MISSING + 1 :, ...] > 0)
        is_spoiled = (
            is_spoiled
            | (state.faults[InvalidReason.MISSING, ...] > 0)
            | (statistic.weight(state) == 0)
        )
        if state.negative is not None:
            is_spoiled = is_spoiled | is_not_binary(state.negative, statistic.reading)

        def checked(value: Any) -> Any:
            if isinstance(value, tuple) or value is None:
                return value and map_result(checked, value)
            shape = (*is_spoiled.shape, *[1] * (value.ndim - is_spoiled.ndim))
            return xp.where(xp.reshape(is_spoiled, shape), xp.nan, value)

        return checked(self._value(state))

    @property
    def is_scalar(self) -> bool:
        """Whether the result is one number."""
        options = self._options
        is_vector = options.get("average", "") is None or options.get("multioutput") == "raw_values"
        return self.higher_is_better is not None and not is_vector

    @property
    def has_direction(self) -> bool:
        """Whether `higher_is_better` can tell which of two models wins."""
        return self.higher_is_better is not None

    @property
    def is_total(self) -> bool:
        """Whether the result grows with the rows, as with `normalize=False`."""
        return self._options.get("normalize") is False

    @property
    def scores_groups_at_once(self) -> bool:
        """Not where each group reports classes or bins of its own."""
        return self.is_scalar or not self.statistics[0].has_fixed_size

    def _value(self, state: State) -> Any:
        return self.formula(self.statistics[0].view(state))

    def has_missing(self, state: State) -> Array:
        """Raise what a device could only count, and say where NaN must propagate."""
        if state.faults is None:
            return False
        if state.faults.any():
            raise_counted(state.faults, self.statistics[0].reading, self.statistics[0].rules())
        return state.faults[InvalidReason.MISSING] > 0

    def empty_result(self) -> Any:
        return math.nan

    def warn(self, cause: str) -> None:
        warn_undefined(f"{self.name} is undefined (NaN): {cause}.")

    def present(self, value: Any) -> Any:
        """A formula's value in the types that users get."""
        if isinstance(value, np.ndarray) and value.ndim:
            is_kept = self._is_float or value.dtype.kind != "f"
            return value if is_kept else value.astype(self.dtype)
        if isinstance(value, (float, np.generic, np.ndarray)):
            return float(value) if self.dtype is None else np.dtype(self.dtype).type(value)
        return map_result(self.present, value) if isinstance(value, tuple) else value


def _validate_result_dtype(dtype: Any) -> str | None:
    if dtype is None:
        return None
    try:
        resolved = np.dtype(str(dtype).removeprefix("torch.") if "torch" in str(dtype) else dtype)
    except TypeError:
        resolved = None
    if resolved is None or resolved.kind != "f":
        raise InputError(f"dtype must be a NumPy float type, such as 'float32', not {dtype!r}.")
    return resolved.name
