"""A long batch's linear predictors, a run of rows at a time.

Each run stays in the CPU's cache from its columns to its forecasts. Arrays as long as the batch
would take more time to fill than the arithmetic does.
"""

from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.design.dense import suits_tiles
from onlinebayes.design.plans import tile_plan
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.posterior.column_moments import TILE, fill_moments
from onlinebayes.posterior.normal import GaussianPredictor
from onlinebayes.posterior.predictor import Moments, Predictor

_RUN = 60 * TILE  # rows: enough to repay the calls
_ROWS_A_THREAD = 8 * _RUN


def suits_runs(predictor: Predictor, batch: CodedColumns) -> TypeGuard[GaussianPredictor]:
    """Not if BLAS is quicker, most groups have no row, or a stored factor has an unseen level."""
    if type(predictor) is not GaussianPredictor:
        return False
    layout = predictor.layout
    if suits_tiles(layout, batch.length) or len(predictor.gaussian.groups) > batch.length:
        return False
    stored = {slot for block in layout.columns for slot in block.factors}
    return all(batch.by_slot[slot].max() < layout.counts[slot] for slot in stored)


def take_in_runs(
    predictor: GaussianPredictor,
    batch: CodedColumns,
    take: Callable[[slice, Floats, Moments], None],
) -> None:
    """Give `take` each run's place, coded rows and moments, which the next run overwrites."""
    layout, gaussian, inflation = predictor
    reading = *tile_plan(layout), coded.reading(layout)[2]
    given_theta = gaussian.groups if layout.eliminated >= 0 else gaussian.groups[:0]
    arrays = gaussian.dense, gaussian.marginal_groups(), given_theta
    dense, marginal, groups = map(np.ascontiguousarray, arrays)

    def one(part: slice) -> None:
        columns = np.zeros((batch.width, _RUN))
        room = np.empty((len(Moments._fields), _RUN))
        for start in range(part.start, part.stop, _RUN):
            count = min(_RUN, part.stop - start)
            rows = columns.T[:count]
            moments = Moments(*room[:, :count])
            batch.write(start, rows)
            fill_moments(*reading, columns, dense, marginal, groups, inflation, *moments)
            take(slice(start, start + count), rows, moments)

    list(ordered_map(one, parts(batch.length, _ROWS_A_THREAD)))
