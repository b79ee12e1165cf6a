"""The top of a version 1 file, as `schema/model.py` has it."""

from typing import Any

from onlinebayes.checkpoint.migrations.quantile import with_independent_slopes
from onlinebayes.checkpoint.migrations.steps import Tree


def from_version_1(tree: Tree, old_tree: Tree) -> dict[str, Any]:
    """The records in `tree` have been migrated already."""
    if tree["model"] == "QuantileRegression":
        tree = {**tree, "formula": with_independent_slopes(tree["formula"])}
    return {**tree, "draws_made": 0, "n_unexposed": 0}
