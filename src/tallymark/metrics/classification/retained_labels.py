"""A metric of class counts that retains its rows, for many classes in many small groups."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.inputs.batch import gather
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat
from tallymark.inputs.validation import Domain
from tallymark.metrics.base import Metric
from tallymark.runtime.dispatch import measure
from tallymark.statistics.base import Statistic
from tallymark.statistics.by_class import WHOLE_LABELS
from tallymark.statistics.retained_rows import RetainedRows, Rows, copy_validated_predictions

_GROUPS_PER_STEP = 64
"""A step counts only the classes of its groups, so its state stays small."""


def _copy_labels(block: Block) -> tuple[Array, Array]:
    truth, pred = block.truth.copy(), copy_validated_predictions(block, WHOLE_LABELS)
    if block.names is not None:
        labels = np.array(block.names, object)
        truth, pred = labels.take(truth, mode="clip"), labels.take(pred.astype(int), mode="clip")
    if block.unanswered is not None:
        pred = np.where(block.unanswered, None, pred.astype(object))
    return truth, pred


def _get_domain(form: InputFormat) -> Domain:
    return WHOLE_LABELS


class FromRetainedLabels(Metric):
    """The values of `metric`, which is a scalar metric of predicted labels."""

    metric: Any

    def statistic(self) -> RetainedRows:
        inherited = "higher_is_better", "bounds", "undefined"
        vars(self).update({name: getattr(self.metric, name) for name in inherited})
        return RetainedRows(self.metric.statistics[0].reading, _copy_labels, _get_domain)

    @property
    def is_scalar(self) -> bool:
        return True

    @property
    def scores_groups_at_once(self) -> bool:
        return True

    def formula(self, view: Rows) -> Array:
        counts: Statistic = self.metric.statistics[0]
        if view.groups is None:
            (state,) = measure((counts,), gather(*view[:3]))
            return np.nan if state is None else self.metric.formula(counts.view(state))
        counts = replace(counts, reading=counts.reading._replace(grouped=True))
        codes, group_count = view.groups
        order, values = codes.argsort(kind="stable"), np.full(group_count, np.nan)
        starts = codes[order].searchsorted(np.arange(0, group_count, _GROUPS_PER_STEP))
        for start, stop in pairwise(np.unique([*starts, len(order)])):
            columns = (x if x is None else x[order[start:stop]] for x in (*view[:3], codes))
            (state,) = measure((counts,), gather(*columns))
            assert state is not None
            values[state.groups] = self.metric.formula(counts.view(state))
        return values
