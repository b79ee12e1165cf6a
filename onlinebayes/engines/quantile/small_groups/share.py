"""One quantile's share of the location model: what it says of the groups' effects there.

That is the location's effects times a *gain*, plus a multiple of each level's spread. Both come
from the quantile of the imputed errors against what a level's *other* rows show. The gain is below
one at a low quantile where greater groups are also wider.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import approximate
from onlinebayes.engines.quantile.calibration import pooled_scale
from onlinebayes.engines.quantile.products import weighted_gram
from onlinebayes.engines.quantile.responses import in_order
from onlinebayes.engines.quantile.small_groups.location import Location
from onlinebayes.engines.quantile.small_groups.shape import shape_moves
from onlinebayes.engines.quantile.small_groups.terms import GroupTerms
from onlinebayes.engines.quantile.small_groups.ties import Imputed, Ties
from onlinebayes.engines.quantile.target import linear_predictor, plane, weigh
from onlinebayes.numerics.arrays import Floats, Ints

_GAIN_SD = 1.0  # a priori, and that of the spread's multiple
_SPREAD_ROWS = 3.0  # of the usual spread, that each level's own is averaged with
_MOST_HELD = 0.35  # of the rows' quantiles, by ties: past it the ranks forecast better
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)  # for the doubt in a row's fit
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


class Share(NamedTuple):
    """The `effects` are all the coefficients', and zero outside the group terms.

    The spreads add `variance` to the intercepts of one term. The chains fit the `response` that is
    left, which has these `errors` about the quantile, from a pilot at this `scale`. The quantile
    lies `height` above the errors' median, and has these `moves` with their law's shape.
    """

    gain: float
    gain_sd: float
    effects: Floats
    variance: float
    variance_sd: float
    response: Floats
    errors: Floats
    scale: float
    height: float
    moves: Floats


class Sharing:
    """Of a `response` and its `imputed` errors. Spreads are of the finest term's levels.

    A row adds to its level's spread as its entry of `counts` rows. The user's priors leave the log
    of the groups' sd this `leeway`, which is one at most.
    """

    def __init__(
        self,
        terms: GroupTerms,
        response: Floats,
        location: Location,
        ties: Ties,
        imputed: Imputed,
        levels: Ints,
        counts: Floats,
        leeway: float,
    ) -> None:
        term = terms.finest
        self._ties = ties
        self._imputed = imputed
        self._levels = levels
        self._doubts = np.sqrt(location.variances)
        self._has_intercepts = term.loadings[0].slot is None
        errors = imputed.errors
        self.effects = terms.effects(location)
        self.by_row = by_row = linear_predictor(terms.target, self.effects)
        self._others = location.fitted - by_row
        self._ungrouped = terms.others(location)
        held_out = terms.held_out(location)

        self._intercepts = slice(term.start, term.start + term.count)
        spreads = _held_out_spreads(response - location.fitted, levels, counts)
        spreads *= self._has_intercepts
        sizes = np.bincount(levels, minlength=term.count)
        totals = np.bincount(levels, spreads, term.count)
        usual = np.mean(totals[sizes > 0] / sizes[sizes > 0])
        self._spreads = (totals - usual * sizes) / np.maximum(sizes, 1)
        self._design = np.column_stack([np.ones(len(errors)), held_out, spreads - usual])

        # Where most levels have one row, the others say nothing, and the gain stays at one.
        unknown = max(by_row.var() / (held_out.var() + 1e-300), 1.0)
        widest = np.abs(errors).max() + 1e-100
        on_spreads = 1.0 + (1.0 / leeway - 1.0) * spreads.var() / (by_row.var() + 1e-300)
        multiples = np.array([unknown / leeway**2, on_spreads]) / _GAIN_SD**2
        self._precisions = np.array([widest**-2, *multiples])

    def at(self, tau: float, weights: Floats | None) -> Share | None:
        """None if ties hold too many rows' quantiles."""
        counted = np.ones(len(self.by_row)) if weights is None else weights
        if not self._ties.leave(tau, self._imputed, counted):
            return None
        errors = self._ties.errors_for(tau, self._imputed)
        target = plane(self._design, errors, tau, self._ungrouped, self._precisions)
        fit = approximate(weigh(target, weights))
        scale = pooled_scale(fit.residuals, weights, tau) or fit.scale
        gain = 1.0 + fit.mean[1]
        effects = gain * self.effects
        intercepts = effects[self._intercepts]
        before = intercepts.var()
        intercepts += fit.mean[2] * self._spreads
        added = intercepts.var() - before
        variances = fit.curvature.variances() * scale / fit.scale
        by_chance = variances[2] * self._spreads.var()
        left = errors - self._design[:, 1:] @ fit.mean[1:]
        scales = self._imputed.scales
        share = Share(
            gain,
            math.sqrt(variances[1]),
            effects,
            added - min(by_chance, max(added, 0.0)),
            2.0 * abs(fit.mean[2]) * math.sqrt(by_chance * self._spreads.var()),
            self._others + left,
            left - scales * np.quantile(in_order(left / scales, weights), tau),
            scale,
            fit.mean[0] - np.median(self._imputed.errors),
            shape_moves(tau, scale, np.delete(errors, self._imputed.outright)),
        )
        if not len(self._ties.rows):
            return share
        latent = self._others + gain * self.by_row + fit.mean[2] * self._spreads[self._levels]
        return self._stopped_by_ties(share, latent + fit.mean[0], tau, counted)

    def _stopped_by_ties(
        self, share: Share, latent: Floats, tau: float, weights: Floats
    ) -> Share | None:
        """Some rows' `latent` quantiles lie past a floor or a cap, where the response cannot.

        The columns take what they can of those rows' lifts, and each level's intercept the rest.
        """
        doubts = abs(share.gain) * self._doubts
        possible = latent + np.outer(_NODES, doubts)
        observed = self._ties.observed(possible, tau, self._imputed, weights)
        if np.average(_NODE_WEIGHTS @ self._ties.are_at(observed), weights=weights) > _MOST_HELD:
            return None
        means = _NODE_WEIGHTS @ observed
        lifts = means - latent
        design = self._ungrouped.design
        slopes = np.linalg.lstsq(weighted_gram(design, weights), (weights * lifts) @ design)[0]
        share = share._replace(response=share.response + design @ slopes)
        if not self._has_intercepts:
            return share
        lifts -= design @ slopes
        effects = share.effects.copy()
        intercepts = effects[self._intercepts]
        sizes = np.bincount(self._levels, weights, len(intercepts))
        by_level, narrowing = (
            np.bincount(self._levels, weights * each, len(sizes)) / (sizes + 1e-300)
            for each in (lifts, _NODE_WEIGHTS @ (observed - means) ** 2 - doubts**2)
        )
        usual = by_level[sizes > 0].mean()
        before = intercepts.var()
        intercepts += (by_level - usual) * (sizes > 0)
        return share._replace(
            effects=effects,
            variance=share.variance + intercepts.var() - before + narrowing.mean(),
            response=share.response + usual,
        )


def _held_out_spreads(residuals: Floats, levels: Ints, counts: Floats) -> Floats:
    """For each row, the sd of its level's other rows about their own mean, less the usual one."""
    others, totals, squares = (
        np.bincount(levels, counts * each)[levels] - np.minimum(counts, 1.0) * each
        for each in (1.0, residuals, residuals**2)
    )
    squares -= totals**2 / np.maximum(others, 1.0)
    freedom = np.maximum(others - 1.0, 0.0)
    sds = np.sqrt(np.maximum(squares, 0.0) / np.maximum(freedom, 1.0))
    trust = freedom / (freedom + _SPREAD_ROWS)
    return trust * (sds - trust @ sds / (trust.sum() + 1e-300))
