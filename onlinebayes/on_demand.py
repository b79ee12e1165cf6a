"""Names that are imported at first use, since samplers and filters are slow to import."""

import functools
import importlib
from typing import Any

MODULES = {
    "NegativeBinomialMCMC": "onlinebayes.models.negbin_mcmc",
    "QuantileRegression": "onlinebayes.models.quantile",
    "SUR": "onlinebayes.models.sur",
    "accuracy": "onlinebayes.models.accuracy",
    "sur_mle": "onlinebayes.models.sur_mle",
}
"""The public ones."""

_WITH_ENGINES = MODULES | {
    "DriftEngine": "onlinebayes.engines.streaming.drift.engine",
    "CompoundDriftEngine": "onlinebayes.engines.streaming.drift.compound_engine",
}


def imported(name: str) -> Any:
    return getattr(importlib.import_module(_WITH_ENGINES[name]), name)


@functools.cache
def import_all() -> None:
    """A file may hold any model's records, whose classes are bound as they are imported."""
    for name in _WITH_ENGINES:
        imported(name)
