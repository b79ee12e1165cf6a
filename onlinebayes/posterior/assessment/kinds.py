"""Counts, quantiles and systems are each judged by a module with the same functions."""

from typing import Any

from onlinebayes.posterior.assessment import counts, quantiles, systems
from onlinebayes.posterior.forecaster import Response
from onlinebayes.posterior.joint import Errors
from onlinebayes.posterior.quantiles import Quantiles


def kind_of(response: Response) -> Any:
    if isinstance(response, Quantiles):
        return quantiles
    return systems if isinstance(response, Errors) else counts
