"""The scales that the rows' one-step evidence teaches: 1 / sqrt(dispersion), then the drifts' sds.

They are held as logarithms. A walk's sd is for one unit of time and a reverting level's is
stationary. A walk with `by` has a second: the sd at which each group's level starts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.priors import HalfCauchy, Law
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid, locate
from onlinebayes.posterior import levels as columns
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_WALK_SCALE = 0.1  # of the prior for a walk's sd from one of its rows to the next
_FREE_START = 25.0  # the first variance of a walk that stands in for the intercept

# How far a log sd may go from its default prior's scale. From a much smaller sd, no later change
# could draw it up again.
_BELOW = 8.0
_ABOVE = 4.0

_PRIOR_NUDGE = 1e-3  # in a log scale, for its prior's derivatives
_LEAST_CURVATURE = 0.5  # a heavy tail has none, and a step must still be finite


def dispersion_of(logs: Floats) -> float:
    return math.exp(-2 * logs[0])


@saved("drift_scale_evidence")
class ScaleEvidence(NamedTuple):
    """A log-likelihood of the log scales, by its gradient and its information at `logs`."""

    logs: Floats
    gradient: Floats
    information: Floats

    def moved(self, logs: Floats) -> "ScaleEvidence":
        """Downward it is quadratic in the variances, as a score is linear in them. Upward it is
        quadratic in the logs, so that a quiet past cannot forbid a restless future."""
        change = logs - self.logs
        stretch = np.exp(2 * np.minimum(change, 0))
        gradient = self.gradient - self.information @ ((stretch - 1) / 2 + np.maximum(change, 0))
        information = self.information * np.outer(stretch, stretch)
        return ScaleEvidence(logs, stretch * gradient, information)

    def scaled(self, factor: float) -> "ScaleEvidence":
        return ScaleEvidence(self.logs, factor * self.gradient, factor * self.information)

    def after(self, earlier: "ScaleEvidence | None") -> "ScaleEvidence":
        """With that of earlier rows."""
        if earlier is None:
            return self
        _, gradient, information = earlier.moved(self.logs)
        return ScaleEvidence(self.logs, self.gradient + gradient, self.information + information)


class Scales:
    """`steps` is each term's usual time between a level's rows, which scales its default prior.

    `names` and `laws` are the sds'. The logs start at `first`, and stay from `low` to `high`.
    """

    def __init__(self, spec: Spec, levels: Levels, steps: Floats) -> None:
        self._family = spec.family
        formula = spec.encoder.formulas[0]
        terms = formula.drifts
        self._walks = np.array([term.half_life is None for term in terms])
        self._grouped = [j for j, term in enumerate(terms) if self._walks[j] and term.by]
        self.names = [f"sd({term.name})" for term in terms]
        self.names += [f"sd({terms[j].name}[start])" for j in self._grouped]
        usual = np.where(self._walks, _WALK_SCALE / np.sqrt(steps), 1.0)
        usual = np.concatenate([usual, np.ones(len(self._grouped))])
        self.laws: list[Law] = [
            spec.prior.get(name) or HalfCauchy(scale)
            for name, scale in zip(self.names, usual.tolist(), strict=True)
        ]
        least, most = spec.family.log_bounds
        below = [2 * _BELOW if name in spec.prior else _BELOW for name in self.names]
        self.low = np.append(-most / 2, np.log(usual) - below)
        self.high = np.append(-least / 2, np.log(usual) + _ABOVE)
        self.first = np.append(-0.5, np.log(usual) - 1).clip(self.low, self.high)
        self._table = np.zeros((len(terms), columns.START + 1))
        self._table[:, : columns.RATE] = levels.places()
        self._table[:, columns.RATE] = [math.log(2) / (t.half_life or math.inf) for t in terms]
        self._table[:, columns.START] = 0.0 if formula.intercept else _FREE_START

    def table(self, logs: Floats) -> Floats:
        """How the levels move, as `posterior.levels` lays that out."""
        table = self._table.copy()
        variances = np.exp(2 * logs[1:])
        table[:, columns.VARIANCE] = variances[: len(table)]
        table[~self._walks, columns.START] = table[~self._walks, columns.VARIANCE]
        table[self._grouped, columns.START] = variances[len(table) :]
        return table

    def log_prior(self, place: int, logs: Floats) -> Floats:
        if place:
            return self.laws[place - 1].log_density_of_log(logs)
        return self._family.log_prior(-2 * logs)

    def _prior_at(self, logs: Floats) -> tuple[Floats, Floats]:
        """The log prior's slopes and curvatures."""
        nudges = _PRIOR_NUDGE * np.arange(-1.0, 2)
        values = [self.log_prior(place, at + nudges) for place, at in enumerate(logs)]
        low, middle, high = np.array(values).T
        curvatures = np.maximum((2 * middle - low - high) / _PRIOR_NUDGE**2, _LEAST_CURVATURE)
        return (high - low) / (2 * _PRIOR_NUDGE), curvatures

    def step(self, evidence: ScaleEvidence) -> tuple[Floats, Floats]:
        """Newton's step toward the posterior mode, and the precision that it assumed."""
        logs = evidence.logs
        slopes, curvatures = self._prior_at(logs)
        gradient = evidence.gradient + slopes
        near_zero = 2 * np.maximum(-evidence.gradient, 0)  # a curvature that scores miss
        precision = evidence.information + np.diag(near_zero + curvatures)
        free = np.where(gradient < 0, logs > self.low, logs < self.high)
        step = np.zeros(len(logs))
        step[free] = np.linalg.solve(precision[np.ix_(free, free)], gradient[free])
        return step, precision

    def _log_marginal(self, place: int, evidence: ScaleEvidence) -> Callable[[Floats], Floats]:
        """`evidence` is at the mode. The likelihood is taken as normal in the scale itself, which
        suits one that is well known and one that may be zero."""
        logs = evidence.logs
        _, precision = self.step(evidence)
        _, prior_curvatures = self._prior_at(logs)
        moving = np.flatnonzero((self.low < self.high) | (np.arange(len(logs)) == place))
        inverse = np.linalg.inv(precision[np.ix_(moving, moving)])
        variance = inverse.diagonal()[np.searchsorted(moving, place)]
        slope = evidence.gradient[place]
        curvature = max(1 / variance - prior_curvatures[place] + slope, abs(slope), 1e-6)

        def log_density(at: Floats) -> Floats:
            excess = np.expm1(at - logs[place])
            return self.log_prior(place, at) + excess * (slope - 0.5 * curvature * excess)

        return log_density

    def dispersion(self, evidence: ScaleEvidence) -> Grid:
        marginal = self._log_marginal(0, evidence)
        return self._family.grid(lambda logs: marginal(-logs / 2))

    def grids(self, evidence: ScaleEvidence) -> dict[str, Grid]:
        """The law of each sd."""
        return {
            name: locate(
                self._log_marginal(place, evidence), (self.low[place] - _BELOW, self.high[place])
            )
            for place, name in enumerate(self.names, 1)
        }
