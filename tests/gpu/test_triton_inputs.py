"""Dtypes, strides, widths and special values, against the Numba engine and exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics as sk

import tallymark as tm
from tallymark import ops
from tallymark.engines.triton import program
from tests.gpu.support import compute_on_cpu, is_fused, to_triton, update_fused
from tests.support import assert_same

FLOAT_DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def check_against_cpu(metric, *batch, rtol=1e-11):
    assert_same(update_fused(metric.fresh(), *batch).result(), compute_on_cpu(metric, batch), rtol)


def create_logit_suite(**options):
    return tm.Suite(
        [
            tm.LogLoss(from_logits=True, **options),
            tm.Perplexity(from_logits=True, **options),
            tm.Accuracy(**options),
            tm.Accuracy(top_k=5, **options),
            tm.CalibrationError(from_logits=True, **options),
        ]
    )


def create_logits(rng, row_shape, class_count, dtype=torch.float32):
    """Rounded, so that many scores tie. Half of the labels are the argmax."""
    logits = (rng.normal(size=(*row_shape, class_count)) * 4).round() / 2
    labels = np.where(
        rng.random(row_shape) < 0.5, logits.argmax(-1), rng.integers(0, class_count, row_shape)
    )
    return to_triton(labels), to_triton(logits, dtype)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("class_count", [7, 4099])
def test_triton_reduces_logits_of_each_precision(dtype, class_count, rng):
    labels, logits = create_logits(rng, (9,), class_count, dtype)
    labels[[0, 4]], logits[4] = -100, math.nan
    rtol = 1e-11 if dtype is torch.float64 else 1e-6
    check_against_cpu(create_logit_suite(ignore_index=-100), labels, logits, rtol=rtol)


@pytest.mark.parametrize("class_count", [64, 65, 127, 128, 129, 333])
def test_triton_reads_every_column_at_tile_edges(class_count, rng, small_tiles):
    logits = rng.normal(size=(8, class_count))
    labels = np.array([0, 1, 62, 63, -64, -63, -2, -1]) % class_count
    logits[np.arange(8), labels] = 9
    batch = to_triton(labels), to_triton(logits, torch.bfloat16)
    suite = tm.Suite([tm.Accuracy(), tm.LogLoss(from_logits=True)])
    check_against_cpu(suite, *batch, rtol=1e-6)


@pytest.mark.parametrize("class_count", [3, 201])
def test_triton_handles_infinite_logits(class_count, small_tiles):
    logits = np.zeros((5, class_count))
    logits[0, [0, -1]], logits[1], logits[2, 1:], logits[3, 0] = np.inf, -np.inf, -np.inf, np.inf
    logits[4, :-1] = -np.inf
    batch = to_triton([0, 0, 0, 0, class_count - 1]), to_triton(logits, torch.float32)
    suite = tm.Suite({"loss": tm.LogLoss(from_logits=True), "accuracy": tm.Accuracy()})
    expected = {"loss": math.log(2 * class_count) / 5, "accuracy": 1.0}
    assert_same(update_fused(suite, *batch).result(), expected, 1e-7)


def test_triton_keeps_the_loss_of_confident_predictions(rng, small_tiles):
    logits = rng.normal(size=(6, 201)).astype(np.float32) + 1000
    labels = rng.integers(0, 201, 6)
    logits[np.arange(6), labels] += 25
    gaps = logits.astype(float) - logits[np.arange(6), labels, None]
    expected = np.log1p(np.exp(gaps).sum(1, where=gaps < 0)).mean()
    metric = update_fused(tm.LogLoss(from_logits=True), to_triton(labels), to_triton(logits))
    assert metric.result() == pytest.approx(expected, rel=1e-6, abs=0)


LOGIT_VIEWS = {
    "shifted tokens": lambda labels, logits: (labels[:, 1:], logits[:, :-1], -1),
    "every other column": lambda labels, logits: (labels // 2, logits[..., ::2], -1),
    "misaligned": lambda labels, logits: (labels // 2, logits[..., 1:], -1),
    "transposed rows": lambda labels, logits: (labels.T, logits.transpose(0, 1), -1),
    "classes last in memory": lambda labels, logits: (labels, logits.transpose(1, 2), 1),
    "planar": lambda labels, logits: (labels, logits.transpose(1, 2).contiguous(), 1),
    "classes first": lambda labels, logits: (labels, logits.permute(2, 0, 1).contiguous(), 0),
    "repeated rows": lambda labels, logits: (labels, logits[:1].expand(3, -1, -1), -1),
}


@pytest.mark.parametrize("view", LOGIT_VIEWS)
@pytest.mark.parametrize(("length", "class_count"), [(40, 6), (4, 70)])
def test_triton_reads_strided_logits(view, length, class_count, rng, small_tiles):
    labels, logits, axis = LOGIT_VIEWS[view](*create_logits(rng, (3, length), class_count))
    suite = tm.Suite(
        [tm.LogLoss(from_logits=True, class_axis=axis), tm.AccuracyScore(class_axis=axis)]
    )
    check_against_cpu(suite, labels, logits, to_triton(rng.random(len(labels))), rtol=1e-6)


@settings(max_examples=12)
@given(
    shape=st.lists(st.integers(1, 7), min_size=1, max_size=4),
    step=st.integers(1, 2),
    random=st.randoms(),
)
def test_triton_pairs_elements_of_any_strides(shape, step, random):
    rng = np.random.default_rng(random.getrandbits(32))
    order = random.sample(range(len(shape)), len(shape))
    y_true = to_triton(rng.normal(size=[shape[axis] for axis in order]))
    y_true = y_true.permute(*np.argsort(order).tolist())
    y_pred = to_triton(rng.normal(size=[*shape[:-1], shape[-1] * step + 1]))[..., 1::step]
    check_against_cpu(tm.MeanSquaredError(), y_true, y_pred, to_triton(rng.random(shape[0]) + 1))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.float16], ids=str
)
def test_triton_counts_labels_of_each_dtype(dtype, rng):
    y_true, y_pred = (to_triton(rng.integers(0, 120, 300), dtype) for _ in range(2))
    metrics = [
        tm.Accuracy(ignore_index=300),
        tm.RecallScore(average="micro", labels=range(-1, 300)),
        tm.MeanSquaredError(),
    ]
    check_against_cpu(tm.Suite(metrics), y_true, y_pred)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_triton_reads_wide_unsigned_integers(dtype):
    largest = torch.iinfo(dtype).max
    y_true, y_pred = (np.array([0, 7, x], str(dtype)[6:]) for x in (largest, largest - 3))
    suite = tm.Suite({"accuracy": tm.Accuracy(ignore_index=7), "error": tm.MeanSquaredError()})
    expected = {"accuracy": 0.5, "error": 3}
    assert update_fused(suite, to_triton(y_true), to_triton(y_pred)).result() == expected
    if dtype is not torch.uint64:  # A list of weights selects the Array API engine.
        assert suite.score(to_triton(y_true), to_triton(y_pred), [1, 1, 1]) == expected


def test_triton_compares_labels_exactly():
    batch = to_triton([2, 3, 2**53 + 1]), to_triton(np.array([2.0, 3.001, 2.0**53]))
    assert update_fused(tm.Accuracy(), *batch).result() == 1 / 3
    batch = to_triton([2**62 + 3]), to_triton([2**62])
    assert update_fused(tm.MeanSquaredError(), *batch).result() == 9


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_triton_rounds_the_threshold_to_the_scores(dtype):
    batch = to_triton([0, 1]), to_triton([0.3, 0.31], dtype)
    assert update_fused(tm.Accuracy(threshold=0.3), *batch).result() == 1


def test_triton_does_not_overflow_half_precision():
    batch = to_triton([0.0, 0], torch.float16), to_triton([60000.0, 0], torch.float16)
    assert update_fused(tm.MeanSquaredError(), *batch).result() == 60000**2 / 2


@pytest.mark.parametrize("group_count", [1, 3, 300], ids=["lanes", "dense", "atomics"])
def test_triton_keeps_small_terms_beside_a_large_sum(group_count):
    metric = tm.MeanAbsoluteError()
    groups = None if group_count == 1 else to_triton([0])
    metric = metric if groups is None else tm.Grouped(metric, n_groups=group_count)
    values = [1e16, *[1.0] * 6]
    for value in values:
        update_fused(metric, to_triton([value]), to_triton([0.0]), None, groups)
    assert metric.total == sum(map(Fraction, values))


@pytest.mark.parametrize("column_count", [1, 3, 70])
def test_triton_centres_moments_on_drifting_data(column_count, rng, small_tiles, monkeypatch):
    monkeypatch.setattr(program, "MAX_PROGRAM_COUNT", 2)
    monkeypatch.setattr(program, "_MIN_PROGRAM_COUNT", 2)
    row_count = 300 // column_count
    y_true = np.sort(rng.normal(size=(row_count, column_count)), axis=0) + 1e9
    y_pred = y_true + rng.normal(size=y_true.shape) / 4
    weights = rng.random(row_count)
    y_true[0], weights[0] = 0, 1e-30  # An outlier must not become the shift.
    metric = tm.R2Score(multioutput="raw_values", nan_policy="propagate")
    for _ in range(2):
        update_fused(metric, *map(to_triton, (y_true, y_pred, weights)))
    options = {"sample_weight": weights, "multioutput": "raw_values"}
    assert_same(metric.result(), sk.r2_score(y_true - 1e9, y_pred - 1e9, **options))


def test_triton_finds_no_spread_in_a_constant(rng, small_tiles):
    batch = np.full(150, 0.1), rng.random(150), rng.random(150)
    metric = update_fused(tm.R2Score(), *map(to_triton, batch))
    with pytest.warns(tm.UndefinedMetricWarning):
        assert math.isnan(metric.result())


@pytest.mark.parametrize("is_weighted", [False, True])
def test_triton_finds_classes_without_labels(is_weighted, rng):
    y_true = rng.choice([-1, 0, 5, 14, 15, 30, 31, 32, 127, 1023], 400)
    y_pred = np.where(rng.random(400) < 0.5, y_true, rng.permutation(y_true))
    weights = rng.random(400) if is_weighted else None
    extras = [to_triton(weights)] if is_weighted else []
    metric = update_fused(tm.F1Score(average="macro"), *map(to_triton, (y_true, y_pred)), *extras)
    assert_same(
        metric.result(), sk.f1_score(y_true, y_pred, average="macro", sample_weight=weights)
    )
    y_true, y_pred = y_true.clip(max=127), y_pred.clip(max=127)
    metric = update_fused(tm.ConfusionMatrix(), *map(to_triton, (y_true, y_pred)), *extras)
    assert_same(metric.result(), sk.confusion_matrix(y_true, y_pred, sample_weight=weights))


def test_triton_names_the_class_limit_and_its_fix():
    batch = to_triton([0, 1024]), to_triton([0, 1024])
    with pytest.raises(tm.InputError, match=r"from -1 to 1023.*: pass labels=range\(n\)"):
        tm.f1_score(*batch, average="macro")
    assert tm.f1_score(*batch, average="weighted", labels=range(1025), zero_division=0) == 1


OPTION_CASES = {
    "renamed columns": (tm.F1Score(average=None, labels=[9, 4, 7]), [4, 7, 9], "scores"),
    "positive label": (tm.RecallScore(threshold=0.5, pos_label=7), [3, 7], "score"),
    "minus one": (tm.BrierScoreLoss(), [-1, 1], "score"),
    "missed answers": (tm.F1Score(average="macro", nan_policy="miss"), [0, 1, 2], "answers"),
    "missed accuracy": (tm.Accuracy(nan_policy="miss"), [0, 1, 2], "answers"),
    "many bins": (tm.CalibrationError(n_bins=200), [0, 1], "score"),
    "thresholds": (tm.F1Score(average=None, threshold=[0.2, 0.5, 0.7]), [0, 1], "matrix"),
    "soft truth": (tm.LogLoss(from_logits=True), [1 / 3], "matrix"),
}


@pytest.mark.parametrize("name", OPTION_CASES)
@pytest.mark.parametrize("weight", [None, np.float32(2.5)])
def test_triton_applies_options(name, weight, rng):
    metric, classes, form = OPTION_CASES[name]
    y_true = rng.choice(classes, (90, 3) if form == "matrix" else 90)
    y_pred = rng.random(90 if form == "score" else (90, 3))
    y_pred = rng.choice([0, 1, 2, np.nan], 90) if form == "answers" else y_pred
    check_against_cpu(metric, to_triton(y_true), to_triton(y_pred), weight)


@pytest.mark.parametrize(
    ("metric", "batch", "message"),
    [
        (tm.Accuracy(), ([0, 2**40, -1], np.eye(3)), "2 of .* a label outside the score row"),
        (tm.LogLoss(), ([0, 1], [[0.2, 0.2], [0.5, 0.5]]), "1 of .* sum to 1"),
        (tm.LogLoss(), ([[1, 1], [0, 0]], [[0.5, 0.5]] * 2), "2 of .* must mark one class"),
        (tm.MeanPoissonDeviance(), ([1.0, 1], [0.0, 1]), "1 of .* needs y_pred above 0"),
        (tm.F1Score(average="macro"), ([0, 1], [0.5, np.inf]), "2 of .* whole number"),
        (tm.BrierScoreLoss(), ([0, 1, 2], [0.5] * 3), "needs pos_label"),
        (tm.Grouped(tm.Accuracy(), n_groups=2), ([0, 1], [0, 1], None, [-1, 2]), "2 of .* group"),
    ],
)
def test_triton_reports_values_outside_the_domain(metric, batch, message):
    tensors = [None if values is None else to_triton(values) for values in batch]
    with pytest.raises(tm.InputError, match=message):
        update_fused(metric.fresh(), *tensors).result()


def test_triton_traces_a_users_function(rng):
    def compute_cost(y_true, y_pred):
        error = abs(y_true - y_pred)
        return (
            ops.where(error > 0.5, ops.log1p(error) ** 2, -error / 3) + (error > 1) + (y_true < 0)
        )

    y_true, y_pred = rng.normal(size=(2, 300))
    error = abs(y_true - y_pred)
    expected = np.where(error > 0.5, np.log1p(error) ** 2, -error / 3) + (error > 1) + (y_true < 0)
    metric = update_fused(tm.MeanOf(compute_cost), to_triton(y_true), to_triton(y_pred))
    assert_same(metric.result(), expected.mean())


def test_triton_traces_an_expression_deeper_than_the_recursion_limit():
    def add_repeatedly(y_true, y_pred):
        for _ in range(1200):
            y_true = y_true + y_pred
        return y_true

    assert (
        update_fused(tm.MeanOf(add_repeatedly), to_triton([1.0]), to_triton([2.0])).result() == 2401
    )


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        (lambda a, b: abs(a - b) ** 1.3, lambda a, b: abs(a - b) ** 1.3),
        (lambda a, b: torch.erf(a - b), lambda a, b: special.erf(a - b)),
    ],
)
def test_triton_leaves_untraceable_functions_to_the_array_api(function, oracle, rng):
    arrays, metric = rng.normal(size=(2, 50)), tm.MeanOf(function)
    tensors = list(map(to_triton, arrays))
    assert not is_fused(metric, *tensors)
    assert_same(metric(*tensors), oracle(*arrays).mean())
