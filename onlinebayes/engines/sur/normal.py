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
    equation_of,
    fill_levels,
    record_coefficients,
    reset,
    system_for,
    take_values,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.gibbs import gibbs_step
from onlinebayes.numerics.jit import inline, kernel, subroutine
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
        if any_spans is not None:
            _add_level_scatter(products.grouped, equations, chain.coefficients, scratch)
        factorise(scratch)
        draw_whitener(rng, prior.df + products.n_rows, scratch, chain.factor)
        precision_of(chain.factor, precision)

        reset(system, terms, chain)
        add_products(system, products.dense, precision, equations[: len(terms.linear)])
        if any_spans is not None:
            fill_levels(system, products.grouped, precision, equations)
        definite = gibbs_step(rng, system, sds, constraints, INFLATION, any_spans, correlations)
        take_values(system, terms, chain, definite)

        covariance_of(chain.factor, scratch)
        pack(scratch, out[sweep][record_coefficients(chain, out[sweep]) :])


@inline
def _add_scatter(products: Products, equations: Ints, theta: Floats, scatter: Floats) -> None:
    """Add Σ r r' over the rows' residuals r, were the levels' effects zero."""
    size = len(scatter)
    dense = len(equations) - products.grouped.shape[1]
    for i in range(size):
        for j in range(size):
            scatter[i, j] += products.dense[dense + i, dense + j]
    for a in range(dense):
        row = products.dense[a]
        own = equations[a]
        _add_pair(scatter, own, own, 0.5 * theta[a] * row[a] * theta[a])
        total = 0.0
        for b in range(a):
            total += row[b] * theta[b]
            if b + 1 == a or equations[b + 1] != equations[b]:
                _add_pair(scatter, own, equations[b], theta[a] * total)
                total = 0.0
        for j in range(size):
            _add_pair(scatter, own, j, -theta[a] * row[dense + j])


@subroutine
def _add_level_scatter(grouped: Floats, equations: Ints, theta: Floats, scatter: Floats) -> None:
    """What those effects add to it."""
    levels, slots, width = grouped.shape
    dense = len(equations) - slots
    totals = np.zeros((slots, width))
    for level in range(levels):
        first = dense + level * slots
        for a in range(slots):
            effect = theta[first + a]
            for b in range(slots):
                totals[a, b] += 0.5 * effect * grouped[level, a, b] * theta[first + b]
            for b in range(np.uint64(slots), np.uint64(width)):
                totals[a, b] += effect * grouped[level, a, b]
    for a in range(slots):
        for b in range(width):
            factor = 1.0 if b < slots else theta[b - slots] if b < len(equations) else -1.0
            other = equation_of(equations, slots, b)
            _add_pair(scatter, equations[dense + a], other, factor * totals[a, b])


@inline
def _add_pair(matrix: Floats, i: int, j: int, value: float) -> None:
    matrix[i, j] += value
    matrix[j, i] += value
