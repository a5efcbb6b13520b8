import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import tallymark as tm
from tests.support import assert_same, off_host


@pytest.mark.parametrize(("on", "options"), [(np.asarray, {}), (off_host, {"labels": [1, 2]})])
def test_the_ignored_class_stays_out_of_a_macro_mean(on, options):
    truth, pred = on([0, 1, 1, 2, 2]), on([1, 1, 0, 2, 2])
    assert tm.recall_score(truth, pred, average="macro", ignore_index=0, **options) == 0.75


def test_the_ignored_class_still_costs_when_it_is_predicted():
    truth, pred = [0, 1, 1, 2, 2], [1, 1, 0, 2, 2]
    assert tm.f1_score(truth, pred, average="micro", ignore_index=0) == 0.75
    assert tm.recall_score(truth, pred, average=None, ignore_index=0).tolist() == [0.5, 1]
    assert tm.confusion_matrix(truth, pred, ignore_index=0).sum() == 4


def test_score_columns_that_neither_side_shows_stay_out_of_a_macro_mean():
    for on in (np.asarray, off_host):
        assert tm.f1_score(on([0, 3]), on(np.eye(5)[[0, 3]]), average="macro") == 1
        assert tm.confusion_matrix(on([0, 3]), on(np.eye(5)[[0, 3]])).shape == (2, 2)
    named = tm.f1_score(
        [0, 3], np.eye(5)[[0, 3]], average="macro", labels=range(5), zero_division=0
    )
    assert named == 0.4


def test_labels_name_score_columns_in_order():
    truth, scores = ["low", "high", "high"], [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]]
    for on in (np.asarray, off_host):
        matrix = tm.confusion_matrix(truth, on(scores), labels=["low", "high"])
        assert matrix.tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("names", [[7, 3, 10**15, -2], ["b", "a", "d", "c"]])
def test_classes_may_first_appear_in_a_later_batch_or_shard(names, rng):
    truth, pred = (np.take(names, np.sort(rng.integers(0, 4, 90))) for _ in range(2))
    shards = [tm.Suite([tm.F1Score(average=None), tm.ConfusionMatrix()]) for _ in range(3)]
    for shard, *batch in zip(shards, np.split(truth, 3), np.split(pred, 3), strict=True):
        shard.update_state(*batch)
    merged = pickle.loads(pickle.dumps(sum(shards)))
    f1, matrix = merged.result().values()
    assert_same(f1, sk.f1_score(truth, pred, average=None))
    assert_same(matrix, sk.confusion_matrix(truth, pred))
    assert merged["confusion_matrix"].classes == sorted(names)


def test_label_dtypes_may_change_between_batches():
    metric = tm.ConfusionMatrix()
    for labels in ([True, False], [1.0, 2.0], np.uint8([2]), [2**53 + 1], [2.0**53]):
        metric.update_state(labels, labels)
    assert metric.classes == [0, 1, 2, 2**53, 2**53 + 1]
    assert metric.result().diagonal().tolist() == [1, 2, 2, 1, 1]
    with pytest.raises(tm.InputError, match="text and numbers cannot be mixed"):
        metric.update_state(["1"], ["1"])
    assert metric.count == 7


@pytest.mark.parametrize("classes", [31, 32, 1000, 5000, 70_000])
def test_any_number_of_classes(classes, rng):
    truth, pred = rng.integers(0, classes, (2, 150_000))
    truth[::7] = -100
    kept = truth != -100
    expected = sk.recall_score(truth[kept], pred[kept], average="weighted", zero_division=0)
    assert_same(
        tm.recall_score(truth, pred, average="weighted", zero_division=0, ignore_index=-100),
        expected,
    )


@pytest.mark.parametrize(("rows", "classes"), [(50, 900), (9000, 300), (3000, 700), (9000, 10**9)])
def test_a_large_matrix_by_every_way_of_counting(rows, classes, rng):
    names = rng.choice(classes, min(classes, 900), replace=False) - 40
    truth, pred = rng.choice(names, (2, rows))
    for labels in (None, names[::2], np.sort(names)):
        for weight in (None, rng.random(rows)):
            options = {"labels": labels, "sample_weight": weight}
            expected = sk.confusion_matrix(truth, pred, **options)
            assert_same(tm.confusion_matrix(truth, pred, **options), expected)


def test_hits_and_misses_need_no_classes_and_merge_with_class_counts():
    truth, pred = [5, 70, 900, 900], [5, 70, 900, 3]
    assert tm.accuracy_score(off_host(truth), off_host(pred)) == 0.75
    with pytest.raises(tm.InputError, match="whole number"):
        tm.hamming_loss(off_host([1.0]), off_host([0.5]))
    alone = tm.ZeroOneLoss()
    suite = tm.Suite({"loss": alone, "f1": tm.F1Score(average="micro")})
    assert alone(truth, pred) == suite(truth, pred)["loss"] == 0.25
    both = alone + suite["loss"]
    assert (both([1, 1], [0, 0]), both.total, both.count) == (0.4, 4, 10)


@pytest.mark.parametrize("kind", [tm.AccuracyScore, tm.HammingLoss])
def test_rows_that_do_not_count_are_neither_text_nor_numbers(kind):
    metric = kind(nan_policy="omit")
    for batch in (([None], [None]), (["a", "b"], ["a", "a"]), ([None], [None]), ([7], [7], 0)):
        metric.update_state(*batch)
    with pytest.raises(tm.InputError, match="text and numbers cannot be mixed"):
        metric.update_state([7], [7])
    assert metric.result() == 0.5


def test_a_million_classes_stream():
    truth = np.arange(1_000_000) * 1_000_003
    pred = np.where(np.arange(1_000_000) % 4, truth, -1)
    metric = tm.F1Score(average="macro", zero_division=0)
    for batch in zip(np.split(truth, 2000), np.split(pred, 2000), strict=True):
        metric.update_state(*batch)
    assert metric.result() == pytest.approx(750_000 / 1_000_001, rel=1e-12)


def test_memory_follows_the_classes_seen_and_a_huge_matrix_is_refused():
    labels = np.arange(50_000)
    tm.f1_score(labels, labels, average="macro")
    metric = tm.ConfusionMatrix()
    metric.update_state([0, 10**18], [0, 10**18])
    tracemalloc.start()
    try:
        assert metric.result().tolist() == [[1, 0], [0, 1]]
        with pytest.raises(tm.InputError, match="full matrix of 50,000 classes"):
            metric.update_state(labels, labels)
        with pytest.raises(tm.InputError, match="full matrix of 50,000 classes"):
            tm.ConfusionMatrix(labels=labels)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert metric.count == 2


@pytest.mark.parametrize(
    ("truth", "pred", "options", "message"),
    [
        ([0, 1], [0.2, 0.7], {}, r"y_pred is 0\.2 at row 0.*threshold="),
        ([0, 2.5], [0, 1], {"average": "macro"}, r"y_true is 2\.5 .* row 1"),
        ([0, 1], [0, np.inf], {"average": "macro"}, "whole number"),
        (np.uint64([2**63]), [0], {"average": "macro"}, "fits 64 bits"),
        ([0, 1, 2], [0, 1, 2], {}, "needs two classes"),
        (range(9), range(9), {}, "needs two classes"),
        ([1, 2], [1, 2], {}, "pass pos_label="),
        (["a", "b"], ["a", "b"], {}, "pass pos_label="),
        (["a", "b"], ["a", "b"], {"pos_label": "A"}, "not among the labels"),
        (["a", "b"], ["a", "b"], {"labels": [0, 1], "average": None}, "text and numbers"),
        ([[0, 1]], [[0, 1]], {}, "multilabel matrix"),
        ([[0, 2]], [[0, 1]], {"average": "macro"}, "multilabel=False"),
        ([[0, 1]], [[0.2, 0.9]], {"average": "macro"}, "threshold="),
        ([[0, 1]], [[0, 1]], {"average": "macro", "labels": [5]}, "column numbers"),
        ([0, 1], [0, 1], {"average": "samples"}, "needs a multilabel matrix"),
        ([0, 1], [0, 1], {"zero_division": 0.5}, "zero_division must be"),
    ],
)
def test_bad_input_names_its_cause(truth, pred, options, message):
    with pytest.raises(tm.InputError, match=message):
        tm.f1_score(truth, pred, **options)


def test_equal_matrices_are_multilabel_unless_pooled():
    truth, pred = np.array([[0, 1, 1], [1, 0, 0]]), np.array([[0, 1, 0], [1, 0, 0]])
    assert tm.accuracy_score(truth, pred) == 0.5
    assert tm.accuracy_score(truth, pred, multilabel=False) == tm.accuracy(truth, pred) == 5 / 6
    assert tm.accuracy_score(truth[None], pred[None]) == 5 / 6
    assert tm.accuracy_score(truth[None], pred[None], multilabel=True) == 0.5
    assert tm.accuracy_score(truth, pred * 0.8 + 0.1, threshold=0.5) == 0.5
    pooled = tm.jaccard_score(2 * truth, 2 * pred, multilabel=False, average=None)
    assert pooled.tolist() == [0.75, 2 / 3]
    for function in (tm.matthews_corrcoef, tm.confusion_matrix):
        with pytest.raises(tm.InputError, match="multilabel=False"):
            function(truth, pred)
    metric = tm.F1Score(average="macro")
    metric.update_state(truth, pred)
    for batch, message in (
        ((truth[0], pred[0]), "single labels"),
        ((truth.T, pred.T), "had 3 columns"),
    ):
        with pytest.raises(tm.InputError, match=message):
            metric.update_state(*batch)


def test_single_elements_of_a_multilabel_matrix_can_be_ignored():
    truth, pred = [[1, -1], [0, 1], [-1, -1]], [[1, 1], [1, 1], [0, 0]]
    for on in (np.asarray, off_host):
        by_label = tm.precision_score(on(truth), on(pred), average=None, ignore_index=-1)
        assert by_label.tolist() == [0.5, 1]
        assert tm.accuracy_score(on(truth), on(pred), ignore_index=-1) == 0.5


def test_thresholded_scores_keep_the_callers_labels():
    metric = tm.ConfusionMatrix(threshold=0.5, pos_label="alarm")
    metric.update_state(["alarm"], [0.1])
    metric.update_state(pd.Series(["quiet", "quiet", "alarm"]), [0.9, 0.8, 0.7])
    assert metric.classes == ["alarm", "quiet"]
    assert metric.result().tolist() == [[1, 1], [2, 0]]
    recalls = tm.recall_score([-1, 1, 1], [0.1, 0.2, 0.9], threshold=0.5, average=None)
    assert recalls.tolist() == [1, 0.5]


def test_zero_division_warns_once_unless_it_is_chosen():
    with pytest.warns(tm.UndefinedMetricWarning, match="zero_division=") as caught:
        assert tm.precision_score([0, 1, 2], [0, 0, 0], average="macro") == 1 / 9
    assert [warning.filename for warning in caught] == [__file__]
    assert np.isnan(tm.precision_score([0, 1], [0, 0], zero_division=np.nan))
    with pytest.warns(tm.UndefinedMetricWarning, match="no negative rows"):
        assert np.isnan(tm.specificity_score([1, 1], [1, 0], sample_weight=[0.1, 0.2]))
    with pytest.warns(tm.UndefinedMetricWarning, match="only one class"):
        assert np.isnan(tm.matthews_corrcoef([0, 1, 1], [1, 1, 1], sample_weight=[0.1, 0.2, 0.7]))


@pytest.mark.parametrize(
    ("metric", "last_class"),
    [
        (tm.F1Score(average="macro"), 1023),
        (tm.CohenKappaScore(weights="linear"), 127),
        (tm.Grouped(tm.F1Score(average="macro")), 1),
    ],
)
def test_a_device_finds_classes_up_to_a_limit(metric, last_class):
    groups = {"groups": [0] * 3} if isinstance(metric, tm.Grouped) else {}
    labels = off_host([-1, 0, last_class])
    assert metric.fresh()(labels, labels, **groups) in (1, {0: 1})
    with pytest.raises(tm.InputError, match=rf"to {last_class}\b.*: pass labels=range\(n\)"):
        metric.fresh()(labels + 1, labels, **groups)


def test_a_result_is_not_the_states_memory():
    metric = tm.ConfusionMatrix()
    metric([0, 1], [0, 1], [0.5, 0.5])[:] = 9
    assert metric.result().sum() == 1
