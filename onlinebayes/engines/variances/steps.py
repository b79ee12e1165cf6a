"""Steps towards the mode of a component's parameters, with its coefficients integrated out."""

import math

import numpy as np

from onlinebayes.design.components import Component
from onlinebayes.design.priors import Law
from onlinebayes.numerics.arrays import Floats

_NUDGE = 1e-5  # of a parameter, for the covariance's derivatives
_PRIOR_NUDGE = 1e-3  # of a log sd, for its prior's: a second difference needs a longer one
_PRIOR_NUDGES = _PRIOR_NUDGE * np.arange(-1.0, 2)
_BALANCED = 0.1  # of the variance that chance gives to the sum of the pulls
_RIDGE = 0.1  # of the information: if more is left, draws by the whole of it still cover the law
_MOST_SHARED = 0.99  # of the information, as the rest is the small difference of two estimates
_LEAST_CURVATURE = 0.5  # a heavy tail has none, and the step must still be finite
_LEAST_GROWTH = math.exp(-2)  # of a variance, in a step of one in its log sd


def scoring_step(
    component: Component,
    parameters: Floats,
    means: Floats,
    covariances: Floats,
    transform: Floats | None = None,
) -> tuple[Floats, Floats]:
    """One step of Fisher scoring, of at most one in each parameter, and the information.

    `means` `(G, d)` and `covariances` `(G, d, d)` are each level's marginal posterior at
    `parameters`, for its standardised effects or for `transform` times them.
    """
    width = component.width
    given = component, parameters, means, covariances, transform
    if width == 1:
        gradient, information, informed = _of_lone_sd(*given)
    else:
        gradient, information, net = _of_covariance(*given)

    curvature = np.ones(len(parameters))  # the root's entries are N(0, 1)
    gradient[width:] -= parameters[width:]
    log_sds = parameters[:width] - np.log(component.units)
    for j, law in enumerate(component.laws):
        slope, bend = prior_derivatives(law, log_sds[j])
        near_zero = 2 * max(-gradient[j], 0)  # the evidence's curvature there, which scoring misses
        curvature[j] = near_zero + bend
        gradient[j] += slope
    information = information + np.diag(curvature)
    if width == 1:
        return _lone_step(gradient[0], information[0, 0] - near_zero * informed), information
    net = net + np.diag(curvature)
    step = np.linalg.solve(net, gradient)
    is_ridge = np.linalg.det(np.linalg.solve(information, net)) < _RIDGE
    return step / max(1, np.abs(step).max()), net if is_ridge else information


def prior_derivatives(law: Law, log_sd: float) -> tuple[float, float]:
    """The slope of its log density in the log sd, and the curvature that scoring gives it."""
    low, middle, high = law.log_density_of_log(log_sd + _PRIOR_NUDGES).tolist()
    bend = (2 * middle - low - high) / _PRIOR_NUDGE**2
    return (high - low) / (2 * _PRIOR_NUDGE), max(bend, _LEAST_CURVATURE)


def _lone_step(gradient: float, curvature: float) -> Floats:
    """Scoring on the variance's own scale, which is exact where all levels are equally informed."""
    growth = 1 + 2 * gradient / curvature
    return np.array([min(math.log(max(growth, _LEAST_GROWTH)) / 2, 1.0)])


def _of_covariance(
    component: Component,
    parameters: Floats,
    means: Floats,
    covariances: Floats,
    transform: Floats | None,
) -> tuple[Floats, Floats, Floats]:
    """The evidence's gradient and information, and that net of what the coefficients share."""
    width = component.width
    nudges = _NUDGE * np.eye(len(parameters))
    nudged = np.concatenate([parameters + nudges, parameters - nudges, parameters[None]])
    priors = component.covariance(nudged, transform)
    slopes = (priors[: len(nudges)] - priors[len(nudges) : -1]) / (2 * _NUDGE)
    precision = np.linalg.inv(priors[-1])
    pulls = means @ precision
    both_sides = np.einsum("ij,kl->ikjl", precision, precision).reshape(width**2, -1)
    informed = precision.ravel() - covariances.reshape(-1, width**2) @ both_sides
    excess = (pulls.T @ pulls).ravel() - informed.sum(axis=0)
    gradient = slopes.reshape(len(slopes), -1) @ excess / 2
    fourth = (informed.T @ informed).reshape((width,) * 4)
    information = np.einsum("ijkl,ajk,bli->ab", fourth, slopes, slopes) / 2
    informed = informed.reshape(-1, width, width)
    return gradient, information, _less_shared(information, slopes, informed, pulls)


def _less_shared(information: Floats, slopes: Floats, informed: Floats, pulls: Floats) -> Floats:
    """Less what the parameters share with the coefficients that move all levels at once.

    Where a slope has no coefficient of its own, the levels' slopes may all be alike. A correlation
    with them then moves every level's intercept alike, which the model's own intercept undoes.
    An effect has such a coefficient if its `pulls` balance.
    """
    totals = informed.sum(axis=0)
    is_free = pulls.sum(axis=0) ** 2 <= _BALANCED * totals.diagonal()
    if is_free.all() or not is_free.any():
        return information
    cross = np.tensordot(
        slopes, np.tensordot(informed[:, is_free], pulls, (0, 0)), ([1, 2], [1, 2])
    )
    shared = cross @ np.linalg.pinv(totals[is_free][:, is_free], hermitian=True) @ cross.T
    root = np.linalg.cholesky(information + np.eye(len(information)))
    shares, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, shared).T))
    axes = root @ axes
    return _positive(information - axes * shares.clip(0, _MOST_SHARED) @ axes.T)


def _positive(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(0) @ vectors.T


def _of_lone_sd(
    component: Component,
    parameters: Floats,
    means: Floats,
    covariances: Floats,
    transform: Floats | None,
) -> tuple[Floats, Floats, float]:
    """The same for one effect, in a fifth of the time; and the share that the rows inform."""
    precision = 1 / component.covariance(parameters, transform)[0]
    informed = 1 - precision * covariances[:, 0, 0]
    gradient = precision * (means[:, 0] @ means[:, 0]) - informed.sum()
    squares = informed @ informed
    return gradient, np.array([[2 * squares]]), squares / max(informed.sum(), squares, 1e-300)


def fixed_point_step(
    component: Component, log_sds: Floats, squares: Floats, shrinkage: Floats
) -> Floats:
    """MacKay's step for sds of independent effects, which needs no covariances between them.

    `squares` and `shrinkage` are each coefficient's squared posterior mean and its posterior
    variance, over its prior variance.
    """
    steps = np.empty(component.width)
    for j, law in enumerate(component.laws):
        own = slice(j * component.count, (j + 1) * component.count)
        freedom = max(component.count - shrinkage[own].sum(), 0.0)
        upward, downward = law.slope_parts(math.exp(log_sds[j]) / component.units[j])
        steps[j] = 0.5 * math.log((squares[own].sum() + upward) / (freedom + downward))
    return steps
