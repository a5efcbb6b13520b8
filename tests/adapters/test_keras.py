"""These run on the JAX back end here, and on PyTorch's in a process of their own."""

import keras
import numpy as np
import pytest

import tallymark as tm
import tallymark.keras as tk
from tallymark.host_internals import keras as keras_internals
from tests.cases import CASES, binary_scores, one_hot_rows, probability_rows, values
from tests.support import ROOT, run_python

BACKEND = keras.backend.backend()


@pytest.mark.skipif(BACKEND != "jax", reason="this is the other process")
@pytest.mark.parametrize("file", ["test_keras.py", "test_keras_classes.py"])
def test_on_the_pytorch_back_end(file):
    code = "import pytest, sys; sys.exit(pytest.main([*sys.argv[1:], '-p', 'no:cacheprovider']))"
    assert "passed" in run_python(code, ROOT / "tests/adapters" / file, KERAS_BACKEND="torch")


@pytest.mark.skipif(BACKEND != "jax", reason="it starts its own processes")
def test_two_processes_give_the_value_of_one(tmp_path):
    script = ROOT / "tests/adapters/keras_ranks.py"
    settings = {"KERAS_BACKEND": "torch", "CUDA_VISIBLE_DEVICES": ""}  # CUDA cannot be forked.
    assert run_python(script, tmp_path, **settings).split() == ["ok"] * 2


def passing_through(shape, metrics, weighted=False, **options):
    """A model whose predictions are its input."""
    model = keras.Sequential([keras.Input(shape), keras.layers.Identity()])
    metrics = {"weighted_metrics" if weighted else "metrics": metrics}
    model.compile(loss=lambda _, pred: keras.ops.sum(pred * 0), **metrics, **options)
    return model


def evaluate(model, truth, pred, **options):
    return model.evaluate(pred, truth, verbose=0, return_dict=True, **options)


def test_the_documented_value():
    metric = tk.Accuracy(name="accuracy", dtype=None)
    metric.update_state([1, 2, 3], [1, 0, 3])
    assert float(metric.result()) == 0.6666666865348816
    assert (metric.total.numpy(), keras.ops.convert_to_numpy(metric.count)) == (2, 3)
    assert float(metric([4], [4])) == 0.75
    metric.reset_state()
    assert metric.count == 0


@pytest.mark.parametrize(
    ("name", "options", "data"),
    [
        ("Accuracy", {}, lambda rng, rows: rng.integers(0, 3, (2, rows, 1))),
        (
            "BinaryAccuracy",
            {"threshold": 0.405},
            lambda *a: [x[:, None] for x in binary_scores(*a)],
        ),
        ("CategoricalAccuracy", {}, one_hot_rows),
        ("SparseCategoricalAccuracy", {}, probability_rows),
        ("TopKCategoricalAccuracy", {"k": 2}, one_hot_rows),
        ("SparseTopKCategoricalAccuracy", {"k": 2}, probability_rows),
        (
            "SparseTopKCategoricalAccuracy",
            {"k": 2, "from_sorted_ids": True},
            lambda rng, n: (rng.integers(0, 9, n), rng.integers(0, 9, (n, 3))),
        ),
        ("MeanSquaredError", {}, lambda *a: [x[:, None] for x in values(*a)]),
    ],
)
def test_each_class_stands_in_for_keras_own(name, options, data, rng):
    ours, theirs = getattr(tk, name)(**options), getattr(keras.metrics, name)(**options)
    assert ours.name == theirs.name
    assert ours.get_config().items() >= theirs.get_config().items()
    ours = type(ours).from_config(ours.get_config() | {"name": "ours"})
    truth, pred = data(rng, 100)
    model = passing_through(pred.shape[1:], [ours, theirs], weighted=True)
    for weight in (None, rng.random(100)):
        logs = evaluate(model, truth, pred, sample_weight=weight)
        assert logs["ours"] == pytest.approx(logs[theirs.name], rel=1e-6)
        assert ours.count == pytest.approx(float(theirs.count.numpy()), rel=1e-6)


def test_counts_stay_exact_past_32_bits():
    metric = tk.Accuracy()
    metric.update_state([1, 1], [1, 0], [3 * 2**31, 2**31])
    variables = [variable.value for variable in metric.variables]
    for _ in range(9):
        variables = metric.stateless_update_state(variables, np.array([1]), np.array([1]))
    metric.variables[0].assign(variables[0])
    assert (metric.total, metric.count) == (3 * 2**31 + 9, 2**33 + 9)


def test_what_keras_gets_wrong():
    assert float(tk.SparseTopKCategoricalAccuracy(k=2)([0, 1, 2, 3], np.ones((4, 4)))) == 0.5
    assert float(tk.MeanSquaredError()([0, 0, 0], [1, 2, 9], [1, 3, 0])) == 3.25
    metric = tk.MeanSquaredError()
    metric.update_state([0, 0, 0], [1, 1, 1])
    metric.update_state([], [])
    assert float(metric([0], [5])) == 7
    padded = np.array([1, -100]), np.eye(2)[[1, 1]]
    assert float(tk.SparseCategoricalAccuracy(ignore_index=-100)(*padded)) == 1
    with pytest.raises(tm.InputError, match="ignore_index="):
        tk.SparseCategoricalAccuracy()(*padded)
    with pytest.raises(tm.InputError, match="threshold="):
        tk.Accuracy()([1, 0, 1], [0.9, 0.2, 0.7])
    with pytest.raises(tm.InputError, match=r"[Nn]aN"):
        tk.SparseCategoricalAccuracy()([0, 0], np.full((2, 2), np.nan))


def test_bad_input_is_an_error_by_the_end_of_evaluate():
    model = passing_through((2,), [tk.SparseCategoricalAccuracy()])
    with pytest.raises(Exception, match="A label must be a whole number"):
        evaluate(model, np.array([1, -100]), np.eye(2))


def test_large_labels_are_not_narrowed():
    assert float(tk.Accuracy()([2**32 + 1, 5], [1, 5])) == 0.5


def test_mixed_bfloat16_does_not_round_the_labels():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        model = passing_through(
            (1000,),
            [
                tk.SparseCategoricalAccuracy("acc"),
                tk.KerasMetric(tm.RecallScore(average="macro", name="recall")),
            ],
        )
        truth = np.arange(1000)
        for picked, expected in ((truth ^ 1, 0), (truth, 1)):
            logs = evaluate(model, truth, np.eye(1000, dtype="float32")[picked], batch_size=500)
            assert logs["acc"] == logs["recall"] == expected
    finally:
        keras.mixed_precision.set_global_policy("float32")


def test_masked_steps_do_not_count_and_tokens_weigh_alike():
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.Masking(0.0)])
    model.compile(
        loss="mse", weighted_metrics=[tk.MeanSquaredError("mse"), tk.CategoricalAccuracy("acc")]
    )
    pred = np.array([[[1, 3], [0, 0], [0, 0]], [[1, 0], [1, 0], [0, 1]]], "float32")
    truth = np.tile(np.float32([1, 0]), (2, 3, 1))
    logs = evaluate(model, truth, pred)
    assert (logs["mse"], logs["acc"]) == (11 / 8, 0.5)
    logs = evaluate(model, truth, pred, sample_weight=np.array([[5.0] * 3, [1.0] * 3]))
    assert (logs["mse"], logs["acc"]) == (47 / 16, 0.25)


@keras.saving.register_keras_serializable(package="tests")
def signed_error(truth, prediction):
    return prediction - truth


def test_fit_stop_early_save_and_reload(tmp_path, rng):
    keras.utils.set_random_seed(0)
    truth, features = probability_rows(rng, 300)
    f1 = tm.F1Score(average="macro", labels=range(4), zero_division=0, name="f1")
    suite = tm.Suite([tm.MatthewsCorrcoef(), tm.LogLoss(), tm.Accuracy(top_k=2)])
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, "softmax")])
    metrics = [tk.SparseCategoricalAccuracy(), tk.KerasMetric(f1), tk.KerasMetric(suite)]
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=metrics)
    stopper = keras.callbacks.EarlyStopping("val_f1", patience=3, min_delta=0.05)
    history = model.fit(
        features, truth, epochs=30, verbose=0, validation_split=0.3, callbacks=[stopper]
    ).history
    assert len(history["f1"]) < 30
    assert stopper.best > history["val_f1"][0]

    model.save(tmp_path / "model.keras")
    logs = evaluate(keras.saving.load_model(tmp_path / "model.keras"), truth, features)
    scores = model.predict(features, verbose=0)
    assert logs["f1"] == pytest.approx(f1.score(truth, scores), rel=1e-6)
    for name, expected in zip(
        ("matthews_corrcoef", "log_loss", "accuracy_top_k_2"),
        suite.score(truth, scores).values(),
        strict=True,
    ):
        assert logs[name] == pytest.approx(expected, rel=1e-5)


def test_moments_binary_scores_and_a_users_function_survive_saving(tmp_path, rng):
    truth, pred = (column[:, None].astype("float32") for column in binary_scores(rng, 200))
    suite = tm.Suite(
        [
            tm.R2Score(),
            tm.BinnedRocAuc(),
            tm.MaxError(),
            tm.MeanOf(signed_error),
            tm.F1Score(threshold=0.5, name="f1"),
        ]
    )
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    model.compile(loss="mse", metrics=[tk.KerasMetric(suite)])
    model.save(tmp_path / "model.keras")
    logs = evaluate(keras.saving.load_model(tmp_path / "model.keras"), truth, pred)
    for name, expected in suite.score(truth, pred).items():
        assert logs[name] == pytest.approx(expected, rel=1e-5)


def test_what_keras_cannot_hold_is_refused():
    for metric, message in (
        (tm.RocAucScore(), "BinnedRocAuc"),
        (tm.ConfusionMatrix(), "one number"),
    ):
        with pytest.raises(tm.InputError, match=message):
            tk.KerasMetric(metric)


def test_a_masked_array_does_not_lose_its_mask():
    metric = tk.Accuracy()
    with pytest.raises(tm.InputError, match="masked"):
        metric.update_state(np.ma.array([1, 2, 3], mask=[0, 1, 0]), [1, 0, 3])
    metric.update_state(np.ma.array([1, 2, 3]), [1, 0, 3])
    assert (metric.total, metric.count) == (2, 3)


ONE_OF_EACH = {
    type(case.metric().statistics[0]): case
    for case in CASES
    if case.metric().is_scalar and case.metric().statistics[0].has_fixed_size
}.values()


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=str)
def test_each_statistic_goes_on_past_float32_eagerly_and_in_a_scope(case, rng):
    first, later = ([array.astype("float32") for array in case.data(rng, 64)] for _ in range(2))
    plain = case.metric(**case.device_options())
    eager, scoped = tk.KerasMetric(plain), tk.KerasMetric(plain)
    for metric in plain, eager, scoped:
        metric.update_state(*first, np.full(64, 2.0**18, "float32"))
    for row in range(5):
        batch = [array[row : row + 1] for array in later]
        plain.update_state(*batch)
        eager.update_state(*batch)
        if BACKEND != "tensorflow":
            scoped.state.assign(*scoped.stateless_update_state([scoped.state.value], *batch))
    for metric in (eager, scoped)[: 1 + (BACKEND != "tensorflow")]:
        metric._packing._latest = b"", None  # Only what the variable holds may count.
        assert metric.count == plain.count > 2**24
        assert float(metric.result()) == pytest.approx(plain.result(), rel=1e-5)


def test_moments_far_from_zero_survive_a_float32_variable(rng):
    truth = 1e6 + rng.random(50)
    metric, pred = tk.R2Score(), truth + rng.random(50) / 9
    metric.update_state(truth, pred)
    metric._packing._latest = b"", None
    assert float(metric.result()) == pytest.approx(tm.r2_score(truth, pred), rel=1e-6)


@pytest.mark.skipif(BACKEND != "torch", reason="JAX compiles every test")
@pytest.mark.filterwarnings("ignore")
def test_fit_under_torch_compile(rng):
    truth, pred = (array[:, None].astype("float32") for array in binary_scores(rng, 128))
    suite = tm.Suite([tm.Accuracy(threshold=0.5, name="acc"), tm.R2Score(), tm.MaxError()])
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    metrics = [tk.KerasMetric(suite), tk.AUC(name="ours"), keras.metrics.AUC(name="theirs")]
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=metrics, jit_compile=True)
    logs = model.fit(pred, truth, epochs=2, verbose=0).history
    for name, expected in (suite.score(truth, pred) | {"ours": logs["theirs"][0]}).items():
        assert logs[name] == pytest.approx([expected] * 2, rel=1e-5)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow calls back to NumPy")
def test_xla_on_tensorflow_gets_our_message():
    with pytest.raises(Exception, match="pass jit_compile=False"):
        evaluate(passing_through((1,), [tk.Accuracy()], jit_compile=True), *np.ones((2, 4, 1)))


@pytest.mark.parametrize("plain", [tm.Accuracy(), tm.accuracy])
def test_a_plain_metric_in_compile_is_told_of_the_wrapper(plain):
    with pytest.raises(Exception, match=r"tallymark\.keras\.KerasMetric"):
        evaluate(passing_through((1,), [plain]), *np.ones((2, 4, 1)))


def test_keys_by_class_are_short_and_survive_saving(tmp_path, rng):
    truth, scores = probability_rows(rng, 100)
    truth[truth == 2], scores[:, 2] = 0, 0  # A class that never occurs keeps its key.
    model = keras.Sequential([keras.Input((4,)), keras.layers.Identity()])
    recall = tm.RecallScore(average=None, zero_division=0, exclude=0)
    metrics = [
        tk.KerasMetric(recall, class_names={1: "cat", 2: "dog", 3: "owl"}),
        tk.KerasMetric("jaccard_score:average=None", "iou", class_names=list("wxyz")),
        tk.KerasMetric(tm.F1Score(average="macro", labels=range(4), zero_division=0)),
    ]
    model.compile(loss="sparse_categorical_crossentropy", metrics=metrics)
    model.save(tmp_path / "model.keras")
    logs = evaluate(keras.saving.load_model(tmp_path / "model.keras"), truth, scores)
    every = {"labels": range(4), "zero_division": 0}
    recalls, ious = (
        f(truth, scores, average=None, **every) for f in (tm.recall_score, tm.jaccard_score)
    )
    expected = {
        f"recall_score/{name}": recalls[k] for k, name in enumerate(["cat", "dog", "owl"], 1)
    }
    expected |= {f"iou/{name}": iou for name, iou in zip("wxyz", ious, strict=True)}
    expected["f1_score_macro"] = tm.f1_score(truth, scores, average="macro", **every)
    assert logs == pytest.approx(expected | {"loss": logs["loss"]})


class ByRegion(keras.Model):
    def __init__(self):
        super().__init__()
        self.errors = tk.KerasMetric(
            tm.Grouped(tm.MaxError(), n_groups=3), group_names=["n", "s", "e"]
        )

    def call(self, x):
        return x[:, :1]

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        self.errors.update_state(y, y_pred, groups=keras.ops.cast(x[:, 1], "int32"))
        return super().compute_metrics(x, y, y_pred, sample_weight)


def test_keys_by_group():
    model = ByRegion()
    model.compile(loss="mse")
    logs = evaluate(
        model, np.zeros((4, 1)), np.array([[1.0, 0], [2, 1], [5, 0], [3, 1]]), batch_size=2
    )
    assert [logs[f"max_error/{name}"] for name in "nse"] == pytest.approx(
        [5, 3, np.nan], nan_ok=True
    )


def test_keras_private_wrapper_module():
    assert keras.metrics.MeanMetricWrapper.__module__ in keras_internals.WRAPPER_MODULES


def test_keras_private_get_keras_mask():
    output = keras.layers.Masking(0.0)(np.float32([[[1], [0]]]))
    mask = keras_internals.import_backend_helpers().get_keras_mask(output)
    assert keras.ops.convert_to_numpy(mask).tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("name", "scope_class"),
    [("in_stateless_scope", keras.StatelessScope), ("in_symbolic_scope", keras.SymbolicScope)],
)
def test_keras_private_scope_predicate(name, scope_class):
    is_in_scope = getattr(keras_internals.import_backend_helpers(), name)
    assert not is_in_scope()
    with scope_class():
        assert is_in_scope()


def test_keras_private_tracker_untrack():
    metric = keras.metrics.Sum()
    keras_internals.untrack_variable(metric, metric.total)
    assert metric.variables == []


@pytest.mark.parametrize("higher_is_better", [False, True])
def test_keras_private_direction(higher_is_better):
    metric = keras.metrics.MeanMetricWrapper(lambda _, y_pred: y_pred, name="value")
    keras_internals.set_direction(metric, higher_is_better)
    model, stopper = passing_through((1,), [metric]), keras.callbacks.EarlyStopping("value")
    evaluate(model, *np.ones((2, 2, 1)))
    stopper.set_model(model)
    stopper.on_epoch_end(0, {"value": 1.0})
    assert bool(stopper.monitor_op(2.0, 1.0)) == higher_is_better


class UnregisteredError(tm.MeanAbsoluteError):
    pass


@keras.saving.register_keras_serializable(package="tests")
class UnregisteredErrorMetric(tk.KerasMetric):
    def __init__(self, name="error"):
        super().__init__(UnregisteredError(), name)

    def get_config(self):
        return {"name": self.name}


def test_the_advice_for_saving_a_users_metric_class():
    with pytest.raises(tm.InputError, match=r"Register a subclass.*override get_config"):
        tk.KerasMetric(UnregisteredError()).get_config()
    config = keras.saving.serialize_keras_object(UnregisteredErrorMetric())
    assert float(keras.saving.deserialize_keras_object(config)([0, 0], [1, 3])) == 2
