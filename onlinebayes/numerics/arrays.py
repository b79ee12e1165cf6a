"""Names for the array types that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def parents_of(inner: Ints, outer: Ints, count: int = 0) -> Ints | None:
    """Each of at least `count` inner cells' outer one, from the rows'. None unless they nest."""
    parents = np.zeros(max(count, inner.max() + 1), np.int64)
    parents[inner] = outer
    return parents if np.array_equal(parents[inner], outer) else None
