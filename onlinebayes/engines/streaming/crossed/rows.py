"""All that a sparse model remembers, laid out in tiers and ready to be summed at any sites."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.part_layouts import diagonal
from onlinebayes.design.tiers import TierDesign, design_of, known_cells
from onlinebayes.engines.streaming.crossed.dense_forms import Sums
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.sealed import Unsealed
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import runs
from onlinebayes.numerics.tiered import pattern
from onlinebayes.posterior.tier_rows import ROWS_AT_ONCE, Located

_MOST_KEPT_ENTRIES = 2**24  # of located rows, which then take up to 400 MB


class TieredRows:
    """`rows` are in the order of the last tier's cells, which keeps that in the cache.

    The stored columns are those of each part of the law in turn, and so are the `bases`. `design`
    has all their tiers, and each of `designs` and `tiers` those of one part. `response` and
    `offset` are sums.
    """

    def __init__(self, spec: Spec, held: Held) -> None:
        self.layouts = layouts = held.layouts
        self.sealed = [Unsealed.of(each, layouts) for each in held.sealed]
        rows, weights = held.rows, held.weights
        if self.sealed:
            rows = np.concatenate([rows, *(each.rows for each in self.sealed)])
            weights = np.concatenate([weights, *(each.weights for each in self.sealed)])
        self.response = float(weights @ spec.response(rows))
        self.response += sum(each.response for each in self.sealed)
        self.offset = float(weights @ held.layout.offset(rows))
        self.offset += sum(each.offset for each in self.sealed)
        self.gram = diagonal([each.gram(rows, weights) for each in layouts.layouts])
        self.gram += sum(each.gram(layouts) for each in self.sealed)
        self.bases = [
            Basis(layouts.layouts[j], self.gram[own, own].copy(), spec.encoder, j)
            for j, own in enumerate(layouts.columns)
        ]
        parts = [(own, basis.tiers) for own, basis in zip(layouts.columns, self.bases, strict=True)]
        self.design = design_of(replace(held.layout, counts=layouts.counts), parts)
        self.designs = [self.design.of_part(own) for own in layouts.columns]
        self.tiers = list(map(TierDesign.placed, self.designs, (tiers for _, tiers in parts)))

        order = _sorting(self.design.cells(rows, -1))
        self.rows = rows.take(order, axis=0)
        self.weights = weights[order]
        self._sources = order, len(held.rows)
        self.moves = [each.from_all(self.bases, self.designs) for each in self.sealed]
        spans = self.design.spans
        self._patterns = pattern.empty_blocks(spans), pattern.empty_cross(spans, self._pairs())
        self._kept: list[tuple[slice, Located]] | None = None
        for j, basis in enumerate(self.bases):
            if basis.plain_tiers:
                self.bases[j] = basis.within(self.cell_sums(j, basis.plain_tiers[-1]))

    def arrivals(self) -> Ints:
        """The rows' places in the order in which they came. The sealed ones were first."""
        order, n_held = self._sources
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return np.roll(places, -n_held)

    def _pairs(self) -> Iterator[pattern.Meetings]:
        """The cells that have met, for each pair of tiers."""
        spans = self.design.spans
        size = self.layouts.size
        cells = [self.design.cells(self.rows, tier) for tier in range(len(spans))]
        frozen = [
            each.quadratic(each.occupied, move)[0][size:, size:]
            for each, move in zip(self.sealed, self.moves, strict=True)
        ]
        for earlier, later in itertools.combinations(range(len(spans)), 2):
            yield earlier, later, cells[earlier], cells[later]
            yield from (pattern.cells_in(each, spans, earlier, later) for each in frozen)

    def located(self) -> Iterator[tuple[slice, Located]]:
        """Runs of the rows. They are kept for later passes, unless they would take much memory."""
        n_entries = sum(each.n_entries for each in self.layouts.layouts)
        found = ((run, self._locate(self.rows[run])) for run in runs(len(self.rows), ROWS_AT_ONCE))
        if len(self.rows) * (n_entries + self.design.loadings.shape[1]) > _MOST_KEPT_ENTRIES:
            return found
        self._kept = self._kept or list(found)
        return iter(self._kept)

    def _locate(self, rows: Floats) -> Located:
        each = [layout.expand(rows) for layout in self.layouts.layouts]
        for own, columns in zip(each, self.layouts.columns, strict=True):
            own.columns[...] += columns.start
        entries = np.hstack([own.columns for own in each]), np.hstack([own.value for own in each])
        return Located.of(self.design, self._patterns[1], rows, *entries)

    def summed(
        self,
        linears: Floats,
        curvatures: Floats,
        directions: Floats | None,
        frozen: Sequence[Sums],
        n_probes: int,
    ) -> TierSums:
        """Of weighted sites about zero, and of each sealed memory's `frozen` sums.

        A row has some sites, each in one combination of its parts' predictors: `directions` is
        `(sites, rows, parts)`, and the others `(sites, rows)`. With one part there are none.
        """
        spans = self.design.spans
        sums = TierSums.empty(self.layouts.size, spans, *self._patterns, n_probes)
        n_entries = [each.n_entries for each in self.layouts.layouts]
        of_entries = np.repeat(np.arange(len(n_entries)), n_entries)
        of_loadings = np.searchsorted(
            [own.start for own in self.layouts.columns], self.design.owners
        )
        for (run, whole), site in (
            (each, site) for each in self.located() for site in range(len(linears))
        ):
            at = whole
            if directions is not None:
                at = at._replace(
                    values=at.values * directions[site, run].take(of_entries, axis=1),
                    loadings=at.loadings * directions[site, run].take(of_loadings, axis=1),
                )
            first_key = site * len(self.rows) + run.start
            sums.add_rows(spans, at, linears[site, run], curvatures[site, run], first_key)
        for each, move, own in zip(self.sealed, self.moves, frozen, strict=True):
            sums.include(*each.quadratic(own, move))
        return sums

    @functools.cached_property
    def plain_border(self) -> Floats:
        """Each effect's loading times each stored column of its part, summed with the weights."""
        n_parts = len(self.bases)
        weights = np.tile(self.weights, (n_parts, 1))
        each_alone = np.broadcast_to(np.eye(n_parts)[:, None], (*weights.shape, n_parts))
        directions = each_alone if n_parts > 1 else None
        plain = [each.plain for each in self.sealed]
        return self.summed(0 * weights, weights, directions, plain, 0).border

    def cell_sums(self, part: int, tier: int) -> Floats:
        """Of a part's stored columns, in each known cell of one of its `plain_tiers`."""
        basis = self.bases[part]
        own = self.tiers[part][tier]
        span = self.design.spans[own.place]
        border = pattern.by_cell(self.plain_border, span)[:, :, self.layouts.columns[part]]
        return (own.constant @ border)[known_cells(basis.layout, own.factors)]


def _sorting(cells: Ints) -> Ints:
    """A stable order, from a sort of values, which is several times quicker than one of places."""
    keys = cells * len(cells) + np.arange(len(cells))
    keys.sort()
    return keys % len(cells)
