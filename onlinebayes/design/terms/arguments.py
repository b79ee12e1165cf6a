"""The arguments of calls in a formula, such as `by=g` and `period="7d"`."""

import ast
from dataclasses import replace

from onlinebayes.design.syntax import Source, colon_operands
from onlinebayes.design.times import DURATION_HELP, duration_days
from onlinebayes.design.variables import Variable, column, combination

_SHORTEST = 1e-100  # dividing any value by a length this short stays finite
_IN_WORDS = ("no variable", "one variable", "two variables", "three variables")


def call_of(source: Source, node: ast.expr, function: str) -> ast.Call | None:
    """The node, if it is a call of that function."""
    return node if isinstance(node, ast.Call) and source.name(node.func) == function else None


def read_options(
    source: Source, call: ast.Call, n_variables: int, allowed: tuple[str, ...]
) -> dict[str, ast.expr]:
    """The arguments given by name, once the call is known to have the right form."""
    given = {source.keyword(keyword) or "": keyword.value for keyword in call.keywords}
    repeated = len(given) < len(call.keywords)
    if len(call.args) != n_variables or repeated or not given.keys() <= set(allowed):
        options = f", and by name: {', '.join(allowed)}" if allowed else ""
        source.fail(f"{source.typed(call)} takes {_IN_WORDS[n_variables]}{options}")
    return given


def read_factor(source: Source, node: ast.expr) -> Variable:
    """A column, `C(column)` or `a:b`, where only levels make sense."""
    if call := call_of(source, node, "C"):
        return read_declared_factor(source, call)[0]
    names: list[str | None] = []
    rest = node
    while pair := colon_operands(rest):
        first, rest = pair
        names.append(source.name(first))
    names.append(source.name(rest))
    if None in names:
        source.fail(f"{source.typed(node)} should be the name of a column")
    return combination(tuple(map(str, names)))


def read_declared_factor(source: Source, call: ast.Call) -> tuple[Variable, str | float | None]:
    """`C(g, ref=...)` and its reference level."""
    options = read_options(source, call, 1, ("ref",))
    name = source.name(call.args[0])
    if name is None:
        source.fail(f"{source.typed(call)} should hold the name of a column")
    reference = source.literal(options["ref"]) if "ref" in options else None
    return replace(column(name, "factor"), name=f"C({name})"), reference


def read_length(source: Source, node: ast.expr | None) -> tuple[float | None, bool]:
    """A positive number or a duration in days, if one is given, and whether it was a duration."""
    if node is None:
        return None, False
    value = source.literal(node)
    length = duration_days(value) if isinstance(value, str) else value
    if length is None or length <= _SHORTEST:
        source.fail(f"{source.typed(node)} should be a positive number, or {DURATION_HELP}")
    return float(length), isinstance(value, str)
