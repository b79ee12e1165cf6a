"""The Gaussian step for the coefficients, shared by all three error laws.

Its precision is an arrow: a dense core, a small block for each level, and a border between them.
Eliminating the levels first makes a draw cost O(G q D² + D³). The core holds the d dense
coefficients and, for the mixture, the cluster means after them: D in all.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.sur.matrices import INFLATION, copy, factorise
from onlinebayes.engines.sur.problem import SURChain, Terms
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import leaf, subroutine
from onlinebayes.numerics.linalg import dot, solve_lower, solve_transposed
from onlinebayes.numerics.smoothing import move_block, slide


class System(NamedTuple):
    """Normal equations, without the priors of the penalised blocks."""

    core: Floats  # (D, D), the lower triangle
    linear: Floats  # (D,)
    grouped: Floats  # (G, q, q + D + 1): a level's block, its border, its linear term
    values: Floats  # (D,): the present values of the core's unknowns


@subroutine
def new_system(terms: Terms, chain: SURChain, extra: int) -> System:
    """With `extra` more unknowns in the core. Call `reset` before each use."""
    dense = len(terms.linear)
    size, slots = dense + extra, len(terms.equations) - dense
    levels = (len(chain.coefficients) - dense) // max(slots, 1)
    core, linear, values = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    return System(core, linear, np.zeros((levels, slots, slots + size + 1)), values)


@leaf
def reset(system: System, terms: Terms, chain: SURChain) -> None:
    """Put the prior alone in the dense and grouped parts."""
    copy(terms.precision, system.core)
    for a in range(len(terms.linear)):
        system.linear[a], system.values[a] = terms.linear[a], chain.coefficients[a]
    for level in range(len(system.grouped)):
        for a in range(system.grouped.shape[1]):
            for b in range(system.grouped.shape[2]):
                system.grouped[level, a, b] = 0.0


@leaf
def add_products(system: System, products: Floats, precision: Floats, equations: Ints) -> None:
    """Add rows that share an error precision, from the products of [dense, responses]."""
    core, linear, responses = system.core, system.linear, len(precision)
    dense = len(equations)
    for a in range(dense):
        weights = precision[equations[a]]
        for b in range(a + 1):
            core[a, b] += weights[equations[b]] * products[a, b]
        for j in range(responses):
            linear[a] += weights[j] * products[dense + j, a]


@leaf
def draw_coefficients(
    rng: np.random.Generator, system: System, terms: Terms, chain: SURChain
) -> None:
    """Move every block's sd, then draw θ and `system.values` together. Spoils the system."""
    core, linear, grouped, values = system
    dense = len(terms.linear)
    effects = chain.coefficients[dense:]
    if len(chain.sds):
        _move_sds(rng, system, terms, effects, chain.sds)
        _eliminate_levels(core, linear, grouped)
    factorise(core)
    solve_lower(core, linear)
    for a in range(len(values)):
        values[a] = linear[a] + rng.standard_normal()
    if len(terms.constraints):
        _project(core, terms.constraints, values)
    solve_transposed(core, values)
    for a in range(dense):
        chain.coefficients[a] = values[a]
    slots = grouped.shape[1]
    for level in range(len(grouped)):
        for a in range(slots - 1, -1, -1):
            row = grouped[level, a]
            rest = row[-1] + rng.standard_normal() - dot(values, row[slots:])
            for b in range(a + 1, slots):
                rest -= row[b] * effects[level * slots + b]
            effects[level * slots + a] = rest / row[a]


@subroutine
def _move_sds(
    rng: np.random.Generator, system: System, terms: Terms, effects: Floats, sds: Floats
) -> None:
    """Move each sd with its block, and then add the blocks' priors to the system."""
    core, linear, grouped, values = system
    levels, slots, _ = grouped.shape
    blocks = len(terms.blocks)
    given_levels = np.zeros(len(linear))
    own, weights, gradient = np.zeros(levels), np.zeros(levels), np.zeros(levels)
    for a in range(slots):
        for level in range(levels):
            row, level_effects = grouped[level, a], effects[level * slots : (level + 1) * slots]
            own[level], weights[level] = level_effects[a], row[a]
            gradient[level] = row[-1] - dot(level_effects, row) - dot(values, row[slots:])
        block = blocks + a
        sds[block] = slide(
            rng, own, weights, gradient, core[:0], a, sds[block], terms.scales[block]
        )
        for level in range(levels):
            effects[level * slots + a] = own[level]
            grouped[level, a, a] += sds[block] ** -2.0
            for b in range(len(linear)):
                given_levels[b] -= grouped[level, a, slots + b] * own[level]
    for b in range(len(linear)):
        given_levels[b] += linear[b]
    for block in range(blocks):
        start, stop, scale = terms.blocks[block, 0], terms.blocks[block, 1], terms.scales[block]
        sds[block] = move_block(rng, core, given_levels, values, start, stop, sds[block], scale)
        for a in range(start, stop):
            core[a, a] += sds[block] ** -2.0


@leaf
def _eliminate_levels(core: Floats, linear: Floats, grouped: Floats) -> None:
    """Integrate the levels out of the core, leaving their rows of the transposed factor."""
    levels, slots, width = grouped.shape
    for level in range(levels):
        for a in range(slots):
            grouped[level, a, a] *= INFLATION
        for a in range(slots):
            row = grouped[level, a]
            inverse = 1.0 / math.sqrt(row[a])
            for c in range(width):
                row[c] *= inverse
            for b in range(a + 1, slots):
                for c in range(width):
                    grouped[level, b, c] -= row[b] * row[c]
            border = row[slots:]
            for b in range(len(linear)):
                entry = border[b]
                linear[b] -= entry * row[-1]
                for c in range(b + 1 if entry != 0.0 else 0):
                    core[b, c] -= entry * border[c]


@subroutine
def _project(factor: Floats, constraints: Floats, whitened: Floats) -> None:
    """Condition a whitened draw on the constraints, which is an orthogonal projection."""
    size = len(whitened)
    normals = np.zeros((len(constraints), size + 1))  # orthonormal, each with its right side
    for c in range(len(constraints)):
        normal = normals[c]
        for a in range(constraints.shape[1] - 1):
            normal[a] = constraints[c, a]
        normal[size] = constraints[c, -1]
        solve_lower(factor, normal)
        for earlier in range(2 * c):  # twice over, against rounding
            other = normals[earlier % c]
            overlap = dot(normal[:size], other)
            for a in range(size + 1):
                normal[a] -= overlap * other[a]
        length = math.sqrt(dot(normal[:size], normal))
        for a in range(size + 1):
            normal[a] /= length
        gap = normal[size] - dot(whitened, normal)
        for a in range(size):
            whitened[a] += gap * normal[a]


@leaf
def record_coefficients(chain: SURChain, out: Floats) -> int:
    """Write θ and the sds at the start of a draw, and return how many numbers that took."""
    size = len(chain.coefficients)
    for a in range(size):
        out[a] = chain.coefficients[a]
    for block in range(len(chain.sds)):
        out[size + block] = chain.sds[block]
    return size + len(chain.sds)
