"""The unpenalised coefficients: their names, and the scale on which their default prior is N(0, I).

The default prior has three independent parts, none of which depends on units or on row order:

- the mean of the linear predictor over the rows;
- a factor's level effects, exchangeably;
- slopes, with precision R + exp(-n / 2p) I on standardised columns, where R is their correlation
  matrix once all terms of lower order are taken out. R suits collinear columns, and the second
  part suits the first rows.

Slopes by level are contrasts with the reference level, so that each of them pulls on that one's
slope. `loosened` takes the excess away.
"""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlinebayes.design.coding import Piece
from onlinebayes.design.layout import Layout
from onlinebayes.design.penalties import add_to_diagonal
from onlinebayes.design.unpenalised import mean_and_variance, write_piece
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats

__all__ = ["Fixed", "Orders", "cells", "mean_and_variance", "whiten"]

_NULL = 1e-12  # an eigenvalue of R, or a share of the rows, below this is rounding error
_CLEARLY_NOT_NULL = 1e-8  # above this, no eigenvalues need be found
_RIDGE = 1e-11  # lets a regression on collinear columns be solved
_REFINEMENTS = 3  # of that regression: enough to undo the ridge, and the rounding of a far origin
_TIGHTEST = 2.0  # prior sds in a reference level's unit slope: up to five levels stay within it

Orders = Mapping[int, list[int]]
"""Each factor's codes, reference level first."""


class Fixed(NamedTuple):
    """`own` takes gamma to the pieces' own coefficients, and `natural` those to stored ones.

    `transform` is the two in turn. `spans` has each piece's place among its own coefficients, and
    gamma at `constant` adds one to every row. Slopes follow the first `n_levels` of gamma. Each
    column of `shifts` moves the slopes of all of a factor's levels from that of its reference.
    """

    transform: Floats
    natural: Floats
    own: Floats
    spans: list[slice]
    constant: Floats
    n_levels: int
    shifts: Floats

    def loosened(self) -> Floats:
        """The default prior's precision, which holds none of the `shifts` much tighter than one."""
        precision = np.eye(len(self.constant))
        if self.shifts.size:
            directions, lengths, _ = np.linalg.svd(self.shifts, full_matrices=False)
            excess = 1 - (_TIGHTEST / lengths.clip(_TIGHTEST)) ** 2
            precision -= (directions * excess) @ directions.T
        return precision


def cells(piece: Piece, orders: Orders) -> list[tuple[int, ...]]:
    """The levels of `piece.factors` for each of its coefficients. The first varies fastest."""
    if not piece.factors:
        return [()]
    levels = [orders[slot][slot in piece.reduced :] for slot in piece.factors]
    return [cell[::-1] for cell in itertools.product(*levels[::-1])]


def whiten(
    layout: Layout,
    gram: Floats,
    pieces: tuple[Piece, ...],
    orders: Orders,
    level_sums: Floats | None = None,
) -> Fixed:
    """Find the gamma whose default prior is N(0, I), one degree of the numbers at a time.

    `level_sums` are the stored columns' sums in each level of an absorbed factor.
    """
    levels = [cells(piece, orders) for piece in pieces]
    ends = list(itertools.accumulate(map(len, levels)))
    spans = list(map(slice, [0, *ends], ends))
    count = sum(map(len, levels))
    natural = np.zeros((layout.size, count))
    scale = np.ones(count)
    share = np.ones(count)
    degrees = np.zeros(count, int)
    for piece, own, span in zip(pieces, levels, spans, strict=True):
        scale[span], share[span] = write_piece(layout, gram, piece, own, natural[:, span])
        degrees[span] = piece.degree

    n_stored = layout.size
    n_rows = gram[0, 0]
    moments = gram / n_rows
    within = within_levels(gram, level_sums) / n_rows
    regressed = within_levels(gram, level_sums, _RIDGE * n_rows) / n_rows
    n_named = count if level_sums is None else count + len(level_sums) - 1
    both = np.concatenate([natural, np.eye(count)])  # stored above own, so that they move as one
    done = both[:, :0]
    constant = np.zeros(count)
    shifts = _reference_shifts(pieces, spans, orders, scale)
    for degree in sorted(set(degrees.tolist())):
        chosen = degrees == degree
        columns = _residual(both[:, chosen], done, regressed)
        if degree:
            ridge = np.exp(-n_rows * share[chosen] / (2 * n_named))
            root = _slope_root(columns[:n_stored], within, scale[chosen], share[chosen], ridge)
            if shifts.size:
                shifts[chosen] = np.linalg.solve(root, shifts[chosen])
        else:
            mean = moments[0] @ columns[:n_stored]
            root = _level_root(mean, [piece for piece in pieces if not piece.degree], orders)
            constant[: len(mean)] = mean @ root
        done = np.concatenate([done, columns @ root], axis=1)
    n_levels = int((degrees == 0).sum())
    return Fixed(done[:n_stored], natural, done[n_stored:], spans, constant, n_levels, shifts)


def _reference_shifts(
    pieces: tuple[Piece, ...], spans: list[slice], orders: Orders, scale: Floats
) -> Floats:
    """Own coefficients that add one standard slope to all levels of a factor but its reference."""
    found = [np.zeros((len(scale), 0))]
    for piece, span in zip(pieces, spans, strict=True):
        for shifted in sorted(piece.reduced) if piece.degree else ():
            sizes = {s: len(orders[s]) - (s in piece.reduced) for s in piece.factors[::-1]}
            if sizes[shifted] > _TIGHTEST**2:
                factors: list[Floats] = [
                    np.ones((n, 1)) if slot == shifted else np.eye(n) for slot, n in sizes.items()
                ]
                own = functools.reduce(np.kron, factors) / scale[span, None]
                found.append(np.pad(own, ((span.start, len(scale) - span.stop), (0, 0))))
    return np.concatenate(found, axis=1)


def within_levels(gram: Floats, level_sums: Floats | None, ridge: float = 0.0) -> Floats:
    """The cross-products of the columns less their regression on an absorbed factor's levels."""
    if level_sums is None:
        return gram
    return gram - level_sums.T @ level_means(level_sums, ridge)


def level_means(level_sums: Floats, ridge: float = 0.0) -> Floats:
    """Zero for a level with no rows. The first column is the constant, so it counts them."""
    rows = level_sums[:, :1]
    return level_sums / np.where(rows > 0, rows + ridge, np.inf)


def _residual(columns: Floats, done: Floats, moments: Floats) -> Floats:
    """The columns less their regression on `done`."""
    if not done.shape[1]:
        return columns
    weighted = done[: len(moments)].T @ moments
    normal = weighted @ done[: len(moments)]
    add_to_diagonal(normal, _RIDGE)
    inverse = np.linalg.inv(normal)
    for _ in range(_REFINEMENTS):
        columns = columns - done @ (inverse @ (weighted @ columns[: len(moments)]))
    return columns


def _level_root(mean: Floats, pieces: list[Piece], orders: Orders) -> Floats:
    """A root of the prior covariance of the intercept and the level effects."""
    precision = mean[:, None] * mean
    start = 0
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
    return elimination.factorise(precision)[1].T


def _slope_root(
    columns: Floats, moments: Floats, scale: Floats, share: Floats, ridge: Floats
) -> Floats:
    """A root of the prior covariance of the slopes of one degree."""
    standard = columns / (scale * np.sqrt(np.where(share > _NULL, share, 1)))
    correlation = standard.T @ moments @ standard
    balance = 1 / np.sqrt(np.maximum(correlation.diagonal(), 1))  # a model with no intercept
    precision = correlation * (balance[:, None] * balance)
    if not elimination.exceeds(precision, _CLEARLY_NOT_NULL):
        values, vectors = np.linalg.eigh(precision)
        precision = (vectors * np.where(values < _NULL, 1, values)) @ vectors.T
    add_to_diagonal(precision, ridge * balance**2)
    return elimination.factorise(precision)[1].T * (balance / scale)[:, None]
