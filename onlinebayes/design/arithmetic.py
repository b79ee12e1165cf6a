"""The whitelisted arithmetic of formulas, as closures that serve single rows and columns alike."""

import ast
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from onlinebayes.design.columns import BadValue
from onlinebayes.design.labels import Label, label, parsed
from onlinebayes.design.syntax import TRUTHS, Source, within_operands

Arithmetic = Callable[[Mapping[str, Any]], Any]
"""From each column's numbers; or, for a column read as levels, from its codes and their labels."""

MAX_DEPTH = 50  # well within Python's limit on recursion
_ARITIES = {np.where: 3, np.clip: 3}  # of the functions that do not tell their own
FUNCTIONS: dict[str, Any] = {
    "I": np.positive,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "abs": np.abs,
    "sign": np.sign,
    "square": np.square,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "arcsin": np.arcsin,
    "arctan": np.arctan,
    "tanh": np.tanh,
    "arcsinh": np.arcsinh,
    "power": np.power,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "clip": np.clip,
    "where": np.where,
}
_FROM_R = {
    "ceiling": "ceil",
    "asin": "arcsin",
    "atan": "arctan",
    "asinh": "arcsinh",
    "pmin": "minimum",
    "pmax": "maximum",
    "ifelse": "where",
}
_MODULES = ("np", "numpy", "math")
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_TESTS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}


class Compiled(NamedTuple):
    """`key` is a spelling that ignores spaces."""

    key: str
    evaluate: Arithmetic


class Compiler:
    """Compiles one expression. `columns` are those that it reads, and how it reads each."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.columns: dict[str, Literal["numbers", "levels"]] = {}

    def compile(self, node: ast.expr, depth: int = 0) -> Compiled:
        source = self.source
        if depth > MAX_DEPTH:
            source.fail(f"arithmetic may be {MAX_DEPTH} operations deep at most")
        name = source.name(node)
        if name in [f"{module}.pi" for module in _MODULES]:
            return _constant(math.pi)
        if name is not None:
            self._read(name, "numbers")
            return Compiled(f"`{name}`", lambda values: values[name])
        if isinstance(node, ast.Constant):
            return _constant(float(source.literal(node)))
        if on_levels := self._test_of_levels(node):
            return on_levels
        function, operands = self._operation(node)
        compiled = [self.compile(each, depth + 1) for each in operands]
        key = f"{function.__name__}({','.join(each.key for each in compiled)})"
        if function is np.where or function in _TESTS.values():
            function = functools.partial(_decide, function)
        return Compiled(key, _applied(function, [each.evaluate for each in compiled]))

    def _read(self, name: str, how: Literal["numbers", "levels"]) -> None:
        if self.columns.setdefault(name, how) != how:
            self.source.fail(f"one expression uses {name} both as a number and as levels")

    def _operation(self, node: ast.expr) -> tuple[Any, Sequence[ast.expr]]:
        source = self.source
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)], [operand]
            case ast.Compare(left, [test], [right]):
                return _TESTS[type(test)], [left, right]
            case ast.Compare(left, tests, others) if not any(map(_is_either, others)):
                links = zip([left, *others], tests, others, strict=False)
                pairs = (ast.Compare(first, [test], [second]) for first, test, second in links)
                return np.logical_and, [ast.copy_location(each, node) for each in pairs]
            case ast.BoolOp(word, operands):
                return _TESTS[type(word)], operands
            case ast.UnaryOp(ast.Not(), operand) if not _swallows_a_bar(node, operand):
                return np.equal, [operand, ast.Constant(0)]
            case ast.BinOp(left, ast.BitOr(), right) if _is_test(left) and _is_test(right):
                return np.logical_or, [left, right]
            case ast.Compare() | ast.BinOp(_, ast.BitOr(), _) | ast.UnaryOp(ast.Not()):
                source.fail(
                    f"{source.typed(node)} needs brackets around each comparison, as in "
                    "I((x < 0) | (x > 1)) or (I(x > 0) | g)"
                )
            case ast.Call() if called := self._call(node):
                return called
        source.refuse_foreign(node)
        source.fail(
            f"{source.typed(node)} is not allowed here. Arithmetic may use + - * / // % **, "
            f"comparisons, and these functions with no options: {', '.join(FUNCTIONS)}"
        )

    def _call(self, node: ast.Call) -> tuple[Any, Sequence[ast.expr]] | None:
        module, _, name = (self.source.function(node) or "").rpartition(".")
        function = FUNCTIONS.get(_FROM_R.get(name, name))
        if function is None or module not in ("", *_MODULES):
            return None
        arguments = node.args + [each.value for each in node.keywords]
        keywords = [*map(self.source.keyword, node.keywords)]
        if function is np.log and len(arguments) == 2 and keywords in ([], ["base"]):
            return _log_to_base, arguments
        arity = _ARITIES.get(function) or function.nin
        return (function, arguments) if len(arguments) == arity and not keywords else None

    def _test_of_levels(self, node: ast.expr) -> Compiled | None:
        """`g == "a"`, `g != "a"` or `g %in% c("a", "b")`, if that is what the node is."""
        source = self.source
        negated = False
        if pair := within_operands(node):
            column, listed = pair
            levels = source.items(listed) or [listed]
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            column, level = sorted([node.left, *node.comparators], key=self._is_level)
            if not self._is_level(level):
                return None
            if not isinstance(node.ops[0], ast.Eq | ast.NotEq):
                source.fail(
                    f"in {source.typed(node)}, a text can be compared only by == or !=. "
                    "For the rows after a date, add a boolean column"
                )
            levels = [level]
            negated = isinstance(node.ops[0], ast.NotEq)
        else:
            return None
        name = source.name(column)
        if name is None:
            source.fail(f"{source.typed(node)} should compare a column, as it stands, with levels")
        self._read(name, "levels")
        wanted = [source.literal(each) for each in levels]
        is_among = membership(name, wanted)
        key = f"among(`{name}`,{wanted!r})"
        if negated:
            return Compiled(f"not({key})", lambda values: 1.0 - is_among(values))
        return Compiled(key, is_among)

    def _is_level(self, node: ast.expr) -> bool:
        return self.source.name(node) in TRUTHS or self.source.text_of(node) is not None


def membership(
    name: str, wanted: Collection[Label], known: Collection[Label] = (), complaint: str = ""
) -> Arithmetic:
    """One where the column has a `wanted` level, in any dtype, and zero elsewhere.

    If there are `known` levels, any other is refused with the `complaint`.
    """
    chosen = {parsed(label(each)) for each in wanted}
    allowed = {parsed(label(each)) for each in known}

    def evaluate(values: Mapping[str, Any]) -> Any:
        codes, labels = values[name]
        levels = [parsed(each) for each in labels]
        for code, level in enumerate(levels):
            if allowed and level not in allowed:
                raise BadValue(int(np.argmax(codes == code)), f"{labels[code]!r:.80} {complaint}")
        return np.array([level in chosen for level in levels], float)[codes]

    return evaluate


def _is_either(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr)


def _is_test(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
            return True
    return _is_either(node) or bool(within_operands(node))


def _swallows_a_bar(negation: ast.expr, operand: ast.expr) -> bool:
    """Whether it is `!a | b`, which Python reads as `!(a | b)` and R as `(!a) | b`."""
    return _is_either(operand) and negation.end_col_offset == operand.end_col_offset


def _log_to_base(x: Any, base: Any) -> Any:
    return np.log(x) / np.log(base)


def _constant(number: float) -> Compiled:
    return Compiled(repr(number), lambda values: number)


def _applied(function: Callable[..., Any], operands: Sequence[Arithmetic]) -> Arithmetic:
    """The usual cases are spelled out, so that a single row pays for no loop."""
    match operands:
        case [only]:
            return lambda values: function(only(values))
        case [left, right]:
            return lambda values: function(left(values), right(values))
    return lambda values: function(*[each(values) for each in operands])


def _decide(function: Any, *operands: Any) -> Any:
    """A test as zero or one, or a choice. What rests on a NaN, such as log(-1), stays NaN."""
    if function is np.where:
        return _nan_or_zero(operands[0]) + np.where(*operands)[()]
    return sum(map(_nan_or_zero, operands)) + functools.reduce(function, operands)


def _nan_or_zero(values: Any) -> Any:
    return 0.0 * np.sign(values)  # on one number, a tenth of the time of `np.where`
