"""Iterate theta, its smoothing and the scales to a joint mode on the live rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import fixed_levels, sweep
from onlinebayes.engines.streaming.drift.cell_scoring import cell_evidence, with_runs
from onlinebayes.engines.streaming.drift.groups import FilteredGroups
from onlinebayes.engines.streaming.drift.other_fit import OtherFit
from onlinebayes.engines.streaming.drift.other_parts import OtherEstimate
from onlinebayes.engines.streaming.drift.scale_evidence import NO_COEFFICIENTS, ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import Scales
from onlinebayes.engines.streaming.drift.scoring import MANY_ROWS, Scores, scores_of
from onlinebayes.engines.streaming.drift.step_gains import StepGains
from onlinebayes.engines.streaming.drift.window import (
    WIDEST,
    Filtered,
    Window,
    mixer,
    row_squares,
)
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
_PATIENT_STEPS = 25  # scales that still move are circling on a ridge, so their tolerance then grows
_CELLS_LEEWAY = 1.0  # in sds: no freezing fixes the shared scales, as every fit scores their cells
_LEAST_SD = 0.25  # of a log scale, when judging a step: forecasts hardly feel a sharper one


@saved("drift_estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """Theta's mean, a thin root of its covariance, its smoothing, the log scales, the
    parameters of the filtered group terms, and any other parts of the law. The groups' are
    empty if they are to start afresh. The weights were divided by the `design_effect`."""

    mean: Floats
    probes: Floats
    hyper: Hyperparameters
    logs: Floats
    groups: Floats
    others: OtherEstimate | None = None
    design_effect: float = 1.0

    @property
    def coefficients(self) -> Floats:
        """Of the other parts."""
        return self.others.dense[-1] if self.others else NO_COEFFICIENTS

    def carried(self, layout: Layout, before: Layout) -> "Estimate":
        if layout.same_columns(before):
            return self
        forward = layout.transfer(before)
        return replace(self, mean=forward @ self.mean, probes=forward @ self.probes)


class DriftFit(NamedTuple):
    """`scores`, `filtered`, `shares` and `curvatures` are the live rows', before the last step."""

    solver: Solver
    solution: Solution
    estimate: Estimate
    levels: Levels
    scales: Scales
    evidence: ScaleEvidence
    scores: Scores
    filtered: Filtered
    shares: Floats
    curvatures: Floats
    groups: FilteredGroups
    group_information: Floats
    others: OtherFit | None
    converged: bool

    @property
    def table(self) -> Floats:
        return self.scales.table(self.estimate.logs, self.levels)


def fit(
    live: Window,
    scales: Scales,
    guess: Estimate | None,
    tolerance: float,
    leeway: float,
    n_scored: int | None,
) -> DriftFit:
    """Newton steps, until one ends within `tolerance` of where the next would. For the scales and
    the groups' sds it need only be within the `leeway`.

    With `n_scored` the scales take one step only, from the scores of the first so many rows, and
    the next fit goes on from it. Shared scales then hear of rows only once they are frozen, which
    spares most of the scoring.
    """
    one_step = n_scored is not None
    solver = Solver(live.spec, live.layout, PlainSums(live.sums.gram, *live.sums.totals))
    groups = FilteredGroups(live.spec, solver.basis)
    start = guess or _prior_estimate(scales, solver, groups)
    mean_count = live.sums.totals[0] / live.sums.gram[0, 0]
    others = OtherFit(live.spec, live.others, start.others, mean_count) if live.others else None
    mean, probes, hyper = start.mean, start.probes, start.hyper
    logs = start.logs.clip(scales.low, scales.high)
    gains = StepGains(len(logs))
    spreads = start.groups if len(start.groups) else groups.start()
    group_gains = StepGains(len(spreads))
    group_information: Floats = np.eye(0)
    cells = live.sums.cells
    has_cells = cells is not None and cells.shared == live.shared
    suits_cells = has_cells if one_step else _suits_cells(live, tolerance)
    by_cells = scales.of_motion(live.are_shared) if suits_cells else []
    skipped = by_cells + scales.held
    leeways = np.full(len(logs), leeway)
    leeways[by_cells] = max(leeway, _CELLS_LEEWAY)
    for count in range(1, _MOST_STEPS + 1):
        is_last = count == _MOST_STEPS
        window = live.under(groups, spreads)
        coefficients = others.coefficients if others else NO_COEFFICIENTS
        table = scales.table(logs, window.levels)
        filtered = window.filter(table, logs, mean, coefficients, scored=True)
        variances = row_squares(filtered.innovations @ probes)
        sums = window.summed(filtered, variances)
        fixed = fixed_levels.forgotten(window, table, filtered, sums)
        solution = solver.solve(fixed_levels.for_theta(sums, fixed).as_sites(coefficients), hyper)
        hyper = solution.hyper
        stored_root = solver.basis.transform @ solution.root
        probes = stored_root @ mixer(len(solution.root), _PROBES)
        move = solution.posterior.mean - mean
        moved = filtered.innovations @ move
        length = min(1.0, _LONGEST_MOVE / (np.abs(moved).max() + 1e-300))
        mean = mean + length * move
        if length < 1 and not is_last:
            continue
        error = _remainder(window, filtered, moved, variances, probes)
        is_near = error < (tolerance / 2) ** 2
        if one_step and not is_near and not is_last:
            continue

        scores = scores_of(window, scales, filtered, coefficients, mean, probes, skipped, n_scored)
        evidence = scores.unbiased(scores.live_evidence(window), window).after(window.sums.scales)
        evidence = fixed_levels.for_starts(evidence, fixed, scales, mean, probes)
        history = with_runs(cells, window, filtered) if by_cells and not one_step else cells
        if history:
            evidence = evidence.after(cell_evidence(history, window, scales, logs, mean, probes))
        if others:
            evidence = others.profiled(evidence, mean)
        step, precision = scales.step(evidence)
        is_far = _is_far(step, precision, leeways * max(count / _PATIENT_STEPS, 1))
        logs = (logs + gains.adjusted(step)).clip(scales.low, scales.high)
        if others:
            cross = scores.cross(window, filtered)
            is_far |= others.step(logs - scores.logs, precision, cross, stored_root, tolerance)
        group_step: Floats = np.zeros(len(spreads))
        groups_are_far = False
        if groups.terms:
            dense = solution.posterior.dense
            group_step, group_information = groups.step(spreads, filtered.given_theta(), dense)
            groups_are_far = _is_far(group_step, group_information, tolerance)
            is_far |= _is_far(group_step, group_information, leeway)
        is_smoothed = solution.settled or tolerance >= ROUGH
        converged = bool(is_near and (one_step or not is_far) and is_smoothed)
        if groups.terms and (not (converged or is_last) or groups_are_far):
            spreads = spreads + group_gains.adjusted(group_step)
        if converged or is_last:
            break
        mean = mean + others.theta_move if others else mean
    evidence = evidence.moved(logs)
    hyper = replace(hyper, dispersion=scales.dispersion(evidence))
    other_estimate = others.estimate() if others else None
    return DriftFit(
        solver,
        solution._replace(hyper=hyper),
        Estimate(mean, probes, hyper, logs, spreads, other_estimate, live.design_effect),
        filtered.given_theta(),
        scales,
        evidence,
        scores,
        filtered,
        live.shares,
        live.sites(filtered, variances)[1],
        groups,
        group_information,
        others,
        converged,
    )


def _suits_cells(live: Window, tolerance: float) -> bool:
    """Whether the shared scales may hear of the live rows by their cells, as of frozen ones. That
    spares up to half of the scoring."""
    cells = live.sums.cells
    are_alike = cells is None or cells.shared == live.shared
    return are_alike and tolerance >= ROUGH and len(live.rows) > MANY_ROWS


def _remainder(
    window: Window, filtered: Filtered, moved: Floats, variances: Floats, probes: Floats
) -> float:
    """How far theta's next step would go, in squared sds, now that each row's eta has `moved` and
    its variance from theta is that of the `probes`."""
    information = window.shares * np.abs(filtered.found[sweep.CURVATURE])
    new_variances = row_squares(filtered.innovations @ probes)
    widening = np.abs(np.minimum(new_variances, WIDEST) - np.minimum(variances, WIDEST))
    remainder = filtered.found[sweep.SKEW] * (moved * moved + widening) / 2
    return information @ remainder**2 / (1 + information @ new_variances)


def _is_far(step: Floats, precision: Floats, tolerance: float | Floats) -> bool:
    sds = np.maximum(precision.diagonal() ** -0.5, _LEAST_SD)
    return bool((np.abs(step) > tolerance * sds).any())


def _prior_estimate(scales: Scales, solver: Solver, groups: FilteredGroups) -> Estimate:
    """The prior's mean, which is the log of the mean count."""
    fixed = solver.basis.transform[:, : solver.basis.n_fixed]
    mean = fixed @ np.linalg.solve(*solver.fixed_prior)
    hyper = Hyperparameters.start(solver.spec.family)
    return Estimate(mean, np.zeros((len(mean), 1)), hyper, scales.first, groups.start())
