"""What every statistic provides, and how any two of its states merge."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tallymark.array_utils import Array, get_namespace, is_on_host, to_device
from tallymark.engines.numba import engine as numba_engine
from tallymark.errors import InputError
from tallymark.inputs.batch import Arrays, Batch
from tallymark.inputs.binary_labels import merge_negatives
from tallymark.inputs.block import Block
from tallymark.inputs.keys import are_keys_equal, check_same_kind, merge_keys, sort_order
from tallymark.inputs.spec import InputFormat, InputSpec, Layout
from tallymark.inputs.validation import Domain
from tallymark.statistics.state import State, add_sums, scatter_slices, sum_planes, take

MAX_CELLS = 1 << 27
"""The most numbers in one state: a gigabyte, or a full matrix of 11,585 classes."""

_MANY_CODES = 1 << 15

type Labels = tuple[range | None, range | None]
"""Those of the truth and of the predictions. None allows any value of the domain."""


@dataclass(frozen=True)
class Statistic(ABC):
    """A configuration, with no state of its own. Metrics share a statistic that compares equal."""

    reading: InputSpec

    has_fixed_size: ClassVar[bool] = True
    """Whether the state stays small however many rows come."""
    merges_at_once: ClassVar[bool] = False
    """Whether a merge may pass a limit, and so must not be put off until after its update."""
    takes_units: ClassVar[bool] = False
    reads_batches: ClassVar[bool] = False
    """Whether `measure_whole` takes the place of `accumulate`."""

    @abstractmethod
    def accumulate(self, block: Block) -> State:
        """The state of one block, made with `block.engine`."""

    @abstractmethod
    def view(self, state: State) -> Any:
        """What a formula needs, as plain arrays. Groups are a leading axis."""

    @property
    def reads_winners(self) -> bool:
        """Whether the winning column is all that it needs of a score row."""
        return False

    @property
    def is_built_in(self) -> bool:
        """Whether it runs none of a user's code, which might raise or suit only one engine."""
        return True

    @property
    def is_traceable(self) -> bool:
        """Whether `accumulate` may be run once on symbols, instead of on each batch."""
        return not self.reads_batches

    def domain(self, form: InputFormat, is_on_host: bool) -> Domain | None:
        """What the values of such a block must satisfy."""
        return None

    def rules(self) -> str:
        """The rules of every domain, for a fault that a device could only count."""
        return ""

    def fuller(self) -> Statistic:
        """A statistic whose states can stand in for this one's, in a suite that has both."""
        return self

    def tidy(self, state: State) -> State:
        """A state from a device or a file, without what only a fixed shape needed."""
        return state

    def in_single(self, state: State) -> State:
        """A host state with two planes, whose arrays lose nothing that matters in float32."""
        totals = sum_planes(state.sums)
        with np.errstate(all="ignore"):
            high = totals.astype(np.float32)
            return state._replace(
                sums=np.stack([high, np.nan_to_num(totals - high, posinf=0, neginf=0)])
            )

    def measure_whole(self, arrays: Arrays) -> State | None:
        raise NotImplementedError

    def closed(self, state: State) -> State:
        """A host state for a formula, as if no more rows were to come."""
        return state

    def stored(self, state: State) -> State:
        return state

    def resampled(self, state: State, weights: Array) -> State:
        """A host state whose groups are sums of those of `state`, one for each row of `weights`."""
        sums = np.tensordot(weights, sum_planes(state.sums), 1)[None]
        return state._replace(sums=sums, faults=None, groups=np.arange(len(weights)))

    def split(self, state: State) -> Iterator[State]:
        """The state of each group alone."""
        assert state.groups is not None
        whole = state._replace(groups=None, chunks=())
        for group in range(len(state.groups)):
            yield self.tidy(whole.map_groups(lambda array: array[:, group]))  # noqa: B023

    def engines_agree(self, elements: int) -> bool:
        """Whether both engines give the same bits on so many unweighted elements."""
        return False

    def is_lean(self, batch: Batch) -> bool:
        """Whether the compiled loops take this batch at the speed of memory, with no scratch."""
        return False

    def reads_columns(self, batch: Batch) -> bool:
        """Whether it reads this batch's columns where they lie, if each is one run of memory."""
        return False

    def safe_labels(self, states: Sequence[State], layout: Layout) -> Labels | None:
        """Labels that these host states are sure to take in such a batch, if any are."""
        if layout.form is InputFormat.SCORES:
            return range(layout.width), None
        if layout.form is InputFormat.COLUMNS or not self.reading.is_binary:
            return None, None
        is_settled = self.reading.takes_zero_and_one and any(s.negative == 0 for s in states)
        return (range(2), None) if is_settled else None

    def most_cells(self, states: Sequence[State], labels: range | None) -> int:
        """The most that one group can need, when these states have taken `labels` too."""
        return math.prod(states[0].sums.shape[1 + self.reading.grouped :])

    def weight(self, state: State) -> Array:
        """The total weight of what counted, for each group."""
        weights = sum_planes(state.sums)[..., -1]
        axes = tuple(range(state.groups is not None, weights.ndim))
        return weights.sum(axis=axes) if axes else weights  # To PyTorch, no axes means all.

    def combine(self, first: State, second: State) -> State:
        """Merge the fields that are particular to this statistic. The groups are aligned."""
        return first._replace(sums=add_sums(first.sums, second.sums))

    def check_agreement(self, first: State, second: State) -> None:
        """Refuse two states that `combine` could not merge."""
        leading = 1 + self.reading.grouped
        if first.sums.shape[leading:] != second.sums.shape[leading:]:
            raise InputError(
                f"Earlier rows had {first.sums.shape[leading]} columns, "
                f"and these have {second.sums.shape[leading]}."
            )

    def check_mergeable(self, first: State, second: State) -> None:
        self.check_agreement(first, second)
        if first.groups is not None:
            check_same_kind(first.groups, second.groups, ("An earlier group is", "a new one"))
        if first.negative is not None and is_on_host(first.sums) and is_on_host(second.sums):
            merge_negatives(first.negative, second.negative, self.reading)

    def merge(self, first: State, second: State) -> State:
        self.check_mergeable(first, second)
        if first.groups is not None and not are_keys_equal(first.groups, second.groups):
            groups, first_at, second_at = merge_keys(first.groups, second.groups)
            first, second = (
                _expand_groups(first, groups, first_at),
                _expand_groups(second, groups, second_at),
            )
        merged = self.combine(first, second)
        faults = first.faults if second.faults is None else second.faults
        if first.faults is not None and second.faults is not None:
            faults = first.faults + second.faults
        fields = (
            merged.sums,
            first.rows + second.rows,
            first.weighted | second.weighted,
            faults,
            merge_negatives(first.negative, second.negative, self.reading),
            *merged[5:-1],
            first.is_nested or second.is_nested,
        )
        return State._make(fields)


def check_cells(cells: int, what: str) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{what} would need {cells:,} cells, and the limit is {MAX_CELLS:,}.")


def _expand_groups(state: State, groups: Array, positions: Array) -> State:
    if len(groups) == len(positions):
        return state._replace(groups=groups)
    per_group = int(np.prod(state.sums.shape[2:]))
    check_cells(len(groups) * per_group, f"{len(groups):,} groups")
    placed = state.map_groups(
        lambda array: scatter_slices(array, positions, len(groups), 1), groups
    )
    return remap_chunk_groups(placed, positions)


def sort_groups(statistic: Statistic, state: State, are_all_seen: bool = False) -> State:
    """`state` with its groups in order and, on the host, without those where no row counted."""
    assert state.groups is not None
    order = sort_order(state.groups)
    if not are_all_seen and is_on_host(state.sums):
        is_seen = statistic.weight(state) > 0
        if state.faults is not None:
            is_seen |= state.faults.any(axis=0)
        order = order[is_seen[order]]
    if state.chunks:
        positions = np.zeros(len(state.groups), np.intp)
        positions[order] = np.arange(len(order))
        state = remap_chunk_groups(state, positions)
    return state.map_groups(lambda array: take(array, order, 1), state.groups[order])


def remap_chunk_groups(state: State, positions: Array) -> State:
    """Give the retained rows of group `i` the number `positions[i]`."""

    def renumbered(codes: Array) -> Array:
        table = positions.astype(np.int32)
        if is_on_host(codes) and len(codes) >= _MANY_CODES and numba_engine.is_warm():
            numba_engine.run(
                "key_kernels.look_up", (), table, codes, out := np.empty(len(codes), np.int32)
            )
            return out
        return get_namespace(codes).take(
            table if is_on_host(codes) else to_device(table, codes), codes
        )

    chunks = tuple(chunk._replace(groups=renumbered(chunk.groups)) for chunk in state.chunks)
    return state._replace(chunks=chunks)
