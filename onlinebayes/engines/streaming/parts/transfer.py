"""Frozen matrix sites, carried to other columns, codes and origins."""

from dataclasses import replace

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.union import Codes
from onlinebayes.engines.streaming.parts.sums import PartSums
from onlinebayes.engines.streaming.regrouping import exchanged
from onlinebayes.numerics.arrays import Ints


def moved_sums(
    frozen: PartSums, old: PartLayouts, new: PartLayouts, codes: Codes | None = None
) -> PartSums:
    """`codes` gives the new code of each old level, if those differ."""
    if not old.same_groups(new):
        pairs = zip(old.layouts, new.layouts, strict=True)
        swapped = replace(old, layouts=tuple(replace(a, eliminated=b.eliminated) for a, b in pairs))
        frozen = _regrouped(frozen, old, swapped)
        old = swapped
    frozen = frozen.transferred(old.transfer(new, codes))
    if codes is None or (slot := new.group_slot) is None:
        return frozen
    back = new.recentring([each.origin for each in old.layouts])
    own = back.T @ frozen.groups
    own[:, :, new.size : -1] = own[:, :, new.size : -1] @ back
    old_codes = np.full(new.n_groups, len(own))
    old_codes[codes[slot][: len(own)]] = np.arange(len(own))
    return replace(frozen, groups=own).of_groups(old_codes)


def _regrouped(frozen: PartSums, old: PartLayouts, new: PartLayouts) -> PartSums:
    """For layouts that differ only in which of one part's crossed intercepts is eliminated.

    The old groups' plain products with other columns were never kept, and are taken to be as for
    the average row. No prior rests on them.
    """
    p = old.size
    kept: list[Ints] = []
    taken = np.empty(0, np.int64)
    constant = 0
    for before, after, own in zip(old.layouts, new.layouts, old.columns, strict=True):
        places = {
            block: own.start + np.arange(span.start, span.stop)
            for block, span in before.columns.items()
        }
        if before.grouping is not None and after.grouping is not None:
            places.setdefault(Block((before.grouping.factor,)), p + np.arange(old.n_groups))
            constant = own.start
            taken = places[Block((after.grouping.factor,))]
        kept += [places[block] for block in after.columns]
    columns = np.concatenate(kept)
    sites = exchanged(frozen.dense, frozen.groups, p + old.n_groups, columns, taken)
    sizes = frozen.of_groups(np.arange(old.n_groups)).sizes
    crossed = np.outer(sizes, frozen.gram[constant] / (frozen.gram[constant, constant] or 1))
    gram = np.block([[frozen.gram, crossed.T], [crossed, np.diag(sizes)]])
    return PartSums(*sites, gram[np.ix_(columns, columns)], frozen.totals, gram.diagonal()[taken])
