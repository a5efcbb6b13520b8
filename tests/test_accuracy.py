import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tallymark as tm
from tests.cases import exact_mean, in_top
from tests.support import both_engines, off_host


def test_by_hand():
    assert tm.accuracy([0, 1, 2], [[2.1, 0.3, -1.0], [0.2, 1.5, 0.9], [-0.5, 0.1, 3.0]]) == 1.0
    assert tm.accuracy([1] * 50, [1] * 45 + [0] * 5) == 0.9
    metric = tm.Accuracy()
    metric.update_state([0, 2, 2, 1], [0, 1, 2, 1])
    assert (metric.total, metric.count, metric.result()) == (3, 4, 0.75)
    assert type(metric.total) is type(metric.count) is int


def test_labels_as_a_column():
    assert tm.accuracy([[1], [2]], [[0.1, 0.8, 0.1], [0.1, 0.2, 0.7]]) == 1
    assert tm.accuracy([1, 2], [[1], [0]]) == tm.accuracy([[1], [2]], [1, 0]) == 0.5


def test_the_counter_does_not_stop():
    metric, ones = tm.Accuracy(dtype="float32"), np.ones(2**24, np.int8)
    metric.update_state(ones, ones)
    for _ in range(8):
        metric.update_state(ones[:1], ones[:1])
    assert metric.count == metric.total == 16777224


@both_engines
def test_scores_passed_as_labels_are_an_error(on):
    with pytest.raises(tm.InputError, match=r"threshold=.*one_hot="):
        tm.accuracy(on([1, 0, 1]), on([0.9, 0.2, 0.7]))
    assert tm.accuracy(on([1, 0, 1]), on([0.9, 0.2, 0.7]), threshold=0.5) == 1


def test_scores_passed_as_labels_are_judged_over_all_rows():
    metric = tm.Accuracy()
    metric.update_state([1, 0], [1.0, 0.5])
    with pytest.raises(tm.InputError, match="threshold="):
        metric.result()
    metric.update_state([2, 2], [2, 2])
    assert metric.result() == 0.75


@both_engines
@pytest.mark.parametrize(
    ("truth", "pred", "expected"),
    [
        (np.array([2, 2]), np.array([2.0001, 2]), 0.5),
        (np.array([2**53 + 1, 2**53]), np.array([2.0**53, 2.0**53]), 0.5),
        (np.array([2**63 - 1, -(2**63)]), np.array([2.0**63, -(2.0**63)]), 0.5),
        (np.array([2**24 + 1, 7], np.int32), np.array([2**24, 7], np.float32), 0.5),
        (np.array([2049, 2048]), np.array([2048, 2048], np.float16), 0.5),
        (np.array([255, 3], np.uint8), np.array([-1, 3], np.int8), 0.5),
        (np.array([True, False]), np.array([1, 2]), 0.5),
    ],
)
def test_equality_is_exact(on, truth, pred, expected):
    assert tm.accuracy(on(truth), on(pred)) == expected


def test_equality_is_exact_beyond_int64():
    assert (
        tm.accuracy(np.array([2**64 - 1, 2**63 - 1], np.uint64), np.array([-1, 2**63 - 1])) == 0.5
    )
    assert tm.accuracy([2**70, 2**70 + 1], [2**70, 2**70]) == 0.5
    assert tm.accuracy([2**53 + 1, 2.5], [2**53, 2.5]) == 0.5


def test_bfloat16_predictions_do_not_round_the_labels():
    truth = torch.arange(256, 1000)
    expected = (truth.bfloat16().double() == truth).double().mean().item()
    assert tm.accuracy(truth, truth.bfloat16()) == pytest.approx(expected, rel=1e-15)
    assert expected < 0.5


@both_engines
def test_ties_go_to_the_lower_class(on):
    truth, scores = on([0, 1, 2, 3]), on(np.ones((4, 4)))
    assert [tm.accuracy(truth, scores, top_k=k) for k in (1, 2, 9)] == [0.25, 0.5, 1]


@both_engines
def test_a_threshold_is_strict_in_the_precision_of_the_scores(on):
    assert tm.accuracy(on([0]), on([0.5]), threshold=0.5) == 1
    assert tm.accuracy(on([0]), on(np.float32([0.3])), threshold=0.3) == 1
    assert tm.accuracy(on([1]), on([float(np.float32(0.3))]), threshold=0.3) == 1


def test_top_k_accuracy_score_never_takes_scores_for_labels():
    with pytest.raises(tm.InputError, match="threshold="):
        tm.top_k_accuracy_score([0, 1], [-2, 3], k=1)
    assert tm.top_k_accuracy_score([0, 1], [-2, 3], k=1, threshold=0) == 1


def test_logits_are_not_guessed():
    metric = tm.Accuracy(threshold=0)
    metric.update_state([1, 0], [2.5, -1.5])
    assert metric([1, 1], [0.25, 0.375]) == 1


@both_engines
def test_a_threshold_needs_binary_truth(on):
    scores = on([0.9, 0.1, 0.8])
    assert tm.accuracy(on([1, -1, 1]), scores, threshold=0.5) == 1
    assert tm.accuracy(on([7, 3, 7]), scores, threshold=0.5, pos_label=7) == 1
    for truth in ([1, 2, 1], [1, 0, -1]):
        with pytest.raises(tm.InputError, match="pos_label="):
            tm.accuracy(on(truth), scores, threshold=0.5)
    metric = tm.Accuracy(threshold=0.5, pos_label=7)
    metric.update_state(on([7, 3, 7]), scores)
    with pytest.raises(tm.InputError, match="holds 3, 4"):
        metric(on([7, 4, 7]), scores)


def test_a_threshold_with_text_labels():
    assert tm.accuracy(["spam", "ham"], [0.9, 0.1], threshold=0.5, pos_label="spam") == 1
    with pytest.raises(tm.InputError, match="pos_label="):
        tm.accuracy(["spam", "ham"], [0.9, 0.1], threshold=0.5)
    with pytest.raises(tm.InputError, match="pos_label='Spam'"):
        tm.accuracy(["spam", "ham"], [0.9, 0.1], threshold=0.5, pos_label="Spam")


def test_labels_name_the_columns_in_the_order_given():
    scores = [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]
    assert tm.accuracy(["low", "high", "low"], scores, labels=["low", "high"]) == 1
    assert tm.accuracy([9, 4, 0], scores, labels=[9, 4], ignore_index=0) == 1
    assert tm.accuracy(off_host([9, 4, 9]), off_host(scores), labels=[9, 4]) == 1
    assert tm.accuracy(["b", "a", "b"], off_host(scores), labels=["b", "a"]) == 1
    with pytest.raises(tm.InputError, match="pass labels="):
        tm.accuracy(["low", "high", "low"], scores)
    with pytest.raises(tm.InputError, match="y_true is 'mid' at row 2"):
        tm.accuracy(["low", "high", "mid"], scores, labels=["low", "high"])
    with pytest.raises(tm.InputError, match=r"names 3 classes.*2 score columns"):
        tm.accuracy([0, 1, 0], scores, labels=[0, 1, 2])


@pytest.mark.parametrize("label", [-1, 3, 0.5, 2**40])
def test_a_label_outside_the_score_row_is_an_error(label):
    with pytest.raises(
        tm.InputError, match=r"at row 1\. A label must be a whole number from 0 to 2"
    ):
        tm.accuracy([0, label], np.eye(3)[:2])
    with pytest.raises(tm.InputError, match="outside the score row"):
        tm.accuracy(off_host([0, label]), off_host(np.eye(3)[:2]))


def test_nan_scores_are_not_class_zero_and_infinite_ones_are_ordinary():
    with pytest.raises(tm.InputError, match=r"NaN.* row 0"):
        tm.accuracy([0, 0, 0, 1], np.full((4, 2), np.nan))
    assert tm.accuracy([1, 0, 2], [[-np.inf, 0, -np.inf], [-np.inf] * 3, [0, 0, np.inf]]) == 1


def test_one_hot_rows_must_mark_a_class():
    scores = [[0.2, 0.8], [0.7, 0.3]]
    assert tm.accuracy([[0.05, 0.95], [0.95, 0.05]], scores, one_hot=True) == 1
    assert tm.accuracy([[0, 1], [0, 0]], scores, one_hot=True, sample_weight=[1, 0]) == 1
    with pytest.raises(tm.InputError, match="not one-hot at row 1"):
        tm.accuracy([[0, 1], [0, 0]], scores, one_hot=True)


def _layouts(scores):
    """The same (rows, classes) scores in the memory of each loop, with the class axis."""
    rows, classes = scores.shape
    yield scores, -1
    yield np.asfortranarray(scores), -1
    yield np.pad(scores, ((0, 0), (0, 3)))[:, :classes], -1
    yield scores[:, ::-1].copy()[:, ::-1], -1
    yield np.ascontiguousarray(scores.T), 0
    yield np.ascontiguousarray(scores.reshape(2, rows // 2, classes).transpose(0, 2, 1)), 1


@pytest.mark.parametrize(
    ("dtype", "classes"),
    [("float32", 3), ("float32", 70), ("float16", 10), (ml_dtypes.bfloat16, 37), ("int8", 5)],
)
def test_every_layout_of_score_rows(rng, dtype, classes):
    rows = 4500
    truth, scores = rng.integers(0, classes, rows), rng.integers(-4, 4, (rows, classes))
    ranks = (np.argsort(-scores, axis=1, kind="stable") == truth[:, None]).argmax(axis=1)
    for laid_out, axis in _layouts(scores.astype(dtype)):
        shaped = truth.reshape(2, -1) if laid_out.ndim == 3 else truth
        for k in (1, 2):
            assert tm.accuracy(shaped, laid_out, top_k=k, class_axis=axis) == np.mean(ranks < k)
    if dtype != "int8":
        spoiled = scores.astype(dtype)
        spoiled[4001, -1] = np.nan
        for laid_out, axis in _layouts(spoiled):
            shaped = truth.reshape(2, -1) if laid_out.ndim == 3 else truth
            with pytest.raises(tm.InputError, match=r"row 4001|index \(1, 1751\)"):
                tm.accuracy(shaped, laid_out, class_axis=axis)


@given(st.data())
def test_any_axes_agree_with_a_stable_sort(data):
    shape = data.draw(hnp.array_shapes(min_dims=2, max_dims=4, min_side=2, max_side=4))
    axis, k = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.integers(1, 3))
    scores = data.draw(hnp.arrays(float, shape, elements=st.sampled_from([-np.inf, 0, 1, 2.5])))
    rows = np.moveaxis(scores, axis, -1)
    truth = data.draw(hnp.arrays(int, rows.shape[:-1], elements=st.integers(0, shape[axis] - 1)))
    expected = exact_mean(in_top(k))(truth.ravel(), rows.reshape(-1, shape[axis]))
    assert tm.accuracy(truth, scores, top_k=k, class_axis=axis) == expected
    assert tm.accuracy(off_host(truth), off_host(scores), top_k=k, class_axis=axis) == expected
