"""Matrix products for kernels, a block of four lines by sixteen columns at a time.

BLAS is slow to start, and cannot take a sparse part in the same pass. With tens of columns this is
several times as quick, and with hundreds it is about as quick.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import has_wide_registers, inline
from onlinebayes.numerics.lanes import LANES, add_to, lane, load, store

LINES = 4
PANEL = 2 * LANES
"""A block has so many lines and columns. Its eight sums keep a processor's multipliers busy."""

_NEXT = int(has_wide_registers())  # with narrower ones, only half of those sums fit at a time


def aligned_zeros(shapes: Sequence[tuple[int, ...]]) -> Iterator[Floats]:
    """An array of each shape, in which each cell of lanes fills one cache line."""
    sizes = [math.prod(shape) for shape in shapes]
    block = np.zeros(sum(sizes) + LANES)
    start = -block.ctypes.data // block.itemsize % LANES
    for size, shape in zip(sizes, shapes, strict=True):
        yield block[start : start + size].reshape(shape)
        start += size


def padded_width(width: int) -> int:
    """An odd number of cells, since lines a power of two apart evict each other from the cache."""
    return (math.ceil(width / LANES) | 1) * LANES


@inline
def add_block(
    left: Floats, right: Floats, inner: tuple[int, int], line: int, column: int, out: Floats
) -> None:
    """The block of `out` with this corner gains `left @ right`, over the `inner` range.

    The lines of `right` and of `out` must be whole cells.
    """
    for cell in range(column // LANES, (column + PANEL) // LANES, 1 + _NEXT):
        _add_cells(left, right, inner, line, cell, out)


@inline
def _add_cells(
    left: Floats, right: Floats, inner: tuple[int, int], line: int, cell: int, out: Floats
) -> None:
    """One cell of each line, and the `_NEXT` one. If that is the same, the compiler drops it."""
    step = right.shape[1] // LANES
    down = out.shape[1] // LANES
    corner = line * down + cell
    a0, a1 = load(out, corner), load(out, corner + _NEXT)
    b0, b1 = load(out, corner + down), load(out, corner + down + _NEXT)
    c0, c1 = load(out, corner + 2 * down), load(out, corner + 2 * down + _NEXT)
    d0, d1 = load(out, corner + 3 * down), load(out, corner + 3 * down + _NEXT)
    for k in range(inner[0], inner[1]):
        low = load(right, k * step + cell)
        high = load(right, k * step + cell + _NEXT)
        a = left[np.uint64(line), np.uint64(k)]
        b = left[np.uint64(line + 1), np.uint64(k)]
        c = left[np.uint64(line + 2), np.uint64(k)]
        d = left[np.uint64(line + 3), np.uint64(k)]
        a0, a1 = a0 + a * low, a1 + a * high
        b0, b1 = b0 + b * low, b1 + b * high
        c0, c1 = c0 + c * low, c1 + c * high
        d0, d1 = d0 + d * low, d1 + d * high
    _store_pair(out, corner, a0, a1)
    _store_pair(out, corner + down, b0, b1)
    _store_pair(out, corner + 2 * down, c0, c1)
    _store_pair(out, corner + 3 * down, d0, d1)


@inline
def _store_pair(out: Floats, cell: int, low: Any, high: Any) -> None:
    store(out, cell, low)
    if _NEXT:
        store(out, cell + 1, high)


@inline
def add_line(source: Floats, scale: float, width: int, out: Floats) -> None:
    """`out` gains `scale` times `source`, in its first `width` columns, which are whole cells."""
    for cell in range(width // LANES):
        add_to(out, cell, scale * load(source, cell))


@inline
def total_of_four(lanes: Any) -> float:
    """Of the first four lanes."""
    return (lane(lanes, 0) + lane(lanes, 2)) + (lane(lanes, 1) + lane(lanes, 3))


@inline
def total(lanes: Any) -> float:
    upper = (lane(lanes, 4) + lane(lanes, 6)) + (lane(lanes, 5) + lane(lanes, 7))
    return total_of_four(lanes) + upper
