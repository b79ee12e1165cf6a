"""A sparse model's whole state, and how rows move a model between that and the dense one."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.eliminating import largest_grouping, may_eliminate
from onlinebayes.design.expansion import widen_range
from onlinebayes.design.limits import can_hold, check_held
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.tiering import has_curves_by_level, movable, tiered_together
from onlinebayes.design.tiers import admitted_levels
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.crossed.fit import Guess, TieredFit
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.part_fit import PartsFit
from onlinebayes.engines.streaming.crossed.plain_fit import PlainFit
from onlinebayes.engines.streaming.crossed.priors import Parameters
from onlinebayes.engines.streaming.crossed.rows import TieredRows
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.tiered import TieredGaussian, TieredPredictor
from onlinebayes.records import saved

_GROWTH = 1 / 2  # of the rows held, between refits: all the refits then cost three times the last


@saved("crossed_stream")
@dataclass(frozen=True, eq=False)
class CrossedStream:
    """`gaussian` is the fit to `held`, and `hyper` and `parameters` are as in a `Guess`.

    `learned` and `buffer` change in place, and at once.
    """

    held: Held
    gaussian: TieredGaussian
    hyper: Any
    parameters: Parameters
    learned: Floats
    buffer: Buffer

    @staticmethod
    def fitted(spec: Spec, held: Held, guess: Guess | None) -> "CrossedStream":
        check_held(held.layouts.layouts, len(held.rows))
        fit = _converged(replace(spec, rough=True), held, guess)
        gaussian = fit.solution.gaussian
        limits: dict[int, float] = {}
        for layout in held.layouts.layouts:
            limits |= {s: min(n, limits.get(s, n)) for s, n in admitted_levels(layout).items()}
        n_held = len(fit.rows.rows)
        room = int(_GROWTH * n_held)
        while room and not can_hold(held.layouts.layouts, len(held.rows) + room):
            room //= 2
        buffer = Buffer.after_refit(
            spec,
            held.rows[:0],
            room,
            limits | held.layouts.stored_counts,
            n_rows=held.layout.n_seen,
            dispersion=math.exp(fit.dispersion.centre) if fit.dispersion else 1.0,
            now=0.0 if spec.half_life is None else held.now,
            top=held.top,
            most_patience=n_held,
        )
        n_noises = len(gaussian.effects.table) + gaussian.dense.shape[1] - 1
        learned = np.tile([0.0, 1.0], (n_noises, 1))
        return CrossedStream(held, gaussian, fit.hyper, fit.tiers.step.parameters, learned, buffer)

    @property
    def n_rows(self) -> int:
        return self.buffer.n_rows

    def for_file(self) -> "CrossedStream":
        return self

    from_file = for_file

    def predictor(self, part: int = 0, inflation: float = 1.0) -> TieredPredictor:
        layouts = self.held.layouts
        gaussian = self.gaussian.of_part(layouts.columns[part])
        return TieredPredictor(layouts.layouts[part], gaussian, None, self.learned, inflation)

    @property
    def guess(self) -> Guess:
        predictors = list(map(self.predictor, range(len(self.held.layouts.parts))))
        return Guess(predictors, self.hyper, self.parameters)

    def flushed(self, spec: Spec) -> Held:
        """With the waiting rows."""
        return self.held.grown(spec, self.buffer.held)

    def view(self, spec: Spec) -> Any:
        """The converged fit to every row. The stream itself is left as it is."""
        with one_blas_thread():
            held = self.flushed(spec)
            return _converged(spec, held, self.guess._replace(has_same_rows=held is self.held))


def _converged(spec: Spec, held: Held, guess: Guess | None) -> TieredFit:
    rows = TieredRows(spec, held)
    if isinstance(spec, PartSpec):
        return PartsFit.of(spec, rows, guess)
    return PlainFit.of(spec, rows, guess)


def refitted(spec: Spec, held: Held, guess: Guess | None = None) -> Any:
    """A sparse stream or a dense one, as its layouts call for."""
    with one_blas_thread():
        return CrossedStream.fitted(spec, held, guess) if held.is_sparse else held.as_dense(spec)


def tiered(spec: Spec, layouts: PartLayouts) -> PartLayouts:
    """With the tiers that suit their counts."""
    encoder = spec.encoder
    mean = layouts.layouts[0]
    has_parts = isinstance(spec, PartSpec)
    plain = movable(mean, encoder, spec.prior) if has_parts else mean.movable
    return replace(layouts, layouts=tiered_together(layouts.layouts, _eliminates(spec), plain))


def _eliminates(spec: Spec) -> list[bool]:
    formulas = spec.encoder.formulas
    return [may_eliminate(formulas, j) for j in range(len(formulas))]


def tiered_for(spec: Spec, layouts: PartLayouts, rows: Floats) -> PartLayouts:
    """As they are, but with the tiers that they should have after these rows."""
    first = layouts.layouts[0]
    high = first.high.copy()
    widen_range(rows, first.low.copy(), high)
    later = tuple(
        replace(
            each,
            counts={slot: int(high[slot]) + 1 for slot in each.counts},
            eliminated=largest_grouping(each, rows, high),
            n_seen=each.n_seen + len(rows),
            ties=each.ties_after(rows) if has_curves_by_level(each) else each.ties,
        )
        for each in layouts.layouts
    )
    return layouts.tiered_as(tiered(spec, replace(layouts, layouts=later)))
