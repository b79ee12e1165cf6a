"""Iterate the live rows' matrix sites and the sds to a joint fixed point."""

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.mixing import Mixer, residuals
from onlinebayes.engines.streaming.parts.solver import Centre, PartSolution, PartSolver, Sds
from onlinebayes.errors import DataError
from onlinebayes.families.compound.sites import WIDEST, first_sites
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.damping import Damping
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.part_predictors import Points, diagonals

_MOST_STEPS = 200

# A fit ends when the next step would be shorter than this, in squared posterior sds.
_FINE_ERROR = 1e-4
_ROUGH_ERROR = 0.05

# Or when the last one moved no row's predictor by this share of its sd.
_FINE_MOVE = 0.003
_ROUGH_MOVE = 0.03

_PLAIN_STEPS = 4  # before any are mixed: most fits need no more

_KEPT_SHARES = 1, 1 / 2, 1 / 4  # of frozen sites that have misled a fit


class PartFit(NamedTuple):
    """`points` are the live rows' under the solution."""

    likelihood: PartLikelihood
    solver: PartSolver
    solution: PartSolution
    points: Points
    converged: bool


def converge(
    likelihood: PartLikelihood, guess: Gaussian | None, sds: tuple[Sds, ...] | None
) -> PartFit:
    """The fit, to a likelihood whose frozen sites are faded if they allow no other."""
    found = attempt(likelihood, guess, sds)
    frozen = likelihood.frozen
    if found is not None and (found.converged or (guess is None and frozen is None)):
        return found
    safe = attempt(replace(likelihood, frozen=frozen and frozen.faded(0)), None, None) or found
    if safe is None:
        raise DataError(
            "These rows cannot be fitted in floating point. Look for counts, values or offsets of "
            "wildly different sizes."
        )
    for share in _KEPT_SHARES if frozen is not None else ():
        corrected = replace(likelihood, frozen=frozen and frozen.faded(share))
        found = attempt(corrected, safe.solution.posterior, safe.solution.sds)
        if found is not None and found.converged:
            return found
    return safe


def attempt(
    likelihood: PartLikelihood,
    guess: Gaussian | None,
    sds: tuple[Sds, ...] | None,
    most_steps: int = _MOST_STEPS,
) -> PartFit | None:
    with contextlib.suppress(Indefinite, np.linalg.LinAlgError), np.errstate(all="ignore"):
        return _newton(likelihood, guess, sds, most_steps)
    return None


def _newton(
    likelihood: PartLikelihood, guess: Gaussian | None, sds: tuple[Sds, ...] | None, most_steps: int
) -> PartFit:
    spec, layouts = likelihood.spec, likelihood.layouts
    solver = PartSolver(spec, layouts, *likelihood.plain_total())
    sds = sds or tuple(Sds({}) for _ in layouts.parts)
    if guess is None:
        means, *sites = first_sites(
            spec.compound.form, likelihood.design.offsets, likelihood.observed[0]
        )
        nowhere = Centre(
            np.zeros(layouts.size), np.zeros((layouts.n_groups, layouts.n_effects)), np.ones(())
        )
        alone = likelihood.site_sums(likelihood.weights, means, (sites[0], sites[1]))
        guess = solver.solve(alone, sds, nowhere).posterior
    centre = solver.centre(guess)
    points = likelihood.points(guess)
    damping = Damping()
    mixer = Mixer()
    for step in range(most_steps):
        slopes, curvatures = likelihood.sites(points)
        solution = solver.solve(likelihood.total(points[0], (slopes, curvatures)), sds, centre)
        sds = solution.sds
        target = likelihood.points(solution.posterior)
        information = likelihood.weights[:, None] * np.abs(diagonals(curvatures))
        error = information.sum(axis=1) @ remainder(points, target) ** 2
        freedom = np.vdot(information, diagonals(target[1]))
        allowed = (_ROUGH_ERROR if spec.rough else _FINE_ERROR) * math.sqrt(1 + freedom)
        residual = residuals(points, target) if step >= _PLAIN_STEPS else np.ones(1)
        is_still = np.abs(residual).max() < (_ROUGH_MOVE if spec.rough else _FINE_MOVE)
        if solution.settled and (error < allowed or is_still):
            return PartFit(likelihood, solver, solution, target, True)
        move = target[0] - points[0]
        largest = max(np.abs(move).max(), 1.0)
        if largest > 1:
            damping.note(move.ravel() / largest)
            mixer.forget()
        length = damping.share * (1 + math.log(largest)) / largest if largest > 1 else 1.0
        centre = _between(centre, solver.centre(solution.posterior), length)
        points = points[0] + length * move, _narrowed(points[1], target[1], length)
        if step >= _PLAIN_STEPS and largest == 1:
            means, covs, *others = mixer.mixed((*points, *centre), residual)
            points = (means, covs)
            centre = Centre(*others)
    return PartFit(likelihood, solver, solution, target, False)


def remainder(before: Points, after: Points) -> Floats:
    """The error in each row's slopes, per unit of curvature, from expanding at `before`."""
    moved = after[0] - before[0]
    old, new = (np.minimum(diagonals(each[1]), WIDEST) for each in (before, after))
    return (moved * moved + np.abs(new - old)) @ np.full(moved.shape[1], 0.5)


def _between(old: Centre, new: Centre, length: float) -> Centre:
    return Centre(*(a + length * (b - a) for a, b in zip(old, new, strict=True)))


def _narrowed(old: Floats, new: Floats, length: float) -> Floats:
    """A large variance raises the curvature that then lowers it, so it moves only part way."""
    least = np.minimum(diagonals(old), diagonals(new)).clip(0, WIDEST)
    shares = length / (1 + least.max(axis=1) / 2)
    return old + shares[:, None, None] * (new - old)
