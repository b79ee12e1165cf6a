"""Iterate the live rows' sites, the dispersion and the sds to a joint fixed point."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.hyperparameters import Hyperparameters, learn_dispersion
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.solver import Solution, Solver
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian

UNFITTABLE = (
    "These rows cannot be fitted in floating point. Look for values or offsets of wildly "
    "different sizes; an offset is usually a logarithm."
)

_MOST_STEPS = 100
_MOST_BOUND_STEPS = 2000  # those on a lower bound converge only linearly

# A fit ends when the next step would be shorter than this, in squared posterior sds.
_FINE_ERROR = 1e-4
_ROUGH_ERROR = 0.2

_SAFE_MOVE = 1.0  # of any row's eta; see `_step_length`
_NEARLY_WHOLE = 0.8  # after a shorter step, the solution is too far off to teach the dispersion
_FIRST_CUT = 0.9  # a long step most often fails only just, so it is first cut by little
_LIFTS = 1e-13, 1e-10, 1e-7  # of a diagonal: from a sum's rounding to that of many moves of knots
_KEPT_SHARES = 1, 1 / 2, 1 / 4  # of frozen sites that have misled a fit


class StaticFit(NamedTuple):
    """`points` are the live rows' under the solution."""

    likelihood: Likelihood
    solver: Solver
    solution: Solution
    points: Points
    converged: bool


def converge(likelihood: Likelihood, guess: Gaussian | None, hyper: Hyperparameters) -> StaticFit:
    """The fit, to a likelihood whose frozen sites are faded if they allow no other.

    The frozen sites only correct the sample's own error, which they knew where they were frozen.
    Far from there they may mislead. The sample alone always has a maximum: so start from that, and
    keep as much of the correction as still allows one.
    """
    family = likelihood.spec.family
    frozen = likelihood.frozen
    found = _attempt(likelihood, guess, hyper)
    if found is not None and not found.converged and frozen is not None:
        posterior, hyper = found.solution.posterior, found.solution.hyper
        if (centre := hyper.centre(frozen)) != frozen.centre:  # it may swing between two centres
            moved = likelihood._replace(frozen=likelihood.frozen_at(centre))
            found = _attempt(moved, posterior, hyper) or found
    if found is not None and (found.converged or family.lower_bound):
        return found
    alone = likelihood
    if frozen is not None and not family.lower_bound:
        alone = likelihood._replace(frozen=frozen.faded(0))
    safe = _attempt(alone, None, Hyperparameters.start(family)) or found
    if safe is None:
        raise DataError(UNFITTABLE)
    for share in _KEPT_SHARES if frozen is not None else ():
        corrected = likelihood._replace(frozen=frozen and frozen.faded(share))
        found = _attempt(corrected, safe.solution.posterior, safe.solution.hyper)
        if found is not None and found.converged:
            return found
    return safe._replace(likelihood=alone)


def _attempt(
    likelihood: Likelihood, guess: Gaussian | None, hyper: Hyperparameters
) -> StaticFit | None:
    with contextlib.suppress(Indefinite):
        return newton(likelihood, guess, hyper)
    return None


def newton(
    likelihood: Likelihood,
    posterior: Gaussian | None,
    hyper: Hyperparameters,
    most_steps: int | None = None,
    points: Points | None = None,
) -> StaticFit:
    """Newton steps from `posterior`, whose `points` may be given, or from the responses."""
    spec = likelihood.spec
    family = likelihood.spec.family
    if posterior is None:
        eta = family.initial_eta(spec.response(likelihood.rows))
        points = eta, np.zeros(len(eta))
    elif points is None:
        points = likelihood.points(posterior)
    solver = None

    def step(hyper: Hyperparameters, points: Points, is_near: bool) -> tuple[Solution, Points]:
        nonlocal solver, posterior
        total, frozen = likelihood.for_step(hyper, points)
        solver = solver or Solver(spec, likelihood.layout, total.plain_sums())
        settled = False
        if is_near and posterior is not None:
            law = learn_dispersion(family, total, frozen, posterior, hyper.dispersion)
            hyper, settled = with_dispersion(spec, hyper, law)
        solution = _solved(solver, total.at(hyper.lanes(family, total)), hyper)
        del total, frozen  # with many groups, the rows' points need their memory
        posterior = solution.posterior
        return solution._replace(settled=settled and solution.settled), likelihood.points(posterior)

    found = iterate(likelihood, step, hyper, points, posterior is not None, most_steps)
    assert solver is not None
    return StaticFit(likelihood, solver, *found)


def iterate(
    likelihood: Likelihood,
    step: Callable[[Hyperparameters, Points, bool], tuple[Solution, Points]],
    hyper: Hyperparameters,
    points: Points,
    is_near: bool,
    most_steps: int | None = None,
) -> tuple[Solution, Points, bool]:
    """The last solution, the live rows' points under it, and whether that is a fixed point.

    A `step` solves with the sites at some points, and learns the dispersion if they are near.
    """
    is_bound = likelihood.spec.family.lower_bound
    is_first = not is_near
    for _ in range(most_steps or (_MOST_BOUND_STEPS if is_bound else _MOST_STEPS)):
        likelihood.check(hyper)
        solution, target = step(hyper, points, is_near)
        hyper = solution.hyper
        if solution.settled and _sites_serve(likelihood, hyper, points, target):
            return solution, target, True
        if is_first and target[0].max() <= points[0].max() + _SAFE_MOVE:
            points, is_near = _step(points, target, 1.0), True  # the start was no fit to keep to
        else:
            points, is_near = _stepped(likelihood, hyper, points, target)
        is_first = False
    return solution, target, False


def with_dispersion(spec: Spec, hyper: Hyperparameters, law: Grid) -> tuple[Hyperparameters, bool]:
    """With this law, and whether it has settled."""
    change = abs(law.centre - hyper.dispersion.centre)
    return replace(hyper, dispersion=law), change <= spec.tolerance * law.spread + 1e-6


def _solved(solver: Solver, sites: tuple[Floats, Floats], hyper: Hyperparameters) -> Solution:
    """Beside huge counts or a huge sd, the prior is lost in the rounding of the sites' precision.

    A direction that only the prior holds may then seem to have no maximum. So the precision's
    diagonal is lifted by about that rounding, if it must be. An empty column takes the constant's.
    """
    for lift in _LIFTS:
        with contextlib.suppress(Indefinite):
            return solver.solve(sites, hyper)
        dense, groups = sites
        columns = np.arange(len(dense))
        dense[columns, columns] += lift * (np.abs(dense[columns, columns]) + abs(dense[0, 0]))
        effects = np.arange(groups.shape[1])
        groups[:, effects, len(dense) + effects] *= 1 + lift
    return solver.solve(sites, hyper)


def _sites_serve(
    likelihood: Likelihood, hyper: Hyperparameters, points: Points, target: Points
) -> bool:
    """Whether the sites at `points` are so like those at `target` that a further step is idle."""
    information = likelihood.weights * likelihood.sites(hyper, points)[1]
    error = information @ likelihood.remainder(points, target) ** 2
    freedom = information @ target[1]
    allowed = _ROUGH_ERROR if likelihood.spec.rough else _FINE_ERROR
    return bool(error < allowed * math.sqrt(1 + freedom))


def _stepped(
    likelihood: Likelihood, hyper: Hyperparameters, points: Points, target: Points
) -> tuple[Points, bool]:
    """The next points, and whether they are near enough to the target to teach the dispersion."""
    length = _step_length(likelihood, hyper, points, target[0] - points[0])
    return _step(points, target, length), length > _NEARLY_WHOLE


def _step_length(
    likelihood: Likelihood, hyper: Hyperparameters, points: Points, move: Floats
) -> float:
    """A share of the Newton step that cannot lower the objective.

    The third derivative of a row's log-likelihood is no larger than the second, so a step that
    moves no row by more than one is safe. A longer one is, if the objective still rises at its end.
    A step to the maximum of a lower bound is always safe.
    """
    largest = np.abs(move).max()
    if likelihood.spec.family.lower_bound or largest <= _SAFE_MOVE:
        return 1.0
    slopes, curvatures = likelihood.sites(hyper, points)
    weighted = likelihood.weights * move
    rest = weighted @ (curvatures * move - slopes)  # the prior's and frozen sites' slope at the end
    length = 1.0
    while length * largest > _SAFE_MOVE:
        slopes, _ = likelihood.sites(hyper, (points[0] + length * move, points[1]))
        if weighted @ slopes + rest >= 0:
            break
        length *= _FIRST_CUT if length == 1 else 0.5
    return length


def _step(points: Points, target: Points, length: float) -> Points:
    """A large variance raises the curvature that then lowers it, so it moves only part way."""
    (m, v), (new_m, new_v) = points, target
    moved = new_m if length == 1 else m + length * (new_m - m)
    return moved, v + (new_v - v) * (2 * length) / (2 + np.minimum(v, new_v))
