"""Which column is which: a guess is made only where it can mean one thing."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import tallymark as tm
from tests.advice import COMMAND_MARKER, get_suggested_argv


def lines(text):
    return text.replace(" / ", "\n") + "\n"


def test_labels_name_the_columns_of_score_rows_as_on_arrays():
    frame = {"label": [2, 1, 0, 1], "scores": np.eye(3)[[0, 1, 2, 1]]}
    assert tm.evaluate(frame, metrics=[tm.Accuracy("a", labels=[2, 1, 0])])["a"] == 1


@pytest.fixture
def binary(rng):
    truth = rng.integers(0, 2, 10_000)
    return truth, 1 / (1 + np.exp(1 - 2 * truth - rng.normal(size=10_000)))


@pytest.mark.parametrize("ascending", [False, True])
def test_a_sorted_file_has_the_auc_of_a_shuffled_one(score, binary, ascending):
    truth, chance = binary
    expected = pytest.approx(sk.roc_auc_score(truth, chance))
    frame = pd.DataFrame({"label": truth, "prob_0": 1 - chance})
    text = frame.sort_values("label", ascending=ascending).to_csv(index=False)
    assert score(text, "--scores", "prob_0").json["metrics"]["auc"] == expected
    assert score(text).json["metrics"]["auc"] == expected
    frame = pd.DataFrame({"label": truth, "prediction": (chance > 0.8) * 1, "probability": chance})
    text = frame.sort_values("probability", ascending=ascending).to_csv(index=False)
    assert score(text).json["metrics"]["auc"] == expected
    high = frame[frame.probability > 0.5]
    assert score(high.to_csv(index=False)).json["metrics"]["auc"] == pytest.approx(
        sk.roc_auc_score(high.label, high.probability)
    )


def test_a_lone_probability_of_the_negative_class_is_not_taken_for_the_positive(score, binary):
    truth, chance = binary
    frame = pd.DataFrame({"label": truth, "pred": (chance > 0.5) * 1, "probability": 1 - chance})
    assert "is high where 'pred' is negative" in score(frame.to_csv(index=False)).error


MODELS = "0,.1,.2 / 0,.3,.2 / 1,.8,.7 / 1,.6,.9 / 0,.1,.3"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (f"label,prob_lgbm,prob_xgb / {MODELS}", "", "name no classes"),
        (f"label,score_1,score_2 / {MODELS}", "", "may be models"),
        (f"label,prob_fold0,prob_fold1 / {MODELS}", "", "may be models"),
        (f"label,score,probability / {MODELS}".replace("score", "logit"), "", "could each be"),
        (f"label,xgb,rf / {MODELS}", "--scores xgb,rf --metric auc", "may be models"),
        ("label,a,b,c,d / 0,.1,.2,.3,.1 / 1,.8,.7,.9,.6", "--scores a,b,c,d", "may be models"),
        ("label,p0,p1,p2 / 0,-1,-2,-1 / 1,2,3,1", "", "may be models"),
        ("label,prob_a,prob_b,prob_max / a,.6,.4,.6 / b,.3,.7,.7", "", "may be models"),
        (
            "Actual,Predicted,Probability_Sick / 0,0,.1 / 0,1,.6 / 1,1,.7",
            "--metric auc",
            "holds labels",
        ),
        ("label,pred / 0,0 / 1,1", "--metric log_loss", "holds labels"),
        ("label,pred / 0,0 / 1,1", "--metric auc --pred pred", "holds labels"),
        (
            "labels,predictions,logits / 1,.55,.2 / 1,.88,2 / 0,.12,-2",
            "--metric accuracy:threshold=0.5",
            "could each be the scores",
        ),
        ("label,target,pred,forecast / 1,1,1,0 / 0,1,0,0", "", "could each be the truth"),
    ],
)
def test_ambiguous_columns_are_refused(score, text, arguments, message):
    result = score(lines(text), *arguments.split())
    assert message in result.error
    assert (COMMAND_MARKER in result.error) == ("prob_max" in text or "Sick" in text)
    assert (COMMAND_MARKER in result.error) == (len(result.err.splitlines()) == 1)


def test_a_lone_score_is_suggested_only_if_it_rises_with_the_prediction(score, command):
    text = "Actual,Predicted,Probability_Sick / 0,0,.1 / 0,1,.6 / 1,1,.7 / 1,1,.9"
    error = score(lines(text), "--metric", "auc").error
    assert command(*get_suggested_argv(error)).json["metrics"] == {"auc": 1}
    assert "Not scored: 'Probability_Sick'" in score(lines(text)).err
    text = "Actual,Predicted,Probability_Well / 0,0,.9 / 0,1,.4 / 1,1,.3 / 1,1,.1"
    assert COMMAND_MARKER not in score(lines(text), "--metric", "auc").error


@pytest.mark.parametrize(
    "header",
    [
        "prob_class_{}", "p{}", "Probability({})", "confidence({})", ".pred_{}", "prob.{}", "{}",
        "P (class={})", "y_prob_{}", "class_{}", "{}_probability", "target_{}_PREDICTION",
        "prediction_score_{}", "Prob[{}]", "label_probabilities_{}", "Scored Probabilities_{}",
    ],
)  # fmt: skip
@pytest.mark.parametrize("classes", [("0", "1"), ("No", "Yes"), ("false", "true")])
def test_score_columns_go_by_the_class_in_their_names(score, header, classes):
    first, second = classes
    if header == "p{}" or (header, first) == ("{}", "false"):  # A column named true is a truth.
        header = "p{}" if first == "0" else "p_{}"
    text = f"label,{header.format(second)},{header.format(first)} / {first},.1,.9 / {second},.8,.2"
    found = score(lines(text), "--metric", "accuracy", "--metric", "log_loss").json["metrics"]
    assert found == {"accuracy": 1, "log_loss": pytest.approx(-math.log(0.9 * 0.8) / 2)}


def test_columns_that_count_from_one_for_labels_from_zero(score):
    text = "label,p2,p3,p1 / 0,.1,.1,.8 / 1,.7,.1,.2 / 2,.3,.6,.1"
    assert score(lines(text)).json["metrics"]["accuracy"] == 1


def test_columns_named_after_the_labels_beside_the_predictions(score):
    text = "cat,dog,predictions,truth / .9,.1,cat,cat / .1,.9,dog,dog"
    assert score(lines(text), "--metric", "log_loss").json["metrics"]["log_loss"] == pytest.approx(
        0.10536, abs=1e-5
    )


@pytest.mark.parametrize("names", ["cat,dog", "0,1"])
def test_features_and_counts_named_like_labels_are_not_scores(score, names):
    text = f"{names},truth / 3,4,{names.replace(',', ' / 1,1,')}"
    assert "Cannot tell which column" in score(lines(text), "--header").error


def test_named_columns_serve_labels_in_any_order_and_any_subset(score):
    text = lines("label,prob_owl,prob_cat,prob_dog / cat,.1,.7,.2 / dog,.1,.6,.3 / dog,.2,.1,.7")
    specs = [
        "recall:average=none",
        "recall:average=none,labels=dog",
        "auc:average=none",
        "log_loss:labels=dog,owl,cat",
    ]
    found = score(text, *(word for spec in specs for word in ("--metric", spec))).json
    assert list(found["metrics"].values()) == [
        [1, 0.5],
        [0.5],
        [1, 1, None],
        pytest.approx(-math.log(0.7 * 0.3 * 0.7) / 3),
    ]
    assert list(found["labels"].values()) == [["cat", "dog"], ["dog"], ["cat", "dog", "owl"]]
    assert "one of labels" in score(text + "fox,.1,.1,.8\n").error


def test_stated_labels_settle_what_the_columns_are(score):
    text = lines("label,a,b,c,d / 0,.9,.2,.3,.1 / 1,.1,.7,.6,.6")
    found = score(text, "--scores", "a,b,c,d", "--metric", "accuracy:labels=0,1,2,3").json
    assert list(found["metrics"].values()) == [1]


def test_hard_labels_are_scores_when_the_user_says_so_and_ratings_are_scores(score):
    assert (
        score(lines("label,pred / 0,0 / 0,1 / 1,1"), "--scores", "pred").json["metrics"]["auc"]
        == 0.75
    )
    assert (
        score(lines("label,pred / 0,2 / 0,4 / 1,5"), "--metric", "auc").json["metrics"]["auc"] == 1
    )
    assert tm.evaluate([0, 1, 1], [0, 0, 1], metrics="auc")["auc"] == 0.75


@pytest.mark.parametrize("rows", [20, 5000])
@pytest.mark.parametrize("pairing", [[], ["--id", "id"]])
def test_whole_amounts_need_a_task_in_one_file_or_two(score, rng, rows, pairing):
    sales = rng.integers(0, 10_000, rows)
    pd.DataFrame({"id": range(rows), "sales": sales}).to_csv("truth.csv", index=False)
    text = pd.DataFrame({"id": range(rows), "sales": sales + 3}).to_csv(index=False)
    assert "--task regression" in score(text, "--truth-file", "truth.csv", *pairing).error
    run = score(text, "--truth-file", "truth.csv", "--task", "regression", *pairing)
    assert run.json["metrics"]["mae"] == 3


def test_skipped_rows_do_not_sway_a_guess(score):
    text = lines("label,pred,w / 0,0,1 / 1,1,1 / 1,0,1 / 7.5,2,0 / junk,1,0")
    assert score(text, "--weight", "w").json["metrics"]["recall"] == 0.5


def test_an_answer_with_a_decimal_point_among_words_is_a_label(score):
    assert score(lines("label,pred / yes,3.5 / no,no")).json["metrics"]["accuracy"] == 0.5


def test_two_models_may_list_their_score_columns_in_different_orders(command, tmp_path):
    (tmp_path / "a.csv").write_text(
        lines("label,p_x,p_y,p_z / x,.8,.1,.1 / y,.2,.7,.1 / z,.1,.2,.7")
    )
    (tmp_path / "b.csv").write_text(
        lines("label,p_z,p_x,p_y / x,.1,.8,.1 / y,.1,.2,.7 / z,.7,.1,.2")
    )
    found = command(
        "compare",
        "a.csv",
        "b.csv",
        "--metric",
        "log_loss",
        "--metric",
        "accuracy",
        "--format",
        "json",
    ).json
    assert [each["difference"] for each in found["metrics"].values()] == [0, 0]


def test_each_model_is_calibrated_on_its_own_hits(command, tmp_path):
    (tmp_path / "a.csv").write_text(lines("label,pred,confidence / x,x,1 / y,y,1"))
    (tmp_path / "b.csv").write_text(lines("label,pred,confidence / x,y,1 / y,y,1"))
    found = command("compare", "a.csv", "b.csv", "--metric", "ece", "--format", "json").json
    assert (found["metrics"]["ece"]["a"], found["metrics"]["ece"]["b"]) == (0, 0.5)


def test_independent_scores_of_numbered_classes_of_which_one_never_occurs(score):
    text = "label,prob_0,prob_1,prob_2,prob_3\n0,.9,.8,.1,.1\n1,.1,.7,.6,.9\n2,.1,.2,.3,.1\n"
    assert score(text, "--metric", "accuracy").json["metrics"] == {"accuracy": 2 / 3}
