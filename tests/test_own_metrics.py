"""Means of given values, soft targets, and metrics that users write."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn import metrics as sk
from torch.nn import functional

import tallymark as tm
from tests.cases import binary_scores, outputs, probability_rows, values
from tests.support import assert_same, both_engines
from tests.test_device_budgets import meta, metered


@both_engines
def test_a_running_loss(on, rng):
    losses, sizes, mean = rng.random(20), rng.integers(1, 9, 20), tm.Mean()
    for loss, size in zip(losses, sizes.tolist(), strict=True):
        mean.update_state(on(loss), size)
    assert_same(mean.result(), np.average(losses, weights=sizes))
    assert_same((mean + pickle.loads(pickle.dumps(mean))).count, 2 * sizes.sum())
    assert_same(tm.mean(on(losses.reshape(4, 5)), sample_weight=on(np.ones(4))), losses.mean())


def test_a_mean_in_groups_intervals_and_errors(rng):
    assert tm.Grouped(tm.Mean())([1, 2, 6], groups=list("aab")) == {"a": 1.5, "b": 6}
    sample = rng.normal(size=2000)
    assert tm.interval(tm.mean, sample)[1:3] == pytest.approx(
        stats.ttest_1samp(sample, 0).confidence_interval(), abs=0.01
    )
    with pytest.raises(tm.InputError, match=r"^values has a missing value .* at row 1"):
        tm.mean([1, np.nan])
    assert tm.mean([1, np.nan], nan_policy="omit") == 1
    with pytest.raises(tm.InputError, match="share no suite"):
        tm.Suite([tm.Mean(), tm.Accuracy()])


@pytest.mark.parametrize("values", [["a"], ["a", 1], [{}], np.array([1j])])
def test_a_mean_calls_what_is_not_a_number_by_its_own_argument(values):
    with pytest.raises(tm.InputError, match=r"^values (holds|mixes|has dtype|must hold)"):
        tm.mean(values)


def test_a_loss_on_a_device_waits_like_any_small_batch():
    assert (
        metered(tm.Mean(), (meta((), torch.float32).requires_grad_(), 32), 300).operations <= 1500
    )


@both_engines
@pytest.mark.parametrize("from_logits", [False, True])
def test_soft_rows_give_pytorchs_cross_entropy(from_logits, on, rng):
    soft, logits, weight = (
        rng.dirichlet([0.3] * 4, (30, 2)),
        rng.normal(size=(30, 2, 4)) * 3,
        rng.random((30, 2)),
    )
    soft[0] = np.eye(4)[:2]
    losses = functional.cross_entropy(
        *(torch.tensor(a).movedim(-1, 1) for a in (logits, soft)), reduction="none"
    )
    pred = logits if from_logits else special.softmax(logits, -1)
    metric = tm.LogLoss(from_logits=from_logits, one_hot=True, class_axis=1, nan_policy="omit")
    pred[3, 1, 2], soft[4, 0], weight[4, 0] = np.nan, 0, 0
    for rows in slice(1), slice(1, None):
        metric.update_state(
            *(on(np.moveaxis(a[rows], -1, 1)) for a in (soft, pred)), on(weight[rows])
        )
    weight[3, 1] = 0
    assert_same(metric.result(), np.average(losses, weights=weight))


@both_engines
def test_soft_binary_truth(on, rng):
    soft, logits = rng.random(50), rng.normal(size=50) * 5
    soft[:2] = 0, 1
    expected = functional.binary_cross_entropy_with_logits(
        *map(torch.tensor, (logits, soft))
    ).item()
    assert_same(tm.log_loss(on(soft), on(logits), soft=True, from_logits=True), expected)
    assert_same(tm.log_loss(on(soft), on(special.expit(logits)), soft=True), expected, 1e-9)
    with pytest.raises(tm.InputError, match="between 0 and 1"):
        tm.log_loss(on(soft * 2), on(logits), soft=True, from_logits=True)


def test_what_is_no_soft_truth():
    assert tm.log_loss([[0.5, 0.5, 0]], [[0, 0, -np.inf]], from_logits=True) == np.log(2)
    for row in [1, 1, 0], [0, 0, 0], [1.5, -0.5, 0]:
        with pytest.raises(tm.InputError, match="share a total of 1"):
            tm.log_loss([row], [[0.2, 0.3, 0.5]])
    with pytest.raises(tm.InputError, match="soft=True"):
        tm.log_loss([0.3, 1], [0.5, 0.5])


def margin(truth, scores):
    own = scores[np.arange(len(truth)), truth]
    return own - (scores.sum(1) - own) / (scores.shape[1] - 1)


def distance(truth, pred):
    return ((truth - pred) ** 2).sum(1) ** 0.5


def kendall(truth, pred):
    return stats.kendalltau(truth, pred).statistic


@both_engines
def test_a_function_of_rows_streams_merges_and_joins_a_suite(on, rng, small_blocks):
    (truth, scores), weight = probability_rows(rng, 300), rng.random(300)
    truth[::7], scores[::7] = -100, np.nan
    members = [tm.MeanOfRows(margin, ignore_index=-100), tm.Accuracy(ignore_index=-100)]
    shards = [tm.Suite(members), tm.Suite(members)]
    for k, batch in enumerate(zip(*(np.split(a, 4) for a in (truth, scores, weight)), strict=True)):
        shards[k % 2].update_state(*map(on, batch))
    kept = truth >= 0
    expected = np.average(margin(truth[kept], scores[kept]), weights=weight[kept])
    assert_same(pickle.loads(pickle.dumps(sum(shards))).result()["margin"], expected)
    truth, pred = outputs(rng, 300)
    assert_same(
        tm.MeanOfRows(distance)(on(truth), on(pred), on(weight)),
        np.average(distance(truth, pred), weights=weight),
    )


@both_engines
def test_a_function_of_all_the_rows(on, rng):
    (truth, pred), groups = values(rng, 200), np.arange(200) % 2
    metric = tm.Grouped(tm.Suite([tm.FromArrays(kendall), tm.R2Score()]))
    for rows in slice(50), slice(50, None):
        metric.update_state(on(truth[rows]), on(pred[rows]), groups=groups[rows])
    assert_same(metric.result()[1]["kendall"], kendall(truth[1::2], pred[1::2]))
    weight, hinge = rng.random(200), tm.FromArrays(sk.hinge_loss)
    batch = binary_scores(rng, 200)
    assert_same(hinge(*map(on, batch), on(weight)), sk.hinge_loss(*batch, sample_weight=weight))


def test_own_metrics_get_intervals_and_refuse_what_they_cannot_do(rng):
    truth, pred = values(rng, 200)
    found = tm.interval(kendall, truth, pred, n_resamples=200)
    assert found.value - 0.1 < found.low < kendall(truth, pred) < found.high < found.value + 0.1
    found = tm.interval(tm.MeanOfRows(margin), *probability_rows(rng, 200), n_resamples=200)
    assert found.low < found.value < found.high
    for call, message in (
        (lambda: tm.compare(kendall, truth, pred, pred), "higher_is_better"),
        (lambda: tm.FromArrays(kendall)(truth, pred, pred), "sample_weight parameter"),
        (lambda: tm.MeanOfRows(kendall)(truth, pred), "a value for each of 200 rows"),
        (lambda: tm.MeanOfRows(margin)([0, 5], np.eye(2)), "at row 1"),
        (lambda: tm.FromArrays(kendall)(["a"], ["a"]), "not text"),
    ):
        with pytest.raises(tm.InputError, match=message):
            call()


@pytest.mark.parametrize(
    "given", ["f1:average=macro,labels=0,1", partial(tm.f1_score, average="macro", labels=[0, 1])]
)
def test_a_name_or_a_function_stands_for_its_object(given, rng):
    (truth, first), metric = probability_rows(rng, 100), tm.F1Score(average="macro", labels=[0, 1])
    batch = truth, first.argmax(1)
    assert tm.interval(given, *batch, n_resamples=50) == tm.interval(metric, *batch, n_resamples=50)
    found = [tm.compare(m, *batch, truth, n_resamples=50).figures() for m in (given, metric)]
    assert found[0] == found[1]
    assert list(tm.interval([tm.accuracy, "mcc"], *batch, n_resamples=50)) == ["accuracy", "mcc"]


@both_engines
@pytest.mark.parametrize("has_logits", [False, True])
def test_ignored_labels_never_reach_a_function(has_logits, on, rng):
    labels, logits = rng.integers(3, size=(20, 5)), rng.normal(size=(20, 5, 3))
    labels[rng.random(labels.shape) < 0.3] = -100
    is_counted = labels != -100

    def to_labels(pred):
        return pred.argmax(1) if has_logits else pred

    def compute_f1(truth, pred):
        return sk.f1_score(truth, to_labels(pred), average="macro")

    batch = on(labels), on(logits if has_logits else logits.argmax(2))
    pooled = labels[is_counted], logits.argmax(2)[is_counted]
    expected = sk.f1_score(*pooled, average="macro")
    assert_same(tm.FromArrays(compute_f1, ignore_index=-100)(*batch), expected)
    hits = tm.MeanOfRows(lambda truth, pred: truth == to_labels(pred), ignore_index=-100)
    assert_same(hits(*batch), sk.accuracy_score(*pooled))
