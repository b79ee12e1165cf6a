"""The linear predictor under a Gaussian posterior."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.absorbed import AbsorbedFactor
from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.design.layout import Layout
from onlinebayes.design.unseen import unseen_factors, widen
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.predictor import Moments
from onlinebayes.posterior.tables import normal_rows
from onlinebayes.records import saved

LEVEL_SCALE = 1.0
"""A guess at the sd between a factor's levels, on the log scale, while there are few of them."""

_ROWS_A_LISTED_GROUP = 4  # with so many rows, listing every group is quicker than finding theirs


class GaussianAtRows(NamedTuple):
    """`gaussian` has every level of the `rows`, and their groups, in the codes they have here.

    Codes past its groups are of new ones, which share the prior's entry. `inflation` multiplies
    the variance that comes from theta.
    """

    layout: Layout
    gaussian: Gaussian
    rows: Floats
    inflation: float = 1.0

    def moments(self) -> Moments:
        mean, variance = self.gaussian.points(self.layout, self.rows)
        own = np.zeros_like(variance)
        if self.layout.eliminated >= 0:
            groups = self.gaussian.groups.copy()
            groups[:, :, : self.layout.size] = 0
            _, own = Gaussian(np.zeros_like(self.gaussian.dense), groups).points(
                self.layout, self.rows
            )
        if self.inflation != 1:
            variance = own + self.inflation * np.maximum(variance - own, 0)
        return Moments(mean, variance, own)

    def summarise(self, level: float) -> Floats:
        mean, variance = self.gaussian.points(self.layout, self.rows)
        return normal_rows(mean, np.sqrt(variance), level)

    def theta(self, rng: np.random.Generator, size: int) -> Floats:
        """Draws `(columns, size)` of the stored coefficients, less their mean."""
        noise = rng.standard_normal((self.layout.size, size))
        return np.sqrt(self.inflation) * covariance_root(self.gaussian.cov) @ noise

    def deviations(self, rng: np.random.Generator, picks: Floats) -> Floats:
        theta = self.theta(rng, len(picks))
        found = self.layout.multiply(self.rows, theta)
        if self.layout.grouping is None:
            return found.T
        codes, loadings = group_loadings(self.layout, self.rows)
        groups = self.gaussian.groups
        entries = np.minimum(np.arange(codes.max(initial=0) + 2), len(groups) - 1)
        effects = conditional_deviations(rng, groups, theta, entries)
        for j, loading in enumerate(loadings.T):
            found += loading[:, None] * effects[codes, j]
        return found.T


class GaussianPredictor(NamedTuple):
    layout: Layout
    gaussian: Gaussian
    inflation: float = 1.0

    def at(self, rows: Floats) -> GaussianAtRows:
        layout = self.layout
        listed, rows = self._groups_of(rows)
        gaussian = Gaussian(self.gaussian.dense.copy(), self.gaussian.groups[listed])
        if unseen_factors(layout, rows):
            moment = gaussian.cov + np.outer(gaussian.mean, gaussian.mean)
            wide = widen(layout, rows, moment, LEVEL_SCALE)
            gaussian = gaussian.moved(wide.transfer, layout.transfer(wide.layout), wide.root)
            layout, rows = wide.layout, wide.rows
        return GaussianAtRows(layout, gaussian, rows, self.inflation)

    def steady(self) -> "GaussianPredictor":
        return self

    def _groups_of(self, rows: Floats) -> tuple[Ints, Floats]:
        """The entries of `gaussian.groups` that the rows need, and the rows in those codes."""
        if (grouping := self.layout.grouping) is None:
            return np.full(1, -1), rows
        codes = rows[:, grouping.factor].astype(np.intp)
        is_stored = any(grouping.factor in block.factors for block in self.layout.columns)
        last = codes.max(initial=0)
        if is_stored or last * _ROWS_A_LISTED_GROUP < len(rows):
            listed = np.arange(last + 1)
        else:
            rows = rows.copy()
            listed, rows[:, grouping.factor] = np.unique(codes, return_inverse=True)
        return np.append(listed[listed < len(self.gaussian.groups) - 1], -1), rows


@saved("gaussian_coefficients")
@dataclass(frozen=True, eq=False)
class GaussianCoefficients:
    """Gamma has this `mean` and the covariance `root @ root.T`, from which `gaussian` follows."""

    gaussian: Gaussian
    mean: Floats
    root: Floats

    def predictor(self, basis: Basis, term: str | None = None) -> GaussianPredictor:
        layout = basis.layout
        if term is None:
            return GaussianPredictor(layout, self.gaussian)
        if basis.absorbed is not None and any(basis.absorbed.shares(term)):
            return self._by_level(basis, basis.absorbed, term)
        transform = basis.term_transform(term)
        root = transform @ self.root
        groups = np.zeros_like(self.gaussian.groups)
        if term == basis.eliminated_term:
            groups[:, :, layout.size :] = self.gaussian.marginal_groups()[:, :, layout.size :]
        dense = np.vstack([root @ root.T, transform @ self.mean])
        return GaussianPredictor(layout, Gaussian(dense, groups))

    def _by_level(self, basis: Basis, factor: AbsorbedFactor, term: str) -> GaussianPredictor:
        """Of the intercept or the factor itself, which are constant within each of its levels."""
        own, shared = factor.shares(term)
        reference = factor.order[0]
        lines = self.gaussian.groups[:, 0]
        mixed = own * lines + shared * lines[reference]
        variances = own**2 * lines[:, -2] + shared**2 * lines[reference, -2]
        variances[reference] = (own + shared) ** 2 * lines[reference, -2]
        gains = mixed[:, :-2] @ basis.transform - basis.term_transform(term)[0]
        groups = np.zeros_like(self.gaussian.groups)
        groups[:, 0, -2] = variances + np.sum((gains @ self.root) ** 2, axis=1)
        groups[:, 0, -1] = mixed[:, -1] - gains @ self.mean
        return GaussianPredictor(basis.layout, Gaussian(np.zeros_like(self.gaussian.dense), groups))

    def group_effects(self, basis: Basis, position: int, level: float) -> Floats:
        layout = basis.layout
        if position != layout.eliminated:
            return stored_group_effects(GroupEffects(basis, position), self.mean, self.root, level)
        to_zero = coded.recentring(layout, np.zeros_like(layout.origin))
        marginal = self.gaussian.marginal_groups()[:-1, :, layout.size :]
        variances = np.einsum("ij,gjk,ik->gi", to_zero, marginal[:, :, :-1], to_zero)
        return normal_rows(marginal[:, :, -1] @ to_zero.T, np.sqrt(variances), level)

    def moved(self, old: Basis, new: Basis, gamma_map: Floats) -> "GaussianCoefficients":
        before = old.layout
        after = new.layout
        gaussian = self.gaussian.moved(after.transfer(before), before.transfer(after))
        gaussian = gaussian.recentred(coded.recentring(before, after.origin))
        return GaussianCoefficients(gaussian, gamma_map @ self.mean, gamma_map @ self.root)


def stored_group_effects(effects: GroupEffects, mean: Floats, root: Floats, level: float) -> Floats:
    """The rows of `group_effects` for a term whose effects are coefficients of gamma."""
    shape = len(effects.loadings), effects.count
    own = slice(effects.start, effects.start + shape[0] * shape[1])
    lines = np.column_stack([mean[own], root[own]]).reshape(*shape, -1)
    lines = np.einsum("ij,jgk->gik", effects.unstandardise(), lines)
    return normal_rows(lines[..., 0], np.linalg.norm(lines[..., 1:], axis=2), level)


def group_loadings(layout: Layout, rows: Floats) -> tuple[Ints, Floats]:
    """Each row's eliminated group, and what multiplies that group's stored effects."""
    if (grouping := layout.grouping) is None:
        return np.zeros(len(rows), np.intp), np.empty((len(rows), 0))
    slots = list(grouping.slopes)
    slopes = rows[:, slots] - layout.origin[slots] * grouping.intercept
    loadings = np.hstack([np.ones((len(rows), int(grouping.intercept))), slopes])
    return rows[:, grouping.factor].astype(np.intp), loadings


def conditional_deviations(
    rng: np.random.Generator, lines: Floats, theta: Floats, entries: Ints | slice = slice(None)
) -> Floats:
    """Draws `(blocks, size, draws)` less their mean, from blocks [K | V | a] and those of theta.

    With `entries`, each of those places among the `lines` is a block with noise of its own.
    """
    p = len(theta)
    roots = covariance_root(lines[:, :, p:-1])[entries]
    noise = rng.standard_normal((*roots.shape[:2], theta.shape[1]))
    return roots @ noise - (lines[:, :, :p] @ theta)[entries]


def covariance_root(cov: Floats) -> Floats:
    """Of each covariance along the last two axes, which may be singular and badly scaled."""
    scales = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1).clip(1e-300))[..., None]
    values, vectors = np.linalg.eigh(cov / scales / scales.swapaxes(-1, -2))
    return scales * vectors * np.sqrt(values.clip(0))[..., None, :]
