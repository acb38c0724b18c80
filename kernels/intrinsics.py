"""Instructions that LLVM does not pick by itself in short loops."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from compressor.kernels.llvm_types import Builder, Context, Signature, Type, Typed, Value, Values

COPY_BYTES = 16
LANES = SCAN_BYTES = 32
_SCANNED = ir.VectorType(ir.IntType(8), SCAN_BYTES)


def _address(context: Context, builder: Builder, kind: Type, array: Value, index: Value) -> Value:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _choose(typing: object, condition: Type, yes: Type, no: Type) -> Typed:
    """`yes if condition else no` as a conditional move, which LLVM would turn into a branch."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), build


def _small_ones(typing: object, values: Type, at: Type) -> Typed:
    """A uint64 whose bit i says whether values[at + i] < 256, for a uint32 array."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        vector = ir.VectorType(ir.IntType(32), 64)
        address = builder.bitcast(_address(context, builder, values, *args), vector.as_pointer())
        small = builder.icmp_unsigned("<", builder.load(address, align=4), vector([256] * 64))
        return builder.bitcast(small, ir.IntType(64))

    return types.uint64(values, types.intp), build


def _lowest_bit(typing: object, value: Type) -> Typed:
    """The index of the lowest set bit of a uint64."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), build


def _bit_count(typing: object, value: Type) -> Typed:
    """How many bits of a uint64 are set."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), build


def _load(
    context: Context, builder: Builder, kind: Type, array: Value, index: Value, loaded: ir.Type
) -> Value:
    address = _address(context, builder, kind, array, index)
    return builder.load(builder.bitcast(address, loaded.as_pointer()), align=1)


def _spread(builder: Builder, byte: Value, vector: ir.VectorType) -> Value:
    lane = ir.IntType(32)
    one = builder.insert_element(vector(None), builder.trunc(byte, ir.IntType(8)), lane(0))
    return builder.shuffle_vector(one, one, ir.VectorType(lane, vector.count)(None))


def _first(builder: Builder, flags: Value) -> Value:
    bits = builder.bitcast(flags, ir.IntType(SCAN_BYTES))
    return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))


def _word(typing: object, data: Type, at: Type) -> Typed:
    """data[at : at + 8] as a uint64, for a uint8 array."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return _load(context, builder, data, args[0], args[1], ir.IntType(64))

    return types.uint64(data, types.intp), build


def _put_word(typing: object, data: Type, at: Type, value: Type) -> Typed:
    """data[at : at + 8] = an int64, low byte first, for a uint8 array."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = _address(context, builder, data, args[0], args[1])
        builder.store(args[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(data, types.intp, types.int64), build


def _bits_of(typing: object, data: Type, at: Type, bit: Type) -> Typed:
    """A uint64 whose bit i is that bit of data[at + i], for a uint8 array."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        vector = ir.VectorType(ir.IntType(8), 64)
        spread = _spread(builder, builder.shl(args[2].type(1), args[2]), vector)
        kept = builder.and_(_load(context, builder, data, args[0], args[1], vector), spread)
        return builder.bitcast(builder.icmp_unsigned("!=", kept, vector(None)), ir.IntType(64))

    return types.uint64(data, types.intp, types.intp), build


def _equal_bytes(typing: object, one: Type, at: Type, other: Type, start: Type) -> Typed:
    """How many bytes agree from one[at] and other[start] on, up to 32, for uint8 arrays."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        left = _load(context, builder, one, args[0], args[1], _SCANNED)
        right = _load(context, builder, other, args[2], args[3], _SCANNED)
        return _first(builder, builder.icmp_unsigned("!=", left, right))

    return types.int64(one, types.intp, other, types.intp), build


def _find_byte(typing: object, data: Type, at: Type, byte: Type) -> Typed:
    """How far after data[at] the byte first comes; SCAN_BYTES if not within that many."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        found = builder.icmp_unsigned(
            "==",
            _load(context, builder, data, args[0], args[1], _SCANNED),
            _spread(builder, args[2], _SCANNED),
        )
        return _first(builder, found)

    return types.int64(data, types.intp, types.intp), build


def _prefetch(typing: object, data: Type, at: Type) -> Typed:
    """Start to load data[at] into the CPU's cache. Any index is harmless."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = builder.bitcast(_address(context, builder, data, *args), cgutils.voidptr_t)
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.void(data, types.intp), build


def _copy_block(typing: object, target: Type, at: Type, source: Type, start: Type) -> Typed:
    """target[at : at + 16] = source[start : start + 16], for uint8 arrays."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        block = ir.VectorType(ir.IntType(8), COPY_BYTES).as_pointer()
        into = builder.bitcast(_address(context, builder, target, args[0], args[1]), block)
        origin = builder.bitcast(_address(context, builder, source, args[2], args[3]), block)
        builder.store(builder.load(origin, align=1), into, align=1)

    return types.void(target, types.intp, source, types.intp), build


def _weighted_rows(
    typing: object,
    out: Type,
    at: Type,
    weights: Type,
    first: Type,
    count: Type,
    rows: Type,
    start: Type,
    stride: Type,
) -> Typed:
    """out[at:][:32] = the sum over r < count of weights[first + r] * rows[start + r*stride:][:32].

    The arrays are flat float32. The sum stays in registers.
    """

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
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
bit_count = intrinsic(_bit_count)
word = intrinsic(_word)
put_word = intrinsic(_put_word)
bits_of = intrinsic(_bits_of)
equal_bytes = intrinsic(_equal_bytes)
find_byte = intrinsic(_find_byte)
prefetch = intrinsic(_prefetch)
copy_block = intrinsic(_copy_block)
weighted_rows = intrinsic(_weighted_rows)
