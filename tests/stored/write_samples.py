"""Write the samples of one commit with that commit's own code. It never overwrites a directory.

git archive COMMIT | tar -x -C OLD
PYTHONPATH=OLD/src:OLD KERAS_BACKEND=jax python tests/stored/write_samples.py COMMIT
"""

import contextlib
import io
import json
import lzma
import pickle
import sys
import tempfile
from pathlib import Path

import joblib
import keras
import numpy as np
import torch
from inputs import AGE, COLUMNS, COMMANDS, PRED_A, PRED_B, SITE, Y_SCORE, Y_TRUE, write_tables

import tallymark as tm
import tallymark.jax
import tallymark.keras
import tallymark.torch
from tallymark.cli import main
from tallymark.lightning import as_lightning
from tests.cases import CASES

COMMIT = sys.argv[1]
IS_FIRST_RELEASE = COMMIT == "539128e"
OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "format-1" / COMMIT


def write_pickle(name, value):
    (OUTPUT_DIRECTORY / f"{name}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(value)))


def write_metrics():
    """Each conformance case: the metric, its state dict, its result and its oracle's value."""
    samples = {}
    for case in CASES:
        y_true, y_pred = case.data(np.random.default_rng(0), 24)
        metric = case.metric()
        metric.update_state(y_true, y_pred)
        expected = case.oracle(y_true, y_pred)
        samples[str(case)] = metric, metric.state_dict(), metric.result(), expected
    write_pickle("metrics", samples)


def write_public_names():
    """A class or function pickles by its path, as it does among hyperparameters."""
    modules = (tm, tallymark.torch, tallymark.keras)
    values = {(m.__name__, name): getattr(m, name) for m in modules for name in m.__all__}
    write_pickle("names", {key: value for key, value in values.items() if callable(value)})


def write_results():
    columns = {"truth": "label", "pred": "pred", "metrics": ["accuracy"], "by": "site"}
    results = {
        "best_threshold": tm.best_threshold(Y_TRUE, Y_SCORE),
        "roc_curve": tm.roc_curve(Y_TRUE, Y_SCORE),
        "bounded_auc": tm.binned_roc_auc(Y_TRUE, Y_SCORE, with_bounds=True),
        "interval": tm.interval(tm.Accuracy(), Y_TRUE, PRED_A),
        "compare": tm.compare(tm.Accuracy(), Y_TRUE, PRED_A, PRED_B, groups=SITE),
        "report": tm.evaluate("a.csv", **columns, scores="score", intervals=True, details=True),
        "comparison_report": tm.evaluate("a.csv", **columns, against="b.csv"),
    }
    if not IS_FIRST_RELEASE:
        models = {"a": PRED_A, "b": PRED_B}
        results |= {
            "per_class": tm.recall_score(SITE, SITE[::-1], average=None),
            "slices": tm.find_slices("accuracy", Y_TRUE, PRED_A, {"age": AGE}),
            "file_slices": tm.evaluate("a.csv", **columns, slices="age", gaps=True).slices,
            "leaderboard": tm.leaderboard("accuracy", Y_TRUE, models),
            "unit_leaderboard": tm.leaderboard(
                tm.PerUnit(tm.Accuracy()), Y_TRUE, models, units=COLUMNS["user"]
            ),
            "lift_table": tm.lift_table(Y_TRUE, Y_SCORE),
            "calibration_table": tm.calibration_table(Y_TRUE, Y_SCORE),
        }
    write_pickle("results", results)
    joblib.dump([results["best_threshold"], results["roc_curve"]], OUTPUT_DIRECTORY / "roc.joblib")


def write_torch_files():
    metric, batch = tm.F1Score(), {"y_true": torch.tensor(Y_TRUE), "y_pred": torch.tensor(PRED_A)}
    metric.update_state(**batch)
    torch.save(metric.state_dict(), OUTPUT_DIRECTORY / "state.pt")
    members = {
        "scalar": as_lightning(tm.Accuracy()),
        "suite": as_lightning(tm.Suite({"f1": tm.F1Score(), "recall": tm.RecallScore()})),
    }
    if not IS_FIRST_RELEASE:
        members["classes"] = as_lightning(tm.RecallScore(average=None), class_names=["no", "yes"])
        members["module"] = tallymark.torch.MetricModule(tm.F1Score())
        members["scalar"].persistent(True)
    for member in members.values():
        member(**batch)
    module = torch.nn.ModuleDict(members | {"loss": tallymark.torch.MSELoss(reduction="sum")})
    torch.save(module, OUTPUT_DIRECTORY / "module.pt")
    if not IS_FIRST_RELEASE:
        torch.save(module.state_dict(), OUTPUT_DIRECTORY / "checkpoint.pt")


def write_keras_model():
    metrics = [
        tallymark.keras.BinaryAccuracy(threshold=0.25),
        tallymark.keras.KerasMetric(tm.F1Score(threshold=0.5), name="f1"),
    ]
    if not IS_FIRST_RELEASE:
        suite = tm.Suite({"mae": tm.MeanAbsoluteError(), "auc": tm.BinnedRocAuc()})
        metrics += [tallymark.keras.Precision(), tallymark.keras.KerasMetric(suite)]
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    model.compile(loss="mse", metrics=metrics)
    model.evaluate(Y_SCORE[:, None], Y_TRUE, verbose=0)
    model.save(OUTPUT_DIRECTORY / "model.keras")


def write_adapters():
    pure = tallymark.jax.Pure(tm.R2Score())
    state = pure.update(pure.empty(), Y_TRUE, Y_SCORE)
    adapters = {"pure": pure, "pure_state": state}
    if not IS_FIRST_RELEASE:
        from tallymark import lightgbm, sklearn, transformers, xgboost

        adapters |= {
            "scorer": sklearn.scorer("f1"),
            "compute_metrics": transformers.ComputeMetrics("f1"),
            "xgboost": xgboost.early_stopping("f1", 3),
            "xgboost_native": xgboost.early_stopping("f1", 3, native=True),
            "lightgbm": lightgbm.early_stopping("f1", 3),
            "lightgbm_native": lightgbm.early_stopping("f1", 3, native=True),
        }
    write_pickle("adapters", adapters)


def write_command_output():
    outputs = {}
    for command in COMMANDS[COMMIT]:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert main([*command.split(), "--format", "json"]) == 0, command
        outputs[command] = json.loads(output.getvalue())
    lines = (f"{json.dumps(command)}: {json.dumps(data)}" for command, data in outputs.items())
    (OUTPUT_DIRECTORY / "commands.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_tables(Path(directory))
        write_command_output()
        write_results()
        write_public_names()
        write_torch_files()
        write_keras_model()
        write_adapters()
        write_metrics()
