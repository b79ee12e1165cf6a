"""Arrow-shaped precisions, written out in full."""

import numpy as np

from onlinebayes.numerics.arrow import Arrow


def random_arrow(rng, size, count, effects):
    """The cross-products of a few rows at each level, so that it is positive definite."""
    own = rng.normal(size=(count, effects, effects + 2))
    dense = rng.normal(size=(count, size, effects + 2))
    core = np.einsum("gir,gjr->ij", dense, dense) + np.eye(size)
    return Arrow(core, own @ own.swapaxes(1, 2), own @ dense.swapaxes(1, 2))


def dense_matrix(arrow):
    """From the lower triangles."""
    count, effects, size = arrow.border.shape
    matrix = np.zeros((size + count * effects,) * 2)
    matrix[:size, :size] = arrow.core
    for g in range(count):
        places = size + g + count * np.arange(effects)
        matrix[places, :size] = arrow.border[g]
        matrix[np.ix_(places, places)] = arrow.blocks[g]
    return np.tril(matrix) + np.tril(matrix, -1).T
