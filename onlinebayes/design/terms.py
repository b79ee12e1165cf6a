"""The kinds of term in a formula, and how the special ones are read."""

import ast
import datetime
from dataclasses import dataclass, field, replace

from onlinebayes.design.syntax import Source, colon_operands
from onlinebayes.design.times import DURATION_HELP, duration_days, moment_days
from onlinebayes.design.variables import Variable, column, combination, variable

DEFAULT_K = 26  # 24 knots: one for each hour of a day
MAX_K = 200
MAX_SLOPES = 3
MAX_ORDER = 4


@dataclass(frozen=True)
class Smooth:
    """`s(x)`: a penalised cubic spline with `k` coefficients, for each level of `by`."""

    name: str = field(compare=False)
    text: str = field(compare=False)
    x: Variable
    by: Variable | None
    period: float | None
    k: int = field(compare=False)
    span: tuple[float, float] | None = field(compare=False)
    needs_dates: bool = field(compare=False)


@dataclass(frozen=True)
class Group:
    """`(1 + x | g)`: normal effects for each level of `factor`.

    A level's effects are `correlated`, unless there are several and the bar is doubled.
    """

    factor: Variable
    intercept: bool
    slopes: tuple[Variable, ...]
    correlated: bool = True

    @property
    def effects(self) -> list[str]:
        return ["1"] * self.intercept + [slope.name for slope in self.slopes]

    @property
    def name(self) -> str:
        return f"({'' if self.intercept else '0 + '}{' + '.join(self.effects)}|{self.factor.name})"


@dataclass(frozen=True)
class Drift:
    """`drift()`: a level that walks at random. `half_life` is in rows, or in days if `timed`."""

    name: str = field(compare=False)
    by: Variable | None
    half_life: float | None
    timed: bool


@dataclass(frozen=True)
class Offset:
    value: Variable


def _arguments(
    source: Source, call: ast.Call, count: int, keywords: tuple[str, ...]
) -> dict[str, ast.expr]:
    given = {source.keyword(keyword) or "": keyword.value for keyword in call.keywords}
    repeated = len(given) < len(call.keywords)
    if len(call.args) != count or repeated or not given.keys() <= set(keywords):
        options = f", and by name: {', '.join(keywords)}" if keywords else ""
        source.fail(f"{source.typed(call)} takes {'one' if count else 'no'} variable{options}")
    return given


def _factor(source: Source, node: ast.expr) -> Variable:
    """A column, `C(column)` or `a:b`, where only levels make sense."""
    if isinstance(node, ast.Call) and source.name(node.func) == "C":
        return read_factor(source, node)[0]
    names: list[str | None] = []
    rest = node
    while pair := colon_operands(rest):
        names.append(source.name(pair[0]))
        rest = pair[1]
    names.append(source.name(rest))
    if None in names:
        source.fail(f"{source.typed(node)} should be the name of a column")
    return combination(tuple(map(str, names)))


def read_factor(source: Source, call: ast.Call) -> tuple[Variable, str | float | None]:
    """`C(g, ref=...)` and its reference level."""
    options = _arguments(source, call, 1, ("ref",))
    name = source.name(call.args[0])
    if name is None:
        source.fail(f"{source.typed(call)} should hold the name of a column")
    reference = source.literal(options["ref"]) if "ref" in options else None
    return replace(column(name, "factor"), name=f"C({name})"), reference


def read_offset(source: Source, call: ast.Call) -> Offset:
    _arguments(source, call, 1, ())
    return Offset(variable(source, call.args[0], "offset"))


def read_smooth(source: Source, call: ast.Call) -> Smooth:
    options = _arguments(source, call, 1, ("k", "by", "range", "period"))
    k = source.literal(options["k"]) if "k" in options else DEFAULT_K
    if not isinstance(k, int) or not 4 <= k <= MAX_K:
        source.fail(f"k in {source.typed(call)} should be a whole number from 4 to {MAX_K}")
    if "range" in options and "period" in options:
        source.fail(f"{source.typed(call)} may have a range or a period, not both")
    period, timed = _length(source, options["period"]) if "period" in options else (None, False)
    span, dated = _span(source, options["range"]) if "range" in options else (None, False)
    x = variable(source, call.args[0], "clock" if period else "number")
    by = _factor(source, options["by"]) if "by" in options else None
    shown = [f"{key}={source.typed(options[key])}" for key in ("by", "period") if key in options]
    name = f"s({', '.join([x.name, *shown])})"
    return Smooth(name, source.typed(call), x, by, period, k, span, timed or dated)


def read_drift(source: Source, call: ast.Call) -> Drift:
    options = _arguments(source, call, 0, ("by", "half_life"))
    by = _factor(source, options["by"]) if "by" in options else None
    life = _length(source, options["half_life"]) if "half_life" in options else (None, False)
    return Drift(source.typed(call), by, *life)


def read_group_factors(source: Source, node: ast.expr) -> list[Variable]:
    """The right of a bar: `g`, `a:b`, or `a/b` for b nested in a."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        outer, inner = _factor(source, node.left), _factor(source, node.right)
        return [outer, combination(outer.columns + inner.columns)]
    return [_factor(source, node)]


def _length(source: Source, node: ast.expr) -> tuple[float, bool]:
    """A positive number or a duration in days, and which it was."""
    value = source.literal(node)
    length = duration_days(value) if isinstance(value, str) else value
    if length is None or length <= 1e-100:
        source.fail(f"{source.typed(node)} should be a positive number, or {DURATION_HELP}")
    return float(length), isinstance(value, str)


def _span(source: Source, node: ast.expr) -> tuple[tuple[float, float], bool]:
    """`(low, high)`, as numbers or as ISO dates, and which it was."""
    ends = [source.literal(end) for end in getattr(node, "elts", [])]
    try:
        low, high = (
            moment_days(datetime.datetime.fromisoformat(end)) if isinstance(end, str) else end
            for end in ends
        )
    except (ValueError, OverflowError):
        low = high = 0
    if not high - low > 1e-12 * max(abs(low), abs(high), 1e-80):
        source.fail(f"range={source.typed(node)} should be (low, high), as numbers or ISO dates")
    return (float(low), float(high)), any(isinstance(end, str) for end in ends)
