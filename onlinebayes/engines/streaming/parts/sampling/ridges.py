"""A likelihood levels off as kappa grows and as zeros grow rare. Other parts make up for either."""

from collections.abc import Sequence

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.part_layouts import spans
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.ridges import Ridge


def ridges(parts: Sequence[int], bases: Sequence[Basis], mean: Floats, axes: Floats) -> list[Ridge]:
    """Where gamma is `mean + axes @ deviates`. A height is the average row's predictor."""
    found = []
    for part, basis, own in zip(parts, bases, spans([each.size for each in bases]), strict=True):
        if part != MEAN and basis.constant.any():
            sign = -1 if part == LOG_KAPPA else 1
            average = sign * basis.gram[0] @ basis.transform / basis.gram[0, 0]
            move = np.zeros(len(mean))
            move[own][: basis.n_fixed] = basis.constant
            reading = average @ axes[own]
            direction = np.linalg.lstsq(axes, move)[0]
            found.append(Ridge(average @ mean[own], reading, direction / (reading @ direction)))
    return found
