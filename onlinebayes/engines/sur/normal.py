"""Gibbs sweeps for normal errors, from cross-products alone: their cost does not depend on n."""

import numpy as np

from onlinebayes.engines.sur.inputs import CovariancePrior, Products, StackedTerms, SURChain
from onlinebayes.engines.sur.matrices import (
    INFLATION,
    copy,
    covariance_of,
    factorise,
    pack,
    precision_of,
)
from onlinebayes.engines.sur.system import (
    add_products,
    fill_levels,
    record_coefficients,
    reset,
    system_for,
    take_values,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.gibbs import gibbs_step
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.variates import draw_whitener


@kernel
def run_normal(
    rng: np.random.Generator,
    products: Products,
    terms: StackedTerms,
    prior: CovariancePrior,
    chain: SURChain,
    out: Floats,
) -> None:
    """One sweep for each row of `out`, which records θ, the sds and the triangle of Ω."""
    size = len(prior.scale)
    equations = terms.equations
    scratch = np.zeros((size, size))
    precision = np.zeros((size, size))
    system = system_for(terms, chain, 0)
    sds = chain.sds
    constraints = terms.constraints
    any_spans, correlations = terms.needs
    for sweep in range(len(out)):
        copy(prior.scale, scratch)
        _add_scatter(products, equations, chain.coefficients, scratch)
        factorise(scratch)
        draw_whitener(rng, prior.df + products.n_rows, scratch, chain.factor)
        precision_of(chain.factor, precision)

        reset(system, terms, chain)
        add_products(system, products.dense, precision, equations[: len(terms.linear)])
        fill_levels(system, products.grouped, precision, equations)
        definite = gibbs_step(rng, system, sds, constraints, INFLATION, any_spans, correlations)
        take_values(system, terms, chain, definite)

        covariance_of(chain.factor, scratch)
        pack(scratch, out[sweep][record_coefficients(chain, out[sweep]) :])


@inline
def _add_scatter(products: Products, equations: Ints, theta: Floats, scatter: Floats) -> None:
    """Add Σ r r' over the rows' residuals r."""
    size = len(scatter)
    (levels, slots, _) = products.grouped.shape
    dense = len(equations) - slots
    for i in range(size):
        for j in range(size):
            scatter[i, j] += products.dense[dense + i, dense + j]
    for a in range(dense):
        row = products.dense[a]
        own = equations[a]
        _add_pair(scatter, own, own, 0.5 * theta[a] * row[a] * theta[a])
        for b in range(a):
            _add_pair(scatter, own, equations[b], theta[a] * row[b] * theta[b])
        for j in range(size):
            _add_pair(scatter, own, j, -theta[a] * row[dense + j])
    for level in range(levels):
        effects = theta[dense + level * slots :]
        for a in range(slots):
            row = products.grouped[level, a]
            own = equations[dense + a]
            for b in range(slots):
                scatter[own, equations[dense + b]] += effects[a] * row[b] * effects[b]
            for b in range(dense):
                _add_pair(scatter, own, equations[b], effects[a] * row[slots + b] * theta[b])
            for j in range(size):
                _add_pair(scatter, own, j, -effects[a] * row[slots + dense + j])


@inline
def _add_pair(matrix: Floats, i: int, j: int, value: float) -> None:
    matrix[i, j] += value
    matrix[j, i] += value
