"""Cubic B-splines on given knots, with O'Sullivan's penalty, the integral of f''²."""

import functools
from dataclasses import dataclass

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

REACH = 0.5
"""Past its end knots a curve runs straight for this share of their span, and then flat."""

_UNSEEN = 1e-6  # of the largest singular value: the points say nothing of such a direction

# A cubic is known by its values at four points, and this matrix turns those into its powers.
_POINTS = np.linspace(0, 1, 4)
_TO_POWERS = np.linalg.inv(np.vander(_POINTS, increasing=True))


@saved("spline")
@dataclass(frozen=True, eq=False)
class Spline:
    """A periodic spline's knots are even, and run from zero to the period."""

    knots: Floats
    periodic: bool = False

    @property
    def size(self) -> int:
        """The number of B-splines."""
        return len(self.knots) + (-1 if self.periodic else 2)

    def equals(self, other: "Spline") -> bool:
        return self is other or np.array_equal(self.knots, other.knots)

    @functools.cached_property
    def _padded(self) -> Floats:
        """The knots with three more at each end, less the first knot."""
        knots = self.knots - self.knots[0]
        steps = knots[1] * np.arange(1, 4) * self.periodic
        return np.concatenate([-steps[::-1], knots, knots[-1] + steps])

    @functools.cached_property
    def line(self) -> Floats:
        """The coefficients of the straight line from 0 at the first knot to 1 at the last."""
        padded = self._padded
        return (padded[1:-3] + padded[2:-2] + padded[3:-1]) / (3 * padded[-1])

    @functools.cached_property
    def centres(self) -> Floats:
        """Greville's points: a B-spline's coefficient is near the curve's value at its own."""
        return self.knots[0] + self.line * (self.knots[-1] - self.knots[0])

    @functools.cached_property
    def pieces(self) -> tuple[Floats, Floats]:
        """The edges of the polynomial pieces, and `powers[piece, power, spline]` on [0, 1].

        The first and the last piece are the straight runs beyond the knots.
        """
        inner = _TO_POWERS @ _de_boor(self._padded)
        widths = np.diff(self.knots)
        reach = REACH * (self.knots[-1] - self.knots[0])
        # At an end knot the outer B-spline is one, and it and the next have slopes of ±3 / width.
        left, right = np.zeros((2, 1, 4, 4))
        left[0, 1, :2] = np.array([-3, 3]) * reach / widths[0]
        left[0, 0] = [1, 0, 0, 0] - left[0, 1]
        right[0, 0, 3] = 1
        right[0, 1, 2:] = np.array([-3, 3]) * reach / widths[-1]
        edges = np.concatenate([[self.knots[0] - reach], self.knots, [self.knots[-1] + reach]])
        return edges, np.concatenate([left, inner, right])

    @functools.cached_property
    def support(self) -> Ints:
        """The four B-splines of each piece. The straight runs share those of their neighbours."""
        first = np.array([0, *range(len(self.knots) - 1), len(self.knots) - 2], np.int64)
        return (first[:, None] + np.arange(4)) % self.size  # a periodic spline comes round again

    @functools.cached_property
    def overlaps(self) -> Floats:
        """The integrals of the B-splines' products, from the first knot to the last."""
        powers = self.pieces[1][1:-1]
        of_powers = 1 / (1 + np.add.outer(range(4), range(4)))
        by_piece = np.diff(self.knots)[:, None, None] * (powers.mT @ of_powers @ powers)
        found = np.zeros((self.size, self.size))
        np.add.at(found, (self.support[1:-1, :, None], self.support[1:-1, None]), by_piece)
        return found

    def between(self, low: float, high: float) -> Ints:
        """The B-splines that are zero outside this range. They have no part in a straight run."""
        edges, powers = self.pieces
        is_outside = (edges[:-1] < low) | (edges[1:] > high)
        is_outside[[0, -1]] = True
        reaching = self.support[is_outside][powers[is_outside].any(axis=1)]
        return np.setdiff1d(np.arange(self.size), reaching)

    def transfer(self, source: "Spline") -> Floats:
        """Takes coefficients on `source` to those here, by interpolation.

        It is exact between our end knots if `source` covers them and has no knot that we lack.
        """
        if self.equals(source):
            return np.eye(self.size)
        points, values = self._collocation
        return np.linalg.solve(values, source._matrix(points))

    @functools.cached_property
    def _collocation(self) -> tuple[Floats, Floats]:
        """The `centres`, which determine a curve, and each B-spline's value at them."""
        return self.centres, self._matrix(self.centres)

    def projection(self, source: "Spline", x: Floats, weights: Floats) -> Floats:
        """As `transfer`, by least squares at weighted points, and by interpolation elsewhere."""
        interpolated = self.transfer(source)
        roots = np.sqrt(weights)[:, None]
        ours = roots * self._matrix(x)
        misfit = roots * source._matrix(x) - ours @ interpolated
        return interpolated + np.linalg.lstsq(ours, misfit, rcond=_UNSEEN)[0]

    def _matrix(self, x: Floats) -> Floats:
        """Each B-spline's value at each point."""
        edges, powers = self.pieces
        x = np.minimum(np.maximum(x, edges[0]), edges[-1])
        piece = edges[1:-1].searchsorted(x, "right")
        left = edges[piece]
        u = ((x - left) / (edges[piece + 1] - left))[:, None]
        constant, linear, square, cube = powers[piece].swapaxes(0, 1)
        matrix = np.zeros((len(x), self.size))
        places = np.arange(len(x))[:, None], self.support[piece]
        matrix[places] = constant + u * (linear + u * (square + u * cube))
        return matrix

    @functools.cached_property
    def wiggles(self) -> Floats:
        """Z such that the curve with coefficients Z u has a penalty proportional to |u|².

        Built by integrating f'' twice, which stays accurate on very uneven knots.
        """
        if self.periodic:
            identity = np.eye(self.size)
            shift = np.roll(identity, 1, axis=0)
            second_difference = shift + shift.T - 2 * identity
            overlaps = shift + shift.T + 4 * identity
            values, vectors = np.linalg.eigh(second_difference @ overlaps @ second_difference)
            return vectors[:, 1:] / np.sqrt(values[1:])
        padded = self._padded / self._padded[-1]
        widths = np.diff(padded[2:-2])
        # f'' is piecewise linear. These are the integrals of products of its hat functions.
        overlaps = np.diag((widths[:-1] + widths[1:]) / 3) + np.diag(widths[1:-1] / 6, -1)
        curvature = np.linalg.inv(np.linalg.cholesky(overlaps)).T
        slopes = _integrate(curvature * ((padded[4:-2] - padded[2:-4]) / 2)[:, None])
        return _integrate(slopes * ((padded[4:-1] - padded[1:-4]) / 3)[:, None])


@functools.lru_cache(maxsize=256)
def line_products(splines: tuple[Spline, ...], sets: tuple[tuple[int, ...], ...]) -> Floats:
    """Coefficients in the product of the splines, with a column for each set of them.

    A column's function is straight along the splines in its set, and flat along the others.
    """
    columns = []
    for straight in sets:
        along = [s.line if j in straight else np.ones(s.size) for j, s in enumerate(splines)]
        columns.append(functools.reduce(np.kron, along))
    return np.column_stack(columns)


def _integrate(steps: Floats) -> Floats:
    """Running sums down the rows, from zero."""
    return np.concatenate([np.zeros_like(steps[:1]), np.cumsum(steps, axis=0)])


def _de_boor(padded: Floats) -> Floats:
    """`values[interval, point, spline]` of the four splines that are not zero there."""
    start = np.arange(3, len(padded) - 4)[:, None]
    gaps = padded[start + np.arange(-2, 4)[:, None, None]] - padded[start]
    step = gaps[3] * _POINTS
    left = step - gaps[2::-1]
    right = gaps[3:] - step
    values = [np.ones_like(step)]
    for degree in range(1, 4):
        carried = np.zeros_like(step)
        for j in range(degree):
            share = values[j] / (right[j] + left[degree - 1 - j])
            values[j] = carried + right[j] * share
            carried = left[degree - 1 - j] * share
        values.append(carried)
    return np.stack(values, axis=-1)
