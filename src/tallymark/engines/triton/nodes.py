"""The expression graph of a kernel. Nodes are interned, so equal expressions are computed once.

In the kernel every value is a 2-D tile that broadcasts to `(rows, columns)`.
"""

import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

type DType = np.dtype[Any]

BOOL, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "i4", "i8", "f4", "f8"))

ROW_REDUCTIONS = frozenset({"row_sum", "row_max", "row_argmax", "row_non_max_exp_sum"})
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_FOLDED: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "^": operator.xor,
    "~": operator.invert,
}  # fmt: skip
_COLUMN_LEAVES = frozenset({"column", "column_mask", "load_element"})
_LOCAL_OPERATIONS = frozenset({"group", "state", "tile_sum"})


class UntraceableError(Exception):
    """The traced code needs a value, or an operation that kernels lack."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    operation: str
    operands: tuple[Node, ...]
    dtype: DType
    attribute: Any
    has_columns: bool
    """Whether the value can differ between the columns of a row."""
    is_local: bool
    """Whether it exists only inside a `sinks.TileUpdate`."""
    pass_count: int
    """How many passes over the columns must finish before it is known."""

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    @property
    def value(self) -> Any:
        """The NumPy scalar of a constant."""
        return np.frombuffer(self.attribute, self.dtype)[0]


_interned: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def create_node(operation: str, dtype: DType, *operands: Node, attribute: Hashable = None) -> Node:
    if simplified := _simplify_node(operation, dtype, operands):
        return simplified
    key = operation, dtype, operands, attribute
    if node := _interned.get(key):
        return node
    is_reduction = operation in ROW_REDUCTIONS
    has_columns = operation in _COLUMN_LEAVES or any(node.has_columns for node in operands)
    node = Node(
        operation,
        operands,
        dtype,
        attribute,
        has_columns and not is_reduction,
        operation in _LOCAL_OPERATIONS or any(node.is_local for node in operands),
        max((node.pass_count for node in operands), default=0) + is_reduction,
    )
    return _interned.setdefault(key, node)


@np.errstate(all="ignore")
def create_constant(value: Any, dtype: DType) -> Node:
    return create_node("constant", dtype, attribute=np.asarray(value).astype(dtype).tobytes())


@np.errstate(all="ignore")
def _simplify_node(operation: str, dtype: DType, operands: tuple[Node, ...]) -> Node | None:
    """Fold the checks that the dtypes decide, so that they need no counter in the kernel."""
    if not operands:
        return None
    first, last = operands[0], operands[-1]
    if operation == "cast":
        if first.dtype == dtype:
            return first
        return create_constant(first.value, dtype) if first.is_constant else None
    if operation in _FOLDED and all(node.is_constant for node in operands):
        return create_constant(_FOLDED[operation](*(node.value for node in operands)), dtype)
    if operation in ("==", "!=", "^") and first is last and first.dtype.kind != "f":
        return create_constant(operation == "==", dtype)
    if operation == "where" and first.is_constant:
        return operands[1] if first.value else last
    if operation in ("&", "|") and dtype == BOOL:
        for constant, other in (first, last), (last, first):
            if constant.is_constant:
                return other if constant.value == (operation == "&") else constant
    return None


def walk_nodes(roots: Iterable[Node], known: Container[object] = ()) -> Iterator[Node]:
    """Every node that `roots` depend on, once, and after its operands. It stops at `known`."""
    visited: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:  # A user's expression may be deeper than the recursion limit.
        node, is_expanded = stack.pop()
        if is_expanded:
            yield node
        elif node not in visited and node not in known:
            visited.add(node)
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]


def select_column(root: Node, index: Node) -> Node:
    """The value of `root` in the column `index` of each row. The index must be in range."""
    replaced = {COLUMN: index}
    for node in walk_nodes([root]):
        if node.operation == "load_element":
            replaced[node] = create_node("gather", node.dtype, index, attribute=node.attribute)
        elif node.has_columns and node is not COLUMN:
            operands = [replaced.get(operand, operand) for operand in node.operands]
            replaced[node] = create_node(
                node.operation, node.dtype, *operands, attribute=node.attribute
            )
    return replaced.get(root, root)


TRUE, FALSE = create_constant(True, BOOL), create_constant(False, BOOL)
COLUMN, WIDTH, GROUP = (create_node(name, INT32) for name in ("column", "width", "group"))
ROW_MASK, COLUMN_MASK = create_node("row_mask", BOOL), create_node("column_mask", BOOL)
