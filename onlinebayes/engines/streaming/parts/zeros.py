"""Learn the part for zeros afresh, once most of the zeros that it knew have been retracted.

Its frozen sites then expand about a logit that is far too high. But a positive count says of that
part only log(1 − chance), which is small where zeros are rare, and depends on covariates alone. So
the live sample can stand for all such rows, once it is calibrated to their plain cross-products.
The zeros themselves come from the journal.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.calibration import (
    ROUNDS,
    ColumnRegression,
    bounds_of_changes,
    group_fits,
)
from onlinebayes.engines.streaming.parts.fit import PartFit, converge
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.solver import PartSolution
from onlinebayes.families.compound.taylor import ZERO
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian

_MOST_LEFT = 0.6  # of the zeros about which sites were frozen: with more, those sites do as well


def are_mostly_gone(found: PartFit, weight: float) -> bool:
    """Of the extra zeros, once false ones of this weight are retracted."""
    live = found.likelihood
    anchors = live.anchors.each[ZERO]
    if live.frozen is None or not anchors.gained.any():
        return False
    logits = found.points[0][:, ZERO], anchors.padded(len(live.rows)).means()[0]
    now, then = (1 + np.tanh(np.array(logits) / 2)) / 2 @ live.weights
    return bool(now - weight < _MOST_LEFT * then)


def relearned(
    positive: PartLikelihood, before: PartSolution, zeros: Floats, weights: Floats
) -> PartFit:
    """From the likelihood of the positive counts, whose sites expand about `before`."""
    posterior, sds, *_ = before
    for _ in range(2):  # the first fit gives the logit to which the second sample is calibrated
        live = _unfrozen(_calibrated(positive, before.posterior, posterior))
        whole = replace(
            live,
            rows=np.concatenate([live.rows, zeros]),
            weights=np.concatenate([live.weights, weights]),
        )
        found = converge(whole, posterior, sds)
        posterior, sds, *_ = found.solution
    each = list(live.anchors.each)
    gained = live.anchors.gained
    blank = each[ZERO].none()
    each[ZERO] = blank.raised(np.arange(len(gained)), gained, found.points[0][: len(gained), ZERO])
    anchors = live.anchors._replace(each=tuple(each))
    return found._replace(likelihood=replace(found.likelihood, anchors=anchors))


def _calibrated(live: PartLikelihood, frozen_at: Gaussian, guess: Gaussian) -> PartLikelihood:
    """To the totals of the part's columns, of those times the logit of a `guess`, and of groups."""
    assert live.frozen is not None
    layouts = live.layouts
    j = layouts.parts.index(ZERO)
    layout, own = layouts.layouts[j], layouts.columns[j]
    frozen = live.frozen.of_groups(np.arange(layouts.n_groups))
    anchors = live.anchors.padded(len(live.rows))
    gained = np.minimum(anchors.gained, live.weights)
    variances = live.weights * gained
    mixes = np.column_stack([np.eye(layout.size)[0], guess.mean[own]])
    sums = layout.gram(live.rows, live.weights)[0]
    mixes[0, 1] -= sums @ mixes[:, 1] / sums[0]  # so that the two factors are not collinear
    factors = layout.multiply(live.rows, mixes).T
    regression = ColumnRegression(layout, live.rows, variances, factors)
    lowest = bounds_of_changes(live.weights, gained, np.ones(len(gained)))[0]
    changes = np.zeros(len(gained))
    for _ in range(ROUNDS):
        if layout.grouping is not None:
            sizes = frozen.sizes - live.group_sizes(changes)
            changes += variances * group_fits(
                live.design.members, variances, factors[:1], sizes[None]
            )
        rest = frozen.gram[own, own] - layout.gram(live.rows, changes)
        changes = np.maximum(changes + regression.changes((rest @ mixes).T), lowest)
    points = live.points(frozen_at)
    frozen = live.sums(-changes, points[0], live.sites(points)).plus(frozen)
    anchors = anchors.calibrated(1 + changes / np.where(gained > 0, gained, 1))
    return replace(live, frozen=frozen, weights=live.weights + changes, anchors=anchors)


def _unfrozen(live: PartLikelihood) -> PartLikelihood:
    """With nothing frozen of the part for zeros."""
    assert live.frozen is not None
    layouts = live.layouts
    j = layouts.parts.index(ZERO)
    own, effects = layouts.columns[j], layouts.effects[j]
    frozen = live.frozen.scaled(1)
    frozen.dense[own] = frozen.dense[:, own] = 0
    frozen.groups[:, effects] = frozen.groups[:, :, own] = 0
    frozen.groups[:, :, layouts.size :][:, :, effects] = 0
    return replace(live, frozen=frozen)
