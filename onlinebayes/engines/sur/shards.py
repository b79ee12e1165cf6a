"""Cross-products from different rows, brought to the same columns and added. It is exact."""

from collections.abc import Sequence

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.union import Codes, recoded
from onlinebayes.engines.sur.statistics import CrossProducts, check_width
from onlinebayes.numerics.arrays import Floats


def merge(
    layouts: Sequence[Layout], shards: Sequence[tuple[CrossProducts, Codes]]
) -> CrossProducts:
    """In the union's `layouts`, and with the responses about the first shard's origin."""
    check_width(layouts)
    first = shards[0][0]
    matrix = np.zeros((sum(layout.size for layout in layouts) + len(layouts),) * 2)
    for sums, codes in shards:
        if sums.matrix[0, 0]:
            matrix += _moved(sums, codes, layouts, first.origin)
    waiting = np.concatenate([recoded(sums.waiting, codes) for sums, codes in shards])
    total = CrossProducts(tuple(layouts), first.slots, first.origin, matrix, waiting[:0])
    return total.added(layouts, waiting)


def _moved(sums: CrossProducts, codes: Codes, layouts: Sequence[Layout], origin: Floats) -> Floats:
    blocks = [
        old.transfer(new, {slot: codes[slot][:count] for slot, count in old.counts.items()})
        for old, new in zip(sums.layouts, layouts, strict=True)
    ]
    matrix = sums.matrix_through(blocks)
    shift = sums.origin - origin
    matrix[-len(shift) :] += np.outer(shift, matrix[0])  # column 0 is the constant
    matrix[:, -len(shift) :] += np.outer(matrix[:, 0], shift)
    return (matrix + matrix.T) / 2
