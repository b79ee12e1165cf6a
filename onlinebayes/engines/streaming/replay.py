"""Forecasts one step ahead, for a stream whose rows cannot be left out one at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.count_laws import independent_law
from onlinebayes.posterior.counts import WIDEST_LAW

if TYPE_CHECKING:
    from onlinebayes.engines.streaming.engine import RowPath, StreamingEngine

_GROWTH = 1 / 8  # of the rows, between refits: kappa and the sds hardly move in so few
_MOST_ROOM = 1 << 15  # rows: a refit's fixed cost is then a tenth of a microsecond a row


def unscreened(engine: "StreamingEngine") -> Any:
    """A new engine of the same model, whose row path takes rows without judging them again."""
    options = {**engine.recipe.options, "screen": False}
    return type(engine)(engine.recipe._replace(options=options), engine.spec)


def steps(fresh: Any, rows: Floats, offsets: Floats) -> Iterator[tuple[int, "RowPath | None"]]:
    """Teach a new engine the exposed rows in turn, and pause before each but the first.

    Yields the row's number, and the row path that holds it, unless it has a level with no place.
    """
    highest = rows.max(axis=0, initial=-np.inf)
    width = rows.shape[1]
    cells = rows.ravel().data  # whose slices are copied in a third of an array's time
    path = None
    knows_all = False
    for i in np.flatnonzero(offsets > -np.inf).tolist():
        if path is None and (path := fresh.row_path()) is not None:
            knows_all = fresh.state.buffer.knows(highest)
        if path is not None and (knows_all or fresh.state.buffer.knows(rows[i])):
            path.cells[:] = cells[i * width : (i + 1) * width]
            yield i, path
            if path.learn():
                continue
        elif path is not None:
            yield i, None
        fresh.state = _with_room(fresh, fresh.absorbed(fresh.state, rows[i : i + 1].copy()))
        path = None


def _with_room(fresh: Any, state: Any) -> Any:
    """A stream refits whenever a small buffer is full, to stay small. A replay need not."""
    room = min(int(_GROWTH * state.n_rows), _MOST_ROOM)
    if fresh.encoder.formulas[0].drifts or room <= len(state.buffer.rows):
        return state
    return replace(state, buffer=state.buffer.resized(room))


def replay(engine: "StreamingEngine", rows: Floats) -> CountLaw:
    """Kappa has the law that all the rows gave it. The engine itself is left as it is."""
    fresh = unscreened(engine)
    offsets = engine.approximation().basis.layout.offset(rows)
    centres = offsets.copy()
    variances = np.full(len(rows), WIDEST_LAW)
    for i, path in steps(fresh, rows, offsets):
        if path is not None:
            _, centres[i], variances[i] = path.forecast()
        else:
            forecaster = fresh.forecaster()
            found = forecaster.response.tempered(forecaster.predictors[0], rows[i : i + 1])
            centres[i] = found.centre.item()
            variances[i] = found.variance.item()
    return independent_law(centres, variances, engine.approximation().response.kappa)
