"""What draws of the effects in a chain model's tiers add to rows."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.sampled_names import contrasts_of
from onlinebayes.design.sampled_tiers import sampled_tiers
from onlinebayes.design.tier_contrasts import Entries, row_entries
from onlinebayes.design.tiers import TierDesign
from onlinebayes.design.unseen import unseen_factors
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.tiered.pattern import FIRST, LOADING, WIDTH, by_cell, count_effects
from onlinebayes.posterior.normal import covariance_root

_SAMPLED_LEVELS = 100_000  # over all draws: their spread is then right to under 1%
_MOST_SPREADS = 16  # for the cells of the other factors: among more, one spread serves them all

Given = tuple[tuple[int, int], ...]
"""Some factors' slots, each with a code."""


class TierDraws(NamedTuple):
    """`table` is `(effects, draws)`, in a `design` whose last place for a factor is any new level.

    That level's group effects are zero, and its others are the known levels' average. `entries`
    gives the weights of coded rows, and `spread` the result of `_spread`.
    """

    design: TierDesign
    table: Floats
    entries: Callable[[Floats], Iterable[Entries]]
    spread: Callable[[int, Given], Floats]

    @staticmethod
    def of(basis: Basis, draws: Floats, centres: Floats | None, term: str | None) -> "TierDraws":
        """Of one term, or of the whole predictor."""
        layout = basis.layout
        contrasts = contrasts_of(basis, centres)
        design = contrasts.design

        def entries(rows: Floats) -> Iterable[Entries]:
            known = rows.copy()  # a stored factor's level plays no part in a tier's loadings
            for slot in unseen_factors(layout, rows):
                known[:, slot] = np.minimum(rows[:, slot], layout.counts[slot] - 1)
            if term is not None:
                return contrasts.of_term(term, known)
            found = row_entries(layout, design, known)
            return (each._replace(cells=design.cells(rows, each.tier)) for each in found)

        table = _table(basis, design, draws)
        return TierDraws(
            design, table, entries, functools.cache(functools.partial(_spread, design, table))
        )

    def at(self, rows: Floats) -> Floats:
        """What the effects add to the rows' linear predictors, `(rows, draws)`."""
        found = np.zeros((len(rows), self.table.shape[1]))
        for tier, cells, weights in self.entries(rows):
            effects = by_cell(self.table, self.design.spans[tier])
            for effect in np.flatnonzero(weights.any(axis=0)):
                found += weights[:, effect, None] * effects[cells, effect]
        return found

    def new_levels(self, rows: Floats) -> list[tuple[Ints, Floats]]:
        """For each factor with unseen levels: the rows' codes, and weights on a level's normals."""
        design = self.design
        factors = np.flatnonzero(design.unseen).tolist()
        slots = [slot for slot in factors if (rows[:, slot] >= design.unseen[slot]).any()]
        entries = list(self.entries(rows)) if slots else []
        found: list[tuple[Ints, Floats]] = []
        for slot in slots:
            loadings = np.zeros((len(rows), design.loadings.shape[1]))
            count = design.unseen[slot]
            for tier, cells, weights in entries:
                if stride := design.strides[tier, slot]:
                    is_new = cells // stride % (count + 1) == count
                    loadings[:, _loadings(design, tier)] += weights * is_new[:, None]
            found.append((rows[:, slot].astype(np.int64), self._on_normals(slot, rows, loadings)))
        return found

    def _on_normals(self, slot: int, rows: Floats, loadings: Floats) -> Floats:
        """In an interaction, the levels' spread may differ between the other factors' cells."""
        strides, unseen = self.design.strides, self.design.unseen
        factors = np.flatnonzero(strides[strides[:, slot] > 0].any(axis=0)).tolist()
        others = [each for each in factors if each != slot]
        if not others or math.prod(unseen[others].tolist()) > _MOST_SPREADS:
            return loadings @ self.spread(slot, ())
        codes = np.minimum(rows[:, others], unseen[others]).astype(np.int64)
        cells, members = np.unique(codes, axis=0, return_inverse=True)
        roots = [self.spread(slot, tuple(zip(others, each, strict=True))) for each in cells]
        found = np.empty((len(rows), roots[0].shape[1]))
        for cell, root in enumerate(roots):
            found[members == cell] = loadings[members == cell] @ root
        return found


def _table(basis: Basis, design: TierDesign, draws: Floats) -> Floats:
    table = np.zeros((count_effects(design.spans), len(draws)))
    for own, span in zip(sampled_tiers(basis), design.spans, strict=True):
        grid = own.grid(table, span)
        known = grid[tuple(map(slice, own.shape))]
        for effect, places in enumerate(own.places.T):
            step = int(places[-1] - places[0]) // max(len(places) - 1, 1) or 1
            evenly = slice(places[0], places[-1] + 1, step)
            known[..., effect, :] = draws[:, evenly].T.reshape(*own.shape, -1)
        for run in (each for each in own.tier.runs if each.kind != "group"):
            for axis in range(len(own.shape)):
                by_level = np.moveaxis(grid[..., run.effects, :], axis, 0)
                by_level[-1] = by_level[:-1].mean(axis=0)
    return table


def _spread(design: TierDesign, table: Floats, slot: int, given: Given) -> Floats:
    """A root of the covariance of a known level's effects about a new one's, over all loadings.

    Its tiers are taken together, as what the rows leave open in one is made up for in another.
    """
    rng = np.random.default_rng(0)
    codes = rng.integers(np.maximum(design.unseen, 1), size=(_SAMPLED_LEVELS, len(design.unseen)))
    for other, code in given:
        codes[:, other] = code
    draws = rng.integers(table.shape[1], size=(_SAMPLED_LEVELS, 1))
    columns = []
    deviations = []
    for tier in np.flatnonzero(design.strides[:, slot]).tolist():
        first, width = design.spans[tier, [FIRST, WIDTH]]
        known = first + width * (codes @ design.strides[tier])[:, None] + np.arange(width)
        step = width * design.strides[tier, slot] * (design.unseen[slot] - codes[:, slot, None])
        deviations.append(table[known, draws] - table[known + step, draws])
        columns.append(np.r_[_loadings(design, tier)])
    joint = np.hstack(deviations)
    root = np.zeros((design.loadings.shape[1], joint.shape[1]))
    count = design.unseen[slot]
    one_more = (count + 1) / max(count - 1, 1)  # their average is estimated too
    root[np.concatenate(columns)] = covariance_root(one_more * joint.T @ joint / len(joint))
    return root


def _loadings(design: TierDesign, tier: int) -> slice:
    first, width = design.spans[tier, [LOADING, WIDTH]]
    return slice(first, first + width)
