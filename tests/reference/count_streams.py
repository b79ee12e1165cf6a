"""Simulated counts, and the measures that compare a stream with its batch."""

import warnings
from unittest import mock

import numpy as np
import pandas as pd

import onlinebayes as ob
from onlinebayes.engines.streaming import thinning

PAPER = "y ~ s(x1) + s(x2)"


def counts(rng, mean, kappa):
    return rng.poisson(mean if kappa == np.inf else rng.gamma(kappa, mean / kappa))


def paper_design(n, seed=0, shift=0.0, kappa=3.8):
    """The simulation of Murru and Wand (2025). The column `eta` is the truth."""

    def bump(x, mean, sd):
        return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))

    rng = np.random.default_rng(seed)
    x1, x2 = rng.random((2, n))
    eta = shift + np.cos(4 * np.pi * x1) + 2 * x1 - 1.02 * x2 + 0.018 * x2**2
    eta += 0.4 * bump(x2, 0.38, 0.08) + 0.08 * bump(x2, 0.75, 0.03)
    return pd.DataFrame({"y": counts(rng, np.exp(eta), kappa), "x1": x1, "x2": x2, "eta": eta})


def grouped(groups, each, mean, interleaved=True, seed=0, sd=0.7):
    """Rows for `y ~ x + (1 | g)`, and each group's true effect."""
    rng = np.random.default_rng(seed)
    g, effects = np.repeat(np.arange(groups), each), rng.normal(0, sd, groups)
    g, x = rng.permutation(g) if interleaved else g, rng.normal(size=len(g))
    means = mean * np.exp(effects[g] + 0.3 * x - (sd**2 + 0.09) / 2)
    return pd.DataFrame({"y": counts(rng, means, 3), "x": x, "g": g}), effects


def some_groups(groups, n, seed):
    """Like `grouped`, for one batch of a long stream whose groups come at random."""
    rng = np.random.default_rng(seed)
    g, x = rng.integers(groups, size=n), rng.normal(size=n)
    return pd.DataFrame({"y": counts(rng, np.exp(np.sin(g) + 0.3 * x), 3), "x": x, "g": g})


def streamed(formula, rows, size, **options):
    """`size` rows at a time; as row dicts if it is 1."""
    model = ob.NegativeBinomialRegression(formula, **options)
    starts = range(0, len(rows), size)
    for batch in rows.to_dict("records") if size == 1 else (rows[i : i + size] for i in starts):
        model.update(batch)
    return model


def whole(formula, rows, **options):
    """The batch answer: every row stays live, and no site is ever frozen."""
    with mock.patch.object(thinning, "_LEAST_ROWS", 10**9):
        return ob.NegativeBinomialRegression(formula, **options).update(rows)


def gap(model, batch_model, rows):
    """The rms distance between their linear predictors, in the second's posterior sds."""
    rows = rows[:: max(1, len(rows) // 20_000)]
    ours, theirs = model.linear_predictor(rows), batch_model.linear_predictor(rows)
    return float(np.sqrt(np.mean(((ours["mean"] - theirs["mean"]) / theirs["sd"]) ** 2)))


def quiet_summary(model):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(nearly all its|has shifted)", ob.FitWarning)
        return model.summary()
