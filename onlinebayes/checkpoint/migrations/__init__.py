"""From the plain values of an older file to today's. Nothing here imports a class of the models."""

from typing import Any

from onlinebayes.checkpoint.migrations import (
    chains,
    design,
    drift,
    exact,
    model,
    quantile,
    streaming,
    sur,
)
from onlinebayes.checkpoint.migrations.steps import Tree
from onlinebayes.checkpoint.plain import Record, map_records

_AREAS = design, streaming, drift, chains, quantile, sur, exact
_STEPS = {kind: step for area in _AREAS for kind, step in area.FROM_VERSION_1.items()}


def from_version_1(old_tree: Tree) -> dict[str, Any]:
    """Version 1 named each record by the class that then held it."""

    def migrated(kind: str, fields: dict[str, Any]) -> Any:
        return _STEPS[kind](Record(kind, fields), old_tree)

    return model.from_version_1(map_records(old_tree, migrated), old_tree)
