"""The spreads that the rows' one-step evidence teaches: 1 / sqrt(kappa), then the drifts' sds.

They are held as logarithms. A walk's sd is for one unit of time and a reverting level's is
stationary. A walk with `by` has a second: the sd at which each group's level starts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.priors import HalfCauchy, Law
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid, locate
from onlinebayes.posterior import levels as columns
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_WALK_SCALE = 0.1  # of the prior for a walk's sd from one of its rows to the next
_FREE_START = 25.0  # the first variance of a walk that stands in for the intercept
_BELOW, _ABOVE = 8.0, 4.0  # from a much smaller sd, no later change could draw it up again


@saved("drift_quadratic")
class Quadratic(NamedTuple):
    """A log-likelihood of the log spreads, by its gradient and its information at `logs`."""

    logs: Floats
    gradient: Floats
    information: Floats

    def moved(self, logs: Floats) -> "Quadratic":
        """Downward it is quadratic in the variances, as a score is linear in them. Upward it is
        quadratic in the logs, so that a quiet past cannot forbid a restless future."""
        change = logs - self.logs
        stretch = np.exp(2 * np.minimum(change, 0))
        gradient = self.gradient - self.information @ ((stretch - 1) / 2 + np.maximum(change, 0))
        return Quadratic(logs, stretch * gradient, self.information * np.outer(stretch, stretch))

    def scaled(self, factor: float) -> "Quadratic":
        return Quadratic(self.logs, factor * self.gradient, factor * self.information)

    def after(self, earlier: "Quadratic | None") -> "Quadratic":
        """With that of earlier rows."""
        if earlier is None:
            return self
        _, gradient, information = earlier.moved(self.logs)
        return Quadratic(self.logs, self.gradient + gradient, self.information + information)


class Spreads:
    """`steps` is each term's usual time between a level's rows, which scales its default prior."""

    def __init__(self, spec: Spec, levels: Levels, steps: Floats) -> None:
        self.spec, formula = spec, spec.encoder.formulas[0]
        terms = formula.drifts
        self._walks = np.array([term.half_life is None for term in terms])
        self._grouped = [j for j, term in enumerate(terms) if self._walks[j] and term.by]
        self.names = [f"sd({term.name})" for term in terms]
        self.names += [f"sd({terms[j].name}[start])" for j in self._grouped]
        walks = np.where(self._walks, _WALK_SCALE / np.sqrt(steps), 1.0)
        scales = np.concatenate([walks, np.ones(len(self._grouped))])
        self.laws: list[Law] = [
            spec.prior.get(name) or HalfCauchy(scale)
            for name, scale in zip(self.names, scales.tolist(), strict=True)
        ]
        ends = spec.family.log_bounds
        below = [2 * _BELOW if name in spec.prior else _BELOW for name in self.names]
        self.low = np.append(-ends[1] / 2, np.log(scales) - below)
        self.high = np.append(-ends[0] / 2, np.log(scales) + _ABOVE)
        self.first = np.append(-0.5, np.log(scales) - 1).clip(self.low, self.high)
        self._table = np.zeros((len(terms), columns.START + 1))
        self._table[:, : columns.RATE] = levels.places()
        self._table[:, columns.RATE] = [math.log(2) / (t.half_life or math.inf) for t in terms]
        self._table[:, columns.START] = 0.0 if formula.intercept else _FREE_START

    def table(self, logs: Floats) -> Floats:
        table, variances = self._table.copy(), np.exp(2 * logs[1:])
        table[:, columns.VARIANCE] = variances[: len(table)]
        table[~self._walks, columns.START] = table[~self._walks, columns.VARIANCE]
        table[self._grouped, columns.START] = variances[len(table) :]
        return table

    def log_prior(self, place: int, logs: Floats) -> Floats:
        if place:
            return self.laws[place - 1].log_density_of_log(logs)
        return self.spec.family.log_prior(-2 * logs)

    def _prior_at(self, logs: Floats) -> tuple[Floats, Floats]:
        """The log prior's slopes and curvatures."""
        nudges = np.array([-1e-3, 0, 1e-3])
        low, middle, high = np.array(
            [self.log_prior(j, at + nudges) for j, at in enumerate(logs)]
        ).T
        return (high - low) / 2e-3, np.maximum((2 * middle - low - high) / 1e-6, 0.0)

    def step(self, evidence: Quadratic) -> tuple[Floats, Floats]:
        """Newton's step toward the posterior mode, and the precision that it assumed."""
        logs, (slopes, curvatures) = evidence.logs, self._prior_at(evidence.logs)
        gradient = evidence.gradient + slopes
        near_zero = 2 * np.maximum(-evidence.gradient, 0)  # a curvature that scores miss
        precision = evidence.information + np.diag(near_zero + np.maximum(curvatures, 0.5))
        free = np.where(gradient < 0, logs > self.low, logs < self.high)
        step = np.zeros(len(logs))
        step[free] = np.linalg.solve(precision[np.ix_(free, free)], gradient[free])
        return step, precision

    def _log_marginal(self, place: int, evidence: Quadratic) -> Callable:
        """`evidence` is at the mode. The likelihood is taken as normal in the spread itself, which
        suits one that is well known and one that may be zero."""
        logs = evidence.logs
        (_, precision), (_, curvatures) = self.step(evidence), self._prior_at(logs)
        moving = np.flatnonzero((self.low < self.high) | (np.arange(len(logs)) == place))
        inverse = np.linalg.inv(precision[np.ix_(moving, moving)])
        variance = inverse.diagonal()[np.searchsorted(moving, place)]
        slope = evidence.gradient[place]
        bend = max(1 / variance - max(curvatures[place], 0.5) + slope, abs(slope), 1e-6)

        def log_density(at: Floats) -> Floats:
            excess = np.expm1(at - logs[place])
            return self.log_prior(place, at) + excess * (slope - 0.5 * bend * excess)

        return log_density

    def kappa(self, evidence: Quadratic) -> Grid:
        marginal = self._log_marginal(0, evidence)
        return self.spec.family.grid(lambda logs: marginal(-logs / 2))

    def grids(self, evidence: Quadratic) -> dict[str, Grid]:
        """The law of each sd."""
        return {
            name: locate(
                self._log_marginal(place, evidence), (self.low[place] - _BELOW, self.high[place])
            )
            for place, name in enumerate(self.names, 1)
        }
