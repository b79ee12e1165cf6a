"""Weighted rows that see the very same levels at one time, as those of a table of frequencies do.

Taken alone, the row for a thousand zeros would pull its level far from where the other rows will
leave it, and its site would be fitted there. So each row of such a *stack* gets its site in its
*cavity*, which is the law of its eta given the others, as in expectation propagation.
"""

import math

import numpy as np

from onlinebayes.design.parts import part_slots
from onlinebayes.engines.streaming.drift import runs
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.families.family import Family
from onlinebayes.families.laplace import Evidence, Response
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.jit import inline, leaf

# A row's cell in `cavities`: the rows in the stack that it opens, if there are several; its
# cavity; its site, for the levels' departure from their mean; and its responses' rises there.
SIZE, MEAN, VARIANCE, _PRECISION, _LINEAR, RISES = range(6)
WIDTH = RISES + 2

_MOST_ROUNDS = 30
_SETTLED = 1e-4  # the change in a round, in the sds of the levels given the whole stack
_LEAST_PRECISION = 0.25  # the share of a law's precision that rows which curve upward must leave


def has_stacks(spec: Spec, rows: Floats) -> bool:
    """Whether any row stands for several. Old drifts take each as it comes."""
    slot = spec.encoder.extra_slot("weights")
    is_old = spec.encoder.formulas[0].drifts[0].version_1
    return slot is not None and not is_old and bool((rows[:, slot] > 1).any())


def in_stacks(spec: Spec, rows: Floats, clock: int) -> Ints:
    """An order of rows that keeps each stack together, with its zeros last, and mixes the stacks.
    The rows are in time order."""
    slots = tuple(set(part_slots(spec.encoder)))
    cells = runs.cells_of(rows, clock, slots)
    mixed = np.random.default_rng(0).permutation(cells.max() + 1)[cells]
    return np.lexsort((-spec.response(rows), *rows.T[runs.read_slots(spec.encoder, slots)], mixed))


def stack_bounds(spec: Spec, rows: Floats) -> Ints:
    """Where each starts, and where the last ends. A lone row counts as one."""
    if spec.encoder.extra_slot("time") is None:
        return np.arange(len(rows) + 1)
    return runs.run_bounds(spec.encoder, part_slots(spec.encoder), rows)


def unsettled(bounds: Ints | None) -> Floats:
    """The `cavities` that a sweep starts with."""
    if bounds is None:
        return np.empty((0, WIDTH))
    cavities = np.zeros((bounds[-1], WIDTH))
    sizes = np.diff(bounds)
    cavities[bounds[:-1], SIZE] = sizes * (sizes > 1)
    return cavities


def are_stacked(cavities: Floats) -> Bools:
    """Whether each row has others in its stack."""
    places = np.arange(len(cavities))
    return places < np.maximum.accumulate(places + cavities[:, SIZE])


@leaf
def settle(
    family: Family,
    dispersion: float,
    others: Floats | None,
    counts: Floats,
    weights: Floats,
    static: Floats,
    start: int,
    m: float,
    v: float,
    cavities: Floats,
) -> int:
    """Find the cavities of the stack whose first row's eta is N(m, v), and return its end."""
    stop = start + int(cavities[start, SIZE])
    precision = linear = departure = 0.0
    for _ in range(_MOST_ROUNDS):
        change = 0.0
        for i in range(start, stop):
            own = cavities[i]
            precision -= own[_PRECISION]
            linear -= own[_LINEAR]
            own[VARIANCE] = variance = v / max(1 + v * precision, _LEAST_PRECISION)
            shift = variance * linear
            own[MEAN] = mean = m + static[i] - static[start] + shift
            law = family.row_law(dispersion, others, i)
            found = family.evidence(counts[i], law, weights[i], mean, variance, mean, False)[0]
            slope, curvature = found[1], found[2]
            own[_PRECISION] = curvature
            own[_LINEAR] = slope * (1 + variance * curvature) + curvature * shift
            precision += own[_PRECISION]
            linear += own[_LINEAR]
            change = max(change, abs(shift + variance * slope - departure))
            departure = shift + variance * slope
        if change <= _SETTLED * math.sqrt(v / max(1 + v * precision, 1.0)):
            break
    return stop


@inline
def carried(
    found: tuple[Evidence, Response, Response], cavity: Floats, m: float, v: float
) -> tuple[Evidence, Response, Response]:
    """What a row has `found` in its cavity, for the same site where its eta is N(m, v)."""
    (evidence, slope, fitted, third, fourth, mode), first, second = found
    cavity[RISES], cavity[RISES + 1] = first[0], second[0]
    centre = cavity[MEAN] + cavity[VARIANCE] * slope
    curvature = fitted if v * fitted > _LEAST_PRECISION - 1 else (_LEAST_PRECISION - 1) / v
    kept = 1 / (1 + v * curvature)
    slope = kept * (slope - curvature * (m - centre))
    moves = m + v * slope - centre, 1 / (1 + cavity[VARIANCE] * fitted), kept, cavity[VARIANCE], v
    of_row = evidence, slope, curvature, third, fourth, mode
    return of_row, _carried_response(first, *moves), _carried_response(second, *moves)


@inline
def _carried_response(
    response: Response, gap: float, was_kept: float, kept: float, was_v: float, v: float
) -> Response:
    """A response is the mean change in the row's site, over its eta given the row. That eta's mean
    has moved by `gap`, and its variance is `v * kept`."""
    rise, tilt, flattening = response
    tilt /= was_kept
    flattening /= was_kept * was_kept
    rise += gap * tilt + flattening * (gap * gap + v * kept - was_v * was_kept) / 2
    return rise, kept * (tilt + gap * flattening), kept * kept * flattening
