"""An engine's side of a review: what it has at hand, and what it learns or unlearns after one."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.matching import matched
from onlinebayes.engines.screening.gate import Gate, next_doubling
from onlinebayes.engines.screening.review import Evidence, review
from onlinebayes.engines.screening.screen import Screen, Wild
from onlinebayes.engines.screening.sifting import Sifted
from onlinebayes.engines.screening.waiting import UNKNOWN, WaitingRow, coded, of_known_levels
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.threads import one_blas_thread

if TYPE_CHECKING:
    from onlinebayes.engines.screener import Screener

_MOST_WATCHED = 128  # rows that a model keeps beside its sums


class Placed(NamedTuple):
    """Coded rows, and their positions in the stream."""

    rows: Floats
    positions: Ints

    @staticmethod
    def of(encoder: Encoder, kept: Sequence[WaitingRow]) -> "Placed":
        return Placed(coded(encoder, kept), np.array([each.position for each in kept], np.int64))

    def then(self, later: "Placed") -> "Placed":
        if not (len(self.rows) and len(later.rows)):
            return self if len(self.rows) else later
        rows = np.concatenate([self.rows, later.rows])
        return Placed(rows, np.concatenate([self.positions, later.positions]))

    def where(self, chosen: Bools | list[int]) -> "Placed":
        return Placed(self.rows[chosen], self.positions[chosen])

    def kept(self, encoder: Encoder, wild: Wild | None = None) -> list[WaitingRow]:
        slots = dict(zip(map(_key, wild.rows), wild.slots, strict=True)) if wild else {}
        return [
            WaitingRow.of(encoder, row, position, slots.get(_key(row), 0), "forecast")
            for row, position in zip(*self, strict=True)
        ]


class Reviewed(NamedTuple):
    """`state` has the rows that are believed. It counts `n_uncounted` fewer than it should."""

    sifted: Sifted
    state: Any
    gate: Gate
    n_uncounted: int = 0


def reviewed(engine: "Screener", sifted: Sifted) -> Reviewed:
    """The engine is left as it is, but that its state may take the rows in place."""
    before = None if sifted.afresh else engine.state
    new = Placed(sifted.rows, sifted.positions)
    earlier = [each for each in sifted.screen.waiting if each.reason == "forecast"]
    waited = Placed.of(engine.encoder, earlier)
    evidence, state = engine.evidence(before, new.rows)
    learned = Placed.of(engine.encoder, [])
    if evidence.sums and before is not None:
        learned = _beside_sums(engine)
    let_in = [each for each in engine.screen.watched if each.announced]
    if let_in and not evidence.sums:  # a sample may have lost them
        evidence = evidence.with_rows(coded(engine.encoder, let_in))
    if evidence.sums:
        at_hand = learned.then(new).then(waited)
        evidence = evidence._replace(rows=at_hand.rows)
    elif earlier:
        evidence = evidence._replace(rows=np.concatenate([evidence.rows, waited.rows]))
    evidence = evidence._replace(n_rows=evidence.n_rows + len(earlier))
    gate = _next_gate(engine, len(new.rows) + (0 if before is None else before.n_rows))
    with one_blas_thread():
        found = review(engine.rules(), evidence, len(earlier), gate)
    if evidence.sums:
        watched = at_hand.where(found.watched).kept(engine.encoder)
        sifted = sifted._replace(screen=_watching(sifted.screen, watched, let_in))
    elif len(let_in) < len(sifted.screen.watched):  # a merge has left some for one review
        sifted = sifted._replace(screen=_watching(sifted.screen, [], let_in))
    if not (found.wild or earlier):
        return Reviewed(sifted, state or _after(engine, before, new.rows), gate)

    wild = evidence.rows[list(found.wild)]
    waits_on, has_waited = matched(waited.rows, wild)
    is_wild, is_new = matched(new.rows, wild[~has_waited])
    set_aside = new.where(is_wild)
    n_uncounted = 0
    if before is not None and not is_new.all():
        earlier_wild = wild[~has_waited][~is_new]
        learned = learned if evidence.sums else _in_sample(engine, evidence, earlier_wild)
        before, taken_back = _unlearned(engine, learned, earlier_wild)
        n_uncounted = engine.n_rows - len(taken_back.rows) - (before.n_rows if before else 0)
        set_aside = set_aside.then(taken_back)
        sifted = sifted._replace(afresh=before is not engine.state)
    if state is None or len(set_aside.rows):
        state = _after(engine, before, new.rows[~is_wild])
    state = _after(engine, state, waited.rows[~waits_on])
    gate.recount(state.n_rows)
    waiting = [each for each in sifted.screen.waiting if each.reason != "forecast"]
    waiting += itertools.compress(earlier, waits_on)
    known = {tuple(each.values): each for each in let_in}
    newly = set_aside.kept(engine.encoder, Wild(wild, list(found.wild.values())))
    waiting += [known.pop(tuple(each.values), each) for each in newly]
    screen = sifted.screen._replace(waiting=tuple(sorted(waiting, key=lambda each: each.position)))
    if not engine.remembers:
        others = [each for each in screen.watched if not each.announced]
        screen = _watching(
            screen, others, [*known.values(), *itertools.compress(earlier, ~waits_on)]
        )
    return Reviewed(sifted._replace(screen=screen), state, gate, n_uncounted)


def take_out(engine: "Screener", row: WaitingRow) -> None:
    """It has been disproved, and waits from now on, unless the engine has forgotten it."""
    n_taken = engine.n_taken
    placed = Placed.of(engine.encoder, of_known_levels(engine.encoder, [row]))
    state, taken = _unlearned(engine, placed, placed.rows)
    if not len(taken.rows):
        state = engine.without_frozen_values(row.slot)
    screen = engine.screen._replace(probation=engine.screen.probation.without([row]))
    if state is not None:
        waiting = sorted([*screen.waiting, row], key=lambda each: each.position)
        watched = tuple(each for each in screen.watched if each.values != row.values)
        screen = screen._replace(waiting=tuple(waiting), watched=watched)
        engine.start_over()
        engine.state = state
    engine.screen = screen
    engine.row_offset += n_taken - engine.n_taken


def _watching(screen: Screen, watched: list[WaitingRow], let_in: list[WaitingRow]) -> Screen:
    """Rows that were `let_in` after waiting keep their records, as they may have to wait again."""
    values = [each.values for each in let_in]
    others = [each for each in watched if each.values not in values]
    return screen._replace(watched=(*others, *let_in)[-_MOST_WATCHED:])


def _in_sample(engine: "Screener", evidence: Evidence, wild: Floats) -> Placed:
    """Those that may go from a model that holds a sample of its rows.

    A sample of counts has all the farthest. Any other may lack the rows that confirm these.
    """
    is_complete = evidence.forecast is not None
    watched = [each for each in engine.screen.watched if is_complete or not each.announced]
    placed = Placed.of(engine.encoder, watched)
    others = wild[~matched(placed.rows, wild)[1] & is_complete]
    return placed.then(Placed(others, np.full(len(others), UNKNOWN)))


def _unlearned(engine: "Screener", at_hand: Placed, wild: Floats) -> tuple[Any, Placed]:
    """The state less those of the wild rows that it can take back; and those rows."""
    whole = engine.every_row()
    learned = at_hand if whole is None else _with_positions(engine, whole)
    goes, _ = matched(learned.rows, wild)
    if goes.any() and whole is not None:
        return _after(engine, None, learned.rows[~goes]), learned.where(goes)
    if goes.any():
        with contextlib.suppress(DataError), one_blas_thread():  # as where their age is unknown
            return engine.without(engine.state, learned.rows[goes]), learned.where(goes)
    return engine.state, learned.where(np.zeros_like(goes))


def _key(row: Floats) -> bytes:
    return (row + 0.0).tobytes()  # -0.0 becomes 0.0


def _next_gate(engine: "Screener", n_rows: int) -> Gate:
    """A window is reviewed at least once each time that it has been renewed."""
    last = engine.gate
    if last is None or n_rows >= last.renewal:
        renewal = next_doubling(n_rows, engine.rows_between_reviews())
        return Gate(renewal, renewal, n_checked=n_rows)
    n_reviews = last.n_reviews + (n_rows < last.until)
    return Gate(last.renewal, last.renewal, n_reviews, n_checked=n_rows)


def _after(engine: "Screener", state: Any, rows: Floats) -> Any:
    return engine.absorbed(state, rows) if len(rows) else state


def _beside_sums(engine: "Screener") -> Placed:
    """The learned rows that are still at hand: those watched, and the latest."""
    screen = engine.screen
    watched = Placed.of(engine.encoder, screen.watched)
    if screen.first is not None:
        positions = np.arange(len(screen.first))
        return Placed(screen.first, positions).where(~np.isin(positions, _waiting_at(engine)))
    latest = _with_positions(engine, engine.unsummed_rows())
    if len(watched.rows) and len(latest.rows):
        latest = latest.where(~matched(latest.rows, watched.rows)[0])
    return watched.then(latest)


def _with_positions(engine: "Screener", latest: Floats) -> Placed:
    """Of the rows that were learned last."""
    waiting = _waiting_at(engine)
    positions = np.arange(engine.n_taken - len(latest) - len(waiting), engine.n_taken)
    positions = positions[~np.isin(positions, waiting)] if waiting else positions
    return Placed(latest, positions[len(positions) - len(latest) :].clip(0))


def _waiting_at(engine: "Screener") -> list[int]:
    return [each.position for each in engine.screen.waiting]
