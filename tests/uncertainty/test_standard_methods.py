"""Where a standard method applies, the answer equals an independent implementation's."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats import contingency_tables, proportion

import tallymark as tm
from benchmarks import findings
from tests.uncertainty.test_intervals import delong_covariance

LOSSES = {"mse": np.square, "rmse": np.square, "mae": np.abs}


def assert_paired_t(result, first, second, has_interval=True):
    expected = stats.ttest_rel(second, first)
    assert result.p_value == pytest.approx(expected.pvalue, rel=1e-7)
    if has_interval:
        assert (result.low, result.high) == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.parametrize("metric", LOSSES)
@pytest.mark.parametrize("row_count", [2, 11, 300, 40_000])
@pytest.mark.parametrize("scale", [1e-120, 1, 1e100])
def test_means_of_rows_get_the_paired_t_test(metric, row_count, scale, rng):
    errors = np.sort(rng.normal(size=(3, row_count)), axis=1) + rng.normal(size=(3, row_count))
    losses, models = LOSSES[metric](errors), dict(zip("abc", errors * scale, strict=True))
    result = tm.compare(metric, np.zeros(row_count), models["a"], models["b"], seed=row_count)
    assert result.method == "paired t-test"
    assert_paired_t(result, losses[0], losses[1], has_interval=scale == 1 and metric != "rmse")
    pair = tm.leaderboard(metric, np.zeros(row_count), models).pairs["b", "c"]
    assert_paired_t(pair, losses[1], losses[2], has_interval=False)


def test_a_diverged_model_and_a_shared_offset_cost_no_precision(rng):
    marks = 1e6 + rng.normal(size=(3, 500))
    marks[0] *= 1e30
    board = tm.leaderboard(tm.Mean(higher_is_better=True), None, dict(enumerate(marks)))
    assert_paired_t(board.pairs["1", "2"], marks[1], marks[2], has_interval=False)


@pytest.mark.parametrize("sentinel", [1e7, 99_999_999, 1e10, 1e15])
@pytest.mark.parametrize("clusters", [None, np.arange(1000) // 2], ids=["rows", "clusters"])
def test_one_huge_shared_error_makes_no_difference_significant(sentinel, clusters):
    truth, predictions = np.zeros(1000), np.random.default_rng(0).normal(size=(2, 1000))
    truth[0], predictions[:, 0] = sentinel, 0
    assert tm.compare("mse", truth, *predictions, clusters=clusters).p_value > 0.1


def test_log_loss_of_score_rows_gets_the_paired_t_test(rng):
    labels, scores = rng.integers(0, 4, 900), rng.dirichlet(np.ones(4), (2, 900))
    labels[::7] = -100
    losses = -np.log(scores[:, np.arange(900), labels % 4])[:, labels >= 0]
    assert_paired_t(tm.compare(tm.LogLoss(ignore_index=-100), labels, *scores), *losses)
    result = tm.compare(tm.Perplexity(ignore_index=-100), labels, *scores)
    assert_paired_t(result, *losses, has_interval=False)


def test_parts_and_groups_of_a_table_get_the_paired_t_test(rng, tmp_path):
    frame = pd.DataFrame({"a": rng.normal(size=3000), "b": rng.normal(size=3000), "y": 0.0})
    frame["site"] = np.repeat(["x", "y", "z"], [1500, 1400, 100])
    frame.loc[2000:, ["a", "b"]] *= 1000
    for index in range(3):
        frame[1000 * index : 1000 * (index + 1)].to_parquet(tmp_path / f"{index}.parquet")
    report = tm.evaluate(tmp_path, "y", metrics="mae", models="a,b", by="site")
    assert_paired_t(report.metrics["mae"], frame.a.abs(), frame.b.abs())
    for site, rows in frame.groupby("site"):
        assert_paired_t(report["mae"].groups[site,], rows.a.abs(), rows.b.abs())


@pytest.mark.parametrize(
    ("option", "count"), [*(("cluster", x) for x in (3, 30, 512)), ("unit", 30), ("unit", 700)]
)
def test_equal_clusters_and_units_get_the_paired_t_test(option, count, rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(4 * count, 2)), columns=["a", "b"]).assign(y=0.0)
    frame["user"] = [f"user {index % count}" for index in range(len(frame))]
    means = frame[["a", "b"]].abs().groupby(frame.user).mean()
    for index, part in enumerate((frame[:5], frame[5:])):
        part.to_csv(tmp_path / f"{index}.csv", index=False)
    report = tm.evaluate(tmp_path, "y", metrics="mae", models="a,b", **{option: "user"})
    assert_paired_t(report.metrics["mae"], means.a, means.b)
    metric = tm.PerUnit("mae") if option == "unit" else "mae"
    result = tm.compare(metric, frame.y, frame.a, frame.b, **{f"{option}s": frame.user})
    assert_paired_t(result, means.a, means.b)


def test_units_that_one_model_leaves_undefined_are_still_compared(rng):
    users, truth = np.repeat(np.arange(40), 6), rng.normal(size=240)
    first, second = truth + rng.normal(size=(2, 240))
    second[users < 3] = 0
    result = tm.compare(tm.PerUnit("pearson"), truth, first, second, units=users)
    assert result.method == "paired jackknife"
    assert result.low < result.difference < result.high


def test_mcnemars_test_of_agrestis_approval_ratings():
    """Agresti (2002), Categorical Data Analysis, table 10.1."""
    table = [[794, 150], [86, 570]]
    first, second = (np.repeat(x, np.ravel(table)) for x in ([1, 1, 0, 0], [1, 0, 1, 0]))
    result = tm.compare("accuracy", np.ones(1600, int), first, second)
    assert result.p_value == pytest.approx(contingency_tables.mcnemar(table).pvalue)
    assert result.difference == pytest.approx(-0.04)


@pytest.mark.parametrize(
    ("successes", "trials", "published"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611))],
)
def test_wilsons_interval_of_newcombes_examples(successes, trials, published):
    """Newcombe (1998), Statistics in Medicine 17, p. 857, table II."""
    result = tm.interval("accuracy", np.ones(trials, int), 1 * (np.arange(trials) < successes))
    assert result[1:3] == pytest.approx(published, abs=5e-5)
    expected = proportion.proportion_confint(successes, trials, method="wilson")
    assert result[1:3] == pytest.approx(expected, abs=1e-12)


def test_a_hit_rate_of_few_queries_gets_wilsons_interval():
    relevance = np.eye(2)[1 * (np.arange(25) < 4)]
    result = tm.interval("hit_rate:k=1", relevance, np.tile([1.0, 0.0], (25, 1)))
    assert result[1:3] == pytest.approx(proportion.proportion_confint(21, 25, method="wilson"))


@pytest.mark.parametrize("positive_count", [6, 30, 150])
def test_aucs_get_delongs_test(positive_count, rng):
    truth = np.arange(300) < positive_count
    scores = (truth + rng.normal(size=(2, 300))).round(1)
    covariance = delong_covariance(truth, *scores)
    result = tm.compare("auc", truth, *scores)
    z = result.difference / np.sqrt(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1])
    assert result.p_value == pytest.approx(2 * stats.norm.sf(abs(z)))


@pytest.mark.parametrize(
    "table",
    [[[3, 1], [1, 3]], [[2, 38], [30, 2970]], [[0, 9], [5, 5]], [[9000, 999], [8900, 1100]]],
)
def test_gaps_between_proportions_get_fishers_test(table):
    """The first is the tea tasting of Fisher (1935), The Design of Experiments."""
    counts = np.ravel(table)
    frame = {"label": np.ones(counts.sum(), int), "pred": np.repeat([1, 0, 1, 0], counts)}
    frame["site"] = np.repeat(["a", "a", "b", "b"], counts)
    report = tm.evaluate(frame, metrics="accuracy", by="site", gaps=True, reference="b")
    gap = report.groups[0].gaps["accuracy"]
    assert gap.p_value == pytest.approx(stats.fisher_exact(table).pvalue)
    assert gap.p_value < 0.05 or (gap.low <= 0 <= gap.high and gap.ratio_low <= 1 <= gap.ratio_high)


@pytest.mark.parametrize("metric", ["fpr", "rmse"])
def test_small_groups_beside_a_large_one_show_no_gap(metric):
    assert findings.rate(findings.simulate_small_groups, metric, "", 60) < 0.12


def test_a_small_group_with_much_smaller_errors_shows_a_gap(rng):
    frame = {"y": np.zeros(1525), "pred": rng.normal(size=1525), "site": np.arange(1525) < 25}
    frame["pred"][:25] *= 0.5
    report = tm.evaluate(frame, "y", metrics="rmse", by="site", gaps=True)
    assert report.groups[1].gaps["rmse"].p_value < 0.01


def test_an_unclear_comparison_of_clusters_counts_clusters(rng):
    clusters = np.repeat(np.arange(12), 500)
    first, second = rng.normal(size=(2, 12))[:, clusters]
    result = tm.compare("mae", np.zeros(6000), first, second, clusters=clusters)
    assert (result.outcome, result.rows_needed) == ("unclear", None)
    half_width = (result.high - result.low) / 2
    expected = 12 * (half_width / result.difference * (1.96 + 0.8416) / 1.96) ** 2
    assert result.clusters_needed == pytest.approx(expected, rel=0.06)
    assert f"About {result.clusters_needed:,} clusters would settle" in result.verdict


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist])
def test_a_state_of_images_gives_no_interval(convert, rng):
    metric, masks = tm.Accuracy(), rng.integers(0, 2, (2, 4, 8, 8))
    metric.update_state(*masks[:, 0, 0])
    assert tm.interval(metric).method == "Wilson"
    for _ in range(3):
        metric.update_state(*map(convert, masks))
    loaded = metric.fresh()
    loaded.load_state_dict(metric.state_dict())
    for state in metric, loaded, metric.fresh() + metric:
        with pytest.raises(tm.InputError, match=r"pixels or tokens.* pass y_true and y_pred"):
            tm.interval(state)
    metric.reset_state()
    metric.update_state(*masks[:, 0, 0])
    assert tm.interval(metric).method == "Wilson"


@pytest.mark.parametrize("name", ["min_recall", "min_specificity"])
def test_a_threshold_with_confidence_holds_on_new_rows(name, rng):
    truth, holds = np.arange(100) < 50, {None: [], 0.95: []}
    for scores in truth + rng.normal(size=(300, 100)):
        for confidence, outcomes in holds.items():
            point = tm.best_threshold(truth, scores, confidence=confidence, **{name: 0.9})
            margin = 1 - point.threshold if name == "min_recall" else point.threshold
            outcomes.append(stats.norm.cdf(margin) >= 0.9)
    assert np.mean(holds[None]) < 0.85
    assert np.mean(holds[0.95]) > 0.93


def test_a_threshold_with_confidence_is_an_order_statistic():
    """Of 50 positives, 49 show a recall of 0.9 with 95% confidence, and 28 of 28 cannot."""
    assert stats.binom.sf(48, 50, 0.9) < 0.05 < stats.binom.sf(47, 50, 0.9)
    truth, scores = np.arange(100) % 2, np.arange(100.0)
    assert tm.best_threshold(truth, scores, min_recall=0.9, confidence=0.95).recall == 49 / 50
    with pytest.warns(tm.UndefinedMetricWarning, match="needs 29 rows"):
        tm.best_threshold(truth[:56], scores[:56], min_recall=0.9, confidence=0.95)
    with pytest.raises(tm.InputError, match="takes no min_precision"):
        tm.BestThreshold(min_precision=0.9, confidence=0.95)
    with pytest.raises(tm.InputError, match="takes no sample_weight"):
        tm.best_threshold(truth, scores, sample_weight=scores, min_recall=0.9, confidence=0.95)
