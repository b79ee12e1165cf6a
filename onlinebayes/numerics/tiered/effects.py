"""The posterior of the effects: exact means, and variances that are exact but for a small part.

An effect is its mean, plus its gains times the dense coefficients' noise, plus noise with the
covariance S⁻¹ of `schur`. Most of that is local, and known. The rest is estimated from *probes*:
draws b with covariance S⁻¹, each beside e, the part of it that its neighbours explain. For any
combination of effects, the mean of b times e is its variance less the local one.
"""

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES
from onlinebayes.numerics.tiered.pattern import by_cell, read_blocks
from onlinebayes.numerics.tiered.schur import Schur
from onlinebayes.numerics.tiered.sparse import padded
from onlinebayes.records import saved

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FEWEST_PROBES = LANES

_VARIANCE_ERROR = 0.025  # its standard error, so that hardly any sd is 5% off
_JUDGED_QUANTILE = 0.95  # of the effects: few probes exaggerate the very worst errors
_JUDGED_CELLS = 1000  # of a tier: enough to find that quantile
_WEAK_COUPLING = 0.02  # the share of variance that neighbours explain, below which draws ignore it
_DRAW_STEPS = 8  # of Langevin dynamics: they renew all but the slow directions, which probes have
_POWER_STEPS = 8  # find the largest eigenvalue to within the factor of two that a step can bear


@saved("tiered_effects")
@dataclass(frozen=True, eq=False)
class Effects:
    """`table` has a row for each effect: its mean and its gains, which are `n_shared` in all.

    Zeros follow up to a multiple of `LANES`, and then b and e of the `n_probes`.
    """

    schur: Schur
    table: Floats
    n_shared: int
    n_probes: int

    def parts(self, lines: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Of rows like the table's: the means, the gains, b and e."""
        probes = lines[..., lines.shape[-1] - 2 * self.n_probes :] / np.sqrt(max(self.n_probes, 1))
        b, e = np.split(probes, 2, axis=-1)
        return lines[..., 0], lines[..., 1 : self.n_shared], b, e

    def marginals(self, tier: int) -> tuple[Floats, Floats]:
        """Each cell's mean and covariance."""
        means, gains, b, e = self.parts(by_cell(self.table, self.schur.spans[tier]))
        is_last = tier == len(self.schur.spans) - 1
        rest = _products(b if is_last else e, e)  # a cell's own b - e is independent of its e
        return means, self.local(tier) + _products(gains, gains) + (rest + rest.mT) / 2

    def local(self, tier: int) -> Floats:
        """Each cell's covariance from the local noises."""
        schur = self.schur
        roots = read_blocks(schur.roots, schur.spans[tier]).mT
        if tier < len(schur.spans) - 1:
            return _products(roots, roots)
        return _products(roots + _products(roots, schur.passed), roots)

    def with_gains(self, gains: Floats) -> "Effects":
        """These for its own, which may be more."""
        probes = self.table[:, self.table.shape[1] - 2 * self.n_probes :]
        table = np.hstack([padded(self.table[:, :1], gains), probes])
        return replace(self, table=table, n_shared=1 + gains.shape[1])

    def with_few_probes(self, most: int) -> "Effects":
        if self.n_probes <= most:
            return self
        shared, b, e = np.split(self.table, [-2 * self.n_probes, -self.n_probes], axis=1)
        return replace(self, table=np.hstack([shared, b[:, :most], e[:, :most]]), n_probes=most)

    def stretched(self, factors: Floats) -> "Effects":
        """With each effect's local noise times a factor."""
        return replace(self, schur=self.schur.stretched(factors))

    def probes_needed(self, counts_whole_tier: list[bool]) -> float:
        """For every variance to be well known. A move of a whole tier may cancel, and not count."""
        noise = []
        for tier, counts in enumerate(counts_whole_tier):
            local = np.diagonal(self.local(tier), axis1=1, axis2=2)
            span = self.schur.spans[tier]
            crossed = np.flatnonzero(by_cell(self.schur.is_crossed, span)[:, 0])
            judged = crossed[:: len(crossed) // _JUDGED_CELLS + 1]
            _, _, b, e = self.parts(by_cell(self.table, span)[judged])
            whole = e.mean(axis=0)
            b -= whole
            e -= whole
            shared = counts * np.vecdot(whole, whole)
            variance = local[judged] + np.abs(np.vecdot(b, e)) + shared
            squares = np.vecdot(b, b) * np.vecdot(e, e) + shared**2
            noise.append(np.quantile(2 * squares / variance**2, _JUDGED_QUANTILE))
        return max(noise, default=0.0) / _VARIANCE_ERROR**2

    @functools.cached_property
    def for_scipy(self) -> tuple[tuple["csr_array", "csr_array"], "csr_array"]:
        """The transposed roots of all but the last tier, and of that; and the last tier's gains."""
        size = self.schur.size
        roots = self.schur.roots.for_scipy(len(self.table)).T.tocsr()
        return (roots[:size, :size], roots[size:, size:]), self.schur.gains.for_scipy(size)

    def draws(self, seeds: list[list[int]]) -> Floats:
        """Of the noise in all but the last tier, `(effects, seeds)`.

        The method of Leimkuhler and Matthews has no bias for a Gaussian, at any stable step.
        """
        schur = self.schur
        size = schur.size
        roots = schur.roots.rows(slice(0, size))
        generators = [np.random.default_rng(seed) for seed in seeds]

        def normals(count: int) -> Floats:
            return padded(np.column_stack([rng.standard_normal(count) for rng in generators]))

        earlier = roots.transposed_times(normals(size), size)
        found = earlier + self.parts(self.table[:size])[3] @ normals(self.n_probes)
        for _ in range(_DRAW_STEPS if self._step else 0):
            noise = roots.transposed_times(normals(size), size)
            found -= self._step * schur.locally(schur.times(found))
            found += np.sqrt(self._step / 2) * (earlier + noise)
            earlier = noise
        return found[:, : len(seeds)]

    @functools.cached_property
    def _step(self) -> float:
        """For `draws`, or zero if they need none."""
        schur = self.schur
        e = self.parts(self.table[: schur.size])[3]
        whitened = (
            np.vecdot(e, e) * schur.roots.values[schur.roots.starts[1:][: schur.size] - 1] ** -2
        )
        if not whitened.sum() > _WEAK_COUPLING * schur.size:
            return 0.0
        vectors: Floats = np.random.default_rng(0).standard_normal((schur.size, LANES))
        for _ in range(_POWER_STEPS):
            vectors /= np.linalg.norm(vectors, axis=0)
            vectors = schur.locally(schur.times(vectors))
        return 1 / float(np.linalg.norm(vectors, axis=0).max())


def _products(first: Floats, second: Floats) -> Floats:
    """`first @ second.mT`, which is slow for very many small matrices."""
    return np.einsum("gik,gjk->gij", first, second)
