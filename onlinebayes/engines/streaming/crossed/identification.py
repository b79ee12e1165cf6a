"""What the rows leave to the prior, where plain factors are held sparsely."""

import itertools
from collections.abc import Iterator

import numpy as np

from onlinebayes.engines.streaming.crossed.rows import TieredRows
from onlinebayes.numerics.arrays import Ints


def unidentified(held: TieredRows, part: int) -> Iterator[str]:
    """Empty cells, coefficients that are constant within cells, and factors that are nested."""
    basis = held.bases[part]
    design = held.designs[part]
    plain = [held.tiers[part][j] for j in basis.plain_tiers]
    for j, tier in zip(basis.plain_tiers, plain, strict=True):
        sums = held.cell_sums(part, j)
        if (sums[:, 0] <= 0).any():
            yield f"some cells of {tier.pieces[0].term}"
        yield from basis.constant_within(tier.factors, sums)
    rows = held.rows
    for outer, inner in itertools.combinations(plain, 2):
        is_margin = set(outer.factors) <= set(inner.factors)
        cells = design.cells(rows, inner.place), design.cells(rows, outer.place)
        if not is_margin and _is_nested(*cells):
            yield f"{outer.pieces[0].term} beside {inner.pieces[0].term}"


def _is_nested(inner: Ints, outer: Ints) -> bool:
    parents = np.zeros(inner.max() + 1, np.int64)
    parents[inner] = outer
    return bool((parents[inner] == outer).all())
