"""Sums of one value for each whole row: from a function of ours, or from a user's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_namespace, is_on_host, promote_half_precision
from tallymark.errors import InputError
from tallymark.inputs.batch import Batch
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat, Layout
from tallymark.inputs.validation import Domain, ValidationRequired
from tallymark.statistics.base import Labels
from tallymark.statistics.state import State
from tallymark.statistics.sums import Sums, Term


def get_value_term(_: Array, value: Array, parameters: Any) -> tuple[Array]:
    return (value,)


def get_row_arrays(block: Block) -> tuple[Array, Array]:
    """The truth and the predictions of a screened block, with the rows along the first axis."""
    if block.keep is None:
        raise ValidationRequired  # A user's function would not notice a fault.
    if block.names is not None:
        raise InputError("A function of rows takes numbers, not text.")
    if block.form is not InputFormat.SCORES:
        return block.truth, block.pred
    scores = get_namespace(block.pred).reshape(
        promote_half_precision(block.pred), (-1, block.classes)
    )
    return ops.where(block.keep, ops.whole(block.truth), 0), scores


SKIPPED = 1
"""In the truth beside a row's value, the mark of a row that does not count."""


def create_row_value_block(block: Block, values: Array) -> Block:
    """The rows as pairs of a mark and a value. A row has the largest weight of its elements."""
    xp, keep, weight = get_namespace(values), block.keep, block.weight
    if weight is not None and weight.ndim == 2:
        weight = xp.max(weight if keep is None else xp.where(keep, weight, 0.0), axis=1)
    if keep is None and block.ignore is None:
        return block.paired(np.zeros(len(values), np.int8), values).having(weight=weight)
    counts = block.truth != block.ignore if keep is None else keep
    counts = xp.any(counts, axis=1) if counts.ndim == 2 else counts
    rows = block.paired(xp.astype(~counts, xp.int8), values)
    return rows.having(
        keep=None if keep is None else counts, weight=weight, ignore=np.int8(SKIPPED)
    )


@dataclass(frozen=True, kw_only=True)
class RowValues(Sums):
    values: Callable[[Block], Array]
    """Of each row. Before screening, a row with a fault must give NaN."""
    needs: Domain | None = None

    def reduced(self, block: Block) -> tuple[Block, Term]:
        with np.errstate(all="ignore"):
            return create_row_value_block(block, self.values(block)), self.term

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain | None:
        is_of_classes = form is InputFormat.SCORES and self.reading.wider == "classes"
        return None if is_of_classes else self.needs

    def rules(self) -> str:
        return self.needs.rule if self.needs else ""

    def safe_labels(self, states: Sequence[State], layout: Layout) -> Labels | None:
        if self.needs and self.needs.is_of_rows:
            return None
        is_forecast = self.reading.wider == "members"
        return (None, None) if is_forecast else super().safe_labels(states, layout)

    def is_lean(self, batch: Batch) -> bool:
        return False

    def engines_agree(self, elements: int) -> bool:
        return False


@dataclass(frozen=True)
class RowMeans(Sums):
    function: Callable[[Array, Array], Array] = ops.difference

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def is_traceable(self) -> bool:
        return False  # The function is promised real arrays.

    def engines_agree(self, elements: int) -> bool:
        return False

    def reduced(self, block: Block) -> tuple[Block, Term]:
        truth, pred = get_row_arrays(block)
        assert block.keep is not None
        keep = get_namespace(truth).any(block.keep, axis=1) if block.keep.ndim == 2 else block.keep
        if not is_on_host(keep):
            values = self._checked(truth, pred)
        else:
            values = np.zeros(len(keep))
            if keep.any():
                values[keep] = self._checked(truth[keep], pred[keep])
        return create_row_value_block(block, values), self.term

    def _checked(self, truth: Array, pred: Array) -> Array:
        values = self.function(truth, pred)
        if (shape := tuple(np.shape(values))) != (truth.shape[0],):
            raise InputError(
                f"The function must give a value for each of {truth.shape[0]} rows, not shape "
                f"{shape}. For one value of all the rows, use FromArrays."
            )
        return ops.real(values)
