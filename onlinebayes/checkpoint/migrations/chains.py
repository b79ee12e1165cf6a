"""Version 1's records, as those of `schema/chains.py`."""

from onlinebayes.checkpoint.migrations.quantile import migrated_formulas
from onlinebayes.checkpoint.migrations.steps import Step, becomes

FROM_VERSION_1: dict[str, Step] = {
    "HeldRows": becomes("held_rows", added={"level_ids": {}}),
    "Stream": becomes("chain_stream", added={"frozen": None}),
    "DrawBlock": becomes("draw_block"),
    "Draws": becomes("draws"),
    "Run": becomes("run", added={"digest": None}),
    "Snapshot": becomes("snapshot", added={"formulas": migrated_formulas}),
    "Ensemble": becomes("ensemble"),
    "ChainState": becomes("chain_state"),
}
