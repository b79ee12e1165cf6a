"""Gibbs sweeps for Student-t errors: row i is N(0, Ω/w_i), with w_i ~ Gamma(ν/2, ν/2)."""

import math

import numpy as np

from onlinebayes.engines.sur.inputs import CovariancePrior, StackedRows, StackedTerms, SURChain
from onlinebayes.engines.sur.matrices import INFLATION, covariance_of, factorise, pack, precision_of
from onlinebayes.engines.sur.passes import (
    BLOCK,
    find_distances,
    find_level_products,
    find_products,
    find_residuals,
    find_twins,
)
from onlinebayes.engines.sur.student_density import LOWEST_NU, log_density_of_nu
from onlinebayes.engines.sur.system import (
    add_products,
    fill_levels,
    record_coefficients,
    reset,
    system_for,
    take_values,
)
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.gibbs import gibbs_step
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.variates import draw_whitener

_SLICE_WIDTH = 3.0  # in log ν
_NARROWEST = 1e-12  # a slice that shrinks this far has met rounding error


@kernel
def run_student(
    rng: np.random.Generator,
    rows: StackedRows,
    terms: StackedTerms,
    prior: CovariancePrior,
    chain: SURChain,
    out: Floats,
) -> None:
    """One sweep for each row of `out`, which records θ, the sds, the triangle of Ω, and ν."""
    size, count = rows.responses.shape
    dense = len(rows.dense)
    equations = terms.equations
    residuals = np.zeros((size, count))
    weights = np.zeros(count)
    scratch = np.zeros((size, size))
    precision = np.zeros((size, size))
    width = dense + size + 1
    buffer = np.zeros((width, BLOCK))
    products = np.zeros((width, width))
    everyone = np.zeros(count, np.int32)
    for i in range(count):
        everyone[i] = i
    system = system_for(terms, chain, 0)
    levels, slots, _ = system.arrow.border.shape
    grouped = np.zeros((levels, slots, slots + dense + size))
    twins = np.zeros(dense, np.int32)
    loading_twins = np.zeros(slots, np.int32)
    find_twins(rows.dense, twins)
    find_twins(rows.loadings, loading_twins)
    sds = chain.sds
    constraints = terms.constraints
    any_spans, correlations = terms.needs
    for sweep in range(len(out)):
        find_residuals(rows, equations, chain.coefficients, residuals)
        draw_error_law(rng, residuals, prior, chain, weights)
        out[sweep, -1] = chain.scalars[0]
        precision_of(chain.factor, precision)

        reset(system, terms, chain)
        find_products(rows.dense, rows.responses, twins, everyone, weights, buffer, products)
        add_products(system, products, precision, equations[:dense])
        if any_spans is not None:
            find_level_products(rows, twins, loading_twins, weights, grouped)
            fill_levels(system, grouped, precision, equations)
        definite = gibbs_step(rng, system, sds, constraints, INFLATION, any_spans, correlations)
        take_values(system, terms, chain, definite)

        covariance_of(chain.factor, scratch)
        pack(scratch, out[sweep][record_coefficients(chain, out[sweep]) :])


@kernel
def draw_error_law(
    rng: np.random.Generator,
    residuals: Floats,
    prior: CovariancePrior,
    chain: SURChain,
    weights: Floats,
) -> None:
    """Draw ν, the rows' `weights`, and then Ω. If the chain has no ν, the weights stay."""
    size, count = residuals.shape
    buffer = np.zeros((size + 1, BLOCK))
    products = np.zeros((size + 1, size + 1))
    scale = np.zeros((size, size))
    everyone = np.empty(count, np.int32)
    for i in range(count):
        everyone[i] = i
    if len(chain.scalars):
        for start in range(0, count, BLOCK):
            block = weights[start : start + BLOCK]
            find_distances(residuals, start, chain.factor, None, buffer[0], block)
        if prior.nu_shape > 0.0:
            chain.scalars[0] = _draw_nu(rng, weights, size, chain.scalars[0], prior)
        nu = chain.scalars[0]
        for i in range(count):
            weights[i] = 2.0 * rng.standard_gamma(0.5 * (nu + size)) / (nu + weights[i])
    find_products(residuals, residuals[:0], everyone[:0], everyone, weights, buffer, products)
    for i in range(size):
        for j in range(i + 1):
            scale[i, j] = prior.scale[i, j] + products[i, j]
    factorise(scale)
    draw_whitener(rng, prior.df + count, scale, chain.factor)


@leaf
def _draw_nu(
    rng: np.random.Generator, distances: Floats, size: int, nu: float, prior: CovariancePrior
) -> float:
    """Slice-sample log ν with the weights integrated out, and Ω fixed."""
    level = log_density_of_nu(distances, size, nu, prior) - rng.standard_exponential()
    lower = -_SLICE_WIDTH * rng.random()
    upper = lower + _SLICE_WIDTH
    while upper - lower > _NARROWEST:
        step = lower + (upper - lower) * rng.random()
        new = nu * math.exp(step)
        if new >= LOWEST_NU and log_density_of_nu(distances, size, new, prior) > level:
            return new
        lower, upper = (step, upper) if step < 0.0 else (lower, step)
    return nu
