"""A gate passes only on evidence, and status 1 means a failed requirement and nothing else."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallymark as tm


def write_csv(name, text):
    """`|` separates the rows."""
    Path(name).write_text(text.replace("|", "\n") + "\n")
    return name


def is_met(frame, requirement, **options):
    report = tm.evaluate(frame, metrics="accuracy", require=requirement, **options)
    return all(outcome.is_met for outcome in report.requirements)


def test_one_model_must_meet_every_requirement_of_a_leaderboard(command):
    write_csv("p.csv", "label,a,b,c|1,1,1,1|1,0,1,1|1,0,1,1|0,0,1,0|0,0,1,0|0,0,1,0")
    arguments = "leaderboard", "p.csv", "--require", "precision>=0.9", "--require", "recall>=0.9"
    failed = command(*arguments, "--models", "a,b")
    assert failed.status == 1
    assert "recall>=0.9, but it is 0.3333333333333333 where model is a" in failed.err
    passed = command(*arguments, "--models", "a,b,c", "--format", "json").json
    assert [outcome["group"] for outcome in passed["requirements"]] == [{"model": "c"}] * 2


def test_an_upper_limit_on_a_leaderboard_tests_the_leader(command):
    write_csv("p.csv", "label,a,b|1,1,1|0,0,1")
    arguments = "--models", "a,b", "--require", "accuracy<0.99", "--require", "recall>=0.5"
    assert command("leaderboard", "p.csv", *arguments).status == 1


@pytest.mark.parametrize("largest_rate", [0.25, 0.0])
def test_a_ratio_without_a_reference_is_the_lowest_over_the_highest(largest_rate):
    predictions = [*(np.arange(400) < 400 * largest_rate).astype(int), *[1] * 100]
    frame = {"label": [1] * 500, "pred": predictions, "site": ["a"] * 400 + ["b"] * 100}
    (outcome,) = tm.evaluate(
        frame, metrics="accuracy", by="site", require="selection_rate.ratio>=0.8"
    ).requirements
    assert (outcome.is_met, outcome.value, outcome.group) == (False, largest_rate, {"site": "a"})
    assert not is_met(frame, "selection_rate.ratio_low>=0.8", by="site")
    assert not is_met(frame, "selection_rate.ratio<=1.25", by="site")
    assert is_met(frame, "selection_rate.ratio>=0.8", by="site", reference="a")


def test_a_ratio_spans_the_groups_on_both_sides_of_the_largest():
    rates, sizes = (0.45, 0.5, 0.6), (100, 200, 100)
    predictions = np.concatenate([np.arange(n) < n * p for p, n in zip(rates, sizes, strict=True)])
    frame = {"label": [1] * 400, "pred": predictions * 1, "site": np.repeat([0, 1, 2], sizes)}
    assert is_met(frame, "selection_rate.ratio>=0.74", by="site")
    assert not is_met(frame, "selection_rate.ratio>=0.8", by="site")
    assert not is_met(frame, "selection_rate.ratio<=1.25", by="site")


@pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")
@pytest.mark.parametrize("nan_policy", ["omit", "propagate"])
@pytest.mark.parametrize(
    "requirement", ["every:accuracy>=0.9", "accuracy.gap<=0.05", "every:accuracy.low>=0.5"]
)
def test_a_group_without_predictions_fails(nan_policy, requirement):
    frame = {"label": [1] * 120, "pred": [1] * 80 + [None] * 40, "site": np.repeat([0, 1, 2], 40)}
    report = tm.evaluate(frame, by="site", require=requirement, nan_policy=nan_policy)
    (outcome,) = report.requirements
    assert (outcome.is_met, outcome.group) == (False, {"site": 2})


def test_a_group_whose_rows_are_all_omitted_has_no_rows():
    frame = {"label": [1] * 70, "pred": [1] * 35 + [None] * 35, "site": ["a"] * 35 + ["b"] * 35}
    assert not is_met(frame, "every:rows>=30", by="site", nan_policy="omit")


@pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")
@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    nan_policy=st.sampled_from(["omit", "propagate", "miss"]),
    requirement=st.sampled_from(["every:accuracy>=0.7", "every:rows>=20", "accuracy.ratio>=0.8"]),
)
def test_removing_a_groups_predictions_never_passes_a_failed_gate(seed, nan_policy, requirement):
    rng = np.random.default_rng(seed)
    sites = rng.choice(3, 90, p=[0.5, 0.3, 0.2])
    predictions = (rng.random(90) < rng.uniform(0.5, 1, 3)[sites]).astype(float)
    options = {"by": "site", "nan_policy": nan_policy}
    frame = {"label": np.ones(90), "pred": predictions, "site": sites}
    if not is_met(frame, requirement, **options):
        for site in range(3):
            without = frame | {"pred": np.where(sites == site, np.nan, predictions)}
            assert not is_met(without, requirement, **options)


def test_a_mean_over_units_fails_when_most_have_no_value(command):
    rows = "|".join(f"{user},0,0.5" for user in range(1, 51))
    write_csv("p.csv", f"user,label,score|0,1,0.9|0,0,0.1|{rows}")
    arguments = "score", "p.csv", "--unit", "user", "--metric", "auc", "--require", "auc>=0.9"
    failed = command(*arguments)
    assert failed.status == 1
    assert "most units have no value" in failed.err
    assert "'units>=N'" in failed.err
    assert command(*arguments, "--require", "units>=1").status == 0
    assert "units>=2, but it is 1" in command(*arguments, "--require", "units>=2").err
    assert "needs --unit" in command("score", "p.csv", "--require", "units>=1").error


def test_a_group_fails_when_most_of_its_units_have_no_value():
    frame = {
        "user": [0, 0, 1, 1, 2, 2, 3, 3, 4, 5],
        "label": [1, 0] * 4 + [0, 0],
        "score": [0.9, 0.1] * 5,
        "site": ["a"] * 6 + ["b"] * 4,
    }
    requirements = ["auc>=0.9", "every:auc>=0.9"]
    report = tm.evaluate(frame, metrics="auc", unit="user", by="site", require=requirements)
    assert [(x.is_met, x.group) for x in report.requirements] == [
        (True, {}),
        (False, {"site": "b"}),
    ]


@pytest.mark.parametrize("subcommand", ["score", "compare", "leaderboard"])
def test_markdown_opens_with_the_requirements(subcommand, command):
    files = [write_csv(name, "label,pred|1,1|0,1") for name in ("a.csv", "b.csv")]
    files = files[:1] if subcommand == "score" else files
    done = command(subcommand, *files, "--require", "accuracy>=0.9", "--format", "markdown")
    assert done.status == 1
    assert "Requirements" in done.out.splitlines()[0]
    assert "failed" in done.out


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (
            "label,pred,day|1,1,9999-12-31|0,1,2026-01-01|1,1,2026-02-01",
            ["--by", "day:every=1mo", "--report", "r.html"],
        ),
        ("label,pred,day|" + "1,1,0000-01-01|0,1,2026-01-01|" * 60, ["--slices"]),
        ("label,pred|1e308,-1e308|-1e308,1e308|0.5,1", ["--report", "r.html"]),
        ("label,pred|1e308,1e308|-1e308,-1e308|0.5,1", ["--report", "r.html"]),
    ],
    ids=["last date", "year 0", "overflowing errors", "huge values"],
)
def test_extreme_values_give_a_result(text, arguments, command):
    done = command("score", write_csv("p.csv", text), *arguments)
    assert done.status == 0, done.err


@pytest.mark.parametrize("error", [MemoryError(), KeyError("key"), BaseException("panic")])
def test_an_internal_error_has_status_2(error, command, monkeypatch):
    def raise_error(*arguments, **options):
        raise error

    monkeypatch.setattr("tallymark.api.evaluate.evaluate", raise_error)
    done = command("score", write_csv("p.csv", "label,pred|1,1"))
    assert done.status == 2
    assert ("out of memory" if type(error) is MemoryError else "internal error") in done.err


def test_a_closed_stdout_has_status_2(command, monkeypatch):
    path = write_csv("p.csv", "label,pred|1,1")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        done = command("score", path)
    assert "standard output is closed" in done.error


def test_json_gives_the_reason_for_a_failure(command):
    write_csv("p.csv", "label,pred,site|1,1,a|1,,b")
    arguments = "--by", "site", "--nan-policy", "omit", "--require", "every:accuracy>=0.9"
    done = command("score", "p.csv", *arguments, "--format", "json")
    (outcome,) = json.loads(done.out)["requirements"]
    assert (outcome["value"], outcome["reason"]) == (None, "every row is omitted")


@pytest.mark.parametrize("requirement", ["recall.gap<=0.01", "every:recall.high>=0.1"])
def test_a_group_whose_recall_is_zero_over_zero_fails(requirement, command):
    write_csv("p.csv", "label,pred,g|1,0,a|0,0,a|0,0,b|0,0,b")
    arguments = "score", "p.csv", "--metric", "accuracy", "--by", "g", "--require"
    failed = command(*arguments, requirement)
    assert failed.status == 1
    assert "its denominator is 0" in failed.err
    assert command(*arguments, requirement.replace("recall", "recall:zero_division=0")).status == 0


def test_a_gap_fails_in_any_grouping_that_has_one_group():
    frame = {"label": [1] * 4, "pred": [1] * 4, "site": [0] * 4, "shift": [0, 0, 1, 1]}
    assert is_met(frame, "accuracy.gap<1", each=["shift"])
    assert not is_met(frame, "accuracy.gap<1", each=["site", "shift"])


@pytest.mark.parametrize("files", [("gap", "gap"), ("gap", "full"), ("full", "gap")])
def test_a_comparison_with_an_undefined_value_fails(files, command):
    write_csv("gap.csv", "label,pred|1,1|0,|1,1")
    write_csv("full.csv", "label,pred|1,0|0,1|1,0")
    options = "--metric", "accuracy", "--nan-policy", "propagate", "--fail-if-worse"
    assert command("compare", *(f"{name}.csv" for name in files), *options).status == 1


def test_a_comparison_fails_if_a_model_has_no_value_in_most_units(command):
    rng = np.random.default_rng(0)
    user, truth = np.repeat(np.arange(30), 8), rng.normal(size=240)
    models = {"a": truth + rng.normal(size=240), "b": np.where(user < 3, truth, 0.5)}
    for name, pred in models.items():
        rows = "|".join(f"{x},{y},{z}" for x, y, z in zip(user, truth, pred, strict=True))
        write_csv(f"{name}.csv", f"user,label,pred|{rows}")
    arguments = "compare", "a.csv", "b.csv", "--metric", "pearson", "--unit", "user"
    failed = command(*arguments, "--fail-if-worse")
    assert failed.status == 1
    assert "In pearson of B, most units have no value" in failed.err
    assert command(*arguments, "--fail-if-worse", "--require", "units>=3").status == 0
    ranked = command("leaderboard", *arguments[1:])
    assert "b has no value of pearson in most units" in ranked.err
