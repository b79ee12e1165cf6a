"""Calibrate the live sample to the frozen totals of each part in turn.

The method is that of `streaming.calibration`. A part's totals are those of its slope, and of its
curvature with each part, times each of its columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.calibration import (
    ROUNDS,
    SLACK,
    ColumnRegression,
    bounds_of_changes,
    group_fits,
)
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.memory import PartMemory
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.sums import PartSums, Sites, slopes_at
from onlinebayes.engines.streaming.parts.thinning import risks
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import diagonals

Step = Callable[[PartSums, Floats, Floats], Floats]
"""Changes of the weights, from the frozen sums and their slopes in theta and in the groups."""


def calibrated(
    spec: PartSpec, memory: PartMemory, slack: float = SLACK, rounds: int = ROUNDS
) -> PartMemory:
    """The same likelihood about the present fit, with a better sample for the next move."""
    frozen, posterior = memory.frozen, memory.posterior
    if frozen is None or posterior is None or not memory.anchors.gained.any():
        return memory
    n_groups = memory.layouts.n_groups
    rest = frozen = frozen.of_groups(np.arange(n_groups))
    effects = posterior.with_groups(n_groups).marginal_groups()[:-1, :, -1]
    live = memory.likelihood(spec)
    means, covs = live.points(posterior)
    sites = live.sites((means, covs))
    gained = np.minimum(memory.anchors.gained, memory.weights)
    risk = risks(live.weights, diagonals(covs), sites[0], np.abs(diagonals(sites[1])))
    bounds = bounds_of_changes(live.weights, gained, risk)
    variances = live.weights * gained
    last_to_first = reversed(range(len(memory.layouts.parts)))
    steps = [step for j in last_to_first for step in _steps(live, j, sites, variances, slack)]
    changes = np.zeros(len(gained))
    for step in steps * rounds:
        slopes = slopes_at(rest.dense, rest.groups, posterior.mean, effects)
        changes = (changes + step(rest, *slopes)).clip(*bounds)
        rest = live.sums(-changes, means, sites).plus(frozen)
    anchors = memory.anchors.calibrated(1 + changes / np.where(gained > 0, gained, 1))
    return replace(memory, frozen=rest, weights=memory.weights + changes, anchors=anchors)


def factors_of(sites: Sites, part: int, parts: tuple[int, ...]) -> Floats:
    """Each row's slope in one predictor, and its curvatures with all `parts`: `(factors, rows)`."""
    return np.vstack([sites[0][:, part], sites[1][:, part, list(parts)].T])


def _steps(
    live: PartLikelihood, j: int, sites: Sites, variances: Floats, slack: float
) -> Iterator[Step]:
    """For one part's columns, and then for its groups' intercepts."""
    layouts = live.layouts
    layout = layouts.layouts[j]
    own = layouts.columns[j]
    constants = [each.start for each in layouts.columns]
    factors = factors_of(sites, layouts.parts[j], layouts.parts)
    information = layout.gram(live.rows, live.weights * np.abs(factors[1 + j])).diagonal()
    ridges = np.tile(slack * information, len(factors))
    regression = ColumnRegression(layout, live.rows, variances, factors, ridges)

    def in_columns(frozen: PartSums, slopes: Floats, group_slopes: Floats) -> Floats:
        curvatures = frozen.dense[constants, own] + frozen.dense[own, constants].T
        return regression.changes(np.vstack([slopes[own], curvatures]))

    def in_groups(frozen: PartSums, slopes: Floats, group_slopes: Floats) -> Floats:
        effect = layouts.effects[j].start
        totals = np.array([group_slopes[:, effect], frozen.groups[:, effect, own.start]])
        return variances * group_fits(live.design.members, variances, factors[[0, 1 + j]], totals)

    yield in_columns
    if layout.grouping is not None and layout.grouping.intercept:
        yield in_groups
