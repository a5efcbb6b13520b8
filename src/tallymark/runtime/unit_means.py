"""The mean, over units such as queries or images, of a value of each.

A unit that comes whole, along the first axis, is added to three sums at once. Units that are named
row by row may get more rows at any time, so `State.units` holds a state for each until the end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_device, get_namespace, is_on_host, to_device
from tallymark.errors import InputError
from tallymark.inputs.batch import Arrays, match
from tallymark.inputs.columns import LazyColumn
from tallymark.inputs.containers import as_numpy
from tallymark.inputs.groups import combine_groups, encode_groups
from tallymark.inputs.keys import as_keys, merge_keys, sort_order
from tallymark.inputs.predicates import is_weight
from tallymark.inputs.spec import InputSpec, get_broadcast_shape
from tallymark.inputs.validation import InvalidReason
from tallymark.messages import mark_option
from tallymark.runtime.dispatch import States, measure
from tallymark.statistics.base import Statistic
from tallymark.statistics.row_means import SKIPPED, RowValues
from tallymark.statistics.state import State, scatter_slices
from tallymark.statistics.sums import Sums, Term

UNDEFINED = SKIPPED + 1
"""The mark of a unit that has no value."""


def _compute_defined_value(mark: Array, value: Array, parameters: Any) -> tuple[Array, Array]:
    return ops.real(value), mark == 0


UNIT_TERM = Term(_compute_defined_value, size=2)


def create_value_sums(is_grouped: bool = False, n_groups: int | None = None) -> Sums:
    """The statistic of `UnitValues`."""
    reading = InputSpec("values", "elements", "propagate", SKIPPED)
    return Sums(reading._replace(grouped=is_grouped, n_groups=n_groups), UNIT_TERM)


def _sum_powers(_: Array, weight: Array, parameters: Any) -> tuple[Array, Array]:
    weight = ops.real(weight)
    return weight, weight * weight


_WEIGHT_SUMS = Sums(create_value_sums(is_grouped=True).reading, Term(_sum_powers, size=2))
"""Of the weights of each named unit's rows. Its state is the `units` of the units' own state."""


def _read_unit_weights(state: State, units: Array) -> Array | None:
    """None unless the rows of each unit agree on their weight."""
    totals, squares, counts = _WEIGHT_SUMS.view(state)
    if not np.allclose(squares * counts, totals**2, rtol=1e-12, atol=0):
        return None
    keys, positions, unit_positions = merge_keys(state.groups, units)
    weights = np.ones(len(keys))
    weights[positions] = totals / np.maximum(counts, 1)
    return weights[unit_positions]


class UnitValues(NamedTuple):
    marks: Array
    """0, `SKIPPED` or `UNDEFINED`."""
    values: Array
    """0 where it is marked, and NaN where a missing value must spread."""
    weights: Array | None


@dataclass(frozen=True, kw_only=True)
class UnitMeans(Sums):
    inner: Statistic
    """What to accumulate for each named unit."""
    scorer: Callable[[Statistic, State], tuple[Array, Array | None]]
    """The value and the weight of each group of such a state."""

    takes_units: ClassVar[bool] = True

    @property
    def of_values(self) -> Sums:
        return create_value_sums(self.reading.grouped, self.reading.n_groups)

    @property
    def of_units(self) -> Statistic:
        return replace(self.inner, reading=self.inner.reading._replace(grouped=True))

    @np.errstate(all="ignore")
    def unit_values(self, statistic: Statistic, state: State) -> UnitValues:
        counts = statistic.weight(state) > 0
        if is_on_host(counts) and not counts.any():
            values, weights = np.zeros(len(counts)), None
        else:
            values, weights = self.scorer(statistic, state)
        if weights is None and state.units is not None:
            weights = _read_unit_weights(state.units, state.groups)
        xp, is_defined = get_namespace(values), counts & (values == values)
        marks = ops.whole(~is_defined) + ops.whole(counts & ~is_defined)
        values = xp.where(is_defined, values, 0.0)
        if state.faults is not None:
            is_spoiled = state.faults[InvalidReason.MISSING, ...] > 0
            marks, values = xp.where(is_spoiled, 0, marks), xp.where(is_spoiled, xp.nan, values)
            weights = None if weights is None else xp.where(is_spoiled, 1.0, weights)
        return UnitValues(marks, values, weights)

    def closed(self, state: State) -> State:
        units, rest = state.units, state._replace(units=None)
        if units is None or not len(units.groups):
            return rest
        groups = None if state.groups is None else as_keys(key[0] for key in units.groups)
        values = Arrays(*self.unit_values(self.of_units, units), groups)
        (own,) = measure((create_value_sums(groups is not None),), values)
        assert own is not None
        return self.merge(rest, own._replace(rows=0))

    def check_agreement(self, first: State, second: State) -> None:
        if first.units and second.units:
            self.of_units.check_mergeable(first.units, second.units)

    def combine(self, first: State, second: State) -> State:
        units = first.units or second.units
        if first.units and second.units:
            ours, theirs = first.units.units, second.units.units
            weights = _WEIGHT_SUMS.merge(ours, theirs) if ours and theirs else ours or theirs
            units = self.of_units.merge(first.units, second.units)._replace(units=weights)
        return super().combine(first, second)._replace(units=units)


@dataclass(frozen=True, kw_only=True)
class QueryMeans(UnitMeans, RowValues):
    """Each whole unit is one row of a matrix."""


@dataclass(frozen=True, kw_only=True)
class InnerMeans(UnitMeans):
    """A whole unit may fill several blocks, so the batch is first measured by unit."""

    reads_batches: ClassVar[bool] = True

    @property
    def is_built_in(self) -> bool:
        return False

    def rules(self) -> str:
        return self.inner.rules()

    def measure_whole(self, arrays: Arrays) -> State | None:
        if (batch := match(arrays, self.reading)) is None:
            return None
        if len(batch.layout.rows) == 1:
            raise InputError(
                f"With one row along the first axis for each unit, there is nothing to average "
                f"within it. Pass {mark_option('units')} to say which rows belong together."
            )
        count, device = batch.layout.rows[0], batch.device
        if device is not None and not self.inner.has_fixed_size:
            return self.measure_whole(_move_to_host(arrays))
        if self.reading.grouped:
            get_broadcast_shape(tuple(arrays.groups.shape), (count,), "groups")  # type: ignore[union-attr]
        within, weights = _split(arrays.weight, count, device)
        numbers = np.arange(count, dtype=np.int32)
        numbers = numbers if device is None else to_device(numbers, device)
        inner = replace(self.inner, reading=self.reading._replace(grouped=True, n_groups=count))
        (state,) = measure((inner,), Arrays(*arrays[:2], within, numbers))
        assert state is not None
        marks, values, _ = self.unit_values(inner, state)
        marks = scatter_slices(marks - SKIPPED, state.groups, count, 0) + SKIPPED
        by_unit = Arrays(
            marks, scatter_slices(values, state.groups, count, 0), weights, arrays.groups
        )
        (own,) = measure((self.of_values,), by_unit)
        assert own is not None
        own = own._replace(negative=state.negative)
        return (
            own
            if device is None
            else own._replace(faults=_add_unit_faults(own.faults, state.faults))
        )


def _split(weight: Array | None, count: int, device: Array | None) -> tuple[Array, Array | None]:
    """The weights within each unit, and those of the units."""
    if weight is None or any(length > 1 for length in weight.shape[1:]):
        return weight, None
    if isinstance(weight, np.ndarray | LazyColumn):
        weight = as_numpy(weight)
        if weight.dtype.kind not in "biuf":
            return weight, weight
        weight = np.ma.filled(weight.astype(float), np.nan)
        weight = weight if device is None else to_device(weight, device)
    xp, weight = get_namespace(weight), ops.real(weight)
    return xp.where(is_weight(weight) & (weight > 0), 1.0, weight), weight


def _add_unit_faults(faults: Array, of_units: Array) -> Array:
    """A missing value has spoiled its own unit. Any other fault spoils every group."""
    xp, groups = get_namespace(faults), faults.shape[1] if faults.ndim == 2 else 1
    is_other = xp.arange(len(InvalidReason), device=get_device(faults)) != int(
        InvalidReason.MISSING
    )
    totals = xp.where(is_other, xp.sum(of_units, axis=1), 0.0) / groups
    return faults + (totals[:, None] if faults.ndim == 2 else totals)


def _move_to_host(arrays: Arrays) -> Arrays:
    return Arrays(*(a if a is None or isinstance(a, LazyColumn) else as_numpy(a) for a in arrays))


def _mark_weights(weight: Array, shape: tuple[int, ...]) -> Arrays:
    """As values for `_WEIGHT_SUMS`, without the rows that they leave out."""
    values = np.broadcast_to(np.ma.filled(as_numpy(weight).astype(float), np.nan), shape)
    is_skipped = ~(is_weight(values) & (values > 0))
    return Arrays(is_skipped * np.int8(SKIPPED), np.where(is_skipped, 0.0, values))


def measure_units(statistics: tuple[Statistic, ...], arrays: Arrays, units: Array) -> States:
    """As `measure`, for rows that each name their unit. In groups, a key is `(group, unit)`."""
    if 0 in arrays.truth.shape and 0 in arrays.pred.shape:
        return [None] * len(statistics)
    if not units.shape:
        raise InputError(f"{mark_option('units')} needs a unit for each row.")
    get_broadcast_shape(tuple(units.shape), tuple(arrays.truth.shape), "units")
    others = tuple(statistic for statistic in statistics if not statistic.takes_units)
    states = dict(zip(others, measure(others, arrays), strict=True))
    rows = _move_to_host(arrays._replace(groups=units))

    @cache
    def keys(is_grouped: bool) -> tuple[Array, Array | None]:
        """Numbers that rise as the keys do, and the keys, unless they are such numbers already."""
        if is_grouped and (arrays.groups is None or arrays.groups.shape != units.shape):
            raise InputError("A grouped metric needs groups=, in the shape of units=.")
        if not is_grouped and type(rows.groups) is np.ndarray and rows.groups.dtype.kind in "iu":
            return rows.groups, None
        own = encode_groups(units, "units")
        if None in own.names:
            raise InputError("Some rows have no unit (NaN, None or null): give each one.")
        codes, names = (
            combine_groups([encode_groups(arrays.groups, "groups"), own]) if is_grouped else own
        )
        order = sort_order(unsorted := as_keys(names))
        return order.argsort().take(codes), unsorted[order]

    @cache
    def by_unit(inner: Statistic, is_grouped: bool) -> State:
        numbers, names = keys(is_grouped)
        given = _mark_weights(rows.weight, numbers.shape) if inner is _WEIGHT_SUMS else rows
        (state,) = measure((inner,), given._replace(groups=numbers))
        assert state is not None
        return state if names is None else state._replace(groups=names[state.groups])

    has_row_weights = rows.weight is not None and tuple(rows.weight.shape) in ((), units.shape)
    for statistic in statistics:
        if isinstance(statistic, UnitMeans):
            is_grouped = statistic.reading.grouped
            own = by_unit(statistic.of_units, is_grouped)
            if has_row_weights and isinstance(statistic, InnerMeans):
                own = own._replace(units=by_unit(_WEIGHT_SUMS, is_grouped))
            sums = np.zeros((1, *[0] * is_grouped, UNIT_TERM.size + 1))
            groups = np.empty(0, np.int64) if is_grouped else None
            states[statistic] = State(sums, own.rows, groups=groups, units=own)
    return [states[statistic] for statistic in statistics]
