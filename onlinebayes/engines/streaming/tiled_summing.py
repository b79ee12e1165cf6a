"""The sites of wide rows, whose products of columns are too dear to form at every node.

A Newton step needs them at one dispersion, so `RowSites` forms them only once that is known.

Sums that last have them at one or two dispersions, the anchors, and each node's curvatures are
regressed on those. Slopes stay exact at every node, and whole sites at the anchors. Elsewhere the
error touches only frozen sites, which are a difference between rows and their sample, so it nearly
cancels.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.dense import products
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.summing import PLAIN, SLACK, site_terms
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import leaf_kernel
from onlinebayes.numerics.lanes import LANES, add_to, load, store

LASTING_ENTRIES = 24
"""With fewer dense ones in a row, all the nodes at once cost less than the anchors in turn."""

_ALIKE = 1e-9  # anchors whose curvatures differ by a smaller share of squares count as one


class RowSites(NamedTuple):
    """Each row's `site_terms`, and the sums of `SiteSums` that need no columns."""

    layout: Layout
    rows: Floats
    linear: Floats
    curvatures: Floats
    scalars: Floats
    family_sums: Floats

    def at(self, lanes: Floats) -> tuple[Floats, Floats]:
        """As `SiteSums.at`."""
        found = products(self.layout, self.rows, self.linear, self.curvatures @ lanes)
        dense = np.concatenate([found.half, found.linear @ lanes[:, None]], axis=1)
        return dense, np.concatenate([found.groups, (found.group_linear @ lanes)[..., None]], 2)


def row_sites(
    spec: Spec, layout: Layout, rows: Floats, weights: Floats, points: Points, nodes: Floats
) -> RowSites:
    sites = _unweighted(spec, layout, rows, weights, points, nodes)
    _weigh(spec, sites, weights, points)
    return sites


def lasting_sums(
    spec: Spec,
    layout: Layout,
    rows: Floats,
    weights: Floats,
    points: Points,
    nodes: Floats,
    anchors: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The arrays of `SiteSums`. Each row of `anchors` mixes the lanes for one dispersion."""
    sites = _unweighted(spec, layout, rows, weights, points, nodes)
    anchored = anchors @ sites.curvatures.T
    weighted = anchored * np.abs(weights)
    to_lanes = np.linalg.pinv(weighted @ anchored.T, _ALIKE) @ (weighted @ sites.curvatures)
    to_lanes[:, PLAIN] = 0.0
    np.matmul(anchored.T, to_lanes, out=sites.curvatures)
    _weigh(spec, sites, weights, points)

    to_lanes = np.vstack([to_lanes, np.eye(LANES)[PLAIN]])
    found = [products(layout, rows, sites.linear, own) for own in (*weights * anchored, weights)]

    def in_lanes(quadratics: list[Floats], linear: Floats) -> Floats:
        """With the linear term as a last column."""
        *leading, width = quadratics[0].shape
        stacked = np.zeros((*leading, width + 1, len(quadratics)))
        for place, each in enumerate(quadratics):
            stacked[..., :-1, place] = each
        mixed = np.tensordot(stacked, to_lanes, 1)
        mixed[..., -1, :] = linear
        return mixed

    dense = in_lanes([each.half for each in found], found[0].linear)
    groups = in_lanes([each.groups for each in found], found[0].group_linear)
    return dense, groups, sites.scalars, sites.family_sums


def _unweighted(
    spec: Spec, layout: Layout, rows: Floats, weights: Floats, points: Points, nodes: Floats
) -> RowSites:
    """With slopes in place of the linear terms, and no constants yet."""
    slopes, curvatures = np.empty((2, len(rows), LANES))
    sums = np.zeros((2, LANES)), spec.family.empty_sums()
    _node_sites(
        spec.family, spec.response(rows), *points, weights, nodes, slopes, curvatures, *sums
    )
    return RowSites(layout, rows, slopes, curvatures, *sums)


def _weigh(spec: Spec, sites: RowSites, weights: Floats, points: Points) -> None:
    y = spec.response(sites.rows)
    offsets = sites.layout.offset(sites.rows)
    _to_terms(y, *points, offsets, weights, sites.linear, sites.curvatures, sites.scalars)


@leaf_kernel
def _node_sites(
    family: Family,
    y: Floats,
    m: Floats,
    v: Floats,
    weights: Floats,
    nodes: Floats,
    slopes: Floats,
    curvatures: Floats,
    scalars: Floats,
    family_sums: Floats,
) -> None:
    for i in range(len(y)):
        slope = curvature = 0.0 * load(nodes, 0)
        if weights[i]:
            slope, curvature, slack = family.node_sites(y[i], m[i], v[i], nodes)
            family.add_to_sums(family_sums, y[i], m[i], v[i], weights[i])
            add_to(scalars, SLACK, weights[i] * slack)
        store(slopes, i, slope)
        store(curvatures, i, curvature)


@leaf_kernel
def _to_terms(
    y: Floats,
    m: Floats,
    v: Floats,
    offsets: Floats,
    weights: Floats,
    slopes: Floats,
    curvatures: Floats,
    scalars: Floats,
) -> None:
    """Overwrite each row's slopes and curvatures with its `site_terms`."""
    for i in range(len(y)):
        site = load(slopes, i), load(curvatures, i)
        terms = site_terms(site, y[i], m[i] - offsets[i], v[i], offsets[i], weights[i], scalars)
        store(slopes, i, terms[0])
        store(curvatures, i, terms[1])
