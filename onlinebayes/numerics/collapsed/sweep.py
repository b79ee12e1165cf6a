"""The sweep of collapsed Gibbs sampling (Papaspiliopoulos, Roberts and Zanella, 2020).

A tier's cells are independent given all else, so they move together in a few passes over the rows.
That alone would mix slowly wherever one tier can stand in for another. So a tier that has others
nested in it moves once for each of them, with that one's effects following their conditional means.
The dense coefficients are a tier of one cell, in which every other is nested.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.collapsed import sums
from onlinebayes.numerics.collapsed.effects import move_effects
from onlinebayes.numerics.collapsed.exact_rows import RowLikelihood, SortedRows, fill_sorted
from onlinebayes.numerics.collapsed.priors import Quadratics, prior_precisions
from onlinebayes.numerics.collapsed.sums import Sites, TierRows
from onlinebayes.numerics.collapsed.tiers import Nesting, Prior, Tier
from onlinebayes.numerics.collapsed.variances import move_variances
from onlinebayes.numerics.jit import entry_point
from onlinebayes.numerics.variance_moves import SLICE_WIDTH

_SLICE_SDS = 14.0  # a narrower slice takes fewer tries, but shorter steps
_CORRELATION_SDS = 2.0  # the sd of a correlation's parameter, over that of a log sd
_MOVE_SECONDS, _CELL_SECONDS, _ENTRY_SECONDS = 1e-4, 2e-7, 5e-9  # fitted to timings


class Surrogate(NamedTuple):
    """Some sites, and their precision within each tier's cells and across each of the nestings.

    `widths` are those of the parameters' slices.
    """

    sites: Sites
    blocks: list[Floats]
    borders: list[Floats]
    widths: Floats


class Point(NamedTuple):
    """A chain's state, which a sweep changes in place. `shifts` are as `Sites` measure them."""

    coefficients: Floats
    parameters: Floats  # with logarithms for sds
    shifts: Floats


class CollapsedGibbs:
    """The first of the `tiers` is the dense one. Chains may share this, as it never changes."""

    def __init__(self, tiers: Sequence[Tier], nestings: Sequence[Nesting], prior: Prior) -> None:
        self.tiers = tiers
        self._nestings = nestings
        self._prior = prior
        self._cell_priors = [prior.of_cells(tier.places) for tier in tiers]
        self._linear = [prior.linear[tier.places] for tier in tiers]
        self._n_rows = len(tiers[0].rows.cells)
        self._moves = [
            (place, nesting, not turn)
            for place, tier in enumerate(tiers)
            for turn, nesting in enumerate(self._within(place) or [None])
            if tier.places.size
        ]

    def _within(self, place: int) -> Sequence[int | None]:
        return [k for k, each in enumerate(self._nestings) if each.outer == place]

    def surrogate(self, sites: Sites, parameters: Floats | None = None) -> Surrogate:
        """With typical `parameters`, their slices are no wider than they need be."""

        def products(tier: Tier, other: Tier) -> Floats:
            found = np.zeros((*tier.places.shape, other.places.shape[1]))
            sums.add_products(tier.rows, other.rows, sites, found)
            return found

        blocks = [products(tier, tier) for tier in self.tiers]
        borders = [products(self.tiers[n.inner], self.tiers[n.outer]) for n in self._nestings]
        widths = np.full(len(self._prior.components.laws), SLICE_WIDTH)
        if parameters is not None:
            for prior, own in zip(self._cell_priors, blocks, strict=True):
                _narrow(widths, prior.runs, own, parameters)
        return Surrogate(sites, blocks, borders, widths)

    def rescaled(self, plain: Surrogate, sites: Sites) -> Surrogate:
        """For sites with one label and the same weights as `plain`, whose precisions are ones."""

        def scaled(products: Floats, tier: int, other: int) -> Floats:
            outputs = self.tiers[tier].rows.outputs[:, None], self.tiers[other].rows.outputs
            return products * sites.precisions[0][outputs]

        blocks = [scaled(each, place, place) for place, each in enumerate(plain.blocks)]
        pairs = zip(plain.borders, self._nestings, strict=True)
        borders = [scaled(each, nesting.inner, nesting.outer) for each, nesting in pairs]
        return Surrogate(sites, blocks, borders, plain.widths)

    def seconds(self, row_seconds: float = 0.0) -> float:
        """About how long a sweep takes, if a row's likelihood takes so long."""
        places = [place for place, _, _ in self._moves] + [each.inner for each in self._nestings]
        total = 0.0
        for tier in (self.tiers[place] for place in places):
            row = _ENTRY_SECONDS * tier.places.shape[1] + 2 * row_seconds
            total += _MOVE_SECONDS + _CELL_SECONDS * tier.places.size + self._n_rows * row
        return total

    def workspace(self, likelihood: RowLikelihood | None) -> SortedRows:
        """For one chain's sweeps."""
        rows, columns = (0, 0) if likelihood is None else likelihood.data.shape
        width = max(tier.places.shape[1] for tier in self.tiers)
        shifts, along, across, slopes, curvatures = np.zeros((5, rows))
        by_row = shifts, along, across, slopes, curvatures, np.empty((columns, rows))
        return SortedRows(np.zeros(0, np.int64), *by_row, np.empty((width, rows)))

    def sweep(
        self,
        rng: np.random.Generator,
        surrogate: Surrogate,
        point: Point,
        likelihood: RowLikelihood | None = None,
        workspace: SortedRows | None = None,
    ) -> None:
        """With no `likelihood`, the sites are it."""
        workspace = workspace or self.workspace(likelihood)
        for move in self._moves:
            self._move(rng, surrogate, point, likelihood, workspace, *move)

    def _move(
        self,
        rng: np.random.Generator,
        surrogate: Surrogate,
        point: Point,
        likelihood: RowLikelihood | None,
        rows: SortedRows,
        place: int,
        nested: int | None,
        moves_variances: bool,
    ) -> None:
        """Move one tier, and with it the inner tier of the nesting with this number."""
        tier = self.tiers[place]
        prior = self._cell_priors[place]
        pulls = np.empty(point.shifts.shape)
        sums.find_pulls(surrogate.sites, point.shifts, pulls)
        cells = self._quadratics(place, surrogate, point, pulls)
        inner = TierRows(tier.rows.cells, np.empty((self._n_rows, 0)), tier.rows.outputs[:0])
        gains: Floats = np.empty((0, 0, 0))
        if nested is not None:
            nesting = self._nestings[nested]
            inner = self.tiers[nesting.inner].rows
            inner_cells = self._quadratics(nesting.inner, surrogate, point, pulls)
            found = self._integrated(nesting, inner_cells, surrogate.borders[nested], point, cells)
            if found is None:
                return
            gains = found
        if not place:
            self._prior.add_dense(cells)
        if likelihood is not None:
            order, starts = tier.sorting
            rows = rows._replace(starts=starts)
            by_row = surrogate.sites, point.shifts, likelihood.data
            fill_sorted(order, *by_row, tier.rows, inner, gains, rows)

        before = cells.values.copy()
        shared: tuple[Any, ...] = rng, likelihood, rows, cells
        excesses = np.empty(len(before))
        _call(move_effects, *shared, prior_precisions(prior, point.parameters), excesses)
        for run in range(len(prior.runs) * moves_variances):
            own = (
                prior,
                run,
                self._prior.components.laws,
                surrogate.widths,
                point.parameters,
                excesses,
            )
            _call(move_variances, *shared, *own)
        change: Floats = cells.values - before
        if not place:
            change = self._prior.allowed(change)
        _apply(tier, change, point)
        if nested is not None:
            following = np.einsum("gjk,gk->gj", gains[..., :-1], -change[nesting.parents])
            _apply(self.tiers[nesting.inner], following, point)

    def _quadratics(
        self, place: int, surrogate: Surrogate, point: Point, pulls: Floats
    ) -> Quadratics:
        tier = self.tiers[place]
        gradient = self._linear[place].copy()
        sums.add_gradients(tier.rows, pulls, gradient)
        values = point.coefficients[tier.places]
        return Quadratics(values, gradient, surrogate.blocks[place].copy())

    def _integrated(
        self, nesting: Nesting, inner: Quadratics, borders: Floats, point: Point, outer: Quadratics
    ) -> Floats | None:
        """Take the `inner` cells out of the `outer`. Returns their gains, unless rounding wins."""
        precisions = prior_precisions(self._cell_priors[nesting.inner], point.parameters)
        gradient = inner.gradient - np.einsum("gjk,gk->gj", precisions, inner.values)
        gains = np.concatenate([borders, gradient[..., None]], axis=2)
        precisions += inner.blocks
        parts = nesting.parents, outer.blocks, outer.gradient
        return gains if sums.integrate_out(precisions, gains, *parts) else None


def _call(function: Any, *arguments: Any) -> None:
    entry_point(function, *arguments)(*arguments)


def _apply(tier: Tier, change: Floats, point: Point) -> None:
    point.coefficients[tier.places] += change
    sums.add_effects(tier.rows, np.ascontiguousarray(change), point.shifts)


def _narrow(widths: Floats, runs: Ints, blocks: Floats, parameters: Floats) -> None:
    """To some sds of each parameter that the cells share, by Fisher's information."""
    for effect, width, first, has_own_sd in runs.tolist():
        if has_own_sd:
            continue
        curvatures = blocks.diagonal(axis1=1, axis2=2)[:, effect : effect + width]
        ratios = curvatures * np.exp(2 * parameters[first : first + width])
        sds = (2.0 * ((ratios / (1.0 + ratios)) ** 2).sum(axis=0) + 1e-300) ** -0.5
        sds = np.append(sds, np.full(width * (width - 1) // 2, _CORRELATION_SDS * sds.max()))
        widths[first : first + len(sds)] = np.minimum(_SLICE_SDS * sds, SLICE_WIDTH)
