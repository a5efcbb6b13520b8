"""The rows themselves, for metrics that must sort them. Memory grows with the rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tallymark.array_utils import (
    Array,
    get_namespace,
    get_sortable_dtype,
    get_widest_types,
    is_on_host,
    is_torch,
    promote_half_precision,
)
from tallymark.errors import InputError
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat
from tallymark.inputs.validation import Domain
from tallymark.statistics.base import Statistic
from tallymark.statistics.segments import Groups, partition_by_group
from tallymark.statistics.state import RowChunk, State
from tallymark.statistics.sums import sum_weights
from tallymark.threads import run_in_parallel

_SMALL_CHUNK = 4096


class Rows(NamedTuple):
    """What a formula gets. With groups, it gives a value for each."""

    truth: Array
    pred: Array
    weight: Array
    groups: Groups | None


class ReducedRows(Rows):
    """No rows, in the shapes of those from which a device has computed the formulas."""

    values: dict[int, Array]
    """By formula. The last axis has the entries of its value."""


def _get_prediction(truth: Array, pred: Array, parameters: Any) -> Array:
    return pred


def copy_of(values: Array) -> Array:
    """A packed copy, in a dtype that sorts quickly."""
    if not is_on_host(values):
        return get_namespace(values).asarray(promote_half_precision(values), copy=True)
    return np.array(values, get_sortable_dtype(values), order="C")


def copy_validated_predictions(block: Block, domain: Domain | None = None) -> Array:
    """A copy of the predictions, made by a loop that looks for faults on its way."""
    if not is_on_host(block.pred):
        return copy_of(block.pred)
    return block.engine.map_term(block, _get_prediction, (), domain, get_sortable_dtype(block.pred))


@dataclass(frozen=True)
class RetainedRows(Statistic):
    keep: Callable[[Block], tuple[Array | None, Array]]
    """Checks a block, and gives new arrays of the truth and the predictions to hold."""
    needs: Callable[[InputFormat], Domain | None] | None = None

    has_fixed_size: ClassVar[bool] = False

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain | None:
        return self.needs(form) if self.needs else None

    def rules(self) -> str:
        domains = [self.needs(form) for form in InputFormat] if self.needs else []
        return " ".join(dict.fromkeys(domain.rule for domain in domains if domain))

    def accumulate(self, block: Block) -> State:
        xp, (truth, pred) = get_namespace(block.truth), self.keep(block)
        weight = block.weight
        if not is_on_host(pred):
            weight = block.keep if weight is None else xp.where(block.keep, weight, 0.0)
        elif block.ignore is not None:
            counted = block.truth != block.ignore
            weight = counted if weight is None else np.where(counted, weight, 0)
        elif weight is not None:
            weight = weight.copy()
        groups = None if block.groups is None else xp.asarray(block.groups, copy=True)
        state = State(sum_weights(block), chunks=(RowChunk(truth, pred, weight, groups),))
        return self.tidy(state) if is_on_host(pred) and weight is not None else state

    def tidy(self, state: State) -> State:
        """Drop the rows that do not count, and weights that only marked them."""
        chunks = []
        for chunk in state.chunks:
            if chunk.weight is not None:
                counted = chunk.weight != 0
                rows = counted.any(axis=1) if counted.ndim == 2 else counted
                if not rows.all():
                    chunk = RowChunk(*(None if a is None else a[rows] for a in chunk))
                if chunk.weight.dtype == bool and chunk.weight.all():
                    chunk = chunk._replace(weight=None)
            chunks.append(chunk)
        return state._replace(chunks=tuple(chunks))

    def check_agreement(self, first: State, second: State) -> None:
        rows = [
            tuple(
                None if array is None else tuple(array.shape[1:]) for array in state.chunks[0][:2]
            )
            for state in (first, second)
        ]
        if rows[0] != rows[1]:
            raise InputError(
                f"Earlier rows of y_true and y_pred had shapes {rows[0]}, and these have {rows[1]}."
            )

    def combine(self, first: State, second: State) -> State:
        chunks = (*first.chunks, *second.chunks)
        last, following = first.chunks[-1], second.chunks[0]
        if is_on_host(last.pred) and len(last.pred) + len(following.pred) <= _SMALL_CHUNK:
            chunks = (
                *first.chunks[:-1],
                _concatenate_chunks((last, following)),
                *second.chunks[1:],
            )
        return super().combine(first, second)._replace(chunks=chunks)

    def view(self, state: State) -> Rows:
        truth, pred, weight, codes = _concatenate_chunks(state.chunks)
        groups = None if state.groups is None else Groups(codes, len(state.groups))
        if not state.value_keys:
            return Rows(truth, pred, weight, groups)
        rows, keys = ReducedRows(truth, pred, weight, groups), np.array(state.value_keys)
        rows.values = {key: state.anchors[keys == key].T for key in set(state.value_keys)}
        return rows

    def reduce_on_device(
        self, state: State, formulas: Mapping[int, Callable[[Rows], Array]]
    ) -> State:
        """The state with the value of each formula instead of its rows, if it can sort them."""
        scores = state.chunks[0].pred
        if not is_torch(scores) or get_widest_types(scores)[0].itemsize < 8:
            return state
        if not (scores.dtype.is_signed or scores.dtype.itemsize == 1):  # PyTorch cannot sort it.
            return state
        rows, group_shape = self.view(state), () if state.groups is None else state.groups.shape
        values = {key: formula(rows).reshape(*group_shape, -1) for key, formula in formulas.items()}
        return state._replace(
            anchors=get_namespace(scores).concat(list(values.values()), axis=-1).movedim(-1, 0),
            chunks=(RowChunk(*(a if a is None else a[:0] for a in state.chunks[0])),),
            value_keys=tuple(key for key, value in values.items() for _ in range(value.shape[-1])),
        )

    def split(self, state: State) -> Iterator[State]:
        rows = self.view(state)
        runs, ordered = partition_by_group(rows.groups, rows[:3])
        for part, start, end in zip(super().split(state), runs.starts, runs.stops, strict=True):
            yield part._replace(
                chunks=(RowChunk(*(a if a is None else a[start:end] for a in ordered)),)
            )


def _concatenate_chunks(chunks: tuple[RowChunk, ...]) -> RowChunk:
    if len(chunks) == 1:
        return chunks[0]
    if not is_on_host(chunks[0].pred):  # Every chunk on a device has weights, or a mask.
        concat = get_namespace(chunks[0].pred).concat
        return RowChunk(*(None if x[0] is None else concat(x) for x in zip(*chunks, strict=True)))
    weighted = [chunk.weight for chunk in chunks if chunk.weight is not None]
    if weighted:
        shape = weighted[0].shape[1:]
        chunks = tuple(
            chunk._replace(weight=np.ones((len(chunk.pred), *shape), bool))
            if chunk.weight is None
            else chunk
            for chunk in chunks
        )
    jobs = [partial(_concatenate_arrays, parts) for parts in zip(*chunks, strict=True)]
    return RowChunk(*run_in_parallel(sum(len(chunk.pred) for chunk in chunks), *jobs))


def _concatenate_arrays(parts: tuple[Array, ...]) -> Array:
    return None if parts[0] is None else np.concatenate(parts)
