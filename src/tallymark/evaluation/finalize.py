"""From an accumulator to the table of results."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, product, repeat, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from tallymark.errors import InputError, capture_warnings
from tallymark.evaluation.accumulator import Accumulator, Group, StateKey, annotate_errors
from tallymark.evaluation.results import (
    EvaluationResult,
    ExtremeGap,
    ResultKey,
    ResultRow,
    UnitCount,
)
from tallymark.evaluation.spec import Grouping
from tallymark.evaluation.unit_rows import aggregate_units
from tallymark.inputs.keys import as_keys, rank_of
from tallymark.metrics.base import Metric, as_count
from tallymark.metrics.classification.averaging import disable_zero_fill
from tallymark.metrics.per_class import get_result_classes
from tallymark.metrics.unit_mean import MeanOverUnits
from tallymark.uncertainty.buckets import count_distinct
from tallymark.uncertainty.results import Difference, Interval, IntervalOptions

if TYPE_CHECKING:
    from tallymark.uncertainty.outcomes import SampleSize
    from tallymark.uncertainty.ranking import Ranking
    from tallymark.uncertainty.variance import Sample

_NO_ROWS = "There are no rows to compare: all are skipped or left out."


def finalize_accumulator(
    found: Accumulator, warns_of_groups: bool = False, has_requirements: bool = False
) -> EvaluationResult:
    value_means = frozenset(x.name for x in found.spec.measures if x.is_value_mean)
    found = aggregate_units(found) if found.spec.has_units else found
    spec, table = found.spec, list[ResultRow]()
    for model in range(len(spec.models)):
        for number in range(1 if spec.recipes else len(spec.groupings)):
            with capture_warnings() if number and not warns_of_groups else nullcontext():
                table += _iter_result_rows(found, model, number)
    extreme_gaps: list[ExtremeGap] = []
    if spec.gaps:
        from tallymark.evaluation.gaps import add_gaps

        table, extreme_gaps = add_gaps(found, table)
    classes, confusions = found.details.classes() if found.details else ([], [])
    return EvaluationResult(
        table,
        spec.models,
        {each.name: bool(each.metric.higher_is_better) for each in spec.measures},
        (spec.uncertainty or IntervalOptions()).level,
        found.omitted,
        {name: found.lacking[k] for k, name in enumerate(spec.models) if found.lacking[k]},
        {
            row.metric: labels
            for row in takewhile(lambda row: not row.group, table)
            if (labels := get_result_classes(row.value))
        },
        classes,
        confusions,
        list(found.details.plots()) if found.details else [],
        rankings={
            m.name: _create_ranking(found, k) for k, m in enumerate(spec.measures) if spec.recipes
        },
        units=_count_units(found),
        runs={name: [spec.models[k] for k in runs] for name, runs in (spec.recipes or {}).items()},
        omitted_groups=list(_list_omitted_groups(found)) if found.omitted else (),
        mostly_undefined=frozenset(_list_mostly_undefined(found)),
        zero_filled=_find_zero_filled(found) if has_requirements else frozenset(),
        extreme_gaps=extreme_gaps,
        value_means=value_means,
    )


def _list_omitted_groups(found: Accumulator) -> Iterator[dict[str, object]]:
    for number, grouping in enumerate(found.spec.groupings):
        if number and not grouping.recall:
            for group, code in found.groups[number].items():
                if not found.rows[number][code]:
                    yield dict(zip(grouping.columns, group, strict=True))


def _list_mostly_undefined(found: Accumulator) -> Iterator[ResultKey]:
    spec = found.spec
    for (number, grouping), model in product(enumerate(spec.groupings), range(len(spec.models))):
        for position, measure in enumerate(spec.measures_in(grouping)):
            is_mean = isinstance(measure.metric, MeanOverUnits)
            if not is_mean or (state := found.state(StateKey(model, number, position))) is None:
                continue
            _, defined, total = measure.metric.statistics[0].view(state)
            is_sparse = np.atleast_1d(2 * defined < total)
            codes = set((state.groups if number else np.zeros(1, int))[is_sparse].tolist())
            for group, code in found.groups[number].items() if codes else ():
                if code in codes:
                    yield ResultKey(spec.models[model], grouping.columns, group, measure.name)


def _find_zero_filled(found: Accumulator) -> frozenset[ResultKey]:
    spec, keys = found.spec, set[ResultKey]()
    for (number, grouping), model in product(enumerate(spec.groupings), range(len(spec.models))):
        for position, measure in enumerate(spec.measures_in(grouping)):
            if (metric := disable_zero_fill(measure.metric)) is measure.metric:
                continue
            with capture_warnings():
                values = _compute_group_values(found, StateKey(model, number, position), metric)
            keys |= {
                ResultKey(spec.models[model], grouping.columns, group, measure.name)
                for group, value in values.items()
                if isinstance(value, float) and math.isnan(value)
            }
    return frozenset(keys)


def _count_units(found: Accumulator) -> dict[str, UnitCount]:
    """Of each mean over units, for the model that leaves out the most."""
    counts = {}
    for position, each in enumerate(found.spec.measures):
        if isinstance(each.metric, MeanOverUnits):
            keys = [StateKey(model, 0, position) for model in range(len(found.spec.models))]
            states = list(filter(None, map(found.state, keys)))
            _, defined, every = np.transpose([each.metric.statistics[0].view(s) for s in states])
            units = states[0].rows if states[0].weighted else every[0]
            counts[each.name] = UnitCount(int(units), as_count(round((every - defined).max(), 9)))
    return counts


def _iter_result_rows(found: Accumulator, model: int, number: int) -> Iterator[ResultRow]:
    spec, grouping = found.spec, found.spec.groupings[number]
    measures, rows = spec.measures_in(grouping), found.rows[number].tolist()
    keys = [StateKey(model, number, position) for position in range(len(measures))]
    values = [_compute_group_values(found, key, found.measure(key).metric) for key in keys]
    has_intervals = spec.has_intervals and not spec.recipes
    intervals = [_compute_intervals(found, key) if has_intervals else {} for key in keys]
    is_compared = spec.uncertainty and model and not spec.recipes
    differences = _compute_differences(found, keys) if is_compared else [{}] * len(keys)
    listed = [
        each for each in _sort_groups(found.groups[number], grouping) if rows[each[1]] or not number
    ]
    groups, codes = [group for group, _ in listed], [code for _, code in listed]
    # There may be a million results, so no Python runs for each.
    by_measure = [
        zip(
            repeat(spec.models[model]), repeat(grouping), groups, map(rows.__getitem__, codes),
            repeat(each.name), map(values[k].get, groups, repeat(math.nan)),
            map(intervals[k].get, codes), map(differences[k].get, codes),
            repeat(None), repeat(False),
        )
        for k, each in enumerate(measures)
    ]  # fmt: skip
    return map(
        partial(tuple.__new__, ResultRow), chain.from_iterable(zip(*by_measure, strict=True))
    )


def _sort_groups(groups: Mapping[Group, int], grouping: Grouping) -> list[tuple[Group, int]]:
    orders = grouping.orders or [()] * len(grouping.columns)
    ranks = [{category: (-1, rank) for rank, category in enumerate(order)} for order in orders]

    def rank(item: tuple[Group, int]) -> list[tuple[Any, ...]]:
        return [own.get(value) or rank_of(value) for own, value in zip(ranks, item[0], strict=True)]

    if not any(orders):
        with suppress(TypeError):  # Values of one kind sort by themselves, far quicker.
            return sorted(groups.items())
    return sorted(groups.items(), key=rank)


def _compute_group_values(found: Accumulator, key: StateKey, metric: Metric) -> dict[Group, Any]:
    each, state = found.measure(key), found.state(key)
    with annotate_errors(each):
        if not key.grouping or state is None:
            return {(): metric.finish([state])}
        names = as_keys(found.groups[key.grouping])  # So that a warning can name a group.
        return metric.finish_groups([state._replace(groups=names[state.groups])])


def _get_samples(found: Accumulator, key: StateKey) -> dict[int, Sample]:
    from tallymark.evaluation.samples import create_samples  # It brings in SciPy.

    return create_samples(found, key)


def _compute_intervals(found: Accumulator, key: StateKey) -> dict[int, Interval]:
    from tallymark.uncertainty.intervals import compute_interval

    return {code: compute_interval(sample) for code, sample in _get_samples(found, key).items()}


def _compute_differences(found: Accumulator, keys: list[StateKey]) -> list[dict[int, Difference]]:
    """P-values are adjusted over a metric's groups, or for all the rows over the metrics."""
    from tallymark.uncertainty.comparisons import compute_difference
    from tallymark.uncertainty.outcomes import decide_outcomes

    level = (found.spec.uncertainty or IntervalOptions()).level

    def tests_of(key: StateKey) -> dict[int, tuple[Metric, Difference, SampleSize]]:
        first, second = (_get_samples(found, key._replace(model=model)) for model in (0, key.model))
        tests = {}
        for code in first.keys() & second.keys():
            products = found.select_products(key, code, [0, key.model])
            difference = compute_difference(first[code], second[code], products)
            tests[code] = first[code].metric, difference, _get_size(found, key.grouping, code)
        return tests

    tests = list(map(tests_of, keys))
    if keys[0].grouping:
        return [dict(zip(t, decide_outcomes(list(t.values()), level), strict=True)) for t in tests]
    if not all(tests):
        raise InputError(_NO_ROWS)
    return [{0: each} for each in decide_outcomes([own[0] for own in tests], level)]


def _get_size(found: Accumulator, grouping: int, group: int) -> SampleSize:
    """Clusters are counted over all the rows only."""
    from tallymark.uncertainty.outcomes import SampleSize

    if found.cluster_sketch is None:
        return SampleSize(int(found.rows[grouping][group]))
    return SampleSize(0 if grouping else count_distinct(found.cluster_sketch), counts_clusters=True)


def _create_ranking(found: Accumulator, measure: int) -> Ranking:
    from tallymark.uncertainty.model_runs import ModelRuns
    from tallymark.uncertainty.ranking import Ranking

    spec = found.spec

    def run(model: int) -> list[Sample]:
        samples = list(_get_samples(found, StateKey(model, int(spec.has_folds), measure)).values())
        if not samples:
            raise InputError(_NO_ROWS)
        if spec.has_folds and len(samples) < 2:
            raise InputError("All the rows are in one fold, and a spread needs two or more.")
        return samples

    recipes = [ModelRuns(name, list(map(run, runs))) for name, runs in (spec.recipes or {}).items()]
    return Ranking(recipes, found.products.get(StateKey(0, 0, measure)), _get_size(found, 0, 0))
