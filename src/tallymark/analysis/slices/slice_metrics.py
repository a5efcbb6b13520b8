"""A metric inside and outside each slice."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import capture_warnings
from tallymark.evaluation.accumulator import Accumulator, StateKey
from tallymark.evaluation.batch_accumulator import accumulate
from tallymark.evaluation.samples import create_samples
from tallymark.evaluation.slice_results import Condition, Slice
from tallymark.evaluation.spec import OVERALL, EvaluationSpec, Grouping, Predictions
from tallymark.inputs.columns import DictionaryArray
from tallymark.uncertainty.comparisons import compute_difference
from tallymark.uncertainty.intervals import UNDEFINED, compute_interval
from tallymark.uncertainty.results import Interval

REST, INSIDE = range(2)


def accumulate_slices(
    spec: EvaluationSpec, rows: Predictions, marks: Sequence[Array]
) -> Accumulator:
    """A grouping for each set of marks: 0 for the rest, 1 inside, and 2 for rows to pass over."""
    spec = replace(spec, groupings=(OVERALL, *[Grouping(("slice",))] * len(marks)))
    names = [(REST,), (INSIDE,), (2,)]
    return accumulate(
        spec, rows._replace(groups=[DictionaryArray(own.astype(np.int32), names) for own in marks])
    )


def estimate_slice_value(found: Accumulator, number: int, side: int) -> tuple[Interval, float]:
    """The metric on one side, or else B's less A's with its p-value."""
    code = found.groups[number][side,]
    with capture_warnings():
        own = [
            create_samples(found, StateKey(m, number, 0)).get(code)
            for m in range(len(found.spec.models))
        ]
        samples = [each for each in own if each]
        if len(samples) < len(own):
            return UNDEFINED, 1.0
        if len(samples) == 1:
            return compute_interval(samples[0]), math.nan
        products = found.select_products(StateKey(0, number, 0), code, [0, 1])
        change = compute_difference(samples[0], samples[1], products)
    return Interval(*change[2:5], change.method), change.p_value


@np.errstate(all="ignore")
def create_slice(
    found: Accumulator, number: int, parts: tuple[Condition, ...], p_value: float
) -> Slice:
    codes = [found.groups[number][side,] for side in (INSIDE, REST)]
    last = create_samples(found, StateKey(len(found.spec.models) - 1, number, 0))
    with capture_warnings():
        errors = [
            x.metric.total_error(x.view, x.weight) if (x := last.get(k)) else 0.0 for k in codes
        ]
    own, rest = (estimate_slice_value(found, number, side)[0][:3] for side in (INSIDE, REST))
    share = float(np.divide(errors[0], sum(errors)))
    result = Slice(parts, int(found.rows[number][codes[0]]), *own, *rest, share, p_value)
    inside = last.get(codes[0])
    if inside and (basis := inside.metric.get_basis()):
        support = inside.metric.count_basis(inside.view)
        support_of = None if support is None else basis.rows
        return replace(result, support=support, support_of=support_of, error_kind=basis.errors)
    return result
