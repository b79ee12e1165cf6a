"""Forecasts of the exact count model, from its draws."""

import functools

import numpy as np

from onlinebayes.design.unseen import unseen_factors
from onlinebayes.engines.chains.forecast import Forecast
from onlinebayes.engines.exact.problem import group_prior
from onlinebayes.engines.streaming.forecast import WIDEST_LAW
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import ATOMS, Grid
from onlinebayes.posterior.predictor import Predictor

_VALUES_AT_ONCE = 2**20
_LARGEST_LOG_MEAN = 40.0
_MOST_DRAWS = 2000  # for each row's variance, where group effects rule out a covariance matrix


def kappa_grid(log_kappas: Floats) -> Grid:
    """The draws as atoms: the means of even bins."""
    bins = np.digitize(log_kappas, np.linspace(log_kappas.min(), log_kappas.max(), ATOMS)[1:])
    counts = np.bincount(bins)
    logs = np.bincount(bins, log_kappas)[counts > 0] / counts[counts > 0]
    return Grid(logs, counts[counts > 0] / len(bins), discrete=True)


class CountForecast:
    """Each unseen group of the eliminated grouping has effects of its own, from their prior."""

    def __init__(self, forecast: Forecast) -> None:
        self.forecast, self._predictor = forecast, forecast.predictors[0]
        self._log_kappas = forecast.draws[:, -1]
        self._columns = _columns(self._predictor)
        groups = group_prior(forecast.bases[0], {})
        self._group_root = np.empty((0, 0))
        if groups.names:  # the wildest draws are clipped: with few groups they have no mean
            parameters = forecast.draws[:, -1 - len(groups.names) : -1]
            parameters = parameters.clip(*np.quantile(parameters, [0.01, 0.99], axis=0))
            standard = groups._replace(to_stored=np.eye(len(groups.laws)))
            self._group_root = np.linalg.cholesky(standard.covariance(parameters).mean(axis=0))

    @functools.cached_property
    def _kappa(self) -> Grid:
        return kappa_grid(self._log_kappas)

    def moments(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean of η, offset included; its variance; and the part due to unseen groups."""
        known, coded = self._known(rows)
        stored, effects = self._columns if known is self._predictor else _columns(known)
        mean, variance, fresh = known.layout.offset(rows), *np.zeros((2, len(rows)))
        step = max(1, _VALUES_AT_ONCE // stored.shape[1])
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            values = known.layout.multiply(coded[part], stored)
            if known.effects:
                values += known.effects._replace(table=effects).at(rows[part])
                fresh[part] = (self._unseen(rows[part])[1] ** 2).sum(axis=1)
            mean[part] += values[:, 0]
            variance[part] = np.einsum("ij,ij->i", values[:, 1:], values[:, 1:])
        return mean, variance + fresh, fresh

    def points(self, rows: Floats) -> Floats:
        """The predictive mean, with the coefficients' variance tempered."""
        mean, variance, fresh = self.moments(rows)
        lift = np.minimum(np.minimum(variance - fresh, 1.0) + fresh, WIDEST_LAW)
        return np.exp(np.minimum(mean + lift / 2, _LARGEST_LOG_MEAN))

    def law(self, rows: Floats, seed: list[int]) -> CountLaw:
        mean, variance, _ = self.moments(rows)
        centre, narrowed = mean.clip(-100, _LARGEST_LOG_MEAN), np.minimum(variance, WIDEST_LAW)

        def simulate(rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
            chosen = rng.integers(len(self._log_kappas), size=size)
            stretch = np.sqrt(narrowed / variance.clip(1e-300))
            eta = centre + stretch * (self._draws(rows, chosen, rng).T - mean)
            return eta, np.exp(self._log_kappas[chosen])

        kappa = np.exp(self._kappa.logs), self._kappa.probabilities
        return CountLaw(centre, narrowed, *kappa, simulate, rng=seed)

    def _known(self, rows: Floats) -> tuple[Predictor, Floats]:
        if not unseen_factors(self._predictor.layout, rows):
            return self._predictor, rows
        return self._predictor.covering(rows, np.random.default_rng(0))

    def _draws(self, rows: Floats, chosen: np.ndarray, rng: np.random.Generator) -> Floats:
        known, coded = self._known(rows)
        eta = known.layout.multiply(coded, known.stored[chosen].T)
        if known.effects:
            eta += known.effects._replace(table=known.effects.table[..., chosen]).at(rows)
            levels, loadings = self._unseen(rows)
            distinct, members = np.unique(levels, return_inverse=True)
            for loading in loadings.T:
                eta += loading[:, None] * rng.standard_normal((len(distinct), len(chosen)))[members]
        return eta + known.layout.offset(rows)[:, None]

    def _unseen(self, rows: Floats) -> tuple[np.ndarray, Floats]:
        """Each row's group, and its weights on that group's standard normals if it is unseen."""
        assert self._predictor.effects is not None
        grouping = self._predictor.effects.effects
        levels, values = grouping.entries(rows)
        return levels, (values * (levels >= grouping.count)).T @ self._group_root


def _columns(predictor: Predictor) -> tuple[Floats, Floats]:
    """The stored coefficients and the effects: their mean, then a root of their covariance."""
    if predictor.effects is None:
        both = _mean_and_root(predictor.stored.T, 1)
        root = np.transpose(np.linalg.qr(both[:, 1:].T, mode="r"))
        return np.ascontiguousarray(np.hstack([both[:, :1], root])), np.empty(0)
    thin = -(-len(predictor.stored) // _MOST_DRAWS)
    return _mean_and_root(predictor.stored.T, thin), _mean_and_root(predictor.effects.table, thin)


def _mean_and_root(draws: Floats, thin: int) -> Floats:
    mean, kept = draws.mean(axis=-1, keepdims=True), draws[..., ::thin]
    return np.ascontiguousarray(np.concatenate([mean, (kept - mean) / kept.shape[-1] ** 0.5], -1))
