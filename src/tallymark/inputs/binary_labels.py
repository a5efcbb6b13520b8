"""Binary truth: one positive label and at most one other."""

from contextlib import suppress
from typing import Any

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, cast, get_namespace, is_on_host
from tallymark.errors import InputError
from tallymark.inputs.block import Block, encode_label
from tallymark.inputs.predicates import is_zero_or_one
from tallymark.inputs.spec import InputSpec, Label
from tallymark.inputs.validation import Domain, ValidationRequired
from tallymark.messages import TRUTH, mark_option

_IGNORED = np.int8(2)


def mark_positives(block: Block) -> tuple[Block, Any]:
    """The block with its truth as 0 and 1, and the negative label if one was seen.

    On a device the negative label is the least and greatest of them, to be checked later.
    """
    truth, reading = block.truth, block.reading
    xp = get_namespace(truth)
    if xp is np and block.keep is block.names is None and reading.takes_zero_and_one:
        with suppress(ValidationRequired):
            return _mark_ones(block)
    if reading.pos_label is None and block.names and isinstance(block.names[0], str):
        raise _needs_pos_label(block.names, reading)
    code = encode_label(1 if reading.pos_label is None else reading.pos_label, block, "pos_label")
    positive = xp.zeros_like(truth, dtype=xp.bool) if code is None else truth == code
    if xp is not np:
        labels, is_negative = ops.real(truth), ~positive & block.keep
        least = xp.min(xp.where(is_negative, labels, xp.inf))
        greatest = xp.max(xp.where(is_negative, labels, -xp.inf))
        marked = block.having(truth=cast(positive, xp.int8), ignore=None, names=None)
        return marked, xp.stack([least, greatest])

    marks, settled = positive.view(np.int8), positive
    if block.ignore is not None:
        ignored = truth == block.ignore
        marks, settled = np.maximum(marks, ignored.view(np.int8) * _IGNORED), positive | ignored
    negative = _find_negative_label(block, settled)
    ignore = None if block.ignore is None else _IGNORED
    return block.having(truth=marks, ignore=ignore, names=None), negative


def _is_one(truth: Array, _: Array, parameters: Any) -> Array:
    return truth == 1


def _is_zero_or_one(truth: Array, _: Array) -> Array:
    return is_zero_or_one(truth)


ZERO_OR_ONE = Domain(_is_zero_or_one, "")


def _mark_ones(block: Block) -> tuple[Block, Any]:
    """`mark_positives` in one compiled pass, which gives up on any label but 0 and 1."""
    marked = block.having(pred=block.truth)
    marks = block.engine.map_term(marked, _is_one, (), ZERO_OR_ONE, np.int8, int(_IGNORED))
    first_zero = marks.argmin()
    negative = None if marks[first_zero] else block.truth[first_zero].item()
    marked.truth, marked.pred = marks, block.pred
    marked.ignore = None if block.ignore is None else _IGNORED
    return marked, negative


def _find_negative_label(block: Block, settled: Array) -> Label | None:
    truth, reading = block.truth, block.reading
    if block.keep is not None:
        settled = settled | ~block.keep
    elif block.weight is not None:
        settled = settled | (block.weight == 0)
    if not truth.size or settled[first := settled.argmin()]:
        return None
    if (settled | (truth == truth[first])).all():
        found = [truth[first].item()]
    elif block.keep is None:
        raise ValidationRequired
    else:
        found = np.unique(truth[~settled]).tolist()
    negatives = found if block.names is None else [block.names[int(code)] for code in found]
    check_negatives(negatives, reading)
    return negatives[0]  # type: ignore[no-any-return]


def check_negatives(negatives: list[Any], reading: InputSpec) -> None:
    """Refuse labels that cannot be the one negative class."""
    if reading.pos_label is None and negatives not in ([0], [-1]):
        raise _needs_pos_label(negatives, reading)
    if len(negatives) > 1:
        raise InputError(
            f"Beside {mark_option('pos_label', reading.pos_label)}, {TRUTH} holds "
            f"{_format_labels(negatives)}. One score for each row needs two classes: check the "
            "positive one, or pass a row of class scores."
        )
    if reading.labels and len(reading.labels) == 2 and negatives[0] not in reading.labels:
        raise InputError(f"{TRUTH} holds {negatives[0]!r}, which labels does not name.")


def is_not_binary(bounds: Array, reading: InputSpec) -> Array:
    """`check_negatives` for the bounds that a device keeps, where nothing can be raised."""
    least, greatest = bounds[0], bounds[1]
    spoiled = least < greatest
    if reading.pos_label is None:
        spoiled = spoiled | ((least == greatest) & (least != 0) & (least != -1))
    return spoiled


def merge_negatives(first: Any, second: Any, reading: InputSpec) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, str) or is_on_host(first):
        if first != second:
            check_negatives([first, second], reading)
        return first
    least, greatest = ops.minimum(first[0], second[0]), ops.maximum(first[1], second[1])
    return get_namespace(first).stack([least, greatest])


def _needs_pos_label(labels: list[Any], reading: InputSpec) -> InputError:
    if _are_shares(labels):
        advice = f"Pass {mark_option('soft', True)} if it is a probability." * reading.soft_rows
        return InputError(
            f"{TRUTH} holds fractions, such as {_format_labels(labels[:2])}, and a binary metric "
            f"needs labels. {advice or 'The truth comes before the scores.'}"
        )
    return InputError(
        f"{TRUTH}'s labels include {_format_labels(labels)}. A binary metric needs "
        f"{mark_option('pos_label')} unless the labels are 0 and 1, -1 and 1, or booleans; more "
        "than two classes need a row of class scores."
    )


def _are_shares(labels: list[Any]) -> bool:
    return any(isinstance(label, float) and 0 < label < 1 for label in labels)


def _format_labels(labels: list[Any]) -> str:
    return ", ".join(map(repr, labels[:5])) + (", ..." if len(labels) > 5 else "")
