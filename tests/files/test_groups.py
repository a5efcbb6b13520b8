"""Groups keep their type and order, and a missing group is a group."""

import csv
import datetime as dt
import io
import json
import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tallymark as tm

TRUTH, PRED = [1, 1, 1, 1], [0, 1, 0, 1]
LEVELS = pd.CategoricalDtype(["low", "high"], ordered=True)
DAYS = [dt.date(2024, 10, 1), dt.date(2024, 9, 30)]
UUIDS = [uuid.UUID(int=2), uuid.UUID(int=1)]


def around(later, first):
    return [later, first, later, None]


# Each holds the later group, the first, the later again, and a missing one.
COLUMNS = {
    "pd.cut": pd.cut(pd.Series(around(11, 2)), [0, 5, 20]),
    "ordered": pd.Series(around("high", "low"), dtype=LEVELS),
    "ordered numbers": pd.Series(pd.Categorical(around(1, 3), [3, 1], ordered=True)),
    "period": pd.Series(around("2024-10", "2024-09"), dtype="period[M]"),
    "timestamp": pd.to_datetime(pd.Series(around(*DAYS))),
    "zoned": pd.to_datetime(pd.Series(around(*DAYS))).dt.tz_localize("Asia/Kolkata"),
    "duration": pd.to_timedelta(pd.Series(around(10, 9)), unit="D"),
    "UUID": pd.Series(around(*UUIDS)),
    "decimal": pd.Series(around(Decimal("10.5"), Decimal("9.5"))),
    "nullable": pd.Series(around(10, 9), dtype="Int64"),
    "boolean": pd.Series(around(True, False), dtype="boolean"),
    "tuples": pd.Series(around(("a", 10), ("a", 9))),
    "numbers and text": pd.Series(around("a", 9)),
    "Polars date": pl.Series(around(*DAYS)),
    "Polars duration": pl.Series(around(dt.timedelta(10), dt.timedelta(9))),
    "Polars time": pl.Series(around(dt.time(10), dt.time(9))),
    "Polars enum": pl.Series(around("high", "low"), dtype=pl.Enum(["low", "high"])),
    "Polars binary": pl.Series(around(b"\xff", b"a")),
    "Polars float": pl.Series([10.5, 9.5, 10.5, float("nan")]),
    "Arrow ordered": pa.array(pd.Series(around("high", "low"), dtype=LEVELS)),
    "Arrow date": pa.array(around(*DAYS)),
    "Arrow UUID": pa.array(around(*(each.bytes for each in UUIDS)), pa.uuid()),
}


def frame_with(column):
    make = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(column), pa.table)
    return make({"label": TRUTH, "pred": PRED, "g": column})


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_groups_keep_their_type_and_order(column):
    later, first, *_ = column.to_pylist() if isinstance(column, pa.Array) else column.to_list()
    expected = [(first, 1), (later, 0), (None, 1)]
    report = tm.evaluate(frame_with(column), metrics="accuracy", by="g")
    assert [(group.by["g"], group.metrics["accuracy"]) for group in report.groups] == expected
    assert type(report.groups[0].by["g"]) is type(first)
    assert json.loads(json.dumps(report.to_dict()))["groups"][2]["by"] == {"g": None}
    assert "(missing)" in repr(report)
    assert len(report.to_frame()) == len(report.to_frame("polars")) == 4
    intervals = tm.interval(tm.Accuracy(), TRUTH, PRED, groups=column)
    assert [(group, found.value) for group, found in intervals.items()] == expected
    assert list(tm.compare(tm.Accuracy(), TRUTH, PRED, TRUTH, groups=column).groups) == [
        first,
        later,
        None,
    ]


@pytest.mark.parametrize("name", ["ordered", "period", "Polars enum", "Polars date"])
def test_files_and_dask_keep_them_too(name):
    frame = frame_with(COLUMNS[name])
    if isinstance(frame, pd.DataFrame):
        frame.to_parquet("p.parquet"), frame.to_feather("p.feather")
        sources = ["p.parquet", "p.feather", dd.from_pandas(frame, npartitions=3)]
    else:
        frame.write_parquet("p.parquet")
        sources = ["p.parquet", frame.lazy()]
    for source in sources:
        assert tm.evaluate(source, metrics="accuracy", by="g") == tm.evaluate(
            frame, metrics="accuracy", by="g"
        )


def test_a_column_that_is_integers_in_one_part_and_text_in_the_next():
    pl.DataFrame({"label": [1, 2], "pred": [1, 1], "g": [7, 8]}).write_parquet("a")
    pl.DataFrame({"label": ["2", "x"], "pred": ["2", "x"], "g": ["7", "z"]}).write_parquet("b")
    for parts in (["a", "b"], ["b", "a"]):
        groups = tm.evaluate(parts, metrics="accuracy", by="g").groups
        assert [(g.by["g"], g.rows, g.metrics["accuracy"]) for g in groups] == [
            ("7", 2, 1),
            ("8", 1, 0),
            ("z", 1, 1),
        ]


@pytest.mark.parametrize("policy", ["raise", "omit"])
def test_a_blank_is_a_group_and_leaves_the_overall_score_alone(score, command, policy):
    arguments = "--metric", "accuracy", "--by", "site", "--by", "n", "--nan-policy", policy
    found = score("label,pred,site,n\n1,0,,NA\n1,1,x,10\n1,1, ,9\n1,1,x,9\n", *arguments).json
    assert (found["rows"], found["metrics"]["accuracy"]) == (4, 0.75)
    assert [tuple(group["by"].values()) for group in found["groups"]] == [
        ("x", 9),
        ("x", 10),
        (None, 9),
        (None, None),
    ]
    rows = csv.reader(io.StringIO(command("score", "p.csv", *arguments, "--format", "csv").out))
    assert [row[0] for row in rows] == ["site", "", "x", "x", "(missing)", "(missing)"]


def test_groups_that_come_in_a_different_order_in_each_part(rng):
    frame = pl.DataFrame(
        {
            "label": rng.integers(0, 2, 3000),
            "score": rng.random(3000),
            "g": rng.integers(0, 20, 3000),
        }
    )
    for number, part in enumerate(frame.sort("g", descending=True).iter_slices(700)):
        part.write_parquet(f"{number}.parquet")
    report = tm.evaluate("*.parquet", metrics="auc", by="g", intervals=True)
    expected = tm.interval(tm.RocAucScore(), frame["label"], frame["score"], groups=frame["g"])
    assert [group.by["g"] for group in report.groups] == list(expected)
    assert np.allclose(
        [g.intervals["auc"][:3] for g in report.groups], [e[:3] for e in expected.values()]
    )
