"""Sums of sites, kept at each of the family's nodes, with the family's own sums.

They are a pure function of rows and of the points (m, v) about which their sites expand. So they
add over shards, shrink to forget, and follow a change of columns exactly.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.dense import suits_tiles
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.summing import CONSTANT, PLAIN, add_rows
from onlinebayes.engines.streaming.tiled_summing import LASTING_ENTRIES, RowSites, lasting_sums
from onlinebayes.families.family import NODES
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES
from onlinebayes.numerics.panels import aligned_zeros
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

ROWS_A_THREAD = 16_384
"""Fewer take less time than starting the thread."""


class PlainSums(NamedTuple):
    """Over weighted rows: the stored columns' cross-products, the responses and the offsets.

    `groups` has the stored columns' sums in each eliminated group, if those have an intercept.
    """

    gram: Floats
    response: float
    offset: float
    groups: Floats | None = None

    @staticmethod
    def of(dense: Floats, groups: Floats, scalars: Floats) -> "PlainSums":
        """From the plain lane of `dense` and of `groups`, and all lanes of `scalars`."""
        half = dense[:, :-1]
        in_groups = groups[:, 0, : len(half)].copy() if groups.size else None
        return PlainSums(half + half.T, dense[0, -1], scalars[CONSTANT, PLAIN], in_groups)


@saved("frozen_sites")
@dataclass(frozen=True, eq=False)
class SiteSums:
    """The lanes are at `family.nodes(centre)`. With c a design row and z its group covariates:

    - `dense[p, p + 1, lane]` is [H | b], where H + H' = sum of w cc', and b the linear term;
    - `groups[group, d, p + d + 1, lane]` is [sum of w zc' | sum of w zz' | the linear term];
    - `scalars[CONSTANT]` makes each site's mean zero at its own (m, v), and `scalars[SLACK]` is how
      far a family's bound lies below the likelihood.
    """

    centre: int
    dense: Floats
    groups: Floats
    scalars: Floats
    family_sums: Floats

    def at(self, lanes: Floats) -> tuple[Floats, Floats]:
        """`dense` and `groups`, with the lanes mixed in these proportions."""
        dense, groups = (
            (each.reshape(-1, LANES) @ lanes).reshape(each.shape[:-1])
            for each in (self.dense, self.groups)
        )
        return dense, groups

    def plain_sums(self) -> PlainSums:
        return PlainSums.of(self.dense[..., PLAIN], self.groups[..., PLAIN], self.scalars)

    def expected(self, posterior: Gaussian) -> Floats:
        """The mean of the summed sites in each lane. Zero if they expand about this posterior."""
        p = len(posterior.mean)
        mean = posterior.mean
        dense = np.column_stack([-posterior.cov - mean[:, None] * mean, mean])
        found = dense.ravel() @ self.dense.reshape(-1, LANES) + self.scalars[CONSTANT]
        if not self.groups.size:
            return found
        groups = posterior.with_groups(len(self.groups)).marginal_groups()[:-1]
        effects = groups[:, :, -1]
        groups[:, :, :p] = -groups[:, :, :p] - effects[:, :, None] * mean
        groups[:, :, p:-1] = -0.5 * (groups[:, :, p:-1] + effects[:, :, None] * effects[:, None])
        return found + groups.ravel() @ self.groups.reshape(-1, LANES)

    def faded(self, factor: float) -> "SiteSums":
        """With the sites scaled, and the plain sums and the family's as they are."""
        return self.from_lanes(self.centre, factor * np.eye(NODES))

    def from_lanes(self, centre: int, mixes: Floats) -> "SiteSums":
        """About another centre, where each node is a row of `mixes` times the present ones."""
        to_lanes = np.eye(LANES)
        to_lanes[:NODES, :NODES] = mixes.T
        dense, groups, scalars = (
            (each.reshape(-1, LANES) @ to_lanes).reshape(each.shape)
            for each in (self.dense, self.groups, self.scalars)
        )
        return SiteSums(centre, dense, groups, scalars, self.family_sums)

    def scaled(self, factor: float) -> "SiteSums":
        return SiteSums(self.centre, *(factor * each for each in self.arrays()))

    def include(self, other: "SiteSums") -> None:
        """Add, in place, sums with the same nodes and columns and no more groups."""
        for mine, theirs in zip(self.arrays(), other.arrays(), strict=True):
            mine[: len(theirs)] += theirs

    def transferred(self, move: Floats) -> "SiteSums":
        """In new columns, where old coefficients are `move @ new`."""
        p = len(move)
        half = move.T @ np.moveaxis(self.dense[:, :p], -1, 0).copy() @ move
        dense = np.concatenate([np.moveaxis(half, 0, -1), (move.T @ self.dense[:, p])[:, None]], 1)
        groups = np.concatenate([move.T @ self.groups[:, :, :p], self.groups[:, :, p:]], axis=2)
        return replace(self, dense=np.ascontiguousarray(dense), groups=groups)

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.dense, self.groups, self.scalars, self.family_sums


class UnsummedSites(NamedTuple):
    """Wide live rows' sites and the frozen ones. A Newton step reads them as it does `SiteSums`."""

    centre: int
    live: RowSites
    frozen: SiteSums | None

    @property
    def scalars(self) -> Floats:
        return self.live.scalars + (self.frozen.scalars if self.frozen else 0.0)

    @property
    def family_sums(self) -> Floats:
        return self.live.family_sums + (self.frozen.family_sums if self.frozen else 0.0)

    def at(self, lanes: Floats) -> tuple[Floats, Floats]:
        found = self.live.at(lanes)
        if self.frozen is not None:
            for total, frozen in zip(found, self.frozen.at(lanes), strict=True):
                total[: len(frozen)] += frozen
        return found

    def plain_sums(self) -> PlainSums:
        return PlainSums.of(*self.at(np.eye(LANES)[PLAIN]), self.scalars)


def accumulate(
    spec: Spec,
    layout: Layout,
    rows: Floats,
    weights: Floats,
    points: Points,
    centre: int,
    anchors: Floats,
) -> SiteSums:
    """Of rows whose sites expand about `points`, at the nodes about `centre`.

    Weights may be negative. Wide rows' curvatures are exact only at the log dispersions `anchors`.
    """
    family = spec.family
    reading = spec.reading(layout)
    nodes = family.nodes(centre)
    p = layout.size
    d = coded.n_effects(layout)
    shapes = (p, p + 1, LANES), (coded.n_groups(layout), d, p + d + 1, LANES), (2, LANES)

    def one(part: slice) -> SiteSums:
        own = rows[part], weights[part]
        m = points[0][part]
        v = points[1][part]
        if suits_tiles(layout, len(m), LASTING_ENTRIES) and not family.lower_bound:
            mixes = family.node_weights(anchors, centre)
            return SiteSums(centre, *lasting_sums(spec, layout, *own, (m, v), nodes, mixes))
        dense, groups, scalars = aligned_zeros(shapes)
        sums = SiteSums(centre, dense, groups, scalars, family.empty_sums())
        add_rows(family, *reading, *own, m, v, nodes, *sums.arrays())
        return sums

    cells = sum(map(math.prod, shapes))  # which each thread must clear, and then add up
    each = ordered_map(one, parts(len(rows), ROWS_A_THREAD + cells // 2))
    total = next(each)
    for more in each:
        total.include(more)
    return total
