"""The mode of the posterior under Student-t errors, and its curvature, by Newton's method."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.sur.inputs import CovariancePrior, StackedRows, StackedTerms
from onlinebayes.engines.sur.student_density import log_density
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs

_MOST_STEPS = 60  # ten are usual; a search that needs more has met a ridge or a bound
_MOST_HALVINGS = 30  # a step is then a billionth of Newton's
_CLOSE = 0.01  # the squared length, in posterior sds, of a step that is not worth taking
_LONGEST_NU_STEP = 1.0  # in log ν, where the density is not concave
_VALUES_AT_ONCE = 2**16  # of the rows' scores, so that they stay in the cache


class Laplace(NamedTuple):
    """A normal law of points: `centre + root @ z`, for standard normals z.

    It lies within the constraints, where `whitener @ (point - centre)` gives z back.
    """

    centre: Floats
    root: Floats
    whitener: Floats


class Derivatives(NamedTuple):
    gradient: Floats
    curvature: Floats  # minus the Hessian
    em_curvature: Floats  # that with the rows' weights held fixed, which is always definite


class StudentPosterior:
    """The density of `student_density`, for Python."""

    def __init__(self, rows: StackedRows, terms: StackedTerms, prior: CovariancePrior) -> None:
        self.rows = rows
        self.terms = terms
        self.prior = prior
        size, count = rows.responses.shape
        self._whitener = np.zeros((size, size))
        self._work = np.zeros((size + 2, count))

    def log_density(self, point: Floats) -> float:
        return log_density(self.rows, self.terms, self.prior, point, self._whitener, self._work)

    def laplace(self, point: Floats) -> Laplace | None:
        """Climb from `point`. None if no proper mode is found."""
        normals, sides = self._constraints(point)
        em_curvature = self.derivatives(point).em_curvature
        if len(normals):
            directions = np.linalg.solve(em_curvature, normals.T)
            gaps = sides - normals @ point
            point = point + directions @ np.linalg.solve(normals @ directions, gaps)
        height = self.log_density(point)
        for _ in range(_MOST_STEPS):
            gradient, curvature, em_curvature = self.derivatives(point)
            newton = _normal_law(point, curvature, normals)
            law = newton or _normal_law(point, em_curvature, normals)
            if law is None:
                return None
            whitened = gradient @ law.root
            step = law.root @ whitened
            if whitened @ whitened < _CLOSE:
                return newton and newton._replace(centre=point + step)
            step *= _LONGEST_NU_STEP / max(abs(step[-1]), _LONGEST_NU_STEP)
            for _ in range(_MOST_HALVINGS):
                if (reached := self.log_density(point + step)) > height:
                    break
                step /= 2
            else:
                return None
            point = point + step
            height = reached
        return None

    def derivatives(self, point: Floats) -> Derivatives:
        """At a point where the density is positive."""
        self.log_density(point)
        dense, count = self.rows.dense.shape
        size = len(self._whitener)
        nu = np.exp(point[-1])
        distances = self._work[size]
        weights = (nu + size) / (nu + distances)
        gradient = np.zeros(len(point))
        curvature = np.zeros((len(point), len(point)))
        products = np.zeros((dense + size, dense + size))
        for run in runs(count, max(_VALUES_AT_ONCE // len(point), len(point))):
            slopes = self._distance_slopes(run)
            gradient[:-1] -= slopes @ weights[run]
            curvature[-1, :-1] += slopes @ ((1 - weights[run]) * nu / (nu + distances[run]))
            slopes *= weights[run]
            curvature[:-1, :-1] -= 2 / (nu + size) * (slopes @ slopes.T)
            columns = np.vstack([self.rows.dense[:, run], self._work[:size, run]])
            columns *= np.sqrt(weights[run])
            products += columns @ columns.T
        em_curvature = np.zeros_like(curvature)
        self._add_coefficients(point, products, gradient, em_curvature)
        self._add_whitener(products, gradient, em_curvature)
        curvature[dense:-1, :dense] += self._coupling(products)
        curvature += em_curvature
        gradient[-1], curvature[-1, -1] = self._nu_derivatives(nu, weights)
        em_curvature[-1, -1] = max(curvature[-1, -1], abs(gradient[-1]) / _LONGEST_NU_STEP, 1.0)
        if not self.prior.nu_shape:  # ν is held, so any curvature that is definite will do
            curvature[-1] = em_curvature[-1]
        return Derivatives(gradient, np.tril(curvature) + np.tril(curvature, -1).T, em_curvature)

    def _constraints(self, point: Floats) -> tuple[Floats, Floats]:
        """C and r, for C point = r. A given ν is one more constraint."""
        dense = len(self.rows.dense)
        given = self.terms.constraints
        rows = np.zeros((0, dense + 1)) if given is None else given
        normals = np.pad(rows[:, :-1], ((0, 0), (0, len(point) - dense)))
        if self.prior.nu_shape:
            return normals, rows[:, -1]
        return np.vstack([normals, np.eye(len(point))[-1]]), np.append(rows[:, -1], point[-1])

    def _distance_slopes(self, run: slice) -> Floats:
        """The gradient in θ and F of half of each row's squared distance."""
        residuals = self._work[: len(self._whitener), run]
        whitened = self._whitener @ residuals
        pulls = -self._whitener.T @ whitened
        by_coefficient = self.rows.dense[:, run] * pulls[self.terms.equations]
        by_whitener = (own * residuals[: j + 1] for j, own in enumerate(whitened))
        return np.vstack([by_coefficient, *by_whitener])

    def _add_coefficients(
        self, point: Floats, products: Floats, gradient: Floats, curvature: Floats
    ) -> None:
        """Add θ's prior, and its curvature at fixed weights."""
        terms = self.terms
        own = slice(len(terms.linear))
        loadings = self._whitener[:, terms.equations]
        gradient[own] += terms.linear - terms.precision @ point[own]
        curvature[own, own] += terms.precision + products[own, own] * (loadings.T @ loadings)

    def _add_whitener(self, products: Floats, gradient: Floats, curvature: Floats) -> None:
        """Add F's prior and determinant, and its curvature at fixed weights."""
        dense, count = self.rows.dense.shape
        size = len(self._whitener)
        scatter = products[dense:, dense:] + self.prior.scale
        start = dense
        for j, row in enumerate(self._whitener):
            own = slice(start, start + j + 1)
            power = count + self.prior.df - size + j
            gradient[own] -= (self.prior.scale @ row)[: j + 1]
            gradient[start + j] += power / row[j]
            curvature[own, own] += scatter[: j + 1, : j + 1]
            curvature[start + j, start + j] += power / row[j] ** 2
            start = own.stop

    def _coupling(self, products: Floats) -> Floats:
        """The curvature between F and θ at fixed weights."""
        equations = self.terms.equations
        cross = products[len(equations) :, : len(equations)]
        j, k = np.tril_indices(len(self._whitener))
        through_residual = (self._whitener @ cross)[j] * (k[:, None] == equations)
        return -self._whitener[j][:, equations] * cross[k] - through_residual

    def _nu_derivatives(self, nu: float, weights: Floats) -> tuple[float, float]:
        """The slope and the curvature in log ν."""
        from scipy.special import digamma, polygamma

        count = len(weights)
        half = (nu + len(self._whitener)) / 2
        constant = digamma(half) - digamma(nu / 2) + np.log(nu / 2 / half) + 1
        first = 0.5 * (count * constant + (np.log(weights) - weights).sum()) - self.prior.nu_rate
        change = (polygamma(1, half) - polygamma(1, nu / 2)) / 2 + 1 / nu - 0.5 / half
        second = 0.5 * (count * change + ((1 - weights) ** 2).sum() * 0.5 / half)
        return nu * first + self.prior.nu_shape, -nu * first - nu**2 * second


def _normal_law(centre: Floats, precision: Floats, normals: Floats) -> Laplace | None:
    """Given that `normals @ (point - centre)` is zero. None if the precision is not definite."""
    try:
        factor = np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        return None
    pivots = factor.diagonal()
    inverse = np.linalg.inv(factor / pivots[:, None]) / pivots  # so that units cost no precision
    free = np.linalg.qr(inverse @ normals.T, mode="complete").Q[:, len(normals) :]
    return Laplace(centre, inverse.T @ free, free.T @ factor.T)
