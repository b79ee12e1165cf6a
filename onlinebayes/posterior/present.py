"""Each group's present level: what its group term and its drifts add at the latest time."""

from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.parts import Part, parts_of, places_of
from onlinebayes.design.term_names import group_position, term_name
from onlinebayes.design.terms import Group
from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import tables
from onlinebayes.posterior.drifting import DriftAtRows, DriftCoefficients
from onlinebayes.posterior.levels import LOADINGS, SLOPES
from onlinebayes.posterior.tiers import BY, COUNT

if TYPE_CHECKING:
    import pandas as pd


def present_levels(
    basis: Basis, coefficients: DriftCoefficients, term: str | None, level: float
) -> "pd.DataFrame":
    """The table of `group_effects`, in a model with drifts."""
    parts = parts_of(basis.formula)
    chosen = _chosen(basis, parts, term)
    if not chosen:  # a group term in stored columns
        position = group_position(basis.formula, term)
        return tables.group_table(
            coefficients.group_effects(basis, position, level), basis, position
        )
    table = coefficients.drifts.table[chosen]
    table[:, SLOPES:LOADINGS] = -1
    named = parts[chosen[0]].term
    effects = ["1", *(slope.name for slope in (named.slopes if isinstance(named, Group) else ()))]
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
    """The places of the parts that `term` means; none for a group term in stored columns.

    A factor's name means its group term, or else all its drifts. None means the only group term,
    or else the only factor. A drift includes the group intercept from which it starts.
    """
    formula = basis.formula
    factors = {drift.by.name: drift.by for drift in formula.drifts if drift.by is not None}
    plain = None if term is None else str(term).replace("`", "").strip()
    if plain is None and not formula.groups:
        if len(factors) != 1:
            names = ", ".join(factors) or "it has none"
            raise OptionError(f"term= should name one of the model's groupings: {names}.")
        (plain,) = factors
    if plain is None or any(plain == group.factor.name for group in formula.groups):
        return places_of(formula, formula.groups[group_position(formula, term)].name)
    if plain in factors:
        return [j for j, part in enumerate(parts) if part.by == factors[plain]]
    own = [j for j in places_of(formula, term_name(formula, plain)) if parts[j].by is not None]
    if own and parts[own[0]].kind in ("slow", "walk"):
        by = parts[own[0]].by
        own += [j for j, part in enumerate(parts) if part.kind == "effect" and part.by == by]
    return own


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
