"""Eight floats as one value in kernels: vector instructions that the compiler would not find.

`+ - * /` work between two such values, or with a plain number. Arrays must be C-contiguous
float64, and are addressed in cells of eight. No bound is checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_intrinsic: Any = intrinsic  # which drops the first argument, unknown to type checkers
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number, vector = context.cast(builder, value, kind, types.float64), _VECTOR(ir.Undefined)
    for lane in range(LANES):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _define(function: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        vectors = (_vector(context, builder, value, kind) for value, kind in pairs)
        return getattr(builder, instruction)(*vectors, flags=["contract"])

    type_callable(function)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)
    for kinds in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(function, *kinds)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic
def load(_: Any, array: Any, cell: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.int64), generate


@_intrinsic
def add_to(_: Any, array: Any, cell: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at = _address(context, builder, signature, arguments)
        total = builder.fadd(builder.load(at, align=8), arguments[2], flags=["contract"])
        builder.store(total, at, align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, _lanes), generate


@_intrinsic
def with_lane(_: Any, value: Any, lane: Any, number: Any) -> Any:
    """A copy in which one lane is `number`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_element(arguments[0], arguments[2], arguments[1])

    return _lanes(_lanes, types.int64, types.float64), generate


@_intrinsic
def count_up_to(_: Any, value: Any, number: Any) -> Any:
    """How many lanes are at most `number`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limit = _vector(context, builder, arguments[1], types.float64)
        bits = builder.bitcast(builder.fcmp_ordered("<=", arguments[0], limit), ir.IntType(LANES))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(_lanes, types.float64), generate
