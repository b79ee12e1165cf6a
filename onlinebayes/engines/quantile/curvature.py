"""The precision Σ d x x' + prior of a Gaussian over the coefficients, for row weights d ≥ 0.

Sparse group effects u are eliminated, so that the cost is linear in their number: with θ the dense
coefficients, u + `coupling` @ θ is independent of θ, and its entries are taken as independent of
one another, which is exact for a single block.
"""

from collections.abc import Callable

import numpy as np

from onlinebayes.engines.quantile.problem import Groups, Problem
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.linalg import cholesky, dot, solve_lower

_CHUNK = 1024  # rows at a time, so that products stay in cache


class Curvature:
    """`precision` is that of θ with u integrated out; `root.T @ root` is its inverse.

    `likelihood` is the same less the prior of θ, and `information` is that with u held fixed.
    """

    def __init__(self, problem: Problem, weights: Floats, penalties: Floats) -> None:
        design, dense = problem.design, problem.design.shape[1]
        self.information = weighted_gram(design, weights)
        self.likelihood = self.information
        self.coupling: Floats = np.empty((0, dense))
        self.diagonal: Floats = np.empty(0)
        if len(problem.groups.effects):
            self._eliminate(problem, weights, penalties[dense:])
        self.precision = self.likelihood + problem.prior.precision
        self.precision.flat[:: dense + 1] += penalties[:dense]
        self.factor, self.root = factorise(self.precision)

    def _eliminate(self, problem: Problem, weights: Floats, penalties: Floats) -> None:
        effects, values, bounds = self._groups = problem.groups
        self._weights, self._penalties = weights, penalties
        self.diagonal = penalties + np.bincount(
            effects.ravel(), (weights * values**2).ravel(), bounds[-1]
        )
        cross = _sum_by_group(problem.groups, weights, problem.design)
        self.coupling = self._solve_groups(cross)
        self.likelihood = self.information - cross.T @ self.coupling

    def _solve_groups(self, right: Floats) -> Floats:
        """The inverse of the group effects' own precision, times some columns."""
        if len(self._groups.effects) == 1:
            return right / self.diagonal[:, None]

        def multiply(columns: Floats) -> Floats:
            by_row = _spread_over_rows(self._groups, columns)
            return (
                _sum_by_group(self._groups, self._weights, by_row)
                + self._penalties[:, None] * columns
            )

        return _conjugate_gradients(multiply, self.diagonal, right)

    def solve(self, vector: Floats) -> Floats:
        """The covariance of all the coefficients, times a vector."""
        dense = len(self.root)
        if not len(self.diagonal):
            return (self.root @ vector) @ self.root
        step = (self.root @ (vector[:dense] - vector[dense:] @ self.coupling)) @ self.root
        own = self._solve_groups(vector[dense:, None])[:, 0]
        return np.concatenate([step, own - self.coupling @ step])

    def whiten(self, deviations: Floats) -> Floats:
        """Rows of coefficients, less their mean, as independent standard normals."""
        dense, effects = deviations[:, : len(self.root)], deviations[:, len(self.root) :]
        own = (effects + dense @ self.coupling.T) * np.sqrt(self.diagonal)
        return np.hstack([dense @ self.factor, own])

    def colour(self, noise: Floats) -> Floats:
        """The inverse of `whiten`."""
        dense = noise[:, : len(self.root)] @ self.root
        own = noise[:, len(self.root) :] / np.sqrt(self.diagonal)
        return np.hstack([dense, own - dense @ self.coupling.T])

    def variances(self) -> Floats:
        """The variance of each coefficient."""
        shared = ((self.coupling @ self.root.T) ** 2).sum(axis=1)
        return np.concatenate([(self.root**2).sum(axis=0), shared + 1.0 / self.diagonal])

    def within_groups(self, problem: Problem) -> Floats:
        """The design, less the part of it that the group effects absorb."""
        if not len(self.diagonal):
            return problem.design
        return problem.design - _spread_over_rows(problem.groups, self.coupling)

    def spreads(self, problem: Problem) -> Floats:
        """The sd of each row's linear predictor."""
        variances = squared_norms(self.within_groups(problem), self.root)
        for effects, values in zip(problem.groups.effects, problem.groups.values, strict=True):
            variances += values**2 / self.diagonal[effects]
        return np.sqrt(variances, out=variances)


def factorise(matrix: Floats) -> tuple[Floats, Floats]:
    """L and L⁻¹ with L L' = matrix, its diagonal lifted if rounding has made it singular."""
    factor, root = matrix.copy(), np.empty_like(matrix)
    lift = 1e-14
    while not _factorise(factor, root):
        if lift > 1.0:
            raise FloatingPointError("A precision matrix is not positive definite.")
        factor = matrix + lift * np.diag(np.abs(np.diag(matrix)) + 1e-16 * np.trace(matrix))
        lift *= 100.0
    return factor, root.T.copy()


@kernel
def _factorise(matrix: Floats, inverse_transposed: Floats) -> bool:
    if not cholesky(matrix):
        return False
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            inverse_transposed[i, j] = 1.0 if i == j else 0.0
        solve_lower(matrix, inverse_transposed[i])
    return True


@kernel
def weighted_gram(design: Floats, weights: Floats) -> Floats:
    """Σ weight × x x'."""
    rows, size = design.shape
    gram, chunk = np.zeros((size, size)), np.empty((min(rows, _CHUNK), size))
    for start in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - start)
        for i in range(count):
            root = np.sqrt(weights[start + i])
            for j in range(size):
                chunk[i, j] = root * design[start + i, j]
        part = np.dot(chunk[:count].T, chunk[:count])
        for i in range(size):
            for j in range(size):
                gram[i, j] += part[i, j]
    return gram


@kernel
def squared_norms(design: Floats, root: Floats) -> Floats:
    """|root @ x|² for each row x."""
    norms = np.empty(len(design))
    for start in range(0, len(design), _CHUNK):
        whitened = np.dot(design[start : start + _CHUNK], root.T)
        for i in range(len(whitened)):
            norms[start + i] = dot(whitened[i], whitened[i])
    return norms


@kernel
def _sum_by_group(groups: Groups, weights: Floats, columns: Floats) -> Floats:
    """Z' diag(weights) columns, for the group effects' design Z."""
    totals = np.zeros((groups.bounds[-1], columns.shape[1]))
    for block in range(len(groups.effects)):
        for i in range(len(columns)):
            effect, weight = groups.effects[block, i], weights[i] * groups.values[block, i]
            for j in range(columns.shape[1]):
                totals[effect, j] += weight * columns[i, j]
    return totals


def _spread_over_rows(groups: Groups, columns: Floats) -> Floats:
    """Z columns."""
    return np.einsum("bi,bij->ij", groups.values, columns.take(groups.effects, axis=0), order="C")


def _conjugate_gradients(
    multiply: Callable[[Floats], Floats], diagonal: Floats, right: Floats
) -> Floats:
    """Solve for every column of `right` at once."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = residual / diagonal[:, None]
    error = (residual * direction).sum(axis=0)
    tolerance = 1e-16 * error
    for _ in range(500):
        unsolved = error > tolerance
        if not unsolved.any():
            break
        image = multiply(direction)
        length = unsolved * error / np.where(unsolved, (direction * image).sum(axis=0), 1.0)
        solution += length * direction
        residual -= length * image
        scaled = residual / diagonal[:, None]
        previous, error = error, (residual * scaled).sum(axis=0)
        direction = scaled + unsolved * error / np.where(unsolved, previous, 1.0) * direction
    return solution
