# Made by tools/generate.py, so that editors see each function's own options.
from collections.abc import Sequence
from typing import Any, Literal

from tallymark.metrics.classification.accuracy import Accuracy
from tallymark.metrics.classification.accuracy import TopKAccuracyScore
from tallymark.metrics.classification.agreement import AccuracyScore
from tallymark.metrics.classification.agreement import BalancedAccuracyScore
from tallymark.metrics.classification.agreement import CohenKappaScore
from tallymark.metrics.classification.agreement import HammingLoss
from tallymark.metrics.classification.agreement import MatthewsCorrcoef
from tallymark.metrics.classification.agreement import ZeroOneLoss
from tallymark.metrics.classification.auc import AveragePrecisionScore
from tallymark.metrics.classification.auc import BinnedRocAuc
from tallymark.metrics.classification.auc import RocAucScore
from tallymark.metrics.classification.calibration import CalibrationCurve
from tallymark.metrics.classification.calibration import CalibrationError
from tallymark.metrics.classification.calibration import CalibrationTable
from tallymark.metrics.classification.confusion import ClassificationReport
from tallymark.metrics.classification.confusion import ConfusionMatrix
from tallymark.metrics.classification.confusion import MultilabelConfusionMatrix
from tallymark.metrics.classification.curves import ConfusionMatrixAtThresholds
from tallymark.metrics.classification.curves import DetCurve
from tallymark.metrics.classification.curves import EqualErrorRate
from tallymark.metrics.classification.curves import PrecisionRecallCurve
from tallymark.metrics.classification.curves import RocCurve
from tallymark.metrics.classification.hinge import HingeLoss
from tallymark.metrics.classification.precision_recall import ClassLikelihoodRatios
from tallymark.metrics.classification.precision_recall import F1Score
from tallymark.metrics.classification.precision_recall import FalseNegativeRate
from tallymark.metrics.classification.precision_recall import FalsePositiveRate
from tallymark.metrics.classification.precision_recall import FbetaScore
from tallymark.metrics.classification.precision_recall import JaccardScore
from tallymark.metrics.classification.precision_recall import NegativePredictiveValue
from tallymark.metrics.classification.precision_recall import PrecisionRecallFscoreSupport
from tallymark.metrics.classification.precision_recall import PrecisionScore
from tallymark.metrics.classification.precision_recall import RecallScore
from tallymark.metrics.classification.precision_recall import SelectionRate
from tallymark.metrics.classification.precision_recall import SpecificityScore
from tallymark.metrics.classification.probabilities import BrierScoreLoss
from tallymark.metrics.classification.probabilities import LogLoss
from tallymark.metrics.classification.probabilities import Perplexity
from tallymark.metrics.classification.thresholds import BestThreshold
from tallymark.metrics.classification.thresholds import KsStatistic
from tallymark.metrics.classification.thresholds import LiftTable
from tallymark.metrics.forecasting.probabilistic import Crps
from tallymark.metrics.forecasting.probabilistic import IntervalCoverage
from tallymark.metrics.forecasting.probabilistic import MeanIntervalWidth
from tallymark.metrics.forecasting.probabilistic import WeightedIntervalScore
from tallymark.metrics.regression.d2 import D2AbsoluteErrorScore
from tallymark.metrics.regression.d2 import D2BrierScore
from tallymark.metrics.regression.d2 import D2LogLossScore
from tallymark.metrics.regression.d2 import D2PinballScore
from tallymark.metrics.regression.d2 import D2TweedieScore
from tallymark.metrics.regression.deviances import MeanGammaDeviance
from tallymark.metrics.regression.deviances import MeanPoissonDeviance
from tallymark.metrics.regression.deviances import MeanTweedieDeviance
from tallymark.metrics.regression.explained_variance import ConcordanceCorrelation
from tallymark.metrics.regression.explained_variance import ExplainedVarianceScore
from tallymark.metrics.regression.explained_variance import PearsonCorrelation
from tallymark.metrics.regression.explained_variance import R2Score
from tallymark.metrics.regression.mean_errors import HuberLoss
from tallymark.metrics.regression.mean_errors import LogCoshError
from tallymark.metrics.regression.mean_errors import MeanAbsoluteError
from tallymark.metrics.regression.mean_errors import MeanAbsolutePercentageError
from tallymark.metrics.regression.mean_errors import MeanPinballLoss
from tallymark.metrics.regression.mean_errors import MeanSignedError
from tallymark.metrics.regression.mean_errors import MeanSquaredError
from tallymark.metrics.regression.mean_errors import MeanSquaredLogError
from tallymark.metrics.regression.mean_errors import RootMeanSquaredError
from tallymark.metrics.regression.mean_errors import RootMeanSquaredLogError
from tallymark.metrics.regression.mean_errors import SymmetricMeanAbsolutePercentageError
from tallymark.metrics.regression.mean_errors import WeightedMeanAbsolutePercentageError
from tallymark.metrics.regression.order_statistics import KendallTau
from tallymark.metrics.regression.order_statistics import MaxError
from tallymark.metrics.regression.order_statistics import MedianAbsoluteError
from tallymark.metrics.regression.order_statistics import SpearmanCorrelation
from tallymark.metrics.regression.vectors import CosineSimilarity
from tallymark.metrics.regression.vectors import KlDivergence
from tallymark.metrics.retrieval.label_ranking import CoverageError
from tallymark.metrics.retrieval.label_ranking import LabelRankingAveragePrecisionScore
from tallymark.metrics.retrieval.label_ranking import LabelRankingLoss
from tallymark.metrics.retrieval.pass_at_k import PassAtK
from tallymark.metrics.retrieval.ranked_lists import DcgScore
from tallymark.metrics.retrieval.ranked_lists import HitRate
from tallymark.metrics.retrieval.ranked_lists import MeanAveragePrecision
from tallymark.metrics.retrieval.ranked_lists import MeanReciprocalRank
from tallymark.metrics.retrieval.ranked_lists import NdcgScore
from tallymark.metrics.retrieval.ranked_lists import PrecisionAtK
from tallymark.metrics.retrieval.ranked_lists import RecallAtK
from tallymark.metrics.base import Metric

METRICS: dict[str, type[Metric]]

__all__ = [
    "Accuracy",
    "AccuracyScore",
    "AveragePrecisionScore",
    "BalancedAccuracyScore",
    "BestThreshold",
    "BinnedRocAuc",
    "BrierScoreLoss",
    "CalibrationCurve",
    "CalibrationError",
    "CalibrationTable",
    "ClassLikelihoodRatios",
    "ClassificationReport",
    "CohenKappaScore",
    "ConcordanceCorrelation",
    "ConfusionMatrix",
    "ConfusionMatrixAtThresholds",
    "CosineSimilarity",
    "CoverageError",
    "Crps",
    "D2AbsoluteErrorScore",
    "D2BrierScore",
    "D2LogLossScore",
    "D2PinballScore",
    "D2TweedieScore",
    "DcgScore",
    "DetCurve",
    "EqualErrorRate",
    "ExplainedVarianceScore",
    "F1Score",
    "FalseNegativeRate",
    "FalsePositiveRate",
    "FbetaScore",
    "HammingLoss",
    "HingeLoss",
    "HitRate",
    "HuberLoss",
    "IntervalCoverage",
    "JaccardScore",
    "KendallTau",
    "KlDivergence",
    "KsStatistic",
    "LabelRankingAveragePrecisionScore",
    "LabelRankingLoss",
    "LiftTable",
    "LogCoshError",
    "LogLoss",
    "MatthewsCorrcoef",
    "MaxError",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanAveragePrecision",
    "MeanGammaDeviance",
    "MeanIntervalWidth",
    "MeanPinballLoss",
    "MeanPoissonDeviance",
    "MeanReciprocalRank",
    "MeanSignedError",
    "MeanSquaredError",
    "MeanSquaredLogError",
    "MeanTweedieDeviance",
    "MedianAbsoluteError",
    "MultilabelConfusionMatrix",
    "NdcgScore",
    "NegativePredictiveValue",
    "PassAtK",
    "PearsonCorrelation",
    "Perplexity",
    "PrecisionAtK",
    "PrecisionRecallCurve",
    "PrecisionRecallFscoreSupport",
    "PrecisionScore",
    "R2Score",
    "RecallAtK",
    "RecallScore",
    "RocAucScore",
    "RocCurve",
    "RootMeanSquaredError",
    "RootMeanSquaredLogError",
    "SelectionRate",
    "SpearmanCorrelation",
    "SpecificityScore",
    "SymmetricMeanAbsolutePercentageError",
    "TopKAccuracyScore",
    "WeightedIntervalScore",
    "WeightedMeanAbsolutePercentageError",
    "ZeroOneLoss",
    "accuracy",
    "accuracy_score",
    "average_precision_score",
    "balanced_accuracy_score",
    "best_threshold",
    "binned_roc_auc",
    "brier_score_loss",
    "calibration_curve",
    "calibration_error",
    "calibration_table",
    "class_likelihood_ratios",
    "classification_report",
    "cohen_kappa_score",
    "concordance_correlation",
    "confusion_matrix",
    "confusion_matrix_at_thresholds",
    "cosine_similarity",
    "coverage_error",
    "crps",
    "d2_absolute_error_score",
    "d2_brier_score",
    "d2_log_loss_score",
    "d2_pinball_score",
    "d2_tweedie_score",
    "dcg_score",
    "det_curve",
    "equal_error_rate",
    "explained_variance_score",
    "f1_score",
    "false_negative_rate",
    "false_positive_rate",
    "fbeta_score",
    "hamming_loss",
    "hinge_loss",
    "hit_rate",
    "huber_loss",
    "interval_coverage",
    "jaccard_score",
    "kendall_tau",
    "kl_divergence",
    "ks_statistic",
    "label_ranking_average_precision_score",
    "label_ranking_loss",
    "lift_table",
    "log_cosh_error",
    "log_loss",
    "matthews_corrcoef",
    "max_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_average_precision",
    "mean_gamma_deviance",
    "mean_interval_width",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_reciprocal_rank",
    "mean_signed_error",
    "mean_squared_error",
    "mean_squared_log_error",
    "mean_tweedie_deviance",
    "median_absolute_error",
    "multilabel_confusion_matrix",
    "ndcg_score",
    "negative_predictive_value",
    "pass_at_k",
    "pearson_correlation",
    "perplexity",
    "precision_at_k",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "r2_score",
    "recall_at_k",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "root_mean_squared_error",
    "root_mean_squared_log_error",
    "selection_rate",
    "spearman_correlation",
    "specificity_score",
    "symmetric_mean_absolute_percentage_error",
    "top_k_accuracy_score",
    "weighted_interval_score",
    "weighted_mean_absolute_percentage_error",
    "zero_one_loss",
]

def accuracy(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    top_k: int = 1,
    threshold: float | None = None,
    pos_label: bool | int | float | str | None = None,
    dtype: Any = None,
) -> float:
    """The share of elements that are predicted rightly.

    Predictions in the shape of the truth are labels, and must match exactly. With one more axis
    they are score rows, and the true class must be among the `top_k` highest.

    >>> tm.accuracy([0, 2, 2, 1], [0, 1, 2, 1])
    0.75
    >>> tm.accuracy([0, 2], [[0.1, 0.7, 0.2], [0.1, 0.5, 0.4]], top_k=2)
    0.5
    """

def accuracy_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    normalize: bool = True,
    dtype: Any = None,
) -> float:
    """The share of rows that are predicted rightly. A multilabel row must match in full.

    >>> tm.accuracy_score([[1, 0], [1, 1]], [[1, 0], [1, 0]])
    0.5
    """

def average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    average: Literal['macro', 'weighted', 'micro', 'samples'] | None = 'macro',
    from_logits: bool = False,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    dtype: Any = None,
) -> Any:
    """The mean, over the positives, of the precision at each one's score.

    >>> round(tm.average_precision_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 4)
    0.8333
    """

def balanced_accuracy_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    adjusted: bool = False,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    dtype: Any = None,
) -> float:
    """The mean recall of the classes in the truth. `adjusted` rescales it so that chance is 0.

    >>> tm.balanced_accuracy_score([0, 0, 0, 0, 1], [0, 0, 0, 0, 0])
    0.5
    """

def best_threshold(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    beta: float = 1.0,
    min_precision: float | None = None,
    min_recall: float | None = None,
    min_specificity: float | None = None,
    false_positive_cost: float | None = None,
    false_negative_cost: float | None = None,
    confidence: float | None = None,
    dtype: Any = None,
) -> Any:
    """The threshold with the best F-score, or the best one that meets some requirements.

    Under `min_precision` or `min_specificity` the best has the most recall; under `min_recall`
    alone, the most precision. It lies midway between two scores, so passing it back as
    `threshold=` gives the same values. For a multilabel matrix, each field is a vector.

    With `false_positive_cost` or `false_negative_cost` the best has the least total cost, and may
    flag nothing. The other cost is then 1 unless it is given.

    The requirements hold on these rows, and on new ones about half the time. With `confidence`,
    `min_recall` and `min_specificity` each hold on new rows with that probability.

    >>> point = tm.best_threshold([0, 0, 1, 1], [0.1, 0.5, 0.3, 0.9], min_precision=1)
    >>> point.threshold, point.recall
    (0.7, 0.5)
    """

def binned_roc_auc(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    with_bounds: bool = False,
    dtype: Any = None,
) -> float:
    """The AUC of binary scores from a histogram of fixed size, whatever their scale.

    Scores within about 1 part in 128 of each other share a bin and count as ties. `with_bounds`
    also gives the least and the most that the exact AUC can be.

    >>> tm.binned_roc_auc([0, 0, 1, 1], [0.001, 0.002, 0.003, 0.004])
    1.0
    >>> tm.binned_roc_auc([0, 0, 1, 1], [10, 1000, 1001, 2000], with_bounds=True)
    BoundedAuc(value=0.875, low=0.75, high=1.0)
    """

def brier_score_loss(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    scale_by_half: Literal['auto'] | bool = 'auto',
    dtype: Any = None,
) -> float:
    """The mean squared distance between the probabilities and the one-hot truth.

    It is halved for two classes, unless `scale_by_half` says otherwise.

    >>> tm.brier_score_loss([0, 1], [0.25, 0.5])
    0.15625
    """

def calibration_curve(
    y_true: Any,
    y_prob: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    n_bins: int = 5,
    strategy: Literal['uniform', 'quantile'] = 'uniform',
    dtype: Any = None,
) -> Any:
    """The share of positives and the mean probability in each bin that has rows.

    `strategy="quantile"` puts equally many rows in each bin, and retains the rows to do so.

    >>> tm.calibration_curve([0, 1, 1, 1], [0.25, 0.25, 1.0, 1.0])
    Reliability(prob_true=array([0.5, 1. ]), prob_pred=array([0.25, 1.  ]))
    """

def calibration_error(
    y_true: Any,
    y_prob: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    n_bins: int = 15,
    norm: Literal['l1', 'l2', 'max'] = 'l1',
    dtype: Any = None,
) -> float:
    """The gap between probability and frequency, over `n_bins` even bins closed on the right.

    `norm` takes the gaps' weighted mean ("l1", the expected calibration error), root mean square
    or maximum. Score rows are judged by their top class's confidence. For predicted labels with
    a confidence, pass `y_true == y_pred` and the confidence.

    >>> tm.calibration_error([0, 1, 1, 1], [0.25, 0.25, 1.0, 1.0])
    0.125
    """

def calibration_table(
    y_true: Any,
    y_prob: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    n_bins: int = 5,
    strategy: Literal['uniform', 'quantile'] = 'uniform',
    dtype: Any = None,
) -> Any:
    """`calibration_curve`, with the count or weight of the rows in each bin.

    >>> tm.calibration_table([0, 1, 1], [0.25, 0.25, 1.0]).rows
    array([2., 1.])
    """

def class_likelihood_ratios(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    replace_undefined_by: float | Any = ...,
    dtype: Any = None,
) -> Any:
    """How much likelier a positive prediction is for a positive row, and likewise a negative one.

    Of two `labels`, the second is positive. A ratio with a denominator of 0 is
    `replace_undefined_by`: NaN, 1, or a dict with the keys "LR+" and "LR-".

    >>> tm.class_likelihood_ratios([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 0, 1])
    LikelihoodRatios(positive=2.0, negative=0.6666666666666666)
    """

def classification_report(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = 'warn',
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    target_names: Sequence[Any] | None = None,
    digits: int = 2,
    output_dict: bool = False,
    dtype: Any = None,
) -> Any:
    """Precision, recall, F1 and support for each class, with their averages, as text or a dict.

    >>> tm.classification_report([0, 0, 1], [0, 1, 1], output_dict=True)["0"]
    {'precision': 1.0, 'recall': 0.5, 'f1-score': 0.6666666666666666, 'support': 2.0}
    """

def cohen_kappa_score(
    y1: Any,
    y2: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    weights: Literal['linear', 'quadratic'] | None = None,
    replace_undefined_by: float = ...,
    dtype: Any = None,
) -> float:
    """Agreement beyond chance. `weights` makes a miss cost its distance in classes, or its square.

    >>> tm.cohen_kappa_score([0, 0, 1, 1], [0, 1, 1, 1])
    0.5
    """

def concordance_correlation(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """Lin's coefficient: Pearson's, lowered by any difference in mean or in scale.

    >>> tm.concordance_correlation([1, 2, 3], [2, 3, 4])
    0.5714285714285714
    """

def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    normalize: Literal['true', 'pred', 'all'] | None = None,
    dtype: Any = None,
) -> Any:
    """Rows counted by true class (down) and predicted class (across), with the labels sorted.

    >>> tm.confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
    array([[1, 1],
           [0, 1]])
    """

def confusion_matrix_at_thresholds(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> Any:
    """The four counts for scores at or above each threshold, highest first.

    >>> tm.confusion_matrix_at_thresholds([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).tps
    array([1., 1., 2., 2.])
    """

def cosine_similarity(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """The mean cosine of the angle between each row of the truth and its predicted row.

    >>> tm.cosine_similarity([[1, 0], [0, 1]], [[5, 0], [5, 0]])
    0.5
    """

def coverage_error(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """How far down each row's ranking one must go to take in all its true labels.

    >>> tm.coverage_error([[1, 0, 0], [0, 0, 1]], [[0.75, 0.5, 1], [1, 0.2, 0.1]])
    2.5
    """

def crps(
    y_true: Any,
    members: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    fair: bool = False,
    dtype: Any = None,
) -> float:
    """The continuous ranked probability score of an ensemble, with a row of members for each truth.

    It is the members' mean distance from the truth, less half their mean distance from each other.
    `fair` leaves out each member's distance from itself, so that a small ensemble is not penalised.

    >>> tm.crps([2], [[1, 3]]), tm.crps([2], [[1, 3]], fair=True)
    (0.5, 0.0)
    """

def d2_absolute_error_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """1 less the absolute error as a share of that of always predicting the median.

    The rows are retained.

    >>> tm.d2_absolute_error_score([1, 2, 3], [1, 3, 3])
    0.5
    """

def d2_brier_score(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> float:
    """1 less the Brier score as a share of that of always predicting the classes' frequencies.

    >>> tm.d2_brier_score([0, 1], [0.25, 0.75])
    0.75
    """

def d2_log_loss_score(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> float:
    """1 less the log loss as a share of that of always predicting the classes' frequencies.

    >>> tm.d2_log_loss_score([0, 1], [0.5, 0.5])
    0.0
    """

def d2_pinball_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    alpha: float = 0.5,
    dtype: Any = None,
) -> Any:
    """1 less the pinball loss as a share of that of always predicting the `alpha` quantile.

    The rows are retained.

    >>> tm.d2_pinball_score([1, 2, 3], [1, 3, 3], alpha=0.75)
    0.6666666666666667
    """

def d2_tweedie_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    power: float = 0.0,
    dtype: Any = None,
) -> float:
    """1 less the Tweedie deviance as a share of that of always predicting the mean.

    With `power=0` it is R². With any other it loses two digits each time the truth's spread falls
    tenfold beside its mean, and is NaN at about a millionth.

    >>> round(tm.d2_tweedie_score([1, 2, 3], [1, 2, 4], power=1), 4)
    0.7383
    """

def dcg_score(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int | None = None,
    ties: Literal['average', 'trec'] = 'average',
    ignore_index: int | float | None = None,
    gain: Literal['linear', 'exponential'] = 'linear',
    ignore_ties: bool = False,
    log_base: float = 2.0,
    dtype: Any = None,
) -> float:
    """The discounted cumulative gain: the sum of `gain / log(rank + 1)` over the top `k`.

    The gain is the relevance, or with `gain="exponential"` `2 ** relevance - 1`.

    >>> tm.dcg_score([[3, 0, 2]], [[0.9, 0.5, 0.1]])
    4.0
    """

def det_curve(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    drop_intermediate: bool = False,
    dtype: Any = None,
) -> Any:
    """False positive and false negative rates at each threshold, lowest first.

    It runs from the last threshold that misses no positive to the first that flags no negative.

    >>> tm.det_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).fnr
    array([0. , 0.5, 0.5])
    """

def equal_error_rate(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> float:
    """The false positive rate at which the ROC curve, drawn straight, has as many false negatives.

    >>> tm.equal_error_rate([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.5
    """

def explained_variance_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values', 'variance_weighted'] | Sequence[float] = 'uniform_average',
    force_finite: bool = False,
    dtype: Any = None,
) -> Any:
    """1 less the errors' variance as a share of the truth's. Unlike R², it forgives a bias.

    >>> tm.explained_variance_score([1, 2, 3], [11, 12, 13])
    1.0
    """

def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = 'warn',
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """The harmonic mean of precision and recall.

    >>> tm.f1_score([1, 1, 0, 0], [1, 0, 1, 1])
    0.4
    """

def false_negative_rate(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = ...,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """Of the rows that belong to a class, the share not predicted as it.

    >>> tm.false_negative_rate([1, 1, 0], [1, 0, 0])
    0.5
    """

def false_positive_rate(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = ...,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """Of the rows outside a class, the share predicted as it.

    >>> tm.false_positive_rate([1, 0, 0, 0, 0], [1, 0, 0, 0, 1])
    0.25
    """

def fbeta_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    beta: float,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = 'warn',
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """The harmonic mean of precision and recall, with recall weighted `beta ** 2` times as much.

    >>> round(tm.fbeta_score([1, 1, 0, 0], [1, 0, 1, 1], beta=2), 4)
    0.4545
    """

def hamming_loss(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> float:
    """The share of labels that are wrong, counting each element of a multilabel matrix.

    >>> tm.hamming_loss([[1, 0], [1, 1]], [[1, 0], [1, 0]])
    0.25
    """

def hinge_loss(
    y_true: Any,
    pred_decision: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> float:
    """The mean of `max(0, 1 - margin)`, as a support vector machine minimises it.

    The margin is a binary score with the truth's sign, or the true class's score less the best of
    the others.

    >>> tm.hinge_loss([0, 1], [-2.0, 0.5])
    0.25
    """

def hit_rate(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int = 10,
    ties: Literal['average', 'trec'] = 'average',
    ignore_index: int | float | None = None,
    dtype: Any = None,
) -> float:
    """The share of queries with a relevant item in the top `k`.

    >>> tm.hit_rate([0, 2], [[0.9, 0.5, 0.1], [0.9, 0.5, 0.1]], k=2)  # the one relevant column
    0.5
    """

def huber_loss(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    delta: float = 1.0,
    dtype: Any = None,
) -> Any:
    """Half the squared error up to `delta`, and linear beyond it.

    >>> tm.huber_loss([0, 0], [1, 3], delta=1)
    1.5
    """

def interval_coverage(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """The share of truths that lie in their `[low, high]`, ends included.

    Wider intervals always cover more, so read it beside `mean_interval_width`.

    >>> tm.interval_coverage([1, 5], [[0, 2], [6, 9]])
    0.5
    """

def jaccard_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = 'warn',
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """Intersection over union of the rows that belong to a class and those predicted as it.

    >>> tm.jaccard_score([1, 1, 0, 0], [1, 0, 1, 1])
    0.25
    """

def kendall_tau(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """Pairs of rows in the same order less those in opposite orders, as a share: tau-b.

    It allows for ties. The rows are retained.

    >>> tm.kendall_tau([1, 2, 3], [1, 3, 2])
    0.3333333333333333
    """

def kl_divergence(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """The mean over rows of `sum(y_true * log(y_true / y_pred))`, in nats.

    Each row is a distribution. A true share that is predicted as 0 makes it infinite.

    >>> round(tm.kl_divergence([[1, 0]], [[0.5, 0.5]]), 6)
    0.693147
    """

def ks_statistic(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> float:
    """The widest gap between the shares of positives and of negatives above any threshold.

    It is the two-sample statistic of Kolmogorov and Smirnov.

    >>> tm.ks_statistic([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.5
    """

def label_ranking_average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """For each true label, the share of true ones among those scored as high. With none it is 1.

    >>> tm.label_ranking_average_precision_score([[1, 0, 0]], [[0.75, 0.5, 1]])
    0.5
    """

def label_ranking_loss(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """The share of each row's pairs of a true and a false label that are not in the right order.

    >>> tm.label_ranking_loss([[1, 0, 0]], [[0.75, 0.5, 1]])
    0.5
    """

def lift_table(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    n_bins: int = 10,
    dtype: Any = None,
) -> Any:
    """What acting on the highest scores gives, for each of `n_bins` growing shares of the rows.

    `gain` is the share of the positives that they hold, and `lift` that over their `share` of the
    rows. `bin_lift` is for the last bin alone, and `threshold` is its lowest score. Tied scores are
    split evenly.

    >>> table = tm.lift_table([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], n_bins=4)
    >>> table.gain, table.lift.round(2)
    (array([0.5, 0.5, 1. , 1. ]), array([2.  , 1.  , 1.33, 1.  ]))
    """

def log_cosh_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `log(cosh(y_true - y_pred))`, which does not overflow.

    >>> round(tm.log_cosh_error([0], [1000]), 4)
    999.3069
    """

def log_loss(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    eps: float = 2.220446049250313e-16,
    soft: bool = False,
    normalize: bool = True,
    dtype: Any = None,
) -> float:
    """The mean of minus the log of the true class's probability: the cross-entropy, in nats.

    One prediction for each label is the positive class's probability. Rows of truth may be soft, as
    in mixup and distillation; beside single predictions a soft truth needs `soft=True`.

    >>> round(tm.log_loss([[0.75, 0.25]], [[0.5, 0.5]]), 6)
    0.693147
    >>> round(tm.log_loss([0, 1], [[0.75, 0.25], [0.125, 0.875]]), 6)
    0.210607
    """

def matthews_corrcoef(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    dtype: Any = None,
) -> float:
    """The correlation between the true and the predicted classes, from -1 to 1.

    >>> round(tm.matthews_corrcoef([1, 1, 1, 0], [1, 0, 1, 1]), 4)
    -0.3333
    """

def max_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """The largest absolute error. A weight matters only if it is 0.

    >>> tm.max_error([0, 0], [1, -7])
    7.0
    """

def mean_absolute_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `abs(y_true - y_pred)`.

    >>> tm.mean_absolute_error([0, 0], [1, -7])
    4.0
    """

def mean_absolute_percentage_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `abs(y_true - y_pred) / abs(y_true)`, as a fraction.

    >>> tm.mean_absolute_percentage_error([100, 200], [150, 200])
    0.25
    """

def mean_average_precision(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int | None = None,
    ties: Literal['average', 'trec'] = 'average',
    ignore_index: int | float | None = None,
    dtype: Any = None,
) -> float:
    """The precision at each relevant item in the top `k`, summed and divided by all the relevant.

    >>> tm.mean_average_precision([[1, 0, 0, 1]], [[4, 3, 2, 1]])
    0.75
    """

def mean_gamma_deviance(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `2 * (log(y_pred / y_true) + y_true / y_pred - 1)`.

    >>> round(tm.mean_gamma_deviance([2, 4], [1, 4]), 4)
    0.3069
    """

def mean_interval_width(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """The mean of `high - low`, for a `[low, high]` beside each truth.

    >>> tm.mean_interval_width([1, 5], [[0, 2], [6, 9]])
    2.5
    """

def mean_pinball_loss(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    alpha: float = 0.5,
    dtype: Any = None,
) -> Any:
    """The loss that the `alpha` quantile minimises: too low costs `alpha`, too high the rest.

    >>> tm.mean_pinball_loss([4, 4], [0, 4], alpha=0.75)
    1.5
    """

def mean_poisson_deviance(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `2 * (y_true * log(y_true / y_pred) - y_true + y_pred)`.

    >>> tm.mean_poisson_deviance([0, 4], [1, 4])
    1.0
    """

def mean_reciprocal_rank(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int | None = None,
    ties: Literal['average', 'trec'] = 'average',
    ignore_index: int | float | None = None,
    dtype: Any = None,
) -> float:
    """1 over the rank of each query's first relevant item, or 0 if none is in the top `k`.

    >>> tm.mean_reciprocal_rank([[0, 1, 1]], [[0.9, 0.5, 0.1]])
    0.5
    """

def mean_signed_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    absolute: bool = False,
    dtype: Any = None,
) -> Any:
    """The mean of `y_pred - y_true`: the bias, above 0 if the predictions run high.

    Neither direction is better, so to compare models pass `absolute=True` for its size.

    >>> tm.mean_signed_error([10, 10], [13, 9])
    1.0
    """

def mean_squared_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `(y_true - y_pred) ** 2`.

    >>> tm.mean_squared_error([3, 4, 5], [2, 4, 6])
    0.6666666666666666
    """

def mean_squared_log_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `(log(1 + y_true) - log(1 + y_pred)) ** 2`.

    >>> round(tm.mean_squared_log_error([0, 3], [1, 3]), 4)
    0.2402
    """

def mean_tweedie_deviance(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    power: float = 0.0,
    dtype: Any = None,
) -> Any:
    """The deviance for a variance of `mean ** power`: 0 is normal, 1 Poisson and 2 gamma.

    >>> round(tm.mean_tweedie_deviance([0, 4], [1, 4], power=1.5), 6)
    2.0
    """

def median_absolute_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The median of `abs(y_true - y_pred)`. It is exact, so the errors are retained.

    >>> tm.median_absolute_error([0, 0, 0], [1, -2, 70])
    2.0
    """

def multilabel_confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    samplewise: bool = False,
    dtype: Any = None,
) -> Any:
    """`[[true negatives, false positives], [false negatives, true positives]]` for each class.

    With `samplewise` it is for each row of a multilabel matrix instead, and rows are retained.

    >>> tm.multilabel_confusion_matrix([[1, 0], [1, 1]], [[1, 0], [0, 1]])[0]
    array([[0, 0],
           [1, 1]])
    """

def ndcg_score(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int | None = None,
    ties: Literal['average', 'trec'] = 'average',
    ignore_index: int | float | None = None,
    gain: Literal['linear', 'exponential'] = 'linear',
    ignore_ties: bool = False,
    dtype: Any = None,
) -> float:
    """Each query's DCG as a share of that of the best order.

    >>> tm.ndcg_score([[1, 0, 0]], [[0.1, 0.5, 0.9]])
    0.5
    >>> tm.ndcg_score([1, 0, 0, 1], [0.9, 0.1, 0.8, 0.2], k=1, units=["a", "a", "b", "b"])
    0.5
    """

def negative_predictive_value(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = ...,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """Of the rows not predicted as a class, the share that are outside it.

    >>> tm.negative_predictive_value([1, 1, 0, 0], [1, 0, 0, 1])
    0.5
    """

def pass_at_k(
    passed: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int = 1,
    dtype: Any = None,
) -> float:
    """The chance that one of `k` samples of a question passes, estimated without bias from all.

    It takes a row of 0 and 1 for each question, or flat rows with `units=`. A question with fewer
    than `k` samples is an error.

    >>> tm.pass_at_k([1, 0, 0, 0, 0, 0], k=2, units=["a", "a", "a", "a", "b", "b"])
    0.25
    """

def pearson_correlation(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The linear correlation of the truth and the predictions.

    >>> tm.pearson_correlation([1, 2, 3], [1, 3, 2])
    0.5
    """

def perplexity(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    from_logits: bool = False,
    multilabel: bool | None = None,
    eps: float = 2.220446049250313e-16,
    soft: bool = False,
    dtype: Any = None,
) -> float:
    """`exp(log_loss)`: the number of equal choices that would leave the model as unsure.

    >>> round(tm.perplexity([[0, 3]], [[[0.0] * 4] * 2], from_logits=True), 6)
    4.0
    """

def precision_at_k(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int = 10,
    ties: Literal['average', 'trec'] = 'average',
    ignore_index: int | float | None = None,
    dtype: Any = None,
) -> float:
    """The relevant items in the top `k`, divided by `k` even if the query has fewer items.

    >>> tm.precision_at_k([[1, 0, 1]], [[0.9, 0.5, 0.1]], k=2)
    0.5
    """

def precision_recall_curve(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    drop_intermediate: bool = False,
    dtype: Any = None,
) -> Any:
    """Precision and recall for scores at or above each threshold, lowest first, then (1, 0).

    >>> tm.precision_recall_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).recall
    array([1. , 1. , 0.5, 0.5, 0. ])
    """

def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = 'warn',
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    beta: float = 1.0,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = None,
    warn_for: Sequence[str] | Any = ('precision', 'recall', 'f-score'),
    dtype: Any = None,
) -> Any:
    """Precision, recall, F-score and true rows of each class. With an average, support is None.

    >>> tm.precision_recall_fscore_support([0, 0, 1, 1], [0, 1, 1, 1]).recall
    array([0.5, 1. ])
    """

def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = 'warn',
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """Of the rows predicted as a class, the share that belong to it.

    >>> tm.precision_score([1, 1, 0, 0], [1, 0, 1, 1])
    0.3333333333333333
    """

def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values', 'variance_weighted'] | Sequence[float] = 'uniform_average',
    force_finite: bool = False,
    dtype: Any = None,
) -> Any:
    """1 less the squared error as a share of the truth's variance.

    For a constant truth it is NaN, or with `force_finite` 1 if the predictions match and else 0.

    >>> tm.r2_score([1, 2, 3], [1, 2, 4])
    0.5
    """

def recall_at_k(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    units: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int = 10,
    ties: Literal['average', 'trec'] = 'average',
    ignore_index: int | float | None = None,
    dtype: Any = None,
) -> float:
    """The share of each query's relevant items that are in the top `k`.

    >>> tm.recall_at_k([[1, 0, 1]], [[0.9, 0.5, 0.1]], k=2)
    0.5
    """

def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = 'warn',
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """Of the rows that belong to a class, the share predicted as it.

    >>> tm.recall_score(["cat", "cat", "dog"], ["cat", "dog", "dog"], average="macro")
    0.75
    """

def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    average: Literal['macro', 'weighted', 'micro', 'samples'] | None = 'macro',
    from_logits: bool = False,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    max_fpr: float | None = None,
    multi_class: Literal['ovr', 'ovo', 'raise'] = 'ovr',
    dtype: Any = None,
) -> Any:
    """The chance that a positive outscores a negative, with ties as half. It is exact.

    Score rows are judged one class against the rest, or with `multi_class="ovo"` pair by pair.
    They are ranked as given, or after a softmax with `from_logits`. `max_fpr` gives the
    standardised area up to that false positive rate.

    >>> tm.roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """

def roc_curve(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    drop_intermediate: bool = True,
    dtype: Any = None,
) -> Any:
    """False and true positive rates for scores at or above each threshold, highest first.

    >>> tm.roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).tpr
    array([0. , 0.5, 0.5, 1. , 1. ])
    """

def root_mean_squared_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The square root of the mean squared error, taken for each output.

    >>> tm.root_mean_squared_error([0, 0], [1, 7])
    5.0
    """

def root_mean_squared_log_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The square root of the mean squared log error, taken for each output.

    >>> round(tm.root_mean_squared_log_error([0, 3], [1, 3]), 4)
    0.4901
    """

def selection_rate(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = ...,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """The share of all the rows that are predicted as a class.

    Where a direction is needed, as for the worst slices, being selected counts as better.

    >>> tm.selection_rate([1, 1, 0, 0], [1, 0, 0, 0])
    0.25
    """

def spearman_correlation(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The correlation of the ranks, with tied values sharing theirs. The rows are retained.

    >>> tm.spearman_correlation([1, 2, 3], [1, 10, 1000])
    1.0
    """

def specificity_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    zero_division: Literal['warn'] | float = ...,
    exclude: Sequence[bool | int | float | str] | bool | int | float | str | None = None,
    average: Literal['binary', 'micro', 'macro', 'weighted', 'samples'] | None = 'binary',
    dtype: Any = None,
) -> Any:
    """Of the rows outside a class, the share not predicted as it: the true negative rate.

    >>> tm.specificity_score([1, 0, 0, 0, 0], [1, 0, 0, 0, 1])
    0.75
    """

def symmetric_mean_absolute_percentage_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """The mean of `2 * abs(y_true - y_pred) / (abs(y_true) + abs(y_pred))`, from 0 to 2.

    >>> tm.symmetric_mean_absolute_percentage_error([100, 200], [300, 200])
    0.5
    """

def top_k_accuracy_score(
    y_true: Any,
    y_score: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    k: int = 2,
    normalize: bool = True,
    threshold: float | None = None,
    pos_label: bool | int | float | str | None = None,
    dtype: Any = None,
) -> float:
    """The share of rows whose true class is among the `k` highest scores.

    >>> tm.top_k_accuracy_score([0, 2], [[0.1, 0.7, 0.2], [0.1, 0.5, 0.4]], k=2)
    0.5
    """

def weighted_interval_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    quantiles: Sequence[float],
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    dtype: Any = None,
) -> float:
    """Twice the mean pinball loss of a row of quantiles, whose levels are `quantiles`.

    For a median and central intervals, that is the weighted interval score of Bracher and others.
    Quantiles that cross are scored as they stand.

    >>> tm.weighted_interval_score([4], [[1, 2, 3]], quantiles=[0.25, 0.5, 0.75])
    1.6666666666666665
    """

def weighted_mean_absolute_percentage_error(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    multioutput: Literal['uniform_average', 'raw_values'] | Sequence[float] = 'uniform_average',
    dtype: Any = None,
) -> Any:
    """`sum(abs(y_true - y_pred)) / sum(abs(y_true))`, which single zeros in the truth allow.

    >>> tm.weighted_mean_absolute_percentage_error([0, 200], [50, 200])
    0.25
    """

def zero_one_loss(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Sequence[bool | int | float | str] | None = None,
    one_hot: bool = False,
    class_axis: int = -1,
    ignore_index: bool | int | float | str | None = None,
    nan_policy: Literal['raise', 'omit', 'propagate', 'miss'] = 'raise',
    threshold: float | Sequence[float] | None = None,
    pos_label: bool | int | float | str | None = None,
    multilabel: bool | None = None,
    normalize: bool = True,
    dtype: Any = None,
) -> float:
    """The share of rows that are predicted wrongly: 1 less `accuracy_score`.

    >>> tm.zero_one_loss([0, 2, 2, 1], [0, 1, 2, 1])
    0.25
    """
