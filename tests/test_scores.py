"""Metrics of scores and probabilities."""

import math
import pickle
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sk

import tallymark as tm
from tests.support import assert_same, off_host


@pytest.mark.parametrize("auc", [tm.roc_auc_score, tm.binned_roc_auc])
def test_no_sigmoid_and_no_coarse_grid(auc):
    for scores in (
        [20, 21, 22, 23],
        [0.001, 0.002, 0.003, 0.004],
        1 - np.array([4, 3, 2, 1]) * 1e-9,
    ):
        assert auc([0, 0, 1, 1], scores) == 1
    assert auc([0, 0, 1, 1], [-np.inf, -0.0, 0.0, np.inf]) == 0.875
    with pytest.warns(tm.UndefinedMetricWarning, match="lacks positives or negatives"):
        assert np.isnan(auc([1, 1, 1], [0.2, 0.5, 0.9]))


def test_integer_scores_are_ranked_exactly():
    assert tm.roc_auc_score([0, 1], [2**60, 2**60 + 1]) == 1


def test_macro_means_leave_out_undefined_classes():
    truth, scores = [0, 1, 1], [[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]]
    assert tm.roc_auc_score(truth, scores) == tm.average_precision_score(truth, scores) == 1
    assert tm.roc_auc_score(truth, scores, multi_class="ovo") == 1
    with pytest.warns(tm.UndefinedMetricWarning):
        assert_same(tm.roc_auc_score(truth, scores, average=None), [1, 1, np.nan])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_large_tied_input_takes_the_compiled_path_to_the_same_value(dtype, rng):
    truth = rng.random(200_000) < 0.3
    scores, weight = (rng.normal(truth).round(2)).astype(dtype), rng.integers(0, 3, len(truth)) / 4
    for name in ("roc_auc_score", "average_precision_score", "roc_curve"):
        for options in ({}, {"sample_weight": weight}):
            expected = getattr(sk, name)(truth, scores.astype(float), **options)
            assert_same(getattr(tm, name)(truth, scores, **options), expected)


def test_exact_auc_keeps_five_bytes_a_row(rng):
    metric = tm.RocAucScore(ignore_index=-1)
    for _ in range(50):
        metric.update_state(rng.integers(0, 2, 2000), rng.random(2000, np.float32))
    assert len(pickle.dumps(metric)) < 5 * 100_000 + 5000


def test_pos_label_picks_a_class_from_score_rows(rng):
    truth, scores = rng.choice(["b", "a"], 50), rng.dirichlet([1, 1], 50)
    found = tm.average_precision_score(truth, scores, labels=["b", "a"], pos_label="a")
    assert found == pytest.approx(sk.average_precision_score(truth == "a", scores[:, 1]))
    with pytest.raises(tm.InputError, match="no score column"):
        tm.roc_auc_score(truth, scores, labels=["b", "a"], pos_label="A")
    with pytest.raises(tm.InputError, match="another order"):
        tm.roc_auc_score(truth, pd.DataFrame(scores, columns=["a", "b"]), labels=["b", "a"])


def test_batches_must_keep_their_form():
    metric = tm.RocAucScore()
    metric.update_state([0, 1], [0.1, 0.9])
    with pytest.raises(tm.InputError, match="Earlier rows"):
        metric.update_state([0, 1], np.eye(2))
    assert metric.result() == 1
    for function in (tm.roc_curve, tm.binned_roc_auc):
        with pytest.raises(tm.InputError, match="one score for each label"):
            function([0, 1], np.eye(2))


@given(st.lists(st.tuples(st.booleans(), st.floats(allow_nan=False) | st.floats(0, 1)), min_size=2))
def test_the_binned_bounds_hold_the_exact_auc(rows):
    truth, scores = map(np.array, zip(*rows, strict=True))
    assume(0 < truth.sum() < len(truth))
    value, low, high = tm.binned_roc_auc(truth, scores, with_bounds=True)
    assert low - 1e-15 <= tm.roc_auc_score(truth, scores) <= high + 1e-15
    assert tm.binned_roc_auc(off_host(truth), off_host(scores)) == pytest.approx(value)


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e-3, 1, 1e6, 1e200])
def test_binned_auc_works_at_any_scale_in_a_fixed_size(scale, rng):
    truth = rng.integers(0, 2, 150_000)
    scores, few, many = rng.normal(truth) * scale, tm.BinnedRocAuc(), tm.BinnedRocAuc()
    few.update_state(truth[:10], scores[:10])
    assert many(truth, scores) == pytest.approx(tm.roc_auc_score(truth, scores), abs=2e-4)
    assert few.state_dict()["0.sums"].shape == many.state_dict()["0.sums"].shape


@given(
    st.lists(
        st.tuples(st.booleans(), st.sampled_from([-3, 0.1, 0.1 + 1e-8, 0.5, 2, np.inf])), min_size=2
    ),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from(
        [{}, {"beta": 2}, {"min_precision": 0.6}, {"min_recall": 0.7}, {"min_specificity": 0.5}]
    ),
)
@pytest.mark.filterwarnings("ignore")
def test_a_chosen_threshold_is_the_best_and_reproduces_its_scores(rows, dtype, options):
    truth, scores = np.array([row[0] for row in rows]), np.array([row[1] for row in rows], dtype)
    assume(0 < truth.sum() < len(truth))

    def at(threshold):
        return {
            "fscore": tm.fbeta_score(
                truth, scores, threshold=threshold, beta=options.get("beta", 1)
            ),
            "precision": tm.precision_score(truth, scores, threshold=threshold),
            "recall": tm.recall_score(truth, scores, threshold=threshold),
            "specificity": tm.specificity_score(truth, scores, threshold=threshold),
        }

    candidates = [at(np.nextafter(score, -np.inf)) for score in np.unique(scores)]
    goal = "fscore"
    for option, least in options.items():
        if option != "beta":
            candidates = [c for c in candidates if c[option.removeprefix("min_")] >= least]
            goal = "precision" if option == "min_recall" else "recall"
    point = tm.best_threshold(truth, scores, **options)._asdict()
    if candidates:
        assert at(point.pop("threshold")) == point
        assert point[goal] == max(candidate[goal] for candidate in candidates)
    else:
        assert np.isnan(point["threshold"])


def test_labels_name_the_columns_of_probabilities_in_order():
    truth, scores = ["low", "high"], np.array([[0.75, 0.25], [0.125, 0.875]])
    for given_scores in (scores, scores[:, 1]):
        loss = tm.log_loss(truth, given_scores, labels=["low", "high"])
        assert loss == pytest.approx(0.210606732538, abs=1e-12)


def test_probabilities_are_clipped_alike_in_every_dtype_and_logits_never():
    for dtype in ("float16", "float32", "float64"):
        assert tm.log_loss([1], np.zeros(1, dtype)) == pytest.approx(52 * math.log(2), rel=1e-14)
    assert tm.log_loss([1], [0.0], eps=1e-7) == pytest.approx(-math.log(1e-7), rel=1e-14)
    assert tm.log_loss([1], [0.0], eps=0) == np.inf
    assert tm.log_loss([1], [-5000.0], from_logits=True) == 5000
    assert tm.log_loss([0], [[-5000.0, 0]], from_logits=True) == 5000
    assert tm.log_loss([0, 1], [[0, -np.inf], [0, np.inf]], from_logits=True) == 0
    assert tm.log_loss([1], [[0, -np.inf]], from_logits=True) == np.inf


def test_tiny_losses_keep_their_digits():
    assert tm.log_loss([0], [1e-12]) == pytest.approx(-math.log1p(-1e-12), rel=1e-13, abs=0)
    for logits in ([-50.0], [[50.0, 0]]):
        loss = tm.log_loss([0], logits, from_logits=True)
        assert loss == pytest.approx(math.exp(-50), rel=1e-13, abs=0)


@given(st.floats(5e-324, 1, exclude_max=True))
def test_the_loops_own_log_takes_every_scale(probability):
    loss = tm.log_loss([1], [probability], eps=0)
    assert loss == pytest.approx(-math.log(probability), rel=2e-15, abs=0)


def test_the_loops_own_log_at_its_edges():
    logarithm = tm.MeanOf(lambda truth, pred: tm.ops.log(pred))
    for value in (5e-324, 1e-310, 1.7e308):
        assert logarithm.score([0], [value]) == pytest.approx(math.log(value), rel=2e-15)
    assert [logarithm.score([0], [x]) for x in (0.0, 1.0, np.inf)] == [-np.inf, 0, np.inf]
    with pytest.warns(tm.UndefinedMetricWarning):
        assert np.isnan(logarithm.score([0], [-1.0]))


@given(st.floats(-700, 700))
def test_the_loops_own_exp_and_log_are_exact_to_rounding(logit):
    with localcontext(prec=400):
        expected = float((1 + Decimal(logit).exp()).ln())
    assert tm.log_loss([0], [logit], from_logits=True) == pytest.approx(expected, rel=2e-15, abs=0)


@given(st.floats(-80, 80, width=32), st.floats(-4, 4, width=32))
def test_single_precision_logits_keep_six_digits_of_any_loss(rival, own):
    loss = tm.log_loss([0], np.float32([[own, rival]]), from_logits=True)
    assert loss == pytest.approx(np.logaddexp(0, rival - own), rel=4e-7, abs=0)


@pytest.mark.parametrize(
    ("shape", "axis"), [((5000, 7), 1), ((40, 1000), 1), ((3, 5, 50, 41), 1), ((4, 9, 300), 2)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_logits_in_every_layout_agree_with_pytorch(shape, axis, dtype):
    torch.manual_seed(0)
    logits = (torch.randn(shape) * 4).to(dtype)
    truth = torch.randint(-1, shape[axis], shape[:axis] + shape[axis + 1 :])
    expected = torch.nn.functional.cross_entropy(
        logits.double().movedim(axis, 1), truth, ignore_index=-1
    )
    options = {"class_axis": axis, "ignore_index": -1}
    assert_same(tm.log_loss(truth, logits, from_logits=True, **options), expected.item(), 1e-6)
    winners = logits.double().numpy().argmax(axis)
    assert_same(
        tm.confusion_matrix(truth, logits, **options),
        tm.confusion_matrix(truth, winners, ignore_index=-1, multilabel=False),
    )


@pytest.mark.parametrize("order", "CF")
def test_many_equal_logits_keep_six_digits_in_either_order(order):
    logits = np.zeros((64, 32_000), np.float32, order)
    logits[:, 0] = 12.25
    loss = tm.log_loss(np.zeros(64, int), logits, from_logits=True)
    assert loss == pytest.approx(math.log1p(31_999 * math.exp(-12.25)), rel=1e-6)


@pytest.mark.parametrize("function", [tm.log_loss, tm.brier_score_loss, tm.calibration_error])
def test_logits_are_never_guessed(function):
    for scores in ([0.5, 2.0], [[0.5, 0.5], [-1.0, 0.5]]):
        with pytest.raises(tm.InputError, match=r"at row 1.*from_logits=True"):
            function([0, 1], scores)
        with pytest.raises(tm.InputError, match="from_logits=True"):
            function(off_host([0, 1]), off_host(scores))


def test_equal_matrices_are_one_hot_unless_pooled():
    truth, scores = [[1, 1], [0, 1]], [[0.5, 0.5], [0.5, 0.5]]
    with pytest.raises(tm.InputError, match=r"not one-hot at row 0.*multilabel=False"):
        tm.log_loss(truth, scores)
    assert tm.log_loss(truth, scores, multilabel=False) == pytest.approx(math.log(2))


def test_calibration_norms():
    batch = [0, 1, 1, 1], [0.25, 0.25, 1.0, 1.0]
    assert tm.calibration_error(*batch, norm="max") == 0.25
    assert tm.calibration_error(*batch, norm="l2") == pytest.approx(0.25 / math.sqrt(2))
