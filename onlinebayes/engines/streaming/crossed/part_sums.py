"""Matrix sites in tiers. Each is summed as a few scalar ones, in combinations of its predictors."""

from collections.abc import Sequence

import numpy as np

from onlinebayes.engines.streaming.crossed.fit import Sites
from onlinebayes.engines.streaming.crossed.priors import CellPriors
from onlinebayes.engines.streaming.crossed.rows import TieredRows
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.parts.curvature import lifted_groups
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.tiered.pattern import by_cell, read_blocks, write_blocks


def summed(
    rows: TieredRows,
    constants: Sequence[float],
    means: Floats,
    sites: Sites,
    n_probes: int,
    floors: bool,
) -> TierSums:
    """Of weighted sites about these means. If it `floors`, none curves upward."""
    parts = np.array(rows.layouts.parts)
    slopes, curvatures, directions = _split(parts, *sites)
    if floors:
        curvatures = np.where(curvatures * rows.weights > 0, curvatures, 0.0)
    moved = means - constants
    moved[:, MEAN] -= rows.layouts.layouts[0].offset(rows.rows)
    slopes += curvatures * np.einsum("sik,ik->si", directions, moved[:, parts])
    frozen = [each.occupied for each in rows.sealed]
    return rows.summed(slopes, curvatures, directions, frozen, n_probes)


def lift(sums: TierSums, rows: TieredRows, priors: CellPriors, effects: Floats) -> None:
    """In place, as `parts.curvature` mends groups. The sums have no priors in them yet."""
    for span, (_, precisions) in zip(rows.design.spans, priors, strict=True):
        lower = read_blocks(sums.blocks, span)
        linear = by_cell(sums.border, span)[:, :, -1:]
        cells = np.concatenate([lower + np.tril(lower, -1).mT, linear], axis=2)
        widest = np.linalg.inv(precisions.min(axis=0))
        cells = lifted_groups(cells, widest, by_cell(effects, span))
        write_blocks(sums.blocks, span, cells[:, :, :-1])
        linear[:] = cells[:, :, -1:]


@kernel
def _split(parts: Ints, slopes: Floats, curvatures: Floats) -> tuple[Floats, Floats, Floats]:
    """Each site's slopes, curvatures and directions, by elimination on the largest pivot left.

    They stand in the order of the parts, so that each keeps its probes' noise as the pivots change.
    """
    count = len(parts)
    along = np.empty((count, len(slopes)))
    pivots = np.empty((count, len(slopes)))
    directions = np.zeros((count, len(slopes), count))
    left = np.empty((count, count + 1))
    order = np.arange(count)
    for i in range(len(slopes)):
        for k in range(count):
            order[k] = k
            left[k, count] = slopes[i, parts[k]]
            for n in range(count):
                left[k, n] = curvatures[i, parts[k], parts[n]]
        for site in range(count):
            for j in range(site + 1, count):
                if abs(left[order[j], order[j]]) > abs(left[order[site], order[site]]):
                    order[site], order[j] = order[j], order[site]
            k = order[site]
            along[k, i] = left[k, count]
            pivots[k, i] = left[k, k]
            directions[k, i, k] = 1.0
            for j in range(site + 1, count):
                n = order[j]
                share = directions[k, i, n] = left[n, k] / left[k, k] if left[k, k] else 0.0
                for column in range(count + 1):
                    left[n, column] -= share * left[k, column]
    return along, pivots, directions
