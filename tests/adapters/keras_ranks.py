"""Run by test_keras.py: Keras on PyTorch in two processes, which adds its variables over them."""

import os
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import torch.distributed as dist
import torch.multiprocessing

import tallymark as tm
import tallymark.keras as tk

MEMBERS = [
    tm.R2Score(),
    tm.PearsonCorrelation(),
    tm.MaxError(),
    tm.MeanSquaredError(),
    tm.BinnedRocAuc(),
    tm.F1Score(threshold=0.5),
    tm.CohenKappaScore(threshold=0.5, weights="linear"),
    tm.CalibrationError(),
]


def run(rank, folder):
    early = tk.BinaryAccuracy("early")
    dist.init_process_group("gloo", Path(folder, "store").as_uri(), rank=rank, world_size=2)
    rng = np.random.default_rng(0)
    truth = rng.choice([-1.0, 1.0], (128, 1)).astype("float32")
    pred = np.sort(rng.random((128, 1), np.float32), axis=0) * (truth + 3) / 4
    for jit_compile in False, True:
        model = keras.Sequential(
            [keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")]
        )
        metrics = [tk.KerasMetric(member, f"m{k}") for k, member in enumerate(MEMBERS)]
        model.compile(loss="mse", metrics=[*metrics, early], jit_compile=jit_compile)
        own = slice(64 * rank, 64 * rank + 64)
        logs = model.evaluate(pred[own], truth[own], verbose=0, return_dict=True)
        for k, member in enumerate(MEMBERS):
            assert logs[f"m{k}"] == pytest.approx(member.score(truth, pred), rel=1e-5), member
        assert logs["early"] == tm.accuracy(truth, pred, threshold=0.5)
    dist.barrier()
    os.write(1, b"ok\n")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(run, (sys.argv[1],), 2, start_method="fork")
