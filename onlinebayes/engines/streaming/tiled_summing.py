"""Adding the sites of wide rows to `SiteSums`, by BLAS.

A product of the columns for each node would cost seven times one. So products are formed only at
one or two dispersions, the anchors, and each node's curvatures are regressed on those. Slopes stay
exact at every node, and whole sites at the anchors. Elsewhere the error touches only frozen sites,
which are a difference between rows and their sample, so it nearly cancels.
"""

import numpy as np

from onlinebayes.design.dense import tiles
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.summing import PLAIN, SLACK, site_terms
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.lanes import LANES, add_to, load, store

_ALIKE = 1e-9  # anchors whose curvatures differ by a smaller share of squares count as one


def add_tiles(
    spec: Spec,
    layout: Layout,
    rows: Floats,
    weights: Floats,
    points: Points,
    nodes: Floats,
    anchors: Floats,
    with_gram: bool,
    dense: Floats,
    groups: Floats,
    scalars: Floats,
    family_sums: Floats,
) -> None:
    """As `summing.add_rows`. Each row of `anchors` mixes the lanes for one dispersion."""
    y = spec.response(rows)
    offsets = layout.offset(rows)
    slopes, curvatures = np.zeros((2, len(rows), LANES))
    _node_sites(spec.family, y, *points, weights, nodes, slopes, curvatures, scalars, family_sums)

    anchored = anchors @ curvatures.T
    weighted = anchored * np.abs(weights)
    to_lanes = np.linalg.pinv(weighted @ anchored.T, _ALIKE) @ (weighted @ curvatures)
    to_lanes[:, PLAIN] = 0.0
    curvatures = anchored.T @ to_lanes

    linear = slopes
    _to_terms(y, *points, offsets, weights, linear, curvatures, scalars)

    row_weights = weights * anchored
    if with_gram:
        row_weights = np.vstack([row_weights, weights])
        to_lanes = np.vstack([to_lanes, np.eye(LANES)[PLAIN]])
    products = np.zeros((len(row_weights), layout.size, layout.size))
    for tile in tiles(layout, rows):
        run = tile.run
        for total, own in zip(products, row_weights[:, run], strict=True):
            total += _weighted_products(tile.columns, own)
        dense[:, -1] += tile.columns.T @ linear[run]
        if tile.effects.size:
            values = np.hstack([tile.columns, tile.effects])
            _add_groups(tile.groups, tile.effects, values, linear[run], curvatures[run], groups)
    dense[:, :-1] += np.tensordot(products, to_lanes / 2, (0, 0))


def _weighted_products(columns: Floats, weights: Floats) -> Floats:
    """NumPy halves the work for a matrix times its own transpose, so weights go in as roots."""
    products = _rooted_products(columns, weights)
    if weights.min() < 0:
        products -= _rooted_products(columns, -weights)
    return products


def _rooted_products(columns: Floats, weights: Floats) -> Floats:
    """Of the rows whose weights are positive."""
    is_positive = weights > 0
    rooted = columns.compress(is_positive, axis=0)
    rooted *= np.sqrt(weights[is_positive])[:, None]
    return rooted.T @ rooted


@kernel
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
        if weights[i]:
            slope, curvature, slack = family.node_sites(y[i], m[i], v[i], nodes)
            family.add_to_sums(family_sums, y[i], m[i], v[i], weights[i])
            add_to(scalars, SLACK, weights[i] * slack)
            add_to(slopes, i, slope)
            add_to(curvatures, i, curvature)


@kernel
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


@kernel
def _add_groups(
    codes: Ints, effects: Floats, values: Floats, linear: Floats, curvatures: Floats, groups: Floats
) -> None:
    """`values` are each row's stored columns and then its `effects`."""
    n_effects = effects.shape[1]
    width = values.shape[1]
    for i in range(len(codes)):
        for j in range(n_effects):
            line = (codes[i] * n_effects + j) * (width + 1)
            scaled = effects[i, j] * load(curvatures, i)
            for a in range(width):
                add_to(groups, line + a, values[i, a] * scaled)
            add_to(groups, line + width, effects[i, j] * load(linear, i))
