"""New sds and correlations for a tier, which take their effects with them.

Each is slice-sampled with the effects' distances from their conditional means, in conditional sds,
held fixed. So it moves as if they were integrated out; see `numerics.variance_moves`.
"""

import math
from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.collapsed.exact_rows import (
    RowLikelihood,
    SortedRows,
    fill_excesses,
    shift_cell,
)
from onlinebayes.numerics.collapsed.priors import (
    EFFECT,
    HAS_OWN_SD,
    PARAMETER,
    WIDTH,
    CellPrior,
    Quadratics,
    condition,
    fill_run,
    take_steps,
)
from onlinebayes.numerics.collapsed.sums import solve_transposed_cells
from onlinebayes.numerics.components import count_parameters, log_law
from onlinebayes.numerics.jit import kernel

_NARROWEST = 1e-9  # a slice that shrinks this far has met rounding error


@kernel
def move_variances(
    rng: np.random.Generator,
    likelihood: RowLikelihood | None,
    rows: SortedRows,
    cells: Quadratics,
    prior: CellPrior,
    run: int,
    laws: Floats,
    widths: Floats,
    parameters: Floats,
    excesses: Floats,
) -> None:
    """Of one run. Each of the `parameters` has one of the `laws`, and a slice of these `widths`."""
    effect = prior.runs[run, EFFECT]
    width = prior.runs[run, WIDTH]
    has_own_sd = prior.runs[run, HAS_OWN_SD]
    count = 1 if has_own_sd else len(cells.values)  # of the cells that one parameter moves
    scratch = np.zeros((2, width, width))
    precisions = np.zeros((count, width, width))
    factors = np.empty((count, width, width))
    deviates = np.empty((count, width, 1))
    steps = np.empty((count, width, 1))
    flat_steps = steps.reshape(count, width)
    flat_deviates = deviates.reshape(count, width)
    tried = np.empty(count)
    zero: Any = np.int64(0)  # a literal would have Numba compile `fill_run` again
    for turn in range(len(cells.values) if has_own_sd else count_parameters(width)):
        k = prior.runs[run, PARAMETER] + turn
        first = turn if has_own_sd else zero
        old = parameters[k]
        level = fill_run(prior, run, parameters, first, scratch, precisions, zero)
        level += condition(cells, first, effect, precisions, factors, deviates)
        if not level > -math.inf:
            continue
        if likelihood is not None:
            for g in range(count):
                level += excesses[first + g]
        level += log_law(laws[k], old) - rng.standard_exponential()
        lower = -widths[k] * rng.random()
        upper = lower + widths[k]
        while upper - lower > _NARROWEST:
            step = lower + (upper - lower) * rng.random()
            parameters[k] = old + step
            height = log_law(laws[k], old + step)
            height += fill_run(prior, run, parameters, first, scratch, precisions, zero)
            height += condition(cells, first, effect, precisions, factors, steps)
            if height > -math.inf:
                for g in range(count):
                    for j in range(width):
                        flat_steps[g, j] -= flat_deviates[g, j]
                solve_transposed_cells(factors, steps)
                if likelihood is not None:
                    height += fill_excesses(likelihood, rows, first, effect, flat_steps, tried)
            if height > level:
                take_steps(cells, first, effect, steps)
                if likelihood is not None:
                    for g in range(count):
                        excesses[first + g] = tried[g]
                        shift_cell(rows, first + g, 1.0, 0.0)
                break
            parameters[k] = old
            lower = step if step < 0.0 else lower
            upper = upper if step < 0.0 else step
