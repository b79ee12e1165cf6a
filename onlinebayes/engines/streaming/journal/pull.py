"""How some counts stand against a fit: their level, their spread, and whether a few pull it."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.noise import CountNoise, log_ratios, mean_of
from onlinebayes.numerics.arrays import Bools, Floats, Ints

LEAP = math.log(2)
"""Between the levels of two runs of rows. Sums serve well enough after a smaller move."""

OUTLYING_SHARE = 0.08
"""Of the stream: the twentieth that may be retracted, and honest extremes."""

FEWEST_IN_RUN = 32
"""Fewer rows have no level to speak of."""

_MOST_PULL = 3.0  # times the variance of the other counts, that the outlying ones may bring
_LEAST_PULL = 1.5  # the same, for zeros that are all that keeps the counts from being Poisson
_CLEAR_PULL = 1.8  # and for any outliers: under it, honest counts' bulk looks Poisson too
_NODES_REACH = math.exp(3)
_TAIL_POWER = 0.25  # with it, negative binomial counts have a pull of about 1 to 1.5 at any kappa
_STRAY_SHARE = 0.01  # of all rows, in zeros that each had a smaller chance than this
_MOST_ZEROS = 0.25  # more would reach the quartiles, by which `ordinary` tells them apart
_TWO_MODES = 0.6  # a normal law has 1/3, a uniform one 5/9, and two points have 1
_LEAST_MEAN = 5.0  # of counts that can show two modes: smaller ones take too few values
_CHANCE_SDS = 2.0  # that a leap must exceed `LEAP` by
_MOST_TILT = 0.25  # of the log mean, as a root mean square
_SURE_SDS = 4.0  # of a slope: it is tested for each covariate, and many times
_END_SHARE = 0.2  # of the rows: a quarter of those are the twentieth that may be retracted
_MOST_STEP = 0.5  # of a log mean: real sales reach 0.4 where a formula leaves out their items
_MOST_ROUGH_STEP = 1.5  # the same under other laws, which the score's mean only approximates
_MOST_DOUBT = 0.05  # a log mean's variance: a vaguer one is shrunk, and so is off for its own rows
_STEEPNESS = 2.0  # a count at twice its mean then scores nearly as any larger one
_LEAST_DISPERSION = 1e-6  # as good as Poisson
_NORMAL_IQR = 1.349  # sds
_TINY = 1e-12


class Moments(NamedTuple):
    """Some rows' log `level` against their fit, and one over their kappa about that level."""

    level: float
    dispersion: float


class Standing(NamedTuple):
    """Counts, their fitted log means, those means' variances, and their weights.

    A law with extra zeros explains any.
    """

    y: Floats
    fitted: Floats
    doubt: Floats
    weights: Floats
    has_extra_zeros: bool

    @property
    def telling(self) -> Bools | bool:
        """The rows that can be outliers."""
        return self.y > 0 if self.has_extra_zeros else True

    def of(self, rows: slice | Bools | Ints) -> "Standing":
        arrays = self.y[rows], self.fitted[rows], self.doubt[rows], self.weights[rows]
        return Standing(*arrays, self.has_extra_zeros)

    def moments(self) -> Moments:
        y = self.y
        means = mean_of(self.fitted)
        weights = self.weights * self.telling / (1 + means)
        ratio = (float(weights @ y) + _TINY) / (float(weights @ means) + _TINY)
        means *= ratio
        weights /= 1 + means
        excess = max(float(weights @ ((y - means) ** 2 - y)), 0.0)
        return Moments(math.log(ratio), excess / (float(weights @ means**2) + _TINY))

    def bulk(self) -> "Standing":
        """With no weight in the outlying rows."""
        ratios = log_ratios(self.y, self.fitted)
        own = self._replace(weights=self.weights * self.telling)
        median = ratios[own._lowest(ratios, 0.5)].max()  # a pulled fit is off for every row
        in_bulk = own._lowest(np.abs(ratios - median), 1 - OUTLYING_SHARE)
        return self._replace(weights=self.weights * in_bulk)

    def is_pulled(self, covariates: Floats) -> bool:
        """Whether the outlying rows raise a count's variance by more than `_MOST_PULL` times.

        Very overdispersed counts owe much to their own long tail. Outliers at one end of a
        covariate tilt the fit, which spreads the other rows too. Those whose exposure is far too
        large sink it.
        """
        mean = float(self.weights @ self.y) / (float(self.weights.sum()) + _TINY)
        inflation = 1 + self.moments().dispersion * mean
        if inflation > _LEAST_PULL and self._is_poisson_but_for_zeros():
            return True
        if inflation <= _MOST_PULL:
            is_plain_to_see = inflation > _CLEAR_PULL and mean > _LEAST_MEAN
            return is_plain_to_see and self.bulk().moments().dispersion == 0
        others = self._replace(has_extra_zeros=self.has_extra_zeros or self.has_stray_zeros())
        bulk = others.bulk()
        level, of_bulk = bulk.moments()
        if level > LEAP or bulk.is_tilted(covariates):
            return True
        return inflation / (1 + of_bulk * mean) / (1 + of_bulk) ** _TAIL_POWER > _MOST_PULL

    def has_followed_a_few(self, is_plain: bool) -> bool:
        """Whether most rows of the lowest or highest fitted means would have another level.

        A fit follows the gross rows of one level or region, and the honest ones then look outlying.
        """
        sure = np.flatnonzero((self.doubt < _MOST_DOUBT) & self.telling)
        if len(sure) * _END_SHARE < FEWEST_IN_RUN:
            return False
        order = sure[self.fitted[sure].argsort()]
        shares = self.weights[order].cumsum() / self.weights[order].sum()
        ends = order[shares < _END_SHARE], order[shares > 1 - _END_SHARE]
        most = _MOST_STEP if is_plain else _MOST_ROUGH_STEP
        return any(self.of(each)._robust_step() > most for each in ends if len(each))

    def _robust_step(self) -> float:
        """How far one Newton step on a bounded score would move their level, beyond chance."""
        rates = _STEEPNESS / (1 + mean_of(self.fitted))
        dispersion = self.moments().dispersion + _LEAST_DISPERSION
        centres, slopes = self._generating(rates, dispersion)
        variances = np.abs(self._generating(2 * rates, dispersion)[0] - centres**2)
        score = abs(self.weights @ (np.exp(-rates * self.y) - centres))
        chance = _SURE_SDS * math.sqrt(self.weights**2 @ variances)
        return float((score - chance) / (abs(self.weights @ slopes) + _TINY))

    def _generating(self, rates: Floats, dispersion: float) -> tuple[Floats, Floats]:
        """The mean of exp(-rate * y) for a count that tells, and its fall with the log mean."""
        reaches = -mean_of(self.fitted) * np.array([np.expm1(-rates), -np.ones(len(rates))])
        values = np.exp(-np.log1p(dispersion * reaches) / dispersion)
        (value, zeros), (fall, of_zeros) = values, values * reaches / (1 + dispersion * reaches)
        if not self.has_extra_zeros:
            return value, fall
        value = (value - zeros) / (1 - zeros + _TINY)
        return value, (fall - of_zeros * (1 - value)) / (1 - zeros + _TINY)

    def _is_poisson_but_for_zeros(self) -> bool:
        """Without them, kappa would then lie beyond the nodes at which sites are summed."""
        of_others = self._replace(has_extra_zeros=True).moments().dispersion
        return self.moments().dispersion > _NODES_REACH * of_others and self.has_stray_zeros()

    def has_stray_zeros(self) -> bool:
        """Whether so many zeros are most unlikely under the bulk's law that they lower kappa."""
        is_zero = self.y == 0
        total = self.weights.sum()
        least = _STRAY_SHARE * total
        if self.has_extra_zeros or not least < self.weights @ is_zero < _MOST_ZEROS * total:
            return False
        dispersion = self.bulk().moments().dispersion + _TINY
        log_chances = -np.log1p(dispersion * mean_of(self.fitted)) / dispersion
        return bool(self.weights @ (is_zero & (log_chances < math.log(_STRAY_SHARE))) > least)

    def tilt(self, covariates: Floats) -> float:
        """The most that the residuals' line on any of these would move the fit, beyond chance."""
        means = mean_of(self.fitted)
        weights = self.weights * self.telling / (1 + means)
        shares = weights * means / (weights @ means + _TINY)
        residuals = weights * self.y / (weights @ self.y + _TINY) - shares
        centred = covariates - shares @ covariates
        squares = centred**2
        slopes = np.abs(residuals @ centred)
        is_sure = slopes > _SURE_SDS * np.sqrt(residuals**2 @ squares)
        return float(np.max(is_sure * slopes / np.sqrt(shares @ squares + _TINY), initial=0))

    def is_tilted(self, covariates: Floats) -> bool:
        return self.tilt(covariates) > _MOST_TILT

    def has_two_modes(self) -> bool:
        """As where gross counts are still too many to be outliers. This is Sarle's coefficient."""
        weights = self.weights * (self.y > 0)
        if self.weights @ self.y <= _LEAST_MEAN * self.weights.sum():
            return False
        ratios = log_ratios(self.y, self.fitted)
        ratios -= np.average(ratios, weights=weights)
        second, third, fourth = np.average(ratios ** np.c_[2:5], axis=1, weights=weights)
        return bool(third**2 + second**3 > _TWO_MODES * second * fourth + _TINY)

    def central_level(self) -> float:
        """The mean log ratio of the middle half, which a few gross rows do not move."""
        ratios = log_ratios(self.y, self.fitted)
        weights = self.weights * (self._lowest(ratios, 0.75) & self._lowest(-ratios, 0.75))
        return float(weights @ ratios) / (float(weights.sum()) + _TINY)

    def ordinary(self, most: float) -> Bools:
        """The rows within so many sds of their middle half, by its spread. At least half are."""
        lower, upper = np.quantile(log_ratios(self.y, self.fitted), [0.25, 0.75])
        noise = CountNoise(((upper - lower) / _NORMAL_IQR) ** 2, not self.has_extra_zeros)
        scores = noise.rough_scores(self.y, self.fitted + (lower + upper) / 2)
        return scores <= np.maximum(most, np.median(scores))

    def nearest(self, levels: list[float], window: int) -> Ints:
        """For each of these successive rows, which of the levels suits the window about it best."""
        from scipy.ndimage import uniform_filter1d

        gaps = np.abs(log_ratios(self.y, self.fitted) - np.c_[levels])
        return uniform_filter1d(self.weights * gaps, window).argmin(axis=0)

    def leaps_from(self, earlier: "Standing", least: float = LEAP) -> bool:
        """Whether these rows are on another level than those, as a long run of gross ones is."""
        if min(len(self.y), len(earlier.y)) < FEWEST_IN_RUN:
            return False
        if self.has_extra_zeros and self._leaps_in_zeros(earlier):
            return True
        (level, variance), (other, more) = self._level(), earlier._level()
        return abs(level - other) > least + _CHANCE_SDS * math.sqrt(variance + more)

    def _leaps_in_zeros(self, earlier: "Standing") -> bool:
        """The same for the odds of a zero, as in an outage."""
        counts = np.array([np.bincount(each.y == 0, each.weights, 2) for each in (self, earlier)])
        sizes = np.array([np.bincount(each.y == 0, minlength=2) for each in (self, earlier)])
        log_odds = np.diff(np.log(counts + 0.5)).ravel()
        return bool(np.ptp(log_odds) > LEAP + _CHANCE_SDS * math.sqrt(np.sum(1 / (sizes + 0.5))))

    def scores(self, dispersion: float) -> Floats:
        """Wilson and Hilferty's cube roots: near normal at any kappa."""
        means = mean_of(self.fitted) + _TINY
        roots = 3 * (np.cbrt(self.y / means) - 1)
        return self.telling * np.abs(roots) / np.sqrt(dispersion + 1 / means + self.doubt)

    def _level(self) -> tuple[float, float]:
        """The log of the counts over their means, and its variance."""
        means = mean_of(self.fitted)
        shares = self.weights * self.y / (1 + means)
        total = float(shares.sum()) + _TINY
        level = math.log(total / (self.weights @ (means / (1 + means)) + _TINY))
        return level, max(float(shares @ shares) / total**2, 1 / (1 + float(self.weights @ means)))

    def _lowest(self, values: Floats, share: float) -> Bools:
        """The least values, which have about this share of the weight."""
        order = values.argsort()
        totals = self.weights[order].cumsum()
        found = np.zeros(len(values), bool)
        found[order[: totals.searchsorted(share * totals[-1]) + 1]] = True
        return found
