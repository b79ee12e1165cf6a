"""Checks of the count model's own arguments."""

import math
from numbers import Real
from typing import Any

import numpy as np

from onlinebayes.design.formula import Formula
from onlinebayes.design.terms import Drift
from onlinebayes.errors import FormulaError, OptionError
from onlinebayes.families.negative_binomial import LOG_KAPPA_BOUNDS
from onlinebayes.models import options as check

_MOST_ATOMS = 1000  # each costs a pass over the histograms


def check_drifts(formula: Formula, polya: bool, time: str | None) -> tuple[Drift, ...]:
    """The formula's drift terms, if the rest of the model suits them."""
    if formula.drifts and polya:
        raise OptionError('drift() needs approximation="gaussian".')
    if any(term.version_1 for term in formula.drifts) and any(g.slopes for g in formula.groups):
        raise FormulaError("Beside drift(version=1), a group term takes no slopes. Leave that out.")
    for term in formula.drifts:
        if term.timed and time is None:
            raise OptionError(f"{term.name} needs time=, the column that holds each row's time.")
    return formula.drifts


def check_atoms(kappa: Any) -> list[float] | None:
    if kappa is None:
        return None
    given = [kappa] if isinstance(kappa, Real | str) or not hasattr(kappa, "__len__") else kappa
    if len(given) == 1 and next(iter(given)) == math.inf:
        return [math.inf]
    atoms = sorted({check.positive("kappa", atom) for atom in given})
    low, high = np.exp(LOG_KAPPA_BOUNDS)
    if not (0 < len(atoms) <= _MOST_ATOMS and low <= atoms[0] and atoms[-1] <= high):
        raise OptionError(
            f"kappa= takes 1 to {_MOST_ATOMS} values from {low:.1g} to {high:.1g}, "
            "or math.inf for Poisson counts."
        )
    return atoms
