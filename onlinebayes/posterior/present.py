"""Each group's present level: what its group term and its drifts add at the latest time."""

from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.parts import Part, parts_of
from onlinebayes.design.terms import Group
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import tables
from onlinebayes.posterior.drifting import DriftAtRows, DriftCoefficients
from onlinebayes.posterior.levels import BY, COUNT, LOADINGS, SLOPES

if TYPE_CHECKING:
    import pandas as pd


def present_levels(
    basis: Basis, coefficients: DriftCoefficients, term: str | None, level: float
) -> "pd.DataFrame":
    """The table of `group_effects`, for a term or for all those that have one factor."""
    parts = parts_of(basis.formula)
    chosen = _chosen(basis, parts, term)
    if not chosen:  # a group term in stored columns
        position = basis.group_position(term)
        return tables.group_table(
            coefficients.group_effects(basis, position, level), basis, position
        )
    table = coefficients.drifts.table[chosen]
    table[:, SLOPES:LOADINGS] = -1
    terms = [parts[place].term for place in chosen]
    slopes = [each.slopes for each in terms if isinstance(each, Group) and each.slopes]
    effects = ["1", *(slope.name for slope in (slopes[0] if slopes else ()))]
    found = {}
    for place, effect in enumerate(effects):
        loadings = table[:, LOADINGS + place]
        if loadings.any():
            own = table.copy()
            own[:, LOADINGS] = loadings
            found[effect] = _summed(basis, coefficients, own, level)
    factor = parts[chosen[0]].by
    assert factor is not None
    return tables.effects_table(np.stack([*found.values()], axis=1), basis, factor, [*found])


def _chosen(basis: Basis, parts: list[Part], term: str | None) -> list[int]:
    """The places of the parts that `term` means. With None, a lone group term's factor is meant,
    or else the only factor."""
    groups = basis.formula.groups
    factors = {part.by.name: part.by for part in parts if part.by is not None}
    if term is None and len(groups) == 1:
        factor = groups[0].factor
    elif term is None and not groups and len(set(factors.values())) == 1:
        (factor,) = set(factors.values())
    elif term is None:
        names = ", ".join(factors | {group.factor.name: group.factor for group in groups})
        raise OptionError(
            f"term= should name one of the model's groupings: {names or 'it has none'}."
        )
    elif (plain := str(term).replace("`", "").strip()) in factors:
        factor = factors[plain]
    elif any(plain == group.factor.name for group in groups):
        return []
    else:
        name = basis.term_name(term)
        return [j for j, part in enumerate(parts) if part.term.name == name and part.by is not None]
    if any(group.factor == factor and not group.filtered for group in groups):
        return []
    return [j for j, part in enumerate(parts) if part.by == factor]


def _summed(basis: Basis, coefficients: DriftCoefficients, table: Floats, level: float) -> Floats:
    """`tables.COLUMNS` of the sum of these parts, for each of their groups."""
    drifts = coefficients.drifts._replace(table=table)
    rows = np.zeros((int(table[0, COUNT]), basis.encoder.width))
    static = coefficients.static.predictor(basis).at(rows)
    coded = rows.copy()
    coded[:, int(table[0, BY])] = np.arange(len(rows))
    if drifts.clock >= 0:
        coded[:, drifts.clock] = drifts.levels.clocks.max()
    return DriftAtRows(static, drifts, coded, alone=True).summarise(level)
