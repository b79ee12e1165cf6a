"""How a refit takes rows into a static model's memory.

Rows that can be frozen before any fit are touched only once. So that is tried first, and is kept
if the fit then moves so little that their sites still serve. If it has moved far from where
older rows were frozen, their live sample is calibrated before it moves again.
"""

import contextlib
from dataclasses import replace

import numpy as np

from onlinebayes.design.dense import suits_tiles
from onlinebayes.engines.streaming.anticipation import anticipated
from onlinebayes.engines.streaming.calibration import calibrated
from onlinebayes.engines.streaming.fit import converge, newton
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.memory import Memory, prepare
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.staging import stages
from onlinebayes.engines.streaming.thinning import MOST_ERROR, SEED, Thinned, capacity, thin
from onlinebayes.engines.streaming.tiled_summing import LASTING_ENTRIES
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.posterior.gaussian import Gaussian

_RELEARN = 0.25  # the share of new rows after which the dispersion and the sds are learned again
_FEW_STEPS = 12  # a fit that needs more has moved too far for rows that were frozen before it
_MOST_FREEZINGS = 2  # a second, about the first one's fit, is far cheaper than steps on every row


def refit(
    spec: Spec, memory: Memory, guess: Gaussian | None, rows: Floats, surprised: bool
) -> Memory:
    """Take the rows in. `guess` is the freshest posterior, and `surprised` says that it is off."""
    before = memory.layout
    memory, guess, weights = prepare(spec, memory, guess, rows)
    rng = np.random.default_rng([SEED, before.n_seen])
    factors = {slot for block in memory.layout.blocks for slot in block.factors}
    known = all(memory.layout.counts[slot] == before.counts[slot] for slot in factors)
    trusted = guess is not None and known and not surprised
    has_sds = memory.layout.groupings or memory.layout.curves
    n_left = len(rows)
    for stage in stages(len(rows), before.n_seen, capacity(memory.layout), rng):
        n_left -= len(rows if stage is None else stage)
        is_rough = n_left and not has_sds and not spec.family.lower_bound  # a start for the next
        own_spec = replace(spec, rough=True) if is_rough else spec
        taken = None
        if not memory.anchors.is_strained:
            whole = memory.likelihood(own_spec, rows, weights, stage)
            taken = _take(memory, whole, guess, trusted, rng)
        if taken is None or taken.anchors.is_strained:
            memory = calibrated(spec, memory)
            whole = memory.likelihood(own_spec, rows, weights, stage)
            taken = _take(memory, whole, guess, trusted, rng)
        memory = taken
        guess = memory.posterior
        trusted = True
    return memory


def _take(
    memory: Memory,
    likelihood: Likelihood,
    guess: Gaussian | None,
    trusted: bool,
    rng: np.random.Generator,
) -> Memory:
    """The `likelihood` has the memory's live rows, and then the new ones."""
    trusted = trusted and not likelihood.spec.family.lower_bound
    if trusted and (quick := _freeze_and_update(memory, likelihood, rng)):
        return quick
    n_new = len(likelihood.rows) - len(memory.rows)
    crowded = len(likelihood.rows) > capacity(memory.layout)
    few_in_groups = memory.layout.grouping is not None and n_new < len(memory.rows)
    if crowded and trusted and guess is not None and not few_in_groups:
        with contextlib.suppress(Indefinite):
            if quick := _freeze_and_fit(memory, likelihood, guess, rng):
                return quick
    found = converge(likelihood, guess, memory.hyper)
    likelihood = found.likelihood.measured(found.solution.hyper, found.points)
    if crowded:
        likelihood = thin(likelihood, found.solution.hyper, found.points, rng).likelihood
    return memory.holding(likelihood, found.solution)


def _freeze_and_fit(
    memory: Memory, whole: Likelihood, guess: Gaussian, rng: np.random.Generator
) -> Memory | None:
    """Freeze the rows at the present posterior and then fit; None if it keeps moving too far."""
    hyper = memory.hyper
    has_sds = whole.layout.groupings or whole.layout.curves  # which can have a second mode
    is_wide = suits_tiles(whole.layout, len(whole.rows), LASTING_ENTRIES)
    for attempt in range(1 if has_sds else _MOST_FREEZINGS):
        if is_wide and not (attempt or whole.layout.grouping) and memory.posterior is not None:
            guess, points = anticipated(whole, len(memory.rows), memory.posterior, hyper)
        else:
            points = whole.points(guess)
        thinned = thin(whole, hyper, points, rng)
        rough = thinned.likelihood._replace(spec=replace(whole.spec, rough=True))
        found = newton(rough, guess, hyper, _FEW_STEPS, thinned.points)
        if not found.converged:
            break
        if _sampling_error_is_small(thinned, found.points):
            measured = thinned.likelihood.measured(hyper, found.points, thinned.curvatures)
            return memory.holding(measured, found.solution)
        guess = found.solution.posterior
        hyper = found.solution.hyper
    return None


def _freeze_and_update(
    memory: Memory, whole: Likelihood, rng: np.random.Generator
) -> Memory | None:
    """The same for a small share of new rows, with the older ones and `hyper` left alone."""
    frozen, posterior, hyper = memory.frozen, memory.posterior, memory.hyper
    if frozen is None or posterior is None:
        return None
    spec = whole.spec
    rows = whole.rows[len(memory.rows) :]
    weights = whole.weights[len(memory.rows) :]
    share = weights.sum() / memory.weights.sum()
    if memory.unlearned + share > _RELEARN:
        return None
    if memory.layout.grouping or spec.half_life or hyper.centre(frozen) != frozen.centre:
        return None
    batch = Likelihood(spec, memory.layout, frozen, rows, weights)
    thinned = thin(batch, hyper, batch.points(posterior), rng, share)
    sample = thinned.likelihood
    total, _ = sample.for_step(hyper, thinned.points)
    lanes = hyper.lanes(spec.family, frozen)
    posterior = posterior.updated(total.at(lanes)[0] - frozen.at(lanes)[0])
    if not len(sample.rows) or not _sampling_error_is_small(thinned, sample.points(posterior)):
        return None
    live = memory.likelihood(spec, sample.rows, sample.weights)
    return replace(
        memory,
        frozen=sample.frozen,
        rows=live.rows,
        weights=live.weights,
        anchors=memory.anchors.padded(len(memory.rows)).followed_by(sample.anchors),
        posterior=posterior,
        unlearned=memory.unlearned + share,
    )


def _sampling_error_is_small(thinned: Thinned, after: Points) -> bool:
    """Whether the sample follows the frozen rows to these points closely, in posterior sds."""
    sample = thinned.likelihood
    leverage = thinned.curvatures * after[1]
    stands_for = np.abs(sample.weights - thinned.own_weights)
    variance = sample.weights * stands_for * thinned.curvatures * leverage
    error = variance @ sample.remainder(thinned.points, after) ** 2
    return bool(error < MOST_ERROR**2 * (sample.weights @ leverage))
