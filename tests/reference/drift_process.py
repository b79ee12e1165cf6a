"""Drifting counts: a simulator, and the drifts' covariance written out in full."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

TERMS = "y ~ x + drift() + drift(half_life=5)"
SERIES_TERMS = "y ~ (1 | item) + drift(by=item)"
SERIES_SCALES = [
    "sd(drift(by=item))",
    "half_life(drift(by=item))",
    "sd(drift(by=item)[fast])",
    "half_life(drift(by=item)[fast])",
    "sd(1|item)",
    "kappa",
]


def drifting(n, seed=0, base=3.0, walk=0.01, fast=0.3, kappa=10.0):
    """Rows from the model `TERMS`, one unit of `t` apart."""
    rng, keep = np.random.default_rng(seed), 2 ** (-1 / 5)
    x, (steps, shocks) = rng.normal(size=n), rng.normal(size=(2, n))
    reverting = lfilter([fast * np.sqrt(1 - keep**2)], [1, -keep], shocks)
    eta = base + 0.5 * x + walk * np.cumsum(steps) + reverting
    return pd.DataFrame({"y": counts(rng, eta, kappa), "x": x, "t": np.arange(n), "eta": eta})


def panel(n_groups, n_times, seed=0):
    """Each group's level starts with sd 0.7 and walks with sd 0.05."""
    rng = np.random.default_rng(seed)
    steps = 0.05 * rng.normal(size=(n_times, n_groups))
    eta = (2 + 0.7 * rng.normal(size=n_groups) + np.cumsum(steps, axis=0)).ravel()
    t, g = np.divmod(np.arange(len(eta)), n_groups)
    return pd.DataFrame({"y": counts(rng, eta, 10.0), "g": g, "t": t, "eta": eta})


def reverting(rng, shape, sd, half_life):
    """Stationary levels, with time along the first axis."""
    keep = 2 ** (-1 / half_life)
    shocks = sd * rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], shocks, axis=0)


def stores(n_stores, n_items, n_days, seed=0, base=1.5, kappa=8.0, weekly=0.0, idle_until=0):
    """Each store has `n_items` series, numbered throughout. A series has an intercept, a slope
    and a slow level with steps of sd 0.05; each store and the whole have a fast level."""
    rng, n = np.random.default_rng(seed), n_stores * n_items
    days = np.arange(n_days)
    x = rng.normal(size=(n_days, n)) * (days >= idle_until)[:, None]
    eta = base + 0.6 * rng.normal(size=n) + x * rng.normal(0.3, 0.2, n)
    eta += reverting(rng, (n_days, n), 0.27, 40) + reverting(rng, (n_days, 1), 0.15, 1)
    eta += reverting(rng, (n_days, n_stores), 0.1, 2).repeat(n_items, axis=1)
    eta += weekly * rng.normal(size=(7, n))[days % 7]
    t, item = np.divmod(np.arange(eta.size, dtype=np.int32), n)
    columns = {"x": x.ravel(), "t": t, "item": item, "store": item // n_items, "eta": eta.ravel()}
    return pd.DataFrame({"y": counts(rng, eta.ravel(), kappa), **columns}, copy=False)


def stationary_panel(rng, n_series, n_days, scales, base=1.5):
    """Rows for `SERIES_TERMS`. The `scales` are the first four `SERIES_SCALES`; the others are
    0.6 and 8."""
    step, slow_life, fast, fast_life = scales
    shape = n_days, n_series
    eta = reverting(rng, shape, step * np.sqrt(slow_life / np.log(4)), slow_life)
    eta += reverting(rng, shape, fast, fast_life) + rng.normal(base, 0.6, n_series)
    t, item = np.divmod(np.arange(eta.size), n_series)
    return pd.DataFrame({"y": counts(rng, eta.ravel(), 8.0), "t": t, "item": item})


def counts(rng, eta, kappa):
    return rng.poisson(np.exp(eta) * rng.gamma(kappa, 1 / kappa, len(eta)))


def covariance(t, g, sd, half_life=None, start=0.0):
    """Of one term's levels at these rows. A walk starts at its group's first row."""
    same = g[:, None] == g
    if half_life is not None:
        return same * sd**2 * 2 ** (-np.abs(t[:, None] - t) / half_life)
    age = t - np.where(same, t, np.inf).min(axis=1)
    return same * (start**2 + sd**2 * np.minimum(age[:, None], age))
