"""Whether a file's cross-products and chains of a system of equations suit its design."""

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.checks import check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.sampled_tiers import SampledComponents, count_drawn
from onlinebayes.engines.chains.checks import blocks_of, check_layouts
from onlinebayes.engines.chains.draws import DrawBlock
from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.sur.inputs import SURChain
from onlinebayes.engines.sur.samplers import SURState
from onlinebayes.engines.sur.statistics import CrossProducts, check_width
from onlinebayes.numerics.checks import expect, expect_finite, expect_positive, expect_within
from onlinebayes.posterior.checks import check_clusters, check_error_variances

_MOST_LABELS = 2**20  # labels may have gaps, and a sweep takes memory for each
_N_SCALARS = {"normal": 0, "student-t": 1, "dp-mixture": 2}


def check_sums(sums: CrossProducts, stream: Stream, encoder: Encoder) -> None:
    """Every row that was not retracted is in the sums, or waits there or in the stream."""
    check_layouts(sums.layouts, encoder, eliminate=False)
    check_width(sums.layouts)
    equations = range(len(sums.layouts))
    expect(sums.slots.tolist() == [encoder.response_slot(j) for j in equations], "responses")
    expect(len(sums.matrix) == sum(each.size + 1 for each in sums.layouts), "cross-products")
    expect_finite("cross-products", sums.matrix, sums.origin)
    n_rows = sums.matrix[0, 0] + len(sums.waiting) + stream.rows.held
    expect(0 < round(n_rows) <= stream.rows.seen, "counts of rows")
    for summed, layout in zip(sums.layouts, stream.layouts, strict=True):
        expect(summed.n_seen, "counts of rows")
        expect(all(n <= layout.counts[s] for s, n in summed.counts.items()), "counts of levels")
        check_rows(sums.waiting, encoder, layout)


def check_chains(ensemble: Ensemble, bases: list[Basis], errors: str) -> None:
    state = ensemble.run.state
    n_rows = ensemble.snapshot.size
    expect(isinstance(state, SURState), "chains")
    size = sum(map(count_drawn, bases))
    expect([len(each) for each in state.places] == [*map(count_drawn, bases)], "coefficients")
    expect(np.array_equal(np.sort(np.concatenate(state.places)), range(size)), "coefficients")
    expect(len(state.centre) == size, "coefficients")
    expect_finite("coefficients", state.centre)
    kinds = {
        (j, name): kind
        for j, components in enumerate(map(SampledComponents, bases))
        for name, kind in zip(components.names, components.kinds, strict=True)
    }
    sd_names = state.sd_names
    expect(sorted(sd_names) == sorted(kinds), "sds")
    expect(len(state.chains) == len(state.swept) == len(ensemble.run.rngs), "counts of chains")
    expect(0 < state.gibbs_share <= 1, "shares of labels")
    expect_within("counts of rows", state.swept, 0, n_rows)
    for chain in filter(None, state.chains):
        expect((len(chain.coefficients), len(chain.sds)) == (size, len(sd_names)), "chains")
        expect_positive("chains' sds", chain.sds[[kinds[name] == "sd" for name in sd_names]])
        _check_chain(chain, len(bases), errors, len(ensemble.snapshot.positions))
    for block in blocks_of(ensemble):
        _check_draws(block, size + len(sd_names), len(bases), errors, n_rows)
    for block in ensemble.run.digest.law.blocks if ensemble.run.digest else ():
        width = ensemble.run.draws.blocks[0].values.shape[2] - size - len(sd_names)
        expect(block.values.shape[2] == width, "draws")
        check_error_variances(block.values, len(bases))


def _check_chain(chain: SURChain, n_equations: int, errors: str, n_held: int) -> None:
    expect((len(chain.factor), len(chain.scalars)) == (n_equations, _N_SCALARS[errors]), "chains")
    expect_finite("chains", chain.coefficients, chain.sds, chain.factor)
    for values in (chain.scalars, chain.factor.diagonal()):
        expect_positive("chains' scales", values)
    expect(len(chain.labels) == (n_held if errors == "dp-mixture" else 0), "cluster labels")
    expect_within("cluster labels", chain.labels, -1, max(2 * n_held, _MOST_LABELS))


def _check_draws(block: DrawBlock, first: int, n_equations: int, errors: str, n_rows: int) -> None:
    """The errors' covariance starts at `first`. The samplers' docstrings say what follows it."""
    triangle = n_equations * (n_equations + 1) // 2
    extras = n_equations + 3 if errors == "dp-mixture" else _N_SCALARS[errors]
    expect(block.values.shape[2] == first + triangle + extras, "draws")
    check_error_variances(block.values[..., first:], n_equations)
    expect(bool(block.records) == (errors == "dp-mixture"), "draws of clusters")
    if errors == "student-t":
        expect_positive("draws of nu", block.values[..., -1])
    for values, (counts, components) in zip(block.values, block.records, strict=False):
        check_clusters(counts, components, n_equations, n_rows)
        expect(np.array_equal(counts, values[:, -1] + 1), "counts of clusters")
