"""A model's value among other models is its value alone, or the input is refused."""

import itertools

import numpy as np
import pandas as pd
import pytest

import tallymark as tm
from tests.files.test_gates import write_csv


@pytest.mark.parametrize("subcommand", ["compare", "leaderboard"])
def test_models_with_different_units_are_refused(subcommand, command):
    write_csv("a.csv", "question,passed|q1,1|q1,1|q1,1|q2,0")
    write_csv("b.csv", "question,passed|q2,1|q1,0|q1,0|q1,0")
    error = command(subcommand, "a.csv", "b.csv", "--value", "passed", "--unit", "question").error
    assert (
        "The units differ: a.csv, row 1 (line 2) has 'q1' and b.csv, row 1 (line 2) has 'q2'"
        in error
    )


ROLES = {"weight": "weights", "cluster": "clusters", "unit": "units", "fold": "folds"}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 3, 0, 1]])
def test_a_long_table_with_a_role_that_differs_is_refused(role, order):
    columns = {"model": list("aabb"), "id": [1, 2, 1, 2], "mark": [1, 3, 1, 4]}
    frame = pd.DataFrame(columns | {"tokens": [10, 10, 90, 10]}).iloc[order]
    with pytest.raises(tm.InputError, match=f"The {ROLES[role]} differ"):
        tm.evaluate(frame, model_column="model", id="id", value="mark", **{role: "tokens"})


@pytest.mark.parametrize("by", ["age", "age:edges=30"])
@pytest.mark.parametrize("option", ["by", "each"])
def test_a_comparison_with_groups_that_differ_is_refused(option, by):
    first = {"label": [1, 1], "pred": [1, 0], "age": [20, 40]}
    with pytest.raises(tm.InputError, match="The groups differ"):
        tm.evaluate(first, against=first | {"age": [20, 20]}, metrics="accuracy", **{option: by})


def test_a_role_may_be_spelled_differently_or_be_in_one_file(command):
    write_csv("a.csv", "label,pred,w,site,day|1,1,0.1,1,2026-01-05|0,1,2,2,2026-02-05")
    frame = pd.read_csv("a.csv", dtype={"w": "float32", "site": float}, parse_dates=["day"])
    frame.to_parquet("b.parquet")
    write_csv("c.csv", "label,pred|1,1|0,0")
    options = "--weight", "w", "--cluster", "site", "--each", "site", "--each", "day:every=1mo"
    for files in itertools.permutations(["a.csv", "b.parquet", "c.csv"], 2):
        assert command("compare", *files, *options).status == 0


@pytest.mark.parametrize(
    "roles",
    [(), ("weight",), ("unit",), ("unit", "cluster"), ("weight", "cluster", "unit")],
    ids=str,
)
@pytest.mark.parametrize("layout", ["files", "long", "columns"])
def test_a_models_value_is_its_value_alone_in_any_order(roles, layout, rng):
    units = rng.integers(0, 12, 80)
    shared = {"id": np.arange(80), "label": rng.random(80), "unit": units, "cluster": units // 2}
    frames = {
        name: pd.DataFrame(shared | {"weight": 1.0 + np.arange(80) % 3, "pred": rng.random(80)})
        for name in "abc"
    }
    options = {role: role for role in roles} | {"metrics": "mae"}
    expected = {name: tm.evaluate(frame, **options)["mae"] for name, frame in frames.items()}
    for names in "abc", "cab":
        shuffled = {name: frames[name].sample(frac=1, random_state=ord(name)) for name in names}
        if layout == "files":
            board = tm.evaluate(shuffled, id="id", leaderboard=True, **options)
        elif layout == "long":
            table = pd.concat(frame.assign(model=name) for name, frame in shuffled.items())
            board = tm.evaluate(table, model_column="model", id="id", **options)
        else:
            table = frames["a"].assign(**{name: frames[name]["pred"] for name in names})
            board = tm.evaluate(table, models=list(names), leaderboard=True, **options)
        assert {row.model: row.value for row in board.standings} == pytest.approx(expected)


@pytest.mark.parametrize("key", ["qid", "question", "image", "date"])
def test_a_shared_key_in_another_order_is_refused(key, command):
    write_csv("p.csv", f"{key},pred|q2,0|q1,1")
    write_csv("t.csv", f"{key},label|q1,1|q2,0")
    arguments = (
        "score",
        "p.csv",
        "--truth-file",
        "t.csv",
        "--metric",
        "accuracy",
        "--format",
        "json",
    )
    error = command(*arguments).error
    assert f"Column '{key}' holds the same values in another order" in error
    assert f"--id {key}" in error
    assert command(*arguments, "--id", key).json["metrics"] == {"accuracy": 1}
    assert command(*arguments, "--by-position").json["metrics"] == {"accuracy": 0}


def test_a_long_table_whose_keys_are_in_another_order_is_refused():
    frame = {"model": list("aabb"), "question": ["q1", "q2", "q2", "q1"], "mark": [1, 0, 0, 1]}
    with pytest.raises(tm.InputError, match="'question' holds the same values in another order"):
        tm.evaluate(frame, model_column="model", value="mark")


def test_keys_that_are_out_of_order_only_in_a_late_part_are_refused(command):
    rows = [f"q{index},1" for index in range(40)]
    write_csv("p1.csv", "|".join(["question,pred", *rows[:20]]))
    write_csv("p2.csv", "|".join(["question,pred", *rows[20:38], rows[39], rows[38]]))
    write_csv("t.csv", "|".join(["question,label", *rows]))
    assert "another order" in command("score", "p1.csv", "p2.csv", "--truth-file", "t.csv").error


def test_outputs_that_differ_between_models_are_not_keys(rng):
    first = {"label": [0, 1] * 20, "pred": [0, 1] * 20, "flag": [0, 1] * 20, "ms": rng.random(40)}
    second = first | {"pred": [1, 0] * 20, "flag": [1, 0] * 20, "ms": rng.random(40)}
    assert tm.evaluate(first, against=second, metrics="accuracy")["accuracy"].b == 0


def test_folds_of_several_models_are_not_pooled(command):
    for name, prediction in ("a", 1), ("b", 0):
        rows = [f"{index},{index % 2},1,{prediction}" for index in range(4)]
        write_csv(f"{name}.csv", "|".join(["id,fold,label,pred", *rows]))
    options = "--fold", "fold", "--metric", "accuracy"
    for extra in [], ["--id", "id"]:
        error = command("leaderboard", "?.csv", *options, *extra).error
        assert "more than once in a fold" in error
        assert "--model-column" in error
    assert command("leaderboard", "a.csv", "b.csv", *options, "--id", "id").status == 0
    assert command("leaderboard", "a.csv", *options, "--id", "id").status == 0
    write_csv("long.csv", "model,fold,label,pred|a,0,1,1|a,1,1,1|b,0,1,0|b,1,1,0")
    assert "--model-column model" in command("leaderboard", "long.csv", *options).error
    assert command("leaderboard", "long.csv", *options, "--model-column", "model").status == 0


def test_a_mean_needs_a_direction_to_be_compared():
    marks = {"good": np.ones(30) * 0.9, "bad": np.linspace(0, 0.2, 30)}
    with pytest.raises(tm.InputError, match=r"Mean\(higher_is_better=True\)"):
        tm.leaderboard(tm.Mean(), None, marks)
    with pytest.raises(tm.InputError, match=r"Mean\(higher_is_better=True\)"):
        tm.compare("mean", None, *marks.values())
    for is_higher, best, word in (True, "good", "higher"), (False, "bad", "lower"):
        metric = tm.Mean(higher_is_better=is_higher)
        board = tm.leaderboard(metric, None, marks)
        assert board.standings[0].model == best
        verdicts = board.verdict, board.pairs["good", "bad"].verdict
        for verdict in (*verdicts, tm.compare(metric, None, *marks.values()).verdict):
            assert f"({word} is better)" in verdict


def test_a_mean_without_a_direction_keeps_its_name_and_states():
    metric, lower = tm.Mean(), tm.Mean(higher_is_better=False)
    metric.update_state([1, 2])
    lower.load_state_dict(metric.state_dict())
    assert (lower.name, lower.result(), tm.interval(metric, [1, 2]).value) == ("mean", 1.5, 1.5)


@pytest.mark.parametrize(
    "name", ["loss", "nll", "cross_entropy", "val_loss", "absError", "Cost (USD)"]
)
def test_a_value_that_is_named_like_a_loss_needs_a_direction(name, command):
    write_csv("a.csv", f"{name}|0.1|0.2|0.3")
    write_csv("b.csv", f"{name}|1.1|1.3|1.2")
    arguments = "leaderboard", "a.csv", "b.csv", "--value", name, "--format", "json"
    error = command(*arguments).error
    assert "--lower-is-better" in error
    assert "--higher-is-better" in error
    for direction, best in ("lower", "a"), ("higher", "b"):
        board = command(*arguments, f"--{direction}-is-better").json
        assert board["metrics"]["mean"][0]["model"] == best
        assert f"({direction} is better)" in board["verdicts"]["mean"]
    assert command("score", "a.csv", "--value", name).status == 0
    assert command("score", "a.csv", "--value", name, "--worst", "1").status == 2
    assert command(*arguments, "--lower-is-better", "--higher-is-better").status == 2


def test_an_infinitely_good_model_is_not_beaten():
    marks = {"finite": np.linspace(1, 2, 30), "infinite": np.append(np.ones(29), np.inf)}
    board = tm.leaderboard(tm.Mean(higher_is_better=True), None, marks)
    assert [(row.model, row.could_be_best) for row in board.standings] == [
        ("infinite", True),
        ("finite", True),
    ]
    assert "beyond noise" not in board.verdict
    board = tm.leaderboard(tm.Mean(higher_is_better=False), None, marks)
    assert [row.could_be_best for row in board.standings] == [True, False]


@pytest.mark.parametrize("subcommand", ["compare", "leaderboard"])
def test_columns_of_attempts_are_ranked_by_pass_at_k(subcommand, command):
    write_csv("p.csv", "q,a,b|x,1,0|x,0,0|x,0,0|y,1,1|y,1,0|y,0,0")
    arguments = "--value", "a,b", "--unit", "q", "--metric", "pass_at_k:k=2", "--format", "json"
    result = command(subcommand, "p.csv", *arguments).json["metrics"]["pass_at_k:k=2"]
    values = [result["a"], result["b"]] if subcommand == "compare" else [x["value"] for x in result]
    assert values == pytest.approx([5 / 6, 1 / 3])


def test_a_disagreement_names_the_models_that_have_the_row(command):
    write_csv("a.csv", "id,label,pred|1,1,1")
    write_csv("b.csv", "id,label,pred|1,1,1|2,0,1")
    write_csv("c.csv", "id,label,pred|1,1,1|2,1,1")
    options = "--id", "id", "--nan-policy", "omit"
    error = command("leaderboard", "a.csv", "b.csv", "c.csv", *options).error
    assert "b.csv, row 2 (line 3) has 0 and c.csv, row 2 (line 3) has 1" in error


@pytest.mark.parametrize("role", ["weight", "cluster", "unit", "by"])
def test_a_submission_cannot_replace_a_column_of_the_truth_file(role, command):
    write_csv("key.csv", "id,label,w|1,1,9|2,0,1")
    write_csv("plain.csv", "id,pred|1,1|2,1")
    write_csv("own.csv", "id,pred,w|1,0,1|2,0,9")
    options = "--truth-file", "key.csv", "--id", "id", f"--{role}", "w", "--metric", "accuracy"
    for arguments in (("score", "own.csv"), ("compare", "plain.csv", "own.csv")):
        error = command(*arguments, *options).error
        assert "differ: own.csv, row 1" in error
        assert "--id" not in error


@pytest.mark.parametrize("frequency", ["D", "90min", "250ms"])
def test_dates_match_across_file_formats(frequency, command):
    days = pd.date_range("2026-01-01", periods=40, freq=frequency)
    frame = pd.DataFrame({"date": days, "label": np.arange(40) % 2, "pred": np.arange(40) % 2})
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("b.parquet")
    for role in ("--by", "--cluster", "--unit"):
        assert command("compare", "a.csv", "b.parquet", role, "date").status == 0
    frame[["date", "label"]].to_csv("key.csv", index=False)
    frame[["date", "pred"]][::-1].to_parquet("reversed.parquet")
    arguments = "score", "reversed.parquet", "--truth-file", "key.csv", "--metric", "accuracy"
    assert "another order" in command(*arguments).error
    assert command(*arguments, "--id", "date", "--require", "accuracy==1").status == 0


@pytest.mark.parametrize("name", ["rank", "pred_rank", "Percentile", "cv_fold"])
def test_a_model_output_in_another_order_is_not_a_key(name):
    first = {"label": [0, 1] * 10, "pred": [1] * 20, name: list(range(20))}
    report = tm.evaluate(first, against=first | {name: first[name][::-1]}, metrics="accuracy")
    assert report.metrics["accuracy"].b == 0.5


@pytest.mark.parametrize("number_format", ["%.6f", "%g"])
def test_weights_may_be_rounded_in_one_file(number_format, command):
    weights = 10 ** np.random.default_rng(0).uniform(-4, 4, 500)
    frame = pd.DataFrame({"label": np.arange(500) % 2, "pred": 1, "w": weights})
    frame.to_csv("a.csv", index=False)
    frame.to_csv("b.csv", index=False, float_format=number_format)
    assert command("compare", "a.csv", "b.csv", "--weight", "w").status == 0
    assert command("compare", "b.csv", "a.csv", "--weight", "w").status == 0


def test_tiny_weights_that_differ_are_refused():
    first = {"label": [1, 1], "pred": [1, 0], "w": [1e-8, 9e-8]}
    with pytest.raises(tm.InputError, match="The weights differ"):
        tm.evaluate(first, against=first | {"w": [9e-8, 1e-8]}, weight="w", metrics="accuracy")


def test_a_feature_named_model_does_not_block_folds(command):
    write_csv("p.csv", "key,model,fold,label,pred|1,Civic,0,1,1|2,Golf,0,0,1|3,Golf,1,1,1")
    arguments = "leaderboard", "p.csv", "--metric", "accuracy", "--fold", "fold"
    assert "For one, pass --id" in command(*arguments).error
    assert command(*arguments, "--id", "key").status == 0


def test_positions_in_a_long_table_count_the_model_column(command):
    write_csv("p.csv", "model,id,x,y|a,1,1,1|a,2,0,0|b,1,1,1|b,2,0,1")
    options = "--model-column", "1", "--id", "2", "--truth", "3", "--pred", "4", "--format", "json"
    standings = command("leaderboard", "p.csv", "--metric", "accuracy", *options).json["metrics"]
    assert [(x["model"], x["value"]) for x in standings["accuracy"]] == [("a", 1), ("b", 0.5)]


def test_no_model_is_the_best_beyond_noise_against_an_undefined_one(command):
    write_csv("p.csv", "label,a,b|1,1,1|0,0,|1,1,0")
    options = "--models", "a,b", "--metric", "accuracy", "--nan-policy", "propagate"
    verdicts = command("leaderboard", "p.csv", *options, "--format", "json").json["verdicts"]
    assert verdicts["accuracy"] == "a has accuracy 1, which is undefined for b."
