"""Solves with the precision of group effects that share rows, as those of several terms do."""

from collections.abc import Callable

import numpy as np

from onlinebayes.engines.quantile.products import group_design, group_gram
from onlinebayes.engines.quantile.sparse_design import sparse_rows
from onlinebayes.engines.quantile.target import Groups
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.elimination import factorise

_MOST_ITERATIONS = 500  # of conjugate gradients, which mostly take a few dozen
_TOLERANCE = 1e-16  # of the first squared residual
_MOST_ITERATED = 12  # columns: for more, one factorisation costs less than their iterations


class CrossedTerms:
    """The precision Z' diag(weights) Z + `penalty`. Only the last term may have many levels."""

    def __init__(self, groups: Groups, weights: Floats, penalty: BlockDiagonal) -> None:
        self._groups = groups
        self._weights = weights
        self._penalty = penalty
        weighted = groups._replace(values=groups.values * weights)
        self._information = (group_design(groups).T @ group_design(weighted)).tocsr()

    def solve(self, right: Floats, within_terms: BlockDiagonal) -> Floats:
        """Its inverse times some columns. `within_terms` is that if no effects shared rows."""
        if right.shape[1] > _MOST_ITERATED:
            return self._by_elimination(right)
        return _conjugate_gradients(
            lambda columns: self._information @ columns + self._penalty.times(columns.T).T,
            lambda columns: within_terms.times(columns.T).T,
            right,
        )

    def _by_elimination(self, right: Floats) -> Floats:
        """The last term goes first, level by level, which leaves the others a dense matrix."""
        effects, _, bounds = self._groups
        count = bounds[-1] - bounds[-2]
        levels = effects - bounds[:-1, None]
        is_last = (levels == levels[-1]).all(axis=1) & (np.diff(bounds) == count)
        width = self._penalty.blocks.shape[1] or int(is_last[::-1].cumprod().sum())
        others = bounds[-1 - width]
        blocks = group_gram(self._groups, self._weights, width).blocks
        if self._penalty.blocks.size:
            blocks += self._penalty.blocks
        else:
            blocks += np.eye(width) * self._penalty.leading[others:].reshape(width, -1).T[:, None]
        inverse = np.linalg.inv(blocks).swapaxes(0, 1).reshape(-1, width)
        places = np.tile(np.arange(count), width)[:, None] + count * np.arange(width)
        covariance = sparse_rows(places, inverse, count * width)

        border = self._information[others:, :others]
        coupling = covariance @ border
        core = (self._information[:others, :others] - border.T @ coupling).toarray()
        root = factorise(core + np.diag(self._penalty.leading[:others]))[1]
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
