"""Taking rows back from cross-products, exactly."""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.matching import check_range, check_subtraction, matched
from onlinebayes.engines.sur.statistics import CrossProducts
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

_LEAST_LEFT = 1e-11  # of a sum of squares: any less has under five sound digits


def without(stream: Stream, rows: Floats, constant: set[int]) -> Stream:
    """Of a settled stream with statistics. Its positions and its columns stay as they are.

    The other rows are known to have one value in each of the `constant` slots.
    """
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
        _check_digits(sums, left, constant)
    is_empty = left.diagonal() <= _LEAST_LEFT * sums.matrix.diagonal()  # as a level may now be
    left[is_empty] = left[:, is_empty] = 0
    return stream._replace(rows=held, statistics=replace(sums, matrix=left, waiting=waiting))


def _check_digits(sums: CrossProducts, left: Floats, constant: set[int]) -> None:
    must_vary = {
        span.start + columns.start: constant.isdisjoint(block.numerics)
        for layout, span in zip(sums.layouts, sums.spans, strict=True)
        for block, columns in layout.columns.items()
    }
    must_vary |= dict.fromkeys(range(len(left) - len(sums.layouts), len(left)), True)
    starts = list(must_vary)
    before, after = (np.add.reduceat(each.diagonal(), starts) for each in (sums.matrix, left))
    if (after < _LEAST_LEFT * before)[list(must_vary.values())].any():
        raise DataError(
            "These rows hold nearly all the variation of some column, so rounding would be all "
            "that is left of the others. Go back to a model saved before them."
        )
