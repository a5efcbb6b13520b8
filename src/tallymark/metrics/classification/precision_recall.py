"""Scores of each class and their averages: precision, recall, F, Jaccard and their kin."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from tallymark import ops
from tallymark.array_utils import Array, sum_last
from tallymark.metrics.classification.averaging import Average, FromCounts, Parts, Ratios, as_counts
from tallymark.metrics.families import raise_or_mask
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import is_nan, require
from tallymark.metrics.registry import register
from tallymark.metrics.result_mixin import Basis
from tallymark.statistics.class_counts import ClassCounts
from tallymark.statistics.count_views import Counts
from tallymark.statistics.multilabel import Ratio


def get_precision_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return hits, hits + false_alarms


def get_recall_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return hits, hits + misses


def get_f_score_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    if beta == 1:
        doubled = hits + hits
        return doubled, doubled + misses + false_alarms
    share = 1 / (1 + beta * beta)
    return hits, hits + (1 - share) * misses + share * false_alarms


def _get_jaccard_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return hits, hits + misses + false_alarms


def _get_specificity_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return rejections, rejections + false_alarms


def _get_npv_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return rejections, rejections + misses


class OneRatio(Ratios):
    average: Average = "binary"

    def formula(self, view: Counts) -> Array:
        return self.averaged(view, self.average)[0]

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        is_share = self.average == "binary" and self._ratios[0].parts is not get_f_score_parts
        return IntervalMethod("share" if is_share else "counts")

    def evidence(self, view: Counts) -> Array | None:
        if self.average == "samples":
            return None
        counts = self.with_negatives(view, self.average)
        counts = (
            self.positive_class(counts)[0] if self.average == "binary" else self.reported(counts)
        )
        if self.average == "macro" and not self.uses_rejections:
            return counts.support
        (ratio,) = self._ratios
        below = ratio.parts(*counts[1:5], ratio.beta)[1]
        return below if self.average == "macro" else below.sum(axis=-1, keepdims=True)

    def get_basis(self) -> Basis | None:
        return _BASES.get(self._ratios[0].parts) if self.average == "binary" else None

    def count_basis(self, view: Counts) -> float | None:
        if not (basis := self.get_basis()):
            return None
        counts = self.positive_class(self.with_negatives(view, self.average))[0]
        if basis.rows == "positives":
            return float(counts.support.sum())
        return float(self._ratios[0].parts(*counts[1:5], 1)[1].sum())


@register
class PrecisionScore(OneRatio):
    """Of the rows predicted as a class, the share that belong to it.

    >>> tm.precision_score([1, 1, 0, 0], [1, 0, 1, 1])
    0.3333333333333333
    """

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(get_precision_parts),)


@register
class RecallScore(OneRatio):
    """Of the rows that belong to a class, the share predicted as it.

    >>> tm.recall_score(["cat", "cat", "dog"], ["cat", "dog", "dog"], average="macro")
    0.75
    """

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(get_recall_parts),)


@register
class F1Score(OneRatio):
    """The harmonic mean of precision and recall.

    >>> tm.f1_score([1, 1, 0, 0], [1, 0, 1, 1])
    0.4
    """

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(get_f_score_parts),)


@register
class FbetaScore(OneRatio):
    """The harmonic mean of precision and recall, with recall weighted `beta ** 2` times as much.

    >>> round(tm.fbeta_score([1, 1, 0, 0], [1, 0, 1, 1], beta=2), 4)
    0.4545
    """

    beta: float

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(get_f_score_parts, self.beta),)


@register
class JaccardScore(OneRatio):
    """Intersection over union of the rows that belong to a class and those predicted as it.

    >>> tm.jaccard_score([1, 1, 0, 0], [1, 0, 1, 1])
    0.25
    """

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(_get_jaccard_parts),)


class OfNegatives(OneRatio):
    zero_division: Literal["warn"] | float = math.nan

    uses_rejections: ClassVar[bool] = True


@register
class SpecificityScore(OfNegatives):
    """Of the rows outside a class, the share not predicted as it: the true negative rate.

    >>> tm.specificity_score([1, 0, 0, 0, 0], [1, 0, 0, 0, 1])
    0.75
    """

    undefined: ClassVar[str] = "y_true has no negative rows"

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(_get_specificity_parts),)


@register
class NegativePredictiveValue(OfNegatives):
    """Of the rows not predicted as a class, the share that are outside it.

    >>> tm.negative_predictive_value([1, 1, 0, 0], [1, 0, 0, 1])
    0.5
    """

    undefined: ClassVar[str] = "no row is predicted negative"

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(_get_npv_parts),)


def _get_fpr_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return false_alarms, rejections + false_alarms


def _get_fnr_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return misses, hits + misses


def _get_selection_rate_parts(
    hits: Array, misses: Array, false_alarms: Array, rejections: Array, beta: float
) -> Parts:
    return hits + false_alarms, hits + misses + false_alarms + rejections


_BASES: dict[object, Basis] = {
    get_precision_parts: Basis("predicted positives", "false positives"),
    get_recall_parts: Basis("positives", "false negatives"),
    get_f_score_parts: Basis("positives"),
    _get_jaccard_parts: Basis("positives"),
    _get_specificity_parts: Basis("negatives", "false positives"),
    _get_npv_parts: Basis("predicted negatives", "false negatives"),
    _get_fpr_parts: Basis("negatives", "false positives"),
    _get_fnr_parts: Basis("positives", "false negatives"),
}


@register
class FalsePositiveRate(OfNegatives):
    """Of the rows outside a class, the share predicted as it.

    >>> tm.false_positive_rate([1, 0, 0, 0, 0], [1, 0, 0, 0, 1])
    0.25
    """

    higher_is_better: ClassVar[bool | None] = False
    undefined: ClassVar[str] = SpecificityScore.undefined

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(_get_fpr_parts),)


@register
class FalseNegativeRate(OneRatio):
    """Of the rows that belong to a class, the share not predicted as it.

    >>> tm.false_negative_rate([1, 1, 0], [1, 0, 0])
    0.5
    """

    zero_division: Literal["warn"] | float = math.nan

    higher_is_better: ClassVar[bool | None] = False
    undefined: ClassVar[str] = "y_true has no positive rows"

    def ratios(self) -> tuple[Ratio, ...]:
        return (Ratio(_get_fnr_parts),)


@register
class SelectionRate(OfNegatives):
    """The share of all the rows that are predicted as a class.

    Where a direction is needed, as for the worst slices, being selected counts as better.

    >>> tm.selection_rate([1, 1, 0, 0], [1, 0, 0, 0])
    0.25
    """

    def ratios(self) -> tuple[Ratio, ...]:
        require(self.nan_policy != "miss", "A missing answer is neither selected nor passed over.")
        return (Ratio(_get_selection_rate_parts),)


class LikelihoodRatios(NamedTuple):
    positive: Any
    negative: Any


@register
class ClassLikelihoodRatios(FromCounts):
    """How much likelier a positive prediction is for a positive row, and likewise a negative one.

    Of two `labels`, the second is positive. A ratio with a denominator of 0 is
    `replace_undefined_by`: NaN, 1, or a dict with the keys "LR+" and "LR-".

    >>> tm.class_likelihood_ratios([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 0, 1])
    LikelihoodRatios(positive=2.0, negative=0.6666666666666666)
    """

    replace_undefined_by: float | Any = math.nan

    higher_is_better: ClassVar[bool | None] = None
    undefined: ClassVar[str] = "there is no positive row, no false positive or no true negative"

    def statistic(self) -> ClassCounts:
        given: Any = self.replace_undefined_by
        is_dict = isinstance(given, dict) and given.keys() == {"LR+", "LR-"}
        require(
            is_dict or given == 1 or is_nan(given),
            f"replace_undefined_by must be NaN, 1 or a dict of 'LR+' and 'LR-', not {given!r}.",
        )
        self._fills = (given["LR+"], given["LR-"]) if is_dict else (given, given)
        require(
            len(self.labels or "ab") == 2, "labels must be the negative and the positive class."
        )
        named = self.labels[1] if self.labels and self.pos_label is None else self.pos_label
        shared = {k: v for k, v in self.settings().items() if k in RecallScore.declared}
        self._rates = RecallScore(**shared).with_options(pos_label=named)
        return self._rates.statistic()

    def formula(self, view: Counts) -> LikelihoodRatios:
        counts = self._rates.with_negatives(view, "binary")
        counts, problem = self._rates.positive_class(counts, "Score one class against the rest.")
        hits, misses, false_alarms, rejections = map(sum_last, counts[1:5])
        odds = (false_alarms + rejections) / (hits + misses)
        ratios = (
            ops.where(below > 0, above / below * odds, float(fill))
            for above, below, fill in (
                (hits, false_alarms, self._fills[0]),
                (misses, rejections, self._fills[1]),
            )
        )
        return LikelihoodRatios(
            *(x if problem is None else raise_or_mask(problem, x, "") for x in ratios)
        )

    def empty_result(self) -> LikelihoodRatios:
        return LikelihoodRatios(math.nan, math.nan)


class ClassScores(NamedTuple):
    precision: Any
    recall: Any
    fscore: Any
    support: Any


@register
class PrecisionRecallFscoreSupport(Ratios):
    """Precision, recall, F-score and true rows of each class. With an average, support is None.

    >>> tm.precision_recall_fscore_support([0, 0, 1, 1], [0, 1, 1, 1]).recall
    array([0.5, 1. ])
    """

    beta: float = 1.0
    average: Average = None
    warn_for: Sequence[str] | Any = ("precision", "recall", "f-score")

    higher_is_better: ClassVar[bool | None] = None

    def ratios(self) -> tuple[Ratio, ...]:
        return (
            Ratio(get_precision_parts),
            Ratio(get_recall_parts),
            Ratio(get_f_score_parts, self.beta),
        )

    def formula(self, view: Counts) -> ClassScores:
        support = None if self.average else as_counts(self.reported(view).support, view.weighted)
        return ClassScores(*self.averaged(view, self.average), support)  # type: ignore[call-arg]

    def empty_result(self) -> ClassScores:
        return ClassScores(math.nan, math.nan, math.nan, None)
