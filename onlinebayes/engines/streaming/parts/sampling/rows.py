"""Weighted rows, whose log-likelihood is wanted at one draw of the coefficients for each chain."""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartRows
from onlinebayes.engines.streaming.parts.sums import Sites
from onlinebayes.families.compound import many_draws
from onlinebayes.families.compound.family import LINEAR, Form
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.families.compound.taylor import LOG_KAPPA
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf_kernel
from onlinebayes.numerics.particles import CHAINS

# Costs at one draw, in units of about a nanosecond.
_ROW_COST = 3.0
_OWN_SHAPE_COST = 3.0
_ENTRY_COST = 0.2
_CENSORED_COST = 0.5  # for each count below the one seen
_SLOW_COST = 500.0

MOST_COST = 1.5e5
"""Of rows that are read often: the shortest run reads them sixty times, and so takes a second."""


class Rows(NamedTuple):
    """Theta is `(columns, chains)`, and the groups' effects are `(groups, effects, chains)`.

    The rows are in order of their counts. Where they `share_shape`, equal counts then share work.
    """

    form: Form
    design: PartRows
    y: Floats
    censored: Floats
    are_slow: Bools
    weights: Floats
    share_shape: bool

    @staticmethod
    def of(form: Form, design: PartRows, y: Floats, censored: Floats, weights: Floats) -> "Rows":
        in_kappa = design.entry_starts[LOG_KAPPA : LOG_KAPPA + 2]
        own = design.effect_starts[LOG_KAPPA : LOG_KAPPA + 2]
        entries = slice(*in_kappa)
        varying = (
            design.values[:, entries],
            design.columns[:, entries],
            design.offsets[:, LOG_KAPPA],
        )
        is_constant = not (np.ptp(own) or any(np.ptp(each, axis=0).any() for each in varying))
        share_shape = is_constant and form[0] != LINEAR
        rows = Rows(
            form, design, y, censored, many_draws.are_slow(y, censored), weights, share_shape
        )
        return rows.taken(np.lexsort([censored, y]))

    def taken(self, places: Ints) -> "Rows":
        by_row = "columns", "values", "members", "loadings", "offsets"
        design = self.design._replace(
            **{name: getattr(self.design, name)[places] for name in by_row}
        )
        own = (each[places] for each in (self.y, self.censored, self.are_slow, self.weights))
        return Rows(self.form, design, *own, self.share_shape)  # type: ignore[call-arg, arg-type]

    @property
    def cost(self) -> float:
        """Of `summed`, for each chain."""
        entries = self.design.values.shape[1] + self.design.loadings.shape[1]
        each = _ROW_COST + _OWN_SHAPE_COST * (not self.share_shape) + _ENTRY_COST * entries
        more = np.where(self.are_slow, _SLOW_COST, _CENSORED_COST * self.censored * self.y)
        return each * len(self.y) + float(more.sum())

    def sites(self, covs: Floats) -> Sites:
        """Where their predictors have these covariances about their offsets."""
        return row_sites(self.form, self.y, self.censored, self.design.offsets, covs)

    def summed(self, theta: Floats, effects: Floats) -> tuple[Floats, Floats, Floats]:
        """The log-likelihood, and its slopes in theta and in the effects."""
        found = np.zeros((1, CHAINS)), np.zeros(theta.shape), np.zeros(effects.shape)
        self._evaluate(theta, effects, self.weights, *found)
        return found[0][0], found[1], found[2]

    def each(self, theta: Floats, effects: Floats) -> Floats:
        """Each row's log-likelihood `(rows, chains)`, before its weight."""
        found = np.zeros((len(self.y), CHAINS))
        no_slopes = np.empty((0, CHAINS)), np.empty((0, 0, CHAINS))
        self._evaluate(theta, effects, np.ones(len(found)), found, *no_slopes)
        return found

    def of_sites(self, sites: Sites, theta: Floats, effects: Floats) -> Floats:
        """Likewise for these sites, which are about the rows' offsets."""
        found = np.empty((len(self.y), CHAINS))
        draws = np.ascontiguousarray(theta), np.ascontiguousarray(effects)
        _sites(*self.design[:-1], *sites, *draws, found)
        return found

    def _evaluate(self, theta: Floats, effects: Floats, *weights_and_sums: Floats) -> None:
        observed = self.y, self.censored, self.are_slow, self.share_shape
        draws = np.ascontiguousarray(theta), np.ascontiguousarray(effects)
        work = np.empty(1, (np.record, many_draws.WORK))
        _add_rows(self.form, *self.design, *observed, *draws, work, *weights_and_sums)


@inline
def _add(total: Floats, factor: float, more: Floats) -> None:
    for c in range(CHAINS):
        total[c] += factor * more[c]


@inline
def _predict(design: Any, i: int, theta: Floats, effects: Floats, at: Floats) -> None:
    """Add row i's terms to its predictors."""
    columns, values, entries, members, loadings, effect_starts = design
    for k in range(N_PARTS):
        for a in range(entries[k], entries[k + 1]):
            _add(at[k], values[i, a], theta[columns[i, a]])
        for j in range(effect_starts[k], effect_starts[k + 1]):
            _add(at[k], loadings[i, j], effects[members[i], j])


@leaf_kernel
def _add_rows(
    form: Form,
    columns: Ints,
    values: Floats,
    entries: Ints,
    members: Ints,
    loadings: Floats,
    effect_starts: Ints,
    offsets: Floats,
    y: Floats,
    censored: Floats,
    are_slow: Bools,
    share_shape: bool,
    theta: Floats,
    effects: Floats,
    records: np.ndarray,
    weights: Floats,
    totals: Floats,
    in_theta: Floats,
    in_effects: Floats,
) -> None:
    """`totals` has one line for all the rows, or one for each. There may be no room for slopes."""
    design = columns, values, entries, members, loadings, effect_starts
    work = records[0]
    for i in range(len(y)):
        for k in range(N_PARTS):
            for c in range(CHAINS):
                work.at[k, c] = offsets[i, k]
        _predict(design, i, theta, effects, work.at)
        same_y = i > 0 and y[i] == y[i - 1] and censored[i] == censored[i - 1]
        flags = censored[i] > 0, are_slow[i], share_shape and i > 0, same_y
        many_draws.evaluate(form, y[i], *flags, work)
        _add(totals[min(i, len(totals) - 1)], weights[i], work.value)
        for k in range(N_PARTS if len(in_theta) or len(in_effects) else 0):
            for a in range(entries[k], entries[k + 1]):
                _add(in_theta[columns[i, a]], weights[i] * values[i, a], work.slopes[k])
            for j in range(effect_starts[k], effect_starts[k + 1]):
                _add(in_effects[members[i], j], weights[i] * loadings[i, j], work.slopes[k])


@kernel
def _sites(
    columns: Ints,
    values: Floats,
    entries: Ints,
    members: Ints,
    loadings: Floats,
    effect_starts: Ints,
    slopes: Floats,
    curvatures: Floats,
    theta: Floats,
    effects: Floats,
    out: Floats,
) -> None:
    design = columns, values, entries, members, loadings, effect_starts
    at = np.empty((N_PARTS, CHAINS))
    for i in range(len(out)):
        for k in range(N_PARTS):
            for c in range(CHAINS):
                at[k, c] = 0.0
        _predict(design, i, theta, effects, at)
        for c in range(CHAINS):
            total = 0.0
            for k in range(N_PARTS):
                slope = slopes[i, k]
                for n in range(N_PARTS):
                    slope -= curvatures[i, k, n] * at[n, c] / 2
                total += slope * at[k, c]
            out[i, c] = total
