"""`drift()`: a level, and a scale on the other terms, that follow the forecasts' misses.

A *tracker* steps up after a row above its forecast and down after one below, in the ratio that
balances at the quantile, and reverts towards no drift. A bank of them runs side by side, with
different rates and memories. Some move the level. Others scale the fit about an *anchor*: a low
value of the response, as when delays multiply, or its median, as when the spread changes. The
forecast averages the bank by the working likelihood of each tracker's recent forecasts.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel
from onlinebayes.records import saved

_RATES = 0.003, 0.01, 0.03, 0.09, 0.27  # the sd of a step, in units of the residuals
_MEMORIES = 30.0, 300.0, 3000.0  # rows in which a drift reverts by a factor of e
_KINDS = (1, 0, 0), (0, 1, 0), (0, 0, 1)  # what moves: the level, or a scale about either anchor
_BANK = np.array(
    [(0.0, 0.0, 0.0, 0.0)]
    + [
        (*(rate * share for share in kind), 1.0 - 1.0 / memory)
        for kind, rate, memory in itertools.product(_KINDS, _RATES, _MEMORIES)
    ]
).T.copy()
BANK_SIZE = _BANK.shape[1]
_ANCHORS = 0.05, 0.5  # quantiles of the response
_DISCOUNT = 1.0 - 1.0 / 5000  # of the trackers' losses at each row, so that the best may change
_LEAST_GROWTH = 0.1  # a scale's steps shrink with it, but no further, so that it can recover
_GRID = 2.0**-20  # of a unit: inputs are rounded to it, so that batch cuts change no bit


@saved("trackers")
class Trackers(NamedTuple):
    """One quantile's bank. `moves` has each tracker's level and two scales, and then its loss.

    They are in units of `unit`. A scale multiplies (fit − anchor) / reach.
    """

    unit: float
    anchors: Floats
    reaches: Floats
    moves: Floats

    @classmethod
    def of(cls, fit: QuantileFit, responses: Floats, offsets: Floats) -> "Trackers":
        """After the fit's own rows, in their order."""
        tau = fit.target.tau
        target, estimate = fit.estimate
        multipliers = fit.multipliers if fit.plain is None else fit.weights
        multipliers = 1.0 if multipliers is None else multipliers
        residuals = estimate.residuals / multipliers
        fitted = target.response / multipliers - residuals + offsets
        loss = float(np.mean(residuals * (tau - (residuals < 0.0))))
        unit = (loss or estimate.scale) / math.sqrt(tau * (1.0 - tau))
        anchors = np.quantile(responses, _ANCHORS)
        reaches = np.maximum(np.sqrt(fitted.var() + (fitted.mean() - anchors) ** 2), unit)
        start = cls(unit, anchors, reaches, np.zeros((4, BANK_SIZE)))
        return start.after(tau, fitted, residuals)

    def after(self, tau: float, fitted: Floats, residuals: Floats) -> "Trackers":
        """Further rows, whose fit and residuals leave out the drift."""
        moves = self.moves.copy()
        _track(tau, self.unit, self.anchors, self.reaches, _BANK, fitted, residuals, moves)
        return self._replace(moves=moves)

    def drift(self) -> tuple[float, float]:
        """A forecast is the first of these, plus the second times the other terms."""
        return _averaged(self.unit, self.anchors, self.reaches, self.moves)


@kernel
def _track(
    tau: float,
    unit: float,
    anchors: Floats,
    reaches: Floats,
    bank: Floats,
    fitted: Floats,
    residuals: Floats,
    moves: Floats,
) -> None:
    levels, low_scales, mid_scales, losses = moves[0], moves[1], moves[2], moves[3]
    standardiser = 1.0 / math.sqrt(tau * (1.0 - tau))
    low_growth = unit / reaches[0]
    mid_growth = unit / reaches[1]
    for i in range(len(fitted)):
        residual = np.rint(residuals[i] / unit / _GRID) * _GRID
        low_arm = np.rint((fitted[i] - anchors[0]) / reaches[0] / _GRID) * _GRID
        mid_arm = np.rint((fitted[i] - anchors[1]) / reaches[1] / _GRID) * _GRID
        low_sign = math.copysign(1.0, low_arm)
        mid_sign = math.copysign(1.0, mid_arm)
        own_loss = residual * (tau - (residual < 0.0))
        for m in range(len(levels)):
            miss = residual - levels[m] - low_scales[m] * low_arm - mid_scales[m] * mid_arm
            score = tau - (miss < 0.0)
            losses[m] = _DISCOUNT * losses[m] + (miss * score - own_loss)
            step = score * standardiser
            low_step = step * low_sign * max(1.0 + low_scales[m] * low_growth, _LEAST_GROWTH)
            mid_step = step * mid_sign * max(1.0 + mid_scales[m] * mid_growth, _LEAST_GROWTH)
            levels[m] = bank[3, m] * levels[m] + bank[0, m] * step
            low_scales[m] = bank[3, m] * low_scales[m] + bank[1, m] * low_step
            mid_scales[m] = bank[3, m] * mid_scales[m] + bank[2, m] * mid_step


@kernel
def _averaged(unit: float, anchors: Floats, reaches: Floats, moves: Floats) -> tuple[float, float]:
    """In these units, a loss is about minus the log of the working likelihood."""
    least = moves[3].min()
    total, level, scale = 0.0, 0.0, 0.0
    for m in range(moves.shape[1]):
        weight = math.exp(least - moves[3, m])
        total += weight
        level += weight * moves[0, m]
        for a in range(2):
            slope = weight * moves[1 + a, m] / reaches[a]
            scale += slope
            level -= slope * anchors[a]
    return unit * level / total, 1.0 + unit * scale / total
