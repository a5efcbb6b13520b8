"""Results for each class: their names, leaving some out, and a threshold for each label."""

import copy
import pickle

import numpy as np
import pytest
from sklearn import metrics as sk

import tallymark as tm
from tests.cases import probability_rows, score_matrix
from tests.support import assert_same, both_engines

TRUTH, PRED = list("bbcca"), list("bcccb")


@pytest.mark.parametrize(
    "metric",
    [
        tm.RecallScore(average=None, dtype="float32"),
        tm.PrecisionRecallFscoreSupport(zero_division=0),
        tm.ConfusionMatrix(),
        tm.ConfusionMatrix(normalize="true"),
        tm.MultilabelConfusionMatrix(),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")
def test_a_result_says_which_class_each_value_is_of(metric):
    def classes(result):
        (found,) = {tuple(a.classes) for a in (result if isinstance(result, tuple) else [result])}
        return "".join(found)

    assert classes(metric.score(TRUTH, PRED)) == "abc"
    assert classes(metric.with_options(labels=list("cb")).score(TRUTH, PRED)) == "cb"
    by_group = tm.Grouped(metric)(TRUTH, PRED, groups=[0, 0, 0, 0, 1])
    assert [classes(result) for result in by_group.values()] == ["bc", "ab"]


def test_areas_name_their_classes_in_groups_too(rng):
    truth, scores = probability_rows(rng, 200)
    metric = tm.RocAucScore(average=None, labels=list("wxyz"), exclude="x")
    batch = np.array(list("wxyz"))[truth], scores
    expected = {
        name: sk.roc_auc_score(truth == k, scores[:, k]) for k, name in enumerate("wxyz") if k != 1
    }
    assert_same(metric.score(*batch).to_dict(), expected)
    assert_same(tm.Grouped(metric)(*batch, groups=np.zeros(200, int))[0].to_dict(), expected)


def test_it_is_otherwise_an_ordinary_array():
    recalls = tm.recall_score(TRUTH, PRED, average=None)
    assert (repr(recalls), type(recalls.mean()), type(recalls * 2)) == (
        "array([0. , 0.5, 1. ])",
        np.float64,
        np.ndarray,
    )
    assert recalls[::-1].classes is None
    for twin in pickle.loads(pickle.dumps(recalls)), copy.deepcopy(recalls):
        assert twin.to_dict() == {"a": 0, "b": 0.5, "c": 1}


def test_each_group_of_a_table_has_its_own_classes():
    rows = {"label": TRUTH, "pred": PRED, "site": [0, 0, 0, 0, 1]}
    report = tm.evaluate(rows, metrics=["recall:average=None,zero_division=0"], by="site")
    assert [list(*g["labels"].values()) for g in report.to_dict()["groups"]] == [
        ["b", "c"],
        ["a", "b"],
    ]
    assert [record["labels"] for record in report.records()] == [
        list("abc"),
        list("bc"),
        list("ab"),
    ]
    assert repr(report).split("for site 1")[1].split()[:6] == ["class", "value", "a", "0", "b", "0"]


@both_engines
@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
def test_the_background_leaves_the_average_and_its_pixels_still_count(average, on, rng):
    truth, scores = probability_rows(rng, 200)
    for name in "f1_score", "jaccard_score", "precision_score":
        expected = getattr(sk, name)(truth, scores.argmax(1), labels=[1, 2, 3], average=average)
        assert_same(getattr(tm, name)(on(truth), on(scores), exclude=0, average=average), expected)
    marks = np.eye(4)[truth][:, 1:]
    for name in "roc_auc_score", "average_precision_score":
        expected = getattr(sk, name)(marks, scores[:, 1:], average=average)
        assert_same(
            getattr(tm, name)(on(truth), on(scores), exclude=[0], average=average), expected
        )


def test_excluding_through_other_doors(rng):
    truth, scores = probability_rows(rng, 200)
    expected = sk.recall_score(truth, scores.argmax(1), labels=[1, 3], average="macro")
    rows = {"label": truth, "pred": scores.argmax(1)}
    for spec in "recall:average=macro,exclude=0,2", "balanced_accuracy:exclude=0,2":
        assert_same(tm.evaluate(rows, metrics=[spec])[spec], expected)
        assert_same(tm.interval(spec, truth, scores, n_resamples=20).value, expected)
    kept = truth > 0
    pairs = tm.roc_auc_score(truth[kept] - 1, scores[kept, 1:], multi_class="ovo")
    assert_same(tm.roc_auc_score(truth, scores, multi_class="ovo", exclude=0), pairs)
    with pytest.raises(tm.InputError, match="average='macro'"):
        tm.F1Score(exclude=0)
    with pytest.raises(tm.InputError, match="text and numbers"):
        tm.f1_score(TRUTH, PRED, average="macro", exclude=0)


@both_engines
def test_a_threshold_for_each_label_is_chosen_and_applied(on, rng):
    truth, scores = score_matrix(rng, 300)
    scores = scores * [1, 0.1, 5]
    best = tm.best_threshold(on(truth), on(scores))
    assert best.threshold.classes == [0, 1, 2]
    for k in range(3):
        tried = [sk.f1_score(truth[:, k], scores[:, k] >= cut) for cut in np.unique(scores[:, k])]
        assert_same(best.fscore[k], max(tried))
    metric = tm.F1Score(threshold=best.threshold, average=None)
    for batch in zip(np.split(truth, 3), np.split(scores, 3), strict=True):
        metric.update_state(*map(on, batch))
    assert_same(metric.result(), best.fscore)
    assert_same(tm.Grouped(tm.BestThreshold())(truth, scores, groups=np.zeros(300))[0], best)
    with pytest.raises(tm.InputError, match="has 3 values"):
        metric.update_state(truth[:, :2], scores[:, :2])
    scores[4, 1] = np.nan
    with pytest.raises(tm.InputError, match="missing value"):
        metric(on(truth), on(scores))
