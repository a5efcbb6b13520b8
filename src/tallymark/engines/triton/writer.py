"""Triton source lines, and the variable that holds each node."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count

from tallymark import ops
from tallymark.engines.triton.nodes import (
    COLUMN,
    COMPARISONS,
    FLOAT64,
    DType,
    Node,
    create_node,
    walk_nodes,
)
from tallymark.engines.triton.symbols import Symbol
from tallymark.engines.triton.tiling import Tiling

_TEMPLATES = {
    "where": "tl.where({0}, {1}, {2})",
    "cast": "{0}.to({dtype})",
    "bitcast": "{0}.to({dtype}, bitcast=True)",
    "~": "~{0}",
    "tile_sum": "tl.sum({0}, 0, keep_dims=True)",
    "width": "tl.full([1, 1], width, tl.int32)",
    "group": "tl.full([1, 1], group, tl.int32)",
    "column": "column",
    "row_mask": "row_mask",
    "column_mask": "column_mask",
    **{name: f"tl.{name}({{0}})" for name in ("abs", "exp", "floor", "log", "sqrt")},
}


def format_dtype(dtype: DType) -> str:
    return "tl.int1" if dtype.kind == "b" else f"tl.{dtype.name}"


class Writer:
    def __init__(
        self, tiling: Tiling, table_offsets: Mapping[bytes, int], number_names: Mapping[Node, str]
    ) -> None:
        """The mappings are those of the `Program`."""
        self.tiling, self._table_offsets, self._number_names = tiling, table_offsets, number_names
        self.lines: list[str] = []
        self.variables: ChainMap[object, str] = ChainMap()
        self._depth, self._numbers = 1, count()

    def write(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def create_name(self, prefix: str = "value") -> str:
        return f"{prefix}_{next(self._numbers)}"

    def assign(self, expression: str, prefix: str = "value") -> str:
        self.write(f"{(name := self.create_name(prefix))} = {expression}")
        return name

    @contextmanager
    def open_scope(self, header: str | None = None) -> Iterator[None]:
        """Variables assigned inside are forgotten at the end. A `header` starts a block."""
        if header:
            self.write(header)
        self._depth, self.variables = self._depth + bool(header), self.variables.new_child()
        yield
        self._depth, self.variables = self._depth - bool(header), self.variables.parents

    def get_shape(self, *nodes: Node) -> list[int]:
        """The tile that has a lane for each value of `nodes`."""
        has_columns = any(node.has_columns for node in nodes)
        return [self.tiling.rows, self.tiling.columns if has_columns else 1]

    def evaluate(self, node: Node) -> str:
        """The variable with the value of `node`. Loads and row reductions must have one already."""
        for pending in walk_nodes([node], self.variables):
            operands = [self.variables[operand] for operand in pending.operands]
            self.variables[pending] = self.assign(self._format_expression(pending, operands))
        return self.variables[node]

    def evaluate_broadcast(self, *nodes: Node) -> list[str]:
        shape = self.get_shape(*nodes)
        return [f"tl.broadcast_to({self.evaluate(node)}, {shape})" for node in nodes]

    def hoist_invariants(self, roots: list[Node]) -> None:
        """Evaluate the parts of `roots` that a loop over columns does not change."""
        for node in walk_nodes(roots):
            if not node.has_columns and not node.is_local:
                self.evaluate(node)

    def add_pairs(self, *operands: str | float) -> list[str]:
        """`ops.add_pairs` of float64 variables and numbers."""

        def create_operand(operand: str | float) -> Symbol | float:
            if not isinstance(operand, str):
                return operand
            self.variables[node := create_node("variable", FLOAT64, attribute=operand)] = operand
            return Symbol(node)

        return [self.evaluate(x.node) for x in ops.add_pairs(*map(create_operand, operands))]

    def add_compensated(self, pointers: str, plane_size: int, values: str, mask: str) -> None:
        """Add to cells that only this program writes, and keep their rounding errors."""
        pointers = self.assign(pointers, "pointers")
        planes = pointers, f"{pointers} + {plane_size}"
        old = [self.assign(f"tl.load({plane}, {mask}, 0.0)") for plane in planes]
        new = self.add_pairs(*old, values, 0.0)
        self.write("tl.debug_barrier()")  # Threads that share a cell load it before one stores it.
        for plane, name in zip(planes, new, strict=True):
            self.write(f"tl.store({plane}, {name}, {mask})")

    def _format_expression(self, node: Node, operands: list[str]) -> str:
        dtype = format_dtype(node.dtype)
        match node.operation:
            case "constant":
                value = node.value.item()
                literal = repr(value) if math.isfinite(value) else f'float("{value}")'
                return f"tl.full([1, 1], {self._number_names.get(node, literal)}, {dtype})"
            case "argument":
                return f"tl.full([1, 1], {node.attribute}, {dtype})"
            case "lookup":
                offset, length = self._table_offsets[node.attribute], len(node.attribute) // 8
                index = f"tl.minimum(tl.maximum({operands[0]}, 0), {length - 1})"
                return f"tl.load(state + {offset} + {index}).to({dtype}, bitcast=True)"
            case "gather":
                arguments = f"{node.attribute}_rows, {operands[0]}, {node.attribute}_step"
                return f"gather_column({arguments}, row_mask).to({dtype})"
            case "state":
                mask = ", column_mask, 0.0" if node.has_columns else ""
                return f"tl.load(sink_state + {operands[0]}{mask})"
            case operation if operation in _TEMPLATES:
                return _TEMPLATES[operation].format(*operands, dtype=dtype)
        first, second = operands
        if node.operation in COMPARISONS and node.operands[0] is COLUMN:
            # One subtraction for the tile then replaces an addition in each lane.
            return f"column_lanes {node.operation} {second} - first_column"
        return f"{first} {node.operation} {second}"
