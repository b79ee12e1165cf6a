"""Version 1's records, as those of `schema/quantile.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, becomes

FROM_VERSION_1: dict[str, Step] = {
    "QuantileState": becomes("quantile_state"),
}
