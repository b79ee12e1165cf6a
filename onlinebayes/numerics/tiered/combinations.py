"""The law of linear combinations of the effects, whose `weights` have a row for each."""

from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.keyed import keyed_normals
from onlinebayes.numerics.runs import runs
from onlinebayes.numerics.tiered.effects import Effects

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ENTRIES_AT_ONCE = 2**22  # 50 MB


def combined_moments(
    effects: Effects, weights: "csr_array", dense: Floats
) -> tuple[Floats, Floats]:
    """Means and variances. `dense` is added to their means and gains."""
    found = np.empty((2, len(dense)))
    for run in _runs(effects, weights):
        lines = weights[run] @ effects.table
        lines[:, : effects.n_shared] += dense[run]
        means, gains, b, e = effects.parts(lines)
        local = local_root(effects, weights[run]).power(2).sum(axis=1)
        found[:, run] = means, (local + np.vecdot(gains, gains) + np.vecdot(b, e)).clip(0)
    return found[0], found[1]


def local_root(effects: Effects, weights: "csr_array") -> "csr_array":
    """Of their local covariance, with a column for each effect's noise."""
    from scipy.sparse import hstack

    roots, gains = effects.for_scipy
    size = effects.schur.size
    own = weights[:, size:] @ roots[1]
    return hstack([(weights[:, :size] - own @ gains) @ roots[0], own], format="csr")


def own_noises(effects: Effects, weights: "csr_array") -> "csr_array":
    """As `local_root`, but only in the effects that each combination weighs."""
    from scipy.sparse import vstack

    parts = (weights[run] for run in _runs(effects, weights))
    return vstack([local_root(effects, part) * (part != 0) for part in parts], format="csr")


def combined_draws(
    effects: Effects, weights: "csr_array", seed: list[int], chosen: Ints, shared: Floats
) -> Floats:
    """The draws with these numbers and shared noises, less their mean: `(combinations, draws)`."""
    roots, gains = effects.for_scipy
    size = effects.schur.size
    found = weights @ effects.table[:, 1 : effects.n_shared] @ shared
    own = weights[:, size:] @ roots[1]
    used = np.unique(own.indices)
    direct, own, gains = weights[:, :size], own[:, used], gains[used]
    for run in runs(len(chosen), _ENTRIES_AT_ONCE // (size + len(used) + 1)):
        others = effects.draws([[*seed, number] for number in chosen[run].tolist()])
        noise = keyed_normals(seed, used, chosen[run])
        found[:, run] += direct @ others + own @ (noise - gains @ others)
    return found


def _runs(effects: Effects, weights: "csr_array") -> list[slice]:
    """A combination has an entry for each cell that any of its own has met."""
    met = np.diff(effects.schur.cross.starts)
    lengths = (weights != 0) @ met + effects.table.shape[1]
    ends = np.flatnonzero(np.diff(lengths.cumsum() // _ENTRIES_AT_ONCE, append=-1)) + 1
    return list(map(slice, [0, *ends], ends))
