"""Matches a `groups=` array, which is in dataset order, to the rows as `Trainer` delivers them."""

import numpy as np

from tallymark.errors import InputError
from tallymark.transformers.callback import Evaluation, may_have_trainer
from tallymark.transformers.generation import IGNORE_INDEX

MISSING_CALLBACK_ADVICE = (
    "Import tallymark.transformers before creating the Trainer, or call "
    "trainer.add_callback(tallymark.transformers.EvaluationCallback)."
)


class DatasetGroups:
    """The groups of one evaluation set."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._first_dataset: object = None
        self._first_checksums: np.ndarray | None = None

    def start_pass(self, evaluation: Evaluation | None) -> None:
        # A Trainer without the callback is indistinguishable from a direct call.
        if evaluation is None and may_have_trainer():
            raise InputError(
                "groups= is in dataset order, and only a running Trainer can tell the order of "
                f"these rows. {MISSING_CALLBACK_ADVICE} For a direct call with the rows in the "
                "order of groups, pass groups=lambda prediction: groups."
            )
        self._dataset = None if evaluation is None else evaluation.dataset
        self._drops_last_batch = evaluation is not None and evaluation.drops_last_batch
        indices = None if evaluation is None else evaluation.get_row_indices()
        if indices is not None:
            self._check_length(len(indices))
        self._indices = np.arange(len(self.values)) if indices is None else indices
        self._row_count, self._checksums = 0, np.zeros(len(self.values))

    def take_batch(self, labels: np.ndarray) -> np.ndarray:
        """The groups of the next rows, which have these labels."""
        start, self._row_count = self._row_count, self._row_count + len(labels)
        if self._row_count > len(self.values):
            raise InputError(f"groups has {len(self.values):,} values, fewer than the rows.")
        indices = self._indices[start : self._row_count]
        axes = tuple(range(1, labels.ndim))
        self._checksums[indices] = labels.sum(axes, np.float64, where=labels != IGNORE_INDEX)
        return self.values[indices]

    def finish_pass(self) -> None:
        self._check_length(self._row_count)
        if self._dataset is None:  # A direct call.
            return
        if self._first_checksums is None:
            self._first_dataset, self._first_checksums = self._dataset, self._checksums
        # A collator may mask one dataset differently in each pass, and a copy has the same labels.
        if self._dataset is not self._first_dataset and not np.allclose(
            self._checksums, self._first_checksums, equal_nan=True
        ):
            raise InputError(
                "groups= was used for another evaluation set, whose labels differ from these. Set "
                "trainer.compute_metrics to a new ComputeMetrics for each set, or pass groups= a "
                "function that computes them from the EvalPrediction."
            )

    def _check_length(self, row_count: int) -> None:
        if len(self.values) == row_count:
            return
        message = f"groups has {len(self.values):,} values for {row_count:,} rows."
        if self._drops_last_batch and row_count < len(self.values):
            message += (
                " dataloader_drop_last=True also drops the evaluation set's incomplete last batch: "
                "pass dataloader_drop_last=False, or groups= a function of the EvalPrediction."
            )
        raise InputError(message)
