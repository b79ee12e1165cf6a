"""The Gaussian step for the coefficients, shared by all three error laws.

Its precision is an arrow. The core holds the d dense coefficients and, for the mixture, the cluster
means after them: D in all. With q effects at each of G levels, a draw costs O(G q D² + D³).
"""

import numpy as np

from onlinebayes.engines.sur.inputs import StackedTerms, SURChain
from onlinebayes.engines.sur.matrices import copy
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import START
from onlinebayes.numerics.gibbs import System, new_system
from onlinebayes.numerics.jit import inline, leaf, subroutine


@subroutine
def system_for(terms: StackedTerms, chain: SURChain, extra: int) -> System:
    """With `extra` more unknowns in the core. Call `reset` before each use."""
    dense = len(terms.linear)
    slots = len(terms.equations) - dense
    levels = (len(chain.coefficients) - dense) // max(slots, 1)
    system = new_system(terms.components, dense + extra, levels, slots)
    for s in range(len(system.spans)):
        if system.spans[s, START] >= dense:
            system.spans[s, START] += extra
    return system


@inline
def reset(system: System, terms: StackedTerms, chain: SURChain) -> None:
    """Put in the unpenalised prior alone, and the chain's coefficients."""
    core, blocks, border = system.arrow
    levels, slots, size = border.shape
    dense = len(terms.linear)
    copy(terms.precision, core)
    for a in range(dense):
        system.linear[a] = terms.linear[a]
        system.values[a] = chain.coefficients[a]
    for level in range(levels):
        for a in range(slots):
            system.linear[size + a * levels + level] = 0.0
            system.values[size + a * levels + level] = chain.coefficients[dense + level * slots + a]
            for b in range(slots):
                blocks[level, a, b] = 0.0
            for b in range(size):
                border[level, a, b] = 0.0


@inline
def add_products(system: System, products: Floats, precision: Floats, equations: Ints) -> None:
    """Add rows that share an error precision, from the products of [dense, responses]."""
    core = system.arrow.core
    linear = system.linear
    dense = len(equations)
    responses = len(precision)
    for a in range(dense):
        weights = precision[equations[a]]
        for b in range(a + 1):
            core[a, b] += weights[equations[b]] * products[a, b]
        for j in range(responses):
            linear[a] += weights[j] * products[dense + j, a]


@subroutine
def fill_levels(system: System, products: Floats, precision: Floats, equations: Ints) -> None:
    """Likewise for the levels, from products laid out as `Products.grouped`."""
    levels, slots, _ = products.shape
    dense = len(equations) - slots
    _, blocks, border = system.arrow
    linear = system.linear
    weights = np.zeros((slots, products.shape[2]))
    for a in range(slots):
        for b in range(products.shape[2]):
            weights[a, b] = precision[equations[dense + a], equation_of(equations, slots, b)]
    for level in range(levels):
        for a in range(slots):
            for b in range(a + 1):
                blocks[level, a, b] = weights[a, b] * products[level, a, b]
            for b in range(dense):
                column = np.uint64(slots + b)
                border[level, a, b] = weights[a, column] * products[level, a, column]
            total = 0.0
            for b in range(np.uint64(slots + dense), np.uint64(products.shape[2])):
                total += weights[a, b] * products[level, a, b]
            linear[dense + a * levels + level] += total


@inline
def equation_of(equations: Ints, slots: int, column: int) -> int:
    """For a column of `Products.grouped`."""
    if column >= len(equations):
        return column - len(equations)
    return equations[len(equations) - slots + column if column < slots else column - slots]


@inline
def take_values(system: System, terms: StackedTerms, chain: SURChain, definite: bool) -> None:
    """Set θ after a `gibbs_step`, which says if the system was `definite`."""
    if not definite:
        raise FloatingPointError
    levels, slots, size = system.arrow.border.shape
    dense = len(terms.linear)
    for a in range(dense):
        chain.coefficients[a] = system.values[a]
    for level in range(levels):
        for a in range(slots):
            chain.coefficients[dense + level * slots + a] = system.values[size + a * levels + level]


@leaf
def record_coefficients(chain: SURChain, out: Floats) -> int:
    """Write θ and the sds at the start of a draw, and return how many numbers that took."""
    size = len(chain.coefficients)
    for a in range(size):
        out[a] = chain.coefficients[a]
    for block in range(len(chain.sds)):
        out[size + block] = chain.sds[block]
    return size + len(chain.sds)
