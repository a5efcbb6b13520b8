"""Input that could give a wrong number in silence: it gives the right one, or is refused."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tallymark as tm
from tests.cases import CASES, binary_scores, probability_rows, score_matrix
from tests.support import assert_same, both_engines, off_host, on_numpy, run_python


@both_engines
def test_masks_with_their_classes_on_the_second_axis(on, rng):
    truth = np.ones((1, 3, 4, 4), int)
    pred = truth * np.array([1, 0, 0])[:, None, None]
    options = {"class_axis": 1, "multilabel": True, "average": "macro"}
    assert tm.f1_score(on(truth), on(pred), **options) == pytest.approx(1 / 3)

    truth, pred, weight = (
        rng.integers(0, 2, (5, 3, 4)),
        rng.random((5, 3, 4)),
        rng.random((5, 3, 4)),
    )
    rows = [array.transpose(0, 2, 1).reshape(-1, 3) for array in (truth, pred, weight)]
    for metric, own in (tm.F1Score, {"threshold": 0.5}), (tm.RocAucScore, {}):
        streamed = metric(**options, **own)
        for _ in range(3):
            streamed.update_state(on(truth), on(pred), on(weight))
        assert_same(streamed.result(), metric(average="macro", **own).score(*rows))
    with pytest.raises(tm.InputError, match="only with multilabel=True"):
        tm.f1_score(truth, truth, class_axis=1, average="macro")
    with pytest.raises(tm.InputError, match="has no class_axis=3"):
        tm.f1_score(truth, truth, class_axis=3, multilabel=True, average="macro")


@both_engines
@pytest.mark.parametrize(
    "kind", [tm.LogLoss, tm.Perplexity, tm.BrierScoreLoss, tm.CalibrationError]
)
def test_rows_that_are_no_distribution(kind, on, rng):
    truth, good = probability_rows(rng, 30)
    for rows in good.round(2), good.astype(np.float16):
        assert kind()(on(truth), on(rows)) == pytest.approx(kind()(truth, good), abs=0.1)
    for bad in np.ones_like(good), good / 2:
        metric = kind()
        with pytest.raises(tm.InputError, match="sum to 1"):
            (
                [metric.update_state(on(truth), on(rows)) for rows in (good, good, bad)],
                metric.result(),
            )
    weight = np.arange(30) > 0
    assert_same(
        kind()(on(truth), on(good * weight[:, None]), on(weight)), kind()(truth[1:], good[1:])
    )


@pytest.mark.parametrize("logits", [[[2.5, 1.1, 0.1], [0.2, 1.3, 2.7]], [[2, 1, 0], [0, 1, 2]]])
def test_soft_truth_is_not_compared_element_by_element(logits):
    soft = [[0.7, 0.3, 0], [0, 0.4, 0.6]]
    with pytest.raises(tm.InputError, match="one_hot=True"):
        tm.accuracy(soft, logits)
    assert tm.accuracy(soft, logits, one_hot=True) == 1
    assert tm.accuracy([0.5, 0.25], [0.5, 0.5]) == 0.5


def test_labels_that_cannot_be_meant(rng):
    with pytest.raises(tm.InputError, match="1 is positive"):
        tm.average_precision_score(*score_matrix(rng, 20), pos_label=0)
    with pytest.raises(tm.InputError, match="None of labels"):
        tm.confusion_matrix([0, 1], [1, 1], labels=[5, 6])
    found = tm.Grouped(tm.ConfusionMatrix(labels=[5]))([0, 5], [0, 5], groups=["a", "b"])
    assert_same(found, {"a": [[0]], "b": [[1]]})


SCALE = ["low", "mid", "high"]
ORDERED = {
    "pandas": lambda codes: pd.Series(pd.Categorical.from_codes(codes, SCALE, ordered=True)),
    "numbers": lambda codes: pd.Series(pd.Categorical.from_codes(codes, [5, 1, 3], ordered=True)),
    "Polars": lambda codes: pl.Series([SCALE[k] for k in codes], dtype=pl.Enum(SCALE)),
    "Arrow": lambda codes: pa.DictionaryArray.from_arrays(codes, SCALE, ordered=True),
}


@pytest.mark.parametrize("kind", ORDERED)
def test_weighted_kappa_follows_ordered_categories(kind):
    truth, pred = map(ORDERED[kind], ([0, 0, 1, 1, 2, 2], [0, 1, 1, 0, 2, 0]))
    kappa = tm.CohenKappaScore(weights="quadratic", name="kappa")
    frame = {
        "pandas": pd.DataFrame,
        "numbers": pd.DataFrame,
        "Polars": pl.DataFrame,
        "Arrow": pa.table,
    }[kind]
    values = [
        kappa.score(truth, pred),
        kappa.score(truth, np.array(pred.to_pylist() if kind == "Arrow" else pred.to_list())),
        tm.Suite([kappa, tm.ConfusionMatrix()])(truth, pred)["kappa"],
        tm.interval(kappa, truth, pred, n_resamples=20).value,
        tm.evaluate(frame({"label": truth, "pred": pred}), metrics=[kappa])["kappa"],
    ]
    assert values == pytest.approx([0.25] * 5)


def test_a_label_off_the_scale_is_named():
    with pytest.raises(tm.InputError, match="'top' is not among the ordered"):
        tm.cohen_kappa_score(ORDERED["pandas"]([0, 1]), ["low", "top"], weights="linear")


def test_columns_whose_names_disagree_with_their_places():
    scores = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], columns=[1, 0])
    for score in tm.accuracy, lambda *batch: tm.interval("accuracy", *batch):
        with pytest.raises(tm.InputError, match="another order"):
            score([1, 0], scores)
    assert tm.accuracy([1, 0], scores, labels=[1, 0]) == 1
    truth = pl.DataFrame({"a": [1.0, 2], "b": [5.0, 9]})
    with pytest.raises(tm.InputError, match="y_true has them in another order"):
        tm.mean_squared_error(truth, truth["b", "a"])


@given(st.floats(2.0**-10, 0.99), st.sampled_from([torch.float32, torch.float16, torch.bfloat16]))
def test_a_threshold_is_compared_as_pytorch_compares_it(threshold, dtype):
    near = torch.tensor([threshold], dtype=torch.float64).to(dtype)
    scores = torch.cat([near.nextafter(near * 0), near, near.nextafter(near * 2)])
    truth = torch.tensor([0, 0, 1])
    assert (scores > threshold).tolist() == truth.tolist()
    for pred in scores, scores.as_subclass(type(off_host(0))):
        assert tm.accuracy(truth, pred, threshold=threshold) == 1
        assert tm.f1_score(truth, pred, threshold=threshold) == 1
        matrices = truth.repeat(2, 1).T, pred.repeat(2, 1).T
        for cut in threshold, [threshold] * 2:
            assert tm.hamming_loss(*matrices, threshold=cut) == 0
    with on_numpy():
        assert tm.Accuracy(threshold=threshold).score(truth, scores) == 1
    for labels in truth, [0, 1, 1], [1, 1, 1]:
        with pytest.warns() if sum(labels) == 3 else np.errstate():
            best = tm.best_threshold(labels, scores).threshold
        assert tm.accuracy(labels, scores, threshold=best) == 1


def test_an_interval_of_half_precision_on_a_device(rng):
    truth, pred = torch.tensor(rng.random((2, 50))).bfloat16()
    on_device = [x.as_subclass(type(off_host(0))).requires_grad_() for x in (truth, pred)]
    assert tm.interval("mse", *on_device) == tm.interval("mse", truth.detach(), pred.detach())


def test_a_third_model_is_not_taken_for_weights():
    with pytest.raises(TypeError, match="positional"):
        tm.compare(tm.Accuracy(), [1, 0], [1, 0], [1, 1], [0, 1])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_state_travels_through_torch_and_as_lists(case, rng):
    truth, pred = case.data(rng, 40)
    for weight in 1.0, 0.0:
        metric, file = case.metric(), io.BytesIO()
        metric.update_state(truth, pred, weight)
        torch.save({"metric": metric.state_dict()}, file)
        file.seek(0)
        as_lists = {key: np.asarray(value).tolist() for key, value in metric.state_dict().items()}
        for carried in torch.load(file)["metric"], as_lists:
            loaded, expected = case.metric(), copy.copy(metric)
            loaded.load_state_dict(carried)
            assert loaded.rows_seen == metric.rows_seen
            assert_same(loaded(truth, pred), expected(truth, pred))


def test_a_state_dict_needs_nothing_of_ours_to_be_read(tmp_path):
    metric = tm.F1Score(average="macro")
    metric.update_state(["a", "b"], ["a", "a"])
    torch.save(metric.state_dict(), tmp_path / "state.pt")
    assert (
        run_python(
            "import sys, torch; print(torch.load(sys.argv[1])['format'])", tmp_path / "state.pt"
        )
        == "1"
    )
    assert type(pickle.loads(pickle.dumps(metric.state_dict()))["0.sums"]) is np.ndarray


@pytest.mark.parametrize(
    ("habit", "error", "ours"),
    [
        (lambda: tm.Accuracy().update, AttributeError, r"update_state\(y_true, y_pred\)"),
        (lambda: tm.Suite([tm.Accuracy()]).compute(), AttributeError, r"result\(\)"),
        (lambda: tm.R2Score().reset(), AttributeError, r"reset_state\(\)"),
        (lambda: tm.F1Score(num_classes=3), TypeError, r"labels=range\(n\)"),
        (lambda: tm.accuracy([1], [1], task="binary"), TypeError, "threshold="),
        (lambda: tm.Accuracy().update_state([1]), TypeError, "y_true and y_pred"),
    ],
)
def test_a_habit_from_torchmetrics_gets_our_name(habit, error, ours):
    with pytest.raises(error, match=ours):
        habit()


def test_calibration_of_a_named_class(rng):
    truth, scores = binary_scores(rng, 100)
    with pytest.raises(tm.InputError, match="pass its column alone"):
        tm.calibration_error(truth, np.stack([1 - scores, scores], 1), pos_label=1)
    rows = {"label": np.array(["ham", "spam"])[truth], "prob_spam": scores, "prob_ham": 1 - scores}
    assert_same(
        tm.evaluate(rows, metrics=["ece"], pos_label="spam")["ece"],
        tm.calibration_error(truth, scores),
    )
