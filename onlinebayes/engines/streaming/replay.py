"""Forecasts one step ahead, for a stream whose rows cannot be left out one at a time."""

from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.count_laws import independent_law
from onlinebayes.posterior.counts import WIDEST_LAW

if TYPE_CHECKING:
    from onlinebayes.engines.streaming.engine import StreamingEngine


def replay(engine: "StreamingEngine", rows: Floats) -> CountLaw:
    """The law of each coded row's count, from a new stream that has had only the rows before it.

    Kappa has the law that all the rows gave it. The engine itself is left as it is.
    """
    fresh = type(engine)(engine.recipe, engine.spec)
    offsets = engine.approximation().basis.layout.offset(rows)
    centres = offsets.copy()
    variances = np.full(len(rows), WIDEST_LAW)
    for i in np.flatnonzero(offsets > -np.inf):
        row = rows[i : i + 1]
        path = fresh.row_path()
        if path is not None and fresh.state.buffer.knows(row):
            path.row[:] = row
            _, centres[i], variances[i] = path.forecast()
            if path.learn():
                continue
        elif path is not None:
            forecaster = fresh.forecaster()
            found = forecaster.response.tempered(forecaster.predictors[0], row)
            centres[i] = found.centre.item()
            variances[i] = found.variance.item()
        fresh.state = fresh.absorbed(fresh.state, row.copy())
    return independent_law(centres, variances, engine.approximation().response.kappa)
