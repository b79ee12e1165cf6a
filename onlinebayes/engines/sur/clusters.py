"""One cluster under the conjugate base measure G₀ = N(μ | 0, τV) · inverse-Wishart(V | df, Ψ).

A cluster's *moments* are the lower triangle of Σ c c' over its rows, with c = [residual, 1]. Its
*parameters* are a matrix: the whitener of V, and below it the mean μ.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.sur.matrices import factorise
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.numerics.linalg import half_log_determinant, solve_lower
from onlinebayes.numerics.variates import draw_whitener


class BaseMeasure(NamedTuple):
    """The present αG₀."""

    alpha: float
    kappa: float  # 1/τ
    df: float
    factor: Floats  # of Ψ


@inline
def add_row(moments: Floats, residuals: Floats, row: int) -> None:
    size = len(residuals)
    for j in range(size):
        moments[size, j] += residuals[j, row]
        for k in range(j + 1):
            moments[j, k] += residuals[j, row] * residuals[k, row]
    moments[size, size] += 1.0


@leaf
def posterior_factor(base: BaseMeasure, moments: Floats, out: Floats) -> None:
    """out ← the factor of the scale matrix of V, given the cluster's rows."""
    size = len(out)
    kappa = base.kappa + moments[size, size]
    for j in range(size):
        for k in range(j + 1):
            total = moments[j, k] - moments[size, j] * moments[size, k] / kappa
            for i in range(k + 1):
                total += base.factor[j, i] * base.factor[k, i]
            out[j, k] = total
        out[j, j] += 1e-13 * moments[j, j]  # covers what the subtraction can lose
    factorise(out)


@leaf
def draw_cluster(
    rng: np.random.Generator,
    base: BaseMeasure,
    moments: Floats,
    scratch: Floats,
    parameters: Floats,
) -> None:
    """Draw a cluster's parameters given its rows."""
    size = len(scratch)
    count = moments[size, size]
    whitener = parameters[:size]
    mean = parameters[size]
    posterior_factor(base, moments, scratch)
    draw_whitener(rng, base.df + count, scratch, whitener)
    kappa = base.kappa + count
    for j in range(size):
        mean[j] = rng.standard_normal() / math.sqrt(kappa)
    solve_lower(whitener, mean)
    for j in range(size):
        mean[j] += moments[size, j] / kappa


@leaf
def log_evidence(base: BaseMeasure, moments: Floats, scratch: Floats) -> float:
    """The log of α Γ(n) times the marginal density of a cluster's n rows, but for powers of π."""
    size = len(scratch)
    count = moments[size, size]
    posterior_factor(base, moments, scratch)
    total = math.log(base.alpha) + math.lgamma(count)
    total += 0.5 * size * math.log(base.kappa / (base.kappa + count))
    total += base.df * half_log_determinant(base.factor)
    total -= (base.df + count) * half_log_determinant(scratch)
    for j in range(size):
        total += math.lgamma(0.5 * (base.df + count - j)) - math.lgamma(0.5 * (base.df - j))
    return total


@subroutine
def sort_rows(labels: Ints, order: Ints) -> Ints:
    """List each cluster's rows in `order`, and return where each list starts and the last ends.

    Labels are renumbered, so that none is unused. Rows that are not seated are left out.
    """
    largest = -1
    for i in range(len(labels)):
        largest = max(largest, labels[i])
    places = np.zeros(largest + 2, np.int64)  # one along, for the rows labelled -1
    for i in range(len(labels)):
        places[np.uint32(labels[i] + 1)] += 1
    names = np.zeros(largest + 2, np.int64)
    starts = np.zeros(largest + 2, np.int64)
    used = 0
    for k in range(1, largest + 2):
        if places[k]:
            starts[used + 1] = starts[used] + places[k]
            names[k] = used
            places[k] = starts[used]
            used += 1
    for i in range(len(labels)):
        old = np.uint32(labels[i] + 1)
        if old:
            order[places[old]] = i
            labels[i] = names[old]
            places[old] += 1
    return starts[: used + 1]
