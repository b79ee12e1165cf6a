"""Version 1's records, as those of `schema/streaming.py`."""

from collections.abc import Sequence

import numpy as np

from onlinebayes.checkpoint.migrations.steps import Step, Tree, becomes
from onlinebayes.checkpoint.plain import Record

_COUNTS = "n_before", "n_held", "n_fitted", "n_deferred", "patience"
_DIALS = (
    *("dispersion", None, "n_before", "n_held", "refit_time", "now", "forgetting", "top"),
    *("surprise", "patience", "n_deferred"),
)


def buffer_from(rows: str, names: Sequence[str | None]) -> Step:
    """Version 1 had the field `rows`, and a vector `dials`: these numbers, and then the limits."""

    def step(record: Record, _: Tree) -> Record:
        dials = record["dials"]
        numbers = zip(names, dials[: len(names)].tolist(), strict=True)
        progress = dict.fromkeys(_COUNTS, 0) | {name: value for name, value in numbers if name}
        progress |= {name: int(progress[name]) for name in _COUNTS if progress[name] % 1 == 0}
        fields = {"rows": record[rows], "limits": dials[len(names) :]}
        return Record("row_buffer", fields | {"progress": Record("progress", progress)})

    return step


def _anchors(memory: Record, _: Tree) -> Record:
    """Version 1 did not note where its rows were frozen."""
    sums = np.zeros((3, len(memory["weights"])))
    return Record("anchors", {"sums": sums, "error": 0.0, "shift": 0.0, "is_calibrated": False})


def _histograms(sums: Record, _: Tree) -> np.ndarray:
    """Version 1 had no line for closely fitted rows."""
    return np.pad(sums["histograms"], ((0, 1), (0, 0)))


FROM_VERSION_1: dict[str, Step] = {
    "Grid": becomes("grid"),
    "Tuning": becomes("hyperparameters", renamed={"kappa": "dispersion"}),
    "Gaussian": becomes("gaussian"),
    "Statistics": becomes(
        "frozen_sites", added={"family_sums": _histograms}, dropped=["histograms"]
    ),
    "Memory": becomes("stream_memory", renamed={"tuning": "hyper"}, added={"anchors": _anchors}),
    "CountStream": becomes(
        "count_stream",
        added={
            "buffer": buffer_from("waiting", _DIALS),
            "n_spare": 0,
            "journal": None,
            "ledger": None,
        },
        dropped=("dials", "waiting"),
    ),
}
