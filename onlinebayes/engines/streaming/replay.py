"""Forecasts one step ahead, for a stream whose rows cannot be left out one at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.count_laws import independent_law
from onlinebayes.posterior.counts import WIDEST_LAW

if TYPE_CHECKING:
    from onlinebayes.engines.streaming.engine import RowPath, StreamingEngine


def unscreened(engine: "StreamingEngine") -> Any:
    """A new engine of the same model, whose row path takes rows without judging them again."""
    options = {**engine.recipe.options, "screen": False}
    return type(engine)(engine.recipe._replace(options=options), engine.spec)


def steps(fresh: Any, rows: Floats, offsets: Floats) -> Iterator[tuple[int, "RowPath | None"]]:
    """Teach a new engine the exposed rows in turn, and pause before each but the first.

    Yields the row's number, and the row path that holds it, unless it has a level with no place.
    """
    highest = rows.max(axis=0, initial=-np.inf)
    path = None
    knows_all = False
    for i in np.flatnonzero(offsets > -np.inf).tolist():
        row = rows[i : i + 1]
        if path is None and (path := fresh.row_path()) is not None:
            knows_all = fresh.state.buffer.knows(highest)
        if path is not None and (knows_all or fresh.state.buffer.knows(row)):
            path.row[:] = row
            yield i, path
            if path.learn():
                continue
        elif path is not None:
            yield i, None
        fresh.state = fresh.absorbed(fresh.state, row.copy())
        path = None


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
