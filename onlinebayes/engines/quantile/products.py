"""Sums over the rows of a dense design X, and of the group effects' sparse design Z."""

import numpy as np

from onlinebayes.engines.quantile.target import Groups
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.linalg import dot

_CHUNK = 1024  # rows at a time, so that products stay in cache
_FEW_COLUMNS = 4  # with no more, a pass over the rows for each pair is quicker than BLAS


@kernel
def weighted_gram(design: Floats, weights: Floats) -> Floats:
    """Σ weight × x x'."""
    rows, size = design.shape
    gram = np.zeros((size, size))
    if size <= _FEW_COLUMNS:
        for j in range(size):
            for k in range(j + 1):
                total = 0.0
                for i in range(rows):
                    total += weights[i] * design[i, j] * design[i, k]
                gram[j, k] = gram[k, j] = total
        return gram
    chunk = np.empty((min(rows, _CHUNK), size))
    for start in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - start)
        for i in range(count):
            root = np.sqrt(weights[start + i])
            for j in range(size):
                chunk[i, j] = root * design[start + i, j]
        part = np.dot(chunk[:count].T, chunk[:count])
        for i in range(size):
            for j in range(size):
                gram[i, j] += part[i, j]
    return gram


@kernel
def squared_norms(design: Floats, root: Floats) -> Floats:
    """|root @ x|² for each row x."""
    norms = np.empty(len(design))
    for start in range(0, len(design), _CHUNK):
        whitened = np.dot(design[start : start + _CHUNK], root.T)
        for i in range(len(whitened)):
            norms[start + i] = dot(whitened[i], whitened[i])
    return norms


@kernel
def sum_by_group(groups: Groups, weights: Floats, columns: Floats) -> Floats:
    """Z' diag(weights) columns, for the group effects' design Z."""
    totals = np.zeros((groups.bounds[-1], columns.shape[1]))
    for block in range(len(groups.effects)):
        for i in range(len(columns)):
            effect = groups.effects[block, i]
            weight = weights[i] * groups.values[block, i]
            for j in range(columns.shape[1]):
                totals[effect, j] += weight * columns[i, j]
    return totals


def spread_over_rows(groups: Groups, columns: Floats) -> Floats:
    """Z columns."""
    return np.einsum("bi,bij->ij", groups.values, columns.take(groups.effects, axis=0), order="C")


def group_gram(groups: Groups, weights: Floats, width: int) -> BlockDiagonal:
    """Z' diag(weights) Z within each effect, and within each level of the last `width` blocks."""
    effects, values, bounds = groups
    alone = len(effects) - width
    squares = (weights * values[:alone] ** 2).ravel()
    gram = BlockDiagonal(np.bincount(effects[:alone].ravel(), squares, bounds[alone]).astype(float))
    if not width:
        return gram
    levels = effects[-1] - bounds[-2]
    count = bounds[-1] - bounds[-2]
    blocks = np.empty((count, width, width))
    for j, k in zip(*np.tril_indices(width), strict=True):
        products = weights * values[alone + j] * values[alone + k]
        blocks[:, j, k] = blocks[:, k, j] = np.bincount(levels, products, count)
    return gram._replace(blocks=blocks)
