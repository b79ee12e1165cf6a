"""While gross counts pull a static fit, a second record of the stream is kept without them.

Sites that are frozen about a pulled fit, at the kappa that suits it, say little about the fit that
the other rows would give. So nothing that is summed then can serve once the gross rows are
retracted. The journal has the memory from before the pull, and the rows since. When those are many,
all but the most outlying are learned into that memory, which they do not pull.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.noise import CountNoise, log_ratios, mean_of
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.refit import refit
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.records import saved

_OUTLYING_SHARE = 0.08  # of the stream: the twentieth that may be retracted, and honest extremes
_MOST_PULL = 3.0  # times the variance of the other counts, that the outlying ones may bring
_TAIL_POWER = 0.25  # with it, negative binomial counts have a pull of about 1 to 1.5 at any kappa
_OUTLYING_SCORE = 3.0  # sds: the counts within it pull no fit, and leave out few honest ones
_MOST_CELLS = 1 << 20  # of rows, or 8 MB
_MOST_OUTLYING = 0.75  # of those, so that there is room for new rows
_CHECKS_A_DOUBLING = 4  # of the rows; and more often after a sudden change
_SUDDEN_CHANGE = 0.1  # in log kappa, from one refit to the next
_LEAP = 2.0  # a factor between the levels of two runs of rows, beyond so many of its sds
_CHANCE_SDS = 2.0
_FEWEST_IN_RUN = 32
_TINY = 1e-12


@saved("journal")
class Journal(NamedTuple):
    """Each row of the stream's memory is either in `base` or among `rows`."""

    base: Memory | None
    rows: Floats


class Bulk(NamedTuple):
    """All but the outlying rows: their log `level` against the fit, and one over their kappa."""

    level: float
    dispersion: float

    @staticmethod
    def if_pulled(spec: Spec, memory: Memory) -> "Bulk | None":
        """None unless the outlying rows raise a count's variance by more than `_MOST_PULL` times.

        It goes by the live sample. Very overdispersed counts owe much to their own long tail.
        """
        y = spec.response(memory.rows)
        weights = memory.weights
        fitted = _fitted(memory, memory.rows)
        means = mean_of(fitted)
        mean = float(np.average(y, weights=weights))
        inflation = 1 + _moments(y, means, weights)[1] * mean
        if inflation <= _MOST_PULL:  # even if the bulk is Poisson
            return None
        ratios = log_ratios(y, fitted)
        median = ratios[_lowest(ratios, weights, 0.5)].max()  # a pulled fit is off for every row
        in_bulk = _lowest(np.abs(ratios - median), weights, 1 - _OUTLYING_SHARE)
        level, of_bulk = _moments(y, means, weights * in_bulk)
        pull = inflation / (1 + of_bulk * mean) / (1 + of_bulk) ** _TAIL_POWER
        return Bulk(level, of_bulk) if pull > _MOST_PULL else None


def after_refit(
    spec: Spec, journal: Journal | None, before: Memory, after: Memory, rows: Floats
) -> Journal | None:
    """Once these rows have been taken from one memory to the other."""
    if journal is None:
        if not _is_wanted(spec, before, after, rows):
            return None
        is_whole = before.frozen is None and len(before.rows) == before.layout.n_seen
        journal = Journal(None, before.rows) if is_whole else Journal(before, rows[:0])
    rows = np.concatenate([journal.rows, rows])
    if rows.size <= _MOST_CELLS:
        return Journal(journal.base, rows)
    bulk = Bulk.if_pulled(spec, after)
    if bulk is None:  # the gross rows are too many to be mistakes, or too few to matter
        return None
    noise = CountNoise(bulk.dispersion, falls=True)
    scores = noise.rough_scores(spec.response(rows), _fitted(after, rows) + bulk.level)
    room = int(_MOST_OUTLYING * _MOST_CELLS) // rows.shape[1]
    is_outlying = scores > max(np.partition(scores, -room)[-room], _OUTLYING_SCORE)
    base = journal.base or Memory.start(spec)
    base = refit(spec, base, base.posterior, rows[~is_outlying], surprised=True)
    return Journal(base, rows[is_outlying])


def _is_wanted(spec: Spec, before: Memory, after: Memory, rows: Floats) -> bool:
    """Where a half-life counts rows, old ones cannot be retracted at all."""
    if after.frozen is None or (spec.half_life and "time" not in spec.encoder.extras):
        return False
    change = after.hyper.dispersion.centre - before.hyper.dispersion.centre
    if before.frozen is None or after.anchors.has_shifted or abs(change) > _SUDDEN_CHANGE:
        return _has_leapt(spec, before, after, rows) or bool(Bulk.if_pulled(spec, after))
    stages = np.floor(_CHECKS_A_DOUBLING * np.log2([before.layout.n_seen, after.layout.n_seen]))
    return bool(stages[1] > stages[0] and Bulk.if_pulled(spec, after))


def _has_leapt(spec: Spec, before: Memory, after: Memory, rows: Floats) -> bool:
    """Whether the new rows are on another level than the old, as a long run of gross ones is."""
    if min(len(rows), len(before.rows)) < _FEWEST_IN_RUN:
        return False
    rows = rows[:: len(rows) // len(after.rows) + 1]
    levels = []
    variance = 0.0
    for some, weights in (before.rows, before.weights), (rows, np.ones(len(rows))):
        means = mean_of(_fitted(after, some))
        shares = weights * spec.response(some) / (1 + means)
        total = float(shares.sum()) + _TINY
        levels.append(math.log(total / (weights @ (means / (1 + means)))))
        variance += max(float(shares @ shares) / total**2, 1 / (1 + float(weights @ means)))
    return abs(levels[1] - levels[0]) > math.log(_LEAP) + _CHANCE_SDS * math.sqrt(variance)


def _fitted(memory: Memory, rows: Floats) -> Floats:
    assert memory.posterior is not None
    return memory.posterior.points(memory.layout, rows)[0]


def _lowest(values: Floats, weights: Floats, share: float) -> Bools:
    """The least values, which have about this share of the weight."""
    order = values.argsort()
    totals = weights[order].cumsum()
    found = np.zeros(len(values), bool)
    found[order[: totals.searchsorted(share * totals[-1]) + 1]] = True
    return found


def _moments(y: Floats, means: Floats, weights: Floats) -> tuple[float, float]:
    """The rows' log level against their means, and one over their kappa about that level."""
    weights = weights / (1 + means)
    ratio = (float(weights @ y) + _TINY) / (float(weights @ means) + _TINY)
    weights = weights / (1 + ratio * means)
    excess = float(weights @ ((y - ratio * means) ** 2 - y))
    return math.log(ratio), max(excess, 0.0) / (float(weights @ (ratio * means) ** 2) + _TINY)
