"""What a sweep moves: the tiers, which of them are nested, and their priors."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints, parents_of
from onlinebayes.numerics.collapsed.priors import CellPrior, Quadratics
from onlinebayes.numerics.collapsed.sums import TierRows
from onlinebayes.numerics.components import Components


@dataclass(frozen=True, eq=False)
class Tier:
    """Each cell's effects have a row of `places` among the coefficients."""

    places: Ints
    rows: TierRows

    @functools.cached_property
    def sorting(self) -> tuple[Ints, Ints]:
        """The rows in order of their cells, and where each cell's start and the last one's end."""
        cells = self.rows.cells
        counts = np.bincount(cells, minlength=len(self.places))
        return np.argsort(cells, kind="stable"), np.append(0, counts.cumsum())


class Nesting(NamedTuple):
    """All the rows of each cell of the `inner` tier lie in one cell of the `outer`, its parent."""

    outer: int
    inner: int
    parents: Ints


def nestings(tiers: Sequence[Tier]) -> list[Nesting]:
    """For each outer tier, the coarsest inner one comes first. The dense tier is never inner."""
    found = []
    by_size = sorted(range(1, len(tiers)), key=lambda place: len(tiers[place].places))
    for outer, inner in itertools.product(range(len(tiers)), by_size):
        fine = tiers[inner]
        parents = parents_of(fine.rows.cells, tiers[outer].rows.cells, len(fine.places))
        if parents is not None and outer != inner:
            found.append(Nesting(outer, inner, parents))
    return found


class Prior(NamedTuple):
    """Of all the coefficients, each of which has a `linear` term.

    Outside the `components`, each has its entry of `precisions`. A smooth's sd scales its own.
    `dense` is a further precision among the dense tier. If those coefficients are constrained,
    `free` projects on their moves.
    """

    precisions: Floats
    linear: Floats
    components: Components
    dense: Floats
    free: Floats | None = None

    def of_cells(self, places: Ints) -> CellPrior:
        """In a tier with these `places`."""
        first_cell = {place: effect for effect, place in enumerate(places[0].tolist())}
        runs = []
        for start, count, width, parameter in self.components.spans.tolist():
            if (effect := first_cell.get(start)) is not None:
                is_shared = count == len(places) and places[-1, effect] == start + count - 1
                runs.append((effect, width if is_shared else count, parameter, not is_shared))
        return CellPrior(np.array(runs, np.int64).reshape(-1, 4), self.precisions[places])

    def add_dense(self, cell: Quadratics) -> None:
        """Directions that are not free are left independent of the others, to be discarded."""
        (values,), (gradient,), (block,) = cell
        gradient -= self.dense @ values
        block += self.dense
        if (free := self.free) is not None:
            gradient[:] = free @ gradient
            block[:] = free @ block @ free + block.diagonal().mean() * (np.eye(len(free)) - free)

    def allowed(self, change: Floats) -> Floats:
        """Of a change in the dense coefficients."""
        return change if self.free is None else change @ self.free
