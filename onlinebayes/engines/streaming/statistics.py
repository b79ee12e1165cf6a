"""Sums of sites, kept at each of the family's nodes, with the family's own sums.

They are a pure function of rows and of the points (m, v) about which their sites expand. So they
add over shards, shrink to forget, and follow a change of columns exactly.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import TILE, expand, unsigned
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.families.family import NODES, Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.lanes import LANES, add_to, with_lane
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.records import saved

PLAIN = NODES
"""The last lane holds plain sums: of cc', of y c and of offsets."""

CONSTANT, SLACK = range(2)


class PlainSums(NamedTuple):
    """Over weighted rows: the stored columns' cross-products, the counts and the offsets."""

    gram: Floats
    response: float
    offset: float


@saved("frozen_sites")
@dataclass(frozen=True, eq=False)
class Statistics:
    """The lanes are at `family.nodes(centre)`. With c a design row and z its group covariates:

    - `dense[p, p + 1, lane]` is [H | b], where H + H' = sum of w cc', and b the linear term;
    - `groups[group, d, p + d + 1, lane]` is [sum of w zc' | sum of w zz' | the linear term];
    - `scalars[CONSTANT]` makes each site's mean zero at its own (m, v), and `scalars[SLACK]` is how
      far a family's bound lies below the likelihood;
    - `histograms` are the family's own sums.
    """

    centre: int
    dense: Floats
    groups: Floats
    scalars: Floats
    histograms: Floats

    def at(self, lanes: Floats) -> tuple[Floats, Floats]:
        """`dense` and `groups`, with the lanes mixed in these proportions."""
        dense, groups = (
            (each.reshape(-1, LANES) @ lanes).reshape(each.shape[:-1])
            for each in self._arrays()[:2]
        )
        return dense, groups

    def plain_sums(self) -> PlainSums:
        half, counts = self.dense[:, :-1, PLAIN], self.dense[:, -1, PLAIN]
        return PlainSums(half + half.T, counts[0], self.scalars[CONSTANT, PLAIN])

    def faded(self, factor: float) -> "Statistics":
        """With the sites scaled, and the plain sums and histograms as they are."""
        return self.from_lanes(self.centre, np.arange(NODES), np.full(NODES, factor))

    def from_lanes(self, centre: int, lanes: Ints, scales: Floats) -> "Statistics":
        """About another centre, where each node is one of the present ones, scaled."""
        dense, groups, scalars = (
            each.take([*lanes, PLAIN], axis=-1) * [*scales, 1] for each in self._arrays()[:3]
        )
        return Statistics(centre, dense, groups, scalars, self.histograms)

    def scaled(self, factor: float) -> "Statistics":
        return Statistics(self.centre, *(factor * each for each in self._arrays()))

    def include(self, other: "Statistics") -> None:
        """Add, in place, statistics with the same nodes and columns and no more groups."""
        for mine, theirs in zip(self._arrays(), other._arrays(), strict=True):
            mine[: len(theirs)] += theirs

    def transferred(self, move: Floats) -> "Statistics":
        """In new columns, where old coefficients are `move @ new`."""
        p = len(move)
        half = move.T @ np.moveaxis(self.dense[:, :p], -1, 0).copy() @ move
        dense = np.concatenate([np.moveaxis(half, 0, -1), (move.T @ self.dense[:, p])[:, None]], 1)
        groups = np.concatenate([move.T @ self.groups[:, :, :p], self.groups[:, :, p:]], axis=2)
        return replace(self, dense=np.ascontiguousarray(dense), groups=groups)

    def _arrays(self) -> tuple[Floats, ...]:
        return self.dense, self.groups, self.scalars, self.histograms


def accumulate(
    spec: Spec,
    layout: Layout,
    rows: Floats,
    weights: Floats,
    points: tuple[Floats, Floats],
    centre: int,
) -> Statistics:
    """Of rows whose sites expand about `points` = (m, v). Weights may be negative."""
    p, d, reading = layout.size, coded.n_effects(layout), spec.reading(layout)
    shapes = (p, p + 1, LANES), (coded.n_groups(layout), d, p + d + 1, LANES), (2, LANES)
    family = spec.family
    nodes = family.nodes(centre)

    def one(part: slice) -> Statistics:
        found = Statistics(centre, *map(_aligned_zeros, shapes), family.empty_sums())  # type: ignore[call-arg]
        m, v = points[0][part], points[1][part]
        _accumulate(family, *reading, rows[part], weights[part], m, v, nodes, *found._arrays())
        return found

    each = ordered_map(one, parts(len(rows), 16_384 + sum(map(math.prod, shapes)) // 2))
    total = next(each)
    for more in each:
        total.include(more)
    return total


def _aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Each cell's lanes fill one cache line."""
    size = math.prod(shape)
    block = np.zeros(size + LANES)
    start = -block.ctypes.data // 8 % LANES
    return block[start : start + size].reshape(shape)


@kernel
def _accumulate(
    family: Family,
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    rows: Floats,
    weights: Floats,
    ms: Floats,
    vs: Floats,
    nodes: Floats,
    dense: Floats,
    groups: Floats,
    scalars: Floats,
    histograms: Floats,
) -> None:
    shape = TILE, roles[coded.N_ENTRIES]
    index, value = np.empty(shape, np.uint16), np.empty(shape)
    effects = np.empty(roles[coded.N_EFFECTS])
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        expand(plan, numbers, tile, index, value)
        for i in range(len(tile)):
            at, y = unsigned(start + i), tile[i, unsigned(roles[coded.RESPONSE])]
            weight, m, v = weights[at], ms[at], vs[at]
            if weight:
                group, offset = coded.read_extras(numbers, roles, tile[i], effects)
                g, w, slack = family.node_sites(y, m, v, nodes)
                family.add_to_sums(histograms, y, m, v, weight)
                add_to(scalars, SLACK, weight * slack)
                m -= offset
                z = g + w * m
                constant = with_lane(0.5 * (m * m + v) * w - z * m, PLAIN, offset)
                add_to(scalars, CONSTANT, weight * constant)
                z, w = weight * with_lane(z, PLAIN, y), weight * with_lane(w, PLAIN, 1.0)
                _add_row(index[i], value[i], effects, group, z, w, dense, groups)


@inline
def _add_row(
    index: Ints,
    value: Floats,
    effects: Floats,
    group: int,
    z: Any,
    w: Any,
    dense: Floats,
    groups: Floats,
) -> None:
    p, d = len(dense), len(effects)
    for a in range(len(index)):
        line, scaled = index[a] * (p + 1), value[a] * w
        add_to(dense, line + p, value[a] * z)
        add_to(dense, line + index[a], 0.5 * value[a] * scaled)
        for b in range(a):
            add_to(dense, line + index[b], value[b] * scaled)
    for j in range(d):
        line, scaled = (group * d + j) * (p + d + 1), effects[j] * w
        add_to(groups, line + p + d, effects[j] * z)
        for a in range(len(index)):
            add_to(groups, line + index[a], value[a] * scaled)
        for k in range(d):
            add_to(groups, line + p + k, effects[k] * scaled)
