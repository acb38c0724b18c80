"""Instructions that LLVM does not pick by itself in short loops."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

COPY_BYTES = 16
LANES = 32


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _choose(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no` as a conditional move, which LLVM would turn into a branch."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), build


def _small_ones(typing: Any, values: Any, at: Any) -> Any:
    """A uint64 whose bit i says whether values[at + i] < 256, for a uint32 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(32), 64)
        address = builder.bitcast(_address(context, builder, values, *args), vector.as_pointer())
        small = builder.icmp_unsigned("<", builder.load(address, align=4), vector([256] * 64))
        return builder.bitcast(small, ir.IntType(64))

    return types.uint64(values, types.intp), build


def _lowest_bit(typing: Any, value: Any) -> Any:
    """The index of the lowest set bit of a uint64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), build


def _copy_block(typing: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """target[at : at + 16] = source[start : start + 16], for uint8 arrays."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block = ir.VectorType(ir.IntType(8), COPY_BYTES).as_pointer()
        into = builder.bitcast(_address(context, builder, target, args[0], args[1]), block)
        origin = builder.bitcast(_address(context, builder, source, args[2], args[3]), block)
        builder.store(builder.load(origin, align=1), into, align=1)

    return types.void(target, types.intp, source, types.intp), build


def _weighted_rows(
    typing: Any, out: Any, at: Any, weights: Any, first: Any, count: Any, rows: Any, start: Any,
    stride: Any,
) -> Any:  # fmt: skip
    """out[at:][:32] = the sum over r < count of weights[first + r] * rows[start + r*stride:][:32].

    The arrays are flat float32. The sum stays in registers.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        total = cgutils.alloca_once_value(builder, ir.Constant(vector, None))
        with cgutils.for_range(builder, args[4]) as loop:
            index = builder.add(args[3], loop.index)
            weight = builder.load(_address(context, builder, weights, args[2], index))
            spread = builder.insert_element(ir.Constant(vector, None), weight, ir.IntType(32)(0))
            spread = builder.shuffle_vector(spread, spread, lane_zero)
            index = builder.add(args[6], builder.mul(loop.index, args[7]))
            row = _address(context, builder, rows, args[5], index)
            row = builder.load(builder.bitcast(row, vector.as_pointer()), align=4)
            product = builder.fmul(spread, row, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        into = _address(context, builder, out, args[0], args[1])
        builder.store(builder.load(total), builder.bitcast(into, vector.as_pointer()), align=4)

    size = types.intp
    return types.void(out, size, weights, size, size, rows, size, size), build


choose = intrinsic(_choose)
small_ones = intrinsic(_small_ones)
lowest_bit = intrinsic(_lowest_bit)
copy_block = intrinsic(_copy_block)
weighted_rows = intrinsic(_weighted_rows)
