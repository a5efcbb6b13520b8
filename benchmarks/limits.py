"""Misses beside one step of their work.

The last column is the ratio that we would have if that step were all the work.
"""

import re
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
import polars as pl

import tallymark as tm
from benchmarks import tables
from benchmarks.data import SIZES, label_pair
from benchmarks.inputs import VARIATIONS, peer_call
from benchmarks.interfaces import Job
from benchmarks.peers import ENTRIES, comparable
from tallymark.jax import Pure


def _job(name, size, folder=None):
    return Job(ENTRIES[name], *ENTRIES[name].data(SIZES[size]), folder)


def _files():
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            contestants = _job("mean_squared_error", size, folder).files()
            read = partial(pl.read_parquet, next(Path(folder).iterdir()))
            yield f"MSE, file, {size}", *contestants, "Polars reads the file", read


def _streams():
    job = _job("mean_squared_error", "10M")
    readers = [tables.reader([part.numpy() for part in batch]) for batch in job.batches]
    step = "reading each part's bytes", lambda: [read() for read in readers]
    yield "MSE, streaming, 10M", *job.streaming(), *step


def _traced():
    job = _job("binned_roc_auc", "256")
    pure = Pure(job.entry.metric())
    state = pure.empty()
    doubled = jax.jit(lambda sums: sums + sums)
    sums = state.arrays[0]["sums"]
    step = "one pass over its state", lambda: doubled(sums).block_until_ready()
    yield "binned AUC, JAX, 256", *job.jax(), *step


def _containers():
    entry = ENTRIES["mean_squared_error"]
    for variation, step, visit in (
        ("strided", "packing both arrays", np.ascontiguousarray),
        ("lists", "`sum` of both lists", sum),
    ):
        pair, _ = VARIATIONS[variation](*entry.data(100_000))
        peers = {peer.library: peer_call(peer, pair, {}) for peer in entry.peers}
        ours, visits = partial(tm.mean_squared_error, *pair), partial(_each, visit, pair)
        yield f"MSE, {variation}, 100,000", ours, peers, step, visits


def _each(function, pair):
    return list(map(function, pair))


def _matrix():
    pair, peer = label_pair(256, 1000), ENTRIES["confusion_matrix"].peers[0]
    ours = partial(tm.confusion_matrix, *pair, labels=range(1000))
    step = "making a matrix of zeros", partial(np.full, (1000, 1000), 0)
    peers = {peer.library: peer.on(*pair, num_classes=1000)}
    yield "confusion matrix, 1,000 classes, 256", ours, peers, *step


def lines(only):
    yield tables.header(["work", "Tallymark", "fastest library", "ratio", "the step", "at best"])
    for cases in (_files, _streams, _traced, _containers, _matrix):
        for work, ours, peers, step, call in cases():
            if re.search(only, work):
                outcome = tables.swept(work, ours, peers, comparable, step=call)
                time = outcome.times["step"]
                best = f"{outcome.times[outcome.library] / time:.2g}x"
                cells = f"{step}, {tables.duration(time)}", best
                yield tables.line([*tables.cells_of(outcome)[:4], *cells])
