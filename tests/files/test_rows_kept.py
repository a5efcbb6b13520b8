"""No row is lost, added or shifted, and no two values become one."""

import bz2
import csv
import gzip
import io
import os
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallymark as tm
from tallymark.io import text_file as text_files
from tallymark.io.file_types import open_file
from tallymark.io.partition import ReadOptions
from tallymark.io.readers.csv import CsvPartition

ACCURACY = "--metric", "accuracy"


def rows_and_accuracy(source, **options):
    report = tm.evaluate(source, metrics="accuracy", **options)
    return report.rows, report["accuracy"]


@pytest.mark.parametrize(
    "write",
    [
        pl.DataFrame.write_ndjson,
        pl.DataFrame.write_csv,
        pl.DataFrame.write_parquet,
        pl.DataFrame.write_ipc,
    ],
)
def test_a_name_with_brackets_is_that_file(write):
    os.mkdir("dir[1]")
    for name, pred in (("run[1]", 1), ("run1", 0), ("dir[1]/run[1]", 1)):
        write(pl.DataFrame({"label": [1, 1], "pred": pred}), name)
    assert rows_and_accuracy("run[1]") == rows_and_accuracy("dir[1]") == (2, 1)


@pytest.mark.parametrize("separator", "\t,")
def test_quotation_marks_that_would_swallow_rows(score, separator):
    text = 'text,label,pred\n"he said,1,0\nplain,0,1\nbye",1,1\n'.replace(",", separator)
    assert "--no-quoting" in score(text).error
    assert score(text, "--no-quoting", *ACCURACY).json["rows"] == 3
    assert score(text, "--quoting", *ACCURACY).json["rows"] == 1
    assert "not closed" in score(text.replace('bye"', "bye")).error
    inches = 'text,label,pred\n5" disk,1,0\nplain,0,1\n3" disk,1,1\n'.replace(",", separator)
    assert score(inches, *ACCURACY).json["rows"] == 3


@pytest.mark.parametrize(
    "cell",
    [
        "| a | b |\n|---|---|\n" + "| 1 | 2 |\n" * 9,
        "int a;\n\tb = 1;\n\tc = 2;\n" * 4,
        'say "hi", then\n\nleave',
        "x" * 200_000 + "\n.",
    ],
    ids=["Markdown", "code", "prose", "long"],
)
def test_a_pandas_file_with_text_of_many_lines(score, cell):
    frame = pd.DataFrame({"text": [cell, "plain", cell], "label": [1, 0, 1], "pred": [1, 1, 1]})
    found = score(frame.to_csv(index=False), *ACCURACY).json
    assert (found["rows"], found["metrics"]["accuracy"]) == (3, 2 / 3)
    text = frame.assign(pred=[1, 1, None]).to_csv(index=False)
    assert f"row 3 (line {cell.count(chr(10)) + 4})" in score(text, *ACCURACY).error


@pytest.mark.parametrize("start", ["x^2", "BZh", "(\u00b5)"])
def test_text_that_starts_as_compressed_data_does(score, start):
    assert score(f"{start},label,pred\n{start},1,1\n", *ACCURACY).json["rows"] == 1


@pytest.mark.parametrize(
    "rows",
    [
        "x,a,a,\nhello, world,a,a,",
        "hello, world,a,a,\nx,a,a,ok",
        "x,a,a,,\n" * 2 + "hello, world,a,a,,",
        "hello, world,a,a,\n" * 500 + "x,a,a,",
    ],
    ids=range(4),
)
def test_a_shifted_row_is_refused(score, rows):
    assert "cells" in score(f"text,label,pred,note\n{rows}\n").error


CELLS = st.text('ab1 ,"\n\t;é', max_size=5)


@settings(max_examples=150)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    separator=st.sampled_from(",\t;"),
    size=st.integers(1, 60),
)
def test_both_readers_give_the_cells_that_were_written(rows, separator, size):
    rows = [(str(number), *cells) for number, cells in enumerate(rows)]
    with open("p.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "label", "pred"), *rows])
    expected = [tuple(cell.strip() for cell in row) for row in rows]
    for is_slow in (False, True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "tallymark.io.readers.csv.iter_line_blocks",
                lambda text, _: text_files.iter_line_blocks(text),
            )
            patch.setattr(text_files, "BLOCK_CHARACTERS", size)
            if is_slow:
                patch.setattr(CsvPartition, "_by_polars", lambda *_: None)
            part = open_file("p.csv", ReadOptions(".", quoting=True))
            found = [row[:3] for frame in part.read(part.columns) for row in frame.rows()]
        assert [tuple((cell or "").strip() for cell in row) for row in found] == expected


def test_every_file_of_a_folder_is_a_part(tmp_path):
    part = b"label,pred\n1,1\n"
    os.makedirs("all/_temporary"), os.mkdir("elsewhere")
    files = {
        "all/a.csv": part, "all/b.txt": part, "all/c.csv.bz2": bz2.compress(part),
        "all/000000_0": b"PRED,Label\n0,1\n", "elsewhere/e.gz": gzip.compress(part),
        "all/_SUCCESS": b"", "all/.a.csv.crc": b"\0", "all/empty": b"", "all/README.md": b"# Runs",
        "all/_temporary/t.csv": part, "all/no rows.csv": b"label,pred\n",
    }  # fmt: skip
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    os.symlink("../elsewhere", "all/linked"), os.symlink("../all", "elsewhere/loop")
    report = tm.evaluate("all", metrics="accuracy")
    assert (report.rows, report["accuracy"]) == (5, 0.8)
    assert report.notes == ["Not read as parts of the table: all/README.md, all/_temporary."]
    os.remove("elsewhere/loop")
    assert rows_and_accuracy("all/[a-l0]*") == (5, 0.8)
    (tmp_path / "all/notes.txt").write_text("Run again\non Monday\n")
    with pytest.raises(tm.InputError, match=r"notes\.txt"):
        tm.evaluate("all")


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/x", "_spark_metadata/0", "metadata/v1.metadata.json"]
)
def test_a_table_with_a_log_is_refused(tmp_path, log):
    for name in (log, "day=1/old.csv"):
        (tmp_path / "t" / name).parent.mkdir(parents=True)
        (tmp_path / "t" / name).write_text("label,pred\n1,1\n")
    for source in ("t", "t/day=1", "t/*/*.csv"):
        with pytest.raises(tm.InputError, match="says which of its files still count"):
            tm.evaluate(source)


@pytest.mark.parametrize(
    "write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet, pl.DataFrame.write_ndjson]
)
def test_a_part_with_one_more_score_column_is_refused(write):
    write(pl.DataFrame({"label": [0, 1], "prob_0": [0.9, 0.2], "prob_1": [0.1, 0.8]}), "a")
    write(pl.DataFrame({"label": [0, 1], "prob_0": 0.1, "prob_1": 0.2, "prob_2": 0.7}), "b")
    for parts in (["a", "b"], ["b", "a"]):
        with pytest.raises(tm.InputError, match="prob_2"):
            tm.evaluate(parts, metrics="accuracy")


def test_a_position_must_mean_one_column_in_every_part(tmp_path):
    (tmp_path / "a").write_text("label,pred\n1,0\n")
    (tmp_path / "b").write_text("pred,label\n1,0\n")
    with pytest.raises(tm.InputError, match="differ in column"):
        tm.evaluate(["a", "b"], truth=1, pred=2)


def test_dask_series_pair_as_pandas_series_do():
    truth = pd.Series(np.arange(10) % 2)
    ordered, backwards = (
        dd.from_pandas(s, npartitions=2, sort=False) for s in (truth, truth[::-1])
    )
    assert (
        rows_and_accuracy(ordered, truth=ordered)
        == rows_and_accuracy(ordered, truth=truth)
        == (10, 1)
    )
    for source, key in ((backwards, ordered), (backwards, truth), (truth[::-1], ordered)):
        with pytest.raises(tm.InputError, match="different order"):
            tm.evaluate(source, key, metrics="accuracy")


@pytest.mark.parametrize("dtype", [pl.Decimal(38, 0), pl.Int128])
@pytest.mark.parametrize("large", [2**53, 2**70])
def test_large_whole_labels_stay_apart(dtype, large):
    columns = {"label": [large + 1, 1], "pred": [large, 1]}
    frame = pl.DataFrame(
        {name: pl.Series(list(map(str, each))).cast(dtype) for name, each in columns.items()}
    )
    frame.write_parquet("p.parquet")
    as_objects = pd.DataFrame(columns, dtype=object).map(Decimal)
    assert rows_and_accuracy("p.parquet") == rows_and_accuracy(as_objects) == (2, 0.5)
    both = pl.concat([frame, frame.select(label="pred", pred="label")])
    groups = tm.evaluate(both, metrics="accuracy", by="label").to_dict()["groups"]
    assert [group["by"]["label"] for group in groups] == [1, large, large + 1]


@pytest.mark.parametrize(
    ("rows", "accuracy"),
    [
        ("3.1,3.10\n3.10,3.10\n1,1.0", 2 / 3),
        ("3.1,3.10\n2.5,2.50", 1),
        ("250.1,250.10\n250.10,250.10\nV10,V10", 2 / 3),
        ("9007199254740993,9007199254740992\n2.5,2.5", 0.5),
        ("0.12345678901234567891,0.12345678901234567892\n0.12345678901234567892,2", 0),
    ],
)
def test_codes_that_are_equal_as_floats(score, rows, accuracy):
    assert score(f"label,pred\n{rows}\n", *ACCURACY).json["metrics"] == {"accuracy": accuracy}


def test_versions_are_two_groups_and_one_target(score):
    found = score("label,pred,v\n3.1,3,3.1\n3.10,3,3.10\n3.1,3,1\n3.1,3,1.0\n", "--by", "v").json
    assert [(g["by"]["v"], g["rows"]) for g in found["groups"]] == [
        ("1", 2),
        ("3.1", 1),
        ("3.10", 1),
    ]
    assert found["metrics"]["mae"] == pytest.approx(0.1)


def test_text_in_a_typed_file_is_read_as_the_cells_it_is_compared_with(score):
    pl.DataFrame({"label": ["true", "false", "unknown"]}).write_parquet("truth.parquet")
    found = score("pred\ntrue\nfalse\ntrue\n", "--truth-file", "truth.parquet", *ACCURACY).json
    assert found["metrics"] == {"accuracy": 2 / 3}


@pytest.mark.parametrize("mark", ["#N/A", "#DIV/0!", "\\N"])
def test_a_formats_own_mark_is_missing_among_text_too(score, mark):
    text = f"label,pred\na,a\nb,{mark}\n"
    assert "missing value" in score(text).error
    assert score(text, "--nan-policy", "omit", *ACCURACY).json["omitted"] == 1


def test_hives_default_partition_is_missing(tmp_path):
    for site in ("x", "__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / f"t/site={site}").mkdir(parents=True)
        pl.DataFrame({"label": [1], "pred": [1]}).write_parquet(f"t/site={site}/0.parquet")
    for source in ("t", "t/*/*"):
        assert [
            g.by["site"] for g in tm.evaluate(source, metrics="accuracy", by="site").groups
        ] == ["x", None]


def test_a_spreadsheets_errors_and_unsaved_formulas_are_missing(score):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["label", "pred"], [1.234, 1], [2, "#REF!"], ["=1+1", "=A4"], [2.5, "2,5"]):
        book.active.append(row)
    book.save(file)
    for mark in ([], ["--decimal", ","]):
        found = score(file.getvalue(), "--nan-policy", "omit", *mark, name="p.xlsx").json
        assert (found["rows"], found["omitted"], found["metrics"]["mae"]) == (
            2,
            2,
            pytest.approx(0.117),
        )
