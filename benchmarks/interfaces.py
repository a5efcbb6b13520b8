"""Every metric through every interface."""

import os
import re
import tempfile
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import polars as pl
import torch

import tallymark as tm
from benchmarks import tables
from benchmarks.data import SIZES, label_pair, rng, tensor
from benchmarks.peers import ENTRIES, comparable
from tallymark.jax import Pure
from tallymark.lightning import as_lightning
from tallymark.transformers import ComputeMetrics

os.environ["KERAS_BACKEND"] = "jax"

GROUPS = 4
"""So that each has every class at 256 rows, since the peers differ on absent ones."""
SMALL_BATCHES, LARGE_BATCHES = 32, 10
_NEED_NO_CLASSES = ("accuracy", "accuracy_score", "zero_one_loss", "hamming_loss")


class Job:
    """One metric on one truth and prediction. Each interface gives our call and the peers'."""

    def __init__(self, entry, truth, pred, folder):
        self.entry, self.truth, self.pred, self.folder = entry, truth, pred, folder
        self.peers = entry.peers

    def on_all_rows(self):
        return {peer.library: peer.on(self.truth, self.pred) for peer in self.peers}

    def function(self):
        ours = partial(getattr(tm, self.entry.name), self.truth, self.pred, **self.entry.options)
        return ours, self.on_all_rows()

    def suite(self):
        suite = tm.Suite({"value": self.entry.metric()})
        return lambda: suite.score(self.truth, self.pred)["value"], self.on_all_rows()

    @cached_property
    def batches(self):
        """An epoch of tensors: a small batch many times over, or a large one in parts."""
        pair = tensor(self.truth), tensor(self.pred)
        if len(self.truth) < 1000:
            return [pair] * SMALL_BATCHES
        return list(zip(*(array.chunk(LARGE_BATCHES) for array in pair), strict=True))

    def streaming(self):
        metric = self.entry.metric()
        ours = partial(_epoch, metric.reset_state, metric.update_state, metric.result, self.batches)
        return ours, self._epochs("update") or self._kept_until_the_end()

    def _epochs(self, step):
        epochs = {}
        for peer in self.entry.peers:
            if (metric := peer.streaming()) is not None and hasattr(metric, step):
                batches = [peer.arguments(*batch) for batch in self.batches]
                steps = metric.reset, getattr(metric, step), metric.compute
                epochs[peer.library] = partial(_epoch, *steps, batches)
        return epochs

    def _kept_until_the_end(self):
        def scored(peer):
            kept = [[array.clone() for array in batch] for batch in self.batches]
            return peer.on(*(torch.cat(parts).numpy() for parts in zip(*kept, strict=True)))()

        return {peer.library: partial(scored, peer) for peer in self.peers}

    def grouped(self):
        groups = rng.permutation(len(self.truth)) % GROUPS
        metric = tm.Grouped(self.entry.metric())

        def ours():
            metric.reset_state()
            return list(metric(self.truth, self.pred, groups=groups).values())

        def group_by_group(peer):
            members = [(groups == group).nonzero()[0] for group in range(GROUPS)]
            return [peer.on(self.truth[rows], self.pred[rows])() for rows in members]

        return ours, {peer.library: partial(group_by_group, peer) for peer in self.peers}

    def files(self):
        path = Path(self.folder, f"{self.truth.ctypes.data}.parquet")  # One for each array.
        if not path.exists():
            pl.DataFrame({"truth": self.truth, "pred": self.pred}).write_parquet(path)
        role = {"scores" if self.pred.ndim == 2 else "pred": "pred"}
        metric = self.entry.metric(name="value")

        def read_and_score(peer):
            if peer.library == "polarbearings":
                query = pl.scan_parquet(path).select(peer.function("truth", "pred", **peer.options))
                return query.collect().item()
            return peer.on(*(c.to_numpy(writable=True) for c in pl.read_parquet(path)))()

        return (
            lambda: tm.evaluate(path, "truth", metrics=metric, **role)["value"],
            {peer.library: partial(read_and_score, peer) for peer in self.peers},
        )

    def lightning(self):
        if not self.entry.metric().is_scalar:
            return None
        metric = as_lightning(self.entry.metric())

        def step(truth, pred):
            return metric(y_true=truth, y_pred=pred)

        ours = partial(_epoch, metric.reset, step, metric.compute, self.batches)

        def step_by_step(peer):
            for batch in self.batches:
                peer.on(*(array.numpy() for array in batch))()
            return self._kept_until_the_end()[peer.library]()

        by_function = {peer.library: partial(step_by_step, peer) for peer in self.peers}
        return ours, self._epochs("forward") or by_function

    def trainer(self):
        if not self.entry.metric().is_scalar:
            return None
        compute = ComputeMetrics(self.entry.metric(name="value"))
        prediction = SimpleNamespace(label_ids=self.truth, predictions=self.pred)
        return lambda: compute(prediction)["value"], self.on_all_rows()

    def jax(self):
        if (metric := self._traceable()) is None:
            return None
        pure, batch = Pure(metric), self._on_jax
        step = _jitted(pure.update, pure.result, pure.empty(*batch), batch)
        return step, self._in_keras()

    def keras(self):
        if (metric := self._traceable()) is None:
            return None
        from tallymark.keras import KerasMetric

        return _keras_step(KerasMetric(metric), self._on_jax), self._in_keras()

    def _traceable(self):
        needs_labels = self.entry.data is label_pair and self.entry.name not in _NEED_NO_CLASSES
        metric = self.entry.metric(**{"labels": range(10)} if needs_labels else {})
        return metric if metric.is_scalar and metric.statistics[0].has_fixed_size else None

    @cached_property
    def _on_jax(self):
        return jax.numpy.asarray(self.truth), jax.numpy.asarray(self.pred)

    def _in_keras(self):
        """Keras's own metric in the same step. Failing that, the step hands its arrays out."""
        if self.entry.in_keras is None:
            return {peer.library: partial(self._handed_out, peer) for peer in self.peers}
        import keras

        name, options = self.entry.in_keras
        batch = [array[:, None] if name == "R2Score" else array for array in self._on_jax]
        return {"Keras": _keras_step(getattr(keras.metrics, name)(**options), batch)}

    def _handed_out(self, peer):
        truth, pred = map(np.asarray, _identity(*self._on_jax))
        wide = [a if a.dtype.kind == "f" else a.astype(int) for a in (truth, pred)]
        return peer.on(*wide)()


_identity = jax.jit(lambda *arrays: arrays)


def _epoch(reset, step, result, batches):
    reset()
    for batch in batches:
        step(*batch)
    return result()


def _jitted(update, result, state, batch):
    step = jax.jit(lambda state, *batch: result(update(state, *batch)))
    return lambda: step(state, *batch).block_until_ready()


def _keras_step(metric, batch):
    metric.update_state(*(array[:256] for array in batch))  # The first batch builds the state.
    metric.reset_state()
    state = [variable.value for variable in metric.variables]
    return _jitted(metric.stateless_update_state, metric.stateless_result, state, batch)


INTERFACES = {
    "function": Job.function,
    "streaming": Job.streaming,
    "suite": Job.suite,
    "grouped": Job.grouped,
    "file": Job.files,
    "Lightning": Job.lightning,
    "Trainer": Job.trainer,
    "JAX": Job.jax,
    "Keras": Job.keras,
}


def jobs(rows):
    data = {make: make(rows) for make in dict.fromkeys(each.data for each in ENTRIES.values())}
    with tempfile.TemporaryDirectory() as folder:
        for entry in ENTRIES.values():
            yield Job(entry, *data[entry.data], folder)


def contests(only):
    for size, rows in SIZES.items():
        for job in jobs(rows):
            name = f"`{job.entry.name}`"
            for interface, contestants in INTERFACES.items():
                work = f"{name}, {interface}, {size}"
                if re.search(only, work) and (found := contestants(job)):
                    yield (name, interface), tables.swept(work, *found, comparable)


def lines(only):
    return tables.grid("metric", contests(only))
