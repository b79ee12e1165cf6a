"""The sweep of a model whose design is dense: Hamiltonian moves, and now and then a Gibbs step.

With σ integrated out, −log likelihood is (a + n) log(b + loss). It is split into the
approximation's quadratic, the *surrogate*, and a small *excess*. As in split Hamiltonian Monte
Carlo, a trajectory follows the exact flow of surrogate × prior, which is a rotation. A quarter turn
makes a nearly independent Gaussian proposal, and a Metropolis test on the exact loss ends it. Where
the posterior is far from Gaussian, the gradient of the excess *kicks* the velocity along the way. A
heavy tail, which trajectories explore slowly, gets random-walk steps of its own.

Each variance component moves under the surrogate too, and is then tested against the excess.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.gibbs import draw_scale, fill_prior, reduced_gibbs
from onlinebayes.engines.quantile.hamiltonian.reduced_loss import (
    ReducedLoss,
    far_loss,
    length_of,
    near_gradient,
    near_loss,
)
from onlinebayes.engines.quantile.hamiltonian.surrogate import Surrogate, set_span, span_likelihood
from onlinebayes.engines.quantile.target import QuantilePrior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import parameter_range
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.numerics.linalg import cholesky, copy_vector, dot, solve_lower, solve_transposed
from onlinebayes.numerics.variance_moves import move_span, take_logs, undo_logs

WALK_STEPS = 3  # along each tail
_KICK_REACH = 4.5  # rows beyond it seldom change sign
_LEAST_TURN, _TURN_RANGE = 0.45, 0.2  # in half turns: a little past a quarter, to undo rejections
_WALK_SDS, _WALK_LOG_SD = 3.0, 0.5  # long and assorted, since a tail's length is unknown


class Schedule(NamedTuple):
    """What one sweep does."""

    rotations: int  # trajectories without kicks
    kicks: int  # in one more trajectory; zero for none
    gibbs_chance: float
    tails: Floats  # directions, a row each and one sd long, for random-walk steps


@kernel
def run_hamiltonian(
    rng: np.random.Generator,
    reduced: ReducedLoss,
    surrogate: Surrogate,
    prior: QuantilePrior,
    schedule: Schedule,
    position: Floats,
    out: Floats,
    any_spans: bool | None,
    correlations: bool | None,
) -> None:
    """Advance `position` by one sweep for each row of `out`, and record it there.

    The last two arguments are as in `Needs`.
    """
    size = len(reduced.centre)
    rows = len(reduced.residuals)
    spans, laws = prior.components
    parameters = position[size:-1]
    proposed = np.empty(len(position) - size - 1)
    prior_precision = prior.precision
    if any_spans is not None:
        widest = surrogate.strengths.shape[1]
        prior_precision = np.empty((size, size))
        scratch = np.zeros((2, widest, widest))
    crossings = np.empty(len(reduced.gaps), np.float32)
    move = np.empty(size)
    proposal = np.empty(size)
    peak = np.empty(size)
    velocity = np.empty(size)
    force = np.empty(size)
    factor = np.empty((size, size))
    for j in range(size):
        move[j] = position[j] - reduced.centre[j]
    change, excess = _evaluate(reduced, surrogate, prior, move, crossings)
    usable = False
    for sweep in range(len(out)):
        if any_spans is not None:
            take_logs(spans, parameters)
            if sweep == 0:
                fill_prior(prior, parameters, scratch, prior_precision)
        if rng.random() < schedule.gibbs_chance:
            scale = draw_scale(rng, prior, rows, reduced.loss + change)
            reduced_gibbs(rng, reduced, prior, scale, prior_precision, move)
            change, excess = _evaluate(reduced, surrogate, prior, move, crossings)

        if any_spans is not None:
            for s in range(len(spans)):
                first, last = parameter_range(spans, s)
                copy_vector(parameters, proposed)
                likelihood = span_likelihood(reduced.centre, surrogate, prior, s, move)
                move_span(rng, likelihood, laws[first:last], proposed[first:last], correlations)
                copy_vector(move, proposal)
                set_span(reduced.centre, surrogate, prior, s, likelihood.values, proposal)
                new_change, new_excess = _evaluate(reduced, surrogate, prior, proposal, crossings)
                if new_excess - excess < rng.standard_exponential():
                    move, proposal, change, excess = proposal, move, new_change, new_excess
                    copy_vector(proposed, parameters)
            fill_prior(prior, parameters, scratch, prior_precision)
            undo_logs(spans, parameters)
        if sweep == 0 or len(spans):
            usable = _condition(reduced.centre, surrogate, prior, prior_precision, factor, peak)

        for trajectory in range((schedule.rotations + (schedule.kicks > 0)) * usable):
            kicks = schedule.kicks if trajectory == schedule.rotations else 0
            for j in range(size):
                proposal[j] = move[j]
                velocity[j] = rng.standard_normal()
            solve_transposed(factor, velocity)
            angle = math.pi * (_LEAST_TURN + _TURN_RANGE * rng.random())
            work = 0.0
            turn = angle / max(kicks, 1)
            for kick in range(kicks):
                _rotate(proposal, velocity, peak, turn if kick else 0.5 * turn)
                _excess_gradient(reduced, surrogate, prior, proposal, crossings, force)
                work += _kick(factor, force, turn, velocity)
            _rotate(proposal, velocity, peak, 0.5 * turn if kicks else turn)
            new_change, new_excess = _evaluate(reduced, surrogate, prior, proposal, crossings)
            if new_excess - excess + work < rng.standard_exponential():
                move, proposal, change, excess = proposal, move, new_change, new_excess

        for walk in range(WALK_STEPS * len(schedule.tails) * usable):
            length = _WALK_SDS * rng.standard_normal()
            length *= math.exp(_WALK_LOG_SD * rng.standard_normal())
            for j in range(size):
                proposal[j] = move[j] + length * schedule.tails[walk // WALK_STEPS, j]
            work = _gaussian_energy(factor, peak, proposal) - _gaussian_energy(factor, peak, move)
            new_change, new_excess = _evaluate(reduced, surrogate, prior, proposal, crossings)
            if new_excess - excess + work < rng.standard_exponential():
                move, proposal, change, excess = proposal, move, new_change, new_excess

        for j in range(size):
            position[j] = reduced.centre[j] + move[j]
        position[-1] = draw_scale(rng, prior, rows, reduced.loss + change)
        copy_vector(position, out[sweep])


@leaf
def _evaluate(
    reduced: ReducedLoss,
    surrogate: Surrogate,
    prior: QuantilePrior,
    move: Floats,
    crossings: Floats,
) -> tuple[float, float]:
    """The exact change in loss from the centre, and the excess."""
    length = length_of(reduced, move)
    change = near_loss(reduced, move, crossings, length)[0] + far_loss(reduced, move, length)
    if prior.fixed_scale > 0.0:
        excess = change / prior.fixed_scale
    else:
        growth = max(change, -reduced.loss) / (prior.rate + reduced.loss)
        excess = (prior.shape + len(reduced.residuals)) * math.log1p(growth)
    for j in range(len(move)):
        excess += move[j] * (surrogate.pull[j] - 0.5 * dot(surrogate.information[j], move))
    return change, excess


@leaf
def _excess_gradient(
    reduced: ReducedLoss,
    surrogate: Surrogate,
    prior: QuantilePrior,
    move: Floats,
    crossings: Floats,
    out: Floats,
) -> None:
    """It omits distant rows: any force that depends on the position alone leaves a move exact."""
    change, count = near_loss(reduced, move, crossings, min(length_of(reduced, move), _KICK_REACH))
    near_gradient(reduced, crossings, count, out)
    scale = prior.fixed_scale
    if scale == 0.0:
        scale = (prior.rate + max(reduced.loss + change, 0.0)) / (
            prior.shape + len(reduced.residuals)
        )
    for j in range(len(move)):
        out[j] = out[j] / scale + surrogate.pull[j] - dot(surrogate.information[j], move)


@leaf
def _condition(
    centre: Floats,
    surrogate: Surrogate,
    prior: QuantilePrior,
    prior_precision: Floats,
    factor: Floats,
    peak: Floats,
) -> bool:
    """Find the factor of the precision of surrogate × prior, and the move to its peak."""
    for i in range(len(centre)):
        peak[i] = surrogate.pull[i] + prior.linear[i] - dot(prior_precision[i], centre)
        for j in range(i + 1):
            factor[i, j] = prior_precision[i, j] + surrogate.information[i, j]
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
    cosine = math.cos(angle)
    sine = math.sin(angle)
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
