"""The posterior mean of sampled linear predictors: for a batch, or in microseconds for one row."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.expansion import evaluate_row
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import bound
from onlinebayes.posterior.sampled import Effects, SampledPredictor


class _Formula(NamedTuple):
    """The means of the outputs that share a formula, with one column, or "draw", for each.

    Each factor has one more level, the average one, which stands for all that are unseen.
    """

    layout: Layout
    stored: Floats
    effects: Effects | None

    @staticmethod
    def of(predictors: Sequence[SampledPredictor]) -> "_Formula":
        layout, effects = predictors[0].layout, predictors[0].effects
        stored = np.column_stack([each.stored.mean(axis=0) for each in predictors])
        if effects is not None:
            tables = [each.effects.table.mean(axis=-1) for each in predictors if each.effects]
            effects = effects._replace(table=np.stack(tables, axis=-1))
        if not layout.counts:
            return _Formula(layout, stored, effects)
        wider = replace(layout, counts={slot: count + 1 for slot, count in layout.counts.items()})
        return _Formula(wider, wider.transfer(layout) @ stored, effects)

    def at(self, rows: Floats) -> Floats:
        means = self.layout.multiply(rows, self.stored)
        for slot in self.layout.offsets:
            means += rows[:, slot, None]
        if self.effects is not None:
            means += self.effects.at(rows)
        return means


class Means:
    """It keeps buffers, so only one thread at a time may use it."""

    def __init__(
        self, encoder: Encoder, predictors: Sequence[SampledPredictor], n_formulas: int
    ) -> None:
        self._encoder = encoder
        self._formulas = [_Formula.of(predictors[j::n_formulas]) for j in range(n_formulas)]
        counts = {slot: n for each in predictors for slot, n in each.layout.counts.items()}
        self._counts = list(counts.items())
        self._row = np.zeros(encoder.width)
        self._out = np.zeros((1, len(predictors)))
        self._calls: list[Callable[[], Any]] = []
        self._offsets: list[tuple[Floats, int]] = []
        self._effects: list[tuple[Floats, Effects]] = []
        outs = self._out.reshape(n_formulas, -1)
        for (layout, stored, effects), out in zip(self._formulas, outs, strict=True):
            scratch = np.empty(layout.n_entries, np.uint16), np.empty(layout.n_entries)
            self._calls.append(bound(evaluate_row, *layout.plan, self._row, *scratch, stored, out))
            self._offsets += [(out, slot) for slot in layout.offsets]
            self._effects += [] if effects is None else [(out, effects)]

    def at(self, batch: Any, amend: Callable[[Floats, Floats], None] | None = None) -> Floats:
        """`(rows, outputs)`. `amend` is given the coded rows, and may change their means."""
        if type(batch) is dict and (found := self.at_row(batch, amend)) is not None:
            return found.copy()
        rows = self._encoder.read_features(batch)
        means = self.at_rows(rows)
        if amend is not None:
            amend(rows, means)
        return means

    def at_row(
        self, x: dict[Any, Any], amend: Callable[[Floats, Floats], None] | None
    ) -> Floats | None:
        """As `at`, in a buffer that the next call overwrites. None for an unusual row."""
        row = self._row
        if not self._encoder.reader(False)(x, row.data):
            return None
        for slot, count in self._counts:
            if row[slot] > count:
                row[slot] = count
        for call in self._calls:
            call()
        for out, slot in self._offsets:
            out += row[slot]
        for out, effects in self._effects:
            out += effects.at(row[None])[0]
        if amend is not None:
            amend(row[None], self._out)
        return self._out

    def at_rows(self, rows: Floats) -> Floats:
        """Of coded rows, whose unseen levels are overwritten."""
        for slot, count in self._counts:
            rows[:, slot] = np.minimum(rows[:, slot], count)
        parts = [formula.at(rows) for formula in self._formulas]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
