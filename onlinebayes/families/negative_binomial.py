"""Counts with mean exp(eta) and variance mean + mean² / kappa."""

import math
from typing import Any

import numpy as np

from onlinebayes.design.priors import HalfCauchy, Law
from onlinebayes.families.counts import histograms
from onlinebayes.families.family import NODES, Family, bounded
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES
from onlinebayes.numerics.methods import compiled
from onlinebayes.numerics.quadrature import NARROW, POINTS, SHARES, rule_for
from onlinebayes.numerics.special import stirling_error

LOG_KAPPA_BOUNDS = (-8.0, 44.0)
"""At the top, kappa adds a ten-thousandth to the variance of the largest count that is accepted."""

_DEFAULT_PRIOR = HalfCauchy(1.0)  # of 1 / sqrt(kappa): its mass near 0 lets Poisson counts say so
_REACH = NODES // 2
_NODE_STEPS = np.arange(NODES) - _REACH  # in log kappa, from the centre
_POWERS = np.arange(NODES)[::-1]
_POWERS_TO_LANES = np.linalg.inv(np.vander(_NODE_STEPS)) @ np.eye(NODES, LANES)
_PLAIN_LOG = 1e6  # a smaller factor leaves the rounding of log(1 + x) harmless, and it is quicker
_BINS_A_LOG = 8  # of the counts that stand for the rows' means: a site bends over a whole log
_RARE_MEANS = np.array([1e-2, 1e-3, 1e-4])  # a zero may stand for any mean, however small
_USUAL_MOVE = 0.1  # of eta after its site was frozen, by which an error in the curvature counts
_LEAST_SINGULAR = 1e-3  # of the largest: a closer mix would magnify the errors of earlier ones
_LEAST_GUESS = 0.1  # of kappa: a few huge counts would drag a first guess lower
_LEAST_TOP_GUESS = 1e4  # or ten times the mean, where the counts are as good as Poisson


class NegativeBinomial(Family):
    """`atoms` are the values that kappa may take, and `law` replaces its default prior."""

    parameter = "kappa"

    def __init__(self, atoms: Floats | None = None, law: Law | None = None) -> None:
        self.atoms = atoms
        self.law = law

    @compiled
    def log_ratio(self, y: float, log_y: float, eta: float, kappa: float) -> float:
        # The ratio is symmetric in (y, eta) and (kappa, -eta). The smaller of y and kappa leads,
        # so that no two huge terms cancel.
        mean = math.exp(eta)
        lead, factor, divisor = (y, 1.0, 1.0) if y <= kappa else (-kappa, -kappa, mean)
        is_plain = y + kappa < _PLAIN_LOG
        gap = mean - y if is_plain or not y else y * math.expm1(eta - log_y)
        excess = gap * factor / ((y + kappa) * divisor)
        log_mixed = math.log(1 + excess) if is_plain else math.log1p(excess)
        return lead * (eta - log_y) - (y + kappa) * log_mixed

    @compiled
    def log_saturated(self, tally: Floats, kappa: float) -> float:
        total = 0.0
        own = stirling_error(kappa)
        for j in range(tally.shape[1]):
            total += tally[1, j] * (histograms.log_perfect_fit(tally[0, j], kappa) - own)
        return total

    @compiled
    def derivatives(self, y: Any, mean: Any, kappa: Any) -> tuple[Any, Any, Any, Any]:
        inverse = 1 / (mean + kappa)
        p = mean * inverse
        q = kappa * inverse
        return (y - mean) * q, (y + kappa) * p * q, q - p, 1 - 6 * p * q

    @compiled
    def variance(self, mean: Any, kappa: float) -> Any:
        return mean + mean * mean / kappa

    @compiled
    def averaged_site(self, y: float, m: float, v: float, kappa: Any) -> tuple[Any, Any]:
        """The means of the slope and of the curvature, which is Gaussian variational Bayes."""
        if v <= NARROW:  # nearly always, and quicker outside the loop
            g, w, third, fourth = self.derivatives(y, math.exp(bounded(m)), kappa)
            return g - 0.5 * v * w * third, w * (1 + 0.5 * v * fourth)
        start, stop, sd, _ = rule_for(v)
        slope = curvature = 0.0 * kappa
        for j in range(start, stop):
            g, w, _, _ = self.derivatives(y, math.exp(bounded(m + sd * POINTS[j])), kappa)
            slope = slope + SHARES[j] * g
            curvature = curvature + SHARES[j] * w
        return slope, curvature

    site: Any = averaged_site

    def nodes(self, centre: int) -> Floats:
        return np.exp(centre + np.arange(LANES) - _REACH)

    def node_weights(self, logs: Floats, centre: int) -> Floats:
        """Those of the polynomial through the nodes. Beyond the outer nodes, those serve."""
        steps = np.minimum(np.maximum(logs - centre, -_REACH), _REACH)
        return steps[:, None] ** _POWERS @ _POWERS_TO_LANES

    def moved_nodes(self, old: int, new: int, y: Floats, weights: Floats) -> Floats:
        """A node beyond the old ones is their least-squares mix, over means like these counts.

        A site's slope is (y - mean) q, where q = kappa / (mean + kappa), and the noise in its
        curvature is (1 - q) times that. The mix fits both, as each counts at the new node.
        """
        mixes = np.eye(NODES, k=new - old)
        bins = np.bincount((_BINS_A_LOG * np.log1p(y)).astype(np.intp), weights)
        means = np.expm1((np.flatnonzero(bins) + 0.5) / _BINS_A_LOG)
        shares = bins[bins != 0]
        if bins[0]:
            means = np.append(means, _RARE_MEANS)
            shares = np.append(shares, np.full(len(_RARE_MEANS), bins[0]))

        def noises(kappas: Floats) -> Floats:
            q = kappas / (means[:, None] + kappas)
            return np.vstack([q, _USUAL_MOVE * q * (1 - q)])

        known = noises(np.exp(old + _NODE_STEPS))
        for node in np.flatnonzero(~mixes.any(axis=1)):
            kappa = np.exp(new + _NODE_STEPS[node])
            sds = np.tile(np.sqrt(shares * means * (1 + means / kappa)), 2)[:, None]
            design = sds * known
            sizes = np.linalg.norm(design, axis=0)
            found = np.linalg.lstsq(design / sizes, sds * noises(kappa), _LEAST_SINGULAR)[0]
            mixes[node] = found[:, 0] / sizes
        return mixes

    def empty_sums(self) -> Floats:
        return histograms.empty()

    @compiled
    def add_to_sums(self, sums: Floats, y: float, m: float, v: float, weight: float) -> None:
        histograms.add_row(sums, y, m, v, weight)

    def expected_log_likelihood(self, sums: Floats, logs: Floats) -> Floats:
        found = np.zeros(len(logs))
        histograms.add_log_likelihood(sums, np.exp(logs), found)
        return found

    @property
    def log_bounds(self) -> tuple[float, float]:
        return LOG_KAPPA_BOUNDS if self.atoms is None else super().log_bounds

    def prior(self) -> tuple[Law, float] | None:
        if self.law is not None:
            return self.law, 1.0
        return (_DEFAULT_PRIOR, -0.5) if self.atoms is None else None

    def describe_prior(self) -> dict[str, Law | str]:
        if self.atoms is None:
            return {"kappa": self.law or f"1 / sqrt(kappa) ~ {_DEFAULT_PRIOR}"}
        return {"kappa": self.law or f"even on {len(self.atoms)} atoms"}

    def guess(self, y: Floats, eta: Floats) -> float | None:
        """By moments, and no larger than so few counts could tell from Poisson."""
        if self.law is not None or self.atoms is not None:
            return None
        mean = np.exp(eta.clip(-100, 100))
        weights = (1 + mean) ** -2
        excess = weights @ ((y - mean) ** 2 - y) / (weights @ mean**2)
        poisson_like = 10 * (1 + mean.mean())
        top = min(len(y) * poisson_like, max(poisson_like, _LEAST_TOP_GUESS))
        return min(-math.log(np.clip(excess, 1 / top, 1 / _LEAST_GUESS)), LOG_KAPPA_BOUNDS[1])
