"""Version 1's records, as those of `schema/drift.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, becomes

FROM_VERSION_1: dict[str, Step] = {
    "Estimate": becomes("drift_estimate"),
    "Levels": becomes("drift_levels"),
    "Quadratic": becomes("drift_quadratic"),
    "Sums": becomes("drift_sums"),
    "Past": becomes("drift_past"),
    "DriftStream": becomes("drift_stream"),
}
