"""Linear combinations of named parameters, as in `"g[T.b] - 2 * x = 1"`."""

import ast
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats


class Combinations(NamedTuple):
    """Each row says that `matrix @ parameters` equals `value`."""

    labels: list[str]
    matrix: Floats
    value: Floats


def spell(name: Hashable) -> str:
    """A row of a summary as text: an outer level comes first, as in `0.9:x` or `demand:price`."""
    return ":".join(map(str, name)) if isinstance(name, tuple) else str(name)


def combinations(given: Any, names: Sequence[Hashable]) -> Combinations:
    """From a text, a dict of weights by name, or a list of either."""
    places = {spell(name): place for place, name in enumerate(names)}
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not items:
        raise OptionError("Give at least one linear combination, such as 'x - z'.")
    rows = []
    for item in items:
        if not isinstance(item, str | Mapping):
            raise OptionError(
                f"{item!r:.80} should be a text such as 'x - z', or a dict of weights."
            )
        row = _from_text(item, places) if isinstance(item, str) else _from_weights(item, places)
        if not (np.isfinite(row).all() and row[:-1].any()):
            raise OptionError(f"{item!r:.200} should give some parameter a finite weight.")
        rows.append(row)
    labels = [
        item if isinstance(item, str) else " ".join(f"{w:+g}*{spell(n)}" for n, w in item.items())
        for item in items
    ]
    table = np.array(rows)
    return Combinations(labels, table[:, :-1], 0.0 - table[:, -1])  # a plain minus would give -0.0


def _unknown(given: Any, places: Mapping[str, int]) -> OptionError:
    return OptionError(
        f"Cannot read {given!r:.200} as a linear combination. "
        f"The names are: {', '.join(places):.600}."
    )


def _from_weights(weights: Mapping[Hashable, float], places: Mapping[str, int]) -> Floats:
    row = np.zeros(len(places) + 1)
    try:
        for name, weight in weights.items():
            row[places[spell(name)]] += weight
    except (KeyError, TypeError):
        raise _unknown(weights, places) from None
    return row


def _from_text(text: str, places: Mapping[str, int]) -> Floats:
    """The weights, then the constant, of the left side less the right."""
    longest_first = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    code = re.sub(
        rf"(?<![\w.])(?:{longest_first})(?![\w.])",
        lambda found: f" p[{places[found.group()]}] ",
        text.replace("`", ""),
    )
    left, _, right = code.replace("==", "=").partition("=")
    try:
        with np.errstate(all="ignore"):
            return _linear(ast.parse(f"({left}) - ({right or 0})", mode="eval").body, len(places))
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise _unknown(text, places) from None


def _linear(node: ast.expr, count: int) -> Floats:
    """The weights of `count` parameters, each written `p[place]`, and then the constant."""
    row = np.zeros(count + 1)
    match node:
        case ast.Subscript(ast.Name("p"), ast.Constant(int(place))) if place < count:
            row[place] = 1
            return row
        case ast.Constant(int(number) | float(number)):
            row[-1] = number
            return row
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, count) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            left = _linear(first, count)
            right = _linear(second, count)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult | ast.Div) and not right[:-1].any():
                return left * right[-1] if isinstance(operator, ast.Mult) else left / right[-1]
            if isinstance(operator, ast.Mult) and not left[:-1].any():
                return left[-1] * right
    raise ValueError("not linear")
