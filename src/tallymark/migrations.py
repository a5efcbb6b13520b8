"""Where each path that an earlier release pickled leads now. Rows are added and never removed."""

import importlib
from typing import Any

# The old module within the package, the module to look in now, and names or `old=new` pairs.
_MOVES = (
    ("api.arrays", "tallymark", "compare interval leaderboard"),
    ("api.slices", "tallymark", "find_slices"),
    ("api.tables", "tallymark", "evaluate"),
    ("engines.threads", "tallymark", "get_num_threads set_num_threads"),
    (
        "evaluation.findings",
        "tallymark.stored",
        "ClassScore Confusion ExtremeGap Plot ResultKey UnitCount Findings=EvaluationResult "
        "Outcome=RequirementResult Result=ResultRow",
    ),
    ("evaluation.slice_results", "tallymark.stored", "Condition Range Slice Slices"),
    ("evaluation.slices.features", "tallymark.stored", "Feature"),
    ("evaluation.spec", "tallymark.stored", "Grouping Measure=MetricSpec"),
    ("inputs.reading", "tallymark.stored", "Form=InputFormat Reading=InputSpec"),
    ("keras.adapter", "tallymark.keras", "KerasMetric"),
    ("keras.adapter", "tallymark.stored", "Number=KerasNumber"),
    (
        "keras.named",
        "tallymark.keras",
        "AUC Accuracy BinaryAccuracy BinaryCrossentropy BinaryIoU CategoricalAccuracy "
        "CategoricalCrossentropy F1Score FBetaScore IoU MeanAbsoluteError MeanIoU "
        "MeanSquaredError OneHotIoU OneHotMeanIoU Precision R2Score Recall "
        "RootMeanSquaredError SparseCategoricalAccuracy SparseCategoricalCrossentropy "
        "SparseTopKCategoricalAccuracy TopKCategoricalAccuracy",
    ),
    (
        "lightgbm",
        "tallymark.stored",
        "_ForEstimators=LightGBMEstimatorMetric _ForTrain=LightGBMTrainMetric "
        "_WatchingOne=LightGBMEarlyStopping",
    ),
    ("lightning", "tallymark.stored", "_Collection=LightningCollection _Part=LightningPart"),
    (
        "metrics.agreement",
        "tallymark",
        "AccuracyScore BalancedAccuracyScore CohenKappaScore HammingLoss MatthewsCorrcoef "
        "ZeroOneLoss",
    ),
    ("metrics.base", "tallymark", "Metric"),
    ("metrics.base", "tallymark.migrations", "unpickled=create_metric"),
    ("metrics.calibration", "tallymark.stored", "CalibrationBins Reliability"),
    ("metrics.calibration", "tallymark", "CalibrationCurve CalibrationError CalibrationTable"),
    ("metrics.composite", "tallymark", "Grouped Suite"),
    (
        "metrics.confusion",
        "tallymark",
        "ClassificationReport ConfusionMatrix MultilabelConfusionMatrix",
    ),
    (
        "metrics.curves",
        "tallymark",
        "BestThreshold ConfusionMatrixAtThresholds DetCurve EqualErrorRate "
        "PrecisionRecallCurve RocCurve",
    ),
    (
        "metrics.curves",
        "tallymark.stored",
        "CountsAtThresholds Det OperatingPoint PrecisionRecall Roc",
    ),
    ("metrics.custom", "tallymark", "FromArrays MeanOf MeanOfRows"),
    ("metrics.decisions", "tallymark", "BestThreshold KsStatistic LiftTable"),
    ("metrics.decisions", "tallymark.stored", "Lift OperatingPoint"),
    ("metrics.deviances", "tallymark", "MeanGammaDeviance MeanPoissonDeviance MeanTweedieDeviance"),
    (
        "metrics.forecasts",
        "tallymark",
        "Crps IntervalCoverage MeanIntervalWidth WeightedIntervalScore",
    ),
    ("metrics.hits", "tallymark", "Accuracy TopKAccuracyScore"),
    (
        "metrics.label_ranking",
        "tallymark",
        "CoverageError LabelRankingAveragePrecisionScore LabelRankingLoss",
    ),
    ("metrics.log_keys", "tallymark.stored", "LogKeys"),
    ("metrics.margins", "tallymark", "HingeLoss"),
    ("metrics.mean", "tallymark", "Mean mean"),
    (
        "metrics.mean_errors",
        "tallymark",
        "HuberLoss LogCoshError MeanAbsoluteError MeanAbsolutePercentageError "
        "MeanPinballLoss MeanSignedError MeanSquaredError MeanSquaredLogError "
        "RootMeanSquaredError RootMeanSquaredLogError SymmetricMeanAbsolutePercentageError "
        "WeightedMeanAbsolutePercentageError",
    ),
    (
        "metrics.order_statistics",
        "tallymark",
        "KendallTau MaxError MedianAbsoluteError SpearmanCorrelation",
    ),
    (
        "metrics.per_class",
        "tallymark",
        "ClassLikelihoodRatios F1Score FalseNegativeRate FalsePositiveRate FbetaScore "
        "JaccardScore NegativePredictiveValue PrecisionRecallFscoreSupport PrecisionScore "
        "RecallScore SelectionRate SpecificityScore",
    ),
    ("metrics.per_class", "tallymark.stored", "ClassScores LikelihoodRatios"),
    ("metrics.per_class_array", "tallymark", "PerClass"),
    ("metrics.per_class_array", "tallymark.stored", "labelled=create_per_class"),
    ("metrics.per_unit", "tallymark", "PerUnit"),
    ("metrics.probabilities", "tallymark", "BrierScoreLoss LogLoss Perplexity"),
    ("metrics.ranking", "tallymark", "AveragePrecisionScore BinnedRocAuc RocAucScore"),
    ("metrics.ranking", "tallymark.stored", "BoundedAuc"),
    (
        "metrics.retrieval",
        "tallymark",
        "DcgScore HitRate MeanAveragePrecision MeanReciprocalRank NdcgScore PrecisionAtK RecallAtK",
    ),
    ("metrics.samples", "tallymark", "PassAtK"),
    (
        "metrics.skill",
        "tallymark",
        "D2AbsoluteErrorScore D2BrierScore D2LogLossScore D2PinballScore D2TweedieScore",
    ),
    ("metrics.sweeps", "tallymark", "auc metric_at_thresholds"),
    ("metrics.units", "tallymark.stored", "OfUnitValues OfUnits"),
    (
        "metrics.variance",
        "tallymark",
        "ConcordanceCorrelation ExplainedVarianceScore PearsonCorrelation R2Score",
    ),
    ("metrics.vectors", "tallymark", "CosineSimilarity KlDivergence"),
    ("report.comparison", "tallymark", "Comparison"),
    ("report.comparison", "tallymark.stored", "ComparisonReport"),
    ("report.entries", "tallymark.stored", "Entries=GroupResults Entry=GroupResult"),
    ("report.leaderboard", "tallymark", "Leaderboard"),
    ("report.leaderboard", "tallymark.stored", "_Pairs=LeaderboardPairs"),
    ("report.model", "tallymark.stored", "ClassScore Confusion"),
    ("report.model", "tallymark", "Interval"),
    ("report.model", "types", "GroupScores=SimpleNamespace"),
    ("report.model", "tallymark", "Report"),
    ("report.views", "tallymark", "Comparison Report"),
    ("report.views", "tallymark.stored", "ComparisonReport"),
    ("sources.cells", "tallymark.stored", "Notation=NumberFormat"),
    ("tables.evaluation", "tallymark", "evaluate"),
    ("threads", "tallymark", "get_num_threads set_num_threads"),
    ("torch.distributed", "tallymark.torch", "EvaluationSampler all_ranks"),
    ("torch.loss", "tallymark.torch", "MSELoss mse_loss"),
    ("torch.module", "tallymark.torch", "MetricModule"),
    ("uncertainty.arrays", "tallymark", "compare interval"),
    (
        "uncertainty.differences",
        "tallymark.stored",
        "McNemar=McNemarTests OverTime=TimeBlockTests Student=StudentTests Tests=PairTests",
    ),
    ("uncertainty.outcomes", "tallymark.stored", "SampleSize"),
    ("uncertainty.ranks", "tallymark.stored", "Ranking"),
    ("uncertainty.results", "tallymark.stored", "Difference Gap Standing"),
    ("uncertainty.results", "tallymark", "Interval"),
    ("uncertainty.time_blocks", "tallymark.stored", "BlockErrors"),
    (
        "xgboost",
        "tallymark.stored",
        "_ForEstimators=XGBoostEstimatorMetric _ForTrain=XGBoostTrainMetric "
        "_Restarting=XGBoostEarlyStopping",
    ),
)


def _index_moves() -> dict[str, dict[str, str]]:
    migrations: dict[str, dict[str, str]] = {}
    for old_module, new_module, names in _MOVES:
        paths = migrations.setdefault(f"tallymark.{old_module}", {})
        for name in names.split():
            old_name, _, new_name = name.partition("=")
            paths[old_name] = f"{new_module}.{new_name or old_name}"
    return migrations


MIGRATIONS = _index_moves()
"""By old module and old name, the current path."""


def is_legacy_module(name: str) -> bool:
    """Whether an old path goes through this module or package."""
    return any(f"{module}.".startswith(f"{name}.") for module in MIGRATIONS)


def create_metric(metric_class: str | type) -> Any:
    """The uninitialized metric of an old pickle, which gave a built-in class by its name."""
    if isinstance(metric_class, str):
        return object.__new__(getattr(importlib.import_module("tallymark"), metric_class))
    return object.__new__(metric_class)
