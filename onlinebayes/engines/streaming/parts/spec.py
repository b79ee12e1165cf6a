"""The fixed choices of a streamed model with several linear predictors."""

from dataclasses import dataclass

import numpy as np

from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.families.compound.family import Compound
from onlinebayes.numerics.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class PartSpec(Spec):
    """`compound` is the law. `family` is only that of its shared kappa, whose prior it knows."""

    compound: Compound

    def censored(self, rows: Floats) -> Floats:
        slot = self.encoder.extra_slot("censored")
        return np.zeros(len(rows)) if slot is None else rows[:, slot].copy()
