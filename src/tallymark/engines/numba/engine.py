"""The `base.Engine` for host memory: it hands blocks to the compiled loops."""

import importlib
import math
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tallymark.array_utils import Array, get_sortable_dtype, is_float
from tallymark.engines import rank_gains
from tallymark.engines.array_api import compute_non_max_exp
from tallymark.engines.base import CellFunction, CentringRule, Parameters, TermFunction
from tallymark.inputs.batch import Batch, BlockSlice
from tallymark.inputs.block import Block
from tallymark.inputs.validation import Domain, ValidationRequired
from tallymark.threads import register_fork_lock

Term = Callable[..., Any]

NATIVE_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")

_STEP_ELEMENTS = 256
_NARROW_CLASSES = 32
_NETWORK_WIDTH = 128
_MIN_WARM_SORT_SIZE, _MIN_COLD_SORT_SIZE = 1 << 11, 1 << 17
_HALF_RECORDS = {name: np.dtype([(name, np.uint16)]) for name in ("float16", "bfloat16")}

_loops: dict[tuple[Any, ...], Callable[..., Any]] = {}
# A child forked in the middle of a compilation would inherit Numba's lock, held for ever.
_compiling = register_fork_lock(threading.RLock())


def is_warm() -> bool:
    return bool(_loops)


def should_sort_in_kernels(size: int) -> bool:
    """Whether a step over `size` sorted values is worth a compiled kernel."""
    return size >= (_MIN_WARM_SORT_SIZE if is_warm() else _MIN_COLD_SORT_SIZE)


def loop_for(name: str, constants: tuple[Any, ...], arguments: tuple[Any, ...]) -> Term:
    """The loop called `name` ("module.function" in this package), compiled on first use."""
    kinds = [value.dtype if type(value) is np.ndarray else type(value) for value in arguments]
    key = (name, constants, *kinds)
    loop = _loops.get(key)
    if loop is None:
        with _compiling:
            from tallymark.engines.numba.compiler import compile_loop

            module, function = name.split(".")
            make = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            loop = _loops[key] = _loops.get(key) or compile_loop(make, constants, arguments)
    return loop


def run(name: str, constants: tuple[Any, ...], *arguments: Any) -> Any:
    return loop_for(name, constants, arguments)(*arguments)


def _unchecked(loop: Any) -> Term:
    """For a caller whose types cannot change. Checking them takes longer than a short loop."""
    from tallymark.engines.numba.internals import get_entry_point

    return get_entry_point(loop)


def split_batch(batch: Batch, is_lean: bool, reads_columns: bool) -> list[BlockSlice]:
    return batch.cuts(is_lean, reads_columns)


def accepts_unvalidated(block: Block) -> bool:
    return block.missing is None  # The kernels see NaN, but not a null mask.


def anything(truth: Array, pred: Array) -> bool:
    return True


def _readable(array: Array) -> Array:
    if array.itemsize != 2 or array.dtype.kind in "iu":
        return array
    if array.dtype.kind == "V":
        return array.view(_HALF_RECORDS["bfloat16"])
    from tallymark.engines.numba.compiler import supports_float16

    return array.view(_HALF_RECORDS["float16"]) if supports_float16() else array.astype(np.float32)


def _comparable(ignore: Any, truth: Array) -> Any:
    return ignore if ignore is None or truth.dtype in NATIVE_DTYPES else np.float32(ignore)


def _run_on_pairs(
    name: str, term: Term, domain: Domain | None, options: tuple[Any, ...], block: Block,
    variant: Any, *rest: Any,
) -> int:  # fmt: skip
    """`variant` stands for the types of `rest`, which are slow to work out at every call."""
    truth, pred, weight, ignore = block.truth, block.pred, block.weight, block.ignore
    if truth.ndim > 1:
        truth, pred = truth.ravel(), pred.ravel()
        weight = None if weight is None else weight.ravel()
    if truth.itemsize == 2 or pred.itemsize == 2:
        ignore, truth, pred = _comparable(ignore, truth), _readable(truth), _readable(pred)
    holds = anything if domain is None else domain[0]
    weighing = weight if weight is None else weight.dtype
    key = (name, term, holds, options, variant, truth.dtype, pred.dtype, weighing, type(ignore))
    loop = _loops.get(key)
    if loop is None:
        arguments = (truth, pred, weight, ignore, *rest)
        loop = _loops[key] = loop_for(name, (term, holds, *options), arguments)
    return loop(truth, pred, weight, ignore, *rest)  # type: ignore[no-any-return]


def sum_terms(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    size: int, counts: bool,
) -> Array:  # fmt: skip
    sums = np.zeros((1 if counts and block.weight is None else 2, size))
    faults = _run_on_pairs("pair_kernels.total", term, domain, (), block, None, parameters, sums)
    if faults and block.keep is None:
        raise ValidationRequired
    return sums


def copier(
    sources: tuple[Any, Any], outs: tuple[Array, Array], holds: Term | None, ignore: Any
) -> Term:
    """`pair_kernels.checked_copy` for such arguments, for a caller that keeps it."""
    arguments = (*sources, 0, np.zeros(4, np.int64), ignore, 0, *outs)
    return _unchecked(loop_for("pair_kernels.checked_copy", (holds or anything,), arguments))


def scatter_terms(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    cells: tuple[int, ...], counts: bool, by_column: bool = False, is_indexed: bool = True,
) -> Array:  # fmt: skip
    groups, size = block.groups, math.prod(cells)
    width = block.truth.shape[1] if block.truth.ndim == 2 else 1
    shape = (width, *cells) if by_column else cells
    shape = shape if groups is None else (len(block.group_names), *shape)
    compensated = not counts or block.weight is not None
    sums = np.zeros((1 + compensated, *shape))
    out = sums.reshape(len(sums), -1)
    if by_column and not is_indexed and groups is None:
        rows = max(1, min(_STEP_ELEMENTS // width, len(block.truth) // 8))
        if parameters and type(parameters[0]) is np.ndarray:
            parameters = tuple(np.concatenate([np.array(parameters)] * rows, axis=1))
        rest: Any = (parameters, width, rows * width, out)
        faults = _run_on_pairs("pair_kernels.column_totals", term, domain, (), block, None, *rest)
        if faults and block.keep is None:
            raise ValidationRequired
        return sums
    options = (is_indexed, compensated, by_column and width > 1)
    variant = groups if groups is None else groups.dtype
    rest = (parameters, groups, width, size, out)
    if _run_on_pairs("pair_kernels.scatter", term, domain, options, block, variant, *rest):
        raise ValidationRequired
    return sums


def map_term(
    block: Block, term: TermFunction, parameters: Parameters, domain: Domain | None,
    dtype: DTypeLike, fill: int = 0,
) -> Array:  # fmt: skip
    values = np.empty(block.truth.shape, dtype)
    rest = (parameters, fill, values if values.ndim == 1 else values.ravel())
    if (
        _run_on_pairs("pair_kernels.apply", term, domain, (), block, dtype, *rest)
        and block.keep is None
    ):
        raise ValidationRequired
    return values


def sum_centred_terms(block: Block, rule: CentringRule) -> None:
    return None


def sum_row_terms(
    truth: Array, pred: Array, term: TermFunction, by_column: Array, size: int
) -> list[Array]:
    totals = np.empty((size, len(pred)))
    flat = _readable(truth.ravel()), _readable(pred.ravel())
    run("pair_kernels.row_totals", (term,), *flat, by_column, totals.ravel())
    return list(totals)


@cache
def _network(width: int) -> Array:
    """The pairs of Batcher's merge exchange, end to end."""
    pairs, top = [], 1 << max(width - 1, 1).bit_length() - 1
    for step in (top >> k for k in range(top.bit_length())):
        span, side, gap = top, 0, step
        while gap:
            pairs += [(k, k + gap) for k in range(width - gap) if k & step == side]
            span, side, gap = span // 2, step, span - step
    return np.array(pairs, np.int64).ravel()


def sort_rows(matrix: Array) -> Array:
    matrix = matrix.astype(get_sortable_dtype(matrix), copy=False)
    if (width := matrix.shape[1]) > _NETWORK_WIDTH:
        return np.sort(matrix)
    out, spare = np.empty(matrix.shape, matrix.dtype), np.zeros(16 * width + 16, matrix.dtype)
    tile = spare[-spare.ctypes.data % 64 // spare.itemsize :][: 16 * width]  # On a cache line.
    run("sort_kernels.sort_rows", (), matrix.ravel(), _network(width), tile, out.ravel())
    return out


def add_sums(first: Array, second: Array) -> Array:
    sums = np.empty((2, *first.shape[1:]))
    run("pair_kernels.add_sums", (), first.ravel(), second.ravel(), sums.ravel())
    return sums


def _geometry(scores: Array) -> tuple[Array, tuple[int, ...]]:
    """The memory that `scores` spans, and how to step through it."""
    classes = scores.shape[-1]
    if scores.flags.c_contiguous:
        return _readable(scores.reshape(-1)), (1, scores.size // classes, classes, 0, classes, 1)
    cube = scores.reshape(scores.shape[0] if scores.ndim > 2 else 1, -1, classes)
    steps = [stride // cube.itemsize for stride in cube.strides]
    if min(steps) < 0 or 1 not in steps[1:] or any(s % cube.itemsize for s in cube.strides):
        return _geometry(np.ascontiguousarray(scores))
    span = 1 + sum((length - 1) * step for length, step in zip(cube.shape, steps, strict=True))
    bits = cube.view(f"u{cube.itemsize}")  # as_strided does not know bfloat16.
    memory = np.lib.stride_tricks.as_strided(bits, (span,), (cube.itemsize,)).view(cube.dtype)
    return _readable(memory), (*cube.shape, *steps)


def _way_along(classes: int) -> str:
    return "wide" if classes > _NARROW_CLASSES else "narrow"


def _run_on_rows(
    name: str, cell: tuple[Term, ...], scores: Array, labels: Any, out: Array
) -> Array:
    if not scores.size:
        return out
    memory, geometry = _geometry(scores)
    way = "planar" if geometry[5] != 1 else _way_along(geometry[2])
    arguments = memory, geometry, None if labels is None else _readable(labels), out
    key = (name, way, cell, memory.dtype, None if labels is None else labels.dtype.char, out.dtype)
    if (loop := _loops.get(key)) is None:
        loop = _loops[key] = loop_for(f"row_kernels.{way}_{name}", cell, arguments)
    loop(*arguments)
    return out


def row_sum(scores: Array, labels: Array, cell: CellFunction, dtype: DTypeLike) -> Array:
    return _run_on_rows("sum", (cell,), scores, labels, np.empty(len(labels), dtype))


def row_argmax(scores: Array, labels: Array | None = None) -> Array:
    # The narrower the floats, the more rows fit a vector.
    classes = scores.shape[-1]
    winners = np.empty(scores.size // classes, np.float32 if classes <= 1 << 24 else np.float64)
    return _run_on_rows("argmax", (), scores, labels, winners)


def sum_non_max_exp(logits: Array, argmax: Array) -> Array:
    # float32 logits give float32 terms. Planar input adds into the output, which needs float64.
    is_single = is_float(logits) and logits.itemsize <= 4 and logits.flags.c_contiguous
    sums = row_sum(logits, argmax, compute_non_max_exp, np.float32 if is_single else np.float64)
    return sums.astype(np.float64, copy=False)


def winner_finder(dtype: Any, classes: int, most_rows: int) -> Callable[[Array], Array]:
    """`row_argmax` for a caller that keeps it. Each call overwrites the last one's winners."""
    winners = np.empty(most_rows, np.float32)
    example = _readable(np.empty(0, dtype)), (0,) * 6, None, winners
    loop = _unchecked(loop_for(f"row_kernels.{_way_along(classes)}_argmax", (), example))

    def find(scores: Array) -> Array:
        geometry = 1, scores.size // classes, classes, 0, classes, 1
        loop(_readable(scores.ravel()), geometry, None, winners)
        return winners

    return find


def row_pick(scores: Array, labels: Array, bases: Array | None = None) -> Array:
    picked = np.empty(len(labels))
    if scores.size:
        run("row_kernels.pick", (), *_geometry(scores), _readable(labels), bases, picked)
    return picked


def distinct_rows(words: Array) -> tuple[Array, Array]:
    table = np.zeros(2 << len(words).bit_length(), np.int32)
    firsts, codes = np.empty(len(words), np.int32), np.empty(len(words), np.int32)
    return codes, firsts[: run("key_kernels.distinct_rows", (), words, table, firsts, codes)]


def factorize(columns: list[Array]) -> tuple[list[Array], Array]:
    keys, found = np.empty(min(2048, 1 << sum(map(len, columns)).bit_length()), np.int64), 0
    table = np.zeros(4 * len(keys), np.int32)
    all_codes = [np.empty(len(column), np.int32) for column in columns]
    for column, codes in zip(columns, all_codes, strict=True):
        while True:
            done, found = run("key_kernels.factorize", (), column, found, table, keys, codes)
            if done == len(column):
                break
            column, codes, known = column[done:], codes[done:], keys
            keys = np.empty(8 * found, np.int64)
            table = np.zeros(2 * len(keys), np.int32)
            run("key_kernels.factorize", (), known, 0, table, keys, np.empty(found, np.int32))
    return all_codes, keys[:found]


def _unit_gain(relevance: float) -> float:
    return 1.0


def _no_credit(place: rank_gains.RankPosition) -> float:
    return 0.0


def _limits(dtype: Any) -> tuple[Any, Any]:
    info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return info.min, info.max


def _for_flags(values: Array) -> Array:
    """In a type that vectors compare, and long enough for one load."""
    values = values.view(np.uint8) if values.dtype == bool else values
    values = np.ascontiguousarray(values, None if values.dtype in NATIVE_DTYPES else np.float32)
    return values if len(values) >= rank_gains.FLAGS else np.resize(values, rank_gains.FLAGS)


def score_queries(
    rule: rank_gains.GainRule, relevance: Array, scores: Array
) -> rank_gains.QueryGains:
    bounds = np.arange(0, scores.size + 1, scores.shape[1])
    return query_credits(rule, relevance.ravel(), scores.ravel(), bounds[:-1], bounds[1:])


def query_credits(
    rule: rank_gains.GainRule, relevance: Array, scores: Array, starts: Array, stops: Array
) -> rank_gains.QueryGains:
    """For queries that lie between `starts` and `stops` in two vectors."""
    relevance, scores, sizes = _for_flags(relevance), _for_flags(scores), stops - starts
    longest, has_floats = int(sizes.max(initial=0)), scores.dtype.kind == "f"
    k = min(rule.k or longest, longest) if rule.credit else 0
    least, most = _limits(relevance.dtype)
    limits = np.array([0, 1, least if rule.relevance == "signed" else 0, most], relevance.dtype)
    lowest = -math.inf if has_floats else _limits(scores.dtype)[0]
    floors = np.full(1 + (rule.skips_unretrieved and has_floats), lowest, scores.dtype)
    discounts = rank_gains.compute_discounts(np.arange(1.0, 2 + k * bool(rule.gain)))
    constants = (
        rule.credit or _no_credit, rule.gain or _unit_gain, rule.has_ideal,
        rule.relevance == "binary", rule.later_first, longest <= rank_gains.FLAGS,
    )  # fmt: skip
    out, words = (
        np.zeros((3, len(starts))),
        np.empty(2 * (longest // rank_gains.FLAGS + 1), np.int64),
    )
    tables = discounts, np.append(0.0, discounts.cumsum())
    arguments = relevance, scores, starts, stops, k, limits, floors, *tables, words, out.ravel()
    run("rank_kernels.credits", constants, *arguments)
    for query in np.flatnonzero(out[2] < 0).tolist():
        own = slice(starts[query], stops[query])
        out[:, query] = np.ravel(
            rank_gains.compute_gains_by_sorting(rule, relevance[None, own], scores[None, own])[:3]
        )
    return rank_gains.QueryGains(out[0], out[1], out[2], sizes)
