"""How the count kernels read a coded row, and how large jobs are cut for threads."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import Law
from onlinebayes.design.terms import MAX_SLOPES
from onlinebayes.families.choice import count_family
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline

# The entries of `roles`: slots of a coded row, or -1, and a few sizes. Offsets' slots come last.
RESPONSE, WEIGHT, TIME, GROUP, N_ENTRIES, N_EFFECTS, EFFECTS = range(7)
OFFSETS = EFFECTS + MAX_SLOPES + 1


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
        extras = [self.encoder.extra_slot(role) for role in ("weights", "time")]
        roles = np.full(OFFSETS + len(layout.offsets), -1)
        roles[:GROUP] = self.encoder.response_slot(), *(-1 if s is None else s for s in extras)
        roles[N_ENTRIES], roles[N_EFFECTS] = layout.n_entries, n_effects(layout)
        roles[OFFSETS:] = layout.offsets
        if (grouping := layout.grouping) is not None:
            roles[GROUP] = grouping.factor
            roles[EFFECTS + grouping.intercept :][: len(grouping.slopes)] = grouping.slopes
        return *layout.plan, roles

    def response(self, rows: Floats) -> Floats:
        return np.ascontiguousarray(rows[:, self.encoder.response_slot()])


def n_effects(layout: Layout) -> int:
    """Effects for each eliminated group: 1 for `(1 | g)`, and 0 if there is no such term."""
    grouping = layout.grouping
    return 0 if grouping is None else grouping.intercept + len(grouping.slopes)


def n_groups(layout: Layout) -> int:
    return 0 if layout.grouping is None else layout.counts[layout.grouping.factor]


def parts(n_rows: int, least: int, most: int = 8) -> list[slice]:
    """Equal runs of at least `least` rows. They never depend on the number of threads."""
    count = 1 << (min(max(n_rows // least, 1), most).bit_length() - 1)
    return [slice(n_rows * part // count, n_rows * (part + 1) // count) for part in range(count)]


@inline
def read_extras(numbers: Floats, roles: Ints, row: Floats, effects: Floats) -> tuple[int, float]:
    """Fill a row's group covariates, and return its group and its offset.

    Beside a group intercept, a slope's variable is taken about its origin.
    """
    for j in range(roles[N_EFFECTS]):
        slot = roles[EFFECTS + j]
        effects[j] = 1.0 if slot < 0 else row[slot] - numbers[slot] * (roles[EFFECTS] < 0)
    offset = 0.0
    for j in range(OFFSETS, len(roles)):
        offset += row[roles[j]]
    return (int(row[roles[GROUP]]) if roles[GROUP] >= 0 else 0), offset
