"""A reading that the data contradict is refused, even if the user named the columns."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import tallymark as tm
from tests.advice import get_suggested_argv
from tests.files.doors import DOORS
from tests.files.test_guesses import lines


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def pycaret_log(rng):
    """The table, and the probabilities of class 1 that it was written from."""
    truth = rng.integers(0, 2, 200)
    scores = 1 / (1 + np.exp(1 - 2 * truth - rng.normal(size=200)))
    columns = {
        "prediction_label": (scores > 0.5) * 1,
        "prediction_score": np.fmax(scores, 1 - scores),
    }
    return {"target": truth, **columns}, scores


@pytest.mark.parametrize(
    "options",
    [
        "--pred prediction_label --scores prediction_score",
        "--scores prediction_score",
        "--pred prediction_score",
        "--sco=prediction_score --intervals",
    ],
)
def test_a_confidence_is_no_score(score, command, pycaret_log, options):
    columns, scores = pycaret_log
    error = score(pd.DataFrame(columns).to_csv(), *options.split(), "--metric", "auc").error
    assert "is never low" in error
    expected = sk.roc_auc_score(columns["target"], scores)
    assert command(*get_suggested_argv(error)).json["metrics"] == {"auc": pytest.approx(expected)}


@pytest.mark.parametrize("entry_point", DOORS)
@pytest.mark.parametrize("positive", [0, 1])
def test_two_labels_and_a_confidence_give_the_scores(pycaret_log, entry_point, positive):
    columns, scores = pycaret_log
    truth, scores = columns["target"] == positive, scores if positive else 1 - scores
    for name in "target", "prediction_label":
        columns[name] = np.array(["ham", "spam"])[columns[name]]
    names = ["auc", "ap", "brier", "recall:threshold=0.7"]
    report = tm.evaluate(
        DOORS[entry_point](columns), metrics=names, pos_label=["ham", "spam"][positive]
    )
    oracles = sk.roc_auc_score, sk.average_precision_score, sk.brier_score_loss
    expected = [*(oracle(truth, scores) for oracle in oracles), np.mean(scores[truth] > 0.7)]
    assert list(report.metrics.values()) == pytest.approx(expected)


@pytest.mark.parametrize("threshold", [0.2, 0.7])
def test_a_confidence_under_another_threshold(pycaret_log, threshold):
    columns, scores = pycaret_log
    columns["prediction_label"] = (scores > threshold) * 1
    columns["prediction_score"] = np.where(scores > threshold, scores, 1 - scores)
    expected = pytest.approx(sk.roc_auc_score(columns["target"], scores))
    assert tm.evaluate(columns, metrics="auc")["auc"] == expected
    with pytest.raises(tm.InputError, match="never low"):
        tm.evaluate(columns, scores="prediction_score")
    # The positive class's own score, beside labels with a threshold for each half of the rows.
    columns["prediction_label"] = (scores > np.resize([threshold, 0.5], 200)) * 1
    assert tm.evaluate(columns | {"prediction_score": scores}, metrics="auc")["auc"] == expected


def test_an_infinite_cell_does_not_make_a_confidence_a_score(pycaret_log):
    columns, _ = pycaret_log
    columns["prediction_score"][3] = np.inf
    with pytest.raises(tm.InputError, match="row 3, column 'prediction_score': a confidence is"):
        tm.evaluate(columns, metrics="auc")


def test_a_missing_label_leaves_no_score(pycaret_log):
    columns, scores = pycaret_log
    columns["prediction_label"] = [None, *columns["prediction_label"][1:].tolist()]
    with pytest.raises(tm.InputError, match="'prediction_label': there is a missing value"):
        tm.evaluate(columns, metrics="auc")
    expected = sk.roc_auc_score(columns["target"][1:], scores[1:])
    assert tm.evaluate(columns, metrics="auc", nan_policy="omit")["auc"] == pytest.approx(expected)


def test_high_scores_that_the_prediction_follows_are_scores(score):
    text = lines("label,pred,score / 0,0,.6 / 1,0,.7 / 0,1,.8 / 1,1,.9")
    assert score(text, "--scores", "score", "--metric", "auc").json["metrics"] == {"auc": 0.75}
    text = lines("label,confidence / 0,.6 / 1,.7")
    assert "rename it 'score'" in score(text, "--scores", "confidence").error
    assert score(text.replace("confidence", "score")).json["metrics"]["auc"] == 1


@pytest.mark.parametrize("metric", ["mrr", "recall@3", "ndcg", "map"])
@pytest.mark.parametrize(
    "record",
    [
        {"relevant_ids": [7, 3, 5], "retrieved_ids": [9, 8, 1]},
        {"a": [7, 3, 5], "b": [9, 8, 1]},
        {"a": [1, 0], "retrieved_docs": [0, 2]},
        {"a": 1, "top_items": [2, 0, 1]},
    ],
)
def test_lists_of_ids_are_no_relevance_and_scores(score, record, metric):
    options = "--truth", 1, "--pred", 2, "--metric", metric
    assert "hold ids of items" in score(format_json_lines(record, record), *options).error


@pytest.mark.parametrize(
    "record", [{"a": [3, 1, 0], "b": [9, 8, 1]}, {"a": [7, 3, 5], "doc_scores": [0.9, 0.1, 0.2]}]
)
def test_grades_with_scores_are_accepted(score, record):
    options = "--truth", 1, "--pred", 2, "--metric", "ndcg"
    assert score(format_json_lines(record, record), *options).json["metrics"] == {"ndcg": 1}


@pytest.mark.parametrize("name", ["rank", "pred_rank", "Position"])
@pytest.mark.parametrize("options", ["--unit q --metric mrr", "--metric auc"])
@pytest.mark.parametrize("role", ["--pred", "--scores"])
def test_a_rank_is_no_score(score, name, options, role):
    text = lines(f"q,label,{name} / a,1,1 / a,0,2 / a,0,3")
    assert "Negate it" in score(text, role, name, *options.split()).error
    negated = lines("q,label,score / a,1,-1 / a,0,-2 / a,0,-3")
    assert list(score(negated, *options.split()).json["metrics"].values()) == [1]


def test_ranks_can_be_compared_with_ranks(score):
    text = lines("true_rank,pred_rank / 1,1 / 2,3 / 3,2")
    result = score(text, "--truth", 1, "--pred", 2, "--metric", "spearman")
    assert result.json["metrics"] == {"spearman": pytest.approx(0.5)}


def test_a_ranking_metric_does_not_prefer_labels_to_scores(score):
    text = lines("q,label,pred,score / a,1,0,.4 / a,0,0,.3 / a,0,0,.2")
    options = "--unit", "q", "--metric", "mrr"
    assert "could each be the scores" in score(text, *options).error
    assert score(text, *options, "--scores", "score").json["metrics"] == {"mrr": 1}


WIS = "wis:quantiles=0.1,0.5,0.9"


@pytest.mark.parametrize(
    "header", ["q10,q50,q90", "p10,p50,p90", "0.1,0.5,0.9", "m_q0.1,m_q0.5,m_q0.9", "10%,50%,90%"]
)
@pytest.mark.parametrize("order", [(2, 1, 0), (0, 2, 1)])
def test_quantile_columns_go_by_the_level_in_their_names(score, header, order):
    listed = ",".join(header.split(",")[index] for index in order)
    text = lines(f"y,{header} / 10,5,9,14 / 20,12,18,30")
    result = score(text, "--header", "--scores", listed, "--metric", WIS)
    assert result.json["metrics"] == {WIS: pytest.approx(1.4)}


def test_quantiles_that_contradict_their_levels_are_refused(score):
    text = lines("y,low,mid,high / 10,5,9,14 / 20,12,18,30")
    for listed in "high,mid,low", "low,high,mid":
        assert (
            "in 2 rows and above it in 0" in score(text, "--scores", listed, "--metric", WIS).error
        )
    reordered = "--scores", "high,mid,low", "--metric", "wis:quantiles=0.9,0.5,0.1"
    assert list(score(text, *reordered).json["metrics"].values()) == [pytest.approx(1.4)]
    assert score(text + "1,3,2,1\n", "--scores", "low,mid,high", "--metric", WIS).status == 0
    assert (
        "is below" in score(format_json_lines({"y": 1, "pred": [3, 2, 1]}), "--metric", WIS).error
    )
    text = text.replace("low,mid,high", "q05,q50,q95")
    assert "levels [0.05, 0.5, 0.95]" in score(text, "--scores", "2,3,4", "--metric", WIS).error


def test_one_column_is_no_ensemble(score):
    assert "no ensemble" in score(lines("y,pred / 2,1 / 2,3"), "--metric", "crps").error
    with pytest.raises(tm.InputError, match="one more axis"):
        tm.crps([2, 2], [1, 3])


@pytest.mark.parametrize("options", ["", "--metric crps", "--metric mae --nan-policy omit"])
@pytest.mark.parametrize(
    "text",
    [
        "series,sample_id,predicted,observed / a,1,1,2 / a,2,3,2 / b,1,4,5 / b,2,6,5",
        "sample_id,predicted,observed / 1,1,2 / 2,3,2",
        "place,true_value,sample,prediction / a,2,1,1 / a,2,2,3 / b,5,1,4 / b,5,2,6",
        "place,observed,quantile,predicted / a,2,.1,1 / a,2,.9,3 / b,5,.1,4 / b,5,.9,6",
        "observed,quantile_level,predicted / 2,NA,NA / 2,0.1,1 / 2,0.9,3",
        "y,pred,output_type,output_type_id,value / 2,1,quantile,0.1,1 / 2,3,quantile,0.9,3",
    ],
)
def test_a_long_table_of_forecasts_is_refused(score, text, options):
    assert "Pivot the table" in score(lines(text), *options.split()).error


@pytest.mark.parametrize(
    "text",
    [
        "sample_id,predicted,observed / 1,1,2 / 2,3,2 / 3,4,5",
        "gene,sample_id,predicted,observed / a,1,1,2 / a,2,3,4 / b,1,4,5 / b,2,6,5",
        "group,sample_id,predicted,observed / a,1,1,2 / a,2,3,2 / b,3,4,5 / b,4,6,5",
        "observed,quantile_level,predicted / 2,0.5,1 / 4,0.50,3",
    ],
)
def test_specimens_and_medians_are_ordinary_rows(score, text):
    assert score(lines(text), "--metric", "mae").json["metrics"] == {"mae": 1}


def test_the_filters_of_a_harness_log_are_not_pooled(score):
    marks = {"strict": [1, 0, 0, 0], "flexible": [1, 1, 1, 0]}
    records = [
        {"doc_id": index, "filter": name, "exact_match": mark}
        for name, filter_marks in marks.items()
        for index, mark in enumerate(filter_marks)
    ]
    text, value = format_json_lines(*records), ("--value", "exact_match")
    assert "pass --by filter" in score(text, *value).error
    groups = score(text, *value, "--by", "filter").json["groups"]
    assert [group["metrics"]["mean"] for group in groups] == [0.75, 0.25]
    assert score(format_json_lines(*records[:4]), *value).json["metrics"] == {"mean": 0.25}
    board = tm.evaluate(records, value="exact_match", model_column="filter", id="doc_id")
    assert [standing.value for standing in board.metrics["mean"]] == [0.75, 0.25]


def test_entity_tags_get_no_token_metrics_by_default(score):
    text = lines("label,pred / B-PER,B-PER / I-PER,O / O,O / O,O")
    assert "holds entity tags" in score(text).error
    assert score(text, "--metric", "accuracy").json["metrics"] == {"accuracy": 0.75}
    assert score(lines("label,pred / O,O / A,B / B-,B-")).status == 0


def test_a_predicted_label_is_not_taken_for_the_truth(score, command):
    text = lines("Purchase,Label,Score / 1,1,0.9 / 1,1,0.6 / 0,0,0.95 / 0,0,0.7")
    assert "'Label' could be the prediction" in score(text).error
    argv = get_suggested_argv(score(text, "--truth", "Purchase", "--metric", "auc").error)
    assert command(*argv).json["metrics"] == {"auc": 1}
    assert score(text, "--truth", "Label").json["metrics"]["auc"] == 0.25


@pytest.mark.parametrize("options", ["", "--metric mrr", "--metric accuracy@2"])
def test_ranked_classes_are_no_score_rows(score, options):
    records = {"label": 0, "predictions": [0, 1, 2]}, {"label": 1, "predictions": [1, 2, 0]}
    text = format_json_lines(*records)
    assert "hold ids of items" in score(text, *options.split()).error
    assert score(text.replace("predictions", "scores"), *options.split()).status == 0


@pytest.mark.parametrize("rows", [([1, 0], [0, 1]), ([1, 0, 0], [0, 1, 0]), ([-2, -3], [-5, 2])])
def test_one_hot_and_negative_integers_are_score_rows(score, rows):
    records = [{"label": index, "predictions": row} for index, row in enumerate(rows)]
    assert score(format_json_lines(*records)).json["metrics"]["accuracy"] == 1


def test_the_models_of_a_long_table_are_not_pooled(score):
    text = lines("model,id,label,pred / a,1,1,1 / a,2,0,0 / b,1,1,0 / b,2,0,1")
    assert "pass --by model" in score(text).error
    groups = score(text, "--by", "model", "--metric", "accuracy").json["groups"]
    assert [group["metrics"]["accuracy"] for group in groups] == [1, 0]
    cars = lines("model,id,label,pred / a,1,1,1 / a,2,0,0 / b,3,1,0 / b,4,0,1")
    assert score(cars).json["metrics"]["accuracy"] == 0.5


def test_the_average_precision_of_two_columns_is_the_positive_classes(score):
    text = lines("label,prob_neg,prob_pos / 1,.1,.9 / 0,.2,.8 / 1,.3,.7 / 0,.8,.2 / 0,.9,.1")
    assert score(text, "--metric", "ap:labels=0,1").json["metrics"] == {
        "ap:labels=0,1": pytest.approx(5 / 6)
    }
    text = text.replace("\n1,", "\npos,").replace("\n0,", "\nneg,")
    assert "pass --pos-label" in score(text, "--metric", "ap").error
    for options, expected in (["ap", "--pos-label", "pos"], 5 / 6), (["ap:average=macro"], 0.875):
        (value,) = score(text, "--metric", *options).json["metrics"].values()
        assert value == pytest.approx(expected)


def test_stated_labels_overrule_the_names_of_score_columns(score):
    text = lines("label,prob_0,prob_1 / 1,.9,.1 / 2,.2,.8")
    assert list(score(text, "--metric", "accuracy:labels=1,2").json["metrics"].values()) == [1]


def test_a_score_of_class_1_compares_with_an_unnamed_score():
    first, second = {"label": [0, 1], "p1": [0.1, 0.9]}, {"label": [0, 1], "score": [0.9, 0.1]}
    for sources, expected in ((first, second), (1, 0)), ((second, first), (0, 1)):
        result = tm.evaluate(sources[0], against=sources[1], metrics="auc")["auc"]
        assert (result.a, result.b) == expected
