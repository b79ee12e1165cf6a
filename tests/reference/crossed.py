"""Counts in two factors that cross or nest, and their fit by dense algebra."""

import contextlib
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design import tiering
from onlinebayes.engines.streaming.crossed.stream import CrossedStream


def table(n, n_g, n_h, shape="random", seed=0):
    """`w` is constant within each level of h. Each level of g has a slope on x of its own."""
    rng = np.random.default_rng(seed)
    g = (n_g * rng.random(n) ** (3 if shape == "unequal" else 1)).astype(int)
    h = rng.integers(n_h, size=n)
    if shape == "nested":
        h = g % n_h
    if shape == "clustered":  # as pupils and teachers are, within 30 schools
        h = (h // 30 * 30 + g % 30) % n_h
    x, z, w = rng.normal(size=n), rng.random(n), rng.normal(size=n_h)[h]
    eta = 1 + 0.1 * w + 0.3 * np.sin(5 * z) + x * rng.normal(0.3, 0.15, n_g)[g]
    eta += rng.normal(0, 0.3, n_g)[g] + rng.normal(0, 0.3, n_h)[h]
    y = rng.negative_binomial(3, 3 / (3 + np.exp(eta)))
    labels = {"g": np.char.add("g", g.astype(str)), "h": np.char.add("h", h.astype(str))}
    return pd.DataFrame({**labels, "f": rng.choice(list("abc"), n), "x": x, "z": z, "w": w, "y": y})


def law_table(n, n_g, n_h, log_mean=1.0, sd=0.3, seed=0):
    """`sparse` is `y` with extra zeros, whose odds differ between the levels of h."""
    rows = table(n, n_g, n_h, seed=seed)
    rng = np.random.default_rng([seed, 1])
    g, h = (pd.factorize(rows[name])[0] for name in "gh")
    eta = log_mean + 0.3 * rows.x + rng.normal(0, sd, n_g)[g] + rng.normal(0, sd, n_h)[h]
    y = rng.negative_binomial(3, 3 / (3 + np.exp(eta)))
    is_zero = rng.logistic(size=n) < 0.5 * rows.x - 1 + rng.normal(0, 0.6, n_h)[h]
    return rows.assign(y=y, sparse=y * ~is_zero, capped=y.clip(max=7), is_capped=y >= 7)


def small_groups(n_groups, size, log_mean, sd=0.5, kappa=3):
    """Of one factor, `g`, with `size` rows in each."""
    rng = np.random.default_rng(0)
    g = np.arange(n_groups * size) % n_groups
    x = rng.normal(size=len(g))
    eta = log_mean + 0.4 * x + rng.normal(0, sd, n_groups)[g]
    y = rng.negative_binomial(kappa, kappa / (kappa + np.exp(eta)))
    return pd.DataFrame({"g": np.char.add("g", g.astype(str)), "x": x, "y": y})


def is_sparse(model):
    return isinstance(model.engine.state, CrossedStream)


def sparsely(formula, rows, size=None, **options):
    model = ob.NegativeBinomialRegression(formula, seed=0, **options)
    for start in range(0, len(rows), size or len(rows)):
        model.update(rows[start : start + (size or len(rows))])
    assert is_sparse(model)
    return model


def densely(formula, rows, **options):
    with mock.patch.object(tiering, "_MANY_LEVELS", 10**9):
        model = ob.NegativeBinomialRegression(formula, seed=0, **options).update(rows)
    assert not is_sparse(model)
    return model


@contextlib.contextmanager
def with_few_columns(most=60):
    """So that a term which dense algebra can still take is held sparsely."""
    with mock.patch.object(tiering, "MAX_COLUMNS", most):
        yield


def assert_exact(model, exact):
    summary = model.summary()
    for name, (mean, sd) in exact.items():
        assert summary.loc[name, "mean"] == pytest.approx(mean, abs=0.2 * sd)
        assert summary.loc[name, "sd"] == pytest.approx(sd, rel=0.1)


def assert_alike(ours, theirs, sds=0.05, widths=0.05):
    assert ours.index.equals(theirs.index)
    np.testing.assert_array_less((ours["mean"] - theirs["mean"]).abs(), sds * theirs["sd"] + 1e-9)
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=widths, atol=1e-9)
