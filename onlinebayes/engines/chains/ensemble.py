"""A model's chains as they pass from one set of rows to the next."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder, Vocabulary
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.design.sampled_tiering import same_tiers
from onlinebayes.engines.chains.draws import DrawBlock, Draws
from onlinebayes.engines.chains.run import Run
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

_SHARE_OF_A_REFRESH = 0.05  # the share of new rows that a sampler's few sweeps are meant for


@saved("snapshot")
@dataclass
class Snapshot:
    """The stream at one moment, less its rows: enough to read draws, and to carry chains on."""

    n_rows: int
    latest: float
    positions: Ints
    layouts: tuple[Layout, ...]
    grams: list[Floats]
    formulas: list[str]
    vocabulary: Vocabulary
    _bases: list[Basis] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, stream: Stream, grams: list[Floats], encoder: Encoder) -> "Snapshot":
        rows = stream.rows
        words = encoder.vocabulary()
        texts = [formula.text for formula in encoder.formulas]
        return cls(rows.seen, stream.latest, rows.positions, stream.layouts, grams, texts, words)

    @property
    def size(self) -> int:
        """The rows that count."""
        return round(self.grams[0][0, 0])

    def encoder(self, present: Encoder) -> Encoder:
        """As it was then, whatever levels and columns the present one has learned since."""
        formulas = [parse(text) for text in self.formulas]
        then = Encoder(formulas, present.extras, present.missing, present.responses[0].kind)
        then.restore(self.vocabulary)
        return then

    def shares_codes_with(self, present: Encoder) -> bool:
        """Whether its levels' codes still mean the same, as they do until some are dropped."""
        levels = self.vocabulary.levels
        return all(then == present.levels[slot].labels[: len(then)] for slot, then, _ in levels)

    def bases(self, encoder: Encoder) -> list[Basis]:
        """As they were then."""
        if not self._bases:
            then = self.encoder(encoder)
            pairs = enumerate(zip(self.layouts, self.grams, strict=True))
            self._bases = [Basis(layout, gram, then, place) for place, (layout, gram) in pairs]
        return self._bases


class Data(NamedTuple):
    """What a sampler is built from. `layouts` and `bases` have one entry for each formula."""

    rows: Floats  # coded; only a few, or none, where there are `statistics`
    positions: Ints  # each row's place in the stream
    layouts: tuple[Layout, ...]
    bases: list[Basis]
    statistics: Any
    seed: int
    snapshot: Snapshot


@saved("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """A run, the rows that it is about, and the draws of a refresh if there was one."""

    snapshot: Snapshot
    run: Run
    refreshed: DrawBlock | None = None

    @property
    def progress(self) -> tuple[int, int, int]:
        """Greater is further along."""
        return self.snapshot.n_rows, self.run.warm_up_sweeps + self.run.sweeps, self.run.shown

    @property
    def can_forecast(self) -> bool:
        return bool(self.run.shown or self.refreshed)

    def draws(self) -> DrawBlock:
        """The best there are, where `can_forecast`."""
        if self.refreshed and not self.run.shown:
            return self.refreshed
        return self.run.draws.first(self.run.shown)


def grams(layouts: tuple[Layout, ...], rows: Floats, earlier: Ensemble | None) -> list[Floats]:
    """Each layout's cross-products. `earlier` saves work, if the rows begin with all of its."""
    then = earlier.snapshot if earlier and same_tiers(earlier.snapshot.layouts, layouts) else None
    return [
        then.grams[place] + layout.gram(rows[then.n_rows :])
        if then is not None and layout.same_columns(then.layouts[place])
        else layout.gram(rows)
        for place, layout in enumerate(layouts)
    ]


def started(sampler: Sampler[Any], data: Data, chains: int) -> Ensemble:
    rngs = [np.random.default_rng(seed) for seed in np.random.SeedSequence(data.seed).spawn(chains)]
    return Ensemble(data.snapshot, Run(sampler.start(rngs), rngs))


def carried(old: Ensemble, sampler: Sampler[Any], data: Data, encoder: Encoder) -> Ensemble:
    """The chains go on from their last state. Their draws stay behind."""

    @functools.cache
    def matrix(formula: int) -> Floats:
        return data.bases[formula].carry(old.snapshot.bases(encoder)[formula])

    earlier = old.snapshot.positions
    survivors = data.positions[: np.searchsorted(data.positions, old.snapshot.n_rows)]
    whole = len(survivors) == len(earlier)
    kept = np.arange(len(earlier)) if whole else np.searchsorted(earlier, survivors)
    rngs = old.run.rngs
    state = sampler.carry(old.run.state, kept, lambda f, gamma: gamma @ matrix(f).T, rngs)
    return Ensemble(data.snapshot, Run(state, rngs, carried=True))


def refreshed(ensemble: Ensemble, sampler: Sampler[Any], new_rows: int) -> Ensemble:
    """After a large batch the few sweeps are repeated, as often as its rows would have singly."""
    share = min(1.0, new_rows / ensemble.snapshot.size)
    run = ensemble.run
    state = run.state
    late = Draws()
    count = max(1, math.floor(share / _SHARE_OF_A_REFRESH))
    for turn in range(count):
        state, draws, records = sampler.refresh(state, run.rngs)
        if turn >= count // 2:
            late = late.extended(DrawBlock(draws[None], (records,) if records else ())).narrowed()
    block = late.first(late.sweeps)
    return Ensemble(ensemble.snapshot, Run(state, run.rngs, carried=run.carried), block)
