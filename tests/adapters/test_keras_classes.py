"""Each stand-in against Keras's own class. test_keras.py runs these on PyTorch too."""

import inspect

import keras
import numpy as np
import pytest

import tallymark as tm
import tallymark.keras as tk
from tests.adapters.test_keras import evaluate, passing_through
from tests.cases import binary_scores, labels, one_hot_rows, outputs, probability_rows, score_matrix
from tests.support import ROOT


def column(data):
    return lambda *size: [array[:, None] for array in data(*size)]


def as_logits(data):
    return lambda *size: [(pair := data(*size))[0], np.log(pair[1]) * 2 + 1]


def pixels(rng, rows):
    truth, scores = probability_rows(rng, rows * 6)
    truth[::11] = 255
    return truth.reshape(rows, 2, 3), scores.reshape(rows, 2, 3, 4)


def planes(rng, rows):
    return [np.moveaxis(a.reshape(rows, 3, 4), -1, 1) for a in one_hot_rows(rng, rows * 3)]


def at_the_edges(rng, rows):
    edges = (rng.integers(0, 200, rows) / 199).astype("float32")
    scores = (edges.view("int32") + rng.integers(-1, 2, rows) * (edges > 0) * (edges < 1)).astype(
        "int32"
    )
    return rng.integers(0, 2, (rows, 1)), scores.view("float32")[:, None]


BINARY = column(binary_scores)
CLASSES = [
    ("AUC", {}, BINARY),
    ("AUC", {}, at_the_edges),
    ("AUC", {"curve": "PR"}, BINARY),
    ("AUC", {"curve": "PR", "summation_method": "minoring", "num_thresholds": 11}, BINARY),
    ("AUC", {"curve": "PRGAIN", "summation_method": "majoring"}, BINARY),
    ("AUC", {"thresholds": [0.7, 0.3, 0.35], "from_logits": True}, as_logits(BINARY)),
    ("AUC", {"multi_label": True, "curve": "PR", "label_weights": [1, 2, 5]}, score_matrix),
    ("AUC", {"multi_label": True, "num_labels": 3}, score_matrix),
    ("AUC", {"label_weights": [1, 2, 5]}, score_matrix),
    ("AUC", {"num_thresholds": None, "thresholds": [0.3, 0.6]}, BINARY),
    ("Precision", {}, BINARY),
    ("Precision", {"thresholds": [0.7, 0.3, 0.99]}, score_matrix),
    ("Precision", {"top_k": 2, "class_id": 1}, one_hot_rows),
    ("Recall", {"thresholds": 0.3, "top_k": 1}, one_hot_rows),
    ("Recall", {"class_id": 2}, score_matrix),
    ("F1Score", {}, one_hot_rows),
    ("F1Score", {"threshold": 0.5}, BINARY),
    ("F1Score", {"average": "macro", "threshold": 0.3}, score_matrix),
    ("FBetaScore", {"average": "weighted", "beta": 2.0}, one_hot_rows),
    ("FBetaScore", {"average": "micro", "threshold": 0.6}, score_matrix),
    ("MeanIoU", {"num_classes": 6}, column(labels)),
    ("MeanIoU", {"num_classes": 4, "sparse_y_pred": False, "ignore_class": 255}, pixels),
    (
        "MeanIoU",
        {"num_classes": 4, "sparse_y_pred": False, "sparse_y_true": False, "axis": 1},
        planes,
    ),
    ("IoU", {"num_classes": 4, "target_class_ids": [1, 3], "ignore_class": 0}, column(labels)),
    ("BinaryIoU", {"threshold": 0.405, "target_class_ids": [1]}, BINARY),
    ("OneHotMeanIoU", {"num_classes": 4}, one_hot_rows),
    ("OneHotIoU", {"num_classes": 4, "target_class_ids": [0, 2]}, one_hot_rows),
    ("MeanAbsoluteError", {}, outputs),
    ("RootMeanSquaredError", {}, outputs),
    ("R2Score", {}, outputs),
    ("R2Score", {"class_aggregation": None}, outputs),
    ("R2Score", {"class_aggregation": "variance_weighted_average", "num_regressors": 9}, outputs),
    ("BinaryCrossentropy", {}, score_matrix),
    ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.2}, as_logits(BINARY)),
    ("CategoricalCrossentropy", {"label_smoothing": 0.1}, one_hot_rows),
    ("CategoricalCrossentropy", {"from_logits": True}, as_logits(one_hot_rows)),
    ("SparseCategoricalCrossentropy", {}, probability_rows),
    ("SparseCategoricalCrossentropy", {"from_logits": True}, as_logits(probability_rows)),
]


@pytest.mark.parametrize(("name", "options", "data"), CLASSES)
def test_it_gives_keras_value(name, options, data, rng):
    ours, theirs = getattr(tk, name)(**options), getattr(keras.metrics, name)(**options)
    assert ours.name.rstrip("_0123456789") == theirs.name.rstrip("_0123456789")
    ours = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(ours))
    ours.name = "ours"
    truth, pred = (array.astype("float32") for array in data(rng, 96))
    model = passing_through(pred.shape[1:], [ours], weighted=True)
    takes_row_weights = truth.ndim < 3 and "num_regressors" not in options
    for weight in [None, *[rng.integers(0, 4, 96)] * takes_row_weights]:
        for metric in ours, theirs:
            metric.reset_state()
            metric.update_state(truth, pred, sample_weight=weight)
        expected = keras.ops.convert_to_numpy(theirs.result())
        eager = ours.result()
        assert tuple(eager.shape) == expected.shape
        ours.reset_state()
        for found in eager, evaluate(model, truth, pred, sample_weight=weight)["ours"]:
            np.testing.assert_allclose(keras.ops.convert_to_numpy(found), expected, rtol=2e-5)


@pytest.mark.parametrize("name", sorted(set(tk.__all__) - {"KerasMetric"}))
def test_it_takes_keras_arguments_in_their_order(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters.values() for m in (tk, keras.metrics)
    )
    assert [(p.name, p.default) for p in ours][: len(theirs)] == [
        (p.name, p.default) for p in theirs
    ]


@pytest.mark.parametrize("name", ["BinaryAccuracy", "AUC", "Recall", "BinaryCrossentropy"])
@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="it has no stateless loops")
def test_a_stateless_loop_gets_its_variables_before_the_first_batch(name, rng):
    batch, values = [array.astype("float32") for array in BINARY(rng, 50)], []
    for metric in getattr(tk, name)(), getattr(keras.metrics, name)():
        variables = metric.stateless_update_state([v.value for v in metric.variables], *batch)
        values.append(float(metric.stateless_result(variables)))
    assert values[0] == pytest.approx(values[1], rel=1e-5)


def test_a_class_that_has_no_stand_in():
    with pytest.raises(AttributeError, match=r"keep keras\.metrics\.TruePositives"):
        tk.TruePositives()


def test_what_keras_would_score_in_silence():
    for metric, batch, message in (
        (tk.AUC(), ([0, 1], [-2.0, 3.0]), "from_logits=True"),
        (tk.Precision(), ([0, 2], [0.2, 0.7]), "must be 0 or 1"),
        (tk.F1Score(), ([[0], [1]], [[0.2], [0.7]]), "pass a threshold"),
        (tk.F1Score(), ([[0, 1]], [[0.2, np.nan]]), "missing value"),
        (tk.MeanIoU(2), ([0, 1], [0.2, 0.7]), "whole number"),
        (tk.MeanIoU(2), ([0, 2], [0, 1]), "no class 2"),
        (tk.R2Score(num_regressors=1), ([1, 2], [1, 2], [1, 2]), "weights"),
    ):
        with pytest.raises(tm.InputError, match=message):
            metric(*map(np.array, batch))


def assert_matches_keras(name, options, *batch):
    values = [getattr(module, name)(**options)(*batch) for module in (tk, keras.metrics)]
    np.testing.assert_allclose(*map(keras.ops.convert_to_numpy, values), rtol=1e-5)


def test_binary_crossentropy_clips_in_float32():
    y_true, y_pred = np.float32([[1, 0], [1, 0]]), np.float32([[1, 1], [1, 0]])
    assert float(tk.BinaryCrossentropy()(y_true, y_pred)) == pytest.approx(3.9856, abs=1e-4)
    assert_matches_keras("BinaryCrossentropy", {}, 1 - y_true, y_pred)
    with pytest.raises(tm.InputError, match="from_logits=True"):
        tk.BinaryCrossentropy()(y_true, y_pred * 2)


@pytest.mark.parametrize(
    ("name", "options", "weight"),
    [
        ("SparseCategoricalAccuracy", {}, [[1.0, 2, 5]]),
        ("SparseTopKCategoricalAccuracy", {"k": 2}, [[1.0, 2, 5]]),
        ("SparseCategoricalCrossentropy", {}, [[1.0, 2, 5]]),
        ("SparseCategoricalAccuracy", {}, [2.0]),
    ],
)
def test_one_row_of_weights_is_shared_by_every_row(name, options, weight, rng):
    y_true, y_pred = probability_rows(rng, 24)
    batch = y_true.reshape(8, 3), y_pred.reshape(8, 3, 4).astype("float32"), np.float32(weight)
    assert_matches_keras(name, options, *batch)
    if keras.backend.backend() != "tensorflow":
        metric = getattr(tk, name)(**options)
        expected = float(metric(*batch))
        metric.reset_state()
        variables = metric.stateless_update_state([metric.state.value], *batch)
        assert float(metric.stateless_result(variables)) == pytest.approx(expected, rel=1e-5)


def test_auc_with_an_empty_list_of_thresholds(rng):
    assert_matches_keras("AUC", {"thresholds": []}, *BINARY(rng, 20))


def test_a_threshold_outside_the_unit_interval_cuts_logits():
    y_true, logits = np.array([[1], [1], [0]]), np.array([[2.0], [1.0], [-1.0]])
    assert float(tk.F1Score("micro", 1.5)(y_true, logits)) == pytest.approx(2 / 3)
    assert float(tk.Recall(1.5)(y_true, logits)) == 0.5


SCORE_ROWS = np.float32([[0.1, 0.2, 0.7], [0.6, 0.3, 0.1]])
CLASSES_ON_AXIS_1 = np.moveaxis(np.stack([SCORE_ROWS] * 4, axis=1), -1, 1)


@pytest.mark.parametrize(
    ("name", "arguments", "batch", "advice", "expected"),
    [
        ("MeanIoU", [2], ([0, 2, 2], [0, 1, 2]), {"labels": range(3)}, 0.5),
        ("IoU", [2, [0, 1]], ([0, 2, 2], [0, 1, 2]), {"labels": range(3)}, 0.5),
        ("MeanIoU", [2], ([0, 1], [0.2, 0.7]), {"threshold": 0.5}, 1),
        ("MeanIoU", [3], ([[2] * 4, [0] * 4], CLASSES_ON_AXIS_1), {"class_axis": 1}, 1),
        (
            "SparseCategoricalCrossentropy",
            [],
            ([[2] * 4, [0] * 4], CLASSES_ON_AXIS_1),
            {"class_axis": 1},
            -np.log(0.7 * 0.6) / 2,
        ),
        (
            "SparseCategoricalCrossentropy",
            [],
            ([2, -100], SCORE_ROWS),
            {"ignore_index": -100},
            -np.log(0.7),
        ),
    ],
)
def test_the_option_that_an_error_advises_is_accepted(name, arguments, batch, advice, expected):
    metric_class, batch = getattr(tk, name), list(map(np.array, batch))
    (option,) = advice
    with pytest.raises(tm.InputError, match=f"{option}="):
        metric_class(*arguments)(*batch)
    metric = metric_class.from_config(metric_class(*arguments, **advice).get_config())
    assert float(metric(*batch)) == pytest.approx(expected)


def test_ignore_index_is_another_name_for_ignore_class():
    assert float(tk.MeanIoU(3, ignore_index=255)(np.array([2, 255]), SCORE_ROWS)) == 1
    with pytest.raises(tm.InputError, match="pass one"):
        tk.MeanIoU(2, ignore_class=255, ignore_index=-1)


def test_a_negative_number_of_regressors_is_refused():
    with pytest.raises(tm.InputError, match="num_regressors"):
        tk.R2Score(num_regressors=-1)


def test_a_stored_model_with_threshold_classes():
    y_true, y_pred = np.float32([[0], [1], [1], [0]]), np.float32([[0.25], [0.5], [0.75], [0.625]])
    model = keras.saving.load_model(ROOT / "tests/stored/format-1/classes.keras")
    expected = {
        "auc": keras.metrics.AUC(thresholds=[0.3, 0.6])(y_true, y_pred),
        "f1": 2 / 3,
        "iou": keras.metrics.BinaryIoU()(y_true, y_pred),
        "entropy": keras.metrics.BinaryCrossentropy()(y_true, y_pred),
    }
    logs = evaluate(model, y_true, y_pred)
    for name, value in expected.items():
        assert logs[name] == pytest.approx(float(value), rel=1e-5)


def test_a_one_hot_class_names_the_class_for_integer_labels():
    y_true = np.array([2, 1])
    for one_hot_metric, sparse_metric, expected in (
        (tk.CategoricalAccuracy(), tk.SparseCategoricalAccuracy(), 0.5),
        (tk.OneHotMeanIoU(3), tk.MeanIoU(3, sparse_y_pred=False), 1 / 3),
    ):
        with pytest.raises(tm.InputError, match="starts with Sparse, or MeanIoU or IoU with"):
            one_hot_metric(y_true, SCORE_ROWS)
        assert float(sparse_metric(y_true, SCORE_ROWS)) == pytest.approx(expected)
