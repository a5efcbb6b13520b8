"""Files as other tools write them."""

import json
import math

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import tallymark as tm
from tests.advice import COMMAND_MARKER, get_suggested_argv
from tests.files.test_guesses import lines

ACCURACY = "--metric", "accuracy"


def test_a_prediction_called_label_with_its_confidence(score, command):
    text = lines("Purchase,Label,Score / 1,1,0.7 / 0,0,0.9 / 1,1,0.6 / 0,0,0.8")
    again = get_suggested_argv(score(text, "--truth", "Purchase").error)
    assert command(*again).json["metrics"]["accuracy"] == 1
    low = score(text.replace("0.9", "0.1").replace("0.8", "0.2"), "--truth", "Purchase")
    assert low.json["metrics"]["auc"] == 1
    assert "Not scored: 'Label'" in low.err


def test_pycaret(score):
    text = lines("y,prediction_label,prediction_score / 1,1,.9 / 0,0,.8 / 1,0,.6 / 0,0,.7")
    assert "--confidence" in score(text, "--metric", "ece").error
    text += "1,1,.6\n"
    assert score(text, "--metric", "ece").json["metrics"]["ece"] == pytest.approx(0.8 / 5)
    assert score(text, "--metric", "auc").json["metrics"]["auc"] == 1


def test_h2o_has_its_own_threshold(score):
    text = lines("label,predict,p0,p1 / 1,1,.6,.4 / 1,1,.2,.8 / 0,0,.8,.2 / 0,0,.9,.1")
    assert score(text).json["metrics"]["accuracy"] == 1


@pytest.mark.parametrize("prefix", [".pred_", "class_"])
def test_a_lone_score_of_class_0(score, prefix):
    text = lines(f"truth,{prefix}0,{prefix}1 / 1,.1,.9 / 1,.2,.8 / 0,.8,.2 / 0,.9,.1")
    found = score(text, "--scores", f"{prefix}0", "--metric", "auc")
    assert found.json["metrics"] == {"auc": 1}
    assert "positive class: 0" in found.err


def test_tidymodels(score):
    classes = "truth,.pred_class,.pred_a,.pred_b / a,a,.9,.1 / b,a,.6,.4 / b,b,.2,.8"
    found = score(lines(classes)).json["metrics"]
    assert (found["accuracy"], found["auc"]) == (2 / 3, 1)
    values = "truth,.pred,.pred_lower,.pred_upper / 1.5,2.5,0,4 / 3,2,1,5"
    assert score(lines(values)).json["metrics"]["mae"] == 1


def test_a_harness_log_of_multiple_choice(score):
    def sample(answer, likelihoods):
        pairs = [[str(each), "False"] for each in likelihoods]
        resps = [[pair] for pair in pairs]
        fields = {"doc": {"answer": answer}, "target": str(answer), "resps": resps}
        return json.dumps(fields | {"filtered_resps": pairs}) + "\n"

    text = sample(1, [-0.2, -2.1]) + sample(0, [-0.3, -1.1])
    assert score(text, "--pred", "filtered_resps", *ACCURACY).json["metrics"] == {"accuracy": 0.5}
    assert "Cannot tell which column" in score(text, *ACCURACY).error


def test_spark_vectors():
    def vector(*values):
        return {"type": 1, "size": None, "indices": None, "values": list(values)}

    rows = {"label": [0.0, 1.0], "prediction": [0.0, 1.0]}
    frame = pd.DataFrame(rows | {"probability": [vector(0.8, 0.2), vector(0.6, 0.4)]})
    frame.to_parquet("p.parquet")
    report = tm.evaluate("p.parquet", also=["log_loss"])
    assert (report["accuracy"], report["auc"]) == (1, 1)
    assert report["log_loss"] == pytest.approx(-math.log(0.8 * 0.4) / 2)


def test_merged_cells_of_a_saved_index():
    frame = pd.DataFrame({"region": list("AABB"), "id": range(4), "label": 1, "pred": [1, 0, 1, 1]})
    frame.set_index(["region", "id"]).to_excel("p.xlsx", startrow=2, startcol=1)
    groups = tm.evaluate("p.xlsx", metrics="accuracy", by="region").groups
    assert [(g.by["region"], g.metrics["accuracy"]) for g in groups] == [("A", 0.5), ("B", 1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("actual,predicted / 12.5%,13% / 10%,11.2%", "without their signs"),
        ('actual,predicted / $3.50,$3.20 / "$1,200",$900', "without their signs"),
        ("item,actual,predicted / a,1.5,2.5 / b,2.5,3.5 / All,4,6", "looks like a total"),
        ("item,actual,predicted / Total,4,6 / a,1.5,2.5 / b,2.5,3.5", "looks like a total"),
        ("label,pred / 1,1 / 0,0 / 1,0 / Total,2", "looks like a total"),
        ('label,pred,probability / 1,1,"[0.2, 0.8]" / 0,0,"[0.9, 0.1]"', "Lists need Parquet"),
    ],
)
def test_refusals_name_the_cause(score, text, cause):
    assert cause in score(lines(text)).error


def test_a_key_in_several_columns_gets_no_false_lead(score, tmp_path):
    (tmp_path / "k.csv").write_text(lines("id,c1,c2 / 1,1,0 / 2,0,1"))
    error = score(lines("id,c1,c2 / 1,.6,.4 / 2,.1,.9"), "--truth-file", "k.csv").error
    assert "one column of lists" in error
    assert COMMAND_MARKER not in error


def test_the_second_model_may_lack_the_truth():
    first, second = {"label": [1, 0], "pred": [1, 0]}, {"pred": [1, 1]}
    for truth in (None, "label"):
        found = tm.evaluate(first, truth, metrics="accuracy", against=second)["accuracy"]
        assert (found.a, found.b) == (1, 0.5)


def test_records_and_things_that_are_no_table():
    records = [{"label": 1, "pred": 1}, {"label": 0, "pred": 1}]
    assert tm.evaluate(records, metrics="accuracy")["accuracy"] == 0.5
    for source, options, cause in (
        (duckdb.connect(), {}, "DuckDBPyConnection"),
        (records, {"by": pl.col("label")}, "Expr"),
        (records, {"scores": np.array([0.2, 0.9])}, "names of columns"),
    ):
        with pytest.raises(tm.InputError, match=cause):
            tm.evaluate(source, **options)


def test_a_metric_that_gets_no_interval_is_named(score):
    found = score(lines("label,pred / a,a / b,a"), "--metric", "f1:average=none", "--intervals")
    assert "f1:average=none is not one number" in found.err
