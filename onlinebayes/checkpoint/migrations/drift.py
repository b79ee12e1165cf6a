"""Version 1's records, as those of `schema/drift.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, becomes
from onlinebayes.checkpoint.migrations.streaming import buffer_from

_DIALS = (
    *("dispersion", "n_before", "n_held", "n_fitted", "refit_time", "now", "forgetting", "top"),
    *("surprise", "patience"),
)

FROM_VERSION_1: dict[str, Step] = {
    "Estimate": becomes("drift_estimate", renamed={"tuning": "hyper"}),
    "Levels": becomes("drift_levels"),
    "Quadratic": becomes("drift_scale_evidence"),
    "Sums": becomes("drift_sums", renamed={"spreads": "scales"}),
    "Past": becomes("drift_past"),
    "DriftStream": becomes(
        "drift_stream", added={"buffer": buffer_from("recent", _DIALS)}, dropped=("dials", "recent")
    ),
}
