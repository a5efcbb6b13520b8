"""Small batches may wait to be measured together. No caller may be able to tell."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import tallymark as tm
from tallymark.inputs.batch import gather
from tallymark.runtime.dispatch import measure
from tests.cases import CASES, binary_scores, labels, probability_rows, values
from tests.support import assert_same


def waiting(metric):
    backlog = metric._stream._contents[1]
    return backlog.truths if backlog else 0


def started(metric, *batch, **groups):
    """`metric` with three such batches, of which the last two wait."""
    for _ in range(3):
        metric.update_state(*batch, **groups)
    assert waiting(metric) == 2 * np.prod(batch[0].shape)
    return metric


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_fault_is_raised_by_its_own_update(case, rng):
    truth, pred = case.data(rng, 60)
    weight, metric = rng.random(60), case.metric()
    for _ in range(3):
        metric.update_state(truth, pred, weight)
    has_rules_of_rows = case.data.__name__ in ("one_hot_rows", "distributions", "intervals")
    assert waiting(metric) == (0 if has_rules_of_rows else 2 * truth.size)
    with pytest.raises(tm.InputError, match=r"sample_weight is -1\.0 at row 59"):
        metric.update_state(truth, pred, np.append(weight[1:], -1))
    if pred.dtype.kind == "f":
        with pytest.raises(tm.InputError, match="row 0"):
            metric.update_state(truth, pred * np.nan, weight)
    assert_same(metric.result(), case.oracle(truth, pred, sample_weight=3 * weight))


@pytest.mark.parametrize(
    ("metric", "data", "side", "value", "message"),
    [
        (tm.RocAucScore(), binary_scores, 0, 2, "needs pos_label"),
        (tm.RocAucScore(pos_label=1), binary_scores, 0, -1, "two classes"),
        (tm.CalibrationError(), binary_scores, 1, 1.5, "between 0 and 1"),
        (tm.Accuracy(), probability_rows, 0, 4, "from 0 to 3"),
        (tm.Accuracy(), probability_rows, 0, 0.5, "whole number"),
        (tm.LogLoss(), probability_rows, 1, -0.1, "between 0 and 1"),
        (tm.F1Score(average="macro"), labels, 1, 0.5, "whole number"),
        (tm.Suite([tm.R2Score(), tm.MeanGammaDeviance()]), values, 0, 0, "above 0"),
    ],
)
def test_a_value_outside_the_domain_cannot_wait(metric, data, side, value, message, rng):
    batch = [array.astype(float) for array in data(rng, 60)]
    metric, expected = started(metric.fresh(), *batch), metric.score(*batch)
    batch[side].flat[-1] = value
    with pytest.raises(tm.InputError, match=message):
        metric.update_state(*batch)
    assert_same(metric.result(), expected)


def test_a_batch_that_would_pass_a_limit_cannot_wait():
    few, many = np.arange(4), np.arange(12_000)
    matrix = started(tm.ConfusionMatrix(), few, few)
    with pytest.raises(tm.InputError, match="limit is"):
        matrix.update_state(many, many)
    assert (matrix.result() == 3 * np.eye(4)).all()
    grouped = started(tm.Grouped(tm.F1Score(average="macro")), few, few, groups=few)
    with pytest.raises(tm.InputError, match="limit is"):
        grouped.update_state(many, many, groups=many)
    assert grouped.counts == dict.fromkeys(range(4), 3)


def test_labels_of_another_kind_cannot_wait():
    metric = tm.RecallScore(average="macro", nan_policy="omit")
    metric.update_state(["a", "b"], ["a", "a"])
    metric.update_state(np.array([np.nan]), np.array([np.nan]))
    with pytest.raises(tm.InputError, match="text and numbers"):
        metric.update_state(np.array([1.0]), np.array([1.0]))
    assert metric.result() == 0.5


def test_classes_along_the_first_axis_cannot_wait():
    metric = tm.Accuracy(class_axis=0)
    for _ in range(4):
        metric.update_state(np.array([0, 1]), np.array([[0.9, 0.8], [0.1, 0.2]]))
    assert (metric.result(), metric.count) == (0.5, 8)


def test_a_waiting_batch_is_a_copy(rng):
    truth, pred = map(torch.from_numpy, binary_scores(rng, 60))
    expected = sk.roc_auc_score(truth, pred)
    metric = started(tm.RocAucScore(), truth, pred.requires_grad_())
    truth.zero_()
    pred.detach().zero_()
    assert_same(metric.result(), expected)


def test_every_way_of_reading_a_metric_sees_the_waiting_rows(rng):
    batch = labels(rng, 60)
    readers = {
        "copy": lambda metric: copy.copy(metric).count,
        "pickle": lambda metric: pickle.loads(pickle.dumps(metric)).count,
        "sum": lambda metric: (metric.fresh() + metric).count,
        "member": lambda metric: metric["f1"].count,
        "rows": lambda metric: metric.rows_seen,
    }
    for name, read in readers.items():
        metric = started(tm.Suite({"f1": tm.F1Score(average="macro")}), *batch)
        assert (read(metric), metric.count) == (180, 180), name
    started(metric.fresh(), *batch).reset_state()
    twin = copy.copy(metric := started(metric.fresh(), *batch))
    twin.update_state(*batch)
    metric.reset_state()
    assert (metric.count, twin.count) == (0, 240)


def test_threads_that_update_and_read_lose_no_rows(rng):
    metric, batch = tm.ConfusionMatrix(), labels(rng, 50)

    def work(thread):
        for step in range(600):
            metric.update_state(*batch)
            if step % (7 + 50 * thread) == 0:
                metric.result()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (metric.result() == 8 * 600 * sk.confusion_matrix(*batch)).all()


def test_memory_does_not_grow_with_the_stream(rng):
    metric = started(tm.R2Score(), *(batch := values(rng, 1000)))
    tracemalloc.start()
    for _ in range(2000):
        metric.update_state(*batch)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3_000_000  # Of the 32 MB that went through.


def add_at_once(metric, truth, pred, groups):
    metric.add_states(measure(metric.statistics, gather(truth, pred, None, groups)))


_ROW = st.tuples(st.sampled_from([0, 1, 2, 70, -100, 0.5, np.nan]), st.sampled_from([0, 1, 2, 500]))


@given(st.lists(st.lists(_ROW, min_size=1, max_size=3), max_size=12), st.booleans())
def test_waiting_changes_no_error_and_no_result(batches, as_columns):
    members = [tm.ConfusionMatrix(ignore_index=-100), tm.AccuracyScore(nan_policy="omit")]
    for member in members:
        patient, prompt = tm.Grouped(member), tm.Grouped(member)
        for rows in batches:
            truth, pred = np.array(rows, float).T
            batch = (truth[:, None], pred[:, None]) if as_columns else (truth, pred)
            groups, errors = pred.astype(int) % 3, []
            for update in (patient.update_state, partial(add_at_once, prompt)):
                try:
                    errors.append(update(*batch, groups=groups))
                except tm.InputError as error:
                    errors.append(str(error))
            assert errors[0] == errors[1]
        assert_same(patient.result(), prompt.result(), rtol=0)


def positive_share(truth, prediction):
    if truth <= 0:
        raise ValueError("the target must be positive")
    return prediction / truth


def test_a_users_function_may_raise_so_its_batches_never_wait():
    metric = tm.MeanOf(positive_share)
    metric.update_state([2.0], [1.0])
    with pytest.raises(ValueError, match="must be positive"):
        metric.update_state([0.0], [1.0])
    assert metric.result() == 0.5


def test_tensors_that_share_a_signature_but_not_a_layout(rng):
    truth, pred = (torch.from_numpy(array).float() for array in values(rng, 60))
    others = [
        torch.stack([pred, truth], 1)[:, 0],
        torch._neg_view(-pred),
        pred.to_sparse(),
        pred.clone().requires_grad_(),
    ]
    for order in others, others[::-1]:
        metric = tm.MeanSquaredError()
        for other in order * 3:
            metric.update_state(truth, other)
            metric.update_state(truth, pred)
        assert_same(metric.result(), sk.mean_squared_error(truth.double(), pred.double()))


@pytest.mark.parametrize("class_axis", [-1, 1])
def test_sequences_of_any_length_wait_together(class_axis, rng):
    metric, pairs = tm.F1Score(average="macro", ignore_index=-1, class_axis=class_axis), []
    for length in range(2, 9):
        truth, scores = rng.integers(-1, 9, (3, length)), rng.random((3, length, 9))
        batch = truth, np.moveaxis(scores, -1, class_axis)
        metric.update_state(*map(torch.from_numpy, batch))
        pairs.append([truth[truth >= 0], scores.argmax(-1)[truth >= 0]])
    assert waiting(metric) == 3 * sum(range(3, 9))
    assert_same(metric.result(), sk.f1_score(*np.hstack(pairs), average="macro"))


def test_a_weight_and_a_group_for_each_row_of_several_outputs(rng):
    truth, pred, weight = *rng.random((2, 60, 3)), rng.random(60)
    members = {"r2": sk.r2_score, "mse": sk.mean_squared_error}
    suite = tm.Grouped(tm.Suite({"r2": tm.R2Score(), "mse": tm.MeanSquaredError()}))
    found = started(suite, truth, pred, weight, groups=np.arange(60) % 2).result()[1]
    odd = truth[1::2], pred[1::2]
    assert_same(found, {k: f(*odd, sample_weight=weight[1::2]) for k, f in members.items()})
