"""The live rows' scores for the scales, and for the coefficients of the law's other parts."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.drift import block_bias, nudged, stacks, sweep
from onlinebayes.engines.streaming.drift.cell_scoring import cells_show_bias
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import Scales, dispersion_of
from onlinebayes.engines.streaming.drift.sensitivities import Sensitivities
from onlinebayes.engines.streaming.drift.version_1 import swept_scores
from onlinebayes.engines.streaming.drift.window import Filtered, Window, mixer
from onlinebayes.numerics.arrays import Floats, Ints

# Beside so many rows theta's doubt hardly moves the scales, and a few directions can stand for it.
MANY_ROWS = 8192
_FEW_PROBES = 3


class Scores(NamedTuple):
    """Derivatives of each row's log evidence, at these log scales and other parts' coefficients.

    `own` are `(scales + coefficients, rows)`. `crossed` are those in a coefficient and in eta.
    `sensitivities` stand after the last row that was scored. Of rows in stacks, `direct` is the
    part of `own` that comes from the row's law and not through its levels. `biases` are the
    means that the scales' scores would have if the model were right.
    """

    logs: Floats
    coefficients: Floats
    own: Floats
    crossed: Floats
    sensitivities: Sensitivities | None
    direct: Floats | None
    biases: Floats | None

    def live_evidence(self, window: Window) -> ScaleEvidence:
        """Of the window's rows alone, which are the first of those scored."""
        own = self.own[:, : len(window.rows)]
        units = _units(window, len(self.logs)) if window.others else None
        weights = window.given[sweep.WEIGHT]
        if self.direct is None or window.stacks is None:
            found = ScaleEvidence.of_scores(self.logs, own, window.shares, weights, units)
        else:  # each of a row's copies shows its law, but a whole stack shows its levels only once
            direct = self.direct[:, : len(window.rows)]
            firsts = window.stacks[:-1]
            pooled = np.add.reduceat(own - direct, firsts, axis=1)
            once = ScaleEvidence.of_scores(self.logs, pooled, window.shares[firsts], 1.0, units)
            found = ScaleEvidence.of_scores(self.logs, direct, window.shares, weights, units)
            found = found.plus(once.gradient, once.information)
        return found._replace(coefficients=self.coefficients)

    def unbiased(self, evidence: ScaleEvidence, window: Window) -> ScaleEvidence:
        """That evidence, less the bias of the window's rows."""
        if self.biases is None:
            return evidence
        return evidence.less(self.biases[:, : len(window.rows)] @ window.shares)

    def cross(self, window: Window, filtered: Filtered) -> Floats:
        """The window's part of `OtherSums.cross`."""
        return -filtered.innovations.T @ (self.crossed[:, : len(window.rows)] * window.shares).T


def scores_of(
    window: Window,
    scales: Scales,
    filtered: Filtered,
    coefficients: Floats,
    mean: Floats,
    probes: Floats,
    skipped: Collection[int] = (),
    n_scored: int | None = None,
) -> Scores:
    """Where the sweep was, but for theta, which has since moved to this `mean`.

    They are averaged over theta, whose covariance `probes @ probes.T` estimates, so that their
    sum is the slope of the marginal likelihood. Those at the `skipped` places are zero, and so
    are those of any rows after the first `n_scored`.
    """
    family = window.spec.family
    logs = filtered.logs
    sensitivities = direct = biases = None
    if window.spec.encoder.formulas[0].drifts[0].version_1 and not window.others:
        found = swept_scores(window, scales, logs, mean, probes, nudged.NUDGE)[None]
    else:
        if len(window.rows) > MANY_ROWS:
            probes = probes @ mixer(probes.shape[1], _FEW_PROBES)
        runs = window.runs if n_scored is None else np.unique(window.runs.clip(max=n_scored))
        found, sensitivities = _nudged(window, runs, scales, filtered, mean, probes, skipped)
        if block_bias.children(window.levels, scales):
            biases = _biases(window, runs, scales, filtered, skipped)
    if window.stacks is not None:
        direct = _direct(window, filtered)
    if family.parameter:
        saturated = sweep.saturated_scores(family, window.given[sweep.Y], dispersion_of(logs))
        saturated *= 2 * window.given[sweep.WEIGHT]
        found[0, 0] -= saturated
        if direct is not None:
            direct[0] -= saturated
    if n_scored is not None:
        found[:, :, n_scored:] = 0
        if direct is not None:
            direct[:, n_scored:] = 0
    crossed = found[-1, len(logs) :]
    return Scores(logs, coefficients, found[0], crossed, sensitivities, direct, biases)


def _direct(window: Window, filtered: Filtered) -> Floats:
    """`Scores.direct`, less the saturated scores."""
    rises = filtered.responses[:, :, 0].copy()
    is_stacked = stacks.are_stacked(filtered.cavities)
    rises[is_stacked] = filtered.cavities[is_stacked, stacks.RISES :][:, : rises.shape[1]]
    direct = np.zeros((len(filtered.logs), len(rises)))
    if window.others:
        return np.vstack([direct, window.others.scores(rises)])
    direct[0] = -2 * rises.sum(axis=1)
    return direct


def _nudged(
    window: Window,
    runs: Ints,
    scales: Scales,
    filtered: Filtered,
    mean: Floats,
    probes: Floats,
    skipped: Collection[int],
) -> tuple[Floats, Sensitivities | None]:
    """What `nudged.score` finds for all parameters, and the sensitivities of its first pass."""
    logs = filtered.logs
    n_scales = len(logs)
    start = window.levels.about(mean, probes)
    rows = window.rows, window.given[sweep.TIME], runs, window.shocks
    theta = window.design @ mean + window.offsets, window.design @ probes
    swept = filtered.found
    if window.stacks is not None:  # a site that was fitted in its cavity does not follow the filter
        swept = swept.copy()
        swept[sweep.SKEW : sweep.KURTOSIS + 1, stacks.are_stacked(filtered.cavities)] = 0
    observed = nudged.Observed(*rows, *theta, swept, filtered.responses)
    nudges = nudged.NUDGE / _units(window, n_scales)
    found = np.zeros((1 + bool(window.others), len(nudges), len(window.rows)))
    first = int(window.spec.family.parameter is None)
    places = [place for place in range(first, len(nudges)) if place not in skipped]
    kept = None
    for some, moves in nudged.passes(places, nudges):
        changes = nudged.dispersion_changes(moves)
        if window.others:
            changes = window.others.changes(moves[:, n_scales:])
        tables = scales.table(logs + moves[:, :n_scales], start).take(window.shared_first, axis=1)
        state = tables, int(window.are_shared.sum()), start, window.sums.sensitivities
        after = nudged.score(*state, observed, changes, some, nudges, found)
        kept = kept or after
    return found, kept


def _biases(
    window: Window, runs: Ints, scales: Scales, filtered: Filtered, skipped: Collection[int]
) -> Floats:
    def tables_at(moves: Floats) -> Floats:
        return scales.table(filtered.logs + moves, window.levels).take(window.shared_first, axis=1)

    has_dispersion = bool(window.spec.family.parameter) and not window.others
    responses = filtered.responses[:, : int(has_dispersion)]
    rows = window.rows, window.given[sweep.TIME], runs, window.shocks
    observed = nudged.Observed(*rows, window.offsets, window.design, filtered.found, responses)
    n_scales = len(filtered.logs)
    skipped = skipped if cells_show_bias(window, scales) else ()
    places = [place for place in range(not has_dispersion, n_scales) if place not in skipped]
    state = tables_at, int(window.are_shared.sum()), window.levels
    seed = window.layout.n_seen - len(window.rows)  # each stretch of rows has noise of its own
    return block_bias.mean_scores(*state, observed, places, n_scales, seed)


def _units(window: Window, n_scales: int) -> Floats:
    """The most that a unit of each log scale, and of each coefficient, is to a row."""
    ones = np.ones(n_scales)
    return np.concatenate([ones, window.others.units]) if window.others else ones
