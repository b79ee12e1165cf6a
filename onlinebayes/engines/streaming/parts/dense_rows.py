"""Rows that have an entry in every column of every part, laid out for vector instructions."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.expansion import unsigned
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts
from onlinebayes.engines.streaming.parts.sums import Sites
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf, leaf_kernel
from onlinebayes.numerics.linalg import dot
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.part_predictors import Points

# With fewer, the sparse kernels are as quick.
_LEAST_ROWS = 512
_TILE = 128  # rows whose columns stay in the nearest cache


class DenseRows(NamedTuple):
    """`values` are `(columns, rows)`, `offsets` are `(rows, 3)`, and `starts` are by predictor."""

    values: Floats
    offsets: Floats
    starts: Ints

    @staticmethod
    def of(layouts: PartLayouts, rows: Floats, constants: tuple[float, ...]) -> "DenseRows | None":
        if layouts.n_effects or len(rows) < _LEAST_ROWS:
            return None
        if not all(each.is_dense for each in layouts.layouts):
            return None
        values = np.empty((layouts.size, len(rows)))
        offsets = np.tile(constants, (len(rows), 1))
        for layout, part, own in zip(layouts.layouts, layouts.parts, layouts.columns, strict=True):
            expanded = layout.expand(rows)
            _transpose(expanded.value, values[own])
            offsets[:, part] += expanded.offset
        return DenseRows(values, offsets, layouts.starts([each.size for each in layouts.layouts]))

    def points(self, posterior: Gaussian) -> Points:
        means = self.offsets.copy()
        covs = np.empty((len(means), N_PARTS, N_PARTS))
        _points(self.values, self.starts, posterior.dense, means, covs)
        return means, covs

    def site_sums(self, weights: Floats, means: Floats, sites: Sites) -> tuple[Floats, Floats]:
        """As `sums.site_sums`."""
        size = len(self.values)
        dense = np.zeros((size, size + 1))
        _add_sites(self.values, self.starts, weights, means - self.offsets, *sites, dense)
        return dense, np.zeros((0, 0, size + 1))

    def gram(self, weights: Floats) -> Floats:
        """Each part's, along the diagonal."""
        half = np.zeros((len(self.values),) * 2)
        _add_gram(self.values, self.starts, weights, half)
        return half + half.T


@kernel
def _transpose(by_row: Floats, by_column: Floats) -> None:
    for start in range(0, len(by_row), _TILE):
        for a in range(len(by_column)):
            for i in range(unsigned(start), unsigned(min(start + _TILE, len(by_row)))):
                by_column[a, i] = by_row[i, a]


@leaf_kernel
def _add_gram(values: Floats, starts: Ints, weights: Floats, half: Floats) -> None:
    for start in range(0, len(weights), _TILE):
        for k in range(N_PARTS):
            _add_products(values, starts, k, k, start, weights[start : start + _TILE], half)


@kernel
def _points(values: Floats, starts: Ints, dense: Floats, means: Floats, covs: Floats) -> None:
    inner = np.empty(_TILE)
    outer = np.empty(_TILE)
    for start in range(0, len(means), _TILE):
        count = min(_TILE, len(means) - start)
        for k in range(N_PARTS):
            _combine(values, dense[-1], starts[k], starts[k + 1], start, inner[:count])
            for i in range(count):
                means[start + i, k] += inner[i]
            for n in range(k + 1):
                outer[:] = 0.0
                for a in range(starts[k], starts[k + 1]):
                    stop = a if n == k else starts[n + 1]
                    _combine(values, dense[a], starts[n], stop, start, inner[:count])
                    own = dense[a, a] / 2 if n == k else 0.0
                    column = values[a, start:]
                    for i in range(count):
                        outer[i] += column[i] * (inner[i] + own * column[i])
                for i in range(count):
                    found = max(2 * outer[i], 0.0) if n == k else outer[i]
                    covs[start + i, k, n] = covs[start + i, n, k] = found


@inline
def _combine(values: Floats, line: Floats, first: int, stop: int, start: int, out: Floats) -> None:
    """Some columns times their entries in `line`, for the rows from `start` on."""
    for i in range(len(out)):
        out[i] = 0.0
    for b in range(first, stop):
        entry = line[b]
        if entry:
            column = values[b, start:]
            for i in range(len(out)):
                out[i] += entry * column[i]


@kernel
def _add_sites(
    values: Floats,
    starts: Ints,
    weights: Floats,
    moved: Floats,
    slopes: Floats,
    curvatures: Floats,
    dense: Floats,
) -> None:
    work = np.empty((2, _TILE))
    for start in range(0, len(weights), _TILE):
        count = min(_TILE, len(weights) - start)
        linear, weighted = work[0, :count], work[1, :count]
        for k in range(N_PARTS):
            for i in range(count):
                linear[i] = weights[start + i] * slopes[start + i, k]
            for n in range(N_PARTS):
                size = 0.0
                for i in range(count):
                    weighted[i] = weights[start + i] * curvatures[start + i, k, n]
                    linear[i] += weighted[i] * moved[start + i, n]
                    size += abs(weighted[i])
                if n <= k and size:  # a hurdle's two halves have no curvature in common
                    _add_products(values, starts, k, n, start, weighted, dense)
            for a in range(starts[k], starts[k + 1]):
                dense[a, -1] += dot(linear, values[a, start:])


@leaf
def _add_products(
    values: Floats, starts: Ints, k: int, n: int, start: int, weights: Floats, half: Floats
) -> None:
    """Of part k's columns with part n's, in the rows from `start` on. Squares count half."""
    for a in range(starts[k], starts[k + 1]):
        column = values[a, start:]
        for b in range(starts[n], min(starts[n + 1], a + 1)):
            other = values[b, start:]
            total = 0.0
            for i in range(len(weights)):
                total += weights[i] * column[i] * other[i]
            half[a, b] += total / 2 if a == b else total
