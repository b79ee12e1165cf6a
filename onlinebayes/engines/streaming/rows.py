"""A count model's fixed choices."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onlinebayes.design import roles
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import Law
from onlinebayes.families.choice import count_family
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Spec:
    """A model's fixed choices. `atoms` are given values of kappa, or None to learn them.

    A `rough` fit ends sooner. It suits forecasts from a fit that more rows will soon move anyway.
    """

    encoder: Encoder
    polya: bool
    atoms: Floats | None
    prior: Mapping[str, Law]
    half_life: float | None
    rough: bool = False

    @functools.cached_property
    def family(self) -> Family:
        return count_family(self.atoms, self.polya, self.prior)

    @property
    def tolerance(self) -> float:
        """The change in kappa or an sd, in its own posterior sds, that ends a fit."""
        return 0.4 if self.rough else 0.03

    def reading(self, layout: Layout) -> tuple[Ints, Floats, Ints]:
        """The first three arguments of every kernel that takes coded rows."""
        return roles.reading(layout, self.encoder)

    def response(self, rows: Floats) -> Floats:
        return np.ascontiguousarray(rows[:, self.encoder.response_slot()])
