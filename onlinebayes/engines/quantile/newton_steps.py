"""Forecasts between refits: one Newton step from the last fit, on the rows that have come since.

While the rows grow only severalfold and follow the same model, that step is as good as a refit to
first order, and it needs only sums over the new rows. A step longer than chance explains calls for
a refit. Under a window rows leave too, so the sums are taken afresh over those that are held.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.quantile.approximation import prior_pull, smooth_loss
from onlinebayes.engines.quantile.bread import bread_of
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.products import design_gram
from onlinebayes.engines.quantile.target import count_rows, penalties
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_finite
from onlinebayes.numerics.elimination import exceeds, factorise
from onlinebayes.records import saved

# The growth of the rows that steps may serve, by the rows beyond the quantile for each coefficient.
# The curvature is good to about one over their root, and a step errs by that share of its length.
_BEYOND, _GROWTHS = (0.0, 2.0, 30.0), (1.0, 2.0, 4.0)
_LEAST_GROWTH = 1.08  # a step that serves for less would spare no refit
_MOST_COLUMNS = 128  # so that the matrices add little to a file
_CHANCE = 4.0  # sds of the step's chi-square
_LEAST_DENSITY = 1e-12  # of the greatest: less is rounding
_LEAST_LEFT = 0.5  # of the fit's cross-products in a window: its curvature is too rough for less


def most_growth(taus: Sequence[float] | Floats, rows: float, size: int) -> float:
    """Of the rows, for which steps may serve. It is less where the curvature rests on few."""
    beyond = rows * min(min(taus), 1.0 - max(taus))
    return float(np.interp(beyond / size, _BEYOND, _GROWTHS))


@saved("newton_steps")
class NewtonSteps(NamedTuple):
    """For each quantile, the `curvatures` of the loss at the fit.

    Rows with cross-products G add the curvature M G M', where M is among the `transfers`. If the
    spread is even, M is the root of the rows' density. The working posterior is like that of
    scores with the `variances`. The prior has these `pulls` on the fit, in the loss's units.

    After the next `n_rows`, so many count (`size`), up to the time `latest`. Their cross-products
    exceed those of the fit's rows by `gram`, and each quantile's loss falls by `gradients`.
    """

    curvatures: Floats
    transfers: Floats
    variances: Floats
    pulls: Floats
    jitter: float
    n_rows: int
    size: int
    latest: float
    gram: Floats
    gradients: Floats

    @classmethod
    def of(cls, fits: list[QuantileFit], basis: Basis, jitter: float) -> "NewtonSteps | None":
        """None unless the model is linear, and its rows are many."""
        if fits[0].target.components or basis.tiers or basis.size > _MOST_COLUMNS:
            return None
        if any(fit.local is not None and fit.plain is None for fit in fits):
            return None  # steps follow the plain loss, which would weigh the priors otherwise
        taus = [fit.target.tau for fit in fits]
        if most_growth(taus, count_rows(fits[0].target), basis.size) < _LEAST_GROWTH:
            return None
        gram = design_gram(basis)
        if not gram.any() or not all(fit.approximation.curvature.information.any() for fit in fits):
            return None
        parts = zip(*(_curvature_of(fit, gram) for fit in fits), strict=True)
        curvatures, transfers, variances = map(np.array, parts)
        pulls = np.array([_pull_of(fit) for fit in fits])
        since = 0, round(basis.gram[0, 0]), -math.inf, 0 * gram, 0 * pulls
        return cls(curvatures, transfers, variances, pulls, jitter, *since)

    def after(self, basis: Basis, taus: Floats, means: Floats, rows: Floats) -> "NewtonSteps":
        """With these rows too. The `means` `(quantiles, coefficients)` are the fit's."""
        design = basis.matrix(rows)
        responses = rows[:, basis.encoder.response_slot()] - basis.layout.offset(rows)
        residuals = responses - means @ design.T
        below = np.clip(0.5 - residuals / self.jitter, 0, 1) if self.jitter else residuals < 0.0
        return self._replace(
            n_rows=self.n_rows + len(rows),
            size=self.size + len(rows),
            gram=self.gram + design.T @ design,
            gradients=self.gradients + (taus[:, None] - below) @ design,
        )

    def over(self, basis: Basis, taus: Floats, means: Floats, rows: Floats) -> "NewtonSteps | None":
        """With these rows alone. None if they have lost much of what the fit's own knew."""
        fitted = design_gram(basis)
        emptied = self._replace(size=0, gram=-fitted, gradients=self.pulls)
        found = emptied.after(basis, taus, means, rows)
        left = found.gram + (1.0 - _LEAST_LEFT) * fitted
        return found if exceeds(left, -_LEAST_DENSITY * fitted.trace()) else None

    def turnover(self, n_fitted: int) -> float:
        """The rows that have come or gone, over the fit's. A step's variance is in proportion."""
        kept = max(self.size - self.n_rows, 0)
        return (n_fitted + self.size - 2 * kept) / n_fitted

    def present_curvatures(self) -> Floats:
        return self.curvatures + self.transfers @ self.gram @ self.transfers.mT

    def roots(self) -> list[Floats]:
        """Each takes independent normals to the coefficients, as the working posterior has them."""
        factors = (factorise(each)[0] for each in self.present_curvatures())
        return [
            math.sqrt(variance) * np.linalg.solve(transfer @ factor @ factor.T, factor)
            for variance, transfer, factor in zip(
                self.variances, self.transfers, factors, strict=True
            )
        ]

    def moves(self, taus: Floats, n_fitted: int) -> Floats | None:
        """Of each quantile's coefficients. None calls for a refit."""
        size = len(self.gram)
        turnover = self.turnover(n_fitted)
        if self.n_rows >= self.size or 1.0 + turnover > most_growth(taus, n_fitted, size):
            return None
        gradients = self.gradients[..., None]
        both = np.concatenate([gradients, self.transfers @ gradients], axis=-1)
        try:
            solved = np.linalg.solve(self.present_curvatures(), both)
        except np.linalg.LinAlgError:
            return None
        lengths = np.vecdot(solved[..., 1], both[..., 1]) / (taus * (1.0 - taus))
        by_chance = size + _CHANCE * math.sqrt(2.0 * size)
        return solved[..., 0] if (lengths < by_chance * turnover).all() else None

    def check(self, n_quantiles: int, size: int) -> None:
        """Of a file."""
        expect(self.curvatures.shape == (n_quantiles, size, size), "curvatures")
        expect(0 <= self.jitter < math.inf and (self.variances >= 0).all(), "curvatures")
        expect(self.latest < math.inf, "times")
        expect_finite("curvatures", self.curvatures, self.transfers, self.variances, self.pulls)
        expect_finite("curvatures", self.gram, self.gradients)


def _pull_of(fit: QuantileFit) -> Floats:
    target, estimate = fit.estimate
    penalty = penalties(target, estimate.parameters)
    return estimate.scale * prior_pull(target, penalty, estimate.mean)


def _curvature_of(fit: QuantileFit, gram: Floats) -> tuple[Floats, Floats, float]:
    """One quantile's entries in the first three fields."""
    target, estimate = fit.estimate
    if fit.local is None:
        curvature = estimate.scale * estimate.curvature.precision
        density = curvature.trace() / gram.trace()
        return curvature, math.sqrt(density) * np.eye(len(gram)), estimate.scale * density
    curvature = estimate.scale * bread_of(fit, pools=True).precision
    density = curvature.trace() / gram.trace()
    factor, inverse = factorise(gram + estimate.scale / density * target.prior.precision)
    densities, axes = np.linalg.eigh(inverse @ curvature @ inverse.T)
    root = axes * np.sqrt(densities.clip(_LEAST_DENSITY * densities.max())) @ axes.T
    own = fit.approximation
    near_densities = smooth_loss(own.residuals, own.spreads, target.tau)[3]
    return curvature, factor @ root @ inverse, own.scale * near_densities.sum() / count_rows(target)
