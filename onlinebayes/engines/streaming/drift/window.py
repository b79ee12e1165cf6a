"""What the frozen rows left behind, and passes over the live rows that follow them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import sweep as passes
from onlinebayes.engines.streaming.drift.spreads import Quadratic, Spreads
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_NUDGE = 3e-5  # in a log spread, for its scores
_LEAST_WEIGHT = 1e-12
_WILD_SCORE = 8.0
_WIDEST = 2.0  # of a row's variance from theta, as far as it moves the row's site


@saved("drift_sums")
@dataclass(frozen=True, eq=False)
class Sums:
    """Sums over rows, which shrink to forget. The first two are the log evidence of theta.

    `totals` are of counts and of offsets. `spreads` is the evidence for those.
    """

    precision: Floats
    linear: Floats
    gram: Floats
    totals: Floats
    spreads: Quadratic | None = None

    @staticmethod
    def zero(p: int) -> "Sums":
        return Sums(np.zeros((p, p)), np.zeros(p), np.zeros((p, p)), np.zeros(2))

    def scaled(self, factor: float) -> "Sums":
        spreads = self.spreads and self.spreads.scaled(factor)
        precision, linear = factor * self.precision, factor * self.linear
        return Sums(precision, linear, factor * self.gram, factor * self.totals, spreads)

    def transferred(self, move: Floats) -> "Sums":
        """In new columns, where old coefficients are `move @ new`."""
        precision, gram = move.T @ self.precision @ move, move.T @ self.gram @ move
        return replace(self, precision=precision, linear=self.linear @ move, gram=gram)


class Pass(NamedTuple):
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
        sums: Sums,
        rows: Floats,
        times: Floats,
        now: float,
    ) -> None:
        self.spec, self.layout, self.levels, self.rows, self.now = spec, layout, levels, rows, now
        slot = spec.encoder.extra_slot("weights")
        weights = np.ones(len(rows)) if slot is None else rows[:, slot]
        self.given = np.array([spec.response(rows), weights, times])
        self.shares = np.exp2((times - now) / (spec.half_life or np.inf))
        index, value, self.offsets = layout.expand(rows)
        self.design = np.zeros((len(rows), layout.size))
        np.put_along_axis(self.design, index, value, axis=1)
        plain = np.maximum(weights * self.shares, _LEAST_WEIGHT)
        totals = sums.totals + np.array([plain @ self.given[passes.Y], plain @ self.offsets])
        self.sums = replace(sums, gram=sums.gram + layout.gram(rows, plain), totals=totals)
        self._modes = np.full(len(rows), np.nan)

    def _sweep(
        self, levels: Levels, table: Floats, log_spread: float, static: Floats, columns: Floats
    ) -> tuple[Floats, Floats]:
        """Changes `levels`."""
        innovations = np.empty_like(columns)
        found = np.empty((passes.LEVELS + len(table), len(static)))
        found[passes.MODE] = self._modes
        state, kappa = (table, levels.lines, levels.clocks), float(np.exp(-2 * log_spread))
        passes.sweep(
            self.spec.family,
            *state,
            self.rows,
            self.given,
            kappa,
            static,
            columns,
            innovations,
            found,
        )
        self._modes = found[passes.MODE]
        return innovations, found

    def filter(self, table: Floats, logs: Floats, mean: Floats) -> Pass:
        levels, static = self.levels.about(mean), self.design @ mean + self.offsets
        outcome = self._sweep(levels, table, logs[0], static, self.design)
        return Pass(mean, levels.about(-mean), *outcome)

    def summed(self, done: Pass, doubts: Floats) -> Sums:
        """With these rows' evidence for theta, averaged over each row's variance from theta."""
        slope, curvature, skew = done.found[[passes.SLOPE, passes.CURVATURE, passes.SKEW]]
        lean = 0.5 * np.minimum(doubts, _WIDEST) * skew
        scaled = done.innovations * np.sqrt(self.shares * curvature * (1 + lean * skew))[:, None]
        precision, slopes = scaled.T @ scaled, self.shares * (slope - lean * curvature)
        linear = self.sums.linear + slopes @ done.innovations + precision @ done.mean
        return replace(self.sums, precision=self.sums.precision + precision, linear=linear)

    def scores(self, spreads: Spreads, logs: Floats, mean: Floats, probes: Floats) -> Floats:
        """The slope of each row's log evidence in each log spread, `(spreads, rows)`.

        It is averaged over theta, whose covariance `probes @ probes.T` estimates, so that the sum
        is the slope of the marginal likelihood.
        """
        nudged = logs + _NUDGE * np.eye(len(logs) + 1, len(logs), -1)
        start, columns = self.levels.about(mean, probes), self.design @ probes
        static, values = self.design @ mean + self.offsets, np.empty((len(nudged), len(columns)))
        for place, at in enumerate(nudged):
            levels = replace(start, lines=start.lines.copy(), clocks=start.clocks.copy())
            moved, found = self._sweep(levels, spreads.table(at), at[0], static, columns)
            doubts = np.einsum("ij,ij->i", moved, moved)
            if not place:  # a row that the prior alone decides would say too much
                tamed = np.minimum(1, 1 / (found[passes.CURVATURE] * doubts + 1e-300)) / 2
            values[place] = found[passes.EVIDENCE] - tamed * found[passes.CURVATURE] * doubts
        scores = (values[1:] - values[0]) / _NUDGE
        (y, weights, _), kappa = self.given, np.exp(-2 * logs[0])
        scores[0] -= 2 * weights * self.spec.family.saturated_scores(y, kappa)
        return scores

    def evidence(self, logs: Floats, scores: Floats) -> Quadratic:
        """All rows' evidence for the spreads, with the outer product of scores as information.

        An outlier's curvature grows only as fast as its score, so it counts for no more.
        """
        repeats = np.maximum(self.given[passes.WEIGHT], np.abs(scores).max(axis=0) / _WILD_SCORE)
        information = (scores * (self.shares / np.maximum(repeats, 1))) @ scores.T
        return Quadratic(logs, scores @ self.shares, information).after(self.sums.spreads)
