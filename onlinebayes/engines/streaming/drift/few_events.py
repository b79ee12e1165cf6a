"""The posterior means of the fast parts' scales, where the events are few.

An sd's law is then wide, and after a burst it has two modes. The forecast at either is far from the
average over that law, but the one at its mean is near. That is found by filtering at some nodes.
"""

import numpy as np

from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.scoring import MANY_ROWS
from onlinebayes.engines.streaming.drift.window import Window, row_squares
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import VARIANCE, Levels

_FEW_EVENTS = 100
_BURST = 1.5  # events over those expected: a lone one says little of the sd

# A Fibonacci lattice, in shares of the root of the largest sd and of the half-life's log range.
_SD_NODES = (np.arange(21) + 0.5) / 21
_HALF_LIFE_NODES = _SD_NODES[13 * np.arange(21) % 21]

_LONGEST_MOVE = 3.0  # of theta from one node to the next, in sds
_FIRST_STEPS = 3  # of theta, as the first node may be far from the fit
_LEAST_PRIOR = 1e-3  # of theta's precision, which rounding may take from a vague prior


def rare_parts(fit: DriftFit) -> tuple[int, ...]:
    """The fast parts whose scales are taken at their means."""
    scales = fit.scales
    if scales.yardsticks.n_events >= _FEW_EVENTS or len(fit.shares) > MANY_ROWS:
        return ()
    return tuple(scales.drifts[sd - 1].part for sd, _ in scales.rare)


def is_burst(n_events: float, levels: Levels, table: Floats, theta: Floats, part: int) -> bool:
    """Whether so many new events would be one. A level with a small variance is that variance
    times its recent events, less those that were expected."""
    if not n_events:
        return False
    lines = levels.of_parts([part])[:, 0]
    highest = (lines[:, -1] - lines[:, : len(theta)] @ theta).max()
    return highest > (_BURST - n_events) * table[part, VARIANCE]


def mean_scales(window: Window, fit: DriftFit) -> Floats:
    """The log scales, with each rare part's sd at its mean and its half-life at its log's."""
    window = window.under(fit.groups, fit.estimate.groups)
    scales = fit.scales
    logs = fit.scores.logs.copy()
    whole, live = fit.evidence.moved(logs), fit.scores.live_evidence(window)
    own = slice(len(logs))
    frozen = whole.plus(-live.gradient[own], -live.information[own, own])
    for sd, half_life in scales.rare:
        nodes = np.tile(logs, (len(_SD_NODES), 1))
        nodes[:, sd] = scales.high[sd] + 2 * np.log(_SD_NODES)
        span = scales.high[half_life] - scales.low[half_life]
        nodes[:, half_life] = scales.low[half_life] + span * _HALF_LIFE_NODES
        densities = _live_evidence(window, fit, nodes) - np.log(_SD_NODES)
        densities += sum(scales.log_prior(place, nodes[:, place]) for place in (sd, half_life))
        if window.sums.scales is not None:
            densities += [frozen.rise(each) for each in nodes]
        weights = np.exp(densities - densities.max())
        logs[sd] = np.log(np.average(np.exp(nodes[:, sd]), weights=weights))
        logs[half_life] = np.average(nodes[:, half_life], weights=weights)
    return logs


def _live_evidence(window: Window, fit: DriftFit, nodes: Floats) -> Floats:
    """At each of these log scales, with theta integrated out by Laplace's method."""
    estimate = fit.estimate
    root = fit.solver.basis.transform @ fit.solution.root

    def at(logs: Floats, noise: Floats) -> tuple[float, Floats, Floats]:
        table = fit.scales.table(logs, window.levels)
        filtered = window.filter(table, logs, estimate.mean + root @ noise, estimate.coefficients)
        design = filtered.innovations @ root
        values, slopes, curvatures = window.shares * filtered.found[: sweep.CURVATURE + 1]
        return values.sum(), slopes @ design, (design.T * curvatures.clip(0)) @ design

    # What the prior and the frozen rows say of theta is what the live ones leave of its posterior.
    design = fit.filtered.innovations @ root
    own_slopes, curvatures = window.sites(fit.filtered, row_squares(design))
    own_slopes -= curvatures * (fit.filtered.innovations @ (estimate.mean - fit.filtered.mean))
    tilt = own_slopes @ design
    sizes, axes = np.linalg.eigh(np.eye(len(tilt)) - (design.T * curvatures) @ design)
    prior = (axes * sizes.clip(_LEAST_PRIOR)) @ axes.T

    def stepped(logs: Floats, noise: Floats) -> tuple[float, Floats]:
        value, slopes, precision = at(logs, noise)
        value -= (tilt + prior @ noise / 2) @ noise
        slopes -= tilt + prior @ noise
        step = np.linalg.solve(precision + prior, slopes)
        value += (step @ slopes - np.linalg.slogdet(precision + prior)[1]) / 2
        return value, noise + step.clip(-_LONGEST_MOVE, _LONGEST_MOVE)

    noise: Floats = np.zeros(len(tilt))
    for _ in range(_FIRST_STEPS):
        noise = stepped(nodes[0], noise)[1]
    found = np.empty(len(nodes))
    for j, logs in enumerate(nodes):
        found[j], noise = stepped(logs, noise)
    return found
