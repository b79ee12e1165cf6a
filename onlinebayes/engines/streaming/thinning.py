"""Bound the live rows without forgetting how the others would respond to a later move.

A frozen site is exact where it was frozen and drifts from the likelihood as the posterior moves
on. So a random sample of rows stays live, each weighted by the inverse of its chance, and what is
frozen is every row's site less the sample's weighted sites. The total is unchanged at that moment,
and afterwards the sample estimates what all rows would have said. Chances follow posterior
variance, leverage and residual. So the rows of a rare level, a young group or a run of zeros stay
live for certain, and so do rare events.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.sums import ROWS_A_THREAD, SiteSums
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map

SEED = 0x9E3779B97F4A7C15
"""Keeps the sampling apart from any seed that simulated the data."""

MOST_ERROR = 0.02
"""The posterior sds that one freezing may cost."""

# So many live rows keep a stream in random order within 0.05 posterior sd of the batch fit.
_LEAST_ROWS = 2048
_ROWS_A_COEFFICIENT = 16

_MOST_RUNS = 1024  # a run's rows should fit in the cache
_MOST_ROUNDS = 50  # of the search for the risk at which a row is kept for certain
_SETTLED = 0.995  # that search ends when a round lowers it by less
_MOST_CORRECTION = 4.0  # of a group's weights: a sample of one poor row must not count for more


class Thinned(NamedTuple):
    """A likelihood with few live rows; and their former weights, points and curvatures."""

    likelihood: Likelihood
    own_weights: Floats
    points: Points
    curvatures: Floats


def capacity(layout: Layout) -> int:
    """The live rows to keep, on average."""
    return capacity_for(layout.size + coded.n_groups(layout) * coded.n_effects(layout))


def capacity_for(n_coefficients: int) -> int:
    return _LEAST_ROWS + _ROWS_A_COEFFICIENT * n_coefficients


def thin(
    whole: Likelihood,
    hyper: Hyperparameters,
    points: Points,
    rng: np.random.Generator,
    share: float = 1,
) -> Thinned:
    """The sample may take up `share` of the capacity. Many rows go in runs, on threads."""
    centre = hyper.centre(whole.frozen)
    runs = parts(len(whole.rows), ROWS_A_THREAD + 4 * whole.layout.size**2, most=_MOST_RUNS)
    if whole.layout.grouping is not None:  # each group's sample is weighted as a whole
        runs = [slice(0, len(whole.rows))]
    per_weight = share / whole.weights.sum()
    rngs = rng.spawn(len(runs))

    def one(place: int) -> tuple[SiteSums, tuple[Ints, Floats, Floats]]:
        run = runs[place]
        part = whole._replace(rows=whole.rows[run], weights=whole.weights[run])
        own_points = points[0][run], points[1][run]
        own_share = per_weight * part.weights.sum()
        kept, raised, curvatures = _sample(part, hyper, own_points, rngs[place], own_share)
        rest = part.weights.copy()
        rest[kept] -= raised
        sums = part.sums(rest, hyper, own_points)
        return sums, (kept + run.start, raised, curvatures)

    found = ordered_map(one, range(len(runs)))
    frozen, *samples = next(found)
    for sums, sample in found:
        frozen.include(sums)
        samples.append(sample)
    if (earlier := whole.frozen_at(centre)) is not None:
        frozen.include(earlier)
    kept, weights, curvatures = map(np.concatenate, zip(*samples, strict=True))
    own_weights = whole.weights[kept]
    points = points[0][kept], points[1][kept]
    anchors = whole.anchors.raised(kept, weights - own_weights, points[0])
    rows = whole.rows.take(kept, axis=0)
    live = whole._replace(frozen=frozen, rows=rows, weights=weights, anchors=anchors)
    return Thinned(live, own_weights, points, curvatures)


def risks(weights: Floats, variances: Floats, slopes: Floats, curvatures: Floats) -> Floats:
    """Each row's share of the posterior variance, plus its shares of leverage and of influence."""
    variances = weights * (variances + 1e-300)
    risk = variances * (1 / variances.sum())
    for measure in variances * curvatures, variances * np.abs(slopes):
        measure *= 1 / (measure.sum() + 1e-300)
        risk += measure
    return risk


def _sample(
    part: Likelihood, hyper: Hyperparameters, points: Points, rng: np.random.Generator, share: float
) -> tuple[Ints, Floats, Floats]:
    """Which rows stay live, their raised weights, and their curvatures."""
    weights = part.weights
    slopes, curvatures = part.sites(hyper, points)
    risk = risks(weights, points[1], slopes, curvatures)
    chances = inclusion_chances(risk, share * capacity(part.layout))
    chances[part.layout.unsettled(part.rows)] = 1
    kept = np.flatnonzero(rng.random(len(risk)) < chances)
    raised: Floats = weights[kept] / chances[kept]
    if part.spec.family.lower_bound:  # its sites are not tangent, so none can stand in for others
        raised = weights[kept]
    elif part.layout.grouping is not None:
        raised *= _group_corrections(part, hyper, weights * curvatures, kept, chances)
    return kept, raised, curvatures[kept]


def inclusion_chances(risk: Floats, count: float) -> Floats:
    """Proportional to risk, at most one, and adding up to about `count`."""
    total = risk.sum()
    threshold = total / count
    for _ in range(_MOST_ROUNDS):
        certain = risk.compress(risk > threshold)
        lower = (total - certain.sum()) / max(count - len(certain), 1)
        if not threshold * 1e-12 < lower < _SETTLED * threshold:
            break
        threshold = lower
    chances = risk / threshold
    return np.minimum(chances, 1, out=chances)


def _group_corrections(
    part: Likelihood, hyper: Hyperparameters, information: Floats, kept: Ints, chances: Floats
) -> Floats:
    layout, frozen = part.layout, part.frozen
    assert layout.grouping is not None
    codes = part.rows[:, layout.grouping.factor].astype(np.intp)
    if not layout.grouping.intercept:
        information = information * part.rows[:, layout.grouping.slopes[0]] ** 2
    earlier: Floats = np.empty(0)
    if frozen is not None:
        earlier = frozen.groups[:, 0, layout.size] @ hyper.lanes(part.spec.family, frozen)
    return corrections(codes, coded.n_groups(layout), information, earlier, kept, chances)


def corrections(
    codes: Ints, count: int, information: Floats, earlier: Floats, kept: Ints, chances: Floats
) -> Floats:
    """Scale each group's sample so that it carries all of that group's information.

    Then no group is left with frozen curvature of the wrong sign, which a later move could expose.
    `earlier` is the information that each group has frozen already.
    """
    information = information * (chances < 1)
    wanted: np.ndarray = np.bincount(codes, information, count)
    wanted[: len(earlier)] += earlier
    carried = np.bincount(codes[kept], information[kept] / chances[kept], count)
    factors = (wanted / np.maximum(carried, 1e-200)).clip(1 / _MOST_CORRECTION, _MOST_CORRECTION)
    return np.where(chances[kept] < 1, factors[codes[kept]], 1)
