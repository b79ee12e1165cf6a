"""Fit a table in parts, by passes in which every part expands about one posterior.

A part returns its frozen sites and a few live rows. Their sum is the whole table's likelihood to
second order, and the live rows estimate the rest. So a pass is better than a Newton step, and its
fixed point is the batch fit, however the rows are dealt out.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.survey import Survey
from onlinebayes.engines.streaming import shards
from onlinebayes.engines.streaming.calibration import calibrated
from onlinebayes.engines.streaming.fit import StaticFit
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.shards import Summand
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.thinning import MOST_ERROR, SEED, thin
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian

PILOT_ROWS = 8192
MOST_PASSES = 12  # three are usual, and each reads the whole table
LEAST_PILOT_WEIGHT = 1e-6  # so that the pilot's fit exists, however much is forgotten


class PartSites(NamedTuple):
    """A part's summand, and for each live row the weight of the frozen rows that it stands for."""

    summand: Summand
    stands_for: Floats


class Expansion(NamedTuple):
    """What every part is told in one pass.

    `bounded` is whether to use the family's lower bound, and `total_variance` estimates the sum
    over the table of each row's weight times its v.
    """

    layout: Layout
    posterior: Gaussian
    hyper: Hyperparameters
    bounded: bool
    now: float
    n_rows: int
    total_variance: float

    def sites(self, spec: Spec, rows: Floats, start: int) -> PartSites:
        """Of rows that stand in the stream from position `start` on."""
        spec = spec if self.bounded else spec.without_bound()
        weights = spec.weights(rows, start + np.arange(len(rows)), self.now)
        part = Likelihood(spec, self.layout, None, rows, weights)
        points = part.points(self.posterior)
        # A part with a rare level or an extreme covariate earns more live rows than its size would.
        share = len(rows) / self.n_rows + float(weights @ points[1]) / self.total_variance
        rng = np.random.default_rng([SEED, start, 2])
        live, own, _, _ = thin(part, self.hyper, points, rng, min(share, 1.0))
        raised = own * len(rows) / max(len(own), 1) if self.bounded else live.weights
        top = spec.top(self.layout, rows)
        summand = Summand(live.frozen, live.rows, live.weights, top, live.anchors)
        return PartSites(summand, np.abs(raised - own))


def add(parts: Sequence[PartSites]) -> PartSites:
    stands_for = np.concatenate([each.stands_for for each in parts])
    return PartSites(shards.add([each.summand for each in parts]), stands_for)


def absorb(
    spec: Spec, memory: Memory | None, survey: Survey, run: Callable[[Expansion], PartSites]
) -> StaticStream:
    """After a table. `survey` covers the rows of `memory` too, and `run` makes one pass."""
    layout = survey.layouts[0]
    now = -math.inf if spec.half_life is None else spec.latest_time(layout)
    before = []
    n_rows = layout.n_seen
    if memory is not None:
        codes = {slot: np.arange(count) for slot, count in memory.layout.counts.items()}
        memory = calibrated(spec, memory)  # as the table may move the fit far
        before = [shards.moved(memory, layout, codes, spec.decay(now, memory.now))]
        n_rows -= memory.layout.n_seen
    weights: Floats = survey.stands_for * spec.weights(survey.sample, survey.positions, now)
    pilot_weights = np.maximum(weights / survey.stands_for.mean(), LEAST_PILOT_WEIGHT)
    latest = Summand(None, survey.sample, pilot_weights, -math.inf)
    rule = spec.without_bound()  # a bound takes short steps, so the others lead the way to it
    found = shards.fit_afresh(rule, layout, [*before, latest])
    for _ in range(MOST_PASSES):
        posterior, hyper = found.solution.posterior, found.solution.hyper
        variances = found.points[1][len(found.likelihood.rows) - len(latest.rows) :]
        total_variance = float(weights @ variances) + 1e-300
        bounded = rule.family.lower_bound
        expansion = Expansion(layout, posterior, hyper, bounded, now, n_rows, total_variance)
        sites = run(expansion)
        latest = sites.summand
        weights = sites.summand.weights
        found = shards.fit_together(rule, layout, [*before, latest], posterior, hyper)
        if _has_converged(expansion, sites, found):
            if bounded == spec.family.lower_bound:
                break
            rule = spec
    else:
        warn(
            f"The fit was still moving after {MOST_PASSES} passes over the table. Fewer terms or a "
            'prior= will help; so will approximation="gaussian", if it is not in use.'
        )
    found = found._replace(likelihood=found.likelihood._replace(spec=spec))
    return shards.resumed(found, now, max(each.top for each in [*before, latest]))


def _has_converged(expansion: Expansion, sites: PartSites, found: StaticFit) -> bool:
    """Whether frozen sites would be off by little at the new fit, even with no live row's help."""
    live = sites.summand.likelihood(found.likelihood.spec, expansion.layout)
    hyper = found.solution.hyper
    before = live.points(expansion.posterior)
    after = live.points(found.solution.posterior)
    _, curvatures = live.sites(hyper, after)
    error = (sites.stands_for * curvatures) @ live.remainder(before, after) ** 2
    freedom = (live.weights * curvatures) @ after[1]
    nodes_serve = live.frozen is None or hyper.centre(live.frozen) == live.frozen.centre
    return bool(error < MOST_ERROR**2 * math.sqrt(1 + freedom)) and nodes_serve
