"""A sparse model's whole state, and how rows move a model between that and the dense one."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.eliminating import largest_grouping
from onlinebayes.design.expansion import widen_range
from onlinebayes.design.layout import Layout
from onlinebayes.design.tiering import tiered
from onlinebayes.design.tiers import admitted_levels
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.crossed.fit import Guess, TieredFit, converge
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.priors import Parameters
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.tiered import TieredGaussian, TieredPredictor
from onlinebayes.records import saved

_GROWTH = 1 / 2  # of the rows held, between refits: all the refits then cost three times the last


@saved("crossed_stream")
@dataclass(frozen=True, eq=False)
class CrossedStream:
    """`gaussian` is the fit to `held`. `learned` and `buffer` change in place, and at once."""

    held: Held
    gaussian: TieredGaussian
    hyper: Hyperparameters
    parameters: Parameters
    learned: Floats
    buffer: Buffer

    @staticmethod
    def fitted(spec: Spec, held: Held, guess: Guess | None) -> "CrossedStream":
        fit = converge(replace(spec, rough=True), held, guess)
        gaussian = fit.solution.gaussian
        hyper = fit.solution.dense.hyper
        layout = held.layout
        limits: dict[int, float] = {**admitted_levels(layout)}
        limits |= {slot: layout.counts[slot] for block in layout.columns for slot in block.factors}
        n_held = len(held.rows) + sum(len(each.memory.rows) for each in held.sealed)
        buffer = Buffer.after_refit(
            spec,
            held.rows[:0],
            int(_GROWTH * n_held),
            limits,
            n_rows=layout.n_seen,
            dispersion=math.exp(hyper.dispersion.centre),
            now=0.0 if spec.half_life is None else held.now,
            top=held.top,
            most_patience=n_held,
        )
        n_noises = len(gaussian.effects.table) + gaussian.dense.shape[1] - 1
        learned = np.tile([0.0, 1.0], (n_noises, 1))
        return CrossedStream(held, gaussian, hyper, fit.step.parameters, learned, buffer)

    @property
    def n_rows(self) -> int:
        return self.buffer.n_rows

    def for_file(self) -> "CrossedStream":
        return self

    from_file = for_file

    def arguments(self, spec: Spec) -> tuple[Any, ...]:
        """Those that the kernels in `running` share."""
        layout = self.held.layout
        return *spec.reading(layout), *self.gaussian.arguments(layout, self.learned)

    def predictor(self, inflation: float = 1.0) -> TieredPredictor:
        return TieredPredictor(self.held.layout, self.gaussian, None, self.learned, inflation)

    @property
    def guess(self) -> Guess:
        return Guess(self.predictor(), self.hyper, self.parameters)

    def flushed(self, spec: Spec) -> Held:
        """With the waiting rows."""
        return self.held.grown(spec, self.buffer.held)

    def view(self, spec: Spec) -> TieredFit:
        """The converged fit to every row. The stream itself is left as it is."""
        with one_blas_thread():
            return converge(spec, self.flushed(spec), self.guess)


def refitted(spec: Spec, held: Held, guess: Guess | None = None) -> CrossedStream | StaticStream:
    """In the form that its layout calls for."""
    with one_blas_thread():
        return (
            CrossedStream.fitted(spec, held, guess) if held.layout.sparse else held.as_dense(spec)
        )


def tiered_for(layout: Layout, rows: Floats) -> Layout:
    """As it is, but with the tiers that it should have after these rows."""
    high = layout.high.copy()
    widen_range(rows, layout.low.copy(), high)
    later = replace(
        layout,
        counts={slot: int(high[slot]) + 1 for slot in layout.counts},
        eliminated=largest_grouping(layout, rows, high),
        n_seen=layout.n_seen + len(rows),
    )
    later = tiered(later)
    return replace(layout, sparse=later.sparse).eliminating_as(later)
