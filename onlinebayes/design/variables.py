"""Variables: what a formula reads from a row."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from onlinebayes.design.arithmetic import Arithmetic, Compiler, membership
from onlinebayes.design.labels import Label
from onlinebayes.design.syntax import Source

Kind = Literal[
    "auto", "number", "factor", "clock", "time", "count", "amount", "flag", "offset", "log"
]


@dataclass(frozen=True)
class Variable:
    """One number for each row. `key` ignores how it was typed, and `name` is as it was typed.

    `kind` is "number"; "factor", for a level's code; "auto", for whichever of those the column
    turns out to hold; "clock", for a time on the local wall clock; "time", for a number that must
    come from a date; "count", a whole number from zero; "amount", any number from zero; "flag",
    true or false; or "offset", which beside a count is the "log" of an exposure from zero up, and
    otherwise a number.
    `arithmetic` is given the columns in `labelled` as levels, and the others as numbers.
    A variable that forecasts read more leniently has a twin `in_forecasts`.
    """

    key: str
    kind: Kind
    name: str = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)
    arithmetic: Arithmetic | None = field(default=None, compare=False)
    labelled: tuple[str, ...] = field(default=(), compare=False)
    in_forecasts: "Variable | None" = field(default=None, compare=False)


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
    compiler = Compiler(source)
    key, arithmetic = compiler.compile(node)
    if not compiler.columns:
        source.fail(f"{source.typed(node)} uses no column")
    kind = "number" if kind == "auto" else kind
    columns = tuple(compiler.columns)
    labelled = tuple(name for name in columns if compiler.columns[name] == "levels")
    return Variable(key, kind, source.typed(node), columns, arithmetic, labelled)


def indicator(
    name: str, level: Label, levels: Sequence[Label], shown: str, is_open: bool
) -> Variable:
    """One where a column has this `level`, and zero where it has another of `levels`.

    If the list `is_open`, a forecast takes a level that is not in it for the average one.
    """
    complaint = f"is not among the levels that have slopes by group, {list(levels)!r:.200}."
    if not is_open:
        complaint += " Add it to levels=, or end that list with ... so that it grows."
    arithmetic = membership(name, [level], levels, complaint)
    strict = Variable(f"level(`{name}`,{level!r})", "number", shown, (name,), arithmetic, (name,))
    if not is_open:
        return strict
    is_level = membership(name, [level])
    is_listed = membership(name, levels)

    def or_average(values: Mapping[str, Any]) -> Any:
        return is_level(values) + (1 - is_listed(values)) / len(levels)

    return replace(strict, in_forecasts=replace(strict, arithmetic=or_average))
