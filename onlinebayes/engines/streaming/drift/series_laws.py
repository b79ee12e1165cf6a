"""The joint law of what moves one series of a panel: its noise, its drifts and its own level.

Short series show only a few sums of those variances, so the law lies along curved ridges, of which
a quadratic in the scales sees a sliver. The likelihood is far nearer to a quadratic in the logs of
a series' Haar variances. So each point is scored as the small step from the mode that would change
those alike, and the law is sampled with no more passes over the rows.

A *point* holds the log scales, and last the log sd of the series' intercepts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.design.parts import parts_of
from onlinebayes.engines.streaming.drift import importance, sweep
from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.haar import FINEST, WHOLE, HaarVariances
from onlinebayes.engines.streaming.drift.series_evidence import PRIOR_CURVATURE, series_evidence
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_NOISE = 0  # the place of 1 / sqrt(kappa)
_NUDGE = 1e-3  # in a log scale, for derivatives
_DAMPING = 1e-6  # of a step that the Haar variances cannot tell from none
_LEAST_LEFT = 1e-100  # of a variance, which is then far out of bounds


class SeriesLaws(NamedTuple):
    """Evenly spaced quantiles of some log `scales`, by their places; and of the log sd of the
    `intercepts`, if the series have those from the group term at the place `term`."""

    scales: dict[int, Floats]
    term: int | None
    intercepts: Floats

    def with_intercepts(self, sds: GroupSds) -> GroupSds:
        """The term's own law takes the drifts' scales as known."""
        if sds.law is not None:
            return sds._replace(law=Grid.of_draws(self.intercepts))
        found = _WithIntercepts(*sds)
        found.intercepts = self.intercepts
        return found


class _WithIntercepts(GroupSds):
    """Its draws of the first parameter are moved to the same ranks among the `intercepts`."""

    intercepts: Floats

    def draws(self, size: int) -> Floats:
        covariance = np.linalg.inv(self.information)
        rng = np.random.default_rng(0)
        draws = rng.multivariate_normal(self.parameters, covariance, size, method="cholesky")
        ranks = draws[:, 0].argsort().argsort()
        draws[:, 0] = self.intercepts[ranks * len(self.intercepts) // size]
        return self.prior.report(draws)


def series_laws(window: Window, fit: DriftFit, part: int) -> SeriesLaws:
    """For the series of this slow part. The window has their whole history, and the fit is its."""
    law = _Law(window, fit, part)
    found = dict(zip(law.places, importance.marginals(law.at, *law.start()), strict=True))
    intercepts = found.pop(len(fit.estimate.logs), np.empty(0))
    return SeriesLaws(found, law.term, intercepts)


class _Law:
    """Over the series' own `places` in a point.

    The sharpest ridges are those of the finest variance and of the whole. So it is sampled in
    *totals*, where those two take the places of the noise and of the level, which are what is left.
    """

    def __init__(self, window: Window, fit: DriftFit, part: int) -> None:
        self._fit = fit
        scales = fit.scales
        family = window.spec.family
        parts = parts_of(window.spec.encoder.formulas[0])
        own = [j for j, each in enumerate(parts) if each.by == parts[part].by]
        self._moving = [j for j in own if parts[j].kind not in ("start", "effect")]
        self._haar = haar = HaarVariances(window, fit.scales.yardsticks, part)
        self._mode = np.append(fit.scores.logs, 0.0)
        self.places = [place for place, each in enumerate(scales.drifts, 1) if each.part in own]

        terms = [group for group in window.spec.encoder.formulas[0].groups if group.filtered]
        has_levels = [each.intercept and each.factor == parts[part].by for each in terms]
        self.term = has_levels.index(True) if any(has_levels) else None
        if self.term is None:
            self._level = min(set(scales.of_fixed_starts) & set(self.places))
        else:
            self._level = len(fit.scores.logs)
            self._group = fit.groups.terms[self.term]
            self._mode[self._level] = fit.estimate.groups[self._group.span][0]
            self.places.append(self._level)
        self._totals = [(self._level, WHOLE, haar.of_level[WHOLE])]

        information = fit.filtered.found[sweep.SITE_CURVATURE].clip(0).sum()
        noise = window.given[sweep.WEIGHT].sum() / information
        if family.parameter and family.atoms is None:
            self.places.insert(0, _NOISE)
            if not scales.yardsticks.shared[part]:
                self._totals.append((_NOISE, FINEST, haar.of_noise[FINEST]))
        else:
            self._mode[_NOISE] = np.log(noise) / 2
        self._poisson_noise = max(noise - np.exp(2 * self._mode[_NOISE]), 0.0)

        # The noise always takes its share of a change, though it may be learned elsewhere.
        free = sorted({_NOISE, *self.places})
        self._are_own = np.isin(free, self.places)
        self._centre = self._log_variances(self._mode[None])[0]
        self._tangents = self._slopes(self._log_variances, free)
        weighted = self._tangents * haar.freedoms / 2
        normal = weighted @ self._tangents.T + _DAMPING * np.eye(len(free))
        self._to_steps = np.linalg.solve(normal, weighted).T
        levels = None if self.term is None else self._group.parts[0]
        gradient, information = series_evidence(window, fit, part, levels, self.places)
        self._gradient = gradient + self._intercepts_slope() * (
            np.array(self.places) == len(fit.scores.logs)
        )
        self._information = information

    def start(self) -> tuple[Floats, Floats]:
        """A rough mean and covariance of the totals."""
        slopes = self._slopes(self._to_totals, self.places)
        precision = self._information + PRIOR_CURVATURE * np.eye(len(self.places))
        return self._to_totals(self._mode[None])[0], slopes.T @ np.linalg.solve(precision, slopes)

    def at(self, totals: Floats) -> tuple[Floats, Floats]:
        """Their log densities, and the own places of their points."""
        bounds = np.column_stack([self._fit.scales.support, LOG_SD_BOUNDS])
        low, high = bounds[:, self.places]
        points = np.tile(self._mode, (len(totals), 1))
        points[:, self.places] = totals.clip(low - 1, high + 1)
        motion = self._motion(points)
        found = np.zeros(len(points))
        for place, which, unit in self._totals:
            total = np.exp(2 * points[:, place])
            left = np.maximum(total - motion[:, which] / unit, _LEAST_LEFT)
            points[:, place] = np.log(left) / 2
            found += np.log(total / left)
        own = points[:, self.places]
        found += self._log_likelihood(self._log_variances(points, motion) - self._centre)
        found += sum(self._log_prior(place, points[:, place]) for place in self.places)
        return np.where(((low < own) & (own < high)).all(axis=1), found, -np.inf), own

    def _log_likelihood(self, changes: Floats) -> Floats:
        """Of these changes in the log variances. What no step can make is weighed as if normal."""
        steps = changes @ self._to_steps
        residuals = changes - steps @ self._tangents
        steps = steps[:, self._are_own]
        rises = ((self._gradient - steps @ self._information / 2) * steps).sum(axis=1)
        return rises - residuals**2 @ self._haar.freedoms / 4

    def _log_prior(self, place: int, logs: Floats) -> Floats:
        if place < len(self._fit.estimate.logs):
            return self._fit.scales.log_prior(place, logs)
        component = self._group.prior.component
        assert component is not None
        return component.laws[0].log_density_of_log(logs - np.log(component.units[0]))

    def _motion(self, points: Floats) -> Floats:
        tables = self._fit.scales.table(points[:, :-1], self._fit.levels)
        return self._haar.of_motion(tables[:, self._moving])

    def _log_variances(self, points: Floats, motion: Floats | None = None) -> Floats:
        motion = self._motion(points) if motion is None else motion
        noise = self._poisson_noise + np.exp(2 * points[:, [_NOISE]])
        level = np.exp(2 * points[:, [self._level]])
        return np.log(motion + noise * self._haar.of_noise + level * self._haar.of_level)

    def _to_totals(self, points: Floats) -> Floats:
        totals = points.copy()
        motion = self._motion(points)
        for place, which, unit in self._totals:
            totals[:, place] = np.log(np.exp(2 * points[:, place]) + motion[:, which] / unit) / 2
        return totals[:, self.places]

    def _slopes(self, function: Callable[[Floats], Floats], places: list[int]) -> Floats:
        """At the mode."""
        moves = _NUDGE * np.eye(len(self._mode))[places]
        return (function(self._mode + moves) - function(self._mode - moves)) / (2 * _NUDGE)

    def _intercepts_slope(self) -> float:
        """Their sd is at its mode, where the likelihood's slope undoes the prior's."""
        slopes = self._slopes(lambda at: self._log_prior(self._level, at[:, self._level]), [-1])
        return -slopes[0]
