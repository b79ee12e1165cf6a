"""What a history of cells says of the shared scales."""

import numpy as np

from onlinebayes.engines.streaming.drift import block_bias, nudged, runs, sweep
from onlinebayes.engines.streaming.drift.cell_history import PRECISION, VALUE, CellHistory
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import Scales, variances_after
from onlinebayes.engines.streaming.drift.window import Filtered, Window
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import RATE, START, Levels


def with_runs(cells: CellHistory | None, window: Window, filtered: Filtered) -> CellHistory:
    """With the cells of the window's rows."""
    rows = window.rows[window.runs[:-1]]
    sites = filtered.run_sites.copy()
    sites[:, VALUE] += sites[:, :VALUE] @ filtered.mean
    cells = cells or CellHistory(window.shared, rows[:0], sites[:0])
    return cells.with_runs(window.spec.encoder, rows, sites)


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

    age = times[0] - window.layout.low[encoder.extra_slot("time")] if len(times) else 0.0

    def tables_at(moves: Floats) -> Floats:
        tables = scales.table(logs + moves, window.levels).take(parts, axis=1)
        tables[:, :, :RATE] = start.places()
        tables[:, :, START] = variances_after(tables, age)
        return tables

    places = scales.of_motion(are_shared)
    scores = np.zeros((1, len(logs), len(times)))
    nudges = np.full(len(logs), nudged.NUDGE)
    for some, moves in nudged.passes(places, nudges):
        changes = nudged.dispersion_changes(moves)
        nudged.score(tables_at(moves), 0, start, None, observed, changes, some, nudges, scores)
    shares = window.shares_at(times)
    evidence = ScaleEvidence.of_scores(logs, scores[0], shares)
    if not (len(times) and cells_show_bias(window, scales)):
        return evidence
    biases = block_bias.mean_scores(tables_at, 0, start, observed, places, len(logs), len(times))
    return evidence.less(biases @ shares)


def cells_show_bias(window: Window, scales: Scales) -> bool:
    """Whether the blocks' bias is among shared levels. If not, rows correct for their cells."""
    children = block_bias.children(window.levels, scales)
    return bool(children) and bool(window.are_shared[children].all())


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
    return nudged.Observed(cells.rows, times, one_run, np.zeros(1), *theta, swept, no_responses)
