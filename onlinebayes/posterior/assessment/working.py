"""A Gaussian posterior at fixed sds, from which the likelihood can be read back."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.tier_cells import Cells, sampled_cells
from onlinebayes.posterior.sampled import SampledCoefficients

_FLAT = 1e-10  # of its information: a prior that only keeps collinear columns solvable


class WorkingFit(NamedTuple):
    """Gamma is N(`mean`, `root @ root.T`), and each block has its entry of `sds` for a prior.

    Given gamma, the standardised effects of an eliminated group are N(a - K gamma, V), where its
    entry of `lines` is [K | V | a]. A priori they have the covariance `group_prior`. The group
    terms beside drifts are `filtered`, and each has those two by its name.
    """

    mean: Floats
    root: Floats
    sds: Floats
    lines: Floats
    group_prior: Floats
    cells: Mapping[str, Cells] = MappingProxyType({})  # by term
    filtered: Mapping[str, tuple[Floats, Floats]] = MappingProxyType({})


class Sites(NamedTuple):
    """The log-likelihood as a quadratic in gamma and the effects; see `elimination.reduce`.

    With tiers, it is about the posterior mean, and their effects are held there.
    """

    precision: Floats
    linear: Floats
    levels: Floats
    by_row: tuple[Floats, Floats, Floats] | None = None  # rows, slopes and weights, for any tiers

    @staticmethod
    def of_rows(
        basis: Basis, rows: Floats, eta: Floats, slopes: Floats, weights: Floats
    ) -> "Sites":
        """From each row's slope and curvature at `eta`."""
        from scipy.sparse import csr_array, diags_array

        layout = basis.layout
        columns, values, offsets = layout.expand(rows)
        starts = np.arange(0, values.size + 1, values.shape[1])
        design = csr_array((values.ravel(), columns.ravel(), starts), (len(rows), layout.size))
        linear = slopes if basis.tiers else slopes + weights * (eta - offsets)
        effects = GroupEffects(basis)
        groups, loadings = effects.entries(rows)
        levels = np.zeros((effects.count, len(loadings), basis.size + len(loadings) + 1))
        for effect, loading in enumerate(loadings):
            members = csr_array(
                (loading, (groups, np.arange(len(rows)))), (effects.count, len(rows))
            )
            weighted = members @ diags_array(weights)
            border = weighted @ design @ basis.transform
            levels[:, effect] = np.column_stack([border, weighted @ loadings.T, members @ linear])
        precision = basis.transform.T @ layout.gram(rows, weights) @ basis.transform
        by_row = (rows, slopes, weights) if basis.tiers else None
        return Sites(precision, linear @ design @ basis.transform, levels, by_row)

    def fit(self, basis: Basis, coefficients: SampledCoefficients) -> WorkingFit:
        """With the sds that the draws of the coefficients show."""
        draws = coefficients.draws
        sds = np.sqrt([np.mean(draws[:, each.start : each.stop] ** 2) for each in basis.blocks])
        count, width, _ = self.levels.shape
        effects = draws[:, basis.size :][:, : width * count].reshape(len(draws), width, count)
        group_prior = np.einsum("dig,djg->ij", effects, effects) / max(len(draws) * count, 1)
        linear = self.linear
        cells = {}
        if self.by_row is not None:
            linear = linear + self.precision @ draws[:, : basis.size].mean(axis=0)
            cells = sampled_cells(basis, draws, *self.by_row)
        reduced = elimination.reduce(self.precision, linear, self.levels, group_prior)
        diagonal = self.precision.diagonal()
        penalty = _FLAT * (diagonal + diagonal.sum() / max(len(diagonal), 1))
        for block, sd in zip(basis.blocks, sds, strict=True):
            penalty[block.start : block.stop] = sd**-2
        mean, root = elimination.solve(reduced.precision + np.diag(penalty), reduced.linear)
        return WorkingFit(mean, root, sds, reduced.levels[:-1], group_prior, cells)
