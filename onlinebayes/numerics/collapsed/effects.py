"""New effects for every cell of a tier, given all else.

Under a Gaussian likelihood that is a draw. Under any other it is elliptical slice sampling (Murray,
Adams and MacKay, 2010) about the Gaussian that the sites give. That is widened to a t law
(Nishihara, Murray and Adams, 2014), so that a cell with few rows reaches its long tails.
"""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.collapsed.exact_rows import (
    RowLikelihood,
    SortedRows,
    cell_excess,
    fill_direction,
    shift_cell,
)
from onlinebayes.numerics.collapsed.priors import Quadratics, condition, take_steps
from onlinebayes.numerics.collapsed.sums import solve_transposed_cells
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.linalg import solve_transposed

_FREEDOM = 5.0  # of the t law: its tails outlast an exponential one, and its bulk is nearly normal
_NARROWEST = 1e-10  # a bracket of angles that shrinks this far has met rounding error


@kernel
def move_effects(
    rng: np.random.Generator,
    likelihood: RowLikelihood | None,
    rows: SortedRows,
    cells: Quadratics,
    precisions: Floats,
    excesses: Floats,
) -> None:
    """The cells have these prior `precisions`. With a `likelihood`, it leaves their `excesses`."""
    count, width = cells.values.shape
    factors = np.empty((count, width, width))
    steps = np.empty((count, width, 1))
    scratch = np.empty((4, width))
    if likelihood is not None:
        for g in range(count):
            excesses[g] = cell_excess(likelihood, rows, g, 0.0, 0.0)
    if not condition(cells, 0, 0, precisions, factors, steps) > -math.inf:
        return
    deviates = scratch[0]
    for g in range(count):
        if likelihood is None:
            for j in range(width):
                deviates[j] = rng.standard_normal()
        else:
            for j in range(width):
                deviates[j] = -steps[g, j, 0]
            for first in range(0, width, likelihood.together):
                stop = min(first + likelihood.together, width)
                _slice(rng, likelihood, rows, g, factors[g], first, stop, scratch, excesses)
        for j in range(width):
            steps[g, j, 0] += deviates[j]
    solve_transposed_cells(factors, steps)
    take_steps(cells, 0, 0, steps)


@inline
def _slice(
    rng: np.random.Generator,
    likelihood: RowLikelihood,
    rows: SortedRows,
    cell: int,
    factor: Floats,
    first: int,
    stop: int,
    scratch: Floats,
    excesses: Floats,
) -> None:
    """Move those of the deviates in `scratch[0]`, round an ellipse through a draw of noise."""
    deviates, noise, along, across = scratch[0], scratch[1], scratch[2], scratch[3]
    freedom = _FREEDOM + stop - first
    own_square = 0.0
    for j in range(first, stop):
        own_square += deviates[j] * deviates[j]
    sd = math.sqrt((_FREEDOM + own_square) / (2.0 * rng.standard_gamma(0.5 * freedom)))
    noise_square = product = 0.0
    for j in range(len(deviates)):
        is_moved = first <= j < stop
        along[j] = deviates[j] if is_moved else 0.0
        across[j] = noise[j] = sd * rng.standard_normal() if is_moved else 0.0
        noise_square += noise[j] * noise[j]
        product += noise[j] * along[j]
    solve_transposed(factor, along)
    solve_transposed(factor, across)
    fill_direction(rows, cell, 0, along[:stop], rows.along)
    fill_direction(rows, cell, 0, across[:stop], rows.across)

    level = excesses[cell] - 0.5 * own_square - rng.standard_exponential()
    angle = upper = 2.0 * math.pi * rng.random()
    lower = upper - 2.0 * math.pi
    while upper - lower > _NARROWEST:
        cos = math.cos(angle)
        sin = math.sin(angle)
        square = cos * cos * own_square + 2.0 * cos * sin * product + sin * sin * noise_square
        against_t = 0.5 * freedom * math.log((_FREEDOM + square) / (_FREEDOM + own_square))
        excess = cell_excess(likelihood, rows, cell, cos - 1.0, sin)
        if excess - 0.5 * square + against_t > level:
            excesses[cell] = excess
            shift_cell(rows, cell, cos - 1.0, sin)
            for j in range(first, stop):
                deviates[j] = cos * deviates[j] + sin * noise[j]
            return
        lower = angle if angle < 0.0 else lower
        upper = upper if angle < 0.0 else angle
        angle = lower + (upper - lower) * rng.random()
