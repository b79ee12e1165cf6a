"""Version 1's records, as those of `schema/sur.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, becomes

FROM_VERSION_1: dict[str, Step] = {
    "SURChain": becomes("sur_chain"),
    "SURState": becomes("sur_state", added={"gibbs_share": 1.0}),
    "CrossProducts": becomes("cross_products"),
}
