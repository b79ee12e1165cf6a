"""The precision Σ d x x' + prior of a Gaussian over the coefficients, for row weights d ≥ 0.

Sparse group effects u are eliminated, so that the cost is linear in their number: with θ the dense
coefficients, u + `coupling` @ θ is independent of θ. Its entries are taken as independent of one
another, but for a level's correlated effects. That is exact for a single group term. Groups
within the cells of a tier are taken together with those.
"""

import functools

import numpy as np

from onlinebayes.engines.quantile.crossed import CrossedTerms
from onlinebayes.engines.quantile.products import (
    group_gram,
    group_variances,
    spread_over_rows,
    squared_norms,
    sum_by_group,
    weighted_gram,
)
from onlinebayes.engines.quantile.sparse_design import Design, SparseDesign
from onlinebayes.engines.quantile.target import QuantileTarget
from onlinebayes.engines.quantile.tiered.factor import TierFactor
from onlinebayes.engines.quantile.tiered.nests import NestedLaw
from onlinebayes.engines.quantile.tiered.restricted import RestrictedLaw
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.elimination import factorise

_NO_EFFECTS = BlockDiagonal(np.empty(0))


class Curvature:
    """`precision` is that of θ with u integrated out; `root.T @ root` is its inverse.

    `likelihood` is the same less the prior of θ, and `information` is that with u held fixed.
    `group_factor` is like `factor`, and `group_covariance` the inverse precision, for u given θ.
    """

    def __init__(self, target: QuantileTarget, weights: Floats, penalty: BlockDiagonal) -> None:
        dense = target.design.shape[1]
        dense_penalty, self._penalty = penalty.split(dense)
        self._groups = target.groups
        self._tiers = target.tiers
        self._weights = weights
        self.information = self.likelihood = weighted_gram(target.design, weights)
        self.coupling: Floats = np.empty((0, dense))
        self.group_factor = self._group_root = self.group_covariance = _NO_EFFECTS
        self.nests: list[NestedLaw] = []
        if len(target.groups.effects):
            own = group_gram(target.groups, weights, self._penalty).plus(self._penalty)
            self.group_factor, self._group_root, self.group_covariance = own.factors()
            given_others = target.groups, weights, own, self.group_covariance
            nests = target.tiers.nests if target.tiers else []
            self.nests = [NestedLaw(each, *given_others) for each in nests]
            cross = sum_by_group(target.groups, weights, target.design)
            self.coupling = self._solve_groups(cross)
            self.likelihood = self.information - cross.T @ self.coupling
        self.precision = dense_penalty.added_to(self.likelihood + target.prior.precision)
        self.factor, self.root = factorise(self.precision)

    @functools.cached_property
    def crossed(self) -> CrossedTerms:
        return CrossedTerms(self._groups, self._weights, self._penalty)

    @functools.cached_property
    def in_tiers(self) -> TierFactor:
        """Of the precision of u given θ."""
        assert self._tiers is not None
        return TierFactor(self.crossed.precision, self._tiers, len(self.root))

    @functools.cached_property
    def _marginals(self) -> BlockDiagonal:
        """Of the groups' effects given θ."""
        found = self.group_covariance
        for each in self.nests:
            found = each.widened(found)
        return found

    def _solve_groups(self, right: Floats) -> Floats:
        """The inverse of the group effects' own precision, times some columns."""
        widths = [each.places.shape[1] for each in self._penalty.blocks]
        if len(self._groups.effects) == max(widths, default=1):
            return self.group_covariance.times(right.T).T
        return self.crossed.solve(right, self.group_covariance)

    def solve(self, vector: Floats) -> Floats:
        """The covariance of all the coefficients, times a vector."""
        return self._with_restrictions(self._unrestricted_solve(vector))

    @functools.cached_property
    def restricted(self) -> RestrictedLaw | None:
        """Only `solve` and `colour` take account of the prior's restrictions."""
        restrictions = self._tiers and self._tiers.restrictions
        return RestrictedLaw(restrictions, self._unrestricted_solve) if restrictions else None

    def _with_restrictions(self, deviations: Floats) -> Floats:
        if self._tiers and self.restricted:
            self.restricted.restrict(deviations)
        return deviations

    def _unrestricted_solve(self, vector: Floats) -> Floats:
        dense = len(self.root)
        if not len(self.coupling):
            return (self.root @ vector) @ self.root
        step = (self.root @ (vector[:dense] - vector[dense:] @ self.coupling)) @ self.root
        own = self._solve_groups(vector[dense:, None])[:, 0]
        return np.concatenate([step, own - self.coupling @ step])

    def whiten(self, deviations: Floats) -> Floats:
        """Rows of coefficients, less their mean, as independent standard normals."""
        dense, effects = deviations[:, : len(self.root)], deviations[:, len(self.root) :]
        own = self.group_factor.transposed.times(effects + dense @ self.coupling.T)
        return np.hstack([dense @ self.factor, own])

    def colour(self, noise: Floats) -> Floats:
        """The inverse of `whiten`; but tiers, which are never whitened, keep their crossing."""
        dense = noise[:, : len(self.root)] @ self.root
        own = noise[:, len(self.root) :]
        if self._tiers:
            own = self.in_tiers.solve(self.in_tiers.colour(own.T)).T
        else:
            own = self._group_root.transposed.times(own)
        return self._with_restrictions(np.hstack([dense, own - dense @ self.coupling.T]))

    def error_parts(self) -> tuple[Floats, Floats]:
        """Each coefficient's loadings on some independent normals, and the variance left over."""
        loadings = np.vstack([self.root.T, -self.coupling @ self.root.T])
        return loadings, np.append(np.zeros(len(self.root)), self._marginals.diagonal())

    def variances(self) -> Floats:
        """The variance of each coefficient."""
        loadings, own = self.error_parts()
        return np.einsum("ij,ij->i", loadings, loadings) + own

    def level_covariances(self, places: Ints) -> Floats:
        """The covariance of each level's effects, for a correlated term with these `places`."""
        dense = len(self.root)
        if places[0, 0] < dense:
            shared = self.root.T[places]
            return np.einsum("gip,gjp->gij", shared, shared)
        shared = (self.coupling @ self.root.T)[places - dense]
        own = self._marginals.within(places - dense)
        return np.einsum("gip,gjp->gij", shared, shared) + own

    def within_groups(self, target: QuantileTarget) -> Design:
        """The design, less the part of it that the group effects absorb."""
        if not len(self.coupling):
            return target.design
        if isinstance(target.design, SparseDesign):
            return target.design.plus(
                target.groups.effects.T, target.groups.values.T, -self.coupling
            )
        return target.design - spread_over_rows(target.groups, self.coupling)

    def spreads(self, target: QuantileTarget) -> Floats:
        """The sd of each row's linear predictor."""
        variances = squared_norms(self.within_groups(target), self.root)
        if len(self.coupling):
            groups = target.groups
            if target.tiers:
                groups = groups._replace(values=groups.values * ~target.tiers.is_margin[:, None])
            variances += group_variances(groups, self.group_covariance)
            variances += sum(each.row_corrections(groups) for each in self.nests)
        return np.sqrt(variances, out=variances)
