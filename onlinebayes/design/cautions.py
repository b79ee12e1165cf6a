"""Warnings about a design that hold whatever the model."""

import itertools
from collections.abc import Iterator, Sequence

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats, Ints, parents_of

# A factor with a new level in most rows is likely a number, a date or an identifier.
_SUSPECT_LEVELS_A_ROW = 0.7
_FEWEST_SUSPECT_LEVELS = 12  # a few first rows may well all differ


def cautions(basis: Basis) -> Iterator[str]:
    """Each warning that the rows so far call for."""
    layout = basis.layout
    if unidentified := basis.unidentified():
        yield not_identified(unidentified)
    suspect = max(_FEWEST_SUSPECT_LEVELS, _SUSPECT_LEVELS_A_ROW * layout.n_seen)
    for slot in layout.term_factors:
        if layout.counts[slot] >= suspect:
            name = layout.factor_names[slot]
            yield (
                f"Column {name!r} has {layout.counts[slot]} levels in {layout.n_seen} rows, such "
                f"as {basis.label(slot, 0)!r:.80}. If it holds numbers or dates, convert it; if "
                f"it names groups, use (1 | {name})."
            )
    for term in basis.formula.terms:
        yield from term.cautions(basis)
    if absent := basis.absent_references():
        yield f"No row has had the ref= level of {', '.join(absent)}, so another stands in."


def unidentified_in_tiers(
    basis: Basis, cell_sums: Sequence[Floats], cells: Sequence[Ints]
) -> Iterator[str]:
    """Empty cells, coefficients that are constant within cells, and factors that are nested.

    Each of `basis.plain_tiers` has its cells' sums of the stored columns, and the rows' cells.
    """
    tiers = [basis.tiers[j] for j in basis.plain_tiers]
    for tier, sums in zip(tiers, cell_sums, strict=True):
        if (sums[:, 0] <= 0).any():
            yield f"some cells of {tier.pieces[0].term}"
        yield from basis.constant_within(tier.factors, sums)
    for (outer, coarse), (inner, fine) in itertools.combinations(zip(tiers, cells, strict=True), 2):
        is_margin = set(outer.factors) <= set(inner.factors)
        if not is_margin and parents_of(fine, coarse) is not None:
            yield f"{outer.pieces[0].term} beside {inner.pieces[0].term}"


def not_identified(names: list[str]) -> str:
    return (
        f"The rows so far cannot identify {', '.join(names):.300}: some are constant, collinear or "
        "never seen together, so they rest on the prior. Drop a term, or give it a prior=."
    )
