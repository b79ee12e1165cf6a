"""How the frozen levels would differ under nudged scales.

Scores start from the frozen levels, as if those did not depend on the scales. That loses little
over a long window. Over a few times it cannot tell a slow part from a fast one, so each short
window takes up the lanes of `nudged` where the one before left them.
"""

from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import Levels
from onlinebayes.posterior.tiers import Numbers
from onlinebayes.records import saved


@saved("drift_sensitivities")
@dataclass(frozen=True, eq=False)
class Sensitivities:
    """`lanes` has the levels' lines, with so many columns for theta, in each lane. Those after the
    first nudge the parameters at these `places`. Only the differences from the first count."""

    places: tuple[int, ...]
    n_columns: int
    lanes: Floats

    def grown(self, levels: Levels, counts: Numbers) -> "Sensitivities":
        """As those levels grow to these counts."""
        if counts == levels.counts:
            return self
        numbers = np.arange(1.0, len(self.lanes) + 1)
        numbered = replace(levels, n_columns=self.n_columns, lines=numbers)
        sources = numbered.grown(counts).lines.astype(np.intp) - 1
        lanes = self.lanes.take(sources, axis=0)
        lanes[sources < 0] = 0
        return replace(self, lanes=lanes)
