"""How many levels the drift terms have, and may have."""

from onlinebayes.design.layout import MAX_LEVELS, Layout
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import shape

MOST_LINKED_LEVELS = 1000  # in one block, whose cost a row is their square
MOST_CELLS = 10_000_000  # 80 MB, of which a fit makes several copies


def count_levels(
    spec: Spec, layout: Layout, rows: Floats
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each term's `by` slot and its number of levels after these rows, if that is not too many."""
    for slot in (each.factor for each in layout.groupings):
        if rows[:, slot].max(initial=0) >= MAX_LEVELS:
            name = layout.factor_names[slot]
            raise DataError(
                f"Beside drift(), (1 | {name}) may have {MAX_LEVELS:,} groups. Leave it out: "
                f"drift(by={name}) gives each group a level of its own."
            )
    terms = spec.encoder.formulas[0].drifts
    slots = tuple(-1 if term.by is None else spec.encoder.slot(term.by) for term in terms)
    counts = tuple(
        1 if slot < 0 else max(layout.counts[slot], int(rows[:, slot].max(initial=0)) + 1)
        for slot in slots
    )
    blocks, size = shape(slots, counts)
    widest = terms[counts.index(max(counts))].name
    if size > MOST_LINKED_LEVELS:
        raise DataError(
            f"The drift terms have {size:,} levels, {max(counts):,} of them in {widest}. They may "
            f"have {MOST_LINKED_LEVELS:,}, or many more if all of them have the same by=."
        )
    if blocks * size * (layout.size + size + 1) > MOST_CELLS:
        most = MOST_CELLS // (size * (layout.size + size + 1))
        raise DataError(
            f"{widest} has {blocks:,} groups, and beside the other terms it may have {most:,}. "
            "Use fewer terms or knots, or keep one model for each part of the groups."
        )
    return slots, counts
