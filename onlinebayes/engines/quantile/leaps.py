"""The sweep of a model whose design is dense: leaps, and now and then a Gibbs step.

With σ integrated out, −log likelihood is (a + n) log(b + loss). It is split into the
approximation's quadratic, the *surrogate*, and a small *excess*. A leap follows the Hamiltonian
flow of surrogate × prior, a rotation, for about a quarter turn, which makes it a nearly independent
Gaussian proposal. A Metropolis test on the exact loss ends it. Where the posterior is far from
Gaussian, a leap also takes *kicks* from the gradient of the excess along its way. A heavy tail,
which leaps explore slowly, gets random-walk *strides* of its own.

Each block's sd moves under the surrogate too, and is then tested against the excess.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.folding import Fold, far_loss, near_gradient, near_loss
from onlinebayes.engines.quantile.gibbs import add_prior, draw_scale, folded_gibbs, move_sd
from onlinebayes.engines.quantile.problem import Prior, Problem, penalties
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel, leaf, subroutine
from onlinebayes.numerics.linalg import cholesky, dot, solve_lower, solve_transposed

STRIDES = 3  # along each tail
_KICK_REACH = 4.5  # rows beyond it seldom change sign
_SD_STEPS = 8  # between tests of the excess, which cost more


class Surrogate(NamedTuple):
    """The log likelihood, roughly, at a move δ from the centre: pull'δ − δ' information δ / 2."""

    information: Floats
    pull: Floats
    axes: Floats  # in a block's rows, the eigenvectors of its stretched `information`
    strengths: Floats  # and their eigenvalues


def surrogate_of(problem: Problem, approximation: Approximation) -> Surrogate:
    """The quadratic that, with the prior, peaks at the approximation's mean."""
    prior, mean = problem.prior, approximation.mean
    pull = prior.precision @ mean + penalties(problem, approximation.sds) * mean - prior.linear
    information = approximation.curvature.information
    axes, strengths = np.zeros_like(information), np.zeros(len(mean))
    for start, stop in prior.blocks:
        block = slice(start, stop)
        stretched = (
            information[block, block] * prior.stretches[block] * prior.stretches[block, None]
        )
        strengths[block], axes[block, : stop - start] = np.linalg.eigh(stretched)
    return Surrogate(information, pull, axes, np.maximum(strengths, 0.0))


class Schedule(NamedTuple):
    """What one sweep does."""

    leaps: int  # without kicks
    kicks: int  # in one more leap; zero for no such leap
    gibbs_chance: float
    tails: Floats  # directions, a row each and one sd long, along which to take random strides


@kernel
def run_leaps(
    rng: np.random.Generator,
    fold: Fold,
    surrogate: Surrogate,
    prior: Prior,
    schedule: Schedule,
    position: Floats,
    out: Floats,
) -> None:
    """Advance `position` by one sweep for each row of `out`, and record it there."""
    size, rows = len(fold.centre), len(fold.residuals)
    sds, crossings = position[size:-1], np.empty(len(fold.gaps), np.float32)
    move, proposal, peak = np.empty(size), np.empty(size), np.empty(size)
    velocity, force, factor = np.empty(size), np.empty(size), np.empty((size, size))
    for j in range(size):
        move[j] = position[j] - fold.centre[j]
    change, excess = _evaluate(fold, surrogate, prior, move, crossings)
    usable = False
    for sweep in range(len(out)):
        if rng.random() < schedule.gibbs_chance:
            scale = draw_scale(rng, prior, rows, fold.loss + change)
            folded_gibbs(rng, fold, prior, scale, sds, move)
            change, excess = _evaluate(fold, surrogate, prior, move, crossings)

        for block in range(len(sds)):
            sd = _propose_sd(rng, fold.centre, surrogate, prior, block, sds[block], move, proposal)
            new_change, new_excess = _evaluate(fold, surrogate, prior, proposal, crossings)
            if new_excess - excess < rng.standard_exponential():
                move, proposal, change, excess = proposal, move, new_change, new_excess
                sds[block] = sd
        if sweep == 0 or len(sds):
            usable = _condition(fold.centre, surrogate, prior, sds, factor, peak)

        for leap in range((schedule.leaps + (schedule.kicks > 0)) * usable):
            kicks = schedule.kicks if leap == schedule.leaps else 0
            for j in range(size):
                proposal[j], velocity[j] = move[j], rng.standard_normal()
            solve_transposed(factor, velocity)
            angle, work = math.pi * (0.45 + 0.2 * rng.random()), 0.0
            turn = angle / max(kicks, 1)
            for kick in range(kicks):
                _rotate(proposal, velocity, peak, turn if kick else 0.5 * turn)
                _excess_gradient(fold, surrogate, prior, proposal, crossings, force)
                work += _kick(factor, force, turn, velocity)
            _rotate(proposal, velocity, peak, 0.5 * turn if kicks else turn)
            new_change, new_excess = _evaluate(fold, surrogate, prior, proposal, crossings)
            if new_excess - excess + work < rng.standard_exponential():
                move, proposal, change, excess = proposal, move, new_change, new_excess

        for stride in range(STRIDES * len(schedule.tails) * usable):
            length = 3.0 * rng.standard_normal() * math.exp(0.5 * rng.standard_normal())
            for j in range(size):
                proposal[j] = move[j] + length * schedule.tails[stride // STRIDES, j]
            work = _gaussian_energy(factor, peak, proposal) - _gaussian_energy(factor, peak, move)
            new_change, new_excess = _evaluate(fold, surrogate, prior, proposal, crossings)
            if new_excess - excess + work < rng.standard_exponential():
                move, proposal, change, excess = proposal, move, new_change, new_excess

        for j in range(size):
            position[j] = fold.centre[j] + move[j]
        position[-1] = draw_scale(rng, prior, rows, fold.loss + change)
        for j in range(len(position)):
            out[sweep, j] = position[j]


@leaf
def _evaluate(
    fold: Fold, surrogate: Surrogate, prior: Prior, move: Floats, crossings: Floats
) -> tuple[float, float]:
    """The exact change in loss from the centre, and the excess."""
    change = near_loss(fold, move, crossings, math.inf)[0] + far_loss(fold, move)
    if prior.fixed_scale > 0.0:
        excess = change / prior.fixed_scale
    else:
        growth = max(change, -fold.loss) / (prior.rate + fold.loss)
        excess = (prior.shape + len(fold.residuals)) * math.log1p(growth)
    for j in range(len(move)):
        excess += move[j] * (surrogate.pull[j] - 0.5 * dot(surrogate.information[j], move))
    return change, excess


@leaf
def _excess_gradient(
    fold: Fold, surrogate: Surrogate, prior: Prior, move: Floats, crossings: Floats, out: Floats
) -> None:
    """It omits distant rows: any force that depends on the position alone leaves a leap exact."""
    change, count = near_loss(fold, move, crossings, _KICK_REACH)
    near_gradient(fold, crossings, count, out)
    scale = prior.fixed_scale
    if scale == 0.0:
        scale = (prior.rate + max(fold.loss + change, 0.0)) / (prior.shape + len(fold.residuals))
    for j in range(len(move)):
        out[j] = out[j] / scale + surrogate.pull[j] - dot(surrogate.information[j], move)


@leaf
def _condition(
    centre: Floats, surrogate: Surrogate, prior: Prior, sds: Floats, factor: Floats, peak: Floats
) -> bool:
    """Find the factor of the precision of surrogate × prior, and the move to its peak."""
    size = len(centre)
    for i in range(size):
        for j in range(size):
            factor[i, j] = 0.0
    add_prior(prior, sds, factor)
    for i in range(size):
        peak[i] = surrogate.pull[i] + prior.linear[i] - dot(factor[i], centre)
        for j in range(size):
            factor[i, j] += surrogate.information[i, j]
    if not cholesky(factor):
        return False
    solve_lower(factor, peak)
    solve_transposed(factor, peak)
    return True


@leaf
def _gaussian_energy(factor: Floats, peak: Floats, move: Floats) -> float:
    total = 0.0
    for j in range(len(move)):
        whitened = 0.0
        for i in range(j, len(move)):
            whitened += factor[i, j] * (move[i] - peak[i])
        total += 0.5 * whitened * whitened
    return total


@inline
def _rotate(move: Floats, velocity: Floats, peak: Floats, angle: float) -> None:
    cosine, sine = math.cos(angle), math.sin(angle)
    for j in range(len(move)):
        away = move[j] - peak[j]
        move[j] = peak[j] + cosine * away + sine * velocity[j]
        velocity[j] = cosine * velocity[j] - sine * away


@leaf
def _kick(factor: Floats, force: Floats, duration: float, velocity: Floats) -> float:
    """Push the velocity against a gradient, which is spoiled. Returns the kinetic energy gained."""
    work = -duration * dot(force, velocity)
    solve_lower(factor, force)
    work += 0.5 * duration * duration * dot(force, force)
    solve_transposed(factor, force)
    for j in range(len(force)):
        velocity[j] -= duration * force[j]
    return work


@subroutine
def _propose_sd(
    rng: np.random.Generator,
    centre: Floats,
    surrogate: Surrogate,
    prior: Prior,
    block: int,
    sd: float,
    move: Floats,
    proposal: Floats,
) -> float:
    """A move of one block and its sd that is reversible for surrogate × prior."""
    start, stop = prior.blocks[block, 0], prior.blocks[block, 1]
    pulls, effects = np.zeros(stop - start), np.zeros(stop - start)
    for j in range(len(move)):
        proposal[j] = move[j]
    for j in range(start, stop):
        gradient = (surrogate.pull[j] - dot(surrogate.information[j], move)) * prior.stretches[j]
        effect = (centre[j] + move[j]) / prior.stretches[j]
        for k in range(stop - start):
            effects[k] += surrogate.axes[j, k] * effect
            pulls[k] += surrogate.axes[j, k] * gradient
    strengths = surrogate.strengths[start:stop]
    for k in range(stop - start):
        pulls[k] += strengths[k] * effects[k]
    sd = move_sd(rng, strengths, pulls, effects, sd, prior.block_scales[block], _SD_STEPS)
    for j in range(start, stop):
        proposal[j] = dot(effects, surrogate.axes[j]) * prior.stretches[j] - centre[j]
    return sd
