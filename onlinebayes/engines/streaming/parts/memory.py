"""What a model with several predictors remembers, and how that follows columns and time."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.limits import most_groups
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.engines.streaming.parts.anchors import NO_ANCHORS, PartAnchors
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.solver import Sds
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.sums import PartSums
from onlinebayes.engines.streaming.parts.thinning import capacity, thin
from onlinebayes.engines.streaming.parts.transfer import moved_sums
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT
from onlinebayes.engines.streaming.staging import joined
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.gaussian import Gaussian, overflowed
from onlinebayes.records import saved


@saved("part_memory")
@dataclass(frozen=True, eq=False)
class PartMemory:
    """Frozen sites, a bounded sample of live rows, and their fit.

    `now` is the latest time or row number, and `top` the largest log(y + 1) less its offset.
    """

    layouts: PartLayouts
    frozen: PartSums | None
    rows: Floats
    weights: Floats
    anchors: PartAnchors = NO_ANCHORS
    posterior: Gaussian | None = None
    sds: tuple[Sds, ...] | None = None
    now: float = -math.inf
    top: float = -math.inf

    @staticmethod
    def start(spec: PartSpec) -> "PartMemory":
        layouts = PartLayouts.start(spec.encoder, spec.compound.parts)
        layouts = replace(layouts, layouts=tuple(replace(e, sparse=()) for e in layouts.layouts))
        return PartMemory(layouts, None, np.empty((0, spec.encoder.width)), np.empty(0))

    def likelihood(self, spec: PartSpec) -> PartLikelihood:
        return PartLikelihood(
            spec, self.layouts, self.frozen, self.rows, self.weights, self.anchors
        )

    def with_live(self, rows: Floats, weights: Floats, chosen: Ints | None = None) -> "PartMemory":
        """With these rows as well, or the `chosen` ones among them."""
        weights = joined(self.weights, weights, chosen)
        return replace(self, rows=joined(self.rows, rows, chosen), weights=weights)

    def holding(self, found: PartFit, rng: np.random.Generator | None) -> "PartMemory":
        """With this fit. Given a generator, its live rows are thinned if they are too many."""
        live = found.measured().likelihood
        posterior, sds, *_ = found.solution
        if rng is not None and len(live.rows) > capacity(self.layouts):
            live = thin(live, (found.expansion, found.sites), rng).likelihood
        parts = live.frozen, live.rows, live.weights, live.anchors, posterior, sds
        return PartMemory(self.layouts, *parts, self.now, self.top)

    def in_columns(self, layouts: PartLayouts) -> "PartMemory":
        """The fit is dropped if another grouping is to be eliminated."""
        before = self.layouts
        if layouts.same_columns(before) or not before.n_seen:
            return replace(self, layouts=layouts)
        frozen = self.frozen and moved_sums(self.frozen, before, layouts)
        if self.posterior is None or not layouts.same_groups(before):
            return replace(self, layouts=layouts, frozen=frozen, posterior=None, sds=None)
        posterior = self.posterior.moved(layouts.transfer(before), before.transfer(layouts))
        return replace(self, layouts=layouts, frozen=frozen, posterior=posterior)

    def faded(self, factor: float) -> "PartMemory":
        """With every weight multiplied by `factor`. Rows that it leaves too little are dropped."""
        weights = self.weights * factor
        kept = (weights > LEAST_WEIGHT) | (factor == 1)
        frozen = self.frozen.scaled(factor) if self.frozen and kept.any() else None
        anchors = self.anchors.padded(len(kept)).of(kept, factor)
        rows = self.rows[kept]
        return replace(self, frozen=frozen, rows=rows, weights=weights[kept], anchors=anchors)


def check_groups(layouts: PartLayouts) -> None:
    if layouts.n_groups > (most := most_groups(*layouts.layouts)):
        raise DataError(
            f"There are {layouts.n_groups:,} groups, and beside the terms of all the parts there "
            f"may be {most:,}. Use fewer terms or knots, or keep one model for "
            "each share of the groups."
        )


def prepare(spec: PartSpec, memory: PartMemory, rows: Floats) -> tuple[PartMemory, Floats]:
    """Grow the columns and age the past for these rows, and weigh them."""
    layouts = memory.layouts.grow(rows)
    check_groups(layouts)
    positions = np.arange(memory.layouts.n_seen, layouts.n_seen if spec.half_life else 0)
    if spec.half_life is not None:
        now = max(memory.now, float(spec.times(rows, positions).max()))
        memory = replace(memory.faded(spec.decay(now, memory.now)), now=now)
    top = max(memory.top, spec.top(layouts.layouts[0], rows))
    if memory.posterior is not None and overflowed(memory.posterior.dense):
        memory = replace(memory, posterior=None)
    return replace(memory.in_columns(layouts), top=top), spec.weights(rows, positions, memory.now)
