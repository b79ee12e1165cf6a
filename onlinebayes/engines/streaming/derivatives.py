"""How the live rows' sites change with their log means and with the dispersion."""

import functools
from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.numerics.arrays import Floats

_NUDGE = 0.01  # of a log mean: a third difference would be lost in rounding with much less
_DISPERSION_NUDGE = 1e-3  # of its logarithm


class Derivatives:
    """All are weighted, and each is found when it is first read.

    `thirds` and the higher ones are the curvatures' derivatives in the log means.
    """

    def __init__(self, live: Likelihood, hyper: Hyperparameters, points: Points) -> None:
        self.live = live
        self.hyper = hyper
        self.means, self.variances = points

    @functools.cached_property
    def slopes(self) -> Floats:
        return self._here[0]

    @functools.cached_property
    def curvatures(self) -> Floats:
        return self._here[1]

    @functools.cached_property
    def thirds(self) -> Floats:
        return (self._sites(1)[1] - self.curvatures) / _NUDGE

    @functools.cached_property
    def fourths(self) -> Floats:
        return (self.thirds - (self.curvatures - self._sites(-1)[1]) / _NUDGE) / _NUDGE

    @functools.cached_property
    def fifths(self) -> Floats:
        above = (self._sites(2)[1] - self.curvatures - 2 * _NUDGE * self.thirds) / _NUDGE**2
        return (above - self.fourths) / _NUDGE

    @functools.cached_property
    def skews(self) -> Floats:
        """Each is about one over the events that inform its row, and never above its variance."""
        return self.variances * (self.thirds / (self.curvatures + 1e-300)) ** 2

    @functools.cached_property
    def in_dispersion(self) -> Floats:
        """Those of the slopes and of the curvatures in its logarithm."""
        return (self._sites(0, _DISPERSION_NUDGE) - self._here) / _DISPERSION_NUDGE

    @functools.cached_property
    def thirds_in_dispersion(self) -> Floats:
        here = self.curvatures + _DISPERSION_NUDGE * self.in_dispersion[1]
        thirds = (self._sites(1, _DISPERSION_NUDGE)[1] - here) / _NUDGE
        return (thirds - self.thirds) / _DISPERSION_NUDGE

    @functools.cached_property
    def _here(self) -> Floats:
        return self._sites(0)

    def _sites(self, nudges: int, step: float = 0.0) -> Floats:
        return self.sites_at(self.means + nudges * _NUDGE, self.variances, step)

    def sites_at(self, means: Floats, variances: Floats, step: float = 0.0) -> Floats:
        """The slopes and the curvatures, after this step in the log dispersion."""
        hyper = self.hyper
        if step:
            law = replace(hyper.dispersion, logs=hyper.dispersion.logs + step)
            hyper = replace(hyper, dispersion=law)
        found = self.live.sites(hyper, (means, variances))
        return np.multiply(self.live.weights, found)
