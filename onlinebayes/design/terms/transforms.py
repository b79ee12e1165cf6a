"""`center(x)`, `scale(x)` and `poly(x, 2)`: polynomials whose coefficients come from the rows.

Only the powers of x are stored. The polynomials are worked out from their cross-products whenever
the model is read, so they are those of all its rows, however those were cut, merged or saved.
"""

import ast
from dataclasses import dataclass, field
from typing import Literal

from onlinebayes.design.syntax import Source
from onlinebayes.design.terms.arguments import read_options
from onlinebayes.design.variables import Variable, variable

Scaling = Literal["raw", "centred", "sample sd", "population sd", "unit length"]

_SCALINGS: dict[str, Scaling] = {
    "center": "centred",
    "scale": "sample sd",
    "standardize": "population sd",
    "poly": "unit length",
}


@dataclass(frozen=True)
class Transform:
    """A column for each degree of `x` up to `degree`. Unless they are raw, they are orthogonal."""

    x: Variable
    scaling: Scaling
    degree: int
    name: str = field(compare=False)

    @property
    def column_names(self) -> list[str]:
        if self.scaling not in ("raw", "unit length"):
            return [self.name]
        return [f"{self.name}[{degree}]" for degree in range(1, self.degree + 1)]


Member = Variable | Transform
"""Of a product."""


def read_transform(source: Source, node: ast.expr, highest_degree: int) -> Transform | None:
    """The node, if it is one."""
    function = source.function(node) or ""
    if not isinstance(node, ast.Call) or function not in _SCALINGS:
        return None
    scaling = _SCALINGS[function]
    degree: object = 1
    if function == "poly":
        by_position = len(node.args) == 2
        allowed = ("raw",) if by_position else ("degree", "raw")
        if len(node.args) > 2 or (by_position and source.name(node.args[1])):
            source.fail(f"{source.typed(node)} takes one variable. For a surface, write te(x, z)")
        options = read_options(source, node, 1 + by_position, allowed)
        if given := node.args[1] if by_position else options.get("degree"):
            degree = source.literal(given)
        if "raw" in options and _is_true(source, options["raw"]):
            scaling = "raw"
    else:
        options = read_options(source, node, 1, ("center", "scale") if function == "scale" else ())
        if "center" in options and not _is_true(source, options["center"]):
            source.fail(f"{source.typed(node)} changes only units, which the fit ignores. Drop it")
        if "scale" in options and not _is_true(source, options["scale"]):
            scaling = "centred"
    if not isinstance(degree, int) or not 1 <= degree <= highest_degree:
        source.fail(
            f"the degree of {source.typed(node)} should be a whole number from 1 to "
            f"{highest_degree}. For a freer curve, write s(x)"
        )
    return Transform(variable(source, node.args[0], "number"), scaling, degree, source.typed(node))


def _is_true(source: Source, node: ast.expr) -> bool:
    value = {"T": True, "F": False}.get(source.name(node) or "")
    truth = source.literal(node) if value is None else value
    if not isinstance(truth, bool):
        source.fail(f"{source.typed(node)} should be True or False. For a known value, use I(...)")
    return truth
