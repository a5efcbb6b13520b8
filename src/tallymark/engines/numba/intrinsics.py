"""Single instructions that Numba does not offer, for the compiled loops."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from tallymark.engines.numba.internals import cgutils, get_array_value, impl_ret_borrowed

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

RUN = 64
_CACHE_LINE = 64


def number_type(item: Any) -> Any:
    """Numba has no 16-bit floats, so they arrive as records."""
    if isinstance(item, types.Record):
        return types.float32
    return types.uint8 if item == types.boolean else item


def widened(builder: Any, bits: Any, item: Any) -> Any:
    """One item of an array, or a vector of them, in its `number_type`."""
    if not isinstance(item, types.Record):
        return bits

    def like(kind: Any) -> Any:
        is_vector = isinstance(bits.type, ir.VectorType)
        return ir.VectorType(kind, bits.type.count) if is_vector else kind

    if "float16" in item.fields:
        return builder.fpext(builder.bitcast(bits, like(ir.HalfType())), like(ir.FloatType()))
    words = like(ir.IntType(32))
    return builder.bitcast(builder.shl(builder.zext(bits, words), words(16)), like(ir.FloatType()))


@intrinsic
def number(context: Any, item: Any) -> Any:
    """An array's item as a number."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not isinstance(item, types.Record):
            return target.cast(builder, args[0], item, signature.return_type)
        bits = builder.load(builder.bitcast(args[0], ir.IntType(16).as_pointer()), align=1)
        return widened(builder, bits, item)

    return number_type(item)(item), emit


@intrinsic
def select(context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    result = context.unify_types(types.unliteral(if_true), types.unliteral(if_false))
    signature = result(types.boolean, result, result)
    return signature, lambda target, builder, _, args: builder.select(*args)


def _add(builder: Any, total: Any, value: Any) -> Any:
    if isinstance(total.type, ir.IntType):
        return builder.add(total, value)
    # Only this addition may be reordered, which is what lets a sum use vector lanes.
    return builder.fadd(total, value, flags=("reassoc", "contract"))


@intrinsic
def zero_for(context: Any, value: Any) -> Any:
    """The start of a sum of such values: a counter for flags, else their own type."""
    kind = types.int32 if value == types.boolean else value
    return kind(value), lambda target, *_: target.get_constant_null(kind)


@intrinsic
def add_in_any_order(context: Any, total: Any, value: Any) -> Any:
    return total(total, total), lambda target, builder, _, args: _add(builder, *args)


def _prefetch(array: Any, items: int) -> Any:
    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = target.make_array(array)(target, builder, args[0]).data
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        hint = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [pointer, *[word] * 3]), "llvm.prefetch"
        )
        first = builder.bitcast(builder.gep(data, [args[1]]), pointer)
        for offset in range(0, items * target.get_abi_sizeof(data.type.pointee), _CACHE_LINE):
            builder.call(hint, [builder.gep(first, [word(offset)]), word(0), word(3), word(1)])
        return target.get_dummy_value()

    return types.none(array, types.int64), emit


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Ask for an item's memory ahead of its use. Any index is safe: nothing is read."""
    return _prefetch(array, 1)


@intrinsic
def prefetch_run(context: Any, array: Any, start: Any) -> Any:
    """`prefetch`, for `RUN` items."""
    return _prefetch(array, RUN)


@intrinsic
def empty_totals(context: Any, values: Any, weight: Any, truth: Any) -> Any:
    """Zeros to add `values` to. Unweighted flags get counters as narrow as the labels allow."""
    counter = {8: types.int16, 16: types.int16, 32: types.int32, 64: types.int64}[truth.bitwidth]
    unweighted = weight == types.none
    result = types.Tuple(
        [counter if unweighted and value == types.boolean else types.float64 for value in values]
    )
    return result(values, weight, truth), lambda target, *_: target.get_constant_null(result)


@intrinsic
def add_kept(context: Any, totals: Any, values: Any, weight: Any, kept: Any) -> Any:
    """`totals + weight * values` for a row that is kept, whatever the values of one that is not."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = []
        for position, (total, kind) in enumerate(zip(totals, values, strict=True)):
            value, keep = builder.extract_value(args[1], position), args[3]
            if kind == types.boolean and total == types.float64:
                value, keep = args[2], builder.and_(keep, value)
            elif total == types.float64:
                value = builder.fmul(target.cast(builder, value, kind, total), args[2])
            else:
                value = target.cast(builder, value, kind, total)
            value = builder.select(keep, value, value.type(0))
            sums.append(_add(builder, builder.extract_value(args[0], position), value))
        return target.make_tuple(builder, totals, sums)

    return totals(totals, values, types.float64, types.boolean), emit


@intrinsic
def as_reals(context: Any, values: Any) -> Any:
    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        reals = []
        for kind, value in zip(values, cgutils.unpack_tuple(builder, args[0]), strict=True):
            if kind == types.boolean:
                # LLVM would convert a flag by a branch, which mispredicts. A lookup does not.
                pair = ir.Constant.literal_array([ir.DoubleType()(0), ir.DoubleType()(1)])
                table = cgutils.global_constant(builder, "zero_and_one", pair)
                index = [cgutils.intp_t(0), builder.zext(value, cgutils.intp_t)]
                reals.append(builder.load(builder.gep(table, index)))
            else:
                reals.append(target.cast(builder, value, kind, types.float64))
        return target.make_tuple(builder, signature.return_type, reals)

    return types.UniTuple(types.float64, len(values))(values), emit


@intrinsic
def as_counts(context: Any, values: Any) -> Any:
    result = types.UniTuple(types.int64, len(values))
    return result(values), lambda target, builder, _, args: target.cast(
        builder, args[0], values, result
    )


@intrinsic
def parameters_of(context: Any, parameters: Any, slot: Any) -> Any:
    """A term's parameters for one slot, from numbers that all share or from a vector of each."""
    if not any(isinstance(kind, types.Array) for kind in parameters):
        return parameters(parameters, slot), lambda target, builder, _, args: args[0]

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, args[0])
        starts = [target.make_array(parameters[0])(target, builder, each).data for each in vectors]
        items = [builder.load(builder.gep(start, [args[1]])) for start in starts]
        return target.make_tuple(builder, signature.return_type, items)

    return types.UniTuple(types.float64, len(parameters))(parameters, types.int64), emit


@intrinsic
def scratch(context: Any, length: Any, like: Any) -> Any:
    """A short vector of zeros on the stack. `np.zeros` takes far longer to compile."""
    kind = types.Array(types.unliteral(like), 1, "C")

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        item, vector = target.get_data_type(kind.dtype), target.make_array(kind)(target, builder)
        data, step = builder.alloca(item, args[0]), cgutils.intp_t(target.get_abi_sizeof(item))
        cgutils.memset(builder, data, builder.mul(args[0], step), 0)
        target.populate_array(
            vector, data=data, shape=args[:1], strides=[step], itemsize=step, meminfo=None
        )
        return get_array_value(vector)

    return kind(types.int64, like), emit


@intrinsic
def as_vector(context: Any, source: Any, like: Any) -> Any:
    """A vector as it is, or the memory at an address with the type and length of `like`."""
    if isinstance(source, types.Array):
        return source(source, like), lambda target, builder, _, args: impl_ret_borrowed(
            target, builder, source, args[0]
        )

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = target.make_array(like)(target, builder, args[1])
        vector.data = builder.inttoptr(args[0], vector.data.type)
        return impl_ret_borrowed(target, builder, like, get_array_value(vector))

    return like(types.int64, like), emit


def _reinterpret(value: Any, kind: Any) -> Any:
    return kind(value), lambda target, builder, _, args: builder.bitcast(
        args[0], target.get_value_type(kind)
    )


@intrinsic
def bits_of(context: Any, value: Any) -> Any:
    return _reinterpret(value, types.int32 if value.bitwidth == 32 else types.int64)


@intrinsic
def from_bits(context: Any, bits: Any) -> Any:
    return _reinterpret(bits, types.float32 if bits.bitwidth == 32 else types.float64)
