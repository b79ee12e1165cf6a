"""The public names whose modules are imported at first use, since samplers are slow to import."""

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


def imported(name: str) -> Any:
    return getattr(importlib.import_module(MODULES[name]), name)


@functools.cache
def import_all() -> None:
    """A file may hold any model's records, whose classes are bound as they are imported."""
    for name in MODULES:
        imported(name)
