"""Hamiltonian Monte Carlo on many chains at once, which learn their tuning from one another.

Arrays have the chains along their last axis. The random numbers are fixed, so that nearly equal
laws get nearly equal draws.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.ridges import Course, Ridge

CHAINS = 128

_FIRST_STEP = 0.5
_LONGEST_STEP = 0.75
_JITTER = 0.3, 1.4  # short steps get past a steep wall, and long ones cross a flat tail
_ACCEPTANCE = 0.8
_MOST_LEAPFROGS = 10  # steps so short are on a ridge, along which slides are quicker
_LEAPFROGS_A_SLIDE = 4

# A move lasts a quarter turn of a standard normal law, and up to this much longer as steps shorten:
# a narrow ridge that curves is longer than it is wide.
_LONGEST_DETOUR = 1.0

_WALKING_SHARE = 0.25  # of the hyperparameters' proposals. The others are independent draws.
_PROPOSAL_FREEDOM = 4  # of their t law
_MOST_MOVED = 3  # hyperparameters in one move: each takes an evaluation
_DRAWS_A_COORDINATE = 3  # with fewer, a covariance is too noisy to shape the moves


class Evaluation(NamedTuple):
    """The log density's `values`, and its `gradients` in the deviates.

    The deviates stand for some `coefficients`, in which it has the `slopes`, and some `effects`.
    """

    values: Floats
    gradients: Floats
    coefficients: Floats
    slopes: Floats
    effects: Floats


class Target(Protocol):
    """A law of *deviates* that are roughly standard normal, whatever the *hyperparameters*.

    The first `n_shared` deviates may be far from that. An evaluation at one point has this `cost`.
    The law may be stretched along `ridges` in those deviates.
    `reported @ coefficients` are what has to be known well.
    """

    n_shared: int
    n_deviates: int
    cost: float
    ridges: list[Ridge]
    reported: Floats

    def first_hyperparameters(self) -> tuple[Floats, Floats]:
        """Their rough means and sds."""

    def given(self, hyperparameters: Floats) -> Callable[[Floats], Evaluation]: ...

    def adapt(self, deviates: Floats) -> float:
        """Be more exact about these draws of the shared deviates, and return what that cost."""


class Draw(NamedTuple):
    """One for each chain, of the shared deviates and of the log density's gradient in them."""

    deviates: Floats
    gradients: Floats
    hyperparameters: Floats
    coefficients: Floats
    slopes: Floats

    @staticmethod
    def joined(draws: Sequence["Draw"]) -> "Draw":
        return Draw._make(map(np.hstack, zip(*draws, strict=True)))


class Moments(NamedTuple):
    """`residuals` are the part of each draw that still adds Monte Carlo error."""

    mean: Floats
    cov: Floats
    residuals: Floats


def moves_for_covariance(size: int) -> int:
    """The fewest that give one of so many coordinates."""
    return math.ceil(_DRAWS_A_COORDINATE * size / CHAINS) + 1


def controlled_moments(draws: Floats, gradients: Floats) -> Moments:
    """With the log density's gradients as control variates, so that a normal law has no error.

    By Stein's identity the gradients have a mean of zero, and a covariance of −I with the draws.
    """
    count = draws.shape[1]
    mean = draws.mean(axis=1)
    deviations = draws - mean[:, None]
    if count < _DRAWS_A_COORDINATE * len(draws):
        return Moments(mean, deviations @ deviations.T / count, deviations)
    mean_gradient = gradients.mean(axis=1)
    sizes = gradients.std(axis=1) + 1e-300
    scaled = (gradients - mean_gradient[:, None]) / sizes[:, None]
    regression = np.linalg.lstsq(scaled @ scaled.T, scaled @ deviations.T)[0].T
    residuals = deviations - regression @ scaled
    regression /= sizes
    cov = residuals @ residuals.T / (count - len(draws)) - (regression + regression.T) / 2
    if np.linalg.eigvalsh(cov)[0] <= 0:
        cov = deviations @ deviations.T / count
    return Moments(mean - regression @ mean_gradient, cov, residuals)


class Chains:
    """`present` is the target's evaluation where they stand. `work` is the cost so far."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._rng = np.random.default_rng(0)
        self._step = _FIRST_STEP
        self._centres, self._spreads = target.first_hyperparameters()
        self._root: Floats = np.eye(target.n_shared)
        self._following: Floats = np.zeros((target.n_shared, len(self._centres)))
        self._turn = 0
        self._courses: list[Course] = []
        self.work = 0.0
        noise = self._rng.standard_normal((len(self._centres), CHAINS))
        self._hyperparameters = self._centres[:, None] + self._spreads[:, None] * noise / 2
        self._deviates = self._rng.standard_normal((target.n_deviates, CHAINS))
        self._start()

    def _start(self) -> None:
        self._density = self._target.given(self._hyperparameters)
        self.present = self._density(self._deviates)
        self._have_moved = np.zeros(CHAINS, bool)

    def move(self) -> Draw:
        for _ in range(min(len(self._centres), _MOST_MOVED)):
            self._turn = (self._turn + 1) % len(self._centres)
            self._move_hyperparameter(self._turn)
        if len(self._centres):
            self._density = self._target.given(self._hyperparameters)
        self._move_deviates()
        shared = slice(self._target.n_shared)
        _, gradients, coefficients, slopes, _ = self.present
        own = self._deviates[shared].copy(), gradients[shared].copy()
        return Draw(*own, self._hyperparameters, coefficients, slopes)

    def slide(self) -> None:
        """Along the ridges, where leapfrogs are slow. It needs a call of `adapt` first."""
        shared = slice(self._target.n_shared)
        for course in self._courses * math.ceil(self._n_leapfrogs / _LEAPFROGS_A_SLIDE):
            deviates = self._deviates.copy()
            deviates[shared] += course.moves(deviates[shared], self._rng)
            self.work += CHAINS * self._target.cost
            self._accept(deviates, self._density(deviates), np.zeros(CHAINS))

    def adapt(self, recent: Draw) -> None:
        """To recent draws. A chain that has been stuck since the last time starts from another."""
        self.work += self._target.adapt(recent.deviates)
        deviates = recent.deviates
        self._courses = [Course(each, deviates) for each in self._target.ridges]
        if len(self._centres):
            self._centres = recent.hyperparameters.mean(axis=1)
            self._spreads = recent.hyperparameters.std(axis=1) + 1e-9
            levers = self._levers(recent.hyperparameters)
            levers -= levers.mean(axis=1, keepdims=True)
            self._following = np.linalg.lstsq(levers.T, deviates.T)[0].T
            deviates = deviates - self._following @ levers
        if deviates.shape[1] >= _DRAWS_A_COORDINATE * len(deviates):
            self._root = np.linalg.cholesky(controlled_moments(deviates, recent.gradients).cov)
        if self._have_moved.any():
            others = np.resize(np.flatnonzero(self._have_moved), CHAINS)
            sources = np.where(self._have_moved, np.arange(CHAINS), others)
            self._deviates = self._deviates.take(sources, axis=1)
            self._hyperparameters = self._hyperparameters.take(sources, axis=1)
        self._start()

    def _levers(self, hyperparameters: Floats) -> Floats:
        """What the shared deviates follow: an sd itself, as all small ones are alike."""
        return np.exp(np.minimum(hyperparameters - self._centres[:, None], 1.0))

    def _move_hyperparameter(self, j: int) -> None:
        old = (self._hyperparameters[j] - self._centres[j]) / self._spreads[j]
        noise = self._rng.standard_t(_PROPOSAL_FREEDOM, CHAINS)
        walks = self._rng.random(CHAINS) < _WALKING_SHARE
        odds = (_PROPOSAL_FREEDOM + noise**2) / (_PROPOSAL_FREEDOM + old**2)
        log_ratios = np.where(walks, 0.0, (_PROPOSAL_FREEDOM + 1) / 2 * np.log(odds))
        proposed = self._hyperparameters.copy()
        proposed[j] = self._centres[j] + self._spreads[j] * (noise + walks * old)
        deviates = self._deviates.copy()
        change = self._levers(proposed) - self._levers(self._hyperparameters)
        deviates[: len(self._root)] += self._following @ change
        found = self._target.given(proposed)(deviates)
        self.work += CHAINS * self._target.cost
        accepted, _ = self._accept(deviates, found, log_ratios)
        self._hyperparameters = np.where(accepted, proposed, self._hyperparameters)

    @property
    def _n_leapfrogs(self) -> int:
        duration = math.pi / 2 + _LONGEST_DETOUR * (1 - self._step / _LONGEST_STEP)
        return min(round(duration / self._step), _MOST_LEAPFROGS)

    def _move_deviates(self) -> None:
        """Kicks of tan(ε/2) and drifts of sin ε turn a standard normal law exactly."""
        count = self._n_leapfrogs
        steps = self._step * self._rng.uniform(*_JITTER, CHAINS)
        kicks = np.tan(steps / 2)
        drifts = np.sin(steps)
        shared = slice(len(self._root))
        momenta = self._rng.standard_normal(self._deviates.shape)
        before = np.einsum("ic,ic->c", momenta, momenta)
        deviates = self._deviates.copy()
        found = self.present
        for done in range(count + 1):
            forces = found.gradients * (kicks if done in (0, count) else 2 * kicks)
            forces[shared] = self._root.T @ forces[shared]
            momenta += forces
            if done < count:
                moves = momenta * drifts
                moves[shared] = self._root @ moves[shared]
                deviates += moves
                found = self._density(deviates)
        self.work += CHAINS * count * self._target.cost
        lost = (before - np.einsum("ic,ic->c", momenta, momenta)) / 2
        accepted, chance = self._accept(deviates, found, lost)
        self._have_moved |= accepted
        self._step = min(self._step * math.exp(chance - _ACCEPTANCE), _LONGEST_STEP)

    def _accept(
        self, deviates: Floats, found: Evaluation, log_ratios: Floats
    ) -> tuple[Bools, float]:
        """By Metropolis's rule. Returns which chains did, and their mean chance."""
        log_ratios = log_ratios + found.values - self.present.values
        chances = np.exp(np.where(np.isnan(log_ratios), -np.inf, np.minimum(log_ratios, 0)))
        accepted = self._rng.random(CHAINS) < chances
        self._deviates = np.where(accepted, deviates, self._deviates)
        pairs = zip(found, self.present, strict=True)
        self.present = Evaluation._make(np.where(accepted, new, old) for new, old in pairs)
        return accepted, float(chances.mean())
