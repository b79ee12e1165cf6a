"""Eight floats as one value in kernels: vector instructions that the compiler would not find.

`+ - * /` work between two such values, or with a plain number. Arrays must be C-contiguous
float64, and are addressed in cells of eight. No bound is checked. With the compiler off, the
value is an array of eight.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from onlinebayes.numerics.jit import JIT_DISABLED

LANES = 8  # doubles in a cache line
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float64)
    vector = _VECTOR(ir.Undefined)
    for place in range(LANES):
        vector = builder.insert_element(vector, number, ir.IntType(32)(place))
    return vector


def _define_operator(function: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        vectors = (_vector(context, builder, value, kind) for value, kind in pairs)
        return getattr(builder, instruction)(*vectors, flags=["contract"])

    type_callable(function)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)
    for kinds in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _intrinsic(in_python: Callable[..., Any]) -> Callable[[Any], Any]:
    """Numba's `intrinsic`, with what stands in for it when the compiler is off."""
    return lambda definition: in_python if JIT_DISABLED else intrinsic(definition)


def _cells(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1)[: array.size // LANES * LANES].reshape(-1, LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic(lambda array, cell: _cells(array)[cell].copy())
def load(_: Any, array: Any, cell: Any) -> Any:
    """The value in one cell."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.int64), generate


@_intrinsic(lambda array, place: np.pad(array.reshape(-1)[place : place + 4], (0, LANES - 4)))
def load_four(_: Any, array: Any, place: Any) -> Any:
    """Four floats from any place in the flattened array, and then zeros."""
    four = ir.VectorType(ir.DoubleType(), 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        at = builder.bitcast(builder.gep(data, [arguments[1]]), four.as_pointer())
        in_turn = ir.VectorType(ir.IntType(32), LANES)(list(range(LANES)))
        return builder.shuffle_vector(builder.load(at, align=8), four([0.0] * 4), in_turn)

    return _lanes(array, types.int64), generate


@_intrinsic(lambda array, cell, value: np.copyto(_cells(array)[cell], value))
def store(_: Any, array: Any, cell: Any, value: Any) -> Any:
    """Overwrite one cell."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, _lanes), generate


@_intrinsic(lambda array, cell, value: operator.iadd(_cells(array)[cell], value))
def add_to(_: Any, array: Any, cell: Any, value: Any) -> Any:
    """Add to one cell in place."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at = _address(context, builder, signature, arguments)
        total = builder.fadd(builder.load(at, align=8), arguments[2], flags=["contract"])
        builder.store(total, at, align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, _lanes), generate


@_intrinsic(operator.getitem)
def lane(_: Any, value: Any, place: Any) -> Any:
    """The number in one lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float64(_lanes, types.int64), generate


@_intrinsic(lambda value, lane, number: np.where(np.arange(LANES) == lane, number, value))
def with_lane(_: Any, value: Any, lane: Any, number: Any) -> Any:
    """A copy in which one lane is `number`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.insert_element(arguments[0], arguments[2], arguments[1])

    return _lanes(_lanes, types.int64, types.float64), generate


@_intrinsic(lambda value, number: np.count_nonzero(value <= number))
def count_up_to(_: Any, value: Any, number: Any) -> Any:
    """How many lanes are at most `number`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limit = _vector(context, builder, arguments[1], types.float64)
        bits = builder.bitcast(builder.fcmp_ordered("<=", arguments[0], limit), ir.IntType(LANES))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(_lanes, types.float64), generate
