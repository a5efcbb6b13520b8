"""What an update of the Array API engine launches and allocates on a device.

Meta tensors have no values, so a wait for the device would raise.
"""

import weakref

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tallymark as tm
from tallymark.engines import array_api
from tallymark.runtime import batch_buffer
from tests.cases import CASES
from tests.support import assert_same, off_host

MILLION = 1_000_000
TOKENS = (8, 1024, 50_257)


class Meter(TorchDispatchMode):
    """Counts the operations that are not views, and the bytes of their new results."""

    def __init__(self):
        super().__init__()
        self.operations, self.sizes, self.live, self.peak = 0, [], 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.operations += not function.is_view
        given = {id(storage) for storage in _storages((args, kwargs))}
        for storage in _storages(result):
            if id(storage) not in given:
                self.sizes.append(storage.nbytes())
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size):
        self.live += size
        self.peak = max(self.peak, self.live)


def _storages(tree):
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def metered(metric, batch, updates=1):
    with Meter() as meter:
        for _ in range(updates):
            metric.update_state(*batch)
        assert metric.rows_seen >= updates  # Reading it sums what was held.
    return meter


def meta(shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device="meta")


def macro_f1(classes=10, **options):
    return tm.F1Score(average="macro", labels=range(classes), **options)


def labels(rows):
    return meta(rows), meta(rows)


def values(rows):
    return meta(rows, torch.float32), meta(rows, torch.float32)


def logits(rows):
    return meta(rows), meta((rows, 10), torch.float32).requires_grad_()


def test_the_meter_sees_operations_and_memory():
    given = meta(1000)
    with Meter() as meter:
        (given + 1).view(10, 100).add_(1)
        kept = given + 2
    assert (meter.operations, meter.sizes, meter.peak) == (3, [8000, 8000], kept.nbytes)


@pytest.mark.parametrize(
    ("metric", "data"),
    [
        (tm.Accuracy(), labels),
        (tm.Accuracy(ignore_index=-100), logits),
        (macro_f1(), labels),
        (macro_f1(), logits),
        (tm.MeanSquaredError(), values),
        (tm.Suite([tm.Accuracy(), macro_f1(), tm.ConfusionMatrix()]), logits),
    ],
)
@pytest.mark.parametrize("rows", [256, 20_000])
def test_a_small_batch_takes_four_operations(metric, data, rows):
    if rows > 256 and isinstance(metric, tm.Suite):
        metric = metric["accuracy"]
    assert metered(metric.fresh(), data(rows), 300).operations <= 4 * 300


@pytest.mark.parametrize("metric", [tm.TopKAccuracyScore(k=5), tm.LogLoss(from_logits=True)])
def test_a_usual_batch_of_logits_waits_whole(metric):
    batch = meta(256), meta((256, 1000), torch.float32)
    meter = metered(metric.fresh(), batch, 300)
    assert meter.operations <= 12 * 300
    assert meter.peak <= 80_000_000


def test_infinite_logits_tie_as_on_the_host():
    logits = [[np.inf, np.inf, 0], [-np.inf] * 3, [0, -np.inf, -200], [np.inf, 1, 2]]
    expected = np.log([2, 3, 1, 1]).mean()
    assert tm.log_loss(off_host([0] * 4), off_host(logits), from_logits=True) == expected


def test_a_traced_group_with_no_rows_is_nan():
    metric = tm.Grouped(tm.MaxError(), n_groups=2)
    states = metric.measure(off_host([1.0]), off_host([4.0]), groups=off_host([0]))
    assert_same(tm.MaxError().finish_traced(states).cpu(), [3, np.nan])


def test_batches_of_changing_lengths_wait_too():
    metric = tm.Accuracy(ignore_index=-100)
    batches = [(meta((4, n)), meta((4, n, 500), torch.bfloat16)) for n in range(20, 320)]
    with Meter() as meter:
        for batch in batches:
            metric.update_state(*batch)
    assert meter.operations <= 4 * 300


@pytest.mark.parametrize(("rows", "most"), [(1, 100_000), (30_000, 80_000_000)])
def test_what_is_held_back_is_bounded(rows, most):
    assert metered(macro_f1(), labels(rows), 3000).peak <= most


@pytest.mark.parametrize("shift", [0, 1], ids=["packed", "shifted"])
def test_token_logits_are_never_copied(shift):
    scores = meta(TOKENS, torch.bfloat16)[:, : TOKENS[1] - shift]
    batch, accuracy = (meta(TOKENS[:2])[:, shift:], scores), tm.Accuracy(ignore_index=-100)
    for _ in range(2):
        meter = metered(accuracy, batch)
        assert meter.operations <= 30
        assert sum(meter.sizes) < scores.nbytes / 100
    for options in {"from_logits": True, "ignore_index": -100}, {}:
        assert metered(tm.Perplexity(**options), batch, 2).peak <= scores.nbytes / 4


def test_a_confusion_matrix_is_allocated_only_to_sum_held_rows():
    metric = tm.ConfusionMatrix(labels=range(3000))
    metric.update_state(*labels(256))
    with Meter() as meter:
        for rows in [256] * 300 + [MILLION]:
            metric.update_state(*labels(rows))
    assert max(meter.sizes) <= 16 * MILLION < 4 * 3000**2
    assert metric.rows_seen == 301 * 256 + MILLION


@pytest.mark.parametrize("case", CASES, ids=str)
def test_held_batches_give_the_oracles_value(case, rng, monkeypatch):
    monkeypatch.setattr(batch_buffer, "_DEVICE_BATCHES", 3)
    monkeypatch.setattr(array_api, "_PIECE_SCORES", 32)
    truth, pred = case.data(rng, 200)
    weight, cuts = rng.random(200), [20, 21, 50, 90, 100, 133, 170]
    for arrays in (truth, pred), (truth, pred, weight):
        metric = case.metric(**case.device_options())
        for batch in zip(*(np.split(array, cuts) for array in arrays), strict=True):
            metric.update_state(*(tensors := list(map(off_host, batch))))
            assert_same(tuple(tensor.cpu() for tensor in tensors), batch, rtol=0)
            for tensor in tensors:
                tensor.zero_()
        weights = dict(zip(["sample_weight"], arrays[2:], strict=False))
        assert_same(metric.result(), case.oracle(truth, pred, **weights))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [((0, 3), "a label outside the score row"), ((1, np.nan), "a missing value")],
)
@pytest.mark.parametrize("metric", [tm.Accuracy(), macro_f1(3), tm.LogLoss(from_logits=True)])
def test_a_fault_in_a_held_batch_is_reported(metric, spoil, message, rng):
    metric, batch = metric.fresh(), [rng.integers(0, 3, 50), rng.random((50, 3))]
    for step in range(4):
        copies = [array.copy() for array in batch]
        if step == 2:
            copies[spoil[0]].flat[7] = spoil[1]
        metric.update_state(*map(off_host, copies))
    with pytest.raises(tm.InputError, match=f"1 of the rows scored had {message}"):
        metric.result()


def test_half_precision_planes_with_groups_and_row_weights(rng):
    truth, scores = rng.integers(0, 4, (6, 5, 3)), rng.integers(0, 3, (6, 4, 5, 3))
    weight, groups = rng.random(6), np.arange(6) % 2
    metric = tm.Grouped(tm.F1Score(average="macro", class_axis=1), n_groups=2)
    for _ in range(3):
        batch = off_host(truth), off_host(scores).bfloat16(), off_host(weight)
        metric.update_state(*batch, groups=off_host(groups))
    for group, value in metric.result().items():
        own = truth[group::2].ravel(), scores[group::2].argmax(1).ravel()
        weights = weight[group::2].repeat(15)
        assert_same(value, sk.f1_score(*own, average="macro", sample_weight=weights))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.float16])
def test_narrow_labels_are_not_wrapped_when_they_are_checked(dtype):
    truth, pred = off_host([0, 1, 100]).to(dtype), off_host([0, 1, 1]).to(dtype)
    assert tm.recall_score(truth, pred, labels=range(-1, 300), average="micro") == 2 / 3


def test_many_merges_lose_no_digits():
    metric, batch = tm.MeanAbsoluteError(), (off_host([0.1]), off_host([0.0]))
    metric.update_state(off_host([1e13]), batch[1])
    state = metric.measure(*batch)
    for _ in range(2000):
        metric.add_states(state)
    assert metric.total - 1e13 == pytest.approx(200, abs=0.002)
