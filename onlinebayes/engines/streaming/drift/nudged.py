"""The filter of `sweep`, run for eight nearly equal sets of parameters at once.

The first lane has the parameters themselves, and each other lane a nudge in one. The rows' scores
are the differences. So near to a sweep, a row's evidence follows from the derivatives that the
sweep found, and no family is asked again. As for any normal average, the log evidence's slope in
eta's variance is half the sum of its second derivative and its squared slope in eta's mean.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.streaming.drift import lane_filtering as steps
from onlinebayes.engines.streaming.drift.sensitivities import Sensitivities
from onlinebayes.engines.streaming.drift.sweep import (
    CENTRE,
    KURTOSIS,
    SITE_CURVATURE,
    SITE_SLOPE,
    SKEW,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.lanes import LANES, add_to, load, store
from onlinebayes.posterior.levels import Levels

NUDGE = 3e-5
"""In a log scale or a predictor, for its scores."""

_MOST_BEND = 0.5  # the share by which a row's curvature may change, as theta moves after the sweep
_EVIDENCE, _SLOPE, _VARIANCE, _LOSS = range(4)  # the cells of a row's moments


class Observed(NamedTuple):
    """Coded rows, their times, and their runs' bounds and shocks. Row i's static part is
    `static[i] + probes[i] @ z`, with z standard normal. `swept` and `responses` are from a sweep.

    A row whose variance from z is over `most_loss` times its own is one that the prior decides.
    """

    rows: Floats
    times: Floats
    runs: Ints
    shocks: Floats
    static: Floats
    probes: Floats
    swept: Floats
    responses: Floats
    most_loss: float = 1.0


def passes(places: Sequence[int], nudges: Floats) -> Iterator[tuple[Ints, Floats]]:
    """The parameters at these places, seven at a time, and each lane's move in all parameters."""
    for first in range(0, len(places), LANES - 1):
        some = np.array(places[first : first + LANES - 1])
        moves = np.zeros((LANES, len(nudges)))
        moves[np.arange(1, 1 + len(some)), some] = nudges[some]
        yield some, moves


def dispersion_changes(moves: Floats) -> Floats:
    """The `changes` in the log dispersion, for the moves of one of the `passes`."""
    return -2 * moves[None, None, :, 0]


def score(
    tables: Floats,
    n_shared: int,
    start: Levels,
    before: Sensitivities | None,
    observed: Observed,
    changes: Floats,
    places: Ints,
    nudges: Floats,
    out: Floats,
) -> Sensitivities:
    """At these `places`, `out[0]` gets the rows' scores for one of the `passes`, averaged over
    theta. If there is room, `out[1]` gets their slopes in eta.

    Each lane has one of the `tables`, whose first parts are shared in runs. `start` is given z,
    and the lanes differ there as they did `before`, if that was for the same pass.
    `changes[i]` are the lanes' in what the responses are to, and one such row may serve for all.
    """
    lanes = np.empty((len(start.lines), LANES))
    after = Sensitivities(tuple(places.tolist()), start.n_columns, lanes)
    carried: Floats = lanes[:0]
    if before and (before.places, before.n_columns) == (after.places, after.n_columns):
        carried = before.lanes
    state = start.lines, carried, lanes, start.clocks.copy()
    _filter(tables, n_shared, *state, observed, changes, places, 1 / nudges[places], out)
    return after


@kernel
def _filter(
    tables: Floats,
    n_shared: int,
    start: Floats,
    carried: Floats,
    lines: Floats,
    clocks: Floats,
    observed: Observed,
    changes: Floats,
    places: Ints,
    per_unit: Floats,
    out: Floats,
) -> None:
    rows, times, runs, shocks, static, probes, swept, responses, most_loss = observed
    table = tables[0]
    shared = 0, n_shared
    own = n_shared, len(table)
    p = probes.shape[1]
    motion, spreads = steps.workspace(tables)
    pull = np.zeros((p + 1, LANES))
    run_pull = np.zeros((p + 1, LANES))
    run_gains = np.zeros((p + 1, LANES))
    moments = np.zeros((_LOSS + 1, LANES))
    zero = load(moments, _LOSS)
    for k in range(len(start)):
        store(lines, k, (load(carried, k) - carried[k, 0] if len(carried) else zero) + start[k])
    for run in range(len(runs) - 1):
        first = rows[runs[run]]
        run_variance = steps.project(
            tables, shared, lines, clocks, first, times[runs[run]], motion, run_pull, spreads
        )
        run_variance = run_variance + shocks[run]
        left = zero + 1.0
        run_curvature = zero
        for k in range(p + 1):
            store(run_gains, k, zero)
        for i in range(runs[run], runs[run + 1]):
            v = steps.project(tables, own, lines, clocks, rows[i], times[i], motion, pull, spreads)
            store(moments, _VARIANCE, v + left * run_variance)
            add_to(pull, p, load(run_pull, p))
            squares = zero
            for k in range(p):
                innovation = load(pull, k) + load(run_pull, k) - probes[i, k]
                store(pull, k, innovation)
                squares = squares + innovation * innovation

            curvature = _weigh(i, static[i], swept, responses, changes, pull, moments)
            store(moments, _LOSS, curvature * squares)
            share = 0.5 / max(moments[_LOSS, 0] / most_loss, 1.0)
            add_to(moments, _EVIDENCE, -share * load(moments, _LOSS))
            for kind in range(len(out)):
                for lane in range(len(places)):
                    difference = moments[kind, lane + 1] - moments[kind, 0]
                    out[kind, places[lane], i] = difference * per_unit[lane]

            for k in range(p):
                store(pull, k, -1.0 * curvature * load(pull, k))
            store(pull, p, load(moments, _SLOPE))
            steps.correct(table, own, lines, rows[i], pull, spreads, curvature)
            for k in range(p + 1):
                gain = left * load(pull, k)
                add_to(run_gains, k, gain)
                add_to(run_pull, k, run_variance * gain)
            run_curvature = run_curvature + curvature * left * left
            left = left - curvature * left * left * run_variance
        steps.correct(table, shared, lines, first, run_gains, spreads, run_curvature)


@inline
def _weigh(
    i: int,
    static: float,
    swept: Floats,
    responses: Floats,
    changes: Floats,
    pull: Floats,
    moments: Floats,
) -> Any:
    """Put row i's evidence and its slope in `moments`, and return its curvature."""
    # The first lane's slope, curvature and third derivative, where theta now puts the row.
    last = len(pull) - 1
    moved = static + pull[last, 0] - swept[CENTRE, i]
    bend = min(max(swept[SKEW, i] * moved, -_MOST_BEND), _MOST_BEND)
    site = swept[SITE_CURVATURE, i]
    kept = 1 / (1 + max(moments[_VARIANCE, 0], 0.0) * site)
    g = kept * (swept[SITE_SLOPE, i] - site * moved * (1 + bend / 2))
    c = kept * site * (1 + bend)
    third = -c * swept[SKEW, i]

    dm = load(pull, last) - pull[last, 0]
    dv = load(moments, _VARIANCE) - moments[_VARIANCE, 0]
    evidence = g * dm + 0.5 * (g * g - c) * dv
    slope = g - c * dm + 0.5 * third * dv
    curvature = c - third * (dm + g * dv) + 0.5 * c * swept[KURTOSIS, i] * dv
    for k in range(responses.shape[1]):
        change = load(changes, min(i, len(changes) - 1) * changes.shape[1] + k)
        rise, tilt, flattening = responses[i, k, 0], responses[i, k, 1], responses[i, k, 2]
        evidence = evidence + (rise + moved * (tilt + moved * flattening / 2)) * change
        slope = slope + (tilt + moved * flattening) * change
        curvature = curvature - flattening * change
    widened = 1 / (1 + c * dv)
    store(moments, _SLOPE, slope * widened)
    store(moments, _EVIDENCE, evidence)
    return curvature * widened
