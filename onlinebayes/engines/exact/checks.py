"""Whether a file's chains of the exact count model suit its design."""

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.sampled_tiers import count_in_tiers
from onlinebayes.engines.chains.checks import blocks_of
from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.exact.fitting import Sites
from onlinebayes.engines.exact.sampler import STAGES, ExactCountState
from onlinebayes.numerics.checks import (
    LARGEST_LOG,
    expect,
    expect_finite,
    expect_positive,
    expect_within,
)


def check_chains(ensemble: Ensemble, bases: list[Basis], names: list[str]) -> None:
    """A position is gamma, the eliminated effects, and the hyperparameters with these names."""
    run = ensemble.run
    state = run.state
    expect(isinstance(state, ExactCountState), "chains")
    expect(run.stages in (None, STAGES), "stages of warm-up")
    effects = list(map(GroupEffects, bases))
    expect(state.names == names, "hyperparameters")
    sizes = tuple(basis.size + count_in_tiers(basis) for basis in bases)
    expect(state.gamma_sizes == sizes, "counts of coefficients")
    expect(state.n_groups == max(each.count for each in effects), "counts of coefficients")
    width = state.n_gamma + sum(len(each.names) * each.count for each in effects) + len(names)
    expect(state.positions.shape == (len(run.rngs), width), "chains")
    expect_finite("chains", state.positions, state.centres)
    expect_within("hyperparameters", state.positions[:, -len(names) :], -LARGEST_LOG, LARGEST_LOG)

    expect(state.steps.shape[1] == len(names) + 1 and 0 <= state.rate <= 1, "step sizes")
    expect(len(state.centres) == len(state.spreads) == len(names), "step sizes")
    expect_positive("step sizes", state.steps)
    expect_positive("step sizes", state.spreads)

    for block in blocks_of(ensemble):
        expect(block.values.shape[2] == width and not block.records, "draws")
        expect_within("hyperparameters", block.values[..., -1], -LARGEST_LOG, LARGEST_LOG)


def check_sites(ensemble: Ensemble) -> None:
    sites = ensemble.run.state.sites
    expect(isinstance(sites, Sites), "rows' sites")
    expect(sites.rows.shape[1] == len(ensemble.snapshot.positions), "rows' sites")
    expect(0 < sites.dispersion < float("inf") and 0 <= sites.share < 1, "rows' sites")
    expect_finite("rows' sites", sites.rows)
    expect(sites.rows[0].min() >= 0, "rows' sites")
