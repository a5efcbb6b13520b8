"""Sinks: the ways in which a kernel adds the values of its rows to the state.

Each program of the grid owns one row of the state, so its sums need no atomics and repeat bit for
bit. Tables are too large for that, and are shared: their counts and maxima do not depend on the
order of the atomics, but the last bits of their weighted sums can.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from tallymark.engines.triton.nodes import BOOL, FLOAT64, INT32, TRUE, Node, create_node
from tallymark.engines.triton.symbols import Symbol, apply_binary
from tallymark.engines.triton.writer import Writer

type Section = Literal["sums", "maxima", "partials", "table", "output"]

# Replicas spread the atomics over more addresses, up to a table of 1 MB.
_REPLICATED_CELLS, _MAX_REPLICA_COUNT = 1 << 17, 64
# A smaller tile issues fewer atomics than a histogram has instructions.
_MIN_HISTOGRAM_LANES = 64
# Comparisons of a lane with a cell that fit the registers at once.
_DENSE_TILE_SIZE = 4096


def round_up_to_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


@dataclass(frozen=True)
class Sink:
    """`pointer`, in the `write_*` methods, is the expression for the sink's first cell."""

    section: ClassVar[Section] = "sums"

    @property
    def roots(self) -> tuple[Node, ...]:
        raise NotImplementedError

    @property
    def total_shape(self) -> tuple[int, ...]:
        """The shape of its cells, after the reduction of its section over programs or replicas."""
        raise NotImplementedError

    def write_prologue(self, writer: Writer) -> None:
        """Before the first tile."""

    def write_update(self, writer: Writer, pointer: str, has_columns: bool) -> None:
        """For each tile: once for its row values, and once per step for its column values."""
        raise NotImplementedError

    def write_epilogue(self, writer: Writer, pointer: str) -> None:
        """After the last tile."""


@dataclass(frozen=True)
class ScalarSums(Sink):
    """Each lane has an accumulator for each value. Sinks with an equal value share it."""

    values: tuple[Node, ...]
    """Flags or float64, and zero in lanes that do not count."""

    @property
    def roots(self) -> tuple[Node, ...]:
        return tuple(node for node in self.values if not node.is_constant)

    @property
    def total_shape(self) -> tuple[int, ...]:
        return 1 if all(node.dtype == BOOL for node in self.values) else 2, len(self.values)

    def write_prologue(self, writer: Writer) -> None:
        for node in self.roots:
            if ("lanes", node) not in writer.variables:
                dtype = "tl.int32" if node.dtype == BOOL else "tl.float64"
                zeros = f"tl.zeros({writer.get_shape(node)}, {dtype})"
                writer.variables["lanes", node] = writer.assign(zeros, "lanes")

    def write_update(self, writer: Writer, pointer: str, has_columns: bool) -> None:
        for node in self.roots:
            if node.has_columns == has_columns and ("added", node) not in writer.variables:
                lanes = writer.variables["added", node] = writer.variables["lanes", node]
                writer.write(f"{lanes} += {writer.evaluate(node)}.to({lanes}.dtype)")

    def write_epilogue(self, writer: Writer, pointer: str) -> None:
        plane_count, size = self.total_shape
        length = round_up_to_power_of_two(size)
        cells = writer.assign(f"tl.arange(0, {length})[None, :]", "cells")
        totals = writer.assign(f"tl.zeros([1, {length}], tl.float64)", "totals")
        for index, node in enumerate(self.values):
            if node.is_constant:
                continue
            if ("total", node) not in writer.variables:
                total = f"tl.sum({writer.variables['lanes', node]}).to(tl.float64)"
                writer.variables["total", node] = writer.assign(total, "total")
            total = writer.variables["total", node]
            writer.write(f"{totals} = tl.where({cells} == {index}, {total}, {totals})")
        if plane_count == 2:
            writer.add_compensated(f"{pointer} + {cells}", size, totals, f"{cells} < {size}")
        else:  # Unlike a load, an atomic does not stall the program.
            writer.write(f"add_atomic({pointer} + {cells}, {totals}, {totals} != 0)")


@dataclass(frozen=True)
class Maximum(Sink):
    value: Node

    section: ClassVar[Section] = "maxima"

    @property
    def roots(self) -> tuple[Node, ...]:
        return (self.value,)

    @property
    def total_shape(self) -> tuple[int, ...]:
        return ()

    def write_prologue(self, writer: Writer) -> None:
        lowest = f'tl.full({writer.get_shape(self.value)}, float("-inf"), tl.float64)'
        writer.variables[self] = writer.assign(lowest, "maxima")

    def write_update(self, writer: Writer, pointer: str, has_columns: bool) -> None:
        if self.value.has_columns == has_columns:
            lanes = writer.variables[self]
            writer.write(f"{lanes} = take_maximum({lanes}, {writer.evaluate(self.value)})")

    def write_epilogue(self, writer: Writer, pointer: str) -> None:
        writer.write(f"store_maximum({pointer}, {writer.variables[self]})")


class Placement(NamedTuple):
    """Where `mask` holds, a lane adds `amount` to the cell `index`."""

    index: Node  # type: ignore[assignment]
    mask: Node
    amount: Node = TRUE


def create_placement(
    index: Symbol, mask: Symbol, size: int, amount: Symbol | None = None
) -> Placement:
    """The mask also excludes indices outside `range(size)`, whatever term produced them."""
    mask = mask & (index >= 0) & (index < size)
    placement = Placement(index.convert(INT32).node, (mask & mask.bounds_mask).node)
    return placement if amount is None else placement._replace(amount=amount.convert(FLOAT64).node)


@dataclass(frozen=True)
class _Scatter(Sink):
    placements: tuple[Placement, ...]
    size: int

    @property
    def roots(self) -> tuple[Node, ...]:
        return tuple(node for placement in self.placements for node in placement)

    def write_update(self, writer: Writer, pointer: str, has_columns: bool) -> None:
        for placement in self.placements:
            if placement.mask.has_columns == has_columns:
                self._write_placement(writer, pointer, placement)

    def _write_placement(self, writer: Writer, pointer: str, placement: Placement) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class DenseSums(_Scatter):
    """Weighted sums in few cells. Comparing each lane with each cell fixes the order of sums."""

    @property
    def total_shape(self) -> tuple[int, ...]:
        return 2, self.size

    def _get_chunk_size(self, writer: Writer) -> int:
        lane_count = math.prod(writer.get_shape(*self.roots))
        return max(1, min(_DENSE_TILE_SIZE // lane_count, round_up_to_power_of_two(self.size)))

    def write_prologue(self, writer: Writer) -> None:
        chunk_size = self._get_chunk_size(writer)
        shape = [round_up_to_power_of_two(self.size) // chunk_size, chunk_size]
        writer.variables[self] = writer.assign(f"tl.zeros({shape}, tl.float64)", "sums")

    def _write_placement(self, writer: Writer, pointer: str, placement: Placement) -> None:
        sums, values = writer.variables[self], ", ".join(writer.evaluate_broadcast(*placement))
        writer.write(f"{sums} = add_dense({sums}, {values}, {self.size})")

    def write_epilogue(self, writer: Writer, pointer: str) -> None:
        length = round_up_to_power_of_two(self.size)
        cells = writer.assign(f"tl.arange(0, {length})[None, :]", "cells")
        sums = writer.assign(f"tl.reshape({writer.variables[self]}, [1, {length}])")
        writer.add_compensated(f"{pointer} + {cells}", self.size, sums, f"{cells} < {self.size}")


@dataclass(frozen=True)
class Table(_Scatter):
    section: ClassVar[Section] = "table"

    @property
    def total_shape(self) -> tuple[int, ...]:
        return 1, self.size

    @property
    def replica_count(self) -> int:
        return max(1, min(_REPLICATED_CELLS // math.prod(self.total_shape), _MAX_REPLICA_COUNT))


@dataclass(frozen=True)
class CountTable(Table):
    """Counts in a corner of the table go through a histogram, and the rest through atomics.

    Viewed as rows of `row_length` cells, the corner has the shape `corner`.
    """

    row_length: int = 1
    corner: tuple[int, int] = (0, 0)

    def _get_bin_count(self, writer: Writer) -> int:
        """0 if no histogram is used."""
        lane_count, cell_count = math.prod(writer.get_shape(*self.roots)), math.prod(self.corner)
        if not cell_count or lane_count < _MIN_HISTOGRAM_LANES:
            return 0
        return max(32, round_up_to_power_of_two(cell_count))

    def write_prologue(self, writer: Writer) -> None:
        if bin_count := self._get_bin_count(writer):
            writer.variables[self] = writer.assign(f"tl.zeros([{bin_count}], tl.int32)", "counts")

    def _write_placement(self, writer: Writer, pointer: str, placement: Placement) -> None:
        index, mask = Symbol(placement.index), Symbol(placement.mask)
        if self._get_bin_count(writer):
            bins, is_in_corner = index, Symbol(TRUE)
            if math.prod(self.corner) < self.size:
                row = apply_binary("//", index, self.row_length)
                column = index - row * self.row_length
                bins = row * self.corner[1] + column
                is_in_corner = (row < self.corner[0]) & (column < self.corner[1])
            values = ", ".join(writer.evaluate_broadcast(bins.node, (mask & is_in_corner).node))
            counts = writer.variables[self]
            writer.write(f"{counts} = add_histogram({counts}, {values})")
            mask = mask & ~is_in_corner
        if not mask.node.is_constant:
            one = create_node("cast", FLOAT64, TRUE)
            values = ", ".join(writer.evaluate_broadcast(index.node, one, mask.node))
            writer.write(f"add_atomic({pointer} + {values})")

    def write_epilogue(self, writer: Writer, pointer: str) -> None:
        if bin_count := self._get_bin_count(writer):
            counts, columns = writer.variables[self], self.corner[1]
            bins = writer.assign(f"tl.arange(0, {bin_count})", "bins")
            cells = f"{bins} // {columns} * {self.row_length} + {bins} % {columns}"
            writer.write(f"add_atomic({pointer} + {cells}, {counts}.to(tl.float64), {counts} > 0)")


@dataclass(frozen=True)
class WeightedTable(Table):
    """An atomic returns the old sum, which gives its rounding error for the second plane."""

    @property
    def total_shape(self) -> tuple[int, ...]:
        return 2, self.size

    def _write_placement(self, writer: Writer, pointer: str, placement: Placement) -> None:
        index, mask, amount = map(writer.assign, writer.evaluate_broadcast(*placement))
        old = writer.assign(f"add_atomic({pointer} + {index}, {amount}, {mask})")
        _, error = writer.add_pairs(old, 0.0, amount, 0.0)
        errors = f"{pointer} + {self.size} + {index}"
        writer.write(f"add_atomic({errors}, {error}, {mask} & ({error} != 0))")


@dataclass(frozen=True)
class MaximumTable(Table):
    """The maximum of 0 and amounts that are not negative."""

    def _write_placement(self, writer: Writer, pointer: str, placement: Placement) -> None:
        index, mask, amount = writer.evaluate_broadcast(*placement)
        writer.write(f"maximize_atomic({pointer} + {index}, {amount}, {mask})")


@dataclass(frozen=True)
class TileUpdate(Sink):
    """For each tile and group, new values for the program's cells, from their old values."""

    stores: tuple[tuple[Node, Node], ...]
    """The index of a cell, and its new value."""
    shape: tuple[int, ...]
    group_count: int

    @property
    def roots(self) -> tuple[Node, ...]:
        return tuple(node for store in self.stores for node in store)

    @property
    def total_shape(self) -> tuple[int, ...]:
        return self.shape

    def write_update(self, writer: Writer, pointer: str, has_columns: bool) -> None:
        if any(node.has_columns for node in self.roots) != has_columns:
            return
        with writer.open_scope(f"for group in range({self.group_count}):"):
            writer.write(f"sink_state = {pointer}")
            stores = [[writer.evaluate(node) for node in store] for store in self.stores]
            # The threads that load a cell are not always the one that stores it.
            writer.write("tl.debug_barrier()")
            for index, value in stores:
                mask = ", column_mask" if has_columns else ""
                writer.write(f"tl.store(sink_state + {index}, {value}{mask})")
            writer.write("tl.debug_barrier()")


@dataclass(frozen=True)
class Partials(TileUpdate):
    """Cells that do not merge by addition. Their total has a first axis of programs."""

    section: ClassVar[Section] = "partials"

    @property
    def total_shape(self) -> tuple[int, ...]:
        return 1, *self.shape


@dataclass(frozen=True)
class Output(Sink):
    """A new tensor for each batch, with the value of each row or element."""

    value: Node
    mask: Node

    section: ClassVar[Section] = "output"

    @property
    def roots(self) -> tuple[Node, ...]:
        return self.value, self.mask

    def write_update(self, writer: Writer, pointer: str, has_columns: bool) -> None:
        if self.mask.has_columns == has_columns:
            value, mask = writer.evaluate_broadcast(*self.roots)
            index = "row * width + column" if has_columns else "row"
            writer.write(f"tl.store({pointer} + ({index}), {value}, {mask})")
