"""The steps by which the kernels in `expansion` make a layout's design rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.expansion import ACTION, FACTOR, NUMBER, OPEN, SPLINE, SUPPORT
from onlinebayes.design.splines import Spline
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.lanes import LANES

if TYPE_CHECKING:
    from onlinebayes.design.layout import Layout

_NO_SPLINE = (0, 0, 0)  # the fields of a step from TARGET on


class TilePlan(NamedTuple):
    """A plan whose entries are sorted by kind, for kernels that treat each kind in its own way.

    The first `n_fixed` have the same column in every row. Up to `n_single`, they are *scattered*
    over any columns. Each of the others awaits one of the `band_steps`, which would split it into
    a *band*: four B-splines in neighbouring columns.
    """

    steps: Ints
    band_steps: Ints
    numbers: Floats
    n_fixed: int
    n_single: int


def n_entries(block: Block) -> int:
    """How many of its columns a row touches."""
    return int(SUPPORT ** len(block.curves))


def write_plan(layout: Layout, blocks: Iterable[Block] | None = None) -> tuple[Ints, Floats]:
    """Each block opens an entry, which its factors move, numbers scale and curves split.

    With `blocks`, the rows have the entries of just those, in that order.
    """
    numbers = [layout.origin]
    steps: list[tuple[int, ...]] = []
    entry = 0
    for block in layout.columns if blocks is None else blocks:
        columns = layout.columns[block]
        shape = layout.shape(block)
        steps.append((OPEN, entry, 0, columns.start, *_NO_SPLINE))
        for j, slot in enumerate(block.factors):
            steps.append((FACTOR, entry, slot, math.prod(shape[j + 1 :]), *_NO_SPLINE))
        for slot in block.numerics:
            steps.append((NUMBER, entry, slot, 0, *_NO_SPLINE))
        stride = shape[-1]
        for j, place in enumerate(block.curves):
            slot, spline = layout.curves[place].slot, layout.curves[place].spline
            stride //= spline.size
            n_loads, table = _spline_table(spline, stride)
            own = n_loads, sum(map(len, numbers))
            numbers.append(table)
            # From the last entry back, so that none is overwritten before it is split.
            for split in reversed(range(SUPPORT**j)):
                steps.append((SPLINE, entry + split, slot, 0, entry + SUPPORT * split, *own))
        entry += n_entries(block)
    return np.array(steps, np.int64), np.concatenate(numbers)


def band_entries(layout: Layout) -> tuple[int, int]:
    """The start and stop of the first run of entries that are bands, in `layout.plan`."""
    start = stop = 0
    for block in layout.columns if layout.curves else ():
        if _is_banded(layout, block):
            stop += n_entries(block)
        elif start == stop:
            start = stop = stop + n_entries(block)
        else:
            break
    return start, stop


def _is_banded(layout: Layout, block: Block) -> bool:
    return bool(block.curves) and not layout.splines(block)[-1].periodic


def tile_plan(layout: Layout) -> TilePlan:
    """Of the same design rows as `layout.plan`."""
    fixed, scattered, banded = [], [], []
    for block in layout.columns:
        if _is_banded(layout, block):
            banded.append(block)
        elif block.curves or block.factors:
            scattered.append(block)
        else:
            fixed.append(block)
    n_single = len(fixed) + sum(map(n_entries, scattered))
    plan, numbers = write_plan(layout, fixed + scattered + banded)
    ends = [*np.flatnonzero(plan[:, ACTION] == OPEN), len(plan)]  # of the blocks' steps
    makes_band = np.zeros(len(plan), bool)
    for block, end in zip(banded, ends[len(ends) - len(banded) :], strict=True):
        makes_band[end - n_entries(block) // SUPPORT : end] = True
    return TilePlan(plan[~makes_band], plan[makes_band], numbers, len(fixed), n_single)


@functools.lru_cache(maxsize=64)
def _spline_table(spline: Spline, stride: int) -> tuple[int, Floats]:
    """Its N_LOADS and its TABLE, in a block where its B-splines stand `stride` columns apart."""
    edges, powers = spline.pieces
    period = spline.knots[-1] if spline.periodic else 0.0
    n_inner = len(powers) - 1
    n_loads = math.ceil(n_inner / LANES)
    inner = np.full(n_loads * LANES, np.inf)
    inner[:n_inner] = edges[1:-1]
    moves = (stride * spline.support).view(np.float64)
    cubics = powers.reshape(len(powers), -1)
    pieces = np.column_stack([edges[:-1], 1 / np.diff(edges), moves, cubics])
    return n_loads, np.concatenate([[period, edges[0], edges[-1]], inner, pieces.ravel()])
