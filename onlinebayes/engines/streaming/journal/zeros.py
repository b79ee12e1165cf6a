"""What a journal keeps of its summed rows, from which a part for zeros can be learned afresh."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.matching import matched
from onlinebayes.engines.streaming.thinning import SEED
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved


@saved("journal_zeros")
class Zeros(NamedTuple):
    """All the `rows` whose count is zero, and a random `sample` with this `share` of the others."""

    rows: Floats
    sample: Floats
    share: float = 1.0

    @staticmethod
    def joined(parts: Sequence["Zeros"], most: int) -> "Zeros":
        """With about `most` rows in the sample, at most."""
        total = sum(len(each.sample) / each.share for each in parts)
        share = min(most / max(total, 1), *(each.share for each in parts))
        rng = np.random.default_rng([SEED, round(total)])
        samples = [own[rng.random(len(own)) < share / before] for _, own, before in parts]
        return Zeros(np.concatenate([each.rows for each in parts]), np.concatenate(samples), share)

    @property
    def n_cells(self) -> int:
        return self.rows.size + self.sample.size

    def with_rows(self, change: Callable[[Floats], Floats]) -> "Zeros":
        return Zeros(change(self.rows), change(self.sample), self.share)

    def without(self, rows: Floats) -> "Zeros":
        return self.with_rows(lambda own: own[~matched(own, rows)[0]])
