"""Metrics that sort score all their groups at once. Each group must get what it would alone."""

import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallymark as tm
from tests.cases import CASES
from tests.support import assert_same, on_numpy

every_case = pytest.mark.parametrize(
    "case", [c for c in CASES if not c.metric().statistics[0].has_fixed_size], ids=str
)
pytestmark = pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")


def assert_as_alone(metric, truth, pred, weight, groups):
    found = tm.Grouped(metric)(truth, pred, weight, groups=groups)
    assert list(found) == sorted(set(groups if weight is None else groups[weight > 0]))
    for group, value in found.items():
        own = [None if a is None else a[groups == group] for a in (truth, pred, weight)]
        expected = metric.score(*own)
        assert type(value) is type(expected)
        assert_same(value, expected, rtol=1e-9)


@every_case
@settings(max_examples=10)
@given(
    st.integers(0, 2**32), st.sampled_from([1, 3, 90]), st.sampled_from([1, 7, 400]), st.booleans()
)
def test_each_group_gets_what_it_would_alone(case, seed, count, rows, has_ties):
    rng = np.random.default_rng(seed)
    truth, pred = (array[:rows] for array in case.data(rng, 400))
    groups = rng.zipf(1.3, rows) % count
    pred = pred.round(1) if has_ties else pred
    lopsided = rng.integers(0, 4, rows) * 2.0 ** (60 * (groups % 3 - 1))
    for weight in None, lopsided:
        assert_as_alone(case.metric(), truth, pred, weight, groups)
    with on_numpy():
        assert_as_alone(case.metric(), truth, pred, None, groups)


@every_case
def test_large_groups_agree_with_the_oracle(case, rng):
    truth, pred = case.data(rng, 3000)
    weight, groups = rng.random(3000), np.sort(rng.integers(0, 5, 3000))
    for group, value in tm.Grouped(case.metric())(truth, pred, weight, groups=groups).items():
        own = groups == group
        assert_same(value, case.oracle(truth[own], pred[own], sample_weight=weight[own]), 1e-9)


@every_case
def test_a_missing_value_spoils_its_own_group_alone(case, rng):
    truth, pred = case.data(rng, 201)
    groups = np.arange(201) // 100
    pred[[0, 200]] = np.nan
    found = tm.Grouped(case.metric(nan_policy="propagate"))(truth, pred, groups=groups)
    assert_same(found[1], case.oracle(truth[100:200], pred[100:200]))
    for value in found[0], found[2]:
        assert np.isnan(np.hstack(value) if isinstance(value, tuple) else value).all()


@every_case
def test_no_call_is_made_for_each_group(case, rng):
    truth, pred = case.data(rng, 12_000)
    metric, calls = tm.Grouped(case.metric()), []
    metric(truth, pred, groups=np.arange(12_000) % 3000)
    sys.setprofile(lambda frame, event, _: calls.append(event == "call"))
    try:
        assert len(metric.result()) == 3000
    finally:
        sys.setprofile(None)
    assert sum(calls) < 2000


def test_one_warning_counts_the_undefined_groups():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tm.Grouped(tm.RocCurve())([0, 1, 1, 0], [0.1, 0.2, 0.3, 0.4], groups=list("aabc"))
    assert ["in 2 of 3 groups (first 'b')" in str(each.message) for each in caught] == [True]


def test_a_matrix_for_each_row_of_each_group():
    truth, pred = np.array([[1, 0], [1, 1], [0, 0]]), np.array([[1, 0], [0, 1], [0, 1]])
    metric = tm.MultilabelConfusionMatrix(samplewise=True)
    assert_as_alone(metric, truth, pred, None, np.array([1, 0, 1]))


def test_results_take_the_dtype_but_thresholds_stay_exact():
    batch, groups = ([0, 1], [0.1, 0.1 + 1e-12]), [5, 5]
    point = tm.Grouped(tm.BestThreshold(dtype="float32"))(*batch, groups=groups)[5]
    assert (type(point.recall), 0.1 < point.threshold < batch[1][1]) == (np.float32, True)
    assert tm.Grouped(tm.RocCurve(dtype="float32"))(*batch, groups=groups)[5].tpr.dtype == "f4"
