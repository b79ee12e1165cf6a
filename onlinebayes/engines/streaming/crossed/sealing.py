"""Bounded memory for a model that needs tiers only because several of its terms have slopes.

Dense algebra cannot fit it, but its sums are small enough to hold. So its rows are frozen in those.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.design.tiering import ROWS_A_SUM_TO_STOP, count_sums, dense_form, is_within_limits
from onlinebayes.engines.streaming import shards
from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.sites import WIDEST
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.thinning import SEED, capacity, thin


def sealed(spec: Spec, held: Held, fit: TieredFit) -> Held:
    """With all but a sample of its rows summed about this fit, if that makes it much smaller."""
    layout = dense_form(held.layout)
    if held.sealed:  # sums cannot be carried from one eliminated term with slopes to another
        layout = layout.eliminating_as(held.sealed[0].memory.layout)
    is_worth = len(held.rows) > max(ROWS_A_SUM_TO_STOP * count_sums(layout), capacity(layout))
    are_alike = all(each.memory.layout.grouping == layout.grouping for each in held.sealed)
    if not (is_worth and are_alike and is_within_limits(layout)):
        return held
    hyper = Hyperparameters(fit.solution.dense.hyper.dispersion)
    is_learned = held.weights > 0
    summands = [each.moved(layout, each.codes) for each in held.sealed]
    summands.append(shards.Summand(None, held.rows[is_learned], held.weights[is_learned], held.top))
    whole = shards.aligned(spec, layout, summands, hyper.centre(summands[0].frozen))
    m, v, _ = fit.solution.gaussian.moments(held.layout, whole.rows)
    points = m, np.minimum(v, WIDEST)
    rng = np.random.default_rng([SEED, layout.n_seen])
    live = thin(whole.measured(hyper, points), hyper, points, rng).likelihood
    anchors = live.anchors.padded(len(live.rows))
    memory = Memory(
        layout, live.frozen, live.rows, live.weights, anchors, None, hyper, held.now, held.top
    )
    if live.frozen is None:
        return held
    found = replace(held, rows=held.rows[~is_learned], weights=held.weights[~is_learned])
    return replace(found, sealed=Held.of(memory).sealed)
