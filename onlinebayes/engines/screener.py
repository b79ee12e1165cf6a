"""The part of an engine that screens its rows, so that only those it believes are learned."""

import copy
import math
from abc import abstractmethod
from typing import Any, NamedTuple

from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.matching import matched
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.reviewing import Placed, reviewed, take_out
from onlinebayes.engines.screening.fence import encloses, lows
from onlinebayes.engines.screening.gate import Gate
from onlinebayes.engines.screening.review import Evidence
from onlinebayes.engines.screening.rules import GAP, Clock, Rules
from onlinebayes.engines.screening.screen import Believed, Screen, Wild
from onlinebayes.engines.screening.sifting import Sifted, sift
from onlinebayes.engines.screening.waiting import announcement
from onlinebayes.engines.stateful import Stateful
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Floats


class Fences(NamedTuple):
    """Those of one screen. `quick` holds while the state has fewer rows than `until`."""

    screen: Screen
    ranges: Floats
    quick: Floats
    until: float


class Screener(Stateful):
    """A row within `fence()` goes straight to the state, and `judge` sifts the others."""

    response_gap = GAP  # how far from the others a wild response lies

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        super().__init__(recipe, encoder)
        self.screens: bool = recipe.options["screen"]
        self.gate: Gate | None = None
        self._rules: tuple[Any, Rules | None] = None, None  # and the slots that they are for
        self._fenced: Fences | None = None

    def adopt(self, recipe: Recipe, encoder: Encoder, state: Any) -> None:
        self._fenced = self.gate = None
        super().adopt(recipe, encoder, state)

    def start_over(self) -> None:
        self._fenced = self.gate = None
        super().start_over()

    def learn(self, rows: Floats) -> None:
        """Some coded rows, or those of them that can be believed."""
        if self.state is None or self.screen.first is not None or self._needs_judging(rows):
            self.judge(rows)
        else:
            self.state = self.absorbed(self.state, rows)

    def judge(self, rows: Floats, quietly: bool = False) -> None:
        """Learn those of these rows, and of the ones set aside, that can now be believed."""
        rules = self.rules()
        start = self.n_taken
        is_young = self.state is None or self.screen.first is not None
        learned = Believed.nothing(self.encoder.width) if is_young else self._believed()
        sifted = sift(rules, self.screen, learned, rows, start)
        if sifted.disproved:
            draft = copy.copy(self)  # so that nothing changes unless the rows are then learned
            take_out(draft, sifted.disproved[-1])  # singly, as some may be frozen and others not
            draft.judge(rows, quietly)
            vars(self).update(vars(draft))
            return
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

    def screened_alone(self, rows: Floats, wild: Wild | None) -> tuple[Screen, Floats]:
        """Part of a table as if it were all: a screen with its doubtful rows, and the others.

        The whole table has shown that some rows are `wild`.
        """
        nothing = Believed.nothing(self.encoder.width)
        screen, rows, positions, *_ = sift(self.rules(), Screen.start(), nothing, rows, 0)
        screen = screen._replace(first=None).as_part(self.rules(), nothing.with_rows(rows))
        if wild is None:
            return screen, rows
        is_wild, _ = matched(rows, wild.rows)
        waiting = Placed(rows, positions).where(is_wild).kept(self.encoder, wild)
        return screen._replace(waiting=(*screen.waiting, *waiting)), rows[~is_wild]

    def screen_to_merge(self) -> Screen:
        is_idle = self.state is None or not self.screens
        return self.screen if is_idle else self.screen.as_part(self.rules(), self._believed())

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
        is_in_range = encloses(self._fenced.ranges, rows, self.now())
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

    # What each engine tells it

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

    def without_frozen_values(self, slot: int) -> Any:
        """The state, as if a covariate had never varied in the rows that it cannot take back.

        That is None unless the engine has such rows.
        """
        return None

    def unsummed_rows(self) -> Floats:
        """The latest that were learned. Only if the engine's evidence is sums."""
        raise NotImplementedError

    @abstractmethod
    def _clock(self) -> Clock | None:
        """If the time column moves anything."""

    @abstractmethod
    def now(self) -> float:
        """The latest time learned, where there is a clock."""

    @abstractmethod
    def _believed(self) -> Believed:
        """Of the state."""
