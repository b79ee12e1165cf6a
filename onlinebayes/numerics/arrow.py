"""Gaussians whose precision is an arrow: a dense core, a small block for each level, a border.

The levels are eliminated first, so with p core unknowns and d effects at each of G levels a
factorisation A = L L' costs O(G d p² + p³). A *vector* holds the core's unknowns and then the
effects by blocks: effect j of level g is at p + j G + g. It may be longer; the rest is left alone.

Everything here is for kernels: it works in place, and allocates nothing. From Python use
`elimination`, which hands the large products to BLAS.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics import linalg
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import leaf


class Arrow(NamedTuple):
    """A precision A, or after `factorise` its factor L. Only lower triangles are read."""

    core: Floats  # (p, p)
    blocks: Floats  # (G, d, d)
    border: Floats  # (G, d, p): between a level's effects and the core

    @staticmethod
    def zeros(core: int, levels: int, effects: int) -> "Arrow":
        return Arrow(
            np.zeros((core, core)),
            np.zeros((levels, effects, effects)),
            np.zeros((levels, effects, core)),
        )


@leaf
def factorise(arrow: Arrow) -> bool:
    """A ← L. Returns False, and leaves the arrow spoiled, if A is not positive definite."""
    return eliminate(arrow) and linalg.cholesky(arrow.core)


@leaf
def eliminate(arrow: Arrow) -> bool:
    """Factorise the levels, and leave in the core its precision with them integrated out."""
    if not factorise_levels(arrow.blocks, arrow.border):
        return False
    core, border = arrow.core, arrow.border
    levels, effects, size = border.shape
    for j in range(effects):
        for g in range(0, levels - 3, 4):  # four levels to a pass over the core
            for i in range(size):
                a, b = border[g, j, i], border[g + 1, j, i]
                c, d = border[g + 2, j, i], border[g + 3, j, i]
                if a == 0.0 and b == 0.0 and c == 0.0 and d == 0.0:  # as for another term's levels
                    continue
                for k in range(i + 1):
                    first = a * border[g, j, k] + b * border[g + 1, j, k]
                    core[i, k] -= first + c * border[g + 2, j, k] + d * border[g + 3, j, k]
        for g in range(levels - levels % 4, levels):
            for i in range(size):
                a = border[g, j, i]
                for k in range(i + 1):
                    core[i, k] -= a * border[g, j, k]
    return True


@leaf
def factorise_levels(blocks: Floats, border: Floats) -> bool:
    """Each block ← its factor L_g, and its rows of the border ← L_g⁻¹ times themselves."""
    levels, effects, size = border.shape
    for g in range(levels):
        for j in range(effects):
            pivot = blocks[g, j, j]
            for k in range(j):
                entry = blocks[g, j, k]
                for m in range(k):
                    entry -= blocks[g, j, m] * blocks[g, k, m]
                entry /= blocks[g, k, k]
                blocks[g, j, k] = entry
                blocks[g, k, j] = 0.0
                pivot -= entry * entry
                for i in range(size):
                    border[g, j, i] -= entry * border[g, k, i]
            if not 0.0 < pivot < math.inf:
                return False
            blocks[g, j, j] = math.sqrt(pivot)
            inverse = 1.0 / blocks[g, j, j]
            for i in range(size):
                border[g, j, i] *= inverse
    return True


@leaf
def whiten_levels(factor: Arrow, vector: Floats) -> None:
    """The levels' half of `whiten`. It leaves a linear term's core with them integrated out."""
    blocks, border = factor.blocks, factor.border
    levels, effects, size = border.shape
    for j in range(effects):
        for g in range(levels):
            rest = vector[size + j * levels + g]
            for k in range(j):
                rest -= blocks[g, j, k] * vector[size + k * levels + g]
            rest /= blocks[g, j, j]
            vector[size + j * levels + g] = rest
            for i in range(size):
                vector[i] -= rest * border[g, j, i]


@leaf
def colour_levels(factor: Arrow, vector: Floats) -> None:
    """The levels' half of `colour`, once the core's unknowns have their values."""
    blocks, border = factor.blocks, factor.border
    levels, effects, size = border.shape
    for j in range(effects - 1, -1, -1):
        for g in range(levels):
            rest = vector[size + j * levels + g]
            for i in range(size):
                rest -= border[g, j, i] * vector[i]
            for k in range(j + 1, effects):
                rest -= blocks[g, k, j] * vector[size + k * levels + g]
            vector[size + j * levels + g] = rest / blocks[g, j, j]


@leaf
def standardise_levels(factor: Arrow, vector: Floats, out: Floats) -> None:
    """The levels' half of `standardise`. `out` may be `vector`."""
    blocks, border = factor.blocks, factor.border
    levels, effects, size = border.shape
    for j in range(effects):
        for g in range(levels):
            total = 0.0
            for i in range(size):
                total += border[g, j, i] * vector[i]
            for k in range(j, effects):
                total += blocks[g, k, j] * vector[size + k * levels + g]
            out[size + j * levels + g] = total


@leaf
def whiten(factor: Arrow, vector: Floats) -> None:
    """vector ← L⁻¹ vector, which takes a gradient or a linear term to standard coordinates."""
    whiten_levels(factor, vector)
    linalg.solve_lower(factor.core, vector)


@leaf
def colour(factor: Arrow, vector: Floats) -> None:
    """vector ← L'⁻¹ vector, which gives standard normals the covariance A⁻¹."""
    linalg.solve_transposed(factor.core, vector)
    colour_levels(factor, vector)


@leaf
def standardise(factor: Arrow, vector: Floats, out: Floats) -> None:
    """out ← L' vector, the inverse of `colour`. `out` may be `vector`."""
    standardise_levels(factor, vector, out)
    linalg.multiply_transposed(factor.core, vector, out)


@leaf
def half_log_determinant(factor: Arrow) -> float:
    """½ log |A|."""
    total = linalg.half_log_determinant(factor.core)
    product = 1.0
    for g in range(len(factor.blocks)):
        for j in range(factor.blocks.shape[1]):
            product *= factor.blocks[g, j, j]
            if not 1e-100 < product < 1e100:  # one logarithm serves many pivots
                total += math.log(product)
                product = 1.0
    return total + math.log(product)
