"""Version 1's records, as those of `schema/design.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, becomes

FROM_VERSION_1: dict[str, Step] = {
    "Vocabulary": becomes("vocabulary", added={"zones": {}}),
    "Spline": becomes("spline"),
    "Curve": becomes("curve"),
    "Block": becomes("column_block"),
    "Grouping": becomes("grouping"),
    "Layout": becomes("layout"),
    "Normal": becomes("normal"),
    "HalfCauchy": becomes("half_cauchy"),
    "LogNormal": becomes("log_normal"),
}
