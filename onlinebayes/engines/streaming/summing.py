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
            m -= offset
            linear = slope + curvature * m
            constant = 0.5 * (m * m + v) * curvature - linear * m
            add_to(scalars, CONSTANT, weight * with_lane(constant, PLAIN, offset))
            linear = weight * with_lane(linear, PLAIN, y)
            curvature = weight * with_lane(curvature, PLAIN, 1.0)
            _add_site(index[i], value[i], effects, group, linear, curvature, dense, groups)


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
        line = index[a] * (p + 1)
        scaled = value[a] * curvature
        add_to(dense, line + p, value[a] * linear)
        add_to(dense, line + index[a], 0.5 * value[a] * scaled)
        for b in range(a):
            add_to(dense, line + index[b], value[b] * scaled)
    for j in range(d):
        line = (group * d + j) * (p + d + 1)
        scaled = effects[j] * curvature
        add_to(groups, line + p + d, effects[j] * linear)
        for a in range(len(index)):
            add_to(groups, line + index[a], value[a] * scaled)
        for k in range(d):
            add_to(groups, line + p + k, effects[k] * scaled)
