"""One sweep: each hyperparameter with θ in tow, then a Hamiltonian move of θ.

Both moves are accepted on the true density, so the Gaussian stand-in cannot bias them.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.exact.density import Scratch, log_density, log_law
from onlinebayes.engines.exact.gaussian import (
    Quadratic,
    Surrogate,
    colour,
    factorise,
    standardise,
    whiten,
)
from onlinebayes.engines.exact.problem import Problem
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import dot

MOST_STEPS = 60
_LEAP_SHARE = 0.75


class Tuning(NamedTuple):
    """`steps` has a random-walk sd for each hyperparameter, then the Hamiltonian step.

    While `rate` is positive they adapt, in place. After that, most proposals for a hyperparameter
    are independent draws from a t₄ law with these `centres` and `spreads`.
    """

    steps: Floats
    centres: Floats
    spreads: Floats
    rate: float
    hamiltonian: bool


class Work(NamedTuple):
    scratch: Scratch
    factor: Quadratic
    spare: Quadratic
    trial: Floats
    deviates: Floats
    moved: Floats
    momentum: Floats

    @staticmethod
    def of(problem: Problem, surrogate: Surrogate) -> "Work":
        like, size = surrogate.likelihood, len(surrogate.likelihood.linear)
        trial = np.empty(size + len(problem.laws))
        return Work(Scratch.of(problem), like.blank(), like.blank(), trial, *np.empty((3, size)))


@leaf
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@leaf
def _chance(log_ratio: float) -> float:
    return math.exp(min(log_ratio, 0.0)) if log_ratio > -math.inf else 0.0


@leaf
def _propose(rng: np.random.Generator, tuning: Tuning, j: int, old: float) -> tuple[float, float]:
    """A new value, and the log ratio of the backward proposal's density to the forward one's."""
    noise = rng.standard_normal()
    if tuning.rate > 0.0 or rng.random() > _LEAP_SHARE:
        return old + tuning.steps[j] * noise, 0.0
    noise /= math.sqrt(-0.5 * math.log((1.0 - rng.random()) * (1.0 - rng.random())))
    back = (old - tuning.centres[j]) / tuning.spreads[j]
    log_ratio = 2.5 * math.log((4.0 + noise * noise) / (4.0 + back * back))
    return tuning.centres[j] + tuning.spreads[j] * noise, log_ratio


@leaf
def _fly(
    rng: np.random.Generator, problem: Problem, factor: Quadratic, step: float, work: Work
) -> tuple[float, float]:
    """About a quarter turn from `work.trial`. Returns the log density, and the kinetic energy lost.

    Kicks of tan(ε/2) and drifts of sin ε rotate a standard normal exactly. The step is now and
    then much shorter, so that no region of high curvature can hold a chain.
    """
    momentum, force, size = work.momentum, work.scratch.gradient, len(work.momentum)
    angle = 1.2 + 0.7 * rng.random()
    step *= 0.3 if rng.random() < 0.1 else 1.0
    count = min(int(angle / step) + 1, MOST_STEPS)
    step = min(step, angle / count)
    kick, drift = math.tan(0.5 * step), math.sin(step)
    for i in range(size):
        momentum[i], work.moved[i] = rng.standard_normal(), work.deviates[i]
    before, height = dot(momentum, momentum), 0.0
    for done in range(count + 1):
        height = log_density(problem, work.trial, work.scratch, done == count, size > 0)
        whiten(factor, force)
        for i in range(size):
            momentum[i] += (2.0 if 0 < done < count else 1.0) * kick * force[i]
        if done < count:
            for i in range(size):
                work.moved[i] += drift * momentum[i]
            colour(factor, work.moved, work.trial)
    return height, 0.5 * (before - dot(momentum, momentum))


@kernel
def advance(
    rng: np.random.Generator,
    problem: Problem,
    surrogate: Surrogate,
    tuning: Tuning,
    work: Work,
    position: Floats,
    out: Floats,
) -> None:
    """Advance `position` by one sweep for each row of `out`, and record it there."""
    factor, spare, trial, steps = work.factor, work.spare, work.trial, tuning.steps
    size, last = len(work.deviates), len(problem.laws)
    log_root = factorise(problem, surrogate, position, work.scratch, factor)
    standardise(factor, position, work.deviates)
    height = log_density(problem, position, work.scratch, size >= 0, size < 0)
    for sweep in range(len(out)):
        for j in range(last + tuning.hamiltonian):
            _copy(position, trial)
            tows, new_root = j < last - (surrogate.share == 0.0), log_root
            if j == last:
                new_height, log_ratio = _fly(rng, problem, factor, steps[j], work)
            else:
                trial[size + j], log_ratio = _propose(rng, tuning, j, position[size + j])
                new_height = log_law(problem.laws[j], trial[size + j])
                if new_height > -math.inf:
                    if tows:
                        new_root = factorise(problem, surrogate, trial, work.scratch, spare)
                        colour(spare, work.deviates, trial)
                    new_height = log_density(problem, trial, work.scratch, size >= 0, size < 0)
            chance = _chance(new_height - height + log_ratio + log_root - new_root)
            if rng.random() < chance:
                height, log_root = new_height, new_root
                _copy(trial, position)
                if j == last:
                    _copy(work.moved, work.deviates)
                elif tows:
                    factor, spare = spare, factor
            target, longest = (0.85, 1.0) if j == last else (0.44, 10.0)
            steps[j] = min(steps[j] * math.exp(tuning.rate * (chance - target)), longest)
        _copy(position, out[sweep])
