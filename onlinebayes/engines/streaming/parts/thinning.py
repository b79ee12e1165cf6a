"""Freeze all but a weighted sample of the live rows, as `streaming.thinning` does for one part."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.steps import remainder
from onlinebayes.engines.streaming.parts.sums import PartSums, Sites
from onlinebayes.engines.streaming.thinning import corrections, inclusion_chances
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.part_predictors import Points, diagonals

# Zeros and kappa are learned from fewer rows than the mean is, so more stay live than for it alone.
_LEAST_ROWS = 8192
_ROWS_A_COEFFICIENT = 16

# While the rows cannot tell a part from the others, its predictor is wide and will move far. More
# then stay live: up to so many times the capacity, to keep the cost to about so many sds.
_MOST_EXCESS = 8
_WIDE_ERROR = 0.05

_ROWS_A_RUN = 8192  # their points and sites stay in the cache
_MOST_RUNS = 4096


class PartSample(NamedTuple):
    """A likelihood with few live rows.

    For each of those: the weight of the frozen rows that it stands for, its points, and the sizes
    of its curvatures.
    """

    likelihood: PartLikelihood
    stands_for: Floats
    points: Points
    curvatures: Floats

    def sampling_error(self, after: Points) -> float:
        """How far it is from the frozen rows at these points, in squared posterior sds."""
        weights = self.likelihood.weights
        leverage = (self.curvatures * diagonals(after[1])).sum(axis=1)
        variance = weights * self.stands_for * self.curvatures.sum(axis=1) * leverage
        return float(variance @ remainder(self.points, after) ** 2 / (weights @ leverage + 1e-300))


def capacity(layouts: PartLayouts) -> int:
    """The live rows to keep, on average."""
    coefficients = layouts.size + layouts.n_groups * layouts.n_effects
    return _LEAST_ROWS + _ROWS_A_COEFFICIENT * coefficients


def thin(
    whole: PartLikelihood,
    about: Gaussian | tuple[Points, Sites],
    rng: np.random.Generator,
    share: float = 1,
) -> PartSample:
    """With sites about a posterior, or these. The sample may take up `share` of the capacity."""
    layouts = whole.layouts
    runs = parts(len(whole.rows), _ROWS_A_RUN + 4 * layouts.size**2, most=_MOST_RUNS)
    if layouts.n_effects:  # each group's sample is weighted as a whole
        runs = [slice(0, len(whole.rows))]
    per_weight = share * capacity(layouts) / whole.weights.sum()
    rngs = rng.spawn(len(runs))

    def one(place: int) -> tuple[PartSums | None, tuple[np.ndarray, ...]]:
        run = runs[place]
        part = whole
        if len(runs) > 1:
            part = replace(whole, rows=whole.rows[run], weights=whole.weights[run])
        if isinstance(about, Gaussian):
            means, covs = part.points(about)
            sites = part.sites((means, covs))
        else:
            (means, covs), sites = ((first[run], second[run]) for first, second in about)
        curvatures = np.abs(diagonals(sites[1]))
        count = per_weight * part.weights.sum()
        kept, raised = _sample(part, diagonals(covs), sites[0], curvatures, count, rngs[place])
        rest = part.weights.copy()
        rest[kept] -= raised
        sums = part.sums(rest, means, sites) if rest.any() else None
        return sums, (kept + run.start, raised, means[kept], covs[kept], curvatures[kept])

    frozen = whole.frozen
    samples = []
    for sums, sample in ordered_map(one, range(len(runs))):
        frozen = frozen if sums is None else sums.plus(frozen)
        samples.append(sample)
    kept, weights, means, covs, curvatures = map(np.concatenate, zip(*samples, strict=True))
    gains = weights - whole.weights[kept]
    anchors = whole.anchors.raised(kept, gains, means)
    live = replace(whole, frozen=frozen, rows=whole.rows[kept], weights=weights, anchors=anchors)
    return PartSample(live, np.abs(gains), (means, covs), curvatures)


def risks(weights: Floats, variances: Floats, slopes: Floats, curvatures: Floats) -> Floats:
    """Each row's shares of the posterior variance, of leverage and of influence, in all parts."""
    spreads = weights[:, None] * variances
    risk = np.full(len(weights), 1e-300)
    for measure in spreads, spreads * curvatures, spreads * np.abs(slopes):
        risk += measure @ (1 / (np.ones(len(measure)) @ measure + 1e-300))
    return risk


def _sample(
    part: PartLikelihood,
    variances: Floats,
    slopes: Floats,
    curvatures: Floats,
    count: float,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """Which rows stay live, and their raised weights. Each predictor has an equal say."""
    weights, layouts = part.weights, part.layouts
    spreads = weights[:, None] * variances
    risk = risks(weights, variances, slopes, curvatures)
    # In sds, how wrong a frozen site will be once its predictors have moved by their own sds.
    error = np.vecdot(spreads * np.sqrt(variances.clip(0, 1)), curvatures + np.abs(slopes))
    risk += risk.sum() * error / (error.sum() + 1e-300)
    wanted = error.sum() ** 2 / (_WIDE_ERROR**2 * np.vdot(spreads, curvatures) + 1e-300)
    chances = inclusion_chances(risk, min(max(count, wanted), _MOST_EXCESS * count))
    chances[layouts.unsettled(part.rows)] = 1
    kept = np.flatnonzero(rng.random(len(risk)) < chances)
    raised = weights[kept] / chances[kept]
    if layouts.layouts[0].grouping is not None:
        design = part.design
        information = weights * curvatures[:, MEAN] * design.loadings[:, 0] ** 2
        earlier = np.empty(0) if part.frozen is None else part.frozen.groups[:, 0, layouts.size]
        raised *= corrections(design.members, layouts.n_groups, information, earlier, kept, chances)
    return kept, raised
