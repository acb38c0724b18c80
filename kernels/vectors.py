"""A vector type for kernels, where Numba's own loops would not become the right instructions.

A `Vector` is an LLVM vector, which LLVM fits to the CPU: one of 32 bytes is one AVX2 register, or
two of NEON or SSE2. The operators work lane by lane, integers wrap round, and a scalar on the right
is spread over the lanes. Integer results are the same on every CPU, provided that a shift is by
less than the lane's width.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from compressor.kernels.llvm_types import Builder, Context, Signature, Type, Typed, Value, Values

Lanes = Any  # a value of a `Vector`, as a kernel has it
_LANE = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    def pick(self, floating: str, signed: str, unsigned: str) -> str:
        """The name of an instruction for this kind of number."""
        if isinstance(self.dtype, types.Float):
            return floating
        return signed if self.dtype.signed else unsigned


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _pick_lanes(builder: Builder, value: Value, lanes: range | list[int]) -> Value:
    return builder.shuffle_vector(value, value, ir.VectorType(_LANE, len(lanes))(list(lanes)))


def _spread(builder: Builder, scalar: Value, lanes: int) -> Value:
    one = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _LANE(0))
    return _pick_lanes(builder, one, [0] * lanes)


def _operands(context: Context, builder: Builder, signature: Signature, args: Values) -> Values:
    vector, other = signature.args
    if isinstance(other, Vector):
        return list(args)
    scalar = context.cast(builder, args[1], other, vector.dtype)
    return [args[0], _spread(builder, scalar, vector.lanes)]


def _call(builder: Builder, name: str, result: ir.Type, args: Values) -> Value:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _define_operator(function: object, *instructions: str) -> None:
    def typer(vector: Type, other: Type) -> Type | None:
        fits = other == vector or isinstance(other, types.Number)
        return vector if isinstance(vector, Vector) and fits else None

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        name = signature.return_type.pick(*instructions)
        options = {"flags": ["contract"]} if name.startswith("f") else {}
        return getattr(builder, name)(*_operands(context, builder, signature, args), **options)

    type_callable(function)(lambda context: typer)
    lower_builtin(function, Vector, types.Any)(build)


_define_operator(operator.add, "fadd", "add", "add")
_define_operator(operator.iadd, "fadd", "add", "add")
_define_operator(operator.sub, "fsub", "sub", "sub")
_define_operator(operator.mul, "fmul", "mul", "mul")
_define_operator(operator.and_, "", "and_", "and_")
_define_operator(operator.or_, "", "or_", "or_")
_define_operator(operator.xor, "", "xor", "xor")
_define_operator(operator.lshift, "", "shl", "shl")
_define_operator(operator.rshift, "", "ashr", "lshr")


def _pairwise(*names: str) -> Callable[..., Lanes]:
    def typer(typing: object, vector: Vector, other: Type) -> Typed:
        def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            name = f"llvm.{vector.pick(*names)}.{_suffix(args[0].type)}"
            return _call(builder, name, args[0].type, _operands(context, builder, signature, args))

        return vector(vector, other), build

    return intrinsic(typer)


def _reduction(combine: Callable[[Vector, Builder, Value, Value], Value]) -> Callable[..., int]:
    """Halves are combined until one lane is left, so a float result has a fixed order."""

    def typer(typing: object, vector: Vector) -> Typed:
        def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            value = args[0]
            while half := value.type.count // 2:
                low, high = (_pick_lanes(builder, value, range(at, at + half)) for at in (0, half))
                value = combine(vector, builder, low, high)
            return builder.extract_element(value, _LANE(0))

        return vector.dtype(vector), build

    return intrinsic(typer)


def _add(vector: Vector, builder: Builder, one: Value, other: Value) -> Value:
    return getattr(builder, vector.pick("fadd", "add", "add"))(one, other)


def _better(sign: str, vector: Vector, builder: Builder, one: Value, other: Value) -> Value:
    compare = getattr(builder, vector.pick("fcmp_ordered", "icmp_signed", "icmp_unsigned"))
    return builder.select(compare(sign, one, other), one, other)


def _pointer(
    context: Context,
    builder: Builder,
    kind: Type,
    array: Value,
    index: Value,
    vector: ir.VectorType,
) -> Value:
    address = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(address, vector.as_pointer())


def _load(typing: object, array: Type, at: Type, lanes: Type) -> Typed:
    """That many lanes from the flat index `at` of a contiguous array. `lanes` is a constant."""
    vector = Vector(array.dtype, lanes.literal_value)

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        kind = context.get_value_type(vector)
        return builder.load(_pointer(context, builder, array, args[0], args[1], kind), align=1)

    return vector(array, types.intp, lanes), build


def _store(typing: object, array: Type, at: Type, vector: Vector) -> Typed | None:
    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        place = _pointer(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], place, align=1)
        return context.get_dummy_value()

    return (types.void(array, types.intp, vector), build) if array.dtype == vector.dtype else None


def _filled(typing: object, scalar: Type, lanes: Type) -> Typed:
    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return _spread(builder, args[0], lanes.literal_value)

    return Vector(scalar, lanes.literal_value)(scalar, lanes), build


def _convert(typing: object, vector: Vector, dtype: Type) -> Typed:
    """Each lane as another integer type, such as np.uint32."""
    result = Vector(dtype.instance_type, vector.lanes)

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        is_wider = result.dtype.bitwidth > vector.dtype.bitwidth
        name = vector.pick("", "sext", "zext") if is_wider else "trunc"
        return getattr(builder, name)(args[0], context.get_value_type(result))

    return result(vector, dtype), build


def _view(typing: object, vector: Vector, dtype: Type) -> Typed:
    """The same bits, as lanes of another type."""
    lane = dtype.instance_type
    result = Vector(lane, vector.lanes * vector.dtype.bitwidth // lane.bitwidth)

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), build


def _above(typing: object, vector: Vector, other: Type) -> Typed:
    """A uint64 whose bit i says whether lane i is larger than the other's."""

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        compare = getattr(builder, vector.pick("fcmp_ordered", "icmp_signed", "icmp_unsigned"))
        flags = compare(">", *_operands(context, builder, signature, args))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector, other), build


def _pair_products(typing: object, unsigned: Type, signed: Type) -> Typed:
    """For 32 uint8 and 32 int8: the 16 sums of two neighbouring products, clipped to int16."""
    result = Vector(types.int16, 16)

    def build(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        kind = context.get_value_type(result)
        if "+avx2" in context.codegen().magic_tuple()[2].split(","):
            return _call(builder, "llvm.x86.avx2.pmadd.ub.sw", kind, list(args))
        even, odd = (
            builder.mul(
                builder.zext(_pick_lanes(builder, args[0], range(first, 32, 2)), kind),
                builder.sext(_pick_lanes(builder, args[1], range(first, 32, 2)), kind),
            )
            for first in (0, 1)
        )
        return _call(builder, f"llvm.sadd.sat.{_suffix(kind)}", kind, [even, odd])

    return result(unsigned, signed), build


load = intrinsic(prefer_literal=True)(_load)
store = intrinsic(_store)
filled = intrinsic(prefer_literal=True)(_filled)
convert = intrinsic(_convert)
view = intrinsic(_view)
above = intrinsic(_above)
pair_products = intrinsic(_pair_products)
minimum = _pairwise("minnum", "smin", "umin")
maximum = _pairwise("maxnum", "smax", "umax")
clipped_sum = _pairwise("", "sadd.sat", "uadd.sat")
total = _reduction(_add)
largest = _reduction(partial(_better, ">"))
smallest = _reduction(partial(_better, "<"))
