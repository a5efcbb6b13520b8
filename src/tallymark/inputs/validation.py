"""Finding the rows that break a rule.

The compiled loops only notice that something is wrong. This module says what and where. On a
device it cannot stop to look, so it counts the faults for `result()` to report.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tallymark import ops
from tallymark.array_utils import (
    Array,
    cast,
    count_true,
    get_device,
    get_namespace,
    get_widest_types,
    is_float,
    scatter_count,
)
from tallymark.errors import InputError
from tallymark.inputs import predicates
from tallymark.inputs.batch import Batch, BlockSlice
from tallymark.inputs.block import Block
from tallymark.inputs.columns import decode_column
from tallymark.inputs.decoding import merge_masks
from tallymark.inputs.spec import FROM_SCORES, InputFormat, InputSpec
from tallymark.messages import PREDICTION, TRUTH, WEIGHT, mark_argument, mark_option


class ValidationRequired(Exception):
    """A loop met a value that it cannot use. Screening the block will tell which."""


class Domain(NamedTuple):
    """The values that a statistic is defined on. For score rows they must be an interval."""

    holds: Callable[[Array, Array], Array]
    rule: str
    sums_to_one: bool = False
    """Whether a score row must."""
    is_of_rows: bool = False
    """Whether `holds` takes a block's whole rows, which no loop over pairs can ask."""


class InvalidReason(IntEnum):
    MISSING = 0
    WEIGHT = 1
    LABEL = 2
    DOMAIN = 3
    GROUP = 4


_OMIT_ADVICE = f"Pass {mark_option('nan_policy', 'omit')} to leave such rows out."
_MISS_ADVICE = (
    f"{_OMIT_ADVICE[:-1]}, or {mark_option('nan_policy', 'miss')} to count them as wrong."
)
_ONE_HOT_RULE = "Each one-hot row must mark one class. Give padding rows weight 0."
_SOFT_ROW_RULE = (
    "Each row must mark one class, or share a total of 1 between classes. "
    "Give padding rows weight 0."
)
_WEIGHT_RULE = "Weights must be finite and not negative."


def validate_block(block: Block, domain: Domain | None) -> tuple[Block, Array | None]:
    """The block without its faulty rows, and the faults to remember, by kind and group."""
    xp, policy = get_namespace(block.truth), block.reading.nan_policy
    keep, gaps = _compute_lazy_row_masks(block)
    if policy == "miss" and "y_pred" in gaps:
        block = _replace_missing_predictions(block, gaps.pop("y_pred"))
    missing = reduce(merge_masks, [m for name, m in gaps.items() if name != "sample_weight"], None)
    found: dict[InvalidReason, Array] = {}

    def require(fault: InvalidReason, is_sound: Array) -> None:
        nonlocal keep
        before, keep = keep, ops.both(keep, is_sound)
        found[fault] = ~keep if before is True else before ^ keep

    if block.weight is not None:
        require(InvalidReason.WEIGHT, predicates.is_weight(ops.real(block.weight)))
        found[InvalidReason.WEIGHT] = merge_masks(
            found[InvalidReason.WEIGHT], gaps.get("sample_weight")
        )
    if missing is not None:
        if block.form is InputFormat.COLUMNS and policy == "omit":
            missing = xp.broadcast_to(xp.any(missing, axis=1, keepdims=True), missing.shape)
        keep = ops.both(keep, ~missing)
        if policy != "omit":
            found[InvalidReason.MISSING] = missing
    if block.form in FROM_SCORES and block.reading.wider != "members":
        require(InvalidReason.LABEL, predicates.is_class(block.truth, 0, block.classes))
    if domain is not None and domain.is_of_rows:
        is_sound = domain.holds(block.truth, xp.reshape(block.pred, (-1, block.classes)))
        is_sound = xp.reshape(is_sound, (-1, *[1] * (block.truth.ndim - 1)))
        if missing is not None and missing.ndim == 2:
            is_sound = is_sound | xp.any(missing, axis=1, keepdims=True)
        require(InvalidReason.DOMAIN, xp.broadcast_to(is_sound, block.truth.shape))
    elif domain is not None and block.form is InputFormat.SCORES:
        ends = [
            domain.holds(block.truth, _reduce_score_rows(end, block.pred))
            for end in (xp.min, xp.max)
        ]
        is_sound = ends[0] & ends[1]
        if domain.sums_to_one:
            is_sound = is_sound & predicates.is_whole_probability(
                _sum_score_rows(block), block.classes
            )
        require(InvalidReason.DOMAIN, is_sound)
    elif domain is not None:
        require(InvalidReason.DOMAIN, domain.holds(block.truth, block.pred))
    keep = _as_mask(keep, block)

    if xp is not np:
        if block.groups is not None:
            known = xp.clip(block.groups, 0, len(block.group_names) - 1)
            require(
                InvalidReason.GROUP, xp.reshape(known == block.groups, (-1, *[1] * (keep.ndim - 1)))
            )
            block = block.having(groups=known)
        return block.having(keep=keep, missing=None), _count(found, block)

    propagated = found.pop(InvalidReason.MISSING, None) if policy == "propagate" else None
    _raise_first(found, gaps, block, domain)
    faults = None
    if propagated is not None and propagated.any():
        faults = _count({InvalidReason.MISSING: propagated}, block)
    block = block.having(keep=keep, missing=None)
    return block if missing is None or not missing.any() else _drop_rows(block, missing), faults


def compute_row_masks(block: Block) -> tuple[Array, dict[str, Array]]:
    """The elements that are not skipped and, for each argument, which of those it lacks."""
    keep, gaps = _compute_lazy_row_masks(block)
    return _as_mask(keep, block), gaps


def _compute_lazy_row_masks(block: Block) -> tuple[Array, dict[str, Array]]:
    """The first is `True` if nothing is skipped, which spares a device some operations."""
    nulls = block.missing or {}
    keep = predicates.is_not_ignored(block.truth, block.ignore)
    if keep is not True:
        keep = merge_masks(keep, nulls.get("y_true"))
    if block.weight is not None:
        keep = ops.both(
            keep, merge_masks(predicates.has_weight(block.weight), nulls.get("sample_weight"))
        )
    gaps = dict(nulls)
    for name, values in (("y_true", block.truth), ("y_pred", block.pred)):
        if is_float(values):
            if name == "y_pred" and block.form is InputFormat.SCORES:
                values = _reduce_score_rows(get_namespace(values).max, values)
            gaps[name] = merge_masks(gaps.get(name), predicates.is_missing(values))
    return keep, {name: ops.both(keep, mask) for name, mask in gaps.items()}


def _as_mask(keep: Array, block: Block) -> Array:
    xp = get_namespace(block.truth)
    return xp.ones_like(block.truth, dtype=xp.bool) if keep is True else keep


def _reduce_score_rows(extreme: Callable[..., Array], scores: Array) -> Array:
    """The least or greatest of each row, and NaN if it has one, without a mask of every score."""
    with np.errstate(invalid="ignore"):
        return get_namespace(scores).reshape(extreme(scores, axis=-1), (-1,))


def _sum_score_rows(block: Block) -> Array:
    xp, scores = get_namespace(block.pred), block.pred
    if xp is np:
        return scores.sum(axis=-1, dtype=float).ravel()
    # A device adds half precision in float32 by itself, and a wider type would be a copy.
    return ops.real(xp.reshape(xp.sum(scores, axis=-1), (-1,)))


def _replace_missing_predictions(block: Block, unanswered: Array) -> Block:
    xp = get_namespace(block.truth)
    if xp is np and not unanswered.any():
        return block
    wrong = cast(block.truth == 0, block.pred.dtype)
    return block.having(pred=xp.where(unanswered, wrong, block.pred), unanswered=unanswered)


def _count(found: dict[InvalidReason, Array], block: Block) -> Array:
    xp, real = get_namespace(block.truth), get_widest_types(block.truth)[0]
    counts = [xp.zeros(block.group_shape, dtype=real, device=get_device(block.truth))] * len(
        InvalidReason
    )
    for fault, mask in found.items():
        rows = xp.any(mask, axis=1) if mask.ndim == 2 else mask
        if block.groups is None:
            counts[fault] = count_true(rows)
        else:
            counts[fault] = scatter_count(ops.whole(block.groups), rows, *block.group_shape)
    return xp.stack(counts)


def _drop_rows(block: Block, dropped: Array) -> Block:
    rows = ~(dropped.any(axis=1) if dropped.ndim == 2 else dropped)
    scores = block.form is InputFormat.SCORES
    return block.having(
        truth=block.truth[rows],
        pred=block.pred[rows.reshape(block.pred.shape[:-1]) if scores else rows],
        weight=None if block.weight is None else block.weight[rows],
        groups=None if block.groups is None else block.groups[rows],
        targets=None
        if block.targets is None
        else block.targets[rows.reshape(block.pred.shape[:-1])],
        keep=np.asarray(block.keep)[rows],
    )


def _raise_first(
    found: dict[InvalidReason, Array], gaps: dict[str, Array], block: Block, domain: Domain | None
) -> None:
    firsts = [(int(mask.argmax()), fault) for fault, mask in found.items() if mask.any()]
    if not firsts:
        return
    at, fault = min(firsts)
    assert block.origin is not None
    batch, place = block.origin[0], _locate_element(*block.origin, at)
    if fault is InvalidReason.MISSING:
        name = next(name for name, mask in gaps.items() if mask.flat[at])
        is_label = block.reading.predictions == "labels" and not block.reading.is_binary
        may_miss = name == "y_pred" and is_label and block.form not in FROM_SCORES
        may_miss = may_miss and block.reading.allows_miss
        problem = f"{mark_argument(name)} has a missing value (NaN, None or null)"
        raise RowError(problem, place, _MISS_ADVICE if may_miss else _OMIT_ADVICE, lacking=name)
    if fault is InvalidReason.WEIGHT:
        is_null = "sample_weight" in gaps and gaps["sample_weight"].flat[at]
        weight = "missing" if is_null else np.asarray(block.weight).flat[at]
        raise RowError(f"{WEIGHT} is {weight}", place, _WEIGHT_RULE)
    if fault is InvalidReason.LABEL and batch.layout.one_hot:
        pooling = f" Pass {mark_option('multilabel', False)} for binary elements."
        rule = _describe_label_rule(block.reading._replace(one_hot=True)) + (
            "" if block.reading.one_hot else pooling
        )
        raise RowError(f"{TRUTH} is not one-hot", place, rule)
    if fault is InvalidReason.LABEL:
        rule = _describe_label_rule(block.reading, batch.layout.width)
        raise RowError(f"{TRUTH} is {_get_original_truth(batch, place)!r}", place, rule)
    assert domain is not None
    if domain.is_of_rows:
        raise RowError("These values cannot be scored", Position(place.row), domain.rule)
    if block.form is InputFormat.SCORES:
        row = block.pred[np.unravel_index(at, block.pred.shape[:-1])]
        outside = row[~domain.holds(block.truth, row)]
        values = (
            f"{PREDICTION} holds {outside[0]}"
            if len(outside)
            else f"{PREDICTION} sums to {row.sum(dtype=float):.4g}"
        )
    else:
        values = (
            f"{TRUTH} is {_get_original_truth(batch, place)!r} and {PREDICTION} is "
            f"{block.pred.flat[at]}"
        )
    raise RowError(values, place, domain.rule)


class Position(NamedTuple):
    row: int
    """The index along the first axis."""
    rest: tuple[int, ...] = ()

    def __str__(self) -> str:
        index = f" (index {(self.row, *self.rest)})" if self.rest else ""
        return f"row {self.row}{index}"


class RowError(InputError):
    """An error that one row causes. A table says where the row came from in its own terms."""

    def __init__(
        self, problem: str, position: Position, advice: str, lacking: str | None = None
    ) -> None:
        """`lacking` is the argument whose value is missing, if that is the problem."""
        super().__init__(f"{problem} at {position}. {advice}")
        self.problem, self.position, self.advice, self.lacking = problem, position, advice, lacking
        self.row = position.row

    def __reduce__(self) -> tuple[Any, ...]:
        return RowError, (self.problem, self.position, self.advice), self.__dict__


def _locate_element(batch: Batch, cut: BlockSlice, at: int) -> Position:
    """Where element `at` of a block lies in the caller's array."""
    layout = batch.layout
    per_row = layout.width if layout.form is InputFormat.COLUMNS else 1
    index = np.unravel_index(cut.first_row * per_row + at, layout.elements)
    return Position(int(index[0]), tuple(map(int, index[1:])))


def _get_original_truth(batch: Batch, position: Position) -> Any:
    """The truth as the caller wrote it, before labels became codes."""
    rows = decode_column(batch.arrays.truth[(slice(position.row, position.row + 1),)])
    value = rows[(0, *position.rest)]
    return value.item() if isinstance(value, np.generic) else value


def _describe_label_rule(reading: InputSpec, width: int | None = None) -> str:
    if reading.one_hot:
        return _SOFT_ROW_RULE if reading.soft_rows else _ONE_HOT_RULE
    if reading.labels is not None:
        return "It must be one of labels, which names the score columns."
    last = "the last score column" if width is None else width - 1
    if reading.wider:
        return (
            f"One truth for a row of scores is the column of the relevant item, from 0 to {last}."
        )
    return (
        f"A label must be a whole number from 0 to {last}. Pass {mark_option('labels')} to name "
        f"the score columns, or {mark_option('ignore_index')} to skip a label."
    )


def raise_counted(faults: Array, reading: InputSpec, domain_rule: str) -> None:
    """Report the faults that a device counted."""
    counts = faults.reshape(len(InvalidReason), -1).sum(axis=1)
    label_rule = _describe_label_rule(reading)
    if reading.matrix == "one-hot if 2-D" and not reading.one_hot:
        label_rule += (
            f" If {TRUTH} is a matrix: {_describe_label_rule(reading._replace(one_hot=True))}"
        )
    problems = {
        InvalidReason.WEIGHT: f"a bad weight. {_WEIGHT_RULE}",
        InvalidReason.LABEL: f"a label outside the score row. {label_rule}",
        InvalidReason.DOMAIN: f"a value that this metric cannot take. {domain_rule}",
        InvalidReason.GROUP: "a group outside range(n_groups).",
    }
    if reading.nan_policy in ("raise", "miss"):
        problems[InvalidReason.MISSING] = f"a missing value (NaN). {_OMIT_ADVICE}"
    for fault in sorted(problems):
        if counts[fault]:
            raise InputError(f"{int(counts[fault])} of the rows scored had {problems[fault]}")
