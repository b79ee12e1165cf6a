"""Smooths and group terms whose sds are sampled."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import Component, VarianceComponents
from onlinebayes.design.part_layouts import spans
from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming.parts.sampling.priors import log_prior_of_sds
from onlinebayes.engines.streaming.parts.solver import PartSolver, Sds
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS, SD_PRIOR
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats, Ints

_WIDEST_START = 0.7  # of a log sd. Informed levels narrow it, as if each told half.
_NUGGET = 1e-9  # of each variance: a proposal far in the tails would be singular after rounding


class Term(NamedTuple):
    """A smooth or a group term of one `part`, with so many levels and its `fitted` parameters.

    Its coefficients are at `places`, `(levels, width)`, in gamma. In a `tier` they are at `places`
    among a cell's effects instead, and may be `to_stored` times standardised ones.
    """

    part: int
    component: Component
    n_levels: int
    fitted: Floats
    places: Ints
    tier: int | None = None
    to_stored: Floats | None = None

    def prior(self, parameters: Floats) -> tuple[Floats, Floats]:
        """For each chain: a level's precision, and the log prior but for its quadratic."""
        own = parameters.T
        covariance = self.component.covariance(own.clip(*LOG_SD_BOUNDS), self.to_stored)
        covariance = covariance * (1 + _NUGGET * np.eye(covariance.shape[1]))
        factors, inverses = elimination.level_factors(covariance)
        log_volume = np.log(np.einsum("cii->ci", factors)).sum(axis=1)
        values = log_prior_of_sds(self.component, own) - self.n_levels * log_volume
        return inverses.mT @ inverses, values

    def rough_moments(self, shares: Floats) -> Floats:
        """Its parameters' means and sds, if rows take these `shares` of each level's variances."""
        informed = max(np.square(shares).sum(axis=0).min(), _WIDEST_START**-2)
        return np.array([self.fitted, np.full(len(self.fitted), informed**-0.5)])

    def reported(self, parameters: Floats) -> dict[str, Floats]:
        """Draws of its sds and correlations, by name."""
        return dict(zip(self.component.names, self.component.report(parameters.T).T, strict=True))


def stored_terms(
    parts: Sequence[int],
    bases: Sequence[Basis],
    priors: Sequence[Mapping[str, Law]],
    log_sds: Sequence[Mapping[str, float]],
) -> Iterator[Term]:
    """Those whose coefficients are in gamma."""
    gammas = spans([each.size for each in bases])
    for part, basis, prior, logs, own in zip(parts, bases, priors, log_sds, gammas, strict=True):
        components = VarianceComponents(basis, prior, SD_PRIOR.scale)
        others = [*components.filtered, *components.sparse, components.eliminated]
        for each in components.components:
            if all(each is not other for other in others):
                fitted = np.array([logs[name] for name in each.names])
                yield Term(part, each, each.count, fitted, own.start + each.places)


def dense_terms(solver: PartSolver, sds: Sequence[Sds]) -> Iterator[Term]:
    """The stored ones, and any that are eliminated, whose groups make the first tier."""
    layouts = solver.layouts
    priors = [each.prior for each in solver.priors]
    yield from stored_terms(layouts.parts, solver.bases, priors, [each.log_sds for each in sds])
    for j, (component, to_stored, _) in enumerate(solver.groups):
        if component is not None:
            places = layouts.effects[j].start + np.arange(component.width)
            fitted = np.array(sds[j].group)
            yield Term(layouts.parts[j], component, component.count, fitted, places, 0, to_stored)


def with_spans(terms: Sequence[Term]) -> list[tuple[Term, slice]]:
    """Where each one's parameters stand among them all."""
    return list(zip(terms, spans([len(each.fitted) for each in terms]), strict=True))


class Penalised:
    """Each stored term's coefficients, along the eigenvectors of their covariance under the fit.

    Along each, a change of the prior's precision shrinks the mean and the variance alike, as in
    `variances.marginal`. The rest of gamma follows by its regression on them.
    """

    def __init__(self, terms: Sequence[Term], mean: Floats, root: Floats) -> None:
        blocks = [
            (term, j, span.start + j)
            for term, span in with_spans(terms)
            if term.tier is None
            for j in range(term.component.width)
        ]
        own = spans([term.n_levels for term, *_ in blocks])
        self.axes = np.zeros((sum(term.n_levels for term, *_ in blocks), len(mean)))
        self._log_sds = np.zeros(len(self.axes), np.intp)  # their places among the parameters
        fitted = np.zeros(len(self.axes))
        for (term, j, log_sd), lines in zip(blocks, own, strict=True):
            places = term.places[:, j]
            self.axes[lines, places] = np.linalg.eigh(root[places] @ root[places].T)[1].T
            self._log_sds[lines] = log_sd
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
