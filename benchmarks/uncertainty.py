"""Intervals and the leaderboard, with 1,000 resamples."""

import re
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import rapidstats
from arch.bootstrap import MCS
from scipy import special, stats

import tallymark as tm
from benchmarks import tables
from benchmarks.data import binary_scores, value_pair
from benchmarks.harness import Contest
from benchmarks.ranks import predictions


def _contest(work, ours, theirs, target, library="rapidstats"):
    def ends(result):
        return (result.low, result.high) if hasattr(result, "low") else (result[0], result[2])

    return Contest(work, ours, {library: theirs}, target, tolerance=5e-3, value=ends)


def _delong(truth, scores):
    ranks, sides = stats.rankdata(scores), (truth == 0, truth == 1)
    shares = [(ranks[side] - stats.rankdata(scores[side])) / (~side).sum() for side in sides]
    auc, half = shares[1].mean(), 1.96 * sum(each.var(ddof=1) / len(each) for each in shares) ** 0.5
    return auc - half, auc, auc + half


def contests():
    peer = rapidstats.Bootstrap(iterations=1000, seed=0)
    (truth, scores), values = binary_scores(100_000), value_pair(100_000)
    pred, auc = scores > 0.5, tm.RocAucScore()
    yield _contest(
        "F1",
        lambda: tm.interval(tm.F1Score(), truth, pred),
        lambda: peer.confusion_matrix(truth, pred).fbeta,
        50,
    )
    yield _contest(
        "AUC by bootstrap",
        lambda: tm.interval(auc, truth, scores, method="bootstrap"),
        lambda: peer.roc_auc(truth, scores),
        5,
    )
    yield _contest(
        "AUC by DeLong, with no resamples",
        lambda: tm.interval(auc, truth, scores),
        lambda: _delong(truth, scores),
        2,
        "SciPy's ranks, by hand",
    )
    yield _contest(
        "MSE",
        lambda: tm.interval(tm.MeanSquaredError(), *values),
        lambda: peer.mean_squared_error(*values),
        2,
    )
    for metric in ("accuracy", "mse"):
        yield _leaderboard_contest(metric)


def _leaderboard_contest(metric):
    """One model is far ahead, so that both must find the same set."""
    skills = np.append(1.3, np.linspace(1, 0.8, 49))
    truth, preds = predictions(np.random.default_rng(0), metric, skills, 14_000)
    losses = np.ascontiguousarray((preds * 1.0 - truth).T ** 2)

    def ours():
        board = tm.leaderboard(metric, truth, dict(enumerate(preds)))
        return [int(each.model) for each in board.standings if each.could_be_best]

    def theirs():
        found = MCS(losses, 0.05, reps=1000, block_size=1, bootstrap="circular", seed=0)
        found.compute()
        return found.included

    return Contest(f"leaderboard of {metric}: 50 models, 14,000 rows", ours, {"arch": theirs}, 4)


def _whole_processes():
    """A name, a table, the command's options and the most seconds that it may take."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 10, 50_000)
    scores = special.softmax(2 * np.eye(10)[truth] + rng.normal(size=(50_000, 10)), axis=1)
    columns = {f"prob_{k}": column for k, column in enumerate(scores.T)}
    yield "50,000 rows of 10 scores", {"label": truth, **columns}, [], 3
    truth, scores = binary_scores(1_000_000)
    table = {"label": truth, "pred": (scores > 0.5) * 1, "score": scores}
    table["user"] = rng.integers(0, 100_000, len(truth))
    yield "1M binary rows in 100,000 clusters", table, ["--cluster", "user"], 3
    truth, others = rng.integers(0, 100_000, (2, 1_000_000))
    table = {"label": truth, "pred": np.where(rng.random(len(truth)) < 0.8, truth, others)}
    yield "1M rows of 100,000 labels", table, ["--task", "classification"], 20


def lines(only):
    yield from tables.listing(contests(), only)
    yield "\n| `score --intervals` on a CSV, a whole process | seconds | target |\n|---|---|---|"
    with tempfile.TemporaryDirectory() as folder:
        for name, table, options, target in _whole_processes():
            if re.search(only, name):
                pl.DataFrame(table).write_csv(path := Path(folder, "rows.csv"))
                command = [
                    sys.executable,
                    "-m",
                    "tallymark",
                    "score",
                    path,
                    "--intervals",
                    *options,
                ]
                run = partial(subprocess.run, command, check=True, capture_output=True)
                seconds = np.median(timeit.repeat(run, number=1, repeat=3))
                yield f"| {name} | {seconds:.2g} | {target} |"
