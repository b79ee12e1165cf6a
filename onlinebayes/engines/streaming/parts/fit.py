"""Iterate the live rows' matrix sites and the sds to a joint fixed point."""

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.solver import Centre, PartSolution, PartSolver, Sds
from onlinebayes.engines.streaming.parts.steps import part_way, remainder, residuals
from onlinebayes.engines.streaming.parts.sums import Sites
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.errors import DataError
from onlinebayes.families.compound.sites import first_sites
from onlinebayes.families.compound.taylor import LOG_KAPPA, ZERO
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

_UNLEARNED_STEPS = 1  # from a cold start: the first sites would throw the sds far off
_PLAIN_STEPS = 4  # before any are mixed: most fits need no more
_MIXED_PATIENCE = 10  # steps with no gain: mixing then circles where plain steps would creep on

_LONGEST_RISE = 1.5  # of the mean log kappa a step: small groups may hold it at a false peak

# Where many logits are free to run off, upward and downward curvatures nearly cancel, and steps
# end by jittering. After so many, the last so many with no gain, the rough error will do.
_FINE_STEPS = 40
_FINE_PATIENCE = 5
_GAIN = 0.9  # a step that leaves more of the least error so far gains nothing

_LONGEST_STALL = 60  # steps with no gain, unless logits are running off: the error then rises
_RUNNING_OFF = 0.5  # the fall of the mean logit over those steps
_PATIENCE = 20  # steps with no gain: frozen sites have then left no fixed point nearby
_KEPT_SHARES = 1, 1 / 2, 1 / 4  # of frozen sites that have misled a fit


class PartFit(NamedTuple):
    """`points` are the live rows' under the solution, which is that of `sites` at `expansion`."""

    likelihood: PartLikelihood
    solver: PartSolver
    solution: PartSolution
    points: Points
    expansion: Points
    sites: Sites
    converged: bool

    def measured(self) -> "PartFit":
        """With anchors that say how far from them it lies."""
        curvatures = np.abs(diagonals(self.sites[1]))
        return self._replace(likelihood=self.likelihood.measured(self.points, curvatures))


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
    likelihood.check()
    solver = likelihood.solver()
    sds = sds or tuple(Sds({}) for _ in layouts.parts)
    n_unlearned = _UNLEARNED_STEPS if guess is None else 0
    if guess is None:
        means, slopes, curvatures = first_sites(
            spec.compound.form, likelihood.offsets, likelihood.observed[0]
        )
        nowhere = Centre(
            np.zeros(layouts.size), np.zeros((layouts.n_groups, layouts.n_effects)), np.ones(())
        )
        alone = likelihood.site_sums(likelihood.weights, means, (slopes, curvatures))
        guess = solver.solve(alone, sds, nowhere, learns=False).posterior
    centre = solver.centre(guess)
    points = likelihood.points(guess)
    damping = Damping()
    mixer = likelihood.mixer()
    least_error = math.inf
    last_gain = 0
    logits = []
    for step in range(most_steps):
        likelihood.check(points[0])
        expansion = points
        sites = likelihood.sites(points)
        sums = likelihood.total(points[0], sites)
        solution = solver.solve(sums, sds, centre, learns=step >= n_unlearned)
        sds = solution.sds
        target = likelihood.points(solution.posterior)
        information = likelihood.weights[:, None] * np.abs(diagonals(sites[1]))
        error = (remainder(points, target) ** 2 @ information).sum()
        freedom = np.vdot(information, diagonals(target[1]))
        is_rough = spec.rough or (step >= _FINE_STEPS and step > last_gain + _FINE_PATIENCE)
        allowed = (_ROUGH_ERROR if is_rough else _FINE_ERROR) * math.sqrt(1 + freedom)
        is_slow = step >= _PLAIN_STEPS and error > allowed
        residual = residuals(points, target) if is_slow else np.ones(1)
        is_still = np.abs(residual).max() < (_ROUGH_MOVE if spec.rough else _FINE_MOVE)
        if solution.settled and (error < allowed or is_still):
            return PartFit(likelihood, solver, solution, target, expansion, sites, True)
        if error < _GAIN * least_error or not is_slow:
            least_error = error
            last_gain = step
        logits.append(points[0][:, ZERO].mean())
        if likelihood.frozen is not None and step > last_gain + _PATIENCE:
            break
        if (
            step > last_gain + _LONGEST_STALL
            and logits[-_LONGEST_STALL] < logits[-1] + _RUNNING_OFF
        ):
            break
        move = target[0] - points[0]
        largest = max(np.abs(move).max(), 1.0)
        is_plain = largest > 1 or step > last_gain + _MIXED_PATIENCE
        if is_plain or step < _PLAIN_STEPS:
            damping.note(move.ravel() / largest)
            mixer.forget()
        length = damping.share * (1 + math.log(largest)) / largest
        length = min(length, _LONGEST_RISE / max(move[:, LOG_KAPPA].mean(), _LONGEST_RISE))
        centre = _between(centre, solver.centre(solution.posterior), length)
        points = part_way(points, target, length)
        if is_slow and not is_plain:
            means, covs, flat, *others = mixer.mixed((*points, _flat(sds), *centre), residual)
            sds = _moved_to(sds, flat)
            points = (means, covs)
            centre = Centre(*others)
    return PartFit(likelihood, solver, solution, target, expansion, sites, False)


def _flat(sds: tuple[Sds, ...]) -> Floats:
    groups = [own.group for own in sds if own.group is not None]
    return np.concatenate([*(list(own.log_sds.values()) for own in sds), *groups])


def _moved_to(sds: tuple[Sds, ...], flat: Floats) -> tuple[Sds, ...]:
    """The inverse of `_flat`."""
    values = iter(flat.clip(*LOG_SD_BOUNDS).tolist())
    blocks = [{name: next(values) for name in own.log_sds} for own in sds]
    groups = (own.group for own in sds)
    moved = (None if own is None else np.fromiter(values, float, len(own)) for own in groups)
    return tuple(map(Sds, blocks, moved))


def _between(old: Centre, new: Centre, length: float) -> Centre:
    return Centre(*(a + length * (b - a) for a, b in zip(old, new, strict=True)))
