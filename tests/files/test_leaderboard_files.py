import csv
import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tallymark as tm

ROWS, NAMES = 400, ["xgb", "rf", "net"]
JSON = "--metric", "accuracy", "--format", "json"


@pytest.fixture(params=["in memory", "spilled"])
def _small_partitions(request, monkeypatch):
    if request.param == "spilled":
        monkeypatch.setattr("tallymark.io.spill.SPILL_BYTES", 2000)


@pytest.fixture
def wide(rng):
    truth = rng.choice(["cat", "dog", "eel"], ROWS)
    shares = zip(NAMES, (0.9, 0.88, 0.5), strict=True)
    preds = {name: np.where(rng.random(ROWS) < share, truth, "fox") for name, share in shares}
    ids = np.arange(ROWS)
    shared = {"id": ids, "label": truth, "fold": ids % 5, "passage": ids // 8, "w": 1 + ids % 3}
    return pl.DataFrame(shared | preds)


def long_of(wide):
    rest = [name for name in wide.columns if name not in NAMES]
    long = wide.unpivot(NAMES, index=rest, variable_name="model", value_name="pred")
    return long.sample(fraction=1, shuffle=True, seed=0)


def files_of(long, suffix="csv"):
    for name in NAMES:
        own = long.filter(pl.col("model") == name).drop("model")
        getattr(own, f"write_{suffix}")(f"{name}.{suffix}")
    return [f"{name}.{suffix}" for name in NAMES]


def layouts(long, suffix="csv"):
    getattr(long, f"write_{suffix}")(f"long.{suffix}")
    return [*files_of(long, suffix), "--id", "id"], [
        f"long.{suffix}",
        "--model-column",
        "model",
        "--id",
        "id",
    ]


def expected_of(wide, metric="accuracy", **options):
    return tm.leaderboard(metric, wide["label"], {name: wide[name] for name in NAMES}, **options)


@pytest.mark.usefixtures("_small_partitions")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("option", "keyword", "column"),
    [("--fold", "folds", "fold"), ("--cluster", "clusters", "passage"), (None, None, None)],
)
def test_every_layout_gives_what_arrays_give(command, wide, suffix, option, keyword, column):
    expected = expected_of(wide, **({keyword: wide[column]} if option else {})).to_dict()
    wide.write_csv("wide.csv")
    for layout in (*layouts(long_of(wide), suffix), ["wide.csv", "--models", "xgb,rf,net"]):
        found = command("leaderboard", *layout, *JSON, *([option, column] if option else [])).json
        assert (found["format"], found["rows"]) == (1, ROWS)
        assert found["metrics"]["accuracy"] == list(
            map(pytest.approx, expected["metrics"]["accuracy"])
        )


@pytest.mark.usefixtures("_small_partitions")
@pytest.mark.parametrize("short", ["xgb", "net"])
def test_a_model_that_lacks_rows(command, wide, short):
    long = long_of(wide).filter((pl.col("model") != short) | (pl.col("id") >= 30))
    gaps = wide.with_columns(pl.when(pl.col("id") >= 30).then(pl.col(short)))
    for layout in layouts(long):
        error = command("leaderboard", *layout, *JSON).error
        assert "30 are in" in error
        assert short in error.partition("missing from")[2]
        for policy, rows in (("miss", ROWS), ("omit", ROWS - 30)):
            more = "--nan-policy", policy, "--weight", "w", "--cluster", "passage"
            found = command("leaderboard", *layout, *JSON, *more).json
            options = {"sample_weight": wide["w"], "clusters": wide["passage"]}
            expected = expected_of(
                gaps, tm.Accuracy("accuracy", nan_policy=policy), **options
            ).to_dict()
            assert found["metrics"]["accuracy"] == list(
                map(pytest.approx, expected["metrics"]["accuracy"])
            )
            assert (found["rows"], found["lacking"]) == (
                rows,
                {short: 30} if policy == "omit" else {},
            )
        assert (
            f"{short} lacks 30 rows" in command("leaderboard", *layout, "--nan-policy", "omit").out
        )


def test_a_truth_file_names_the_rows_that_all_must_have(command, wide):
    wide.select("id", "label").write_csv("key.csv")
    files = files_of(long_of(wide).filter(pl.col("id") > 0).select("id", "model", "pred"))
    arguments = "leaderboard", *files, "--truth-file", "key.csv", "--id", "id", *JSON
    assert "in key.csv but missing from xgb.csv" in command(*arguments).error
    assert command(*arguments, "--nan-policy", "miss").json["rows"] == ROWS


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.Float64])
def test_values_in_every_command(command, wide, dtype):
    long = long_of(wide).with_columns(correct=(pl.col("label") == pl.col("pred")).cast(dtype))
    files, in_one = layouts(long.drop("label", "pred"))
    expected, options = expected_of(wide).to_dict(), ["--value", "correct", "--format", "json"]
    assert command("leaderboard", *in_one, *options).json["metrics"] == {
        "mean": expected["metrics"]["accuracy"]
    }
    lowest = command("leaderboard", *files, *options, "--lower-is-better").json["metrics"]["mean"]
    assert [each["model"] for each in lowest] == [
        x["model"] for x in expected["metrics"]["accuracy"]
    ][::-1]
    alone = tm.interval("accuracy", wide["label"], wide["xgb"])
    scored = command("score", "xgb.csv", *options, "--intervals", "--require", "mean>0.5").json
    assert [scored["metrics"]["mean"], *scored["intervals"]["mean"]] == list(alone[:3])
    compared = command("compare", *files[1:], *options).json["metrics"]["mean"]
    assert (compared["outcome"], compared["method"]) == ("worse", "exact McNemar")


def test_fractional_values_in_columns(command, rng):
    losses = pl.DataFrame({"a": rng.random(200), "b": rng.random(200) + 1, "g": [0, 1] * 100})
    losses.write_csv("l.csv")
    found = command("compare", "l.csv", "--value", "a,b", "--lower-is-better", "--format", "json")
    assert found.json["metrics"]["mean"]["outcome"] == "worse"
    report = tm.evaluate(losses, value="b", by="g", intervals=True)
    assert report.groups[1].metrics == pytest.approx({"mean": losses["b"][1::2].mean()})
    assert "labels" in command("score", "l.csv", "--value", "a", "--nan-policy", "miss").error


def test_runs_from_a_column_and_from_a_dict(command, wide):
    long = long_of(wide).with_columns(recipe=pl.col("model").replace({"rf": "xgb"}))
    long.write_csv("runs.csv")
    files = files_of(long)
    runs = {"xgb": [wide["xgb"], wide["rf"]], "net": wide["net"]}
    expected = tm.leaderboard("accuracy", wide["label"], runs).standings
    split = "--model-column", "recipe", "--id", "id"
    found = command("leaderboard", "runs.csv", *split, "--run", "model", *JSON).json
    sources = {"xgb": files[:2], "net": pl.read_csv(files[2])}
    board = tm.evaluate(sources, metrics="accuracy", id="id", leaderboard=True)
    for standings in ([[*x.values()] for x in found["metrics"]["accuracy"]], board.standings):
        assert list(map(tuple, standings)) == [pytest.approx(tuple(x), abs=0.005) for x in expected]
    assert "repeated in model 'xgb'" in command("leaderboard", "runs.csv", *split).error


def test_formats_and_the_report(command, wide):
    wide.rename({"net": "=1+1"}).write_csv("wide.csv")
    arguments = "leaderboard", "wide.csv", "--models", "xgb,rf,=1+1"
    assert "xgb is the best on accuracy" in command(*arguments, "--report", "r.html").out
    assert "<svg" in Path("r.html").read_text()
    rows = list(csv.DictReader(io.StringIO(command(*arguments, "--format", "csv").out)))
    assert (rows[2]["model"], rows[2]["rank_low"], rows[2]["metric"]) == ("'=1+1", "3", "accuracy")
    assert "| model | rank |" in command(*arguments, "--format", "markdown").out
    assert command(*arguments, "--require", "accuracy>0.99").status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("xgb.csv", "two models or more"),
        ("xgb.csv xgb.csv", "named twice"),
        ("xgb.csv rf.csv", "--id"),
        ("xgb.csv rf.csv --run fold", "--run needs --model-column"),
        ("xgb.csv rf.csv --by fold", "takes no --by"),
        ("xgb.csv rf.csv --fold fold --cluster passage", "takes no --cluster"),
        ("xgb.csv rf.csv --value w --metric f1", "takes no --metric"),
        ("xgb.csv rf.csv --id id --metric confusion_matrix", "one number"),
        ("long.csv --model-column modle", "'model'"),
        ("long.csv --model-column id --run model", "at most 500"),
        ("xgb.csv other.csv --id id --fold fold", "The folds differ"),
        ("xgb.csv gap.csv --id id", "gap.csv, row 1"),
    ],
)
def test_refusals_name_their_cause(command, wide, arguments, message):
    layouts(long_of(wide))
    rf = pl.read_csv("rf.csv")
    rf.with_columns(pl.col("fold").reverse()).write_csv("other.csv")
    rf.with_columns(pl.when(pl.int_range(ROWS) > 0).then(pl.col("pred"))).write_csv("gap.csv")
    assert message in command("leaderboard", *arguments.split()).error


def test_columns_keep_their_own_names_and_one_model_may_have_folds(wide):
    board = tm.evaluate(wide, models=[6, "RF"], metrics="accuracy", leaderboard=True)
    assert set(board.pairs) == {("xgb", "rf")}
    with pytest.raises(tm.InputError, match="named twice"):
        tm.evaluate(wide, models="rf,RF", leaderboard=True)
    (alone,) = tm.evaluate(wide, pred="rf", metrics="accuracy", fold="fold").standings
    shares = wide.group_by("fold").agg((pl.col("rf") == pl.col("label")).mean())["rf"]
    assert (alone.value, alone.spread) == pytest.approx((shares.mean(), shares.std()))
