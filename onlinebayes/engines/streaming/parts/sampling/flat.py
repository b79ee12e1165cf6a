"""Rows whose effects are entries like any other, in columns that follow the stored ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartRows
from onlinebayes.numerics.arrays import Floats, Ints

MOST_COLUMNS = 2**16
"""Kernels number them in sixteen bits."""


def flattened(design: PartRows, parts: Ints, columns: Ints, loadings: Floats) -> PartRows:
    """With these entries in place of its effects. Each belongs to one of the `parts`."""
    owners = np.append(np.repeat(np.arange(N_PARTS), np.diff(design.entry_starts)), parts)
    order = np.argsort(owners, kind="stable")
    return PartRows(
        np.hstack([design.columns, columns]).take(order, axis=1),
        np.hstack([design.values, loadings]).take(order, axis=1),
        np.searchsorted(owners[order], np.arange(N_PARTS + 1)),
        np.zeros(len(columns), np.int64),
        np.empty((len(columns), 0)),
        np.zeros(N_PARTS + 1, np.int64),
        design.offsets,
    )


def with_groups_flat(design: PartRows, n_stored: int) -> PartRows:
    width = design.loadings.shape[1]
    columns = n_stored + design.members[:, None] * width + np.arange(width)
    parts = np.repeat(np.arange(N_PARTS), np.diff(design.effect_starts))
    return flattened(design, parts, columns, design.loadings)


def matrices(design: PartRows, n_columns: int) -> Sequence[Any]:
    """Of each predictor of flat rows, as SciPy's sparse arrays."""
    from scipy.sparse import csr_array

    found = []
    n_rows = len(design.values)
    for own in map(slice, design.entry_starts[:-1], design.entry_starts[1:]):
        starts = np.arange(n_rows + 1) * (own.stop - own.start)
        entries = design.values[:, own].ravel(), design.columns[:, own].ravel(), starts
        found.append(csr_array(entries, (n_rows, n_columns)))
    return found


def through(matrices: Sequence[Any], moves: Floats) -> Floats:
    """`(rows, predictors, ...)`: what these moves of the columns' coefficients do."""
    return np.stack([each @ moves for each in matrices], axis=1)


def block_diagonal(tiers: Sequence[Floats]) -> Any:
    """A sparse array of each tier's blocks, `(cells, width, width)`."""
    from scipy.sparse import block_diag, bsr_array

    each = [
        bsr_array((own, np.arange(len(own)), np.arange(len(own) + 1))) for own in tiers if own.size
    ]
    return block_diag([np.empty((0, 0)), *each], format="csr")
