"""Whether a fit's residuals take a step, in an order of the rows that means time.

That is the order of `time=`, or else that of the updates. Rows within one batch have none: a
table may be sorted by anything.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.numerics.arrays import Bools, Floats, Ints

SHIFT_WARNING = (
    "The stream has shifted: its later rows disagree with its earlier ones, and the fit is an "
    "average of both. To follow the change, add drift() to the formula, or set half_life=. If "
    "the fit has moved only because rows were retracted, nothing need be done."
)

_BLOCKS = 64  # of successive rows: their spread allows for clusters and for a wrong law
_CUTS = np.arange(2, _BLOCKS - 2)  # blocks with two on each side: one wild row then makes no step
_LEAST_SDS = 8.0  # a curve that the formula misses reaches about 6, in rows sorted along it
_LEAST_STEP = 0.4  # in the log mean or the log odds: any long table has smaller ones

Batches = tuple[tuple[int, int], ...]
"""Where each batch starts and stops among a state's rows, if it is longer than a block."""


def with_batch(batches: Batches, start: int, length: int) -> Batches:
    block = max((start + length) / _BLOCKS, 1)
    if length <= block:
        return batches
    return (*(each for each in batches if each[1] - each[0] > block), (start, start + length))


def without_rows(batches: Batches, places: Ints) -> Batches:
    """Once the rows at these sorted places have gone, and the others have closed up."""
    return tuple(
        (start - int(places.searchsorted(start)), stop - int(places.searchsorted(stop)))
        for start, stop in batches
    )


class Scores(NamedTuple):
    """Some held `rows`, in order of arrival. Each stands for `counts` rows of the stream.

    Their `slopes` and `curvatures` are in a log mean or a log odds, and are weighted.
    """

    rows: Floats
    counts: Floats
    slopes: Floats
    curvatures: Floats


class Order(NamedTuple):
    """Of a stream of `n_rows`."""

    encoder: Encoder
    batches: Batches
    n_rows: int

    @property
    def means_time(self) -> bool:
        """Whether any step could be found, and so whether scores are worth working out."""
        return "time" in self.encoder.extras or bool(self._between_batches().any())

    def has_step(self, scores: Scores) -> bool:
        rows, counts, slopes, curvatures = scores
        if len(rows) < _BLOCKS:
            return False
        if (slot := self.encoder.extra_slot("time")) is not None:
            order = rows[:, slot].argsort(kind="stable")
            counts, slopes = counts[order], slopes[order]
            may_cut = _between_times(rows[order, slot], counts)
        elif _is_sorted(rows[:, self.encoder.response_slot()]):
            return False
        else:
            may_cut = self._between_batches()
        edges = np.linspace(0, counts.sum(), _BLOCKS + 1)
        totals = np.interp(edges, np.append(0, counts.cumsum()), np.append(0, slopes.cumsum()))
        gaps, errors = _steps(np.diff(totals))
        is_large = gaps > _LEAST_STEP * curvatures.sum() / _BLOCKS
        return bool((may_cut & is_large & (gaps > _LEAST_SDS * errors)).any())

    def _between_batches(self) -> Bools:
        """The cuts that lie within no batch."""
        may_cut = np.ones(len(_CUTS), bool)
        for batch in self.batches:
            start, stop = _BLOCKS * np.divide(batch, self.n_rows)
            may_cut &= (start >= _CUTS) | (stop <= _CUTS + 1)
        return may_cut


def _between_times(times: Floats, counts: Floats) -> Bools:
    """The cuts in which these sorted times change."""
    shares = counts.cumsum()[:-1][np.diff(times) > 0] / counts.sum()
    return np.isin(_CUTS, np.floor(_BLOCKS * shares))


def _is_sorted(values: Floats) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _steps(blocks: Floats) -> tuple[Floats, Floats]:
    """At each cut, the gap between the means of the two sides, and Welch's standard error.

    Neither side is taken to vary less than both together do.
    """
    sizes = np.array([_CUTS, _BLOCKS - 1 - _CUTS])
    sums, squares = (
        np.array([each[_CUTS - 1], each[-1] - each[_CUTS]])
        for each in (blocks.cumsum(), np.cumsum(blocks**2))
    )
    means = sums / sizes
    within = np.maximum(squares - sums * means, 0)
    pooled = within.sum(axis=0) / (sizes - 1).sum(axis=0)
    variances = np.maximum(within / (sizes - 1), pooled) / sizes
    return np.abs(means[1] - means[0]), np.sqrt(variances.sum(axis=0))
