"""The kernel that adds rows' sites to `SiteSums`, at all the family's nodes at once."""

from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import TILE, expand, unsigned
from onlinebayes.families.family import NODES, Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.lanes import add_to, with_lane

PLAIN = NODES
"""The last lane holds plain sums: of cc', of y c and of offsets."""

CONSTANT, SLACK = range(2)


@kernel
def add_rows(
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
    family_sums: Floats,
) -> None:
    shape = TILE, roles[coded.N_ENTRIES]
    index = np.empty(shape, np.uint16)
    value = np.empty(shape)
    effects = np.empty(roles[coded.N_EFFECTS])
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        expand(plan, numbers, tile, index, value)
        for i in range(len(tile)):
            at = unsigned(start + i)
            weight = weights[at]
            m = ms[at]
            v = vs[at]
            if not weight:
                continue
            y = tile[i, unsigned(roles[coded.RESPONSE])]
            group, offset = coded.read_extras(numbers, roles, tile[i], effects)
            slope, curvature, slack = family.node_sites(y, m, v, nodes)
            family.add_to_sums(family_sums, y, m, v, weight)
            add_to(scalars, SLACK, weight * slack)
            site = slope, curvature
            linear, curvature = site_terms(site, y, m - offset, v, offset, weight, scalars)
            _add_site(index[i], value[i], effects, group, linear, curvature, dense, groups)


@inline
def site_terms(
    site: tuple[Any, Any],
    y: float,
    m: float,
    v: float,
    offset: float,
    weight: float,
    scalars: Floats,
) -> tuple[Any, Any]:
    """A weighted site's linear term and curvature, in lanes. Its constant is added to `scalars`.

    `site` is its slope and curvature at `m`, which leaves the offset out.
    """
    slope, curvature = site
    linear = slope + curvature * m
    constant = 0.5 * (m * m + v) * curvature - linear * m
    add_to(scalars, CONSTANT, weight * with_lane(constant, PLAIN, offset))
    return weight * with_lane(linear, PLAIN, y), weight * with_lane(curvature, PLAIN, 1.0)


@inline
def _add_site(
    index: Ints,
    value: Floats,
    effects: Floats,
    group: int,
    linear: Any,
    curvature: Any,
    dense: Floats,
    groups: Floats,
) -> None:
    p = len(dense)
    d = len(effects)
    for a in range(len(index)):
        add_to(dense, index[a] * (p + 1) + p, value[a] * linear)
        add_to(dense, index[a] * (p + 2), 0.5 * value[a] * value[a] * curvature)
    for a in range(len(index) - 1, 0, -2):  # two lines at once, which share their loads
        upper = unsigned(a)
        lower = unsigned(a - 1)
        upper_line = index[upper] * (p + 1)
        lower_line = index[lower] * (p + 1)
        upper_scaled = value[upper] * curvature
        lower_scaled = value[lower] * curvature
        add_to(dense, upper_line + index[lower], value[lower] * upper_scaled)
        for b in range(a - 1):
            column = index[b]
            entry = value[b]
            add_to(dense, upper_line + column, entry * upper_scaled)
            add_to(dense, lower_line + column, entry * lower_scaled)
    for j in range(d):
        line = (group * d + j) * (p + d + 1)
        scaled = effects[j] * curvature
        add_to(groups, line + p + d, effects[j] * linear)
        for a in range(len(index)):
            add_to(groups, line + index[a], value[a] * scaled)
        for k in range(d):
            add_to(groups, line + p + k, effects[k] * scaled)
