import csv
import io
import os
import pty
import subprocess
import sys

import pytest

from tallymark.cli import main
from tallymark.metrics.catalog import METRICS
from tests.support import ROOT, run_python

ANIMALS = "Label,Prediction,site\ncat,cat,x\ncat,dog,x\ndog,dog,y\ncat,dog,y\nowl,owl,y\n"


def test_it_just_works_and_says_what_it_took(command, tmp_path):
    (tmp_path / "p.csv").write_text(ANIMALS)
    run = command("score", "p.csv")
    assert run.err == "source: p.csv; task: classification; truth: Label; prediction: Prediction\n"
    lines = [" ".join(line.split()) for line in run.out.splitlines()]
    assert lines[:3] == ["5 rows", "metric value", "accuracy 0.6"]
    assert "cat 1 0.333333 0.5 3" in lines
    assert lines[-3:] == ["Commonest confusions", "true predicted rows", "cat dog 2"]


def test_json_is_keyed_as_typed_and_undefined_is_null(score):
    metrics = "--metric", "F1:average=macro", "--metric", "mcc", "--metric", "confusion_matrix"
    run = score(ANIMALS, *metrics, "--by", "site")
    assert list(run.json["metrics"]) == ["F1:average=macro", "mcc", "confusion_matrix"]
    assert repr(run.json["metrics"]["confusion_matrix"]) == "[[1, 2, 0], [0, 1, 0], [0, 0, 1]]"
    assert run.json["labels"] == {"confusion_matrix": ["cat", "dog", "owl"]}
    first = run.json["groups"][0]
    assert run.json["format"] == 1
    assert (first["by"], first["rows"], first["metrics"]["mcc"]) == ({"site": "x"}, 2, None)
    assert "warning: mcc is undefined" in run.err


def test_groups_of_two_columns(score):
    groups = score(ANIMALS, "--metric", "accuracy", "--by", "site", "--by", "label").json["groups"]
    assert [(*g["by"].values(), g["rows"], g["metrics"]["accuracy"]) for g in groups] == [
        ("x", "cat", 2, 0.5), ("y", "cat", 1, 0), ("y", "dog", 1, 1), ("y", "owl", 1, 1),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("requirement", "status"),
    [
        ("accuracy>=0.6", 0),
        ("accuracy > 0.6", 1),
        ("recall:average=macro<0.8", 0),
        ("accuracy", 2),
        ("confusion_matrix>0", 2),
    ],
)
def test_a_requirement_sets_the_status(score, requirement, status):
    assert score(ANIMALS, "--require", requirement).status == status


def test_an_undefined_value_fails_any_requirement(score):
    for requirement in ("r2>=-100", "r2<=100"):
        run = score("label,pred\n1.5,1\n1.5,2\n", "--metric", "mae", "--require", requirement)
        assert run.status == 1
        assert "it is undefined" in run.err


def test_labels_stay_text(score, command):
    hostile = ["=cmd()", "\x1b[2Jred", "<b>|*x*", "@sum"]
    text = "label,pred,=g\n" + "".join(f"{label},{label},{label}\n" for label in hostile)
    groups = score(text, "--by", "=g").json["groups"]
    outputs = {
        form: command("score", "p.csv", "--by", "=g", "--format", form).out
        for form in ("table", "csv", "markdown")
    }
    assert not any("\x1b" in output for output in outputs.values())
    cells = {row[0] for row in csv.reader(io.StringIO(outputs["csv"]))}
    assert cells == {"'=g", "", "'=cmd()", "\\x1b[2Jred", "<b>|*x*", "'@sum"}
    assert r"\<b\>\|\*x\*" in outputs["markdown"]
    assert [group["by"]["=g"] for group in groups] == sorted(hostile)


def test_the_list_of_metrics(command):
    listed = command("metrics").out
    assert all(f"\n{name}" in f"\n{listed}" for name in METRICS)
    assert "'binary' or 'micro'" in command("metrics", "f1").out


def test_help_and_a_small_file_load_only_what_they_need():
    code = """
        import sys
        from tallymark.cli import main
        try:
            main(sys.argv[1:])
        except SystemExit:
            pass
        print(sorted({"numba", "numpy", "polars", "pandas", "scipy"} & set(sys.modules)))
    """
    assert run_python(code, "--help").endswith("[]")
    assert run_python(code, "score", ROOT / "examples/digits.csv").endswith("['numpy', 'polars']")


def test_a_progress_bar_shows_on_a_terminal_alone(tmp_path):
    (tmp_path / "p.csv").write_text(ANIMALS)
    code = "from tallymark import cli; from tallymark.io import dataset;"
    code += "dataset.BAR_DELAY_SECONDS = 0; cli.main()"
    arguments = [sys.executable, "-c", code, "score", "p.csv"]
    assert (
        " rows/s"
        not in subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    )
    ours, theirs = pty.openpty()
    subprocess.run(
        arguments,
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        check=True,
        env=os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"},
    )
    assert b" rows/s" in os.read(ours, 4096)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("output_format", ["csv", "markdown", "table"])
def test_a_pipe_gets_utf8_whatever_its_code_page(tmp_path, monkeypatch, output_format):
    (tmp_path / "p.csv").write_text("label,pred,city\n1,1,Zürich\n1,1,東京\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["score", "p.csv", "--by", "city", "--format", output_format]) == 0
    assert all(city.encode() in stream.buffer.getvalue() for city in ("Zürich", "東京"))
