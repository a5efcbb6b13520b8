"""The search for slices, three conditions deep."""

from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pysubgroup as ps

import tallymark as tm
from benchmarks import tables
from benchmarks.data import rng
from benchmarks.harness import Contest

ROWS = 200_000


def _table(columns):
    """Half are text and half numbers, and one category with one range is wrong more often."""
    found = {}
    for k in range(columns // 2):
        found[f"kind{k}"] = rng.choice(list("abcdefgh")[: 3 + k % 6], ROWS)
        found[f"amount{k}"] = rng.uniform(0, 100, ROWS)
    inside = (found["kind1"] == "a") & (found["amount0"] >= 80)
    truth = rng.integers(0, 2, ROWS)
    return pl.DataFrame(found), truth, truth ^ (rng.random(ROWS) < np.where(inside, 0.4, 0.1))


def _counts_by_polars(frame, wrong):
    """The peer is given its five bands ready made, and only counts."""
    banded = frame.with_columns(
        (pl.col(pl.Float64) // 20).cast(pl.UInt8),
        pl.col(pl.String).cast(pl.Categorical),
        wrong=wrong,
    ).lazy()
    sets = [own for size in (1, 2, 3) for own in combinations(frame.columns, size)]
    queries = [banded.group_by(own).agg(pl.len(), pl.col("wrong").sum()) for own in sets]
    pair = sets.index(("amount0", "kind1"))

    def count():
        cells = pl.collect_all(queries)[pair]
        return (cells["wrong"] / cells["len"]).max()

    return count


def _by_pysubgroup(frame, wrong):
    table = pd.DataFrame(frame.to_dict(as_series=False)).assign(wrong=wrong)

    def search():
        space, target = ps.create_selectors(table, ignore=["wrong"]), ps.BinaryTarget("wrong", True)
        task = ps.SubgroupDiscoveryTask(table, target, space, ps.StandardQF(0.5), 10, depth=3)
        best = ps.DFS().execute(task).to_descriptions()[0][1]
        return wrong[best.covers(table)].mean()

    return search


def _contests():
    frame, truth, pred = _table(12)

    def ours():
        return 1 - tm.find_slices(tm.Accuracy(), truth, pred, frame)[0].value

    for name, peer, target in ("Polars", _counts_by_polars, 5), ("pysubgroup", _by_pysubgroup, 50):
        peers = {name: peer(frame, truth != pred)}
        yield Contest(
            f"200,000 rows of 12 columns, against {name}", ours, peers, target, tolerance=0.03
        )


def lines(only):
    return tables.listing(_contests(), only)
