"""Sums of sites, carried over when another grouping turns out to be the large one."""

from dataclasses import replace

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Block, Layout
from onlinebayes.engines.streaming.sums import SiteSums


def regrouped(frozen: SiteSums, old: Layout, new: Layout) -> SiteSums:
    """For a layout that differs only in which of two crossed group intercepts is eliminated."""
    assert old.grouping is not None and new.grouping is not None
    p = old.size
    size = p + len(frozen.groups)
    sums = frozen.groups[:, 0]
    half = np.zeros((size, size + 1, frozen.dense.shape[-1]))  # the old groups as more columns
    half[:p, :p], half[:p, -1] = frozen.dense[:, :p], frozen.dense[:, p]
    groups = np.arange(p, size)
    half[groups, :p], half[groups, -1] = sums[:, :p], sums[:, -1]
    half[groups, groups] = sums[:, p] / 2
    spans = {Block((old.grouping.factor,)): slice(p, p + coded.n_groups(old))} | old.columns
    kept = np.concatenate([np.arange(size)[spans[block]] for block in new.columns])
    taken = np.arange(size)[spans[Block((new.grouping.factor,))]]
    crossed = half[np.ix_(taken, kept)] + half[np.ix_(kept, taken)].swapaxes(0, 1)
    own = np.stack([2 * half[taken, taken], half[taken, -1]], axis=1)
    return replace(
        frozen,
        dense=half[np.ix_(kept, np.append(kept, size))],
        groups=np.concatenate([crossed, own], axis=1)[:, None],
    )
