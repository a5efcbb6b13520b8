import copy
import itertools
import pickle

import lightning
import pytest
import pytorch_lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import Checkpoint, LambdaCallback, ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import wrappers

import tallymark as tm
from tallymark.lightning import as_lightning
from tests.cases import CASES, probability_rows, values
from tests.support import ROOT, off_host, run_python

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


@pytest.mark.parametrize("processes", [1, 2])
def test_steps_and_epochs_are_logged_rightly(processes):
    assert (
        run_python(ROOT / "tests/adapters/lightning_run.py", processes).split()
        == ["ok"] * processes
    )


@pytest.mark.parametrize("on", [torch.tensor, off_host])
def test_a_call_gives_the_batch_and_keeps_the_rest(on):
    metric = as_lightning(tm.Accuracy())
    assert [metric(y_true=on([1, 1]), y_pred=on(pred)).item() for pred in ([1, 0], [1, 1])] == [
        0.5,
        1,
    ]
    twin = copy.deepcopy(metric)
    metric.reset()
    assert twin.compute().item() == 0.75
    with pytest.raises(tm.InputError, match="one number"):
        as_lightning(tm.ConfusionMatrix())


def test_a_call_reads_an_iterator_once():
    assert (
        as_lightning(tm.Accuracy())(y_true=iter([1, 0]), y_pred=torch.tensor([1, 1])).item() == 0.5
    )


@pytest.mark.parametrize("on", [torch.tensor, off_host])
@pytest.mark.parametrize("case", [c for c in CASES if c.metric().is_scalar], ids=str)
def test_every_metric_gives_its_steps_and_its_epoch(case, on, rng):
    metric, (truth, pred) = as_lightning(case.metric(**case.device_options())), case.data(rng, 120)
    for rows in slice(60), slice(60, None):
        step = metric(target=on(truth[rows]), preds=on(pred[rows]))
        assert step.item() == pytest.approx(case.oracle(truth[rows], pred[rows]), rel=1e-6)
    assert metric.compute().item() == pytest.approx(case.oracle(truth, pred), rel=1e-6)


def test_beside_torchmetrics_own_nothing_is_swapped(rng):
    truth, pred = map(torch.tensor, values(rng, 100))
    members = {
        "theirs": torchmetrics.R2Score(),
        "ours": as_lightning("r2"),
        "more": as_lightning(["mape", "r2"]),
    }
    mixed = torchmetrics.MetricCollection(members, prefix="val_")
    with pytest.raises(TypeError, match="target= and preds="):
        mixed.clone().update(pred, truth)
    mixed(preds=pred[:50], target=truth[:50])
    for rows in slice(50, 70), slice(70, None):
        mixed.update(preds=pred[rows], target=truth[rows])
    r2, mape = tm.r2_score(truth, pred), tm.mean_absolute_percentage_error(truth, pred)
    expected = {"val_theirs": r2, "val_ours": r2, "val_more_r2": r2, "val_more_mape": mape}
    assert {key: value.item() for key, value in mixed.compute().items()} == pytest.approx(
        expected, rel=1e-5
    )


def test_torchmetrics_wrappers_are_right_or_refuse(rng):
    truth, pred = torch.tensor(rng.random((2, 400, 2)))
    batch, errors = {"preds": pred, "target": truth}, (truth - pred).abs()
    tracker = wrappers.MetricTracker(as_lightning("mae"))
    tracker.increment()
    for wrapper, read, expected in (
        (wrappers.MinMaxMetric(as_lightning("mae")), lambda found: found["raw"], errors.mean()),
        (wrappers.MultioutputWrapper(as_lightning("mae"), 2), lambda found: found, errors.mean(0)),
        (2 * as_lightning("mae") + 1, lambda found: found, 2 * errors.mean() + 1),
        (tracker, lambda found: found, errors.mean()),
    ):
        wrapper.update(**batch)
        torch.testing.assert_close(read(wrapper.compute()), expected.float())
    resampled = wrappers.BootStrapper(as_lightning("mae"), 20)
    resampled.update(**batch)
    assert resampled.compute()["mean"].item() == pytest.approx(errors.mean().item(), abs=0.02)
    with pytest.raises(ValueError, match="full_state_update"):
        wrappers.Running(as_lightning("mae"))
    with pytest.raises(TypeError, match="by keyword"):
        wrappers.MultitaskWrapper({"a": as_lightning("mae")}).update({"a": pred}, {"a": truth})


def test_merging_a_running_loss_and_half_precision():
    first, second = as_lightning(tm.Mean()), as_lightning(tm.mean)
    first.update(torch.tensor(1.0), sample_weight=2)
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert second(value=torch.tensor([0.123456], dtype=torch.float64)).item() == pytest.approx(
            0.123456
        )
    finally:
        torch.set_default_dtype(torch.float32)
    first.merge_state(second)
    assert first.compute().item() == pytest.approx(2.123456 / 3)
    assert not first.state_dict()


def test_classes_that_are_not_known_beforehand():
    metric = as_lightning(tm.RecallScore(average=None))
    assert (
        metric(y_true=["a", "b"], y_pred=["a", "a"])
        == metric.compute()
        == {"recall_score/a": 1, "recall_score/b": 0}
    )
    with pytest.raises(tm.InputError, match="class_names="):
        metric.items()
    named = as_lightning(tm.RecallScore(average=None), class_names=["only"])
    assert [
        key for key, _ in as_lightning(named.metric, class_names="ab", prefix="val_").items()
    ] == ["val_recall_score/a", "val_recall_score/b"]
    named.update(y_true=[0, 1], y_pred=[0, 1])
    with pytest.raises(tm.InputError, match="'recall_score/1' occurs"):
        named.compute()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        members = [tm.Accuracy(), tm.F1Score(average=None, exclude=0), tm.RocAucScore(name="auc")]
        self.suite = as_lightning(members, class_names="wxyz", prefix="val_").clone(prefix="train_")
        self.suite.persistent(True)

    def training_step(self, batch, index):
        self.suite(target=batch[0], preds=batch[1] * self.scale)
        return self.scale * 0

    def on_train_batch_end(self, *_):
        self.log_dict(self.suite, on_step=True, on_epoch=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("saved_at", [2, 4, None], ids=["mid-epoch", "epoch's end", "compiled"])
def test_an_epoch_is_whole_after_resuming_or_compiling(saved_at, tmp_path, rng):
    truth, scores = map(torch.tensor, probability_rows(rng, 200))
    loader, path = Resumable(TensorDataset(truth, scores), 50), None
    if saved_at:
        every = {"every_n_train_steps": 2} if saved_at == 2 else {"every_n_epochs": 1}
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, **every)
        lightning.Trainer(max_steps=saved_at, callbacks=[saver], **QUIET).fit(Classifier(), loader)
        path = saver.best_model_path
    model = Classifier() if saved_at else torch.compile(Classifier(), backend="aot_eager")
    trainer = lightning.Trainer(max_epochs=1 + (saved_at == 4), enable_checkpointing=False, **QUIET)
    loader = Resumable(TensorDataset(truth, scores.flip(1) if saved_at == 4 else scores), 50)
    trainer.fit(model, loader, ckpt_path=path)
    scores = scores.flip(1) if saved_at == 4 else scores
    f1 = tm.f1_score(truth, scores, average=None)
    expected = {f"f1_score/{name}": f1[k] for k, name in enumerate("wxyz") if k}
    expected |= {"accuracy": tm.accuracy(truth, scores), "auc": tm.roc_auc_score(truth, scores)}
    logged = {key: trainer.callback_metrics[f"train_{key}_epoch"].item() for key in expected}
    assert logged == pytest.approx(expected)
    assert "train_f1_score/w_epoch" not in trainer.callback_metrics


class Resumable(DataLoader):
    """Lightning goes on from the saved batch only with a loader that can."""

    given = 0

    def __iter__(self):
        for batch in list(super().__iter__())[self.given % len(self) :]:
            self.given += 1
            yield batch

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]


LABELS = TensorDataset(torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 1, 1]))


class Accuracies(lightning.LightningModule):
    """Logs three metrics as objects, and computes a cumulative one itself."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        names = "stepwise", "epochwise", "cumulative", "validation"
        self.metrics = torch.nn.ModuleDict({name: as_lightning("accuracy") for name in names})
        for metric in self.metrics.values():
            metric.persistent(True)

    def training_step(self, batch):
        for name in "stepwise", "epochwise", "cumulative":
            self.metrics[name].update(target=batch[0], preds=batch[1])
        self.log("stepwise", self.metrics["stepwise"], on_step=False, on_epoch=True)
        self.log("running", self.metrics["stepwise"].compute())
        return self.scale * 0

    def on_train_epoch_end(self):
        self.log("epochwise", self.metrics["epochwise"])
        self.log("cumulative", self.metrics["cumulative"].compute())

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.metrics["validation"].update(target=batch[0], preds=batch[1])
        self.log("validation", self.metrics["validation"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "expected_counts"),
    [
        ({"every_n_train_steps": 1}, [[2, 2, 2, 0], [0, 4, 4, 0]]),
        ({"save_on_train_epoch_end": False}, [[0, 4, 4, 0]]),
        ({"save_weights_only": True}, [[0, 0, 4, 0]]),
    ],
    ids=["each step", "validation end", "epoch end"],
)
def test_a_checkpoint_omits_the_rows_that_lightning_will_reset(options, expected_counts, tmp_path):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, save_top_k=-1, **options)
    loader = DataLoader(LABELS, 2)
    lightning.Trainer(max_epochs=1, callbacks=[saver], **QUIET).fit(Accuracies(), loader, loader)
    models = map(Accuracies.load_from_checkpoint, sorted(tmp_path.iterdir()))
    assert [[m.metric.count for m in model.metrics.values()] for model in models] == expected_counts


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_module_validates_in_inference_mode():
    model = torch.compile(Accuracies(), backend="aot_eager")
    logs = lightning.Trainer(**QUIET).validate(model, DataLoader(LABELS, 2), verbose=False)
    assert logs == [{"validation": 0.75}]


@pytest.mark.filterwarnings("ignore")
def test_one_object_for_several_dataloaders_is_refused():
    model, loader = Accuracies(), DataLoader(LABELS, 2)
    with pytest.raises(tm.InputError, match="once for each dataloader"):
        lightning.Trainer(**QUIET).validate(model, [loader, loader], verbose=False)
    model = Accuracies()
    model.metrics["validation"] = model.metrics["stepwise"]
    with pytest.raises(tm.InputError, match="'stepwise' in training_step"):
        lightning.Trainer(max_epochs=1, enable_checkpointing=False, **QUIET).fit(
            model, loader, loader
        )


SQUARES = TensorDataset(torch.arange(11.0) ** 2)  # Their mean is 35.
STYLES = "object", "object at epoch end", "reset at epoch end", "reset at epoch start"


class EpochMeans(lightning.LightningModule):
    """The training values of epoch `k` have the mean 35 + 100 `k`."""

    def __init__(self, style):
        super().__init__()
        self.scale, self.style = torch.nn.Parameter(torch.ones(())), style
        self.training_mean, self.evaluation_mean = as_lightning(tm.Mean()), as_lightning(tm.Mean())
        self.training_mean.persistent(True)

    def start_epoch(self, metric):
        if self.style == "reset at epoch start":
            metric.reset()

    def add_values(self, metric, values):
        metric.update(values)
        if self.style == "object":
            self.log("mean", metric, on_step=False, on_epoch=True)

    def end_epoch(self, metric):
        if self.style == "object at epoch end":
            self.log("mean", metric)
        elif self.style != "object" and metric.update_count:
            self.log("mean", metric.compute(), batch_size=1)
        if self.style == "reset at epoch end":
            metric.reset()

    def on_train_epoch_start(self):
        self.start_epoch(self.training_mean)

    def training_step(self, batch):
        self.add_values(self.training_mean, batch[0] + 100 * self.current_epoch)
        return self.scale * 0

    def on_train_epoch_end(self):
        self.end_epoch(self.training_mean)

    def on_validation_epoch_start(self):
        self.start_epoch(self.evaluation_mean)

    def validation_step(self, batch):
        self.add_values(self.evaluation_mean, batch[0])

    def on_validation_epoch_end(self):
        self.end_epoch(self.evaluation_mean)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step
    on_test_epoch_end = on_validation_epoch_end

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def create_trainer(*callbacks, **options):
    has_checkpoint = any(isinstance(callback, Checkpoint) for callback in callbacks)
    return lightning.Trainer(
        callbacks=list(callbacks), enable_checkpointing=has_checkpoint, **QUIET, **options
    )


def create_interrupter(hook, call_index=0):
    """A callback that raises in one call of `hook`."""
    calls = itertools.count()

    def raise_once(*_):
        if next(calls) == call_index:
            raise MemoryError

    return LambdaCallback(**{hook: raise_once})


def fit_mean(trainer, model, *validation_loaders, **options):
    trainer.fit(model, Resumable(SQUARES, 4), *validation_loaders, **options)
    return trainer.callback_metrics["mean"].item()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reuses_trainer", [False, True])
@pytest.mark.parametrize("style", STYLES)
def test_an_interrupted_run_adds_no_rows_to_the_next(style, reuses_trainer):
    model, loader = EpochMeans(style), DataLoader(SQUARES, 4)
    trainer = create_trainer(create_interrupter("on_validation_batch_end"), max_epochs=1)
    with pytest.raises(MemoryError):
        trainer.validate(model, loader, verbose=False)
    trainer = trainer if reuses_trainer else create_trainer()
    assert trainer.test(model, loader, verbose=False) == [{"mean": 35}]
    for hook in "on_train_batch_end", "on_validation_batch_end":
        trainer = create_trainer(create_interrupter(hook), max_epochs=1, num_sanity_val_steps=0)
        with pytest.raises(MemoryError):
            fit_mean(trainer, model, loader)
        trainer = trainer if reuses_trainer else create_trainer(max_epochs=1)
        assert trainer.validate(model, loader, verbose=False) == [{"mean": 35}]
        assert model.training_mean.metric.count == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reuses_trainer", [False, True])
@pytest.mark.parametrize("style", STYLES)
def test_a_checkpoint_after_an_exception_holds_the_rows(style, reuses_trainer, tmp_path):
    model, path = EpochMeans(style), tmp_path / "interrupted.ckpt"
    trainer = create_trainer(create_interrupter("on_train_batch_end", 1), max_epochs=1)
    with pytest.raises(MemoryError):
        fit_mean(trainer, model)
    trainer.save_checkpoint(path)
    trainer = trainer if reuses_trainer else create_trainer(max_epochs=1)
    assert fit_mean(trainer, model, ckpt_path=path) == 35


@pytest.mark.filterwarnings("ignore")
def test_an_exception_in_the_epoch_end_hook_leaves_no_rows(monkeypatch, tmp_path):
    model, trainer = EpochMeans("reset at epoch end"), create_trainer(max_epochs=1)
    with monkeypatch.context() as patch:
        patch.setattr(model, "end_epoch", create_interrupter("setup").setup)
        with pytest.raises(MemoryError):
            fit_mean(trainer, model)
    trainer.save_checkpoint(path := tmp_path / "interrupted.ckpt")
    create_trainer().validate(model, DataLoader(SQUARES, 4), verbose=False)
    assert model.training_mean.metric.count == 0
    assert fit_mean(create_trainer(max_epochs=2), model, ckpt_path=path) == 135


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    "options",
    [{"every_n_train_steps": 3}, {"save_on_train_epoch_end": False}, {}],
    ids=["last batch", "validation end", "epoch end"],
)
def test_resuming_at_the_end_of_an_epoch_does_not_pool_epochs(options, style, tmp_path):
    checkpoint, loader = ModelCheckpoint(tmp_path, **options), DataLoader(SQUARES, 4)
    fit_mean(create_trainer(checkpoint, max_epochs=1), EpochMeans(style), loader)
    trainer, path = create_trainer(max_epochs=2), checkpoint.best_model_path
    assert fit_mean(trainer, EpochMeans(style), loader, ckpt_path=path) == 135


@pytest.mark.filterwarnings("ignore")
@pytest.mark.filterwarnings("error:.*reset on resuming")
def test_a_cumulative_metric_keeps_its_rows_or_warns(tmp_path):
    def resume(name):
        trainer = create_trainer(max_epochs=3)
        return fit_mean(trainer, EpochMeans("cumulative"), ckpt_path=tmp_path / f"{name}.ckpt")

    by_step = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)
    by_epoch = ModelCheckpoint(tmp_path, "{epoch}", every_n_epochs=1, save_top_k=-1)
    model = EpochMeans("cumulative")
    trainer = create_trainer(
        by_step, by_epoch, create_interrupter("on_train_batch_end", 6), max_epochs=3
    )
    with pytest.raises(MemoryError):
        fit_mean(trainer, model)
    create_trainer().validate(model, DataLoader(SQUARES, 4), verbose=False)
    assert model.training_mean.metric.count == 11 + 11 + 4
    assert resume("step=6") == resume("epoch=0") == 135
    with pytest.warns(UserWarning, match="'training_mean' was reset on resuming"):
        resume("step=3")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("style", STYLES[:2])
@pytest.mark.parametrize(
    ("step_hook", "end_hook"),
    [("training_step", "on_train_epoch_end"), ("validation_step", "on_validation_epoch_end")],
)
def test_an_object_that_another_stage_updates_is_refused(step_hook, end_hook, style):
    class SharedMean(EpochMeans):
        def log_value(self, batch):
            self.log("value", self.training_mean(batch[0]))
            return self.scale * 0

    setattr(SharedMean, step_hook, SharedMean.log_value)
    setattr(SharedMean, end_hook, lambda _: None)
    model = SharedMean(style)
    model.evaluation_mean = model.training_mean
    with pytest.raises(tm.InputError, match=r"\(training, validation\).*once for each dataloader"):
        fit_mean(create_trainer(max_epochs=1), model, DataLoader(SQUARES, 4))


@pytest.mark.filterwarnings("ignore")
def test_a_step_that_takes_the_dataloader_iterator_keeps_its_epoch():
    class IteratorMeans(EpochMeans):
        def training_step(self, dataloader_iter):
            return super().training_step(next(dataloader_iter)[0])

    assert fit_mean(create_trainer(max_epochs=2), IteratorMeans("reset at epoch end")) == 135


def test_two_processes_drop_the_repeated_row_or_warn():
    assert run_python(ROOT / "tests/adapters/lightning_padding.py").split() == ["ok"] * 8


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
def test_the_callbacks_factory_entry_point_is_installed(package):
    callbacks = pickle.loads(pickle.dumps(package.Trainer(**QUIET).callbacks))
    assert "TallymarkCallback" in [type(callback).__name__ for callback in callbacks]


@pytest.mark.filterwarnings("ignore")
def test_lightning_has_trainer_results():
    class Inspector(lightning.Callback):
        def on_validation_epoch_end(self, trainer, module):
            (result,) = trainer._results.values()
            assert result.value is module.metrics["validation"]
            assert (result.is_tensor, result.has_reset) == (False, False)
            assert trainer._results.batch is None
            meta = result.meta
            self.meta = meta.name, meta.fx, meta.on_epoch, meta.dataloader_idx

    trainer = lightning.Trainer(callbacks=[inspector := Inspector()], **QUIET)
    trainer.validate(Accuracies(), DataLoader(LABELS, 2), verbose=False)
    assert inspector.meta == ("validation", "validation_step", True, None)


@pytest.mark.parametrize(
    "name", ["_wrap_update", "_wrap_compute", "_update_count", "_forward_cache"]
)
def test_torchmetrics_has_private_name(name):
    assert hasattr(torchmetrics.MeanMetric(), name)
