"""A streamed model's fixed choices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onlinebayes.design import roles
from onlinebayes.design.absorbed import absorbable
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.latest_basis import LatestBasis
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import Law
from onlinebayes.design.tiering import movable
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints

LEAST_WEIGHT = 1e-12
"""A row with no weight still has its levels, so it keeps this much; an older one is dropped."""


@dataclass(frozen=True)
class Spec:
    """A `rough` fit ends sooner. It suits forecasts from a fit that more rows will soon move."""

    encoder: Encoder
    family: Family
    prior: Mapping[str, Law]
    half_life: float | None
    rough: bool = False
    bases: LatestBasis = field(default_factory=LatestBasis, compare=False)

    @property
    def tolerance(self) -> float:
        """The change in the dispersion or an sd, in its own posterior sds, that ends a fit."""
        return 0.4 if self.rough else 0.03

    @property
    def counts_rows(self) -> bool:
        """Whether a row's weight goes by its position in the stream."""
        return self.half_life is not None and "time" not in self.encoder.extras

    def without_bound(self) -> "Spec":
        return replace(self, family=self.family.without_bound())

    def first_layout(self) -> Layout:
        """Of a static model with no rows, once the encoder has read some."""
        layout = Layout.start(self.encoder, eliminate=True)
        if self.family.lower_bound:
            return layout
        factors = absorbable(layout, self.encoder, self.prior)
        plain = movable(layout, self.encoder, self.prior)
        return replace(layout, absorbable=factors, movable=plain, sparse=())

    def reading(self, layout: Layout) -> tuple[Ints, Floats, Ints]:
        """The plan, its numbers and the roles, as kernels that take coded rows want them."""
        return roles.reading(layout, self.encoder)

    def response(self, rows: Floats) -> Floats:
        return np.ascontiguousarray(rows[:, self.encoder.response_slot()])

    def frequencies(self, rows: Floats) -> Floats:
        slot = self.encoder.extra_slot("weights")
        return np.ones(len(rows)) if slot is None else rows[:, slot].copy()

    def counts(self, rows: Floats, weights: Floats) -> Floats:
        """The rows that each of these live ones stands for, where none is forgotten."""
        return weights / np.maximum(self.frequencies(rows), LEAST_WEIGHT)

    def times(self, rows: Floats, positions: np.ndarray) -> np.ndarray:
        """With no time column, a row's time is its position in the stream."""
        slot = self.encoder.extra_slot("time")
        return positions if slot is None else rows[:, slot]

    def weights(self, rows: Floats, positions: np.ndarray, now: float) -> Floats:
        """Each row's frequency, shrunk by its age."""
        weights = self.frequencies(rows)
        if self.half_life is not None:
            weights *= np.exp2((self.times(rows, positions) - now) / self.half_life)
        return np.maximum(weights, LEAST_WEIGHT, out=weights)

    def latest_time(self, layout: Layout) -> float:
        slot = self.encoder.extra_slot("time")
        return layout.n_seen - 1.0 if slot is None else float(layout.high[slot])

    def clocks(self, nows: Sequence[float], sizes: Sequence[int]) -> list[float]:
        """The latest time in each shard. Where age counts rows, each follows those before it."""
        if not self.counts_rows:
            return list(nows)
        return (np.cumsum(sizes) - 1.0).tolist()

    def decay(self, now: float, then: float) -> float:
        """What forgetting leaves, by `now`, of a weight as it stood `then`."""
        return 1.0 if self.half_life is None else 2 ** ((then - now) / self.half_life)

    def top(self, layout: Layout, rows: Floats) -> float:
        """The largest log(y + 1) less its offset, which bounds doubtful forecasts."""
        counts = self.response(rows)
        if len(rows) and not layout.offsets:
            return float(np.log1p(counts.max()))
        return float(np.max(np.log1p(counts) - layout.offset(rows), initial=-np.inf))
