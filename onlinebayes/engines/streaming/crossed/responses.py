"""How a sparse fit of several parts responds to its groups' covariances, with the sites free.

Their laws were each found with the sites, and all the others, held still. Where events are few, or
groups small, that leaves them too narrow. So the fit is repeated one posterior sd away in each, on
the scale of a variance. How the slopes of the evidence then change is the information that those
laws overstate, and how the means move is the spread that the coefficients lack.

The mean's sds may then have their laws replaced by a coupling, which allows for kappa too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.crossed.fit import Points, TieredFit
from onlinebayes.engines.streaming.crossed.priors import PlacedRun
from onlinebayes.engines.streaming.crossed.solver import TieredSolution
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.refitting import part_way
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.engines.variances.widening import Further
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.effects import FEWEST_PROBES

_MOST_STEPS = 8  # of one refit: three serve, unless some rows' predictors are very uncertain
_SETTLED = 0.1  # the share of its whole response by which the last step of a refit moves the rows
_MOST_MISSING = 0.75  # of the information: past it, the curvature at the peak says little
_MOST_SHRINKAGE = 0.5  # of a covariance in any direction: a change is shortened to that


class Responses(NamedTuple):
    """The laws of the tiers' sds by their keys, of the stored `blocks`' sds, and of any dispersion.

    Gamma and then the effects may have `gains` on further noises, and a `shift`. What mixing over
    the blocks would count again is taken off by `further`.
    """

    sds: dict[str, GroupSds]
    blocks: Sequence[BlockSd | StoredSds]
    dispersion: Grid | None = None
    gains: Floats | None = None
    shift: Floats | None = None
    further: Further | None = None


class _Change(NamedTuple):
    """One posterior sd of a `term`'s covariance."""

    term: PlacedRun
    covariance: Floats


def with_refits(held: Responses, fit: TieredFit) -> Responses:
    """It may raise `Indefinite`."""
    sds = dict(held.sds)
    changes = [
        _Change(term, each * np.sign(np.trace(each) or 1))
        for term in fit.priors.runs("group")
        for each in sds[term.key].covariance_changes(len(term.known))
    ]
    if not changes:
        return held
    refits = _Refits(fit, changes)
    missing, moves = (np.array(each) for each in zip(*map(refits.of, changes), strict=True))
    values, vectors = np.linalg.eigh((missing + missing.T) / 2)
    root = vectors / np.sqrt(1 - values.clip(-1, _MOST_MISSING))
    for j, (term, covariance) in enumerate(changes):
        if (law := sds[term.key].law) is not None:
            growth = float(np.linalg.norm(root[j]))
            log_prior = sds[term.key].prior.laws[0].log_density_of_log(law.logs)
            own = sds[term.key] = sds[term.key]._replace(law=_tempered(law, log_prior, growth**-2))
            after = abs(own.covariance_changes(len(term.known)).item())
            root[j] *= after / covariance.item() / growth
    return held._replace(sds=sds, gains=moves.T @ root)


def _tempered(law: Grid, log_prior: Floats, power: float) -> Grid:
    """With its likelihood to this power. `log_prior` is at its atoms."""
    own = np.log(law.probabilities + 1e-300)
    return Grid.weigh(law.logs, power * own + (1 - power) * log_prior, law.discrete)


class _Refits:
    """Each is measured from one at no change, so that what the fit itself left undone cancels."""

    def __init__(self, fit: TieredFit, changes: list[_Change]) -> None:
        self._fit = fit
        self._changes = changes
        parameters = fit.tiers.parameters
        self._covariances = {
            term.key: fit.priors.component(term).covariance(parameters[term.key])
            for term in fit.priors.runs("group")
        }
        self._n_probes = min(fit.solution.gaussian.effects.n_probes, FEWEST_PROBES)
        laws = fit.priors.at(parameters)
        self._base = fit.repeated(fit.points, laws, fit.solution, self._n_probes)
        self._points = fit.points_of(self._base.gaussian)
        self._scores = self._scores_of(self._base, self._covariances)
        self._sites = fit.sites(fit.points)

    def of(self, change: _Change) -> tuple[Floats, Floats]:
        """The information that it shares with each change, and how gamma and the effects move."""
        fit = self._fit
        before = self._covariances[change.term.key]
        least = np.linalg.eigvals(np.linalg.solve(before, change.covariance)).real.min()
        share = _MOST_SHRINKAGE / max(-least, _MOST_SHRINKAGE)
        covariances = self._covariances | {change.term.key: before + share * change.covariance}
        laws = fit.priors.at(fit.tiers.parameters, covariances)
        found = self._base
        at = fit.points
        moves: Points = (0 * at[0], 0 * at[1])
        for step in range(_MOST_STEPS):
            found = fit.repeated(at, laws, found, self._n_probes)
            if not step:
                held = self._scores_of(found, covariances)
            last, moves = moves, _less(fit.points_of(found.gaussian), self._points)
            if step > 1 and self._size(_less(moves, last)) <= _SETTLED**2 * self._size(moves):
                break
            at = part_way(at, (fit.points[0] + moves[0], fit.points[1] + moves[1]))
        missing = self._scores_of(found, covariances)
        for j, other in enumerate(self._changes):
            missing[j] -= held[j] if other.term is change.term else self._scores[j]
        effects = found.gaussian.effects.table[:, 0] - self._base.gaussian.effects.table[:, 0]
        return missing / share, np.concatenate([found.mean - self._base.mean, effects]) / share

    def _size(self, moves: Points) -> float:
        """Of moves of the log means, by the rows' information."""
        information = np.abs(self._sites[1][:, 0, 0])
        return float(information @ (moves[0][:, 0] ** 2 + moves[1][:, 0, 0] ** 2 / 4))

    def _scores_of(self, solution: TieredSolution, covariances: dict[str, Floats]) -> Floats:
        """The slope of the log evidence along each change of a covariance."""
        slopes = {}
        for term in self._fit.priors.runs("group"):
            means, doubts = term.marginals(solution.gaussian.effects)
            excess = means.T @ means + doubts.sum(axis=0) - len(means) * covariances[term.key]
            precision = np.linalg.inv(covariances[term.key])
            slopes[term.key] = precision @ excess @ precision / 2
        return np.array([np.vdot(slopes[term.key], own) for term, own in self._changes])


def _less(after: Points, before: Points) -> Points:
    return after[0] - before[0], after[1] - before[1]
