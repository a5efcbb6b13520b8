"""From a batch to states: cut it into blocks, accumulate each on some thread, merge in order."""

from numbers import Real
from typing import Any

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, is_float, is_on_host, to_device
from tallymark.engines.base import Engine
from tallymark.errors import InputError
from tallymark.inputs.batch import Batch, BlockSlice
from tallymark.inputs.binary_labels import mark_positives
from tallymark.inputs.block import NOT_A_CLASS, Block, encode_label, take_block
from tallymark.inputs.decoding import is_text, merge_masks
from tallymark.inputs.keys import as_keys
from tallymark.inputs.predicates import is_whole_probability
from tallymark.inputs.spec import InputFormat
from tallymark.inputs.validation import RowError, ValidationRequired, validate_block
from tallymark.runtime.merge_stack import MergeStack, collapse, push
from tallymark.statistics.base import Statistic, sort_groups
from tallymark.statistics.reductions import as_probability, as_winners
from tallymark.statistics.state import State
from tallymark.threads import run_in_order


def measure_batch(statistics: tuple[Statistic, ...], batch: Batch, engine: Engine) -> list[State]:
    """The states of statistics that share the batch's reading."""
    reordered = batch.in_memory_order()
    if reordered is not batch:
        try:
            return _measure_cuts(statistics, reordered, engine)
        except RowError:
            pass  # Read it again in the caller's order, to name the caller's first faulty row.
    return _measure_cuts(statistics, batch, engine)


def _measure_cuts(statistics: tuple[Statistic, ...], batch: Batch, engine: Engine) -> list[State]:
    is_lean = batch.device is None and all(s.is_lean(batch) for s in statistics)
    cuts = engine.split_batch(batch, is_lean, all(s.reads_columns(batch) for s in statistics))
    shares_winners = batch.layout.form is InputFormat.SCORES and any(
        s.reads_winners for s in statistics
    )

    def measure_cut(cut: BlockSlice) -> list[State]:
        block = read_block(batch, cut, engine)
        if block.groups is not None:
            encode_block_groups(block)
        won = as_winners(block) if shares_winners and block.missing is None else block
        return [_accumulate(s, block, won if s.reads_winners else block) for s in statistics]

    if len(cuts) == 1:
        return measure_cut(cuts[0])
    piles: list[MergeStack] = [()] * len(statistics)

    def collect(states: list[State]) -> None:
        piles[:] = map(push, statistics, piles, states, strict=True)

    if batch.device is None:
        run_in_order(measure_cut, cuts, collect)
    else:
        for cut in cuts:
            collect(measure_cut(cut))
    return [state for state in map(collapse, statistics, piles, strict=True) if state]


def read_block(batch: Batch, cut: BlockSlice, engine: Engine) -> Block:
    block = take_block(batch, cut, engine)
    if batch.layout.one_hot:
        _read_one_hot(block)
    return block


def _accumulate(statistic: Statistic, block: Block, reduced: Block) -> State:
    """`reduced` is the block or its winners."""
    if block.engine.accepts_unvalidated(block):
        try:
            return accumulate_block(statistic, reduced, None)
        except ValidationRequired:
            reduced = block  # Its winners would not tell a missing score from a bad label.
    with np.errstate(all="ignore"):
        domain = statistic.domain(block.form, is_on_host(block.truth))
        return accumulate_block(statistic, *validate_block(reduced, domain))


def accumulate_block(statistic: Statistic, block: Block, faults: Array | None) -> State:
    """Raises SuspectBlock if the block needs screening and has not had it."""
    negative = None
    if block.form is InputFormat.PAIRS and statistic.reading.is_binary:
        block, negative = mark_positives(block)
    own = statistic.accumulate(block)
    shared = (own[0], block.rows, block.weight is not None, faults, negative, block.group_names)
    state = tuple.__new__(State, shared + own[6:])
    if block.groups is None:
        return state
    may_skip = block.weight is not None or block.ignore is not None
    # Only a block that was cut from a batch can have had missing values or unused categories.
    return sort_groups(statistic, state, are_all_seen=not may_skip and block.origin is None)


def _is_marked(score: Array, column: Array, own: Array, label: Array) -> Array:
    return score != 0


@np.errstate(all="ignore")
def _read_one_hot(block: Block) -> None:
    """Replace one-hot rows by their classes. Where no probability is scored, smoothed rows do."""
    rows, engine, reading = block.truth, block.engine, block.reading
    classes = engine.row_argmax(rows)
    peaks = engine.row_pick(rows, classes)
    is_valid = peaks > 0
    if reading.predictions == "scores":
        is_valid = (peaks == 1) & (engine.row_sum(rows, classes, _is_marked, np.float32) == 1)
    if reading.soft_rows and not (is_on_host(is_valid) and is_valid.all()):
        totals = engine.row_sum(rows, classes, as_probability, np.float64)
        block.targets, is_valid = rows, is_whole_probability(totals, block.classes)
    gaps, missing = classes != classes, block.missing or {}
    if not is_on_host(gaps) or gaps.any():
        block.missing = missing | {"y_true": merge_masks(missing.get("y_true"), gaps)}
    block.truth = ops.where(is_valid, ops.whole(classes), NOT_A_CLASS)
    ignored = reading.ignore_index
    if ignored is not None and reading.labels is not None:
        ignored = reading.labels.index(ignored) if ignored in reading.labels else None
    if ignored is not None:
        block.ignore = encode_label(ignored, block, "ignore_index")


def encode_block_groups(block: Block) -> None:
    """Replace each group by its position in `block.group_names`."""
    groups, names = block.groups, block.group_names
    assert groups is not None
    codes: Array
    if not is_on_host(groups):
        count = block.reading.n_groups
        if count is None or is_float(groups):
            raise InputError(
                "Groups on a device cannot be found without waiting for it. Pass them as a list "
                "or NumPy array, or as integers from 0 with Grouped(..., n_groups=)."
            )
        block.groups, block.group_names = ops.whole(groups), np.arange(count)
        return
    if names is not None:
        is_text([name for name in names if isinstance(name, str | Real)], "groups")
        positions: dict[Any, int] = {}
        table = np.array([positions.setdefault(name, len(positions)) for name in names], np.int32)
        codes, keys = table.take(groups), as_keys(positions)
    elif is_float(groups) or groups.dtype == np.uint64:
        keys, codes = np.unique(groups, return_inverse=True)
        codes, keys = codes.astype(np.int32), as_keys(keys.tolist())
    else:
        (codes,), keys = block.engine.factorize([groups])
        keys = keys.astype(bool) if groups.dtype == bool else keys
    if not is_on_host(block.truth):
        codes = to_device(codes, block.truth)
    block.groups, block.group_names = codes, keys
