"""Which slots of a model's coded rows are screened, and how strictly."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.numerics.arrays import Ints

GAP = 10.0
"""A value is wild if it lies so many times the range of the others beyond them."""

ROBUST_GAP = 100.0
"""The same for a response that is modelled with heavy tails, where one row moves the fit less."""


class Clock(NamedTuple):
    """The time column, where it moves something. `memory` is the half-life or the window."""

    slot: int
    memory: float | None
    window: float | None = None
    drifts: bool = False


class Rules(NamedTuple):
    """`gaps` has each screened slot's gap. `count_slot` is a response that is a whole number.

    Unless it `screens`, all that a model leaves out is the rows that are too late for a window.
    """

    encoder: Encoder
    gaps: dict[int, float]
    count_slot: int | None
    log_offsets: list[int]
    weight: int | None
    clock: Clock | None
    screens: bool
    others: Ints  # the slots that are not screened covariates

    @property
    def counts(self) -> bool:
        """Whether the response has a log link."""
        return self.encoder.responses[0].kind != "number"

    @property
    def covariates(self) -> list[int]:
        """The slots of those that are screened."""
        return sorted(self.gaps.keys() - set(self.others.tolist()))

    @property
    def falls(self) -> bool:
        """Whether a count can be too low: extra zeros and censoring explain any."""
        return len(self.encoder.formulas) == 1 and "censored" not in self.encoder.extras

    @staticmethod
    def of(encoder: Encoder, response_gap: float, clock: Clock | None, screens: bool) -> "Rules":
        """Periodic variables cannot be far away, and weights and flags are the user's own word."""
        features = {encoder.slot(each) for f in encoder.formulas for each in f.features}
        gaps = {slot: GAP for slot in features if encoder.slots[slot].kind in ("number", "log")}
        gaps |= {encoder.slot(each): response_gap for each in encoder.responses}
        if clock is not None:
            gaps.pop(clock.slot, None)
        count = encoder.response_slot() if encoder.responses[0].kind == "count" else None
        log_offsets = [slot for slot in gaps if encoder.slots[slot].kind == "log"]
        weight = encoder.extra_slot("weights")
        gaps = dict(sorted(gaps.items()))
        others = np.array([s for s in range(encoder.width) if s not in features & gaps.keys()], int)
        return Rules(encoder, gaps, count, log_offsets, weight, clock, screens, others)
