"""Version 1's records, as those of `schema/exact.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, becomes

FROM_VERSION_1: dict[str, Step] = {
    "Sites": becomes("exact_sites", renamed={"kappa": "dispersion"}),
    "ExactCountState": becomes(
        "exact_state",
        added={"gamma_sizes": lambda record, _: (record["n_gamma"],)},
        dropped=["n_gamma"],
    ),
}
