"""Joint draws of the drifting levels at some rows: a path for each group."""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel
from onlinebayes.posterior.filtering import loading, locate, transition
from onlinebayes.posterior.tiers import BY


def add_paths(
    rng: np.random.Generator,
    table: Floats,
    present: Floats,
    clocks: Floats,
    rows: Floats,
    times: Floats,
    out: Floats,
) -> None:
    """Add deviations `(rows, draws)`, from the `present` levels' `(levels, draws)`."""
    orders: dict[float, Ints] = {}
    for j, by in enumerate(table[:, BY]):
        codes = rows[:, int(by)] if by >= 0 else np.zeros(len(rows))
        if by not in orders:
            orders[by] = np.lexsort((times, codes))
        bounds = np.flatnonzero(np.diff(codes[orders[by]], prepend=-1, append=-1))
        _add_part(rng, table, j, present, clocks, rows, times, orders[by], bounds, out)


@kernel
def _add_part(
    rng: np.random.Generator,
    table: Floats,
    j: int,
    present: Floats,
    clocks: Floats,
    rows: Floats,
    times: Floats,
    order: Ints,
    bounds: Ints,
    out: Floats,
) -> None:
    """Each group's rows are a run of `order`. Its path goes outward from its clock, both ways."""
    value = np.empty(out.shape[1])
    for group in range(len(bounds) - 1):
        start, stop = bounds[group], bounds[group + 1]
        block, level = locate(table, j, rows[order[start]])
        clock = clocks[block + level] if level >= 0 else -np.inf
        split = start
        while split < stop and times[order[split]] < clock:
            split += 1
        for first, last, direction in ((split, stop, 1), (split - 1, start - 1, -1)):
            for draw in range(len(value)):
                value[draw] = present[block + level, draw] if level >= 0 else 0.0
            then = clock
            so_far = 0.0
            for place in range(first, last, direction):
                i = order[place]
                keep, noise, shift = transition(table, j, abs(times[i] - then))
                if shift:  # the steps' variances must sum to the bounded whole
                    known = clock if clock > -np.inf else times[order[first]]
                    _, whole, _ = transition(table, j, abs(times[i] - known))
                    noise = max(whole - keep * keep * so_far, 0.0)
                    so_far = whole
                if noise > 0 or keep != 1:
                    sd = math.sqrt(noise)
                    for draw in range(len(value)):
                        value[draw] = keep * value[draw] + sd * rng.standard_normal()
                then = times[i]
                weight = loading(table, j, rows[i])
                for draw in range(len(value)):
                    out[i, draw] += weight * value[draw]
