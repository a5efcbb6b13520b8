"""The Triton source of a program, for one geometry.

A kernel loops over tiles of rows. For each it makes a pass over the columns per level of dependent
row reductions, which is one for all but a few metrics, and then updates the sinks.
"""

import math
from typing import Literal, NamedTuple

from tallymark.engines.triton.nodes import (
    COLUMN_MASK,
    ROW_REDUCTIONS,
    DType,
    Node,
    walk_nodes,
)
from tallymark.engines.triton.program import Program
from tallymark.engines.triton.sinks import Output, Sink, Table
from tallymark.engines.triton.tiling import VECTOR_BYTES, Geometry, InputGeometry
from tallymark.engines.triton.writer import Writer, format_dtype

INPUT_NAMES = ("y_true", "y_pred", "sample_weight", "groups")
KERNEL_NAME = "update_metric_state"

WIDE_LOOP_OPTIONS = "loop_unroll_factor=4"


class Parameter(NamedTuple):
    name: str
    type: str
    """As in a Triton signature."""
    divisor: int = 1


class KernelSource(NamedTuple):
    body: str
    parameters: tuple[Parameter, ...]
    """`INPUT_NAMES` that are present, the state, the outputs, and then the scalars."""
    warp_count: int


def _format_pointer_type(dtype: DType) -> str:
    prefix = {"b": "i", "i": "i", "u": "u", "f": "fp", "V": "bf"}[dtype.kind]
    return f"*{prefix}{8 * dtype.itemsize}"


def generate_source(program: Program, geometry: Geometry, has_scalar_weight: bool) -> KernelSource:
    return _Generator(program, geometry).generate(has_scalar_weight)


class _Generator:
    def __init__(self, program: Program, geometry: Geometry) -> None:
        self.program, self.geometry, self.tiling = program, geometry, geometry.tiling
        self.writer = Writer(geometry.tiling, program.table_offsets, program.number_names)
        self.inputs = {item.name: item for item in geometry.inputs}
        self.integers: dict[str, Parameter] = {}
        matrices = [item for item in geometry.inputs if item.column_stride != 0]
        is_shifted = self.tiling.kind == "wide" and len(matrices) == 1 and matrices[0].is_vectorised
        self.shifted_input = matrices[0] if is_shifted else None

    def generate(self, has_scalar_weight: bool) -> KernelSource:
        writer, program = self.writer, self.program
        writer.write("program = tl.program_id(0)")
        writer.write(f"row_lanes = tl.arange(0, {self.tiling.rows})[:, None]")
        writer.write(f"column_lanes = tl.arange(0, {self.tiling.columns})[None, :]")
        writer.write(
            f"program_state = state + {program.shared_size} + program * {program.row_size}"
        )
        for sink in program.sinks:
            sink.write_prologue(writer)
        tile_count = self._declare_integer("tile_count", "i32")
        with writer.open_scope(f"for tile in range(program, {tile_count}, tl.num_programs(0)):"):
            self._write_addresses()
            self._write_tile()
        for sink in program.sinks:
            sink.write_epilogue(writer, self._format_pointer(sink))
        row_count = self._declare_integer("row_count", "i64")
        writer.write(f"add_atomic(state, {row_count}.to(tl.float64), program == 0)")

        pointers = {
            item.name: Parameter(
                item.name,
                _format_pointer_type(item.dtype),
                VECTOR_BYTES if item.is_vectorised else 1,
            )
            for item in self.geometry.inputs
        }
        if has_scalar_weight:
            pointers["sample_weight"] = Parameter("sample_weight", "fp64")
        parameters = [pointers[name] for name in INPUT_NAMES if name in pointers]
        parameters.append(Parameter("state", "*fp64"))
        parameters += [
            Parameter(
                self._format_pointer(sink), _format_pointer_type(sink.value.dtype), VECTOR_BYTES
            )
            for sink in program.outputs
        ]
        parameters += [Parameter(name, "fp64") for name in program.number_names.values()]
        body = "\n".join(writer.lines)
        return KernelSource(body, (*parameters, *self.integers.values()), self.tiling.warp_count)

    def _declare_integer(self, name: str, type_name: str, divisor: int = 1) -> str:
        self.integers[name] = Parameter(name, type_name, divisor)
        return name

    def _declare_stride(self, item: InputGeometry, suffix: str, value: int | None = None) -> str:
        if value is not None:
            return str(value)
        divisor = VECTOR_BYTES // item.dtype.itemsize if item.has_aligned_strides else 1
        return self._declare_integer(f"{item.name}_{suffix}", "i64", divisor)

    def _format_pointer(self, sink: Sink) -> str:
        if isinstance(sink, Output):
            return f"output_{self.program.outputs.index(sink)}"
        offset = self.program.offsets[sink]
        if isinstance(sink, Table):
            replica = f"program % {sink.replica_count} * {math.prod(sink.total_shape)}"
            return f"state + {offset} + {replica}"
        return f"program_state + {offset}"

    def _write_addresses(self) -> None:
        """Define `row`, `row_mask`, and `<input>_rows` with each row's address."""
        write, geometry, rows = self.writer.write, self.geometry, self.tiling.rows
        inner_axis = geometry.axis_count - 1
        size = self._declare_integer("inner_size" if inner_axis else "row_count", "i64")
        if geometry.is_flat:
            write(f"row = tl.cast(tile, tl.int64) * {rows} + row_lanes")
            write(f"row_mask = row < {self._declare_integer('row_count', 'i64')}")
            write(f"outer = row // {size}")
            write(f"inner = row - outer * {size}")
        else:
            outer = f"tile // {self._declare_integer('tiles_per_run', 'i32')}" if inner_axis else 0
            write(f"outer = tl.cast({outer}, tl.int64)")
            write(f"inner = (tile - outer * {'tiles_per_run' if inner_axis else 0}) * {rows}")
            write(f"row = outer * {size} + inner + row_lanes")
            write(f"row_mask = row_lanes < tl.minimum({size} - inner, {rows}).to(tl.int32)")
            write(f"is_full = inner + {rows} <= {size}")
        for axis in reversed(range(1, inner_axis)):
            write(f"index_{axis} = outer % {self._declare_integer(f'size_{axis}', 'i64')}")
            write(f"outer = outer // size_{axis}")
        indices = ["outer", *(f"index_{axis}" for axis in range(1, inner_axis))][:inner_axis]
        for item in geometry.inputs:
            stride = self._declare_stride(item, f"stride_{inner_axis}", item.inner_stride)
            terms = [
                f"{index} * {self._declare_stride(item, f'stride_{axis}')}"
                for axis, index in enumerate(indices)
            ]
            write(f"{item.name}_offset = {' + '.join([*terms, f'inner * {stride}'])}")
            lanes = "" if geometry.is_flat else f" + row_lanes * {stride}"
            write(f"{item.name}_rows = {item.name} + {item.name}_offset{lanes}")
            if item.column_stride != 0:
                stride = self._declare_stride(item, "column_stride", item.column_stride)
                write(f"{item.name}_step = {stride}")
        if self.tiling.has_width:
            self._declare_integer("width", "i32", geometry.width_divisor)

    def _write_loads(
        self, pointers: dict[Node, str], masks: list[str], is_row_packed: bool
    ) -> None:
        """A mask that can end inside a vector forces scalar loads: full tiles drop `row_mask`."""
        writer, names = self.writer, {node: self.writer.create_name("loaded") for node in pointers}

        def write_branch(masks: list[str]) -> None:
            for node, pointer in pointers.items():
                mask = f", {' & '.join(masks)}, 0" if masks else ""
                writer.write(f"{names[node]} = tl.load({pointer}{mask})")

        if pointers and is_row_packed and not self.geometry.is_flat:
            with writer.open_scope("if is_full:"):
                write_branch([mask for mask in masks if mask != "row_mask"])
            with writer.open_scope("else:"):
                write_branch(masks)
        else:
            write_branch(masks)
        for node, name in names.items():
            writer.variables[node] = writer.assign(f"{name}.to({format_dtype(node.dtype)})")

    def _write_tile(self) -> None:
        program = self.program
        nodes = list(walk_nodes([*program.nodes, program.is_row_needed]))
        loads = {node: f"{node.attribute}_rows" for node in nodes if node.operation == "load_row"}
        self._write_loads(loads, ["row_mask"], is_row_packed=not self.tiling.has_width)
        column_roots = [
            node for sink in program.sinks for node in sink.roots if node.has_columns
        ]  # fmt: skip
        reductions = [node for node in nodes if node.operation in ROW_REDUCTIONS]
        sink_pass = max((node.pass_count + 1 for node in column_roots), default=0)
        if self.tiling.has_width:
            self._write_column_range()
        for number in range(1, max([sink_pass, *(node.pass_count for node in reductions)]) + 1):
            current = [node for node in reductions if node.pass_count == number]
            self._write_pass(current, column_roots if number == sink_pass else [])
        self._write_sink_updates(has_columns=False)

    def _write_sink_updates(self, has_columns: bool) -> None:
        for sink in self.program.sinks:
            sink.write_update(self.writer, self._format_pointer(sink), has_columns)

    def _write_column_range(self) -> None:
        """Define `shift` and `stop`. A step covers the columns from `start - shift`."""
        write = self.writer.write
        if item := self.shifted_input:
            lane_count, offset = VECTOR_BYTES // item.dtype.itemsize, f"{item.name}_offset"
            write(f"shift = ({offset} % {lane_count}).to(tl.int32)")
            write(f"aligned_row = {item.name} + tl.multiple_of({offset} - shift, {lane_count})")
        else:
            write("shift: tl.constexpr = 0")
        write("stop = width + shift")
        if self.tiling.kind == "wide" and not self.program.is_row_needed.is_constant:
            is_needed = self.writer.evaluate(self.program.is_row_needed)
            write(f"stop = tl.max(tl.where({is_needed}, stop, 0))")

    def _write_pass(self, reductions: list[Node], sink_roots: list[Node]) -> None:
        writer, columns = self.writer, self.tiling.columns
        roots = [*(node.operands[0] for node in reductions), *sink_roots]
        writer.hoist_invariants(roots)
        accumulators = _create_accumulators(writer, reductions)

        def write_step(start: str, position: Literal["first", "interior", "last"]) -> None:
            self._write_column_loads(roots, start, is_interior=position == "interior")
            for accumulator in accumulators:
                accumulator.write_step(None if position == "first" else start)
            if sink_roots:
                self._write_sink_updates(has_columns=True)

        if self.tiling.kind == "whole":  # The values stay in registers for later passes.
            write_step("0", "first")
        else:
            with writer.open_scope():
                write_step("0", "first")
        if self.tiling.kind == "stepped":
            with writer.open_scope(f"for start in range({columns}, stop, {columns}):"):
                write_step("start", "last")
        elif self.tiling.kind == "wide":
            last = writer.assign(f"tl.maximum(stop // {columns}, 1) * {columns}", "last_start")
            steps = f"tl.range({columns}, {last}, {columns}, {WIDE_LOOP_OPTIONS})"
            with writer.open_scope(f"for start in {steps}:"):
                write_step("start", "interior")
            with writer.open_scope():
                write_step(last, "last")
        for accumulator in accumulators:
            accumulator.write_result()

    def _write_column_loads(self, roots: list[Node], start: str, is_interior: bool) -> None:
        writer = self.writer
        writer.write(f"first_column = {start} - shift")
        writer.write("column = column_lanes + first_column")
        if is_interior:
            writer.write(f"column_mask = tl.full([1, {self.tiling.columns}], True, tl.int1)")
        else:
            lower = " & (column >= 0)" if self.shifted_input else ""
            writer.write(f"column_mask = (column_lanes + {start} < stop){lower}")
        writer.variables[COLUMN_MASK] = "column_mask"
        pointers = {
            node: f"aligned_row + {start} + column_lanes"
            if self.shifted_input
            else f"{node.attribute}_rows + column * {node.attribute}_step"
            for node in walk_nodes(roots, writer.variables)
            if node.operation == "load_element"
        }
        masks = [] if is_interior else ["row_mask", "column_mask"]
        self._write_loads(
            pointers, masks, is_row_packed=self.inputs["y_pred"].column_stride is None
        )


class _RowAccumulator:
    """The lanes of all the row reductions of one operand."""

    def __init__(self, writer: Writer, operand: Node, reductions: list[Node]) -> None:
        self.writer, self.operand = writer, operand
        self.results = {node.operation: node for node in reductions}
        self.lanes = {
            name: writer.create_name(name) for name in ("sums", "maxima", "starts", "exp_sums")
        }

    def write_step(self, start: str | None) -> None:
        """The first step, whose `start` is None, initialises the lanes."""
        write, results = self.writer.write, self.results
        sums, maxima, starts, exp_sums = self.lanes.values()
        value = self.writer.assign(self.writer.evaluate_broadcast(self.operand)[0])
        if "row_sum" in results:
            write(f"{sums} {'=' if start is None else '+='} {value}")
        if results.keys() == {"row_sum"}:
            return
        if start is None:
            write(f"{maxima} = {value}")
            write(f"{starts} = tl.zeros({value}.shape, tl.int32)")
            write(f"{exp_sums} = tl.zeros_like({value})")
            return
        if "row_non_max_exp_sum" in results:
            write(f"{exp_sums} = update_exp_sums({exp_sums}, {maxima}, {value})")
        if "row_argmax" in results:
            write(f"{starts} = tl.where({value} > {maxima}, {start}, {starts})")
        write(f"{maxima} = take_maximum({maxima}, {value})")

    def write_result(self) -> None:
        writer, (sums, maxima, starts, exp_sums) = self.writer, self.lanes.values()
        columns = f"{starts} + column_lanes - shift"
        maximum, argmax = writer.create_name("maximum"), writer.create_name("argmax")
        if self.results.keys() != {"row_sum"}:
            writer.write(f"{maximum}, {argmax} = reduce_maxima({maxima}, {columns})")
        expressions = {
            "row_sum": f"tl.sum({sums}, 1, keep_dims=True)",
            "row_max": maximum,
            "row_argmax": argmax,
            "row_non_max_exp_sum": (
                f"reduce_exp_sums({exp_sums}, {maxima}, {columns} == {argmax}, {maximum}, width)"
            ),
        }
        for operation, node in self.results.items():
            result = f"{expressions[operation]}.to({format_dtype(node.dtype)})"
            writer.variables[node] = writer.assign(result)


def _create_accumulators(writer: Writer, reductions: list[Node]) -> list[_RowAccumulator]:
    by_operand: dict[Node, list[Node]] = {}
    for node in reductions:
        by_operand.setdefault(node.operands[0], []).append(node)
    return [_RowAccumulator(writer, operand, nodes) for operand, nodes in by_operand.items()]
