"""Whether a smooth's whole numbers count the passing of time, and by what step.

An age or an hour moves the counts smoothly from one value to the next. Days do not: the rows
that are tied at one day share a shock. Days also come in order, or else in every series alike.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

_MOST_VALUES = 512  # only the smallest are kept, which are the same in any order of rows
_MOST_ROWS = 2**18  # that are tallied, so that a long batch costs little
_FIRST_VALUES = 64  # rows in order are tallied through so many values, however wide the panel
_FEWEST = 8  # values: more than a week has days
_FEWEST_UNORDERED = 32  # more than a month has, as such a cycle may be rough and still recur
_LEAST_ROUGHNESS = 1.25  # of the means, over that of noise: a smaller shock is not chased far
_SIGNIFICANT = 2.5  # sds of that ratio's log, each 1 / sqrt(values), if the rows are no panel
_FLAT = 4.0  # the means' range over their second differences: twice that of noise, so no trend
_EVEN_ROWS = 0.3  # of the change from one value's rows to the next that chance would give
_TRIMMED = 8  # one in so many differences is left out of their size, so that a jump is no shock
_NORMAL_SIZE = 0.63  # what that leaves of a standard normal's

_ROWS, _SUM, _SQUARES, _CONTRAST = range(4)

SMOOTH, ROUGH, TIMES = range(3)
"""The kinds of values. Rough ones may be days, or may recur, as the hours of a shop do. Times also
come as days would."""


@saved("ties")
@dataclass(frozen=True, eq=False)
class Ties:
    """For each of the `values`, `sums` of 1, z, z² and ±z, where z is log(y + 1) less any offset.

    The sign splits the groups in two. `response` is the slot of y. `latest` is the last value while
    none has been less than the one before, and then infinite. Once the values are dropped, only
    their `verdict` is left: the `step`, and their `kind`.
    """

    response: int
    values: Floats
    sums: Floats
    latest: float = -np.inf
    n_rows: int = 0
    verdict: tuple[float, int] = 0.0, SMOOTH

    @staticmethod
    def empty(response: int) -> "Ties":
        return Ties(response, np.empty(0), np.empty((4, 0)))

    def grow(
        self, rows: Floats, slot: int, offsets: tuple[int, ...], group: int | None
    ) -> "Ties | None":
        """After these coded rows; or None, once a value is no whole number."""
        if rows[0, slot] % 1:
            return None
        n_ordered = 0
        latest = self.latest
        if latest < np.inf:
            falls = np.diff(rows[:, slot], prepend=latest) < 0
            n_ordered = int(falls.argmax()) if falls.any() else len(rows)
            latest = np.inf if falls.any() else float(rows[-1, slot])
        n_wanted = max(_MOST_ROWS - self.n_rows, 0)
        if n_ordered > n_wanted:
            n_wanted = max(n_wanted, self._among_first(rows[:n_ordered, slot]))
        rows = rows[:n_wanted]
        x = rows[:, slot]
        if (x != np.rint(x)).any():
            return None
        z = np.log1p(rows[:, self.response]) - rows[:, list(offsets)].sum(axis=1)
        signed = z if group is None else np.where(rows[:, group].astype(np.intp) & 1, z, -z)
        return self._with(x, [np.ones(len(x)), z, z * z, signed], latest, len(x))

    def _among_first(self, x: Floats) -> int:
        """How many of these rising values are among the `_FIRST_VALUES`."""
        values = np.union1d(self.values, np.append(x[:-1][x[:-1] != x[1:]], x[-1]))
        return int(x.searchsorted(values[:_FIRST_VALUES][-1], "right"))

    def joined(self, later: "Ties") -> "Ties":
        is_ordered = self.latest <= later.values.min(initial=np.inf)
        latest = later.latest if is_ordered else np.inf
        return self._with(later.values, list(later.sums), latest, later.n_rows)

    def _with(self, x: Floats, sums: list[Floats], latest: float, n_rows: int) -> "Ties":
        values = np.unique(np.concatenate([self.values, x]))[:_MOST_VALUES]
        size = len(values)
        places = values.searchsorted(x)
        total = np.array([np.bincount(places, each, size + 1)[:size] for each in sums], float)
        old = values.searchsorted(self.values)
        total[:, old[old < size]] += self.sums[:, old < size]
        return Ties(self.response, values, total, latest, self.n_rows + n_rows)

    def settled(self) -> "Ties":
        """With none of the rows' values."""
        return replace(Ties.empty(self.response), verdict=(self.step, self.kind))

    @functools.cached_property
    def step(self) -> float:
        """The usual one from a value to the next, or zero."""
        return float(np.median(np.diff(self.values))) if len(self.values) > 1 else self.verdict[0]

    @functools.cached_property
    def kind(self) -> int:
        rows = self.sums[_ROWS]
        if len(rows) < _FEWEST:
            return self.verdict[1]
        if rows.sum() < 2 * len(rows) or (roughness := self._roughness()) <= _LEAST_ROUGHNESS:
            return SMOOTH
        is_panel = _size(np.diff(rows) / np.sqrt(2 * rows[1:])) < _EVEN_ROWS * _NORMAL_SIZE
        is_ordered = self.latest < np.inf
        if is_panel and (is_ordered or len(rows) >= _FEWEST_UNORDERED):
            return TIMES
        if roughness > np.exp(_SIGNIFICANT / len(rows) ** 0.5):
            return TIMES if is_ordered else ROUGH
        means = self.sums[_SUM] / rows  # a few days cannot prove their shocks, yet are chased
        is_flat = np.ptp(means) < _FLAT * _size(np.diff(means, 2))
        return ROUGH if is_flat and len(rows) < _FEWEST_UNORDERED else SMOOTH

    @property
    def may_be_times(self) -> bool:
        """Values that have come in order may yet prove so."""
        return self.latest < np.inf or self.kind != SMOOTH

    def _roughness(self) -> float:
        """The means' second differences over those of noise; or zero, if they follow a curve."""
        rows = self.sums[_ROWS]
        means, contrasts = self.sums[[_SUM, _CONTRAST]] / rows
        slopes = np.diff(means)
        if _size(np.diff(slopes)) <= _size(slopes - np.median(slopes)):
            return 0.0
        scales = np.sqrt(np.convolve(1 / rows, [1, 4, 1], "valid"))
        within = max(self.sums[_SQUARES].sum() - rows @ means**2, 0) / (rows - 1).sum()
        # In a panel the series' own levels swell the spread within a day, but not the contrast.
        noise = min(_NORMAL_SIZE * within**0.5, _size(np.diff(contrasts, 2) / scales))
        return _size(np.diff(slopes) / scales) / max(noise, np.finfo(float).eps)


def _size(differences: Floats) -> float:
    return float(np.sort(np.abs(differences))[: -(len(differences) // _TRIMMED) or None].mean())
