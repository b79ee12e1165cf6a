"""The loops behind `Tally` and `Curve`, which every row of a smooth with free knots passes."""

import math

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel

_CROWD_ROWS = 128  # between looks for a crowded interval
_CROWDED = 3  # times its usual share of the rows, or an even share if that is more
_FEWEST_RESPONSES = 6  # in a bin, for their mean to be near normal
_STENCIL = 5  # so many means have one contrast that every cubic leaves at zero
_ROUNDING = 1e-12  # of the responses' mean square: a smaller variance is noise in the sums


@inline
def _bin(edges: Floats, x: float) -> int:
    low = 0
    size = len(edges) - 1
    while size > 1:
        half = size // 2
        low += half * (x > edges[low + half])
        size -= half
    return low


@kernel
def scan(
    rows: Floats,
    slots: Ints,
    is_count: bool,
    position: int,
    stride: int,
    even_share: float,
    waiting: Floats,
    edges: Floats,
    centre: float,
    places: Floats,
    responses: Floats,
    shares: Floats,
    outliers: Ints,
) -> tuple[int, int, bool]:
    """Tally rows, the first of which is at `position`, until `outliers` is full of their indices.

    `slots` are those of x, and of any response and its offsets. `waiting` has the ends of the
    stretches whose values are outliers. It also stops when it finds an interval crowded, and sets
    its share to zero. With an `even_share` of zero, any value with no knot does that to them all.
    Returns the numbers of rows taken and of outliers, and whether it stopped for a crowd.
    """
    n_outliers = 0
    next_sampled = -position % stride
    for i in range(len(rows)):
        x = rows[i, slots[0]]
        is_outlier = x < edges[0] or x > edges[-1]
        for end in range(0, len(waiting), 2):
            is_outlier |= waiting[end] < x < waiting[end + 1]
        if is_outlier:
            outliers[n_outliers] = i
            n_outliers += 1
        crowded = False
        if i == next_sampled:
            next_sampled += stride
            if not is_outlier:
                place = _bin(edges, x)
                u = (x - edges[place]) / (edges[place + 1] - edges[place])
                places[0, place] += stride
                places[1, place] += stride * u
                places[2, place] += stride * u * u
                if len(slots) > 1:
                    y = math.log1p(rows[i, slots[1]]) if is_count else rows[i, slots[1]]
                    for offset in range(2, len(slots)):
                        y -= rows[i, slots[offset]]
                    responses[0, place] += 1
                    responses[1, place] += u
                    responses[2, place] += y - centre
                    responses[3, place] += (y - centre) * (y - centre)
                crowded = not even_share and x != edges[0] and x != edges[place // 2 * 2 + 2]
                for j in range(len(shares) * crowded):
                    shares[j] = 0.0
        if even_share and not (position + i + 1) % _CROWD_ROWS:
            for j in range(len(shares)):
                limit = _CROWDED * max(shares[j], even_share) * (position + i + 1)
                if shares[j] and places[0, 2 * j] + places[0, 2 * j + 1] > limit:
                    shares[j] = 0.0
                    crowded = True
        if crowded or n_outliers == len(outliers):
            return i + 1, n_outliers, crowded
    return len(rows), n_outliers, False


@kernel
def fill_misfits(sums: Floats, used: Ints, found: Floats) -> None:
    """For each bin, the largest |z| of a fourth divided difference of means that takes it in.

    `sums` are each bin's of 1, x, y and y². `used` is room for as many indices.
    """
    n_used = 0
    for place in range(len(found)):
        used[n_used] = place
        n_used += sums[0, place] >= _FEWEST_RESPONSES
    for first in range(n_used - _STENCIL + 1):
        difference = pooled = own = by_count = 0.0
        for a in range(first, first + _STENCIL):
            count = sums[0, used[a]]
            divisor = 1.0
            for b in range(first, first + _STENCIL):
                if b != a:
                    divisor *= sums[1, used[a]] / count - sums[1, used[b]] / sums[0, used[b]]
            contrast = 1 / divisor if divisor else 0.0
            mean = sums[2, used[a]] / count
            square = sums[3, used[a]] / count
            variance = (square - mean * mean) * count / (count - 1) + _ROUNDING * square
            difference += contrast * mean
            pooled += variance / _STENCIL
            own += contrast * contrast * variance / count
            by_count += contrast * contrast / count
        # A bin of rare events may show no spread by chance, so it borrows its neighbours'.
        variance = max(own, pooled * by_count)
        for a in range(first, first + _STENCIL * (variance > 0)):
            found[used[a]] = max(found[used[a]], abs(difference) / math.sqrt(variance))
