"""What the frozen rows left behind, and passes over the live rows that follow them."""

import copy
import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import nudged, sweep
from onlinebayes.engines.streaming.drift.groups import FilteredGroups
from onlinebayes.engines.streaming.drift.scales import ScaleEvidence, Scales, dispersion_of
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_NUDGE = 3e-5  # in a log scale, for its scores
# Beside so many rows theta's doubt hardly moves the scales, and a few directions can stand for it.
_MANY_ROWS = 8192
_FEW_PROBES = 3

_WILD_SCORE = 8.0  # a row with a larger one is an outlier
WIDEST = 2.0
"""Of a row's variance from theta, as far as it moves the row's site."""


@saved("drift_sums")
@dataclass(frozen=True, eq=False)
class DriftSums:
    """Sums over rows, which shrink to forget. The first two are the log evidence of theta.

    `totals` are of responses and of offsets. `scales` is the evidence for those.
    """

    precision: Floats
    linear: Floats
    gram: Floats
    totals: Floats
    scales: ScaleEvidence | None = None

    @staticmethod
    def zero(p: int) -> "DriftSums":
        return DriftSums(np.zeros((p, p)), np.zeros(p), np.zeros((p, p)), np.zeros(2))

    def scaled(self, factor: float) -> "DriftSums":
        return DriftSums(
            factor * self.precision,
            factor * self.linear,
            factor * self.gram,
            factor * self.totals,
            self.scales and self.scales.scaled(factor),
        )

    def plus(self, precision: Floats, linear: Floats) -> "DriftSums":
        """With more evidence of theta, or less. Forgetting may have left less than is taken away,
        and the sums then say nothing in that direction."""
        precision = self.precision + (precision + precision.T) / 2
        sizes = (
            np.sqrt(np.maximum(self.precision.diagonal(), np.abs(precision.diagonal()))) + 1e-150
        )
        values, vectors = np.linalg.eigh(precision / np.outer(sizes, sizes))
        spent = vectors[:, values < 0]
        kept = sizes[:, None] * (np.eye(len(sizes)) - spent @ spent.T) / sizes
        return replace(
            self, precision=kept @ precision @ kept.T, linear=kept @ (self.linear + linear)
        )

    def transferred(self, move: Floats) -> "DriftSums":
        """In new columns, where old coefficients are `move @ new`."""
        precision = move.T @ self.precision @ move
        gram = move.T @ self.gram @ move
        return replace(self, precision=precision, linear=self.linear @ move, gram=gram)

    def as_sites(self) -> tuple[Floats, Floats]:
        """As `Solver` takes them. No groups are eliminated."""
        dense = np.column_stack([self.precision / 2, self.linear])
        return dense, np.zeros((0, 0, len(self.linear) + 1))


class Filtered(NamedTuple):
    """A sweep with all of theta's columns, about `mean`. `levels` stand after the last row."""

    mean: Floats
    levels: Levels
    innovations: Floats
    found: Floats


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
        self.shares = np.exp2((times - now) / (spec.half_life or np.inf))
        index, value, self.offsets = layout.expand(rows)
        self.design = np.zeros((len(rows), layout.size))
        np.put_along_axis(self.design, index, value, axis=1)
        weights = np.maximum(frequencies * self.shares, LEAST_WEIGHT)
        totals = sums.totals + np.array([weights @ self.given[sweep.Y], weights @ self.offsets])
        self.sums = replace(sums, gram=sums.gram + layout.gram(rows, weights), totals=totals)
        self._modes = np.full(len(rows), np.nan)

    def under(self, groups: FilteredGroups, parameters: Floats) -> "Window":
        """As if the frozen rows' group effects had had the prior with these parameters."""
        if not groups.terms:
            return self
        window = copy.copy(self)
        window.levels, precision, linear = groups.exchanged(parameters, self.levels)
        window.sums = self.sums.plus(precision, linear)
        return window

    def filter(self, table: Floats, logs: Floats, mean: Floats, paths: bool = False) -> Filtered:
        """With `paths`, it also finds each part's level after each row."""
        levels = self.levels.about(mean)
        static = self.design @ mean + self.offsets
        innovations, found = self._sweep(levels, table, logs, static, self.design, paths)
        return Filtered(mean, levels.about(-mean), innovations, found)

    def _sweep(
        self,
        levels: Levels,
        table: Floats,
        logs: Floats,
        static: Floats,
        columns: Floats,
        paths: bool = False,
    ) -> tuple[Floats, Floats]:
        """Changes `levels`."""
        innovations = np.empty_like(columns)
        found = np.empty((sweep.LEVELS + paths * len(table), len(static)))
        found[sweep.MODE] = self._modes
        state = self.spec.family, table, levels.lines, levels.clocks, self.rows, self.given
        sweep.filter_levels(*state, dispersion_of(logs), static, columns, innovations, found)
        self._modes[:] = found[sweep.MODE]
        return innovations, found

    def summed(self, filtered: Filtered, variances: Floats) -> DriftSums:
        """With these rows' evidence for theta, averaged over each row's variance from theta."""
        slope, curvature, skew = filtered.found[[sweep.SLOPE, sweep.CURVATURE, sweep.SKEW]]
        shift = 0.5 * np.minimum(variances, WIDEST) * skew
        curvatures = self.shares * curvature * (1 + shift * skew)
        slopes = self.shares * (slope - shift * curvature)
        scaled = filtered.innovations * np.sqrt(curvatures)[:, None]
        precision = scaled.T @ scaled
        linear = self.sums.linear + slopes @ filtered.innovations + precision @ filtered.mean
        return replace(self.sums, precision=self.sums.precision + precision, linear=linear)

    def scores(self, scales: Scales, logs: Floats, mean: Floats, probes: Floats) -> Floats:
        """The slope of each row's log evidence in each log scale, `(scales, rows)`.

        It is averaged over theta, whose covariance `probes @ probes.T` estimates, so that the sum
        is the slope of the marginal likelihood.
        """
        is_old = self.spec.encoder.formulas[0].drifts[0].version_1
        if len(self.rows) > _MANY_ROWS and not is_old:
            probes = probes @ mixer(probes.shape[1], _FEW_PROBES)
        first = 0 if self.spec.family.parameter else 1
        nudges = logs + _NUDGE * np.eye(len(logs))[first:]
        start = self.levels.about(mean, probes)
        changes = self._changes_in_version_1 if is_old else self._changes
        scores = np.zeros((len(logs), len(self.rows)))
        static = self.design @ mean + self.offsets
        changes(scales, logs, nudges, start, static, self.design @ probes, scores[first:])
        scores /= _NUDGE
        saturated = self.spec.family.saturated_scores(self.given[sweep.Y], dispersion_of(logs))
        scores[0] -= 2 * self.given[sweep.WEIGHT] * saturated
        return scores

    def _changes(
        self,
        scales: Scales,
        logs: Floats,
        nudges: Floats,
        start: Levels,
        static: Floats,
        columns: Floats,
        out: Floats,
    ) -> None:
        """In each row's log evidence, from `logs` to each of the `nudges`."""
        changes = np.empty((len(self.rows), LANES))
        responses = np.full((len(self.rows), 4, 3), np.nan)
        rows = self.rows, self.given, static, columns, self._modes, responses
        for first in range(0, len(nudges), LANES - 1):
            some = nudges[first : first + LANES - 1]
            lanes = [logs, *some, *[logs] * (LANES - 1 - len(some))]
            tables = np.array([scales.table(each, start) for each in lanes])
            dispersions = np.array([dispersion_of(each) for each in lanes])
            state = tables, dispersions, nudged.in_lanes(start), start.clocks.copy()
            nudged.filter_nudged(self.spec.family, *state, *rows, changes)
            out[first : first + len(some)] = changes[:, 1 : 1 + len(some)].T

    def _changes_in_version_1(
        self,
        scales: Scales,
        logs: Floats,
        nudges: Floats,
        start: Levels,
        static: Floats,
        columns: Floats,
        out: Floats,
    ) -> None:
        """By a whole sweep for each, whose rounding is part of what those files answer."""

        def evidence_and_loss(at: Floats) -> tuple[Floats, Floats]:
            levels = replace(start, lines=start.lines.copy(), clocks=start.clocks.copy())
            innovations, found = self._sweep(levels, scales.table(at, levels), at, static, columns)
            return found[sweep.EVIDENCE], found[sweep.CURVATURE] * row_squares(innovations)

        evidence, loss = evidence_and_loss(logs)
        share = 0.5 / np.maximum(loss, 1.0)
        here = evidence - share * loss
        for change, at in zip(out, nudges, strict=True):
            evidence, loss = evidence_and_loss(at)
            change[:] = evidence - share * loss - here

    def evidence(self, logs: Floats, scores: Floats) -> ScaleEvidence:
        """All rows' evidence for the scales, with the outer product of scores as information.

        An outlier's curvature grows only as fast as its score, so it counts for no more.
        """
        repeats = np.maximum(self.given[sweep.WEIGHT], np.abs(scores).max(axis=0) / _WILD_SCORE)
        information = (scores * (self.shares / np.maximum(repeats, 1))) @ scores.T
        return ScaleEvidence(logs, scores @ self.shares, information).after(self.sums.scales)


@functools.lru_cache(8)
def mixer(size: int, most: int) -> Floats:
    """A matrix M of at `most` so many columns, with E[MM'] = I: the identity, or random signs."""
    if size <= most:
        return np.eye(size, max(size, 1))
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, most)) / np.sqrt(most)


def row_squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)
