"""Penalised coefficients, scaled so that each block of them is N(0, sd² I)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis

# Ridges that let a regression on collinear or empty columns be solved, and are otherwise unfelt:
_OWN_RIDGE = 1e-12  # of a column's own sum of squares
_SHARED_RIDGE = 1e-14  # of the largest one
_TINY = 1e-300


class Penalty(NamedTuple):
    """A penalised block as a term states it. The first three fields are those of `Penalised`.

    `root` takes its part of gamma to the coefficients of `block`, from column `first` of that on,
    with the block's numbers taken about `centre`. A smooth has `gram`, the cross-products of
    those columns, under which `root` is orthogonal to all that the term leaves unpenalised.
    In a `tier`, it serves each cell of those factors, and has no part in gamma.
    """

    name: str
    kind: Literal["smooth", "group"]
    position: int
    block: Block
    root: Floats
    first: int = 0
    gram: Floats | None = None
    centre: float = 0.0
    tier: tuple[int, ...] = ()


class Penalised(NamedTuple):
    """Coefficients `start:stop` of gamma are N(0, sd² I), and `name` is that sd's in summaries.

    They move only the `stored` columns. A smooth's sd is the prior root mean square of what they
    add to a row. `position` is a group term's place among the formula's groups, or the place in
    the layout of a curve along which a smooth bends: one that could take more knots, if any can.
    """

    name: str
    term: str
    kind: Literal["smooth", "group"]
    position: int
    start: int
    stop: int
    stored: slice


def spline_penalties(
    basis: Basis, block: Block, free: Floats, wiggles: Mapping[str, Floats]
) -> Iterator[Penalty]:
    """One for each cell of the block and each of `wiggles`, less their fit by the `free` columns.

    All cells share a scale, which gives the wiggles a mean square of one over all rows.
    """
    grams = _cell_grams(basis, block)
    total = sum(grams[1:], grams[0])
    mean_square = (total.sum() / basis.gram[0, 0] or 1.0) if block.numerics else 1.0
    pooled = _with_spread_row(total, mean_square)
    n_rows = pooled.sum() / mean_square

    def residual(columns: Floats, gram: Floats) -> Floats:
        return columns - free @ regress(free, gram, columns)

    typical = {name: residual(columns, pooled) for name, columns in wiggles.items()}
    scales = {name: math.sqrt((z * (pooled @ z)).sum() / n_rows) for name, z in typical.items()}
    for label, codes in basis.cells(block):
        cell = basis.layout.cell(block, codes)
        gram = pooled if len(grams) == 1 else _with_spread_row(grams[cell], mean_square)
        for name, columns in wiggles.items():
            root = typical[name] if gram is pooled else residual(columns, gram)
            yield Penalty(
                name=f"sd({name})" if label is None else f"sd({name}[{label}])",
                kind="smooth",
                position=block.curves[0],
                block=block,
                root=root / scales[name],
                first=cell * len(gram),
                gram=gram,
            )


def _with_spread_row(gram: Floats, mean_square: float) -> Floats:
    """One more row, spread over all the coefficients, gives a fit to a cell with few or none."""
    gram = gram.copy()
    add_to_diagonal(gram, mean_square / len(gram))
    return gram


def _cell_grams(basis: Basis, block: Block) -> list[Floats]:
    """The cross-products of each cell's columns, with the numbers taken about zero."""
    layout = basis.layout
    columns = layout.columns[block]
    width = layout.shape(block)[-1]
    whole = basis.gram[columns, columns]
    if block.numerics:
        margins = layout.about_zero(block)
        whole = np.sum([a * b * basis.gram[i, j] for i, a in margins for j, b in margins], axis=0)
    return [whole[at : at + width, at : at + width] for at in range(0, len(whole), width)]


def add_to_diagonal(matrix: Floats, values: Floats | float) -> None:
    matrix.flat[:: len(matrix) + 1] += values


def regress(columns: Floats, gram: Floats, targets: Floats) -> Floats:
    """Least squares of functions `targets` on functions `columns`, over the rows behind `gram`."""
    weighted = columns.T @ gram
    normal = weighted @ columns
    squares = normal.diagonal()
    add_to_diagonal(normal, _OWN_RIDGE * squares + _SHARED_RIDGE * max(squares, default=0) + _TINY)
    return np.linalg.solve(normal, weighted @ targets)
