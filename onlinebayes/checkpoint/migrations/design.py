"""Version 1's records, as those of `schema/design.py`."""

import numpy as np

from onlinebayes.checkpoint.migrations.steps import Step, Tree, becomes
from onlinebayes.checkpoint.plain import Record

_STRIDE = 16  # version 1 counted every so many rows between knots


def _curves(block: Record, old_tree: Tree) -> tuple[int, ...]:
    """A block had one curve at most, with -1 for none."""
    return () if block["curve"] == -1 else (block["curve"],)


def _tally(curve: Record, old_tree: Tree) -> Record | None:
    """A curve had only the count of a sample between each pair of knots. Spread that evenly."""
    if not len(curve["mass"]):
        return None
    knots = curve["spline"]["knots"]
    edges = np.insert(knots, range(1, len(knots)), knots[:-1] + np.diff(knots) / 2)
    places = np.outer([1, 1 / 2, 1 / 3], curve["mass"].repeat(2) * _STRIDE / 2)
    sums = {"places": places, "responses": np.zeros((4, places.shape[1]))}
    return Record("tally", {"edges": edges, "centre": 0.0, **sums})


FROM_VERSION_1: dict[str, Step] = {
    "Vocabulary": becomes("vocabulary", added={"shocks_in_time": False, "zones": {}}),
    "Spline": becomes("spline"),
    "Curve": becomes(
        "curve",
        renamed={"strays": "outliers", "stray_rows": "outlier_rows"},
        dropped=["mass"],
        added={
            "response": None,
            "first": lambda curve, _: np.array([curve["first"], np.zeros_like(curve["first"])]),
            "tally": _tally,
            "shares": lambda curve, _: np.maximum(curve["mass"], 1) / (curve["mass"].sum() or 1),
            "extra": 0,
            "stride": _STRIDE,
            "next_review": 0,
            "swept": False,
        },
    ),
    "Block": becomes("column_block", dropped=["curve"], added={"curves": _curves}),
    "Grouping": becomes("grouping", added={"filtered": False}),
    "Layout": becomes(
        "layout",
        added={"absorbable": (), "movable": (), "absorbed": -1, "sparse": None, "ties": {}},
    ),
    "Normal": becomes("normal"),
    "HalfCauchy": becomes("half_cauchy"),
    "LogNormal": becomes("log_normal"),
}
