"""One batch of predictions as an accumulator."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.evaluation.accumulator import Accumulator, StateKey, annotate_errors
from tallymark.evaluation.spec import EvaluationSpec, MetricSpec, Predictions
from tallymark.evaluation.time_bins import NO_TIME
from tallymark.inputs.batch import Arrays, gather
from tallymark.inputs.columns import DictionaryArray, as_lazy, mask_rows, take_rows
from tallymark.inputs.groups import combine_groups, encode_groups
from tallymark.inputs.spec import Layout, infer_layout
from tallymark.runtime.dispatch import mark_small_job, measure
from tallymark.runtime.row_terms import (
    compute_missing_masks,
    compute_row_correctness,
    compute_row_terms,
)
from tallymark.runtime.unit_means import measure_units
from tallymark.statistics.base import Statistic
from tallymark.statistics.sums import Sums
from tallymark.uncertainty import buckets
from tallymark.uncertainty.results import IntervalOptions
from tallymark.uncertainty.row_products import compute_row_products

_FEW_COUNTED_ROWS = 1 << 16
_VALUES_AT_ONCE, _MIN_ROWS_AT_ONCE = 1 << 18, 1 << 14


def accumulate(spec: EvaluationSpec, rows: Predictions) -> Accumulator:
    return _BatchAccumulator(spec, rows).accumulator()


def fill_time_codes(rows: Predictions, seed: int) -> list[Array]:
    """A row with no time gets a bin at random, as independent rows could."""
    by_axis = [codes.astype(np.int64) for codes in rows.times]
    for codes in by_axis:
        missing = np.flatnonzero(codes == NO_TIME)
        places = missing if isinstance(rows.places, range) else rows.places[missing]
        codes[missing] = buckets.assign(places, seed, buckets.UNITS)
    return by_axis


class _BatchAccumulator:
    def __init__(self, spec: EvaluationSpec, rows: Predictions) -> None:
        self._spec, self._rows = spec, rows
        weight = rows.weight if rows.repeats is None else rows.repeats.astype(float)
        self._arrays = [[gather(*pair, weight) for pair in own] for own in rows.pairs]
        self._shared_arrays = self._arrays
        """Those for metrics that omit, in which a row is missing if any of them omits it."""
        self._found = Accumulator(spec, [], [])
        self._first_keys: dict[tuple[StateKey, Statistic], StateKey] = {}
        given = iter(rows.groups)
        self._groups: list[DictionaryArray | None] = [None] + [
            combine_groups([encode_groups(self._arrays[0][g.recall.feed].truth, "y_true")])
            if g.recall
            else next(given)
            for g in spec.groupings[1:]
        ]

    def accumulator(self) -> Accumulator:
        spec, found = self._spec, self._found
        self._count_rows(self._omit())
        if spec.has_folds and (None,) in found.groups[1]:
            raise InputError("Some rows have no fold (NaN, None or null): give each one.")
        keys = [
            StateKey(model, number, position)
            for number, grouping in enumerate(spec.groupings)
            for position in range(len(spec.measures_in(grouping)))
            for model in range(len(spec.models))
        ]
        for key in keys:
            group = self._groups[key.grouping]
            self._add(key, group and (as_lazy(group) if spec.has_units else group.codes))
        if spec.has_units:
            # Their units are resampled once all the rows have come, and need only their clusters.
            if self._rows.clusters is not None:
                for key in (key for key in keys if not key.model + key.grouping):
                    self._add(key._replace(is_by_unit=True), self._identities)
            for axis, key in product(range(len(spec.time_axes)), keys):
                group, cells = self._groups[key.grouping], self._unit_cells[axis]
                self._add(key._replace(time_axis=axis), group and as_lazy(group), cells)
        elif spec.uncertainty:
            # The tokens of a sequence, the pixels of an image and the outputs of a row go together.
            are_flat = all(len(self._layout(0, each).rows) == 1 for each in spec.measures)
            found.are_independent = are_flat and self._rows.clusters is None
            for key in keys:
                if not key.model and not spec.has_folds:
                    self._add_evidence(key, spec.uncertainty)
            if self._rows.clusters is not None and len(spec.models) > 1:
                found.cluster_sketch = buckets.build_distinct_sketch(
                    buckets.hash_integers(self._cluster_ids, 0)
                )
        if spec.pairs_from or spec.has_plots:
            from tallymark.evaluation.class_details import (
                compute_class_details,  # It brings in Polars.
            )

            found.details = compute_class_details(
                spec, lambda each: self._input(0, each), self._places
            )
        return found

    def _input(self, model: int, each: MetricSpec) -> Arrays:
        arrays = self._shared_arrays if each.reading.nan_policy == "omit" else self._arrays
        return arrays[model][each.feed]

    def _layout(self, model: int, each: MetricSpec) -> Layout:
        truth, pred, *_ = self._input(model, each)
        return infer_layout(tuple(truth.shape), tuple(pred.shape), each.reading)

    def _count(self, is_counted: Array) -> int:
        repeats = self._rows.repeats
        return int(np.count_nonzero(is_counted) if repeats is None else repeats[is_counted].sum())

    def _omit(self) -> Array | None:
        """The rows that are left out, for every model and metric that omits."""
        omitting = {
            (m.feed, m.reading) for m in self._spec.measures if m.reading.nan_policy == "omit"
        }
        if not omitting:
            return None
        gaps = [
            [compute_missing_masks(reading, own[feed]) for feed, reading in omitting]
            for own in self._arrays
        ]
        if len(gaps) == len({feed for feed, _ in omitting}) == 1:
            return np.any([each.leave_nothing for each in gaps[0]], axis=0)
        no_truth = np.any([each.truth for own in gaps for each in own], axis=0)
        no_pred = np.array([np.any([each.pred for each in own], axis=0) for own in gaps])
        alone = no_pred & ~(no_truth | no_pred.all(axis=0))
        self._found.lacking = Counter(dict(enumerate(map(self._count, alone))))
        if (lost := no_truth | no_pred.any(axis=0)).any():
            self._shared_arrays = [
                [arrays._replace(truth=mask_rows(arrays.truth, lost)) for arrays in own]
                for own in self._arrays
            ]
        return lost

    def _count_rows(self, lost: Array | None) -> None:
        found, times = self._found, self._rows.repeats
        if lost is not None:
            found.omitted, times = self._count(lost), ~lost if times is None else times * ~lost
        found.groups.append({(): 0})
        found.rows.append(np.array([len(self._rows.places) if times is None else times.sum()], int))
        for codes, names in filter(None, self._groups):
            found.groups.append({name: number for number, name in enumerate(names)})
            found.rows.append(np.bincount(codes, times, len(names)).astype(int))

    def _add(self, key: StateKey, groups: Array | None, cells: Array | None = None) -> None:
        """`cells` take the place of the rows' units."""
        found, repeats = self._found, self._rows.repeats
        each, statistic = found.measure(key), found.statistic(key)
        identity = key._replace(measure=each.feed), statistic
        found.owners[key] = self._first_keys.setdefault(identity, key)
        if found.owners[key] != key:
            return
        arrays = self._input(key.model, each)._replace(groups=groups)
        is_small = self._spec.is_small or (repeats is not None and len(repeats) < _FEW_COUNTED_ROWS)
        model = self._spec.models[key.model] if self._spec.recipes else None
        with annotate_errors(each, model), mark_small_job(is_small):
            if each.has_units:
                (state,) = measure_units(
                    (statistic,), arrays, self._rows.units if cells is None else cells
                )
            else:
                (state,) = measure((statistic,), arrays)
        assert state is not None
        found.piles[key] = (state if repeats is None else state._replace(weighted=False),)

    @property
    def _places(self) -> Array:
        places = self._rows.places
        return np.arange(len(places)) if isinstance(places, range) else places

    @cached_property
    def _identities(self) -> Array:
        clusters = self._rows.clusters
        return self._places if clusters is None else buckets.compute_cluster_ids(clusters)

    @cached_property
    def _cluster_ids(self) -> Array:
        """Each once, without a sort of the rows."""
        assert self._rows.clusters is not None
        codes, names = self._rows.clusters
        identities = np.zeros(len(names), np.int64)
        identities[codes] = self._identities
        return identities[np.bincount(codes, minlength=len(names)) > 0]

    @cached_property
    def _units(self) -> Array:
        known = None if self._spec.identities is None else np.array(self._spec.identities)
        if isinstance(self._rows.places, range):  # This batch is all the rows.
            distinct = self._places if self._rows.clusters is None else self._cluster_ids
            known = np.unique(distinct) if len(distinct) <= buckets.UNITS else None
        count = None if known is None else len(known)
        self._found.identity_counts = dict.fromkeys(range(len(self._spec.groupings)), count)
        return buckets.assign_buckets(self._identities, self._seed, known)

    @property
    def _seed(self) -> int:
        return (self._spec.uncertainty or IntervalOptions()).seed

    @cached_property
    def _time_codes(self) -> list[Array]:
        return fill_time_codes(self._rows, self._seed)

    @cached_property
    def _unit_cells(self) -> list[Array]:
        """For each time axis, a hash of each row's unit whose low bits are a coarse bin of time."""
        coded_units = encode_groups(self._rows.units, "units")
        hashes = (
            buckets.hash_integers(buckets.compute_cluster_ids(coded_units), 0).astype(np.int64)
            & -buckets.UNITS
        )
        shape, step = (-1, *[1] * (hashes.ndim - 1)), buckets.UNITS // buckets.MIN_UNIT_COUNT
        return [hashes + (codes - codes % step).reshape(shape) for codes in self._time_codes]

    def _add_evidence(self, key: StateKey, settings: IntervalOptions) -> None:
        """What an interval or a comparison needs beyond the state of all the rows."""
        from tallymark.uncertainty import (
            comparisons,
            intervals,  # They bring in SciPy.
        )

        found, spec = self._found, self._spec
        if not (metric := (each := found.measure(key)).metric).is_scalar:
            return
        models = range(len(spec.models))
        is_mixed = self._rows.weight is not None or len(spec.recipes or models) < len(models)
        forms = {self._layout(model, each).form for model in models}
        if len(models) > 1 and found.are_independent and not is_mixed:
            if comparisons.can_use_mcnemar(metric, settings):
                self._add_products(key, are_hits=True)
            elif all(comparisons.is_row_mean(metric, form, settings) for form in forms):
                self._add_products(key, are_hits=False)
        is_compared = len(models) > 1 and key not in found.products
        if not found.are_independent or any(
            (is_compared and comparisons.needs_units(metric, form, settings))
            or (spec.has_intervals and intervals.needs_units(metric, form, is_mixed, settings))
            for form in forms
        ):
            self._add_by_unit(key._replace(is_by_unit=True), self._units)
        if metric.certainty(False).kind != "maximum":
            for axis, codes in enumerate(self._time_codes):
                self._add_by_unit(key._replace(is_by_unit=True, time_axis=axis), codes)

    def _add_by_unit(self, key: StateKey, codes: Array) -> None:
        codes, group = self._found.coarsen_codes(key, codes), self._groups[key.grouping]
        codes = codes + (group.codes.astype(np.int64) << buckets.UNIT_BITS) if group else codes
        for model in range(len(self._spec.models)):
            self._add(key._replace(model=model), codes)

    def _add_products(self, key: StateKey, are_hits: bool) -> None:
        """Unless the models count different rows, as where each leaves other units undefined."""
        each, group = self._found.measure(key), self._groups[key.grouping]
        if not isinstance(statistic := each.statistic(False), Sums):
            accuracy = each.accuracy().statistic(False)
            assert isinstance(accuracy, Sums)
            statistic = Sums(statistic.reading, accuracy.term, accuracy.rows)
        compute_values, products = compute_row_correctness if are_hits else compute_row_terms, None
        inputs = [self._input(model, each) for model in range(len(self._spec.models))]
        group_count = len(self._found.groups[key.grouping])
        for rows, chunks in _split_rows(inputs, len(self._rows.places)):
            values, counted = zip(*(compute_values(statistic, x) for x in chunks), strict=True)
            if statistic.term.size > 1 and not all(np.array_equal(counted[0], x) for x in counted):
                return
            codes = group and group.codes[rows]
            added = compute_row_products(np.array(values), counted[0], codes, group_count)
            products = added if products is None else products.add(added)
        assert products is not None
        self._found.products[key] = products


def _split_rows(inputs: list[Arrays], row_count: int) -> Iterator[tuple[slice, list[Arrays]]]:
    """Runs of rows, so that the values of all the models in one mostly fit the cache."""
    step = max(_VALUES_AT_ONCE // len(inputs), _MIN_ROWS_AT_ONCE)
    if row_count <= step or any(arrays.pred.shape[0] != row_count for arrays in inputs):
        yield slice(None), inputs
        return
    decoded = [[take_rows(array, slice(None)) for array in arrays] for arrays in inputs]
    for rows in (slice(start, start + step) for start in range(0, row_count, step)):
        yield rows, [Arrays(*(take_rows(array, rows) for array in arrays)) for arrays in decoded]
