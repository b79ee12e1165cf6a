"""Covariates that have seldom varied, whose first values are believed for want of a scale.

Their rows are learned, and also kept, so that they can be taken out if later values show them wild.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE, Range
from onlinebayes.engines.screening.rules import Rules
from onlinebayes.engines.screening.waiting import WaitingRow
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

_MOST_ROWS = 128  # of any more, the oldest are taken as proven

Ends = tuple[float, float]


@saved("probation")
class Probation(NamedTuple):
    """`proven` has the range that no later value can put in doubt, for each slot on probation.

    `rows` were believed outside it, each in its `slot`. A slot stays here for as long as the engine
    knows a wider range, as it may once a row has been taken out of its sums.
    """

    proven: dict[int, Ends]
    rows: tuple[WaitingRow, ...] = ()

    @staticmethod
    def united(parts: Sequence["Probation"], rows: tuple[WaitingRow, ...]) -> "Probation":
        """Of parts that are `completed`, whose `rows` have their new positions."""
        ends: dict[int, list[float]] = {}
        for part in parts:
            for slot, pair in part.proven.items():
                ends.setdefault(slot, []).extend(pair)
        return Probation({slot: (min(each), max(each)) for slot, each in ends.items()}, rows)

    def completed(self, rules: Rules, low: Floats, high: Floats) -> "Probation":
        """With the engine's own range for every other covariate."""
        known = {s: (low[s].item(), high[s].item()) for s in rules.covariates if low[s] <= high[s]}
        return self._replace(proven=known | self.proven)

    def narrowed(self, slots: Iterable[int], low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """An engine's ranges, less the values in these slots that it no longer believes."""
        low, high = low.copy(), high.copy()
        for slot in slots:
            believed = [*self.proven[slot], *_values(self.rows, slot)]
            low[slot], high[slot] = min(believed), max(believed)
        return low, high

    def touched(self, low: Floats, high: Floats, sparse: Collection[int]) -> list[int]:
        """The slots in which rows with these ranges, or having varied enough, may change a verdict.

        With no rows, as after a merge, that is all of them.
        """
        lows, highs = low.tolist(), high.tolist()
        return [
            slot
            for slot, (least, greatest) in self.proven.items()
            if not (least <= lows[slot] <= highs[slot] <= greatest and slot in sparse)
        ]

    def after(
        self, rules: Rules, slots: Iterable[int], rows: Floats, positions: Ints
    ) -> "Probation":
        """With these believed rows."""
        proven = dict(self.proven)
        kept = list(self.rows)
        for slot in slots:
            found = Range.of(rules, slot, *proven[slot], sparse=False)
            values = rows[:, slot]
            if rules.weight is not None:
                found = found.covering_all(values[rows[:, rules.weight] >= ENOUGH_ALIKE])
            found = found.confirmed(np.concatenate([_values(kept, slot), values]))
            proven[slot] = found.low, found.high
            kept = [each for each in kept if each.slot != slot or found.distance(each.value) > 0]
            for place in np.flatnonzero(found.excludes(values)):
                row = WaitingRow.of(rules.encoder, rows[place], positions[place], slot, "range")
                kept.append(row)
        for each in kept[:-_MOST_ROWS]:
            low, high = proven[each.slot]
            proven[each.slot] = min(low, each.value), max(high, each.value)
        return Probation(proven, tuple(kept[-_MOST_ROWS:]))

    def disproved(
        self, rules: Rules, slot: int, sparse: bool, waiting: Sequence[WaitingRow]
    ) -> list[WaitingRow]:
        """The learned rows that would have waited, had they come with all the others."""
        own = [each for each in self.rows if each.slot == slot]
        if not own:
            return []
        lone = [each for each in waiting if each.reason == "range"]
        believed = Range.of(rules, slot, *self.proven[slot], sparse)
        believed = believed.grown(np.array(_values([*own, *lone], slot)))
        unlearned = [each.values for each in waiting]
        return [r for r in own if believed.distance(r.value) > 0 and r.values not in unlearned]

    def released(self, slots: Iterable[int], low: Floats, high: Floats) -> "Probation":
        """Less those of these slots in which all that the engine has seen is proven."""
        doubted = {each.slot for each in self.rows}
        proven = dict(self.proven)
        for slot in slots:
            least, greatest = proven[slot]
            if slot not in doubted and least <= low[slot] and high[slot] <= greatest:
                del proven[slot]
        return self._replace(proven=proven)

    def constant_without(self, rows: Floats) -> set[int]:
        """The slots that have varied in none but these rows."""
        left = [(each.slot, each.value) for each in self.rows]
        return {
            slot
            for slot, (low, high) in self.proven.items()
            if low == high
            and sorted(value for own, value in left if own == slot)
            == sorted(rows[rows[:, slot] != low, slot].tolist())
        }

    def without(self, gone: Iterable[WaitingRow]) -> "Probation":
        records = {(each.position, *each.values) for each in gone}  # one may be here in two slots
        rows = (each for each in self.rows if (each.position, *each.values) not in records)
        return self._replace(rows=tuple(rows))


def _values(rows: Iterable[WaitingRow], slot: int) -> list[float]:
    return [each.value for each in rows if each.slot == slot]
