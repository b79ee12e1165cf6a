"""What a table in parts must tell before any part can be summed: its columns, and a few rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.design.layout import Layout
from onlinebayes.design.union import Codes, recoded, spanning, unite_layouts
from onlinebayes.numerics.arrays import Floats, Ints


class Survey(NamedTuple):
    """Knots with no range depend on the order of all rows, which a part does not know.

    So the `layouts` have yet to take the `values` that place knots, which are kept by slot
    until the part is joined to all before it. Each row of `sample` has a position among these
    rows, and stands for some number of them.
    """

    layouts: tuple[Layout, ...]
    values: dict[int, Floats]
    sample: Floats
    positions: Ints
    stands_for: Floats

    @staticmethod
    def of_rows(starts: Sequence[Layout], rows: Floats, sampled: Ints) -> "Survey":
        """Of one part, keeping the rows at the positions `sampled`."""
        layouts = outline(starts, rows)
        slots = {slot for each in layouts for curve in each.curves for slot in curve.slots}
        stands_for = np.full(len(sampled), len(rows) / max(len(sampled), 1))
        values = {slot: rows[:, slot].copy() for slot in slots}
        return Survey(layouts, values, rows[sampled], sampled, stands_for)

    @staticmethod
    def of_layouts(layouts: Sequence[Layout]) -> "Survey":
        """Of the rows that a model already has."""
        none = np.empty((0, len(layouts[0].origin)))
        return Survey(tuple(layouts), {}, none, np.empty(0, np.int64), np.empty(0))

    def placed(self) -> "Survey":
        """With its knots, given that no rows come before."""
        layouts = tuple(_with_knots(layout, self.values, 0) for layout in self.layouts)
        return self._replace(layouts=layouts, values={})


def outline(starts: Sequence[Layout], rows: Floats) -> tuple[Layout, ...]:
    """Each formula's first layout grown by these rows, except that no knot moves."""
    low = np.full(rows.shape[1], np.inf)
    high = np.full(rows.shape[1], -np.inf)
    expansion.widen_range(rows, low, high)
    firsts = (replace(each, origin=rows[0].copy(), ties=each.ties_after(rows)) for each in starts)
    return tuple(spanning(each, low, high, len(rows)) for each in firsts)


def join(surveys: Sequence[Survey], codes: Sequence[Codes]) -> Survey:
    """Of consecutive parts. If the first is `placed`, so is the result."""
    first = surveys[0]
    starts = np.cumsum([0, *(each.layouts[0].n_seen for each in surveys[:-1])]).tolist()
    layouts = []
    for place, layout in enumerate(first.layouts):
        if not first.values:
            for later, start in zip(surveys[1:], starts[1:], strict=True):
                layout = _with_knots(layout, later.values, start)
        layouts.append(unite_layouts([s.layouts[place] for s in surveys], codes, layout.curves))
    return Survey(
        tuple(layouts),
        {slot: np.concatenate([each.values[slot] for each in surveys]) for slot in first.values},
        np.concatenate([recoded(s.sample, own) for s, own in zip(surveys, codes, strict=True)]),
        np.concatenate([s.positions + start for s, start in zip(surveys, starts, strict=True)]),
        np.concatenate([each.stands_for for each in surveys]),
    )


def _with_knots(layout: Layout, values: dict[int, Floats], n_seen: int) -> Layout:
    """With its knots grown by these values, which follow `n_seen` rows."""
    if not values:
        return layout
    rows = np.zeros((len(next(iter(values.values()))), len(layout.origin)))
    for slot, column in values.items():
        rows[:, slot] = column
    return replace(layout, curves=tuple(curve.grow(rows, n_seen) for curve in layout.curves))
