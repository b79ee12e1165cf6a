"""What a history of cells says of the shared scales."""

import numpy as np

from onlinebayes.engines.streaming.drift import nudged, runs, sweep
from onlinebayes.engines.streaming.drift.cell_history import PRECISION, VALUE, CellHistory
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import Scales
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.levels import PACE, RATE, SLOW, START, VARIANCE, Levels

_UNKNOWN_LEVEL = 1.0  # the variance of a lasting level where the history starts


def cell_evidence(
    cells: CellHistory, window: Window, scales: Scales, logs: Floats, mean: Floats, probes: Floats
) -> ScaleEvidence:
    """At these log scales, and averaged over theta as the live rows' scores are."""
    encoder = window.spec.encoder
    are_shared = runs.are_shared(encoder, cells.shared)
    parts = np.flatnonzero(are_shared)
    slots = tuple(window.levels.slots[part] for part in parts)
    counts = tuple(window.levels.counts[part] for part in parts)
    start = Levels.untouched(slots, counts, probes.shape[1])
    times = cells.rows[:, encoder.extra_slot("time")].copy()
    observed = _observed(cells, times, mean, probes)

    scores = np.zeros((1, len(logs), len(times)))
    nudges = np.full(len(logs), nudged.NUDGE)
    no_changes = np.empty((1, 0, LANES))
    for some, moves in nudged.passes(scales.of_motion(are_shared), nudges):
        tables = scales.table(logs + moves, window.levels).take(parts, axis=1)
        tables[:, :, :RATE] = start.places()
        is_walk = (tables[0, :, RATE] == 0) & (tables[0, :, VARIANCE] > 0)
        tables[:, is_walk | (tables[0, :, PACE] == SLOW), START] += _UNKNOWN_LEVEL
        nudged.score(tables, 0, start, None, observed, no_changes, some, nudges, scores)
    return ScaleEvidence.of_scores(logs, scores[0], window.shares_at(times))


def _observed(cells: CellHistory, times: Floats, mean: Floats, probes: Floats) -> nudged.Observed:
    """A normal site needs no sweep: its slope is zero at its value, and its curvature is fixed."""
    precisions = cells.sites[:, PRECISION]
    design = cells.sites[:, :VALUE] / precisions[:, None]
    swept = np.zeros((sweep.LEVELS, len(times)))
    swept[sweep.CENTRE] = cells.sites[:, VALUE] / precisions
    swept[sweep.SITE_CURVATURE] = precisions
    one_run = np.unique([0, len(times)])  # or none, if every cell has gone
    no_responses = np.empty((len(times), 0, 3))
    theta = design @ mean, design @ probes
    return nudged.Observed(cells.rows, times, one_run, *theta, swept, no_responses)
