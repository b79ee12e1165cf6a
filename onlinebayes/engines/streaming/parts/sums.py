"""Sums of matrix sites. Like `SiteSums`, they add, shrink, and follow a change of columns."""

from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.expansion import unsigned
from onlinebayes.design.part_layouts import N_PARTS, PartRows
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.records import saved

Sites = tuple[Floats, Floats]
"""Each row's slopes `(rows, 3)` and curvatures `(rows, 3, 3)`."""


@saved("part_sums")
@dataclass(frozen=True, eq=False)
class PartSums:
    """`dense` and `groups` are as one lane of `SiteSums`, over the columns of all the parts.

    `gram` has each part's plain cross-products along its diagonal. `totals` are those of each
    predictor's offsets, and last of the responses. `sizes` are each group's weight.
    """

    dense: Floats
    groups: Floats
    gram: Floats
    totals: Floats
    sizes: Floats

    def scaled(self, factor: float) -> "PartSums":
        return PartSums(*(factor * each for each in self.arrays()))

    def faded(self, factor: float) -> "PartSums":
        """With the sites scaled, and the plain sums as they are."""
        return replace(self, dense=factor * self.dense, groups=factor * self.groups)

    def plus(self, other: "PartSums | None") -> "PartSums":
        """The other has the same columns, and no more groups."""
        total = self.scaled(1)
        for mine, theirs in zip(total.arrays(), other.arrays() if other else (), strict=False):
            mine[: len(theirs)] += theirs
        return total

    def transferred(self, move: Floats) -> "PartSums":
        """In new columns, where old coefficients are `move @ new`."""
        p = len(move)
        dense = move.T @ np.column_stack([self.dense[:, :p] @ move, self.dense[:, p]])
        groups = np.concatenate([self.groups[:, :, :p] @ move, self.groups[:, :, p:]], axis=2)
        return replace(self, dense=dense, groups=groups, gram=move.T @ self.gram @ move)

    def of_groups(self, kept: Ints) -> "PartSums":
        """With only these groups, in this order. Those that it lacks have no rows."""
        places = np.minimum(kept, len(self.sizes))
        groups = np.concatenate([self.groups, np.zeros((1, *self.groups.shape[1:]))])
        return replace(self, groups=groups[places], sizes=np.append(self.sizes, 0.0)[places])

    def arrays(self) -> tuple[Floats, ...]:
        return self.dense, self.groups, self.gram, self.totals, self.sizes


def site_sums(
    design: PartRows, weights: Floats, means: Floats, sites: Sites, size: int, n_groups: int
) -> tuple[Floats, Floats]:
    """`dense` and `groups`, for sites about these means. Weights may be negative."""
    d = design.loadings.shape[1]
    dense = np.zeros((size, size + 1))
    groups = np.zeros((n_groups, d, size + d + 1))
    _add_sites(*design, weights, means, *sites, dense, groups)
    return dense, groups


def slopes_at(
    dense: Floats, groups: Floats, theta: Floats, effects: Floats
) -> tuple[Floats, Floats]:
    """Of summed sites, in theta and in each group's effects."""
    p = len(dense)
    slopes = dense[:, p] - dense[:, :p] @ theta - theta @ dense[:, :p]
    slopes -= np.tensordot(effects, groups[:, :, :p])
    own = np.vecdot(groups[:, :, p:-1], effects[:, None])
    return slopes, groups[:, :, -1] - groups[:, :, :p] @ theta - own


@kernel
def _add_sites(
    columns: Ints,
    values: Floats,
    entries: Ints,
    members: Ints,
    loadings: Floats,
    effects: Ints,
    offsets: Floats,
    weights: Floats,
    means: Floats,
    slopes: Floats,
    curvatures: Floats,
    dense: Floats,
    groups: Floats,
) -> None:
    p = len(dense)
    for i in range(len(columns)):
        index = columns[i]
        value = values[i]
        weight = weights[i]
        for k in range(N_PARTS if weight else 0):
            linear = slopes[i, k]
            for n in range(N_PARTS):
                linear += curvatures[i, k, n] * (means[i, n] - offsets[i, n])
            for a in range(entries[k], entries[k + 1]):
                line = dense[index[a]]
                scale = weight * value[a]
                line[p] += scale * linear
                line[index[a]] += 0.5 * scale * curvatures[i, k, k] * value[a]
                for n in range(k + 1):
                    stop = a if n == k else entries[n + 1]
                    _scatter(line, scale * curvatures[i, k, n], index, value, entries[n], stop)
            for j in range(effects[k], effects[k + 1]):
                line = groups[members[i], j]
                scale = weight * loadings[i, j]
                line[-1] += scale * linear
                for n in range(N_PARTS):
                    scaled = scale * curvatures[i, k, n]
                    _scatter(line, scaled, index, value, entries[n], entries[n + 1])
                    for m in range(effects[n], effects[n + 1]):
                        line[p + m] += scaled * loadings[i, m]


@inline
def _scatter(line: Floats, scale: float, index: Ints, value: Floats, start: int, stop: int) -> None:
    if scale:
        for a in range(unsigned(start), unsigned(stop)):
            line[index[a]] += scale * value[a]
