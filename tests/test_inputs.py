"""Containers, shapes and missing values, through accuracy and mean squared error."""

import gc
import tracemalloc
import weakref
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import tallymark as tm
from tests.support import off_host, on_numpy

TEXT_COLUMNS = {
    "list": list,
    "object": lambda values: np.array(values, object),
    "StringDType": lambda values: np.array(values, np.dtypes.StringDType(na_object=None)),
    "pandas": pd.Series,
    "pandas object": lambda values: pd.Series(values, dtype=object),
    "pandas python strings": lambda values: pd.Series(values, dtype="string[python]"),
    "pandas category": lambda values: pd.Series(values, dtype="category"),
    "Polars": pl.Series,
    "Polars Categorical": lambda values: pl.Series(values, dtype=pl.Categorical),
    "Polars Enum": lambda values: pl.Series(values, dtype=pl.Enum(["z", "y", "unused", "x"])),
    "Arrow": pa.array,
    "Arrow dictionary": lambda values: pa.chunked_array(
        [pa.array(part, pa.string()).dictionary_encode() for part in (values[:2], values[2:])]
    ),
}
NULLABLE_COLUMNS = {
    "list": list,
    "masked": lambda values: np.ma.array(
        [v or 0 for v in values], mask=[v is None for v in values]
    ),
    "pandas": lambda values: pd.Series(values, dtype="Int64"),
    "pandas Arrow": lambda values: pd.Series(values, dtype="int64[pyarrow]"),
    "pandas category": lambda values: pd.Series(pd.array(values, "Int64"), dtype="category"),
    "Polars": pl.Series,
    "Arrow": pa.array,
}


@pytest.mark.parametrize("column", TEXT_COLUMNS.values(), ids=TEXT_COLUMNS)
def test_text_columns(column, small_blocks):
    truth, pred = ["x", "y", "z", "x"] * 30, ["z", "y", "z", "y"] * 30
    assert tm.accuracy(column(truth), column(pred)) == 0.5
    assert tm.accuracy(column(truth), np.array(pred), ignore_index="x") == 1
    gapped = column(truth[:101] + [None] * 19)
    with pytest.raises(tm.InputError, match=r"y_true has a missing value .* row 101\."):
        tm.accuracy(gapped, column(pred))
    assert tm.accuracy(gapped, column(pred), nan_policy="omit") == 50 / 101
    assert tm.accuracy(column(pred), column(truth[:4] + [None] * 116), nan_policy="omit") == 0.5


@given(st.lists(st.text("aé\0 ", max_size=3), min_size=1), st.sampled_from(["", "x" * 300]))
def test_numpy_text_is_told_apart_by_all_of_its_bytes(names, prefix):
    truth = np.array([prefix + name for name in names] * 130)
    for kind in (truth, np.char.encode(truth), truth.astype(truth.dtype.newbyteorder())):
        pred = np.roll(kind, 1)
        expected = np.mean([a == b for a, b in zip(kind.tolist(), pred.tolist(), strict=True)])
        assert tm.accuracy(kind[::-1], pred[::-1]) == expected
        with on_numpy():
            assert tm.accuracy(kind, pred) == expected


def test_many_distinct_numpy_strings(rng):
    truth, pred = rng.integers(0, 40_000, (2, 50_000))
    found = tm.recall_score(truth.astype(str), pred.astype(str), average="micro")
    assert found == np.mean(truth == pred)


@pytest.mark.parametrize("column", NULLABLE_COLUMNS.values(), ids=NULLABLE_COLUMNS)
def test_integers_with_nulls_stay_exact(column):
    truth, pred = column([2**60 + 1, None, 5]), np.array([2**60, 0, 5])
    assert tm.accuracy(truth, pred, nan_policy="omit") == 0.5
    assert tm.mean_squared_error(truth, pred, nan_policy="omit") == 0.5
    assert np.isnan(tm.accuracy(truth, pred, nan_policy="propagate"))
    for options in ({}, {"ignore_index": 0}):
        with pytest.raises(tm.InputError, match="row 1"):
            tm.accuracy(truth, pred, **options)
    with pytest.raises(tm.InputError, match="sample_weight is missing at row 1"):
        tm.accuracy(pred, pred, sample_weight=truth, nan_policy="omit")


@pytest.mark.parametrize("column", [pa.array, pl.Series, lambda v: pd.Series(v, dtype="boolean")])
def test_booleans(column):
    assert tm.accuracy(column([True, False, None]), [1, 1, 0], nan_policy="omit") == 0.5


@pytest.mark.parametrize(
    "column",
    [
        pa.array,
        pl.Series,
        pd.Series,
        lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float64, 2)),
        lambda rows: pa.array(rows, pa.list_(pa.float64(), 2)),
    ],
)
def test_score_rows_in_a_column_of_lists(column):
    scores = column([[0.9, 0.1], None, [0.8, 0.2], [0.1, None]])
    assert tm.accuracy([0, 0, 1, 0], scores, nan_policy="omit") == 0.5
    with pytest.raises(tm.InputError, match="row 1"):
        tm.accuracy([0, 0, 1, 0], scores)


def test_lists_of_uneven_length_are_an_error():
    for column in (list, pa.array, pl.Series):
        with pytest.raises(tm.InputError, match=r"one length|row 1 has 1 values"):
            tm.accuracy([0, 0], column([[0.9, 0.1], [0.5]]))


@pytest.mark.parametrize(
    "values",
    [
        [1, 2.5],
        [1.5, 2],
        [1, True],
        [1, 2**63],
        [0.5, np.float32(0.1)],
        [[1, 2], (3, 4.5)],
        [[[1]]],
    ],
)
def test_a_list_is_not_read_as_the_type_of_its_first_item(values):
    expected = np.mean(np.array(values, float) ** 2)
    assert tm.mean_squared_error(values, np.zeros(np.shape(values))) == expected


def test_a_nan_does_not_hide_a_large_integer_in_a_list():
    assert tm.accuracy([0.5, np.nan, 2**53 + 1], [0.5, 0, 2**53], nan_policy="omit") == 0.5


def test_other_containers(tmp_path):
    np.save(tmp_path / "labels.npy", np.array([0, 1, 2, 3], ">i4"))
    mapped = np.load(tmp_path / "labels.npy", mmap_mode="r")
    for truth in (mapped, range(4), iter([0, 1, 2, 3]), list(torch.arange(4)), pd.Index(range(4))):
        assert tm.accuracy(truth, (0, 1, 2, 0)) == 0.75
    assert tm.accuracy([b"a", b"b"], np.array(["a", "c"])) == 0.5
    assert tm.accuracy([0, 1], scipy.sparse.csr_array([[1, 0], [1, 0]])) == 0.5
    assert tm.accuracy([0, 1], [torch.tensor([1.0, 0], requires_grad=True)] * 2) == 0.5
    assert tm.mean_squared_error([Decimal("1.5")], np.longdouble([2])) == 0.25
    assert tm.mean_squared_error(torch.ones(2).to(torch.float8_e4m3fn), torch.zeros(2)) == 1
    assert tm.mean_squared_error(3, 5) == 4


@pytest.mark.parametrize(
    ("truth", "pred", "message"),
    [
        (["1", "0"], [1, 0], r"y_true holds text \(str.* y_pred holds numbers \(int64\)"),
        ([1, 0], pd.Series(["1", "0"]), "y_pred holds text"),
        ([1, "a"], ["1", "a"], r"mixes text \('a'\) and numbers \(1\)"),
        (["x", "y", np.nan], ["x", "y", np.nan], "row 2"),
        ([1j], [1j], "complex128"),
        ([1.0, 2.0], [1.0, np.complex128(2 + 5j)], "complex128"),
        ({1, 2}, [1, 2], "Cannot score a set"),
        ([object()], [1], "must hold numbers, booleans or text"),
        ([0, 1], [["a", "b"], ["c", "d"]], "y_pred holds text"),
        ([0, 1, 2], [0, 1], r"y_pred has shape \(2,\) and y_true \(3,\)"),
        ([0, 1, 2], [0], "must be equal"),
        (np.zeros((8, 6, 6)), np.zeros((8, 21, 6, 6)), "pass class_axis=1"),
        (np.zeros((4, 3)), np.zeros(4), "the truth comes first"),
    ],
)
def test_bad_input_names_its_cause(truth, pred, message):
    with pytest.raises(tm.InputError, match=message):
        tm.accuracy(truth, pred)


def test_nothing_broadcasts_but_weights():
    with pytest.raises(tm.InputError, match=r"\(3, 2\) and y_true \(3,\)"):
        tm.mean_squared_error(np.zeros(3), np.zeros((3, 2)))
    with pytest.raises(tm.InputError, match=r"sample_weight has shape \(2,\)"):
        tm.mean_squared_error(np.zeros((3, 2)), np.zeros((3, 2)), sample_weight=[1, 2])
    with pytest.raises(tm.InputError, match=r"sample_weight has shape \(1,\)"):
        tm.accuracy([0, 1], [0, 1], sample_weight=[1])
    with pytest.raises(tm.InputError, match="top_k=2 needs a row of class scores"):
        tm.accuracy([0, 1], [0, 1], top_k=2)


@pytest.mark.parametrize("order", "CF")
def test_an_error_names_the_first_row_in_any_layout(order, small_blocks):
    pred = np.zeros((50, 9, 7), order=order)
    pred[40, 0, 0] = pred[31, 8, 6] = np.nan
    with pytest.raises(tm.InputError, match=r"row 31 \(index \(31, 8, 6\)\)"):
        tm.mean_squared_error(np.zeros_like(pred), pred)


def test_series_in_another_order_are_ambiguous():
    truth = pd.Series([0, 1, 2], index=[10, 20, 30])
    with pytest.raises(tm.InputError, match=r"\.loc\[y_true\.index\].*to_numpy"):
        tm.accuracy(truth, truth.iloc[::-1])
    with pytest.raises(tm.InputError, match="y_true and sample_weight"):
        tm.accuracy(truth, [0, 1, 2], sample_weight=truth.iloc[::-1])
    with pytest.raises(tm.InputError, match="y_pred and sample_weight"):
        tm.accuracy(np.arange(3), truth, sample_weight=truth.iloc[::-1])
    assert tm.accuracy(truth, pd.Series([0, 1, 2])) == 1


@pytest.mark.parametrize(
    "on", [lambda tensor: tensor, lambda tensor: off_host(1.0) * tensor.to(off_host(1).device)]
)
def test_no_graph_is_kept(on):
    metric, weight, watched = tm.MeanSquaredError(), torch.ones(4, requires_grad=True), []
    for _ in range(3):
        saved = torch.rand(4)
        watched.append(weakref.ref(saved))
        metric.update_state(torch.zeros(4), on(weight * saved))
    del saved
    gc.collect()
    assert metric.count == 12
    assert [reference() for reference in watched] == [None] * 3


def test_strided_vectors(rng):
    truth, pred = rng.integers(0, 3, (2, 60_000))
    for view in (slice(None, None, 3), slice(None, None, -1)):
        assert tm.accuracy(truth[view], pred[view]) == np.mean(truth[view] == pred[view])
    assert tm.accuracy(np.broadcast_to(1, 60_000), pred) == np.mean(pred == 1)


def test_tensors_that_are_not_plain_vectors_do_not_take_the_shortcut():
    metric, labels = tm.Accuracy(), torch.arange(6)
    metric.update_state(labels, labels)
    metric.update_state(labels[::2], torch.tensor([0, 2, 4]))
    metric.update_state(labels.view(2, 3), labels.view(2, 3))
    metric.update_state(labels.to_sparse(), labels)
    with pytest.raises(tm.InputError, match="shape"):
        metric.update_state(labels, labels[:5])
    assert metric.total == metric.count == 21


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array,
        lambda array: array[::-1],
        lambda array: np.asfortranarray(array.reshape(-1, 8)),
        lambda array: np.ma.masked_less(array, 0.01),
        lambda array: pd.Series(array, dtype="Float64"),
        lambda array: pa.chunked_array(np.split(array, 4)),
    ],
)
def test_scratch_memory_is_bounded(convert, rng):
    values = convert(rng.random(4_000_000))
    tm.set_num_threads(2)
    tm.mean_squared_error(values, values, nan_policy="omit")
    tracemalloc.start()
    try:
        assert tm.mean_squared_error(values, values, nan_policy="omit") == 0
        assert tracemalloc.get_traced_memory()[1] < 16e6
    finally:
        tracemalloc.stop()
        tm.set_num_threads(None)
