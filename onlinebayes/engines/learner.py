"""The part of an engine that takes batches, as its columns and levels come and go."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onlinebayes.design.completion import completed
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines import dead_levels, new_slopes
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screener import Screener
from onlinebayes.engines.screening.gate import Gate
from onlinebayes.engines.shifts import with_batch
from onlinebayes.numerics.arrays import Bools


class Learner(Screener):
    """It codes each batch, and keeps the formulas and the encoder in step with the state."""

    keeps_level_order = True  # when dead levels go; or else as many as can keep their codes

    def update(
        self, batch: Any, metadata: Any = None, formulas: Sequence[str] | None = None
    ) -> None:
        """Take the rows and the metadata, wholly or not at all.

        Any `formulas` go to `extend` first, and are kept only if some row is learned.
        """
        self.atomically(self._take, metadata, batch, formulas)

    def _take(self, batch: Any, formulas: Sequence[str] | None) -> None:
        if formulas is not None:
            self.extend(formulas)
        if self.state_or_backlog is None or self.encoder.has_open_levels:
            batch = list(batch) if isinstance(batch, Iterator) else batch  # it is read twice
            self.complete(batch)
        before = self._doubts()
        rows, dropped, unexposed = self.encoder.take(batch)
        self.n_dropped += dropped
        self.n_unexposed += unexposed
        self.batches = with_batch(self.batches, self.n_rows, len(rows))
        if len(rows) and self.remembers and self.encoder.levels:
            dead_levels.learn(self, rows)
        elif len(rows):
            self.learn(rows)
        if (before or self.screen.waiting) and self._doubts() != before:
            dead_levels.drop_unlearned(self)

    def _doubts(self) -> Any:
        """While it stays the same, so do the levels that only rows set aside have."""
        if not self.screen.waiting:
            return None
        levels = self.encoder.levels
        counts = [len(each) for slot, each in levels.items() if self.encoder.is_fixed_factor(slot)]
        return self.screen.waiting, self.screen.first is None, counts

    def settle_parts(self) -> None:
        """Once parts have been added up: judge the rows at hand again, and drop dead levels."""
        self.batches = with_batch((), 0, self.n_rows)  # as they have no order
        if self.screens:
            self.gate = Gate(0, 0)
            self.judge(np.empty((0, self.encoder.width)))
        if self.remembers and self.encoder.levels:
            dead_levels.drop(self)
        dead_levels.drop_unlearned(self)

    # Gaining columns

    def extend(self, formulas: Sequence[str]) -> None:
        """Take up formulas with more numeric columns, which were zero in all rows so far."""
        recipe, encoder = self._reworded(formulas)
        state = None if self.state is None else self._widened(self.state, encoder)
        self._adopt_wider(recipe, encoder, state)

    def reword(self, texts: Sequence[str]) -> None:
        """Take up a text for each of the encoder's formulas, and no state."""
        self._adopt_wider(*self._reworded(texts), None)

    def _reworded(self, texts: Sequence[str]) -> tuple[Recipe, Encoder]:
        """Any texts past the model's own formulas are those of its options with terms."""
        before = self.encoder.formulas
        encoder = self.encoder.extended([*map(parse, texts), *before[len(texts) :]])
        count = 1 if isinstance(self.recipe.formula, str) else len(self.recipe.formula)
        options = dict(self.recipe.options)
        for old, new in zip(before[count:], texts[count:], strict=False):
            for name, value in self.recipe.options.items():
                terms = value.lstrip() if isinstance(value, str) else ""
                if terms.startswith("~") and old.text.endswith(terms) and new != old.text:
                    options[name] = new.removeprefix(old.text.removesuffix(terms))
        formulas = texts[:count]
        formula: Any = formulas[0] if isinstance(self.recipe.formula, str) else list(formulas)
        if isinstance(self.recipe.formula, dict):
            formula = dict(zip(self.recipe.formula, formulas, strict=True))
        return self.recipe._replace(formula=formula, options=options), encoder

    def _adopt_wider(self, recipe: Recipe, encoder: Encoder, state: Any) -> None:
        if self.state is not None and self.screens:
            self.screen = self.screen.widened(self.encoder.width, encoder.width)
        self.adopt(recipe, encoder, state)

    def complete(self, batch: Any) -> None:
        """Write out what the formulas leave to the data, such as the columns of `.`."""
        if self.state is not None:
            new_slopes.add_levels(self, batch)
        elif texts := completed(self.encoder, batch):
            self.reword(texts)

    @abstractmethod
    def _widened(self, state: Any, encoder: Encoder) -> Any:
        """The state in the slots of an encoder with more numeric columns."""

    def with_more_slopes(self, state: Any) -> Any:
        """An earlier state, now that our formulas have more slopes; or None if that cannot be."""
        return None

    # Dropping dead levels

    def n_levels(self) -> dict[int, int]:
        """Of each factor, in the rows so far. The encoder may have read more."""
        high = np.full(self.encoder.width, -1.0) if self.state is None else self._believed().high
        if self.screen.first is not None:
            high = np.maximum(high, self.screen.first.max(axis=0, initial=-1))
        return {slot: int(high[slot]) + 1 for slot in self.encoder.levels}

    def has_let_rows_go(self, before: Any) -> bool:
        """Whether levels may have died since that state. Only if it `remembers` for a while."""
        raise NotImplementedError

    def live_levels(self, state: Any) -> dict[int, Bools]:
        """For each factor's slot, which of the encoder's levels still count."""
        raise NotImplementedError

    def occupied_levels(self, state: Any) -> dict[int, Bools]:
        """Likewise, which still have rows after a retraction."""
        return self.live_levels(state)

    def renumbered(self, state: Any, renumbering: Renumbering) -> Any:
        """A state in the old codes, brought into the present encoder's. It stays as it is."""
        raise NotImplementedError
