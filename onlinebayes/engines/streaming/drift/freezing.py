"""What the first of a fit's rows leave behind, with their sites where it has put them."""

from dataclasses import replace

from onlinebayes.engines.streaming.drift.cell_scoring import (
    cell_evidence,
    cells_show_bias,
    with_runs,
)
from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.sums import DriftSums
from onlinebayes.engines.streaming.drift.window import Window, row_squares
from onlinebayes.posterior.levels import Levels


def freeze(window: Window, found: DriftFit, most_cells: int) -> tuple[Levels, DriftSums]:
    estimate = found.estimate
    window = window.under(found.groups, estimate.groups)
    table = found.scales.table(estimate.logs, window.levels)
    filtered = window.filter(table, estimate.logs, estimate.mean, estimate.coefficients)
    sums = window.summed(filtered, row_squares(filtered.innovations @ estimate.probes))

    # The shared scales learn from these rows through their cells, so must not from their scores.
    shared = found.scales.of_motion(window.are_shared)
    evidence = found.scores.unbiased(found.scores.live_evidence(window).without(shared), window)
    if cells_show_bias(window, found.scales):
        evidence = evidence.without(shared)
    evidence = evidence.after(sums.scales)
    cells = sums.cells
    spent = []
    if cells and cells.shared != window.shared:
        spent.append(cells)
        cells = None
    if shared:
        older, cells = with_runs(cells, window, filtered).split(window.spec.encoder, most_cells)
        spent += [older] if older else []
    for each in spent:
        at = estimate.logs, estimate.mean, estimate.probes
        evidence = evidence.after(cell_evidence(each, window, found.scales, *at))
    sums = replace(sums, scales=evidence, cells=cells, sensitivities=None)
    if window.others:
        cross = found.scores.cross(window, filtered)
        sums = sums.with_cross(cross, estimate.mean, estimate.coefficients)
    return filtered.given_theta(), sums
