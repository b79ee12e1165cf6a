"""The true log priors of a law's coefficients and sds, at one draw for each chain."""

from collections.abc import Sequence

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import Component
from onlinebayes.design.part_layouts import diagonal, spans
from onlinebayes.engines.streaming.parts.priors import PartPrior
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.numerics.arrays import Floats

_NUDGE = 1e-5  # of log kappa, for its prior's slope. An error there costs only acceptance.


class FixedPrior:
    """Of all the parts' coefficients that have no sd to learn. They stand at `places` in gamma.

    `kappas` has the prior of any shared kappa, by its place.
    """

    def __init__(self, priors: Sequence[PartPrior], bases: Sequence[Basis]) -> None:
        starts = [own.start for own in spans([each.size for each in bases])]
        runs = zip(starts, bases, strict=True)
        self.places = np.concatenate([start + np.arange(each.n_fixed) for start, each in runs])
        self._precision = diagonal([each.fixed[0] for each in priors])
        self._linear = np.concatenate([each.fixed[1] for each in priors])
        self.kappas = {at: own for at, own in zip(starts, priors, strict=True) if own.kappa}

    def __call__(self, gamma: Floats) -> tuple[Floats, Floats]:
        """The log density, and its slopes in gamma."""
        fixed = gamma[self.places]
        pulls = self._precision @ fixed
        values = self._linear @ fixed - np.einsum("ic,ic->c", fixed, pulls) / 2
        slopes = np.zeros(gamma.shape)
        slopes[self.places] = self._linear[:, None] - pulls
        for place, prior in self.kappas.items():
            assert prior.kappa is not None
            here, above = prior.kappa.log_prior(prior.unit * gamma[place] + [[0], [_NUDGE]])
            values += here
            slopes[place] += prior.unit * (above - here) / _NUDGE
        return values, slopes


def log_prior_of_sds(component: Component, parameters: Floats) -> Floats:
    """For its parameters `(chains, names)`. The entries of a correlation's root are N(0, 1)."""
    log_sds, entries = np.split(parameters, [component.width], axis=1)
    found = -np.vecdot(entries, entries) / 2
    for law, unit, own in zip(component.laws, component.units, log_sds.T, strict=True):
        found += law.log_density_of_log(own - np.log(unit))
    return np.where((parameters == parameters.clip(*LOG_SD_BOUNDS)).all(axis=1), found, -np.inf)
