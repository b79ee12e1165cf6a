"""Fit counts to a table in parts, by passes in which every part expands about one posterior.

A part returns its frozen sites and a few live rows. Their sum is the whole table's likelihood to
second order, and the live rows estimate the rest. So a pass is better than a Newton step, and its
fixed point is the batch fit, however the rows are dealt out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.survey import Survey
from onlinebayes.engines.streaming import shards
from onlinebayes.engines.streaming.fit import Fit, Problem, Tuning
from onlinebayes.engines.streaming.memory import STREAM, Memory, decay, top_of, weigh
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.engines.streaming.shards import Shard
from onlinebayes.engines.streaming.stream import CountStream
from onlinebayes.engines.streaming.thinning import thin
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian

PILOT_ROWS = 8192
MOST_PASSES = 12
_GAP = 0.02  # posterior sds that expanding about the previous fit may cost


class Sites(NamedTuple):
    """A shard, and for each of its live rows the weight of the frozen rows that it speaks for."""

    shard: Shard
    speaks_for: Floats


class Expansion(NamedTuple):
    """What every part is told in one pass. `spread` estimates the table's Σ weight × v."""

    layout: Layout
    posterior: Gaussian
    tuning: Tuning
    polya: bool
    now: float
    n_rows: int
    spread: float

    def sites(self, spec: Spec, rows: Floats, start: int) -> Sites:
        """Of rows that stand in the stream from position `start` on."""
        spec, layout = replace(spec, polya=self.polya), self.layout
        weights = weigh(spec, rows, start + np.arange(len(rows)), self.now)
        problem = Problem(spec, layout, None, rows, weights)
        points = problem.points(self.posterior)
        # A part with a rare level or an extreme covariate earns more live rows than its size would.
        share = min(len(rows) / self.n_rows + float(weights @ points[1]) / self.spread, 1.0)
        rng = np.random.default_rng([STREAM, start, 2])
        live, kept, _ = thin(problem, self.tuning, points, rng, share)
        own = weights[kept]
        stand_in = own * len(rows) / max(len(kept), 1) if self.polya else live.weights
        top = top_of(spec, layout, rows)
        return Sites(Shard(live.frozen, live.rows, live.weights, top), np.abs(stand_in - own))


def add(parts: Sequence[Sites]) -> Sites:
    speaks_for = np.concatenate([each.speaks_for for each in parts])
    return Sites(shards.add([each.shard for each in parts]), speaks_for)


def absorb(
    spec: Spec, memory: Memory | None, survey: Survey, run: Callable[[Expansion], Sites]
) -> CountStream:
    """After a table. `survey` covers the rows of `memory` too, and `run` makes one pass."""
    layout, now = survey.layouts[0], _latest(spec, survey.layouts[0])
    before = []
    if memory is not None:
        codes = {slot: np.arange(count) for slot, count in memory.layout.counts.items()}
        before = [shards.moved(memory, layout, codes, decay(spec, now, memory.now))]
    n_rows = layout.n_seen - (0 if memory is None else memory.layout.n_seen)
    rows = survey.sample
    weights: Floats = survey.stands_for * weigh(spec, rows, survey.positions, now)
    # Polya-Gamma sites take short steps, so the default ones lead the way to their answer.
    rule = replace(spec, polya=False)
    pilot = Shard(None, rows, np.maximum(weights / survey.stands_for.mean(), 1e-6), -math.inf)
    problem, found = shards.fit_afresh(rule, layout, [*before, pilot])
    for _ in range(MOST_PASSES):
        posterior, tuning = found.solution.posterior, found.solution.tuning
        spread = weights @ found.points[1][len(problem.rows) - len(rows) :] + 1e-300
        expansion = Expansion(layout, posterior, tuning, rule.polya, now, n_rows, float(spread))
        sites = run(expansion)
        _, rows, weights, top = sites.shard
        problem, found = shards.fit_together(
            rule, layout, [*before, sites.shard], posterior, tuning
        )
        if _stands(rule, expansion, sites, found):
            if rule.polya == spec.polya:
                break
            rule = spec
    else:
        warn(
            f"The fit was still moving after {MOST_PASSES} passes over the table. Fewer terms or a "
            'prior= will help; so will approximation="gaussian", if it is not in use.'
        )
    top = max([top, *(each.top for each in before)])
    return shards.resumed(problem._replace(spec=spec), found, now, top)


def _stands(spec: Spec, expansion: Expansion, sites: Sites, found: Fit) -> bool:
    """Whether frozen sites would be off by little at the new fit, even with no live row's help."""
    (frozen, rows, weights, _), tuning = sites.shard, found.solution.tuning
    live = Problem(spec, expansion.layout, None, rows, weights)
    before, after = live.points(expansion.posterior), live.points(found.solution.posterior)
    _, w = live.sites(tuning, after)
    error = (sites.speaks_for * w) @ live.remainder(before, after) ** 2
    nodes_serve = frozen is None or tuning.centre(frozen) == frozen.centre
    return bool(error < _GAP**2 * math.sqrt(1 + (weights * w) @ after[1])) and nodes_serve


def _latest(spec: Spec, layout: Layout) -> float:
    if spec.half_life is None:
        return -math.inf
    slot = spec.encoder.extra_slot("time")
    return layout.n_seen - 1.0 if slot is None else float(layout.high[slot])
