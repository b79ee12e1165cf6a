"""The arguments of calls in a formula, such as `by=g` and `period="7d"`."""

import ast
from dataclasses import replace
from typing import NamedTuple

from onlinebayes.design import advice
from onlinebayes.design.labels import label, parsed
from onlinebayes.design.syntax import Source, colon_operands, is_ellipsis
from onlinebayes.design.times import DURATION_HELP, duration_days
from onlinebayes.design.variables import Variable, column, combination

_SHORTEST = 1e-100  # dividing any value by a length this short stays finite
_FACTOR_FUNCTIONS = ("C", "factor", "as.factor", "relevel")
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
        foreign = [name for name in given if name in advice.FOR_OPTION and name not in allowed]
        ways = "".join(f". In place of {name}=, {advice.FOR_OPTION[name]}" for name in foreign)
        source.fail(f"{source.typed(call)} takes {_IN_WORDS[n_variables]}{options}{ways}")
    return given


def read_factor(source: Source, node: ast.expr) -> Variable:
    """A column, `C(column)` or `a:b`, where only levels make sense."""
    if declared := read_declared_factor(source, node):
        return declared.variable
    if pair := colon_operands(node):
        return combination(tuple(c for each in pair for c in read_factor(source, each).columns))
    name = source.name(node)
    if name is None:
        source.refuse_foreign(node)
        source.fail(f"{source.typed(node)} should be the name of a column")
    return combination((name,))


class DeclaredFactor(NamedTuple):
    """`levels` are those that the formula lists, if any. The first is the default `reference`.

    A list `is_open` if it ends in `...`. `has_ref` says whether the reference was named.
    """

    variable: Variable
    reference: str | float | None
    levels: tuple[str | float, ...]
    is_open: bool
    has_ref: bool


def read_declared_factor(source: Source, node: ast.expr) -> DeclaredFactor | None:
    """`C(g, ref=..., levels=...)`, or its spelling in R or patsy, if that is what the node is."""
    function = source.function(node)
    if not isinstance(node, ast.Call) or function not in _FACTOR_FUNCTIONS:
        return None
    if len(node.args) == 2:  # the second is a coding, a list of levels or a reference level
        read_options(source, node, 2, ("levels",))
        options = {source.keyword(each) or "": each.value for each in node.keywords}
        options |= _second_argument(source, node.args[1])
    else:
        options = read_options(source, node, 1, ("ref", "levels"))
    inner = read_declared_factor(source, node.args[0])
    name = inner.variable.columns[0] if inner else source.name(node.args[0])
    if name is None:
        source.fail(
            f"{source.typed(node)} should hold the name of a column. "
            "A comparison needs no C(): write I(x > 0)"
        )
    levels, is_open = _read_levels(source, options["levels"]) if "levels" in options else ((), True)
    reference = source.literal(options["ref"]) if "ref" in options else next(iter(levels), None)
    shown = f"{'C' if function == 'relevel' else function}({name})"
    factor = replace(column(name, "factor"), name=shown)
    return DeclaredFactor(factor, reference, levels, is_open, "ref" in options)


def _second_argument(source: Source, node: ast.expr) -> dict[str, ast.expr]:
    source.refuse_foreign(node)
    if source.items(node) is not None:
        return {"levels": node}
    if (source.function(node) or source.name(node)) not in ("Treatment", "contr.treatment"):
        return {"ref": node}
    given = [*node.args, *(k.value for k in node.keywords)] if isinstance(node, ast.Call) else []
    if len(given) > 1:
        source.fail(f"{source.typed(node)} takes one level, as in Treatment('b')")
    return {"ref": given[0]} if given else {}


def _read_levels(source: Source, node: ast.expr) -> tuple[tuple[str | float, ...], bool]:
    """And whether the list ends in `...`."""
    items = source.items(node) or []
    is_open = bool(items) and is_ellipsis(items[-1])
    levels = tuple(map(source.literal, items[:-1] if is_open else items))
    if not levels or len({parsed(label(each)) for each in levels}) < len(levels):
        source.fail(f"levels={source.typed(node)} should list each level once, as in ['a', 'b']")
    return levels, is_open


def read_length(source: Source, node: ast.expr | None) -> tuple[float | None, bool]:
    """A positive number or a duration in days, if one is given, and whether it was a duration."""
    if node is None:
        return None, False
    value = source.literal(node)
    length = duration_days(value) if isinstance(value, str) else value
    if length is None or length <= _SHORTEST:
        source.fail(f"{source.typed(node)} should be a positive number, or {DURATION_HELP}")
    return float(length), isinstance(value, str)
