"""Iterate theta, its smoothing and the scales to a joint mode on the live rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.groups import FilteredGroups
from onlinebayes.engines.streaming.drift.scales import ScaleEvidence, Scales
from onlinebayes.engines.streaming.drift.window import WIDEST, DriftSums, Window, mixer, row_squares
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.solver import Solution, Solver
from onlinebayes.engines.streaming.sums import PlainSums
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

ROUGH, FINE = 0.3, 0.02
"""The tolerance, in posterior sds, of a fit that forecasts use and of one that is reported."""

_PROBES = 16  # random directions that stand for theta's covariance
_LONGEST_MOVE = 2.0  # of any row's eta in one step
_MOST_STEPS = 100
_MANY_ROWS = 200_000  # a rough fit of more steps the scales once, and the next fit goes on from it
_LEAST_SD = 0.25  # of a log scale, when judging a step: forecasts hardly feel a sharper one


@saved("drift_estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """Theta's mean, a thin root of its covariance, its smoothing, the log scales, and the
    parameters of the filtered group terms."""

    mean: Floats
    probes: Floats
    hyper: Hyperparameters
    logs: Floats
    groups: Floats

    def carried(self, layout: Layout, before: Layout) -> "Estimate":
        if layout.same_columns(before):
            return self
        forward = layout.transfer(before)
        return replace(self, mean=forward @ self.mean, probes=forward @ self.probes)


class DriftFit(NamedTuple):
    """`scores` are the live rows' at `scored_logs`, the log scales before the last step."""

    solver: Solver
    solution: Solution
    estimate: Estimate
    levels: Levels
    scales: Scales
    evidence: ScaleEvidence
    scored_logs: Floats
    scores: Floats
    groups: FilteredGroups
    group_information: Floats
    converged: bool

    @property
    def table(self) -> Floats:
        return self.scales.table(self.estimate.logs, self.levels)


def fit(live: Window, scales: Scales, guess: Estimate | None, tolerance: float) -> DriftFit:
    """Newton steps, until one ends within `tolerance` of where the next would."""
    solver = Solver(live.spec, live.layout, PlainSums(live.sums.gram, *live.sums.totals))
    groups = FilteredGroups(live.spec, solver.basis)
    start = guess or _prior_estimate(scales, solver, groups)
    spreads = start.groups
    group_gains = _StepGains(len(spreads))
    mean, probes, hyper = start.mean, start.probes, start.hyper
    logs = start.logs.clip(scales.low, scales.high)
    gains = _StepGains(len(logs))
    is_large = len(live.rows) > _MANY_ROWS and live.sums.scales is not None
    one_step = is_large and tolerance >= ROUGH
    for count in range(1, _MOST_STEPS + 1):
        window = live.under(groups, spreads)
        filtered = window.filter(scales.table(logs, window.levels), logs, mean)
        variances = row_squares(filtered.innovations @ probes)
        solution = solver.solve(window.summed(filtered, variances).as_sites(), hyper)
        hyper = solution.hyper
        probes = solver.basis.transform @ (solution.root @ mixer(len(solution.root), _PROBES))
        move = solution.posterior.mean - mean
        moved = filtered.innovations @ np.column_stack([move, probes])
        length = min(1.0, _LONGEST_MOVE / (np.abs(moved[:, 0]).max() + 1e-300))
        mean = mean + length * move
        if length < 1 and count < _MOST_STEPS:
            continue

        information = window.shares * filtered.found[sweep.CURVATURE]
        new_variances = row_squares(moved[:, 1:])
        widening = np.abs(new_variances.clip(0, WIDEST) - variances.clip(0, WIDEST))
        remainder = filtered.found[sweep.SKEW] * (moved[:, 0] ** 2 + widening) / 2
        error = information @ remainder**2 / (1 + information @ new_variances)

        if one_step and error >= (tolerance / 2) ** 2 and count < _MOST_STEPS:
            continue

        scored_logs = logs
        scores = window.scores(scales, logs, mean, probes)
        evidence = window.evidence(logs, scores)
        step, precision = scales.step(evidence)
        group_step, group_information = groups.step(
            spreads, filtered.levels, solution.posterior.dense
        )
        far = _is_far(step, precision, tolerance) or _is_far(
            group_step, group_information, tolerance
        )
        smoothed = solution.settled or tolerance >= ROUGH
        converged = bool(error < (tolerance / 2) ** 2 and (one_step or not far) and smoothed)
        logs = (logs + gains.adjusted(step)).clip(scales.low, scales.high)
        if converged or count == _MOST_STEPS:
            break
        spreads = spreads + group_gains.adjusted(group_step)
    evidence = evidence.moved(logs)
    hyper = replace(hyper, dispersion=scales.dispersion(evidence))
    return DriftFit(
        solver,
        solution._replace(hyper=hyper),
        Estimate(mean, probes, hyper, logs, spreads),
        filtered.levels,
        scales,
        evidence,
        scored_logs,
        scores,
        groups,
        group_information,
        converged,
    )


def freeze(window: Window, found: DriftFit) -> tuple[Levels, DriftSums]:
    """What the first of a fit's rows leave behind, with their sites where it has put them."""
    estimate = found.estimate
    window = window.under(found.groups, estimate.groups)
    filtered = window.filter(found.table, estimate.logs, estimate.mean)
    sums = window.summed(filtered, row_squares(filtered.innovations @ estimate.probes))
    evidence = window.evidence(found.scored_logs, found.scores[:, : len(window.rows)])
    return filtered.levels, replace(sums, scales=evidence)


def _is_far(step: Floats, precision: Floats, tolerance: float) -> bool:
    sds = np.maximum(precision.diagonal() ** -0.5, _LEAST_SD)
    return bool((np.abs(step) > tolerance * sds).any())


def _prior_estimate(scales: Scales, solver: Solver, groups: FilteredGroups) -> Estimate:
    """The prior's mean, which is the log of the mean count."""
    fixed = solver.basis.transform[:, : solver.basis.n_fixed]
    mean = fixed @ np.linalg.solve(*solver.fixed_prior)
    hyper = Hyperparameters.start(solver.spec.family)
    return Estimate(mean, np.zeros((len(mean), 1)), hyper, scales.first, groups.start())


class _StepGains:
    """Scores can misjudge a curvature, so steps that creep are lengthened and those that swing
    are shortened, as by the secant method."""

    _CUTS = 0.5, 3.0  # one step may at most double a gain, or cut it to a third
    _GAINS = 0.05, 100.0

    def __init__(self, size: int) -> None:
        self._gains = np.ones(size)
        self._last = np.full(size, np.inf)

    def adjusted(self, step: Floats) -> Floats:
        ratios = step / np.where(self._last == 0, np.inf, self._last)
        self._gains = (self._gains / (1 - ratios).clip(*self._CUTS)).clip(*self._GAINS)
        self._last = step
        return (self._gains * step).clip(-1, 1)
