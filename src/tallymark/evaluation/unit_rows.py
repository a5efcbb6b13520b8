"""Once all the rows have come, each unit becomes one row with a value, to be resampled as such."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError, capture_warnings
from tallymark.evaluation.accumulator import Accumulator, StateKey, annotate_errors
from tallymark.evaluation.batch_accumulator import accumulate
from tallymark.evaluation.spec import OVERALL, MetricSpec, Pair, Predictions
from tallymark.inputs.columns import DictionaryArray
from tallymark.inputs.groups import encode_groups
from tallymark.inputs.keys import as_keys
from tallymark.metrics.unit_mean import OfUnitValues
from tallymark.runtime.unit_means import UnitMeans, UnitValues
from tallymark.uncertainty import buckets

if TYPE_CHECKING:
    from tallymark.uncertainty.time_blocks import TimeSeries


def aggregate_units(found: Accumulator) -> Accumulator:
    spec = found.spec
    measures = tuple(
        MetricSpec(m.name, OfUnitValues(m.name, metric=m.metric)) for m in spec.measures
    )
    means = replace(spec, measures=measures, pairs_from=None, has_plots=False)
    whole = replace(
        found, spec=means, piles={}, owners={}, time_series={}, products={}, identity_counts={}
    )
    for number, position in product(range(len(spec.groupings)), range(len(measures))):
        groupings = (OVERALL, spec.groupings[number]) if number else (OVERALL,)
        own = replace(
            means, measures=measures[position : position + 1], groupings=groupings, time_axes=()
        )
        part = accumulate(own, _as_rows(found, number, position))
        whole.are_independent = part.are_independent
        if not number:
            whole.cluster_sketch = part.cluster_sketch
        if part.identity_counts:
            whole.identity_counts[number] = part.identity_counts[0]
        if products := part.products.get(StateKey(0, bool(number), 0)):
            whole.products[StateKey(0, number, position)] = products
        for key in (key for key in part.piles if bool(key.grouping) == bool(number)):
            place = key._replace(grouping=number, measure=position)
            whole.piles[place], whole.owners[place] = part.piles[key], place
    for key in (key for key in found.owners if key.time_axis is not None):
        whole.time_series[key] = dict(_list_time_series(found, key))
    return whole


def has_weights_within_units(found: Accumulator) -> bool:
    """For weighted rows: whether some measure has no weight for each unit."""
    keys = (StateKey(0, 0, position) for position in range(len(found.spec.measures)))
    with capture_warnings():
        return any(_compute_unit_values(found, key)[1].weights is None for key in keys)


def _list_time_series(found: Accumulator, key: StateKey) -> Iterator[tuple[int, TimeSeries]]:
    """For each group. A unit is scored in each bin, and shared between them by its rows' weight."""
    from tallymark.uncertainty.time_blocks import TimeSeries  # It brings in SciPy.

    cells, (marks, values, unit_weights) = _compute_unit_values(found, key)
    statistic, state = found.statistic(key), found.state(key)
    assert isinstance(statistic, UnitMeans)
    assert state is not None
    assert state.units is not None
    assert key.time_axis is not None
    groups = np.zeros(len(cells), int)
    if key.grouping:
        groups = np.array([found.groups[key.grouping][group] for group, _ in cells], int)
        cells = np.array([cell for _, cell in cells], np.int64)
    weights = statistic.of_units.weight(state.units) * (marks == 0)
    order = np.flatnonzero(weights > 0)
    order = order[groups[order].argsort(kind="stable")]
    for rows in filter(len, np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)):
        unit_codes = np.unique(cells[rows] >> buckets.UNIT_BITS, return_inverse=True)[1]
        fractions = weights[rows] / np.bincount(unit_codes, weights[rows])[unit_codes]
        fractions *= 1.0 if unit_weights is None else unit_weights[rows]
        fractions /= fractions.sum()
        with np.errstate(all="ignore"):
            terms = fractions * (values[rows] - fractions @ values[rows])
        terms = np.nan_to_num(terms, posinf=0, neginf=0)
        bins, random_bins = (
            cells[rows] % buckets.UNITS,
            buckets.assign(cells[rows], 0, buckets.UNITS),
        )
        sums = (
            np.bincount(codes, amounts, buckets.UNITS)
            for codes, amounts in ((bins, terms), (bins, fractions), (random_bins, terms))
        )
        yield int(groups[rows[0]]), TimeSeries(found.spec.time_axes[key.time_axis], *sums)


def _compute_unit_values(found: Accumulator, key: StateKey) -> tuple[Array, UnitValues]:
    statistic, state = found.statistic(key), found.state(key)
    assert isinstance(statistic, UnitMeans)
    assert state is not None
    assert state.units is not None
    with annotate_errors(found.measure(key)):
        return state.units.groups, statistic.unit_values(statistic.of_units, state.units)


def _as_rows(found: Accumulator, number: int, position: int) -> Predictions:
    models = range(len(found.spec.models))
    keys, by_model = zip(
        *(_compute_unit_values(found, StateKey(m, number, position)) for m in models), strict=True
    )
    if not len(keys[0]):
        raise InputError("There are no units to score: every row is skipped or left out.")
    groups, names = [], keys[0]
    if number:
        known = found.groups[number]
        groups = [DictionaryArray(np.array([known[group] for group, _ in names]), list(known))]
        names = as_keys(unit for _, unit in names)
    clusters = found.state(StateKey(0, 0, position, is_by_unit=True))
    weights = by_model[0].weights
    return Predictions(
        [[Pair(*each[:2])] for each in by_model],
        range(len(names)),
        None if weights is None or weights.min() == weights.max() else weights,
        groups,
        clusters
        and clusters.units
        and _map_units_to_clusters(names, clusters.units.groups.tolist()),
    )


def _map_units_to_clusters(names: Array, pairs: Sequence[tuple[int, object]]) -> DictionaryArray:
    clusters: dict[object, int] = {}
    for cluster, unit in pairs:
        if clusters.setdefault(unit, cluster) != cluster:
            raise InputError(
                f"Unit {unit!r} has rows in two clusters: a cluster holds whole units."
            )
    return encode_groups(np.array([clusters[unit] for unit in names.tolist()]), "clusters")
