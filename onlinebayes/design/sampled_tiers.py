"""Where a draw of a chain model holds the effects of its tiers.

A draw has gamma, and then each group term's effects by blocks, as `GroupEffects` says. The tiers'
plain effects follow by blocks too, and their curves cell by cell.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.priors import Law
from onlinebayes.design.tiers import Tier, TierDesign, design_of
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.tiered.pattern import WIDTH, by_cell, spans_of


class SampledTier(NamedTuple):
    """Its factors have `shape` levels, and each cell's effects have a row of `places` in a draw."""

    tier: Tier
    shape: tuple[int, ...]
    places: Ints

    def cells(self, rows: Floats) -> Ints:
        """Of coded rows that have no unseen level."""
        codes = [rows[:, slot].astype(np.int64) for slot in self.tier.factors]
        return np.asarray(np.ravel_multi_index(codes, self.shape))

    def means(self, cells: Ints, values: Floats) -> Floats:
        """In each cell, of `values` with a row for each of `cells`. An empty cell has zeros."""
        from scipy.sparse import csc_array

        entries = np.ones(len(cells)), cells, np.arange(len(cells) + 1)
        totals = csc_array(entries, (len(self.places), len(cells))) @ values
        return totals / np.maximum(np.bincount(cells, minlength=len(totals)), 1)[:, None]

    def grid(self, values: np.ndarray, span: Ints) -> np.ndarray:
        """Its part of an array that follows `sampled_design`, with an axis for each factor."""
        own = by_cell(values, span)
        return own.reshape(*(count + 1 for count in self.shape), *own.shape[1:])

    def fill_known(self, values: np.ndarray, span: Ints, known: np.ndarray) -> None:
        """Write its cells of known levels in such an array."""
        by_level = known.reshape(*self.shape, *known.shape[1:])
        self.grid(values, span)[tuple(map(slice, self.shape))] = by_level


def sampled_tiers(basis: Basis) -> list[SampledTier]:
    """One for each of `basis.tiers`."""
    if not basis.tiers:
        return []
    groups = [GroupEffects(basis, position) for position in range(len(basis.layout.groupings))]
    starts = {each.term: each.start for each in groups}
    taken = max([basis.size, *(each.stop for each in groups)])
    found = []
    for tier in basis.tiers:
        shape = tuple(basis.layout.counts[slot] for slot in tier.factors)
        count = math.prod(shape)
        places = np.empty((count, tier.loadings.shape[1]), np.int64)
        for run in tier.runs:
            own: Ints = np.arange(places[:, run.effects].size)
            own = own.reshape(count, -1) if run.kind == "smooth" else own.reshape(-1, count).T
            places[:, run.effects] = own + (starts[run.term] if run.kind == "group" else taken)
            taken += own.size * (run.kind != "group")
        found.append(SampledTier(tier, shape, places))
    return found


def sampled_design(basis: Basis) -> TierDesign:
    """Each factor has a place for its known levels, and one more for all others."""
    design = design_of(basis.layout, [(slice(0, basis.layout.size), basis.tiers)])
    counts = basis.layout.counts
    cells = []
    for strides, tier in zip(design.strides, basis.tiers, strict=True):
        cells.append(1)
        for slot in tier.factors[::-1]:
            design.unseen[slot] = counts[slot]
            strides[slot] = cells[-1]
            cells[-1] *= counts[slot] + 1
    return design._replace(spans=spans_of(cells, design.spans[:, WIDTH]))


def count_in_tiers(basis: Basis) -> int:
    """Of their effects."""
    counts = basis.layout.counts
    return sum(
        math.prod([counts[slot] for slot in tier.factors]) * tier.loadings.shape[1]
        for tier in basis.tiers
    )


def count_drawn(basis: Basis) -> int:
    """The coefficients and the effects in a draw."""
    return GroupEffects(basis).stop + count_in_tiers(basis)


def has_only_groups(basis: Basis) -> bool:
    """Whether all that its tiers hold, if it has any, is group terms."""
    return all(run.kind == "group" for tier in basis.tiers for run in tier.runs)


class SampledComponents(VarianceComponents):
    """Last come the curves in tiers. Each has a block of coefficients, and an sd, for each cell."""

    def __init__(
        self, basis: Basis, prior: Mapping[str, Law] | None = None, scale: float = 1.0
    ) -> None:
        super().__init__(basis, prior, scale)
        for tier, shape, places in sampled_tiers(basis):
            for run in (each for each in tier.runs if each.kind == "smooth"):
                levels = zip(tier.factors, shape, strict=True)
                labels = [[basis.label(slot, code) for code in range(n)] for slot, n in levels]
                cells = zip(itertools.product(*labels), places[:, run.effects], strict=True)
                for cell, own in cells:
                    self._add(run.term, [run.sd_name(":".join(cell))], int(own[0]), len(own))
                self.kinds += ["sd"] * len(places)
