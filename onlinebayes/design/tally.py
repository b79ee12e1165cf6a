"""Sums over a smooth's rows in each half of each interval between its knots.

They say where the rows lie, and whether the response bends faster than the knots can follow.
"""

from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.scanning import fill_misfits
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.records import saved

_POINTS = 8  # stand for a bin's rows
_EVEN = (np.arange(_POINTS) - (_POINTS - 1) / 2) / np.arange(_POINTS).std()  # mean 0 and sd 1
_UNIFORM = np.array([1, 1 / 2, 1 / 3])  # the moments of one row spread evenly over a bin


@saved("tally")
@dataclass(frozen=True, eq=False)
class Tally:
    """With u a value's place in its bin, from 0 to 1, and y its response less `centre`:

    - `places` has the sums of 1, u and u² over all rows, as a sample estimates them;
    - `responses` has the sums of 1, u, y and y² over the sample.
    """

    edges: Floats
    places: Floats
    responses: Floats
    centre: float = 0.0

    @staticmethod
    def empty(knots: Floats, centre: float = 0.0) -> "Tally":
        edges = np.empty(2 * len(knots) - 1)
        edges[::2] = knots
        edges[1::2] = knots[:-1] + np.diff(knots) / 2
        return Tally(edges, np.zeros((3, len(edges) - 1)), np.zeros((4, len(edges) - 1)), centre)

    @property
    def mass(self) -> Floats:
        """The rows between each pair of knots."""
        return self.places[0, ::2] + self.places[0, 1::2]

    def bins(self, x: Floats) -> Ints:
        """Values beyond the knots go to the nearest."""
        return self.edges[1:-1].searchsorted(x)

    def added(self, x: Floats, weight: Floats | float, y: Floats | None = None) -> "Tally":
        """With values that each stand for `weight` rows, and with any responses that they have."""
        bins = self.bins(x)
        left = self.edges[bins]
        u = ((x - left) / (self.edges[1:][bins] - left)).clip(0, 1)
        size = len(self.edges) - 1
        ones = np.ones(len(x))
        places = self.places + [np.bincount(bins, weight * v, size) for v in (ones, u, u * u)]
        if y is None:
            return Tally(self.edges, places, self.responses, self.centre)
        y = y - self.centre
        responses = self.responses + [np.bincount(bins, v, size) for v in (ones, u, y, y * y)]
        return Tally(self.edges, places, responses, self.centre)

    def points(self, at_least_one: Bools | bool = False) -> tuple[Floats, Floats]:
        """Weighted points `(bins, points)` with each bin's mass, mean and spread.

        The intervals in `at_least_one` get a row in each bin that the sample has missed.
        """
        missed = (self.places[0] == 0) & np.broadcast_to(at_least_one, len(self.mass)).repeat(2)
        count, first, second = self.places + _UNIFORM[:, None] * missed
        mean, square = np.array([first, second]) / np.where(count > 0, count, 1)
        sd = np.sqrt((square - mean**2).clip(0))
        u = (mean[:, None] + sd[:, None] * _EVEN).clip(0, 1)
        x = self.edges[:-1, None] * (1 - u) + self.edges[1:, None] * u
        return x, np.broadcast_to(count[:, None] / _POINTS, x.shape)

    def on(self, knots: Floats) -> "Tally":
        """Between other knots. The responses of a bin that they cut are dropped."""
        x, weights = self.points()
        moved = Tally.empty(knots, self.centre).added(x.ravel(), weights.ravel())
        bins = moved.bins(x)
        whole = bins[:, 0] == bins[:, -1]
        bins = bins[whole, 0]
        count, u, y, squares = self.responses[:, whole]
        shift = self.edges[:-1][whole] - moved.edges[bins]
        u = (count * shift + u * np.diff(self.edges)[whole]) / np.diff(moved.edges)[bins]
        sums = [np.bincount(bins, each, len(moved.edges) - 1) for each in (count, u, y, squares)]
        return replace(moved, responses=np.array(sums, float))

    def bends(self) -> tuple[Floats, Floats]:
        """For each interval, z scores for a cubic's misfit: over five intervals, and five halves.

        They are zero for an interval that a knot in its middle would leave with an empty half.
        """
        sums = self.responses.copy()
        sums[1] = sums[0] * (self.edges[:-1] - self.edges[0]) + sums[1] * np.diff(self.edges)
        sums[1] /= self.edges[-1] - self.edges[0]
        divisible = np.minimum(sums[0, ::2], sums[0, 1::2]) > 0
        halves = _misfits(sums)
        wholes = _misfits(sums[:, ::2] + sums[:, 1::2])
        return wholes * divisible, np.maximum(halves[::2], halves[1::2]) * divisible


def _misfits(sums: Floats) -> Floats:
    found = np.zeros(sums.shape[1])
    fill_misfits(sums, np.empty(len(found), np.int64), found)
    return found
