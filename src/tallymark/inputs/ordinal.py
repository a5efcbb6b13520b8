"""Ordered categories, for metrics to which the order of the classes matters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tallymark.array_utils import Array
from tallymark.errors import InputError
from tallymark.inputs.columns import LazyColumn
from tallymark.inputs.decoding import as_named, decode
from tallymark.inputs.spec import InputSpec
from tallymark.messages import mark_option


class _OnScale(LazyColumn):
    def __init__(self, column: Array, scale: Sequence[Any]) -> None:
        super().__init__(column.shape, lambda start, stop: column[(slice(start, stop),)])
        self.scale = scale


def attach_category_order(truth: Array, pred: Array, scale: Sequence[Any]) -> tuple[Array, Array]:
    """Two host columns, which now remember the order of their categories, if they have one."""
    if not scale or not all(
        isinstance(a, (np.ndarray, LazyColumn)) and len(a.shape) == 1 for a in (truth, pred)
    ):
        return truth, pred
    return _OnScale(truth, scale), _OnScale(pred, scale)


def as_ranks(truth: Array, pred: Array, reading: InputSpec) -> tuple[Array, Array]:
    scale = getattr(truth, "scale", None) or getattr(pred, "scale", None)
    if not scale:
        return truth, pred
    advice = f"Pass {mark_option('labels')} with the classes in order."
    if reading.ignore_index is not None:
        raise InputError(
            f"Ordered categories cannot be ranked with {mark_option('ignore_index')}. {advice}"
        )
    ranks = {key: rank for rank, category in enumerate(scale) for key in (str(category), category)}

    def ranked(column: Array) -> Array:
        decoded = decode(column[()], "A label")
        gaps = decoded.values != decoded.values
        gaps = gaps if decoded.missing is None else gaps | decoded.missing
        codes, names = as_named(decoded._replace(values=decoded.values[~gaps], missing=None))
        table = np.array([ranks.get(name, ranks.get(str(name), -1)) for name in names], int)
        found = np.ma.MaskedArray(np.zeros(len(gaps), int), gaps)
        found.data[~gaps] = table[codes]
        for code in codes[table[codes] < 0][:1]:
            raise InputError(f"{names[code]!r} is not among the ordered categories. {advice}")
        return found

    return ranked(truth), ranked(pred)
