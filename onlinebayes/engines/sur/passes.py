"""Passes over the rows, for the Student-t and mixture samplers. Inner loops run along the rows."""

import math

import numpy as np

from onlinebayes.engines.sur.inputs import StackedRows
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.gibbs import System
from onlinebayes.numerics.jit import leaf
from onlinebayes.numerics.linalg import dot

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
def find_products(
    first: Floats, second: Floats, members: Ints, weights: Floats, buffer: Floats, out: Floats
) -> None:
    """out ← Σ w c c' over the member rows, in the lower triangle, with c = [first, second, 1].

    `weights` is empty for w = 1. `buffer` has a row for each entry of c.
    """
    size = len(first) + len(second)
    for a in range(size + 1):
        for b in range(a + 1):
            out[a, b] = 0.0
    for start in range(0, len(members), buffer.shape[1]):
        block = members[start : start + buffer.shape[1]]
        roots = buffer[size]
        for i in range(len(block)):
            roots[i] = math.sqrt(weights[np.uint32(block[i])]) if len(weights) else 1.0
        for a in range(size):
            source = first[a] if a < len(first) else second[a - len(first)]
            target = buffer[a]
            for i in range(len(block)):
                target[i] = roots[i] * source[np.uint32(block[i])]
        for a in range(size + 1):
            column = buffer[a][: len(block)]
            for b in range(a + 1):
                out[a, b] += dot(column, buffer[b])


@leaf
def add_level_rows(
    system: System,
    rows: StackedRows,
    members: Ints,
    weights: Floats,
    precision: Floats,
    equations: Ints,
    mean_column: int,
) -> None:
    """Add member rows that share an error precision to their levels' part of a system.

    Their error mean is the core's unknowns from `mean_column` on, or zero if that is negative.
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
            value = rows.loadings[a, i] * (weights[i] if len(weights) else 1.0)
            for b in range(a + 1):
                blocks[level, a, b] += value * pulls[equations[dense + b]] * rows.loadings[b, i]
            for b in range(dense):
                border[level, a, b] += value * pulls[equations[b]] * rows.dense[b, i]
            for j in range(len(pulls)):
                linear[level] += value * pulls[j] * rows.responses[j, i]
                if mean_column >= 0:
                    border[level, a, mean_column + j] += value * pulls[j]
