"""Run by test_lightning.py with a number of processes: checks what Lightning logs."""

import os
import sys

import lightning
import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset

import tallymark as tm
from tallymark.lightning import as_lightning
from tallymark.torch import EvaluationSampler

TRUTH, PRED = torch.tensor([0, 1, 1, 0, 1]), torch.tensor([1, 1, 1, 0, 1])
DATA = TensorDataset(TRUTH, PRED)
BUILT_EARLY = DataLoader(DATA, 2, sampler=EvaluationSampler(DATA))


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.accuracy = as_lightning(tm.Accuracy())
        self.suite = as_lightning(
            tm.Suite({"val": tm.Accuracy(), "recall": tm.RecallScore(average="macro")})
        )
        recalls = tm.Grouped(tm.RecallScore(average=None, zero_division=0))
        self.by_class = as_lightning(recalls, class_names=["no", "yes"], group_names=["all"])
        self.updated, self.called = as_lightning(tm.Accuracy()), as_lightning(tm.Accuracy())
        self.steps, self.epochs = [], []

    def training_step(self, batch):
        self.accuracy(y_true=batch[0], y_pred=batch[1])
        self.log("train", self.accuracy, on_step=True, on_epoch=True)
        return self.weight * 0

    def on_train_batch_end(self, *_):
        self.steps.append(self.trainer.callback_metrics["train_step"].item())

    def validation_step(self, batch, batch_idx, dataloader_idx):
        if dataloader_idx:  # Lightning pads this loader with a repeat of the wrong first row.
            self.updated.update(target=batch[0], preds=batch[1])
            assert not self.called(target=batch[0], preds=batch[1]).isnan()
            self.log_dict({"updated": self.updated, "called": self.called})
            return
        self.suite.update(target=batch[0], preds=batch[1])
        self.by_class.update(target=batch[0], preds=batch[1], groups=batch[0] * 0)
        self.log_dict(self.by_class, add_dataloader_idx=False)
        self.log_dict(self.suite, add_dataloader_idx=False)

    def on_train_epoch_end(self):
        self.epochs.append(
            {name: value.item() for name, value in self.trainer.callback_metrics.items()}
        )

    def on_fit_end(self):
        assert self.suite["val"].metric.count == 0
        assert len(self.epochs) == 2
        for logged in self.epochs:
            assert (logged["train_epoch"], logged["val"], logged["recall"]) == pytest.approx(
                (0.75, 0.8, 0.75)
            )
            assert (logged["recall_score/all/no"], logged["recall_score/all/yes"]) == (0.5, 1)
            for name in "updated", "called":
                assert logged[f"{name}/dataloader_idx_1"] == pytest.approx(0.8)
        one_epoch = [0.5, 1] if self.trainer.world_size == 1 else [[0.5], [1]][self.global_rank]
        assert self.steps == one_epoch * 2
        os.write(1, b"ok\n")

    def train_dataloader(self):
        data = TensorDataset(*DATA[:4])
        return DataLoader(data, 2, sampler=EvaluationSampler(data))

    def val_dataloader(self):
        return [BUILT_EARLY, DataLoader(DATA, 2)]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    devices = int(sys.argv[1])
    lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy=DDPStrategy(start_method="fork") if devices > 1 else "auto",
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Module())
