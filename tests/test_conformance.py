"""What must hold for every metric."""

import copy
import inspect
import io
import pickle
from functools import reduce
from operator import add

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tallymark as tm
from tallymark.metrics.catalog import METRICS
from tests.cases import CASES
from tests.support import assert_same, off_host, on_numpy

ROWS = 200
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def sample(case, seed=0):
    rng = np.random.default_rng(seed)
    return *case.data(rng, ROWS), rng.random(ROWS) + 0.1


def fed(case, *batch, **options):
    metric = case.metric(**options)
    metric.update_state(*batch)
    return metric


def with_nan(pred, row):
    spoiled = pred.astype(float)
    spoiled.reshape(len(pred), -1)[row, -1] = np.nan
    return spoiled


def test_every_metric_has_a_case():
    assert {case.name for case in CASES} == set(METRICS) - {"pass_at_k"}  # It takes one array.


@pytest.mark.parametrize("name", METRICS)
def test_function_and_class_share_their_options(name):
    function = inspect.signature(getattr(tm, name)).parameters
    constructor = inspect.signature(getattr(tm, METRICS[name].__name__)).parameters
    data = {*METRICS[name].arguments, "sample_weight", *["units"] * METRICS[name].takes_units}
    assert set(function) - set(constructor) == data
    for option in set(constructor) - {"name"}:
        assert repr(function[option].default) == repr(constructor[option].default)


@every_case
def test_agrees_with_the_oracle(case):
    truth, pred, weight = sample(case)
    function = getattr(tm, case.name)
    assert_same(function(truth, pred, **case.options), case.oracle(truth, pred))
    assert_same(
        function(truth, pred, sample_weight=weight, **case.options),
        case.oracle(truth, pred, sample_weight=weight),
    )


@every_case
@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, ROWS), max_size=6), order=st.randoms())
def test_any_split_and_any_merge_order_agree(case, cuts, order):
    arrays = sample(case)
    batches = list(zip(*(np.split(array, sorted(cuts)) for array in arrays), strict=True))
    order.shuffle(batches)
    streamed = case.metric()
    for batch in batches:
        streamed.update_state(*batch)
    expected = fed(case, *arrays).result()
    assert_same(streamed.result(), expected)
    assert_same(reduce(add, [fed(case, *batch) for batch in batches]).result(), expected)


@every_case
def test_rows_one_at_a_time(case):
    truth, pred, _ = sample(case)
    metric = case.metric()
    for row in range(ROWS):
        metric.update_state(truth[row : row + 1], pred[row : row + 1])
    assert_same(metric.result(), case.oracle(truth, pred))


@every_case
def test_whole_weights_equal_repeated_rows(case, rng):
    truth, pred, _ = sample(case)
    times = rng.integers(0, 4, ROWS)
    repeated = fed(case, truth.repeat(times, axis=0), pred.repeat(times, axis=0))
    assert_same(fed(case, truth, pred, times).result(), repeated.result())


def _arrow(array):
    rows = array.tolist()
    return pa.chunked_array([pa.array(rows[:70]), pa.array(rows[70:])])


CONTAINERS = {
    "list": np.ndarray.tolist,
    "strided": lambda array: array.repeat(2, axis=0)[::2],
    "Fortran": np.asfortranarray,
    "masked": np.ma.masked_invalid,
    "torch": lambda array: torch.tensor(array, requires_grad=array.dtype.kind == "f"),
    "pandas": lambda array: pd.Series(array) if array.ndim == 1 else pd.DataFrame(array),
    "Polars": lambda array: pl.Series(array) if array.ndim == 1 else pl.DataFrame(array),
    "Arrow": _arrow,
    "PyTorch device": off_host,
    "Array API": array_api_strict.asarray,
}


@every_case
def test_every_container_agrees(case):
    arrays = sample(case)
    for batch in (arrays, arrays[:2]):
        expected = fed(case, *batch).result()
        for name, convert in CONTAINERS.items():
            if name == "Array API" and case.name == "binned_roc_auc":
                continue  # It needs a float's bits, which the standard cannot show.
            options = case.device_options() if name in ("PyTorch device", "Array API") else {}
            assert_same(fed(case, *map(convert, batch), **options).result(), expected)
        with on_numpy():
            assert_same(fed(case, *batch).result(), expected)
    on_jax = [jnp.asarray(array) for array in arrays]
    widened = [
        np.asarray(array, original.dtype) for array, original in zip(on_jax, arrays, strict=True)
    ]
    rtol = 1e-6 if case.options.get("from_logits") else 1e-11  # float32 passes through exp.
    assert_same(fed(case, *on_jax).result(), fed(case, *widened).result(), rtol)


@every_case
def test_blocks_and_threads_do_not_change_a_bit(case, small_blocks):
    arrays, results = sample(case), []
    for count in (1, 2, 5):
        tm.set_num_threads(count)
        results.append(fed(case, *arrays).result())
        assert_same(results[-1], results[0], rtol=0)
    assert_same(results[0], case.oracle(*arrays[:2], sample_weight=arrays[2]))


@every_case
def test_state_survives_a_round_trip(case):
    first, second = sample(case), sample(case, seed=1)
    metric, file, loaded = fed(case, *first), io.BytesIO(), case.metric()
    np.savez(file, **metric.state_dict())
    file.seek(0)
    loaded.load_state_dict(np.load(file, allow_pickle=False))
    twins = [loaded, pickle.loads(pickle.dumps(metric)), copy.deepcopy(metric)]
    metric.update_state(*second)
    for twin in twins:
        twin.update_state(*second)
        assert_same(twin.result(), metric.result())
        assert twin.name == metric.name


@every_case
def test_a_failed_update_changes_nothing(case, small_blocks):
    truth, pred, weight = sample(case)
    metric = fed(case, truth, pred)
    before = metric.state_dict()
    failures = {
        "row 150": (truth, with_nan(pred, 150)),
        "sample_weight is -1.0 at row 199": (truth, pred, np.append(weight[:-1], -1)),
        "sample_weight is nan at row 0": (truth, pred, np.append(np.nan, weight[1:])),
        "shape": (truth[:-1], pred),
    }
    for message, batch in failures.items():
        with pytest.raises(tm.InputError, match=message):
            metric.update_state(*batch)
    assert_same(metric.state_dict(), before, rtol=0)


@every_case
def test_nan_policies(case):
    truth, pred, _ = sample(case)
    expected = case.oracle(np.delete(truth, 7, axis=0), np.delete(pred, 7, axis=0))
    for convert, options in ((np.asarray, {}), (off_host, case.device_options())):
        batch = convert(truth), convert(with_nan(pred, 7))
        assert_same(fed(case, *batch, nan_policy="omit", **options).result(), expected)
        spoiled = fed(case, *batch, nan_policy="propagate", **options).result()
        assert np.isnan(_first_number(spoiled))
    with pytest.raises(tm.InputError, match="1 of the rows scored had a missing value"):
        fed(case, *batch, **options).result()


def _first_number(result):
    while isinstance(result, dict | tuple):
        result = next(iter(result.values() if isinstance(result, dict) else result))
    return np.ravel(result)[0]


@every_case
def test_rows_of_weight_zero_cannot_affect_anything(case):
    truth, pred, weight = sample(case)
    expected = fed(case, truth[2:], pred[2:], weight[2:]).result()
    truth[0], weight[:2] = -77, 0
    for convert, options in ((np.asarray, {}), (off_host, case.device_options())):
        batch = map(convert, (truth, with_nan(pred, 1), weight))
        assert_same(fed(case, *batch, **options).result(), expected)


@pytest.mark.parametrize(
    "case", [c for c in CASES if "ignore_index" in METRICS[c.name].declared], ids=str
)
def test_ignored_rows_cannot_affect_anything(case):
    truth, pred, _ = sample(case)
    if case.data.__name__ == "one_hot_rows":
        kept, ignored = truth[:, 1] == 0, 1
    else:
        kept, ignored = np.arange(ROWS) % 5 > 0, -100
        truth[~kept] = ignored
    expected = fed(case, truth[kept], pred[kept]).result()
    pred = with_nan(pred, np.flatnonzero(~kept)[0])
    for convert, options in ((np.asarray, {}), (off_host, case.device_options())):
        metric = fed(case, convert(truth), convert(pred), ignore_index=ignored, **options)
        assert_same(metric.result(), expected)


@every_case
def test_no_rows(case):
    truth, pred, _ = sample(case)
    metric = fed(case, [], [])
    assert np.isnan(_first_number(metric.result()))
    assert metric.count == 0
    metric.update_state(truth, pred)
    metric.update_state(truth[:0], pred[:0])
    assert_same(metric.result(), case.oracle(truth, pred))
    metric.reset_state()
    assert np.isnan(_first_number(metric.result()))
    with pytest.raises(tm.InputError, match="no rows"):
        getattr(tm, case.name)([], [], **case.options)
    with pytest.warns(tm.UndefinedMetricWarning, match="weight 0") as caught:
        assert np.isnan(_first_number(fed(case, truth, pred, 0).result()))
    assert len(caught) == 1


@every_case
def test_inputs_are_neither_changed_nor_kept(case):
    arrays = sample(case)
    metric = fed(case, *arrays)
    assert_same(arrays, sample(case), rtol=0)
    expected = metric.result()
    for array in arrays:
        array[...] = 1
    assert_same(metric.result(), expected, rtol=0)


@every_case
def test_a_device_is_never_read_during_an_update(case):
    """Tensors on the meta device have no values, so any look at them raises."""
    metric = case.metric(**case.device_options())
    for _ in range(2):
        metric.update_state(*(torch.tensor(array, device="meta") for array in sample(case)))
    assert repr(metric).endswith(("400 rows>", "1,200 rows>"))  # Pooled outputs count singly.
