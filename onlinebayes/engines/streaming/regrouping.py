"""Sums of sites, carried over when another factor turns out to be the large one."""

from dataclasses import replace

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Block, Layout
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.numerics.lanes import LANES


def regrouped(frozen: SiteSums, old: Layout, new: Layout) -> SiteSums:
    """For a layout that differs only in which factor's intercepts, if any, are eliminated."""
    p = old.size
    size = p + coded.n_groups(old)
    half = np.zeros((size, size + 1, LANES))  # the old groups as more columns
    half[:p, :p], half[:p, -1] = frozen.dense[:, :p], frozen.dense[:, p]
    spans = dict(old.columns)
    if old.grouping is not None:
        sums = frozen.groups[:, 0]
        groups = p + np.arange(len(sums))
        half[groups, :p] = sums[:, :p]
        half[groups, -1] = sums[:, -1]
        half[groups, groups] = sums[:, p] / 2
        spans.setdefault(Block((old.grouping.factor,)), slice(p, size))
    kept = np.concatenate([np.arange(size)[spans[block]] for block in new.columns])
    dense = half[np.ix_(kept, np.append(kept, size))]
    if new.grouping is None:
        return replace(frozen, dense=dense, groups=np.zeros((0, 0, len(kept) + 1, LANES)))
    taken = np.arange(size)[spans[Block((new.grouping.factor,))]]
    crossed = half[np.ix_(taken, kept)] + half[np.ix_(kept, taken)].swapaxes(0, 1)
    own = np.stack([2 * half[taken, taken], half[taken, -1]], axis=1)
    return replace(frozen, dense=dense, groups=np.concatenate([crossed, own], axis=1)[:, None])
