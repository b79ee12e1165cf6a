"""Passes over the rows, for the Student-t and mixture samplers. Inner loops run along the rows."""

import math

import numpy as np

from onlinebayes.engines.sur.inputs import StackedRows
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.gibbs import System
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.numerics.linalg import copy_vector, dot

BLOCK = 256  # rows handled together, so that they stay in the cache


@leaf
def find_residuals(rows: StackedRows, equations: Ints, theta: Floats, out: Floats) -> None:
    """out ← y − Xθ, shaped (m, n)."""
    dense = len(rows.dense)
    slots = len(equations) - len(rows.dense)
    for start in range(0, out.shape[1], 4 * BLOCK):
        stop = start + 4 * BLOCK
        for j in range(len(out)):
            target = out[j][start:stop]
            source = rows.responses[j][start:stop]
            for i in range(len(target)):
                target[i] = source[i]
        for a in range(dense):
            target = out[equations[a]][start:stop]
            source = rows.dense[a][start:stop]
            value = theta[a]
            for i in range(len(target)):
                target[i] -= value * source[i]
    for a in range(slots):
        target = out[equations[dense + a]]
        for i in range(len(target)):
            target[i] -= rows.loadings[a, i] * theta[dense + rows.levels[i] * slots + a]


@leaf
def find_distances(
    residuals: Floats,
    start: int,
    whitener: Floats,
    mean: Floats | None,
    scratch: Floats,
    out: Floats,
) -> None:
    """out ← |F (r − mean)|², for len(out) rows from `start`. `scratch` is at least as long."""
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(len(whitener)):
        centre = 0.0 if mean is None else dot(mean[: j + 1], whitener[j])
        for i in range(len(out)):
            scratch[i] = -centre
        for k in range(j):
            source = residuals[k][start:]
            weight = whitener[j, k]
            for i in range(len(out)):
                scratch[i] += weight * source[i]
        source = residuals[j][start:]
        weight = whitener[j, j]
        for i in range(len(out)):
            out[i] += (scratch[i] + weight * source[i]) ** 2


@leaf
def find_twins(columns: Floats, out: Ints) -> None:
    """out ← the number of each column among the distinct ones. Equations often share some."""
    n_distinct = 0
    for a in range(len(columns)):
        out[a] = n_distinct
        for b in range(a):
            i = 0
            while i < columns.shape[1] and columns[a, i] == columns[b, i]:
                i += 1
            if i == columns.shape[1]:
                out[a] = out[b]
                break
        n_distinct += out[a] == n_distinct


@leaf
def find_products(
    first: Floats,
    second: Floats,
    twins: Ints,
    members: Ints,
    weights: Floats,
    buffer: Floats,
    out: Floats,
) -> None:
    """out ← Σ w c c' over the member rows, in the lower triangle, with c = [first, second, 1].

    `twins` are those of `first`, or empty. `weights` is empty for w = 1. `buffer` has a row for
    each entry of c.
    """
    size = len(first) + len(second)
    n_twins = 0
    for a in range(len(twins)):
        n_twins += twins[a] < a - n_twins
    for a in range(size + 1):
        for b in range(a + 1):
            out[a, b] = 0.0
    for start in range(0, len(members), buffer.shape[1]):
        block = members[start : start + buffer.shape[1]]
        roots = buffer[size - n_twins]
        for i in range(len(block)):
            roots[i] = math.sqrt(weights[np.uint32(block[i])]) if len(weights) else 1.0
        filled = 0
        for a in range(size):
            if a >= len(twins) or twins[a] == filled:
                source = first[a] if a < len(first) else second[a - len(first)]
                target = buffer[filled]
                for i in range(len(block)):
                    target[i] = roots[i] * source[np.uint32(block[i])]
                filled += 1
        _add_crossproducts(buffer, filled + 1, len(block), out)
    for a in range(size if n_twins else -1, -1, -1):
        j = twins[a] if a < len(twins) else a - n_twins
        for b in range(a, -1, -1):
            k = twins[b] if b < len(twins) else b - n_twins
            out[a, b] = out[max(j, k), min(j, k)]


@inline
def _add_crossproducts(columns: Floats, size: int, count: int, out: Floats) -> None:
    """Of the first `size` columns' first `count` rows. Sums made together share their loads."""
    for a in range(0, size - 1, 2):
        upper, lower = columns[a], columns[a + 1]
        whole = (a + 1) // 4 * 4
        for b in range(0, whole, 4):
            p, q, r, s = columns[b], columns[b + 1], columns[b + 2], columns[b + 3]
            up = uq = ur = us = lp = lq = lr = ls = 0.0
            for i in range(count):
                up += upper[i] * p[i]
                uq += upper[i] * q[i]
                ur += upper[i] * r[i]
                us += upper[i] * s[i]
                lp += lower[i] * p[i]
                lq += lower[i] * q[i]
                lr += lower[i] * r[i]
                ls += lower[i] * s[i]
            _add_four(out[a], b, up, uq, ur, us)
            _add_four(out[a + 1], b, lp, lq, lr, ls)
        for line in range(a, a + 2):
            for b in range(whole, line + 1):
                out[line, b] += dot(columns[line][:count], columns[b])
    for b in range(size * (size % 2)):
        out[size - 1, b] += dot(columns[size - 1][:count], columns[b])


@inline
def _add_four(out: Floats, start: int, p: float, q: float, r: float, s: float) -> None:
    out[start] += p
    out[start + 1] += q
    out[start + 2] += r
    out[start + 3] += s


@subroutine
def find_level_products(
    rows: StackedRows, dense_twins: Ints, loading_twins: Ints, weights: Floats, out: Floats
) -> None:
    """out ← the weighted sums that `Products.grouped` has."""
    levels, slots, width = out.shape
    dense = len(rows.dense)
    weighted = np.empty(len(weights))
    totals = np.empty((width, levels))
    for a in range(slots):
        earlier = _first_twin(loading_twins, a)
        if earlier < a:
            for level in range(levels):
                copy_vector(out[level, earlier], out[level, a])
            continue
        for i in range(len(weights)):
            weighted[i] = weights[i] * rows.loadings[a, i]
        for b in range(width):
            twin = b
            if b < slots:
                column = rows.loadings[b]
                twin = _first_twin(loading_twins, b)
            elif b < slots + dense:
                column = rows.dense[b - slots]
                twin = slots + _first_twin(dense_twins, b - slots)
            else:
                column = rows.responses[b - slots - dense]
            if twin == b:
                _sum_by_level(rows.levels, weighted, column, totals[b])
            for level in range(levels):
                out[level, a, b] = totals[twin, level]


@inline
def _first_twin(twins: Ints, column: int) -> int:
    first = 0
    while twins[first] != twins[column]:
        first += 1
    return first


@inline
def _sum_by_level(levels: Ints, weights: Floats, column: Floats, out: Floats) -> None:
    for level in range(len(out)):
        out[level] = 0.0
    for i in range(len(levels)):
        out[np.uint32(levels[i])] += weights[i] * column[i]


@leaf
def add_level_rows(
    system: System,
    rows: StackedRows,
    members: Ints,
    precision: Floats,
    equations: Ints,
    mean_column: int,
) -> None:
    """Add member rows that share an error precision to their levels' part of a system.

    Their error mean is the core's unknowns from `mean_column` on.
    """
    _, blocks, border = system.arrow
    levels, slots, size = border.shape
    dense = len(rows.dense)
    for a in range(slots):
        pulls = precision[equations[dense + a]]
        linear = system.linear[size + a * levels :]
        for member in members:
            i = np.uint32(member)
            level = np.uint32(rows.levels[i])
            value = rows.loadings[a, i]
            for b in range(a + 1):
                blocks[level, a, b] += value * pulls[equations[dense + b]] * rows.loadings[b, i]
            for b in range(dense):
                border[level, a, b] += value * pulls[equations[b]] * rows.dense[b, i]
            for j in range(len(pulls)):
                linear[level] += value * pulls[j] * rows.responses[j, i]
                border[level, a, mean_column + j] += value * pulls[j]
