"""Metrics of class counts: which classes they report, and how their ratios are averaged."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host, sum_last
from tallymark.errors import InputError, warn_undefined
from tallymark.inputs.keys import as_keys, check_same_kind
from tallymark.inputs.spec import InputFormat, Label
from tallymark.messages import mark_option
from tallymark.metrics.base import Metric
from tallymark.metrics.families import (
    Classification,
    Excluded,
    compute_weighted_mean,
    raise_or_mask,
    to_constant_like,
)
from tallymark.metrics.interval_method import IntervalMethod
from tallymark.metrics.options import is_nan, require
from tallymark.statistics.class_counts import ClassCounts
from tallymark.statistics.count_views import Counts
from tallymark.statistics.multilabel import Ratio, select_label_columns

type Average = Literal["binary", "micro", "macro", "weighted", "samples"] | None
type Parts = tuple[Array, Array]

_CHOOSE = f"Pass {mark_option('average', 'macro')}, 'micro', 'weighted' or None."


def disable_zero_fill(metric: Metric) -> Metric:
    """A copy that gives NaN if the whole value is 0/0, or `metric` if it takes no default 0."""
    options = metric._options
    if options.get("zero_division") == "warn" and options.get("average") in ("binary", "micro"):
        return metric.with_options(zero_division=math.nan)
    return metric


class FromCounts(Classification):
    """A metric of class counts, from labels, score rows, binary scores or a multilabel matrix."""

    threshold: float | Sequence[float] | None = None
    pos_label: Label | None = None
    multilabel: bool | None = None

    def statistic(self) -> Any:
        return ClassCounts(self.reading("labels"))

    @cached_property
    def label_keys(self) -> Array:
        return as_keys(self.labels or ())

    @property
    def classes(self) -> list[Any]:
        """The label of each entry, in a result that has one for each class."""
        state = self.states()[0]
        if state is None or state.chunks:
            return list(self.labels or ())
        return self.labels_in(self.statistics[0].view(state))

    def labels_in(self, view: Any) -> list[Any]:
        return list(self.reported(view).labels.tolist())

    def classes_in(self, view: Any) -> list[Any] | None:
        return self.labels_in(view) if self._options.get("average", "") is None else None

    def reported(self, counts: Counts) -> Counts:
        """The classes that `labels` names, in its order, or else all but the ignored one."""
        if self.labels is not None and counts.row_scores is not None:
            columns = select_label_columns(self.labels, len(counts.labels))
            counts = counts.at(columns, columns)
        elif self.labels is not None:
            check_same_kind(counts.labels, self.label_keys, ("The data has", "labels= has"))
            counts = counts.of(self.label_keys)
        elif self.ignore_index is not None and counts.row_scores is None:
            others = (counts.labels != self.ignore_index).nonzero()[0]
            counts = counts.at(others, counts.labels[others])
        return self.without_excluded(counts)

    def refuse_other_positives(self, counts: Counts) -> None:
        if counts.row_scores is not None and self.pos_label not in (None, 1):
            raise InputError(
                "In a multilabel matrix 1 is positive, not "
                f"{mark_option('pos_label', self.pos_label)}."
            )

    def refuse_a_choice(self, counts: Counts) -> None:
        """For a metric of all the rows, which `labels` cannot narrow to some classes."""
        if (
            self.labels is None
            or not is_on_host(counts.hits)
            or (self.threshold is not None and counts.row_scores is None)
        ):
            return
        for label in set(counts.labels.tolist()) - {*self.labels, self.ignore_index}:
            raise InputError(
                f"{self.function_name()} is of every class, and {mark_option('labels')} leaves out "
                f"{label!r}. Name them all, or leave the option out."
            )

    def without_excluded(self, counts: Counts) -> Counts:
        if self._options.get("exclude") is None:
            return counts
        kept = self.kept_positions(counts.labels)
        return counts.at(kept, counts.labels[kept])

    def certainty(self, is_multilabel: bool) -> IntervalMethod:
        return IntervalMethod("counts")

    def total_error(self, view: Any, weight: float) -> float:
        """Of a mean over the classes, the wrong labels."""
        if self._options.get("average") == "binary" or not isinstance(view, Counts):
            return super().total_error(view, weight)
        return float(
            view.misses.sum() + (0 if view.row_scores is None else view.false_alarms.sum())
        )

    def evidence(self, view: Any) -> Array | None:
        support: Array = view.support if isinstance(view, Counts) else sum_last(view.cells)
        return support if support.shape[-1] <= 2 else None


class Ratios(FromCounts):
    """One or more ratios of counts, for each class or averaged."""

    zero_division: Literal["warn"] | float = "warn"
    exclude: Excluded = None

    undefined: ClassVar[str] = "its denominator is 0"
    uses_rejections: ClassVar[bool] = False

    def ratios(self) -> tuple[Ratio, ...]:
        raise NotImplementedError

    def statistic(self) -> ClassCounts:
        self._ratios = self.ratios()
        require(
            self.zero_division in ("warn", 0, 1) or is_nan(self.zero_division),
            f"zero_division must be 'warn', 0, 1 or NaN, not {self.zero_division}.",
        )
        require(self._options.get("beta", 1) >= 0, "beta must not be negative.")
        require(
            self.exclude is None or self._options.get("average") not in ("binary", "samples"),
            f"exclude leaves classes out of an average over them. {_CHOOSE}",
        )
        if self._options.get("average") != "samples":
            return ClassCounts(self.reading("labels"))
        needs = (InputFormat.COLUMNS,), "average='samples' needs a multilabel matrix"
        return ClassCounts(self.reading("labels", needs=needs), self.ratios())

    def warn(self, cause: str) -> None:
        # A NaN that zero_division asked for is no news.
        if "zero_division" not in self.settings() or not cause.endswith(self.undefined):
            super().warn(cause)

    def averaged(self, counts: Counts, average: Average) -> list[Array]:
        """The value of each ratio."""
        self.refuse_other_positives(counts)
        if average == "samples":
            return self._over_samples(counts)
        if self.uses_rejections:
            counts = self.with_negatives(counts, average)
        if average == "binary":
            counts, problem = self.positive_class(counts)
        elif self.labels is not None or (average != "micro" and self.ignore_index is not None):
            counts = self.reported(counts)
        else:
            counts = self.without_excluded(counts)
        shown = None
        if self.labels is None and counts.row_scores is None and not counts.is_compact:
            shown = counts.hits + counts.misses + counts.false_alarms > 0
        cells = counts[1:5]
        if average in ("binary", "micro"):
            if shown is not None and self.uses_rejections and average == "micro":
                cells = (*cells[:3], ops.where(shown, counts.rejections, 0.0))
            cells, shown = tuple(None if c is None else sum_last(c) for c in cells), None  # type: ignore[assignment]
        scores = self._divided([ratio.parts(*cells, ratio.beta) for ratio in self._ratios], shown)
        if average == "binary" and problem is not None:
            return [raise_or_mask(problem, score, "") for score in scores]
        if average in ("macro", "weighted"):
            support = counts.support if average == "weighted" else None
            return [self._mean(score, shown, support) for score in scores]
        return scores

    def with_negatives(self, counts: Counts, average: Average) -> Counts:
        is_one_of_two = average == "binary" and counts.has_unanswered
        return counts.seen_from_the_rest() if is_one_of_two else counts.with_rejections()

    def _divided(self, parts: list[Parts], shown: Array | None) -> list[Array]:
        scores, is_filled = [], False
        for above, below in parts:
            if is_on_host(below) and np.count_nonzero(below) == below.size:
                scores.append(above / below)
                continue
            fill = 0.0 if self.zero_division == "warn" else self.zero_division
            scores.append(ops.where(below > 0, above / below, fill))
            if is_on_host(below):
                is_filled |= bool(np.any(below == 0 if shown is None else shown & (below == 0)))
        if is_filled:
            self._warn_of_zeros()
        return scores

    def _warn_of_zeros(self) -> None:
        if self.zero_division == "warn" and self._options.get("warn_for", True):
            warn_undefined(
                f"{self.name} has a denominator of 0, where a class is never predicted or never "
                f"true, and takes 0 for it. Pass {mark_option('zero_division')} to choose the "
                "value."
            )

    def _mean(self, scores: Array, shown: Array | None, support: Array | None) -> Array:
        if is_nan(self.zero_division):
            shown = scores == scores if shown is None else shown & (scores == scores)
        if shown is None and support is None:
            return sum_last(scores) / scores.shape[-1]
        xp = get_namespace(scores)
        weights = xp.ones_like(scores) if shown is None else ops.real(shown)
        if support is not None:
            # As in scikit-learn, classes that all lack support count equally.
            weighted = weights * support
            weights = xp.where(sum_last(weighted)[..., None] > 0, weighted, weights)
        return compute_weighted_mean(scores, weights)

    def _over_samples(self, counts: Counts) -> list[Array]:
        assert counts.row_scores is not None
        scores = []
        for position in range(len(self.ratios())):
            total, undefined, weight = (counts.row_scores[..., position, k] for k in range(3))
            if is_nan(self.zero_division):
                scores.append(total / (weight - undefined))
            else:
                scores.append((total + undefined * (self.zero_division == 1)) / weight)
        if is_on_host(weight) and counts.row_scores[..., :-1, 1].any():
            self._warn_of_zeros()
        return scores

    def positive_class(self, counts: Counts, advice: str = _CHOOSE) -> tuple[Counts, Array | None]:
        """Its counts and, under tracing, whether the labels turned out not to be binary."""
        if counts.row_scores is not None:
            raise InputError(
                f"average='binary' cannot score a multilabel matrix. {advice} For a binary mask, "
                f"pass {mark_option('multilabel', False)} to pool its elements."
            )
        positive = 1 if self.pos_label is None else self.pos_label
        if not is_on_host(counts.hits):
            return counts.of(as_keys([positive])), self._shows_more_classes(counts, positive)
        labels = counts.labels[:5].tolist()  # Enough to tell.
        others = [label for label in labels if label not in (positive, self.ignore_index)]
        if len(others) > 2 or (len(others) == 2 and positive in labels):
            raise InputError(f"average='binary' needs two classes, and there are more. {advice}")
        if self.pos_label is None and others not in ([], [0], [-1]):
            raise InputError(
                f"The labels are {labels}: pass {mark_option('pos_label')} to say which is "
                "positive. Only 0 and 1, -1 and 1, and booleans need none."
            )
        if len(others) == 2 or (others and isinstance(others[0], str) != isinstance(positive, str)):
            raise InputError(
                f"{mark_option('pos_label', positive)} is not among the labels, {labels}."
            )
        if positive in labels:
            at = labels.index(positive)
            cells = (c if c is None else c[..., at : at + 1] for c in counts[1:5])
            return Counts(counts.labels, *cells, is_compact=True), None  # type: ignore[arg-type,misc]
        return counts.of(as_keys([positive]))._replace(is_compact=True), None

    def _shows_more_classes(self, counts: Counts, positive: Label) -> Array:
        """Whether a device has counted two negative labels, or one that needs `pos_label`."""
        is_negative = ~np.isin(counts.labels, np.array([positive, self.ignore_index], object))
        needs_naming = ~np.isin(counts.labels, (0, -1)) & (self.pos_label is None)
        present = ops.real(counts.support + counts.false_alarms > 0)
        return sum_last(present * to_constant_like(is_negative * (1.0 + needs_naming), present)) > 1


def as_counts(weights: Array, weighted: bool) -> Array:
    """A copy, since a state's memory is never handed out: integers, if these count rows."""
    return weights.astype(np.float64 if weighted else np.int64) if is_on_host(weights) else weights
