"""What the count model remembers, and how a refit takes rows into it."""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.fit import Fit, Points, Problem, Tuning, fit
from onlinebayes.engines.streaming.gaussian import Indefinite
from onlinebayes.engines.streaming.regrouping import regrouped
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.engines.streaming.staging import joined, stages
from onlinebayes.engines.streaming.statistics import Statistics
from onlinebayes.engines.streaming.thinning import capacity, thin
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

MOST_GROUP_CELLS = 10_000_000  # groups times effects times columns: 640 MB of statistics
_RELEARN = 0.25  # the share of new rows after which kappa and the sds are learned again
_GAP = 0.02  # posterior sds that one freezing may cost
LEAST_WEIGHT = 1e-12
STREAM = 0x9E3779B97F4A7C15  # keeps the sampling apart from any seed that simulated the data


@saved("stream_memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """Frozen sites, a bounded sample of live rows, and their fit.

    `now` is the latest time or row number, `top` the largest log(y + 1) less its offset, and
    `unlearned` the share of the data that came after `tuning`.
    """

    layout: Layout
    frozen: Statistics | None
    rows: Floats
    weights: Floats
    posterior: Gaussian | None
    tuning: Tuning
    now: float = -math.inf
    top: float = -math.inf
    unlearned: float = 0.0

    @staticmethod
    def start(spec: Spec) -> "Memory":
        layout, rows = Layout.start(spec.encoder, eliminate=True), np.empty((0, spec.encoder.width))
        return Memory(layout, None, rows, np.empty(0), None, Tuning.start(spec))

    def problem(self, spec: Spec, rows: Floats, weights: Floats) -> Problem:
        """With these rows live as well."""
        rows, weights = joined(self.rows, rows), joined(self.weights, weights)
        return Problem(spec, self.layout, self.frozen, rows, weights)

    def holding(self, problem: Problem, found: Fit) -> "Memory":
        return replace(
            self,
            frozen=problem.frozen,
            rows=problem.rows,
            weights=problem.weights,
            posterior=found.solution.posterior,
            tuning=found.solution.tuning,
            unlearned=0.0,
        )


def prepare(
    spec: Spec, memory: Memory, guess: Gaussian | None, rows: Floats
) -> tuple[Memory, Gaussian | None, Floats]:
    """Grow the columns and age the past for these rows, and weigh them. `guess` comes along."""
    before = memory.layout
    layout = before.grow(rows)
    check_groups(layout)
    positions = np.arange(before.n_seen, layout.n_seen if spec.half_life else 0)
    if spec.half_life is not None:
        memory = _aged(spec, memory, float(_clock(spec, rows, positions).max()))
    weights = weigh(spec, rows, positions, memory.now)
    memory = replace(memory, layout=layout, top=max(memory.top, top_of(spec, layout, rows)))
    if guess is None or memory.posterior is None or layout.eliminated != before.eliminated:
        frozen, tuning = memory.frozen, Tuning(memory.tuning.kappa)
        if frozen is not None:
            swapped = replace(before, eliminated=layout.eliminated)
            if layout.eliminated != before.eliminated:
                frozen = regrouped(frozen, before, swapped)
            frozen = frozen.transferred(swapped.transfer(layout))
        return replace(memory, frozen=frozen, posterior=None, tuning=tuning), None, weights
    if not layout.same_columns(before):
        memory, guess = carry(memory, guess, before)
    return memory, guess, weights


def carry(memory: Memory, guess: Gaussian, before: Layout) -> tuple[Memory, Gaussian]:
    """Bring what is in the columns of `before` into those of `memory.layout`."""
    assert memory.posterior is not None
    forward, back = memory.layout.transfer(before), before.transfer(memory.layout)
    frozen = None if memory.frozen is None else memory.frozen.transferred(back)
    posterior = memory.posterior.moved(forward, back)
    return replace(memory, frozen=frozen, posterior=posterior, unlearned=1.0), guess.moved(
        forward, back
    )


def most_groups(layout: Layout) -> int:
    cells = coded.n_effects(layout) * (sum(layout.nominal_sizes().values()) + 2)
    return MOST_GROUP_CELLS // max(cells, 1)


def check_groups(layout: Layout) -> None:
    if layout.grouping is not None and coded.n_groups(layout) > most_groups(layout):
        raise DataError(
            f"Column {layout.factor_names[layout.grouping.factor]!r} has "
            f"{coded.n_groups(layout):,} groups, and beside the other terms it may have "
            f"{most_groups(layout):,}. Use fewer terms or knots, or keep one model for each part "
            "of the groups."
        )


def _clock(spec: Spec, rows: Floats, positions: Ints) -> np.ndarray:
    slot = spec.encoder.extra_slot("time")
    return positions if slot is None else rows[:, slot]


def weigh(spec: Spec, rows: Floats, positions: Ints, now: float) -> Floats:
    """Each row's frequency, shrunk by its age. `positions` in the stream matter only for that."""
    slot = spec.encoder.extra_slot("weights")
    weights = np.ones(len(rows)) if slot is None else rows[:, slot].copy()
    if spec.half_life is not None:
        weights *= np.exp2((_clock(spec, rows, positions) - now) / spec.half_life)
    return np.maximum(weights, LEAST_WEIGHT, out=weights)


def top_of(spec: Spec, layout: Layout, rows: Floats) -> float:
    """The largest log(y + 1) less its offset."""
    counts = spec.response(rows)
    if not layout.offsets:
        return math.log1p(counts.max())
    return float(np.max(np.log1p(counts) - layout.offset(rows)))


def decay(spec: Spec, now: float, then: float) -> float:
    """What forgetting leaves, by `now`, of a weight as it stood `then`."""
    return 1.0 if spec.half_life is None else 2 ** ((then - now) / spec.half_life)


def _aged(spec: Spec, memory: Memory, latest: float) -> Memory:
    now = max(memory.now, latest)
    left = decay(spec, now, memory.now)
    held = memory.weights * left
    felt = held > LEAST_WEIGHT
    frozen = None if memory.frozen is None or not felt.any() else memory.frozen.scaled(left)
    return replace(memory, frozen=frozen, rows=memory.rows[felt], weights=held[felt], now=now)


def converge(
    spec: Spec, memory: Memory, guess: Gaussian | None, rows: Floats, weights: Floats
) -> tuple[Problem, Fit]:
    """The fit with all these rows live."""
    problem = memory.problem(spec, rows, weights)
    found = _attempt(problem, guess, memory.tuning)
    if found is not None and (found.converged or spec.polya):
        return problem, found
    # The frozen sites only correct the sample's own error, which they knew where they were frozen.
    # Far from there they may mislead. The sample alone always has a maximum: start from that, and
    # keep as much of the correction as still allows one.
    frozen = problem.frozen
    alone = problem if frozen is None or spec.polya else problem._replace(frozen=frozen.faded(0))
    safe = _attempt(alone, None, Tuning.start(spec)) or found
    if safe is None:
        raise DataError(
            "These rows cannot be fitted in floating point. Look for values or offsets of "
            "wildly different sizes; an offset is usually a logarithm."
        )
    for share in (1, 1 / 2, 1 / 4) if frozen is not None else ():
        corrected = problem._replace(frozen=frozen and frozen.faded(share))
        found = _attempt(corrected, safe.solution.posterior, safe.solution.tuning)
        if found is not None and found.converged:
            return corrected, found
    return alone, safe


def _attempt(problem: Problem, guess: Gaussian | None, tuning: Tuning) -> Fit | None:
    try:
        return fit(problem, guess, tuning)
    except Indefinite:
        return None


def refit(
    spec: Spec, memory: Memory, guess: Gaussian | None, rows: Floats, surprised: bool
) -> Memory:
    """Take the rows in. `guess` is the freshest posterior, and `surprised` says that it is off."""
    before = memory.layout
    memory, guess, weights = prepare(spec, memory, guess, rows)
    rng = np.random.default_rng([STREAM, before.n_seen])
    known = all(memory.layout.shape(b)[:-1] == before.shape(b)[:-1] for b in memory.layout.blocks)
    trusted = guess is not None and known and not surprised
    for stage in stages(len(rows), before.n_seen, capacity(memory.layout), rng):
        part, own = rows, weights
        if stage is not None:
            part, own = joined(rows[:0], rows, stage), joined(weights[:0], weights, stage)
        memory = _take(spec, memory, guess, part, own, trusted, rng)
        guess, trusted = memory.posterior, True
    return memory


def _take(
    spec: Spec,
    memory: Memory,
    guess: Gaussian | None,
    rows: Floats,
    weights: Floats,
    trusted: bool,
    rng: np.random.Generator,
) -> Memory:
    trusted = trusted and not spec.polya
    if trusted and (quick := _freeze_quietly(spec, memory, rows, weights, rng)):
        return quick
    crowded = len(memory.rows) + len(rows) > capacity(memory.layout)
    few_in_groups = memory.layout.grouping is not None and len(rows) < len(memory.rows)
    if crowded and trusted and guess is not None and not few_in_groups:
        with contextlib.suppress(Indefinite):
            if quick := _freeze_first(spec, memory, guess, rows, weights, rng):
                return quick
    problem, found = converge(spec, memory, guess, rows, weights)
    if len(problem.rows) > capacity(memory.layout):
        problem, _, _ = thin(problem, found.solution.tuning, found.points, rng)
    return memory.holding(problem, found)


def _freeze_first(
    spec: Spec,
    memory: Memory,
    guess: Gaussian,
    rows: Floats,
    weights: Floats,
    rng: np.random.Generator,
) -> Memory | None:
    """Freeze the rows at the present posterior and then fit; None if it then moves too far."""
    whole = memory.problem(spec, rows, weights)
    points = whole.points(guess)
    problem, kept, w = thin(whole, memory.tuning, points, rng)
    before = points[0][kept], points[1][kept]
    found = fit(problem._replace(spec=replace(spec, rough=True)), guess, memory.tuning, 12, before)
    if found.converged and _harmless(problem, whole.weights[kept], w, before, found.points):
        return memory.holding(problem, found)
    return None


def _freeze_quietly(
    spec: Spec, memory: Memory, rows: Floats, weights: Floats, rng: np.random.Generator
) -> Memory | None:
    """The same for a small share of new rows, with the older ones and the tuning left alone."""
    frozen, posterior, tuning = memory.frozen, memory.posterior, memory.tuning
    share = weights.sum() / memory.weights.sum()
    if frozen is None or posterior is None or memory.unlearned + share > _RELEARN:
        return None
    if memory.layout.grouping or spec.half_life or tuning.centre(frozen) != frozen.centre:
        return None
    batch = Problem(spec, memory.layout, frozen, rows, weights)
    points = batch.points(posterior)
    sample, kept, w = thin(batch, tuning, points, rng, share)
    before = points[0][kept], points[1][kept]
    total, lanes = sample.total(tuning, before)[0], tuning.lanes(spec, frozen)
    posterior = posterior.updated(total.at(lanes)[0] - frozen.at(lanes)[0])
    if not len(kept) or not _harmless(sample, weights[kept], w, before, sample.points(posterior)):
        return None
    live = memory.problem(spec, sample.rows, sample.weights)
    return replace(
        memory,
        frozen=sample.frozen,
        rows=live.rows,
        weights=live.weights,
        posterior=posterior,
        unlearned=memory.unlearned + share,
    )


def _harmless(
    sample: Problem, own_weights: Floats, w: Floats, before: Points, after: Points
) -> bool:
    """Whether the sampling error that a freeze at `before` adds is small in posterior sds."""
    leverage = w * after[1]
    variance = sample.weights * np.abs(sample.weights - own_weights) * w * leverage
    return bool(
        variance @ sample.remainder(before, after) ** 2 < _GAP**2 * (sample.weights @ leverage)
    )
