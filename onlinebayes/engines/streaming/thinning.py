"""Bound the live rows without forgetting how the others would respond to a later move.

A frozen site is exact where it was frozen and drifts from the likelihood as the posterior moves
on. So a random sample of rows stays live, each weighted by the inverse of its chance, and what is
frozen is every row's site less the sample's weighted sites. The total is unchanged at that moment,
and afterwards the sample estimates what all rows would have said. Chances follow posterior
variance, leverage and residual. So the rows of a rare level, a young group or a run of zeros stay
live for certain, and so do rare events.
"""

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.fit import Points, Problem, Tuning
from onlinebayes.engines.streaming.statistics import Statistics, accumulate
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map

_LEAST_ROWS = 2048
_ROWS_A_COEFFICIENT = 16
_RUN = 16_384


def capacity(layout: Layout) -> int:
    """The live rows to keep, on average."""
    coefficients = layout.size + coded.n_groups(layout) * coded.n_effects(layout)
    return _LEAST_ROWS + _ROWS_A_COEFFICIENT * coefficients


def thin(
    problem: Problem, tuning: Tuning, points: Points, rng: np.random.Generator, share: float = 1
) -> tuple[Problem, Ints, Floats]:
    """The problem with few live rows, which rows those are, and their curvatures.

    The rows may take up `share` of the capacity. Many rows go in runs, on threads.
    """
    centre = tuning.centre(problem.frozen)
    runs = parts(len(problem.rows), _RUN + 4 * problem.layout.size**2, most=1024)
    if problem.layout.grouping is not None:  # each group's sample is weighted as a whole
        runs = [slice(0, len(problem.rows))]
    per_weight, rngs = share / problem.weights.sum(), rng.spawn(len(runs))

    def one(place: int) -> tuple[Statistics, tuple[Ints, Floats, Floats]]:
        run = runs[place]
        part = problem._replace(rows=problem.rows[run], weights=problem.weights[run])
        own = points[0][run], points[1][run]
        kept, raised, w = _sample(part, tuning, own, rngs[place], per_weight * part.weights.sum())
        rest = part.weights.copy()
        rest[kept] -= raised
        sums = accumulate(part.spec, part.layout, part.rows, rest, own, centre)
        return sums, (kept + run.start, raised, w)

    found = ordered_map(one, range(len(runs)))
    frozen, *samples = next(found)
    for sums, sample in found:
        frozen.include(sums)
        samples.append(sample)
    if (earlier := problem.frozen_at(centre)) is not None:
        frozen.include(earlier)
    kept, weights, w = map(np.concatenate, zip(*samples, strict=True))
    return problem._replace(frozen=frozen, rows=problem.rows[kept], weights=weights), kept, w


def _sample(
    problem: Problem, tuning: Tuning, points: Points, rng: np.random.Generator, share: float
) -> tuple[Ints, Floats, Floats]:
    """Which rows stay live, their raised weights, and their curvatures."""
    weights, (g, w) = problem.weights, problem.sites(tuning, points)
    spread = weights * (points[1] + 1e-300)
    risk = spread / spread.sum()
    for part in spread * w, spread * np.abs(g):
        risk += part / (part.sum() + 1e-300)
    chances = _chances(risk, share * capacity(problem.layout))
    chances[problem.layout.unsettled(problem.rows)] = 1
    kept = np.flatnonzero(rng.random(len(risk)) < chances)
    raised: Floats = weights[kept] / chances[kept]
    if problem.spec.polya:  # its sites are not tangent to the likelihood's slope, so none stand in
        raised = weights[kept]
    elif problem.layout.grouping is not None:
        raised *= _group_corrections(problem, tuning, weights * w * (chances < 1), kept, chances)
    return kept, raised, w[kept]


def _chances(risk: Floats, count: float) -> Floats:
    """Proportional to risk, at most one, and adding up to about `count`."""
    threshold = risk.sum() / count
    for _ in range(50):
        certain = risk[risk > threshold]
        lower = (risk.sum() - certain.sum()) / max(count - len(certain), 1)
        if not threshold * 1e-12 < lower < 0.995 * threshold:
            break
        threshold = lower
    return np.minimum(risk / threshold, 1)


def _group_corrections(
    problem: Problem, tuning: Tuning, information: Floats, kept: Ints, chances: Floats
) -> Floats:
    """Scale each group's sample so that it carries all of that group's information.

    Then no group is left with frozen curvature of the wrong sign, which a later move could expose.
    """
    layout, frozen = problem.layout, problem.frozen
    assert layout.grouping is not None
    codes, count = problem.rows[:, layout.grouping.factor].astype(np.intp), coded.n_groups(layout)
    if not layout.grouping.intercept:
        information = information * problem.rows[:, layout.grouping.slopes[0]] ** 2
    wanted: np.ndarray = np.bincount(codes, information, count)
    if frozen is not None:
        own = frozen.groups[:, 0, layout.size] @ tuning.lanes(problem.spec, frozen)
        wanted[: len(own)] += own
    carried = np.bincount(codes[kept], information[kept] / chances[kept], count)
    factors = (wanted / np.maximum(carried, 1e-200)).clip(0.25, 4)
    return np.where(chances[kept] < 1, factors[codes[kept]], 1)
