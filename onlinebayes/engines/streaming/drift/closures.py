"""Cells whose rows are all zero though many are usually not, as when shops close for a day.

No normal shock reaches zero, so a closure would widen the shared sds for good and drag the levels
down. It gets a wide shock of its own instead. Its rows still teach a term that foretells it.
"""

import numpy as np

from onlinebayes.engines.streaming.drift import runs
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.posterior.tiers import Numbers

_FEWEST_EVENTS = 15  # positive rows that a cell would usually have: chance never leaves it none
_LONGEST = 3  # times in a row: the levels must follow a longer outage
_VARIANCE = 4.0  # of the shock of all that are closed at one time, beside which a drift's is small


def shock_variances(spec: Spec, rows: Floats, shared: Numbers, bounds: Ints) -> Floats:
    """For each run with these bounds. The rows are in time order."""
    variances = np.zeros(len(bounds) - 1)
    if shared and not np.logical_or.reduceat(spec.response(rows), bounds[:-1]).all():
        is_closed = are_closed(spec, rows, shared)[bounds[:-1]]
        times = rows[bounds[:-1][is_closed], spec.encoder.extra_slot("time")]
        _, places, counts = np.unique(times, return_inverse=True, return_counts=True)
        variances[is_closed] = _VARIANCE * counts[places]
    return variances


def closes(spec: Spec, earlier: Floats, rows: Floats, shared: Numbers) -> bool:
    """Whether some new rows have a closure, after the `earlier` ones."""
    clock = spec.encoder.extra_slot("time")
    if clock is None or not shared or len(rows) < _FEWEST_EVENTS:
        return False
    if np.bincount(runs.cells_of(rows, clock, shared), spec.response(rows)).all():
        return False
    both = np.concatenate([earlier[-(_LONGEST + 2) * len(rows) :], rows])
    order = both[:, clock].argsort(kind="stable")
    return bool(are_closed(spec, both[order], shared)[order >= len(both) - len(rows)].any())


def are_closed(spec: Spec, rows: Floats, shared: Numbers) -> Bools:
    """Whether each row is in a closed cell, or at a closed time."""
    clock = spec.encoder.extra_slot("time")
    assert clock is not None
    found = np.zeros(len(rows), bool)
    for slots in {(), tuple(slot for slot in shared if slot >= 0)}:
        cells = runs.cells_of(rows, clock, slots)
        sizes = np.bincount(cells)
        events = np.bincount(cells, spec.response(rows) > 0)
        is_closed = (events == 0) & (sizes * np.median(events / sizes) >= _FEWEST_EVENTS)
        if is_closed.any():
            groups = np.zeros((len(sizes), 1 + len(slots)))
            groups[cells, 1:] = rows[:, list(slots)]
            found |= (is_closed & _are_brief(events == 0, groups))[cells]
    return found


def _are_brief(is_blank: Bools, groups: Floats) -> Bools:
    """Whether each cell is in a short spell of its group's. The cells are in time order."""
    order = np.lexsort(groups.T)
    changes = np.diff(np.column_stack([groups, is_blank])[order], axis=0, prepend=-1).any(axis=1)
    spells = np.cumsum(changes)
    return (np.bincount(spells)[spells] <= _LONGEST)[order.argsort()]
