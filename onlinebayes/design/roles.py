"""How kernels read what a coded row holds besides its design row: its group, offset and time."""

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.terms import MAX_SLOPES
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline

# The entries of `roles`: slots of a coded row, or -1, and a few sizes. Offsets' slots come last.
RESPONSE, WEIGHT, TIME, GROUP, N_ENTRIES, N_EFFECTS, ABSORBS, EFFECTS = range(8)
OFFSETS = EFFECTS + MAX_SLOPES + 1


def reading(layout: Layout, encoder: Encoder | None = None) -> tuple[Ints, Floats, Ints]:
    """The plan, its numbers and the roles: the first arguments of kernels that take coded rows.

    With no encoder, the roles have no response, weight or time.
    """
    roles = [-1] * OFFSETS
    if encoder is not None:
        slots = encoder.response_slot(), encoder.extra_slot("weights"), encoder.extra_slot("time")
        roles[:GROUP] = [-1 if slot is None else slot for slot in slots]
    roles[N_ENTRIES] = layout.n_entries
    roles[N_EFFECTS] = n_effects(layout)
    roles[ABSORBS] = layout.absorbed >= 0
    if (grouping := layout.grouping) is not None:
        roles[GROUP] = grouping.factor
        first = EFFECTS + grouping.intercept
        roles[first : first + len(grouping.slopes)] = grouping.slopes
    return *layout.plan, np.array([*roles, *layout.offsets], np.int64)


def n_effects(layout: Layout) -> int:
    """Effects for each eliminated group: 1 for `(1 | g)`, and 0 if there is no such term."""
    grouping = layout.grouping
    return 0 if grouping is None else grouping.intercept + len(grouping.slopes)


def n_groups(layout: Layout) -> int:
    return 0 if layout.grouping is None else layout.counts[layout.grouping.factor]


def recentring(layout: Layout, origin: Floats) -> Floats:
    """Takes a group's effects to those with its intercept at another origin of the slopes."""
    matrix = np.eye(n_effects(layout))
    if (grouping := layout.grouping) is not None and grouping.intercept:
        matrix[0, 1:] = (origin - layout.origin)[list(grouping.slopes)]
    return matrix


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
