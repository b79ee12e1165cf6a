"""How much each row counts: by its sampling weight, by its age, and by the rows it stands for."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.quantile.bounded.frozen import FrozenRows, LiveRows
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints

HALF_LIVES_HELD = 12  # older rows carry a 4,000th of the weight
_FEWEST_RUNS = 12  # with fewer, the sandwich is too noisy


class Past(NamedTuple):
    """The held rows' `positions` in the stream, the latest time or position, and what is frozen."""

    positions: Ints
    now: float
    frozen: FrozenRows | None = None


class SamplingDesign(NamedTuple):
    """How the rows were sampled. The default is independently, with equal probabilities.

    The `weights` multiply the rows' losses. They are the rows' own weights over `unit`, times the
    counts of a `live` sample.
    """

    weights: Floats | None = None
    clusters: Ints | None = None  # numbered from zero, with no gaps
    live: LiveRows | None = None
    is_equal: bool = True  # whether the rows' own weights are all alike
    unit: float = 1.0

    @property
    def counts(self) -> Floats | float:
        return 1.0 if self.live is None else self.live.counts

    def effective_rows(self, held: int) -> float:
        """Kish's, of all the rows that the held ones stand for."""
        if self.weights is None:
            return held
        return float(self.weights.sum() ** 2 / (self.weights @ (self.weights / self.counts)))


def decay(age: Floats | float, half_life: float | None) -> Floats | float:
    return np.exp(-math.log(2.0) / half_life * age) if half_life else 1.0


def times_of(encoder: Encoder, rows: Floats) -> Floats | None:
    """None unless a time column moves something."""
    slot = encoder.extra_slot("time")
    return None if slot is None else rows[:, slot]


def own_weights(
    encoder: Encoder, rows: Floats, past: Past, half_life: float | None
) -> Floats | None:
    """The sampling weights times what age has left; None if there is neither."""
    slot = encoder.extra_slot("sampling_weights")
    if not half_life:
        return None if slot is None else rows[:, slot]
    times = times_of(encoder, rows)
    ages = past.now - (past.positions if times is None else times)
    return np.asarray(decay(ages, half_life)) * (1.0 if slot is None else rows[:, slot])


def surveyed(
    encoder: Encoder, rows: Floats, past: Past, half_life: float | None
) -> tuple[Floats, SamplingDesign]:
    """The rows that have any weight, and how they were sampled."""
    own = own_weights(encoder, rows, past, half_life)
    live = past.frozen and past.frozen.live.at(past.positions)
    if own is not None and not own.all():
        if not len(chosen := np.flatnonzero(own)):
            raise DataError("Every row held has a sampling weight of zero. Add rows that count.")
        rows = rows[chosen]
        own = own[chosen]
        live = live and live.taken(chosen)
    design = SamplingDesign(None if live is None else live.counts, _clusters(encoder, rows), live)
    if own is None:
        return rows, design
    # With a half-life the weights add up to the effective rows, which the window's length is not.
    counted = own * design.counts
    unit = float(np.average(own, weights=counted if half_life else design.weights))
    return rows, design._replace(weights=counted / unit, is_equal=False, unit=unit)


def _clusters(encoder: Encoder, rows: Floats) -> Ints | None:
    """With a drift, rows that come close together share it, so runs of them stand as clusters."""
    if (slot := encoder.extra_slot("cluster")) is None:
        if not encoder.formulas[0].drifts or len(rows) < _FEWEST_RUNS:
            return None
        runs = max(_FEWEST_RUNS, round(len(rows) ** (1 / 3)))
        times = times_of(encoder, rows)
        ranks = np.arange(len(rows)) if times is None else times.argsort(kind="stable").argsort()
        return ranks * runs // len(rows)
    codes = rows[:, slot].astype(np.int64)
    clusters = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    return clusters if clusters.any() else None
