"""An hourly stream that suits every model, and ways to spoil it and to feed it."""

import numpy as np
import pandas as pd

import onlinebayes as ob

Counts = ob.NegativeBinomialRegression


def hours(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, n))
    return pd.DataFrame(
        {
            "ts": pd.date_range("2024-01-01", periods=n, freq="h"),
            "x": x,
            "z": z,
            "g": rng.choice(list("abc"), n),
            "y": rng.poisson(rng.gamma(5, np.exp(1 + 2 * x) / 5)),
            "w": z + rng.normal(size=n),
        }
    )


def changed(rows, place, column, value):
    rows = rows.copy()
    rows.loc[place, column] = value
    return rows


def feed(model, rows, size):
    if size == 1:
        for row in rows.to_dict("records"):
            model.update(row)
        return model
    for start in range(0, len(rows), size):
        model.update(rows[start : start + size])
    return model


def normal_sur(**options):
    return ob.SUR(["y ~ x + g", "w ~ z"], errors="normal", seed=0, chains=2, **options)


MODELS = {
    "counts": lambda **more: Counts("y ~ x + g", **more),
    "poisson": lambda **more: Counts("y ~ s(x) + (1 | g)", kappa=np.inf, **more),
    "drift": lambda **more: Counts("y ~ x + drift()", **more),
    "exact": lambda **more: ob.NegativeBinomialMCMC("y ~ x", seed=0, **more),
    "quantile": lambda **more: ob.QuantileRegression("y ~ x", seed=0, **more),
    "normal": normal_sur,
    "mixture": lambda **more: ob.SUR(["y ~ x", "w ~ z"], seed=0, **more),
}
