"""How a sparse fit responds to its dispersion and its groups' covariances, with the sites free.

Their laws were each found with the sites, and all the others, held still. Where events are few, or
groups small, that leaves them too narrow. So the fit is repeated one posterior sd away in each, on
the scale of a variance. How the slopes of the evidence then change is the information that those
laws overstate, and how the means move is the spread that the coefficients lack.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.crossed.fit import Points, Sites, TieredFit
from onlinebayes.engines.streaming.crossed.priors import PlacedRun
from onlinebayes.engines.streaming.crossed.sds import covariance_changes
from onlinebayes.engines.streaming.crossed.solver import TieredSolution
from onlinebayes.engines.variances.coupling import MOST_MISSING, can_stretch, stretched, tempered
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.refitting import part_way
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.effects import FEWEST_PROBES

_MOST_STEPS = 8  # of one refit: three serve, unless some rows' predictors are very uncertain
_SETTLED = 0.1  # the share of its whole response by which the last step of a refit moves the rows
_MOST_SHRINKAGE = 0.5  # of a covariance in any direction: a change is shortened to that


class Responses(NamedTuple):
    """Gamma and the effects have these further gains, on noises of their own."""

    dispersion: Grid | None
    sds: dict[str, GroupSds]
    gamma: Floats
    effects: Floats


class _Change(NamedTuple):
    """One posterior sd of a `term`'s covariance; or, with none, a `step` of the log dispersion."""

    term: PlacedRun | None
    covariance: Floats
    step: float = 0.0


def responses(fit: TieredFit, sds: dict[str, GroupSds]) -> Responses:
    """It may raise `Indefinite`."""
    changes = [
        _Change(term, each * np.sign(np.trace(each) or 1))
        for term in fit.priors.runs("group")
        for each in covariance_changes(sds[term.key], len(term.known))
    ]
    dispersion = fit.dispersion
    if dispersion is not None and len(dispersion.logs) > 1:
        step = -np.log1p(_inverse_sd(dispersion) * np.exp(dispersion.centre))
        changes.append(_Change(None, np.eye(0), float(step)))
    solution = fit.solution
    if not changes:
        nothing = np.empty((len(solution.gaussian.effects.table), 0))
        return Responses(dispersion, sds, solution.root[:, :0], nothing)
    refits = _Refits(fit, changes)
    missing, gamma, effects = (
        np.array(each) for each in zip(*map(refits.of, changes), strict=True)
    )
    values, vectors = np.linalg.eigh((missing + missing.T) / 2)
    root = vectors / np.sqrt(1 - values.clip(-1, MOST_MISSING))
    sds = dict(sds)
    for j, (term, _, _) in enumerate(changes):
        growth = float(np.linalg.norm(root[j]))
        if term is None and dispersion is not None and can_stretch(dispersion):
            dispersion = stretched(dispersion, growth)
        elif term is None and dispersion is not None:
            log_prior = fit.priors.spec.family.log_prior(dispersion.logs)
            dispersion = tempered(dispersion, log_prior, growth**-2)
        elif term is not None and (law := sds[term.key].law) is not None:
            log_prior = sds[term.key].prior.laws[0].log_density_of_log(law.logs)
            own = sds[term.key] = sds[term.key]._replace(law=tempered(law, log_prior, growth**-2))
            after = abs(covariance_changes(own, len(term.known)).item())
            root[j] *= after / changes[j].covariance.item() / growth
    return Responses(dispersion, sds, gamma.T @ root, effects.T @ root)


def _inverse_sd(dispersion: Grid) -> float:
    return replace(dispersion, logs=-dispersion.logs).moments()[1]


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

    def of(self, change: _Change) -> tuple[Floats, Floats, Floats]:
        """The information that it shares with each change, and how gamma and the effects move."""
        fit = self._fit
        share = 1.0
        covariances = dict(self._covariances)
        if change.term is not None:
            before = covariances[change.term.key]
            least = np.linalg.eigvals(np.linalg.solve(before, change.covariance)).real.min()
            share = _MOST_SHRINKAGE / max(-least, _MOST_SHRINKAGE)
            covariances[change.term.key] = before + share * change.covariance
        laws = fit.priors.at(fit.tiers.parameters, covariances)
        found = self._base
        at = fit.points
        moves: Points = (0 * at[0], 0 * at[1])
        for step in range(_MOST_STEPS):
            found = fit.repeated(at, laws, found, self._n_probes, change.step)
            if not step:
                held = self._scores_of(found, covariances)
            last, moves = moves, _less(fit.points_of(found.gaussian), self._points)
            if step > 1 and self._size(_less(moves, last)) <= _SETTLED**2 * self._size(moves):
                break
            at = part_way(at, (fit.points[0] + moves[0], fit.points[1] + moves[1]))
        missing = self._scores_of(found, covariances)
        for j, other in enumerate(self._changes):
            if other.term is None:
                slopes, curvatures = _less(fit.sites(fit.points, step=other.step), self._sites)
                missing[j] = np.vdot(slopes, moves[0]) - np.vdot(curvatures, moves[1]) / 2
            else:
                missing[j] -= held[j] if other.term is change.term else self._scores[j]
        effects = found.gaussian.effects.table[:, 0] - self._base.gaussian.effects.table[:, 0]
        return missing / share, (found.mean - self._base.mean) / share, effects / share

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
        changes = self._changes
        return np.array([np.vdot(slopes[t.key], own) if t else 0.0 for t, own, _ in changes])


def _less(after: Points | Sites, before: Points | Sites) -> Points:
    return after[0] - before[0], after[1] - before[1]
