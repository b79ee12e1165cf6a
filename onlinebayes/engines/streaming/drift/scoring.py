"""The live rows' scores for the scales, and for the coefficients of the law's other parts."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.drift import nudged, sweep
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import Scales, dispersion_of
from onlinebayes.engines.streaming.drift.sensitivities import Sensitivities
from onlinebayes.engines.streaming.drift.version_1 import swept_scores
from onlinebayes.engines.streaming.drift.window import Filtered, Window, mixer
from onlinebayes.numerics.arrays import Floats, Ints

# Beside so many rows theta's doubt hardly moves the scales, and a few directions can stand for it.
_MANY_ROWS = 8192
_FEW_PROBES = 3


class Scores(NamedTuple):
    """Derivatives of each row's log evidence, at these log scales and other parts' coefficients.

    `own` are `(scales + coefficients, rows)`. `crossed` are those in a coefficient and in eta.
    `sensitivities` stand after the last row that was scored.
    """

    logs: Floats
    coefficients: Floats
    own: Floats
    crossed: Floats
    sensitivities: Sensitivities | None

    def live_evidence(self, window: Window) -> ScaleEvidence:
        """Of the window's rows alone, which are the first of those scored."""
        own = self.own[:, : len(window.rows)]
        units = _units(window, len(self.logs)) if window.others else None
        weights = window.given[sweep.WEIGHT]
        found = ScaleEvidence.of_scores(self.logs, own, window.shares, weights, units)
        return found._replace(coefficients=self.coefficients)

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
    sensitivities = None
    if window.spec.encoder.formulas[0].drifts[0].version_1 and not window.others:
        found = swept_scores(window, scales, logs, mean, probes, nudged.NUDGE)[None]
    else:
        if len(window.rows) > _MANY_ROWS:
            probes = probes @ mixer(probes.shape[1], _FEW_PROBES)
        runs = window.runs if n_scored is None else np.unique(window.runs.clip(max=n_scored))
        found, sensitivities = _nudged(window, runs, scales, filtered, mean, probes, skipped)
    if family.parameter:
        saturated = sweep.saturated_scores(family, window.given[sweep.Y], dispersion_of(logs))
        found[0, 0] -= 2 * window.given[sweep.WEIGHT] * saturated
    if n_scored is not None:
        found[:, :, n_scored:] = 0
    return Scores(logs, coefficients, found[0], found[-1, len(logs) :], sensitivities)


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
    rows = window.rows, window.given[sweep.TIME], runs
    theta = window.design @ mean + window.offsets, window.design @ probes
    observed = nudged.Observed(*rows, *theta, filtered.found, filtered.responses)
    nudges = nudged.NUDGE / _units(window, n_scales)
    found = np.zeros((1 + bool(window.others), len(nudges), len(window.rows)))
    first = int(window.spec.family.parameter is None)
    places = [place for place in range(first, len(nudges)) if place not in skipped]
    kept = None
    for some, moves in nudged.passes(places, nudges):
        changes = -2 * moves[None, None, :, 0]  # in the log dispersion
        if window.others:
            changes = window.others.changes(moves[:, n_scales:])
        tables = scales.table(logs + moves[:, :n_scales], start).take(window.shared_first, axis=1)
        state = tables, int(window.are_shared.sum()), start, window.sums.sensitivities
        after = nudged.score(*state, observed, changes, some, nudges, found)
        kept = kept or after
    return found, kept


def _units(window: Window, n_scales: int) -> Floats:
    """The most that a unit of each log scale, and of each coefficient, is to a row."""
    ones = np.ones(n_scales)
    return np.concatenate([ones, window.others.units]) if window.others else ones
