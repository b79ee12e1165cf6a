"""Sums of sites, carried over when another factor turns out to be the large one."""

from dataclasses import replace

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Block, Layout
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.numerics.arrays import Floats, Ints


def regrouped(frozen: SiteSums, old: Layout, new: Layout) -> SiteSums:
    """For a layout that differs only in which factor's intercepts, if any, are eliminated."""
    p = old.size
    size = p + coded.n_groups(old)
    spans = dict(old.columns)
    if old.grouping is not None:
        spans.setdefault(Block((old.grouping.factor,)), slice(p, size))
    places = np.arange(size)
    kept = np.concatenate([places[spans[block]] for block in new.columns])
    taken = None if new.grouping is None else places[spans[Block((new.grouping.factor,))]]
    dense, groups = exchanged(frozen.dense, frozen.groups, size, kept, taken)
    return replace(frozen, dense=dense, groups=groups)


def exchanged(
    dense: Floats, groups: Floats, size: int, kept: Ints, taken: Ints | None
) -> tuple[Floats, Floats]:
    """Of `size` columns and then groups, `kept` become the columns and `taken` the groups.

    The sums may have lanes, or not.
    """
    p, _, *lanes = dense.shape
    half = np.zeros((size, size + 1, *lanes))
    half[:p, :p], half[:p, -1] = dense[:, :p], dense[:, p]
    if groups.size:
        sums = groups[:, 0]
        places = p + np.arange(len(sums))
        half[places, :p] = sums[:, :p]
        half[places, -1] = sums[:, -1]
        half[places, places] = sums[:, p] / 2
    dense = half[np.ix_(kept, np.append(kept, size))]
    if taken is None:
        return dense, np.zeros((0, 0, len(kept) + 1, *lanes))
    crossed = half[np.ix_(taken, kept)] + half[np.ix_(kept, taken)].swapaxes(0, 1)
    own = np.stack([2 * half[taken, taken], half[taken, -1]], axis=1)
    return dense, np.concatenate([crossed, own], axis=1)[:, None]
