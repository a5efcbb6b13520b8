"""How well scores rank positives above negatives: areas under the ROC and precision curves."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import (
    Array,
    accumulate_last_axis,
    cast,
    get_device,
    get_namespace,
    is_on_host,
    sum_last,
)
from tallymark.errors import InputError
from tallymark.inputs.block import Block
from tallymark.inputs.keys import as_keys
from tallymark.inputs.spec import InputFormat, Label
from tallymark.inputs.validation import Domain
from tallymark.messages import mark_option
from tallymark.metrics.classification.influence import (
    Slopes,
    compute_mean_area_influence,
    compute_precision_slopes,
    compute_roc_slopes,
)
from tallymark.metrics.classification.probabilities import compute_softmax_parts
from tallymark.metrics.classification.roc_area import (
    compute_areas_by_counting,
    compute_one_against_one_area,
    compute_partial_area,
    select_class,
    select_columns,
)
from tallymark.metrics.families import Classification, Excluded, compute_weighted_mean
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.metrics.result_mixin import Basis
from tallymark.statistics import reductions
from tallymark.statistics.histograms import ScaleHistogram
from tallymark.statistics.multilabel import BINARY_TRUTH, select_label_columns
from tallymark.statistics.retained_rows import (
    ReducedRows,
    RetainedRows,
    Rows,
    copy_of,
    copy_validated_predictions,
)
from tallymark.statistics.segments import Groups, sum_by
from tallymark.statistics.sorting import Sorted, sort_by_class
from tallymark.threads import map_in_threads, run_in_parallel

ONE_SCORE_EACH = (
    (InputFormat.PAIRS,),
    "this metric needs one score for each label. Pass the positive class's column",
)

_MANY_GROUPS, _FEW_ROWS = 1000, 128
_DEVICE_SORT_SIZE = 1 << 24
"""The scores that a device sorts at once. Each needs about 80 bytes of scratch."""


def _domain(form: InputFormat) -> Domain | None:
    return BINARY_TRUTH if form is InputFormat.COLUMNS else None


def _keep_scores(block: Block) -> tuple[Array, Array]:
    if block.form is not InputFormat.SCORES:
        return block.truth == 1, copy_validated_predictions(block, _domain(block.form))
    copy_validated_predictions(block.paired(block.truth, reductions.compute_argmax(block)))
    xp, scores = get_namespace(block.pred), copy_of(block.pred)
    with np.errstate(invalid="ignore"):
        labels = cast(ops.whole(block.truth) + 0, xp.int32)  # Adding makes it a copy.
    return labels, xp.reshape(scores, (-1, scores.shape[-1]))


@np.errstate(all="ignore")
def _keep_log_softmax(block: Block) -> tuple[Array, Array]:
    truth, scores = _keep_scores(block)
    if block.form is not InputFormat.SCORES:
        return truth, scores
    winners, rivals = compute_softmax_parts(block)
    scores, top = ops.real(scores), reductions.gather_row_scores(block, winners)[:, None]
    return truth, ops.where(scores == top, 0.0, scores - top) - ops.log1p(rivals)[:, None]


class OfScores(Classification):
    pos_label: Label | None = None
    multilabel: bool | None = None

    arguments: ClassVar[tuple[str, ...]] = ("y_true", "y_score")

    def statistic(self) -> Any:
        keep = _keep_log_softmax if self._options.get("from_logits") else _keep_scores
        return RetainedRows(self.reading("scores"), keep, _domain)

    def reported(self, view: Rows) -> tuple[Array, list[Any]]:
        """The score columns to judge, and their classes."""
        width = view.pred.shape[1]
        columns = select_label_columns(self.labels if view.truth.ndim == 2 else None, width)
        classes = as_keys(self.labels or range(width))
        if self._options.get("exclude") is not None:
            kept = self.kept_positions(classes)
            require(len(kept) > 0, "exclude leaves no class.")
            columns, classes = columns[kept], classes[kept]
        return columns, classes.tolist()


class Area(OfScores):
    """An area for binary scores, and its averages over classes, labels or rows.

    With score rows, `pos_label` picks one class to judge against the rest.
    """

    average: Literal["macro", "weighted", "micro", "samples"] | None = "macro"
    from_logits: bool = False
    exclude: Excluded = None

    sorts_on_device: ClassVar[bool] = True

    def _judges_one_class(self, view: Rows) -> bool:
        return bool(view.pred.ndim == 1 or (self.pos_label is not None and view.truth.ndim == 1))

    def classes_in(self, view: Rows) -> list[Any] | None:
        return None if self.average or self._judges_one_class(view) else self.reported(view)[1]

    def area(self, negatives: Sorted, positives: Sorted) -> Array:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def _area_of(self, *rows: Any) -> Array:
        return self.area(*sort_by_class(*rows))

    def formula(self, view: Rows) -> Any:
        if isinstance(view, ReducedRows):
            values = view.values[id(self)]
            return values[..., 0][()] if self.classes_in(view) is None else values
        return self.compute_value(view)

    def compute_value(self, view: Rows) -> Any:
        require(
            self.exclude is None or not self._judges_one_class(view),
            "exclude needs an average over several classes.",
        )
        if view.pred.ndim == 1:
            return self._area_of(*view)
        if self.pos_label is not None and view.truth.ndim == 1:
            return self._area_of(*select_class(view, self._positive_column(view)))
        if self.average == "samples" and view.truth.ndim == 1:
            raise InputError("average='samples' needs a multilabel matrix, not score rows.")
        columns = self.reported(view)[0]
        if self.average in ("micro", "samples"):
            return self._compute_pooled_area(view, columns)
        areas, support = self._compute_class_areas(view, columns)
        if self.average is None:
            return areas
        return compute_weighted_mean(
            areas, ops.real(areas == areas) * (support if self.average == "weighted" else 1.0)
        )

    def _compute_pooled_area(self, view: Rows, columns: Array) -> Array:
        """The area of all elements, or the mean of each row's."""
        marks, scores, weight, groups = select_columns(view, columns)
        xp, (row_count, width) = get_namespace(scores), scores.shape
        weights = None if weight is None else xp.broadcast_to(weight, scores.shape).ravel()
        units = groups
        if self.average == "samples":
            units = Groups(xp.arange(row_count, device=get_device(scores)), row_count)
        units = units and Groups(xp.repeat(units.codes, width), units.total)
        areas = self._area_of(marks.ravel(), scores.ravel(), weights, units)
        if self.average == "micro":
            return areas
        is_defined = areas == areas
        shares = ops.real(is_defined) * (1.0 if weight is None else xp.max(weight, axis=1))
        return sum_by(groups, xp.where(is_defined, areas, 0.0) * shares) / sum_by(groups, shares)

    def _compute_class_areas(self, view: Rows, columns: Array) -> Array:
        """Each class's area against the rest, and its positives' weight, along the last axis."""

        def compute_area(rows: Rows) -> tuple[Array, Array]:
            negatives, positives = sort_by_class(*rows)
            with np.errstate(all="ignore"):
                return self.area(negatives, positives), positives.total

        if is_on_host(view.pred):
            run = map_in_threads if view.pred.size > 1 << 15 else map
            parts = run(lambda column: compute_area(select_class(view, column)), columns.tolist())
            return np.moveaxis(np.array(list(parts)), 0, -1)
        xp, step, areas = get_namespace(view.pred), max(1, _DEVICE_SORT_SIZE // len(view.pred)), []
        for start in range(0, len(columns), step):
            marks, scores, weight, groups = select_columns(view, columns[start : start + step])
            areas.append(xp.stack(compute_area(Rows(marks.mT, scores.mT, weight.mT, groups))))
        return xp.moveaxis(xp.concat(areas, axis=1), 1, -1)

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("bounded" if self.average in ("micro", "samples") else "area")

    def slopes(self, negatives: Array, positives: Array) -> Slopes:
        """From the weights at each distinct score, ascending."""
        raise NotImplementedError

    def _against_the_rest(self, view: Rows) -> Iterator[Rows]:
        if view.pred.ndim == 1:
            yield view
            return
        is_one = self._judges_one_class(view)
        for column in [self._positive_column(view)] if is_one else self.reported(view)[0].tolist():
            yield select_class(view, column)

    def _positive_column(self, view: Rows) -> int:
        classes: list[Any] = list(self.labels or range(view.pred.shape[1]))
        require(
            self.pos_label in classes,
            f"{mark_option('pos_label', self.pos_label)} has no score column.",
        )
        return classes.index(self.pos_label)

    def influence(self, view: Rows, units: Array | None) -> Array:
        classes = self._against_the_rest(view)
        return compute_mean_area_influence(classes, self.slopes, units, self.average == "weighted")

    def evidence(self, view: Rows) -> Array:
        def total(marks: Array, rows: Rows) -> Array:
            return sum_by(view.groups, marks * (1.0 if rows.weight is None else rows.weight))

        classes = list(self._against_the_rest(view))
        kinds = [total(each.truth, each) for each in classes]
        negatives = [total(~classes[0].truth, classes[0])] if len(classes) == 1 else []
        return np.stack(kinds + negatives, axis=-1)

    def get_basis(self) -> Basis:
        return Basis("positives")

    def count_basis(self, view: Rows) -> float | None:
        is_binary = view.pred.ndim == 1 or self._judges_one_class(view)
        return float(self.evidence(view)[0]) if is_binary else None


@register
class RocAucScore(Area):
    """The chance that a positive outscores a negative, with ties as half. It is exact.

    Score rows are judged one class against the rest, or with `multi_class="ovo"` pair by pair.
    They are ranked as given, or after a softmax with `from_logits`. `max_fpr` gives the
    standardised area up to that false positive rate.

    >>> tm.roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """

    max_fpr: float | None = None
    multi_class: Literal["ovr", "ovo", "raise"] = "ovr"

    undefined: ClassVar[str] = "y_true lacks positives or negatives"

    def statistic(self) -> Any:
        require(
            self.max_fpr is None or 0 < self.max_fpr <= 1, "max_fpr must be above 0 and at most 1."
        )
        if self.multi_class == "ovo":
            require(
                self.average in ("macro", "weighted"),
                "multi_class='ovo' needs average='macro' or 'weighted'.",
            )
            require(self.max_fpr in (None, 1), "max_fpr cannot be used with multi_class='ovo'.")
        return super().statistic()

    def compute_value(self, view: Rows) -> Any:
        require(
            self.multi_class != "ovo" or view.truth.ndim == 1,
            f"multi_class='ovo' needs one class for each row. For one-hot truth pass "
            f"{mark_option('one_hot', True)}.",
        )
        groups, is_whole_area = view.groups, self.max_fpr in (None, 1)
        is_plain = (
            view.pred.ndim == 1 and view.weight is None and self.exclude is None and is_whole_area
        )
        if is_plain and groups and groups.total >= max(_MANY_GROUPS, len(view.pred) / _FEW_ROWS):
            return compute_areas_by_counting(view)
        if (
            self.multi_class == "ovr"
            or self.pos_label is not None
            or view.pred.ndim == view.truth.ndim
        ):
            return super().compute_value(view)
        require(self.multi_class == "ovo", "Score rows need multi_class='ovr' or 'ovo'.")
        return compute_one_against_one_area(
            view, self.reported(view)[0], self.average == "weighted"
        )

    def area(self, negatives: Sorted, positives: Sorted) -> Array:
        if self.max_fpr is not None and self.max_fpr < 1:
            return compute_partial_area(negatives, positives, self.max_fpr)
        beaten, matched = run_in_parallel(
            positives.parallel_size,
            lambda: positives.sum_of(negatives.below(positives, inclusive=False)),
            lambda: positives.sum_of(negatives.below(positives, inclusive=True)),
        )
        return ops.minimum((beaten + matched) / (2 * negatives.total * positives.total), 1.0)

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        if self.max_fpr not in (None, 1) or self.multi_class == "ovo":
            return IntervalMethod("bounded")
        return super().certainty(is_multilabel)._replace(is_chance_of_order=True)

    def slopes(self, negatives: Array, positives: Array) -> Slopes:
        return compute_roc_slopes(negatives, positives)


@register
class AveragePrecisionScore(Area):
    """The mean, over the positives, of the precision at each one's score.

    >>> round(tm.average_precision_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 4)
    0.8333
    """

    undefined: ClassVar[str] = "y_true has no positives"

    def area(self, negatives: Sorted, positives: Sorted) -> Array:
        false, true = run_in_parallel(
            positives.parallel_size,
            lambda: negatives.above(positives, inclusive=True),
            lambda: positives.above(positives, inclusive=True),
        )
        return positives.sum_of(true / (true + false)) / positives.total

    def slopes(self, negatives: Array, positives: Array) -> Slopes:
        return compute_precision_slopes(negatives, positives)


class BoundedAuc(NamedTuple):
    value: Any
    low: Any
    high: Any


@register
class BinnedRocAuc(OfScores):
    """The AUC of binary scores from a histogram of fixed size, whatever their scale.

    Scores within about 1 part in 128 of each other share a bin and count as ties. `with_bounds`
    also gives the least and the most that the exact AUC can be.

    >>> tm.binned_roc_auc([0, 0, 1, 1], [0.001, 0.002, 0.003, 0.004])
    1.0
    >>> tm.binned_roc_auc([0, 0, 1, 1], [10, 1000, 1001, 2000], with_bounds=True)
    BoundedAuc(value=0.875, low=0.75, high=1.0)
    """

    with_bounds: bool = False

    undefined: ClassVar[str] = RocAucScore.undefined

    @property
    def is_scalar(self) -> bool:
        return not self.with_bounds

    def statistic(self) -> ScaleHistogram:
        return ScaleHistogram(self.reading("scores", needs=ONE_SCORE_EACH))

    def formula(self, view: list[Array]) -> Any:
        negatives, positives = view
        up_to = accumulate_last_axis(negatives)
        pairs = up_to[..., -1] * sum_last(positives)
        low, high = (sum_last(positives * beaten) / pairs for beaten in (up_to - negatives, up_to))
        return BoundedAuc((low + high) / 2, low, high) if self.with_bounds else (low + high) / 2

    def empty_result(self) -> Any:
        return BoundedAuc(math.nan, math.nan, math.nan) if self.with_bounds else math.nan

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("bounded", is_chance_of_order=True)

    def evidence(self, view: list[Array]) -> Array:
        return np.stack(list(map(sum_last, view)), axis=-1)
