"""Sums of sites, kept at seven values of kappa so that any kappa between them can be had.

They are a pure function of rows and of the points (m, v) about which their sites expand. So they
add over shards, shrink to forget, and follow a change of columns exactly.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.expansion import TILE, expand, unsigned
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming import histograms as bins
from onlinebayes.engines.streaming import rows as coded
from onlinebayes.engines.streaming.sites import (
    POINTS,
    SHARES,
    bounded,
    narrow_site,
    quadrature,
    site,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.lanes import LANES, add_to, load, with_lane
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.records import saved

NODES = LANES - 1
PLAIN = NODES
"""The last lane holds plain sums: of cc', of y c and of offsets."""

_REACH = NODES // 2
_OFFSETS = np.arange(NODES) - _REACH
_TO_LANES = np.linalg.inv(np.vander(_OFFSETS)) @ np.eye(NODES, LANES)
CONSTANT, SLACK = range(2)


class PlainSums(NamedTuple):
    """Over weighted rows: the stored columns' cross-products, the counts and the offsets."""

    gram: Floats
    response: float
    offset: float


@saved("frozen_sites")
@dataclass(frozen=True, eq=False)
class Statistics:
    """Lane k is at log kappa = `centre` + k - 3. With c a design row and z its group covariates:

    - `dense[p, p + 1, lane]` is [H | b], where H + H' = sum of w cc', and b the linear term;
    - `groups[group, d, p + d + 1, lane]` is [sum of w zc' | sum of w zz' | the linear term];
    - `scalars[CONSTANT]` makes each site's mean zero at its own (m, v), and `scalars[SLACK]` is how
      far the Polya-Gamma bound lies below the likelihood.
    """

    centre: int
    dense: Floats
    groups: Floats
    scalars: Floats
    histograms: Floats

    def lanes_at(self, log_kappa: Floats | float) -> Floats:
        """The lanes' weights for each kappa. Beyond the outer nodes, those nodes serve."""
        place = np.minimum(np.maximum(log_kappa - self.centre, -_REACH), _REACH)
        return np.vander(place.reshape(-1), NODES).reshape(*place.shape, NODES) @ _TO_LANES

    def at(self, log_kappa: float) -> tuple[Floats, Floats]:
        """`dense` and `groups` for one kappa."""
        lanes = self.lanes_at(log_kappa)
        dense, groups = (
            (each.reshape(-1, LANES) @ lanes).reshape(each.shape[:-1])
            for each in self._arrays()[:2]
        )
        return dense, groups

    def plain_sums(self) -> PlainSums:
        half, counts = self.dense[:, :-1, PLAIN], self.dense[:, -1, PLAIN]
        return PlainSums(half + half.T, counts[0], self.scalars[CONSTANT, PLAIN])

    def slid(self, centre: int, mean: float) -> "Statistics":
        """With the nodes moved. A new one copies the nearest, scaled as for a row at `mean`."""
        nodes = centre + _OFFSETS
        nearest = nodes.clip(self.centre - _REACH, self.centre + _REACH)
        scales = (1 + mean * np.exp(-nearest)) / (1 + mean * np.exp(-nodes))
        return self._from_lanes(centre, nearest - self.centre + _REACH, scales)

    def faded(self, factor: float) -> "Statistics":
        """With the sites scaled, and the plain sums and histograms as they are."""
        return self._from_lanes(self.centre, np.arange(NODES), np.full(NODES, factor))

    def _from_lanes(self, centre: int, lanes: Ints, scales: Floats) -> "Statistics":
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
    spec: coded.Spec,
    layout: Layout,
    rows: Floats,
    weights: Floats,
    points: tuple[Floats, Floats],
    centre: int,
) -> Statistics:
    """Of rows whose sites expand about `points` = (m, v). Weights may be negative."""
    p, d, reading = layout.size, coded.n_effects(layout), spec.reading(layout)
    shapes = (p, p + 1, LANES), (coded.n_groups(layout), d, p + d + 1, LANES), (2, LANES)
    kappas = np.exp(centre + np.arange(LANES) - _REACH)

    def one(part: slice) -> Statistics:
        found = Statistics(centre, *map(_aligned_zeros, shapes), bins.empty())  # type: ignore[call-arg]
        m, v = points[0][part], points[1][part]
        _accumulate(*reading, rows[part], weights[part], m, v, kappas, spec.polya, *found._arrays())
        return found

    each = ordered_map(one, coded.parts(len(rows), 16_384 + sum(map(math.prod, shapes)) // 2))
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


@inline
def _lane_sites(
    y: float, m: float, v: float, weight: float, kappas: Any, histograms: Floats
) -> tuple[Any, Any]:
    """The Gaussian rule's slopes and curvatures. The row also goes into the histograms."""
    start, stop, sd, left = quadrature(v)
    g = w = 0.0 * kappas
    for j in range(start, stop):
        eta = bounded(m + sd * POINTS[j])
        slope, curvature = narrow_site(y, kappas, math.exp(eta), left)
        g, w = g + SHARES[j] * slope, w + SHARES[j] * curvature
        bins.add_eta(histograms, eta, left, y, weight * SHARES[j])
    bins.add_count(histograms, y, weight)
    return g, w


@kernel
def _accumulate(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    rows: Floats,
    weights: Floats,
    ms: Floats,
    vs: Floats,
    kappas: Floats,
    polya: bool,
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
                g, w = _lane_sites(y, m, v, weight, load(kappas, 0), histograms)
                if polya:
                    add_to(scalars, SLACK, -0.5 * weight * v * w)
                    for k in range(LANES):
                        slope, curvature = site(y, kappas[k], m, v, True)
                        g, w = with_lane(g, k, slope), with_lane(w, k, curvature)
                    add_to(scalars, SLACK, 0.5 * weight * v * w)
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
