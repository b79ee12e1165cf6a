"""The law of a new count under a compound family."""

from collections.abc import Callable

import numpy as np

from onlinebayes.families.compound import kernels
from onlinebayes.families.compound.dispersed import POISSON_SHAPE
from onlinebayes.families.compound.family import HURDLE, LINEAR, NO_EXTRA_ZEROS, POISSON, Form
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.families.counts.kernels import PPF
from onlinebayes.families.counts.law import CountLaw, negative_binomial, poisson
from onlinebayes.families.counts.mixtures import SHARP_RULES, Mixture, Rule
from onlinebayes.families.family import LARGEST_ETA
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.runs import runs

Simulate = Callable[[np.random.Generator, int], Floats]

_LEAST_LOG_MEAN = -15.0  # below it a hurdle's weights would cancel to rounding
_FEWEST_ROWS = 16  # for fewer, searches are quicker than setting up mixtures
_CDF_DOUBT = 1e-3  # of a mixture: its rules are less exact where predictors are correlated
_CHUNK = 256  # values in one kernel call, so that Ctrl-C is heard


class CompoundLaw(CountLaw):
    """Row i's three predictors are N(`means[i]`, `covs[i]`).

    `simulate(rng, size)` draws those of all rows jointly, `(size, rows, 3)`.
    """

    def __init__(
        self, form: Form, means: Floats, covs: Floats, simulate: Simulate, *, stream: DrawStream
    ) -> None:
        self._form = form
        self._means = means
        self._mean = means[:, MEAN].copy()
        self._covs = covs
        self._simulate = simulate
        self._stream = stream

    @property
    def predictors(self) -> tuple[Floats, Floats]:
        """The means and the covariances."""
        return self._means.copy(), self._covs.copy()

    def mean(self) -> Floats:
        return self._apply(kernels.MEAN, 0.5)

    def var(self) -> Floats:
        mean = self.mean()
        return np.maximum(self._apply(kernels.SQUARE, 0.5) - mean**2, 0.0)

    def _overwrite(self, what: int, values: Floats) -> None:
        for run in runs(len(values), _CHUNK):
            part = values[run]
            rows = (run.start + np.arange(len(part))) % len(self._mean)
            kernels.evaluate(self._form, what, part, self._means[rows], self._covs[rows])

    def _quantiles(self, levels: Floats) -> Floats:
        """From mixtures, but for the rows that they leave in doubt."""
        is_common = levels.size and levels.shape[-1:] in ((), (1,))
        if len(self._mean) < _FEWEST_ROWS or not (
            is_common and 0 < levels.min() <= levels.max() < 1
        ):
            return self._apply(PPF, levels)
        found = np.full((levels.size, len(self._mean)), np.nan)
        for served, mixture in self._mixtures(np.arange(len(self._mean)), SHARP_RULES):
            found[:, served] = mixture.quantiles(levels.ravel(), _CDF_DOUBT)
        for own, level in zip(found, levels.ravel().tolist(), strict=True):
            if len(rows := np.flatnonzero(np.isnan(own))):
                own[rows] = self._of_rows(rows)._apply(PPF, level)
        return found.reshape(*levels.shape[:-1], len(self._mean))

    def _of_rows(self, rows: slice | Ints) -> CountLaw:
        own = self._means[rows], self._covs[rows]
        return CompoundLaw(self._form, *own, self._simulate, stream=self._stream)

    def _mixture(self, rule: Rule, of_others: Rule) -> tuple[Mixture, Bools]:
        return mixture(self._form, self._means, self._covs, rule, of_others)

    def _draw(self, rng: np.random.Generator, size: int) -> Ints:
        return draw_counts(rng, self._form, self._simulate(rng, size))


def _log_means_and_shapes(variance: int, predictors: Floats) -> tuple[Floats, Floats]:
    eta = predictors[..., MEAN].clip(-LARGEST_ETA, LARGEST_ETA)
    log_kappa = predictors[..., LOG_KAPPA].clip(-LARGEST_ETA, LARGEST_ETA)
    shapes = np.exp(log_kappa + eta * (variance == LINEAR))
    if variance == POISSON:
        shapes[...] = POISSON_SHAPE
    return eta, shapes


def mixture(
    form: Form, means: Floats, covs: Floats, rule: Rule, of_others: Rule
) -> tuple[Mixture, Bools]:
    """Over nodes of the log mean, of log kappa given it, and of the logit given both."""
    points, shares, most_variance = of_others
    roots = np.linalg.cholesky(covs * (1 + 1e-9 * np.eye(3)) + 1e-30 * np.eye(3))
    nodes = np.column_stack([np.tile(rule.points, len(points)), points.repeat(len(rule.points))])
    predictors = means[:, None] + np.tensordot(roots[:, :, :ZERO], nodes.T, 1).mT
    eta, shapes = _log_means_and_shapes(form[0], predictors)
    weights = np.broadcast_to(np.kron(shares, rule.shares), eta.shape)
    found = Mixture(weights, np.exp(eta), shapes, np.zeros(len(eta)))
    if form[1] != NO_EXTRA_ZEROS:
        odds = np.exp(predictors[..., ZERO])
        factors = np.exp(points[:, None] * roots[:, ZERO, ZERO])[..., None]
        weights = weights * np.tensordot(shares, 1 / (1 + odds * factors), 1)
        if form[1] == HURDLE:
            weights /= -np.expm1(-shapes * np.log1p(found.means / shapes))
        found = found._replace(weights=weights, zeros=1 - weights.sum(axis=1))
    are_sure = np.maximum(covs[:, LOG_KAPPA, LOG_KAPPA], covs[:, ZERO, ZERO]) < most_variance
    is_exposed = means[:, MEAN] > _LEAST_LOG_MEAN
    return found, found.serves(covs[:, MEAN, MEAN], rule) & are_sure & is_exposed


def log_zero_chances(variance: int, predictors: Floats) -> Floats:
    """Of a count, before any extra zeros or truncation. Predictors are along the last axis."""
    eta, shapes = _log_means_and_shapes(variance, predictors)
    return -shapes * np.log1p(np.exp(eta) / shapes)


def expected_counts(form: Form, predictors: Floats) -> Floats:
    """One for each set of three predictors, which are along the last axis."""
    means = np.exp(predictors[..., MEAN].clip(-LARGEST_ETA, LARGEST_ETA))
    if form[1] == HURDLE:
        means /= -np.expm1(log_zero_chances(form[0], predictors))
    if form[1] != NO_EXTRA_ZEROS:
        means *= np.exp(-np.logaddexp(0, predictors[..., ZERO]))
    return means * (predictors[..., MEAN] > -np.inf)


def draw_counts(rng: np.random.Generator, form: Form, predictors: Floats) -> Ints:
    """Likewise."""
    variance, zeros = form
    eta, shapes = _log_means_and_shapes(variance, predictors)
    counts = (_positive if zeros == HURDLE else negative_binomial)(rng, eta, shapes)
    if zeros != NO_EXTRA_ZEROS:
        counts *= rng.logistic(size=eta.shape) > predictors[..., ZERO]
    return counts * (predictors[..., MEAN] > -np.inf)


def _positive(rng: np.random.Generator, eta: Floats, shapes: Floats) -> Ints:
    """Negative binomial counts, given that each is at least one.

    They count a mixed Poisson process on (0, 1). Draw the time of its first event given that it has
    one, then its rate given that time, and then the events that follow.
    """
    scales = np.exp(eta) / shapes
    positive = -np.expm1(-shapes * np.log1p(scales))
    first = np.expm1(-np.log1p(-positive * rng.random(eta.shape)) / shapes) / scales
    rates = rng.standard_gamma(shapes + 1) * scales / (1 + scales * first)
    return 1 + poisson(rng, rates * np.maximum(1 - first, 0.0))
