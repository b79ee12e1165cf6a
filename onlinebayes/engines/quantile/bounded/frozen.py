"""What stands for the rows that a bounded model has let go.

A row far from the fit keeps its sign, and so adds one linear term to the loss. A random sample of
rows stays *live*, each counted by the inverse of its chance, and what is *frozen* is every row's
linear term less the sample's. The loss is unchanged at that moment and stays convex. After a later
move, the sample estimates how many rows have changed sign.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.layout import Layout
from onlinebayes.design.renumbering import Renumbering, level_weights
from onlinebayes.design.union import Codes
from onlinebayes.engines.chains.rows import scrambled
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved


def in_sets(*arrays: Floats) -> list[Floats]:
    """With one length. An array that has no spare sets (see `spare.py`) repeats its own."""
    most = max(map(len, arrays))
    return [
        each if len(each) == most else np.resize(each, (most, *each.shape[1:])) for each in arrays
    ]


@saved("live_rows")
class LiveRows(NamedTuple):
    """Of the rows at these `positions` in the stream. Each counts as `counts` rows.

    Of the `counts` − 1 others that it stands for, `above` were frozen above each quantile's fit.
    `noise` is its jitter, as a share of the width.
    """

    positions: Ints
    counts: Floats
    above: Floats  # (quantiles, rows)
    noise: Floats

    @classmethod
    def fresh(cls, positions: Ints, n_quantiles: int) -> "LiveRows":
        rows = len(positions)
        noise = scrambled(positions) / 2.0**64 - 0.5
        return cls(positions, np.ones(rows), np.zeros((n_quantiles, rows)), noise)

    @classmethod
    def joined(cls, parts: Sequence["LiveRows"]) -> "LiveRows":
        pairs = zip(parts, in_sets(*(each.above for each in parts)), strict=True)
        parts = [each._replace(above=above) for each, above in pairs]
        return cls(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))

    def taken(self, places: Ints) -> "LiveRows":
        return LiveRows._make(np.take(field, places, axis=-1) for field in self)

    def misplaced(self, residuals: Floats) -> Floats:
        """How many of the others that each row stands for were frozen on the other side of the fit.

        Times its count, that is the variance which the row brings to the sum of the scores.
        """
        above, residuals = in_sets(self.above, residuals)
        return np.maximum(np.where(residuals < 0, above, self.counts - 1.0 - above), 0.0)

    def at(self, positions: Ints) -> "LiveRows":
        """For the rows now held: some of these, and then any later ones."""
        known = np.searchsorted(positions, self.positions[-1], "right") if len(self.counts) else 0
        earlier = self.taken(np.searchsorted(self.positions, positions[:known]))
        return LiveRows.joined([earlier, LiveRows.fresh(positions[known:], len(self.above))])


@saved("frozen_rows")
class FrozenRows(NamedTuple):
    """`gram` has the cross-products of the rows that are gone, in the columns of `layout`.

    The frozen loss falls by `slopes` for a unit of each stored coefficient, and by `group_slopes`
    for a unit of each level's intercept and slopes. Their rows were weighted as at the time `now`.
    """

    layout: Layout
    gram: Floats
    slopes: Floats  # (quantiles, stored columns)
    group_slopes: list[Floats]  # for each grouping, (quantiles, 1 + slopes, levels)
    now: float
    live: LiveRows

    @classmethod
    def of(
        cls, layout: Layout, rows: Floats, scores: Floats, gone: Floats, now: float, live: LiveRows
    ) -> "FrozenRows":
        """From the `scores` `(quantiles, rows)` to freeze, and the rows that are `gone`."""
        group_slopes = []
        for factor, _, slopes, _ in layout.groupings:
            levels = rows[:, factor].astype(np.intp)
            loadings = [1.0, *(rows[:, slot] for slot in slopes)]
            count = layout.counts[factor]
            sums = [[np.bincount(levels, each * x, count) for x in loadings] for each in scores]
            group_slopes.append(np.array(sums))
        return cls(layout, layout.gram(gone), layout.sums(rows, scores), group_slopes, now, live)

    def moved(self, layout: Layout, codes: Codes | None = None) -> "FrozenRows":
        """Into the columns of a later layout, or with `codes` into those of a union."""
        old = self.layout
        own = {
            slot: np.arange(count) if codes is None else codes[slot][:count]
            for slot, count in old.counts.items()
        }
        group_slopes: list[Floats] = []
        for was, now, sums in zip(old.groupings, layout.groupings, self.group_slopes, strict=True):
            wider = np.zeros((len(sums), 1 + len(now.slopes), layout.counts[now.factor]))
            effects = np.array([0, *(1 + now.slopes.index(slot) for slot in was.slopes)])
            wider[:, effects[:, None], own[now.factor]] = sums
            group_slopes.append(wider)
        if codes is None and layout.same_columns(old):
            return self._replace(layout=layout, group_slopes=group_slopes)
        back = old.transfer(layout, own)
        gram = back.T @ self.gram @ back
        slopes = self.slopes @ back
        return FrozenRows(layout, (gram + gram.T) / 2, slopes, group_slopes, self.now, self.live)

    def pulls(self) -> Iterator[tuple[int, Floats]]:
        """A factor's slot, and the size of the frozen slope for each of its levels."""
        by_column = abs(self.slopes).sum(axis=0)
        for slot in self.layout.counts:
            if (sizes := level_weights(self.layout, by_column, slot)) is not None:
                yield slot, sizes
        for grouping, sums in zip(self.layout.groupings, self.group_slopes, strict=True):
            yield grouping.factor, abs(sums[:, 0]).sum(axis=0)

    def renumbered(self, renumbering: Renumbering) -> "FrozenRows":
        layout = renumbering.layout(self.layout)
        back = renumbering.transfer(self.layout, layout)
        gram = back.T @ self.gram @ back
        pairs = zip(layout.groupings, self.group_slopes, strict=True)
        return self._replace(
            layout=layout,
            gram=(gram + gram.T) / 2,
            slopes=self.slopes @ back,
            group_slopes=[sums.take(renumbering.kept[g.factor], -1) for g, sums in pairs],
        )

    def plus(self, other: "FrozenRows", weight: float = 1.0) -> "FrozenRows":
        """With another's sums in the same columns, whose loss counts by `weight`."""
        pairs = map(in_sets, [self.slopes, *self.group_slopes], [other.slopes, *other.group_slopes])
        slopes, *groups = (ours + weight * theirs for ours, theirs in pairs)
        live = self.live._replace(above=in_sets(self.live.above, slopes)[0])
        gram = self.gram + other.gram
        return self._replace(gram=gram, slopes=slopes, group_slopes=groups, live=live)

    def tilts(self, basis: Basis, size: int) -> Floats:
        """The slopes for a model's `size` coefficients, `(quantiles, size)`, in this layout."""
        tilts = np.zeros((len(self.slopes), size))
        tilts[:, : basis.size] = self.slopes @ basis.transform
        for position, sums in enumerate(self.group_slopes):
            effects = GroupEffects(basis, position)
            first = sums.shape[1] - len(effects.loadings)  # one, for a term with no intercept
            for block, (_, centre, unit) in enumerate(effects.loadings):
                own = tilts[:, effects.start + block * effects.count :][:, : effects.count]
                own[:] = (sums[:, first + block] - centre * sums[:, 0]) / unit
        return tilts
