"""Iterate theta, its smoothing, kappa and the drifts' sds to a joint mode on the live rows."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import sweep as passes
from onlinebayes.engines.streaming.drift.spreads import Quadratic, Spreads
from onlinebayes.engines.streaming.drift.window import Sums, Window
from onlinebayes.engines.streaming.fit import Solution, Solver, Tuning
from onlinebayes.engines.streaming.statistics import PlainSums
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_PROBES = 16
_LONGEST_MOVE = 2.0  # of any row's eta in one step
_MOST_STEPS = 100


@saved("drift_estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """Theta's mean, a thin root of its covariance, its smoothing, and the log spreads."""

    mean: Floats
    probes: Floats
    tuning: Tuning
    logs: Floats

    def carried(self, layout: Layout, before: Layout) -> "Estimate":
        if layout.same_columns(before):
            return self
        forward = layout.transfer(before)
        return replace(self, mean=forward @ self.mean, probes=forward @ self.probes)


class DriftFit(NamedTuple):
    """`scored` is the log spreads before the last step, and the live rows' scores there."""

    solver: Solver
    solution: Solution
    estimate: Estimate
    levels: Levels
    spreads: Spreads
    evidence: Quadratic
    scored: tuple[Floats, Floats]
    converged: bool

    @property
    def table(self) -> Floats:
        return self.spreads.table(self.estimate.logs)


def fit(window: Window, spreads: Spreads, guess: Estimate | None, slack: float) -> DriftFit:
    """Newton steps, until one is within about `slack` posterior sds of where the next would end."""
    solver = Solver(window.spec, window.layout, PlainSums(window.sums.gram, *window.sums.totals))
    now = _first(window, spreads, solver) if guess is None else guess
    logs = now.logs.clip(spreads.low, spreads.high)
    mean, probes, tuning, pace = now.mean, now.probes, now.tuning, _Pace(len(logs))
    for count in range(1, _MOST_STEPS + 1):
        done = window.filter(spreads.table(logs), logs, mean)
        doubts = _squares(done.innovations @ probes)
        solution = solver.solve(_sites(window.summed(done, doubts)), tuning)
        target, tuning = solution.posterior.mean, solution.tuning
        probes = solver.basis.transform @ (solution.root @ _mixer(len(solution.root)))
        moved = done.innovations @ np.column_stack([target - mean, probes])
        length = min(1.0, _LONGEST_MOVE / (np.abs(moved[:, 0]).max() + 1e-300))
        mean = mean + length * (target - mean)
        if length < 1 and count < _MOST_STEPS:
            continue
        weights, after = window.shares * done.found[passes.CURVATURE], _squares(moved[:, 1:])
        remainder = (moved[:, 0] ** 2 + np.abs(after.clip(0, 2) - doubts.clip(0, 2))) / 2
        error = weights @ (done.found[passes.SKEW] * remainder) ** 2 / (1 + weights @ after)
        scored = logs, window.scores(spreads, logs, mean, probes)
        evidence = window.evidence(*scored)
        step, precision = spreads.step(evidence)
        far = np.abs(step) > slack * np.maximum(precision.diagonal() ** -0.5, 0.25)
        converged = error < (slack / 2) ** 2 and not far.any() and (solution.settled or slack > 0.1)
        logs = (logs + pace.adjusted(step)).clip(spreads.low, spreads.high)
        if converged:
            break
    evidence = evidence.moved(logs)
    tuning = replace(tuning, kappa=spreads.kappa(evidence))
    estimate, solution = Estimate(mean, probes, tuning, logs), solution._replace(tuning=tuning)
    parts = done.levels, spreads, evidence, scored, bool(converged)
    return DriftFit(solver, solution, estimate, *parts)


def freeze(window: Window, found: DriftFit) -> tuple[Levels, Sums]:
    """What the first of a fit's rows leave behind, with their sites where it has put them."""
    mean, probes, logs = found.estimate.mean, found.estimate.probes, found.estimate.logs
    done = window.filter(found.table, logs, mean)
    sums = window.summed(done, _squares(done.innovations @ probes))
    evidence = window.evidence(found.scored[0], found.scored[1][:, : len(window.rows)])
    return done.levels, replace(sums, spreads=evidence)


def _squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)


def _first(window: Window, spreads: Spreads, solver: Solver) -> Estimate:
    """The prior's mean, which is the log of the mean count."""
    fixed = solver.basis.transform[:, : solver.basis.n_fixed]
    mean = fixed @ np.linalg.solve(*solver.fixed_prior)
    return Estimate(mean, np.zeros((len(mean), 1)), Tuning.start(window.spec), spreads.first)


@functools.lru_cache(8)
def _mixer(size: int) -> Floats:
    """A thin matrix M with E[MM'] = I: the identity, or fixed random signs."""
    if size <= _PROBES:
        return np.eye(size, max(size, 1))
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, _PROBES)) / np.sqrt(_PROBES)


class _Pace:
    """Scores can misjudge a curvature, so steps that creep are lengthened and those that swing
    are shortened."""

    def __init__(self, size: int) -> None:
        self._gains, self._last = np.ones(size), np.full(size, np.inf)

    def adjusted(self, step: Floats) -> Floats:
        ratios = step / np.where(self._last == 0, np.inf, self._last)
        self._gains = (self._gains / (1 - ratios).clip(0.5, 3)).clip(0.05, 100)
        self._last = step
        return (self._gains * step).clip(-1, 1)


def _sites(sums: Sums) -> tuple[Floats, Floats]:
    """As the solver takes them. No groups are eliminated."""
    return np.column_stack([sums.precision / 2, sums.linear]), np.zeros(
        (0, 0, len(sums.linear) + 1)
    )
