"""The schema's types, as tests of values. `schema/__init__.py` has the notation."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onlinebayes.checkpoint.schema import RECORDS
from onlinebayes.errors import invalid_file
from onlinebayes.records import KINDS

Lengths = dict[str, int]
"""Of the named dimensions that a record's arrays have shown so far."""

Test = Callable[[Any, Lengths], bool]

_INT_LIMIT = 2**63
_COUNT_LIMIT = 2**53  # counts pass through floats, which are exact up to here
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def _is_whole(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


_SIMPLE: dict[str, Test] = {
    "any": lambda value, _: True,
    "bool": lambda value, _: type(value) is bool or type(value) is np.bool_,
    "str": lambda value, _: type(value) is str,
    "bigint": lambda value, _: _is_whole(value),
    "int": lambda value, _: _is_whole(value) and abs(value) < _INT_LIMIT,
    "count": lambda value, _: _is_whole(value) and 0 <= value < _COUNT_LIMIT,
    "float": lambda value, _: isinstance(value, float) or _SIMPLE["int"](value, _),
    "generator": lambda value, _: type(value) is np.random.Generator,
    "record": lambda value, _: type(value) in KINDS,
}


def check_fields(kind: str, fields: Mapping[str, Any]) -> None:
    """Refuse fields that are not as the schema declares. Records among them are objects by now."""
    tests = field_tests(kind)
    if fields.keys() != tests.keys():
        odd = ", ".join(sorted(map(str, fields.keys() ^ tests.keys())))
        raise invalid_file(f"its {kind} lacks or should not have {odd:.200}")
    lengths: Lengths = {}
    for name, test in tests.items():
        if not test(fields[name], lengths):
            value = fields[name]
            found = (
                f"{value.dtype}{list(value.shape)}" if type(value) is np.ndarray else type(value)
            )
            raise invalid_file(f"its {kind}.{name} should be {RECORDS[kind][name]}, not {found}")


@functools.cache
def field_tests(kind: str) -> dict[str, Test]:
    if kind not in RECORDS:
        raise invalid_file(f"it holds a {kind!r:.60}, which this version lacks")
    return {name: _test(ast.parse(text, mode="eval").body) for name, text in RECORDS[kind].items()}


def _test(node: ast.expr) -> Test:
    match node:
        case ast.Constant(constant):
            return lambda value, _: type(value) is type(constant) and value == constant
        case ast.Name(name) if name in _SIMPLE:
            return _SIMPLE[name]
        case ast.Name(name) if name in RECORDS:
            return lambda value, _: KINDS.get(type(value)) == name
        case ast.BinOp(left, ast.BitOr(), right):
            first = _test(left)
            second = _test(right)
            return lambda value, lengths: first(value, lengths) or second(value, lengths)
        case ast.Subscript(ast.Name(name), inside):
            parts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            return _subscripted(name, parts)
    raise TypeError(f"The schema has no type {ast.unparse(node)}.")


def _subscripted(name: str, parts: list[ast.expr]) -> Test:
    match name, parts:
        case "list", [item]:
            return _sequence(list, _test(item))
        case "tuple", [item, ast.Constant(constant)] if constant is Ellipsis:
            return _sequence(tuple, _test(item))
        case "tuple", _:
            return _fixed_tuple([_test(part) for part in parts])
        case "dict", [key, item]:
            return _mapping(_test(key), _test(item))
    return _array(np.dtype(name), parts)


def _sequence(container: type[Any], test: Test) -> Test:
    def holds(value: Any, lengths: Lengths) -> bool:
        return type(value) is container and all(test(item, lengths) for item in value)

    return holds


def _fixed_tuple(tests: list[Test]) -> Test:
    def holds(value: Any, lengths: Lengths) -> bool:
        if type(value) is not tuple or len(value) != len(tests):
            return False
        return all(test(item, lengths) for test, item in zip(tests, value, strict=True))

    return holds


def _mapping(key_test: Test, item_test: Test) -> Test:
    def holds(value: Any, lengths: Lengths) -> bool:
        return type(value) is dict and all(
            key_test(key, lengths) and item_test(item, lengths) for key, item in value.items()
        )

    return holds


def _array(dtype: np.dtype[Any], dimensions: list[ast.expr]) -> Test:
    """A name is bound where it first stands alone, which is in this array or an earlier field."""
    axes = list(enumerate(dimensions))
    named = [
        (axis, each.id) for axis, each in axes if isinstance(each, ast.Name) and each.id != "_"
    ]
    derived = [(axis, _length(each)) for axis, each in axes if not isinstance(each, ast.Name)]

    def holds(value: Any, lengths: Lengths) -> bool:
        if type(value) is not np.ndarray or value.dtype != dtype or value.ndim != len(axes):
            return False
        shape = value.shape
        for axis, name in named:
            if lengths.setdefault(name, shape[axis]) != shape[axis]:
                return False
        return not derived or all(shape[axis] == length(lengths) for axis, length in derived)

    return holds


def _length(node: ast.expr) -> Callable[[Lengths], int]:
    match node:
        case ast.Constant(int(length)):
            return lambda _: length
        case ast.Name(name):
            return operator.itemgetter(name)
        case ast.BinOp(left, sign, right):
            first = _length(left)
            second = _length(right)
            combine = _OPERATORS[type(sign)]
            return lambda lengths: combine(first(lengths), second(lengths))
    raise TypeError(f"The schema has no dimension {ast.unparse(node)}.")
