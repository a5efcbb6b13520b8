"""A traced update: its sinks, and where their cells lie in one float64 state vector.

The vector holds a row counter, the constant tables, the shared tables, and then a row of cells for
each program of the grid. That row has three sections, which merge in different ways.
"""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from tallymark.array_utils import Array, get_namespace, to_device
from tallymark.engines.triton.deferred import Totals
from tallymark.engines.triton.nodes import Node, walk_nodes
from tallymark.engines.triton.sinks import (
    Maximum,
    MaximumTable,
    Output,
    Section,
    Sink,
    Table,
    TileUpdate,
)

# More programs than fit the GPU at once let its scheduler balance them, as when rows are ignored.
MAX_PROGRAM_COUNT, _MIN_PROGRAM_COUNT = 8192, 64
_PROGRAM_CELLS = 1 << 20
_LITERALS = (0, 1, -1, 2**63)
_ROW_SECTIONS: tuple[Section, ...] = ("sums", "maxima", "partials")


class Program:
    def __init__(self, sinks: Iterable[Sink], is_row_needed: Node) -> None:
        """A long row is not read where `is_row_needed` is false."""
        self.sinks, self.is_row_needed = tuple(dict.fromkeys(sinks)), is_row_needed
        self.outputs = [sink for sink in self.sinks if isinstance(sink, Output)]
        self.nodes = list(walk_nodes(node for sink in self.sinks for node in sink.roots))
        numbers = [node for node in self.nodes if node.is_constant and node.dtype.kind == "f"]
        numbers = [
            node for node in numbers if math.isfinite(node.value) and node.value not in _LITERALS
        ]
        self.number_names = {node: f"number_{index}" for index, node in enumerate(numbers)}
        """Floats that are arguments, so that a sweep over an option compiles one kernel."""
        self.table_offsets: dict[bytes, int] = {}
        self.offsets: dict[Sink, int] = {}
        self.shared_size, self.row_size = 1, 0
        for node in walk_nodes([*self.nodes, is_row_needed]):
            if node.operation == "lookup" and node.attribute not in self.table_offsets:
                self.table_offsets[node.attribute] = self.shared_size
                self.shared_size += len(node.attribute) // 8
        for sink in self.sinks:
            if isinstance(sink, Table):
                self.offsets[sink] = self.shared_size
                self.shared_size += sink.replica_count * math.prod(sink.total_shape)
        self._sections: dict[Section, slice] = {}
        for section in _ROW_SECTIONS:
            start = self.row_size
            for sink in self.sinks:
                if sink.section == section:
                    self.offsets[sink] = self.row_size
                    self.row_size += math.prod(sink.total_shape)
            self._sections[section] = slice(start, self.row_size)
        count = _PROGRAM_CELLS // max(self.row_size, 1)
        self.max_program_count = max(_MIN_PROGRAM_COUNT, min(count, MAX_PROGRAM_COUNT))

    @cached_property
    def has_column_state(self) -> bool:
        updates = [sink for sink in self.sinks if isinstance(sink, TileUpdate)]
        return any(node.has_columns for sink in updates for node in sink.roots)

    def allocate_state(self, device: object, program_count: int) -> Array:
        """The state of no rows, on the current stream."""
        import torch

        size = self.get_state_size(program_count)
        state = torch.zeros(size, dtype=torch.float64, device=device)  # type: ignore[call-overload]
        if self.table_offsets:
            tables = np.frombuffer(b"".join(self.table_offsets))
            state[1 : 1 + len(tables)] = to_device(tables, state)
        self._fill_maxima(state)
        return state

    def clear_state(self, state: Array) -> None:
        state[0] = 0
        state[1 + sum(map(len, self.table_offsets)) // 8 :] = 0
        self._fill_maxima(state)

    def _fill_maxima(self, state: Array) -> None:
        if (maxima := self._sections["maxima"]).stop > maxima.start:
            self._get_rows(state)[:, maxima] = -math.inf

    def _get_rows(self, state: Array) -> Array:
        return state[self.shared_size :].reshape(-1 if self.row_size else 0, self.row_size)

    def get_state_size(self, program_count: int) -> int:
        return self.shared_size + program_count * self.row_size

    def read_totals(self, state: Array) -> Totals:
        """Each section is reduced when first needed, into memory that updates do not touch."""
        xp, rows = get_namespace(state), self._get_rows(state)
        reduced: dict[Section, Array] = {}

        def get_cells(sink: Sink) -> Array:
            start, shape = self.offsets[sink], sink.total_shape
            size, is_maximum = math.prod(shape), isinstance(sink, Maximum | MaximumTable)
            reduce = xp.max if is_maximum else xp.sum
            if isinstance(sink, Table):
                return reduce(
                    state[start:][: sink.replica_count * size].reshape(-1, *shape), axis=0
                )
            if sink.section == "partials":
                return rows[:, start : start + size].reshape(-1, *shape[1:])
            section = self._sections[sink.section]
            if sink.section not in reduced:
                reduced[sink.section] = reduce(rows[:, section], axis=0)
            return reduced[sink.section][start - section.start :][:size].reshape(shape)

        return Totals(get_cells, state)
