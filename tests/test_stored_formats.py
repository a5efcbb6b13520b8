"""What a release stored must open in every later one. Never regenerate these files: add others."""

import json
import lzma
import pickle
from types import SimpleNamespace

import joblib
import keras
import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics as sk
from sklearn.tree import DecisionTreeClassifier

import tallymark as tm
import tallymark.keras
from tallymark.cli import main
from tallymark.lightning import as_lightning
from tallymark.torch import MetricModule
from tests.stored.inputs import AGE, COMMANDS, PRED_A, PRED_B, SITE, Y_SCORE, Y_TRUE, write_tables
from tests.support import ROOT, assert_same

FOLDER = ROOT / "tests/stored/format-1"
TRUTH, PRED = np.array([0, 1, 1, 0, 1, 1]), np.array([0.25, 0.5, 0.75, 0.625, 1.0, 0.125])
WEIGHT, GROUPS = [1, 2, 1, 1, 0.5, 1], list("xyxyxy")


def every_statistic():
    cut = {"threshold": 0.5, "zero_division": 0}
    members = [
        tm.Accuracy(threshold=0.5),
        tm.F1Score(**cut),
        tm.ConfusionMatrix(threshold=0.5),
        tm.R2Score(),
    ]
    members += [
        tm.MaxError(),
        tm.LogLoss(),
        tm.CalibrationError(),
        tm.BinnedRocAuc(),
        tm.RocAucScore(),
    ]
    return tm.Grouped(tm.Suite(members))


def test_a_state_dict_and_a_pickle():
    expected, loaded = every_statistic(), every_statistic()
    expected.update_state(TRUTH, PRED, WEIGHT, groups=GROUPS)
    loaded.load_state_dict(np.load(FOLDER / "state.npz"))
    for stored in (loaded, pickle.loads((FOLDER / "metric.pickle").read_bytes())):
        assert_same((stored + expected).result(), (expected + expected).result())


def test_a_keras_model():
    logs = keras.saving.load_model(FOLDER / "model.keras").evaluate(
        PRED[:, None], TRUTH, verbose=0, return_dict=True
    )
    assert logs["binary_accuracy"] == 0.5
    assert logs["r2_score"] == pytest.approx(tm.r2_score(TRUTH, PRED), rel=1e-6)


def test_a_suite_whose_members_shared_one_matrix():
    suite = pickle.loads((FOLDER / "kappa.pickle").read_bytes())
    assert_same(suite.result(), suite.score([0, 1, 2, 2], [0, 2, 2, 1]))


def test_a_pickled_module_with_lightning_metrics():
    module = pickle.loads((FOLDER / "lightning.pickle").read_bytes())
    for metric in module.values():
        metric(y_true=[1, 1], y_pred=[1, 1])
    assert module["one"].compute().item() == 0.75
    assert module["suite"].compute()["f1_score:average=macro"].item() == pytest.approx(11 / 15)


def assert_contains(actual, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected)


def test_pickled_results_of_commit_653feac():
    results = pickle.loads((FOLDER / "results.pickle").read_bytes())
    for name, expected in json.loads((FOLDER / "results.json").read_text()).items():
        assert str(results[name]) == expected["text"]
        if expected["data"]:
            assert_contains(results[name].to_dict(), expected["data"])
    assert results["compare"].clusters_needed is None


each_commit = pytest.mark.parametrize("commit", COMMANDS)
ACCURACY_A, ACCURACY_B = sk.accuracy_score(Y_TRUE, PRED_A), sk.accuracy_score(Y_TRUE, PRED_B)
F1_A = sk.f1_score(Y_TRUE, PRED_A)


def load_sample(commit, name):
    return pickle.loads(lzma.decompress((FOLDER / commit / f"{name}.pickle.xz").read_bytes()))


@each_commit
def test_every_metric_loads_with_its_state_dict_and_result(commit):
    for metric, state_dict, result, expected in load_sample(commit, "metrics").values():
        restored = metric.fresh()
        restored.load_state_dict(state_dict)
        for actual in (result, metric.result(), restored.result()):
            assert_same(actual, expected, rtol=1e-6)
        assert type(result) is type(metric.result()) or isinstance(result, np.ndarray)
        assert restored.state_dict().keys() == state_dict.keys()


@each_commit
def test_public_classes_and_functions_load_by_reference(commit):
    modules = {module.__name__: module for module in (tm, tallymark.keras, tallymark.torch)}
    for (module_name, name), value in load_sample(commit, "names").items():
        assert value is getattr(modules[module_name], name)


@each_commit
def test_results_of_metrics(commit):
    results = load_sample(commit, "results")
    pickled = [results["best_threshold"], results["roc_curve"]]
    best_f1 = max(sk.f1_score(Y_TRUE, threshold <= Y_SCORE) for threshold in set(Y_SCORE))
    for point, curve in (pickled, joblib.load(FOLDER / commit / "roc.joblib")):
        y_pred = point.threshold < Y_SCORE
        assert type(point) is type(tm.best_threshold([0, 1], [0.2, 0.8]))
        assert point.fscore == pytest.approx(best_f1) == sk.f1_score(Y_TRUE, y_pred)
        assert point.recall == pytest.approx(sk.recall_score(Y_TRUE, y_pred))
        assert_same((curve.fpr, curve.tpr, curve.thresholds), sk.roc_curve(Y_TRUE, Y_SCORE))
    assert results["bounded_auc"].value == pytest.approx(sk.roc_auc_score(Y_TRUE, Y_SCORE))
    interval = results["interval"]
    wilson = stats.binomtest(int(sum(PRED_A == Y_TRUE)), len(Y_TRUE)).proportion_ci(method="wilson")
    assert type(interval) is tm.Interval
    assert_same((interval.value, interval.low, interval.high), (ACCURACY_A, *wilson))


def assert_comparison_is_right(comparison, rows=slice(None)):
    is_right_a, is_right_b = (PRED_A == Y_TRUE)[rows], (PRED_B == Y_TRUE)[rows]
    mcnemar = stats.binomtest(int(sum(is_right_a > is_right_b)), int(sum(is_right_a != is_right_b)))
    assert type(comparison) is tm.Comparison
    expected = is_right_a.mean(), is_right_b.mean(), mcnemar.pvalue
    assert_same((comparison.a, comparison.b, comparison.p_value), expected)
    assert comparison.to_dict()["outcome"] == comparison.outcome == "better"
    assert comparison.verdict in str(comparison)


@each_commit
def test_comparisons(commit):
    results = load_sample(commit, "results")
    report = results["comparison_report"]
    assert report.rows == len(Y_TRUE)
    assert [group["by"] for group in report.to_dict()["groups"]] == [
        {"site": s} for s in np.unique(SITE)
    ]
    for comparison, group in ((results["compare"], "west"), (report["accuracy"], ("west",))):
        assert_comparison_is_right(comparison)
        assert_comparison_is_right(comparison.groups[group], SITE == "west")
        assert_comparison_is_right(comparison.classes[1], Y_TRUE == 1)


@each_commit
def test_a_report(commit, tmp_path):
    report = load_sample(commit, "results")["report"]
    assert type(report) is tm.Report
    assert report["accuracy"] == report.intervals["accuracy"].value == pytest.approx(ACCURACY_A)
    assert [group.by["site"] for group in report.groups] == ["east", "west"]
    for group in report.to_dict()["groups"]:
        rows = group["by"]["site"] == SITE
        assert group["rows"] == rows.sum()
        assert group["metrics"]["accuracy"] == pytest.approx((PRED_A == Y_TRUE)[rows].mean())
    assert {score.label: score.f1 for score in report.classes}[1] == pytest.approx(F1_A)
    report.write_html(tmp_path / "report.html")
    assert "west" in (tmp_path / "report.html").read_text()


def test_per_class_arrays_slices_and_leaderboards():
    results = load_sample("653feac", "results")
    recalls = sk.recall_score(SITE, SITE[::-1], average=None)
    assert results["per_class"].to_dict() == pytest.approx({"east": recalls[0], "west": recalls[1]})
    for name in ("slices", "file_slices"):
        mask = results[name][0].mask({"age": AGE})
        assert results[name][0].rows == mask.sum()
        assert results[name][0].value == pytest.approx((PRED_A == Y_TRUE)[mask].mean())
    for name in ("leaderboard", "unit_leaderboard"):  # The units have equal sizes.
        values = {standing.model: standing.value for standing in results[name].standings}
        assert values == pytest.approx({"a": ACCURACY_A, "b": ACCURACY_B})
        assert results[name].pairs["a", "b"].difference == pytest.approx(ACCURACY_B - ACCURACY_A)


@each_commit
def test_a_torch_state_dict_and_a_pickled_module(commit):
    metric = tm.F1Score()
    weights_only = commit != "539128e"  # The first release saved NumPy arrays.
    metric.load_state_dict(torch.load(FOLDER / commit / "state.pt", weights_only=weights_only))
    assert metric.result() == pytest.approx(F1_A)
    module = torch.load(FOLDER / commit / "module.pt", weights_only=False)
    assert module["loss"](torch.tensor([1.0, 5.0]), torch.tensor([0.0, 2.0])) == 10
    batch = {"y_true": torch.tensor(Y_TRUE), "y_pred": torch.tensor(PRED_B)}
    for name in module.keys() - {"loss"}:
        module[name](**batch)
    both = np.tile(Y_TRUE, 2), np.concatenate([PRED_A, PRED_B])
    assert module["scalar"].compute().item() == pytest.approx(sk.accuracy_score(*both))
    assert module["suite"].compute()["f1"].item() == pytest.approx(sk.f1_score(*both))
    if commit != "539128e":
        assert module["module"].result() == pytest.approx(sk.f1_score(*both))
        logged = {key: part.compute().item() for key, part in module["classes"].items()}
        assert logged["recall_score/yes"] == pytest.approx(sk.recall_score(*both))


def test_a_checkpoint_of_lightning_metrics_and_metric_modules():
    members = {"scalar": as_lightning(tm.Accuracy()), "module": MetricModule(tm.F1Score())}
    module = torch.nn.ModuleDict(members)
    module.load_state_dict(torch.load(FOLDER / "653feac/checkpoint.pt"))
    assert module["scalar"].compute().item() == pytest.approx(ACCURACY_A)
    assert module["module"].result() == pytest.approx(F1_A)


@each_commit
def test_keras_metrics_keep_their_options(commit):
    model = keras.saving.load_model(FOLDER / commit / "model.keras")
    logs = model.evaluate(Y_SCORE[:, None], Y_TRUE, batch_size=240, verbose=0, return_dict=True)
    expected = {"binary_accuracy": sk.accuracy_score(Y_TRUE, Y_SCORE > 0.25), "f1": F1_A}
    if commit != "539128e":
        expected["precision"] = sk.precision_score(Y_TRUE, PRED_A)
        expected["mae"] = sk.mean_absolute_error(Y_TRUE, Y_SCORE)
        expected["auc"] = sk.roc_auc_score(Y_TRUE, Y_SCORE)
    assert {key: logs[key] for key in expected} == pytest.approx(expected, rel=1e-5)


@each_commit
def test_a_jax_state(commit):
    adapters = load_sample(commit, "adapters")
    pure, state = adapters["pure"], adapters["pure_state"]
    assert pure.result(state) == pytest.approx(sk.r2_score(Y_TRUE, Y_SCORE), rel=1e-5)
    assert state.arrays[0].keys() == pure.empty().arrays[0].keys()


def test_scorers_and_callbacks():
    adapters = load_sample("653feac", "adapters")
    features = np.arange(len(Y_TRUE))[:, None]
    model = DecisionTreeClassifier().fit(features, PRED_A)
    assert adapters["scorer"](model, features, Y_TRUE) == pytest.approx(F1_A)
    prediction = SimpleNamespace(predictions=np.eye(2)[PRED_A], label_ids=Y_TRUE)
    assert adapters["compute_metrics"](prediction) == pytest.approx({"f1": F1_A})
    assert adapters["xgboost"]["eval_metric"](Y_TRUE, Y_SCORE) == pytest.approx(F1_A)
    assert adapters["lightgbm"]["eval_metric"](Y_TRUE, Y_SCORE, None)[1] == pytest.approx(F1_A)


# A better statistical method may change these values. Their types must stay.
_ESTIMATE_KEYS = {"intervals", "methods", "method", "verdict", "verdicts", "rows_needed"}
_ESTIMATE_SUFFIXES = ("low", "high", "p_value")


def assert_keeps_json(actual, expected, is_estimate=False):
    if isinstance(expected, dict):
        for key, value in expected.items():
            is_estimate_key = key in _ESTIMATE_KEYS or key.endswith(_ESTIMATE_SUFFIXES)
            assert_keeps_json(actual[key], value, is_estimate or is_estimate_key)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_keeps_json(*pair, is_estimate)
    elif is_estimate and isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=0.05)
    elif is_estimate:
        assert type(actual) is type(expected)
    else:
        assert_contains(actual, expected)


@each_commit
def test_the_command_keeps_every_json_key(commit, tmp_path, monkeypatch, capsys):
    write_tables(tmp_path)
    monkeypatch.chdir(tmp_path)
    outputs = json.loads((FOLDER / commit / "commands.json").read_text())
    assert list(outputs) == COMMANDS[commit]
    expected_metrics = {"accuracy": ACCURACY_A, "auc": sk.roc_auc_score(Y_TRUE, Y_SCORE)}
    assert outputs[COMMANDS[commit][0]]["metrics"] == pytest.approx(expected_metrics)
    for command, expected in outputs.items():
        assert main([*command.split(), "--format", "json"]) == 0
        assert_keeps_json(json.loads(capsys.readouterr().out), expected)
