"""Rows that have the same time and the same groups in the coarser terms make a *cell*.

They all see one sum of those terms' levels, which are *shared*. So the filter takes a cell's rows
as a *run*: it follows that one number through them, and updates the shared levels once, at the end.
"""

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.parts import part_slots, slope_slots
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.posterior.levels import Levels
from onlinebayes.posterior.tiers import Numbers

_ROWS_A_TIME = 8  # with fewer, runs save little and the live rows alone span many times
_ROWS_A_CELL = 2  # on average, for a tier to count as shared


def shared_slots(rows: Floats, clock: int, levels: Levels) -> Numbers:
    """The slots of as many of the smallest tiers as leave several of these rows in a cell.

    The rows are in time order.
    """
    if len(rows) < _ROWS_A_TIME * (1 + np.count_nonzero(np.diff(rows[:, clock]))):
        return ()
    shared: Numbers = ()
    for tier in sorted(levels.tiers, key=lambda tier: tier.n_blocks):
        more = tuple(sorted({*shared, *(levels.slots[part] for part in tier.parts)}))
        if len(rows) < _ROWS_A_CELL * (1 + cells_of(rows, clock, more).max()):
            break
        shared = more
    return shared


def cells_of(rows: Floats, clock: int, slots: Numbers) -> Ints:
    """A number from zero up for each row's cell. The rows are in time order, and so are these."""
    cells = np.concatenate([[0], np.cumsum(np.diff(rows[:, clock]) != 0)])
    for slot in (slot for slot in slots if slot >= 0):
        codes = rows[:, slot].astype(np.intp)
        cells = _ranks(cells * (codes.max() + 1) + codes)
    return cells


def _ranks(keys: Ints) -> Ints:
    """Among the distinct keys. Counting is far quicker than sorting, where the keys are dense."""
    if keys.max() < 4 * len(keys):
        return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
    return np.unique(keys, return_inverse=True)[1]


def in_runs(rows: Floats, clock: int, shared: Numbers, order: Ints | None = None) -> Ints:
    """The order that puts each cell's rows together. The rows are in time order, and stay so.

    A filter is led astray by rows that are sorted by their counts, or by their groups. So a time's
    cells are mixed, and so are the rows of each, unless they are given an `order`.
    """
    cells = cells_of(rows, clock, shared)
    rng = np.random.default_rng(0)
    times = np.empty(cells.max() + 1)
    times[cells] = rows[:, clock]
    cells = np.lexsort((rng.random(len(times)), times)).argsort()[cells]
    order = rng.permutation(len(rows)) if order is None else order
    small = cells.astype(np.min_scalar_type(cells.max()))  # which NumPy sorts by counting
    return order[np.argsort(small[order], kind="stable")]


def are_shared(encoder: Encoder, shared: Numbers) -> Bools:
    """Of each part."""
    return np.array([slot in shared for slot in part_slots(encoder)])


def read_slots(encoder: Encoder, shared: Numbers) -> list[int]:
    """Those of a coded row that the shared parts read: the time, their groups and their slopes."""
    slopes = np.array(slope_slots(encoder))[are_shared(encoder, shared)]
    slots = {encoder.extra_slot("time"), *shared, *slopes.ravel().tolist()}
    return sorted(slot for slot in slots if slot is not None and slot >= 0)


def run_bounds(encoder: Encoder, shared: Numbers, rows: Floats) -> Ints:
    """Where each run starts, and where the last ends. A change in a shared slope ends one too."""
    changes = np.zeros(len(rows) - 1, bool)
    for slot in read_slots(encoder, shared) if shared else ():
        changes |= rows[1:, slot] != rows[:-1, slot]
    return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(rows)]])
