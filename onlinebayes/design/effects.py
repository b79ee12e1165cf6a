"""A group term's effects on standardised variables, which is how every model holds them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.layout import Block, Grouping, Layout
from onlinebayes.design.unpenalised import mean_and_variance
from onlinebayes.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis

_RIDGE = 1e-12  # of a variance: fewer levels than effects have a singular covariance


class Loading(NamedTuple):
    """What multiplies one effect in a row: (the number in `slot` − centre) / unit, or else one."""

    slot: int | None = None
    centre: float = 0.0
    unit: float = 1.0


def loadings(
    layout: Layout, gram: Floats, grouping: Grouping, centred: Sequence[bool]
) -> list[Loading]:
    """Slopes are scaled, so that units do not matter. The `centred` ones lose their mean."""
    found = [Loading()] * grouping.intercept
    for slot, is_centred in zip(grouping.slopes, centred, strict=True):
        mean, variance = mean_and_variance(layout, gram, Block(numerics=(slot,)))
        mean += layout.origin[slot]
        centre = mean * is_centred
        unit = math.sqrt(variance + (mean - centre) ** 2) or abs(mean) or 1.0
        found.append(Loading(slot, centre, unit))
    return found


class GroupEffects:
    """From `start`, one block of `count` coefficients for the intercept and for each slope.

    `position` is the term's place among the formula's groups. By default it is the eliminated
    one, whose effects follow gamma; if there is none, there are no blocks. Terms in tiers
    follow gamma in their order.
    """

    def __init__(self, basis: "Basis", position: int | None = None) -> None:
        layout = basis.layout
        self.position = layout.eliminated if position is None else position
        self.start = basis.size
        self.count = 0
        self.term = ""
        self.correlated = False
        self.names: list[str] = []
        self.loadings: list[Loading] = []
        if self.position < 0:
            return
        group = basis.formula.groups[self.position]
        grouping = layout.groupings[self.position]
        stored = (block.start for block in basis.blocks if block.term == group.name)
        in_tiers = (each for each in layout.groupings[:position] if layout.is_tier((each.factor,)))
        earlier = sum(len(each.blocks) * layout.counts[each.factor] for each in in_tiers)
        self.start = min(stored, default=basis.size + earlier)
        self.factor = grouping.factor
        self.count = layout.counts[grouping.factor]
        self.term = group.name
        self.correlated = group.correlated and len(group.effects) > 1
        self.names = group.sd_names
        self.loadings = basis.loadings(self.position)

    @property
    def stop(self) -> int:
        return self.start + len(self.names) * self.count

    @property
    def units(self) -> list[float]:
        """What each block's sd is divided by, to be in the data's own units."""
        return [each.unit for each in self.loadings]

    def unstandardise(self, origin: Floats | None = None) -> Floats:
        """The matrix that takes a level's effects to the data's units.

        The intercept is then that at `origin`, a coded row, or by default where slopes are zero.
        """
        matrix = np.diag(1 / np.array(self.units))
        for j, (slot, centre, unit) in enumerate(self.loadings):
            if slot is not None and self.loadings[0].slot is None:
                matrix[0, j] = ((0.0 if origin is None else origin[slot]) - centre) / unit
        return matrix

    def entries(self, rows: Floats) -> tuple[Ints, Floats]:
        """Each row's level, and its value in each block `(blocks, rows)`."""
        values = np.ones((len(self.loadings), len(rows)))
        for block, (slot, centre, unit) in enumerate(self.loadings):
            if slot is not None:
                values[block] = (rows[:, slot] - centre) / unit
        return (rows[:, self.factor] if self.count else np.zeros(0)).astype(np.int64), values


class EffectDraws(NamedTuple):
    """`table` is `(blocks, levels + 1, draws)`. Its last level stands for all unseen ones."""

    effects: GroupEffects
    table: Floats

    @classmethod
    def of(cls, effects: GroupEffects, coefficients: Floats) -> "EffectDraws":
        """From draws of gamma and then the effects. An unseen level's effects are zero."""
        table = np.zeros((len(effects.names), effects.count + 1, len(coefficients)))
        own = coefficients[:, effects.start : effects.start + len(table) * effects.count]
        table[:, :-1] = own.T.reshape(len(table), effects.count, len(coefficients))
        return cls(effects, table)

    def widened(self, rng: np.random.Generator, scale: float) -> "EffectDraws":
        """An unseen level varies as the known ones do; by `scale` too, while those are few."""
        table = self.table.copy()
        count = self.effects.count
        known = table[:, :-1]
        noise = rng.standard_normal(table[:, -1].shape)
        if self.effects.correlated:
            moments = np.einsum("igd,jgd->dij", known, known) / count
            moments += np.eye(len(table)) * ((scale / count) ** 2 + _RIDGE * moments)
            noise = np.einsum("dij,jd->id", np.linalg.cholesky(moments), noise)
        else:
            noise *= np.sqrt((known**2).mean(axis=1) + (scale / count) ** 2)
        table[:, -1] = noise - noise.mean(axis=1, keepdims=True)
        return self._replace(table=table)

    def at(self, rows: Floats) -> Floats:
        """What the effects add to the rows' linear predictors, `(rows, draws)`."""
        levels, values = self.effects.entries(rows)
        return (values[:, :, None] * self.table[:, np.minimum(levels, self.effects.count)]).sum(0)
