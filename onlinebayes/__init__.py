"""Bayesian regression that keeps learning."""

from onlinebayes.design.priors import HalfCauchy, LogNormal, Normal
from onlinebayes.errors import (
    CheckpointError,
    DataError,
    Error,
    FitWarning,
    FormulaError,
    MissingExtraError,
    OptionError,
)
from onlinebayes.models.base import from_bytes, load

__all__ = [
    "CheckpointError",
    "DataError",
    "Error",
    "FitWarning",
    "FormulaError",
    "HalfCauchy",
    "LogNormal",
    "MissingExtraError",
    "Normal",
    "OptionError",
    "from_bytes",
    "load",
]
