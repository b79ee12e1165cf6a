"""The location model's Gaussian, where group terms share rows.

Such effects can stand in for one another. Taken as independent they would look better known than
they are, and their sds too small. So their precision is factorised as U' D U, finest term first,
with entries only for effects that share a row. That is exact for nested terms. For crossed ones it
omits only what two levels share through a third.
"""

import functools
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.crossed import CrossedTerms
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.products import squared_norms
from onlinebayes.engines.quantile.target import Groups, QuantileTarget
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal, Blocks
from onlinebayes.numerics.jit import kernel


def curvature_of(target: QuantileTarget, weights: Floats, penalty: BlockDiagonal) -> Curvature:
    blocks = penalty.split(target.design.shape[1])[1].blocks
    width = max((each.places.shape[1] for each in blocks), default=1)
    kind = OverlapCurvature if len(target.groups.effects) > width else Curvature
    return kind(target, weights, penalty)


class Triangle(NamedTuple):
    """A matrix's upper triangle by rows. Row i is from `starts[i]`, and its diagonal is first."""

    starts: Ints
    columns: Ints
    values: Floats


class OverlapCurvature(Curvature):
    @functools.cached_property
    def _ranks(self) -> Ints:
        """Each effect's turn to be eliminated."""
        counts = np.diff(self._groups.bounds)
        return np.repeat(-counts, counts).argsort(kind="stable").argsort()

    def _less_margins(self, groups: Groups) -> Groups:
        """An interaction's cells span its margins, which so add nothing to a row's variance."""
        if not self._tiers:
            return groups
        return groups._replace(values=groups.values * ~self._tiers.is_margin[:, None])

    @functools.cached_property
    def _factor(self) -> Triangle:
        """D on the diagonal, and U beside it."""
        from scipy.sparse import csr_array

        terms = self.crossed
        if self._tiers and self._tiers.is_margin.any():
            terms = CrossedTerms(self._less_margins(self._groups), self._weights, self._penalty)
        entries = terms.precision.tocoo()
        rows, columns = (self._ranks[each] for each in entries.coords)
        kept = rows <= columns
        upper = csr_array((entries.data[kept], (rows[kept], columns[kept])), entries.shape)
        found = Triangle(upper.indptr.astype(np.int64), upper.indices.astype(np.int64), upper.data)
        least = np.empty(len(self._ranks))
        least[self._ranks] = 1.0 / self._penalty.factors()[2].diagonal()
        _factorise(found, least)
        return found

    @functools.cached_property
    def _covariance(self) -> Triangle:
        return self._factor._replace(values=_inverse(self._factor))

    def _between(self, first: Ints, second: Ints) -> Floats:
        """The covariances of pairs of effects, given θ."""
        first, second = np.broadcast_arrays(self._ranks[first], self._ranks[second])
        return _entries(self._covariance, first.flatten(), second.flatten()).reshape(first.shape)

    @functools.cached_property
    def _marginals(self) -> BlockDiagonal:
        starts, _, values = self._covariance
        blocks = (
            Blocks(places, self._between(places[:, :, None], places[:, None]))
            for places, _ in self._penalty.blocks
        )
        return BlockDiagonal(values[starts[self._ranks]], tuple(blocks))

    def spreads(self, target: QuantileTarget) -> Floats:
        effects, values, _ = self._less_margins(target.groups)
        own = np.zeros(effects.shape[1])
        for j, k in zip(*np.tril_indices(len(effects)), strict=True):
            own += (1 + (j != k)) * values[j] * values[k] * self._between(effects[j], effects[k])
        return np.sqrt(squared_norms(self.within_groups(target), self.root) + own.clip(0.0))

    def colour(self, noise: Floats) -> Floats:
        if self._tiers:
            return super().colour(noise)
        dense = noise[:, : len(self.root)] @ self.root
        own = noise[:, len(self.root) :].copy()
        _colour(self._factor, own)
        return np.hstack([dense, own[:, self._ranks] - dense @ self.coupling.T])


@kernel
def _factorise(matrix: Triangle, least: Floats) -> None:
    """In place. No pivot falls below its entry of `least`."""
    starts, columns, values = matrix
    row = np.zeros(len(least))
    for i in range(len(least)):
        pivot = values[starts[i]] = max(values[starts[i]], least[i])
        for at in range(starts[i] + 1, starts[i + 1]):
            row[columns[at]] = values[at]
            values[at] /= pivot
        for at in range(starts[i] + 1, starts[i + 1]):
            j = columns[at]
            for later in range(starts[j], starts[j + 1]):
                values[later] -= values[at] * row[columns[later]]
            row[j] = 0.0


@kernel
def _inverse(factor: Triangle) -> Floats:
    """Its entries at the factor's own places, from the last row back."""
    starts, columns, values = factor
    found = np.empty(len(values))
    row, sums = np.zeros((2, len(starts) - 1))
    for i in range(len(row) - 1, -1, -1):
        for at in range(starts[i] + 1, starts[i + 1]):
            row[columns[at]] = values[at]
            sums[columns[at]] = 0.0
        variance = 1.0 / values[starts[i]]
        for at in range(starts[i] + 1, starts[i + 1]):
            j = columns[at]
            total = sums[j] + found[starts[j]] * values[at]
            for later in range(starts[j] + 1, starts[j + 1]):
                total += found[later] * row[columns[later]]
                sums[columns[later]] += found[later] * values[at]
            found[at] = -total
            variance += total * values[at]
            row[j] = 0.0
        found[starts[i]] = max(variance, 1.0 / values[starts[i]])
    return found


@kernel
def _entries(matrix: Triangle, first: Ints, second: Ints) -> Floats:
    """Of a symmetric matrix."""
    starts, columns, values = matrix
    found = np.zeros(len(first))
    for k in range(len(first)):
        i, j = min(first[k], second[k]), max(first[k], second[k])
        low, high = starts[i], starts[i + 1] - 1
        while low < high and columns[low] < j:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if columns[middle] < j else (low, middle)
        if columns[low] == j:
            found[k] = values[low]
    return found


@kernel
def _colour(factor: Triangle, noise: Floats) -> None:
    """In place: rows of standard normals become draws of the effects, in their turns."""
    starts, columns, values = factor
    for draw in noise:
        for i in range(len(draw) - 1, -1, -1):
            total = draw[i] / np.sqrt(values[starts[i]])
            for at in range(starts[i] + 1, starts[i + 1]):
                total -= values[at] * draw[columns[at]]
            draw[i] = total
