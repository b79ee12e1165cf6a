"""The fixed choices of a streamed model with several linear predictors."""

from dataclasses import dataclass

import numpy as np

from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.compound.family import Compound
from onlinebayes.numerics.arrays import Floats


@dataclass(frozen=True)
class PartSpec(Spec):
    family: CompoundFamily

    @property
    def compound(self) -> Compound:
        return self.family.compound

    def censored(self, rows: Floats) -> Floats:
        slot = self.encoder.extra_slot("censored")
        return np.zeros(len(rows)) if slot is None else rows[:, slot].copy()
