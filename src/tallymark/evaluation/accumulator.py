"""All that the results need to know of some rows. It merges, so rows can be measured anywhere."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.spec import EvaluationSpec, MetricSpec
from tallymark.runtime.merge_stack import MergeStack, collapse, push
from tallymark.statistics.base import Statistic, sort_groups
from tallymark.statistics.state import State
from tallymark.uncertainty import buckets
from tallymark.uncertainty.row_products import RowProducts

if TYPE_CHECKING:
    from tallymark.evaluation.class_details import ClassDetails
    from tallymark.uncertainty.time_blocks import TimeSeries

type Group = tuple[object, ...]


class StateKey(NamedTuple):
    """Positions in the spec."""

    model: int
    grouping: int
    measure: int
    is_by_unit: bool = False
    time_axis: int | None = None
    """With it, the units are bins of time."""


@dataclass
class Accumulator:
    spec: EvaluationSpec
    groups: list[dict[Group, int]]
    """For each grouping, the number under which the states hold each group."""
    rows: list[Array]
    """For each grouping, the rows in each group."""
    omitted: int = 0
    lacking: Counter[int] = field(default_factory=Counter)
    """For each model, the omitted rows for which it has no prediction and another model has."""
    piles: dict[StateKey, MergeStack] = field(default_factory=dict)
    owners: dict[StateKey, StateKey] = field(default_factory=dict)
    """Under which key each measure's state is, since measures share statistics."""
    products: dict[StateKey, RowProducts] = field(default_factory=dict)
    """Where the models are compared row by row."""
    are_independent: bool = True
    identity_counts: dict[int, int | None] = field(default_factory=dict)
    """For each grouping, of the clusters or rows, if they are so few that each has a bucket."""
    cluster_sketch: Array | None = None
    time_series: dict[StateKey, dict[int, TimeSeries]] = field(default_factory=dict)
    """Of means over units, whose states by time do not outlast `aggregate_units`."""
    details: ClassDetails | None = None
    _unit_counts: dict[StateKey, int] = field(default_factory=dict, init=False)

    def measure(self, key: StateKey) -> MetricSpec:
        return self.spec.measures_in(self.spec.groupings[key.grouping])[key.measure]

    def statistic(self, key: StateKey) -> Statistic:
        return self.measure(key).statistic(is_grouped=key.is_by_unit or key.grouping > 0)

    def state(self, key: StateKey) -> State | None:
        return (
            collapse(self.statistic(key), self.piles[self.owners[key]])
            if key in self.owners
            else None
        )

    def unit_count(self, key: StateKey) -> int:
        """The same for every model, so that their units pair."""
        metric = self.measure(key).metric
        is_sorted = not metric.statistics[0].has_fixed_size
        if key.time_axis is not None and is_sorted and metric.certainty(False).kind != "area":
            return buckets.MIN_UNIT_COUNT  # Leaving out each bin takes a sort.
        if key.grouping:
            return buckets.UNITS_IN_A_GROUP
        keys = (StateKey(model, 0, key.measure) for model in range(len(self.spec.models)))
        if (first := key._replace(model=0)) not in self._unit_counts:
            states = filter(None, map(self.state, keys))
            self._unit_counts[first] = min(map(buckets.count_for, states), default=buckets.UNITS)
        return self._unit_counts[first]

    def coarsen_codes(self, key: StateKey, codes: Array) -> Array:
        """From codes below `UNITS` to `unit_count(key)` of them. Bins of time stay consecutive."""
        count = self.unit_count(key)
        return codes % count if key.time_axis is None else codes - codes % (buckets.UNITS // count)

    def select_products(self, key: StateKey, group: int, models: list[int]) -> RowProducts | None:
        products = self.products.get(key._replace(model=0))
        return products and products.select(group, models)

    def merged(self, other: Accumulator) -> Accumulator:
        """A new accumulator. Dask may hand the same two to another task again."""
        groups = [dict(known) for known in self.groups]
        numbers = [
            np.array([known.setdefault(group, len(known)) for group in new], np.int64)
            for known, new in zip(groups, other.groups, strict=True)
        ]

        def align(values: Array, grouping: int, is_other: bool) -> Array:
            aligned = np.zeros((len(groups[grouping]), *values.shape[1:]), values.dtype)
            aligned[numbers[grouping] if is_other else slice(len(values))] = values
            return aligned

        def add_products(key: StateKey) -> RowProducts:
            ours, theirs = (
                products._replace(sums=align(products.sums, key.grouping, is_other))
                for products, is_other in ((self.products[key], False), (other.products[key], True))
            )
            return ours.add(theirs)

        sketches = [x.cluster_sketch for x in (self, other) if x.cluster_sketch is not None]
        both = replace(
            self,
            groups=groups,
            rows=[
                align(self.rows[k], k, False) + align(other.rows[k], k, True)
                for k in range(len(groups))
            ],
            omitted=self.omitted + other.omitted,
            lacking=self.lacking + other.lacking,
            piles={},
            products={key: add_products(key) for key in self.products},
            cluster_sketch=buckets.build_distinct_sketch(*sketches) if sketches else None,
            details=self.details and other.details and self.details.merged(other.details),
        )
        for key, ours in self.piles.items():
            statistic, theirs = self.statistic(key), other.piles[key]
            if key.grouping:
                theirs = tuple(
                    _remap_groups(statistic, s, numbers[key.grouping], key) for s in theirs
                )
            elif (
                key.is_by_unit and not self.spec.has_units and both.unit_count(key) < buckets.UNITS
            ):
                ours, theirs = (
                    tuple(
                        buckets.merge_units(statistic, state, both.coarsen_codes(key, state.groups))
                        for state in pile
                    )
                    for pile in (ours, theirs)
                )
            with annotate_errors(self.measure(key)):
                for state in theirs:
                    ours = push(statistic, ours, state)
            both.piles[key] = ours
        return both


def _remap_groups(statistic: Statistic, state: State, numbers: Array, key: StateKey) -> State:
    bits = buckets.UNIT_BITS * key.is_by_unit
    groups = (numbers[state.groups >> bits] << bits) + state.groups % (1 << bits)
    return sort_groups(statistic, state._replace(groups=groups), are_all_seen=True)


@contextmanager
def annotate_errors(measure: MetricSpec, model: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.metric, error.model = measure.name, model
        raise
