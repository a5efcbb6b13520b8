"""An option takes effect or is refused, and each door words an error in its own terms."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tallymark as tm
from tallymark.cli.parser import build_parser

TWO_MODELS = "label,xgb,rf,site\n" + "1,1,1,x\n0,0,0,y\n" * 20 + "1,1,0,x\n" * 12


def options_with_one_value():
    (commands,) = (action for action in build_parser()._actions if action.dest == "command")
    for name in ("score", "compare"):
        for action in commands.choices[name]._actions:
            if action.option_strings and action.nargs is None and action.default != []:
                yield name, action.option_strings[0], next(iter(action.choices or ["1"]))


@pytest.mark.parametrize(("name", "option", "value"), list(options_with_one_value()))
def test_a_second_value_is_refused(command, name, option, value):
    assert f"{option} is given twice" in command(name, "f.csv", option, value, option, value).error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--header --no-header", "given twice"),
        ("--metric f1:average=macro,average=micro", "average twice"),
        ("--by site --by SITE", "names a column twice"),
        ("--truth-file p.csv --id site --by-position", "not both"),
        ("--separator ;;", "one ASCII character"),
        ("--metric mse --nan-policy miss", "--nan-policy miss is for predicted labels"),
        ("--metric auc --nan-policy miss", "--nan-policy miss is for predicted labels"),
        ("--level 95", "--level must lie"),
    ],
)
def test_options_that_cannot_take_effect(score, arguments, message):
    assert message in score(TWO_MODELS, "--pred", "xgb", *arguments.split()).error


def test_compare_two_columns_of_one_file(command, tmp_path):
    (tmp_path / "p.csv").write_text(TWO_MODELS)
    gate = "--metric", "accuracy", "--fail-if-worse"
    run = command("compare", "p.csv", "--models", "xgb,rf", *gate)
    assert (run.status, "A: xgb; B: rf" in run.err) == (1, True)
    found = command("compare", "p.csv", "--models", "rf,xgb", *gate, "--format", "json").json
    assert found["metrics"]["accuracy"]["p_value"] == 2**-11
    assert command("compare", "p.csv", "--pred", "rf", "p.csv").status == 0
    for arguments, message in (
        ("p.csv", "two files, or one file and --models"),
        ("p.csv p.csv --models xgb,rf", "two files, or one file and --models"),
        ("p.csv --models xgb,rf,site", "two columns, not 3"),
        ("p.csv --models xgb,rf --scores rf", "names the models"),
    ):
        assert message in command("compare", *arguments.split()).error


def test_a_model_cannot_pass_by_leaving_out_its_worst_rows(command, tmp_path):
    (tmp_path / "p.csv").write_text("label,a,b\n" + "1.5,2,2\n2.5,2,2\n" * 9 + "1.5,2,\n" * 3)
    arguments = "compare", "p.csv", "--nan-policy", "omit", "--fail-if-worse", "--models"
    run = command(*arguments, "a,b")
    assert (run.status, "failed: B lacks a prediction in 3 rows" in run.err) == (1, True)
    assert command(*arguments, "b,a", "--format", "json").json["lacking"] == {"A": 3}


FRAME = pd.DataFrame({"label": [0, 1, 1, 0], "pred": [0, 1, 0, 0], "x": 1, "z": [5, 6, 7, 8]})


@pytest.mark.parametrize("convert", [pd.Series, np.array, pl.Series, pd.Categorical, pd.Index])
def test_arrays_are_values_and_lists_are_names(convert):
    report = tm.evaluate(FRAME, metrics="accuracy", by=convert([3, 3, 4, 4]))
    assert [(*g.by.values(), g.metrics["accuracy"]) for g in report.groups] == [(3, 1), (4, 0.5)]
    assert tm.evaluate(FRAME, metrics="accuracy", weight=convert([0, 0, 1, 3]))["accuracy"] == 0.75
    with pytest.raises(tm.InputError, match="has 4 rows and group has 2"):
        tm.evaluate(FRAME, by=convert([3, 4]))


def test_values_beside_a_frame_follow_its_rows():
    with pytest.raises(tm.InputError, match="names a column twice"):
        tm.evaluate(FRAME, by=[3, 3, 4, 4])
    with pytest.raises(tm.InputError, match="different order"):
        tm.evaluate(FRAME, by=FRAME.z[::-1])
    assert tm.evaluate(FRAME, metrics="accuracy", by=FRAME.columns[2:]).groups[0].by == {
        "x": 1,
        "z": 5,
    }
    key, halves = FRAME[["z", "label"]][::-1], pd.Series(list("aabb"), name="half")
    report = tm.evaluate(
        FRAME[["z", "pred"]], truth_file=key, id="z", by=[halves, "z"], metrics="accuracy"
    )
    assert [(g.by["half"], g.metrics["accuracy"]) for g in report.groups] == [
        ("a", 1),
        ("a", 1),
        ("b", 0),
        ("b", 1),
    ]


def test_python_refuses_what_it_would_ignore():
    for options, message in (
        ({"truth": FRAME.label, "truth_file": FRAME}, "given twice"),
        ({"against": FRAME, "models": ["pred", "x"]}, "names the models"),
        ({"pred": FRAME.pred}, "takes names of columns"),
        ({"decimal": ";"}, "must be one of"),
    ):
        with pytest.raises(tm.InputError, match=message):
            tm.evaluate(FRAME, **options)
    assert list(tm.evaluate(FRAME, metrics="accuracy", also=["f1"]).metrics) == ["accuracy", "f1"]


def test_the_policy_reaches_a_users_own_metric_and_yields_to_a_stated_one():
    frame = {"label": [1.0, 2, 3], "pred": [2, None, 3]}
    own = tm.MeanOf(lambda truth, pred: pred - truth if pred > truth else 0.0, name="over")
    assert tm.evaluate(frame, metrics=own, nan_policy="omit")["over"] == 0.5
    with pytest.raises(tm.InputError, match="missing value"):
        tm.evaluate(frame, metrics="mse:nan_policy=raise", nan_policy="omit")


def test_every_metric_of_a_report_omits_the_same_rows():
    frame = {"label": [0, 1, 1, 0], "pred": [0, 1, 0, None], "score": [0.1, 0.9, None, 0.2]}
    report = tm.evaluate(frame, metrics=["accuracy", "brier"], nan_policy="omit")
    assert (report.rows, report.omitted) == (2, 2)
    assert report.metrics == {"accuracy": 1, "brier": pytest.approx(0.01)}


def test_each_door_names_an_option_as_it_takes_it(score):
    assert score("label,pred\n7,7\n8,\n").error.endswith(
        "p.csv, row 2 (line 3), column 'pred': there is a missing value. Pass --nan-policy omit "
        "to leave such rows out, or --nan-policy miss to count them as wrong."
    )
    with pytest.raises(tm.InputError, match=r"row 2 .* Pass nan_policy='omit' to"):
        tm.evaluate("p.csv")
    found = score("label,pred\n7,7\n8,\n", "--nan-policy", "miss").json
    assert (found["metrics"]["accuracy"], found["confusions"]) == (
        0.5,
        [{"truth": 8, "pred": None, "rows": 1}],
    )
    error = score("label,pred\n0,-3.5\n", "--metric", "log_loss:eps=0").error
    assert "Pass --metric log_loss:eps=0,from_logits=true for logits" in error
    assert "'pos_label=x'" in score("label,pred\npos_label=x,a\n", "--metric", "f1").error


def test_a_report_never_replaces_an_input_whatever_its_name(command, tmp_path):
    (tmp_path / "p.html").write_text(TWO_MODELS)
    (tmp_path / "p.csv").write_text(TWO_MODELS)
    os.symlink("p.html", "link.html")
    for arguments in ("score p.html", "score p.csv --truth-file link.html", "compare p.csv p.html"):
        error = command(*arguments.split(), "--pred", "rf", "--report", "p.html").error
        assert "is one of the inputs" in error
    assert (tmp_path / "p.html").read_text() == TWO_MODELS


def _started_on_standard_input(tmp_path, first="pass"):
    (tmp_path / "scratch").mkdir()
    return subprocess.Popen(
        [sys.executable, "-c", f"{first}; import tallymark.__main__", "score", "-"],
        env=os.environ | {"TMPDIR": str(tmp_path / "scratch"), "PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
    )  # fmt: skip


def test_a_full_temporary_folder_is_named_as_the_cause(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    process = _started_on_standard_input(tmp_path, limit)
    error = process.communicate("label,pred\n" + "1,1\n" * 5000)[1]
    assert (process.returncode, "has no space" in error, "TMPDIR" in error) == (2, True, True)


def test_termination_leaves_no_copy_of_standard_input(tmp_path):
    with _started_on_standard_input(tmp_path) as process:
        process.stdin.write("label,pred\n" + "1,1\n" * 50_000)
        process.stdin.flush()
        while process.poll() is None and not list(tmp_path.glob("scratch/*/*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
        process.stdin.close()
        assert process.wait() == 143
    assert not list((tmp_path / "scratch").iterdir())


def test_an_error_carries_its_row_metric_and_options_as_fields():
    frame = {"label": [0, 1, 1], "pred": [0, 1, None]}
    with pytest.raises(tm.InputError, match="nan_policy='omit'") as raised:
        tm.evaluate(frame, metrics="accuracy")
    assert (raised.value.row, raised.value.metric) == (2, "accuracy")
    assert ("nan_policy", "omit") in raised.value.options
    with pytest.raises(tm.InputError) as raised:
        tm.accuracy(frame["label"], frame["pred"])
    assert (raised.value.row, raised.value.roles) == (2, ["y_pred"])


def test_a_confidence_out_of_range_is_named_as_one(score):
    failed = score("label,pred,confidence\na,a,0.5\nb,a,70\n")
    assert failed.status == 2
    assert "row 2 (line 3): 'confidence' is a confidence" in failed.err
