"""Sums of sites, carried over when another factor turns out to be the large one.

Coefficients are taken as the stored ones, and then each eliminated group's effects.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Block, Layout
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def regrouped(frozen: SiteSums, old: Layout, new: Layout) -> SiteSums:
    """For a layout that differs only in which term, if any, is eliminated."""
    move = regrouping([old], [new])
    dense, groups = exchanged(frozen.dense, frozen.groups, move, new.size, coded.n_effects(new))
    return replace(frozen, dense=dense, groups=groups)


def regrouping(olds: Sequence[Layout], news: Sequence[Layout]) -> "csr_array":
    """Takes new coefficients to old ones, for layouts side by side.

    With no intercept, an eliminated slope is about zero, and a stored one is about the origin.
    """
    from scipy.sparse import csr_array

    entries: list[tuple[Ints, Ints, float]] = []
    for j, (old, new) in enumerate(zip(olds, news, strict=True)):
        was_stored, was_apart = _places(olds, j)
        is_stored, is_apart = _places(news, j)
        for block, places in [*is_stored.items(), *is_apart.items()]:
            if (before := (was_apart | was_stored).get(block)) is not None:
                entries.append((before, places, 1.0))
        newly_stored = {
            b: is_stored[b] for b in was_apart if b not in was_stored and b in is_stored
        }
        for layout, moved, sign in (old, newly_stored, -1), (new, is_apart, 1):
            for block, places in moved.items() if _lacks_intercept(layout) else ():
                if (levels := was_stored.get(Block(block.factors))) is not None:
                    entries.append((levels, places, sign * old.origin[block.numerics[0]]))
    rows, columns, values = np.hstack([np.broadcast_arrays(*each) for each in entries])
    return csr_array((values, (rows.astype(int), columns.astype(int))), (_size(olds), _size(news)))


def exchanged(
    dense: Floats, groups: Floats, move: "csr_array", size: int, width: int
) -> tuple[Floats, Floats]:
    """Sums with lanes or with none, in `size` new columns and groups of `width` effects."""
    p, _, *lanes = dense.shape
    half = np.zeros((move.shape[0], move.shape[0] + 1, *lanes))
    half[:p, :p] = dense[:, :p]
    half[:p, -1] = dense[:, p]
    if groups.size:
        places = p + np.arange(groups.shape[0] * groups.shape[1]).reshape(groups.shape[:2])
        half[places, :p] = groups[:, :, :p]
        half[places, -1] = groups[:, :, -1]
        half[places[:, :, None], places[:, None]] = groups[:, :, p:-1] / 2

    def moved(sums: Floats) -> Floats:
        return (move.T @ sums.reshape(len(sums), -1)).reshape(-1, *sums.shape[1:])

    half = moved(half)
    linear = half[:, -1:]
    half = moved(half[:, :-1].swapaxes(0, 1))
    dense = np.concatenate([half[:size, :size], linear[:size]], axis=1)
    if not width:
        return dense, np.zeros((0, 0, size + 1, *lanes))
    places = np.arange(size, len(half)).reshape(-1, width)
    crossed = half[places, :size] + half.swapaxes(0, 1)[places, :size]
    own = half[places[:, :, None], places[:, None]]
    return dense, np.concatenate([crossed, own + own.swapaxes(1, 2), linear[places]], axis=2)


def _places(layouts: Sequence[Layout], j: int) -> tuple[dict[Block, Ints], dict[Block, Ints]]:
    """Of one layout's stored blocks, and of those that its eliminated effects stand for."""
    layout = layouts[j]
    first = sum(each.size for each in layouts[:j])
    stored = {b: first + np.arange(own.start, own.stop) for b, own in layout.columns.items()}
    blocks = layout.grouping.blocks if layout.grouping else []
    widths = list(map(coded.n_effects, layouts))
    first_effect = sum(each.size for each in layouts) + sum(widths[:j])
    starts = first_effect + sum(widths) * np.arange(coded.n_groups(layout))
    return stored, {block: starts + effect for effect, block in enumerate(blocks)}


def _size(layouts: Sequence[Layout]) -> int:
    return sum(each.size + coded.n_groups(each) * coded.n_effects(each) for each in layouts)


def _lacks_intercept(layout: Layout) -> bool:
    return layout.grouping is not None and not layout.grouping.intercept
