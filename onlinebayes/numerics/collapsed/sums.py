"""Passes over the rows: the quadratic that they give each cell's effects, and the effects' sum."""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.arrow import factorise_levels
from onlinebayes.numerics.jit import inline, kernel, leaf_kernel

unsigned = np.uint64


class TierRows(NamedTuple):
    """Row i lies in `cells[i]`, whose effect j adds `loadings[i, j]` times itself to an output."""

    cells: Ints
    loadings: Floats
    outputs: Ints  # of each effect: which of a row's linear predictors it enters


class Sites(NamedTuple):
    """Each row's log likelihood, or a stand-in for it, as a quadratic in its predictors' shifts.

    Row i has the gradient `slopes[i]` at zero, and the precision `weights[i]` times that of its
    label.
    """

    slopes: Floats  # (rows, outputs)
    weights: Floats
    labels: Ints
    precisions: Floats  # (labels, outputs, outputs)

    @staticmethod
    def of_one_output(slopes: Floats, curvatures: Floats) -> "Sites":
        labels = np.zeros(len(slopes), np.int32)
        return Sites(slopes.reshape(-1, 1), curvatures, labels, np.ones((1, 1, 1)))


@leaf_kernel
def find_pulls(sites: Sites, shifts: Floats, out: Floats) -> None:
    """out ← each row's gradient at these shifts."""
    slopes, weights, labels, precisions = sites
    for j in range(shifts.shape[1]):
        for i in range(len(shifts)):
            total = 0.0
            for k in range(shifts.shape[1]):
                total += precisions[unsigned(labels[i]), j, k] * shifts[i, k]
            out[i, j] = slopes[i, j] - weights[i] * total


@leaf_kernel
def add_gradients(rows: TierRows, pulls: Floats, out: Floats) -> None:
    """Add the rows' `pulls` to the gradient of their cells' effects."""
    cells, loadings, outputs = rows
    for i in range(len(cells)):
        cell = unsigned(cells[i])
        for j in range(len(outputs)):
            out[cell, j] += loadings[i, j] * pulls[i, unsigned(outputs[j])]


@leaf_kernel
def add_effects(rows: TierRows, effects: Floats, out: Floats) -> None:
    """Add what the cells' `effects` give each row's outputs."""
    cells, loadings, outputs = rows
    for i in range(len(cells)):
        cell = unsigned(cells[i])
        for j in range(len(outputs)):
            out[i, unsigned(outputs[j])] += loadings[i, j] * effects[cell, j]


@kernel
def add_products(rows: TierRows, others: TierRows, sites: Sites, out: Floats) -> None:
    """Add the precision between each cell's effects and those of `others` in the same rows."""
    n_outputs = sites.precisions.shape[1]
    width = len(others.outputs)
    weighted = np.empty((n_outputs, width))
    for i in range(len(rows.cells)):
        cell = unsigned(rows.cells[i])
        label = unsigned(sites.labels[i])
        for output in range(n_outputs):
            for k in range(width):
                precision = sites.precisions[label, output, unsigned(others.outputs[k])]
                weighted[output, k] = sites.weights[i] * precision * others.loadings[i, k]
        for j in range(len(rows.outputs)):
            own = unsigned(rows.outputs[j])
            loading = rows.loadings[i, j]
            for k in range(width):
                out[cell, j, k] += loading * weighted[own, k]


@leaf_kernel
def integrate_out(
    inner: Floats, gains: Floats, parents: Ints, blocks: Floats, gradient: Floats
) -> bool:
    """Take cells with the precisions `inner` out of their parents' `blocks` and `gradient`.

    `gains` has each one's precision with its parent's effects, and last its own gradient. It is
    left multiplied by the cell's covariance. Returns False if rounding has spoiled a precision.
    """
    if not factorise_levels(inner, gains):
        return False
    width = gradient.shape[1]
    for g in range(len(inner)):
        parent = unsigned(parents[g])
        for j in range(inner.shape[1]):
            for a in range(width):
                gain = gains[g, j, a]
                gradient[parent, a] -= gain * gains[g, j, width]
                for b in range(width):
                    blocks[parent, a, b] -= gain * gains[g, j, b]
    solve_transposed_cells(inner, gains)
    return True


@inline
def solve_transposed_cells(factors: Floats, columns: Floats) -> None:
    """Each cell's `columns` ← L'⁻¹ times themselves, for its factor L."""
    count, width, n_columns = columns.shape
    for g in range(count):
        for j in range(width - 1, -1, -1):
            inverse = 1.0 / factors[g, j, j]
            for a in range(n_columns):
                rest = columns[g, j, a]
                for k in range(j + 1, width):
                    rest -= factors[g, k, j] * columns[g, k, a]
                columns[g, j, a] = rest * inverse
