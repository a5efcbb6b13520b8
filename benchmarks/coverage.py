"""A seeded simulation of coverage and false alarms, and of width and power beside a textbook's.

Run `python -m benchmarks.coverage`. A setting's true value is the metric on four million rows.
"""

import argparse
import math
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

import tallymark as tm
from benchmarks import textbook
from tallymark.metrics.catalog import METRICS
from tallymark.metrics.resolve import as_metric

POPULATION = 4_000_000
SLOW_TRIAL_FRACTION = 0.4
_MIN_POWER = 0.2
"""Below this, `degrade` has not made the metric worse."""


def scores(rng, rows, share=0.5, positives=None, separation=1.8):
    """The truth, and two equally good models whose errors are partly shared."""
    truth = rng.random(rows) < share
    truth = np.arange(rows) < positives if positives and rows < 10**5 else truth
    signal = separation * truth + 0.7 * rng.normal(size=rows)
    logits = [
        1.8 * (signal + 0.714 * rng.normal(size=rows) - 0.9) + special.logit(share) for _ in "ab"
    ]
    return truth, *map(special.expit, logits)


def decisions(rng, rows, **options):
    truth, *models = scores(rng, rows, **options)
    return truth, *(each > options.get("share", 0.5) for each in models)


def classes(rng, rows, count=5, skew=1.0):
    """Class k has a share that goes as k ** -skew. A mistake is a draw from the same shares."""
    shares = np.arange(1, count + 1) ** -skew
    truth, *others = rng.choice(count, (3, rows), p=shares / shares.sum())
    return truth, *(np.where(rng.random(rows) < 0.7, truth, other) for other in others)


def score_rows(rng, rows):
    truth = classes(rng, rows)[0]
    logits = 1.5 * np.eye(5)[truth] + rng.normal(size=(2, rows, 5))
    return truth, *special.softmax(logits, axis=2)


def amounts(rng, rows, noise):
    truth = 3 * rng.normal(size=rows)
    return truth, *(truth + noise(rng, rows) for _ in "ab")


def prices(rng, rows):
    truth = rng.gamma(9.0, size=rows)
    return truth, *(truth * np.exp(0.2 * rng.normal(size=rows)) for _ in "ab")


def lognormal_amounts(rng, rows):
    truth = rng.lognormal(size=rows)
    return truth, *(truth * np.exp(0.5 * rng.normal(size=rows)) for _ in "ab")


def marks(rng, rows):
    return None, *(rng.normal(size=rows) + rng.normal(size=(2, rows)))


def miscalibrated(rng, rows, gap):
    """Calibrated probabilities, raised by `gap` on average."""
    truth, *models = scores(rng, rows)
    return truth, *(each + 2 * gap * (1 - each) for each in models)


def queries(rng, rows, levels=3):
    relevance = rng.integers(1, levels + 1, (rows, 12)) * (rng.random((rows, 12)) < 0.2)
    return relevance, *(relevance / levels + rng.normal(size=(2, rows, 12)))


def attempts(rng, rows):
    """Eight samples of each question. There is no truth."""
    return None, *(rng.random((2, rows, 8)) < rng.beta(0.5, 1.5, (rows, 1)))


def users(rng, rows):
    return tuple(each.reshape(rows, 10) for each in scores(rng, 10 * rows))


def forecasts(rng, rows):
    truth, *centres = _NORMAL(rng, rows)
    return truth, *(each[:, None] + np.linspace(-1.3, 1.3, 5) for each in centres)


def intervals(rng, rows):
    truth, *centres = _NORMAL(rng, rows)
    return truth, *(x[:, None] + rng.gamma(9, 0.17, (rows, 1)) * [-1, 1] for x in centres)


def distributions(rng, rows):
    truth = 0.8 * rng.normal(size=(rows, 5))
    return tuple(special.softmax([truth, *(truth + 0.5 * rng.normal(size=(2, rows, 5)))], axis=2))


class Setting(NamedTuple):
    name: str
    data: Callable
    spec: str
    rows: tuple = (200, 5000)
    is_hard: bool = False
    weights: float | None = None
    """The sigma of lognormal weights."""
    clusters: tuple | None = None
    """How many, and the sigma of their lognormal sizes."""
    from_state: bool = False


def _draw(setting, rng, rows):
    truth, *models = setting.data(rng, rows)
    options = {}
    if setting.weights:
        options["sample_weight"] = rng.lognormal(0, setting.weights, rows)
    if setting.clusters:
        # Each cluster has its own difficulty: it draws from the harder rows or the easier ones.
        count, sigma = setting.clusters
        sizes = rng.lognormal(0, sigma, count)
        clusters = rng.choice(count, rows, p=sizes / sizes.sum())
        # Two clusters that drew one row would be dependent, so the pool is large.
        pool = setting.data(rng, pool_size := 32 * rows)
        errors = sum(abs(each - pool[0] * 1.0) for each in pool[1:])
        hardness = 0.3 * rng.normal(size=count)[clusters] + 0.91**0.5 * rng.normal(size=rows)
        picks = errors.argsort(kind="stable")[(special.ndtr(hardness) * pool_size).astype(int)]
        (truth, *models), options["clusters"] = (each[picks] for each in pool), clusters
    return truth, models, options


def _ordinary(name, data, *specs):
    return [Setting(name, data, spec) for spec in specs]


def _hard(name, data, rows, *specs, **options):
    return [Setting(name, data, spec, (rows,), True, **options) for spec in specs]


_MACRO, _AUC, _AP = "f1:average=macro", "roc_auc_score", "average_precision_score"
_SKEWED = partial(amounts, noise=lambda rng, rows: rng.exponential(size=rows))
_NORMAL = partial(amounts, noise=lambda rng, rows: rng.normal(size=rows))
_FEW = {"share": 0.005, "positives": 5}
_IN_EACH_DESIGN = {"accuracy": decisions, "f1": decisions, _AUC: scores, "mse": _NORMAL}
_DESIGNS = {
    "lognormal weights": {"weights": 2},
    "50 uneven clusters": {"clusters": (50, 1.5)},
    "10 clusters": {"clusters": (10, 0.5)},
}

SETTINGS = [
    *_ordinary(
        "two classes", decisions, "accuracy", "accuracy_score", "zero_one_loss", "hamming_loss",
        "precision", "recall", "specificity", "negative_predictive_value", "jaccard_score", "f1",
        "fbeta_score:beta=2", "balanced_accuracy", "mcc", "kappa",
    ),
    *_ordinary(
        "scores", scores, _AUC, "binned_roc_auc", _AP, "log_loss", "perplexity", "brier_score_loss"
    ),
    *_ordinary("5% positive", partial(scores, share=0.05), _AUC, _AP, "log_loss"),
    *_ordinary("5 uneven classes", classes, _MACRO, "balanced_accuracy", "mcc"),
    *_ordinary("rows of 5 scores", score_rows, "top_k_accuracy_score", _AUC, _AP),
    *_ordinary("too high by 0.2", partial(miscalibrated, gap=0.2), "ece"),
    *_ordinary(
        "normal errors", _NORMAL, "mse", "rmse", "mae", "huber_loss", "log_cosh_error",
        "mean_pinball_loss", "median_absolute_error", "r2", "explained_variance_score",
        "pearson_correlation", "spearman_correlation",
    ),
    *_ordinary("exponential errors", _SKEWED, "mse", "mae", "r2"),
    *_ordinary(
        "prices", prices, "mean_absolute_percentage_error",
        "symmetric_mean_absolute_percentage_error", "weighted_mean_absolute_percentage_error",
        "mean_squared_log_error", "root_mean_squared_log_error", "mean_poisson_deviance",
        "mean_gamma_deviance", "mean_tweedie_deviance:power=1.5",
    ),
    *_ordinary("scores", scores, "hinge_loss", "d2_log_loss_score", "d2_brier_score"),
    *_ordinary("two classes", decisions, "fpr", "fnr", "selection_rate"),
    *(Setting("scores", scores, spec, (200, 1000)) for spec in ("eer", "ks")),
    *(
        Setting("normal errors", _NORMAL, spec, (200, 1000))
        for spec in ("kendall_tau", "d2_absolute_error_score", "d2_pinball_score:alpha=0.9")
    ),
    *_ordinary("normal errors", _NORMAL, "mean_signed_error", "concordance_correlation"),
    *_ordinary("prices", prices, "d2_tweedie_score:power=1"),
    *_ordinary("forecasts", forecasts, "crps", "wis:quantiles=0.1,0.3,0.5,0.7,0.9"),
    *_ordinary("forecasts", intervals, "interval_coverage", "mean_interval_width"),
    *_ordinary("distributions", distributions, "cosine_similarity", "kl_divergence"),
    *_ordinary(
        "queries", queries, "dcg", "ndcg:k=5", "mrr", "map", "precision_at_k:k=5",
        "recall_at_k:k=5", "hit_rate:k=2",
    ),
    *_ordinary(
        "queries", partial(queries, levels=1), "coverage_error", "label_ranking_loss",
        "label_ranking_average_precision_score",
    ),
    *_ordinary("questions", attempts, "pass_at_k:k=4"),
    *_ordinary("users", users, "auc per unit"),
    *_hard("queries", queries, 25, "ndcg:k=5", "hit_rate:k=5"),
    *(
        setting
        for count, rows in ((100, 1000), (1000, 5000))
        for shape, skew in (("even", 0.0), ("Zipf", 1.0))
        for data in [partial(classes, count=count, skew=skew)]
        for setting in (
            *_hard(f"{count:,} {shape} classes", data, rows, _MACRO, "balanced_accuracy"),
            *_hard(f"{count:,} {shape} classes, from a state", data, rows, _MACRO, from_state=True),
        )
    ),
    *(
        setting
        for gap in (0, 0.01, 0.03)
        for setting in _hard(f"too high by {gap}", partial(miscalibrated, gap=gap), 1000, "ece")
    ),
    *_hard(
        "too high by 0.01", partial(miscalibrated, gap=0.01), 1000, "ece:norm=l2", "ece:norm=max"
    ),
    *_hard("five positives", partial(scores, **_FEW), 1000, _AUC, _AP),
    *_hard("five positives", partial(decisions, **_FEW), 1000, "recall", "f1", "mcc"),
    *(
        setting
        for name, design in _DESIGNS.items()
        for spec, data in _IN_EACH_DESIGN.items()
        for setting in _hard(name, data, 2000, spec, **design)
    ),
    *_hard("exponential errors", _SKEWED, 25, "mse", "mae", "r2", "median_absolute_error"),
    Setting("normal marks", marks, "mean", (10, 25)),
    *(Setting("normal errors", _NORMAL, spec, (10, 25), True) for spec in ("mse", "mae")),
    *_hard("queries", queries, 25, "mrr"),
    *_hard("30 positives", partial(scores, share=0.1, positives=30), 300, _AUC),
    *_hard("25 positives", partial(scores, share=0.05, positives=25), 500, "ks"),
    *_hard("weak scores", partial(scores, separation=0.1), 300, "ks"),
    *_hard("50 positives", partial(scores, share=0.1, positives=50, separation=4.1), 500, "eer"),
    *_hard(
        "lognormal truths", lognormal_amounts, 200, "rmse", "r2", "mean_absolute_percentage_error",
    ),
]  # fmt: skip


def _metric(spec):
    if spec == "mean":
        return tm.Mean(higher_is_better=True)
    name = spec.removesuffix(" per unit")
    return as_metric(name) if name == spec else tm.PerUnit(name)


def _given(truth, pred):
    return (pred,) if truth is None else (truth, pred)


def left_out():
    """The scalar metrics that no setting has."""
    simulated = {type(_metric(each.spec)) for each in SETTINGS}
    return {
        name
        for name, kind in METRICS.items()
        if kind.higher_is_better is not None and kind not in simulated
    }


class Rates(NamedTuple):
    coverage: float
    false_alarms: float
    width: float
    """The median."""
    power: float = math.nan


def _summarize(intervals, true_value, null_p_values, p_values):
    low, high = np.array(intervals).reshape(-1, 2).T
    false_alarms, power = (
        np.mean(np.less(x, 0.05)) if x else math.nan for x in (null_p_values, p_values)
    )
    coverage = np.mean((low <= true_value) & (true_value <= high)) if intervals else math.nan
    return Rates(coverage, false_alarms, np.nanmedian(high - low) if intervals else math.nan, power)


def degrade(rng, truth, pred, fraction):
    """A worse model: `fraction` of the rows get another row's prediction, or lower marks."""
    if truth is None:
        return pred - 3 * fraction if pred.ndim == 1 else pred & (rng.random(pred.shape) > fraction)
    indices = np.arange(len(pred))
    return pred[np.where(rng.random(len(pred)) < fraction, rng.permutation(indices), indices)]


def _find_fraction(setting, rows, standard):
    """For `degrade`: about that which the standard test finds in half of the samples."""
    rng, low, high = np.random.default_rng(0), -12.0, 0.0
    for _ in range(6):
        middle, p_values = (low + high) / 2, []
        for _ in range(40):
            truth, (first, second), options = _draw(setting, rng, rows)
            worse = degrade(rng, truth, second, 2**middle)
            p_values.append(standard.test(truth, first, worse, **options))
        low, high = (middle, high) if np.median(p_values) > 0.05 else (low, middle)
    return 2**high


def simulate(setting, rows, trials, population=POPULATION, compares=True):
    """Our rates, those of the textbook method if there is one, and the name of our method."""
    warnings.simplefilter("ignore")
    rng, metric = np.random.default_rng(rows), _metric(setting.spec)
    true_value = metric.score(*_given(*setting.data(rng, population)[:2]))
    # The population's own calibration error is noise of about 0.0007.
    true_value = 0.0 if getattr(setting.data, "keywords", {}).get("gap") == 0 else true_value
    # Medians are slow to resample, and 200 resamples suffice to judge their method.
    resamples = 1000 if metric.statistics[0].has_fixed_size else 200
    compares = compares and metric.has_direction and not setting.from_state
    standard = textbook.select_method(metric, *_draw(setting, rng, 300)) if compares else None
    fraction = standard and _find_fraction(setting, rows, standard)
    ours, theirs = ([], [], []), ([], [], [])
    for seed in range(trials):
        truth, (first, second), design = _draw(setting, rng, rows)
        options = design | {"n_resamples": resamples, "seed": seed}
        if setting.from_state:
            (fed := metric.fresh()).update_state(truth, first)
        given = (fed,) if setting.from_state else (metric, *_given(truth, first))
        interval = tm.interval(*given, **options)
        ours[0].append((interval.low, interval.high))
        if compares:
            ours[1].append(tm.compare(metric, truth, first, second, **options).p_value)
        if standard:
            worse = degrade(rng, truth, second, fraction)
            ours[2].append(tm.compare(metric, truth, first, worse, **options).p_value)
            theirs[0].append(standard.compute_interval(truth, first, **design))
            theirs[1].append(standard.test(truth, first, second, **design))
            theirs[2].append(standard.test(truth, first, worse, **design))
    rates = (_summarize(x[0], true_value, *x[1:]) for x in (ours, theirs))
    return *rates, interval.method.removesuffix(", no variation seen")


def is_slow(setting):
    metric = _metric(setting.spec)
    is_sorted = not metric.statistics[0].has_fixed_size and setting.data is not scores
    kind = metric.certainty(False).kind
    has_many_classes = getattr(setting.data, "keywords", {}).get("count", 0) >= 100
    return (
        has_many_classes or metric.takes_units or kind == "rough" or (is_sorted and kind != "area")
    )


def _format_row(number, trials):
    setting = SETTINGS[number]
    trials = round(trials * SLOW_TRIAL_FRACTION) if is_slow(setting) else trials
    tm.set_num_threads(1)
    with threadpool_limits(1):
        results = [simulate(setting, rows, trials) for rows in setting.rows]
    least, most = (0.92, 1) if setting.is_hard else (0.93, 0.97)
    columns = zip(
        *(format_rates(ours, theirs, trials, least, most) for ours, theirs, _ in results),
        strict=True,
    )
    cells = [" / ".join(filter(None, x)) for x in ([f"{x:,}" for x in setting.rows], *columns)]
    name = setting.name + "*" * is_slow(setting)
    return f"| {name} | `{setting.spec}` | {results[-1][2]} | {' | '.join(cells)} |"


def format_rates(ours, theirs, trials, least=0.93, most=0.97):
    """Coverage, width, false alarms and power. A miss by over two standard errors is bold.

    A ratio is in brackets where the standard method misses its own level.
    """
    slack = 2 * math.sqrt(0.05 * 0.95 / trials)

    def format_figure(value, form, is_met, applies=True):
        text = "" if math.isnan(value) else format(value, form)
        return text and (f"({text})" if not applies else text if is_met else f"**{text}**")

    width, power = (
        ours.width / theirs.width,
        ours.power / theirs.power if theirs.power > _MIN_POWER else math.nan,
    )
    # The two tests disagree in under a tenth of the samples, which bounds the error of their ratio.
    power_slack = 2 * math.sqrt(0.1 / trials) / (theirs.power or 1)
    return [
        format_figure(ours.coverage, ".1%", least - slack <= ours.coverage <= most + slack),
        format_figure(width, ".2f", width < 1.105, theirs.coverage >= 0.95 - slack),
        format_figure(ours.false_alarms, ".1%", ours.false_alarms <= 0.06 + slack),
        format_figure(
            power, ".2f", power >= 0.95 - power_slack, theirs.false_alarms <= 0.05 + slack
        ),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", default="", help="a pattern for 'data metric', or hard")
    arguments = parser.parse_args()
    chosen = [
        number
        for number, each in enumerate(SETTINGS)
        if re.search(arguments.only, f"{each.name} {each.spec}{' hard' * each.is_hard}")
    ]
    print("| data | metric | method | rows | covers | width | false alarms | power |")
    print("|---" * 8 + "|", flush=True)
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(_format_row, trials=arguments.trials), chosen):
            print(row, flush=True)
