"""Taking rows back. A model that holds all its rows starts over from the others."""

import copy
import itertools
from typing import Any

import numpy as np

from onlinebayes.design.renumbering import Renumbering, levels_in
from onlinebayes.engines import dead_levels
from onlinebayes.engines.engine import Engine
from onlinebayes.engines.matching import matched, never_learned
from onlinebayes.engines.metadata import as_json
from onlinebayes.engines.screening.screen import Screen
from onlinebayes.engines.screening.waiting import coded, of_known_levels
from onlinebayes.engines.shifts import without_rows
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread


def retract(engine: Engine, batch: Any, metadata: Any) -> None:
    """Wholly or not at all: a copy of the engine is changed, and is taken up in one step."""
    added = {} if metadata is None else as_json(metadata)
    with engine.lock, one_blas_thread():
        draft = copy.copy(engine)
        draft.metadata = engine.metadata | added
        rows = _read(draft, batch)
        if len(rows):
            _take_back(draft, rows)
        vars(engine).update(vars(draft))


def _read(engine: Engine, batch: Any) -> Floats:
    """Rows that `update` only counted are counted off."""
    mark = engine.encoder.mark()
    try:
        rows, dropped, unexposed = engine.encoder.take(batch)
    finally:
        engine.encoder.undo(mark)
    if unexposed > engine.n_unexposed or (len(rows) and not engine.n_taken):
        raise never_learned()
    engine.n_unexposed -= unexposed
    engine.n_dropped -= min(dropped, engine.n_dropped)
    return rows


def _take_back(engine: Engine, rows: Floats) -> None:
    engine.require_rows()
    screen = engine.screen
    n_left = engine.n_taken - len(rows)
    if screen.first is not None:
        _start_from(engine, _less(screen.first, rows))
    else:
        gone, found = matched(coded(engine.encoder, screen.waiting), rows)
        waiting = tuple(itertools.compress(screen.waiting, ~gone))
        lost, _ = matched(coded(engine.encoder, screen.watched), rows[~found])
        watched = tuple(itertools.compress(screen.watched, ~lost))
        doubted = of_known_levels(engine.encoder, screen.probation.rows)
        cleared = itertools.compress(doubted, matched(coded(engine.encoder, doubted), rows)[0])
        engine.screen = screen._replace(waiting=waiting, watched=watched)
        _unlearn(engine, rows[~found])
        if engine.screen.probation is screen.probation:  # else it has started over
            engine.screen = engine.screen._replace(probation=screen.probation.without(cleared))
    engine.row_offset += n_left - engine.n_taken


def _unlearn(engine: Engine, rows: Floats) -> None:
    if not len(rows):
        engine.state = copy.copy(engine.state)  # to be bound again, with the new screen's fence
    elif (held := engine.every_row()) is not None:
        gone, found = matched(held, rows)
        if not (found.all() or engine.have_left(rows[~found])):
            raise never_learned((~found).sum())
        if gone.any():
            engine.batches = without_rows(engine.batches, np.flatnonzero(gone))
            _start_from(engine, _with_waiting(engine, held[~gone]))
    elif len(rows) > engine.n_rows + engine.row_offset:
        raise never_learned()
    elif len(rows) == engine.n_rows + engine.row_offset:
        _start_from(engine, _with_waiting(engine, rows[:0]))
    else:
        rows = _of_live_levels(engine, rows)
        state = engine.without(engine.state, rows) if len(rows) else copy.copy(engine.state)
        engine.start_over()
        engine.state = state
        dead_levels.drop_if_empty(engine, levels_in(rows, engine.encoder))


def _of_live_levels(engine: Engine, rows: Floats) -> Floats:
    """The others were forgotten with their level, if they are old enough for that."""
    is_dead = np.zeros(len(rows), bool)
    for slot, levels in engine.encoder.levels.items() if engine.remembers else ():
        is_dead |= rows[:, slot] >= len(levels)
    if is_dead.any() and (clock := engine.rules().clock):
        is_dead &= rows[:, clock.slot] < engine.now() - engine.remembers
    return rows[~is_dead]


def _less(held: Floats, rows: Floats) -> Floats:
    gone, found = matched(held, rows)
    if not found.all():
        raise never_learned((~found).sum())
    return held[~gone]


def _with_waiting(engine: Engine, rows: Floats) -> Floats:
    """Each at about its place in the stream."""
    waiting = engine.screen.waiting
    places = [min(each.position - before, len(rows)) for before, each in enumerate(waiting)]
    return np.insert(rows, np.array(places, int).clip(0), coded(engine.encoder, waiting), axis=0)


def _start_from(engine: Engine, rows: Floats) -> None:
    """They are screened anew, since the retracted rows may have been all that confirmed one."""
    renumbering = Renumbering.in_order_of(rows, engine.encoder)
    rows, _ = renumbering.rows(rows)
    engine.adopt(engine.recipe, renumbering.encoder(engine.encoder), None)
    engine.screen = Screen.start()
    engine.start_over()
    if len(rows):
        engine.judge(rows, quietly=True)
