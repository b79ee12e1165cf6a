"""The joint law of a row's several linear predictors: under one Gaussian, apart, or from draws."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from onlinebayes.design.expansion import unsigned
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts, PartRows, diagonal
from onlinebayes.design.unseen import unseen_factors, widen
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import LEVEL_SCALE, conditional_deviations, covariance_root
from onlinebayes.posterior.predictor import AtRows, Predictor

Points = tuple[Floats, Floats]
"""The means `(rows, 3)` and the covariances `(rows, 3, 3)` of each row's predictors."""

_LEAST_EIGENVALUE = 1e-13  # of a correlation matrix: a smaller one is rounding
_DRAWS_FOR_A_CORRELATION = 1000  # good to 0.03
_ROWS_AT_ONCE = 1024  # whose draws are held together


class PartsAtRows(Protocol):
    def moments(self) -> tuple[Floats, Floats, Floats]:
        """The `Points`, and the part of the log mean's variance that is its group's alone."""

    def deviations(self, rng: np.random.Generator, size: int) -> Floats:
        """Joint draws `(size, rows, 3)`, less their mean."""


def diagonals(matrices: Floats) -> Floats:
    """Of each row's 3 × 3 matrix."""
    return np.einsum("ikk->ik", matrices)


def points(design: PartRows, dense: Floats, marginal_groups: Floats) -> Points:
    """Under a Gaussian with this `dense` and these `marginal_groups()`."""
    means = design.offsets.copy()
    covs = np.empty((len(means), N_PARTS, N_PARTS))
    _points(*design[:-1], dense, marginal_groups, means, covs)
    return means, covs


@kernel
def _points(
    columns: np.ndarray,
    values: Floats,
    entries: np.ndarray,
    members: np.ndarray,
    loadings: Floats,
    effects: np.ndarray,
    dense: Floats,
    groups: Floats,
    means: Floats,
    covs: Floats,
) -> None:
    p = dense.shape[1]
    for i in range(len(columns)):
        index = columns[i]
        value = values[i]
        loading = loadings[i]
        own = groups[unsigned(min(members[i], len(groups) - 1))]
        for k in range(N_PARTS):
            means[i, k] += _gathered(dense[p], index, value, entries[k], entries[k + 1])
            for j in range(effects[k], effects[k + 1]):
                means[i, k] += loading[j] * own[j, -1]
            for n in range(k + 1):
                first, last = entries[n], entries[n + 1]
                total = 0.0
                for a in range(entries[k], entries[k + 1]):
                    total += value[a] * _gathered(dense[index[a]], index, value, first, last)
                for j in range(effects[k], effects[k + 1]):
                    total += loading[j] * _gathered(own[j], index, value, first, last)
                    for m in range(effects[n], effects[n + 1]):
                        total += loading[j] * loading[m] * own[j, p + m]
                for j in range(effects[n], effects[n + 1]):
                    total += loading[j] * _gathered(
                        own[j], index, value, entries[k], entries[k + 1]
                    )
                covs[i, k, n] = covs[i, n, k] = max(total, 0.0) if n == k else total


@inline
def _gathered(line: Floats, index: np.ndarray, value: Floats, start: int, stop: int) -> float:
    total = 0.0
    for a in range(unsigned(start), unsigned(stop)):
        total += value[a] * line[index[a]]
    return total


def marginal(joint: Gaussian, columns: slice, effects: slice) -> Gaussian:
    """Of one part's stored coefficients and effects. The others' are integrated out."""
    p = len(joint.mean)
    dense = np.vstack([joint.cov[columns, columns], joint.mean[columns]])
    if effects.start == effects.stop:
        return Gaussian(dense, np.zeros((1, 0, len(dense))))
    groups = joint.marginal_groups()[:, effects]
    with_theta = groups[:, :, columns]
    sds = np.sqrt(dense.diagonal().clip(1e-300))
    scales = np.outer(sds, sds)
    precision = np.linalg.pinv(dense[:-1] / scales, _LEAST_EIGENVALUE, hermitian=True) / scales
    gains = -with_theta @ precision
    left = groups[:, :, p:-1][:, :, effects] + gains @ with_theta.swapaxes(1, 2)
    intercepts = groups[:, :, -1] + gains @ dense[-1]
    return Gaussian(dense, np.concatenate([gains, left, intercepts[:, :, None]], axis=2))


class GaussianPartsAtRows(NamedTuple):
    """`gaussian` has every level of the rows, and just their groups."""

    design: PartRows
    gaussian: Gaussian

    @staticmethod
    def of(
        layouts: PartLayouts, joint: Gaussian, constants: Sequence[float], rows: Floats
    ) -> "GaussianPartsAtRows":
        """The rows may have levels that no learned row had."""
        wide, own_rows, transfer, root = layouts, None, None, None
        if any(unseen_factors(each, rows) for each in layouts.layouts):
            moment = joint.cov + np.outer(joint.mean, joint.mean)
            pairs = zip(layouts.layouts, layouts.columns, strict=True)
            found = [widen(each, rows, moment[own, own], LEVEL_SCALE) for each, own in pairs]
            wide = replace(layouts, layouts=tuple(each.layout for each in found))
            own_rows = [each.rows for each in found]
            transfer = diagonal([each.transfer for each in found])
            root = diagonal([each.root for each in found])
        design = wide.expand(rows, constants, own_rows)
        listed, members = np.unique(design.members, return_inverse=True)
        gaussian = Gaussian(joint.dense.copy(), joint.groups[listed.clip(0, len(joint.groups) - 1)])
        if transfer is not None:
            gaussian = gaussian.moved(transfer, layouts.transfer(wide), root)
        return GaussianPartsAtRows(design._replace(members=members), gaussian)

    def moments(self) -> tuple[Floats, Floats, Floats]:
        design, gaussian = self
        p = len(gaussian.mean)
        d = design.effect_starts[1]
        loadings = design.loadings[:, :d]
        within = gaussian.groups[:, :d, p : p + d][design.members]
        own = np.einsum("ij,ijk,ik->i", loadings, within, loadings)
        return *points(design, gaussian.dense, gaussian.marginal_groups()), own

    def deviations(self, rng: np.random.Generator, size: int) -> Floats:
        design, gaussian = self
        theta = covariance_root(gaussian.cov) @ rng.standard_normal((len(gaussian.mean), size))
        found = np.zeros((N_PARTS, len(design.values), size))
        for entry, part in enumerate(np.repeat(np.arange(N_PARTS), np.diff(design.entry_starts))):
            found[part] += design.values[:, entry, None] * theta[design.columns[:, entry]]
        if design.loadings.size:
            effects = conditional_deviations(rng, gaussian.groups, theta)
            for j, part in enumerate(np.repeat(np.arange(N_PARTS), np.diff(design.effect_starts))):
                found[part] += design.loadings[:, j, None] * effects[design.members, j]
        return found.T


class IndependentPartsAtRows(NamedTuple):
    """`each` makes one of the `parts`. Beside a drift, what the parts share is small."""

    each: Sequence[AtRows]
    parts: Sequence[int]
    constants: Sequence[float]

    def moments(self) -> tuple[Floats, Floats, Floats]:
        found = [own.moments() for own in self.each]
        means = np.tile(np.array(self.constants), (len(found[0].mean), 1))
        covs = np.zeros((len(means), N_PARTS, N_PARTS))
        for part, own in zip(self.parts, found, strict=True):
            means[:, part] += own.mean
            covs[:, part, part] = own.variance
        return means, covs, found[0].own

    def deviations(self, rng: np.random.Generator, size: int) -> Floats:
        draws = [own.deviations(rng, np.zeros(size)) for own in self.each]
        found = np.zeros((*draws[0].shape, N_PARTS))
        for part, own in zip(self.parts, draws, strict=True):
            found[:, :, part] = own
        return found


class SampledPartsAtRows(NamedTuple):
    """The `predictors`, which make these `parts`, have their draws in the same order."""

    predictors: Sequence[Predictor]
    parts: Sequence[int]
    constants: Sequence[float]
    rows: Floats

    def moments(self) -> tuple[Floats, Floats, Floats]:
        means = np.tile(np.array(self.constants), (len(self.rows), 1))
        sds = np.zeros_like(means)
        found = [each.at(self.rows).moments() for each in self.predictors]
        for part, own in zip(self.parts, found, strict=True):
            means[:, part] += own.mean
            sds[:, part] = np.sqrt(own.variance)
        picks = (np.arange(_DRAWS_FOR_A_CORRELATION) + 0.5) / _DRAWS_FOR_A_CORRELATION
        covs = np.empty((len(means), N_PARTS, N_PARTS))
        for run in runs(len(means), _ROWS_AT_ONCE):
            draws = self._replace(rows=self.rows[run])._picked(np.random.default_rng(0), picks)
            draws *= sds[run] / np.linalg.norm(draws, axis=0).clip(1e-300)
            covs[run] = draws.transpose(1, 2, 0) @ draws.transpose(1, 0, 2)
        return means, covs, found[0].own

    def deviations(self, rng: np.random.Generator, size: int) -> Floats:
        return self._picked(rng, rng.random(size))

    def _picked(self, rng: np.random.Generator, picks: Floats) -> Floats:
        found = np.zeros((len(picks), len(self.rows), N_PARTS))
        for part, each in zip(self.parts, self.predictors, strict=True):
            found[:, :, part] = each.at(self.rows).deviations(rng, picks)
        return found
