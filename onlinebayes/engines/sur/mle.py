"""Maximum likelihood under normal errors, by iterated feasible generalised least squares."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.sur.dependence import dependent_to_rounding
from onlinebayes.engines.sur.stack import Stack
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

_TOLERANCE = 1e-9  # of a step, in standard errors
_SINGULAR = 1e-10  # an eigenvalue of the residuals' correlation that the arithmetic could make
_EXACT = 3e-6  # a residual sd, over the response's, that the arithmetic could make
_INVOLVED = 0.01  # a smaller weight in a singular combination is chance
_UNIDENTIFIED = 1e-11  # a mean square of standardised regressors that only rounding makes


class GLSEstimate(NamedTuple):
    """θ has covariance `root @ root.T`. The residuals' covariance divides by n."""

    theta: Floats
    root: Floats
    residual_covariance: Floats
    iterations: int
    converged: bool


def iterate_gls(
    stack: Stack, constraints: Floats, responses: Floats, names: list[str], most: int
) -> GLSEstimate:
    """From least squares, at most `most` steps.

    The `responses` show how they were rounded. `names` are for messages.
    """
    from scipy.linalg import solve_triangular

    products = stack.products.dense
    equations = stack.equations
    size = len(names)
    noise = np.array([pilot.noise for pilot in stack.pilots])
    start, free = _solutions(constraints, noise[equations])
    gram, cross = products[:-size, :-size], products[:-size, -size:]
    own = equations[:, None] == np.arange(size)

    def solve(covariance: Floats) -> tuple[Floats, Floats, Floats]:
        precision = np.linalg.inv(covariance / np.outer(noise, noise)) / np.outer(noise, noise)
        normal = precision[np.ix_(equations, equations)] * gram
        linear = (precision[equations] * cross).sum(axis=1) - normal @ start
        factor = np.linalg.cholesky(free.T @ normal @ free)
        root = solve_triangular(factor, free.T, lower=True, check_finite=False).T
        return start + root @ (linear @ root), root, normal

    def residual_covariance(theta: Floats) -> Floats:
        weights = np.vstack([-theta[:, None] * own, np.eye(size)])
        covariance = weights.T @ products @ weights / stack.count
        _refuse_singular(stack, covariance, responses, names)
        return covariance

    _refuse_unidentified(stack, free.T @ (gram * (own @ own.T) / noise[equations] ** 2) @ free)
    theta = solve(np.diag(noise**2))[0]
    iterations = 0
    converged = False
    while iterations < most and not converged:
        new, root, normal = solve(residual_covariance(theta))
        converged = bool((new - theta) @ normal @ (new - theta) < _TOLERANCE**2)
        theta = new
        iterations = iterations + 1
    return GLSEstimate(theta, root, residual_covariance(theta), iterations, converged)


def _solutions(constraints: Floats, units: Floats) -> tuple[Floats, Floats]:
    """One θ that meets the constraints, and the directions in which it is free."""
    count = len(constraints)
    rotation, triangle = np.linalg.qr((constraints[:, :-1] * units).T, mode="complete")
    start = rotation[:, :count] @ np.linalg.solve(triangle[:count].T, constraints[:, -1])
    return units * start, units[:, None] * rotation[:, count:]


def _refuse_unidentified(stack: Stack, normal: Floats) -> None:
    if np.linalg.eigvalsh(normal).min(initial=np.inf) < _UNIDENTIFIED * stack.count:
        loose = [name for basis in stack.bases for name in basis.unidentified()]
        raise DataError(
            f"The rows cannot identify {', '.join(dict.fromkeys(loose)):.300}: some are constant "
            "or collinear. Drop a term, add a constraint, or use ob.SUR, which has a prior."
        )


def _refuse_singular(stack: Stack, covariance: Floats, responses: Floats, names: list[str]) -> None:
    sds = np.sqrt(covariance.diagonal().clip(1e-300))
    exact = sds < _EXACT * np.array([pilot.spread for pilot in stack.pilots])
    values, vectors = np.linalg.eigh(covariance / np.outer(sds, sds))
    if exact.any():
        involved = exact
    elif values[0] <= _SINGULAR:
        involved = np.abs(vectors[:, 0]) > _INVOLVED
    else:
        involved = dependent_to_rounding(covariance, responses, stack.count)
    if not involved.any():
        return
    raise DataError(
        "The likelihood is unbounded, so no maximum exists: the residual covariance becomes "
        f"singular, as the regressors fit {'' if exact.any() else 'a combination of '}"
        f"{', '.join(np.array(names)[involved]):.300} exactly, or up to rounding. The usual "
        "causes are one response used twice, shares that sum to one, or too few rows for so many "
        "equations. Drop an equation, take one feasible GLS step with max_iterations=1, or use "
        "ob.SUR."
    )
