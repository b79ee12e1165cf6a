"""New codes for the levels of factors, once some of them are dead."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Bools, Floats, Ints


class Renumbering(NamedTuple):
    """For each factor's slot, `kept` has the old code of each level, in the order of the new."""

    kept: Mapping[int, Ints]

    @staticmethod
    def keeping(live: Mapping[int, Bools], in_order: bool) -> "Renumbering":
        """Unless `in_order`, the latest levels take the dead ones' codes, and no others change."""
        kept = {slot: np.flatnonzero(each) for slot, each in live.items()}
        for slot, codes in () if in_order else list(kept.items()):
            kept[slot] = np.arange(len(codes))
            kept[slot][~live[slot][: len(codes)]] = codes[codes >= len(codes)]
        return Renumbering(kept)

    @staticmethod
    def in_order_of(rows: Floats, encoder: Encoder) -> "Renumbering":
        """The codes that these rows alone would have been given."""
        firsts = {s: np.sort(np.unique(rows[:, s], return_index=True)[1]) for s in encoder.levels}
        return Renumbering({s: rows[places, s].astype(np.int64) for s, places in firsts.items()})

    def within(self, layout: Layout) -> "Renumbering":
        """For an earlier layout, which lacks the latest levels. It must be in order."""
        return Renumbering({s: c[c < layout.counts.get(s, 0)] for s, c in self.kept.items()})

    def new_codes(self, slot: int, count: int) -> Ints:
        """Of the first `count` old levels, with -1 for the dead."""
        codes = np.full(max(count, self.kept[slot].max(initial=-1) + 1), -1)
        codes[self.kept[slot]] = np.arange(len(self.kept[slot]))
        return codes[:count]

    def rows(self, rows: Floats) -> tuple[Floats, Bools]:
        """A copy of the coded rows that have no dead level, and which those are."""
        rows = rows.copy()
        for slot in self.kept:
            codes = rows[:, slot].astype(np.intp)
            rows[:, slot] = self.new_codes(slot, codes.max(initial=0) + 1)[codes]
        survives = rows[:, list(self.kept)].min(axis=1, initial=0) >= 0
        return rows[survives], survives

    def layout(self, layout: Layout) -> Layout:
        origin = layout.origin.copy()
        low = layout.low.copy()
        high = layout.high.copy()
        for slot, codes in self.kept.items():
            origin[slot] = low[slot] = 0
            high[slot] = max(len(codes) - 1, 0)
        counts = {slot: len(self.kept[slot]) for slot in layout.counts}
        return replace(layout, counts=counts, origin=origin, low=low, high=high)

    def transfer(self, old: Layout, new: Layout) -> Floats:
        """Takes coefficients in `new` to those in `old`, where a dead level is the average one."""
        return old.transfer(new, {s: self.new_codes(s, count) for s, count in old.counts.items()})

    def encoder(self, encoder: Encoder) -> Encoder:
        labels = {slot: encoder.levels[slot].labels for slot in self.kept}
        return encoder.with_levels(
            {slot: [labels[slot][c] for c in codes.tolist()] for slot, codes in self.kept.items()}
        )


def levels_in(rows: Floats, encoder: Encoder) -> dict[int, Bools]:
    """For each factor's slot, which of its levels these coded rows have."""
    return {
        slot: np.bincount(rows[:, slot].astype(np.intp), minlength=len(levels)) > 0
        for slot, levels in encoder.levels.items()
    }


def level_weights(layout: Layout, sums: Floats, slot: int) -> Floats | None:
    """The rows' weight in each level, from their `sums` of stored columns, if some have `slot`."""
    for block, columns in layout.columns.items():
        if slot in block.factors and not block.numerics:
            cells = sums[columns].reshape(layout.shape(block))
            by_level = np.moveaxis(cells, block.factors.index(slot), 0)
            return by_level.reshape(len(by_level), -1).sum(axis=1)
    return None
