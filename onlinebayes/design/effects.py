"""The effects of a layout's eliminated grouping, which have no stored columns."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.fixed import mean_and_variance
from onlinebayes.design.layout import Block
from onlinebayes.numerics.arrays import Floats, Ints


class GroupEffects:
    """One block of `count` coefficients for the intercept and for each slope, after gamma.

    A slope's column is standardised, and centred if the term has an intercept, so that independent
    blocks mean the same in any units. With no such grouping there are no blocks.
    """

    def __init__(self, basis: Basis) -> None:
        layout = basis.layout
        self.start, self.count, self.term = basis.size, 0, ""
        self.names: list[str] = []
        self._columns: list[tuple[int | None, float, float]] = []
        if (grouping := layout.grouping) is None:
            return
        group = basis.formula.groups[layout.eliminated]
        self._factor, self.count = grouping.factor, layout.counts[grouping.factor]
        self.term = group.name
        self.names = [f"sd({effect}|{group.factor.name})" for effect in group.effects]
        self._columns += [(None, 0.0, 1.0)] * grouping.intercept
        for slot in grouping.slopes:
            mean, variance = mean_and_variance(layout, basis.gram, Block(numerics=(slot,)))
            mean += layout.origin[slot]
            centre = mean * grouping.intercept
            self._columns.append((slot, centre, math.sqrt(variance + (mean - centre) ** 2) or 1.0))

    @property
    def units(self) -> list[float]:
        """What each block's sd is divided by, to be in the data's own units."""
        return [unit for _, _, unit in self._columns]

    def entries(self, rows: Floats) -> tuple[Ints, Floats]:
        """Each row's level, and its value in each block `(blocks, rows)`."""
        values = np.ones((len(self._columns), len(rows)))
        for block, (slot, centre, unit) in enumerate(self._columns):
            if slot is not None:
                values[block] = (rows[:, slot] - centre) / unit
        return (rows[:, self._factor] if self.count else np.zeros(0)).astype(np.int64), values


class EffectDraws(NamedTuple):
    """`table` is `(blocks, levels + 1, draws)`. Its last level stands for all unseen ones."""

    effects: GroupEffects
    table: Floats

    @classmethod
    def of(cls, effects: GroupEffects, coefficients: Floats) -> "EffectDraws":
        """From draws of gamma and then the effects. An unseen level's effects are zero."""
        table = np.zeros((len(effects.names), effects.count + 1, len(coefficients)))
        table[:, :-1] = coefficients[:, effects.start :].T.reshape(len(table), effects.count, -1)
        return cls(effects, table)

    def widened(self, rng: np.random.Generator, scale: float) -> "EffectDraws":
        """An unseen level varies as the known ones do; by `scale` too, while those are few."""
        table, count = self.table.copy(), self.effects.count
        sds = np.sqrt((table[:, :-1] ** 2).mean(axis=1) + (scale / count) ** 2)
        noise = sds * rng.standard_normal(sds.shape)
        table[:, -1] = noise - noise.mean(axis=1, keepdims=True)
        return self._replace(table=table)

    def at(self, rows: Floats) -> Floats:
        """What the effects add to the rows' linear predictors, `(rows, draws)`."""
        levels, values = self.effects.entries(rows)
        return (values[:, :, None] * self.table[:, np.minimum(levels, self.effects.count)]).sum(0)
