"""What every `checks.py` is written in. Kernels check no bounds, so a file is checked as it loads.

A check must hold for every state that a model can reach: to refuse a sound file is to lose a fit.
"""

from typing import Any

import numpy as np

from onlinebayes.errors import invalid_file
from onlinebayes.numerics.arrays import Floats

# Of kappa or a standardised sd: far past any fit's bounds, with a finite square
LARGEST_LOG = 100.0
_ROUNDING_MARGIN = 1000  # so wide that a covariance made of rounding errors still passes


def expect(holds: Any, what: str) -> None:
    """Refuse the file unless `holds`. `what` is a plural noun for the values at fault."""
    if not holds:
        raise invalid_file(f"its {what} are impossible, or disagree with the rest of it")


def expect_finite(what: str, *arrays: Floats) -> None:
    for array in arrays:
        expect(np.isfinite(array).all(), what)


def expect_within(what: str, array: np.ndarray, low: float, high: float) -> None:
    """Both ends are allowed, and NaN is not."""
    expect(not array.size or low <= array.min() <= array.max() <= high, what)


def expect_positive(what: str, array: Floats) -> None:
    expect(not array.size or 0 < array.min() <= array.max() < np.inf, what)


def expect_covariance(what: str, matrix: Floats) -> None:
    """No entry is far above the largest variance. Rounding may leave a sound one indefinite."""
    largest = np.abs(matrix).max(initial=0)
    expect(largest <= _ROUNDING_MARGIN * np.abs(matrix.diagonal()).max(initial=0) < np.inf, what)


def is_count(value: float, most: float) -> bool:
    """Whether a counter that is held as a float is one of 0, 1, ... `most`."""
    return 0 <= value <= most and value == int(value)
