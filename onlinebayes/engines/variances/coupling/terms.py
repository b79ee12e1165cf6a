"""The group terms whose sds are coupled, and whether a fit needs that at all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.streaming.priors import SD_PRIOR
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.numerics.arrays import Floats, Ints

_FELT_FREEDOM = 0.06  # of the rows or of their information: less narrows no law by over 3%
_FELT_SKEW = 0.025  # of the average row: with less, holding the sites narrows no law by over 3%
_SURE_DISPERSION = 1e-6  # a law whose sd in the logarithm is less has one atom, in effect
_MANY_COEFFICIENTS = 16  # in effect: with no groups, fewer are felt only in the smallest tables


class Term(NamedTuple):
    """Each row's group, and its `loadings` `(effects, rows)`.

    The effects stand at `places` `(groups, effects)` among the coordinates. It `is_apart` if a
    lone sd's law takes the groups as independent.
    """

    codes: Ints
    loadings: Floats
    places: Ints
    sds: GroupSds
    is_apart: bool = False


def learns_dispersion(rows: Derivatives) -> bool:
    return rows.hyper.dispersion.spread > _SURE_DISPERSION


def is_coupled(basis: Basis, rows: Derivatives, n_coordinates: int) -> bool:
    """Whether the fit's effective parameters take a share of the rows that its laws would feel."""
    n_rows = rows.live.weights.sum()
    n_terms = len(basis.formula.groups)
    least = 0 if n_terms else _MANY_COEFFICIENTS
    if n_coordinates <= least or max(n_coordinates / n_rows, rows.variances.max()) <= _FELT_FREEDOM:
        return False
    freedom = rows.curvatures @ rows.variances
    if freedom <= max(_FELT_FREEDOM * min(n_rows, rows.curvatures.sum()), least):
        return False
    return n_terms > 1 or learns_dispersion(rows) or sites_follow(rows)


def sites_follow(rows: Derivatives) -> bool:
    """Whether the rows are so skewed that their sites change as the fit does."""
    weights = rows.live.weights
    least = _FELT_SKEW * weights.sum()
    return bool(weights @ rows.variances > least and weights @ rows.skews > least)


def stored_terms(
    basis: Basis,
    prior: Mapping[str, Law],
    rows: Floats,
    blocks: Sequence[BlockSd | StoredSds],
    fewest: int,
) -> dict[int, Term]:
    """Those with at least the `fewest` groups, by their place among the `blocks`."""
    positions = {each.start: each.position for each in basis.blocks if each.kind == "group"}
    if not positions:
        return {}
    components = {e.start: e for e in VarianceComponents(basis, prior, SD_PRIOR.scale).components}
    found = {}
    for place, block in enumerate(blocks):
        term = components[block.places.start]
        if term.start not in positions or term.count < fewest:
            continue
        if isinstance(block, StoredSds):
            sds = block.law
        else:
            sds = GroupSds(GroupPrior.of(term), np.array([block.log_sd]), np.eye(1), block.law)
        entries = GroupEffects(basis, positions[term.start]).entries(rows)
        found[place] = Term(*entries, term.places, sds)
    return found
