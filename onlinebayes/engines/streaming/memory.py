"""What a static model remembers, and how that follows new columns and the passing of time."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import most_groups
from onlinebayes.engines.streaming.anchors import Anchors
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.regrouping import regrouped
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.engines.streaming.staging import joined
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved


@saved("stream_memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """Frozen sites, a bounded sample of live rows, and their fit.

    `now` is the latest time or row number, `top` the largest log(y + 1) less its offset, and
    `unlearned` the share of the data that came after `hyper` was learned.
    """

    layout: Layout
    frozen: SiteSums | None
    rows: Floats
    weights: Floats
    anchors: Anchors
    posterior: Gaussian | None
    hyper: Hyperparameters
    now: float = -math.inf
    top: float = -math.inf
    unlearned: float = 0.0

    @staticmethod
    def start(spec: Spec) -> "Memory":
        layout = spec.first_layout()
        rows = np.empty((0, spec.encoder.width))
        hyper = Hyperparameters.start(spec.family)
        return Memory(layout, None, rows, np.empty(0), Anchors.none(), None, hyper)

    def likelihood(
        self, spec: Spec, rows: Floats, weights: Floats, chosen: Ints | None = None
    ) -> Likelihood:
        """With these rows live as well, or the `chosen` ones among them."""
        rows = joined(self.rows, rows, chosen)
        weights = joined(self.weights, weights, chosen)
        return Likelihood(spec, self.layout, self.frozen, rows, weights, self.anchors)

    def holding(self, likelihood: Likelihood, solution: Solution) -> "Memory":
        return replace(
            self,
            frozen=likelihood.frozen,
            rows=likelihood.rows,
            weights=likelihood.weights,
            anchors=likelihood.anchors,
            posterior=solution.posterior,
            hyper=solution.hyper,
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
        memory = _aged(spec, memory, float(spec.times(rows, positions).max()))
    weights = spec.weights(rows, positions, memory.now)
    memory = replace(memory, top=max(memory.top, spec.top(layout, rows)))
    return *in_layout(memory, layout, guess), weights


def in_layout(
    memory: Memory, layout: Layout, guess: Gaussian | None
) -> tuple[Memory, Gaussian | None]:
    """In a later layout's columns. The fit starts afresh if another grouping is eliminated."""
    before = memory.layout
    memory = replace(memory, layout=layout)
    if guess is None or memory.posterior is None or layout.grouping != before.grouping:
        frozen = memory.frozen
        if frozen is not None:
            swapped = before.eliminating_as(layout)
            if layout.grouping != before.grouping:
                frozen = regrouped(frozen, before, swapped)
            frozen = frozen.transferred(swapped.transfer(layout))
        hyper = Hyperparameters(memory.hyper.dispersion)
        return replace(memory, frozen=frozen, posterior=None, hyper=hyper), None
    if not layout.same_columns(before):
        memory, guess = carry(memory, guess, before)
    return memory, guess


def carry(memory: Memory, guess: Gaussian, before: Layout) -> tuple[Memory, Gaussian]:
    """Bring what is in the columns of `before` into those of `memory.layout`."""
    assert memory.posterior is not None
    forward = memory.layout.transfer(before)
    back = before.transfer(memory.layout)
    frozen = None if memory.frozen is None else memory.frozen.transferred(back)
    posterior = memory.posterior.moved(forward, back)
    memory = replace(memory, frozen=frozen, posterior=posterior, unlearned=1.0)
    return memory, guess.moved(forward, back)


def check_groups(layout: Layout) -> None:
    if layout.grouping is not None and coded.n_groups(layout) > most_groups(layout):
        kind = "levels" if layout.absorbed >= 0 else "groups"
        raise DataError(
            f"Column {layout.factor_names[layout.grouping.factor]!r} has "
            f"{coded.n_groups(layout):,} {kind}, and beside the other terms it may have "
            f"{most_groups(layout):,}. Use fewer terms or knots, or keep one model for each part "
            f"of the {kind}."
        )


def _aged(spec: Spec, memory: Memory, latest: float) -> Memory:
    now = max(memory.now, latest)
    left = spec.decay(now, memory.now)
    weights = memory.weights * left
    kept = weights > LEAST_WEIGHT
    frozen = None if memory.frozen is None or not kept.any() else memory.frozen.scaled(left)
    rows = memory.rows[kept]
    anchors = memory.anchors.of(kept, left)
    return replace(
        memory, frozen=frozen, rows=rows, weights=weights[kept], anchors=anchors, now=now
    )
