"""Fused accumulators beside ordinary states: merging, saving, failing and counting launches."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import numpy as np
import pytest
import torch
from sklearn import metrics as sk

import tallymark as tm
from tallymark.inputs.batch import Arrays
from tallymark.inputs.spec import InputSpec
from tallymark.lightning import as_lightning
from tallymark.runtime import fixed_shape, fused_accumulators, fused_launch
from tallymark.statistics import state
from tallymark.statistics.class_counts import ClassCounts
from tallymark.statistics.histograms import ThresholdHistogram
from tests.cases import CASES, labels, outputs, probability_rows, score_matrix
from tests.gpu.support import compute_on_cpu, requires_gpu, to_cpu, to_triton, update_fused
from tests.support import assert_same, off_host
from tests.test_device_budgets import Meter


def create_suite():
    return tm.Suite([tm.Accuracy(), tm.LogLoss(), tm.ConfusionMatrix(), tm.RocAucScore()])


@pytest.fixture
def batches(rng):
    return [tuple(map(to_triton, probability_rows(rng, size))) for size in (40, 17, 64)]


@pytest.fixture
def launched_sources(monkeypatch):
    """The source of each kernel that is launched."""
    sources, load_launcher = [], fused_launch._load_launcher

    def load_recording_launcher(source, device_index):
        run, handles = load_launcher(source, device_index)
        return lambda *arguments: (sources.append(source), run(*arguments)), handles

    monkeypatch.setattr(fused_launch, "_load_launcher", load_recording_launcher)
    return sources


def test_triton_update_is_one_launch_and_no_operator(batches, launched_sources):
    suite = tm.Suite([tm.Accuracy(top_k=2), tm.LogLoss(), tm.F1Score(average="macro")])
    suite.update_state(*batches[0], 2)
    with Meter() as meter:
        for _ in range(3):
            suite.update_state(*batches[0], 3)
    assert (len(launched_sources), meter.operations) == (4, 0)


def test_triton_suite_makes_one_pass_over_long_rows(launched_sources):
    options = {"from_logits": True}
    metrics = [tm.Perplexity(**options), tm.Accuracy(top_k=5), tm.CalibrationError(**options)]
    tm.Suite([tm.Accuracy(), *metrics]).update_state(to_triton([1]), to_triton(np.ones((1, 5000))))
    (source,) = launched_sources
    assert source.body.count("for start in") == 1


def test_triton_kernel_does_not_depend_on_the_batch_size(launched_sources):
    for size in 1, 2, 16, 17, 1025:
        tm.mean_squared_error(to_triton(np.ones(size)), to_triton(np.ones(size)))
        tm.accuracy(to_triton([0] * size), to_triton(np.ones((size, 3))))
    assert len(set(launched_sources)) == 2


def test_triton_kernel_does_not_depend_on_a_threshold(launched_sources):
    batch = to_triton([0, 1, 1]), to_triton([0.2, 0.4, 0.6])
    values = [tm.recall_score(*batch, threshold=threshold) for threshold in (0.3, 0.5, 0.7)]
    assert (values, len(set(launched_sources))) == ([1, 0.5, 0], 1)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_triton_fills_the_fixed_states_of_keras(is_weighted, rng, launched_sources):
    reading = InputSpec("values", "columns")
    statistics = (
        ThresholdHistogram(reading, (0.0, 0.25, 0.3, 1.0), True),
        ClassCounts(InputSpec("labels")),
    )
    y_true, y_pred = score_matrix(rng, 50)
    for statistic, predictions in zip(statistics, (y_pred, y_pred.round()), strict=True):
        arrays = y_true, predictions, rng.random(50) if is_weighted else None
        router = fixed_shape.FixedShapeDispatcher((statistic,))
        (actual,), (expected,) = (
            router.measure(Arrays(*(x if x is None else convert(x) for x in arrays)))
            for convert in (to_triton, array_api_strict.asarray)
        )
        assert_same(to_cpu(actual.sums).sum(0), np.from_dlpack(expected.sums).sum(0))
    assert len(launched_sources) == 2


def test_triton_result_makes_one_copy(batches, monkeypatch):
    suite, copied_sizes, to_host = create_suite(), [], state.to_host

    def record_copy(arrays):
        copied_sizes.append(sum(array.numel() for array in arrays))
        return to_host(arrays)

    for batch in batches:
        update_fused(suite, *batch)
    monkeypatch.setattr(state, "to_host", record_copy)
    assert_same(suite.result(), compute_on_cpu(suite, *batches))
    (copied_size,) = copied_sizes
    assert copied_size < 60  # The 121 rows of the AUC stay on the device.


def test_triton_state_is_copied_merged_and_saved(batches):
    suite = update_fused(create_suite(), *batches[0])
    twins = [copy.copy(suite), copy.deepcopy(suite), pickle.loads(pickle.dumps(suite))]
    twins.append(create_suite() + suite)
    update_fused(suite, *batches[1])
    assert_same(suite.result(), compute_on_cpu(suite, *batches[:2]))
    for twin in twins:
        update_fused(twin, *batches[2])
        assert_same(twin.result(), compute_on_cpu(suite, *batches[::2]))
    assert (suite.rows_seen, suite["accuracy"].count) == (57, 57)
    suite.reset_state()
    assert suite.rows_seen == 0
    assert_same(update_fused(suite, *batches[2]).result(), compute_on_cpu(suite, batches[2]))


def test_triton_state_takes_batches_of_every_engine(rng):
    y_true, y_pred = labels(rng, 90)
    metric = tm.F1Score(average="macro")
    for index, convert in enumerate([np.asarray, to_triton, off_host] * 2):
        metric.update_state(convert(y_true[index::6]), convert(y_pred[index::6]))
    metric.update_state(y_true.tolist(), to_triton(y_pred))
    assert_same(metric.result(), sk.f1_score(y_true, y_pred, average="macro"))


def test_triton_does_not_keep_or_change_its_inputs(batches):
    expected = compute_on_cpu(create_suite(), batches[0])
    y_true, y_pred = (tensor.clone() for tensor in batches[0])
    suite = update_fused(create_suite(), y_true, y_pred.requires_grad_())
    assert torch.equal(y_pred, batches[0][1])
    y_true.zero_(), y_pred.detach().zero_()
    assert_same(suite.result(), expected)


@pytest.mark.parametrize("first", [np.asarray, to_triton], ids=["host", "triton"])
@pytest.mark.parametrize("second", [np.asarray, to_triton], ids=["host", "triton"])
def test_triton_failed_update_changes_nothing(first, second, rng):
    suite = tm.Suite([tm.MeanSquaredError(), tm.R2Score()])
    y_true, y_pred = outputs(rng, 20)
    suite.update_state(first(y_true), first(y_pred))
    expected = suite.result()
    with pytest.raises(tm.InputError, match="Earlier rows had 3 columns"):
        suite.update_state(second(y_true[:, :2]), second(y_pred[:, :2]))
    with pytest.raises(tm.InputError, match="shape"):
        suite.update_state(second(y_true), second(y_pred[1:]))
    suite.update_state(second(y_true[:0]), second(y_pred[:0]))
    assert_same(suite.result(), expected, rtol=0)


def test_triton_bounds_accumulators_and_kernels_for_changing_widths(
    rng, monkeypatch, launched_sources
):
    monkeypatch.setattr(fused_accumulators, "MAX_ACCUMULATOR_COUNT", 3)
    metric, batches = tm.LogLoss(from_logits=True), []
    for width in range(33, 53, 2):
        batches.append((to_triton(rng.integers(0, width, 5)), to_triton(rng.random((5, width)))))
        update_fused(metric, *batches[-1])
        assert len(metric._stream._cuda.accumulators._accumulators) <= 3
    assert len(set(launched_sources)) == 1
    assert_same(metric.result(), compute_on_cpu(metric, *batches))


def test_triton_suite_mixes_grouped_and_pooled_members(rng):
    y_true, y_pred = map(to_triton, outputs(rng, 30))
    suite = tm.Suite([tm.MeanAbsoluteError(), tm.Grouped(tm.R2Score(), n_groups=2)])
    batch = y_true, y_pred, to_triton(rng.random(30)), to_triton(np.arange(30) % 2)
    assert_same(update_fused(suite, *batch).result(), compute_on_cpu(suite, batch))


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.data is labels and case.metric().is_scalar], ids=str
)
def test_triton_gives_lightning_each_steps_value(case, rng):
    y_true, y_pred = case.data(rng, 60)
    value = as_lightning(case.metric())(y_true=to_triton(y_true), y_pred=to_triton(y_pred))
    assert value.item() == pytest.approx(case.oracle(y_true, y_pred), rel=1e-6)


@requires_gpu  # The interpreter is not thread-safe.
def test_triton_counts_the_updates_of_every_thread():
    metric, batch = tm.Accuracy(), (to_triton([0, 1]), to_triton([0, 0]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: metric.update_state(*batch), range(2000)))
    assert (metric.total, metric.count) == (2000, 4000)
