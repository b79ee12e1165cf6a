"""Frozen matrix sites, carried to other columns, codes and origins."""

from dataclasses import replace

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.union import Codes
from onlinebayes.engines.streaming.parts.sums import PartSums
from onlinebayes.engines.streaming.regrouping import exchanged, regrouping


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
    """For layouts that differ only in which of one part's group terms is eliminated.

    The old groups' plain products with other columns were never kept, and are taken to be as for
    the average row. No prior rests on them.
    """
    move = regrouping(old.layouts, new.layouts)
    sites = exchanged(frozen.dense, frozen.groups, move, new.size, new.n_effects)
    j = next(j for j, each in enumerate(new.layouts) if each.grouping)
    before = old.layouts[j]
    constant = old.columns[j].start
    sizes = np.zeros((old.n_groups, old.n_effects))
    if before.grouping is not None and before.grouping.intercept:
        sizes[:, 0] = frozen.of_groups(np.arange(old.n_groups)).sizes
    crossed = np.outer(sizes, frozen.gram[constant] / (frozen.gram[constant, constant] or 1))
    gram = np.block([[frozen.gram, crossed.T], [crossed, np.diag(sizes.ravel())]])
    stored = move[:, : new.size]
    levels = before.columns[Block((new.group_slot,))]  # type: ignore[arg-type]
    new_sizes = frozen.gram.diagonal()[constant:][levels]
    return PartSums(*sites, stored.T @ gram @ stored, frozen.totals, new_sizes)
