"""Explicit vectors, for the loops over score rows that LLVM vectorises badly by itself.

A vector has 16 lanes on every CPU. LLVM splits it to fit narrower registers.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from tallymark.engines.numba.internals import cgutils
from tallymark.engines.numba.intrinsics import intrinsic, number_type, widened
from tallymark.engines.rank_gains import FLAGS

LANES = 16
QUAD = 4
"""How many columns `load_columns` gives."""

_WORD = ir.IntType(32)


class SimdVector(types.Type):  # type: ignore[misc]
    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Lanes({item})")


class _SimdVectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: SimdVector) -> None:
        vector = ir.VectorType(manager.lookup(kind.item).get_value_type(), LANES)
        super().__init__(manager, kind, vector)


register_model(SimdVector)(_SimdVectorModel)


def _shuffled(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    listed = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(_WORD, len(listed))(listed))


def _repeated(builder: Any, value: Any, count: int = LANES) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _WORD(0))
    return _shuffled(builder, one, one, [0] * count)


def _address(target: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    """Of `count` items as one vector. Half precision, which comes as records, is read as bits."""
    is_half = isinstance(kind.dtype, types.Record)
    item = ir.IntType(16) if is_half else target.get_data_type(kind.dtype)
    data = target.make_array(kind)(target, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(item, count).as_pointer())


def _compared(builder: Any, item: Any, relation: str, first: Any, second: Any) -> Any:
    if isinstance(item, types.Float):
        return builder.fcmp_ordered(relation, first, second)
    return (builder.icmp_signed if item.signed else builder.icmp_unsigned)(relation, first, second)


def _above(builder: Any, item: Any, first: Any, second: Any) -> Any:
    return _compared(builder, item, ">", first, second)


@intrinsic
def load_lanes(context: Any, array: Any, start: Any) -> Any:
    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = builder.load(_address(target, builder, array, args[0], args[1], LANES), align=1)
        return widened(builder, items, array.dtype)

    return SimdVector(number_type(array.dtype))(array, types.int64), emit


@intrinsic
def load_columns(context: Any, array: Any, start: Any, step: Any) -> Any:
    """The four items at `start` in each of 16 rows that lie `step` apart, as four columns."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        def quad(row: int) -> Any:
            index = builder.add(args[1], builder.mul(args[2], cgutils.intp_t(row)))
            return builder.load(_address(target, builder, array, args[0], index, QUAD), align=1)

        def joined(first: Any, second: Any) -> Any:
            return _shuffled(builder, first, second, range(2 * first.type.count))

        def mixed(first: Any, second: Any, *picks: int) -> Any:
            """Items move only within their four lanes, which every CPU does at full speed."""
            lanes = (base + k % QUAD + k // QUAD * LANES for base in (0, 4, 8, 12) for k in picks)
            return _shuffled(builder, first, second, lanes)

        a, b, c, d = (
            joined(joined(quad(k), quad(k + 4)), joined(quad(k + 8), quad(k + 12)))
            for k in range(QUAD)
        )
        halves = [(mixed(a, b, *at), mixed(c, d, *at)) for at in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [mixed(*pair, *at) for pair in halves for at in ((0, 1, 4, 5), (2, 3, 6, 7))]
        numbers = [widened(builder, column, array.dtype) for column in columns]
        return target.make_tuple(builder, signature.return_type, numbers)

    columns = types.UniTuple(SimdVector(number_type(array.dtype)), QUAD)
    return columns(array, types.int64, types.int64), emit


@intrinsic
def store_lanes(context: Any, out: Any, start: Any, lanes: Any) -> Any:
    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(target, builder, out, args[0], args[1], LANES), align=1)
        return target.get_dummy_value()

    return types.none(out, types.int64, lanes), emit


# A contest is each lane's best score so far, its column, and whether the lane has met a NaN.


@intrinsic
def begin_contest(context: Any, scores: Any) -> Any:
    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros, nans = ir.VectorType(_WORD, LANES)(None), _are_nan(builder, scores.item, args[0])
        return target.make_tuple(builder, signature.return_type, [args[0], zeros, nans])

    return types.Tuple([scores, SimdVector(types.int32), SimdVector(types.boolean)])(scores), emit


def _are_nan(builder: Any, item: Any, scores: Any) -> Any:
    if isinstance(item, types.Float):
        return builder.fcmp_unordered("uno", scores, scores)
    return ir.VectorType(ir.IntType(1), LANES)(None)


@intrinsic
def challenge(context: Any, contest: Any, scores: Any, column: Any) -> Any:
    """Of equal scores the earlier stays."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        best, columns, nans = cgutils.unpack_tuple(builder, args[0])
        wins = _above(builder, scores.item, args[1], best)
        # A comparison of its own makes this one quick instruction, for which the next must wait.
        best = builder.select(_above(builder, scores.item, best, args[1]), best, args[1])
        columns = builder.select(wins, _repeated(builder, args[2]), columns)
        nans = builder.or_(nans, _are_nan(builder, scores.item, args[1]))
        return target.make_tuple(builder, contest, [best, columns, nans])

    return contest(contest, scores, types.int32), emit


@intrinsic
def lane_winners(context: Any, contest: Any) -> Any:
    """Each lane's column as a float, and NaN if it met one."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, columns, nans = cgutils.unpack_tuple(builder, args[0])
        floats = ir.VectorType(ir.FloatType(), LANES)
        return builder.select(nans, floats([math.nan] * LANES), builder.sitofp(columns, floats))

    return SimdVector(types.float32)(contest), emit


@intrinsic
def overall_winner(context: Any, contest: Any) -> Any:
    """Where lane `k` held the columns `k` further on: the first with the best score, or NaN."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        def everywhere(values: Any, item: Any, is_least: bool) -> Any:
            for distance in (8, 4, 2, 1):
                other = _shuffled(builder, values, values, (k ^ distance for k in range(LANES)))
                pair = (values, other) if is_least else (other, values)
                values = builder.select(_above(builder, item, *pair), other, values)
            return values

        (best, columns, nans), item = cgutils.unpack_tuple(builder, args[0]), contest[0].item
        is_beaten = _above(builder, item, everywhere(best, item, False), best)
        columns = builder.add(columns, columns.type(list(range(LANES))))
        columns = builder.select(is_beaten, columns.type([2**31 - 1] * LANES), columns)
        first = builder.extract_element(everywhere(columns, types.int32, True), _WORD(0))
        flags, real = builder.bitcast(nans, ir.IntType(LANES)), ir.DoubleType()
        has_nan = builder.icmp_unsigned("!=", flags, flags.type(0))
        return builder.select(has_nan, real(math.nan), builder.sitofp(first, real))

    return types.float64(contest), emit


def _comparison(relation: str) -> Any:
    @intrinsic
    def flags(context: Any, array: Any, start: Any, value: Any) -> Any:
        """A bit for each of the items from `start` that stands so to `value`."""

        def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
            items = builder.load(_address(target, builder, array, args[0], args[1], FLAGS), align=1)
            values = _repeated(builder, args[2], FLAGS)
            bits = _compared(builder, array.dtype, relation, items, values)
            return builder.zext(builder.bitcast(bits, ir.IntType(FLAGS)), cgutils.intp_t)

        return types.int64(array, types.int64, array.dtype), emit

    return flags


flags_above, flags_equal, flags_at_least = map(_comparison, (">", "==", ">="))


@intrinsic
def count_flags(context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def first_flag(context: Any, word: Any) -> Any:
    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def in_order(context: Any, first: Any, second: Any) -> Any:
    """The lower of each two lanes, and the higher. A NaN stays where it is."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = args
        low = builder.select(_above(builder, first.item, a, b), b, a)
        # As a second choice, LLVM would make it a masked store, which is slow on AMD's CPUs.
        bits = ir.VectorType(ir.IntType(first.item.bitwidth), LANES)
        a, b, lower = (builder.bitcast(each, bits) for each in (a, b, low))
        high = builder.bitcast(builder.xor(builder.xor(a, b), lower), low.type)
        return target.make_tuple(builder, signature.return_type, [low, high])

    return types.UniTuple(first, 2)(first, second), emit
