from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tallymark as tm
from tests.cases import exact_mean, squared_error
from tests.support import both_engines


@both_engines
@pytest.mark.parametrize(
    ("truth", "pred", "expected"),
    [
        ([3, 4, 5], [2, 4, 6], 2 / 3),
        ([5], [8], 9),
        ([1, 2, 4], [[1], [2], [4]], 0),
        (np.uint8([10, 200]), np.uint8([30, 100]), 5200),
        (np.float16([0, 0]), np.float16([300, 100]), 50000),
        (np.float32([0]), np.float32([2.0**100]), 2.0**200),
        ([1_700_000_000_000_000_001], [1_700_000_000_000_000_004], 9),
        ([2**63 - 1], [-(2**63)], 2.0**128),
        ([0.0, 1.0], [np.inf, 1.0], np.inf),
    ],
)
def test_by_hand(on, truth, pred, expected):
    assert tm.mean_squared_error(on(truth), on(pred)) == expected


def test_rows_are_averaged_and_not_batches():
    metric = tm.MeanSquaredError()
    metric.update_state([0, 0, 0], [1, 1, 1])
    metric.update_state([], [])
    assert metric([0], [5]) == 7
    assert (metric.total, metric.count) == (28, 4)


def test_weights():
    assert tm.mean_squared_error([0, 0, 0], [1, 2, 9], sample_weight=[1, 3, 0]) == 3.25
    truth, pred = np.zeros((2, 2)), [[1, 2], [3, 4]]
    assert tm.mean_squared_error(truth, pred, sample_weight=2.5) == 7.5
    assert tm.mean_squared_error(truth, pred, sample_weight=[1, 0]) == 2.5
    assert tm.mean_squared_error(truth, pred, sample_weight=[[1], [0]]) == 2.5
    assert tm.mean_squared_error(truth, pred, sample_weight=[[1, 1], [1, 0]]) == 14 / 3


def test_outputs():
    assert tm.mean_squared_error([1, 2], [1, 4], multioutput="raw_values").tolist() == [2]
    with pytest.raises(tm.InputError, match="3 weights for 2 outputs"):
        tm.mean_squared_error([[1, 2]], [[1, 2]], multioutput=[1, 1, 1])
    metric = tm.MeanSquaredError(multioutput="raw_values")
    metric.update_state([[1, 2]], [[1, 4]])
    with pytest.raises(tm.InputError, match="had 2 columns, and these have 3"):
        metric.update_state([[1, 2, 3]], [[1, 2, 3]])
    assert metric.result().tolist() == [0, 4]


def test_infinity_less_infinity_is_undefined():
    with pytest.warns(tm.UndefinedMetricWarning, match="infinite"):
        assert np.isnan(tm.mean_squared_error([np.inf], [np.inf]))


@given(st.lists(st.tuples(*[st.floats(-1e100, 1e100)] * 2), min_size=1, max_size=300))
def test_agrees_with_fractions(pairs):
    truth, pred = np.array(pairs).T.copy()
    expected = exact_mean(squared_error)(truth, pred)
    assert tm.mean_squared_error(truth, pred) == pytest.approx(expected, rel=1e-13, abs=1e-300)


@pytest.mark.parametrize("multioutput", ["uniform_average", "raw_values"])
def test_millions_of_equal_terms_do_not_drift(multioutput):
    pred = np.full((2_000_000, 2), 0.1)
    value = tm.mean_squared_error(np.zeros_like(pred), pred, multioutput=multioutput)
    np.testing.assert_allclose(value, float(Fraction(0.1) ** 2), rtol=1e-13)


@pytest.mark.parametrize("groups", [3, 5000])
def test_groups_do_not_drift(groups):
    members = np.concatenate([np.zeros(900_000, int), np.arange(groups)])
    pred = np.full(len(members), 0.1)
    found = tm.Grouped(tm.MeanSquaredError())(0 * pred, pred, groups=members)
    np.testing.assert_allclose(list(found.values()), float(Fraction(0.1) ** 2), rtol=1e-13)


def test_many_small_updates_do_not_drift():
    metric, truth, pred = tm.MeanSquaredError(), np.zeros(1), np.full(1, 0.1)
    metric.update_state(truth, pred * 1e9)
    for _ in range(100_000):
        metric.update_state(truth, pred)
    assert metric.total == float(Fraction(0.1 * 1e9) ** 2 + 100_000 * Fraction(0.1 * 0.1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_finite_half_precision_value_is_read_exactly(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    row = every[every.isfinite()][None]
    squares = tm.mean_squared_error(torch.zeros_like(row), row, multioutput="raw_values")
    np.testing.assert_array_equal(squares, row[0].double().square().numpy())
