"""The joint law of a tier's cells and of the groups within them, given θ.

A level's effect makes up for its groups' mean, so to take them as independent would make the
groups look better known than they are, and their sd too small.
"""

import numpy as np

from onlinebayes.engines.quantile.products import entries_within
from onlinebayes.engines.quantile.target import Groups, Nest
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.collapsed.sums import Sites, TierRows, add_products
from onlinebayes.numerics.elimination import level_factors
from onlinebayes.numerics.runs import runs

_VALUES_AT_ONCE = 2**18  # of the rows' small matrices: these stay in the processor's cache


class NestedLaw:
    """`precision` and `covariance` are those of each cell given all the others."""

    def __init__(
        self,
        nest: Nest,
        groups: Groups,
        weights: Floats,
        precision: BlockDiagonal,
        covariance: BlockDiagonal,
    ) -> None:
        self._nest = nest
        outer, inner = self._rows(groups)
        borders = np.zeros((*nest.inner.shape, nest.outer.shape[1]))
        add_products(inner, outer, Sites.of_one_output(weights, weights), borders)
        self._gains = covariance.within(nest.inner) @ borders
        outer_precision = precision.within(nest.outer)
        np.subtract.at(outer_precision, nest.parents, borders.mT @ self._gains)
        self._roots = level_factors(outer_precision)[1].mT
        self._outer_given_inner = covariance.within(nest.outer)

    def _rows(self, groups: Groups) -> list[TierRows]:
        found = (entries_within(groups, each) for each in (self._nest.outer, self._nest.inner))
        return [
            TierRows(cells, np.ascontiguousarray(values.T), np.zeros(len(values), np.int64))
            for cells, values in found
        ]

    def widened(self, covariance: BlockDiagonal) -> BlockDiagonal:
        """With what the outer cells' doubt and the groups' add to one another."""
        shared = self._gains @ self._roots[self._nest.parents]
        of_outer = self._roots @ self._roots.mT - self._outer_given_inner
        found = covariance.plus_at(self._nest.inner, shared @ shared.mT)
        return found.plus_at(self._nest.outer, of_outer)

    def row_corrections(self, groups: Groups) -> Floats:
        """To the rows' variances, if those took the cells as independent."""
        outer, inner = self._rows(groups)
        found = np.empty(len(outer.cells))
        for run in runs(len(found), _VALUES_AT_ONCE // self._roots[0].size + 1):
            own = outer.loadings[run, None]
            net = own - inner.loadings[run, None] @ self._gains[inner.cells[run]]
            joint = np.square(net @ self._roots[outer.cells[run]]).sum(axis=(1, 2))
            found[run] = joint - (own @ self._outer_given_inner[outer.cells[run]] @ own.mT)[:, 0, 0]
        return found
