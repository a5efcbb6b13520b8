"""Inside frameworks.

The peer is the framework's own loss or metric, so a ratio under 1 is a cost over it.
"""

import os

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks import tables, updates
from benchmarks.harness import Contest
from tallymark.lightning import as_lightning
from tallymark.torch import MSELoss


def _loss(size):
    pred, target = torch.rand(size, requires_grad=True), torch.rand(size)

    def step(criterion):
        def call():
            pred.grad, value = None, criterion(pred, target)
            value.backward()
            return value.detach()

        return call

    work = f"MSELoss forward and backward, {size:,} float32"
    goal = 4 if size == 10_000_000 else 1 / 1.1
    return Contest(work, step(MSELoss()), {"PyTorch": step(torch.nn.MSELoss())}, goal)


def _keras(name, classes=10, **options):
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    import tallymark.keras as tk

    truth, features = (
        np.arange(6400) % max(classes, 2),
        np.random.default_rng(0).random((6400, 100), np.float32),
    )
    last = keras.layers.Dense(classes, "softmax" if classes > 1 else "sigmoid")
    network = keras.Sequential([keras.Input((100,)), keras.layers.Dense(128, "relu"), last])
    loss = "sparse_categorical_crossentropy" if classes > 1 else "binary_crossentropy"
    truth = truth if classes > 1 else truth[:, None].astype("float32")

    def evaluating(metric):
        model = keras.Model(network.inputs[0], network.outputs[0])
        model.compile(loss=loss, metrics=[metric])
        return lambda: model.evaluate(features, truth, verbose=0)

    return Contest(
        f"Keras `evaluate` on {keras.backend.backend()}, `{name}`, 200 batches of 32",
        evaluating(getattr(tk, name)(**options)),
        {"Keras": evaluating(getattr(keras.metrics, name)(**options))},
        1 / 1.05,
    )


class _Validated(lightning.LightningModule):
    def __init__(self, network, metric, method):
        super().__init__()
        self.network, self.metric, self.method = network, metric, method

    def validation_step(self, batch):
        getattr(self.metric, self.method)(preds=self.network(batch[0]), target=batch[1])
        self.log("value", self.metric)


def _lightning(name, metrics, method):
    network = torch.nn.Sequential(
        torch.nn.Linear(100, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    )
    batches = list(
        zip(torch.rand(200, 32, 100), (torch.arange(6400) % 10).view(200, 32), strict=True)
    )
    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, enable_checkpointing=False
    )

    def validating(metric):
        module, loader = _Validated(network, metric, method), DataLoader(batches, batch_size=None)
        return lambda: trainer.validate(module, loader, verbose=False)[0]["value"]

    return Contest(
        f"a Lightning validation epoch, {name} by `{method}`, 200 batches of 32",
        validating(as_lightning(metrics[0])),
        {"torchmetrics": validating(metrics[2])},
        1 / 1.05,
    )


def contests():
    for size in (16, 1000, 100_000, 1_000_000, 3_000_000, 5_000_000, 10_000_000):
        yield _loss(size)
    yield _keras("SparseCategoricalAccuracy")
    yield _keras("MeanIoU", num_classes=10, sparse_y_pred=False)
    for name in "AUC", "Precision", "R2Score", "BinaryCrossentropy":
        yield _keras(name, classes=1)
    for method in "update", "forward":
        yield _lightning("accuracy", updates.accuracies(10), method)
        yield _lightning("macro F1", updates.macro_f1s(10), method)


def lines(only):
    return tables.listing(contests(), only)
