"""One cluster under the conjugate base measure G₀ = N(μ | 0, τV) · inverse-Wishart(V | df, Ψ).

A cluster's *moments* are the lower triangle of Σ c c' over its rows, with c = [residual, 1]. Its
*parameters* are one row of a matrix: the mean μ, then the whitener of V, row by row.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.inference.sur.matrices import factorise
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, subroutine
from onlinebayes.numerics.linalg import half_log_determinant, solve_lower
from onlinebayes.numerics.variates import draw_whitener


class Base(NamedTuple):
    """The present αG₀."""

    alpha: float
    kappa: float  # 1/τ
    df: float
    factor: Floats  # of Ψ


@subroutine
def whitener_of(parameters: Floats, size: int) -> Floats:
    """A view of the whitener in a cluster's parameters."""
    return parameters[size:].reshape((size, size))


@inline
def add_row(moments: Floats, residuals: Floats, row: int) -> None:
    size = len(residuals)
    for j in range(size):
        moments[size, j] += residuals[j, row]
        for k in range(j + 1):
            moments[j, k] += residuals[j, row] * residuals[k, row]
    moments[size, size] += 1.0


@subroutine
def posterior_factor(base: Base, moments: Floats, out: Floats) -> None:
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


@subroutine
def draw_cluster(
    rng: np.random.Generator, base: Base, moments: Floats, scratch: Floats, parameters: Floats
) -> None:
    """Draw a cluster's parameters given its rows."""
    size = len(scratch)
    count, whitener = moments[size, size], whitener_of(parameters, size)
    posterior_factor(base, moments, scratch)
    draw_whitener(rng, base.df + count, scratch, whitener)
    kappa = base.kappa + count
    for j in range(size):
        parameters[j] = rng.standard_normal() / math.sqrt(kappa)
    solve_lower(whitener, parameters)
    for j in range(size):
        parameters[j] += moments[size, j] / kappa


@subroutine
def log_evidence(base: Base, moments: Floats, scratch: Floats) -> float:
    """The log of α Γ(n) times the marginal density of a cluster's n rows, less their powers of π."""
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
    names, starts, used = np.zeros(largest + 2, np.int64), np.zeros(largest + 2, np.int64), 0
    for k in range(1, largest + 2):
        if places[k]:
            starts[used + 1] = starts[used] + places[k]
            names[k], places[k] = used, starts[used]
            used += 1
    for i in range(len(labels)):
        k = np.uint32(labels[i] + 1)
        if k:
            order[places[k]] = i
            labels[i] = names[k]
            places[k] += 1
    return starts[: used + 1]
