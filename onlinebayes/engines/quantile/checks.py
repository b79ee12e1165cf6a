"""Whether a file's quantile chains suit its design."""

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents, sd_mask
from onlinebayes.design.effects import GroupEffects
from onlinebayes.engines.chains.checks import blocks_of
from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.quantile.sampler import QuantileState
from onlinebayes.engines.quantile.schedule import Effort
from onlinebayes.numerics.checks import expect, expect_finite, expect_positive
from onlinebayes.posterior.new_groups import check_new_groups


def check_chains(ensemble: Ensemble, bases: list[Basis], n_quantiles: int) -> None:
    """A position is gamma, the eliminated effects, the variance components and the scale."""
    state = ensemble.run.state
    (basis,) = bases
    expect(isinstance(state, QuantileState), "chains")
    effects = GroupEffects(basis)
    expect(state.n_gamma == basis.size, "counts of coefficients")
    expect(state.n_effects == (len(effects.names), effects.count), "counts of groups")
    size = basis.size + len(effects.names) * effects.count
    is_positive = [*sd_mask(VarianceComponents(basis).components), True]
    width = size + len(is_positive)
    expect(state.positions.shape == (len(ensemble.run.rngs), n_quantiles, width), "chains")
    expect_finite("chains", state.positions)
    expect_positive("chains' sds", state.positions[..., size:][..., is_positive])
    expect(set(state.efforts.tolist()) <= set(Effort), "kinds of sweep")
    check_new_groups(state.new_groups, basis.layout, n_quantiles)
    for block in blocks_of(ensemble):
        expect(block.values.shape[2] == n_quantiles * width and not block.records, "draws")
