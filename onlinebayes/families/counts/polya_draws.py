"""Pólya-Gamma variates, by `polyagamma`'s unbiased methods."""

import numpy as np

from onlinebayes.errors import require
from onlinebayes.numerics.arrays import Floats

_SADDLE_FROM = 16.0  # a shape well above those at which "saddle" is biased
_SADDLE_UP_TO = 1e5, 25.0  # in the shape and the tilt
_TERMS = 200  # of the series that the "gamma" method sums


def draw_polya_gamma(rng: np.random.Generator, shapes: Floats, tilts: Floats) -> Floats:
    """Draws of PG(shape, tilt).

    The package's "alternate" method, which its default uses, is biased above a shape of 1, and
    "saddle" below about 10. Its "gamma" series lacks only the mean of the terms that it drops.
    At huge shapes or tilts "saddle" fails too, and the law is all but inverse Gaussian.
    """
    draw = require("polyagamma", "exact").random_polyagamma
    found = np.empty(len(shapes))
    small = shapes < _SADDLE_FROM
    huge = ~small & ((shapes > _SADDLE_UP_TO[0]) | (np.abs(tilts) > _SADDLE_UP_TO[1]))
    found[huge] = _matched_inverse_gaussian(rng, shapes[huge], tilts[huge])
    for chosen, method in ((small, "gamma"), (~small & ~huge, "saddle")):
        if chosen.any():
            found[chosen] = draw(
                shapes[chosen], tilts[chosen], method=method, disable_checks=True, random_state=rng
            )
    width = np.maximum(np.abs(tilts) / (2 * np.pi), 1e-8)
    return found + small * shapes * np.arctan(width / _TERMS) / (2 * np.pi**2 * width)


def _matched_inverse_gaussian(rng: np.random.Generator, shapes: Floats, tilts: Floats) -> Floats:
    z = np.maximum(np.abs(tilts), 1e-3)
    slope = np.tanh(z / 2)
    mean = slope / (2 * z)
    variance = (2 * slope - z * (1 - slope**2)) / (4 * z**3)
    return rng.wald(shapes * mean, shapes**2 * mean**3 / variance)
