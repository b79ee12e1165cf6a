"""Learn the part for zeros afresh, once most of the zeros that it knew have been retracted.

Its frozen sites then expand about a logit that is far too high. But a positive count says of that
part only log(1 − chance), which depends on covariates alone. So the journal's sample can stand for
all such rows, once it is calibrated to their plain cross-products. The journal has every zero.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.engines.streaming.calibration import ROUNDS, ColumnRegression, group_fits
from onlinebayes.engines.streaming.parts.fit import PartFit, converge
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.solver import PartSolution
from onlinebayes.engines.streaming.parts.sums import PartSums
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
    positive: PartLikelihood, sample: PartLikelihood, zeros: PartLikelihood, before: PartSolution
) -> PartFit:
    """From the likelihood of the positive counts, a larger weighted sample of them, and the zeros.

    The live rows alone give the point about which the part's sites are frozen anew.
    """
    assert positive.frozen is not None
    layouts = positive.layouts
    others = positive.frozen.plus(_of_zero_part(positive.frozen, layouts).scaled(-1))
    whole = replace(
        positive,
        frozen=others,
        rows=np.concatenate([positive.rows, zeros.rows]),
        weights=np.concatenate([positive.weights, zeros.weights]),
    )
    posterior, sds, *_ = converge(whole, before.posterior, before.sds).solution
    weights = _calibrated(sample, positive, posterior)
    rest = _sums(sample, weights, posterior).plus(_sums(positive, -positive.weights, posterior))
    anchors = positive.anchors.padded(len(positive.rows))
    each = list(anchors.each)
    logits = positive.points(posterior)[0][:, ZERO]
    each[ZERO] = each[ZERO].none().raised(np.arange(len(logits)), anchors.gained, logits)
    frozen = _of_zero_part(rest, layouts).plus(others)
    whole = replace(whole, frozen=frozen, anchors=anchors._replace(each=tuple(each)))
    return converge(whole, posterior, sds)


def _sums(live: PartLikelihood, weights: Floats, posterior: Gaussian) -> PartSums:
    points = live.points(posterior)
    return live.sums(weights, points[0], live.sites(points))


def _calibrated(sample: PartLikelihood, whole: PartLikelihood, guess: Gaussian) -> Floats:
    """Weights that give the totals of groups, of the part's columns, and of those times a logit."""
    assert whole.frozen is not None
    layouts = whole.layouts
    j = layouts.parts.index(ZERO)
    layout, own = layouts.layouts[j], layouts.columns[j]
    gram = whole.plain_total()[0][own, own]
    sizes = whole.group_sizes(whole.weights)
    sizes[: len(whole.frozen.sizes)] += whole.frozen.sizes
    mixes = np.column_stack([np.eye(layout.size)[0], guess.mean[own]])
    mixes[0, 1] -= gram[0] @ mixes[:, 1] / gram[0, 0]  # so that the two factors are not collinear
    factors = layout.multiply(sample.rows, mixes).T
    regression = ColumnRegression(layout, sample.rows, sample.weights, factors)
    weights = sample.weights.copy()
    for _ in range(ROUNDS):
        if layout.grouping is not None:
            gaps = (sizes - sample.group_sizes(weights))[None]
            members = sample.design.members
            weights += sample.weights * group_fits(members, sample.weights, factors[:1], gaps)
        gaps = (gram - layout.gram(sample.rows, weights)) @ mixes
        weights = np.maximum(weights + regression.changes(gaps.T), 0)
    return weights


def _of_zero_part(sums: PartSums, layouts: PartLayouts) -> PartSums:
    """With only the sites' entries that have to do with that part, and no plain sums."""
    j = layouts.parts.index(ZERO)
    own, effects = layouts.columns[j], layouts.effects[j]
    found = sums.scaled(0)
    in_groups = slice(layouts.size + effects.start, layouts.size + effects.stop)
    found.dense[own] = sums.dense[own]
    found.dense[:, own] = sums.dense[:, own]
    found.groups[:, effects] = sums.groups[:, effects]
    for columns in own, in_groups:
        found.groups[:, :, columns] = sums.groups[:, :, columns]
    return found
