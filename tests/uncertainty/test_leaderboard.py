from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tallymark as tm
from benchmarks import designs, ranks
from tests.uncertainty.test_intervals import SCALAR_CASES


def by_name(board):
    return {each.model: each for each in board.standings}


@pytest.mark.parametrize("metric", ["accuracy", "auc", "mse", "f1"])
def test_a_leaderboard_agrees_with_intervals_and_comparisons(metric, rng):
    truth, preds = ranks.predictions(rng, metric, np.array([0.5, 1, 0.99]), 2000)
    models = dict(zip("abc", preds, strict=True))
    board = tm.leaderboard(metric, truth, models)
    assert board.standings[-1][4:8] == (3, 3, 3, False)
    assert list(board.pairs) == list(combinations("abc", 2))
    for name, pred in models.items():
        assert by_name(board)[name][1:4] == tm.interval(metric, truth, pred)[:3]
    for a, b in [*board.pairs, ("c", "a")]:
        pair, alone = board.pairs[a, b], tm.compare(metric, truth, models[a], models[b])
        assert (pair.difference, pair.p_value) == pytest.approx((alone.difference, alone.p_value))
        assert pair.p_value <= pair.adjusted_p_value <= 3 * pair.p_value
        assert pair.low < alone.low < alone.high < pair.high
    assert board.pairs["a", "b"].verdict.startswith("b is better than a on")
    assert board.pairs["b", "a"].verdict.startswith("a is worse than b on")


@pytest.mark.parametrize("case", SCALAR_CASES, ids=str)
def test_identical_models_tie_on_every_metric(case, rng):
    truth, pred = case.data(rng, 120)
    board = tm.leaderboard(
        case.metric(), truth, {"a": pred, "b": pred, "c": [pred, pred]}, n_resamples=20
    )
    assert {each[4:8] for each in board.standings} == {(1, 1, 3, True)}
    assert board.verdict.startswith("a, b and c tie for first")
    assert board.standings[0].value == pytest.approx(case.metric().score(truth, pred), rel=1e-10)


@given(st.lists(st.lists(st.integers(0, 3), min_size=8, max_size=8), min_size=2, max_size=7))
def test_ranks_follow_the_values_and_the_pairs(errors):
    board = tm.leaderboard("mae", np.zeros(8), dict(enumerate(errors)), n_resamples=50)
    expected = stats.rankdata(np.sum(errors, axis=1), "min")
    for each in board.standings:
        assert each.rank_low <= each.rank == expected[int(each.model)] <= each.rank_high
        others = set(by_name(board)) - {each.model}
        outcomes = [board.pairs[each.model, other].outcome for other in others]
        assert each.rank_low == 1 + outcomes.count("better")
        assert each.rank_high == len(errors) - outcomes.count("worse")


def test_folds_give_nadeau_and_bengios_test(rng):
    truth, preds = ranks.predictions(rng, "mse", np.array([1, 1.1]), 1003)
    folds = rng.permutation(np.arange(1003) % 10)
    board = tm.leaderboard("rmse", truth, dict(zip("ab", preds, strict=True)), folds=folds)
    a, b = ([np.sqrt(np.mean(pred[folds == k] ** 2)) for k in range(10)] for pred in preds)
    gaps = np.subtract(b, a)
    t = gaps.mean() / np.sqrt((1 / 10 + 1 / 9) * gaps.var(ddof=1))
    assert board.pairs["a", "b"].p_value == pytest.approx(2 * stats.t.sf(abs(t), 9))
    assert board.pairs["a", "b"].method == "Nadeau and Bengio"
    found = by_name(board)["a"]
    assert (found.value, found.spread) == pytest.approx((np.mean(a), np.std(a, ddof=1)))
    assert found.high - found.value == pytest.approx(
        stats.t.isf(0.025, 9) * found.spread * (19 / 90) ** 0.5
    )


def test_runs_count_the_variation_between_seeds(rng):
    skills = np.array([1.0, 1.3, 0.8, 1.2, 0.9, 1.4])
    truth, preds = ranks.predictions(rng, "mse", skills, 200_000)
    board = tm.leaderboard("mse", truth, {"a": list(preds[:3]), "b": list(preds[3:])})
    errors = np.mean(preds**2, axis=1)
    welch = stats.ttest_ind(errors[:3], errors[3:], equal_var=False)
    # The runs that vary less are taken to vary as much as the average.
    assert welch.pvalue <= board.pairs["a", "b"].p_value < 1.1 * welch.pvalue
    assert board.pairs["a", "b"].rows_needed is None
    assert tm.compare("mse", truth, preds[0], preds[3]).outcome == "better"
    assert by_name(board)["a"][8:] == pytest.approx((3, errors[:3].std(ddof=1)))


def test_runs_that_differ_only_by_their_noise_on_the_rows_add_no_error():
    false_alarms, power = designs.simulate_runs(2, (0, 0), 60)
    assert false_alarms[0] <= 0.1
    assert power[0] >= 0.9 * power[1] > 0.7


def test_values_that_are_scores_already(rng):
    right = rng.random((2, 300)) < [[0.6], [0.8]]
    for is_higher in True, False:
        metric = tm.Mean(higher_is_better=is_higher)
        board = tm.leaderboard(metric, None, pd.DataFrame(right.T, columns=["a", "b"]))
        assert board.standings[0].model == "ab"[is_higher]
        assert by_name(board)["a"][1:4] == pytest.approx(
            tm.interval("accuracy", [1] * 300, right[0])[:3]
        )
        assert tm.compare(metric, None, *right).method == "exact McNemar"
    found = tm.interval(tm.Mean(), right.T.astype(float))
    assert found.low < found.value == pytest.approx(right.mean())
    halves = tm.compare(
        tm.Mean(nan_policy="omit", higher_is_better=False),
        None,
        [0.5, np.nan, 2, 4],
        [1.5, 9, 3, np.nan],
    )
    assert (halves.a, halves.b, halves.omitted) == (1.25, 2.25, 2)


@pytest.mark.filterwarnings("ignore")
def test_a_model_with_no_value_comes_last(rng):
    truth = rng.random(50)
    board = tm.leaderboard("pearson", truth, {"flat": truth * 0, "a": truth, "b": truth**9})
    assert board.standings[-1][4:8] == (3, 3, 3, False)
    assert "cannot be compared" in board.pairs["flat", "a"].verdict
    assert board.to_dict()["metrics"]["pearson"][-1]["value"] is None


def test_missing_predictions_and_bad_requests():
    truth, models = [1, 0, 1, 1], {"a": [1, 0, 1, 0], "b": [1, None, 1, 1], "c": [0, 0, 1, 1]}
    with pytest.raises(tm.InputError, match="In model 'b'"):
        tm.leaderboard("accuracy", truth, models)
    omitted = tm.leaderboard("accuracy:nan_policy=omit", truth, models)
    assert (omitted.rows, omitted.lacking, omitted.standings[0][:2]) == (3, {"b": 1}, ("b", 1))
    assert {
        x.value for x in tm.leaderboard("accuracy:nan_policy=miss", truth, models).standings
    } == {0.75}
    failures = {
        "Model 'b' has 3 rows": {"a": truth, "b": truth[:3]},
        "Model 'b, run 2' has 3 rows": {"a": truth, "b": [truth, truth[:3]]},
        "two models or more": {"a": truth},
        "at most 500": dict.fromkeys(range(501), truth),
        "runs or score rows": {"a": truth, "b": [truth] * 4},
        "must be a dict": [truth, truth],
    }
    for message, entered in failures.items():
        with pytest.raises(tm.InputError, match=message):
            tm.leaderboard("accuracy", truth, entered)
    for message, folds in {"one fold": [1] * 4, "no fold": [1, 2, 2, None]}.items():
        with pytest.raises(tm.InputError, match=message):
            tm.leaderboard("accuracy", truth, {"a": truth, "b": truth}, folds=folds)


def test_it_shows_in_every_form_and_names_stay_text(tmp_path, rng):
    from matplotlib.figure import Figure

    truth, preds = ranks.predictions(rng, "accuracy", np.linspace(0.2, 1, 30), 300)
    models = {f"<script>${k}^$": pred for k, pred in enumerate(preds)}
    board = tm.leaderboard(["accuracy", "f1"], truth, models)
    board.write_html(tmp_path / "board.html")
    for page in ((tmp_path / "board.html").read_text(), board._repr_html_()):
        assert "<script>" not in page
        assert "&lt;script&gt;$29^$" in page
    assert len(board.to_frame()) == len(board.to_frame("polars")) == 60
    assert board["f1"].standings == board.metrics["f1"]
    ax = tm.plots.leaderboard(board, ax=Figure().add_subplot())
    assert len(ax.get_yticklabels()) == 20


@pytest.mark.parametrize("metric", ["accuracy", "mse"])
def test_a_short_run_of_the_simulation(metric):
    holds, is_kept, _ = ranks.rank_rates(metric, 10, 0, 60, rows=300)
    assert min(holds, is_kept) >= 0.9
    assert ranks.rank_rates(metric, 10, 0.08, 10)[2] < 7
    assert ranks.run_alarms(metric, 8, 0.1, 40) <= 0.1


@pytest.mark.parametrize("model_count", [4, 12])
def test_adjusted_p_values_are_those_of_step_down_max_t(model_count, rng):
    """The oracle resamples the rows, as Westfall and Young (1993) do in their algorithm 4.1."""
    scores = rng.normal(size=(model_count, 60_000)) + 3 * rng.normal(size=60_000)
    scores += np.linspace(0, 0.03, model_count)[:, None]
    scores = scores.reshape(model_count, 400, -1).mean(axis=2)
    metric, models = tm.Mean(higher_is_better=True), dict(enumerate(scores))
    board = tm.leaderboard(metric, None, models, n_resamples=20_000)
    pairs = sorted(board.pairs, key=lambda pair: board.pairs[pair].p_value)
    changes = np.array([scores[int(b)] - scores[int(a)] for a, b in pairs])
    changes = (changes - changes.mean(axis=1, keepdims=True)) / changes.std(axis=1, keepdims=True)
    noise = abs(changes @ rng.multinomial(400, np.full(400, 1 / 400), 10_000).T) / 400**0.5
    limits = stats.norm.isf([board.pairs[pair].p_value / 2 for pair in pairs])
    stepwise = [np.mean(noise[k:].max(axis=0) >= limit) for k, limit in enumerate(limits)]
    adjusted = np.array([board.pairs[pair].adjusted_p_value for pair in pairs])
    assert adjusted == pytest.approx(np.maximum.accumulate(stepwise), abs=0.025)
    single_step = (noise.max(axis=0) >= limits[:, None]).mean(axis=1)
    assert (single_step - adjusted).max() > 0.1
