"""Running the validation and accumulation of statistics on symbols, to get a kernel's program."""

import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from tallymark.array_utils import Array
from tallymark.engines.triton import engine
from tallymark.engines.triton.deferred import Deferred, Totals
from tallymark.engines.triton.nodes import FLOAT32, FLOAT64, TRUE, DType, Node, create_node
from tallymark.engines.triton.program import Program
from tallymark.engines.triton.sinks import Output
from tallymark.engines.triton.symbols import ROW_COUNT, Symbol, Width
from tallymark.inputs.batch import Arrays, Batch, BlockSlice
from tallymark.inputs.spec import InputFormat, Layout
from tallymark.inputs.validation import compute_row_masks
from tallymark.runtime.executor import measure_batch, read_block
from tallymark.statistics.base import Statistic
from tallymark.statistics.state import RowChunk, State, list_state_arrays, replace_state_arrays

_CACHED_TRACE_COUNT = 512


class TracedInput(NamedTuple):
    name: str
    dtype: DType | None
    """None for a Python number."""
    has_column_axis: bool
    is_row_constant: bool
    """Whether it repeats one value along that axis, as the weight of a row does."""


class Trace(NamedTuple):
    statistics: tuple[Statistic, ...]
    program: Program
    states: list[State]
    """Their arrays are `Deferred`, and their chunks hold symbols."""

    def evaluate_states(
        self, totals: Totals, row_count: int, outputs: Sequence[Array]
    ) -> list[State]:
        """`outputs` has a tensor for each of `program.outputs`."""
        tensors = dict(zip(self.program.outputs, outputs, strict=True))

        def get_tensor(symbol: Symbol | None) -> Array:
            if symbol is None:
                return None
            return tensors[_create_output(symbol)].view(-1, *symbol.shape[1:])

        arrays = [deferred.evaluate(totals) for deferred in list_state_arrays(self.states)]
        return [
            state._replace(
                rows=row_count, chunks=tuple(RowChunk(*map(get_tensor, x)) for x in state.chunks)
            )
            for state in replace_state_arrays(self.states, arrays)
        ]


def _create_output(symbol: Symbol) -> Output:
    return Output(symbol.node, symbol.bounds_mask.node)


def _create_symbol(item: TracedInput | None, width: int) -> Symbol | None:
    if item is None:
        return None
    shape = (ROW_COUNT, width) if item.has_column_axis else (ROW_COUNT,)
    if item.dtype is None:
        return Symbol(create_node("argument", FLOAT64, attribute=item.name), shape)
    operation = "load_element" if item.has_column_axis and not item.is_row_constant else "load_row"
    dtype = FLOAT32 if item.dtype.itemsize == 2 and item.dtype.kind in "fV" else item.dtype
    return Symbol(create_node(operation, dtype, attribute=item.name), shape, item.dtype)


def trace_statistics(
    statistics: tuple[Statistic, ...], layout: Layout, inputs: tuple[TracedInput | None, ...]
) -> Trace | None:
    """None if a kernel cannot do all that the statistics do."""
    # Readings whose labels are 1, 1.0 and True compare equal, but name their classes differently.
    spelling = repr([statistic.reading.labels for statistic in statistics])
    flat = layout._replace(rows=(ROW_COUNT,))
    return _trace_statistics(statistics, flat, inputs, spelling, layout.is_nested)


@lru_cache(maxsize=_CACHED_TRACE_COUNT)
def _trace_statistics(
    statistics: tuple[Statistic, ...], layout: Layout, inputs: tuple[TracedInput | None, ...],
    spelling: str, is_nested: bool,
) -> Trace | None:  # fmt: skip
    arrays = Arrays(*(_create_symbol(item, layout.width) for item in inputs))
    layout = layout._replace(width=Width(layout.width)) if layout.width > 1 else layout
    batches = [
        Batch(
            arrays if s.reading.grouped else arrays._replace(groups=None),
            layout,
            s.reading,
            arrays.pred,
        )
        for s in statistics
    ]
    try:
        states = [
            measure_batch((statistic,), batch, engine)[0]._replace(is_nested=is_nested)
            for statistic, batch in zip(statistics, batches, strict=True)
        ]
    except Exception:
        # Users' terms fail on symbols in any way. If the input is at fault, the Array API engine
        # raises the same error.
        return None
    deferred: list[Deferred] = list_state_arrays(states)
    symbols = [x for state in states for chunk in state.chunks for x in chunk if x is not None]
    sinks = [*(sink for array in deferred for sink in array.sinks), *map(_create_output, symbols)]
    program = Program(sinks, TRUE if symbols else _trace_needed_rows(batches))
    return Trace(statistics, program, states)


def _trace_needed_rows(batches: list[Batch]) -> Node:
    """Whether any statistic counts a row, if that is known before its scores are read."""
    layout = batches[0].layout
    if layout.form is not InputFormat.SCORES or layout.one_hot:
        return TRUE
    blocks = [read_block(batch, BlockSlice((), 0, layout.rows), engine) for batch in batches]
    is_counted: Symbol = reduce(operator.or_, [compute_row_masks(block)[0] for block in blocks])
    return is_counted.node
