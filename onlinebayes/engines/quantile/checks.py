"""Whether a file's quantile chains suit its design."""

from dataclasses import replace

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.checks import check_layout
from onlinebayes.design.components import sd_mask
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.sampled_tiers import SampledComponents, count_drawn, count_in_tiers
from onlinebayes.engines.chains.checks import blocks_of
from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.quantile.sampler import QuantileState
from onlinebayes.engines.quantile.schedule import Effort
from onlinebayes.numerics.checks import expect, expect_covariance, expect_finite, expect_positive
from onlinebayes.posterior.new_groups import check_new_groups


def check_frozen(stream: Stream, encoder: Encoder, n_quantiles: int) -> None:
    """They come from an earlier moment of the stream, and have an entry for its older rows."""
    layout, gram, slopes, group_slopes, now, live = stream.frozen
    present = stream.layouts[0]
    width = len(layout.origin)
    expect(width <= encoder.width and set(layout.terms) <= set(present.terms), "frozen rows' terms")
    expect(layout.counts.keys() == present.counts.keys(), "frozen rows' terms")
    expect(all(0 < n <= present.counts[s] for s, n in layout.counts.items()), "counts of levels")
    padded = layout.extended(encoder)
    check_layout(
        replace(padded, counts=present.counts, high=present.high, low=present.low), encoder, 0, True
    )
    n_sums = len(live.above)
    expect(
        n_sums in (n_quantiles, 3 * n_quantiles) and slopes.shape == (n_sums, layout.size), "slopes"
    )
    shapes = [(n_sums, 1 + len(g.slopes), layout.counts[g.factor]) for g in layout.groupings]
    expect([each.shape for each in group_slopes] == shapes, "slopes")
    for values in (gram, slopes, *group_slopes, np.array([now]), live.above, live.noise):
        expect_finite("frozen rows", values)
    expect_covariance("cross-products", gram)
    expect(now <= (stream.latest if "time" in encoder.extras else stream.rows.seen), "times")
    expect_positive("live rows' counts", live.counts)
    held = stream.rows.positions
    expect(len(live.positions) and (np.diff(live.positions) > 0).all(), "rows' positions")
    expect(np.isin(held[held <= live.positions[-1]], live.positions).all(), "rows' positions")


def check_chains(ensemble: Ensemble, bases: list[Basis], n_quantiles: int) -> None:
    """A position is gamma, the eliminated effects, the variance components and the scale."""
    state = ensemble.run.state
    (basis,) = bases
    expect(isinstance(state, QuantileState), "chains")
    effects = GroupEffects(basis)
    expect(state.n_gamma == basis.size + count_in_tiers(basis), "counts of coefficients")
    expect(state.n_effects == (len(effects.names), effects.count), "counts of groups")
    size = count_drawn(basis)
    is_positive = [*sd_mask(SampledComponents(basis).components), True]
    width = size + len(is_positive)
    expect(state.positions.shape == (len(ensemble.run.rngs), n_quantiles, width), "chains")
    expect_finite("chains", state.positions)
    expect_positive("chains' sds", state.positions[..., size:][..., is_positive])
    expect(set(state.efforts.tolist()) <= set(Effort), "kinds of sweep")
    check_new_groups(state.new_groups, basis.layout, n_quantiles)
    expect(len(state.trackers) == n_quantiles * bool(basis.formula.drifts), "drift terms")
    for each in state.trackers:
        each.check()
    if state.steps is not None:
        expect(not basis.blocks and size == basis.size, "curvatures")
        state.steps.check(n_quantiles, size)
    for block in blocks_of(ensemble):
        expect(block.values.shape[2] == n_quantiles * width and not block.records, "draws")
