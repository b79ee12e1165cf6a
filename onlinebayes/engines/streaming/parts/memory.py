"""What a model with several predictors remembers, and how it takes rows in at a refit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.limits import MOST_GROUP_CELLS, nominal_sizes
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.engines.streaming.parts.fit import PartFit, attempt, converge
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.solver import Sds
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.sums import PartSums
from onlinebayes.engines.streaming.parts.thinning import capacity, thin
from onlinebayes.engines.streaming.parts.transfer import moved_sums
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT
from onlinebayes.engines.streaming.staging import joined, stages
from onlinebayes.engines.streaming.thinning import MOST_ERROR, SEED
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian, overflowed
from onlinebayes.records import saved

_FEW_STEPS = 12  # a fit that needs more has moved too far for rows that were frozen before it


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
    posterior: Gaussian | None = None
    sds: tuple[Sds, ...] | None = None
    now: float = -math.inf
    top: float = -math.inf

    @staticmethod
    def start(spec: PartSpec) -> "PartMemory":
        layouts = PartLayouts.start(spec.encoder, spec.compound.parts)
        return PartMemory(layouts, None, np.empty((0, spec.encoder.width)), np.empty(0))

    def likelihood(self, spec: PartSpec) -> PartLikelihood:
        if any(each.groupings for each in self.layouts.layouts):
            spec.family.check_grouped(spec.response(self.rows), self.weights)
        return PartLikelihood(spec, self.layouts, self.frozen, self.rows, self.weights)

    def with_live(self, rows: Floats, weights: Floats) -> "PartMemory":
        return replace(self, rows=joined(self.rows, rows), weights=joined(self.weights, weights))

    def holding(self, found: PartFit, rng: np.random.Generator | None) -> "PartMemory":
        """With this fit. Given a generator, its live rows are thinned if they are too many."""
        live, (posterior, sds, *_) = found.likelihood, found.solution
        if rng is not None and len(live.rows) > capacity(self.layouts):
            live = thin(live, posterior, rng).likelihood
        parts = live.frozen, live.rows, live.weights, posterior, sds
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
        return replace(self, frozen=frozen, rows=self.rows[kept], weights=weights[kept])


def most_groups(layouts: PartLayouts) -> int:
    columns = sum(sum(nominal_sizes(each).values()) for each in layouts.layouts)
    return MOST_GROUP_CELLS // max(layouts.n_effects * (columns + 2), 1)


def check_groups(layouts: PartLayouts) -> None:
    if layouts.n_groups > most_groups(layouts):
        raise DataError(
            f"There are {layouts.n_groups:,} groups, and beside the terms of all the parts there "
            f"may be {most_groups(layouts):,}. Use fewer terms or knots, or keep one model for "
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


def refit(spec: PartSpec, memory: PartMemory, rows: Floats, surprised: bool) -> PartMemory:
    """Take the rows in. `surprised` says that the memory's posterior is far off."""
    before = memory.layouts
    memory, weights = prepare(spec, memory, rows)
    rng = np.random.default_rng([SEED, before.n_seen])
    trusted = memory.layouts.stored_counts == before.stored_counts if before.n_seen else False
    trusted &= not surprised and memory.layouts.n_groups == before.n_groups
    for stage in stages(len(rows), before.n_seen, capacity(memory.layouts), rng):
        part = (rows, weights) if stage is None else (rows[stage], weights[stage])
        memory = _take(spec, memory.with_live(*part), trusted, rng)
        trusted = True
    return memory


def _take(
    spec: PartSpec, memory: PartMemory, trusted: bool, rng: np.random.Generator
) -> PartMemory:
    """Rows that can be frozen before the fit are touched only once, so that is tried first."""
    likelihood = memory.likelihood(spec)
    guess = memory.posterior
    crowded = len(memory.rows) > 2 * capacity(memory.layouts)
    if crowded and trusted and guess is not None:
        sample = thin(likelihood, guess, rng)
        found = attempt(sample.likelihood, guess, memory.sds, _FEW_STEPS)
        if found is not None and found.converged:
            if sample.sampling_error(found.points) < MOST_ERROR**2:
                return memory.holding(found, None)
            guess = found.solution.posterior
    return memory.holding(converge(likelihood, guess, memory.sds), rng)
