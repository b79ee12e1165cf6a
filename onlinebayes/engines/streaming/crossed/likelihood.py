"""The likelihood of all that a sparse model remembers, ready to be summed at any points."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.tiers import design_of, known_cells
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.sealed import Unsealed
from onlinebayes.engines.streaming.crossed.sums import TierSums, accumulate, add_to_family_sums
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.solver import Solver
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.summing import CONSTANT, PLAIN
from onlinebayes.engines.streaming.sums import PlainSums
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.lanes import LANES
from onlinebayes.numerics.tiered import pattern
from onlinebayes.posterior.tiered import TieredGaussian

_PLAIN_LANE = np.eye(LANES)[PLAIN]


class TieredLikelihood:
    """`live` has the rows in the order of the last tier's cells, which keeps that in the cache."""

    def __init__(self, spec: Spec, held: Held) -> None:
        self.spec = spec
        layout = held.layout
        self._sealed = [Unsealed.of(each, layout) for each in held.sealed]
        rows, weights = held.rows, held.weights
        if self._sealed:
            rows = np.concatenate([rows, *(each.rows for each in self._sealed)])
            weights = np.concatenate([weights, *(each.weights for each in self._sealed)])
        self.plain = self._plain_sums(Likelihood(spec, layout, None, rows, weights))
        self.basis = Basis(layout, self.plain.gram, spec.encoder)
        self.design = design_of(layout, self.basis.tiers)
        order = _sorting(self.design.cells(rows, -1))
        self.live = Likelihood(spec, layout, None, rows.take(order, axis=0), weights[order])
        self._moves = [each.from_all(self.basis, self.design) for each in self._sealed]
        spans = self.design.spans
        self._patterns = pattern.empty_blocks(spans), pattern.empty_cross(spans, self._pairs())
        self.plain_tiers = [j for j, tier in enumerate(self.basis.tiers) if tier.constant.any()]
        level_sums = self.cell_sums(self.plain_tiers[-1]) if self.plain_tiers else None
        self.solver = Solver(spec, layout, self.plain._replace(groups=level_sums))
        self.basis = self.solver.basis

    def cell_sums(self, place: int) -> Floats:
        """Of the stored columns, in each known cell of one of the `plain_tiers`."""
        layout = self.basis.layout
        tier = self.basis.tiers[place]
        border = pattern.by_cell(self.counts.border, self.design.spans[place])[:, :, : layout.size]
        return (tier.constant @ border)[known_cells(layout, tier.factors)]

    def _plain_sums(self, live: Likelihood) -> PlainSums:
        layout = live.layout
        gram = layout.gram(live.rows, live.weights)
        response = live.weights @ self.spec.response(live.rows)
        offset = live.weights @ layout.offset(live.rows)
        for each in self._sealed:
            precision, linear = each.quadratic(_PLAIN_LANE, each.from_columns(layout))
            gram += precision.toarray()
            response += linear[0]
            offset += each.frozen.scalars[CONSTANT, PLAIN]
        return PlainSums(gram, float(response), float(offset))

    def _pairs(self) -> Iterator[pattern.Meetings]:
        """The cells that have met, for each pair of tiers."""
        spans = self.design.spans
        size = self.basis.layout.size
        cells = [self.design.cells(self.live.rows, tier) for tier in range(len(spans))]
        frozen = [
            each.quadratic(np.ones(LANES), move)[0][size:, size:]
            for each, move in zip(self._sealed, self._moves, strict=True)
        ]
        for earlier, later in itertools.combinations(range(len(spans)), 2):
            yield earlier, later, cells[earlier], cells[later]
            yield from (pattern.cells_in(each, spans, earlier, later) for each in frozen)

    def dispersion(self, points: Points, gaussian: TieredGaussian | None, near: Grid) -> Grid:
        """Its variational law, with the live rows at these points and the frozen at this fit."""
        family = self.spec.family
        if family.atoms is not None and len(family.atoms) == 1:
            return near
        sums = family.empty_sums() + sum(each.frozen.family_sums for each in self._sealed)
        y = self.spec.response(self.live.rows)
        add_to_family_sums(family, y, *points, self.live.weights, sums)
        changes = []
        for each, move in zip(self._sealed, self._moves, strict=True) if gaussian else ():
            assert gaussian is not None
            means = np.concatenate([gaussian.dense[:, 0], gaussian.effects.table[:, 0]])
            changes.append((each.frozen.centre, each.change(move @ means)))

        def log_density(logs: Floats) -> Floats:
            found = family.expected_log_likelihood(sums, logs) + family.log_prior(logs)
            return found + sum(family.node_weights(logs, centre) @ own for centre, own in changes)

        return family.grid(log_density, near)

    def sums(self, hyper: Hyperparameters, points: Points, n_probes: int) -> TierSums:
        """Of the frozen sites, and of the live rows' about these points."""
        slopes, curvatures = self.live.sites(hyper, points)
        slopes *= self.live.weights
        curvatures *= self.live.weights
        lanes = [hyper.lanes(self.spec.family, each.frozen) for each in self._sealed]
        return self._summed((slopes, curvatures, points[0]), n_probes, lanes)

    @functools.cached_property
    def counts(self) -> TierSums:
        """With each row's weight for its curvature."""
        weights = self.live.weights
        zeros = np.zeros(len(weights))
        return self._summed((zeros, weights, zeros), 0, [_PLAIN_LANE] * len(self._sealed))

    def _summed(
        self, sites: tuple[Floats, Floats, Floats], n_probes: int, lanes: list[Floats]
    ) -> TierSums:
        live = self.live
        sums = accumulate(live.layout, self.design, self._patterns, live.rows, sites, n_probes)
        for each, move, own in zip(self._sealed, self._moves, lanes, strict=True):
            sums.include(*each.quadratic(own, move))
        return sums


def _sorting(cells: Ints) -> Ints:
    """A stable order, from a sort of values, which is several times quicker than one of places."""
    keys = cells * len(cells) + np.arange(len(cells))
    keys.sort()
    return keys % len(cells)
