"""Tables of counts: confusion matrices and the classification report."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host
from tallymark.errors import InputError, capture_warnings
from tallymark.inputs.block import Block
from tallymark.inputs.keys import check_same_kind, find_key_positions
from tallymark.inputs.spec import InputFormat
from tallymark.messages import mark_option
from tallymark.metrics.classification.agreement import single_label_reading
from tallymark.metrics.classification.averaging import FromCounts, Ratios, as_counts
from tallymark.metrics.classification.precision_recall import (
    get_f_score_parts,
    get_precision_parts,
    get_recall_parts,
)
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.statistics import multilabel
from tallymark.statistics.class_counts import ClassCounts, ClassMatrix
from tallymark.statistics.count_views import Counts, Matrix
from tallymark.statistics.multilabel import Ratio
from tallymark.statistics.retained_rows import RetainedRows, Rows
from tallymark.statistics.state import State


class CountTableMetric(FromCounts):
    higher_is_better: ClassVar[bool | None] = None


@register
class ConfusionMatrix(CountTableMetric):
    """Rows counted by true class (down) and predicted class (across), with the labels sorted.

    >>> tm.confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
    array([[1, 1],
           [0, 1]])
    """

    normalize: Literal["true", "pred", "all"] | None = None

    def statistic(self) -> ClassMatrix:
        statistic = ClassMatrix(single_label_reading(self))
        statistic.check_size(len(self.labels or ()), (), 1)
        return statistic

    def labels_in(self, view: Matrix) -> list[Any]:
        return list(self.labels or view.labels.tolist())

    def classes_in(self, view: Matrix) -> list[Any]:
        return self.labels_in(view)

    def check(self, state: State) -> None:
        seen = self.statistics[0].view(state).labels if self.labels else np.empty(0)
        if len(seen) and find_key_positions(seen, self.label_keys).max() < 0:
            check_same_kind(seen, self.label_keys, ("The data has", "labels= has"))
            raise InputError(
                f"None of {mark_option('labels')} occurs: the data has {seen[:5].tolist()}."
            )

    def formula(self, view: Matrix) -> Array:
        if self.labels is not None:
            check_same_kind(view.labels, self.label_keys, ("The data has", "labels= has"))
            if self.normalize is None and is_on_host(view.cells):
                return view.of(self.label_keys, np.float64 if view.weighted else np.int64).cells
            view = view.of(self.label_keys)
        if self.normalize is None:
            return as_counts(view.cells, view.weighted)
        axis = {"true": -1, "pred": -2, "all": (-2, -1)}[self.normalize]
        totals = get_namespace(view.cells).sum(view.cells, axis=axis, keepdims=True)
        return ops.where(totals > 0, view.cells / totals, 0.0)


def _copy_outcomes(block: Block) -> tuple[None, Array]:
    return None, multilabel.compute_outcomes(block)


@register
class MultilabelConfusionMatrix(CountTableMetric):
    """`[[true negatives, false positives], [false negatives, true positives]]` for each class.

    With `samplewise` it is for each row of a multilabel matrix instead, and rows are retained.

    >>> tm.multilabel_confusion_matrix([[1, 0], [1, 1]], [[1, 0], [0, 1]])[0]
    array([[0, 0],
           [1, 1]])
    """

    samplewise: bool = False

    @property
    def scores_groups_at_once(self) -> bool:
        return False

    def classes_in(self, view: Any) -> list[Any] | None:
        return None if self.samplewise else self.labels_in(view)

    def statistic(self) -> ClassCounts | RetainedRows:
        if not self.samplewise:
            return ClassCounts(self.reading("labels"))
        needs = (InputFormat.COLUMNS,), "samplewise=True needs a multilabel matrix"
        reading = self.reading("labels", needs=needs)
        return RetainedRows(reading, _copy_outcomes, lambda form: multilabel.get_domain(reading))

    def formula(self, view: Any) -> Array:
        if isinstance(view, Rows):
            columns = multilabel.select_label_columns(self.labels, view.pred.shape[1])
            weight = True if view.weight is None else view.weight[:, columns]
            cells = [((view.pred[:, columns] == k) * weight).sum(axis=1) for k in range(4)]
            weighted = view.weight is not None and view.weight.dtype != bool
        else:
            self.refuse_other_positives(view)
            cells, weighted = list(self.reported(view.with_rejections())[1:5]), view.weighted
        xp = get_namespace(cells[0])
        stacked = xp.stack(cells[::-1], axis=-1)
        return as_counts(xp.reshape(stacked, (*stacked.shape[:-1], 2, 2)), weighted)


_COLUMNS = ("precision", "recall", "f1-score", "support")


@register
class ClassificationReport(Ratios):
    """Precision, recall, F1 and support for each class, with their averages, as text or a dict.

    >>> tm.classification_report([0, 0, 1], [0, 1, 1], output_dict=True)["0"]
    {'precision': 1.0, 'recall': 0.5, 'f1-score': 0.6666666666666666, 'support': 2.0}
    """

    target_names: Sequence[Any] | None = None
    digits: int = 2
    output_dict: bool = False

    higher_is_better: ClassVar[bool | None] = None

    def ratios(self) -> tuple[Ratio, ...]:
        return Ratio(get_precision_parts), Ratio(get_recall_parts), Ratio(get_f_score_parts)

    def statistic(self) -> ClassCounts:
        return ClassCounts(super().statistic().reading, self.ratios())

    def formula(self, view: Counts) -> Any:
        classes, is_multilabel = self.reported(view), view.row_scores is not None
        names = [str(name) for name in self.target_names or classes.labels.tolist()]
        require(
            len(names) == len(classes.labels),
            f"target_names has {len(names)} names for {len(classes.labels)} classes.",
        )
        support = as_counts(classes.support, view.weighted)
        columns = (*self.averaged(view, None), support)
        by_class = list(zip(names, *(column.tolist() for column in columns), strict=True))
        averages: list[Any] = ["micro", "macro", "weighted", *["samples"] * is_multilabel]
        with capture_warnings():
            summary = [
                (f"{average} avg", *map(float, self.averaged(view, average)), support.sum().item())
                for average in averages
            ]
        if not is_multilabel and set(classes.labels.tolist()) >= set(view.labels.tolist()) - {
            None if self.labels else self.ignore_index
        }:
            summary[0] = ("accuracy", *summary[0][1:])
        if not self.output_dict:
            return self._as_text(by_class, summary)
        report: dict[str, Any] = {
            name: dict(zip(_COLUMNS, map(float, row), strict=True))
            for name, *row in by_class + summary
        }
        if summary[0][0] == "accuracy":
            report["accuracy"] = summary[0][1]
        return report

    def finish_traced(self, states: Any) -> Any:
        raise InputError("A report cannot be traced. PrecisionRecallFscoreSupport can.")

    def _as_text(self, by_class: list[Any], summary: list[Any]) -> str:
        width = max(self.digits, *(len(row[0]) for row in by_class + summary))

        def line(name: str, cells: Any) -> str:
            return f"{name:>{width}} " + "".join(f" {cell:>9}" for cell in cells) + "\n"

        def lines(rows: list[Any]) -> str:
            text = ""
            for name, *scores, support in rows:
                cells = [f"{score:.{self.digits}f}" for score in scores]
                is_accuracy = rows is summary and name == "accuracy"
                text += line(
                    name, ["", "", cells[2], support] if is_accuracy else [*cells, support]
                )
            return text

        return "\n".join([line("", _COLUMNS), lines(by_class), lines(summary)])
