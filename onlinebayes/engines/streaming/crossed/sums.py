"""Sums of sites, in the stored columns and the tiers' effects."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.expansion import unsigned
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf_kernel
from onlinebayes.numerics.keyed import split_mix
from onlinebayes.numerics.lanes import LANES, add_to, load
from onlinebayes.numerics.tiered.pattern import LOADING, count_effects
from onlinebayes.numerics.tiered.sparse import SparseRows
from onlinebayes.posterior.tier_rows import Located, are_single, pair_of, width_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A byte of a hash gives the signs of a row's noise in eight probes.
_BYTES = 8
_SIGNS = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)) - 1


class TierSums(NamedTuple):
    """`dense` is as in `SiteSums`. The precision of the effects is in `blocks` and `cross`.

    `border` has a row for each effect: its precision with each stored column, and its linear term.
    `noise` has for each probe a random vector whose covariance is the effects' precision.
    """

    dense: Floats
    border: Floats
    noise: Floats
    blocks: SparseRows
    cross: SparseRows

    @staticmethod
    def empty(
        size: int, spans: Ints, blocks: SparseRows, cross: SparseRows, n_probes: int
    ) -> "TierSums":
        """For so many stored columns, with the patterns of `blocks` and `cross`."""
        border, noise = (np.zeros((count_effects(spans), width)) for width in (size + 1, n_probes))
        return TierSums(np.zeros((size, size + 1)), border, noise, blocks.zeroed(), cross.zeroed())

    def add_rows(
        self, spans: Ints, at: Located, linears: Floats, curvatures: Floats, first_key: int
    ) -> None:
        """Each row has a weighted site about zero, and a key for its noise."""
        _add_rows(spans, at, linears, curvatures, first_key, _SIGNS, self)

    def include(self, precision: "csr_array", linear: Floats) -> None:
        """Add a quadratic in the stored coefficients and then the effects."""
        size = len(self.dense)
        columns = np.column_stack([precision[:, :size].toarray(), linear])
        self.border[:] += columns[size:]
        columns[:size, :size] /= 2
        self.dense[:] += columns[:size]
        own = precision[size:, size:].tocoo()
        for part in (self.blocks, self.cross):
            part.add(own.row, own.col, own.data)


@leaf_kernel
def _add_rows(
    spans: Ints,
    at: Located,
    linears: Floats,
    curvatures: Floats,
    first_key: int,
    signs: Floats,
    sums: TierSums,
) -> None:
    single = are_single(spans, at)
    size = unsigned(len(sums.dense))
    for i in range(len(linears)):
        index = at.columns[i]
        value = at.values[i]
        for a in range(len(index)):
            line = sums.dense[index[a]]
            scaled = curvatures[i] * value[a]
            line[size] += value[a] * linears[i]
            line[index[a]] += 0.5 * scaled * value[a]
            for b in range(a):
                line[index[b]] += scaled * value[b]
        sd = math.sqrt(max(curvatures[i], 0.0))
        if single:
            _add_effects(spans, at, i, linears[i], curvatures[i], sums, True)
            _add_noise(spans, at, i, sd, first_key + i, signs, sums.noise, True)
        else:
            _add_effects(spans, at, i, linears[i], curvatures[i], sums, False)
            _add_noise(spans, at, i, sd, first_key + i, signs, sums.noise, False)


@inline
def _add_effects(
    spans: Ints, at: Located, i: int, linear: float, curvature: float, sums: TierSums, single: bool
) -> None:
    size = unsigned(len(sums.dense))
    row = unsigned(i)
    loadings = at.loadings[row]
    for tier in range(len(spans)):
        start = spans[tier, LOADING]
        for j in range(width_of(spans, tier, single)):
            effect = unsigned(at.firsts[row, tier] + j)
            line = sums.border[effect]
            scaled = curvature * loadings[unsigned(start + j)]
            for a in range(at.columns.shape[1]):
                line[at.columns[row, a]] += scaled * at.values[row, a]
            line[size] += linear * loadings[unsigned(start + j)]
            own = sums.blocks.starts[effect]
            for k in range(j + 1):
                sums.blocks.values[unsigned(own + k)] += scaled * loadings[unsigned(start + k)]
            for earlier in range(tier):
                own = sums.cross.starts[effect] + at.places[row, unsigned(pair_of(tier, earlier))]
                for k in range(width_of(spans, earlier, single)):
                    other = loadings[unsigned(spans[earlier, LOADING] + k)]
                    sums.cross.values[unsigned(own + k)] += scaled * other


@inline
def _add_noise(
    spans: Ints,
    at: Located,
    i: int,
    sd: float,
    key: int,
    signs: Floats,
    noise: Floats,
    single: bool,
) -> None:
    n_cells = noise.shape[1] // LANES
    row = unsigned(i)
    bits = unsigned(0)
    for cell in range(n_cells):
        if not cell % _BYTES:
            bits = split_mix(unsigned(cell), unsigned(key))
        own = sd * load(signs, np.int64(bits & unsigned(255)))
        bits >>= unsigned(LANES)
        for tier in range(len(spans)):
            for j in range(width_of(spans, tier, single)):
                loading = at.loadings[row, unsigned(spans[tier, LOADING] + j)]
                add_to(noise, (at.firsts[row, tier] + j) * n_cells + cell, loading * own)
