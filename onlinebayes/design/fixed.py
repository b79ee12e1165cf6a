"""The unpenalised coefficients: their names, and the scale on which their default prior is N(0, I).

The default prior has three independent parts, none of which depends on units or on row order:

- the mean of the linear predictor over the rows;
- a factor's level effects, exchangeably;
- slopes, with precision R + exp(-n / 2p) I on standardised columns, where R is their correlation
  matrix once all terms of lower order are taken out. R suits collinear columns, and the second
  part suits the first rows.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.design.coding import Piece
from onlinebayes.design.layout import Block, Layout
from onlinebayes.numerics.arrays import Floats

_NULL = 1e-12  # an eigenvalue of R below this is rounding error

Orders = Mapping[int, list[int]]
"""Each factor's codes, reference level first."""


class Fixed(NamedTuple):
    """`own` takes gamma to the pieces' own coefficients, and `natural` those to stored ones."""

    transform: Floats
    natural: Floats
    own: Floats
    spans: list[slice]
    constant: Floats


def cells(piece: Piece, orders: Orders) -> list[tuple[int, ...]]:
    """The levels of `piece.factors` for each of its coefficients. The first varies fastest."""
    levels = [orders[slot][slot in piece.reduced :] for slot in piece.factors]
    return [cell[::-1] for cell in itertools.product(*levels[::-1])]


def mean_and_variance(layout: Layout, gram: Floats, block: Block) -> tuple[float, float]:
    """Of a block's stored value over all rows, whatever their cell."""
    columns = layout.columns[block]
    mean = gram[0, columns].sum() / gram[0, 0]
    return mean, max(gram.diagonal()[columns].sum() / gram[0, 0] - mean**2, 0.0)


def whiten(layout: Layout, gram: Floats, pieces: tuple[Piece, ...], orders: Orders) -> Fixed:
    every = [cells(piece, orders) for piece in pieces]
    ends = list(itertools.accumulate(map(len, every)))
    spans = list(map(slice, [0, *ends], ends))
    count, n = sum(map(len, every)), gram[0, 0]
    natural, scale, share = np.zeros((layout.size, count)), np.ones(count), np.ones(count)
    degree = np.zeros(count, int)
    for piece, levels, span in zip(pieces, every, spans, strict=True):
        describe = _product if piece.smooth < 0 else _line
        scale[span], share[span] = describe(layout, gram, piece, levels, natural[:, span])
        degree[span] = len(piece.numerics)
    both = np.concatenate([natural, np.eye(count)])  # stored above own, so that they move as one
    size, moments = layout.size, gram / n
    done, constant = both[:, :0], np.zeros(count)
    for stage in sorted(set(degree.tolist())):
        chosen = degree == stage
        columns = _residual(both[:, chosen], done, moments)
        if stage:
            ridge = np.exp(-n * share[chosen] / (2 * count))
            root = _slope_root(columns[:size], moments, scale[chosen], share[chosen], ridge)
        else:
            mean = moments[0] @ columns[:size]
            root = _level_root(mean, [piece for piece in pieces if not piece.numerics], orders)
            constant[: len(mean)] = mean @ root
        done = np.concatenate([done, columns @ root], axis=1)
    return Fixed(done[:size], natural, done[size:], spans, constant)


def _product(
    layout: Layout, gram: Floats, piece: Piece, levels: list[tuple[int, ...]], out: Floats
) -> tuple[float, Floats]:
    """Write a piece's stored coefficients. Returns its scale, and the share of rows it acts on."""
    block = Block(tuple(sorted(piece.factors)), piece.numerics)
    strides = [math.prod(layout.counts[s] for s in block.factors if s > t) for t in piece.factors]
    cell = np.array([sum(map(int.__mul__, each, strides)) for each in levels], int)
    for margin in block.margins():
        origins = [layout.origin[slot] for slot in block.numerics if slot not in margin.numerics]
        out[layout.columns[margin].start + cell, np.arange(len(cell))] = math.prod(origins)
    scale, share = 1.0, gram[0, layout.columns[Block(block.factors)].start + cell] / gram[0, 0]
    for slot in block.numerics:
        mean, variance = mean_and_variance(layout, gram, Block(block.factors, (slot,)))
        low, high = layout.low[slot] - layout.origin[slot], layout.high[slot] - layout.origin[slot]
        if variance <= 1e-14 * mean**2:
            scale *= abs(layout.origin[slot] + mean) or 1.0
        elif variance >= 0.999 * (high - mean) * (mean - low):  # two values: a factor in disguise
            scale *= (high - low) / 2
            share = share * 4 * variance / (high - low) ** 2
        else:
            scale *= math.sqrt(variance)
    return scale, share


def _line(
    layout: Layout, gram: Floats, piece: Piece, levels: list[tuple[int, ...]], out: Floats
) -> tuple[float, Floats]:
    """The same for a smooth's straight line, centred in each group."""
    block = next(each for each in layout.terms if each.curve == piece.smooth)
    columns, line = layout.columns[block], layout.curves[piece.smooth].spline.line
    sums = gram[0, columns].reshape(-1, len(line))
    sizes = sums.sum(axis=1)
    centred = line - (sums @ line / np.maximum(sizes, 1e-300)).clip(0, 1)[:, None]
    if piece.factors:
        share = sizes[[level for (level,) in levels]] / gram[0, 0]
        for place, (level,) in enumerate(levels):
            out[columns.start + level * len(line) :, place][: len(line)] = centred[level]
    else:
        share, out[columns, 0] = np.ones(1), centred.ravel()
    pooled = np.tile(line - sums.sum(axis=0) @ line / gram[0, 0], len(sums))
    variance = pooled @ gram[columns, columns] @ pooled / gram[0, 0]
    return (math.sqrt(variance) if variance > 1e-12 else 1.0), share


def _residual(columns: Floats, done: Floats, moments: Floats) -> Floats:
    """Less their regression on `done`. Repeated, since a far origin leaves rounding error."""
    if not done.shape[1]:
        return columns
    weighted = done[: len(moments)].T @ moments
    inverse = np.linalg.inv(weighted @ done[: len(moments)] + 1e-11 * np.eye(done.shape[1]))
    for _ in range(3):
        columns = columns - done @ (inverse @ (weighted @ columns[: len(moments)]))
    return columns


def _level_root(mean: Floats, pieces: list[Piece], orders: Orders) -> Floats:
    precision, start = np.outer(mean, mean), 0
    for piece in pieces:
        factors: list[Floats] = [
            np.eye(len(orders[slot]) - 1) - 1 / len(orders[slot])
            if slot in piece.reduced
            else np.eye(len(orders[slot]))
            for slot in piece.factors[::-1]
        ]
        own = functools.reduce(np.kron, factors) if factors else np.ones((1, 1))
        stop = start + len(own)
        precision[start:stop, start:stop] += own if piece.reduced else own - 1 / len(own)
        start = stop
    return np.linalg.inv(np.linalg.cholesky(precision)).T


def _slope_root(
    columns: Floats, moments: Floats, scale: Floats, share: Floats, ridge: Floats
) -> Floats:
    standard = columns / (scale * np.sqrt(np.where(share > 1e-12, share, 1)))
    correlation = standard.T @ moments @ standard
    balance = 1 / np.sqrt(np.maximum(correlation.diagonal(), 1))  # a model with no intercept
    values, vectors = np.linalg.eigh(correlation * np.outer(balance, balance))
    precision = (vectors * np.where(values < _NULL, 1, values)) @ vectors.T
    precision += np.diag(ridge * balance**2)
    return np.linalg.inv(np.linalg.cholesky(precision)).T * (balance / scale)[:, None]
