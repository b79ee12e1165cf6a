"""A quantile for a group that the model has not seen: that of its effect and the error together.

Let a row's unseen effects have the sd v, and its error the scale h. The quantile of their sum lies
(v + h) × shift(v / (v + h)) above that of the average group, where the shift is read from a table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_finite, expect_positive
from onlinebayes.records import saved

MIXES = np.linspace(0.0, 1.0, 17)  # the values of v / (v + h) in a table; the shift bends gently


@saved("scale_curve")
class ScaleCurve(NamedTuple):
    """What one variable adds to the logarithm of the errors' scale. It is linear between knots."""

    slot: int
    knots: Floats
    logs: Floats


@saved("new_group_term")
class NewGroupTerm(NamedTuple):
    """Its `factor` has `n_levels` known levels.

    A level's effects multiply one, and the `slopes` less their `centres`.
    """

    factor: int
    n_levels: int
    slopes: list[int]
    centres: Floats
    covariance: Floats
    shifts: Floats  # at each of `MIXES`
    known: Floats  # a shift for each known level, if they have few rows each; or else empty
    line: Floats  # a further shift: its intercept, and its slope in the rest of the forecast

    def variances(self, rows: Floats) -> Floats:
        """Of what a new level adds to each row."""
        loadings = np.ones((len(rows), 1 + len(self.slopes)))
        loadings[:, 1:] = rows[:, self.slopes] - self.centres
        return np.maximum((loadings @ self.covariance * loadings).sum(axis=1), 0.0)


@saved("new_groups")
class NewGroups(NamedTuple):
    """For one quantile. The errors have the `scale` where the `curves` add up to zero.

    Where a heavy tie hides the groups' sds, forecasts stay between its `ends`, which are the
    response's floor and cap, or infinite.
    """

    terms: list[NewGroupTerm]
    scale: float
    curves: list[ScaleCurve]
    ends: Floats  # or else empty

    def error_scales(self, rows: Floats) -> Floats:
        logs = (np.interp(rows[:, slot], knots, logs) for slot, knots, logs in self.curves)
        return self.scale * np.exp(sum(logs, np.zeros(len(rows))))

    def shifts(self, rows: Floats, means: Floats) -> Floats:
        """Zero for a row whose groups are all known. Several new ones count by their variances."""
        are_new = [rows[:, term.factor] >= term.n_levels for term in self.terms]
        parts = [term.variances(rows) * new for term, new in zip(self.terms, are_new, strict=True)]
        variances = np.sum(parts, axis=0)
        sds = np.sqrt(variances)
        totals = sds + self.error_scales(rows)
        shifts = np.zeros(len(rows))
        for term, part in zip(self.terms, parts, strict=True):
            modelled = totals * np.interp(sds / totals, MIXES, term.shifts)
            shifts += part * (modelled + term.line[0] + term.line[1] * means)
        return shifts / (variances + 1e-300)


def check_new_groups(by_quantile: Sequence[NewGroups], layout: Layout, n_quantiles: int) -> None:
    """Of a file."""
    expect(len(by_quantile) in (0, n_quantiles), "new groups")
    wanted = [(g.factor, layout.counts[g.factor], list(g.slopes)) for g in layout.groupings]
    for terms, scale, curves, ends in by_quantile:
        expect(
            len(ends) in (0, 2) and (ends[:1] < np.inf).all() and (ends[1:] > -np.inf).all(),
            "new groups",
        )
        expect(terms and [term[:3] for term in terms] == wanted, "new groups")
        expect_positive("new groups", np.array([scale]))
        for _, n_levels, slopes, centres, covariance, shifts, known, line in terms:
            expect(len(known) in (0, n_levels) and len(line) == 2, "new groups")
            sizes = len(centres), len(covariance) - 1, len(shifts)
            expect(sizes == (len(slopes), len(slopes), len(MIXES)), "new groups")
            expect_finite("new groups", np.concatenate([centres, *covariance, shifts, known, line]))
        for slot, knots, logs in curves:
            expect(slot < len(layout.origin) and len(knots), "new groups")
            expect_finite("new groups", np.concatenate([knots, np.exp(np.abs(logs))]))


def add_shifts(by_quantile: Sequence[NewGroups], rows: Floats, means: Floats) -> None:
    """To the `means` of those coded rows that have a new group, or a known one with few rows."""
    for k, each in enumerate(by_quantile):
        for term in each.terms:
            if len(term.known):
                levels = rows[:, term.factor].astype(np.intp)
                means[:, k] += term.known.take(levels, mode="clip") * (levels < term.n_levels)
    for term in by_quantile[0].terms:
        codes = rows[:, term.factor]
        if codes[0] >= term.n_levels if len(rows) == 1 else (codes >= term.n_levels).any():
            means += np.column_stack(
                [each.shifts(rows, own) for each, own in zip(by_quantile, means.T, strict=True)]
            )
            break
    for k, each in enumerate(by_quantile):
        if len(each.ends):
            means[:, k] = means[:, k].clip(*each.ends)
