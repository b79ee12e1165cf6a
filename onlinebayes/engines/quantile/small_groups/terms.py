"""Where a model's group terms lie among its coefficients, and their part of each row's fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import Component, encode
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import Law
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.small_groups.location import Location
from onlinebayes.engines.quantile.sparse_design import SparseDesign
from onlinebayes.engines.quantile.target import QuantileTarget, linear_predictor
from onlinebayes.numerics.arrays import Bools, Floats


class GroupTerms:
    """Of an unweighted `target`, in which they have these `places`.

    The `finest` has the most levels.
    """

    def __init__(self, basis: Basis, target: QuantileTarget) -> None:
        terms = [GroupEffects(basis, place) for place in range(len(basis.layout.groupings))]
        self.target = target
        self.finest = max(terms, key=lambda each: each.count)
        self.places = range(min(each.start for each in terms), max(each.stop for each in terms))
        self.constant = basis.constant[: basis.n_fixed]
        self.components = [each for each in target.components if each.start in self.places]

    def effects(self, location: Location) -> Floats:
        """Its coefficients, with zeros outside the group terms."""
        return np.where(self._is_grouped(location), location.mean, 0.0)

    def held_out(self, location: Location) -> Floats:
        """What the effects would add to each row's fit, had that row been left out."""
        is_grouped = self._is_grouped(location)
        own, other = (
            location.curvature.spreads(_part(self.target, each)) ** 2
            for each in (is_grouped, ~is_grouped)
        )
        shares = np.clip(0.5 + 0.5 * (own - other) / location.variances, 0.0, 1.0)
        own_pulls = location.fitted - location.cavity_means
        return linear_predictor(self.target, self.effects(location)) - shares * own_pulls

    def others(self, location: Location) -> QuantileTarget:
        """With zeros in the group terms' columns."""
        return _part(self.target, ~self._is_grouped(location))

    def _is_grouped(self, location: Location) -> Bools:
        return np.isin(np.arange(len(location.mean)), self.places)

    def added_to(
        self, fit: QuantileFit, left: Floats, moves: Floats, parameters: Floats
    ) -> QuantileFit:
        """A fit of the response that was `left`, as one of the true response after some `moves`."""
        own = fit.approximation
        moves = moves + (fit.estimate[1].mean - own.mean)
        removed = self.target.response - left
        missed = removed - linear_predictor(self.target, moves)
        residuals = own.residuals + missed * fit.multipliers
        total = own._replace(mean=own.mean + moves, parameters=parameters, residuals=residuals)
        response = fit.target.response + removed * fit.multipliers
        target = fit.target._replace(response=response, components=self.target.components)
        return replace(fit, target=target, approximation=total, plain=None)

    def with_laws(
        self, target: QuantileTarget, laws: Sequence[list[Law]], scale: float
    ) -> QuantileTarget:
        """For the sds of each term. A `scale` of zero is learned."""
        own = iter(laws)
        components = [
            replace(each, laws=next(own)) if each.start in self.places else each
            for each in target.components
        ]
        prior = target.prior._replace(components=encode(components), fixed_scale=scale)
        return target._replace(prior=prior, components=components)


def parameters_of(component: Component, covariance: Floats) -> Floats:
    """The inverse of `Component.covariance`."""
    log_sds = 0.5 * np.log(np.diagonal(covariance, axis1=-2, axis2=-1))
    if not component.correlated:
        return log_sds
    root = np.linalg.cholesky(covariance)
    below, beside = np.tril_indices(component.width, -1)
    return np.concatenate([log_sds, root[..., below, beside] / root[..., below, below]], axis=-1)


def _part(target: QuantileTarget, is_kept: Bools) -> QuantileTarget:
    """With zeros in the other coefficients' columns."""
    design, groups = target.design, target.groups
    dense, effects = np.split(is_kept, [design.shape[1]])
    if isinstance(design, SparseDesign):
        design = replace(design, transform=design.transform * dense)
    else:
        design = design * dense
    groups = groups._replace(values=groups.values * effects[groups.effects])
    return target._replace(design=design, groups=groups)
