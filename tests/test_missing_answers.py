"""`nan_policy="miss"`, against scikit-learn with a label of its own for no answer."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sk

import tallymark as tm
from tests.cases import CLASSES, binary_labels, label_matrix, labels, macro_specificity
from tests.support import assert_same, both_engines, off_host

NONE = 9
NAMED = {"labels": range(CLASSES)}
ORACLES = [
    (tm.Accuracy, {}, labels, sk.accuracy_score),
    (tm.AccuracyScore, {}, labels, sk.accuracy_score),
    (tm.HammingLoss, {}, labels, sk.hamming_loss),
    (tm.F1Score, {"average": "macro"}, labels, partial(sk.f1_score, average="macro", **NAMED)),
    (tm.F1Score, {"average": "micro"}, labels, partial(sk.f1_score, average="micro", **NAMED)),
    (
        tm.PrecisionScore,
        {"average": None},
        labels,
        partial(sk.precision_score, average=None, **NAMED),
    ),
    (tm.RecallScore, {}, binary_labels, partial(sk.recall_score, average="micro", labels=[1])),
    (tm.SpecificityScore, {}, binary_labels, partial(sk.recall_score, average="micro", labels=[0])),
    (
        tm.NegativePredictiveValue,
        {},
        binary_labels,
        partial(sk.precision_score, average="micro", labels=[0]),
    ),
    (tm.SpecificityScore, {"average": "macro"}, labels, macro_specificity),
    (tm.BalancedAccuracyScore, {}, labels, partial(sk.recall_score, average="macro", **NAMED)),
    (tm.MatthewsCorrcoef, {}, labels, sk.matthews_corrcoef),
    (tm.MultilabelConfusionMatrix, {}, labels, partial(sk.multilabel_confusion_matrix, **NAMED)),
    (tm.CohenKappaScore, {}, labels, sk.cohen_kappa_score),
]


@pytest.mark.parametrize(("kind", "options", "data", "oracle"), ORACLES)
def test_no_answer_is_a_false_negative_of_the_true_class(kind, options, data, oracle, rng):
    (truth, pred), weight = data(rng, 300), rng.random(300)
    is_missing, groups = rng.random(300) < 0.2, rng.integers(0, 2, 300)
    marked, metric = np.where(is_missing, NONE, pred), kind(nan_policy="miss", **options)
    as_floats = np.where(is_missing, np.nan, pred)
    with_none = np.where(is_missing, None, pred).tolist()
    for given in (as_floats, with_none, pl.Series(with_none), np.ma.masked_array(pred, is_missing)):
        assert_same(metric.score(truth, given), oracle(truth, marked))
    assert_same(metric.score(truth, as_floats, weight), oracle(truth, marked, sample_weight=weight))
    by_group = tm.Grouped(metric)(truth, as_floats, groups=groups)
    assert_same(by_group[1], oracle(truth[groups == 1], marked[groups == 1]))
    for rows in np.split(np.arange(300), 100):
        metric.update_state(truth[rows], as_floats[rows])
    assert_same(metric.result(), oracle(truth, marked))
    if data is labels and kind is not tm.CohenKappaScore:
        on_device = kind(nan_policy="miss", **options, **NAMED)
        assert_same(on_device(off_host(truth), off_host(as_floats)), oracle(truth, marked))


def test_text_answers_and_a_batch_with_none():
    metric = tm.PrecisionRecallFscoreSupport(nan_policy="miss", zero_division=0)
    metric.update_state(["a", "b"], [None, None])
    metric.update_state(pd.Series(["a", "a"]), pd.Series(["a", None]))
    assert metric.classes == ["a", "b"]
    assert_same(metric.result(), ([1, 0], [1 / 3, 0], [0.5, 0], [3, 1]))
    assert tm.accuracy(["a", "a"], ["a", None], nan_policy="miss") == 0.5


@both_engines
def test_a_missing_element_of_a_multilabel_matrix_is_wrong(on, rng):
    truth, pred = label_matrix(rng, 100)
    is_missing = rng.random(truth.shape) < 0.2
    given = on(np.where(is_missing, np.nan, pred))
    assert_same(
        tm.f1_score(on(truth), given, average="macro", nan_policy="miss"),
        sk.f1_score(truth, np.where(is_missing, 1 - truth, pred), average="macro"),
    )


def test_under_jit():
    from tallymark.jax import Pure

    metric = Pure(tm.RecallScore(average="macro", labels=range(2), nan_policy="miss"))
    step = jax.jit(lambda *batch: metric.result(metric.update(metric.empty(*batch), *batch)))
    assert step(np.array([0, 0, 1]), np.array([0, np.nan, 1])) == 0.75


def test_the_interval_counts_the_missing_answers_as_misses():
    truth, pred = [0, 1] * 50, [0, 1] * 40 + [None] * 20
    found = tm.interval(tm.SpecificityScore(nan_policy="miss"), truth, pred)
    assert found == pytest.approx(tm.interval(tm.Accuracy(), [1] * 50, [1] * 40 + [0] * 10))
    found = tm.interval(tm.F1Score(nan_policy="miss"), truth, pred)
    assert 0.75 < found.low < found.value == 8 / 9 < found.high < 0.96


@both_engines
def test_a_missing_truth_is_still_an_error(on):
    with pytest.raises(tm.InputError, match="missing value"):
        tm.accuracy(on([np.nan, 1]), on([1, 1]), nan_policy="miss")


@pytest.mark.parametrize(
    "score",
    [
        partial(tm.accuracy, [0], [[0.6, 0.4]]),
        partial(tm.accuracy, [0], [0.6], threshold=0.5),
        partial(tm.roc_auc_score, [0, 1], [0.6, 0.7]),
        partial(tm.log_loss, [0], [0.6]),
        partial(tm.mean_squared_error, [0], [1]),
        partial(tm.confusion_matrix, [0], [1]),
    ],
)
def test_it_is_refused_where_no_answer_has_no_meaning(score):
    with pytest.raises(tm.InputError, match="nan_policy='miss'"):
        score(nan_policy="miss")
