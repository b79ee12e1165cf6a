"""The law of a new count: the calls that every such law has, and the negative binomial's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from onlinebayes.errors import DataError, OptionError
from onlinebayes.families.counts import kernels
from onlinebayes.families.counts.atoms import ladder
from onlinebayes.families.counts.crps import crps
from onlinebayes.families.counts.integrals import SERIES_TERMS
from onlinebayes.families.counts.mixtures import RULES, SHARP_RULES, Mixture, Rule
from onlinebayes.families.counts.quantile_table import FEWEST_ROWS, tabulated
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.runs import runs

Simulate = Callable[[np.random.Generator, int], tuple[Floats, Floats]]

_CHUNK = 4096  # values in one kernel call, so that Ctrl-C is heard
_MIXED_ROWS = 512  # at a time, so that their components stay in cache
_MANY_LEVELS = 8  # of small counts' quantiles: one walk up each cdf is then quicker than tables
_LOG_SMALL_MEAN = 3.5  # such a walk has some hundred steps at most
_LARGEST_RATE = 1e18  # a count must fit an int64
_NORMAL_FROM = 1e10  # past this rate, NumPy's Poisson draws lose more to rounding than a normal's


class CountLaw(ABC):
    """The predictive law of each row's count, with SciPy's names and broadcasting."""

    _mean: Floats  # of each row's log mean
    _stream: DrawStream

    def __repr__(self) -> str:
        return f"<predictive law of {len(self._mean):,} counts>"

    @abstractmethod
    def mean(self) -> Floats: ...

    @abstractmethod
    def var(self) -> Floats: ...

    @abstractmethod
    def _overwrite(self, what: int, values: Floats) -> None:
        """Each value with one of the functions in `kernels`. The rows repeat along `values`."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, size: int) -> Ints:
        """Counts `(size, rows)`."""

    @abstractmethod
    def _of_rows(self, rows: slice | Ints) -> "CountLaw":
        """The law of some rows, which cannot be drawn from."""

    @abstractmethod
    def _mixture(self, rule: Rule, of_others: Rule) -> tuple[Mixture, Bools]:
        """And the rows for which it serves."""

    def std(self) -> Floats:
        return np.sqrt(self.var())

    def logpmf(self, k: ArrayLike) -> Floats:
        return self._apply(kernels.LOGPMF, k)

    def pmf(self, k: ArrayLike) -> Floats:
        return np.exp(self.logpmf(k))

    def cdf(self, k: ArrayLike) -> Floats:
        """P(count <= k)."""
        return self._apply(kernels.CDF, k)

    def sf(self, k: ArrayLike) -> Floats:
        """P(count > k)."""
        return self._apply(kernels.SF, k)

    def ppf(self, q: ArrayLike) -> Floats:
        """The least k with `cdf(k) >= q`."""
        return self._quantiles(_probabilities(q, "q"))

    def isf(self, q: ArrayLike) -> Floats:
        """The least k with `sf(k) <= q`."""
        return self._apply(kernels.ISF, _probabilities(q, "q"))

    def median(self) -> Floats:
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike) -> tuple[Floats, Floats]:
        """Bounds with equal tails. Counts are whole, so they hold at least this probability."""
        level = _probabilities(confidence, "confidence")[()]
        return self.ppf((1.0 - level) / 2.0), self.ppf((1.0 + level) / 2.0)

    def crps(self, y: ArrayLike) -> Floats:
        """The continuous ranked probability score of each row's count `y`: lower is better.

        It is in the counts' own units, and for a sure forecast it is the absolute error.
        """
        seen = np.asarray(y, dtype=float)
        if not seen.ndim:
            seen = np.full(self._mean.shape, seen)
        if seen.shape != self._mean.shape:
            return crps(self, y)
        found = np.empty(len(seen))
        is_left = np.ones(len(seen), bool)
        for served, mixture in self._mixtures(np.flatnonzero(seen >= 0), RULES):
            found[served] = mixture.crps(seen[served])
            is_left[served] = False
        if len(rows := np.flatnonzero(is_left)):
            found[rows] = crps(self._of_rows(rows), seen[rows])
        return found

    def rvs(self, size: int | tuple[int, ...] | None = None, random_state: Any = None) -> Ints:
        """Counts of shape (size, n), or (n,). The rows of one draw share their parameters.

        With no `random_state`, each call takes new numbers from the model's own seeded stream.
        """
        rng = self._stream.generator(random_state, about=self._mean)
        shape = () if size is None else tuple(np.atleast_1d(size))
        if not all(isinstance(length, np.integer) and length >= 0 for length in shape):
            raise OptionError(f"size must be a whole number of draws, not {size!r}.")
        return self._draw(rng, int(np.prod(shape))).reshape(*shape, len(self._mean))

    def _mixtures(
        self, rows: Ints, rules: Sequence[tuple[Rule, Rule]]
    ) -> Iterator[tuple[Ints, Mixture]]:
        """Some of these rows at a time, with the mixture of the first rules that serve them."""
        for each in rules:
            is_served = np.zeros(len(rows), bool)
            for run in runs(len(rows), _MIXED_ROWS):
                with np.errstate(all="ignore"):
                    mixture, is_served[run] = self._of_rows(rows[run])._mixture(*each)
                if not (own := is_served[run]).all():
                    mixture = Mixture._make(field[own] for field in mixture)
                yield rows[run][own], mixture
            rows = rows[~is_served]

    def _quantiles(self, levels: Floats) -> Floats:
        return self._apply(kernels.PPF, levels)

    def _apply(self, what: int, argument: ArrayLike) -> Floats:
        given = np.asarray(argument, dtype=float)
        rows = len(self._mean)
        if rows != 1 and given.shape[-1:] not in ((), (1,), (rows,)):
            raise OptionError(
                f"Got {given.shape[-1]:,} values for {rows:,} rows. Give one value, one for each "
                "row, or a column such as values[:, None] to try each value on every row."
            )
        values = np.empty(given.shape if rows == 1 and given.ndim else (*given.shape[:-1], rows))
        values[...] = given
        self._overwrite(what, values.reshape(-1))
        return values


class NegativeBinomialLaw(CountLaw):
    """A negative binomial, averaged over a normal log mean and over κ.

    Row i has a log mean N(`mean[i]`, `variance[i]`), and κ is one of `kappas`, with these
    `probabilities`. `simulate(rng, size)` draws the log means of all rows jointly, (size, n),
    and κ, (size,). Probabilities have a relative error near 1e-6, in the far tails too.
    """

    def __init__(
        self,
        mean: Floats,
        variance: Floats,
        kappas: Floats,
        probabilities: Floats,
        simulate: Simulate,
        *,
        stream: DrawStream,
    ) -> None:
        self._mean = np.array(mean, dtype=float, ndmin=1)
        self._variance = np.maximum(np.array(variance, dtype=float, ndmin=1), 0.0)
        self._kappas = np.array(kappas, dtype=float, ndmin=1)
        self._probabilities = np.array(probabilities, dtype=float, ndmin=1)
        self._simulate = simulate
        self._stream = stream

    def mean(self) -> Floats:
        return np.exp(self._mean + 0.5 * self._variance)

    def var(self) -> Floats:
        dispersion = np.average(1.0 / self._kappas, weights=self._probabilities)
        mean = self.mean()
        excess = np.expm1(self._variance)
        return mean + mean**2 * (excess + (1.0 + excess) * dispersion)

    def _of_rows(self, rows: slice | Ints) -> CountLaw:
        own = self._mean[rows], self._variance[rows], self._kappas, self._probabilities
        return NegativeBinomialLaw(*own, self._simulate, stream=self._stream)

    def _mixture(self, rule: Rule, of_others: Rule) -> tuple[Mixture, Bools]:
        atoms = ladder(self._kappas, self._probabilities)
        kappas, probabilities, _ = atoms[atoms[:, 2] == atoms[0, 2]].T
        means = np.exp(self._mean[:, None] + np.sqrt(self._variance)[:, None] * rule.points)
        means = np.tile(means, len(kappas))
        weights = np.outer(probabilities, rule.shares).reshape(1, -1)
        shapes = np.repeat(kappas, len(rule.points))[None]
        zeros = np.zeros(len(means))
        is_served = Mixture(weights, means, shapes, zeros).serves(self._variance, rule)
        weights, shapes = (np.broadcast_to(each, means.shape) for each in (weights, shapes))
        return Mixture(weights, means, shapes, zeros), is_served

    def _quantiles(self, levels: Floats) -> Floats:
        if len(self._mean) < FEWEST_ROWS or levels.shape[-1:] not in ((), (1,)):
            return self._apply(kernels.PPF, levels)
        found = np.full((levels.size, len(self._mean)), np.nan)
        if levels.size >= _MANY_LEVELS and 0 < levels.min() <= levels.max() < 1:
            small = np.flatnonzero(self._mean < _LOG_SMALL_MEAN)
            for served, mixture in self._mixtures(small, SHARP_RULES):
                found[:, served] = mixture.quantiles(levels.ravel())
        for own, level in zip(found, levels.ravel().tolist(), strict=True):
            rows = np.flatnonzero(np.isnan(own))
            own[rows] = self._common_quantile(level, self._mean[rows], self._variance[rows])
        return found.reshape(*levels.shape[:-1], len(self._mean))

    def _draw(self, rng: np.random.Generator, size: int) -> Ints:
        eta, kappa = self._simulate(rng, size)
        return negative_binomial(rng, eta, kappa[:, None])

    def _overwrite(self, what: int, values: Floats) -> None:
        self._evaluate(what, values, self._mean, self._variance)

    def _evaluate(self, what: int, values: Floats, mean: Floats, variance: Floats) -> Floats:
        """Overwrite `values`, along which the rows repeat."""
        atoms = ladder(self._kappas, self._probabilities)
        work = np.empty((2, SERIES_TERMS))
        if len(values) <= _CHUNK:
            kernels.evaluate(what, values, mean, variance, atoms, work)
            return values
        for start in range(0, len(values), _CHUNK):
            rows = np.arange(start, min(start + _CHUNK, len(values))) % len(mean)
            part = values[start : start + _CHUNK]
            kernels.evaluate(what, part, mean[rows], variance[rows], atoms, work)
        return values

    def _common_quantile(self, q: float, mean: Floats, variance: Floats) -> Floats:
        """One quantile of many rows: from a table, but for the rows that it leaves in doubt."""
        found = np.full(len(mean), np.nan)
        if len(mean) >= FEWEST_ROWS:
            kappa = np.exp(self._probabilities @ np.log(self._kappas))
            found = tabulated(q, mean, variance, kappa, self._evaluate)
        rows = np.flatnonzero(np.isnan(found))
        levels = np.full(len(rows), q)
        found[rows] = self._evaluate(kernels.PPF, levels, mean[rows], variance[rows])
        return found


def negative_binomial(rng: np.random.Generator, eta: Floats, shapes: Floats) -> Ints:
    rates = rng.standard_gamma(shapes, eta.shape)
    rates *= np.exp(eta)
    rates *= 1.0 / shapes
    return poisson(rng, rates)


def poisson(rng: np.random.Generator, rates: Floats) -> Ints:
    if rates.max(initial=0.0) <= _NORMAL_FROM:
        return rng.poisson(rates)
    if np.isnan(rates).any():
        raise DataError("Some forecasts overflow, so they have no draws. Look for huge values.")
    rates = np.minimum(rates, _LARGEST_RATE)
    counts = rng.poisson(rates)
    huge = rates > _NORMAL_FROM
    counts[huge] = np.rint(rng.normal(rates[huge], np.sqrt(rates[huge])))
    return counts


def _probabilities(given: ArrayLike, name: str) -> Floats:
    values = np.asarray(given, dtype=float)
    if not (((values >= 0.0) & (values <= 1.0)).all() if values.ndim else 0 <= float(values) <= 1):
        raise OptionError(f"{name} must lie between 0 and 1, such as 0.9; got {given!r}.")
    return values
