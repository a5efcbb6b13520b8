"""An accumulator's states, as the samples that intervals and tests take."""

import numpy as np

from tallymark.evaluation.accumulator import Accumulator, StateKey
from tallymark.statistics.state import State
from tallymark.uncertainty import buckets
from tallymark.uncertainty.results import IntervalOptions
from tallymark.uncertainty.time_blocks import TimeSeries
from tallymark.uncertainty.variance import Sample


def _split_state_by_group(found: Accumulator, key: StateKey) -> dict[int, State]:
    """The state of each group in which some row counted."""
    statistic, state = found.statistic(key), found.state(key)
    if state is None:
        return {}
    if key.is_by_unit:
        return dict(buckets.iter_group_states(statistic, state)) if len(state.groups) else {}
    if key.grouping:
        return dict(zip(state.groups.tolist(), statistic.split(state), strict=True))
    return {0: state} if statistic.weight(state) > 0 or state.faults is not None else {}


def create_samples(found: Accumulator, key: StateKey) -> dict[int, Sample]:
    """For each group in which some row counted."""
    metric, settings = found.measure(key).metric, found.spec.uncertainty or IntervalOptions()
    unit_key = key._replace(is_by_unit=True)
    by_unit = _split_state_by_group(found, unit_key)
    probability = buckets.compute_collision_probability(
        found.identity_counts.get(key.grouping),
        found.unit_count(unit_key) if by_unit else buckets.UNITS,
    )
    samples = {
        code: Sample(metric, state, settings, by_unit.get(code), found.are_independent, probability)
        for code, state in (_split_state_by_group(found, key) if metric.is_scalar else {}).items()
    }
    for index, axis in enumerate(found.spec.time_axes):
        by_time = _split_state_by_group(found, unit_key._replace(time_axis=index))
        of_units = found.time_series.get(key._replace(time_axis=index), {})
        for code, sample in samples.items():
            if code in by_time:
                series = TimeSeries(axis, *sample.compute_bin_deviations(by_time[code]))
            else:
                series = of_units.get(code) or TimeSeries(axis, *np.zeros((2, buckets.UNITS)))
            sample.time_series = [*sample.time_series, series]
    return samples
