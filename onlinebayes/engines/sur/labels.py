"""A Gibbs pass over the labels: Neal's Algorithm 2, which is Algorithm 8 with endless candidates.

Row i joins cluster k in proportion to n_k N(r_i | μ_k, V_k), or opens one in proportion to α
times its marginal density under G₀, a Student t. Densities are kept as ratios to that t's peak,
and found for a block of rows at a time. The t itself is evaluated only when its peak could win.

That costs a density for every cluster. Where clusters are many, most blocks take a Metropolis step
instead: a row is offered the cluster of another row, picked at random, which costs two densities.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.sur.clusters import BaseMeasure, add_row, draw_cluster
from onlinebayes.engines.sur.matrices import copy, doubled
from onlinebayes.engines.sur.passes import BLOCK, find_distances
from onlinebayes.numerics import elementary
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.numerics.lanes import LANES, lane, load
from onlinebayes.numerics.linalg import dot, half_log_determinant, solve_lower

_FARTHEST = 1200.0  # a squared distance past which a density counts as zero
_SEARCHED = 8  # clusters between tests for the end of a search, whose outcome is hard to foresee
_MOST_LOG_HEIGHT = 600.0  # so that a sum of densities stays finite
# A cluster's row of the table has a block's densities, these two, and from that cell its whitener.
_COUNT, _LOG_HEIGHT = BLOCK, BLOCK + 1
_WHITENER = BLOCK // LANES + 1


class _Offers(NamedTuple):
    """For each row of a block: another, its cluster, and the gain that is needed and found."""

    others: Ints
    clusters: Ints
    levels: Floats
    gains: Floats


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
    n_cells = _WHITENER + (size + 1) * math.ceil(size / LANES)
    table: Floats = np.zeros((len(clusters), n_cells * LANES))
    for k in range(used):
        _enter(clusters[k], starts[k + 1] - starts[k], table[k])
    vector = np.zeros(max(BLOCK, size))
    scratch = np.zeros((size, size))
    picks = np.zeros((2, BLOCK), np.uint32)
    numbers = np.zeros((2, BLOCK))
    offers = _Offers(picks[0], picks[1], numbers[0], numbers[1])
    peak = math.lgamma(0.5 * (base.df + 1)) - math.lgamma(0.5 * (base.df + 1 - size))
    peak += 0.5 * size * math.log(2.0 / (1.0 + 1.0 / base.kappa)) - half_log_determinant(
        base.factor
    )
    for start in range(0, len(labels), BLOCK):
        if gibbs_share < 1.0 and rng.random() >= gibbs_share:
            _offer_clusters(rng, residuals, start, table, offers, labels)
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
            moments = np.zeros((size + 1, size + 1))
            add_row(moments, residuals, start + i)
            draw_cluster(rng, base, moments, scratch, clusters[k])
            _enter(clusters[k], np.int64(1), table[k])
            _find_densities(residuals, start, clusters[k], peak, vector, table[k][: len(block)])


@leaf
def _enter(parameters: Floats, count: np.int64, row: Floats) -> None:
    """In a cluster's `row`, each lane whitens one entry: a cell for the mean, then one a column."""
    size = parameters.shape[1]
    row[_COUNT] = count
    row[_LOG_HEIGHT] = half_log_determinant(parameters[:size])
    for j in range(size):
        first = (_WHITENER + j // LANES * (size + 1)) * LANES + j % LANES
        row[first] = -dot(parameters[j, : j + 1], parameters[size])
        for k in range(j + 1):
            row[first + (k + 1) * LANES] = parameters[j, k]


@leaf
def _offer_clusters(
    rng: np.random.Generator,
    residuals: Floats,
    start: int,
    table: Floats,
    offers: _Offers,
    labels: Ints,
) -> None:
    """The Metropolis step for a block. A row that is alone stays, as it could not come back.

    Offers are judged ahead, so that no row waits for the last. Any that change are judged again.
    """
    others, offered, levels, gains = offers
    block = labels[start : start + BLOCK]
    for i in range(len(block)):
        point = rng.random() * (len(labels) - 1)
        other = int(point)
        others[i] = other + (other >= start + i)
        levels[i] = other + 1.0 - point  # uniform too
    for i in range(len(block)):
        levels[i] = elementary.log(levels[i])
    for i in range(len(block)):
        offered[i] = labels[others[i]]
    for i in range(len(block)):
        gains[i] = _gain(residuals, start + i, table, block[i], offered[i])
    for i in range(len(block)):
        old = np.uint32(block[i])
        new = np.uint32(labels[others[i]])
        gain = gains[i] if new == offered[i] else _gain(residuals, start + i, table, old, new)
        moves = (gain > levels[i]) & (table[old, _COUNT] > 1.0)
        block[i] += moves * (np.int64(new) - np.int64(old))
        table[old, _COUNT] -= moves
        table[new, _COUNT] += moves


@inline
def _gain(residuals: Floats, row: int, table: Floats, old: np.integer, new: np.integer) -> float:
    """In a row's log density, from one cluster to another."""
    size = len(residuals)
    n_cells = table.shape[1] // LANES
    gain = table[np.uint32(new), _LOG_HEIGHT] - table[np.uint32(old), _LOG_HEIGHT]
    cell = _WHITENER
    while cell < n_cells:
        before = load(table, old * n_cells + cell)
        after = load(table, new * n_cells + cell)
        for k in range(size):
            residual = residuals[k, np.uint32(row)]
            before = before + residual * load(table, old * n_cells + cell + 1 + k)
            after = after + residual * load(table, new * n_cells + cell + 1 + k)
        change = before * before - after * after
        for place in range(LANES):
            gain += 0.5 * lane(change, place)
        cell += size + 1
    return gain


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
            if k % _SEARCHED == _SEARCHED - 1 and running > point:
                break
        while table[chosen, _COUNT] == 0.0:  # only by rounding
            chosen -= 1
        labels[i] = chosen
        table[chosen, _COUNT] += 1.0
    return len(labels)
