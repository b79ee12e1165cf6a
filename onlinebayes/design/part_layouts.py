"""Several formulas on the same rows, each for one part of a law, with their columns side by side.

Theta is the parts' stored coefficients in turn. The parts that eliminate a grouping all eliminate
the same factor, so a group's effects are those of each part in turn.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.records import saved

N_PARTS = 3
"""A row has so many linear predictors. Those with no formula have no entries."""


class PartRows(NamedTuple):
    """Sparse design rows. A part's entries, and its effects, end where the next part's start."""

    columns: Ints
    values: Floats
    entry_starts: Ints
    members: Ints  # each row's eliminated group
    loadings: Floats  # what multiplies that group's effects, (rows, effects)
    effect_starts: Ints
    offsets: Floats  # (rows, N_PARTS)


def spans(sizes: Sequence[int]) -> list[slice]:
    """Where runs of these sizes stand, one after another."""
    ends = list(itertools.accumulate(sizes))
    return list(map(slice, [0, *ends], ends))


def diagonal(blocks: Sequence[Floats]) -> Floats:
    """The matrix with these blocks along its diagonal. They may have no rows or no columns."""
    downs, acrosses = (spans([each.shape[axis] for each in blocks]) for axis in range(2))
    matrix = np.zeros((downs[-1].stop, acrosses[-1].stop) if blocks else (0, 0))
    for block, down, across in zip(blocks, downs, acrosses, strict=True):
        matrix[down, across] = block
    return matrix


@saved("part_layouts")
@dataclass(frozen=True, eq=False)
class PartLayouts:
    """One layout for each formula. `parts` says which of a row's predictors each one makes."""

    layouts: tuple[Layout, ...]
    parts: tuple[int, ...]

    @staticmethod
    def start(encoder: Encoder, parts: tuple[int, ...]) -> "PartLayouts":
        return PartLayouts(tuple(Layout.start(encoder, j, True) for j in range(len(parts))), parts)

    def grow(self, rows: Floats) -> "PartLayouts":
        return replace(self, layouts=tuple(each.grow(rows) for each in self.layouts))

    def extended(self, encoder: Encoder, first: int = 0) -> "PartLayouts":
        """As `Layout.extended`. These are the layouts of the formulas from the `first` on."""
        wider = (each.extended(encoder, j) for j, each in enumerate(self.layouts, first))
        return replace(self, layouts=tuple(wider))

    @functools.cached_property
    def columns(self) -> list[slice]:
        return spans([each.size for each in self.layouts])

    @functools.cached_property
    def effects(self) -> list[slice]:
        return spans([coded.n_effects(each) for each in self.layouts])

    @property
    def size(self) -> int:
        return sum(each.size for each in self.layouts)

    @property
    def n_effects(self) -> int:
        return self.effects[-1].stop

    @property
    def n_groups(self) -> int:
        return max(map(coded.n_groups, self.layouts))

    @property
    def n_seen(self) -> int:
        return self.layouts[0].n_seen

    @property
    def counts(self) -> dict[int, int]:
        """The levels of every part's factors."""
        return {slot: count for each in self.layouts for slot, count in each.counts.items()}

    @property
    def is_sparse(self) -> bool:
        """Whether any has tiers. Then none eliminates a grouping."""
        return any(each.sparse for each in self.layouts)

    def tiered_as(self, other: "PartLayouts") -> "PartLayouts":
        """With the other's tiers, or its eliminated terms."""
        pairs = zip(self.layouts, other.layouts, strict=True)
        alike = (
            replace(mine, sparse=theirs.sparse).eliminating_as(theirs) for mine, theirs in pairs
        )
        return replace(self, layouts=tuple(alike))

    @property
    def group_slot(self) -> int | None:
        """That of the eliminated factor."""
        return next((each.grouping.factor for each in self.layouts if each.grouping), None)

    @property
    def stored_counts(self) -> dict[int, int]:
        """The levels of each factor that has stored columns."""
        return {
            slot: layout.counts[slot]
            for layout in self.layouts
            for block in layout.columns
            for slot in block.factors
        }

    def same_columns(self, other: "PartLayouts") -> bool:
        return all(map(Layout.same_columns, self.layouts, other.layouts))

    def same_groups(self, other: "PartLayouts") -> bool:
        """Whether both eliminate the same terms."""
        return [a.eliminated for a in self.layouts] == [b.eliminated for b in other.layouts]

    def unsettled(self, rows: Floats) -> Bools:
        return np.logical_or.reduce([each.unsettled(rows) for each in self.layouts])

    def transfer(self, source: "PartLayouts", codes: Mapping[int, Ints] | None = None) -> Floats:
        """As `Layout.transfer`."""
        pairs = zip(self.layouts, source.layouts, strict=True)
        return diagonal([mine.transfer(theirs, codes) for mine, theirs in pairs])

    def recentring(self, origins: Sequence[Floats]) -> Floats:
        """Takes a group's effects to those with its intercepts at each part's other origin."""
        return diagonal(list(map(coded.recentring, self.layouts, origins)))

    def starts(self, sizes: Sequence[int]) -> Ints:
        """Where each of a row's predictors starts, if the formulas take runs of these sizes."""
        taken = np.zeros(N_PARTS + 1, np.int64)
        taken[np.add(self.parts, 1)] = sizes
        return taken.cumsum()

    def expand(
        self, rows: Floats, constants: Sequence[float], each: Sequence[Floats] | None = None
    ) -> PartRows:
        """`constants` are added to the offsets. `each` has the rows in each layout's own codes."""
        own_rows = [rows] * len(self.layouts) if each is None else each
        found = list(map(Layout.expand, self.layouts, own_rows))
        offsets = np.tile(np.array(constants, float), (len(rows), 1))
        loadings = np.ones((len(rows), self.n_effects))
        for j, layout in enumerate(self.layouts):
            found[j].columns[...] += self.columns[j].start
            offsets[:, self.parts[j]] += found[j].offset
            if (grouping := layout.grouping) is not None:
                first = self.effects[j].start + grouping.intercept
                for effect, slot in enumerate(grouping.slopes, first):
                    loadings[:, effect] = rows[:, slot] - layout.origin[slot] * grouping.intercept
        slot_of_groups = self.group_slot
        members = np.zeros(len(rows)) if slot_of_groups is None else rows[:, slot_of_groups]
        return PartRows(
            np.hstack([part.columns for part in found]),
            np.hstack([part.value for part in found]),
            self.starts([layout.n_entries for layout in self.layouts]),
            members.astype(np.int64),
            loadings,
            self.starts([coded.n_effects(layout) for layout in self.layouts]),
            offsets,
        )
