"""Sums of sites, in the stored columns and the tiers' effects."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import TILE, expand, unsigned
from onlinebayes.design.layout import Layout
from onlinebayes.design.tiers import TierDesign
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf_kernel
from onlinebayes.numerics.keyed import split_mix
from onlinebayes.numerics.tiered.pattern import LOADING, WIDTH, count_effects
from onlinebayes.numerics.tiered.sparse import SparseRows, place_of
from onlinebayes.posterior.tier_rows import Workspace, locate, workspace

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BITS = 64  # of one hash, each the sign of a row's noise in one probe


class TierSums(NamedTuple):
    """`dense` is as in `SiteSums`. The precision of the effects is in `blocks` and `cross`.

    `border` has a row for each effect: its precision with each stored column, its linear term, and
    for each probe a random number whose covariance is the effects' precision.
    """

    dense: Floats
    border: Floats
    blocks: SparseRows
    cross: SparseRows

    def include(self, precision: "csr_array", linear: Floats) -> None:
        """Add a quadratic in the stored coefficients and then the effects."""
        size = len(self.dense)
        columns = np.column_stack([precision[:, :size].toarray(), linear])
        self.border[:, : size + 1] += columns[size:]
        columns[:size, :size] /= 2
        self.dense[:] += columns[:size]
        own = precision[size:, size:].tocoo()
        for part in (self.blocks, self.cross):
            part.add(own.row, own.col, own.data)


def accumulate(
    layout: Layout,
    design: TierDesign,
    patterns: tuple[SparseRows, SparseRows],
    rows: Floats,
    sites: tuple[Floats, Floats, Floats],
    n_probes: int,
) -> TierSums:
    """`sites` are each row's weighted slope and curvature, and the eta at which those hold."""
    size = layout.size
    border = np.zeros((count_effects(design.spans), size + 1 + n_probes))
    sums = TierSums(np.zeros((size, size + 1)), border, *(each.zeroed() for each in patterns))
    work = workspace(layout.n_entries, design, 1, n_probes)
    _add_rows(*coded.reading(layout), design, work, rows, *sites, sums)
    return sums


@kernel
def add_to_family_sums(
    family: Family, y: Floats, m: Floats, v: Floats, weights: Floats, sums: Floats
) -> None:
    for i in range(len(y)):
        family.add_to_sums(sums, y[i], m[i], v[i], weights[i])


@leaf_kernel
def _add_rows(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    design: TierDesign,
    work: Workspace,
    rows: Floats,
    slopes: Floats,
    curvatures: Floats,
    etas: Floats,
    sums: TierSums,
) -> None:
    size = len(sums.dense)
    noises = work.total
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        expand(plan, numbers, tile, work.columns, work.value)
        for i in range(len(tile)):
            index = work.columns[i]
            value = work.value[i]
            curvature = curvatures[start + i]
            offset = coded.read_extras(numbers, roles, tile[i], work.gains)[1]
            linear = slopes[start + i] + curvature * (etas[start + i] - offset)
            for a in range(len(index)):
                line = sums.dense[index[a]]
                line[size] += value[a] * linear
                line[index[a]] += 0.5 * curvature * value[a] * value[a]
                for b in range(a):
                    line[index[b]] += curvature * value[a] * value[b]
            sd = math.sqrt(max(curvature, 0.0))
            for first in range(0, len(noises), _BITS):
                bits = split_mix(unsigned(first), unsigned(start + i))
                for k in range(min(len(noises) - first, _BITS)):
                    noises[unsigned(first + k)] = sd if (bits >> unsigned(k)) & unsigned(1) else -sd
            locate(design, tile[i], index, value, work)
            _add_effects(design.spans, work, index, value, linear, curvature, sums)


@inline
def _add_effects(
    spans: Ints, work: Any, index: Ints, value: Floats, linear: float, curvature: float, sums: Any
) -> None:
    size = len(sums.dense)
    for tier in range(len(spans)):
        loadings = work.loadings[spans[tier, LOADING] :]
        first = work.firsts[tier]
        for j in range(spans[tier, WIDTH]):
            line = sums.border[unsigned(first + j)]
            scaled = curvature * loadings[j]
            for a in range(len(index)):
                line[index[a]] += scaled * value[a]
            line[size] += linear * loadings[j]
            for k in range(len(work.total)):
                line[unsigned(size + 1 + k)] += loadings[j] * work.total[k]
            own = sums.blocks.starts[first + j]
            for k in range(j + 1):
                sums.blocks.values[unsigned(own + k)] += scaled * loadings[k]
        for earlier in range(tier):
            place = place_of(sums.cross.starts, sums.cross.columns, first, work.firsts[earlier])
            others = work.loadings[spans[earlier, LOADING] :]
            for j in range(spans[tier, WIDTH]):
                at = sums.cross.starts[first + j] + place
                for k in range(spans[earlier, WIDTH]):
                    sums.cross.values[unsigned(at + k)] += curvature * loadings[j] * others[k]
