"""Every kind of source, and truth that lies in another file."""

import io
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import tallymark as tm
from tallymark.report.group_results import to_jsonable
from tests.cases import CASES, probability_rows
from tests.support import assert_same, run_python

FRAME = pl.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "label": ["a", "007", "b", "b"],
        "pred": ["a", "7x", "b", "b"],
        "w": [0.1234567890123, 1, 1, 1],
    }
)
EXPECTED = pytest.approx(2.1234567890123 / 3.1234567890123, rel=1e-15)


def write_xlsx(frame, path):
    book = openpyxl.Workbook()
    for row in (["A title"], [], frame.columns, *frame.rows()):
        book.active.append(row)
    book.create_sheet("Read me", 0).append(["Made in May"])
    book.save(path)


WRITERS = {
    "p.csv": pl.DataFrame.write_csv,
    "p.tsv.gz": lambda frame, path: frame.to_pandas().to_csv(path, sep="\t"),
    "p.parquet": pl.DataFrame.write_parquet,
    "p.jsonl": pl.DataFrame.write_ndjson,
    "p.json": pl.DataFrame.write_json,
    "p.arrow": pl.DataFrame.write_ipc,
    "p.arrows": pl.DataFrame.write_ipc_stream,
    "p.npy": lambda frame, path: np.save(path, frame.to_numpy(structured=True)),
    "p.xlsx": write_xlsx,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_from_a_file_and_from_standard_input(name, command, tmp_path, monkeypatch):
    WRITERS[name](FRAME, name)
    contents = (tmp_path / name).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(contents)))
    for source in (name, "-"):
        result = command(
            "score", source, "--metric", "accuracy", "--weight", "w", "--format", "json"
        ).json
        assert (result["rows"], result["metrics"]["accuracy"]) == (4, EXPECTED)
    (tmp_path / name).write_bytes(contents[: -len(contents) // 5 + 1])
    assert name in command("score", name, "--weight", "w").error


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_pandas,
        lambda frame: frame.to_pandas().astype({"label": "category", "pred": object}),
        lambda frame: frame.to_dict(as_series=False),
    ],
)
def test_frames(convert):
    report = tm.evaluate(
        convert(FRAME), truth="label", pred="pred", metrics=[tm.Accuracy()], weight="w"
    )
    assert report["accuracy"] == EXPECTED
    with pytest.raises(tm.InputError, match="row 2, column 'label'"):
        tm.evaluate(convert(FRAME.with_columns(label=pl.Series(["a", "b", None, "b"]))))


def test_globs_and_folders_of_parts(tmp_path):
    for day, part in enumerate(FRAME.iter_slices(3)):
        (tmp_path / f"out/day={day}").mkdir(parents=True)
        part.select(part.columns[:: 1 - 2 * day]).write_csv(f"out/day={day}/part-0.csv")
    (tmp_path / "out/_SUCCESS").touch()
    for source in ("out/*/*.csv", tmp_path / "out", ["out/day=0", "out/day=1/part-0.csv"]):
        assert tm.evaluate(source, metrics="accuracy")["accuracy"] == 0.75
    assert [(g.by, g.rows) for g in tm.evaluate("out", metrics="accuracy", by="day").groups] == [
        ({"day": 0}, 3),
        ({"day": 1}, 1),
    ]
    (tmp_path / "out/day=1/part-1.csv").write_text("label,pred\na,\n")
    for source, message in (
        ("out", r"part-1\.csv, row 1"),
        ("no*.csv", "no file"),
        (["out", "out"], "twice"),
    ):
        with pytest.raises(tm.InputError, match=message):
            tm.evaluate(source, metrics="accuracy")


def test_json_fields_may_change_type_late(score):
    lines = [{"label": 1, "pred": 1.0}] * 3000 + [{"label": "x", "pred": True}]
    for name, text in (
        ("p.jsonl", "\n".join(map(json.dumps, lines))),
        ("p.json", json.dumps(lines, indent=1)),
    ):
        assert (
            score(text, "--metric", "accuracy", name=name).json["metrics"]["accuracy"]
            == 3000 / 3001
        )


def test_nothing_is_unpickled(command):
    np.save("objects.npy", np.array([{}, 1], object))
    assert "never loaded" in command("score", "objects.npy").error


@pytest.mark.filterwarnings("ignore::tallymark.UndefinedMetricWarning")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_metric_from_files_and_by_group(case, rng, command):
    truth, pred = case.data(rng, 200)
    np.save("truth.npy", truth)
    np.save("pred.npy", pred)
    spec = case.metric().name
    result = command(
        "score", "pred.npy", "--truth-file", "truth.npy", "--metric", spec, "--format", "json"
    ).json
    expected = to_jsonable({spec: case.metric().score(truth, pred)})
    assert_same(_numbers(result["metrics"]), _numbers(expected))
    assert command("score", "pred.npy", "--truth-file", "truth.npy", "--metric", spec).status == 0

    weight, half = rng.random(200), np.arange(200) < 120
    frame = {"label": truth, "pred": pred, "w": weight, "half": half}
    report = tm.evaluate(frame, metrics=[case.metric()], weight="w", by="half")
    assert_same(
        report.groups[1].metrics[spec], case.metric().score(truth[half], pred[half], weight[half])
    )
    assert spec in repr(report)


def _numbers(value):
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    return np.array(value, float)


def test_scores_as_columns_named_like_labels_or_as_a_list(rng, score):
    truth, scores = probability_rows(rng, 300)
    metrics = ["accuracy", "accuracy:top_k=2", "log_loss", "auc", "ece"]
    expected = tm.evaluate(scores, truth, metrics=metrics).metrics
    assert expected["log_loss"] == pytest.approx(tm.log_loss(truth, scores), rel=1e-12)
    arguments = [part for metric in metrics for part in ("--metric", metric)]
    names = np.array(["ant", "bee", "cat", "dog"])
    for labels, columns in (
        (names[truth], names),
        (names[truth], "prob_" + names),
        (truth + 1, ["p1", "p2", "p3", "p4"]),
    ):
        frame = pd.DataFrame(scores, columns=columns).iloc[:, ::-1].assign(label=labels)
        stated = ["--scores", ",".join(frame.columns[:4])] if columns is names else []
        assert_same(score(frame.to_csv(), *arguments, *stated).json["metrics"], expected)
    listed = pl.DataFrame({"label": truth, "probabilities": scores.tolist()})
    assert_same(score(listed.write_ndjson(), *arguments, name="p.jsonl").json["metrics"], expected)
    assert_same(tm.evaluate(listed, metrics=metrics).metrics, expected)
    with_confidence = {"label": truth, "pred": scores.argmax(1), "confidence": scores.max(1)}
    assert tm.evaluate(with_confidence, metrics="ece")["ece"] == pytest.approx(expected["ece"])


def test_binary_scores(score):
    text = "label,spam\nham,0.1\nspam,0.8\nham,0.6\nspam,1e-01\n"
    assert score(text, "--scores", "spam").json["metrics"]["auc"] == 0.625
    metrics = score(
        text, "--pred", "spam", "--pos-label", "spam", "--metric", "recall:threshold=0.5"
    ).json["metrics"]
    assert metrics == {"recall:threshold=0.5": 0.5}
    assert "--pos-label" in score(text, "--pred", "spam").error


def test_two_score_columns_are_binary_scores(score):
    truth, spam = (
        np.array(["ham", "spam", "ham", "spam", "ham"]),
        np.array([0.1, 0.8, 0.6, 0.3, 0.2]),
    )
    frame = pd.DataFrame({"label": truth, "prob_spam": spam, "prob_ham": 1 - spam})
    result = score(
        frame.to_csv(), "--pos-label", "spam", "--intervals", "--require", "average_precision>0"
    ).json
    assert result["metrics"]["average_precision"] == tm.average_precision_score(
        truth == "spam", spam
    )
    assert (result["metrics"]["recall"], result["methods"]["auc"]) == (0.5, "DeLong")
    assert "the scores are for" in score(frame.to_csv(), "--pos-label", "Spam").error
    assert (
        "holds the score of 'spam'"
        in score(frame.to_csv(), "--scores", "prob_spam", "--pos-label", "ham").error
    )
    numbered = frame.assign(label=(truth == "spam") * 1, pred=(spam > 0.5) * 1)
    assert "labels' order" in score(numbered.to_csv()).error
    top = numbered[["label", "pred"]].assign(probability=np.maximum(spam, 1 - spam))
    assert "confidence: probability" in score(top.to_csv()).err


def test_a_pandas_index_is_an_id(score):
    truth = pd.Series(["a", "b", "c"], name="label")
    pred = truth.rename("pred")[::-1]
    truth.to_csv("truth.csv")
    assert "--id" in score(pred.to_csv(), "--truth-file", "truth.csv").error
    assert (
        score(pred.to_csv(), "--truth-file", "truth.csv", "--id", 1).json["metrics"]["accuracy"]
        == 1
    )
    with pytest.raises(tm.InputError, match="different order"):
        tm.evaluate(pred, truth)


KEY = '{"id": 1, "answer": "a"}\n{"id": 2, "answer": 7}\n{"id": 3, "answer": "c"}\n'


@pytest.fixture(params=["in memory", "spilled"])
def joined(request, score, tmp_path, monkeypatch):
    if request.param == "spilled":
        monkeypatch.setattr("tallymark.io.spill.SPILL_BYTES", 20)
    (tmp_path / "key.jsonl").write_text(KEY)
    return lambda text, *more: score(
        text, "--truth-file", "key.jsonl", "--metric", "accuracy", *more
    )


def test_truth_is_joined_by_id_in_any_order(joined):
    for text in ("ID,guess\n3,c\n1.0,b\n 2,7\n", "3,c\n1,b\n2,7\n"):
        assert joined(text, "--id", "id").json["metrics"] == {"accuracy": 2 / 3}
        assert "--id" in joined(text).error
    assert joined("id,guess\n3,a\n1,b\n2,c\n", "--by-position").json["metrics"] == {
        "accuracy": 2 / 3
    }


def test_truth_is_joined_by_position(joined):
    for text in ("id,pred\n1,a\n2,7\n3,x\n", "pred\na\n7\nx\n\n"):
        assert joined(text).json["metrics"] == {"accuracy": 2 / 3}
    assert "has 2 rows and key.jsonl has 3" in joined("pred\na\n7\n").error
    assert "row 2" in joined("pred\na\n\nx\n").error


def test_ids_that_do_not_match_are_counted_with_examples(joined):
    error = joined("id,pred\n1,a\n1,a\n3,c\n8,c\n9,c\n,c\n", "--id", "id").error
    for part in (
        "1 is repeated in p.csv ('1')",
        "2 are in p.csv but missing from key.jsonl",
        "'9'",
        "1 is in key.jsonl but missing from p.csv ('2')",
        "1 is empty",
    ):
        assert part in error
    assert "repeated" in joined("id,pred\n1,a\n2,a\n2,c\n", "--id", "id").error
    assert "no column 'row'" in joined("id,pred\n1,a\n", "--id", "row").error


def test_long_files_pair_across_batches_of_different_sizes(rng):
    truth = rng.integers(0, 5, 700_000)
    pred = np.where(np.arange(len(truth)) % 4, truth, 9)
    pl.DataFrame({"id": np.arange(len(truth)), "label": truth}).write_parquet("truth.parquet")
    frame = pl.DataFrame(
        {"id": np.arange(len(truth)), "pred": pred, **dict.fromkeys("abcdefgh", 0)}
    )
    frame.write_csv("ordered.csv")
    frame.sample(fraction=1, shuffle=True, seed=0).write_csv("shuffled.csv")
    for name, id in (("ordered.csv", None), ("shuffled.csv", "id")):
        assert (
            tm.evaluate(name, truth_file="truth.parquet", id=id, metrics="accuracy")["accuracy"]
            == 0.75
        )


def test_an_uneven_list_is_named_by_its_row():
    scores = [[0.4, 0.6]] * 9000 + [[1.0]]
    frame = pl.DataFrame({"label": [1] * len(scores), "scores": scores})
    with pytest.raises(tm.InputError, match=r"row 9000, column 'scores': the list has 1 values"):
        tm.evaluate(frame, metrics="log_loss")


def test_lists_with_gaps_are_missing_values():
    scores = [[0.4, 0.6], None, [0.9, None], [0.9, 0.1]]
    frame = pl.DataFrame({"label": [1, 0, 0, 1], "scores": scores})
    report = tm.evaluate(frame, metrics="accuracy", nan_policy="omit")
    assert (report["accuracy"], report.omitted) == (0.5, 2)
    with pytest.raises(tm.InputError, match="row 1, column 'scores'"):
        tm.evaluate(frame, metrics="accuracy")


@pytest.mark.parametrize("classes", [4, 200_000])
def test_a_new_process_counts_repeated_rows_of_a_large_file_to_the_same_values(
    classes, tmp_path, rng
):
    truth, pred = rng.integers(0, classes, (2, 600_000))
    pl.DataFrame({"label": truth, "pred": pred}).write_parquet(path := tmp_path / "p.parquet")
    code = (
        "import sys, tallymark as tm; print(tm.evaluate(sys.argv[1], metrics='accuracy').to_dict())"
    )
    report = tm.evaluate(path, metrics="accuracy")
    assert report["accuracy"] == np.mean(truth == pred)
    assert run_python(code, path) == str(report.to_dict())
