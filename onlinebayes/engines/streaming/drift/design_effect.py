"""Whether weights count rows at one instant, and else by how much they overstate what rows say.

A thousand copies of a lone count would fix their level exactly, and a drift would chase each such
row. But real copies come as a table, with the other counts of that instant beside them. So a large
weight outside a table is taken to stand for rows at other times too, as a survey weight does.
"""

import numpy as np

from onlinebayes.engines.streaming.drift import stacks
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.numerics.arrays import Floats, Ints

_FEW_COPIES = 2.5  # in a typical row: so many counts at one instant may well be equal by chance
_CHANCE = 3.0  # a tally seldom exceeds its mean by this factor and by this much again
_FAR = 10.0  # a ratio that unequal rates and sizes of groups would not explain


def design_effect(spec: Spec, rows: Floats, before: float | None) -> float:
    """What the weights are to be divided by, so that a score's variance is at most its information.

    The rows are in stacks. Zeros alone show nothing, and keep any that was found `before`.
    """
    if not stacks.has_stacks(spec, rows):
        return 1.0
    y, weights = spec.response(rows), spec.frequencies(rows)
    if weights @ weights <= _FEW_COPIES * weights.sum():
        return 1.0
    if not y @ weights:
        return before or max(float(weights.mean()), 1.0)
    if _are_tables(y, weights, stacks.stack_bounds(spec, rows)):
        return 1.0
    squares = weights * (y - np.average(y, weights=weights)) ** 2
    ratio = weights @ squares / squares.sum() if squares.any() else weights.mean()
    # Where only zeros are heavy that ratio is small, and a wide shock could still single them out.
    return float(max(ratio, np.sqrt(ratio * weights.mean()), 1.0))


def _are_tables(y: Floats, weights: Floats, bounds: Ints) -> bool:
    """Or rows with fractions, which give the means of their copies."""
    if 2 * np.count_nonzero(y % 1) > np.count_nonzero(y):
        return True
    sizes = np.add.reduceat(weights, bounds[:-1])
    means = np.add.reduceat(weights * y, bounds[:-1]) / sizes.clip(LEAST_WEIGHT)
    is_sampled = _has_heavy_events(y, weights) or _has_lone_events(sizes, means)
    return not is_sampled and _has_tails(y, weights, bounds, means)


def _has_heavy_events(y: Floats, weights: Floats) -> bool:
    """In a table, the row of a rare count is light in proportion."""
    events = weights[y > 0]
    return bool(events.mean() > _FAR * (1 + events.sum() / len(weights)))


def _has_lone_events(sizes: Floats, means: Floats) -> bool:
    """As where most zeros were dropped, and the few that are left stand for them."""
    is_small = sizes <= _FEW_COPIES
    expected = sizes[is_small].sum() * np.average(means, weights=sizes)
    return bool(sizes[is_small] @ means[is_small] > _FAR * expected + _CHANCE)


def _has_tails(y: Floats, weights: Floats, bounds: Ints, means: Floats) -> bool:
    """The copies of a count foretell some of the next, so a table often ends in a single one."""
    tops = np.maximum.reduceat(y, bounds[:-1])
    at_top = np.add.reduceat(weights * (y == tops.repeat(np.diff(bounds))), bounds[:-1])
    foretold = at_top * means / (tops + 1)  # by the Poisson law, whose tail is short
    is_single = (at_top <= 1) & (tops > 0)
    return bool(foretold[~is_single].sum() <= _CHANCE * (1 + is_single.sum()))
