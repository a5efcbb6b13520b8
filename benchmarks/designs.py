"""A seeded simulation of dependence in time, and of runs. Run `python -m benchmarks.designs`."""

import argparse
import math
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import signal, special
from threadpoolctl import threadpool_limits

import tallymark as tm
from benchmarks import textbook

FIRST_DAY, DAY = np.datetime64("2026-01-01"), np.timedelta64(1, "D")
_BURN_IN = 100


def create_ar1(rng, rho, *shape):
    """Series of unit variance along the last axis."""
    noise = rng.normal(size=(*shape[:-1], shape[-1] + _BURN_IN))
    return signal.lfilter([math.sqrt(1 - rho**2)], [1, -rho], noise)[..., _BURN_IN:]


class Draw(NamedTuple):
    """Of two models that are equally good, unless B was made worse."""

    table: dict
    """With the columns `a` and `b`."""
    options: dict
    true_value: float


def draw_marks(rng, effect, rho, day_count):
    a, b = create_ar1(rng, rho, 2, day_count)
    b -= effect * math.sqrt(2 * (1 + rho) / (1 - rho) / day_count)
    return Draw(
        {"a": a, "b": b, "day": FIRST_DAY + DAY * np.arange(day_count)}, {"value": "a"}, 0.0
    )


def draw_forecasts(rng, effect, rho, day_count=365):
    a, b = create_ar1(rng, rho, 2, day_count)
    b *= 1 + effect * math.sqrt((1 + rho**2) / (1 - rho**2) / day_count)
    table = {"y": 0 * a, "a": a, "b": b, "day": FIRST_DAY + DAY * np.arange(day_count)}
    return Draw(table, {"metrics": "mse"}, 1.0)


def draw_rare_errors(rng, effect, rho, day_count=365, rows_per_day=10):
    days, rate = np.repeat(np.arange(day_count), rows_per_day), 0.02
    share = 0.2 * (rho > 0)
    latent = share**0.5 * create_ar1(rng, rho, 2, day_count)[:, days]
    latent += (1 - share) ** 0.5 * rng.normal(size=latent.shape)
    a, b = (latent < special.ndtri([[rate], [rate + 0.0033 * effect]])) * 1
    table = {"y": 0 * a, "a": a, "b": b, "day": FIRST_DAY + DAY * days}
    return Draw(table, {"metrics": "accuracy"}, 1 - rate)


def draw_backtest(rng, effect, share, **options):
    """100 series, 8 cutoffs and 14 horizons. `share` of the variance is common to a cutoff."""
    series, cutoffs, horizons = np.indices((100, 8, 14)).reshape(3, -1)
    a, b = share**0.5 * rng.normal(size=(2, 8))[:, cutoffs]
    a, b = [a, b] + (1 - share) ** 0.5 * rng.normal(size=(2, len(series)))
    b *= 1 + effect * math.hypot(1 / math.sqrt(len(b)), share / math.sqrt(8))
    table = {"series": series, "y": 0 * a, "a": a, "b": b, "cutoff": FIRST_DAY + 14 * DAY * cutoffs}
    table["ds"] = table["cutoff"] + DAY * (1 + horizons)
    return Draw(table, {"metrics": "mse", **options}, 1.0)


class Design(NamedTuple):
    name: str
    draw: Callable
    time: str = "day"
    is_independent: bool = False


DESIGNS = [
    *(
        Design(
            f"marks, {count} days, AR(1) of {rho}",
            partial(draw_marks, rho=rho, day_count=count),
            is_independent=not rho,
        )
        for count in (365, 100, 30)
        for rho in (0, 0.2, 0.5, 0.8)
    ),
    *(
        Design(f"{name}, AR(1) of {rho}", partial(draw, rho=rho), is_independent=not rho)
        for name, draw in (
            ("MSE, 365 days", draw_forecasts),
            ("2% errors, 365 days of 10 rows", draw_rare_errors),
        )
        for rho in (0, 0.8)
    ),
    *(
        Design(
            f"backtest{suffix}, {share:.0%} shared",
            partial(draw_backtest, share=share, **options),
            "cutoff",
            not share,
        )
        for suffix, options in (("", {}), (" by series", {"unit": "series"}))
        for share in (0, 0.2)
    ),
]


def compare_models(draw, time):
    options = {"value": "a,b"} if "value" in draw.options else {"truth": "y", "models": "a,b"}
    report = tm.evaluate(draw.table, **draw.options | options, time=time)
    return next(iter(report.metrics.values())).p_value


def is_covered(draw, time):
    options = {} if "value" in draw.options else {"truth": "y", "pred": "a"}
    report = tm.evaluate(draw.table, **draw.options | options, time=time, intervals=True)
    (interval,) = report.intervals.values()
    return interval.low <= draw.true_value <= interval.high


def simulate_time(design, trials):
    """Coverage, false alarms and power: by default, with the column named, and ignoring time."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(trials):
        equal, apart = design.draw(rng, 0), design.draw(rng, 2.3)
        outcomes.append([
            [is_covered(equal, time), *(compare_models(x, time) < 0.05 for x in (equal, apart))]
            for time in (None, design.time, "none")
        ])  # fmt: skip
    return np.mean(outcomes, axis=0).T


def compute_anova_p(first, second):
    """The quasi-F test of a design of rows by runs, each array with a row for each run."""
    variance, inverse = textbook.estimate_mean(second.mean(axis=0) - first.mean(axis=0))[1] ** 2, 0
    for runs in first, second:
        between = runs.mean(axis=1).var(ddof=1) / len(runs)
        residuals = runs - runs.mean(axis=0) - runs.mean(axis=1, keepdims=True) + runs.mean()
        interaction = (residuals**2).sum() / (len(runs) - 1) / (runs.shape[1] - 1) / runs.size
        if between > interaction:
            variance, inverse = (
                variance + between - interaction,
                inverse + between**2 / (len(runs) - 1),
            )
    degrees = min(variance**2 / (inverse or 1e-300), first.shape[1] - 1)
    return 2 * special.stdtr(max(degrees, 1), -abs(second.mean() - first.mean()) / variance**0.5)


def simulate_runs(run_count, seed_spreads, trials, row_count=1000):
    """False alarms and power, of the leaderboard and of an analysis of variance."""
    rng, outcomes = np.random.default_rng(0), []
    for seed in range(trials):
        hardness, by_effect = rng.normal(size=row_count), []
        for effect in 0, 0.2:
            hits = []
            for skill, spread in zip((0.8, 0.8 + effect), seed_spreads, strict=True):
                margins = skill + 0.6 * hardness + 0.5 * rng.normal(size=row_count)
                margins = margins + spread * rng.normal(size=(run_count, 1))
                hits.append(margins + 0.62 * rng.normal(size=margins.shape) > 0)
            models = {"a": list(hits[0]), "b": list(hits[1])}
            board = tm.leaderboard("accuracy", np.ones(row_count, bool), models, seed=seed)
            by_effect.append(
                [board.pairs["a", "b"].p_value, compute_anova_p(*np.multiply(hits, 1.0))]
            )
        outcomes.append(by_effect)
    return np.mean(np.less(outcomes, 0.05), axis=0)


def format_time_row(index, trials):
    tm.set_num_threads(1)
    with threadpool_limits(1):
        coverage, alarms, power = simulate_time(design := DESIGNS[index], trials)
    cells = [" / ".join(f"{x:.1%}" for x in rates) for rates in (coverage, alarms)]
    cells.append(" / ".join(f"{x:.1%}" for x in power[: 2 + design.is_independent]))
    return f"| {design.name} | {' | '.join(cells)} |"


def format_runs_row(setting, trials):
    tm.set_num_threads(1)
    with threadpool_limits(1):
        alarms, power = simulate_runs(*setting, trials)
    spreads = " and ".join(map(str, setting[1]))
    figures = f"{alarms[0]:.1%} | {power[0]:.1%} | {power[0] / power[1]:.2f}"
    return f"| {setting[0]} | {spreads} | {figures} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", default="", help="a pattern for the data, or runs")
    arguments = parser.parse_args()
    indices = [k for k, design in enumerate(DESIGNS) if re.search(arguments.only, design.name)]
    spreads = (0, 0), (0.05, 0.05), (0.1, 0.1), (0, 0.15)
    runs = [(count, x) for count in (2, 3, 5) for x in spreads if re.search(arguments.only, "runs")]
    with ProcessPoolExecutor() as pool:
        for header, format_row, settings in (
            ("data | covers | false alarms | power", format_time_row, indices),
            ("runs | seeds' spread | false alarms | power | over ANOVA's", format_runs_row, runs),
        ):
            print(f"\n| {header} |\n" + "|---" * (header.count("|") + 1) + "|", flush=True)
            for row in pool.map(partial(format_row, trials=arguments.trials), settings):
                print(row, flush=True)


if __name__ == "__main__":
    main()
