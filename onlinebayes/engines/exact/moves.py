"""One sweep: a Metropolis move of each hyperparameter, then a Hamiltonian move of θ.

When a hyperparameter moves, θ keeps its deviates and so moves with it. Both moves are accepted on
the true density, so the Gaussian surrogate cannot bias them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.exact.density import Scratch, log_density
from onlinebayes.engines.exact.surrogate import Quadratic, Surrogate, colour, factorise
from onlinebayes.engines.exact.target import Target
from onlinebayes.errors import DataError
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.arrow import standardise, whiten
from onlinebayes.numerics.components import HIGH, LOW
from onlinebayes.numerics.jit import kernel, leaf, spliced
from onlinebayes.numerics.linalg import copy_vector, dot

MOST_LEAPFROGS = 60  # bounds a draw's cost while the step is still tiny

_INDEPENDENT_SHARE = 0.75  # of proposals; random-walk ones guard against a poorly fitted t law
_LEAST_ANGLE, _ANGLE_RANGE = 1.2, 0.7  # about π/2, at which a normal's draws are independent
_SHORT_SHARE, _SHORTENING = 0.1, 0.3  # so that no region of high curvature can hold a chain

# Steps adapt toward these acceptance rates, up to these lengths.
_WALK_ACCEPTANCE, _LONGEST_WALK = 0.44, 10.0
_HAMILTONIAN_ACCEPTANCE, _LONGEST_LEAPFROG = 0.85, 1.0

_UNUSED_RNG = np.random.default_rng(0)


class Proposals(NamedTuple):
    """`steps` has a random-walk sd for each hyperparameter, then the leapfrog step.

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
    def of(target: Target, surrogate: Surrogate) -> "Work":
        factors = surrogate.likelihood.blank(), surrogate.likelihood.blank()
        trial = np.empty(target.size + len(target.components.laws))
        return Work(Scratch.of(target), *factors, trial, *np.empty((3, target.size)))


@leaf
def _propose(
    rng: np.random.Generator, proposals: Proposals, j: int, old: float
) -> tuple[float, float]:
    """A new value, and the log ratio of the backward proposal's density to the forward one's."""
    noise = rng.standard_normal()
    if proposals.rate > 0.0 or rng.random() > _INDEPENDENT_SHARE:
        return old + proposals.steps[j] * noise, 0.0
    noise /= math.sqrt(-0.5 * math.log((1.0 - rng.random()) * (1.0 - rng.random())))
    back = (old - proposals.centres[j]) / proposals.spreads[j]
    log_ratio = 2.5 * math.log((4.0 + noise * noise) / (4.0 + back * back))
    return proposals.centres[j] + proposals.spreads[j] * noise, log_ratio


@leaf
def _propose_atom(rng: np.random.Generator, atoms: Floats, step: float, old: float) -> float:
    """Any atom or a near one, by a symmetric rule. Past either end it is infinite."""
    if rng.random() < 0.5:
        return atoms[int(rng.random() * len(atoms))]
    place = 0
    for j in range(len(atoms)):
        if abs(atoms[j] - old) < abs(atoms[place] - old):
            place = j
    noise = rng.standard_normal()
    place += int(step * noise) + (1 if noise > 0 else -1)
    return atoms[place] if 0 <= place < len(atoms) else math.inf


@spliced
def _leapfrog(
    rng: np.random.Generator,
    family: Family,
    target: Target,
    factor: Quadratic,
    step: float,
    work: Work,
) -> tuple[float, float]:
    """About a quarter turn from `work.trial`. Returns the log density, and the kinetic energy lost.

    Kicks of tan(ε/2) and drifts of sin ε rotate a standard normal exactly.
    """
    momentum = work.momentum
    force = work.scratch.gradient
    size = len(momentum)
    angle = _LEAST_ANGLE + _ANGLE_RANGE * rng.random()
    step *= _SHORTENING if rng.random() < _SHORT_SHARE else 1.0
    count = min(int(angle / step) + 1, MOST_LEAPFROGS)
    step = min(step, angle / count)
    kick = math.tan(0.5 * step)
    drift = math.sin(step)
    for i in range(size):
        momentum[i] = rng.standard_normal()
        work.moved[i] = work.deviates[i]
    before = dot(momentum, momentum)
    height = 0.0
    for done in range(count + 1):
        height = log_density(family, target, work.trial, work.scratch, done == count, size > 0)
        whiten(factor.matrix, force)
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
    family: Family,
    target: Target,
    surrogate: Surrogate,
    proposals: Proposals,
    work: Work,
    position: Floats,
    out: Floats,
) -> bool:
    """Advance `position` by one sweep for each row of `out`, and record it there.

    With no rows, it serves `place`: a kernel of its own would compile the solver a second time.
    Returns whether the surrogate could be factorised at the start.
    """
    factor, spare, trial, scratch = work.factor, work.spare, work.trial, work.scratch
    steps = proposals.steps
    laws = target.components.laws
    atoms = target.atoms
    size = len(work.deviates)
    yes, no = size >= 0, size < 0  # literals would have Numba compile `log_density` again
    log_root = factorise(surrogate, position, scratch.level, factor)
    standardise(factor.matrix, position, work.deviates)
    for i in range(size):
        work.deviates[i] -= factor.linear[i]
    if not len(out):
        colour(factor, work.moved, position)
        return not math.isnan(log_root)
    height = log_density(family, target, position, scratch, yes, no)
    for sweep in range(len(out)):
        for j in range(len(laws) + proposals.hamiltonian):
            is_dispersion = j == len(laws) - 1
            is_theta = j == len(laws)
            if is_dispersion and len(atoms) == 1:
                continue
            refactorises = not (is_theta or (is_dispersion and surrogate.share == 0.0))
            copy_vector(position, trial)
            new_height, new_root, log_ratio = -math.inf, log_root, 0.0
            if is_theta:
                new_height, log_ratio = _leapfrog(rng, family, target, factor, steps[j], work)
            else:
                if is_dispersion and len(atoms):
                    trial[size + j] = _propose_atom(rng, atoms, steps[j], position[size + j])
                else:
                    trial[size + j], log_ratio = _propose(rng, proposals, j, position[size + j])
                if laws[j, LOW] <= trial[size + j] <= laws[j, HIGH]:
                    if refactorises:
                        new_root = factorise(surrogate, trial, scratch.level, spare)
                        colour(spare, work.deviates, trial)
                    new_height = log_density(family, target, trial, scratch, yes, no)
            log_ratio += new_height - height + log_root - new_root
            chance = math.exp(min(log_ratio, 0.0)) if log_ratio > -math.inf else 0.0
            if rng.random() < chance:
                height, log_root = new_height, new_root
                copy_vector(trial, position)
                if is_theta:
                    copy_vector(work.moved, work.deviates)
                elif refactorises:
                    factor, spare = spare, factor
            wanted = _HAMILTONIAN_ACCEPTANCE if is_theta else _WALK_ACCEPTANCE
            longest = _LONGEST_LEAPFROG if is_theta else _LONGEST_WALK
            steps[j] = min(steps[j] * math.exp(proposals.rate * (chance - wanted)), longest)
        copy_vector(position, out[sweep])
    return not math.isnan(log_root)


def place(
    family: Family, target: Any, surrogate: Surrogate, position: Floats, deviates: Floats
) -> Floats:
    """Give θ these deviates, in place, and return those that it had."""
    work = Work.of(target, surrogate)
    work.moved[:] = deviates
    unused = Proposals(work.trial, work.trial, work.trial, 0.0, False)
    no_sweeps = np.empty((0, len(position)))
    if not advance(_UNUSED_RNG, family, target, surrogate, unused, work, position, no_sweeps):
        raise DataError("The posterior is too narrow to sample. Drop collinear terms.")
    return work.deviates
