"""Each part's priors. The mean's are those of the plain count model."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.named_laws import NamedLaws
from onlinebayes.design.priors import Law, check_names, fixed_prior
from onlinebayes.engines.streaming.priors import WIDTH, coefficient_prior
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.compound.family import Compound
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats

CENTRES = {LOG_KAPPA: 1.0, ZERO: 0.0}  # a kappa near three, and even odds
_POINTS, _SHARES = np.polynomial.hermite_e.hermegauss(15)
_SHARES = _SHARES / _SHARES.sum()
_LEAST_SD = 0.01  # over a narrower law, differences of the log prior are lost in rounding
_LEAST_CURVATURE = 0.02  # the prior's tails are straight, and a step must still be finite


def of_part(compound: Compound, prior: Mapping[str, Law], part: int) -> Mapping[str, Law]:
    """The laws that `prior=` gives to one part, by that part's own names."""
    found = {}
    for name, law in prior.items():
        owner, own_name = compound.owner(name)
        if owner == part:
            found[own_name] = law
    return NamedLaws(found)


def check_part_names(
    compound: Compound,
    prior: Mapping[str, Law],
    bases: Sequence[Basis],
    of_drifts: Sequence[str] = (),
) -> None:
    """Refuse a name that no part could have, and a law that does not suit its coefficient."""
    for part, basis in zip(compound.parts, bases, strict=True):
        others = VarianceComponents(basis).sd_names
        others += ["kappa"] * (part == MEAN and compound.shared_kappa)
        others += of_drifts if part == MEAN else ()
        own = of_part(compound, prior, part)
        check_names(own, basis, others)
        fixed_prior(basis, own, WIDTH, 0.0)


class PartPrior(NamedTuple):
    """`prior` is by the part's own names, and `fixed` is its fixed coefficients' normal prior.

    The one coefficient of a shared kappa is log kappa over `unit`, and has the prior of `kappa`.
    """

    prior: Mapping[str, Law]
    fixed: tuple[Floats, Floats]
    kappa: Family | None = None
    unit: float = 1.0

    @staticmethod
    def of(
        family: CompoundFamily, prior: Mapping[str, Law], part: int, basis: Basis, totals: Floats
    ) -> "PartPrior":
        """`totals` are as in `PartSums`."""
        own = of_part(family.compound, prior, part)
        if part == MEAN:
            return PartPrior(own, coefficient_prior(basis, own, totals[-1], totals[MEAN]))
        if part == LOG_KAPPA and family.compound.shared_kappa:
            flat = np.zeros((1, 1)), np.zeros(1)
            return PartPrior(own, flat, family.plain, basis.transform.item())
        return PartPrior(own, fixed_prior(basis, own, WIDTH, CENTRES[part]))

    def near(self, log_kappa: float, variance: float) -> tuple[Floats, Floats]:
        """`fixed`; or for a shared kappa, its prior's mean slope and curvature under this law."""
        if self.kappa is None:
            return self.fixed
        sd = max(math.sqrt(variance), _LEAST_SD)
        heights = _SHARES * self.kappa.log_prior(log_kappa + sd * _POINTS)
        slope = heights @ _POINTS / sd
        curvature = max(float(heights @ (1 - _POINTS**2)) / sd**2, _LEAST_CURVATURE)
        linear = slope + curvature * log_kappa
        return np.array([[curvature * self.unit**2]]), np.array([linear * self.unit])
