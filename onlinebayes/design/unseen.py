"""Forecasts at a level that no row has had: the average level, with the spread between levels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats, Ints

_TINY = 1e-300  # stands in for the variance of a coefficient that no level has moved


class Widened(NamedTuple):
    """Coefficients in `layout` are `transfer @ stored + root @ z`, with z standard normal."""

    layout: Layout
    rows: Floats
    transfer: Floats
    root: Floats


def unseen_factors(layout: Layout, rows: Floats) -> list[int]:
    """The factors with stored columns of which the rows have a level that the layout lacks."""
    stored = dict.fromkeys(slot for block in layout.columns for slot in block.factors)
    return [slot for slot in stored if rows[:, slot].max(initial=0) >= layout.counts[slot]]


def widen(layout: Layout, rows: Floats, second_moment: Floats, scale: float) -> Widened:
    """Give each of `unseen_factors` one more level, which all its unseen levels share.

    `second_moment` is the posterior mean of the stored coefficients' outer product. `scale` is a
    guess at the sd between levels, which counts while there are few of them.
    """
    factors = unseen_factors(layout, rows)
    rows = rows.copy()
    wider = replace(layout, counts={s: n + (s in factors) for s, n in layout.counts.items()})
    transfer = wider.transfer(layout)
    moment = transfer @ second_moment @ transfer.T
    roots: list[Floats] = [np.zeros((wider.size, 0))]
    for slot in factors:
        rows[:, slot] = np.minimum(rows[:, slot], layout.counts[slot])
        roots.append(_new_level_root(wider, slot, moment, scale))
    return Widened(wider, rows, transfer, np.concatenate(roots, axis=1))


def _new_level_root(layout: Layout, slot: int, moment: Floats, scale: float) -> Floats:
    """A root of the covariance of a factor's last level about the average of the others."""
    n = layout.counts[slot] - 1
    columns, constant = _by_level(layout, slot)
    moments = moment[columns[:, :, None], columns[:, None, :]]
    squared_deviations = moments[:n].sum(axis=0) - n * moments[n]
    covariance = squared_deviations * (1 + 1 / n) / max(n - 1, 1)  # as for one more draw
    covariance += np.outer(constant, constant) * (scale / n) ** 2
    sds = np.sqrt(covariance.diagonal().clip(_TINY))
    values, vectors = np.linalg.eigh(covariance / np.outer(sds, sds))
    root = np.zeros((layout.size, len(values)))
    root[columns[n]] = sds[:, None] * vectors * np.sqrt(values.clip(0))
    return root


def _by_level(layout: Layout, slot: int) -> tuple[Ints, Floats]:
    """Each level's stored columns, and the values there that raise all its rows by one."""
    blocks = [block for block in layout.columns if slot in block.factors]
    lifted = next(block for block in blocks if not block.numerics)
    columns = []
    constant = []
    for block in blocks:
        span = layout.columns[block]
        grid = np.arange(span.start, span.stop).reshape(layout.shape(block))
        own = np.moveaxis(grid, block.factors.index(slot), 0).reshape(layout.counts[slot], -1)
        columns.append(own)
        constant.append(np.full(own.shape[1], float(block == lifted)))
    return np.concatenate(columns, axis=1), np.concatenate(constant)
