"""A drift's part as a tier for `parts.sampling`: a level at each time of each group, in order."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.streaming.drift.scales import Scales
from onlinebayes.engines.streaming.parts.sampling.cells import Shape, Tier
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.particles import CHAINS
from onlinebayes.posterior.filtering import transition

_LEAST_VARIANCE = 1e-10  # of a step: a level that starts from zero has none, and so no density


class Steps(NamedTuple):
    """`(levels, chains)`: each level is `keeps` times the one before, plus normal noise."""

    keeps: Floats
    variances: Floats
    shifts: Floats


class Motion(NamedTuple):
    """The term of one `place` in the filter's table. Its parameters are the log `scales` that are
    `own`, whose means and sds are roughly the `moments`. `tables` takes all scales to the table.

    Each level follows the one before by one of the `gaps`, which is infinite in a new group.
    """

    tier: int
    place: int
    scales: Scales
    logs: Floats
    own: list[int]
    moments: Floats
    tables: Callable[[Floats], Floats]
    gaps: Floats
    gap_of_level: Ints

    @property
    def part(self) -> int:
        return MEAN

    @property
    def fitted(self) -> Floats:
        return self.logs[self.own]

    def prior(self, parameters: Floats) -> tuple[Steps, Floats]:
        """As `Term.prior`."""
        logs = np.tile(self.logs, (CHAINS, 1))
        logs[:, self.own] = parameters.T
        low, high = self.scales.support
        steps = _transitions(self.tables(logs.clip(low, high)), self.place, self.gaps)
        values = -np.bincount(self.gap_of_level) @ np.log(steps[1]) / 2
        for j in self.own:
            is_within = (low[j] <= logs[:, j]) & (logs[:, j] <= high[j])
            values += np.where(is_within, self.scales.log_prior(j, logs[:, j]), -np.inf)
        return Steps(*steps.take(self.gap_of_level, axis=1)), values

    def reported(self, parameters: Floats) -> dict[str, Floats]:
        named = (self.scales.drifts[j - 1] for j in self.own)
        pairs = zip(named, parameters, strict=True)
        return {each.name: np.exp(each.power * own) for each, own in pairs}

    def fitted_prior(self) -> tuple[Any, Floats]:
        """The levels' sparse precision, and their linear term."""
        from scipy.sparse import diags_array

        keeps, variances, shifts = (
            each[:, 0] for each in self.prior(np.tile(self.fitted[:, None], CHAINS))[0]
        )
        noises = diags_array([np.ones(len(keeps)), -keeps[1:]], offsets=[0, -1]).tocsr()
        return (noises.T / variances) @ noises, noises.T @ (shifts / variances)


class Walks(Tier):
    """Given the sites, each level is a share of the one before, plus noise. `roots` are those
    shares and the noises' sds."""

    def shape(self, priors: Sequence[tuple[Any, Steps]]) -> Shape:
        ((_, steps),) = priors
        roots = _smoothed(self.curvatures.ravel(), steps.keeps, steps.variances)
        return Shape(steps, roots, np.log(roots[1]).sum(axis=0))

    def log_prior(self, shape: Shape, effects: Floats) -> tuple[Floats, Floats]:
        steps: Steps = shape.prior
        return _log_prior(*steps, effects)

    def rough_moments(self, term: Motion) -> Floats:
        return term.moments

    def whitened(self, roots: Floats, values: Floats) -> Floats:
        return _backward(roots, values)

    def coloured(self, roots: Floats, values: Floats) -> Floats:
        return _forward(roots, values)


@kernel
def _transitions(tables: Floats, place: int, gaps: Floats) -> Floats:
    found = np.empty((3, len(gaps), CHAINS))
    for i in range(len(gaps)):
        for c in range(CHAINS):
            keep, variance, shift = transition(tables[c], place, gaps[i])
            found[0, i, c] = keep
            found[1, i, c] = max(variance, _LEAST_VARIANCE)
            found[2, i, c] = shift
    return found


@kernel
def _smoothed(curvatures: Floats, keeps: Floats, variances: Floats) -> Floats:
    """By a filter that runs backward, and carries what later sites say of each level."""
    roots = np.empty((2, len(curvatures), CHAINS))
    later = np.zeros(CHAINS)
    for i in range(len(curvatures) - 1, -1, -1):
        for c in range(CHAINS):
            curvature = curvatures[i] + later[c]
            left = 1 / (1 + variances[i, c] * curvature)
            roots[0, i, c] = keeps[i, c] * left
            roots[1, i, c] = np.sqrt(variances[i, c] * left)
            later[c] = curvature * keeps[i, c] * roots[0, i, c]
    return roots


@kernel
def _backward(roots: Floats, values: Floats) -> Floats:
    found = np.empty((len(values), CHAINS))
    later = np.zeros(CHAINS)
    for i in range(len(values) - 1, -1, -1):
        for c in range(CHAINS):
            total = values[i, c] + later[c]
            found[i, c] = roots[1, i, c] * total
            later[c] = roots[0, i, c] * total
    return found


@kernel
def _forward(roots: Floats, values: Floats) -> Floats:
    found = np.empty((len(values), CHAINS))
    level = np.zeros(CHAINS)
    for i in range(len(values)):
        for c in range(CHAINS):
            level[c] = roots[0, i, c] * level[c] + roots[1, i, c] * values[i, c]
            found[i, c] = level[c]
    return found


@kernel
def _log_prior(
    keeps: Floats, variances: Floats, shifts: Floats, levels: Floats
) -> tuple[Floats, Floats]:
    """The first level keeps nothing, so it may take the last for the one before."""
    values = np.zeros(CHAINS)
    slopes = np.zeros((len(levels), CHAINS))
    for i in range(len(levels)):
        before = levels[i - 1]
        in_before = slopes[i - 1]
        for c in range(CHAINS):
            noise = levels[i, c] - keeps[i, c] * before[c] - shifts[i, c]
            pull = noise / variances[i, c]
            values[c] -= noise * pull / 2
            slopes[i, c] -= pull
            in_before[c] += keeps[i, c] * pull
    return values, slopes
