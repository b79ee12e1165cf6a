"""The true posterior of a model that holds all its rows: coefficients, effects and sds together.

At any sds, the coefficients and effects are a linear function of deviates that would be nearly
standard normal if the rows' sites were true. So an sd can move far while the deviates stay put.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.components import Component, VarianceComponents
from onlinebayes.design.part_layouts import spans
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior, log_prior_of_sds
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS, SD_PRIOR
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.particles import CHAINS, Evaluation

_FIRST_SPREAD = 0.7  # of a log sd with one coefficient. More narrow it, as if each told half.
_COEFFICIENT_COST = 0.1  # for each pair of them, as `Rows.cost`
_NUGGET = 1e-9  # of each variance: a proposal far in the tails would be singular after rounding
_EFFECT_COST = 12.0


class Term(NamedTuple):
    """A smooth or a group term of one `part`. Its `fitted` parameters are at `span` among all.

    Its coefficients are at `places`, `(levels, width)`, in gamma. If it is eliminated they are
    at `places` among a group's effects instead, and are `to_stored` times standardised ones.
    """

    part: int
    component: Component
    fitted: Floats
    span: slice
    places: Ints
    to_stored: Floats | None

    def prior(self, parameters: Floats) -> tuple[Floats, Floats]:
        """For each chain: a level's precision, and the log prior but for its quadratic."""
        own = parameters[self.span].T
        covariance = self.component.covariance(own.clip(*LOG_SD_BOUNDS), self.to_stored)
        covariance = covariance * (1 + _NUGGET * np.eye(covariance.shape[1]))
        factors, inverses = elimination.level_factors(covariance)
        log_volume = np.log(np.einsum("cii->ci", factors)).sum(axis=1)
        values = log_prior_of_sds(self.component, own) - self.component.count * log_volume
        return inverses.mT @ inverses, values


def _terms_of(found: PartFit) -> list[Term]:
    solver = found.solver
    terms = []
    start = 0
    for j, (basis, sds) in enumerate(zip(solver.bases, found.solution.sds, strict=True)):
        components = VarianceComponents(basis, solver.priors[j].prior, SD_PRIOR.scale)
        for each in components.components:
            span = slice(start, start + len(each.names))
            start = span.stop
            if each is components.eliminated:
                places = solver.layouts.effects[j].start + np.arange(each.width)
                own = np.array(sds.group), span, places, solver.groups[j].to_stored
            else:
                fitted = np.array([sds.log_sds[name] for name in each.names])
                own = fitted, span, solver.gammas[j].start + each.places, None  # type: ignore[assignment]
            terms.append(Term(solver.layouts.parts[j], each, *own))
    return terms


class _Penalised:
    """Each stored term's coefficients, along the eigenvectors of their covariance under the fit.

    Along each, a change of the prior's precision shrinks the mean and the variance alike, as in
    `variances.marginal`. The rest of gamma follows by its regression on them.
    """

    def __init__(self, terms: Sequence[Term], mean: Floats, root: Floats) -> None:
        blocks = [(term, j) for term in terms for j in range(term.component.width)]
        own = spans([term.component.count for term, _ in blocks])
        self.axes = np.zeros((sum(term.component.count for term, _ in blocks), len(mean)))
        self._log_sds = np.zeros(len(self.axes), np.intp)  # their places among the parameters
        fitted = np.zeros(len(self.axes))
        for (term, j), lines in zip(blocks, own, strict=True):
            places = term.places[:, j]
            self.axes[lines, places] = np.linalg.eigh(root[places] @ root[places].T)[1].T
            self._log_sds[lines] = term.span.start + j
            fitted[lines] = term.fitted[j]
        self.loadings = self.axes @ root
        self.means = (self.axes @ mean)[:, None]
        self._variances = np.vecdot(self.loadings, self.loadings)[:, None]
        self._informed = (1 - np.exp(-2 * fitted)[:, None] * self._variances).clip(0)
        sds = np.sqrt(self._variances)
        self.regression = root @ np.linalg.pinv(self.loadings / sds) / sds.T

    def kept(self, parameters: Floats) -> Floats:
        """The share of each mean and variance that is left."""
        precisions = np.exp(-2 * parameters[self._log_sds].clip(*LOG_SD_BOUNDS))
        return 1 / (self._informed + precisions * self._variances)


class _Given(NamedTuple):
    """What the sds fix, for each chain. `values` are the log density's terms that are theirs."""

    values: Floats
    precisions: list[Floats]
    shifts: Floats
    stretches: Floats
    group_precision: Floats
    inverse_factors: Floats


class Whole:
    """A `Target`. Its coefficients are gamma, and its deviates are gamma's and then the groups'."""

    def __init__(self, found: PartFit) -> None:
        live, solver, solution, *_ = found
        self.terms = _terms_of(found)
        self.prior = FixedPrior(solver.priors, solver.bases)
        self._rows = Rows.of(live.spec.compound.form, live.design, *live.observed, live.weights)
        self._transform = solver.transform
        self._mean = solution.mean[:, None]
        self._root = solution.root
        self._stored = [each for each in self.terms if each.to_stored is None]
        self._penalised = _Penalised(self._stored, solution.mean, solution.root)

        # Given gamma, a group's sites have this curvature, and the slope `_lines` [γ; 1].
        size = live.layouts.size
        groups = solution.posterior.groups
        precisions = np.linalg.inv(groups[:, :, size:-1])
        values, vectors = np.linalg.eigh(precisions[:-1] - precisions[-1])
        self._curvatures = (vectors * values.clip(0)[:, None]) @ vectors.mT
        lines = np.concatenate([-groups[:-1, :, :size] @ solver.transform, groups[:-1, :, -1:]], 2)
        self._lines = (precisions[:-1] @ lines).reshape(-1, lines.shape[2])

        self.n_shared = len(solution.mean)
        self.ridges = ridges(live.layouts.parts, solver.bases, solution.mean, solution.root)
        self.reported = np.eye(self.n_shared)[self.prior.places]
        self.n_deviates = self.n_shared + len(self._lines)
        self.cost = self._rows.cost + _EFFECT_COST * len(self._lines)
        self.cost += _COEFFICIENT_COST * self.n_shared * (3 * self.n_shared + len(self._lines))

    def first_hyperparameters(self) -> tuple[Floats, Floats]:
        centres = np.concatenate([np.empty(0), *(each.fitted for each in self.terms)])
        spreads = np.empty(len(centres))
        for each in self.terms:
            spreads[each.span] = min(_FIRST_SPREAD, each.component.count**-0.5)
        return centres, spreads

    def adapt(self, deviates: Floats) -> float:
        """It is exact."""
        return 0.0

    def given(self, hyperparameters: Floats) -> Callable[[Floats], Evaluation]:
        kept = self._penalised.kept(hyperparameters)
        values = np.log(kept).sum(axis=0) / 2
        count, width, _ = self._curvatures.shape
        precisions = []
        group_precision = np.zeros((CHAINS, width, width))
        for term in self.terms:
            precision, own = term.prior(hyperparameters)
            values += own
            if term.to_stored is None:
                precisions.append(np.ascontiguousarray(precision.T))
            else:
                group_precision[:, term.places[:, None], term.places] = precision
        blocks = (self._curvatures[:, None] + group_precision).reshape(count * CHAINS, width, width)
        inverses = elimination.level_factors(blocks)[1].reshape(count, CHAINS, width, width)
        inverses = np.ascontiguousarray(np.moveaxis(inverses, 1, -1))
        values += np.log(np.einsum("giic->gic", inverses)).sum(axis=(0, 1))
        moves = (kept - 1) * self._penalised.means, np.sqrt(kept) - 1
        given = _Given(values, precisions, *moves, group_precision.T.copy(), inverses)
        return functools.partial(self._evaluation, given)

    def _evaluation(self, given: _Given, deviates: Floats) -> Evaluation:
        shared, own = np.split(deviates, [self.n_shared])
        penalised = self._penalised
        moves = given.shifts + given.stretches * (penalised.loadings @ shared)
        gamma = self._mean + self._root @ shared + penalised.regression @ moves
        shape = *self._curvatures.shape[:2], CHAINS
        inverses = given.inverse_factors
        pulls = (self._lines[:, :-1] @ gamma + self._lines[:, -1:]).reshape(shape)
        whitened = np.einsum("gijc,gjc->gic", inverses, pulls) + own.reshape(shape)
        effects = np.einsum("gjic,gjc->gic", inverses, whitened)

        values, in_theta, in_effects = self._rows.summed(self._transform @ gamma, effects)
        prior_values, slopes = self.prior(gamma)
        values += prior_values + given.values
        slopes += self._transform.T @ in_theta
        for term, precision in zip(self._stored, given.precisions, strict=True):
            more, slopes_of_term = _normal(gamma[term.places], precision)
            values += more
            slopes[term.places] += slopes_of_term
        more, prior_slopes = _normal(effects, given.group_precision)
        values += more

        in_own = np.einsum("gijc,gjc->gic", inverses, in_effects + prior_slopes)
        in_pulls = np.einsum("gjic,gjc->gic", inverses, in_own).reshape(own.shape)
        slopes += self._lines[:, :-1].T @ in_pulls
        in_moves = given.stretches * (penalised.regression.T @ slopes)
        in_shared = self._root.T @ slopes + penalised.loadings.T @ in_moves
        gradients = np.vstack([in_shared, in_own.reshape(own.shape)])
        return Evaluation(values, gradients, gamma, slopes, effects)


def _normal(levels: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The quadratic of a normal prior for each of the `levels`, and its slopes."""
    slopes = -np.einsum("ijc,gjc->gic", precision, levels)
    return np.einsum("gic,gic->c", levels, slopes) / 2, slopes
