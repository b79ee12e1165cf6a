"""Forecasts at a level that no row has had: the average level, with the spread between levels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats


class Widened(NamedTuple):
    """Coefficients in `layout` are `transfer @ stored + root @ z`, with z standard normal."""

    layout: Layout
    rows: Floats
    transfer: Floats
    root: Floats


def unseen_factors(layout: Layout, rows: Floats) -> list[int]:
    stored = dict.fromkeys(slot for block in layout.columns for slot in block.factors)
    return [slot for slot in stored if rows[:, slot].max(initial=0) >= layout.counts[slot]]


def widen(layout: Layout, rows: Floats, second_moment: Floats, scale: float) -> Widened:
    """Give each of `unseen_factors` one more level, which all its unseen levels share.

    `second_moment` is the posterior mean of the stored coefficients' outer product. `scale` is a
    guess at the sd between levels, which counts while there are few of them.
    """
    factors, rows = unseen_factors(layout, rows), rows.copy()
    wider = replace(layout, counts={s: n + (s in factors) for s, n in layout.counts.items()})
    transfer = wider.transfer(layout)
    moment = transfer @ second_moment @ transfer.T
    roots = [np.zeros((wider.size, 0))]
    for slot in factors:
        n = layout.counts[slot]
        rows[:, slot] = np.minimum(rows[:, slot], n)
        columns, level = _by_level(wider, slot)
        each = moment[columns[:, :, None], columns[:, None, :]]
        spread = (each[:n].sum(axis=0) - n * each[n]) * (1 + 1 / n) / max(n - 1, 1)
        spread += np.outer(level, level) * (scale / n) ** 2
        balance = np.sqrt(spread.diagonal().clip(1e-300))
        values, vectors = np.linalg.eigh(spread / np.outer(balance, balance))
        roots.append(np.zeros((wider.size, len(values))))
        roots[-1][columns[n]] = balance[:, None] * vectors * np.sqrt(values.clip(0))
    return Widened(wider, rows, transfer, np.concatenate(roots, axis=1))


def _by_level(layout: Layout, slot: int) -> tuple[np.ndarray, Floats]:
    """Each level's stored columns, and the values there that raise all its rows by one."""
    columns, level, found = [], [], False
    for block, span in layout.columns.items():
        if slot in block.factors:
            grid = np.arange(span.start, span.stop).reshape(layout.shape(block))
            columns.append(
                np.moveaxis(grid, block.factors.index(slot), 0).reshape(layout.counts[slot], -1)
            )
            level.append(np.full(columns[-1].shape[1], float(not found and not block.numerics)))
            found = found or not block.numerics
    return np.concatenate(columns, axis=1), np.concatenate(level)
