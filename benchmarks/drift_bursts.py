"""Forecasts from few events, against the exact posterior: `python -m benchmarks.drift_bursts`."""

import itertools
import math

import numba
import numpy as np
import pandas as pd
from scipy.stats import poisson

import onlinebayes as ob
from tests.reference.drift_process import reverting

N_DAYS = 100
BURSTS = [0, 0], [0, 2], [2, 2], [1, 4]  # added to the last two days
SWEEPS = 40_000
MEDIANS = np.array([0.02, 0.3, 100.0, 2.0])  # of the priors
LEAST = np.array([1e-12, 1e-12, 4.0, 0.05])
COUNTS = np.arange(60)


@numba.njit(fastmath=True)
def log_likelihood(noise, logs, y, ahead):
    """With a flat intercept integrated out. `ahead` gets the next day's mean and variance.

    `logs` are of the slow step, the fast sd, and their half-lives.
    """
    step, fast_sd, slow_life, fast_life = np.exp(logs)
    stationary = step**2 * slow_life / math.log(4)
    slow_keep, fast_keep = 2 ** (-1 / slow_life), 2 ** (-1 / fast_life)
    slow_move = math.sqrt(stationary * (1 - slow_keep**2))
    fast_move = fast_sd * math.sqrt(1 - fast_keep**2)
    slow = math.sqrt(min(stationary / (1 + (slow_life / 200) ** 2), 1.0)) * noise[0, 0]
    fast = fast_sd * noise[1, 0]
    exposure = total = 0.0
    for t in range(len(y)):
        exposure += math.exp(slow + fast)
        total += y[t] * (slow + fast)
        slow = slow_keep * slow - (1 - slow_keep) * stationary
        fast *= fast_keep
        if t + 1 < len(y):
            slow += slow_move * noise[0, t + 1]
            fast += fast_move * noise[1, t + 1]
    ahead[0] = slow + fast - math.log(exposure)
    ahead[1] = slow_move**2 + fast_move**2
    return total - y.sum() * math.log(exposure)


@numba.njit
def log_prior(logs, largest):
    if (logs < np.log(LEAST)).any() or (logs > largest).any():
        return -np.inf
    over = logs - np.log(MEDIANS)
    return (over[:2] - np.log1p(np.exp(2 * over[:2]))).sum() - (over[2:] ** 2).sum() / (2 * 1.5**2)


@numba.njit
def chain(rng, y, largest):
    """Elliptical slices for each part's noise, and a Metropolis step for one scale."""
    noise, logs = np.zeros((2, len(y))), np.log(MEDIANS)
    found = np.empty((SWEEPS, 2))
    for sweep, ahead in enumerate(found):
        for part in range(2):
            floor = log_likelihood(noise, logs, y, ahead) + math.log(rng.random())
            old, other = noise[part].copy(), rng.standard_normal(len(y))
            angle = high = 2 * math.pi * rng.random()
            low = high - 2 * math.pi
            while True:
                noise[part] = old * math.cos(angle) + other * math.sin(angle)
                if log_likelihood(noise, logs, y, ahead) > floor:
                    break
                low, high = (angle, high) if angle < 0 else (low, angle)
                angle = rng.uniform(low, high)
        new = logs.copy()
        new[sweep % 4] += rng.standard_normal()
        gain = log_prior(new, largest) - log_prior(logs, largest)
        if math.isfinite(gain):
            gain += log_likelihood(noise, new, y, ahead) - log_likelihood(noise, logs, y, ahead)
            logs = new if math.log(rng.random()) < gain else logs
        log_likelihood(noise, logs, y, ahead)
    return found[SWEEPS // 10 :]


def compared(seed: int, burst: list[int]) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    y = rng.poisson([0.1, 0.1, 0.2][seed % 3] * np.exp(reverting(rng, N_DAYS, seed % 2 * 0.8, 2)))
    y[-2:] += burst
    model = ob.NegativeBinomialRegression("y ~ drift()", time="t", kappa=math.inf)
    for t, count in enumerate(y):
        law = model.update({"y": count, "t": t}).predictive({"t": t + 1})
    largest = np.append(model.engine.approximation().fit.scales.high[[1, 3]], np.log([1e6, 4]))
    centres, variances = chain(rng, y.astype(float), largest).T
    centres += np.log(rng.gamma(y.sum(), size=len(centres)))
    means = np.exp(centres + variances / 2)
    rates = rng.lognormal(centres, np.sqrt(variances))[::4]
    exact = poisson.cdf(COUNTS[:, None], rates).mean(axis=1)
    ours = law.cdf(COUNTS[:, None])[:, 0]
    point = model.predict({"t": N_DAYS})[0]
    return {
        "events": y.sum(),
        "ratio": point / means.mean(),
        "gap in sds": abs(point - means.mean()) / means.std(),
        "excess CRPS, %": 100 * ((ours - exact) ** 2).sum() / (exact @ (1 - exact)),
        "under the 95% quantile, %": 100 * exact[np.searchsorted(ours, 0.95)],
    }


if __name__ == "__main__":
    table = pd.DataFrame(itertools.starmap(compared, itertools.product(range(8), BURSTS)))
    print(table.agg(["min", "median", "mean", "max"]).round(2))
