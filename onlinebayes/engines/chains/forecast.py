"""Point forecasts from the latest draws, for a batch or in microseconds for one row dict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import EffectDraws, GroupEffects
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.expansion import evaluate_row
from onlinebayes.design.layout import Layout
from onlinebayes.engines.chains.sampler import Ragged
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.predictor import Predictor


def predictor(basis: Basis, gamma: Floats, scale: float, term: str | None = None) -> Predictor:
    """From draws of gamma, then of any `GroupEffects`: for the formula, or for one term."""
    transform = basis.transform if term is None else basis.term_transform(term)
    effects, grouping = None, GroupEffects(basis)
    if grouping.names and term in (None, grouping.term):
        effects = EffectDraws.of(grouping, gamma)
    return Predictor(basis.layout, gamma[:, : basis.size] @ transform.T, scale, effects)


def group_draws(basis: Basis, gamma: Floats, position: int) -> Floats:
    """One group term's effects `(effects, groups, draws)` in the data's units and origins."""
    for block in basis.blocks:
        if (block.kind, block.position) == ("group", position):
            return gamma[:, block.start : block.stop].T[None]
    grouping = GroupEffects(basis)
    stored = EffectDraws.of(grouping, gamma).table[:, :-1]
    effects = stored / np.array(grouping.units)[:, None, None]
    if basis.formula.groups[position].intercept:
        at_zero = grouping.entries(np.zeros((1, basis.encoder.width)))[1][:, 0]
        effects[0] = np.tensordot(at_zero, stored, 1)
    return effects


class Forecast:
    """Draws `(draws, width)` that may lag the stream, with the bases and state that they go with.

    `predictors` has one entry for each output: several on one formula, or one on each formula.
    """

    def __init__(
        self,
        bases: list[Basis],
        state: Any,
        draws: Floats,
        records: Ragged | None,
        predictors: Sequence[Predictor],
        row_width: int,
    ) -> None:
        self.bases, self.state, self.draws, self.records = bases, state, draws, records
        self.predictors = predictors
        means = [each.stored.mean(axis=0) for each in predictors]
        groups = [means] if len(bases) == 1 else [[mean] for mean in means]
        self._means = [
            _with_average_level(basis.layout, np.column_stack(group))
            for basis, group in zip(bases, groups, strict=True)
        ]
        self._effects = _mean_effects(predictors)
        self._row, self._out = np.zeros(row_width), np.zeros((1, len(means)))
        outs = np.split(self._out[0], len(bases))
        self._calls = [
            (*layout.plan, self._row, *_scratch(layout), mean, out)
            for (layout, mean), out in zip(self._means, outs, strict=True)
        ]
        self._counts = list({s: n for b in bases for s, n in b.layout.counts.items()}.items())
        self._offsets = [
            (out, slot) for b, out in zip(bases, outs, strict=True) for slot in b.layout.offsets
        ]

    def mean(self, encoder: Encoder, batch: Any) -> Floats:
        """The posterior mean of the linear predictors, `(rows, outputs)`. Not for two threads."""
        row = self._row
        if type(batch) is dict and encoder.reader(False)(batch, row):
            for slot, count in self._counts:
                if row[slot] > count:
                    row[slot] = count
            for call in self._calls:
                evaluate_row(*call)
            for out, slot in self._offsets:
                out += row[slot]
            return self._out + self._effects.at(row[None]) if self._effects else self._out.copy()
        rows = encoder.read_features(batch)
        for slot, count in self._counts:
            rows[:, slot] = np.minimum(rows[:, slot], count)
        parts = [
            each.multiply(rows, mean) + each.offset(rows)[:, None] for each, mean in self._means
        ]
        means = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return means + self._effects.at(rows) if self._effects else means


def _mean_effects(predictors: Sequence[Predictor]) -> EffectDraws | None:
    """With one "draw" for each output, its mean. Only a model of one formula may have them."""
    tables = [each.effects.table.mean(axis=2) for each in predictors if each.effects]
    first = predictors[0].effects
    return first and first._replace(table=np.stack(tables, axis=2))


def _with_average_level(layout: Layout, stored: Floats) -> tuple[Layout, Floats]:
    """Each factor gets one more level, which stands for all those that the draws do not know."""
    if not layout.counts:
        return layout, stored
    wider = replace(layout, counts={slot: count + 1 for slot, count in layout.counts.items()})
    return wider, wider.transfer(layout) @ stored


def _scratch(layout: Layout) -> tuple[np.ndarray, Floats]:
    return np.empty(layout.n_entries, np.uint16), np.empty(layout.n_entries)
