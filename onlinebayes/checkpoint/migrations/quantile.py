"""Version 1's records, as those of `schema/quantile.py`."""

import ast
import re

from onlinebayes.checkpoint.migrations.steps import Step, Tree, becomes
from onlinebayes.checkpoint.plain import Record
from onlinebayes.design.formula import parse
from onlinebayes.design.syntax import Source

FROM_VERSION_1: dict[str, Step] = {
    "QuantileState": becomes(
        "quantile_state",
        added={"local_scales": False, "new_groups": [], "steps": None, "trackers": []},
    ),
}


def migrated_formulas(snapshot: Record, old_tree: Tree) -> list[str]:
    """Those that any model's chains last ran under."""
    if old_tree["model"] != "QuantileRegression":
        return snapshot["formulas"]
    return [*map(with_independent_slopes, snapshot["formulas"])]


def with_independent_slopes(formula: str) -> str:
    """Version 1 took a quantile model's `(1 + x | g)` to mean what is now `(1 + center(x) || g)`.

    At most one term has slopes. Only the parser can tell its bar from one in a column's name.
    """
    for bar in re.finditer(r"\|", formula):
        doubled = f"{formula[: bar.end()]}|{formula[bar.end() :]}"
        for group in parse(doubled).groups:
            if not group.correlated:
                return _with_centred_slopes(doubled) if group.intercept else doubled
    return formula


def _with_centred_slopes(formula: str) -> str:
    source = Source(formula)
    operations = (node for node in ast.walk(source.right) if isinstance(node, ast.BinOp))
    double_bar = next(node for node in operations if isinstance(node.op, ast.BitXor))
    slopes = _operands(double_bar.left)
    return source.rewritten({each: f"center({source.verbatim(each)})" for each in slopes})


def _operands(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Name | ast.Call):
        return [node]
    return [each for child in ast.iter_child_nodes(node) for each in _operands(child)]
