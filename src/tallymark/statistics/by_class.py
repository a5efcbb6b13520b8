"""Finding the classes of a block, and counting its rows by pair of classes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, is_float, is_on_host
from tallymark.errors import InputError
from tallymark.inputs.block import Block
from tallymark.inputs.keys import as_keys, compute_key_span, sort_order
from tallymark.inputs.predicates import is_class
from tallymark.inputs.spec import FROM_SCORES, InputFormat, Layout
from tallymark.inputs.threshold_rounding import get_thresholds
from tallymark.inputs.validation import Domain, ValidationRequired
from tallymark.messages import PREDICTION, mark_option
from tallymark.statistics.base import Labels
from tallymark.statistics.keyed import Keyed
from tallymark.statistics.reductions import as_winners
from tallymark.statistics.state import State, take

# Small whole numbers index their own cells. Each of these ranges is tried in turn,
# before labels are numbered through a hash table.
_BINARY = range(2)
_GRIDS = (range(32), range(-1, 1023), range(-1, 65535))
_MANY_ROWS, _PEEKED_ROWS = 1 << 13, 256
_MIN_GRID_CELLS = 4096
_MAX_DEVICE_CLASSES = 1 << 22


def _are_whole(truth: Array, pred: Array) -> Array:
    return ops.equal(ops.whole(truth), truth) & ops.equal(ops.whole(pred), pred)


WHOLE_LABELS = Domain(
    _are_whole,
    "A class label must be a whole number that fits 64 bits, or text. "
    f"Pass {mark_option('threshold')} if {PREDICTION} holds binary scores.",
)


def _compute_matrix_cell(truth: Array, pred: Array, parameters: Any) -> Any:
    first, classes = parameters
    row, column = ops.position(truth, first, classes), ops.position(pred, first, classes)
    return (row * classes + column,), (True,)


def _compute_binary_cells(truth: Array, pred: Array, parameters: Any) -> tuple[Array, ...]:
    rows, columns = (truth == 0, truth == 1), (pred == 0, pred == 1)
    return rows[0] & columns[0], rows[0] & columns[1], rows[1] & columns[0], rows[1] & columns[1]


def count_pairs(block: Block, classes: range, domain: Domain | None) -> Array:
    """The matrix of true against predicted classes."""
    if classes is not _BINARY:
        shape = len(classes), len(classes)
        parameters = classes.start, len(classes)
        return block.engine.scatter_terms(
            block, _compute_matrix_cell, parameters, domain, shape, True
        )
    # Four counters fit the vector registers, and cells in memory do not.
    sums = block.engine.sum_terms(block, _compute_binary_cells, (), domain, 5, True)
    if sums[0, :4].sum() != sums[0, 4]:
        raise ValidationRequired
    return sums[:, :4].reshape(1, 2, 2)


def _is_above(truth: Array, score: Array, parameters: Any) -> Array:
    return ops.above(score, parameters[0])


def _cast_truth(truth: Array, pred: Array, parameters: Any) -> Array:
    return ops.whole(truth)


def _cast_prediction(truth: Array, pred: Array, parameters: Any) -> Array:
    return ops.whole(pred)


@dataclass(frozen=True)
class ByClass(Keyed):
    """Finds the classes of a block and counts rows into their cells."""

    cells_per_row: ClassVar[int] = 2
    """Up to here, a grid with spare cells is quicker than numbering the labels."""
    default_class_count: ClassVar[int] = 1024
    """A device cannot grow a state, so without `labels` it counts each label from -1 up to this."""

    def cells(self, classes: int) -> tuple[int, int]:
        raise NotImplementedError

    def count(self, block: Block, classes: range, domain: Domain | None) -> Array:
        """The sums for these classes. On the host, any other label raises SuspectBlock."""
        raise NotImplementedError

    @property
    def reads_winners(self) -> bool:
        return True

    def engines_agree(self, elements: int) -> bool:
        return True

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain | None:
        if form in FROM_SCORES or self.reading.threshold is not None:
            return None
        return WHOLE_LABELS if is_on_host else self._device_domain()

    def safe_labels(self, states: Sequence[State], layout: Layout) -> Labels | None:
        if layout.form is InputFormat.COLUMNS or self.reading.threshold is not None:
            return super().safe_labels(states, layout)
        if not (span := compute_key_span([state.labels for state in states])):
            return None
        can_pass_limit = layout.form is InputFormat.PAIRS and (
            self.is_square or self.reading.grouped
        )
        return (span, span) if can_pass_limit else super().safe_labels(states, layout)

    def rules(self) -> str:
        return self._device_domain().rule

    def _device_range(self) -> range:
        reading = self.reading
        is_binary = reading.grouped or reading.has_fixed_shape
        labels = reading.labels or (-1, 1 if is_binary else self.default_class_count - 1)
        if not all(isinstance(label, int) for label in labels):
            raise InputError(f"Labels on a device must be integers, not {labels[0]!r}.")
        classes = range(min(0, *map(int, labels)), max(map(int, labels)) + 1)
        if len(classes) > _MAX_DEVICE_CLASSES:
            raise InputError(
                f"Labels on a device must span at most {_MAX_DEVICE_CLASSES:,} values."
            )
        return classes

    def fixed_keys(self, layout: Layout) -> Array:
        if layout.form is InputFormat.SCORES:
            return as_keys(sorted(self.reading.labels or range(layout.width)))
        return np.array(self._device_range() if self.reading.threshold is None else range(2))

    def _device_domain(self) -> Domain:
        def holds(truth: Array, pred: Array) -> Array:
            classes = self._device_range()
            are_inside = is_class(truth, classes.start, classes.stop)
            are_inside &= is_class(pred, classes.start, classes.stop)
            return are_inside

        bounds = "within the range of labels"
        if self.reading.labels is None:
            bounds = (
                f"from -1 to {self.default_class_count - 1}, or to 1 with groups or units and in "
                "the Keras and JAX adapters"
            )
        return Domain(
            holds,
            f"On a device, a class label must be a whole number {bounds}: pass labels=range(n), "
            "or a list of every label in y_true and y_pred. Pass ignore_index= to skip padding in "
            "y_true, or threshold= if y_pred holds binary scores.",
        )

    def accumulate(self, block: Block) -> State:
        engine, threshold, names = block.engine, self.reading.threshold, block.names
        classes = None
        if block.form in FROM_SCORES:
            classes, names = range(block.classes), self.reading.labels  # type: ignore[assignment]
            block = as_winners(block)
        elif threshold is not None:
            predicted = engine.map_term(block, _is_above, get_thresholds(block), None, np.int8)
            classes, block = range(2), block.paired(block.truth, predicted)
        if not is_on_host(block.truth):
            classes = classes or self._device_range()
            sums = self._count(block, classes, None)
            keys = np.array(classes) if names is None else as_keys(names)
            order = sort_order(keys)
            for axis in self.key_axes if names else ():
                sums = take(sums, order, axis)
            return State(sums, labels=keys[order])

        sums, seen, codes, is_sorted = self._count_on_host(block)
        if names is not None:
            labels = as_keys(map(names.__getitem__, codes.tolist()))
            return self.only(sums, seen, labels, is_sorted=False)
        return self.only(
            sums, seen, codes if classes else _restore_label_dtype(codes, block), is_sorted
        )

    def _count(self, block: Block, classes: range, domain: Domain | None) -> Array:
        if classes is not _GRIDS[0] or block.groups is not None:
            self.check_size(len(classes), block.group_shape, self.cells(len(classes))[1])
        return self.count(block, classes, domain)

    def _grids(self, block: Block) -> Iterator[range]:
        """Runs of labels that the block may keep to, and whose cells its rows repay."""
        most = max(_MIN_GRID_CELLS, self.cells_per_row * len(block.truth))
        most //= 1 if block.groups is None else len(block.group_names)
        is_long = len(block.truth) >= _MANY_ROWS
        first = _get_label_span(block, slice(_PEEKED_ROWS)) if is_long else _BINARY[:0]
        if block.form is InputFormat.WINNERS:
            first = range(block.classes)
        if (
            first
            and first.start >= 0
            and first.stop <= 2
            and block.weight is None
            and block.groups is None
        ):
            yield _BINARY
        if first.stop <= _GRIDS[0].stop and math.prod(self.cells(len(_GRIDS[0]))) <= most:
            yield _GRIDS[0]
        if block.form is InputFormat.WINNERS and math.prod(self.cells(len(first))) <= most:
            yield first
        # A matrix is fitted to its labels, since spare ones would cost the square of their number.
        for grid in [_get_label_span(block, slice(None))] if self.is_square else _GRIDS[1:]:
            if grid and math.prod(self.cells(len(grid))) <= most:
                yield grid

    def _count_on_host(self, block: Block) -> tuple[Array, Array, Array, bool]:
        """The sums, the positions in them of the classes seen, their labels, and if in order."""
        for grid in self._grids(block):
            try:
                sums = self._count(
                    block, grid, None if block.form is InputFormat.WINNERS else WHOLE_LABELS
                )
            except ValidationRequired:
                continue
            seen = self.seen(sums)
            return sums, seen, seen + grid.start if grid.start else seen, True
        columns = [
            block.engine.map_term(block, term, (), WHOLE_LABELS, np.int64)
            if is_float(column) or column.dtype == np.uint64
            else column
            for column, term in ((block.truth, _cast_truth), (block.pred, _cast_prediction))
        ]
        (truth, pred), keys = block.engine.factorize(columns)
        is_sorted = self.is_square and len(keys) ** 2 > len(truth)
        if is_sorted:  # Renumbering the rows is then less work than reordering the matrix.
            order = keys.argsort()
            ranks = order.argsort().astype(np.int32)
            truth, pred, keys = ranks.take(truth), ranks.take(pred), keys[order]
        ignore = None
        if block.ignore is not None:
            ignore, truth = np.int32(-1), np.where(block.truth == block.ignore, np.int32(-1), truth)
        sums = self._count(
            block.having(truth=truth, pred=pred, ignore=ignore), range(len(keys)), None
        )
        seen = self.seen(sums)
        return sums, seen, keys[seen], is_sorted

    def named(self, state: State) -> Array:
        """The labels of a state. With a threshold it holds 0 for the negative and 1."""
        reading, labels = self.reading, state.labels
        if reading.threshold is None or labels is None:
            return labels
        positive = 1 if reading.pos_label is None else reading.pos_label
        negative = state.negative if is_on_host(state.sums) else None
        if negative is None:
            others = [label for label in reading.labels or () if label != positive]
            unseen = f"not {positive}" if isinstance(positive, str) else int(positive == 0)
            negative = others[0] if len(others) == 1 else unseen
        return as_keys([negative, positive])[labels]


def _get_label_span(block: Block, rows: slice) -> range:
    """From the least label to the greatest, or empty if they are not small numbers."""
    if not len(block.truth):
        return range(0)
    both = block.truth[rows], block.pred[rows]
    ends = [float(end()) for labels in both for end in (labels.min, labels.max)]
    is_small = all(abs(end) < 2**31 for end in ends)
    return range(int(min(ends)), int(max(ends)) + 1) if is_small else range(0)


def _restore_label_dtype(labels: Array, block: Block) -> Array:
    """Whole-number labels in the kind of dtype that the caller used."""
    kinds = block.truth.dtype.kind + block.pred.dtype.kind
    if kinds == "ii":
        return labels
    if kinds == "bb":
        return labels.astype(bool)
    is_real = "f" in kinds and np.abs(labels).max(initial=0) < 2**53
    return labels.astype(np.float64) if is_real else labels
