"""The dispersion and the sds, and how the dispersion is learned."""

import functools
from dataclasses import dataclass, field

import numpy as np

from onlinebayes.engines.streaming.summing import CONSTANT, SLACK
from onlinebayes.engines.streaming.sums import SiteSums, UnsummedSites
from onlinebayes.families.family import NODES, Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid, through_few_points
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

_ROUNDING = 1e-13  # of the sites' constant terms: a smaller change is only their rounding error


@saved("hyperparameters")
@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """The dispersion's law, the parameters of `BlockPriors` by name, and those of `GroupPrior`."""

    dispersion: Grid
    log_sds: dict[str, float] = field(default_factory=dict)
    group: Floats | None = None

    @staticmethod
    def start(family: Family) -> "Hyperparameters":
        return Hyperparameters(family.first_grid())

    def lanes(self, family: Family, sums: SiteSums | UnsummedSites) -> Floats:
        """How to mix the lanes of these sums, for the mean of the log dispersion."""
        return family.node_weights(np.array([self.dispersion.centre]), sums.centre)[0]

    def centre(self, frozen: SiteSums | None) -> int:
        """Where the nodes should stand. They stay until the log dispersion is one away."""
        if frozen is not None and abs(self.dispersion.centre - frozen.centre) <= 1:
            return frozen.centre
        return round(self.dispersion.centre)


def learn_dispersion(
    family: Family,
    total: SiteSums | UnsummedSites,
    frozen: SiteSums | None,
    posterior: Gaussian,
    near: Grid,
) -> Grid:
    """Its variational law: the prior times the exponent of the expected log-likelihood.

    The family's sums know that where the sites expand. Frozen sites add how it has changed since.
    """
    if family.atoms is not None and len(family.atoms) == 1:
        return near
    change = -total.scalars[SLACK]
    if frozen is not None:
        change = change + frozen.expected(posterior)
    change -= change[NODES // 2]
    if np.abs(change[:NODES]).max() < _ROUNDING * np.abs(total.scalars[CONSTANT, :NODES]).max():
        change[:] = 0.0
    changes = [(total.centre, change)] if change.any() else []
    return dispersion_law(family, total.family_sums, changes, near, frozen is not None)


def dispersion_law(
    family: Family, sums: Floats, changes: list[tuple[int, Floats]], near: Grid, has_frozen: bool
) -> Grid:
    """From the family's `sums`, and from `changes` at the nodes about some centres."""
    of_rows = functools.partial(family.expected_log_likelihood, sums)

    def log_density(logs: Floats) -> Floats:
        found = through_few_points(of_rows, logs) if family.atoms is None else of_rows(logs)
        found += family.log_prior(logs)
        for centre, change in changes:
            found += family.node_weights(logs, centre) @ change
        if not has_frozen or family.lower_bound:
            return found
        return _nearest_mode(found, int(np.abs(logs - near.centre).argmin()))

    return family.grid(log_density, near)


def _nearest_mode(values: Floats, start: int) -> Floats:
    """Only the hill that is reached by climbing from `start`.

    Frozen sums are differences between rows and their sample. At a dispersion that suited those
    rows very badly the difference is huge and of either sign, and can fake a mode there.
    """
    top = start
    for direction in (1, -1):
        while 0 <= top + direction < len(values) and values[top + direction] > values[top]:
            top += direction
    left = np.minimum.accumulate(values[top::-1])
    right = np.minimum.accumulate(values[top:])
    return np.concatenate([left[:0:-1], right])
