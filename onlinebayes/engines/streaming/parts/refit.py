"""How a refit takes rows into the memory of a model with several predictors."""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.parts.calibration import calibrated
from onlinebayes.engines.streaming.parts.fit import attempt, converge
from onlinebayes.engines.streaming.parts.memory import PartMemory, prepare
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.thinning import capacity, thin
from onlinebayes.engines.streaming.staging import stages
from onlinebayes.engines.streaming.thinning import MOST_ERROR, SEED
from onlinebayes.numerics.arrays import Floats

_FEW_STEPS = 12  # a fit that needs more has moved too far for rows that were frozen before it


def refit(spec: PartSpec, memory: PartMemory, rows: Floats, surprised: bool) -> PartMemory:
    """Take the rows in. `surprised` says that the memory's posterior is far off."""
    before = memory.layouts
    memory, weights = prepare(spec, memory, rows)
    rng = np.random.default_rng([SEED, before.n_seen])
    trusted = memory.layouts.stored_counts == before.stored_counts if before.n_seen else False
    trusted &= not surprised and memory.layouts.n_groups == before.n_groups
    pieces = list(stages(len(rows), before.n_seen, capacity(memory.layouts), rng))
    for stage in pieces:
        own = spec if stage is pieces[-1] else replace(spec, rough=True)
        taken = None
        if not memory.anchors.is_strained:
            taken = _take(own, memory.with_live(rows, weights, stage), trusted, rng)
        if taken is None or taken.anchors.is_strained:
            memory = calibrated(spec, memory)
            taken = _take(own, memory.with_live(rows, weights, stage), trusted, rng)
        memory = taken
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
        if found is not None:
            if found.converged and sample.sampling_error(found.points) < MOST_ERROR**2:
                return memory.holding(found, None)
            guess = found.solution.posterior
    return memory.holding(converge(likelihood, guess, memory.sds), rng)
