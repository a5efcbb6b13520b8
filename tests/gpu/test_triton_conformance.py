"""The conformance cases, through the generated kernels."""

import numpy as np
import pytest

import tallymark as tm
from tallymark.metrics.catalog import METRICS
from tallymark.runtime.unit_means import QueryMeans
from tests.cases import CASES
from tests.gpu.support import compute_on_cpu, is_fused, to_triton, update_fused
from tests.support import assert_same

ROW_COUNT = 200


def sorts_each_row(case):
    return case.name == "crps" or isinstance(case.metric().statistics[0], QueryMeans)


def get_kind(case):
    (statistic,) = case.metric().statistics
    return type(statistic), case.data, statistic.reading.threshold


FUSED_CASES = [case for case in CASES if not sorts_each_row(case)]
ONE_OF_EACH_KIND = list({get_kind(case): case for case in FUSED_CASES}.values())


@pytest.mark.parametrize("case", FUSED_CASES, ids=str)
def test_triton_agrees_with_the_oracle(case, rng):
    y_true, y_pred = case.data(rng, ROW_COUNT)
    metric = case.metric()
    for rows in slice(120), slice(120, None):
        update_fused(metric, to_triton(y_true[rows]), to_triton(y_pred[rows]))
    assert_same(metric.result(), case.oracle(y_true, y_pred))

    weights = rng.random(ROW_COUNT) + 0.1
    metric = update_fused(case.metric(), *map(to_triton, (y_true, y_pred, weights)))
    assert_same(metric.result(), case.oracle(y_true, y_pred, sample_weight=weights))


@pytest.mark.parametrize("case", [case for case in CASES if sorts_each_row(case)], ids=str)
def test_triton_leaves_row_sorts_to_the_array_api(case, rng):
    arrays = case.data(rng, ROW_COUNT)
    metric, tensors = case.metric(), list(map(to_triton, arrays))
    assert not is_fused(metric, *tensors)
    assert_same(metric.score(*tensors), case.oracle(*arrays))


@pytest.mark.parametrize("case", ONE_OF_EACH_KIND, ids=str)
@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
def test_triton_skips_rows_in_groups(case, is_weighted, rng, small_tiles):
    y_true, y_pred = case.data(rng, ROW_COUNT)
    y_pred, options = y_pred.astype(float), case.device_options() | {"nan_policy": "omit"}
    y_pred.reshape(ROW_COUNT, -1)[[7, 150], -1] = np.nan
    if "ignore_index" in METRICS[case.name].declared and case.data.__name__ != "one_hot_rows":
        y_true[::5], options["ignore_index"] = -100, -100
    weights = to_triton(rng.integers(0, 3, ROW_COUNT) * 0.7) if is_weighted else None
    batch = to_triton(y_true), to_triton(y_pred), weights, to_triton(np.arange(ROW_COUNT) % 3)
    metric = update_fused(tm.Grouped(case.metric(**options), n_groups=4), *batch)
    assert_same(metric.result(), compute_on_cpu(metric, batch))


@pytest.mark.parametrize("case", ONE_OF_EACH_KIND, ids=str)
def test_triton_reports_invalid_rows(case, rng):
    y_true, y_pred = case.data(rng, ROW_COUNT)
    weights, missing = rng.random(ROW_COUNT), y_pred.astype(float)
    missing.reshape(ROW_COUNT, -1)[[3, 90], 0] = np.nan
    metric = update_fused(case.metric(), *map(to_triton, (y_true, missing, weights)))
    with pytest.raises(tm.InputError, match="2 of the rows scored had a missing value"):
        metric.result()

    metric.reset_state()
    weights[[0, 1, -1]] = -1, np.nan, np.inf
    update_fused(metric, *map(to_triton, (y_true, y_pred.astype(float), weights)))
    with pytest.raises(tm.InputError, match="3 of the rows scored had a bad weight"):
        metric.result()
