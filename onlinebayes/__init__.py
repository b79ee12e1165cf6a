"""Bayesian regression that keeps learning."""

import typing as _typing

from onlinebayes import on_demand as _on_demand
from onlinebayes.design.priors import HalfCauchy, LogNormal, Normal
from onlinebayes.distributed.merging import merge
from onlinebayes.errors import (
    CheckpointError,
    DataError,
    Error,
    FitWarning,
    FormulaError,
    MissingExtraError,
    OptionError,
)
from onlinebayes.models.backtest import backtest
from onlinebayes.models.base import from_bytes, load
from onlinebayes.models.negbin import NegativeBinomialRegression
from onlinebayes.posterior.assessment.comparison import compare
from onlinebayes.posterior.posterior import Posterior

if _typing.TYPE_CHECKING:
    from onlinebayes.models.accuracy import accuracy
    from onlinebayes.models.negbin_mcmc import NegativeBinomialMCMC
    from onlinebayes.models.quantile import QuantileRegression
    from onlinebayes.models.sur import SUR
    from onlinebayes.models.sur_mle import sur_mle

__all__ = [
    "SUR",
    "CheckpointError",
    "DataError",
    "Error",
    "FitWarning",
    "FormulaError",
    "HalfCauchy",
    "LogNormal",
    "MissingExtraError",
    "NegativeBinomialMCMC",
    "NegativeBinomialRegression",
    "Normal",
    "OptionError",
    "Posterior",
    "QuantileRegression",
    "accuracy",
    "backtest",
    "compare",
    "from_bytes",
    "load",
    "merge",
    "sur_mle",
]


def __getattr__(name: str) -> _typing.Any:
    if name not in _on_demand.MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _on_demand.imported(name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
