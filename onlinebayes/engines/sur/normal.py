"""Gibbs sweeps for normal errors, from cross-products alone: their cost does not depend on n."""

import numpy as np

from onlinebayes.engines.sur.matrices import copy, covariance_of, factorise, pack, precision_of
from onlinebayes.engines.sur.problem import CovariancePrior, Products, SURChain, Terms
from onlinebayes.engines.sur.system import (
    add_products,
    draw_coefficients,
    new_system,
    record_coefficients,
    reset,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.variates import draw_whitener


@kernel
def run_normal(
    rng: np.random.Generator,
    products: Products,
    terms: Terms,
    prior: CovariancePrior,
    chain: SURChain,
    out: Floats,
) -> None:
    """One sweep for each row of `out`, which records θ, the sds and the triangle of Ω."""
    size, equations = len(prior.scale), terms.equations
    scratch, precision = np.zeros((size, size)), np.zeros((size, size))
    system = new_system(terms, chain, 0)
    for sweep in range(len(out)):
        copy(prior.scale, scratch)
        _add_scatter(products, equations, chain.coefficients, scratch)
        factorise(scratch)
        draw_whitener(rng, prior.df + products.n_rows, scratch, chain.factor)
        precision_of(chain.factor, precision)

        reset(system, terms, chain)
        add_products(system, products.dense, precision, equations[: len(terms.linear)])
        _fill_levels(system.grouped, products.grouped, precision, equations)
        draw_coefficients(rng, system, terms, chain)

        covariance_of(chain.factor, scratch)
        pack(scratch, out[sweep][record_coefficients(chain, out[sweep]) :])


@inline
def _add_scatter(products: Products, equations: Ints, theta: Floats, scatter: Floats) -> None:
    """Add Σ r r' over the rows' residuals r."""
    size, (levels, slots, _) = len(scatter), products.grouped.shape
    dense = len(equations) - slots
    for i in range(size):
        for j in range(size):
            scatter[i, j] += products.dense[dense + i, dense + j]
    for a in range(dense):
        row, own = products.dense[a], equations[a]
        _add_pair(scatter, own, own, 0.5 * theta[a] * row[a] * theta[a])
        for b in range(a):
            _add_pair(scatter, own, equations[b], theta[a] * row[b] * theta[b])
        for j in range(size):
            _add_pair(scatter, own, j, -theta[a] * row[dense + j])
    for level in range(levels):
        effects = theta[dense + level * slots :]
        for a in range(slots):
            row, own = products.grouped[level, a], equations[dense + a]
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


@inline
def _fill_levels(grouped: Floats, products: Floats, precision: Floats, equations: Ints) -> None:
    levels, slots, _ = products.shape
    dense = len(equations) - slots
    for level in range(levels):
        for a in range(slots):
            row, source = grouped[level, a], products[level, a]
            weights = precision[equations[dense + a]]
            for b in range(slots):
                row[b] = weights[equations[dense + b]] * source[b]
            for b in range(dense):
                row[slots + b] = weights[equations[b]] * source[slots + b]
            for j in range(len(weights)):
                row[-1] += weights[j] * source[slots + dense + j]
