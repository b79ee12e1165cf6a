"""Widths of a sparse fit where events are few, by the linear response of `variances.refitting`."""

import numpy as np

from onlinebayes.design.tier_contrasts import row_entries, summed
from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.solver import TieredSolution
from onlinebayes.engines.variances.refitting import Rows, tempering_of
from onlinebayes.engines.variances.widening import are_skewed, are_typical, skewed_places
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs
from onlinebayes.numerics.tiered.effects import Effects
from onlinebayes.numerics.tiered.pattern import CELLS, LOADING, by_cell
from onlinebayes.posterior.tier_rows import ROWS_AT_ONCE

_NUDGE = 0.01  # of a log mean, for the slope of its curvature


class Skewness:
    """Of the rows' log-likelihoods in their log means. It `is_felt` in some, or `is_typical`.

    A group with few events of its own counts, however its prior narrows it: through such rows the
    other coefficients feel its sd.
    """

    def __init__(self, fit: TieredFit) -> None:
        self._fit = fit
        weights = fit.rows.weights
        means, covs = fit.points
        curvatures = fit.sites(fit.points)[1][:, 0, 0]
        n_groups = max((len(each.known) for each in fit.priors.runs("group", part=0)), default=0)
        variances = np.maximum(covs[:, 0, 0], n_groups / max(curvatures.sum(), 1e-300))
        self.is_felt = self.is_typical = False
        if are_skewed(variances, weights):  # no skew is larger than its variance
            above = means + _NUDGE * np.eye(1, means.shape[1]), covs
            self._thirds = (fit.sites(above)[1][:, 0, 0] - curvatures) / _NUDGE
            self._shares = np.minimum((self._thirds / (curvatures + 1e-300)) ** 2, 1)
            self.is_felt = are_skewed(variances * self._shares, weights)
            self.is_typical = are_typical(variances * self._shares, weights)

    def stretched(self, effects: Effects) -> Effects:
        """With each cell's own noise widened.

        For a lone effect of variance v, whose rows have third derivatives that sum to t, that is
        by a share v (v t)² / 2. Several effects share theirs.
        """
        rows = self._fit.rows
        layout = rows.layouts.layouts[0]
        design = rows.designs[0]
        factors = np.ones(len(effects.table))
        for place in design.places:
            span = design.spans[place]
            own = design.own_effects(place)
            local = effects.local(place)[:, own[:, None], own]
            cells = design.cells(rows.rows, place)
            variances = np.empty(len(cells))
            for run in runs(len(cells), ROWS_AT_ONCE):
                loadings = layout.multiply(rows.rows[run], design.loadings[:, span[LOADING] + own])
                variances[run] = np.einsum("ij,ijk,ik->i", loadings, local[cells[run]], loadings)
            pulls = self._thirds * variances * tempering_of(variances) ** 2
            shares = np.bincount(cells, pulls, span[CELLS]) / len(own)
            echoes = np.bincount(cells, pulls * variances, span[CELLS]) / len(own)
            by_cell(factors, span)[:, own] = np.sqrt(1 + np.abs(shares * echoes) / 2)[:, None]
        return effects.stretched(factors)

    def in_gamma(self, solution: TieredSolution) -> Rows | None:
        """The rows that are skewed through gamma, with columns that multiply gamma itself."""
        fit = self._fit
        rows = fit.rows
        layout = rows.layouts.layouts[0]
        gaussian = solution.gaussian.of_part(rows.layouts.columns[0]).with_few_probes(0)
        effects = gaussian.effects
        size = len(solution.mean)
        given_gamma = np.tile([0.0, 1.0], (len(effects.table) + effects.n_shared - 1, 1))
        given_gamma[len(effects.table) :][:size] = 0
        whole = gaussian.moments(layout, rows.rows).variance
        shared = whole - gaussian.moments(layout, rows.rows, given_gamma).variance
        no_groups = np.zeros(len(shared), np.intp)
        places, typical = skewed_places(shared * self._shares, rows.weights, no_groups, (1, size))
        if not len(places):
            return None
        chosen = rows.rows[places]
        weights = summed(gaussian.design, row_entries(layout, gaussian.design, chosen), len(chosen))
        gains = layout.multiply(chosen, gaussian.dense[:, 1 : size + 1])
        gains += weights @ effects.table[:, 1 : size + 1]
        means, covs = (each[places] for each in fit.points)

        def sites(log_means: Floats, through_gamma: Floats) -> tuple[Floats, Floats]:
            at = means.copy(), covs.copy()
            at[0][:, 0] = log_means[:, 0]
            at[1][:, 0, 0] += through_gamma[:, 0, 0] - shared[places]
            slopes, curvatures = fit.sites(at, places)
            return slopes[:, :1], curvatures[:, :1, :1]

        columns = np.linalg.solve(solution.root.T, gains.T).T[:, None]
        no_loadings = np.empty((len(places), 1, 0))
        return Rows(means[:, :1], columns, no_loadings, no_groups[places], sites, typical)
