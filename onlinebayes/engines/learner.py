"""The half of an engine that takes rows: whole batches or none, screened, and perhaps retracted."""

import copy
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.completion import completed
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.layout import Layout
from onlinebayes.design.named_laws import NamedLaws
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines import dead_levels, new_slopes
from onlinebayes.engines.metadata import as_json
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.reviewing import reviewed
from onlinebayes.engines.screening.fence import encloses, lows
from onlinebayes.engines.screening.gate import Gate
from onlinebayes.engines.screening.review import Evidence
from onlinebayes.engines.screening.rules import GAP, Clock, Rules
from onlinebayes.engines.screening.screen import Believed, Screen
from onlinebayes.engines.screening.sifting import Sifted, sift
from onlinebayes.engines.screening.waiting import announcement
from onlinebayes.errors import FormulaError, OptionError, warn
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.forks import model_lock

_SEED_BITS = 63  # so that it fits an int64


class Fences(NamedTuple):
    """Those of one screen. `quick` holds while the state has fewer rows than `until`."""

    screen: Screen
    ranges: Floats
    quick: Floats
    until: float


class Learner(ABC):
    """All that it learns is in `state`: None before any row, and then a record with `n_rows`.

    Public calls hold `lock`.
    """

    eliminates = False  # whether it treats the largest grouping apart; see `Layout`
    remembers = 0.0  # rows, or a time, for which a level surely stays live; zero if for ever
    keeps_level_order = True  # when dead levels go; or else as many as can keep their codes
    response_gap = GAP  # how far from the others a wild response lies

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        self.recipe = recipe
        self.encoder = encoder
        self.prior = NamedLaws(recipe.options["prior"])
        self.state: Any = None
        self.n_dropped = 0
        self.n_unexposed = 0  # rows with no events in no exposure, which `state` never sees
        self.row_offset = 0  # the rows that count, less those that `state` has seen
        self.screens: bool = recipe.options["screen"]
        self.screen = Screen.start()
        self._rules: tuple[Any, Rules | None] = None, None  # and the slots that they are for
        self.gate: Gate | None = None
        self._fenced: Fences | None = None
        self.metadata: dict[str, Any] = {}
        self.lock = model_lock()
        seed = recipe.options["seed"]
        self.stream = DrawStream(secrets.randbits(_SEED_BITS) if seed is None else seed)

    @property
    def seed(self) -> int:
        return self.stream.seed[0]

    @seed.setter
    def seed(self, seed: int) -> None:
        self.stream.seed = (seed,)

    @property
    def n_rows(self) -> int:
        state = self.state
        return 0 if state is None else state.n_rows

    @property
    def n_counted(self) -> int:
        """The rows learned, which a `state` that has started over need not all have seen."""
        return self.n_rows + self.row_offset

    @property
    def n_taken(self) -> int:
        """The rows as the user counts them, which `state` need not all have."""
        return self.n_counted + self.n_unexposed + len(self.screen.waiting)

    def first_layouts(self) -> list[Layout]:
        """Each formula's layout of no rows, once the encoder has read some."""
        places = range(len(self.encoder.formulas))
        return [Layout.start(self.encoder, place, self.eliminates) for place in places]

    # Taking rows

    def update(
        self, batch: Any, metadata: Any = None, formulas: Sequence[str] | None = None
    ) -> None:
        """Take the rows and the metadata, wholly or not at all.

        Any `formulas` go to `extend` first, and are kept only if some row is learned.
        """
        self.atomically(self._take, metadata, batch, formulas)

    def atomically(self, change: Callable[..., Any], metadata: Any, *arguments: Any) -> None:
        """The one way to roll back: if `change` fails before it has learned rows, it is undone.

        `change` sets `state` last. The `metadata`, and any rows that it counts as dropped, are
        kept whenever it returns.
        """
        added = None if metadata is None else as_json(metadata)
        with self.lock:
            recipe, encoder, state = self.recipe, self.encoder, self.state
            n_rows, n_dropped, known = self.n_counted, self.n_dropped, self.metadata
            n_unexposed, screen, row_offset = self.n_unexposed, self.screen, self.row_offset
            n_held = n_rows + len(screen.waiting)
            mark = encoder.mark()
            try:
                if added:
                    self.metadata = known | added
                change(*arguments)
            except BaseException:
                if self.n_counted == n_rows:  # or else Ctrl-C came just after the last step
                    self.n_dropped, self.metadata = n_dropped, known
                    self.n_unexposed, self.screen = n_unexposed, screen
                    self.row_offset = row_offset
                    encoder.undo(mark)
                    if self.encoder is not encoder or self.state is not state:
                        self.adopt(recipe, encoder, state)
                raise
            if self.encoder is not encoder and self.n_counted + len(self.screen.waiting) == n_held:
                self.row_offset = row_offset
                self.screen = screen  # as no row needs the new columns
                self.adopt(recipe, encoder, state)

    def adopt(self, recipe: Recipe, encoder: Encoder, state: Any) -> None:
        """Take up another encoder, and a state in its codes."""
        self.recipe, self.encoder = recipe, encoder
        self._fenced = self.gate = None
        self._forget()
        self.state = state

    def extend(self, formulas: Sequence[str]) -> None:
        """Take up formulas with more numeric columns, which were zero in all rows so far."""
        recipe, encoder = self._reworded(formulas)
        state = None if self.state is None else self._widened(self.state, encoder)
        self._adopt_wider(recipe, encoder, state)

    def reword(self, texts: Sequence[str]) -> None:
        """Take up a text for each of the encoder's formulas, and no state."""
        count = 1 if isinstance(self.recipe.formula, str) else len(self.recipe.formula)
        for text, formula in zip(texts[count:], self.encoder.formulas[count:], strict=True):
            if text != formula.text:
                raise FormulaError(
                    "An option's terms cannot leave '.' or a factor's levels to the data. "
                    f"Write them out: '~{text.partition('~')[2].replace(', ...]', ']'):.300}'."
                )
        self._adopt_wider(*self._reworded(texts[:count]), None)

    def _reworded(self, formulas: Sequence[str]) -> tuple[Recipe, Encoder]:
        other_parts = self.encoder.formulas[len(formulas) :]
        encoder = self.encoder.extended([*map(parse, formulas), *other_parts])
        formula: Any = formulas[0] if isinstance(self.recipe.formula, str) else list(formulas)
        if isinstance(self.recipe.formula, dict):
            formula = dict(zip(self.recipe.formula, formulas, strict=True))
        return self.recipe._replace(formula=formula), encoder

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

    def _take(self, batch: Any, formulas: Sequence[str] | None) -> None:
        if formulas is not None:
            self.extend(formulas)
        if self.state is None or self.encoder.has_open_levels:
            batch = list(batch) if isinstance(batch, Iterator) else batch  # it is read twice
            self.complete(batch)
        rows, dropped, unexposed = self.encoder.take(batch)
        self.n_dropped += dropped
        self.n_unexposed += unexposed
        if len(rows) and self.remembers and self.encoder.levels:
            dead_levels.learn(self, rows)
        elif len(rows):
            self.learn(rows)

    def learn(self, rows: Floats) -> None:
        """Some coded rows, or those of them that can be believed."""
        if self.state is None or self.screen.first is not None or self._needs_judging(rows):
            self.judge(rows)
        else:
            self.state = self.absorbed(self.state, rows)

    @abstractmethod
    def absorbed(self, state: Any, rows: Floats) -> Any:
        """The state after some coded rows. From None, this is how an engine starts.

        `state` must go on meaning what it did, unless one last kernel call changes it in place.
        """

    @abstractmethod
    def _widened(self, state: Any, encoder: Encoder) -> Any:
        """The state in the slots of an encoder with more numeric columns."""

    def with_more_slopes(self, state: Any) -> Any:
        """An earlier state, now that our formulas have more slopes; or None if that cannot be."""
        return None

    @abstractmethod
    def _forget(self) -> None:
        """Drop all that was worked out from the state."""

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

    def renumbered(self, state: Any, renumbering: Renumbering) -> Any:
        """A state in the old codes, brought into the present encoder's. It stays as it is."""
        raise NotImplementedError

    # Screening

    def judge(self, rows: Floats, quietly: bool = False) -> None:
        """Learn those of these rows, and of the ones set aside, that can now be believed."""
        rules = self.rules()
        start = self.n_taken
        learned = Believed.nothing(self.encoder.width) if self.state is None else self._believed()
        sifted = sift(rules, self.screen, learned, rows, start)
        gate = self.gate
        n_uncounted = 0
        if self._needs_review(sifted):
            sifted, state, gate, n_uncounted = reviewed(self, sifted)
        else:
            state = None if sifted.afresh else self.state
            state = self.absorbed(state, sifted.rows) if len(sifted.rows) else state
        self.screen, news = sifted.screen.announced(start + len(rows) - sifted.n_dropped)
        self.n_dropped += sifted.n_dropped
        self.row_offset += n_uncounted
        if sifted.afresh:
            self.start_over()
        self.gate = gate
        if state is self.state and self.screen.first is None:
            state = copy.copy(state)  # so that calls bound to it and the old fence are bound again
        self.state = state
        if news and not quietly:
            warn(announcement(self.encoder, news))

    def settle_parts(self) -> None:
        """Once parts have been added up: judge the rows set aside again, and drop dead levels."""
        if self.screen.waiting:
            self.gate = Gate(0, 0)
            self.judge(np.empty((0, self.encoder.width)))
        if self.remembers and self.encoder.levels:
            dead_levels.drop(self)

    def screened_alone(self, rows: Floats) -> tuple[Screen, Floats]:
        """Part of a table as if it were all: a screen with its doubtful rows, and the others."""
        nothing = Believed.nothing(self.encoder.width)
        return sift(self.rules(), Screen.start(), nothing, rows, 0)[:2]

    def rules(self) -> Rules:
        slots, rules = self._rules
        if rules is None or rules.encoder is not self.encoder or slots is not self.encoder.slots:
            rules = Rules.of(self.encoder, self.response_gap, self._clock(), self.screens)
            self._rules = self.encoder.slots, rules
        return rules

    def fence(self) -> Floats:
        """Within it, one more row needs no judging."""
        fenced = self._fenced
        if fenced is None or fenced.screen is not self.screen or self.state.n_rows >= fenced.until:
            fenced = self._fences()
        return fenced.quick

    def _fences(self) -> Fences:
        fenced = self._fenced
        if fenced is None or fenced.screen is not self.screen:
            ranges = self.screen.fence(self.rules(), self._believed())
        else:
            ranges = fenced.ranges
        quick = ranges
        until = math.inf
        if self.screens:
            gate = self._gate()
            quick = gate.around(ranges)
            until = min(gate.until, self._next_check()) - 1
            if self.n_rows >= until:
                lows(quick)[:] = math.inf
        self._fenced = Fences(self.screen, ranges, quick, until)
        return self._fenced

    def _gate(self) -> Gate:
        if self.gate is None:
            self.gate = self._first_gate()
        return self.gate

    def _needs_judging(self, rows: Floats) -> bool:
        self.fence()
        assert self._fenced is not None
        is_in_range = encloses(self._fenced.ranges, rows, self._now())
        return not is_in_range or (self.screens and not self._passes_gate(rows))

    def _needs_review(self, sifted: Sifted) -> bool:
        if not self.screens or sifted.screen.first is not None:
            return False
        if self.state is None or self.screen.first is not None:
            return True
        return not self._passes_gate(sifted.rows)

    def _passes_gate(self, rows: Floats) -> bool:
        gate = self._gate()
        return self.n_rows + len(rows) < gate.until and self._are_ordinary(gate, rows)

    def _first_gate(self) -> Gate:
        """For a state that has had no review, as after a load."""
        return Gate(0, 0)

    def _next_check(self) -> float:
        """The number of rows at which the gate must see a row, even one within the fence."""
        return math.inf

    def rows_between_reviews(self) -> float:
        """At most."""
        return math.inf

    @abstractmethod
    def _are_ordinary(self, gate: Gate, rows: Floats) -> bool:
        """Whether the gate lets these rows by, with no review."""

    @abstractmethod
    def evidence(self, state: Any, rows: Floats) -> tuple[Evidence, Any]:
        """For a review, with more rows; and the state that has those, if it was built aside."""

    def unsummed_rows(self) -> Floats:
        """The latest that were learned. Only if the engine's evidence is sums."""
        raise NotImplementedError

    @abstractmethod
    def _clock(self) -> Clock | None:
        """If the time column moves anything."""

    @abstractmethod
    def _now(self) -> float:
        """The latest time learned, where there is a clock."""

    @abstractmethod
    def _believed(self) -> Believed:
        """Of the state."""

    # Retracting

    def every_row(self) -> Floats | None:
        """All that still count, in order, if the state holds them as they came."""
        return None

    def have_left(self, rows: Floats) -> bool:
        """Whether rows that are not among `every_row` may be ones that no longer count."""
        return False

    def without(self, state: Any, rows: Floats) -> Any:
        """The state less some rows, where it does not hold every row. `state` stays as it is."""
        raise OptionError(f"This {self.recipe.model} cannot retract rows that it no longer holds.")

    def start_over(self) -> None:
        """Drop all that rests on the state's rows only ever being added to."""
        self._fenced = self.gate = None
        self._forget()
