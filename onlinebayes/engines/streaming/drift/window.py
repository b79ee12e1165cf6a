"""Passes over the live rows, which follow what the frozen ones left behind."""

import copy
import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import nudged, sweep
from onlinebayes.engines.streaming.drift.groups import FilteredGroups
from onlinebayes.engines.streaming.drift.other_parts import OtherRows, dense_design
from onlinebayes.engines.streaming.drift.scale_evidence import NO_COEFFICIENTS, ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import Scales, dispersion_of
from onlinebayes.engines.streaming.drift.sums import DriftSums
from onlinebayes.engines.streaming.drift.version_1 import swept_scores
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.levels import Levels

_NUDGE = 3e-5  # in a log scale or a predictor, for its scores
# Beside so many rows theta's doubt hardly moves the scales, and a few directions can stand for it.
_MANY_ROWS = 8192
_FEW_PROBES = 3

_WILD_SCORE = 8.0  # a row with a larger one is an outlier
_LEAST_NET_CURVATURE = 0.5  # the share that rows which curve upward must leave of the others'

WIDEST = 2.0
"""Of a row's variance from theta, as far as it moves the row's site."""


class Filtered(NamedTuple):
    """A sweep with all of theta's columns, about `mean`. `levels` stand after the last row, and are
    given theta less that mean."""

    logs: Floats
    mean: Floats
    levels: Levels
    innovations: Floats
    found: Floats
    responses: Floats

    def given_theta(self) -> Levels:
        return self.levels.about(-self.mean)


class Scores(NamedTuple):
    """Derivatives of each row's log evidence, at these log scales and other parts' coefficients.

    `own` are `(scales + coefficients, rows)`. `crossed` are those in a coefficient and in eta.
    """

    logs: Floats
    coefficients: Floats
    own: Floats
    crossed: Floats


class Window:
    """Live rows in time order, after `levels` and `sums`. Forgetting counts back from `now`."""

    def __init__(
        self,
        spec: Spec,
        layout: Layout,
        levels: Levels,
        sums: DriftSums,
        rows: Floats,
        times: Floats,
        now: float,
    ) -> None:
        self.spec = spec
        self.layout = layout
        self.levels = levels
        self.rows = rows
        frequencies = spec.frequencies(rows)
        self.given = np.array([spec.response(rows), frequencies, times])
        self.shares = np.ones(len(rows))
        if spec.half_life is not None:
            self.shares = np.exp2((times - now) / spec.half_life)
        self.design = dense_design(layout, rows)
        self.offsets = layout.offset(rows)
        weights = np.maximum(frequencies * self.shares, LEAST_WEIGHT)
        self.others = OtherRows(spec, sums.others, rows, weights) if sums.others else None
        self.sums = replace(
            sums,
            gram=sums.gram + self._gram(weights),
            totals=sums.totals + np.array([weights @ self.given[sweep.Y], weights @ self.offsets]),
            others=self.others.sums if self.others else None,
        )
        self._modes = np.full(len(rows), np.nan)

    def _gram(self, weights: Floats) -> Floats:
        if not self.layout.is_dense:
            return self.layout.gram(self.rows, weights)
        scaled = self.design * np.sqrt(weights)[:, None]
        return scaled.T @ scaled

    def under(self, groups: FilteredGroups, parameters: Floats) -> "Window":
        """As if the frozen rows' group effects had had the prior with these parameters."""
        if not groups.terms:
            return self
        window = copy.copy(self)
        window.levels, precision, linear = groups.exchanged(parameters, self.levels)
        window.sums = self.sums.plus(precision, linear)
        return window

    def filter(
        self,
        table: Floats,
        logs: Floats,
        mean: Floats,
        coefficients: Floats = NO_COEFFICIENTS,
        *,
        scored: bool = False,
        paths: bool = False,
    ) -> Filtered:
        """If it is to be `scored`, it also finds the rows' responses; and with `paths`, each part's
        level after each row."""
        family = self.spec.family
        size = len(self.rows)
        levels = self.levels.about(mean)
        innovations = np.empty_like(self.design)
        found = np.empty((sweep.LEVELS + paths * len(table), size))
        found[sweep.MODE] = self._modes
        n_responses = 2 if len(coefficients) else int(family.parameter is not None)
        responses = np.empty((size, scored * n_responses, 3))
        state = table, levels.lines, levels.clocks
        law = dispersion_of(logs), self.others.at(coefficients) if self.others else None
        theta = self.design @ mean + self.offsets, self.design
        out = innovations, found, responses
        sweep.filter_levels(family, *state, self.rows, self.given, *law, *theta, *out)
        self._modes[:] = found[sweep.MODE]
        return Filtered(logs, mean, levels, innovations, found, responses)

    def summed(self, filtered: Filtered, variances: Floats) -> DriftSums:
        """With these rows' evidence for theta, averaged over each row's variance from theta."""
        slope, curvature, skew = filtered.found[sweep.SLOPE : sweep.SKEW + 1]
        shift = 0.5 * np.minimum(variances, WIDEST) * skew
        curvatures = self.shares * curvature * (1 + shift * skew)
        slopes = self.shares * (slope - shift * curvature)
        if self.others:
            curvatures = _downward(curvatures)
        scaled = filtered.innovations * np.sqrt(curvatures)[:, None]
        precision = scaled.T @ scaled
        linear = self.sums.linear + slopes @ filtered.innovations + precision @ filtered.mean
        return replace(self.sums, precision=self.sums.precision + precision, linear=linear)

    def scores(
        self, scales: Scales, filtered: Filtered, coefficients: Floats, mean: Floats, probes: Floats
    ) -> Scores:
        """Where the sweep was, but for theta, which has since moved to this `mean`.

        They are averaged over theta, whose covariance `probes @ probes.T` estimates, so that their
        sum is the slope of the marginal likelihood.
        """
        family = self.spec.family
        logs = filtered.logs
        if self.spec.encoder.formulas[0].drifts[0].version_1 and not self.others:
            found = swept_scores(self, scales, logs, mean, probes, _NUDGE)[None]
        else:
            found = self._nudged(scales, filtered, mean, probes)
        if family.parameter:
            saturated = sweep.saturated_scores(family, self.given[sweep.Y], dispersion_of(logs))
            found[0, 0] -= 2 * self.given[sweep.WEIGHT] * saturated
        return Scores(logs, coefficients, found[0], found[-1, len(logs) :])

    def _nudged(self, scales: Scales, filtered: Filtered, mean: Floats, probes: Floats) -> Floats:
        """What `filter_nudged` finds, for seven parameters at a time."""
        logs = filtered.logs
        n_scales = len(logs)
        if len(self.rows) > _MANY_ROWS:
            probes = probes @ mixer(probes.shape[1], _FEW_PROBES)
        start = self.levels.about(mean, probes)
        theta = self.design @ mean + self.offsets, self.design @ probes
        rows = self.rows, self.given, *theta, filtered.found, filtered.responses
        nudges = _NUDGE / self._units(n_scales)
        found = np.zeros((1 + bool(self.others), len(nudges), len(self.rows)))
        for first in range(self.spec.family.parameter is None, len(nudges), LANES - 1):
            some = slice(first, first + LANES - 1)
            moves = np.eye(LANES, len(nudges), first - 1) * nudges
            moves[0] = 0
            changes = -2 * moves[None, None, :, 0]  # in the log dispersion
            if self.others:
                changes = self.others.changes(moves[:, n_scales:])
            tables = scales.table(logs + moves[:, :n_scales], start)
            state = tables, nudged.in_lanes(start), start.clocks.copy()
            nudged.filter_nudged(*state, *rows, changes, nudges[some], found, first)
        return found

    def _units(self, n_scales: int) -> Floats:
        """The most that a unit of each log scale, and of each coefficient, is to a row."""
        ones = np.ones(n_scales)
        return np.concatenate([ones, self.others.units]) if self.others else ones

    def evidence(self, scores: Scores) -> ScaleEvidence:
        """All rows', with the outer product of scores as information. Later rows' are left out.

        An outlier's curvature grows only as fast as its score, so it counts for no more.
        """
        own = scores.own[:, : len(self.rows)]
        sizes = np.abs(own)
        if self.others:
            sizes /= self._units(len(scores.logs))[:, None]
        repeats = np.maximum(self.given[sweep.WEIGHT], sizes.max(axis=0) / _WILD_SCORE)
        information = (own * (self.shares / np.maximum(repeats, 1))) @ own.T
        live = ScaleEvidence(scores.logs, own @ self.shares, information, scores.coefficients)
        return live.after(self.sums.scales)

    def cross(self, filtered: Filtered, scores: Scores) -> Floats:
        """These rows' part of `OtherSums.cross`."""
        return -filtered.innovations.T @ (scores.crossed[:, : len(self.rows)] * self.shares).T


def _downward(curvatures: Floats) -> Floats:
    """None negative, and with much the same sum. A zero that may be an extra one curves upward."""
    positive = np.maximum(curvatures, 0)
    return positive * max(curvatures.sum() / (positive.sum() + 1e-300), _LEAST_NET_CURVATURE)


@functools.lru_cache(8)
def mixer(size: int, most: int) -> Floats:
    """A matrix M of at `most` so many columns, with E[MM'] = I: the identity, or random signs."""
    if size <= most:
        return np.eye(size, max(size, 1))
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, most)) / np.sqrt(most)


def row_squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)
