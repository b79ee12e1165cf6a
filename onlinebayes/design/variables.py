"""Variables: what a formula reads from a row, and the whitelisted arithmetic on it."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from onlinebayes.design.syntax import Source

Kind = Literal["auto", "number", "factor", "clock", "time", "count", "amount", "offset", "log"]
Arithmetic = Callable[[Mapping[str, Any]], Any]

MAX_DEPTH = 50  # well within Python's limit on recursion
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "I": np.positive,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
}
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}


@dataclass(frozen=True)
class Variable:
    """One number for each row. `key` ignores how it was typed, and `name` is as it was typed.

    `kind` is "number"; "factor", for a level's code; "auto", for whichever of those the column
    turns out to hold; "clock", for a time on the local wall clock; "time", for a number that must
    come from a date; "count", a whole number from zero; "amount", any number from zero; or
    "offset", which beside a count is the "log" of an exposure from zero up, and otherwise a number.
    """

    key: str
    kind: Kind
    name: str = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)
    arithmetic: Arithmetic | None = field(default=None, compare=False)


def column(name: str, kind: Kind) -> Variable:
    """A column as it stands."""
    return Variable(f"`{name}`", kind, name, (name,))


def combination(names: tuple[str, ...]) -> Variable:
    """A factor with a level for each combination of the columns' values that occurs."""
    return Variable(":".join(f"`{name}`" for name in names), "factor", ":".join(names), names)


def variable(source: Source, node: ast.expr, kind: Kind) -> Variable:
    """A bare column, or arithmetic on columns."""
    name = source.name(node)
    if name is not None:
        return column(name, kind)
    columns: dict[str, None] = {}
    key, arithmetic = _compile(source, node, columns, 0)
    if not columns:
        source.fail(f"{source.typed(node)} uses no column")
    kind = "number" if kind == "auto" else kind
    return Variable(key, kind, source.typed(node), tuple(columns), arithmetic)


def _compile(
    source: Source, node: ast.expr, columns: dict[str, None], depth: int
) -> tuple[str, Arithmetic]:
    """A spelling that ignores spaces, and a closure that serves single rows and columns alike."""
    if depth > MAX_DEPTH:
        source.fail(f"arithmetic may be {MAX_DEPTH} operations deep at most")
    name = source.name(node)
    if name is not None:
        columns[name] = None
        return f"`{name}`", lambda values: values[name]
    if isinstance(node, ast.Constant):
        number = float(source.literal(node))
        return repr(number), lambda values: number
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        operator = _OPERATORS[type(node.op)]
        left_key, left = _compile(source, node.left, columns, depth + 1)
        right_key, right = _compile(source, node.right, columns, depth + 1)
        key = f"{operator.__name__}({left_key},{right_key})"
        return key, lambda values: operator(left(values), right(values))
    function, operand = _function(source, node)
    key, inner = _compile(source, operand, columns, depth + 1)
    return f"{function.__name__}({key})", lambda values: function(inner(values))


def _function(source: Source, node: ast.expr) -> tuple[Callable[[Any], Any], ast.expr]:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
        return (np.negative if isinstance(node.op, ast.USub) else np.positive), node.operand
    if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
        name = (source.name(node.func) or "").removeprefix("np.")
        if name in FUNCTIONS:
            return FUNCTIONS[name], node.args[0]
    source.fail(
        f"{source.typed(node)} is not allowed here. Arithmetic may use + - * / ** and "
        f"these functions of one argument: {', '.join(FUNCTIONS)}"
    )
