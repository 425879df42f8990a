"""Vectors for Numba, in portable LLVM IR: LLVM splits them into the registers that the CPU has.

`zeros` makes a vector, and most other functions take one, `like`, for its type and length. The
usual operators work, with a scalar on the right standing for a vector of it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from .native import intrinsic

Vec = Any
"""A vector inside a kernel."""

_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        self.bits = getattr(dtype, "bitwidth", 1)
        super().__init__(f"Vector({dtype}, {lanes})")

    @property
    def llvm(self) -> ir.VectorType:
        floats = {32: ir.FloatType(), 64: ir.DoubleType()}
        element = floats[self.bits] if self.is_float else ir.IntType(self.bits)
        return ir.VectorType(element, self.lanes)

    def of(self, dtype: Any) -> "Vector":
        return Vector(dtype, self.lanes)


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _shuffle(builder: Any, first: Any, second: Any, places: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(places)), list(places))
    return builder.shuffle_vector(first, second, mask)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    single = builder.insert_element(vector.llvm(None), scalar, _INDEX(0))
    return _shuffle(builder, single, single, [0] * vector.lanes)


def _convert(builder: Any, value: Any, source: Vector, target: Vector) -> Any:
    if source.is_float:
        resize = builder.fpext if target.bits > source.bits else builder.fptrunc
        convert = resize if target.is_float else builder.fptosi
    elif target.is_float:
        convert = builder.sitofp if source.bits > 1 else builder.uitofp
    elif target.bits <= source.bits:
        convert = builder.trunc
    else:
        convert = builder.sext if getattr(source.dtype, "signed", False) else builder.zext
    return convert(value, target.llvm)


def _llvm_call(builder: Any, name: str, vector: Vector, result: Any, *arguments: Any) -> Any:
    suffix = f"v{vector.lanes}{'f' if vector.is_float else 'i'}{vector.bits}"
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments)


def _operator(symbol: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @infer_global(symbol)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            left, right = arguments
            if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
                return (left.of(types.boolean) if compares else left)(left, right)
            return None

    @lower_builtin(symbol, Vector, types.Any)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, given = signature.args
        right = _as_vector(context, builder, values[1], given, vector)
        return emit(builder, vector, values[0], right)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, vector, a, b: getattr(builder, "f" * vector.is_float + name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        if vector.is_float:
            return builder.fcmp_ordered(sign, a, b)
        return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(sign, a, b)

    return emit


def _shift_right(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    """Floats are divided by the power of two, with no rounding."""
    if not vector.is_float:
        return (builder.ashr if vector.dtype.signed else builder.lshr)(a, b)
    whole = vector.of(types.Integer.from_bitwidth(vector.bits)).llvm
    bias, mantissa = (1023, 52) if vector.bits == 64 else (127, 23)
    exponent = builder.sub(whole([bias] * vector.lanes), builder.fptosi(b, whole))
    power = builder.bitcast(builder.shl(exponent, whole([mantissa] * vector.lanes)), vector.llvm)
    return builder.fmul(a, power)


_operator(operator.add, _arithmetic("add"))
_operator(operator.sub, _arithmetic("sub"))
_operator(operator.mul, _arithmetic("mul"))
_operator(operator.truediv, _arithmetic("div"))
_operator(operator.and_, _arithmetic("and_"))
_operator(operator.or_, _arithmetic("or_"))
_operator(operator.xor, _arithmetic("xor"))
_operator(operator.rshift, _shift_right)
_operator(operator.gt, _comparison(">"), compares=True)
_operator(operator.ge, _comparison(">="), compares=True)
_operator(operator.lt, _comparison("<"), compares=True)
_operator(operator.le, _comparison("<="), compares=True)
_operator(operator.eq, _comparison("=="), compares=True)
_operator(operator.ne, _comparison("!="), compares=True)


@intrinsic(prefer_literal=True)
def zeros(typer: Any, dtype: Any, lanes: Any) -> Any:
    vector = Vector(dtype.dtype, lanes.literal_value)
    return vector(dtype, lanes), lambda *_: vector.llvm(None)


@intrinsic
def registers(typer: Any, first: Any) -> Any:
    """Eight copies of a vector, to be indexed by constants so that they stay in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slots = cgutils.alloca_once(builder, ir.ArrayType(first.llvm, 8))
        for index in range(8):
            builder.store(values[0], cgutils.gep_inbounds(builder, slots, 0, index))
        return builder.bitcast(slots, first.llvm.as_pointer())

    return types.CPointer(first)(first), emit


def _loader(invariant: bool) -> Any:
    def typed(typer: Any, like: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            held = ir.IntType(like.lanes) if like.bits == 1 else like.llvm
            loaded = builder.load(builder.inttoptr(values[1], held.as_pointer()), align=1)
            if invariant:
                loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
            return builder.bitcast(loaded, like.llvm)

        return like(like, types.int64), emit

    return intrinsic(typed)


load = _loader(invariant=False)
"""A vector from an address. Booleans take a bit each."""

load_constant = _loader(invariant=True)
"""`load`, from memory that never changes, so that it can be lifted out of loops."""


@intrinsic
def store(typer: Any, address: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        held = ir.IntType(vector.lanes) if vector.bits == 1 else vector.llvm
        pointer = builder.inttoptr(values[0], held.as_pointer())
        builder.store(builder.bitcast(values[1], held), pointer, align=1)

    return types.void(types.int64, vector), emit


def _pieces_at(builder: Any, vector: Vector, lanes: int, address: Any, gap: Any) -> Any:
    pointer = Vector(vector.dtype, lanes).llvm.as_pointer()
    for first in range(0, vector.lanes, lanes):
        yield range(first, first + lanes), builder.inttoptr(address, pointer)
        address = builder.add(address, gap)


@intrinsic(prefer_literal=True)
def load_spaced(typer: Any, like: Any, lanes: Any, address: Any, gap: Any) -> Any:
    """A vector from pieces of so many lanes, `gap` bytes apart. They number a power of two."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = _pieces_at(builder, like, lanes.literal_value, *values[2:])
        parts = [builder.load(pointer, align=1) for _, pointer in places]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    return like(like, lanes, types.int64, types.int64), emit


@intrinsic(prefer_literal=True)
def store_spaced(typer: Any, vector: Any, lanes: Any, address: Any, gap: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for own, pointer in _pieces_at(builder, vector, lanes.literal_value, *values[2:]):
            builder.store(_shuffle(builder, values[0], values[0], own), pointer, align=1)

    return types.void(vector, lanes, types.int64, types.int64), emit


@intrinsic
def size(typer: Any, vector: Any) -> Any:
    """The bytes that a vector takes in memory."""
    return types.int64(vector), lambda *_: ir.IntType(64)(vector.bits * vector.lanes // 8)


@intrinsic
def is_float(typer: Any, vector: Any) -> Any:
    return types.boolean(vector), lambda *_: ir.IntType(1)(vector.is_float)


@intrinsic
def cast(typer: Any, vector: Any, to: Any) -> Any:
    """Convert each lane to a NumPy type, or to another vector's."""
    target = vector.of(to.dtype)
    return target(vector, to), lambda _, builder, __, v: _convert(builder, v[0], vector, target)


@intrinsic
def reinterpret(typer: Any, vector: Any, like: Any) -> Any:
    """The same bits, as another vector of their size."""
    return like(vector, like), lambda _, builder, __, v: builder.bitcast(v[0], like.llvm)


@intrinsic
def widen(typer: Any, vector: Any) -> Any:
    """Convert to 64 bits a lane."""
    target = vector.of(types.float64 if vector.is_float else types.int64)
    return target(vector), lambda _, builder, __, v: _convert(builder, v[0], vector, target)


@intrinsic
def as_float(typer: Any, vector: Any) -> Any:
    """Integers become float64, which holds them exactly. Floats stay as they are."""
    target = vector if vector.is_float else vector.of(types.float64)
    return target(vector), lambda _, builder, __, v: _convert(builder, v[0], vector, target)


@intrinsic
def join(typer: Any, first: Any, second: Any) -> Any:
    lanes = 2 * first.lanes
    joined = Vector(first.dtype, lanes)
    return joined(first, first), lambda _, builder, __, v: _shuffle(
        builder, v[0], v[1], range(lanes)
    )


@intrinsic
def interleave(typer: Any, vector: Any) -> Any:
    """The lanes of its two halves, in turn."""
    places = [lane // 2 + lane % 2 * vector.lanes // 2 for lane in range(vector.lanes)]
    return vector(vector), lambda _, builder, __, v: _shuffle(builder, v[0], v[0], places)


@intrinsic
def select(typer: Any, mask: Any, chosen: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*values[:2], _as_vector(context, builder, values[2], other, chosen))

    return chosen(mask, chosen, other), emit


def _extreme(sign: str) -> Any:
    def typed(typer: Any, vector: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            a, b = values[0], _as_vector(context, builder, values[1], other, vector)
            return builder.select(_comparison(sign)(builder, vector, a, b), a, b)

        return vector(vector, other), emit

    return intrinsic(typed)


maximum, minimum = _extreme(">"), _extreme("<")


@intrinsic
def magnitude(typer: Any, vector: Any) -> Any:
    """The absolute value. Integers become unsigned, so that the most negative one has one too."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if vector.is_float:
            return _llvm_call(builder, "fabs", vector, vector.llvm, values[0])
        return _llvm_call(builder, "abs", vector, vector.llvm, values[0], cgutils.false_bit)

    unsigned = vector.of(types.Integer.from_bitwidth(vector.bits, signed=False))
    return (vector if vector.is_float else unsigned)(vector), emit


@intrinsic
def floor(typer: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if vector.is_float:
            return _llvm_call(builder, "floor", vector, vector.llvm, values[0])
        return values[0]

    return vector(vector), emit


@intrinsic
def total(typer: Any, vector: Any) -> Any:
    """The sum of an integer vector's lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _llvm_call(builder, "vector.reduce.add", vector, vector.llvm.element, values[0])

    return vector.dtype(vector), emit


@intrinsic
def multiply_add(typer: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a * b`, which for floats is one instruction on most CPUs."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor = _as_vector(context, builder, values[2], b, sums)
        if not sums.is_float:
            return builder.add(values[0], builder.mul(values[1], factor))
        return _llvm_call(builder, "fmuladd", sums, sums.llvm, values[1], factor, values[0])

    return sums(sums, sums, b), emit


@intrinsic
def pair_products(typer: Any, vector: Any, pair: Any) -> Any:
    """Read each 32-bit lane, and `pair`'s, as two 16-bit integers: their dot products."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = 2 * vector.lanes
        narrow, wide = (Vector(dtype, lanes).llvm for dtype in (types.int16, types.int32))
        factors = values[0], _as_vector(context, builder, values[1], pair, vector)
        products = builder.mul(*(builder.sext(builder.bitcast(v, narrow), wide) for v in factors))
        halves = (_shuffle(builder, products, products, range(odd, lanes, 2)) for odd in (0, 1))
        return builder.add(*halves)

    return vector(vector, pair), emit


@intrinsic
def counting(typer: Any, like: Any) -> Any:
    """0, 1, 2 and so on."""
    return like(like), lambda *_: like.llvm(list(range(like.lanes)))


@intrinsic
def compress(typer: Any, vector: Any, bits: Any) -> Any:
    """The lanes whose bit is set, moved to the front. The rest hold anything."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        low = builder.trunc(values[1], ir.IntType(vector.lanes))
        mask = builder.bitcast(low, vector.of(types.boolean).llvm)
        # Filling the rest with zeros would make each call wait for the last, on AMD's cores.
        arguments = values[0], mask, values[0]
        return _llvm_call(builder, "experimental.vector.compress", vector, vector.llvm, *arguments)

    return vector(vector, types.int64), emit


@intrinsic
def bits_set(typer: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _llvm_call(builder, "ctpop", vector, vector.llvm, values[0])

    return vector(vector), emit
