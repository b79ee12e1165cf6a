"""Scores can misjudge a curvature, so Newton steps that creep are lengthened and those that swing
are shortened, as by the secant method."""

import numpy as np

from onlinebayes.numerics.arrays import Floats

_CUTS = 0.5, 3.0  # one step may at most double a gain, or cut it to a third
_GAINS = 0.05, 100.0
_LONGEST = 1.0  # on a log scale


class StepGains:
    def __init__(self, size: int) -> None:
        self._gains = np.ones(size)
        self._last: Floats | None = None

    def adjusted(self, step: Floats) -> Floats:
        if self._last is not None:
            ratios = step / np.where(self._last == 0, np.inf, self._last)
            self._gains = (self._gains / (1 - ratios).clip(*_CUTS)).clip(*_GAINS)
        self._last = step
        return (self._gains * step).clip(-_LONGEST, _LONGEST)
