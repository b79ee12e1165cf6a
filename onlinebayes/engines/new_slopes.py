"""A factor left of a bar gains a level, and so every group gains a slope.

The level's indicator was zero in every row so far, so nothing about those rows is missing.
"""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.completion import with_new_levels
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread

if TYPE_CHECKING:
    from onlinebayes.engines.learner import Learner


def add_levels(engine: "Learner", batch: Any) -> None:
    """Take up the batch's new levels, if any. A copy is changed, and is taken up in one step.

    An engine that holds its rows starts over from them, with the levels in the order that one
    batch would give. Another widens its sums, and so keeps its reference level.
    """
    if not (texts := with_new_levels(engine.encoder, batch, may_reorder=True)):
        return
    draft = copy.copy(engine)
    with one_blas_thread():
        if (rows := engine.every_row()) is not None:
            draft.reword(texts)
            _start_over(draft, rows)
            draft.row_offset += engine.n_rows - draft.n_rows
        else:
            texts = with_new_levels(engine.encoder, batch, may_reorder=False)
            draft.reword(texts)
            draft.state = draft.with_more_slopes(engine.state)
    if draft.state is None:
        raise DataError(
            "The batch has a new level of a factor left of a bar, and this model cannot give its "
            "groups another slope now that it no longer holds its rows. Nothing was learned. In a "
            f"new model, list the levels from the start, as in {texts[0]!r:.300}; or write "
            "(1 | g) + (1 | g:f), which takes new levels at any time."
        )
    vars(engine).update(vars(draft))


def _start_over(engine: "Learner", rows: Floats) -> None:
    new_slots = engine.encoder.width - rows.shape[1]
    engine.start_over()
    engine.state = engine.absorbed(None, np.pad(rows, ((0, 0), (0, new_slots))))
