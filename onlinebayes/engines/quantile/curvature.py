"""The precision Σ d x x' + prior of a Gaussian over the coefficients, for row weights d ≥ 0.

Sparse group effects u are eliminated, so that the cost is linear in their number: with θ the dense
coefficients, u + `coupling` @ θ is independent of θ. Its entries are taken as independent of one
another, but for a level's correlated effects. That is exact for a single group term.
"""

import functools

import numpy as np

from onlinebayes.engines.quantile.crossed import CrossedTerms
from onlinebayes.engines.quantile.products import (
    group_gram,
    spread_over_rows,
    squared_norms,
    sum_by_group,
    weighted_gram,
)
from onlinebayes.engines.quantile.sparse_design import Design, SparseDesign
from onlinebayes.engines.quantile.target import QuantileTarget
from onlinebayes.numerics.arrays import Floats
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
        self._weights = weights
        self.information = self.likelihood = weighted_gram(target.design, weights)
        self.coupling: Floats = np.empty((0, dense))
        self.group_factor = self._group_root = self.group_covariance = _NO_EFFECTS
        if len(target.groups.effects):
            own = group_gram(target.groups, weights, self._width).plus(self._penalty)
            self.group_factor, self._group_root, self.group_covariance = own.factors()
            cross = sum_by_group(target.groups, weights, target.design)
            self.coupling = self._solve_groups(cross)
            self.likelihood = self.information - cross.T @ self.coupling
        self.precision = dense_penalty.added_to(self.likelihood + target.prior.precision)
        self.factor, self.root = factorise(self.precision)

    @property
    def _width(self) -> int:
        """How many of the last sparse blocks are correlated."""
        return self._penalty.blocks.shape[1]

    @functools.cached_property
    def _crossed(self) -> CrossedTerms:
        return CrossedTerms(self._groups, self._weights, self._penalty)

    def _solve_groups(self, right: Floats) -> Floats:
        """The inverse of the group effects' own precision, times some columns."""
        if len(self._groups.effects) == max(self._width, 1):
            return self.group_covariance.times(right.T).T
        return self._crossed.solve(right, self.group_covariance)

    def solve(self, vector: Floats) -> Floats:
        """The covariance of all the coefficients, times a vector."""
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
        """The inverse of `whiten`."""
        dense = noise[:, : len(self.root)] @ self.root
        own = self._group_root.transposed.times(noise[:, len(self.root) :])
        return np.hstack([dense, own - dense @ self.coupling.T])

    def variances(self) -> Floats:
        """The variance of each coefficient."""
        shared = ((self.coupling @ self.root.T) ** 2).sum(axis=1)
        own = self.group_covariance.diagonal()
        return np.concatenate([(self.root**2).sum(axis=0), shared + own])

    def level_covariances(self, count: int, width: int) -> Floats:
        """The covariance of each level's effects, for a correlated term that stands last."""
        sparse = len(self.coupling) > 0
        last = slice(-count * width, None)
        shared = self.coupling[last] @ self.root.T if sparse else self.root.T[last]
        shared = shared.reshape(width, count, -1)
        covariances = np.einsum("igp,jgp->gij", shared, shared)
        return covariances + self.group_covariance.blocks if sparse else covariances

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
        effects, values, bounds = target.groups
        alone = len(effects) - self._width
        for block in range(alone):
            variances += values[block] ** 2 * self.group_covariance.leading[effects[block]]
        if self._width:
            covariances = self.group_covariance.blocks[effects[-1] - bounds[-2]]
            variances += np.einsum("ir,rij,jr->r", values[alone:], covariances, values[alone:])
        return np.sqrt(variances, out=variances)
