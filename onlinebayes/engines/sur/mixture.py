"""Sweeps for errors from a Dirichlet-process mixture of normals.

A chain keeps only θ, the labels and the hyperparameters. A sweep draws the clusters' parameters,
then θ together with their means, the hyperparameters, every label, and last tries to split or
merge. Arrays grow with the clusters, so nothing caps their number.
"""

import math

import numpy as np

from onlinebayes.engines.sur.clusters import BaseMeasure, draw_cluster, sort_rows
from onlinebayes.engines.sur.inputs import MixturePrior, StackedRows, StackedTerms, SURChain
from onlinebayes.engines.sur.labels import draw_labels
from onlinebayes.engines.sur.matrices import (
    INFLATION,
    copy,
    covariance_of,
    doubled,
    factorise,
    pack,
    precision_of,
    square_of,
)
from onlinebayes.engines.sur.passes import (
    BLOCK,
    add_level_rows,
    find_products,
    find_residuals,
    find_twins,
)
from onlinebayes.engines.sur.split_merge import split_or_merge
from onlinebayes.engines.sur.system import (
    add_products,
    record_coefficients,
    reset,
    system_for,
    take_values,
)
from onlinebayes.families.joint.components import DF, MEAN, OWNER, WEIGHT
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.gibbs import System, gibbs_step
from onlinebayes.numerics.jit import kernel, leaf, subroutine
from onlinebayes.numerics.linalg import dot, invert, solve_lower
from onlinebayes.numerics.variates import draw_wishart

# Many clusters mean heavy tails, whose labels hold θ back. This doubles its effective draws.
_OVERRELAXATION = -0.85


@kernel
def run_mixture(
    rng: np.random.Generator,
    rows: StackedRows,
    terms: StackedTerms,
    prior: MixturePrior,
    chain: SURChain,
    jumps: float,
    gibbs_share: float,
    out: Floats,
) -> Floats:
    """One sweep for each row of `out`, with `jumps` split–merge tries on average.

    `gibbs_share` is as in `draw_labels`. It is under one where clusters are many.

    `out` records θ, the sds, the triangle of the errors' covariance, their mean, α, 1/τ and the
    number of clusters K. The result holds K + 1 components for each sweep, the last for all the
    clusters with no row, and may end in spare rows.
    """
    size, count = rows.responses.shape
    residuals = np.zeros((size, count))
    order = np.zeros(count, np.int32)
    buffer = np.zeros((len(rows.dense) + size + 1, BLOCK))
    components = np.zeros((4 * len(out), MEAN + size * (size + 3) // 2))
    twins = np.zeros(len(rows.dense), np.int32)
    find_twins(rows.dense, twins)
    recorded = 0
    relaxation = _OVERRELAXATION if gibbs_share < 1.0 and not len(chain.sds) else 0.0
    find_residuals(rows, terms.equations, chain.coefficients, residuals)
    sweep = 0
    while sweep < len(out):
        starts = sort_rows(chain.labels, order)
        used = len(starts) - 1
        seated = starts[-1] == count
        base = BaseMeasure(chain.scalars[0], chain.scalars[1], prior.df, chain.factor)
        clusters = _clusters_given(rng, base, residuals, order, starts, buffer)
        if seated:  # otherwise new rows are seated first, and that is no sweep
            _draw_locations(
                rng, rows, terms, chain, order, starts, clusters, twins, buffer, relaxation
            )
            find_residuals(rows, terms.equations, chain.coefficients, residuals)
            _draw_hyperparameters(rng, prior, chain, count, clusters[:used])
            base = BaseMeasure(chain.scalars[0], chain.scalars[1], prior.df, chain.factor)
            while recorded + used + 1 > len(components):
                components = doubled(components)
            own = components[recorded : recorded + used + 1]
            _record_components(rng, base, order, starts, clusters, own)
            _record_law(base, own, out[sweep][record_coefficients(chain, out[sweep]) :])
            sweep = sweep + 1
            recorded = recorded + used + 1
        draw_labels(
            rng, base, residuals, starts, clusters, chain.labels, gibbs_share if seated else 1.0
        )
        for _ in range(int(jumps + rng.random()) if count > 1 else 0):
            split_or_merge(rng, base, residuals, chain.labels, order)
    return components


@kernel
def draw_clusters(
    rng: np.random.Generator, residuals: Floats, prior: MixturePrior, chain: SURChain
) -> Floats:
    """Each cluster's whitener, over its mean. Labels are renumbered, so that none is unused."""
    size, count = residuals.shape
    order = np.zeros(count, np.int32)
    starts = sort_rows(chain.labels, order)
    base = BaseMeasure(chain.scalars[0], chain.scalars[1], prior.df, chain.factor)
    return _clusters_given(rng, base, residuals, order, starts, np.zeros((size + 1, BLOCK)))[:-2]


@subroutine
def _clusters_given(
    rng: np.random.Generator,
    base: BaseMeasure,
    residuals: Floats,
    order: Ints,
    starts: Ints,
    buffer: Floats,
) -> Floats:
    """With room for two more."""
    size = len(residuals)
    moments = np.zeros((size + 1, size + 1))
    scratch = np.zeros((size, size))
    clusters = np.zeros((len(starts) + 1, size + 1, size))
    for k in range(len(starts) - 1):
        members = order[starts[k] : starts[k + 1]]
        find_products(
            residuals, residuals[:0], members[:0], members, buffer[0][:0], buffer, moments
        )
        draw_cluster(rng, base, moments, scratch, clusters[k])
    return clusters


@subroutine
def _draw_locations(
    rng: np.random.Generator,
    rows: StackedRows,
    terms: StackedTerms,
    chain: SURChain,
    order: Ints,
    starts: Ints,
    clusters: Floats,
    twins: Ints,
    buffer: Floats,
    relaxation: float,
) -> None:
    """Draw θ and every cluster's mean together, given the labels and covariances.

    The means are integrated out first, so that the cost is linear in the clusters. With group
    effects that would couple the levels, and the means join the system's core instead.
    """
    size = len(rows.responses)
    dense = len(rows.dense)
    used = len(starts) - 1
    in_core = len(rows.loadings) > 0
    kappa = chain.scalars[1]
    system = system_for(terms, chain, used * size * in_core)
    shrunk_means = np.zeros((used, dense + size))  # of each cluster's columns and responses
    equations = terms.equations
    products = np.zeros((len(buffer), len(buffer)))
    precision = np.zeros((size, size))
    sums = products[-1]
    unweighted = buffer[0][:0]
    reset(system, terms, chain)
    for k in range(used):
        members = order[starts[k] : starts[k + 1]]
        first = dense + k * size
        precision_of(clusters[k][:size], precision)
        find_products(rows.dense, rows.responses, twins, members, unweighted, buffer, products)
        for a in range(0 if in_core else dense + size):
            shrunk_means[k, a] = sums[a] / (len(members) + kappa)
            for b in range(a + 1):
                products[a, b] -= shrunk_means[k, a] * sums[b]
        add_products(system, products, precision, equations[:dense])
        if not in_core:
            continue
        add_level_rows(system, rows, members, precision, equations, first)
        for j in range(size):
            row = system.arrow.core[first + j]
            for a in range(dense):
                row[a] = precision[j, equations[a]] * sums[a]
            for i in range(j + 1):
                row[first + i] = precision[j, i] * (len(members) + kappa)
            system.linear[first + j] = dot(precision[j], sums[dense:])
            system.values[first + j] = clusters[k, size, j]
    if relaxation:
        _overrelax(system, relaxation)
    any_spans, correlations = terms.needs
    definite = gibbs_step(
        rng, system, chain.sds, terms.constraints, INFLATION, any_spans, correlations
    )
    take_values(system, terms, chain, definite)
    for k in range(used):
        mean = clusters[k, size]
        if in_core:
            for j in range(size):
                mean[j] = system.values[dense + k * size + j]
            continue
        for j in range(size):
            mean[j] = rng.standard_normal() / math.sqrt(starts[k + 1] - starts[k] + kappa)
        solve_lower(clusters[k][:size], mean)
        for j in range(size):
            mean[j] += shrunk_means[k, dense + j]
        for a in range(dense):
            mean[equations[a]] -= shrunk_means[k, a] * chain.coefficients[a]


@leaf
def _overrelax(system: System, correlation: float) -> None:
    """Adler's move, for a system with no sds: its draw gets this correlation with its values."""
    core = system.arrow.core
    values = system.values
    inflation = 1.0 / (1.0 - correlation**2)
    for a in range(len(core)):
        pull = 0.0
        for b in range(len(core)):
            pull += core[max(a, b), min(a, b)] * values[b]
        system.linear[a] = inflation * (system.linear[a] + correlation * (pull - system.linear[a]))
    for a in range(len(core)):
        for b in range(a + 1):
            core[a, b] *= inflation


@subroutine
def _draw_hyperparameters(
    rng: np.random.Generator, prior: MixturePrior, chain: SURChain, count: int, clusters: Floats
) -> None:
    """Draw 1/τ and Ψ given the clusters, and α by the step of Escobar and West."""
    size = len(chain.factor)
    used = len(clusters)
    rate = np.zeros((size, size))
    scratch = np.zeros((size, size))
    distances = 0.0
    copy(prior.scale_rate, rate)
    for k in range(used):
        whitener = clusters[k][:size]
        precision_of(whitener, scratch)
        for j in range(size):
            distances += dot(whitener[j], clusters[k, size]) ** 2
            for i in range(j + 1):
                rate[j, i] += scratch[j, i]
    shape = prior.tau_shape + 0.5 * size * used
    chain.scalars[1] = rng.standard_gamma(shape) / (prior.tau_rate + 0.5 * distances)
    factorise(rate)
    invert(rate, scratch)
    factorise(scratch)
    draw_wishart(rng, prior.scale_df + prior.df * used, scratch, prior.floors, chain.factor)

    odds = rng.standard_gamma(float(count)) / rng.standard_gamma(chain.scalars[0] + 1.0)
    shape = prior.alpha_shape + used - 1.0
    decay = prior.alpha_rate + math.log1p(odds)
    shape += rng.random() * (shape + count * decay) < shape
    chain.scalars[0] = max(rng.standard_gamma(shape) / decay, 1e-300)


@subroutine
def _record_components(
    rng: np.random.Generator,
    base: BaseMeasure,
    order: Ints,
    starts: Ints,
    clusters: Floats,
    out: Floats,
) -> None:
    """Write the law of a new error: the clusters with drawn weights, then G₀'s marginal t."""
    size = len(base.factor)
    used = len(out) - 1
    scale = np.zeros((size, size))
    total = 0.0
    for k in range(used + 1):
        row = out[k]
        if k < used:
            count = starts[k + 1] - starts[k]
            row[DF] = math.inf
            row[OWNER] = order[starts[k]] if count == 1 else -1
            covariance_of(clusters[k][:size], scale)
            for j in range(size):
                row[MEAN + j] = clusters[k, size, j]
        else:
            row[DF] = base.df - size + 1.0
            row[OWNER] = -1
            square_of(base.factor, scale)
            for j in range(size):
                for i in range(size):
                    scale[j, i] *= (1.0 + 1.0 / base.kappa) / row[DF]
        pack(scale, row[MEAN + size :])
        row[WEIGHT] = rng.standard_gamma(float(count) if k < used else base.alpha)
        total += row[WEIGHT]
    for k in range(used + 1):
        out[k, WEIGHT] /= total


@leaf
def _record_law(base: BaseMeasure, components: Floats, out: Floats) -> None:
    """Write the errors' covariance and mean, α, 1/τ and K, and centre the components."""
    size = len(base.factor)
    triangle = size * (size + 1) // 2
    for place in range(triangle + size):
        out[place] = 0.0
    for k in range(len(components)):
        for j in range(size):
            out[triangle + j] += components[k, WEIGHT] * components[k, MEAN + j]
    for k in range(len(components)):
        row = components[k]
        place = 0
        for j in range(size):
            row[MEAN + j] -= out[triangle + j]
            for i in range(j + 1):
                within = row[MEAN + size + place] / (1.0 - 2.0 / row[DF])
                out[place] += row[WEIGHT] * (within + row[MEAN + j] * row[MEAN + i])
                place += 1
    out[-3] = base.alpha
    out[-2] = base.kappa
    out[-1] = len(components) - 1
