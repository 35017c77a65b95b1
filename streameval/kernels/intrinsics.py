"""The few machine operations that numba has no words for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streameval.kernels.numba_internals import cgutils

_ADDRESS = ir.IntType(8).as_pointer()


@intrinsic(prefer_literal=True)
def stack(_: Any, size: Any, dtype: Any) -> Any:
    """An uninitialised array on the stack. `dtype` may also be a number of that type."""
    result = types.Array(getattr(dtype, "dtype", dtype), 1, "C")

    def build(context: Any, builder: Any, _: Any, __: Any) -> Any:
        item = context.get_data_type(result.dtype)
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


def widened(builder: Any, value: Any, stored_as: Any) -> Any:
    """Code for a float, or a vector of them. numba has none of 16 bits, so those come as their bits.

    int16 stands for float16 and uint16 for bfloat16, and both become float32.
    """
    if isinstance(stored_as, types.Float):
        return value
    lanes = getattr(value.type, "count", 0)
    integer, real = (ir.VectorType(one, lanes) if lanes else one for one in (ir.IntType(32), ir.FloatType()))
    bits = builder.shl(builder.zext(value, integer), integer(16))
    if stored_as.signed:  # Older processors have no instruction for this.
        sign, magnitude = builder.and_(bits, integer(-(2**31))), builder.and_(bits, integer(2**31 - 1))
        is_tiny, is_finite = (builder.icmp_signed("<", magnitude, integer(end << 26)) for end in (1, 31))
        bias = builder.select(is_finite, integer(112 << 23), integer(224 << 23))
        normal = builder.add(builder.lshr(magnitude, integer(3)), bias)
        tiny = builder.bitcast(builder.fmul(builder.sitofp(magnitude, real), real(2.0**-40)), integer)
        bits = builder.or_(builder.select(is_tiny, tiny, normal), sign)
    return builder.bitcast(bits, real)


def float_type_for(stored_as: Any) -> Any:
    return stored_as if isinstance(stored_as, types.Float) else types.float32


@intrinsic
def as_float(_: Any, value: Any) -> Any:
    """See `widened`."""
    result = float_type_for(value)
    return result(value), lambda _, builder, __, arguments: widened(builder, arguments[0], value)


@intrinsic
def add_to_row(_: Any, row: Any, first: Any, scale: Any, columns: Any, index: Any) -> Any:
    """`row += (*first, *(scale * column[index] for column in columns))`, as one vector of float64."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        amounts, index = cgutils.unpack_tuple(builder, arguments[1]), arguments[4]
        for kind, column in zip(columns, cgutils.unpack_tuple(builder, arguments[3]), strict=True):
            start = context.make_array(kind)(context, builder, column).data
            amounts.append(builder.fmul(arguments[2], builder.load(builder.gep(start, [index]))))
        vector = ir.VectorType(ir.DoubleType(), len(amounts))(None)
        for lane, amount in enumerate(amounts):
            vector = builder.insert_element(vector, amount, ir.IntType(32)(lane))
        start = context.make_array(row)(context, builder, arguments[0]).data
        address = builder.bitcast(start, vector.type.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=8), vector), address, align=8)

    return types.void(row, first, types.float64, columns, types.int64), build


@intrinsic
def word_at(_: Any, data: Any, offset: Any) -> Any:
    """The eight bytes from `offset` on, aligned or not."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(data, types.int64), build


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), build


@intrinsic
def leading_zeros(_: Any, word: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), build


@intrinsic
def release_gil(_: Any, wanted: Any) -> Any:
    """Returns what `take_gil` needs."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        thread = cgutils.alloca_once_value(builder, _ADDRESS(None))
        with builder.if_then(arguments[0]):
            builder.store(_call(builder, "PyEval_SaveThread", _ADDRESS), thread)
        return builder.load(thread)

    return types.voidptr(types.boolean), build


@intrinsic
def take_gil(_: Any, thread: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        with builder.if_then(cgutils.is_not_null(builder, arguments[0])):
            _call(builder, "PyEval_RestoreThread", ir.VoidType(), arguments[0])

    return types.void(types.voidptr), build


@intrinsic
def prefetch(_: Any, values: Any, index: Any) -> Any:
    """Start loading an item into the cache. It may lie beyond the array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        prefetch_at(
            builder, context.make_array(signature.args[0])(context, builder, arguments[0]).data, arguments[1]
        )

    return types.void(values, types.int64), build


def prefetch_at(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data, [index]), _ADDRESS)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), address, *map(ir.IntType(32), (0, 3, 1)))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    return _call(builder, f"llvm.{name}", result, *values)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    shape = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)
