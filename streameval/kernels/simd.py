"""Reductions of one row of floats, in vectors. LLVM's own loops are up to ten times slower."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streameval.kernels.intrinsics import call_llvm, float_type_for, prefetch_at, widened
from streameval.kernels.numba_internals import cgutils

_FLAG, _INT32, _INT64 = map(ir.IntType, (1, 32, 64))
_LINE = 64  # Bytes in a cache line, and in the widest register.


class _Row:
    """Writes the code that reads a row in vectors of one or two `lines`. Lanes outside it read as -inf."""

    def __init__(self, context: Any, builder: Any, row_type: Any, row: Any, lines: int) -> None:
        array, self.builder = context.make_array(row_type)(context, builder, row), builder
        self.data, self.length = array.data, builder.extract_value(array.shape, 0)
        self.stored_as, number = row_type.dtype, float_type_for(row_type.dtype)
        self.bits, self.width = number.bitwidth, 8 * _LINE * lines // number.bitwidth
        self.integer = ir.IntType(self.bits)
        self.numbers = ir.VectorType(context.get_value_type(number), self.width)
        self.integers = ir.VectorType(self.integer, self.width)
        self.lowest = self.numbers([float("-inf")] * self.width)
        self._item, self._line = context.get_data_type(self.stored_as), self.width // lines
        self.nan = self.variable(ir.VectorType(_FLAG, self._line)(None))

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def repeat(self, value: Any) -> Any:
        """A number of the row's type, or a position, in every lane."""
        value = self.builder.trunc(value, self.integer) if value.type == _INT64 else value
        vector = self.builder.insert_element(ir.VectorType(value.type, self.width)(None), value, _INT32(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, self.width)(None))

    def positions(self, start: Any) -> Any:
        return self.builder.add(self.integers(list(range(self.width))), self.repeat(start))

    def reduce(self, how: str, vector: Any) -> Any:
        name = f"vector.reduce.{how}.{_name_of(vector.type)}"
        return call_llvm(self.builder, name, vector.type.element, vector)

    def as_word(self, flags: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(self.width)), _INT64)

    def load(self, start: Any, at_an_end: bool = True) -> Any:
        builder = self.builder
        stored = ir.VectorType(self._item, self.width)
        address = builder.bitcast(builder.gep(self.data, [start]), stored.as_pointer())
        if at_an_end:
            inside = builder.icmp_unsigned("<", self.positions(start), self.repeat(self.length))
            name = f"masked.load.{_name_of(stored)}.p0"
            values = call_llvm(builder, name, stored, address, _INT32(1), inside, stored(None))
            values = builder.select(inside, widened(builder, values, self.stored_as), self.lowest)
        else:
            values = widened(builder, builder.load(address, align=1), self.stored_as)
        # One comparison looks for NaN in two registers.
        ends = (range(self._line), range(self.width - self._line, self.width))
        halves = (ir.VectorType(_INT32, self._line)(list(lanes)) for lanes in ends)
        is_nan = builder.fcmp_unordered(
            "uno", *(builder.shuffle_vector(values, values, half) for half in halves)
        )
        builder.store(builder.or_(builder.load(self.nan), is_nan), self.nan)
        return values

    def walk(self, visit: Callable[[Any, Any], Any]) -> None:
        """`visit(values, positions)` along a row that is longer than a vector."""
        builder, width = self.builder, _INT64(self.width)
        into_line = builder.and_(builder.ptrtoint(self.data, _INT64), _INT64(_LINE - 1))
        # In a very long row it pays to start every load on a cache line.
        first = (
            builder.neg(builder.udiv(into_line, _INT64(self.stored_as.bitwidth // 8)))
            if self.width > self._line
            else _INT64(0)
        )
        last = builder.add(first, builder.and_(builder.sub(self.length, first), builder.neg(width)))
        at = self.variable(self.positions(first))

        def step(values: Any) -> None:
            visit(values, builder.load(at))
            builder.store(builder.add(builder.load(at), self.repeat(width)), at)

        step(self.load(first))
        with cgutils.for_range_slice(builder, builder.add(first, width), last, width) as (start, _):
            step(self.load(start, at_an_end=False))
        step(self.load(last))


def _name_of(vector: Any) -> str:
    """As it stands in the names of LLVM's functions."""
    item = str(vector.element)
    return f"v{vector.count}" + {"float": "f32", "double": "f64"}.get(item, item)


def _by_length(short: Callable[..., Any], long: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `short(row, ...)` if the row fits a vector, else `long(row, ...)`; -1 if it holds NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = cgutils.alloca_once(builder, _INT64)
        narrow, wide = (_Row(context, builder, signature.args[0], arguments[0], lines) for lines in (1, 2))
        prefetch_at(builder, narrow.data, _INT64(1024))  # Masked loads do not set off the processor's own.

        def answer(way: Callable[..., Any], row: _Row) -> None:
            found = builder.sext(way(row, *arguments[1:]), _INT64)
            builder.store(builder.select(row.reduce("or", builder.load(row.nan)), _INT64(-1), found), result)

        def choose(*choices: tuple[int, Callable[..., Any], _Row]) -> None:
            (registers, way, row), *others = choices
            if not others:
                return answer(way, row)
            fits = builder.icmp_signed("<=", narrow.length, _INT64(registers * narrow.width))
            with builder.if_else(fits) as (if_it_fits, otherwise):
                with if_it_fits:
                    answer(way, row)
                with otherwise:
                    choose(*others)

        choose((1, short, narrow), (2, short, wide), (8, long, narrow), (0, long, wide))
        return builder.load(result)

    return build


def _are_top(row: _Row, values: Any) -> Any:
    builder = row.builder
    top = row.reduce(
        "fmax", builder.select(builder.fcmp_ordered(">", values, row.lowest), values, row.lowest)
    )
    top.fastmath.add("nnan")
    return builder.fcmp_ordered("==", values, row.repeat(top))


def _short_argmax(row: _Row) -> Any:
    return row.builder.cttz(row.as_word(_are_top(row, row.load(_INT64(0)))), _FLAG(0))


def _long_argmax(row: _Row) -> Any:
    builder, best, best_at = row.builder, row.variable(row.lowest), row.variable(row.integers(None))

    def visit(values: Any, at: Any) -> None:
        better = builder.fcmp_ordered(">", values, builder.load(best))
        builder.store(builder.select(better, values, builder.load(best)), best)
        builder.store(builder.select(better, at, builder.load(best_at)), best_at)

    row.walk(visit)
    nowhere = row.integers([2**31 - 1] * row.width)
    return row.reduce(
        "smin", builder.select(_are_top(row, builder.load(best)), builder.load(best_at), nowhere)
    )


def _comes_before(row: _Row, position: Any) -> Callable[[Any, Any], Any]:
    builder = row.builder
    own = widened(builder, builder.load(builder.gep(row.data, [position]), align=1), row.stored_as)
    own, place = row.repeat(own), row.repeat(position)

    def flags(values: Any, at: Any) -> Any:
        tied = builder.and_(builder.fcmp_ordered("==", values, own), builder.icmp_unsigned("<", at, place))
        return builder.or_(builder.fcmp_ordered(">", values, own), tied)

    return flags


def _short_rank(row: _Row, position: Any) -> Any:
    flags = _comes_before(row, position)(row.load(_INT64(0)), row.positions(_INT64(0)))
    return row.builder.ctpop(row.as_word(flags))


def _long_rank(row: _Row, position: Any) -> Any:
    builder, flags, total = row.builder, _comes_before(row, position), row.variable(_INT64(0))
    row.walk(
        lambda *read: builder.store(
            builder.add(builder.load(total), builder.ctpop(row.as_word(flags(*read)))), total
        )
    )
    return builder.load(total)


@intrinsic
def row_argmax(_: Any, scores: Any) -> Any:
    """The first position of the row's maximum, or -1 if it holds NaN."""
    return types.int64(scores), _by_length(_short_argmax, _long_argmax)


@intrinsic
def row_rank(_: Any, scores: Any, position: Any) -> Any:
    """How many items beat the one at a position in the row, or tie and come first; -1 if it holds NaN."""
    return types.int64(scores, types.int64), _by_length(_short_rank, _long_rank)
