"""Every metric with its data, its options and the libraries that also have it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polarbearings as pb
import polars as pl
import properscoring
import rapidstats.metrics as rapid
import scoringrules
import scors
import torch
import torcheval.metrics
import torchmetrics
from scipy import stats
from sklearn import calibration
from sklearn import metrics as sk
from torch.nn import functional as nn
from torcheval.metrics import functional as te
from torchmetrics import functional as tf
from torchmetrics.functional import classification as tc

from benchmarks import data as made
from benchmarks.data import binary_scores, label_pair, logit_rows, tensor, value_pair
from tallymark.metrics.catalog import METRICS

MACRO = {"average": "macro"}
TEN = {"num_classes": 10}

_LIBRARIES = {
    "sklearn": "scikit-learn",
    "scipy": "SciPy",
    "torch": "PyTorch",
    "rapidstats": "rapidstats",
    "torcheval": "torcheval",
    "torchmetrics": "torchmetrics",
    "polarbearings": "polarbearings",
    "scors": "scors",
    "properscoring": "properscoring",
    "scoringrules": "scoringrules",
    "benchmarks": "by hand",
}
_CLASS_HOMES = {
    "torcheval": [torcheval.metrics],
    "torchmetrics": [torchmetrics.classification, torchmetrics.regression, torchmetrics.text],
}
_IN_POLARBEARINGS = {
    name: name
    for name in METRICS
    if hasattr(pb, name) and "curve" not in name and "dcg" not in name
} | {
    "roc_auc_score": "roc_auc",
    "average_precision_score": "average_precision",
    "brier_score_loss": "brier_score",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "log_cosh_error": "log_cosh_loss",
}


class Peer:
    """Another library's function. `prepare` and `finish` fit it to our data and our result."""

    def __init__(self, function, prepare=None, finish=None, **options):
        self.function, self.options = function, options
        self.prepare, self.finish = prepare or (lambda *pair: pair), finish or (lambda x: x)
        self.library = _LIBRARIES[function.__module__.partition(".")[0]]
        self.takes_tensors = "torch" in self.library.lower()
        if (
            self.library == "torchmetrics"
            and "validate_args" in inspect.signature(function).parameters
        ):
            options["validate_args"] = False
        self._bound = partial(function, **options)

    def arguments(self, truth, pred):
        """The batch as this peer likes it best. Making it is not timed."""
        if not self.takes_tensors:
            return self.prepare(truth, pred)
        return self.prepare(*(x if torch.is_tensor(x) else tensor(x) for x in (pred, truth)))

    def on(self, truth, pred, **more):
        if self.library == "polarbearings":
            return self._on_a_frame(truth, pred, **more)
        call = partial(self._bound, *self.arguments(truth, pred), **more)
        return lambda: self.finish(call())

    def _on_a_frame(self, truth, pred, sample_weight=None):
        weighted = {} if sample_weight is None else {"weight": sample_weight}
        frame = pl.DataFrame({"truth": truth, "pred": pred} | weighted)
        options = {name: name for name in weighted}
        return lambda: frame.select(self._bound("truth", "pred", **options)).item()

    def streaming(self):
        """A new object of the class that goes with the function, if the library has one."""
        wanted = self.function.__name__.replace("_", "")
        for home in _CLASS_HOMES.get(self.library, ()):
            for name in home.__all__:
                if name.lower() == wanted:
                    return getattr(home, name)(**self.options)
        return None


class Entry(NamedTuple):
    name: str
    data: Callable
    options: dict
    peers: list[Peer]
    in_keras: tuple[str, dict] | None
    """The class in `keras.metrics`, and its options."""

    def metric(self, **more):
        return METRICS[self.name](**self.options, **more)


def _entry(name, data, *peers, keras=None, **options):
    """scikit-learn is a peer wherever it has the name."""
    own = [Peer(getattr(sk, name), **options)] if hasattr(sk, name) else []
    if name in _IN_POLARBEARINGS and data is not label_pair:  # Its classes are two.
        own.append(Peer(getattr(pb, _IN_POLARBEARINGS[name]), **options))
    in_keras = (keras, {}) if isinstance(keras, str) else keras
    return Entry(name, data, options, [*peers, *own], in_keras)


def _labels(name, *functions, **more):
    peers = [Peer(function, **TEN) for function in functions]
    return _entry(name, label_pair, *peers, **more)


def _macro(name, *functions, keras=None, **options):
    peers = [Peer(function, **TEN, **MACRO, **options) for function in functions]
    return _entry(name, label_pair, *peers, keras=keras, **MACRO, **options)


def _of(data):
    def entry(name, *peers, **more):
        return _entry(name, data, *(p if isinstance(p, Peer) else Peer(p) for p in peers), **more)

    return entry


_scores, _errors = _of(binary_scores), _of(value_pair)


def _best_f1(curve):
    precision, recall, _ = curve
    return 0, np.nanmax(2 * precision * recall / (precision + recall))


def _as_marks(truth, scores):
    return truth.astype(bool), scores


def _as_tokens(logits, truth):
    return logits[None], truth[None]


def _retrieval(name, kind, **options):
    def peer(scores, truth):
        metric = kind(top_k=options.get("k"))
        metric.update(scores, truth, torch.arange(len(truth))[:, None].expand(truth.shape))
        return metric.compute()

    peer.__module__ = "torchmetrics"
    return _entry(name, made.marked_rows, Peer(peer), **options)


def _coverage(truth, ends):
    return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))


def _lowest_scores(truth, scores):
    order = scores.argsort()[::-1]
    ends = np.ceil(np.arange(1, 11) / 10 * len(order)).astype(int) - 1
    return truth[order].cumsum()[ends], scores[order[ends]]


def _two_classes(rows):
    return label_pair(rows, 2)


_LEVELS = np.arange(1, 10) / 10
CATALOGUE = [
    _errors("mean_signed_error", lambda truth, pred: np.mean(pred - truth, dtype=float)),
    _errors("concordance_correlation", tf.concordance_corrcoef),
    _errors("kendall_tau", Peer(stats.kendalltau, finish=lambda r: r[0])),
    _errors("d2_tweedie_score", power=1.5),
    _errors("d2_pinball_score", alpha=0.9),
    _errors("d2_absolute_error_score"),
    _scores("d2_log_loss_score"),
    _scores("d2_brier_score"),
    _scores("hinge_loss", tc.binary_hinge_loss),
    _scores(
        "ks_statistic", Peer(stats.ks_2samp, lambda t, x: (x[t == 0], x[t == 1]), lambda r: r[0])
    ),
    _scores("lift_table", _lowest_scores),
    _scores("calibration_table", calibration.calibration_curve),
    _entry(
        "false_positive_rate", _two_classes, Peer(tc.binary_specificity, finish=lambda x: 1 - x)
    ),
    _entry("false_negative_rate", _two_classes, Peer(te.binary_recall, finish=lambda x: 1 - x)),
    _entry("selection_rate", _two_classes, Peer(lambda _, pred: pred.mean())),
    _scores("det_curve"),
    _scores("confusion_matrix_at_thresholds"),
    _scores("equal_error_rate", tc.binary_eer),
    _entry("class_likelihood_ratios", _two_classes),
    _entry(
        "cosine_similarity", made.distribution_rows, Peer(tf.cosine_similarity, reduction="mean")
    ),
    _entry("kl_divergence", made.distribution_rows, Peer(tf.kl_divergence, lambda p, t: (t, p))),
    _entry(
        "crps",
        made.member_rows,
        Peer(properscoring.crps_ensemble, finish=np.mean),
        Peer(scoringrules.crps_ensemble, finish=np.mean),
    ),
    _entry(
        "weighted_interval_score",
        made.quantile_rows,
        Peer(scoringrules.crps_quantile, finish=np.mean, alpha=_LEVELS),
        quantiles=_LEVELS,
    ),
    _entry("interval_coverage", made.interval_rows, Peer(_coverage)),
    _entry(
        "mean_interval_width", made.interval_rows, Peer(lambda _, x: np.mean(x[:, 1] - x[:, 0]))
    ),
    _entry("dcg_score", made.graded_rows, k=10, ignore_ties=True),
    _entry("ndcg_score", made.graded_rows, k=10, ignore_ties=True),
    _retrieval("mean_reciprocal_rank", torchmetrics.retrieval.RetrievalMRR),
    _retrieval("mean_average_precision", torchmetrics.retrieval.RetrievalMAP),
    _retrieval("precision_at_k", torchmetrics.retrieval.RetrievalPrecision, k=10),
    _retrieval("recall_at_k", torchmetrics.retrieval.RetrievalRecall, k=10),
    _retrieval("hit_rate", torchmetrics.retrieval.RetrievalHitRate, k=10),
    _entry("coverage_error", made.marked_rows, Peer(tc.multilabel_coverage_error, num_labels=20)),
    _entry("label_ranking_average_precision_score", made.marked_rows),
    _entry("label_ranking_loss", made.marked_rows, Peer(tc.multilabel_ranking_loss, num_labels=20)),
]
_ENTRIES = [
    _entry(
        "accuracy",
        label_pair,
        Peer(te.multiclass_accuracy),
        Peer(tc.multiclass_accuracy, **TEN, average="micro"),
        Peer(sk.accuracy_score),
        keras="Accuracy",
    ),
    _labels("accuracy_score", te.multiclass_accuracy, keras="Accuracy"),
    _entry(
        "top_k_accuracy_score",
        logit_rows,
        Peer(te.multiclass_accuracy, k=2),
        Peer(tc.multiclass_accuracy, **TEN, average="micro", top_k=2),
        keras=("SparseTopKCategoricalAccuracy", {"k": 2}),
    ),
    _labels("zero_one_loss"),
    _entry(
        "hamming_loss", label_pair, Peer(tc.multiclass_hamming_distance, **TEN, average="micro")
    ),
    _macro("precision_score", tc.multiclass_precision, te.multiclass_precision),
    _macro("recall_score", tc.multiclass_recall, te.multiclass_recall),
    _macro("f1_score", tc.multiclass_f1_score, te.multiclass_f1_score),
    _macro("fbeta_score", tc.multiclass_fbeta_score, beta=2.0),
    _macro("jaccard_score", tc.multiclass_jaccard_index, keras=("MeanIoU", TEN)),
    _macro("specificity_score", tc.multiclass_specificity),
    _macro("negative_predictive_value", tc.multiclass_negative_predictive_value),
    _labels("precision_recall_fscore_support"),
    _entry("balanced_accuracy_score", label_pair, Peer(te.multiclass_accuracy, **TEN, **MACRO)),
    _labels("matthews_corrcoef", tc.multiclass_matthews_corrcoef),
    _labels("cohen_kappa_score", tc.multiclass_cohen_kappa),
    _labels("confusion_matrix", te.multiclass_confusion_matrix, tc.multiclass_confusion_matrix),
    _labels("multilabel_confusion_matrix"),
    _labels("classification_report", output_dict=True),
    _scores("roc_auc_score", rapid.roc_auc, te.binary_auroc, Peer(scors.roc_auc, _as_marks)),
    _scores("binned_roc_auc", rapid.roc_auc, Peer(tc.binary_auroc, thresholds=200), keras="AUC"),
    _scores(
        "average_precision_score",
        rapid.average_precision,
        te.binary_auprc,
        Peer(scors.average_precision, _as_marks),
    ),
    _scores("roc_curve", tc.binary_roc, drop_intermediate=False),
    _scores("precision_recall_curve", te.binary_precision_recall_curve),
    _scores("best_threshold", Peer(sk.precision_recall_curve, finish=_best_f1)),
    _scores(
        "log_loss",
        Peer(nn.binary_cross_entropy, lambda pred, truth: (pred, truth.to(pred.dtype))),
        keras="BinaryCrossentropy",
    ),
    _entry(
        "perplexity",
        logit_rows,
        Peer(nn.cross_entropy, finish=torch.exp),
        Peer(tf.text.perplexity, _as_tokens),
        Peer(te.perplexity, _as_tokens),
        from_logits=True,
    ),
    _scores("brier_score_loss", rapid.brier_loss),
    _scores("calibration_error", tc.binary_calibration_error),
    _scores("calibration_curve", calibration.calibration_curve),
    _errors(
        "mean_squared_error",
        te.mean_squared_error,
        tf.mean_squared_error,
        rapid.mean_squared_error,
        keras="MeanSquaredError",
    ),
    _errors(
        "root_mean_squared_error",
        Peer(tf.mean_squared_error, squared=False),
        rapid.root_mean_squared_error,
        keras="RootMeanSquaredError",
    ),
    _errors("mean_absolute_error", tf.mean_absolute_error, keras="MeanAbsoluteError"),
    _errors("mean_absolute_percentage_error", tf.mean_absolute_percentage_error),
    _errors(
        "symmetric_mean_absolute_percentage_error", tf.symmetric_mean_absolute_percentage_error
    ),
    _errors("weighted_mean_absolute_percentage_error", tf.weighted_mean_absolute_percentage_error),
    _errors(
        "mean_squared_log_error", tf.mean_squared_log_error, keras="MeanSquaredLogarithmicError"
    ),
    _errors("root_mean_squared_log_error"),
    _errors("mean_pinball_loss"),
    _errors("huber_loss", nn.huber_loss),
    _errors("log_cosh_error", tf.log_cosh_error, keras="LogCoshError"),
    _errors("mean_tweedie_deviance", Peer(tf.tweedie_deviance_score, power=1.5), power=1.5),
    _errors("mean_poisson_deviance", Peer(tf.tweedie_deviance_score, power=1)),
    _errors("mean_gamma_deviance", Peer(tf.tweedie_deviance_score, power=2)),
    _errors("max_error"),
    _errors("median_absolute_error"),
    _errors("r2_score", te.r2_score, tf.r2_score, rapid.r2, keras="R2Score"),
    _errors("explained_variance_score", tf.explained_variance),
    _errors(
        "pearson_correlation", tf.pearson_corrcoef, Peer(stats.pearsonr, finish=lambda r: r[0])
    ),
    _errors(
        "spearman_correlation", tf.spearman_corrcoef, Peer(stats.spearmanr, finish=lambda r: r[0])
    ),
]
ENTRIES = {entry.name: entry for entry in _ENTRIES + CATALOGUE}
assert set(ENTRIES) == set(METRICS) - {"pass_at_k"}, "every metric needs an entry"


def libraries(name, truth, pred, **options):
    """Every peer's call for the metric `name`."""
    return {peer.library: peer.on(truth, pred, **options) for peer in ENTRIES[name].peers}


def comparable(result):
    """The part of any contestant's result that all must agree on."""
    if isinstance(result, list):
        return np.concatenate([np.ravel(comparable(each)) for each in result])
    if isinstance(result, dict):
        return result["macro avg"]["f1-score"]
    result = result[1] if isinstance(result, tuple) else result
    return np.asarray(result.double() if torch.is_tensor(result) else result, float)
