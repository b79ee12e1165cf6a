"""The top of a version 1 file, as `schema/model.py` has it."""

from typing import Any

from onlinebayes.checkpoint.migrations.drift import with_old_drifts
from onlinebayes.checkpoint.migrations.quantile import with_independent_slopes
from onlinebayes.checkpoint.migrations.steps import Tree
from onlinebayes.checkpoint.plain import Record


def from_version_1(tree: Tree, old_tree: Tree) -> dict[str, Any]:
    """The records in `tree` have been migrated already."""
    if tree["model"] == "QuantileRegression":
        tree = {**tree, "formula": with_independent_slopes(tree["formula"])}
    if tree["model"] == "NegativeBinomialRegression":
        tree = {**tree, "formula": with_old_drifts(tree["formula"])}
    unscreened: Any = {"waiting": (), "first": None, "sparse": {}, "step": 0.0, "watched": ()}
    unscreened["probation"] = Record("probation", {"proven": {}, "rows": ()})
    screen = Record("screen", unscreened)
    counts = {"draws_made": 0, "n_unexposed": 0, "row_offset": 0}
    return {**tree, **counts, "batches": None, "screen": screen}
