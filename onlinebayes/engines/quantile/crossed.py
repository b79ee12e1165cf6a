"""Solves with the precision of group effects that share rows, as those of several terms do."""

from collections.abc import Callable

import numpy as np

from onlinebayes.design.limits import MAX_COLUMNS
from onlinebayes.engines.quantile.products import group_design
from onlinebayes.engines.quantile.target import Groups
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal, Blocks
from onlinebayes.numerics.elimination import factorise

_MOST_ITERATIONS = 500  # of conjugate gradients, which mostly take a few dozen
_TOLERANCE = 1e-16  # of the first squared residual
_MOST_ITERATED = 12  # columns: for more, one factorisation costs less than their iterations


class CrossedTerms:
    """The precision Z' diag(weights) Z + `penalty`."""

    def __init__(self, groups: Groups, weights: Floats, penalty: BlockDiagonal) -> None:
        self._groups = groups
        weighted = groups._replace(values=groups.values * weights)
        information = group_design(groups).T @ group_design(weighted)
        self.precision = information.tocsr() + penalty.for_scipy()

    def solve(self, right: Floats, within_terms: BlockDiagonal) -> Floats:
        """Its inverse times some columns. `within_terms` is that if no effects shared rows."""
        if right.shape[1] > _MOST_ITERATED and (places := self._last_term()) is not None:
            return self._by_elimination(right, places)
        return _conjugate_gradients(self.precision.dot, within_terms.for_scipy().dot, right)

    def _last_term(self) -> Ints | None:
        """The places of its levels' effects; None unless the other terms have few."""
        effects, _, bounds = self._groups
        if len(bounds) != len(effects) + 1:
            return None
        count = bounds[-1] - bounds[-2]
        levels = effects - bounds[:-1, None]
        is_last = (levels == levels[-1]).all(axis=1) & (np.diff(bounds) == count)
        width = int(is_last[::-1].cumprod().sum())
        if bounds[-1 - width] > MAX_COLUMNS:
            return None
        return np.arange(count)[:, None] + count * np.arange(width)

    def _by_elimination(self, right: Floats, places: Ints) -> Floats:
        """The last term goes first, level by level, which leaves the others a dense matrix."""
        others = len(right) - places.size
        rows, columns = np.broadcast_arrays(others + places[:, :, None], others + places[:, None])
        blocks = self.precision[rows.ravel(), columns.ravel()].reshape(rows.shape)
        inverses = Blocks(places, np.linalg.inv(blocks))
        covariance = BlockDiagonal(np.ones(places.size), (inverses,)).for_scipy()

        border = self.precision[others:, :others]
        coupling = covariance @ border
        root = factorise((self.precision[:others, :others] - border.T @ coupling).toarray())[1]
        first = root.T @ (root @ (right[:others] - coupling.T @ right[others:]))
        return np.vstack([first, covariance @ right[others:] - coupling @ first])


def _conjugate_gradients(
    multiply: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], right: Floats
) -> Floats:
    """Solve for every column of `right` at once."""
    solution = np.zeros_like(right)
    residual = right.copy()
    direction = precondition(residual)
    error = (residual * direction).sum(axis=0)
    tolerance = _TOLERANCE * error
    for _ in range(_MOST_ITERATIONS):
        unsolved = error > tolerance
        if not unsolved.any():
            break
        image = multiply(direction)
        length = unsolved * error / np.where(unsolved, (direction * image).sum(axis=0), 1.0)
        solution += length * direction
        residual -= length * image
        scaled = precondition(residual)
        previous = error
        error = (residual * scaled).sum(axis=0)
        direction = scaled + unsolved * error / np.where(unsolved, previous, 1.0) * direction
    return solution
