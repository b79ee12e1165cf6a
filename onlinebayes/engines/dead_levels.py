"""With a window or a half-life, levels that are long gone are dropped.

An engine says which levels are live, and brings its state into new codes. It then takes up another
encoder, so that posteriors already given out, and an update that fails, keep the old one.
"""

import copy
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.renumbering import Renumbering, levels_in
from onlinebayes.engines.screening.waiting import coded
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Bools, Floats

if TYPE_CHECKING:
    from onlinebayes.engines.learner import Learner

DEAD_SHARE = 1 / 8
"""Of a factor's levels. Groups are dropped when so many are dead, which spreads the cost."""

_ROWS_TO_TRUST_TIMES = 64  # among fewer, a wrong first date may yet be found out and taken back
_LEVELS_A_PART = 32  # or half the live ones: parts grow until they bring so many new levels


def drop(engine: "Learner", dead_share: float = 0.0) -> None:
    """If more than this share of some factor's levels are dead, or any of a fixed term's."""
    if "time" not in engine.encoder.extras or engine.n_rows >= _ROWS_TO_TRUST_TIMES:
        _keep(engine, engine.live_levels(engine.state), dead_share)


def drop_if_empty(engine: "Learner", doubtful: dict[int, Bools]) -> None:
    """Those of the `doubtful` levels that have no row in the fit."""
    if any(each.any() for each in doubtful.values()):
        occupied = engine.occupied_levels(engine.state)
        _keep(engine, {slot: each | ~doubtful[slot] for slot, each in occupied.items()})


def drop_unlearned(engine: "Learner") -> None:
    """A level that only rows set aside have gets no coefficient, even once later ones do."""
    if engine.screen.waiting and engine.screen.first is None:
        doubtful = levels_in(coded(engine.encoder, engine.screen.waiting), engine.encoder)
        for slot, count in engine.n_levels().items():
            doubtful[slot][count if engine.encoder.is_fixed_factor(slot) else 0 :] = False
        drop_if_empty(engine, doubtful)


def _keep(engine: "Learner", live: dict[int, Bools], dead_share: float = 0.0) -> None:
    """Only these levels, and any that `ref=` holds."""
    encoder = engine.encoder
    is_due = False
    for slot, is_live in live.items():
        key = encoder.slots[slot].key
        for formula in encoder.formulas:
            held = formula.references.get(key)
            if held is not None and (code := encoder.levels[slot].code(held)) is not None:
                is_live[code] |= code < engine.n_levels()[slot]
        allowed = 0 if encoder.is_fixed_factor(slot) else dead_share * len(is_live)
        is_due |= len(is_live) - is_live.sum() > allowed
    if not is_due:
        return
    renumbering = Renumbering.keeping(live, engine.keeps_level_order)
    draft = copy.copy(engine)
    draft.adopt(engine.recipe, renumbering.encoder(encoder), None)
    draft.state = draft.renumbered(engine.state, renumbering)
    if (first := engine.screen.first) is not None:
        first, survives = renumbering.rows(first)
        draft.screen = engine.screen._replace(first=first if survives.all() else None)
    vars(engine).update(vars(draft))


def learn(engine: "Learner", rows: Floats) -> None:
    """Some coded rows, and then drop dead levels. Limits hold for the live ones alone."""
    state, screen, n_dropped = engine.state, engine.screen, engine.n_dropped
    try:
        engine.learn(rows)
    except DataError:
        engine.screen, engine.n_dropped = screen, n_dropped
        if all(rows[:, slot].max() < count for slot, count in engine.n_levels().items()):
            raise
        _check_latest(engine, rows)
        vars(engine).update(vars(_learned_in_parts(engine, rows)))
    else:
        if engine.state is not state and engine.has_let_rows_go(state):
            drop(engine, DEAD_SHARE)


def _check_latest(engine: "Learner", rows: Floats) -> None:
    """Refuse at once if the levels that are sure to be live are too many by themselves."""
    slot = engine.encoder.extra_slot("time")
    times = np.arange(len(rows)) if slot is None else rows[:, slot]
    latest = rows[times > times.max() - engine.remembers]
    encoder = engine.encoder.with_levels({slot: [] for slot in engine.encoder.levels})
    for layout in engine.first_layouts():
        layout.grow(_in_codes_of(encoder, latest, engine.encoder))


def _learned_in_parts(engine: "Learner", rows: Floats) -> "Learner":
    """A copy of the engine. A part that is refused is halved, down to a row that is to blame."""
    whole = engine.encoder
    draft = copy.copy(engine)
    known = {slot: whole.levels[slot].labels[:n] for slot, n in engine.n_levels().items()}
    draft.adopt(engine.recipe, whole.with_levels(known), copy.deepcopy(engine.state))
    size = _LEVELS_A_PART
    while len(rows):
        if draft.state is not None:
            drop(draft)
        trial = copy.copy(draft)  # a refused part changes no state, but may change the screen
        mark = draft.encoder.mark()
        before = _count_levels(draft.encoder)
        try:
            trial.learn(_in_codes_of(draft.encoder, rows[:size], whole))
        except DataError:
            draft.encoder.undo(mark)
            if (size := min(size, len(rows)) // 2) == 0:
                raise
            continue
        draft = trial
        rows = rows[size:]
        added = _count_levels(draft.encoder) - before
        size = 2 * size if added < max(_LEVELS_A_PART, before / 2) else size
    drop(draft)
    return draft


def _count_levels(encoder: Encoder) -> int:
    return sum(map(len, encoder.levels.values()))


def _in_codes_of(encoder: Encoder, rows: Floats, source: Encoder) -> Floats:
    """A copy of rows in the codes of `source`. The `encoder` learns the levels that it lacks."""
    rows = rows.copy()
    for slot, levels in encoder.levels.items():
        codes, firsts, places = np.unique(rows[:, slot], return_index=True, return_inverse=True)
        arrival = firsts.argsort()
        labels = [source.levels[slot].labels[int(code)] for code in codes[arrival]]
        codes[arrival] = levels.encode(labels, (False,), learn=True)[0]
        rows[:, slot] = codes[places]
    return rows
