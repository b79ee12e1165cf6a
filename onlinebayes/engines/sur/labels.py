"""A Gibbs pass over the labels: Neal's Algorithm 2, which is Algorithm 8 with endless candidates.

Row i joins cluster k in proportion to n_k N(r_i | μ_k, V_k), or opens one in proportion to α
times its marginal density under G₀, a Student t. Densities are kept as ratios to that t's peak,
and found for a block of rows at a time. The t itself is evaluated only when its peak could win.

That costs a density for every cluster. Where clusters are many, most blocks take a Metropolis step
instead: a row is offered the cluster of another row, picked at random, which costs two densities.
"""

import math

import numpy as np

from onlinebayes.engines.sur.clusters import BaseMeasure, add_row, draw_cluster
from onlinebayes.engines.sur.matrices import copy, doubled
from onlinebayes.engines.sur.passes import BLOCK, find_distances
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.numerics.linalg import dot, half_log_determinant, solve_lower

_FARTHEST = 1200.0  # a squared distance past which a density counts as zero
_MOST_LOG_HEIGHT = 600.0  # so that a sum of densities stays finite
_COUNT, _LOG_HEIGHT = BLOCK, BLOCK + 1  # in a cluster's row of the table, after its densities


@subroutine
def draw_labels(
    rng: np.random.Generator,
    base: BaseMeasure,
    residuals: Floats,
    starts: Ints,
    clusters: Floats,
    labels: Ints,
    gibbs_share: float,
) -> None:
    """Move every label in turn. `clusters` holds the parameters, with at least one row to spare.

    Unless `gibbs_share`, of the blocks, is one, every row must be seated.
    """
    size = len(residuals)
    used = len(starts) - 1
    table: Floats = np.zeros((len(clusters), _LOG_HEIGHT + 1))
    for k in range(used):
        table[k, _COUNT] = starts[k + 1] - starts[k]
        table[k, _LOG_HEIGHT] = half_log_determinant(clusters[k][:size])
    vector = np.zeros(max(BLOCK, size))
    scratch = np.zeros((size, size))
    peak = math.lgamma(0.5 * (base.df + 1)) - math.lgamma(0.5 * (base.df + 1 - size))
    peak += 0.5 * size * math.log(2.0 / (1.0 + 1.0 / base.kappa)) - half_log_determinant(
        base.factor
    )
    for start in range(0, len(labels), BLOCK):
        if gibbs_share < 1.0 and rng.random() >= gibbs_share:
            _offer_clusters(rng, residuals, start, clusters, table, vector, labels)
            continue
        block = labels[start : start + BLOCK]
        for k in range(used):
            _find_densities(residuals, start, clusters[k], peak, vector, table[k][: len(block)])
        i = -1
        while True:
            i = _seat(rng, base, residuals, start, i + 1, table[:used], vector[:size], block)
            if i == len(block):
                break
            k = 0
            while k < used and table[k, _COUNT] > 0.0:
                k += 1
            if k == len(clusters):
                larger = np.zeros((2 * k, size + 1, size))
                table = doubled(table)
                for old in range(k):
                    copy(clusters[old], larger[old])
                clusters = larger
            used = max(used, k + 1)
            block[i] = k
            table[k, _COUNT] = 1.0
            moments = np.zeros((size + 1, size + 1))
            add_row(moments, residuals, start + i)
            draw_cluster(rng, base, moments, scratch, clusters[k])
            table[k, _LOG_HEIGHT] = half_log_determinant(clusters[k][:size])
            _find_densities(residuals, start, clusters[k], peak, vector, table[k][: len(block)])


@leaf
def _offer_clusters(
    rng: np.random.Generator,
    residuals: Floats,
    start: int,
    clusters: Floats,
    table: Floats,
    scratch: Floats,
    labels: Ints,
) -> None:
    """The Metropolis step for a block. A row that is alone stays, as it could not come back."""
    size, count = residuals.shape
    for row in range(start, min(start + BLOCK, count)):
        i = np.uint32(row)
        other = int(rng.random() * (count - 1))
        old = np.uint32(labels[i])
        new = np.uint32(labels[np.uint32(other + (other >= row))])
        if new == old or table[old, _COUNT] == 1.0:
            continue
        gain = table[new, _LOG_HEIGHT] - table[old, _LOG_HEIGHT]
        for j in range(size):
            scratch[j] = residuals[j, i]
            before = after = 0.0
            for k in range(j + 1):
                before += clusters[old, j, k] * (scratch[k] - clusters[old, size, k])
                after += clusters[new, j, k] * (scratch[k] - clusters[new, size, k])
            gain += 0.5 * (before * before - after * after)
        chosen = new if gain + rng.standard_exponential() > 0.0 else old
        labels[i] = chosen
        table[old, _COUNT] -= 1.0
        table[chosen, _COUNT] += 1.0


@leaf
def _find_densities(
    residuals: Floats, start: int, parameters: Floats, peak: float, scratch: Floats, out: Floats
) -> None:
    whitener = parameters[: len(residuals)]
    find_distances(residuals, start, whitener, parameters[-1], scratch, out)
    height = math.exp(min(half_log_determinant(whitener) - peak, _MOST_LOG_HEIGHT))
    for i in range(len(out)):
        out[i] = height * _exp(-0.5 * min(out[i], _FARTHEST)) * (out[i] < _FARTHEST)


@inline
def _exp(x: float) -> float:
    """exp(x) for -600 <= x <= 0, in arithmetic that vectorises: within 1e-12 of it above -60."""
    x *= 1.0 / 1024.0
    tail = 1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320)))
    value = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * tail))))
    for _ in range(10):
        value *= value
    return value


@leaf
def _seat(
    rng: np.random.Generator,
    base: BaseMeasure,
    residuals: Floats,
    start: int,
    first: int,
    table: Floats,
    vector: Floats,
    labels: Ints,
) -> int:
    """Seat a block's rows from `first` on. Stop at one that opens a cluster, and return it."""
    for row in range(first, len(labels)):
        i = np.uint32(row)
        if labels[i] >= 0:
            table[np.uint32(labels[i]), _COUNT] -= 1.0
        total = 0.0
        for k in range(len(table)):
            total += table[k, _COUNT] * table[k, i]
        point = rng.random() * (total + base.alpha)
        if point >= total:
            for j in range(len(vector)):
                vector[j] = residuals[j, start + row]
            solve_lower(base.factor, vector)
            distance = dot(vector, vector) / (1.0 + 1.0 / base.kappa)
            opening = base.alpha * (1.0 + distance) ** (-0.5 * (base.df + 1.0))
            if point >= total + opening:
                point = rng.random() * (total + opening)
            if point >= total:
                return row
        chosen, running = 0, 0.0
        for k in range(len(table) - 1):
            running += table[k, _COUNT] * table[k, i]
            chosen += running <= point
        while table[chosen, _COUNT] == 0.0:  # only by rounding
            chosen -= 1
        labels[i] = chosen
        table[chosen, _COUNT] += 1.0
    return len(labels)
