"""The columns of `scale(x)` and `poly(x, 2)` in stored powers of x, from the rows' moments."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.coding import Part, Piece
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats

_EXHAUSTED = 1e-13  # of a power's mean square: what rounding leaves if lower powers span it


class Polynomial(NamedTuple):
    """`coefficients` multiply the powers of a stored number, from the constant up.

    `spread` is the root mean square of the highest power, less its fit by the lower ones.
    """

    coefficients: Floats
    spread: float


def of_part(layout: Layout, gram: Floats, block: Block, part: Part) -> Polynomial:
    """A numeric part of a piece that is written in `block`."""
    origin = layout.origin[part.slot]
    n_rows = gram[0, 0]
    powers = range(part.degree + 1)
    columns = [layout.columns[Block(block.factors, (part.slot,) * power)] for power in powers]
    moments = np.array([[gram[i, j].sum() for j in columns] for i in columns]) / n_rows
    monic, spread = _orthogonal(moments, abs(origin) or 1.0)
    if part.scaling in (None, "raw"):
        binomial = [math.comb(part.degree, j) * origin ** (part.degree - j) for j in powers]
        return Polynomial(np.array(binomial), spread)
    divisor = {
        "centred": 1.0,
        "sample sd": spread * math.sqrt(n_rows / (n_rows - 1) if n_rows > 1 else 1.0),
        "population sd": spread,
        "unit length": spread * math.sqrt(n_rows),
    }[part.scaling]
    return Polynomial(monic / divisor, spread)


def margins(layout: Layout, gram: Floats, piece: Piece) -> list[tuple[slice, float]]:
    """Stored columns and weights that sum to the product of the piece's numeric parts."""
    numbers = [part for part in piece.parts if not part.is_factor]
    polynomials = [of_part(layout, gram, piece.block, part).coefficients for part in numbers]
    weights: dict[Block, float] = defaultdict(float)
    for powers in itertools.product(*(range(len(each)) for each in polynomials)):
        slots = [part.slot for part, n in zip(numbers, powers, strict=True) for _ in range(n)]
        weight = math.prod(each[n] for each, n in zip(polynomials, powers, strict=True))
        weights[Block(piece.block.factors, tuple(sorted(slots)))] += weight
    return [(layout.columns[margin], weight) for margin, weight in weights.items()]


def _orthogonal(moments: Floats, size: float) -> tuple[Floats, float]:
    """The monic orthogonal polynomial of the highest degree, and its root mean square.

    With too few distinct values it is zero on every row. A power of the sd then stands in for
    its root mean square, or a power of the number's `size` if that has not varied at all.
    """
    done: list[Floats] = []
    unit = size
    for degree, polynomial in enumerate(np.eye(len(moments))):
        for lower in done:
            polynomial = polynomial - lower * (lower @ moments @ polynomial)
        mean_square = polynomial @ moments @ polynomial
        if mean_square > _EXHAUSTED * moments[degree, degree]:
            spread = math.sqrt(mean_square)
            done.append(polynomial / spread)
        else:
            spread = unit**degree
        if degree == 1:
            unit = spread
    return polynomial, spread
