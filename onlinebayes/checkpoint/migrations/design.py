"""Version 1's records, as those of `schema/design.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, Tree, becomes
from onlinebayes.checkpoint.plain import Record


def _curves(block: Record, old_tree: Tree) -> tuple[int, ...]:
    """A block had one curve at most, with -1 for none."""
    return () if block["curve"] == -1 else (block["curve"],)


FROM_VERSION_1: dict[str, Step] = {
    "Vocabulary": becomes("vocabulary", added={"zones": {}}),
    "Spline": becomes("spline"),
    "Curve": becomes("curve", renamed={"strays": "outliers", "stray_rows": "outlier_rows"}),
    "Block": becomes("column_block", dropped=["curve"], added={"curves": _curves}),
    "Grouping": becomes("grouping"),
    "Layout": becomes("layout", added={"absorbable": (), "absorbed": -1}),
    "Normal": becomes("normal"),
    "HalfCauchy": becomes("half_cauchy"),
    "LogNormal": becomes("log_normal"),
}
