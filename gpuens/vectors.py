"""Vector registers as values in compiled loops, which Numba does not offer.

A vector has a type of number and a number of lanes, both fixed at compile time. Arithmetic, bitwise operators and
comparisons work lane by lane, also with a plain number on the right. A comparison gives a vector of booleans. LLVM
lowers a vector of any width for any processor, so nothing here depends on the machine but `LANES`.
"""

import operator
import os
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

from gpuens.jit import intrinsic

#: How many 32-bit numbers a register holds. GPUENS_LANES (8 or 16) overrides it.
LANES = int(os.environ.get("GPUENS_LANES") or (16 if binding.get_host_cpu_features().get("avx512f") else 8))

_with_constant = intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype} x {lanes}")


@extending.register_model(Vector)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: ir.VectorType) -> Any:
    """For intrinsics: the address of a vector that starts `offset` elements into a contiguous array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, given: types.Type, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(context.get_value_type(wanted), None)
    first = builder.insert_element(blank, context.cast(builder, value, given, wanted.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), wanted.lanes), None))


def _lanewise(result: Vector, operands: Vector, given: tuple, build: Callable[..., Any]) -> tuple:
    """Return the signature and code of an operation on vectors, any of which may be given as a plain number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(
            builder, *(_as_vector(context, builder, *pair, operands) for pair in zip(values, given, strict=True))
        )

    return result(*given), generate


def _kind(vector: Vector) -> int:
    """Return 0 for floats, 1 for signed integers and 2 for the rest."""
    return 0 if isinstance(vector.dtype, types.Float) else 1 if getattr(vector.dtype, "signed", False) else 2


def _compare(builder: Any, vector: Vector, symbol: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)[_kind(vector)](symbol, a, b)


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    vector = arguments[0].type
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), arguments)


@_with_constant
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Read `lanes` elements from `offset` elements into a contiguous array of any shape. Nothing checks the bounds."""
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = address(context, builder, array, values[0], values[1], context.get_value_type(vector))
        return builder.load(start, align=1)

    return vector(array, types.int64, lanes), generate


@intrinsic
def load_register(typing: Any, array: Any, number: Any) -> Any:
    """Read one of the equal pieces of a contiguous array that each fill a register."""
    vector = Vector(array.dtype, LANES * 32 // array.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offset = builder.mul(values[1], values[1].type(vector.lanes))
        return builder.load(
            address(context, builder, array, values[0], offset, context.get_value_type(vector)), align=1
        )

    return vector(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Undo `load`. The vector's bytes are written as they are, whatever the array's type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], address(context, builder, array, values[0], values[1], values[2].type), align=1)

    return types.void(array, types.int64, vector), generate


@_with_constant
def splat(typing: Any, number: Any, lanes: Any) -> Any:
    """A vector with one number in every lane."""
    vector = Vector(types.unliteral(number), lanes.literal_value)
    return vector(number, lanes), lambda context, builder, _, values: _as_vector(
        context, builder, values[0], number, vector
    )


@intrinsic
def view(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as another type of number."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Round float64 to float32, turn signed integers into floats, or give integers another width."""
    result = Vector(dtype.dtype, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if _kind(result) == 0:
            instruction = builder.sitofp if _kind(vector) else builder.fptrunc
        elif result.dtype.bitwidth < vector.dtype.bitwidth:
            instruction = builder.trunc
        else:
            instruction = builder.sext if _kind(vector) == 1 else builder.zext
        return instruction(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


def _select_lanes(builder: Any, vector: Any, lanes: Iterable[int]) -> Any:
    chosen = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(chosen)), chosen))


@intrinsic
def twice(typing: Any, vector: Any) -> Any:
    """A vector followed by itself."""
    return Vector(vector.dtype, 2 * vector.lanes)(vector), lambda context, builder, _, values: _select_lanes(
        builder, values[0], 2 * [*range(vector.lanes)]
    )


@intrinsic
def halves(typing: Any, vector: Any) -> Any:
    """The lower and the upper half of a vector's lanes."""
    half = vector.lanes // 2
    result = types.UniTuple(Vector(vector.dtype, half), 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [_select_lanes(builder, values[0], range(first, first + half)) for first in (0, half)]
        return context.make_tuple(builder, result, parts)

    return result(vector), generate


@intrinsic
def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes` must be a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], _as_vector(context, builder, values[2], no, yes))

    return yes(condition, yes, no), generate


@intrinsic
def bits(typing: Any, condition: Any) -> Any:
    """Up to 64 booleans as the bits of one number, the first lane lowest."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(condition.lanes)), ir.IntType(64))

    return types.uint64(condition), generate


@intrinsic
def fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once."""
    return _lanewise(a, a, (a, b, c), lambda builder, *values: _call(builder, "fma", values[0].type, *values))


@intrinsic
def lowest_bits(typing: Any, vector: Any) -> Any:
    """The position of each lane's lowest set bit."""
    return vector(vector), lambda context, builder, _, values: _call(
        builder, "cttz", values[0].type, values[0], ir.IntType(1)(0)
    )


def _picker(symbol: str) -> Any:
    def pick(typing: Any, a: Any, b: Any) -> Any:
        return _lanewise(a, a, (a, b), lambda builder, x, y: builder.select(_compare(builder, a, symbol, x, y), x, y))

    return intrinsic(pick)


def _reducer(*operations: str | None) -> Any:
    """LLVM's names of the operation for floats, signed integers and the rest."""

    def reduce(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _call(builder, f"vector.reduce.{operations[_kind(vector)]}", values[0].type.element, values[0])

        return vector.dtype(vector), generate

    return intrinsic(reduce)


minimum, maximum = _picker("<"), _picker(">")  # of two vectors, lane by lane
least, greatest = _reducer("fmin", "smin", "umin"), _reducer("fmax", "smax", "umax")  # of one vector's lanes
total = _reducer(None, "add", "add")


def _define(function: Callable[..., Any], build: Callable[..., Any], compares: bool = False) -> None:
    @extending.type_callable(function)
    def typing(context: Any) -> Callable[..., Any]:
        def result(a: Any, b: Any) -> Any:
            if isinstance(a, Vector) and (b == a or isinstance(b, types.Number)):
                return Vector(types.boolean, a.lanes) if compares else a
            return None

        return result

    @extending.lower_builtin(function, Vector, Vector)
    @extending.lower_builtin(function, Vector, types.Number)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, other = signature.args
        return build(builder, vector, values[0], _as_vector(context, builder, values[1], other, vector))


# LLVM's instruction for floats, signed integers and the rest.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", None, None),
    "and": (None, "and_", "and_"),
    "or": (None, "or_", "or_"),
    "xor": (None, "xor", "xor"),
    "lshift": (None, "shl", "shl"),
    "rshift": (None, "ashr", "lshr"),
}
for _name, _names in _INSTRUCTIONS.items():
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _define(
            getattr(operator, _form), lambda builder, v, a, b, names=_names: getattr(builder, names[_kind(v)])(a, b)
        )
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), lambda builder, v, a, b, s=_symbol: _compare(builder, v, s, a, b), compares=True)
