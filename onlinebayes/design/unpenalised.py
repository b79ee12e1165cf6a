"""Unpenalised pieces written in stored columns, with the scales that standardise them."""

import math

import numpy as np

from onlinebayes.design import polynomials
from onlinebayes.design.blocks import Block
from onlinebayes.design.coding import Piece
from onlinebayes.design.layout import Layout
from onlinebayes.design.splines import line_products
from onlinebayes.numerics.arrays import Floats

_CONSTANT_NUMBER = 1e-14  # a variance below this share of the squared mean is rounding error
_CONSTANT_LINE = 1e-12  # the same for a line, which runs from zero to one
_TWO_VALUED = 0.999  # of the most variance for a mean and a range: only two values reach it
_TINY = 1e-300  # stands in for the rows of an empty cell
_EVERY_ROW = np.ones(1)  # as a share

Cells = list[tuple[int, ...]]


def mean_and_variance(layout: Layout, gram: Floats, block: Block) -> tuple[float, float]:
    """Of a block's product of stored numbers over all rows, whatever their cell."""
    columns = layout.columns[block]
    # A row's B-splines overlap and sum to one, while its cells exclude each other.
    squares = gram[columns, columns].sum() if block.curves else _total(gram.diagonal()[columns])
    mean = _total(gram[0, columns]) / gram[0, 0]
    return mean, max(squares / gram[0, 0] - mean**2, 0.0)


def _total(values: Floats) -> float:
    """Most blocks have one column, and NumPy is slow to start a sum."""
    return math.fsum(values.tolist())


def write_piece(
    layout: Layout, gram: Floats, piece: Piece, levels: Cells, out: Floats
) -> tuple[float, Floats]:
    """Fill a column of `out` with stored coefficients for each of the piece's `levels`.

    Returns the piece's scale, and for each column the share of the rows on which it acts.
    """
    write = _write_lines if piece.lines else _write_cells
    scale, share = write(layout, gram, piece, levels, out)
    for part in (each for each in piece.parts if not each.is_factor):
        slot = part.slot
        if part.scaling is not None:
            polynomial = polynomials.of_part(layout, gram, piece.block, part)
            scale *= polynomial.coefficients[-1]
            if part.degree > 1:
                scale *= polynomial.spread
                continue
        alone = Block(piece.block.factors, (slot,), piece.block.curves)
        mean, variance = mean_and_variance(layout, gram, alone)
        low = layout.low[slot] - layout.origin[slot]
        high = layout.high[slot] - layout.origin[slot]
        if variance <= _CONSTANT_NUMBER * mean**2:
            scale *= abs(layout.origin[slot] + mean) or 1.0
        elif variance >= _TWO_VALUED * (high - mean) * (mean - low):  # a factor in disguise
            scale *= (high - low) / 2
            share = share * 4 * variance / (high - low) ** 2
        else:
            scale *= math.sqrt(variance)
    return scale, share


def _write_cells(
    layout: Layout, gram: Floats, piece: Piece, levels: Cells, out: Floats
) -> tuple[float, Floats]:
    """A piece with no spline has one stored column for each of its own, in each margin."""
    block = piece.block
    is_plain = all(part.scaling is None for part in piece.parts)
    margins = layout.about_zero(block) if is_plain else polynomials.margins(layout, gram, piece)
    if not block.factors:
        for columns, weight in margins:
            out[columns.start, 0] = weight
        return 1.0, _EVERY_ROW
    strides = [math.prod(layout.counts[s] for s in block.factors if s > t) for t in piece.factors]
    cells = np.array([sum(map(int.__mul__, each, strides)) for each in levels], int)
    places = np.arange(len(cells))
    for columns, weight in margins:
        out[columns][cells, places] = weight
    return 1.0, gram[0, layout.columns[Block(block.factors)]][cells] / gram[0, 0]


def _write_lines(
    layout: Layout, gram: Floats, piece: Piece, levels: Cells, out: Floats
) -> tuple[float, Floats]:
    """A product of straight lines is written in B-splines, each line centred in each cell."""
    block = piece.block
    splines = layout.splines(block)
    plain = layout.columns[Block(block.factors, (), block.curves)]
    n_rows = gram[0, 0]
    sums = gram[0, plain].reshape(-1, math.prod([each.size for each in splines]))
    cell_rows = sums.sum(axis=1)
    scale = 1.0
    product: Floats | float = 1.0
    for axis in map(block.curves.index, piece.lines):
        line = line_products(splines, ((axis,),)).ravel()
        means = sums @ line / np.maximum(cell_rows, _TINY)
        product = product * (line - np.minimum(np.maximum(means, 0), 1)[:, None])
        pooled = np.concatenate([line - sums.sum(axis=0) @ line / n_rows] * len(sums))
        variance = pooled @ gram[plain, plain] @ pooled / n_rows
        scale *= math.sqrt(variance) if variance > _CONSTANT_LINE else 1.0
    coefficients = np.asarray(product).reshape(-1, 1)
    share = np.ones(1)
    if piece.factors:
        members = _members(layout, piece, levels)
        coefficients = coefficients * members.repeat(sums.shape[1], axis=0)
        share = cell_rows @ members / n_rows
    for columns, weight in layout.about_zero(block):
        out[columns] = weight * coefficients
    return scale, share


def _members(layout: Layout, piece: Piece, levels: Cells) -> Floats:
    """One where a cell of the piece's block has one of its `levels`, and otherwise zero."""
    counts = layout.shape(piece.block)[:-1]
    members = np.zeros((*counts, len(levels)))
    for column, codes in enumerate(levels):
        code_of = dict(zip(piece.factors, codes, strict=True))
        cells = [code_of.get(slot, slice(None)) for slot in piece.block.factors]
        members[(*cells, column)] = 1
    return members.reshape(math.prod(counts), len(levels))
