"""The tables from which a new group's quantile is forecast; see `posterior/new_groups.py`.

The errors have the residuals' own law. The effects are Student's t, which allows for their sd being
estimated. The more groups there are, the more the result is corrected to what the rows show when
their own group's effect is left out, so that skewed effects and small groups come out right.
Where ties hide the groups' sds, that correction is a line in the rest of the forecast, since the
groups taken together may have other slopes than each has alone.
"""

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.effects import GroupEffects
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.local_scale import Covariates, local_scale
from onlinebayes.engines.quantile.responses import Extent, winsorise
from onlinebayes.engines.quantile.target import QuantileTarget, plane, weigh
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.new_groups import MIXES, NewGroups, NewGroupTerm

_SCORES = np.linspace(-4.5, 4.5, 151)  # normal scores of the effects' atoms
_FEWEST_DEGREES = 2  # of the t law: one group or two say almost nothing of a third
_BISECTIONS = 18  # of a bracket some ten scales wide
_GROUPS_TRUSTED = 3.0  # beyond the quantile: with so many, half of the rows' correction is made
_MOST_ROWS = 20_000  # evenly spaced rows stand for more


def new_groups(fit: QuantileFit, basis: Basis, lacks_sds: bool) -> NewGroups:
    """For a formula with some group term. Where it `lacks_sds`, the rows are trusted in full."""
    approximation = fit.approximation
    tau = fit.target.tau
    some = slice(None, None, -(-len(fit.sizes) // _MOST_ROWS))
    rows = fit.covariates.rows[some]
    weights = np.ones(len(rows)) if fit.weights is None else fit.weights[some]
    residuals = (approximation.residuals / fit.multipliers)[some]
    factors = [grouping.factor for grouping in basis.layout.groupings]
    sizes = fit.sizes[some]
    curves, scales = local_scale(Covariates.of(basis, rows, factors), sizes, weights)
    scale = float(np.exp(np.average(np.log(sizes / scales), weights=weights)))
    found = NewGroups([], scale, curves, np.empty(0))
    scales = found.error_scales(rows)
    errors = _Law(residuals / scales, weights)

    for position in range(len(factors)):
        effects = GroupEffects(basis, position)
        term = _modelled(fit, effects, errors)
        levels, values = effects.entries(rows)
        table = approximation.mean[effects.start :][: len(values) * effects.count]
        left_out = residuals + (values * table.reshape(len(values), -1)[:, levels]).sum(axis=0)
        sds = np.sqrt(term.variances(rows))
        totals = sds + scales
        misses = left_out / totals - np.interp(sds / totals, MIXES, term.shifts)
        if lacks_sds:
            fitted = (fit.target.response / fit.multipliers)[some] - left_out
            line = _line(totals * misses, fitted + basis.layout.offset(rows), weights, fit.target)
            found.terms.append(term._replace(line=line))
        else:
            each_group_alike = weights / np.bincount(levels, weights)[levels]
            beyond = np.count_nonzero(np.bincount(levels)) * min(tau, 1.0 - tau)
            trust = beyond**2 / (beyond**2 + _GROUPS_TRUSTED**2)
            correction = trust * _Law(misses, each_group_alike).quantile(tau)
            found.terms.append(term._replace(shifts=term.shifts + correction))
    return found


def _line(misses: Floats, fitted: Floats, weights: Floats, like: QuantileTarget) -> Floats:
    """The intercept and slope of the `misses`' quantile against the `fitted` values."""
    extent = Extent.of(np.sort(misses))
    centre = fitted.mean()
    design = np.column_stack([np.ones(len(fitted)), fitted - centre])
    precisions = np.array([(extent.reach + abs(extent.centre)) ** -2, 1.0])
    target = weigh(plane(design, misses, like.tau, like, precisions), weights)
    lift, slope = winsorise(target, lambda each, _: each, extent, weights)[1].mean
    return np.array([lift - slope * centre, slope])


def with_known_levels(
    found: NewGroups, fit: QuantileFit, term: GroupEffects, doubts: Floats
) -> NewGroups:
    """Allow for the `doubts`, the sds of the rows' effects, by a shift for each level of a term."""
    weights = np.ones(len(doubts)) if fit.weights is None else fit.weights
    errors = fit.errors / fit.multipliers / fit.scales
    scale = float(np.median(np.abs(errors))) + 1e-100
    table = _quantiles_of_mixes(_Law(errors / scale, weights), len(errors), fit.target.tau)
    scales = scale * fit.scales
    totals = scales + doubts
    shifts = totals * np.interp(doubts / totals, MIXES, table) - scales * table[0]
    levels = term.entries(fit.covariates.rows)[0]
    sizes = np.bincount(levels, minlength=term.count)
    known = np.bincount(levels, shifts, term.count) / np.maximum(sizes, 1)
    terms = found.terms.copy()
    terms[term.position] = terms[term.position]._replace(known=known)
    return found._replace(terms=terms)


class _Law:
    """Of some weighted values, with a cdf that is linear between them."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        order = np.argsort(values)
        self._values = values[order]
        weights = weights[order]
        self._shares = (weights.cumsum() - weights / 2) / weights.sum()

    def cdf(self, values: Floats) -> Floats:
        return np.interp(values, self._values, self._shares, left=0.0, right=1.0)

    def quantile(self, share: float) -> float:
        return float(np.interp(share, self._shares, self._values))


def _modelled(fit: QuantileFit, effects: GroupEffects, errors: _Law) -> NewGroupTerm:
    component = next(each for each in fit.target.components if each.term == effects.term)
    parameters = fit.approximation.parameters[component.parameters]
    slopes = [each for each in effects.loadings if each.slot is not None]
    covariance = np.zeros((1 + len(slopes),) * 2)
    own = slice(-len(effects.loadings), None)  # a term may have no intercept
    covariance[own, own] = component.covariance(parameters, np.diag(1 / component.units))
    covariance *= 1.0 + 1.0 / effects.count  # the average group is estimated too
    return NewGroupTerm(
        effects.factor,
        effects.count,
        [each.slot for each in slopes if each.slot is not None],
        np.array([each.centre for each in slopes], float),
        covariance,
        _quantiles_of_mixes(errors, max(effects.count - 1, _FEWEST_DEGREES), fit.target.tau),
        np.empty(0),
        np.zeros(2),
    )


def _quantiles_of_mixes(errors: _Law, degrees: int, tau: float) -> Floats:
    """The τ-quantile of (1 − m) × an error + m × a t variate, for each m in `MIXES`."""
    from scipy.special import ndtr, stdtrit

    atoms = stdtrit(degrees, ndtr(_SCORES))
    chances = np.exp(-0.5 * _SCORES**2)
    chances /= chances.sum()
    mixes = MIXES[:-1]
    low, high = (
        (1.0 - mixes) * errors.quantile(share) + mixes * stdtrit(degrees, share)
        for share in (tau / 2, (1.0 + tau) / 2)
    )
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        needed = (middle[:, None] - mixes[:, None] * atoms) / (1.0 - mixes[:, None])
        is_low = errors.cdf(needed) @ chances < tau
        low = np.where(is_low, middle, low)
        high = np.where(is_low, high, middle)
    return np.append((low + high) / 2, stdtrit(degrees, tau))
