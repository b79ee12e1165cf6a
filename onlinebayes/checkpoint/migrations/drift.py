"""Version 1's records, as those of `schema/drift.py`."""

import re

import numpy as np

from onlinebayes.checkpoint.migrations.steps import Step, Tree, becomes
from onlinebayes.checkpoint.migrations.streaming import buffer_from
from onlinebayes.checkpoint.plain import Record

_DIALS = (
    *("dispersion", "n_before", "n_held", "n_fitted", "refit_time", "now", "forgetting", "top"),
    *("surprise", "patience"),
)

_QUOTED_OR_CALL = re.compile(
    r"""(?<![\w.])(?P<call>(?:drift|`drift`)\s*\()(?P<empty>\))?|"[^"]*"|'[^']*'|`[^`]*`"""
)
_NO_SLOPES = [-1, -1, -1]
_PLAIN_LOADINGS = [1.0, 0.0, 0.0, 0.0]


def with_old_drifts(formula: str) -> str:
    """Each drift gains `version=1`, so that it keeps its meaning and its name."""

    def marked(found: re.Match[str]) -> str:
        if not found["call"]:
            return found.group()
        return f"{found['call']}version=1{found['empty'] or ', '}"

    return _QUOTED_OR_CALL.sub(marked, formula)


def _levels(levels: Record, old_tree: Tree) -> Record:
    """All levels were linked, unless they had the same `by`."""
    slots = tuple(sorted(set(levels["slots"])))
    _, size, width = levels["lines"].shape
    added = {
        "linked": slots if len(slots) > 1 else (),
        "n_columns": width - size - 1,
        "lines": levels["lines"].ravel(),
        "clocks": levels["clocks"].ravel(),
        "loadings": np.tile(_PLAIN_LOADINGS, (len(levels["slots"]), 1)),
    }
    return becomes("drift_levels", added=added)(levels, old_tree)


def _table(stream: Record, old_tree: Tree) -> np.ndarray:
    """All levels were in one tier. The old columns were the slots that picked a block and a level,
    the first level, the count of levels in a block, and three of how they moved."""
    levels = stream["levels"]
    apart = not levels["linked"]
    size = len(levels["counts"]) if apart else sum(levels["counts"])
    lines = []
    for part, old in enumerate(stream["table"]):
        block, slot, first, _, *motion = old
        places = [part, max(block, slot), levels["counts"][part], 0, 0, 0, apart, first, size]
        lines.append([*places, *motion, 0, *_NO_SLOPES, *_PLAIN_LOADINGS])
    return np.array(lines, float)


FROM_VERSION_1: dict[str, Step] = {
    "Estimate": becomes(
        "drift_estimate",
        renamed={"tuning": "hyper"},
        added={"groups": np.empty(0), "others": None, "design_effect": 1.0},
    ),
    "Levels": _levels,
    "Quadratic": becomes("drift_scale_evidence", added={"coefficients": np.empty(0)}),
    "Sums": becomes(
        "drift_sums",
        renamed={"spreads": "scales"},
        added=dict.fromkeys(["others", "cells", "sensitivities"]),
    ),
    "Past": becomes("drift_past", added={"shared": (), "unfrozen": None, "sample": None}),
    "DriftStream": becomes(
        "drift_stream",
        added={"buffer": buffer_from("recent", _DIALS), "table": _table, "rare_parts": ()},
        dropped=("dials", "recent"),
    ),
}
