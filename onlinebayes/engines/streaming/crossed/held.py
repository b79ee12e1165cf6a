"""What a sparse model remembers: its rows, and any sums from when its terms were still small."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.union import Codes, recoded
from onlinebayes.engines.matching import check_range, matched, never_learned
from onlinebayes.engines.streaming import retraction
from onlinebayes.engines.streaming.crossed.dense_forms import form_of
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.staging import joined
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.records import saved

_FORGOTTEN = 2.0**-14  # of the mean weight: all the rows below it weigh too little to be felt


@saved("sealed_memory")
class Sealed(NamedTuple):
    """A dense model's memory that takes no more rows. `codes` are its levels' present ones."""

    memory: Any
    codes: dict[int, Ints]
    weight: float

    def widened(self, spec: Spec) -> "Sealed":
        """For a formula with more numeric columns."""
        memory = form_of(spec).extended(spec, self.memory)
        return self._replace(memory=replace(memory, rows=_padded(memory.rows, spec)))

    def in_own_codes(self, rows: Floats) -> tuple[Floats, Bools]:
        """And which of them it may have summed."""
        rows = rows.copy()
        for slot, codes in self.codes.items():
            own = np.full(int(max(codes.max(), rows[:, slot].max())) + 1, -1)
            own[codes] = np.arange(len(codes))
            rows[:, slot] = own[rows[:, slot].astype(np.intp)]
        layout = form_of(self.memory).layouts(self.memory).layouts[0]
        return rows, np.logical_and.reduce((layout.low <= rows) & (rows <= layout.high), axis=1)

    def without(self, spec: Spec, rows: Floats) -> "Sealed":
        """As the dense model takes back rows in its own codes, or refuses to."""
        form = form_of(spec)
        layouts = form.layouts(self.memory)
        same = {slot: np.arange(len(codes)) for slot, codes in self.codes.items()}
        moved = form.moved(self.memory, layouts, same, 1.0)
        stream = form.fitted(spec, layouts, (rows[:0], np.empty(0)), [moved], self.memory)
        return self._replace(
            memory=replace(form.without(spec, stream, rows).memory, posterior=None)
        )


@saved("crossed_memory")
@dataclass(frozen=True, eq=False)
class Held:
    """`now` and `top` are as in `Memory`. A row with a negative weight is a retracted one."""

    layouts: PartLayouts
    rows: Floats
    weights: Floats
    sealed: tuple[Sealed, ...]
    now: float
    top: float

    @staticmethod
    def start(spec: Spec) -> "Held":
        return Held.of(form_of(spec).start(spec))

    @staticmethod
    def of(memory: Any) -> "Held":
        """Of a dense model's memory, unless it is a `Held` already."""
        if isinstance(memory, Held):
            return memory
        layouts = form_of(memory).layouts(memory)
        rows, weights = memory.rows, memory.weights
        if memory.frozen is None:
            return Held(layouts, rows, weights, (), memory.now, memory.top)
        codes: dict[int, Ints] = {slot: np.arange(n) for slot, n in layouts.counts.items()}
        sealed = (Sealed(replace(memory, posterior=None), codes, 1.0),)
        return Held(layouts, rows[:0], weights[:0], sealed, memory.now, memory.top)

    @property
    def layout(self) -> Layout:
        """The mean's."""
        return self.layouts.layouts[0]

    @property
    def is_sparse(self) -> bool:
        return self.layouts.is_sparse

    def grown(self, spec: Spec, rows: Floats) -> "Held":
        """With these rows too. Its layouts must have the tiers that they call for."""
        if not len(rows):
            return self
        layouts = self.layouts.grow(rows)
        layout = layouts.layouts[0]
        positions = np.arange(self.layout.n_seen, layout.n_seen if spec.half_life else 0)
        now = max(self.now, spec.times(rows, positions).max()) if spec.half_life else self.now
        aged = self._scaled(spec.decay(now, self.now))
        weights = joined(aged.weights, spec.weights(rows, positions, now))
        top = max(self.top, spec.top(layout, rows))
        rows = joined(aged.rows, rows) if len(aged.rows) else rows
        found = Held(layouts, rows, weights, aged.sealed, float(now), top)
        return found._remembered(spec)

    @staticmethod
    def united(
        spec: Spec, layouts: PartLayouts, parts: Sequence["Held"], codes: Sequence[Codes]
    ) -> "Held":
        """Where age counts rows, each part's come after those before it."""
        clocks = spec.clocks([each.now for each in parts], [each.layout.n_seen for each in parts])
        now = max(clocks)
        parts = [
            each._scaled(spec.decay(now, clock)) for each, clock in zip(parts, clocks, strict=True)
        ]
        rows = np.concatenate([recoded(p.rows, own) for p, own in zip(parts, codes, strict=True)])
        sealed = tuple(
            each._replace(codes={slot: own[slot][old] for slot, old in each.codes.items()})
            for part, own in zip(parts, codes, strict=True)
            for each in part.sealed
        )
        weights = np.concatenate([each.weights for each in parts])
        top = max(each.top for each in parts)
        return Held(layouts, rows, weights, sealed, now, top)._remembered(spec)

    def widened(self, spec: Spec, waiting: Floats) -> "Held":
        """For a formula with more numeric columns, and with the `waiting` rows, which lack them."""
        layouts = self.layouts.extended(spec.encoder)
        sealed = tuple(each.widened(spec) for each in self.sealed)
        wider = replace(self, layouts=layouts, rows=_padded(self.rows, spec), sealed=sealed)
        return wider.grown(spec, _padded(waiting, spec))

    def without(self, spec: Spec, rows: Floats) -> "Held":
        """Sealed rows whose memory is in doubt come back with negative weights.

        Others may have been forgotten.
        """
        gone, found = matched(self.rows, rows)
        if (self.weights[gone] < 0).any() or not (found.all() or self.sealed or spec.half_life):
            raise never_learned()
        left = replace(self, rows=self.rows[~gone], weights=self.weights[~gone])
        if found.all() or not self.sealed:
            return left
        rows = rows[~found]
        check_range(self.layout, rows)
        if len(self.sealed) == 1:
            own, is_summed = self.sealed[0].in_own_codes(rows)
            if is_summed.all():
                return replace(left, sealed=(self.sealed[0].without(spec, own),))
        weights = joined(left.weights, -retraction.present_weights(spec, rows, self.now))
        return replace(left, rows=joined(left.rows, rows), weights=weights)

    def as_dense(self, spec: Spec) -> Any:
        """The dense model's stream. Its layouts must have no tiers."""
        form = form_of(spec)
        moved = [form.moved(memory, self.layouts, codes, w) for memory, codes, w in self.sealed]
        is_learned = self.weights > 0
        live = self.rows[is_learned], self.weights[is_learned]
        found = form.fitted(spec, self.layouts, live, moved, self)
        return found if is_learned.all() else form.without(spec, found, self.rows[~is_learned])

    def _scaled(self, factor: float) -> "Held":
        if factor == 1:
            return self
        sealed = tuple(each._replace(weight=each.weight * factor) for each in self.sealed)
        return replace(self, weights=self.weights * factor, sealed=sealed)

    def _remembered(self, spec: Spec) -> "Held":
        """Less what is forgotten."""
        found = self
        if spec.half_life is not None and len(self.rows):
            sizes = np.abs(self.weights)
            kept = sizes >= _FORGOTTEN * sizes.mean()
            total = sizes.sum()
            sealed = tuple(
                each
                for each in self.sealed
                if each.weight * math.fsum(each.memory.weights) > _FORGOTTEN * total
            )
            kept &= (self.weights > 0) | bool(sealed)
            found = replace(self, rows=self.rows[kept], weights=self.weights[kept], sealed=sealed)
        return found


def _padded(rows: Floats, spec: Spec) -> Floats:
    return np.pad(rows, ((0, 0), (0, spec.encoder.width - rows.shape[1])))
