"""A printed command rests on column names and is accepted. Otherwise the columns are listed."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallymark as tm
from tallymark.inputs import validation
from tallymark.metrics.catalog import METRICS
from tallymark.metrics.options import REQUIRED
from tests import advice
from tests.advice import COMMAND_MARKER, get_suggested_argv
from tests.files.test_guesses import lines

HORIZONS = ",".join(f"{role}_{step}" for role in ("actual", "forecast") for step in range(1, 49))


@pytest.mark.parametrize(
    "text",
    [
        "prompt,answer,completion_text / Is it?,yes,yes / Is it not?,no,yes",
        "y,Model-lo-90,Model,Model-hi-90 / 1.5,1.4,2,3 / 2.5,2.4,3,4",
        '{"config":{"log":true,"score":true},"n":1} / {"config":{"log":false,"score":false},"n":2}',
        f"{HORIZONS} / {','.join(['1.5'] * 96)}",
        "query,rank,relevance / a,1,1 / a,2,0",
        "tenure,charges,Churn,score / 1,2,0,.1 / 2,4,1,.8 / 3,6,1,.7",
        "truth,pred_lower,pred_upper / 1.5,1,2 / 2.5,2,3",
        "target_date,forecast_date,cases / 2026-01-08,2026-01-01,4 / 2026-01-15,2026-01-01,5",
        "load,temperature,temperature_forecast,model_a / 9.5,20,21,9 / 8.5,18,18,9",
        "age,sick,mine / 30,1,1 / 41,0,0",
    ],
)
def test_no_command_is_printed_from_values_or_positions(score, text):
    result = score(lines(text), "--header")
    assert COMMAND_MARKER not in result.error
    assert 4 <= len(result.err.splitlines()) <= 33


@pytest.mark.parametrize(
    ("truth", "pred"),
    [
        ("price", "price_pred"),
        ("Price", "PredictedPrice"),
        ("actual sales", "forecast sales"),
        ("-age_true", "-age_hat"),
    ],
)
def test_names_that_differ_by_their_role_give_a_command(score, command, truth, pred):
    error = score(lines(f"other,{pred},{truth} / 1.5,2.5,1.5 / 3.5,5.5,3.5")).error
    result = command(*get_suggested_argv(error))
    assert result.json["metrics"]["mae"] == 1.5
    assert f"truth: {truth}; prediction: {pred}" in result.err


def test_a_command_that_would_be_refused_is_not_printed(score):
    assert COMMAND_MARKER not in score(lines("kind,kind_pred / cat,1 / dog,2")).error
    text = "species,.pred_bobcat,.pred_coyote,.pred_fox / fox,.1,.2,.7 / coyote,.2,.7,.1"
    assert COMMAND_MARKER not in score(lines(text)).error


def test_advice_beside_models_names_that_option(command):
    Path("p.csv").write_text(lines("label,a,b / 0,0,1 / 1,1,1"))
    error = command("compare", "p.csv", "--models", "a,b", "--metric", "auc").error
    assert "--scores" not in error
    assert "--models" in error


def test_the_column_table_has_types_and_escaped_examples(score):
    record = {"n": 1, "x": 0.5, "ok": True, "day": "2026-03-31", "note": "a\x1b[2Jb" * 20}
    _, *table = score(json.dumps(record | {"v": [1, 2], "gap": None}), name="p.jsonl").err.split(
        "\n"
    )
    types = [line.split()[2] for line in table[1:-1]]
    assert types == ["integer", "number", "boolean", "date", "text", "list", "missing"]
    assert all(line.isprintable() and len(line) < 100 for line in table)


def test_python_gets_the_help_in_its_own_terms():
    with pytest.raises(tm.InputError, match=r"suggest: truth='a', pred='a_pred'\.$") as caught:
        tm.evaluate({"a": [1, 0, 1], "a_pred": [1, 0, 0]})
    assert caught.value.suggested_options == {"truth": "a", "pred": "a_pred"}
    with pytest.raises(
        tm.InputError, match=r"pass truth= .*\n.*\n +1 +'a' +integer +1\n"
    ) as caught:
        tm.evaluate({"a": [1, 0, 1], "b": [1, 0, 0]})
    assert [option.name for option in caught.value.options] == ["truth", "truth_file"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("acuracy", "accuracy"),
        ("mean_squared_eror", "mean_squared_error"),
        ("logloss", "log_loss"),
        ("jaccard", "jaccard_score"),
        *((name, None) for name in ("mase", "rmsse", "mdape", "f2", "f2_score", "wer")),
        ("mean_absolute_scaled_error", None),
        ("median_squared_error", None),
    ],
)
def test_only_a_misspelling_gets_another_metric_name(score, typed, expected):
    error = score("y,pred\n1,1\n", "--metric", typed).error
    assert f"Did you mean {expected!r}?" in error if expected else "Did you mean" not in error


@pytest.mark.parametrize(
    ("typed", "expected"), [("lable", "label"), ("model_2", None), ("pred_b", None), ("q90", None)]
)
def test_only_a_misspelling_gets_another_column_name(score, typed, expected):
    error = score("label,model_1,pred_a,q10\n1,1,1,1\n", "--pred", typed).error
    assert f"Did you mean {expected!r}?" in error if expected else "Did you mean" not in error


def test_a_cutoff_after_an_at_sign(score):
    text = lines("q,relevance,score / a,0,.9 / a,1,.8 / a,1,.1")
    names = "ndcg@1", "ndcg@2:gain=exponential", "recall@2", "P@2", "ap@2", "mrr@1"
    options = [word for name in names for word in ("--metric", name)]
    values = score(text, "--unit", "q", *options, "--require", "recall@2>=0.5").json["metrics"]
    ideal = 1 + 1 / np.log2(3)
    assert list(values.values()) == pytest.approx([0, (ideal - 1) / ideal, 0.5, 0.5, 0.25, 0])
    assert score(text, "--metric", "ap").json["metrics"]["ap"] == pytest.approx(7 / 12)
    assert "takes no '@5'" in score(text, "--metric", "mse@5").error


def test_scores_against_text_labels_name_the_threshold(score):
    text = lines("label,score / Yes,.9 / No,.2 / Yes,.3")
    assert "recall:threshold=" in score(text, "--metric", "recall").error
    spec = "recall:threshold=0.5"
    assert score(text, "--metric", spec, "--pos-label", "Yes").json["metrics"] == {spec: 0.5}
    with pytest.raises(tm.InputError, match="threshold= and pos_label="):
        tm.recall_score(["Yes", "No"], [0.9, 0.2])


def test_an_archive_lists_its_files(command):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("notes.txt", "text")
        archive.writestr("p.csv", "label,pred\n1,1\n")
    assert "archive of 'notes.txt', 'p.csv'. Extract" in command("score", "a.zip").error


def _create_inputs():
    rng = np.random.default_rng(0)
    bits, classes, scores = rng.integers(0, 2, (2, 12)), rng.integers(0, 3, (2, 12)), rng.random(12)
    rows, words = rng.dirichlet(np.ones(3), 12), np.array(["no", "yes", "maybe"])
    with_gap = np.where(np.arange(12) == 3, np.nan, 1)
    return {
        "scores": (bits[0], scores),
        "logits": (bits[0], 8 * scores - 4),
        "soft truth": (scores[::-1], scores),
        "classes": tuple(classes),
        "other labels": tuple(bits + 1),
        "text": tuple(words[bits]),
        "text and scores": (words[bits[0]], scores),
        "text and rows": (words[classes[0]], rows),
        "rows": (classes[0], rows),
        "logit rows": (classes[0], np.log(rows)),
        "padded rows": (np.where(bits[0], classes[0], -100), rows),
        "one-hot": (np.eye(3, dtype=int)[classes[0]], rows),
        "one-hot and labels": (np.eye(3, dtype=int)[classes[0]], classes[1]),
        "multilabel": (bits.T, np.stack([scores, scores[::-1]], axis=1)),
        "tokens": (classes.T, classes[::-1].T),
        "missing label": (bits[0], bits[1] * with_gap),
        "missing score": (bits[0], scores * with_gap),
        "missing truth": (bits[0] * with_gap, bits[1]),
    }


INPUTS = _create_inputs()
_REQUIRED_OPTIONS = {"beta": 2, "quantiles": [0.1, 0.5, 0.9], "k": 2}


@pytest.mark.parametrize("name", METRICS)
def test_each_option_that_a_metric_advises_is_accepted(name):
    declared = METRICS[name].declared
    required = {key: _REQUIRED_OPTIONS[key] for key, x in declared.items() if x.default is REQUIRED}

    def call_metric(arrays, **options):
        metric = METRICS[name](**required | options)
        return metric.score(*arrays[: 2 - metric.is_unary])

    errors = {key: advice.catch_input_error(call_metric, arrays) for key, arrays in INPUTS.items()}
    assert any(errors.values())
    for key, error in errors.items():
        for option, value, is_exact in advice.list_advice(error, required) if error else ():
            is_known = option in declared or option == "units"
            assert is_known, f"{key}: {error}"
            if is_exact:
                next_error = advice.catch_input_error(call_metric, INPUTS[key], **{option: value})
                advice.assert_accepted(error, option, value, is_exact, next_error)


@pytest.mark.parametrize("key", INPUTS)
def test_each_option_that_the_command_advises_is_accepted(command, key):
    truth, pred = INPUTS[key]
    frame = pd.DataFrame({"label": truth.tolist(), "pred": pred.tolist(), "b": pred.tolist()})
    frame.to_parquet("p.parquet")
    statuses = {
        command(*argv, *["--metric", metric] * bool(metric)).status
        for argv in (("score", "p.parquet"), ("compare", "p.parquet", "--models", "pred,b"))
        for metric in ("", "accuracy", "f1", "auc", "log_loss", "ece", "mse", "mrr", "crps")
    }
    assert statuses <= {0, 2}
    assert 2 in statuses


def test_the_advice_check_fails_for_an_option_that_is_not_accepted(monkeypatch):
    Path("p.csv").write_text("label,pred\n1,\n0,0\n")
    assert advice.follow_command_advice(["score", "p.csv"], "") == 2
    monkeypatch.setattr(validation, "_OMIT_ADVICE", validation._MISS_ADVICE)
    with pytest.raises(AssertionError, match="Then, with nan_policy='miss'"):
        advice.follow_command_advice(["score", "p.csv", "--metric", "mse"], "")


def test_an_unreadable_file_gets_its_own_error_before_the_column_table(score):
    assert "--no-quoting" in score('a,b\n1,2\n3,"4\n5,6\n').error
