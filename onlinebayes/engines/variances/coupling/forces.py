"""The dispersion and the groups' sds as forces on a fit, each in units of its own posterior sd.

Their laws are also off centre, since a normal law misses some of the evidence in each skewed level.
That *gap* is one more force, and the response to it gives its slope in each of the others.
"""

from collections.abc import Sequence

import numpy as np

from onlinebayes.design.part_layouts import spans
from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS
from onlinebayes.engines.variances.coupling.levels import Levels, plain_levels
from onlinebayes.engines.variances.coupling.linearised import Linearised
from onlinebayes.engines.variances.coupling.ratios import Variance, typical_share
from onlinebayes.engines.variances.coupling.response import Forces, Response
from onlinebayes.engines.variances.coupling.terms import Term, learns_dispersion
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_GAP_BEND = 2 / 3  # the gap is nearly a cube, whose second derivative is this times slope² / value


class Lines:
    """Each term has its `spans` of lines. Then come any dispersion's, and any gap's.

    The dispersion and the lone sds have their `variances`, by their line. `count` omits the gap.
    Each line's law is centred at its entry of `offsets` from the fit.
    """

    def __init__(self, rows: Derivatives, terms: Sequence[Term], has_gap: bool) -> None:
        self._rows = rows
        self._terms = terms
        self._has_gap = has_gap
        self.levels = [_levels_of(each, rows.curvatures) for each in terms]
        self.spans = spans([len(each.sds.parameters) for each in terms])
        self.variances = {
            own.start: _lone_variance(term.sds, term.sds.law, levels)
            for term, levels, own in zip(terms, self.levels, self.spans, strict=True)
            if term.sds.law is not None
        }
        self.of_dispersion = self.count = self.spans[-1].stop if terms else 0
        if learns_dispersion(rows):
            self.variances[self.of_dispersion] = _overdispersion(rows)
            self.count += 1
        self.offsets = np.zeros(self.count)
        for line, each in self.variances.items():
            self.offsets[line] = each.offset
        for term, own in zip(terms, self.spans, strict=True):
            if term.sds.law is None:
                self.offsets[own] = term.sds.offsets(len(term.places))
        self.levels += plain_levels(rows.live.layout, rows.live.rows, rows.curvatures)
        self._gaps = [each.gap(rows.thirds) for each in self.levels if has_gap]
        self._in_thirds = sum(each.in_thirds for each in self._gaps)

    def forces(self, fit: Linearised) -> Forces:
        rows = self._rows
        count = self.count + self._has_gap
        slopes, curvatures = np.zeros((2, count, len(fit.rows)))
        pulls = np.zeros((count, len(fit.mean)))
        precisions = [np.zeros((count, *each.covariances.shape)) for each in self.levels]
        for j, (term, own) in enumerate(zip(self._terms, self.spans, strict=True)):
            prior = self.levels[j].precision
            if lone := self.variances.get(own.start):
                changes = -lone.step * prior[None]
            else:
                changes = -prior @ term.sds.covariance_changes(len(term.places)) @ prior
            precisions[j][own] = changes[..., None]
            pulls[own, term.places] = -fit.mean[term.places] @ changes
        line = self.of_dispersion
        if dispersion := self.variances.get(line):
            slopes[line], curvatures[line] = -dispersion.step * rows.in_dispersion
        if self._gaps:
            slopes[-1] = rows.fourths * self._in_thirds
            curvatures[-1] = -rows.fifths * self._in_thirds
            for each, gap in zip(precisions, self._gaps, strict=True):
                each[-1] = -2 * gap.in_covariances
        pulls[line:] += fit.pulls(slopes[line:])
        return Forces(pulls, curvatures, precisions)

    def missing(self, held: Response) -> Floats:
        """The information that the laws overstate, with the sites held.

        A term's own law has allowed for all of that, unless it took its groups one at a time: it
        then lacks what they do together through the coefficients. Between two terms, the variances
        take back half of what comes through the means, on average.
        """
        found = held.through_means + held.through_variances
        between = slice(self.of_dispersion)
        found[between, between] = held.through_means[between, between] / 2
        for term, own in zip(self._terms, self.spans, strict=True):
            is_apart = term.is_apart and term.sds.law is not None
            found[own, own] = held.together(own.start) if is_apart else 0.0
        return found

    def with_gap(self, missing: Floats) -> tuple[Floats, Floats]:
        """The slopes that the other lines' laws lack, and the information that they overstate."""
        others = slice(self.count)
        if not self._gaps:
            return np.zeros(self.count), missing[others, others]
        slopes = missing[-1, others].copy()
        if dispersion := self.variances.get(self.of_dispersion):
            slopes[-1] -= dispersion.step * np.vdot(
                self._rows.thirds_in_dispersion, self._in_thirds
            )
        gap = max(np.vdot(self._rows.thirds, self._in_thirds) / 2, 1e-300)
        return slopes, missing[others, others] + _GAP_BEND * np.outer(slopes, slopes) / gap


def _levels_of(term: Term, curvatures: Floats) -> Levels:
    precision = np.linalg.inv(term.sds.prior.covariance(term.sds.parameters))
    return Levels(term.codes, len(term.places), term.loadings, curvatures, precision)


def _lone_variance(sds: GroupSds, law: Grid, levels: Levels) -> Variance:
    fitted = np.log(sds.prior.report(sds.parameters).item())
    low, high = np.add(LOG_SD_BOUNDS, fitted - sds.parameters[0])
    share = typical_share(1 - levels.covariances.ravel() * levels.precision.item())
    return Variance(law, sds.prior.laws[0].log_density_of_log, (low, high), fitted, 2, share)


def _overdispersion(rows: Derivatives) -> Variance:
    """One over the dispersion, whose share of a count's variance is logistic in its log mean.

    A row tells of it as the square of that share, and so mostly where its log mean is high.
    """
    family = rows.live.spec.family
    law = rows.hyper.dispersion
    shares = (1 + np.tanh((rows.means + rows.variances - law.centre) / 2)) / 2
    share = typical_share(shares, rows.live.weights * shares)
    return Variance(law, family.log_prior, family.log_bounds, law.centre, -1, share)
