"""Missing-value markers, similar labels, dates and formulas, in each role that they can have."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import tallymark as tm
from tests.files.test_guesses import lines


@pytest.mark.parametrize("ids", ["1 2", "007 008", "u1 u2", "2026-01-01 2026-01-02"])
@pytest.mark.parametrize("marker", ["NA", "nan", "n/a", "None"])
@pytest.mark.parametrize(
    "argv",
    [
        "score --unit key",
        "score --cluster key",
        "leaderboard --fold key",
        "leaderboard --model-column key",
        "leaderboard --model-column name --run key",
    ],
)
def test_a_marker_is_no_unit_cluster_fold_model_or_run(command, ids, marker, argv):
    first, second = ids.split()
    rows = [f"{name},{key},1,1" for key in (first, second, marker) for name in "ab"]
    Path("p.csv").write_text("\n".join(["name,key,label,pred", *rows]))
    error = command(*argv.split(), "p.csv", "--metric", "accuracy").error
    assert "missing value" in error or "have no" in error


def test_na_is_a_unit_beside_other_words(score):
    text = lines("country,label,pred / NA,1,1 / NA,1,1 / DE,1,0")
    assert (
        score(text, "--unit", "country", "--metric", "accuracy").json["metrics"]["accuracy"] == 0.5
    )


@pytest.mark.parametrize("marker", ["n/a", "N/A", "-", "?", "null", "None", "na", "\u2014"])
@pytest.mark.parametrize("row", ["{0},{0}", "1,{0}", "{0},1"])
def test_a_marker_among_binary_labels_is_missing(score, marker, row):
    text = lines(f"label,pred / 1,1 / 0,1 / {row.format(marker)}")
    assert "marks a missing value" in score(text).error
    result = score(text, "--nan-policy", "omit").json
    assert (result["omitted"], result["metrics"]["accuracy"]) == (1, 0.5)


@pytest.mark.parametrize(
    "rows", ["+,- / -,-", "mild,none / none,none", "1,2 / none,none / 2,2 / 3,1"]
)
def test_such_a_word_is_a_label_beside_other_text_or_grades(score, rows):
    result = score(lines(f"label,pred / {rows}"), "--metric", "accuracy")
    assert result.json["metrics"] == {"accuracy": 0.5}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "argv",
    ["score", "score --metric accuracy", "compare --models pred,b", "leaderboard --models b,c"],
)
def test_labels_that_differ_in_case_get_a_note(command, suffix, argv):
    frame = pd.DataFrame({"label": ["cat", "dog"], "pred": ["Cat", "dog"], "b": ["cat", "dog"]})
    getattr(frame.assign(c=frame["pred"]), f"to_{suffix}")(f"p.{suffix}")
    assert "'Cat' and 'cat' count as different labels" in command(*argv.split(), f"p.{suffix}").err


def list_periods(texts, setting="1d"):
    table = {"label": [1] * len(texts), "pred": [1] * len(texts), "day": texts}
    report = tm.evaluate(table, metrics="accuracy", by=f"day:every={setting}")
    return [group.by["day"] for group in report.groups]


def test_a_short_year_may_come_first():
    texts = ["26-03-30", "26-03-31", "26-04-01"]
    with pytest.raises(tm.InputError, match=r"ambiguous.*order=dmy or order=ymd"):
        list_periods(texts)
    expected = [date(2026, 3, 30), date(2026, 3, 31), date(2026, 4, 1)]
    assert list_periods(texts, "1d,order=ymd") == expected
    assert list_periods(["30/03/26", "31/03/26", "01/04/26"]) == expected
    assert list_periods(["99-12-31", "00-01-01"]) == [date(1999, 12, 31), date(2000, 1, 1)]


@pytest.mark.parametrize("setting", ["15m", "1M", "15min", "2h"])
def test_a_period_below_a_day_is_refused(setting):
    with pytest.raises(tm.InputError, match="takes a day or more"):
        list_periods(["2026-03-31 10:00"], setting)


def test_dates_in_several_zones_are_read_in_utc():
    instant = ["2026-03-31T23:30:00Z", "2026-04-01 01:30:00+02:00", "2026-04-01T05:00+0530"]
    assert list_periods(instant) == [date(2026, 3, 31)]
    assert list_periods(instant[1:2] * 2) == [date(2026, 4, 1)]
    for index, zone in enumerate(["UTC", "Asia/Tokyo"]):
        day = pd.to_datetime(instant[:1]).tz_convert(zone)
        pd.DataFrame({"label": 1, "pred": 1, "day": day}).to_parquet(f"{index}.parquet")
    report = tm.evaluate("*.parquet", metrics="accuracy", by="day:every=1d")
    assert [group.by["day"] for group in report.groups] == [date(2026, 3, 31)]


def write_workbook(has_results):
    with xlsxwriter.Workbook("p.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["label", "score", "pred"])
        for row, score in enumerate([0.9, 0.8, 0.7, 0.1], 1):
            sheet.write_row(row, 0, [int(score > 0.5), score])
            result = int(score > 0.5 and has_results)
            sheet.write_formula(row, 2, f"=IF(B{row + 1}>0.5,1,0)", None, result)


def test_formulas_that_were_never_computed_are_refused(command):
    write_workbook(has_results=False)
    for policy in "raise", "miss":
        assert "never computed" in command("score", "p.xlsx", "--nan-policy", policy).error
    assert tm.evaluate("p.xlsx", scores="score")["auc"] == 1
    write_workbook(has_results=True)
    assert tm.evaluate("p.xlsx")["accuracy"] == 1
    frame = pd.DataFrame({"label": [1, 1], "pred": ["=A2", "=A3"]})
    frame.to_excel("p.xlsx", engine="openpyxl", index=False)
    assert "never computed" in command("score", "p.xlsx", "--nan-policy", "miss").error


def test_a_hidden_sheet_is_read_only_by_name():
    with xlsxwriter.Workbook("p.xlsx") as book:
        visible, hidden = book.add_worksheet("new"), book.add_worksheet("old")
        for sheet, rows in (visible, ["ab", [1, 1]]), (hidden, [["label", "pred"], [1, 0]]):
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        hidden.hide()
    assert tm.evaluate("p.xlsx", 1, 2, "accuracy")["accuracy"] == 1
    assert tm.evaluate("p.xlsx", metrics="accuracy", sheet="old")["accuracy"] == 0


@pytest.mark.parametrize("key", ["unit", "by"])
@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "w"}, *({"nan_policy": x} for x in ("omit", "miss", "propagate"))],
    ids=str,
)
def test_many_classes_in_many_groups_give_the_values_of_the_counts(
    rng, monkeypatch, key, is_text, options
):
    truth = rng.integers(0, 60, 900)
    pred = np.where(rng.random(900) < 0.6, truth, rng.integers(0, 60, 900))
    frame = pd.DataFrame({"label": truth, "pred": pred}).map(lambda x: f"c{x}" if is_text else x)
    frame = frame.assign(key=rng.integers(0, 200, 900), w=rng.integers(0, 3, 900))
    if "nan_policy" in options:
        frame["pred"] = frame["pred"].mask(frame.index % 100 == 7)
    label = frame["label"][0]
    metrics = ["balanced_accuracy", "f1:average=macro", "mcc", "kappa", "fpr:average=macro"]
    metrics += [
        f"recall:average=macro,exclude={label}",
        f"f1:average=weighted,ignore_index={label}",
    ]
    metrics = metrics[:2] if options.get("nan_policy") == "miss" else metrics

    def list_values():
        report = tm.evaluate(frame, metrics=metrics, **{key: "key"}, **options)
        return [[*x.metrics.values(), x.rows] for x in (report, *report.groups)], report.units

    with tm.errors.capture_warnings():
        expected, expected_units = list_values()
        monkeypatch.setattr("tallymark.evaluation.planning.state_size._MIN_CELL_COUNT", 0)
        monkeypatch.setattr("tallymark.statistics.base.MAX_CELLS", 200 * 60 * 2)
        values, units = list_values()
    np.testing.assert_allclose(values, expected, atol=1e-12)
    assert units == expected_units


def test_na_among_text_labels_gets_a_note(score):
    result = score(lines("truth,estimate / yes,yes / no,no / NA,no"), "--metric", "accuracy")
    assert "'NA' counts as a label" in result.err
