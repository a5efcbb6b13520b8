"""Nested JSON, JSON objects, NumPy archives, streams, and ids of several columns."""

import bz2
import io
import json
import lzma

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tallymark as tm
from tallymark.io import text_file as text_files
from tests.support import run_python

ACCURACY = "--metric", "accuracy"
FRAME = pd.DataFrame({"label": ["a", "b", "b", "c"], "pred": ["a", "b", "a", "c"]})


def accuracy(source, **options):
    report = tm.evaluate(source, metrics="accuracy", **options)
    return report.rows, report["accuracy"]


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_the_sample_log_of_a_language_model_harness(score):
    def sample(number, answer, given):
        document = {"question": "Why: so?", "choices": {"text": ["x", "y"]}, "answer": answer}
        arguments = {"gen_args_0": {"arg_0": "Q:", "arg_1": {"until": ["\n"], "temperature": 0.0}}}
        rest = {
            "resps": [given],
            "filtered_resps": given,
            "acc": float("nan"),
            "odd": [1, {"a": 2}][number % 2],
        }
        return {"doc_id": number, "doc": document, "arguments": arguments, **rest}

    text = json_lines(
        sample(0, "C", ["C"]), sample(1, 7, ["7"]), sample(2, "B", ["A"]), sample(3, "B", [])
    )
    for pred in ("resps", "filtered_resps"):
        arguments = "--truth", "doc.answer", "--pred", pred
        assert score(text, *arguments, "--nan-policy", "miss").json["metrics"]["accuracy"] == 0.5
        assert f"row 4, column {pred!r}" in score(text, *arguments).error
    assert "such as 'doc.question'" in score(text, "--truth", "doc", "--pred", "resps").error
    assert "Did you mean 'doc.answer'" in score(text, "--truth", "doc.anwser").error


NESTED = [{"doc": {"answer": "C"}, "resps": ["C"]}, {"doc": {"answer": "B"}, "resps": ["A"]}]


@pytest.mark.parametrize(
    "convert",
    [pl.DataFrame, pa.Table.from_pylist, lambda rows: pl.DataFrame(rows).write_parquet("p") or "p"],
)
def test_structs_and_lists_of_one_in_typed_tables(convert):
    assert accuracy(convert(NESTED), truth="doc.answer", pred="resps") == (2, 0.5)


def test_both_json_readers_give_the_same_values(score, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 50)
    rows = [
        {"label": k, "pred": k, "lr": lr} for lr in (1e-7, 1e22, 0.1, True) for k in (1, 2.0)
    ] * 3
    found = [
        score(
            json_lines(*(row | more for row in rows)), *ACCURACY, "--by", "lr", name="p.jsonl"
        ).json
        for more in ({}, {"loss": float("nan")})
    ]
    assert found[0] == found[1]
    assert len(found[0]["groups"]) == 4


@pytest.mark.parametrize("late", [{"target": 1}, {"pred": [1, 2]}, {"pred": {"a": 1}}])
def test_a_field_that_comes_or_changes_in_a_late_block(score, monkeypatch, late):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 50)
    row = {"label": 1, "pred": 1}
    assert (
        score(json_lines(*[row] * 20, row | late, *[row] * 9), *ACCURACY, name="p.jsonl").status
        == 2
    )
    assert score(json_lines(*[row] * 20, row | {"pred": [1]}), *ACCURACY, name="p.jsonl").json[
        "metrics"
    ] == {"accuracy": 1}


@pytest.mark.parametrize(
    "text",
    [
        *(
            FRAME.to_json(orient=orient, indent=1)
            for orient in ("columns", "index", "split", "table")
        ),
        json.dumps(FRAME.to_dict("list")),
        json.dumps({"model": "m", "rows": FRAME.to_dict("records")}),
        "\ufeff" + FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n"),
    ],
    ids=range(7),
)
def test_json_documents_of_every_shape(score, text):
    found = score(text, *ACCURACY, name="p.json").json
    assert (found["rows"], found["metrics"]["accuracy"]) == (4, 0.75)


def test_objects_from_id_to_label_pair_by_id(score, tmp_path):
    (tmp_path / "key.json").write_text('{"q1": "a", "q2": "b", "q3": "c"}')
    (tmp_path / "key.csv").write_text("question_id,answer\nq1,a\nq2,b\nq3,c\n")
    for key in ("key.json", "key.csv"):
        for more in ([], ["--id", "id"]):
            run = score(
                '{"q3": "c", "q1": "a", "q2": "x"}',
                "--truth-file",
                key,
                *ACCURACY,
                *more,
                name="p.json",
            )
            assert run.json["metrics"] == {"accuracy": 2 / 3}
    assert "'q1' twice" in score('{"q1": "c", "q1": "a"}', "--truth-file", key, name="p.json").error
    assert "lengths [1, 2]" in score('{"label": [1, 1], "pred": [1]}', name="p.json").error


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_of_arrays(save):
    scores = np.eye(3, dtype=np.float16)[[0, 1, 1, 2]]
    save(
        "p.npz",
        labels=[0, 1, 2, 2],
        logits=scores,
        classes=list("abc"),
        epoch=3,
        extra=np.array([{}]),
    )
    assert accuracy("p.npz") == (4, 0.75)
    for column, message in (("classes", "one length"), ("extra", "pickle")):
        with pytest.raises(tm.InputError, match=message):
            accuracy("p.npz", by=column)


def _zstandard(data):
    return pa.compress(data, "zstd", asbytes=True)


def _zipped(data):
    FRAME.to_csv(file := io.BytesIO(), compression={"method": "zip", "archive_name": "p.csv"})
    return file.getvalue()


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, _zstandard, _zipped])
def test_compressed_files(score, compress):
    for data in (
        FRAME.to_csv().encode(),
        FRAME.to_json(orient="records", lines=True).encode(),
        FRAME.to_parquet(),
    ):
        assert score(compress(data), *ACCURACY).json["metrics"] == {"accuracy": 0.75}
        assert "cut short" in score(compress(data)[:-12]).error


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_string(),
        FRAME.to_string(index=False),
        FRAME.to_csv(sep=" ", index=False),
        "# label pred\n" + FRAME.to_csv(sep=" ", index=False, header=False).replace(" ", " \t "),
        'label pred\n"New York" "New York"\nb b\nb a\nc c\n',
    ],
    ids=range(5),
)
def test_columns_split_by_spaces(score, text):
    found = score(text, *ACCURACY).json
    assert (found["rows"], found["metrics"]["accuracy"]) == (4, 0.75)


def test_spaces_and_other_separators_where_a_file_cannot_show_them(score, tmp_path):
    assert (
        "has 2 cells where other rows have 3" in score("label pred w\n1 1 1\n0  1\n1 1 1\n").error
    )
    assert score("a a\nb a\na b\n", "--truth", 1, "--pred", 2, *ACCURACY).json["rows"] == 3
    (tmp_path / "key.csv").write_text("id,label\n1,New York\n2,San Jose\n")
    for text, more in (
        ("pred\nNew York\nSan Diego\n", []),
        ("id:pred\n1:New York\n2:x,y\n", ["--separator", ":"]),
    ):
        found = score(text, "--truth-file", "key.csv", *ACCURACY, *more).json
        assert found["metrics"] == {"accuracy": 0.5}


@pytest.mark.parametrize("spill", [1 << 24, 20])
def test_ids_of_several_columns_and_of_any_type(command, monkeypatch, spill):
    monkeypatch.setattr("tallymark.io.spill.SPILL_BYTES", spill)
    key = pl.DataFrame({"place": ["a", "a", "a1"], "week": [1, 11, 1], "label": [0, 1, 2]})
    key.write_parquet("key.parquet")
    key.rename({"label": "pred"}).reverse().write_csv("p.csv")
    arguments = "score", "p.csv", "--truth-file", "key.parquet", *ACCURACY, "--format", "json"
    assert command(*arguments, "--id", "place,week").json["metrics"] == {"accuracy": 1}
    assert "repeated" in command(*arguments, "--id", "place").error
    ids = [b"\xff\x00", b"\xfe", b"a"]
    source = pd.DataFrame({"id": ids, "pred": [0, 1, 2], "band": pd.cut([1, 2, 3], 2)})[::-1]
    report = tm.evaluate(
        source,
        truth_file=key.with_columns(id=pl.Series(ids)),
        id="id",
        by="band",
        metrics="accuracy",
    )
    assert (report["accuracy"], [group.rows for group in report.groups]) == (1, [2, 1])


def test_a_duckdb_relation():
    relation = duckdb.sql(
        "select i % 3 as label, (i % 2)::hugeint as pred, interval 1 day as unused, "
        "date '2024-01-01' + (i % 2)::int as day from range(600000) as t(i)"
    )
    report = tm.evaluate(relation, metrics="accuracy", by="day")
    assert (report.rows, report["accuracy"]) == (600_000, 1 / 3)
    assert report.to_dict()["groups"][1]["by"] == {"day": "2024-01-02"}


def test_an_arrow_stream_that_gives_its_rows_once():
    batch = pa.RecordBatch.from_pandas(FRAME)
    assert accuracy(
        pa.RecordBatchReader.from_batches(batch.schema, (batch for _ in range(50)))
    ) == (200, 0.75)


def test_streams_need_no_pyarrow():
    pl.from_pandas(FRAME).write_ipc_stream("p.arrows")
    code = """
        import sys
        sys.modules["pyarrow"] = None
        import duckdb, tallymark as tm
        for source in (duckdb.sql("select 1 as label, 1 as pred"), "p.arrows"):
            print(tm.evaluate(source, metrics="accuracy")["accuracy"])
    """
    assert run_python(code).split() == ["1.0", "0.75"]


def test_arrow_tensors_beside_an_offset_time_zone():
    table = pa.table(
        {
            "label": [0, 1, 1],
            "scores": pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)[[0, 1, 0]]),
            "at": pa.array([0, 0, 10**9], pa.timestamp("us", "+05:30")),
        }
    )
    pq.write_table(table, "p.parquet")
    for source in (table, table.to_reader(), table.to_pandas(), "p.parquet"):
        assert accuracy(source) == (3, 2 / 3)
    for source in (table, table.to_pandas(), "p.parquet"):
        groups = tm.evaluate(source, metrics="accuracy", by="at").to_dict()["groups"]
        assert groups[0]["by"] == {"at": "1970-01-01 05:30:00+05:30"}


def test_fifty_thousand_score_columns(rng, score):
    truth, scores = np.array([7, 49_999, 3]), rng.random((3, 50_000)).round(3)
    scores[[0, 1], truth[:2]] = 2
    frame = pd.DataFrame(scores).add_prefix("logit_").iloc[:, ::-1].assign(label=truth)
    assert score(
        frame.to_csv(index=False), *ACCURACY, "--scores", ",".join(frame.columns[:-1])
    ).json["metrics"] == {"accuracy": 2 / 3}


def test_broken_json_is_named_with_its_place(score):
    failed = score('[{"label": 1, "pred": 1},\n {"label": 1, "pred": 0},]')
    assert "is not valid JSON at line 2" in failed.err
