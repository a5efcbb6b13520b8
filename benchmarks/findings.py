"""A seeded simulation of slices and gaps. Run `python -m benchmarks.findings`."""

import argparse
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

import tallymark as tm
from benchmarks.designs import create_ar1


def features(rng, rows, clusters=None):
    """Twelve columns. With `clusters`, half of them are the same throughout each."""
    found = {"region": rng.choice(["north", "south", "east", "west"], rows)}
    found["age"] = rng.uniform(18, 90, rows)
    for k, levels in enumerate((2, 3, 5, 8, 20)):
        found[f"kind {k}"] = rng.choice([f"k{level}" for level in range(levels)], rows)
        found[f"amount {k}"] = (
            rng.lognormal(size=rows) if k % 2 else rng.integers(0, 9**k + 2, rows)
        )
    if clusters is None:
        return found
    return {name: x[clusters] if k % 4 < 2 else x for k, (name, x) in enumerate(found.items())}


def predictions(rng, metric, wrong):
    """The truth and predictions. `wrong` is each row's chance of an error, or sets its size."""
    truth = rng.random(len(wrong)) < 0.4
    if metric in ("mse", "r2"):  # The errors have a long tail.
        truth = 3 * rng.normal(size=len(wrong))
        return truth, truth + 10 * wrong * rng.standard_t(5, len(wrong))
    logits = -special.ndtri(wrong) * (2 * truth - 1) + rng.normal(size=len(wrong))
    return truth, special.expit(logits) if metric in ("auc", "log_loss") else logits > 0


def noise(rng, seed, metric, design="", rows=5000):
    """Whether anything is reported where nothing is to be found."""
    clusters = rng.integers(0, 100, rows) if design == "100 clusters" else None
    wrong = np.full(rows, 0.1) if clusters is None else rng.beta(2, 18, 100)[clusters]
    truth, pred = predictions(rng, metric, wrong)
    options = {"clusters": clusters, "seed": seed}
    if design == "two models":
        options["baseline"] = truth ^ (rng.random(rows) < 0.1)
    if design == "lognormal weights":
        options["sample_weight"] = rng.lognormal(0, 1.5, rows)
    return bool(tm.find_slices(metric, truth, pred, features(rng, rows, clusters), **options))


def simulate_copies(rng, seed, metric, design="", rows=2000):
    """Noise in an upsampled test set."""
    table, (truth, pred) = features(rng, rows), predictions(rng, metric, np.full(rows, 0.1))
    if "coarse" in design:
        table = {name: table[name] for name in ("region", "kind 2", "kind 3")}
    counts = rng.integers(1, 6, rows) if "1 to 5" in design else int(design.split()[0])
    indices = rng.permutation(np.repeat(np.arange(rows), counts))
    table = {name: column[indices] for name, column in table.items()}
    return bool(tm.find_slices(metric, truth[indices], pred[indices], table, seed=seed))


def simulate_drift(rng, seed, metric, design="", rows=5000):
    """Whether a slice is found where only the days differ, by chance. Or else a planted region."""
    table, days = features(rng, rows), rng.integers(0, 365, rows)
    table["day"] = np.datetime64("2026-01-01") + days.astype("m8[D]")
    is_weak = (table["region"] == "north") & ("planted" in design)
    shocks = 0.3 * create_ar1(rng, 0.8, 365)[days]
    truth, pred = predictions(rng, metric, special.ndtr(shocks - 1.3 + 0.4 * is_weak))
    table |= {"label": truth, "pred": pred}
    found = tm.evaluate(table, metrics=metric, slices=True, seed=seed).slices
    return (
        any(x.conditions.get("region") == "north" for x in found) if is_weak.any() else bool(found)
    )


def simulate_backtest(rng, seed, metric, design=""):
    """Whether a slice is found in 200 days of three series whose errors are mostly shared."""
    days, series = np.indices((200, 3)).reshape(2, -1)
    errors = create_ar1(rng, 0.8, 200)[days] + 0.2 * rng.normal(size=600)
    table = {"day": np.datetime64("2026-01-01") + days.astype("m8[D]"), "series": series}
    return bool(tm.find_slices(metric, 0 * errors, errors, table, time=days, seed=seed))


def simulate_coverage(rng, seed, metric, design="", rows=5000):
    """Whether the interval of the first slice holds its true value. NaN if there is no slice."""
    table = features(rng, rows)
    wrong = 0.1 + 0.12 * (table["region"] == "north") * (table["age"] >= 55)
    truth, pred = predictions(rng, metric, wrong)
    for first in tm.find_slices(metric, truth, pred, table, seed=seed):
        return first.low <= 1 - wrong[first.mask(table)].mean() <= first.high
    return np.nan


def simulate_small_groups(rng, seed, metric, design=""):
    """Whether any gap is reported between small groups and a large one that is equal to them."""
    count, size, large = (10, 40, 3000) if metric == "fpr" else (6, 25, 1500)
    groups = np.append(np.zeros(large, int), np.repeat(np.arange(1, count + 1), size))
    truth = np.zeros(len(groups), int) if metric == "fpr" else rng.lognormal(size=len(groups))
    noise = rng.normal(size=len(groups))
    pred = (noise > special.ndtri(0.99)) * 1 if metric == "fpr" else truth * np.exp(0.3 * noise)
    table = {"label": truth, "pred": pred, "group": groups}
    report = tm.evaluate(table, metrics=metric, by="group", gaps=True, seed=seed)
    gaps = [gap for group in report.groups for gap in group.gaps.values()]
    return any(gap.p_value < 0.05 or gap.low * gap.high > 0 for gap in gaps)


def planted(rng, seed, metric, design="", rows=5000):
    """Whether the first finding shares 80% of its rows with a slice of 6%, at 40% against 10%."""
    table, low = features(rng, rows), 72.72 if design == "open range" else rng.uniform(25, 65)
    inside = (table["region"] == "north") & (table["age"] >= low) & (table["age"] < low + 17.28)
    truth, pred = predictions(rng, metric, np.where(inside, 0.4, 0.1))
    found = [each.mask(table) for each in tm.find_slices(metric, truth, pred, table, seed=seed)]
    return bool(found) and (found[0] & inside).sum() >= 0.8 * (found[0] | inside).sum()


def gaps(rng, seed, metric, design="", rows=3000):
    """Whether any gap is reported among equal groups of very uneven sizes."""
    count = int(design.split()[0])
    shares = 1 / np.arange(1, count + 1) ** 1.5
    table = dict(zip(("label", "pred"), predictions(rng, metric, np.full(rows, 0.1)), strict=True))
    table["group"] = rng.choice(count, rows, p=shares / shares.sum())
    report = tm.evaluate(table, metrics=metric.split(), by="group", gaps=True, seed=seed)
    return any(gap.p_value < 0.05 for group in report.groups for gap in group.gaps.values())


SETTINGS = [
    *((noise, metric, "") for metric in ("accuracy", "f1", "fpr", "auc", "mse", "r2")),
    *((noise, "accuracy", x) for x in ("100 clusters", "lognormal weights", "two models")),
    *((planted, "accuracy", design) for design in ("open range", "closed range")),
    *((gaps, metric, "2 groups") for metric in ("fpr", "auc", "mse")),
    *((gaps, metric, "12 groups") for metric in ("fpr fnr selection_rate", "f1", "auc", "mse")),
    (simulate_small_groups, "fpr", "a rate of 1%, 10 groups of 40 beside 3,000"),
    (simulate_small_groups, "rmse", "lognormal, 6 groups of 25 beside 1,500"),
    *(
        (simulate_copies, "accuracy", x)
        for x in ("2 copies", "5 copies", "1 to 5 copies", "3 copies, coarse")
    ),
    (simulate_copies, "mse", "3 copies"),
    *((simulate_drift, "accuracy", design) for design in ("AR(1) of 0.8", "the same, planted")),
    *((simulate_backtest, metric, "AR(1) of 0.8") for metric in ("mae", "mse")),
    (simulate_coverage, "accuracy", "a slice at 22% against 10%"),
]


def rate(trial, metric, design, trials):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore"):
        return np.nanmean([trial(rng, seed, metric, design) for seed in range(trials)])


def _row(setting, trials):
    tm.set_num_threads(1)
    with threadpool_limits(1):
        trial, metric, design = setting
        return f"| {trial.__name__} | {design} | `{metric}` | {rate(*setting, trials):.1%} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--only", default="", help="a pattern for the data")
    arguments = parser.parse_args()
    chosen = [x for x in SETTINGS if re.search(arguments.only, x[0].__name__)]
    print("| data | design | metric | found |\n|---|---|---|---|", flush=True)
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(_row, trials=arguments.trials), chosen):
            print(row, flush=True)
