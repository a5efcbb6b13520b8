"""How a kernel walks strided tensors: the shape of its tiles, and the arguments that locate them.

A `Geometry` holds all that a kernel is specialised on. No batch size is part of it.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tallymark.engines.triton.nodes import DType

VECTOR_BYTES = 16
"""The widest load. It needs an address that is a multiple of this."""

TILE_SIZE = 2048
ROW_TILE_SIZE = 1024
WIDE_TILE_SIZE, WIDE_WARP_COUNT = 2048, 8
MAX_NARROW_WIDTH, NARROW_TILE_ROWS = 16, 512
_MAX_SHORT_PLANAR_WIDTH = 64
_MAX_STATE_COLUMNS = 64

type Stride = Literal[0, 1] | None
"""A compile-time stride, or None for an argument."""


class Tiling(NamedTuple):
    rows: int
    columns: int
    kind: Literal["whole", "stepped", "wide"]
    """A tile holds whole rows; it steps along several rows; or it steps along one long row."""
    warp_count: int = 4

    @property
    def has_width(self) -> bool:
        return self.columns > 1 or self.kind != "whole"


class TensorView(NamedTuple):
    """An input, with strides in elements."""

    dtype: DType
    row_strides: tuple[int, ...]
    column_stride: int
    """0 if it has one value for each row."""


class InputGeometry(NamedTuple):
    name: str
    dtype: DType
    inner_stride: Stride
    column_stride: Stride
    has_aligned_strides: bool
    """Whether each stride that is an argument is a multiple of `VECTOR_BYTES`."""
    is_vectorised: bool
    """Whether the kernel assumes that the pointer is a multiple of `VECTOR_BYTES`."""


class Geometry(NamedTuple):
    tiling: Tiling
    inputs: tuple[InputGeometry, ...]
    axis_count: int
    """The row axes that remain after merging. The last is the inner axis."""
    is_flat: bool
    """Whether a tile spans several runs of the inner axis, which costs a division for each lane."""
    width_divisor: int

    def drop_alignment(self) -> Geometry:
        inputs = tuple(item._replace(is_vectorised=False) for item in self.inputs)
        return self._replace(inputs=inputs)


def _merge_axes(
    shape: tuple[int, ...], views: Mapping[str, TensorView], keeps_order: bool
) -> list[tuple[int, dict[str, int]]]:
    """The size and the strides of each axis, with as few axes as the strides allow."""
    axes = [
        (size, {name: view.row_strides[axis] for name, view in views.items()})
        for axis, size in enumerate(shape)
        if size > 1
    ]
    if not keeps_order:
        axes.sort(key=lambda axis: -axis[1]["y_pred"])
    merged: list[tuple[int, dict[str, int]]] = []
    for size, strides in axes:
        if merged and all(merged[-1][1][name] == size * strides[name] for name in views):
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged or [(1, {name: _infer_inner_stride(view) for name, view in views.items()})]


def _infer_inner_stride(view: TensorView) -> int:
    """For a batch of one row, the stride that a longer batch would have."""
    return view.row_strides[-1] if view.column_stride else min(view.row_strides[-1], 1)


def _choose_tiling(width: int, is_planar: bool, has_column_state: bool) -> Tiling:
    if width == 1:
        return Tiling(ROW_TILE_SIZE, 1, "whole")
    columns = 1 << (width - 1).bit_length()
    if is_planar:  # Neighbouring threads read neighbouring rows.
        columns = min(columns, 4 if width <= _MAX_SHORT_PLANAR_WIDTH else 32)
    elif has_column_state:  # The state is read and written once for all the rows of a tile.
        columns = min(columns, _MAX_STATE_COLUMNS)
    elif width <= MAX_NARROW_WIDTH:  # Each thread has whole rows, and needs no shuffle.
        return Tiling(min(NARROW_TILE_ROWS, TILE_SIZE), 1, "stepped")
    elif columns > TILE_SIZE:
        return Tiling(1, WIDE_TILE_SIZE, "wide", WIDE_WARP_COUNT)
    return Tiling(TILE_SIZE // columns, columns, "whole" if width <= columns else "stepped")


def plan_geometry(
    shape: tuple[int, ...], width: int, views: Mapping[str, TensorView], keeps_order: bool,
    has_column_state: bool,
) -> tuple[Geometry, dict[str, int]]:  # fmt: skip
    """The geometry for rows of `shape`, and the values of the kernel's integer arguments."""
    axes = _merge_axes(shape, views, keeps_order)
    if len(axes) == 1 and width > 1:  # A batch of one image then shares the kernel of several.
        axes.insert(0, (1, dict.fromkeys(views, 0)))
    (inner_size, inner_strides), row_count = axes[-1], math.prod(shape)
    is_planar = views["y_pred"].column_stride > 1 and inner_strides["y_pred"] == 1
    tiling = _choose_tiling(width, is_planar, has_column_state)
    is_flat = inner_size < min(tiling.rows, row_count)
    tiles_per_run = -(-inner_size // tiling.rows)
    tile_count = (
        -(-row_count // tiling.rows) if is_flat else row_count // inner_size * tiles_per_run
    )
    arguments = {"row_count": row_count, "tile_count": tile_count, "width": width}
    arguments |= {"inner_size": inner_size, "tiles_per_run": tiles_per_run}
    arguments |= {f"size_{axis}": size for axis, (size, _) in enumerate(axes)}
    inputs = []
    for name, view in views.items():
        strides = {f"{name}_stride_{axis}": item[1][name] for axis, item in enumerate(axes)}
        strides[f"{name}_column_stride"] = view.column_stride
        arguments |= strides
        *outer, inner, column = strides.values()
        dynamic = [*outer, *(stride for stride in (inner, column) if stride > 1)]
        is_aligned = all(stride * view.dtype.itemsize % VECTOR_BYTES == 0 for stride in dynamic)
        is_packed = 1 in (inner, column) if column else inner == 1 == width and not is_flat
        is_wide = tiling.kind == "wide"  # Such a kernel finds an aligned start in each row.
        inputs.append(
            InputGeometry(
                name,
                view.dtype,
                _classify_stride(inner),
                _classify_stride(column),
                has_aligned_strides=is_packed and is_aligned and not is_wide,
                is_vectorised=is_packed and (is_aligned or is_wide),
            )
        )
    divisor = math.gcd(width, VECTOR_BYTES // views["y_pred"].dtype.itemsize)
    is_divisor_used = tiling.kind != "wide" and inputs[1].has_aligned_strides and not is_planar
    geometry = Geometry(
        tiling, tuple(inputs), len(axes), is_flat, divisor if is_divisor_used else 1
    )
    return geometry, arguments


def _classify_stride(stride: int) -> Stride:
    return 0 if stride == 0 else 1 if stride == 1 else None
