"""Every metric with data and an independent oracle, for the conformance suite."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.spatial import distance
from sklearn import metrics as sk

from tallymark.metrics.catalog import METRICS
from tests import oracles

CLASSES = 4


def labels(rng, rows):
    truth = rng.integers(0, CLASSES, rows)
    return truth, np.where(rng.random(rows) < 0.6, truth, rng.integers(0, CLASSES, rows))


def binary_scores(rng, rows):
    truth = rng.integers(0, 2, rows)
    return truth, (0.02 + 0.3 * truth + 0.66 * rng.random(rows)).round(2)


def binary_labels(rng, rows):
    truth, scores = binary_scores(rng, rows)
    return truth, (scores > 0.5).astype(int)


def score_matrix(rng, rows):
    return tuple(array.reshape(rows, 3) for array in binary_scores(rng, 3 * rows))


def label_matrix(rng, rows):
    return tuple(array.reshape(rows, 3) for array in binary_labels(rng, 3 * rows))


def probability_rows(rng, rows):
    truth, favoured = labels(rng, rows)
    scores = rng.random((rows, CLASSES)) + 0.4 * np.eye(CLASSES)[favoured]
    return truth, scores / scores.sum(axis=1, keepdims=True)


def one_hot_rows(rng, rows):
    truth, scores = probability_rows(rng, rows)
    return np.eye(CLASSES)[truth], scores


def values(rng, rows):
    truth = rng.lognormal(1, 0.7, rows).round(1) + 0.1
    return truth, truth * rng.lognormal(0, 0.4, rows)


def outputs(rng, rows):
    return tuple(array.reshape(rows, 3) * [1, 2, 5] for array in values(rng, 3 * rows))


def distributions(rng, rows):
    return tuple(rng.dirichlet([2] * CLASSES, (2, rows)))


def members(rng, rows):
    truth, pred = values(rng, rows)
    return truth, (pred[:, None] + rng.normal(size=(rows, 5))).round(1)


def quantiles(rng, rows):
    truth, drawn = members(rng, rows)
    return truth, np.sort(drawn)


def intervals(rng, rows):
    truth, ordered = quantiles(rng, rows)
    return truth, ordered[:, [0, -1]]


def graded(rng, rows):
    """Queries of five items. Many scores tie, and some queries have nothing relevant."""
    relevance = rng.choice(4, (rows, 5), p=[0.6, 0.2, 0.1, 0.1])
    return relevance, (relevance / 2 + rng.normal(size=(rows, 5))).round()


class Case(NamedTuple):
    name: str
    options: dict
    data: Callable
    oracle: Callable
    """Of truth, prediction and `sample_weight`."""

    def metric(self, **more):
        return METRICS[self.name](**self.options, **more)

    def device_options(self):
        """On a device, a metric of each class must be told the classes."""
        has_no_classes = self.name in ("accuracy", "accuracy_score", "zero_one_loss")
        needs_labels = self.data is labels and not has_no_classes
        return {"labels": range(CLASSES)} if needs_labels and "labels" not in self.options else {}

    def __str__(self):
        return f"{self.metric().name}-{self.data.__name__}"


def as_sklearn(name, data, **options):
    return Case(name, options, data, partial(getattr(sk, name), **options))


def exact_mean(term):
    """An oracle in rational arithmetic."""

    def oracle(truth, pred, sample_weight=None):
        weights = np.ones(len(truth)) if sample_weight is None else sample_weight
        weights = [Fraction(weight) for weight in np.asarray(weights, float).tolist()]
        terms = map(term, truth.tolist(), pred.tolist(), strict=True)
        return float(
            sum(w * Fraction(t) for w, t in zip(weights, terms, strict=True)) / sum(weights)
        )

    return oracle


def in_top(k):
    # sorted() is stable, so ties go to the lower index.
    return lambda label, row: label in sorted(range(len(row)), key=lambda j: -row[j])[:k]


def squared_error(truth, pred):
    return (Fraction(truth) - Fraction(pred)) ** 2


def on_argmax(oracle, **options):
    return lambda truth, scores, **weight: oracle(truth, scores.argmax(axis=1), **options, **weight)


def on_logits(oracle):
    def converted(truth, logits, **weight):
        probabilities = special.expit(logits) if logits.ndim == 1 else special.softmax(logits, 1)
        return oracle(truth, probabilities, **weight)

    return converted


def macro_specificity(truth, pred, **weight):
    return np.mean([sk.recall_score(truth != k, pred != k, **weight) for k in range(CLASSES)])


def reliability(truth, pred, sample_weight=None):
    """The frequency, mean probability and weight of each of ten bins."""
    weight = np.ones(len(truth)) if sample_weight is None else sample_weight
    if pred.ndim == 2:
        truth, pred = pred.argmax(axis=1) == truth, pred.max(axis=1)
    bins = np.digitize(pred, np.linspace(0, 1, 11)[1:-1], right=True)
    members = [weight * (bins == number) for number in np.unique(bins)]
    return np.array([[truth @ w / w.sum(), pred @ w / w.sum(), w.sum()] for w in members]).T


def calibration_error(*batch, **weight):
    frequency, probability, rows = reliability(*batch, **weight)
    return np.average(abs(frequency - probability), weights=rows)


def one_against_one(truth, scores, sample_weight=None):
    weight = np.ones(len(truth)) if sample_weight is None else sample_weight
    areas = [
        sk.roc_auc_score(truth == a, scores[:, a], sample_weight=weight * np.isin(truth, [a, b]))
        for a, b in itertools.permutations(range(CLASSES), 2)
    ]
    return np.mean(areas)


def best_by_search(truth, scores, sample_weight=None):
    weight, distinct = (
        np.ones(len(truth)) if sample_weight is None else sample_weight,
        np.unique(scores),
    )

    def point(threshold):
        (no, false), (missed, true) = np.bincount(
            2 * truth + (scores > threshold), weight, 4
        ).reshape(2, 2)
        fscore = 2 * true / (2 * true + false + missed)
        return threshold, fscore, true / (true + false), true / (true + missed), no / (no + false)

    return max(map(point, (distinct[1:] + distinct[:-1])[::-1] / 2), key=lambda point: point[1])


def pearson(truth, pred, sample_weight=None):
    (first, cross), (_, second) = np.cov(truth, pred, aweights=sample_weight)
    return cross / math.sqrt(first * second)


def spearman(truth, pred, sample_weight=None):
    if sample_weight is None:
        return stats.spearmanr(truth, pred).statistic
    ranks = [np.sign(column[:, None] - column) @ sample_weight for column in (truth, pred)]
    return pearson(*ranks, sample_weight)


CASES = [
    Case("accuracy", {}, labels, exact_mean(lambda t, p: t == p)),
    Case("accuracy", {}, probability_rows, exact_mean(in_top(1))),
    Case("accuracy", {"top_k": 2}, probability_rows, exact_mean(in_top(2))),
    Case("accuracy", {"threshold": 0.5}, binary_scores, exact_mean(lambda t, p: t == (p > 0.5))),
    Case(
        "accuracy",
        {"one_hot": True},
        one_hot_rows,
        exact_mean(lambda t, p: in_top(1)(t.index(1), p)),
    ),
    Case("mean_squared_error", {}, values, exact_mean(squared_error)),
    as_sklearn("mean_squared_error", outputs),
    as_sklearn("mean_squared_error", outputs, multioutput="raw_values"),
    as_sklearn("mean_squared_error", outputs, multioutput=[1, 0, 3]),
    as_sklearn("top_k_accuracy_score", probability_rows),
    as_sklearn("accuracy_score", labels),
    as_sklearn("accuracy_score", label_matrix),
    as_sklearn("zero_one_loss", labels, normalize=False),
    as_sklearn("hamming_loss", label_matrix),
    as_sklearn("precision_score", binary_labels),
    as_sklearn("recall_score", labels, average="weighted"),
    as_sklearn("recall_score", label_matrix, average="samples", zero_division=1),
    as_sklearn("f1_score", labels, average="macro"),
    as_sklearn("f1_score", label_matrix, average="micro"),
    Case("f1_score", {"average": None}, probability_rows, on_argmax(sk.f1_score, average=None)),
    Case(
        "f1_score",
        {"threshold": 0.5},
        binary_scores,
        lambda t, p, **w: sk.f1_score(t, p > 0.5, **w),
    ),
    as_sklearn("fbeta_score", labels, beta=2, average="micro", labels=[3, 1]),
    as_sklearn("jaccard_score", labels, average="macro"),
    as_sklearn("precision_recall_fscore_support", labels),
    Case("specificity_score", {}, binary_labels, partial(sk.recall_score, pos_label=0)),
    Case("specificity_score", {"average": "macro"}, labels, macro_specificity),
    Case("negative_predictive_value", {}, binary_labels, partial(sk.precision_score, pos_label=0)),
    as_sklearn("balanced_accuracy_score", labels, adjusted=True),
    as_sklearn("matthews_corrcoef", labels),
    as_sklearn("cohen_kappa_score", labels),
    as_sklearn("cohen_kappa_score", labels, weights="quadratic"),
    as_sklearn("confusion_matrix", labels),
    Case("confusion_matrix", {}, probability_rows, on_argmax(sk.confusion_matrix)),
    as_sklearn("multilabel_confusion_matrix", labels),
    as_sklearn("multilabel_confusion_matrix", label_matrix),
    as_sklearn("classification_report", label_matrix, output_dict=True, zero_division=0),
    as_sklearn("log_loss", binary_scores),
    as_sklearn("log_loss", probability_rows),
    as_sklearn("log_loss", one_hot_rows),
    Case("log_loss", {"from_logits": True}, binary_scores, on_logits(sk.log_loss)),
    Case("log_loss", {"from_logits": True}, probability_rows, on_logits(sk.log_loss)),
    Case("perplexity", {}, probability_rows, lambda *a, **w: np.exp(sk.log_loss(*a, **w))),
    as_sklearn("brier_score_loss", binary_scores),
    Case("brier_score_loss", {}, probability_rows, sk.brier_score_loss),
    Case("brier_score_loss", {"from_logits": True}, binary_scores, on_logits(sk.brier_score_loss)),
    Case(
        "brier_score_loss", {"from_logits": True}, probability_rows, on_logits(sk.brier_score_loss)
    ),
    Case("calibration_error", {"n_bins": 10}, binary_scores, calibration_error),
    Case("calibration_error", {"n_bins": 10}, probability_rows, calibration_error),
    Case(
        "calibration_error",
        {"n_bins": 10, "from_logits": True},
        probability_rows,
        on_logits(calibration_error),
    ),
    Case(
        "calibration_curve",
        {"n_bins": 10},
        binary_scores,
        lambda *a, **w: tuple(reliability(*a, **w)[:2]),
    ),
    as_sklearn("roc_auc_score", binary_scores),
    as_sklearn("roc_auc_score", binary_scores, max_fpr=0.3),
    as_sklearn("roc_auc_score", probability_rows, multi_class="ovr", average="weighted"),
    Case(
        "roc_auc_score",
        {"from_logits": True},
        probability_rows,
        on_logits(partial(sk.roc_auc_score, multi_class="ovr")),
    ),
    Case("roc_auc_score", {"multi_class": "ovo"}, probability_rows, one_against_one),
    as_sklearn("roc_auc_score", score_matrix),
    as_sklearn("average_precision_score", binary_scores),
    as_sklearn("average_precision_score", score_matrix, average="micro"),
    Case("binned_roc_auc", {}, binary_scores, sk.roc_auc_score),
    as_sklearn("roc_curve", binary_scores, drop_intermediate=False),
    as_sklearn("precision_recall_curve", binary_scores),
    Case("best_threshold", {}, binary_scores, best_by_search),
    as_sklearn("root_mean_squared_error", outputs),
    as_sklearn("mean_absolute_error", values),
    as_sklearn("mean_absolute_percentage_error", values),
    Case(
        "symmetric_mean_absolute_percentage_error",
        {},
        values,
        exact_mean(lambda t, p: 2 * abs(t - p) / (t + p)),
    ),
    Case(
        "weighted_mean_absolute_percentage_error",
        {},
        values,
        lambda t, p, **w: sk.mean_absolute_error(t, p, **w) / sk.mean_absolute_error(t, 0 * p, **w),
    ),
    as_sklearn("mean_squared_log_error", values),
    as_sklearn("root_mean_squared_log_error", values),
    as_sklearn("mean_pinball_loss", values, alpha=0.9),
    Case("huber_loss", {"delta": 0.5}, values, exact_mean(lambda t, p: special.huber(0.5, t - p))),
    Case("log_cosh_error", {}, values, exact_mean(lambda t, p: math.log(math.cosh(t - p)))),
    as_sklearn("mean_tweedie_deviance", values, power=1.5),
    as_sklearn("mean_tweedie_deviance", values, power=1.3),
    as_sklearn("mean_poisson_deviance", values),
    as_sklearn("mean_gamma_deviance", values),
    Case("max_error", {}, values, lambda t, p, **_: sk.max_error(t, p)),
    as_sklearn("median_absolute_error", values),
    as_sklearn("median_absolute_error", outputs, multioutput="raw_values"),
    as_sklearn("r2_score", values),
    as_sklearn("r2_score", outputs, multioutput="variance_weighted"),
    as_sklearn("explained_variance_score", outputs),
    Case("pearson_correlation", {}, values, pearson),
    Case("spearman_correlation", {}, values, spearman),
    Case(
        "mean_signed_error",
        {"absolute": True},
        values,
        lambda t, p, sample_weight=None: abs(np.average(p - t, weights=sample_weight)),
    ),
    Case("concordance_correlation", {}, values, oracles.concordance),
    Case("kendall_tau", {}, values, oracles.kendall),
    Case("cosine_similarity", {}, outputs, exact_mean(lambda t, p: 1 - distance.cosine(t, p))),
    Case("kl_divergence", {}, distributions, exact_mean(stats.entropy)),
    Case("crps", {}, members, exact_mean(oracles.crps)),
    Case("crps", {"fair": True}, members, exact_mean(partial(oracles.crps, fair=True))),
    Case(
        "weighted_interval_score",
        {"quantiles": [0.05, 0.25, 0.5, 0.75, 0.95]},
        quantiles,
        exact_mean(partial(oracles.interval_score, alphas=(0.1, 0.5))),
    ),
    Case("interval_coverage", {}, intervals, exact_mean(lambda t, p: p[0] <= t <= p[1])),
    Case("mean_interval_width", {}, intervals, exact_mean(lambda t, p: p[1] - p[0])),
    Case(
        "false_positive_rate",
        {},
        binary_labels,
        lambda t, p, **w: 1 - sk.recall_score(t, p, pos_label=0, **w),
    ),
    Case(
        "false_negative_rate", {}, binary_labels, lambda t, p, **w: 1 - sk.recall_score(t, p, **w)
    ),
    Case("selection_rate", {}, binary_labels, exact_mean(lambda t, p: p)),
    Case("ks_statistic", {}, binary_scores, oracles.widest_gap),
    Case("lift_table", {"n_bins": 7}, binary_scores, partial(oracles.lift, bins=7)),
    Case(
        "calibration_table",
        {"n_bins": 10},
        binary_scores,
        lambda *a, **w: tuple(reliability(*a, **w)),
    ),
    as_sklearn("hinge_loss", binary_scores),
    as_sklearn("hinge_loss", probability_rows),
    as_sklearn("class_likelihood_ratios", binary_labels),
    as_sklearn("det_curve", binary_scores),
    as_sklearn("confusion_matrix_at_thresholds", binary_scores),
    Case("equal_error_rate", {}, binary_scores, oracles.equal_error_rate),
    as_sklearn("d2_log_loss_score", probability_rows),
    as_sklearn("d2_brier_score", binary_scores),
    as_sklearn("d2_tweedie_score", values, power=1.5),
    as_sklearn("d2_pinball_score", values, alpha=0.8),
    as_sklearn("d2_absolute_error_score", outputs),
    as_sklearn("dcg_score", graded, log_base=10),
    as_sklearn("ndcg_score", graded, k=3),
    *(
        Case(name, {"k": 3}, graded, exact_mean(partial(oracles.over_orders, name, 3)))
        for name in oracles.OF_AN_ORDER
        if "dcg" not in name
    ),
    as_sklearn("coverage_error", score_matrix),
    as_sklearn("label_ranking_average_precision_score", score_matrix),
    as_sklearn("label_ranking_loss", score_matrix),
]
