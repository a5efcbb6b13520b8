import tracemalloc

import numpy as np
import pytest
from scipy import stats

import tallymark as tm
from benchmarks import coverage
from tallymark import threads
from tallymark.metrics.resolve import as_metric
from tests.cases import CASES, binary_scores, labels, values

SCALAR_CASES = [case for case in CASES if case.metric().is_scalar]


def delong_covariance(truth, *models):
    """From every pair of a positive and a negative."""
    wins = np.array([(np.sign(s[truth == 1, None] - s[truth == 0]) + 1) / 2 for s in models])
    return sum(np.atleast_2d(np.cov(wins.mean(axis))) / wins.mean(axis).shape[1] for axis in (1, 2))


@pytest.mark.parametrize(("hits", "rows"), [(45, 50), (0, 7), (7, 7), (39656, 50000)])
def test_wilson_is_scipys(hits, rows):
    expected = stats.binomtest(hits, rows).proportion_ci(0.9, "wilson")
    truth, pred = np.ones(rows, int), (np.arange(rows) < hits).astype(int)
    for metric in (tm.Accuracy(), tm.AccuracyScore(), tm.RecallScore()):
        found = tm.interval(metric, truth, pred, level=0.9)
        assert found == pytest.approx((hits / rows, expected.low, expected.high, "Wilson"))


def test_delong_has_the_variance_of_all_pairs(rng):
    truth, scores = binary_scores(rng, 2000)
    found = tm.interval(tm.RocAucScore(), truth, scores)
    error = np.sqrt(delong_covariance(truth, scores).item())
    assert found.method == "DeLong"
    assert found.high - found.low == pytest.approx(2 * 1.96 * error, rel=3e-3)
    assert tm.interval(tm.BinnedRocAuc(), truth, scores) == pytest.approx(found)
    resampled = tm.interval(tm.RocAucScore(), truth, scores, method="bootstrap")
    assert resampled[1:3] == pytest.approx(found[1:3], abs=0.4 * error)


@pytest.mark.parametrize("case", SCALAR_CASES, ids=str)
def test_every_scalar_metric_has_about_the_width_of_a_plain_bootstrap(case, rng):
    truth, pred = case.data(rng, 600)
    metric, weight = case.metric(), rng.random(600) + 0.5
    found = tm.interval(metric, truth, pred, weight, n_resamples=200)
    assert found.value == pytest.approx(metric.score(truth, pred, weight), rel=1e-10)
    assert found.low <= found.value <= found.high
    if case.name == "max_error":
        assert (found.low, found.high) == (found.value, np.inf)
        return
    spread = np.std(
        [metric.score(truth[r], pred[r], weight[r]) for r in rng.integers(0, 600, (100, 600))]
    )
    assert 0.65 < (found.high - found.low) / (3.92 * spread) < 1.7


def test_a_seed_fixes_the_result(rng):
    batch = values(rng, 300)
    first, again, other = (
        tm.interval(tm.MeanSquaredError(), *batch, seed=seed) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("metric", "data"),
    [
        (tm.Accuracy(), labels),
        (tm.F1Score(average="macro"), labels),
        (tm.CohenKappaScore(weights="linear"), labels),
        (tm.RocAucScore(), binary_scores),
        (tm.MedianAbsoluteError(), values),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_streaming_metric_gives_an_interval_from_its_state(metric, data, rng):
    batch = data(rng, 3000)
    for part in zip(*(np.split(array, 3) for array in batch), strict=True):
        metric.update_state(*part)
    streamed, direct = tm.interval(metric), tm.interval(metric, *batch)
    assert streamed[:3] == pytest.approx(direct[:3], abs=0.12 * (direct.high - direct.low))


def test_a_state_that_cannot_give_an_interval_says_so():
    metric = tm.MeanSquaredError()
    assert np.isnan(tm.interval(metric).value)
    metric.update_state([1, 2], [2, 4])
    with pytest.raises(tm.InputError, match="pass y_true and y_pred"):
        tm.interval(metric)


def test_suites_and_groups(rng):
    truth, pred = labels(rng, 900)
    groups, suite = rng.choice(["b", "a"], 900), tm.Suite([tm.Accuracy(), tm.MatthewsCorrcoef()])
    found = tm.interval(suite, truth, pred, groups=groups)
    alone = tm.interval(suite, truth[groups == "b"], pred[groups == "b"])
    assert list(found) == ["a", "b"]
    assert found["b"]["accuracy"] == alone["accuracy"]
    assert found["b"]["matthews_corrcoef"] == pytest.approx(alone["matthews_corrcoef"], abs=0.015)
    grouped = tm.Grouped(tm.Accuracy())
    grouped.update_state(truth, pred, groups=groups)
    assert tm.interval(grouped)["b"] == alone["accuracy"]


def test_rows_that_belong_together_are_resampled_together(rng):
    truth, pred = labels(rng, 200)
    single = tm.interval(tm.Accuracy(), truth, pred)
    copies = truth.repeat(25), pred.repeat(25)
    clustered = tm.interval(tm.Accuracy(), *copies, clusters=np.arange(200).repeat(25).astype(str))
    sequences = tm.interval(tm.Accuracy(), *(array.reshape(200, 25) for array in copies))
    for found in (clustered, sequences):
        assert found[:3] == pytest.approx(single[:3], abs=0.02)
    assert tm.interval(tm.Accuracy(), *copies).low > single.low + 0.04


def test_the_order_of_rows_and_the_scale_of_weights_do_not_matter(rng):
    errors = np.sort(rng.exponential(size=20_000))
    found = tm.interval(tm.MeanAbsoluteError(), 0 * errors, errors)
    assert found.high - found.low == pytest.approx(3.92 * stats.sem(errors), rel=0.15)
    assert tm.interval(tm.MeanAbsoluteError(), 0 * errors, errors, 1000.0) == pytest.approx(found)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("metric", "truth", "pred"),
    [
        (tm.Accuracy(), [1] * 30, [1] * 30),
        (tm.Accuracy(), [1], [0]),
        (tm.F1Score(), [1] * 30, [1] * 30),
        (tm.F1Score(), [0, 1] * 15, [0, 1] * 15),
        (tm.PrecisionScore(), [0, 1], [0, 0]),
        (tm.F1Score(average="macro"), [0, 1, 2] * 10, [0, 1, 2] * 10),
        (tm.RocAucScore(), [0, 1] * 15, [0.1, 0.9] * 15),
        (tm.RocAucScore(), [0, 0, 1], [0.1, 0.9, 0.5]),
        (tm.MeanSquaredError(), [1.0] * 30, [1.0] * 30),
        (tm.MeanSquaredError(), [1.0], [3.0]),
        (tm.MedianAbsoluteError(), [1.0, 1], [3.0, 3]),
        (tm.R2Score(), [1, 2, 3], [1, 2, 3]),
    ],
)
@pytest.mark.parametrize("weight", [None, 0.5])
def test_no_interval_has_zero_width(metric, truth, pred, weight):
    found = tm.interval(metric, truth, pred, weight)
    assert found.low <= found.value <= found.high
    assert found.high - found.low > 0.01


def test_undefined_values_and_bad_requests():
    with pytest.warns(tm.UndefinedMetricWarning):
        assert np.isnan(tm.interval(tm.RocAucScore(), [1, 1], [0.1, 0.2])[:3]).all()
    failures = {
        "level": {"level": 95},
        "100,000": {"n_resamples": 10**9},
        "clusters has shape": {"clusters": [1]},
        "clusters has a missing value": {"clusters": ["a", None]},
    }
    for message, options in failures.items():
        with pytest.raises(tm.InputError, match=message):
            tm.interval(tm.Accuracy(), [1, 1], [1, 0], **options)
    with pytest.raises(tm.InputError, match="one number"):
        tm.interval(tm.ConfusionMatrix(), [1], [1])


def test_the_simulation_has_every_scalar_metric():
    assert coverage.left_out() == {"max_error"}


@pytest.mark.parametrize(
    "name",
    [
        "scores roc_auc_score",
        "exponential errors mse",
        "100 Zipf classes f1:average=macro",
        "100 even classes, from a state f1:average=macro",
        "1,000 Zipf classes, from a state f1:average=macro",
        "too high by 0 ece",
        "too high by 0.01 ece",
        "lognormal weights accuracy",
        "50 uneven clusters accuracy",
    ],
)
def test_a_short_run_of_the_simulation(name):
    setting = next(each for each in coverage.SETTINGS if f"{each.name} {each.spec}" == name)
    covered, rejected, width, _ = coverage.simulate(setting, setting.rows[0], 100, 1_000_000)[0]
    assert covered >= 0.87  # Three standard errors.
    assert not rejected > 0.12
    assert width < (2 if setting.spec == "mse" else 0.25)


@pytest.mark.parametrize("case", SCALAR_CASES, ids=str)
def test_weights_of_one_and_a_cluster_for_each_row_change_nothing(case, rng):
    truth, pred = case.data(rng, 90)
    plain = tm.interval(case.metric(), truth, pred, n_resamples=20)
    assert tm.interval(case.metric(), truth, pred, np.ones(90), n_resamples=20) == plain
    assert tm.interval(case.metric(), truth, pred, clusters=range(90), n_resamples=20) == plain


@pytest.mark.parametrize("design", ["ones", "weights", "own", "pairs"])
def test_certainty_rests_on_the_rows_that_a_metric_depends_on(design, rng):
    truth = (np.arange(5000) % 1000 == 0).astype(int)
    column = {
        "ones": np.ones(5000),
        "weights": rng.uniform(0.99, 1.01, 5000),
        "own": np.arange(5000),
        "pairs": np.arange(5000) // 2,
    }[design]
    is_weight = design in ("ones", "weights")
    in_arrays = {"sample_weight" if is_weight else "clusters": column}
    in_table = {"weight" if is_weight else "cluster": "c", "intervals": True, "metrics": "recall"}
    found = tm.interval(tm.RecallScore(), truth, truth, **in_arrays)
    assert (found.low, found.high) == pytest.approx((0.5655, 1), abs=0.005)
    report = tm.evaluate({"label": truth, "pred": truth, "c": column}, **in_table)
    assert report.intervals["recall"] == pytest.approx(found)
    assert tm.interval(tm.F1Score(), truth, truth, **in_arrays).low < 0.8
    assert tm.interval(tm.RocAucScore(), truth, truth * 1.0, **in_arrays).low < 0.6


def test_certainty_does_not_stop_at_the_number_of_buckets():
    truth = np.ones(100_000, int)
    found = tm.interval(tm.Accuracy(), truth, truth, clusters=np.arange(100_000) // 2)
    assert 1 - found.low == pytest.approx(1.96**2 / 50_000, rel=0.2)


def test_a_root_has_the_root_of_the_interval(rng):
    batch = np.zeros(24), rng.lognormal(9, 1.5, 24)
    of_squares = tm.interval(tm.MeanSquaredError(), *batch)
    assert tm.interval(tm.RootMeanSquaredError(), *batch)[:3] == pytest.approx(
        np.sqrt(of_squares[:3])
    )


def test_huge_values_give_an_interval_or_none(rng):
    truth, pred = values(rng, 200)
    small, huge = (tm.interval("mae", truth * scale, pred * scale) for scale in (1, 1e200))
    assert np.array(huge[:3]) / 1e200 == pytest.approx(small[:3])
    assert tm.interval("mse", truth * 1e200, pred * 1e200).method == "undefined"
    assert tm.compare("mae", truth * 1e200, pred * 1e200, pred * 2e200).outcome == "worse"


@pytest.mark.parametrize("metric", [tm.AveragePrecisionScore(), tm.RocAucScore()], ids=str)
@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_influence_is_the_slope_of_the_area(metric, average, rng):
    truth, scores, _ = coverage.score_rows(rng, 1500)
    metric = metric.with_options(average=average)
    metric.update_state(truth, scores := scores.round(2))
    found = metric.influence(metric.statistics[0].view(metric.states()[0]), None)
    nudged = [metric.score(truth, scores, 1 + 1e-4 * (np.arange(1500) == row)) for row in range(20)]
    assert found[:20] == pytest.approx(
        (np.array(nudged) - metric.result()) / 1e-4, rel=0.03, abs=2e-6
    )


def test_memory_does_not_follow_the_resamples(rng):
    batch, peaks = values(rng, 5000), []
    for resamples in (100, 6000, 60_000):
        tracemalloc.start()
        tm.interval(tm.MeanSquaredError(), *batch, n_resamples=resamples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 30 * 60_000


@pytest.mark.parametrize("spec", ["average_precision", "auc", "f1:threshold=0.5,zero_division=0"])
@pytest.mark.parametrize("average", ["micro", "macro", "weighted", "samples"])
def test_every_average_of_a_multilabel_matrix_has_an_interval(spec, average, rng):
    truth = rng.integers(0, 2, (300, 4))
    scores, metric = (
        0.3 * truth + 0.7 * rng.random((300, 4)),
        as_metric(spec).with_options(average=average),
    )
    found = tm.interval(metric, truth, scores)
    spread = np.std([metric.score(truth[r], scores[r]) for r in rng.integers(0, 300, (100, 300))])
    assert found.high - found.low == pytest.approx(3.92 * spread, rel=0.35)


def test_five_positives_are_covered_on_average_over_true_values():
    shares, covered = np.linspace(0, 1, 2001), 0
    for hits in range(6):
        found = tm.interval("recall", np.arange(100) < 5, np.arange(100) < hits)
        covered += stats.binom.pmf(hits, 5, shares) * (
            (found.low <= shares) & (shares <= found.high)
        )
    assert covered.mean() == pytest.approx(0.955, abs=0.001)


def test_threads_within_threads_leave_no_jobs_waiting(monkeypatch):
    def outer(_):
        threads.map_in_threads(abs, range(4))
        return threads._jobs.qsize()

    monkeypatch.setattr(threads, "_chosen_count", 2)
    assert max(threads.map_in_threads(outer, range(300))) <= 2
