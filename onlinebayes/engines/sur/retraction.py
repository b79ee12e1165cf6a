"""Taking rows back from cross-products, exactly."""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.matching import check_range, check_subtraction, matched
from onlinebayes.engines.sur.statistics import CrossProducts
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

_LEAST_LEFT = 1e-11  # of a sum of squares: any less has under five sound digits


def without(stream: Stream, rows: Floats) -> Stream:
    """Of a settled stream with statistics. Its positions and its columns stay as they are."""
    layouts = stream.layouts
    check_range(layouts[0], rows)
    gone, found = matched(stream.rows.values, rows)
    held = stream.rows.keeping(~gone).rehashed(rows)
    rows = rows[~found]
    gone, found = matched(stream.statistics.waiting, rows)
    waiting = stream.statistics.waiting[~gone]

    sums = stream.statistics.completed(layouts, rows[:0])
    taken = replace(sums, matrix=np.zeros_like(sums.matrix)).completed(layouts, rows[~found])
    left = sums.matrix - taken.matrix
    check_subtraction(sums.matrix, left)
    if round(left[0, 0]):
        _check_digits(sums, left)
    is_empty = left.diagonal() <= _LEAST_LEFT * sums.matrix.diagonal()  # as a level may now be
    left[is_empty] = left[:, is_empty] = 0
    return stream._replace(rows=held, statistics=replace(sums, matrix=left, waiting=waiting))


def _check_digits(sums: CrossProducts, left: Floats) -> None:
    starts = [
        span.start + columns.start
        for layout, span in zip(sums.layouts, sums.spans, strict=True)
        for columns in layout.columns.values()
    ]
    starts += range(len(left) - len(sums.layouts), len(left))
    before, after = (np.add.reduceat(each.diagonal(), starts) for each in (sums.matrix, left))
    if (after < _LEAST_LEFT * before).any():
        raise DataError(
            "These rows hold nearly all the variation of some column, so rounding would be all "
            "that is left of the others. Go back to a model saved before them."
        )
