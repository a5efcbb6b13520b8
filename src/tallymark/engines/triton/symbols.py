"""Symbolic arrays: operators on them build nodes, with NumPy's rules for shapes and dtypes."""

import importlib
from collections.abc import Callable
from functools import reduce
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from tallymark.engines.triton.nodes import (
    BOOL,
    COLUMN_MASK,
    COMPARISONS,
    FLOAT64,
    INT32,
    INT64,
    ROW_MASK,
    WIDTH,
    DType,
    Node,
    UntraceableError,
    create_constant,
    create_node,
    select_column,
)

ROW_COUNT = 1_000_000_007
"""The length of the row axis in a trace. No width can equal it."""

_MAX_EXPONENT = 16

type Operand = Symbol | bool | int | float | np.generic


class Width(int):
    """A column count that enters the kernel as an argument, so that similar widths share it."""


def _define_operator(operation: str, is_reflected: bool = False) -> Callable[[Symbol, Any], Symbol]:
    def apply_operator(self: Symbol, other: Operand) -> Symbol:
        return apply_binary(operation, *((other, self) if is_reflected else (self, other)))

    return apply_operator


class Symbol:
    """An array with axes for the rows, the columns, or both."""

    __array_ufunc__ = None  # NumPy scalars then defer to the reflected operators.

    def __init__(self, node: Node, shape: tuple[int, ...] = (), dtype: DType | None = None) -> None:
        """`dtype` is that of a half-precision input, whose node is float32."""
        self.node, self.shape = node, shape
        self.dtype = node.dtype if dtype is None else dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def has_column_axis(self) -> bool:
        return self.ndim == 2 and self.shape[1] > 1

    @property
    def bounds_mask(self) -> Symbol:
        """False in the lanes of a tile that lie past the end of the array."""
        rows = Symbol(ROW_MASK, self.shape)
        return apply_binary("&", rows, Symbol(COLUMN_MASK)) if self.has_column_axis else rows

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return importlib.import_module(f"{__package__}.namespace")

    def _reject_conversion(self, *arguments: object, **options: object) -> NoReturn:
        raise UntraceableError("A symbol has no value.")

    __bool__ = __float__ = __int__ = __index__ = __len__ = __iter__ = __array__ = _reject_conversion

    __add__, __radd__ = _define_operator("+"), _define_operator("+", True)
    __sub__, __rsub__ = _define_operator("-"), _define_operator("-", True)
    __mul__, __rmul__ = _define_operator("*"), _define_operator("*", True)
    __truediv__, __rtruediv__ = _define_operator("/"), _define_operator("/", True)
    __and__, __rand__ = _define_operator("&"), _define_operator("&", True)
    __or__, __ror__ = _define_operator("|"), _define_operator("|", True)
    __xor__, __rxor__ = _define_operator("^"), _define_operator("^", True)
    __lshift__, __rshift__ = _define_operator("<<"), _define_operator(">>")
    __eq__, __ne__ = _define_operator("=="), _define_operator("!=")  # type: ignore[assignment]
    __lt__, __le__ = _define_operator("<"), _define_operator("<=")
    __gt__, __ge__ = _define_operator(">"), _define_operator(">=")

    def __invert__(self) -> Symbol:
        return apply_unary("~", self)

    def __abs__(self) -> Symbol:
        return apply_unary("abs", self) if self.node.dtype.kind in "if" else self

    def __neg__(self) -> Symbol:
        return apply_binary("*", self, -1)  # Triton's `-x` is `0 - x`, which loses the sign of 0.

    def __pos__(self) -> Symbol:
        return self

    def __pow__(self, exponent: object) -> Symbol:
        if isinstance(exponent, int | float) and exponent == 0.5:
            return apply_unary("sqrt", self.promote_to_float())
        if not isinstance(exponent, int | float) or abs(exponent) not in range(1, _MAX_EXPONENT):
            raise UntraceableError(f"Kernels have no power with exponent {exponent!r}.")
        power: Symbol = reduce(Symbol.__mul__, [self] * int(abs(exponent)))
        return power if exponent > 0 else apply_binary("/", 1, power)

    def __getitem__(self, index: object) -> Symbol:
        match index:
            case (slice(start=None, stop=None, step=None), None) if self.ndim == 1:
                return Symbol(self.node, (*self.shape, 1), self.dtype)
            case (slice(start=None, stop=None, step=None), int(column)) if self.ndim == 2:
                column_node = create_constant(range(self.shape[1])[column], INT32)
                return Symbol(select_column(self.node, column_node), self.shape[:1], self.dtype)
        raise UntraceableError(f"A symbol cannot be indexed by {index!r}.")

    def view(self, dtype: DType) -> Symbol:
        return Symbol(create_node("bitcast", dtype, self.node), self.shape)

    def convert(self, dtype: DType) -> Symbol:
        source = self
        if dtype == BOOL and self.node.dtype != BOOL:
            return apply_binary("!=", self, 0)
        if dtype.kind in "iu" and self.node.dtype.kind == "f":
            # Converting a float that is out of range is undefined in LLVM, not merely arbitrary.
            source = select_where(abs(self) < 2.0**63, self, 0.0)
            source = Symbol(create_node("cast", INT64, source.node))
        return Symbol(create_node("cast", dtype, source.node), self.shape)

    def promote_to_float(self) -> Symbol:
        return self if self.node.dtype.kind == "f" else self.convert(FLOAT64)


@np.errstate(all="ignore")
def _promote_operands(*operands: Operand, minimum: DType = BOOL) -> list[Symbol]:
    """Symbols of one dtype. A number takes the dtype of the arrays if that holds it exactly."""
    values = [Symbol(WIDTH) if type(operand) is Width else operand for operand in operands]
    dtype = np.result_type(minimum, *(x.node.dtype for x in values if isinstance(x, Symbol)))
    for value in values:
        if isinstance(value, Symbol):
            continue
        number = np.asarray(value)
        if number.ndim or number.dtype.kind not in "biuf":
            raise UntraceableError(f"{value!r} is neither a symbol nor a real number.")
        is_same_kind = np.can_cast(number.dtype, dtype, "same_kind")
        if not is_same_kind or number.astype(dtype).item() != number.item():
            is_nan = number != number and dtype.kind == "f"
            is_unsigned = dtype.kind == "u" and number.dtype.kind == "i" and number >= 0
            if not (is_nan or (is_unsigned and number <= np.iinfo(dtype).max)):
                dtype = np.result_type(dtype, number.dtype)
    return [
        x.convert(dtype) if isinstance(x, Symbol) else Symbol(create_constant(x, dtype))
        for x in values
    ]


def _apply_operation(operation: str, dtype: DType, operands: list[Symbol]) -> Symbol:
    node = create_node(operation, dtype, *(operand.node for operand in operands))
    return Symbol(node, np.broadcast_shapes(*(operand.shape for operand in operands)))


def apply_unary(operation: str, operand: Symbol) -> Symbol:
    return _apply_operation(operation, operand.node.dtype, [operand])


def apply_binary(operation: str, first: Operand, second: Operand) -> Symbol:
    operands = _promote_operands(first, second)
    if operation == "/":
        operands = [operand.promote_to_float() for operand in operands]
    elif operands[0].dtype == BOOL and operation not in ("&", "|", "^", "==", "!="):
        operands = _promote_operands(*operands, minimum=INT64)  # As in Python, True + True is 2.
    dtype = BOOL if operation in COMPARISONS else operands[0].dtype
    return _apply_operation(operation, dtype, operands)


def select_where(condition: Operand, if_true: Operand, if_false: Operand) -> Symbol:
    choices = _promote_operands(if_true, if_false)
    flag = _promote_operands(condition)[0].convert(BOOL)
    return _apply_operation("where", choices[0].dtype, [flag, *choices])


def convert_to_symbol(value: Operand) -> Symbol:
    return _promote_operands(value)[0]
