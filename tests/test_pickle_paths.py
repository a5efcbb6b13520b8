"""New pickles hold only public paths, and old paths resolve wherever the code has moved."""

import io
import pickle
import shutil
from importlib import import_module

import cloudpickle
import numpy as np
import pytest
import torch

import tallymark as tm
import tallymark.jax
import tallymark.keras
import tallymark.torch
from tallymark import lightgbm, lightning, sklearn, stored, transformers, xgboost
from tallymark.migrations import MIGRATIONS
from tallymark.report.json_keys import JSON_KEYS
from tests.cases import CASES
from tests.stored.inputs import AGE, COLUMNS, PRED_A, PRED_B, SITE, Y_SCORE, Y_TRUE, write_tables
from tests.support import ROOT, run_python

_SUBMODULES = (
    "errors jax keras lightgbm lightning ops plots sklearn stored torch transformers xgboost"
)
PUBLIC_MODULES = {"tallymark", *(f"tallymark.{name}" for name in _SUBMODULES.split())}


def list_private_paths(value):
    private_paths = []

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            is_public = module in PUBLIC_MODULES and not name.startswith("_")
            if module.partition(".")[0] == "tallymark" and not is_public:
                private_paths.append(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(value))).load()
    return private_paths


def test_a_private_path_is_detected():
    from tallymark.statistics.state import RowChunk

    assert list_private_paths([RowChunk(1, 2)]) == [f"{RowChunk.__module__}.RowChunk"]


@pytest.mark.parametrize(
    "module_name", sorted(PUBLIC_MODULES - {"tallymark.errors", "tallymark.ops"})
)
def test_public_classes_and_functions_pickle_by_public_paths(module_name):
    module = import_module(module_name)
    values = [getattr(module, name) for name in getattr(module, "__all__", None) or dir(module)]
    values = list(filter(callable, values))
    assert list_private_paths(values) == []
    assert pickle.loads(cloudpickle.dumps(values)) == values


def subtract(y_true, y_pred):
    return y_true - y_pred


def test_metrics_and_their_results_pickle_by_public_paths():
    metrics = [tm.Grouped(tm.Suite([tm.Accuracy()])), tm.PerUnit(tm.Accuracy()), tm.Mean()]
    metrics += [tm.MeanOf(subtract), tm.MeanOfRows(subtract), tm.FromArrays(tm.auc)]
    metrics += [case.metric() for case in CASES]
    results = [tm.BinnedRocAuc(with_bounds=True).result(), *(metric.result() for metric in metrics)]
    assert list_private_paths([metrics, results, tm.InputError("message")]) == []
    assert {type(result) for result in results if isinstance(result, tuple)} <= JSON_KEYS.keys()


def test_evaluation_results_pickle_by_public_paths(tmp_path):
    write_tables(tmp_path)
    path, columns = tmp_path / "a.csv", {"truth": "label", "pred": "pred", "metrics": "accuracy"}
    models, per_unit = {"a": PRED_A, "b": PRED_B}, tm.PerUnit(tm.Accuracy())
    results = [
        tm.recall_score(SITE, SITE, average=None),
        tm.interval("accuracy", Y_TRUE, PRED_A),
        tm.compare("accuracy", Y_TRUE, PRED_A, PRED_B, groups=SITE),
        tm.find_slices("accuracy", Y_TRUE, PRED_A, {"age": AGE}),
        tm.leaderboard("accuracy", Y_TRUE, models),
        tm.leaderboard("mse", Y_TRUE, models, time=np.arange(len(Y_TRUE))),
        tm.leaderboard(per_unit, Y_TRUE, models, units=COLUMNS["user"]),
        tm.evaluate(path, **columns, against=tmp_path / "b.csv", by="site"),
        tm.evaluate(path, **columns, unit="user", require="accuracy>=0.5"),
        tm.evaluate(
            path, **columns, scores="score", each=["site", "age:bins=2"], gaps=True, slices="age",
            worst=2, details=True, intervals=True,
        ),
    ]  # fmt: skip
    assert list_private_paths(results) == []
    assert list(map(str, pickle.loads(pickle.dumps(results)))) == list(map(str, results))


def test_adapters_pickle_by_public_paths():
    pure = tallymark.jax.Pure(tm.R2Score())
    modules = [
        lightning.as_lightning(tm.RecallScore(average=None), class_names=["no", "yes"]),
        lightning.as_lightning(["f1", "recall"]),
        tallymark.torch.MetricModule("f1"),
    ]
    for module in modules:
        module(y_true=torch.tensor(Y_TRUE), y_pred=torch.tensor(Y_SCORE > 0.5))
    adapters = [
        *modules,
        pure,
        pure.empty(),
        tallymark.torch.MSELoss(),
        tallymark.torch.EvaluationSampler(range(4), num_replicas=2, rank=0),
        tallymark.keras.Precision(),
        sklearn.scorer("f1"),
        transformers.ComputeMetrics("top_k_accuracy_score"),
        *(
            booster.early_stopping("f1", 3, native=native)
            for booster in (lightgbm, xgboost)
            for native in (False, True)
        ),
    ]
    assert list_private_paths(adapters) == []


def test_every_old_path_leads_to_its_target():
    """It fails too if a new definition takes an old path."""
    for old_module, paths in MIGRATIONS.items():
        for old_name, path in paths.items():
            module_name, _, name = path.rpartition(".")
            loaded = pickle.loads(f"c{old_module}\n{old_name}\n.".encode())
            assert loaded is getattr(import_module(module_name), name)


def test_unknown_names_still_fail():
    with pytest.raises(ModuleNotFoundError):
        import_module("tallymark.tables.unknown")
    for module in (tm, stored, import_module("tallymark.report.model")):
        assert not hasattr(module, "Unknown")


def test_old_and_new_pickles_load_after_a_package_and_a_class_are_renamed(tmp_path):
    package = tmp_path / "tallymark"
    shutil.copytree(ROOT / "src/tallymark", package, ignore=shutil.ignore_patterns("__pycache__"))
    point = tm.best_threshold(Y_TRUE, Y_SCORE)
    (tmp_path / "new.pickle").write_bytes(pickle.dumps(point))
    (package / "metrics").rename(package / "renamed")
    (package / "metrics/__pycache__").mkdir(parents=True)  # As `git pull` leaves it.
    for path in package.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        if path.name != "migrations.py":
            text = text.replace("tallymark.metrics", "tallymark.renamed")
            text = text.replace('"metrics.', '"renamed.').replace("OperatingPoint", "Point")
            path.write_text(text.replace('"Point":', '"OperatingPoint":'), encoding="utf-8")
    code = """
        import lzma, pickle, sys
        assert "tallymark" not in sys.modules
        old = pickle.load(lzma.open(sys.argv[1]))["best_threshold"]
        new = pickle.load(open(sys.argv[2], "rb"))
        print(type(old) is type(new), type(new).__name__, old.fscore, new.fscore)
    """
    old_path = ROOT / "tests/stored/format-1/539128e/results.pickle.xz"
    printed = run_python(code, old_path, tmp_path / "new.pickle", PYTHONPATH=str(tmp_path))
    assert printed == f"True Point {point.fscore} {point.fscore}"


def test_importing_the_package_imports_no_library():
    code = """
        import sys, typing
        before = set(sys.modules)
        import tallymark
        print(*{name.partition(".")[0] for name in sys.modules.keys() - before})
    """
    assert set(run_python(code).split()) <= {"tallymark", "importlib", "collections"}


def test_every_field_of_a_record_has_a_json_key():
    for record_type, keys in JSON_KEYS.items():
        assert len(set(keys)) == len(record_type._fields)
