"""Bands, periods, gaps, requirements and the worst rows, and how a report tells of them."""

import datetime
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import tallymark as tm
from tallymark.evaluation.planning import bin_specs
from tests.cases import binary_scores, probability_rows, values
from tests.files.doors import DOORS
from tests.support import assert_same

ROWS = 400


@pytest.fixture
def table(rng):
    truth, scores = binary_scores(rng, ROWS)
    return {
        "id": np.arange(ROWS) + 1000, "label": truth, "pred": (scores > 0.5) * 1, "score": scores,
        "age": rng.integers(5, 110, ROWS), "site": rng.choice(list("abc"), ROWS, p=[0.2, 0.5, 0.3]),
    }  # fmt: skip


def sizes(report):
    return [(*group.by.values(), group.rows) for group in report.groups]


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_bands_separate_groupings_and_the_worst_rows(door, table):
    report = tm.evaluate(
        door(table), metrics="accuracy", by="age:edges=9,100", each="site", worst=5
    )
    counts = np.bincount(np.digitize(table["age"], [9, 100]))
    by_site = zip(*np.unique(table["site"], return_counts=True), strict=True)
    assert sizes(report) == [*zip(["< 9", "[9, 100)", ">= 100"], counts, strict=True), *by_site]
    wrongness = abs(table["label"] - table["score"])
    found = [
        row["id"] - 1000 if type(row["id"]) is int else int(row["id"]) - 1000
        for row in report.worst
    ]
    assert wrongness[found] == pytest.approx(np.sort(wrongness)[::-1][:5])
    assert list(report.to_frame().columns[:2]) == ["age", "site"]


def test_bins_hold_equal_counts_in_any_order_of_parts(rng, monkeypatch):
    amounts = np.append(rng.normal(size=ROWS), np.nan)
    table = {"label": np.ones(ROWS + 1), "pred": np.ones(ROWS + 1), "x": amounts}
    assert [rows for _, rows in sizes(tm.evaluate(table, metrics="mse", by="x:bins=4"))] == [
        100
    ] * 4 + [1]
    monkeypatch.setattr(bin_specs, "_MOST_DISTINCT", 150)
    first, second = (
        sizes(
            tm.evaluate(
                DOORS["parts"]({k: x[::step] for k, x in table.items()}),
                metrics="mse",
                by="x:bins=4",
            )
        )
        for step in (1, -1)
    )
    assert first == second
    assert [rows for _, rows in first[:4]] == pytest.approx([100] * 4, abs=5)
    lopsided = {"label": [1] * 10, "pred": [1] * 10, "x": [0] * 8 + [1, 2]}
    assert sizes(tm.evaluate(lopsided, metrics="mse", by="x:bins=4")) == [("< 1", 8), (">= 1", 2)]


@pytest.mark.parametrize(
    "style",
    [
        *(
            "%Y-%m-%d",
            "%Y/%m/%d %H:%M",
            "%Y-%m-%dT%H:%M:%S+02:00",
            "%Y%m%d",
            "%d.%m.%Y",
            "%m/%d/%y",
        ),
        *("%d/%m/%Y %I:%M %p", "%d %B %Y", "%b %d, %Y", "%d-%b-%y", "%a, %d %b %Y %H:%M", None),
    ],
)
def test_dates_as_people_write_them(style):
    days = pd.Series(pd.to_datetime(["2026-03-01", "2025-12-31", "2026-03-02", None, "2026-03-08"]))
    table = pd.DataFrame({"label": 1, "pred": 1, "t": days.dt.strftime(style) if style else days})
    table.to_csv("p.csv", index=False)
    day = datetime.date
    weeks = [(day(2025, 12, 29), 1), (day(2026, 2, 23), 1), (day(2026, 3, 2), 2), (None, 1)]
    assert sizes(tm.evaluate("p.csv", metrics="accuracy", by="t:every=1w")) == weeks
    months = [(day(2025, 12, 1), 1), (day(2026, 3, 1), 3), (None, 1)]
    assert sizes(tm.evaluate(table, metrics="accuracy", by="t:every=month")) == months


@pytest.mark.parametrize(
    ("cells", "by", "message"),
    [
        (["03/04/2026", "05/04/2026"], "t:every=1d", "ambiguous.*t:every=1d,order=dmy"),
        (["13/04/2026", "04/13/2026"], "t:every=1d", "day first, and others the month"),
        (["2026-01-01", "soon"], "t:every=1d", "line 3.*'soon' is not a date"),
        (["2026-01-01", "2026-02-30"], "t:every=1d", "'2026-02-30' is not a date"),
        (["2026-01-01"], "t:every=1h", "such as 1d"),
        (["1"], "t:edges=5,2", "rising"),
        (["1"], "t:bins=0", "from 1 to"),
        (["1", "x"], "t:bins=2", "'x' is not a number"),
    ],
)
def test_refused_groupings(cells, by, message, score):
    assert re.search(
        message, score("label,pred,t\n" + "".join(f"1,1,{x}\n" for x in cells), "--by", by).error
    )


def test_a_stated_order_of_day_and_month(score):
    for order, day in ("dmy", "2026-04-03"), ("mdy", "2026-03-04"):
        found = score("label,pred,t\n1,1,03/04/2026\n", "--by", f"t:every=1d,order={order}").json
        assert found["groups"][0]["by"] == {"t": day}


def test_gaps_are_newcombes_with_bonferronis_level(table, command):
    table["label"][table["site"] == "a"] = 1  # So it has no false positive rate, and is no test.
    pl.DataFrame(table).write_csv("p.csv")
    asked = (
        "score",
        "p.csv",
        "--by",
        "site",
        "--metric",
        "fpr",
        "--metric",
        "fnr",
        "--format",
        "json",
    )
    a, b, c = (group["gaps"] for group in command(*asked, "--gaps").json["groups"])
    assert (set(a["fpr"].values()), b["fpr"]["difference"], b["fpr"]["p_value"]) == ({None}, 0, 1)
    shares = []
    for site in "cb":
        flagged = table["pred"][(table["site"] == site) & (table["label"] == 0)]
        test = stats.binomtest(flagged.sum(), len(flagged))
        shares.append((test.statistic, *test.proportion_ci(1 - 0.05 / 3, "wilson")))
    (own, low, high), (other, other_low, other_high) = shares
    expected = (
        own - other - np.hypot(own - low, other_high - other),
        own - other + np.hypot(high - own, other - other_low),
    )
    assert_same((c["fpr"]["low"], c["fpr"]["high"], c["fpr"]["ratio"]), (*expected, own / other))
    assert c["fpr"]["ratio_low"] < own / other < c["fpr"]["ratio_high"]
    turned = command(*asked, "--gaps", "--reference", "C").json["groups"][1]["gaps"]["fpr"]
    assert_same(
        (turned["low"], turned["ratio_high"]), (-c["fpr"]["high"], 1 / c["fpr"]["ratio_low"])
    )
    assert "No group is 'z'" in command(*asked, "--gaps", "--reference", "z").error
    assert "needs --gaps" in command(*asked, "--reference", "a").error


@pytest.mark.parametrize(
    ("requirement", "is_met", "group"),
    [
        ("accuracy>=0.85", True, {}),
        ("accuracy.low>=0.85", False, {}),
        ("every:accuracy>=0.85", False, {"site": "b"}),
        ("every:accuracy.high>0.5", True, {"site": "b"}),
        ("accuracy.gap<=0.1", False, {"site": "b"}),
        ("accuracy.ratio>=0.5", True, {"site": "b"}),
        ("rows>=120", True, {}),
        ("every:rows>=30", False, {"site": "b"}),
        ("fbeta_score:beta=0.5>=0.9", True, {}),
    ],
)
def test_requirements(requirement, is_met, group, score):
    text = "label,pred,site\n" + "1,1,a\n" * 95 + "1,0,a\n" * 5 + "1,1,b\n" * 12 + "1,0,b\n" * 8
    found = score(text, "--by", "site", "--metric", "accuracy", "--require", requirement)
    (outcome,) = tm.evaluate(
        "p.csv", by="site", metrics="accuracy", require=requirement
    ).requirements
    assert (found.status, outcome.is_met, outcome.group) == (1 - is_met, is_met, group)
    if group:
        assert "needs --by or --each" in score(text, "--require", requirement).error


def test_the_worst_rows_of_each_kind_of_prediction(rng):
    truth, pred = values(rng, ROWS)
    pl.DataFrame({"y": truth, "pred": pred}).write_csv("p.csv")
    first, _ = tm.evaluate("p.csv", worst=2).worst
    row = int(abs(pred - truth).argmax())
    assert (first["row"], first["error"]) == (row, pytest.approx(pred[row] - truth[row]))
    assert first["place"].endswith(f"(line {row + 2})")

    truth, scores = probability_rows(rng, ROWS)
    table = {
        "label": np.array(list("abcd"))[truth],
        **dict(zip(["p_a", "p_b", "p_c", "p_d"], scores.T, strict=True)),
    }
    (found,) = tm.evaluate(table, worst=1).worst
    row = np.where(scores.argmax(axis=1) == truth, 0, scores.max(axis=1)).argmax()
    assert (found["row"], found["pred"]) == (row, "abcd"[scores[row].argmax()])

    def rows(table, **options):
        return [each["row"] for each in tm.evaluate(table, worst=9, **options).worst]

    labels = {"label": list("abab"), "pred": ["b", "b", None, "a"]}
    assert rows(labels, nan_policy="miss") == [0, 2, 3]
    assert rows(labels | {"confidence": [0.6, 0.99, 0.5, 0.7]}, nan_policy="omit") == [3, 0]
    assert rows({"label": [1, 0, 1, 0], "score": [0.3, 3.0, -2.0, -1.0]}) == [1, 2]
    assert rows({"label": [1, 0, 1, 0], "score": [0.3, 0.9, 0.8, 0.1]}) == [1, 0]
    assert rows({"mark": [3, 1, 2]}, value="mark") == [1, 2, 0]


def test_the_report_opens_with_sentences_and_text_stays_text(command):
    evil = "<script>$x$"
    groups = [evil] * 1500 + ["fine"] * 1500 + ["tiny"] * 3
    pred = [0] * 500 + [1] * 2500 + [0] * 3
    days = [datetime.date(2026, 1, 1 + k % 28) for k in range(3003)]
    pl.DataFrame(
        {"id": groups, "label": [1, 1, 1] * 1001, "pred": pred, evil: groups, "t": days}
    ).write_csv("p.csv")
    asked = (
        "--metric",
        "accuracy",
        "--slices",
        "--worst",
        "2",
        "--each",
        evil,
        "--each",
        "t:every=1w",
    )
    more = "--require", "accuracy>0.9", "--title", evil, "--report", "r.html"
    assert command("score", "p.csv", *asked, *more).status == 1
    page = Path("r.html").read_text()
    sentences = re.findall(r'class="verdict \w+">(.*?)</p>', page)
    assert [each[:18] for each in sentences[:3]] == [
        "On 3,003 rows, acc",
        "The requirement ac",
        "It fails most wher",
    ]
    assert "failed" in sentences[1]
    assert "on 1,500 rows" in sentences[3]  # The three unlucky rows do not lead.
    assert ("<script" in page, "<h1>&lt;script" in page, ">2,500<" in page) == (False, True, True)
    titles = re.findall("<h2>(.*?)</h2>", page)
    assert (titles[:2], titles[3]) == (["Where it fails", "By t"], "Single rows")


def test_slices_from_the_command(table, command, rng):
    table["pred"] = np.where(table["site"] == "c", 1 - table["label"], table["label"])
    pl.DataFrame(table).with_columns(old=table["label"] ^ (rng.random(ROWS) < 0.1)).write_csv(
        "p.csv"
    )
    found = command("score", "p.csv", "--slices", "--format", "json").json
    assert [(x["conditions"], x["value"], x["error_share"]) for x in found["slices"]] == [
        ({"site": "c"}, 0, 1)
    ]
    assert {"id", "label", "pred", "score"} <= set(found["not_searched"])
    assert command("score", "p.csv", "--slices", "age", "--format", "json").json["slices"] == []
    assert "site = c" in command("compare", "p.csv", "--models", "old,pred", "--slices").out
    assert "needs --slices" in command("score", "p.csv", "--depth", "2").error
