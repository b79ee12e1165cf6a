"""How many levels the filter has, and may have."""

from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import MAX_LEVELS
from onlinebayes.design.parts import part_slots, parts_of
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.tiers import linkable, tiers_of

MOST_CELLS = 30_000_000  # 240 MB, of which a fit makes several copies


def count_levels(
    spec: Spec, layout: Layout, rows: Floats
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each part's `by` slot and its number of groups after these rows, if that is not too many."""
    for slot in (each.factor for each in layout.groupings if not each.filtered):
        if rows[:, slot].max(initial=0) >= MAX_LEVELS:
            raise DataError(
                f"Beside drift(version=1), (1 | {layout.factor_names[slot]}) may have "
                f"{MAX_LEVELS:,} groups. Fit a new model without version=1."
            )
    slots = part_slots(spec.encoder)
    by_slot = {
        slot: 1 if slot < 0 else max(layout.counts[slot], int(rows[:, slot].max(initial=0)) + 1)
        for slot in set(slots)
    }
    counts = tuple(by_slot[slot] for slot in slots)
    tiers = tiers_of(slots, counts, linkable(slots, counts, slots))
    if (cells := tiers[-1].cells(layout.size).stop) > MOST_CELLS:
        blocks = sum(tier.n_blocks for tier in tiers)
        most = blocks * MOST_CELLS // cells
        widest = parts_of(spec.encoder.formulas[0])[counts.index(max(counts))].term.name
        raise DataError(
            f"The drifts and group terms have {blocks:,} groups, {max(counts):,} of them in "
            f"{widest}, and beside the other terms they may have {most:,}. Use fewer terms or "
            "knots, or keep one model for each part of the groups."
        )
    return slots, counts
