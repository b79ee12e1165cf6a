"""Version 1's records, as those of `schema/quantile.py`."""

import re

from onlinebayes.checkpoint.migrations.steps import Step, Tree, becomes
from onlinebayes.checkpoint.plain import Record
from onlinebayes.design.formula import parse

FROM_VERSION_1: dict[str, Step] = {
    "QuantileState": becomes("quantile_state", added={"local_scales": False, "new_groups": []}),
}


def migrated_formulas(snapshot: Record, old_tree: Tree) -> list[str]:
    """Those that any model's chains last ran under."""
    if old_tree["model"] != "QuantileRegression":
        return snapshot["formulas"]
    return [*map(with_independent_slopes, snapshot["formulas"])]


def with_independent_slopes(formula: str) -> str:
    """Version 1 took a quantile model's `(1 + x | g)` to mean what is now `(1 + x || g)`.

    At most one term has slopes. Only the parser can tell its bar from one in a column's name.
    """
    for bar in re.finditer(r"\|", formula):
        doubled = f"{formula[: bar.end()]}|{formula[bar.end() :]}"
        if not all(group.correlated for group in parse(doubled).groups):
            return doubled
    return formula
