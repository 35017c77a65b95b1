"""The few machine operations that numba has no words for."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic(prefer_literal=True)
def stack(_: Any, size: Any, dtype: Any) -> Any:
    """An uninitialised array on the stack."""
    result = types.Array(dtype.dtype, 1, "C")

    def build(context: Any, builder: Any, _: Any, __: Any) -> Any:
        item = context.get_data_type(dtype.dtype)
        array, width = context.make_array(result)(context, builder), context.get_abi_sizeof(item)
        data = cgutils.alloca_once(builder, item, size=size.literal_value)
        shape, strides = [cgutils.intp_t(size.literal_value)], [cgutils.intp_t(width)]
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=width, meminfo=None)
        return array._getvalue()

    return result(size, dtype), build


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """A float's bits, as a signed integer of the same width."""
    result = types.int32 if value == types.float32 else types.int64

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), build


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    """The float of the same width with these bits."""
    result = types.float32 if bits.bitwidth == 32 else types.float64

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(bits), build


@intrinsic
def is_float(_: Any, value: Any) -> Any:
    """Known when compiling, so the other branch costs nothing."""
    answer = isinstance(value, types.Float)
    return types.boolean(value), lambda context, *_: context.get_constant(types.boolean, answer)


@intrinsic
def word_at(_: Any, data: Any, offset: Any) -> Any:
    """The eight bytes from `offset` on, aligned or not."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(data, types.int64), build


@intrinsic
def prefetch(_: Any, values: Any, index: Any) -> Any:
    """Start loading an item into the cache. It may lie beyond the array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _prefetch(
            builder, context.make_array(signature.args[0])(context, builder, arguments[0]).data, arguments[1]
        )

    return types.void(values, types.int64), build


def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data, [index]), ir.IntType(8).as_pointer())
    _call(builder, "prefetch.p0", ir.VoidType(), address, *map(ir.IntType(32), (0, 3, 1)))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}"), values)


@intrinsic
def row_argmax(_: Any, row: Any) -> Any:
    """The first position of a float row's maximum, or -1 if it holds NaN.

    LLVM does not vectorise an argmax by itself: written with 64-byte vectors it is ten times faster.
    """
    bits = row.dtype.bitwidth
    width = 512 // bits

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        length = builder.extract_value(array.shape, 0)
        number, integer, flag, int32 = context.get_value_type(row.dtype), *map(ir.IntType, (bits, 1, 32))
        numbers, integers, flags = (ir.VectorType(item, width) for item in (number, integer, flag))

        def repeat(value: Any) -> Any:
            vector = builder.insert_element(ir.VectorType(value.type, width)(None), value, int32(0))
            return builder.shuffle_vector(vector, vector, ir.VectorType(int32, width)(None))

        call = partial(_call, builder)
        lanes, lowest = integers(list(range(width))), numbers([float("-inf")] * width)
        best, best_at, nan = (cgutils.alloca_once_value(builder, v) for v in (lowest, lanes, flags(None)))

        def visit(start: Any, last: bool) -> None:
            at = builder.add(lanes, repeat(builder.trunc(start, integer)))
            address = builder.bitcast(builder.gep(array.data, [start]), numbers.as_pointer())
            if last:
                inside = builder.icmp_signed("<", at, repeat(builder.trunc(length, integer)))
                values = call(f"masked.load.v{width}f{bits}.p0", numbers, address, int32(1), inside, lowest)
            else:
                values = builder.load(address, align=1)
            better = builder.fcmp_ordered(">", values, builder.load(best))
            builder.store(builder.select(better, values, builder.load(best)), best)
            builder.store(builder.select(better, at, builder.load(best_at)), best_at)
            builder.store(builder.or_(builder.load(nan), builder.fcmp_unordered("uno", values, values)), nan)

        _prefetch(builder, array.data, length.type(1024))  # Masked loads do not set off the processor's own.
        whole = builder.and_(length, length.type(-width))
        with cgutils.for_range_slice(builder, length.type(0), whole, length.type(width)) as (start, _):
            visit(start, last=False)
        visit(whole, last=True)
        top = call(f"vector.reduce.fmax.v{width}f{bits}", number, builder.load(best))
        top.fastmath.add("nnan")  # `best` never holds NaN.
        tied = builder.fcmp_ordered("==", builder.load(best), repeat(top))
        candidates = builder.select(tied, builder.load(best_at), integers([2**31 - 1] * width))
        first = call(f"vector.reduce.smin.v{width}i{bits}", integer, candidates)
        any_nan = call(f"vector.reduce.or.v{width}i1", flag, builder.load(nan))
        return builder.sext(builder.select(any_nan, integer(-1), first), ir.IntType(64))

    return types.int64(row), build
