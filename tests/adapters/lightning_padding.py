"""Run by test_lightning.py: validates on two processes with a sampler that repeats a row."""

import os
import warnings

import lightning
import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset

import tallymark as tm
from tallymark.lightning import as_lightning

NAMES = "rows", "masked", "batch_mean", "outputs", "concatenated", "replayed"


class Means(lightning.LightningModule):
    def __init__(self, expected):
        super().__init__()
        self.means = torch.nn.ModuleDict({name: as_lightning(tm.Mean()) for name in NAMES})
        self.expected, self.batches = expected, []

    def validation_step(self, batch):
        self.batches.append(values := batch[0])
        self.means["rows"].update(values)
        self.means["masked"].update(values[values != 49])
        self.means["batch_mean"].update(values.mean().reshape(1), sample_weight=len(values))
        self.means["outputs"].update(torch.tensor([0.0, 2.0]))  # Not one for each row.

    def on_validation_epoch_end(self):
        self.means["concatenated"].update(torch.cat(self.batches))
        for values in self.batches:
            self.means["replayed"].update(values)
        for name, (expected_value, expects_warning) in self.expected.items():
            with warnings.catch_warnings(record=True, action="always") as records:
                assert self.means[name].compute().item() == pytest.approx(expected_value), name
            has_warning = any("EvaluationSampler" in str(record.message) for record in records)
            assert has_warning == expects_warning, name
        os.write(1, b"ok\n")


def validate(row_count, batch_size, **expected):
    """`expected` has the value of a metric, and whether both ranks warn."""
    loader = DataLoader(TensorDataset(torch.arange(float(row_count)) ** 2), batch_size)
    lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=DDPStrategy(start_method="fork"),
        logger=False,
        enable_progress_bar=False,
    ).validate(Means(expected), loader, verbose=False)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    validate(
        11, 4, rows=(35, False), masked=(33.6, False), concatenated=(35, False),
        outputs=(1, True), batch_mean=(385 / 12, True),
    )  # fmt: skip
    validate(11, 3, replayed=(385 / 12, True))  # Each batch has the padded batch's length.
    validate(9, 4, batch_mean=(204 / 9, False))  # The repeated row is alone in its batch.
    validate(12, 4, outputs=(1, False), replayed=(506 / 12, False))
