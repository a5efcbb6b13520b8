"""Exact areas that are sorted on the device, against the host's sort."""

import numpy as np
import pytest
import torch
from sklearn import metrics as sk

import tallymark as tm
from tallymark.metrics.classification import auc
from tallymark.statistics import state
from tests.cases import binary_scores, probability_rows, score_matrix
from tests.gpu.support import compute_on_cpu
from tests.support import assert_same, off_host

AREAS = [
    (binary_scores, tm.RocAucScore()),
    (binary_scores, tm.RocAucScore(max_fpr=0.3)),
    (binary_scores, tm.AveragePrecisionScore(pos_label=0)),
    (probability_rows, tm.RocAucScore(average=None, exclude=1)),
    (probability_rows, tm.RocAucScore(average="micro", from_logits=True)),
    (probability_rows, tm.RocAucScore(multi_class="ovo", average="weighted", exclude=0)),
    (probability_rows, tm.RocAucScore(pos_label=2)),
    (probability_rows, tm.AveragePrecisionScore(average="weighted")),
    (score_matrix, tm.RocAucScore(average="samples")),
    (score_matrix, tm.RocAucScore(max_fpr=0.5, labels=[2, 0])),
    (score_matrix, tm.AveragePrecisionScore(average=None)),
]


@pytest.fixture
def copied_sizes(monkeypatch):
    sizes, to_host = [], state.to_host

    def record_copy(arrays):
        sizes.append(sum(array.numel() for array in arrays))
        return to_host(arrays)

    monkeypatch.setattr(state, "to_host", record_copy)
    return sizes


@pytest.mark.parametrize(("create_data", "area"), AREAS, ids=lambda x: getattr(x, "name", ""))
@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("is_grouped", [False, True], ids=["pooled", "grouped"])
def test_only_the_area_leaves_the_device(
    create_data, area, is_weighted, is_grouped, rng, copied_sizes, monkeypatch
):
    monkeypatch.setattr(auc, "_DEVICE_SORT_SIZE", 1200)
    metric = area.with_options(nan_policy="omit", ignore_index=-100)
    metric, batches = tm.Grouped(metric, n_groups=4) if is_grouped else metric, []
    for _ in range(2):
        y_true, y_pred = create_data(rng, 300)
        y_true[::7], y_pred[::11] = -100, np.nan
        weights = off_host(rng.integers(0, 4, 300) * 0.3) if is_weighted else None
        groups = off_host(rng.choice([0, 1, 3], 300)) if is_grouped else None
        batches.append((off_host(y_true), off_host(y_pred), weights, groups))
        metric.update_state(*batches[-1][:3], groups=groups)
    assert_same(metric.result(), compute_on_cpu(metric, *batches))
    (copied_size,) = copied_sizes
    assert copied_size < 60


def test_a_light_group_keeps_its_digits_beside_a_heavy_one(rng):
    y_true, y_pred = binary_scores(rng, 400)
    groups = np.arange(400) % 2
    weights = rng.random(400) * np.where(groups, 1e-6, 1e6)
    metric = tm.Grouped(tm.RocAucScore(), n_groups=2)
    metric.update_state(*map(off_host, (y_true, y_pred, weights)), groups=off_host(groups))
    expected = sk.roc_auc_score(y_true[1::2], y_pred[1::2], sample_weight=weights[1::2])
    assert_same(metric.result()[1], expected, 1e-12)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_extreme_and_tied_scores_keep_their_order(dtype):
    extreme = 2**62 if dtype is torch.int64 else np.inf
    scores = off_host([-extreme, 0.0, -0.0, 1, extreme, extreme]).to(dtype)
    assert tm.roc_auc_score(off_host([0, 0, 1, 1, 0, 1]), scores) == 6 / 9


def test_one_class_is_undefined_on_the_device():
    with pytest.warns(tm.UndefinedMetricWarning, match="lacks positives or negatives"):
        assert np.isnan(tm.roc_auc_score(off_host([1, 1]), off_host([0.1, 0.2])))


def test_a_suite_sorts_on_the_host_only_for_a_curve(rng, copied_sizes):
    batch = tuple(map(off_host, binary_scores(rng, 500)))
    areas = [tm.RocAucScore(), tm.AveragePrecisionScore()]
    for suite in tm.Suite(areas), tm.Suite([*areas, tm.RocCurve()]):
        assert_same(suite(*batch), compute_on_cpu(suite, batch))
    assert copied_sizes[0] < 20 < 500 < copied_sizes[1]


def test_ranking_metrics_send_back_only_their_sums(rng, copied_sizes):
    relevance, scores = rng.integers(0, 3, (100, 20)), rng.random((100, 20))
    value = tm.ndcg_score(off_host(relevance), off_host(scores), k=5)
    assert_same(value, sk.ndcg_score(relevance, scores, k=5))
    assert copied_sizes[0] < 20
