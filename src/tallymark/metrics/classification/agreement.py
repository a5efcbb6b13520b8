"""Single numbers for how well two labellings agree, over all classes at once."""

import math
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, accumulate_last_axis, get_namespace, sum_last
from tallymark.errors import InputError
from tallymark.inputs.spec import InputFormat, InputSpec
from tallymark.messages import PREDICTION, TRUTH, mark_option
from tallymark.metrics.base import as_count
from tallymark.metrics.classification.averaging import FromCounts
from tallymark.metrics.families import Excluded
from tallymark.metrics.interval_method import IntervalMethod, create_proportion_method
from tallymark.metrics.options import is_nan, require
from tallymark.metrics.registry import register
from tallymark.statistics.class_counts import ClassCounts, ClassMatrix
from tallymark.statistics.count_views import Counts, Matrix

ONE_LABEL_EACH = (
    (InputFormat.PAIRS, InputFormat.SCORES),
    "this metric needs one label for each row, not a multilabel matrix. "
    f"Pass {mark_option('multilabel', False)} to pool the elements (tokens, pixels), or "
    f"{mark_option('one_hot', True)} for one-hot truth",
)


def right_and_wrong(counts: Counts) -> tuple[Array, Array]:
    """Rows. A multilabel row is right only if all of it is."""
    if counts.row_scores is None:
        return sum_last(counts.hits), sum_last(counts.misses)
    return counts.row_scores[..., -1, 0], counts.row_scores[..., -1, 1]


class OfAllClasses(FromCounts):
    """A metric that needs only the totals of hits and misses."""

    def statistic(self) -> ClassCounts:
        pools = self.labels is None and self.threshold is None
        return ClassCounts(self.reading("labels"), pools=pools)

    @property
    def classes(self) -> list[Any]:
        raise AttributeError(f"{self.name} is one number, so it has no classes.")

    def evidence(self, view: Counts) -> None:
        return None


class ShareOfRows(OfAllClasses):
    normalize: bool = True

    counted: ClassVar[int]

    def formula(self, view: Counts) -> Array:
        self.refuse_a_choice(view)
        rows = right_and_wrong(view)
        return rows[self.counted] / (rows[0] + rows[1] if self.normalize else 1)

    @property
    def total(self) -> Any:
        state = self.states()[0]
        rows = (0, 0) if state is None else right_and_wrong(self.statistics[0].view(state))
        return as_count(rows[self.counted])

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return (
            create_proportion_method(1 - 2 * self.counted)
            if self.normalize
            else IntervalMethod("counts")
        )


@register
class AccuracyScore(ShareOfRows):
    """The share of rows that are predicted rightly. A multilabel row must match in full.

    >>> tm.accuracy_score([[1, 0], [1, 1]], [[1, 0], [1, 0]])
    0.5
    """

    counted: ClassVar[int] = 0


@register
class ZeroOneLoss(ShareOfRows):
    """The share of rows that are predicted wrongly: 1 less `accuracy_score`.

    >>> tm.zero_one_loss([0, 2, 2, 1], [0, 1, 2, 1])
    0.25
    """

    higher_is_better: ClassVar[bool | None] = False
    counted: ClassVar[int] = 1


@register
class HammingLoss(OfAllClasses):
    """The share of labels that are wrong, counting each element of a multilabel matrix.

    >>> tm.hamming_loss([[1, 0], [1, 1]], [[1, 0], [1, 0]])
    0.25
    """

    higher_is_better: ClassVar[bool | None] = False

    def formula(self, view: Counts) -> Array:
        if view.rejections is None:
            self.refuse_a_choice(view)
            right, wrong = right_and_wrong(view)
            return wrong / (right + wrong)
        view = self.reported(view)
        wrong = sum_last(view.misses + view.false_alarms)
        return wrong / (wrong + sum_last(view.hits + view.rejections))

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("counts" if is_multilabel else "share")


class OfSingleLabels(FromCounts):
    def formula(self, view: Counts) -> Array:
        if view.row_scores is not None:
            raise InputError(
                f"{TRUTH} and {PREDICTION} are equal 2-D shapes, but {ONE_LABEL_EACH[1]}."
            )
        return self.of_classes(view)

    def of_classes(self, counts: Counts) -> Array:
        raise NotImplementedError


@register
class BalancedAccuracyScore(OfSingleLabels):
    """The mean recall of the classes in the truth. `adjusted` rescales it so that chance is 0.

    >>> tm.balanced_accuracy_score([0, 0, 0, 0, 1], [0, 0, 0, 0, 0])
    0.5
    """

    adjusted: bool = False
    exclude: Excluded = None

    undefined: ClassVar[str] = "y_true has one class, so chance cannot be told from skill"

    def evidence(self, view: Counts) -> Array:
        return self.reported(view).support

    def of_classes(self, counts: Counts) -> Array:
        counts = self.without_excluded(counts) if self.labels is None else self.reported(counts)
        support = counts.support
        recalls = counts.hits / support
        if counts.is_compact and np.count_nonzero(support) == len(support):
            classes = np.float64(len(support))
        else:
            classes, recalls = (
                sum_last(ops.real(support > 0)),
                ops.zero_unless(support > 0, recalls),
            )
        score = sum_last(recalls) / classes
        if not self.adjusted:
            return score
        return ops.where(classes > 1, (score * classes - 1) / (classes - 1), math.nan)


def _chance_of_differing(first: Array, second: Array) -> Array:
    """Unnormalised, for independent draws from two sets of class totals."""
    return sum_last(first * (sum_last(second)[..., None] - second))


@register
class MatthewsCorrcoef(OfSingleLabels):
    """The correlation between the true and the predicted classes, from -1 to 1.

    >>> round(tm.matthews_corrcoef([1, 1, 1, 0], [1, 0, 1, 1]), 4)
    -0.3333
    """

    bounds: ClassVar[tuple[float, float]] = (-1.0, 1.0)
    undefined: ClassVar[str] = "y_true or y_pred has only one class"

    def of_classes(self, counts: Counts) -> Array:
        self.refuse_a_choice(counts)
        support, predicted = counts.support, counts.predicted
        rejections = sum_last(support)[..., None] - support - counts.false_alarms
        covariance = sum_last(counts.hits * rejections - counts.misses * counts.false_alarms)
        spreads = [_chance_of_differing(totals, totals) for totals in (support, predicted)]
        if counts.has_unanswered:  # No answer is one more predicted class.
            spreads[1] = spreads[1] + 2 * counts.unanswered * sum_last(predicted)
        scale = spreads[0] * ops.sqrt(spreads[1] / spreads[0])
        return ops.where(scale > 0, covariance / scale, math.nan)


@register
class CohenKappaScore(OfSingleLabels):
    """Agreement beyond chance. `weights` makes a miss cost its distance in classes, or its square.

    >>> tm.cohen_kappa_score([0, 0, 1, 1], [0, 1, 1, 1])
    0.5
    """

    weights: Literal["linear", "quadratic"] | None = None
    replace_undefined_by: float = math.nan

    bounds: ClassVar[tuple[float, float]] = (-1.0, 1.0)
    undefined: ClassVar[str] = "both labellings have one and the same class"
    arguments: ClassVar[tuple[str, ...]] = ("y1", "y2")

    def statistic(self) -> ClassCounts | ClassMatrix:
        if self.weights is None and self.labels is None:
            return ClassCounts(self.reading("labels"))
        return ClassMatrix(single_label_reading(self)._replace(is_ordinal=self.labels is None))

    def formula(self, view: Any) -> Array:
        kappa = self._of_matrix(view) if isinstance(view, Matrix) else super().formula(view)
        if is_nan(self.replace_undefined_by):
            return kappa
        return ops.where(kappa == kappa, kappa, self.replace_undefined_by)

    def of_classes(self, counts: Counts) -> Array:
        support = counts.support
        expected = _chance_of_differing(support, counts.predicted) / sum_last(support)
        return 1 - sum_last(counts.misses) / (expected + counts.unanswered)

    def _of_matrix(self, matrix: Matrix) -> Array:
        cells = (matrix if self.labels is None else matrix.of(self.label_keys)).cells
        xp = get_namespace(cells)
        first, second = sum_last(cells), xp.sum(cells, axis=-2)
        is_class = xp.ones_like(first) if self.labels else ops.real(first + second > 0)
        places = accumulate_last_axis(is_class)
        distance = abs(places[..., :, None] - places[..., None, :])
        costs = ops.real(distance > 0) if self.weights is None else distance
        costs = costs * costs if self.weights == "quadratic" else costs
        expected = sum_last(first * sum_last(costs * second[..., None, :])) / sum_last(first)
        return 1 - sum_last(sum_last(costs * cells)) / expected


def single_label_reading(metric: FromCounts) -> InputSpec:
    require(
        metric.nan_policy != "miss",
        f"{mark_option('nan_policy', 'miss')} cannot be used here: a matrix of classes has no "
        "column for a missing prediction. Give those a label of their own.",
    )
    return metric.reading("labels", needs=ONE_LABEL_EACH)._replace(allows_miss=False)
