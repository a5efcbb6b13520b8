"""A seeded simulation of the leaderboard's promises. Run `python -m benchmarks.ranks`."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

import tallymark as tm


def predictions(rng, metric, skills, rows):
    """A truth, and a model of each skill. They find the same rows hard."""
    noise = 0.6 * rng.normal(size=rows) + 0.8 * rng.normal(size=(len(skills), rows))
    if metric == "mse":
        return np.zeros(rows), noise / skills[:, None]
    truth = rng.random(rows) < 0.4
    logits = skills[:, None] * (2 * truth - 1) + noise
    return truth, special.expit(logits) if metric == "auc" else logits > 0


def rank_rates(metric, models, gap, trials, rows=1000):
    """How often all true ranks lie in their intervals, and the best is kept; and their mean width.

    Each model's skill is `gap` below the last one's. With no gap any order is a true one, so every
    interval must hold every rank.
    """
    rng, found = np.random.default_rng(models), []
    for seed in range(trials):
        truth, preds = predictions(rng, metric, 1 - gap * np.arange(models), rows)
        ranked = tm.leaderboard(metric, truth, dict(enumerate(preds, 1)), seed=seed).standings
        if gap:
            holds = all(each.rank_low <= int(each.model) <= each.rank_high for each in ranked)
        else:
            holds = all((each.rank_low, each.rank_high) == (1, models) for each in ranked)
        is_kept = next(each.could_be_best for each in ranked if each.model == "1")
        found.append([holds, is_kept, np.mean([x.rank_high - x.rank_low + 1 for x in ranked])])
    return np.mean(found, axis=0)


def run_alarms(metric, models, seed_spread, trials, rows=1000):
    """How often any two of some sets of three runs of one recipe are called different."""
    rng, alarms = np.random.default_rng(models), []
    for seed in range(trials):
        truth, preds = predictions(rng, metric, 1 + seed_spread * rng.normal(size=3 * models), rows)
        runs = {k: list(preds[3 * k : 3 * k + 3]) for k in range(models)}
        ranked = tm.leaderboard(metric, truth, runs, seed=seed, n_resamples=200).standings
        alarms.append(any(each.rank_low > 1 for each in ranked))
    return np.mean(alarms)


def _row(setting, trials):
    metric, models = setting
    tm.set_num_threads(1)
    with threadpool_limits(1):
        equal, apart = (rank_rates(metric, models, gap, trials) for gap in (0, 0.01))
        alarms = [run_alarms(metric, models, spread, trials) for spread in (0, 0.1)]
    shares = [equal[0], apart[0]], [equal[1], apart[1]], alarms
    cells = [" / ".join(f"{share:.1%}" for share in own) for own in shares]
    return f"| `{metric}` | {models} | {cells[0]} | {cells[1]} | {apart[2]:.1f} | {cells[2]} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    settings = product(("accuracy", "auc", "mse"), (2, 10, 50))
    print("| metric | models | all ranks hold | best kept | ranks open | runs called different |")
    print("|---" * 6 + "|", flush=True)
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(_row, trials=parser.parse_args().trials), settings):
            print(row, flush=True)
